//go:build cluster && linux

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/e2e/cluster/sandbox"
	"mooring.dev/mooring/e2e/dataplane"
)

// Patience is how long Await waits. It is generous, for a busy machine.
const Patience = 6 * time.Minute

// root is the repository, seen from this package's folder, where `go test` runs.
const root = "../.."

const clusterID = "blue"

// Cluster is a running control plane and a simulated cloud. It starts with no Nodes and without Mooring.
// Its methods may be called from parallel subtests.
type Cluster struct {
	Kube  kubernetes.Interface
	Cloud Cloud
	// Plane carries the load balancers' traffic.
	Plane *dataplane.Plane
	// Client is on the internet, within ClientRange. Outsider is on the internet, outside that range.
	Client, Outsider *Client

	// timeScale is the speed of the cloud's clock.
	timeScale float64
	// failed ends, with the cause, when a part of the control plane does.
	failed context.Context
	fail   context.CancelCauseFunc

	mu    sync.Mutex
	nodes []*Node
}

// Run runs body in a sandbox with a new cluster. It must be all that a top-level test does, because the test is
// started again in the sandbox. The sandbox's network is the VPC: body can reach Nodes and pods directly.
func Run(t *testing.T, cloud Cloud, body func(t *testing.T, c *Cluster)) {
	t.Helper()
	start(t, sandbox.Run, cloud, body)
}

// RunAtOnce is Run ahead of the other tests. It is for the two that take longest.
func RunAtOnce(t *testing.T, cloud Cloud, body func(t *testing.T, c *Cluster)) {
	t.Helper()
	start(t, sandbox.RunAtOnce, cloud, body)
}

func start(t *testing.T, in func(*testing.T, string, func(*testing.T)), cloud Cloud, body func(*testing.T, *Cluster)) {
	t.Helper()
	absolute, err := filepath.Abs(root)
	require.NoError(t, err)
	in(t, absolute, func(t *testing.T) {
		c := &Cluster{Cloud: cloud}
		c.failed, c.fail = context.WithCancelCause(context.Background())
		findTools(t)
		c.startNetwork(t)
		c.startCloud(t)
		c.startControlPlane(t)
		go keepMooringLogs(t.Context())
		t.Cleanup(func() {
			c.saveState(t)
			checkForCrashes(t)
		})
		body(t, c)
	})
}

func kubernetesVersion() string { return cmp.Or(os.Getenv("MOORING_KUBERNETES_VERSION"), "1.34") }

func findTools(t *testing.T) {
	programs := sandbox.Tools + "/conda/kubernetes-" + kubernetesVersion() + "/bin"
	require.FileExists(t, programs+"/kubelet", "run the tests with `make cluster-test`")
	t.Setenv("PATH", strings.Join([]string{programs, sandbox.Tools + "/runtime/usr/bin", os.Getenv("PATH")}, ":"))
	t.Setenv("KUBECONFIG", kubeconfigPath("admin"))
	for _, tool := range []string{"containerd", "ctr", "runc", "iptables", "conntrack", "etcd", "kubectl", "helm"} {
		_, err := exec.LookPath(tool)
		require.NoError(t, err, "run the tests with `make cluster-test`")
	}
}

// Await polls check until it returns nil. After Patience it fails the test with check's last error.
func (c *Cluster) Await(t *testing.T, what string, check func() error) {
	t.Helper()
	var unmet error
	err := wait.PollUntilContextTimeout(c.failed, 500*time.Millisecond, Patience, true,
		func(context.Context) (bool, error) {
			unmet = check()
			return unmet == nil, nil
		})
	if err != nil {
		t.Fatalf("waiting for %s: %v: %v", what, cmp.Or(context.Cause(c.failed), err), unmet)
	}
}

// Scaled returns how long one of the cloud's durations lasts in the test.
func (c *Cluster) Scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * c.timeScale)
}

// Kubectl runs kubectl as the cluster's administrator, and returns its output.
func (c *Cluster) Kubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := run(t.Context(), "kubectl", args...)
	require.NoError(t, err)
	return output
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output), nil
}

// writeFile writes a file in the sandbox's memory, and returns its path.
func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(sandbox.Dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// NodeOf returns the Node that has this address, as its own or for its pods. It is nil for any other address.
// kube-proxy hides a client behind the Node at which it came in, so this shows which Node a load balancer chose.
func (c *Cluster) NodeOf(address netip.Addr) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.nodes {
		if node.Address == address || node.Pods.Contains(address) {
			return node
		}
	}
	return nil
}
