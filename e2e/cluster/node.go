//go:build cluster && linux

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/version"

	"mooring.dev/mooring/e2e/cluster/sandbox"
)

// ControlPlane is the label of the Nodes on which the chart runs Mooring.
const ControlPlane = "node-role.kubernetes.io/control-plane"

// Zone is the label that puts a new Node in the zone "a", "b" or "c". Without it, the zones take turns.
const Zone = "zone"

const (
	zones            = "abc"
	maxNodes         = 20
	containerdSocket = "/run/containerd/containerd.sock"
)

// Node is an instance in the cloud, and the machine that runs its kubelet.
type Node struct {
	Name string
	// Labels are those that it was launched with.
	Labels  labels.Set
	Address netip.Addr
	// Pods holds its pods' addresses. They are in the VPC, and on AWS they belong to the instance's interface.
	Pods netip.Prefix
	// ProviderID is what Mooring should find. The kubelet is told only Address.
	ProviderID string

	zone    int
	machine *sandbox.Machine
}

func nodeName(n int) string { return fmt.Sprintf("node-%d", n) }

// AddNodes launches a Node for each set of labels, and waits until they have registered.
// Mooring has yet to initialise them.
func (c *Cluster) AddNodes(t *testing.T, nodeLabels ...labels.Set) []*Node {
	t.Helper()
	var nodes []*Node
	for _, set := range nodeLabels {
		node := c.allocateNode(t, set)
		node.ProviderID = c.Cloud.launch(node)
		var err error
		node.machine, err = sandbox.StartMachine(node.spec(t))
		require.NoError(t, err)
		require.NoError(t, sandbox.IP("link set "+node.Name+" master "+bridge+" up"))
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		c.loadImage(t, node, "workload")
		c.Await(t, node.Name+" to register", func() error {
			// A kubelet may not give its own Node a role.
			patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Labels: node.Labels}})
			if err == nil {
				_, err = c.Kube.CoreV1().Nodes().Patch(t.Context(), node.Name,
					types.MergePatchType, patch, metav1.PatchOptions{})
			}
			return err
		})
	}
	return nodes
}

// allocateNode puts the Nodes in three zones, at 10.0.32.0/19, 10.0.64.0/19 and 10.0.96.0/19.
func (c *Cluster) allocateNode(t *testing.T, set labels.Set) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.nodes) + 1
	require.LessOrEqual(t, n, maxNodes, "too many Nodes")
	node := &Node{Name: nodeName(n), Labels: set, zone: (n - 1) % len(zones)}
	if set.Has(Zone) {
		node.zone = strings.Index(zones, set[Zone])
		require.GreaterOrEqual(t, node.zone, 0, "no such zone")
	}
	subnet := 32 * (node.zone + 1)
	node.Address = netip.MustParseAddr(fmt.Sprintf("10.0.%d.%d", subnet, 100+n))
	node.Pods = netip.MustParsePrefix(fmt.Sprintf("10.0.%d.0/26", subnet+n))
	c.nodes = append(c.nodes, node)
	return node
}

// Nodes returns the Nodes that were launched with these labels.
func (c *Cluster) Nodes(with labels.Set) []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return lo.Filter(c.nodes, func(node *Node, _ int) bool { return with.AsSelector().Matches(node.Labels) })
}

// AwaitInitialised waits until the Node is Ready, has the right provider ID and has no taint.
func (c *Cluster) AwaitInitialised(t *testing.T, node *Node) (object *corev1.Node) {
	t.Helper()
	c.Await(t, node.Name+" to be initialised", func() (err error) {
		if object, err = c.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		// A Node that is not Ready has a taint too.
		if object.Spec.ProviderID == "" || len(object.Spec.Taints) > 0 {
			return fmt.Errorf("it has the provider ID %q and the taints %v", object.Spec.ProviderID, object.Spec.Taints)
		}
		return nil
	})
	require.Equal(t, node.ProviderID, object.Spec.ProviderID)
	return object
}

// PowerOff cuts the Node's power. The cloud still shows its instance as running.
func (n *Node) PowerOff() { n.machine.Stop() }

// Terminate cuts the Node's power and terminates its instance. It leaves the Node object to Mooring.
func (c *Cluster) Terminate(t *testing.T, node *Node) {
	t.Helper()
	node.PowerOff()
	require.NoError(t, c.Cloud.terminate(node))
}

// loadImage imports one of the images that hack/cluster-images.sh builds.
func (c *Cluster) loadImage(t *testing.T, node *Node, name string) {
	t.Helper()
	tarball := fmt.Sprintf("%s/bin/cluster/%s-%s.tar", root, name, runtime.GOARCH)
	require.FileExists(t, tarball, "run the tests with `make cluster-test`")
	c.Await(t, "an image on "+node.Name, func() error {
		_, err := run(t.Context(), "ctr", "--address="+node.machine.Path(containerdSocket), "--namespace=k8s.io",
			"images", "import", tarball)
		return err
	})
}

func (n *Node) spec(t *testing.T) sandbox.MachineSpec {
	own := maps.Clone(n.Labels)
	delete(own, ControlPlane)
	var files syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	plugins := sandbox.Tools + "/runtime/usr/lib/cni"
	if _, err := os.Stat(plugins); errors.Is(err, os.ErrNotExist) {
		plugins = "/opt/cni/bin"
	}
	require.FileExists(t, plugins+"/ptp", "the CNI plugins are missing")
	writeFile(t, n.Name+"/cni/10-pods.conflist", fmt.Sprintf(cniConfig, n.Pods))
	containerd := fmt.Sprintf(containerdConfig, WorkloadImage, plugins, sandbox.Dir+"/"+n.Name+"/cni")
	settings := fmt.Sprintf(kubeletConfig, files.Max, writeFile(t, n.Name+"/resolv.conf", ""))
	kubelet := []string{
		"kubelet", "--config=" + writeFile(t, n.Name+"/kubelet.yaml", settings),
		"--kubeconfig=" + kubeconfigPath(n.Name),
		"--container-runtime-endpoint=unix://" + containerdSocket, "--housekeeping-interval=1m",
		"--cloud-provider=external", "--node-ip=" + n.Address.String(), "--node-labels=" + own.String(), "-v=2",
	}
	if version.MustParse(kubernetesVersion()).LessThan(version.MajorMinor(1, 24)) {
		kubelet = append(kubelet, "--container-runtime=remote") // the default was Docker
	}

	return sandbox.MachineSpec{
		Name: n.Name,
		Network: []string{
			fmt.Sprintf("address add %s/16 dev eth0", n.Address), "link set eth0 up",
			"route add default via " + gateway,
		},
		NetSysctls: map[string]string{
			"ipv4/ip_forward": "1", "ipv4/conf/all/send_redirects": "0", "ipv4/conf/eth0/send_redirects": "0",
			// The Node answers for its pods' addresses, as an instance does for its interface's.
			"ipv4/conf/eth0/proxy_arp": "1", "ipv4/neigh/eth0/proxy_delay": "0",
		},
		// The kubelet insists on these host-wide values.
		FakeSysctls: map[string]string{
			"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
			"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
		},
		// Else a burst of new pods would hold up its rules for longer than a pod sleeps.
		Urgent: "kube-proxy",
		Daemons: [][]string{
			{"containerd", "--config=" + writeFile(t, n.Name+"/containerd.toml", containerd)},
			kubelet,
			{
				"kube-proxy", "--kubeconfig=" + kubeconfigPath("kube-proxy"), "--proxy-mode=iptables",
				"--cluster-cidr=" + n.Pods.String(), "--oom-score-adj=0", "-v=2",
				"--healthz-bind-address=" + n.healthAddress(),
				// These zeros keep kube-proxy away from host-wide settings.
				"--conntrack-max-per-core=0", "--conntrack-min=0",
				"--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
			},
		},
	}
}

const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "%s", "routes": [{"dst": "0.0.0.0/0"}]}}
]}`

const containerdConfig = `version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true # lowering a score needs CAP_SYS_RESOURCE, which a CI container may lack
disable_apparmor = true       # a profile would be loaded for the whole host
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q
conf_dir = %q
`

// The host's memory and disk are not the Node's to manage, so eviction is off.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
enforceNodeAllocatable: []
protectKernelDefaults: true
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: %d
evictionHard: {memory.available: "0%%", nodefs.available: "0%%", nodefs.inodesFree: "0%%", imagefs.available: "0%%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
resolvConf: %s
volumePluginDir: /var/lib/flex
`
