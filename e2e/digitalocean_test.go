package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/e2e/harness"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

const (
	doPrefix    = "service.beta.kubernetes.io/do-loadbalancer-"
	doIDKey     = "kubernetes.digitalocean.com/load-balancer-id"
	doDisownKey = "service.kubernetes.io/do-loadbalancer-disown"
)

// ocean is a cluster on a simulated DigitalOcean account, set up as the
// manifest of DigitalOcean's controller does it: by environment alone.
type ocean struct {
	*harness.Test
	*dosim.Account
	t     *testing.T
	sim   *dosim.Sim
	setup harness.Setup
}

func newOcean(t *testing.T, env ...string) *ocean {
	sim := dosim.New(dosim.Options{})
	server := httptest.NewServer(sim)
	t.Cleanup(server.Close)
	t.Cleanup(sim.Close)
	setup := harness.Setup{Provider: "digitalocean", Env: []string{"DO_ACCESS_TOKEN=token", "DO_OVERRIDE_URL=" + server.URL, "REGION=nyc3"}}
	return &ocean{Test: harness.New(t), Account: sim.AddAccount("token"), t: t, sim: sim, setup: setup.WithEnv(env...)}
}

// join adds a droplet, and a Node that has only its name.
func (o *ocean) join() {
	const name = "n1"
	o.Droplets.Add(dosim.Droplet{Name: name})
	o.Join(harness.Node{Name: name})
}

// balancer waits until the account has one load balancer, and that meets the condition.
func (o *ocean) balancer(what string, met func(dosim.LoadBalancer) bool) (lb dosim.LoadBalancer) {
	o.t.Helper()
	o.Until(what, func() error {
		all := o.LoadBalancers.All()
		if len(all) != 1 || !met(all[0]) {
			return fmt.Errorf("the load balancers are %+v", all)
		}
		lb = all[0]
		return nil
	})
	return lb
}

// claims are Mooring's ownership tags.
func (o *ocean) claims() (names []string) {
	for _, tag := range o.Tags.All() {
		if strings.Count(tag.Name, ":") > 1 {
			names = append(names, tag.Name)
		}
	}
	return names
}

func (o *ocean) kubectl(manifest string, args ...string) {
	o.t.Helper()
	command := exec.CommandContext(o.t.Context(), "kubectl", append(args, "--kubeconfig", o.Kubeconfig, "--cache-dir", o.t.TempDir(), "-f", "-")...)
	command.Stdin = strings.NewReader(manifest)
	output, err := command.CombinedOutput()
	require.NoError(o.t, err, "%s", output)
}

func doManifest(balancerName string) string {
	return `apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    service.beta.kubernetes.io/do-loadbalancer-name: ` + balancerName + `
    service.beta.kubernetes.io/do-loadbalancer-enable-proxy-protocol: "true"
spec:
  type: LoadBalancer
  ports: [{port: 80}]
`
}

func doAnnotated(key, value string) func(*corev1.Service) error {
	return func(service *corev1.Service) error {
		if service.Annotations[key] != value {
			return fmt.Errorf("annotation %s is %q, not %q", key, service.Annotations[key], value)
		}
		return nil
	}
}

func TestDigitalOceanFromEnvironmentToCleanup(t *testing.T) {
	t.Parallel()
	o := newOcean(t, "PUBLIC_ACCESS_FIREWALL_NAME=public", "PUBLIC_ACCESS_FIREWALL_TAGS=nodes")
	gpu := o.Droplets.Add(dosim.Droplet{Name: "gpu", Size: dosim.GPUSize, PublicIPv6: "2001:db8::1", Tags: []string{"nodes"}})
	metadata := httptest.NewServer(o.Metadata(gpu.ID))
	t.Cleanup(metadata.Close)
	o.setup = o.setup.WithEnv("REGION=", "DO_METADATA_URL="+metadata.URL)
	controller := o.Start(o.setup)

	o.Join(harness.Node{Name: "gpu"})
	node := o.Node("gpu", harness.Labeled("mooring.dev/gpus", "1"), harness.Labeled(corev1.LabelTopologyRegion, "nyc3"))
	assert.Equal(t, fmt.Sprint("digitalocean://", gpu.ID), node.Spec.ProviderID)
	assert.ElementsMatch(t, []corev1.NodeAddress{
		{Type: corev1.NodeHostName, Address: "gpu"}, {Type: corev1.NodeInternalIP, Address: gpu.PrivateIPv4},
		{Type: corev1.NodeExternalIP, Address: gpu.PublicIPv4}, {Type: corev1.NodeExternalIP, Address: gpu.PublicIPv6},
	}, node.Status.Addresses)

	web := harness.LoadBalancer("web", map[string]string{doPrefix + "name": "edge"})
	web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	o.Expose(web)
	lb := o.balancer("the chosen name", func(lb dosim.LoadBalancer) bool { return lb.Name == "edge" })
	direct := harness.LoadBalancer("direct", nil)
	direct.Spec.Type = corev1.ServiceTypeNodePort
	nodePort := o.CreateService(direct).Spec.Ports[0].NodePort
	o.awaitFirewall("80 from [192.0.2.0/24][]", "10256 from []["+lb.ID+"]", fmt.Sprint(nodePort, " from [0.0.0.0/0 ::/0][]"))
	o.DeleteService("direct")
	o.awaitFirewall("80 from [192.0.2.0/24][]", "10256 from []["+lb.ID+"]")

	// The generated ID is logged, and is all that cleanup needs beside the token.
	id := strings.TrimPrefix(lb.Tags[0], "k8s:")
	o.AwaitLog(controller, id)
	o.Stop(controller)
	require.NoError(t, o.Droplets.Remove(gpu.ID))
	metadata.Close()
	elsewhere := o.setup.WithEnv("PUBLIC_ACCESS_FIREWALL_NAME=", "PUBLIC_ACCESS_FIREWALL_TAGS=")
	result := harness.MustRun(t, elsewhere, "cleanup", "--cluster-id", id, "--yes")
	require.Zero(t, result.ExitCode, result)
	assert.Empty(t, o.LoadBalancers.All())
	assert.Empty(t, o.Firewalls.All())
	assert.Empty(t, o.claims())
}

func TestDigitalOceanFirewallOpensOnlyWhatTheLoadBalancerGets(t *testing.T) {
	t.Parallel()
	o := newOcean(t, "PUBLIC_ACCESS_FIREWALL_NAME=public", "PUBLIC_ACCESS_FIREWALL_TAGS=nodes")
	o.Droplets.Add(dosim.Droplet{Name: "n1", Tags: []string{"nodes"}})
	controller := o.Start(o.setup)
	o.Join(harness.Node{Name: "n1"})
	o.Expose(harness.LoadBalancer("web", nil))
	lb := o.balancer("the load balancer", func(dosim.LoadBalancer) bool { return true })
	addPort := func(port int32) {
		o.EditService("web", func(web *corev1.Service) {
			web.Spec.Ports = append(web.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("port-", port), Port: port})
		})
	}
	const anyone = " from [0.0.0.0/0 ::/0][]"
	open := []string{"80" + anyone, "8080" + anyone, "10256 from [][" + lb.ID + "]"}
	addPort(8080)
	o.awaitFirewall(open...)
	o.Service("web", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))

	o.Stop(controller)
	o.setup.Config = "provider: digitalocean\nnetworks: {external: {namespaces: [other]}}"
	o.Start(o.setup)
	addPort(9100)
	o.AwaitEvent(harness.OnService("web"), "NetworkForbidden")
	// This Service's rule shows that the firewall has been planned since the edit.
	direct := harness.LoadBalancer("direct", nil)
	direct.Spec.Type = corev1.ServiceTypeNodePort
	nodePort := o.CreateService(direct).Spec.Ports[0].NodePort
	o.awaitFirewall(append(open, fmt.Sprint(nodePort, anyone))...)
}

func (o *ocean) awaitFirewall(want ...string) {
	o.t.Helper()
	slices.Sort(want)
	o.Until("the firewall's rules", func() error {
		var rules []string
		for _, firewall := range o.Firewalls.All() {
			for _, rule := range firewall.InboundRules {
				rules = append(rules, fmt.Sprintf("%s from %v%v", rule.Ports, rule.Sources.Addresses, rule.Sources.LoadBalancerUIDs))
			}
		}
		if slices.Sort(rules); !slices.Equal(rules, want) {
			return fmt.Errorf("they are %q, not %q", rules, want)
		}
		return nil
	})
}

func TestDigitalOceanDoesNotFightGitOps(t *testing.T) {
	t.Parallel()
	o := newOcean(t)
	o.Start(o.setup)
	o.join()

	o.kubectl(doManifest("edge"), "apply", "--server-side")
	lb := o.balancer("the chosen name", func(lb dosim.LoadBalancer) bool { return lb.Name == "edge" })
	service := o.Service("web", harness.HasAddress, doAnnotated(doIDKey, lb.ID), doAnnotated(doPrefix+"type", "REGIONAL"))
	assert.Equal(t, corev1.LoadBalancerIPModeProxy, *service.Status.LoadBalancer.Ingress[0].IPMode)

	// A conflict between field managers would fail the command.
	o.kubectl(doManifest("applied"), "apply", "--server-side")
	o.balancer("the applied name", func(now dosim.LoadBalancer) bool { return now.Name == "applied" && now.ID == lb.ID })
	o.Service("web", doAnnotated(doIDKey, lb.ID))

	// This drops the ID annotation and the finalizer, and changes the name.
	o.kubectl(doManifest("replaced"), "replace")
	o.balancer("the replaced name", func(now dosim.LoadBalancer) bool { return now.Name == "replaced" && now.ID == lb.ID })
	assert.Equal(t, lb.IP, harness.Address(o.Service("web", doAnnotated(doIDKey, lb.ID))))

	o.DeleteService("web")
	o.AwaitServiceGone("web")
	assert.Empty(t, o.LoadBalancers.All())
	assert.Empty(t, o.claims())
}

func TestDigitalOceanDisownAndMove(t *testing.T) {
	t.Parallel()
	o := newOcean(t, "DO_CLUSTER_ID=blue")
	o.Start(o.setup)
	o.join()
	o.Expose(harness.LoadBalancer("web", nil))
	lb := o.LoadBalancers.All()[0]
	o.Service("web", doAnnotated(doIDKey, lb.ID))

	o.CreateService(harness.LoadBalancer("dash", map[string]string{doIDKey: lb.ID}))
	o.AwaitEvent(harness.OnService("dash"), "Warning", "default/web")
	o.DeleteService("dash")
	o.AwaitServiceGone("dash")

	disown := func(value string, status metav1.ConditionStatus) {
		o.EditService("web", func(service *corev1.Service) { service.Annotations[doDisownKey] = value })
		o.Service("web", harness.HasCondition("LoadBalancerSettingsApplied", status))
	}
	disown("true", metav1.ConditionFalse)
	disown("false", metav1.ConditionTrue)
	disown("true", metav1.ConditionFalse)
	o.DeleteService("web")
	o.AwaitServiceGone("web")
	lb.Name = "released-" + lb.ID
	assert.Equal(t, []dosim.LoadBalancer{lb}, o.LoadBalancers.All())

	o.CreateService(harness.LoadBalancer("moved", map[string]string{doIDKey: lb.ID}, 8080))
	o.AwaitEvent(harness.OnService("moved"), "Warning", "remove listener TCP/80")
	o.EditService("moved", func(service *corev1.Service) { service.Annotations["mooring.dev/upgrade"] = "true" })
	moved := o.Service("moved", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))
	assert.Equal(t, lb.IP, harness.Address(moved))
	o.balancer("the new Service's port", func(lb dosim.LoadBalancer) bool { return lb.ForwardingRules[0].EntryPort == 8080 })
	o.DeleteService("moved")
	o.AwaitServiceGone("moved")
	assert.Empty(t, o.LoadBalancers.All())
	assert.Empty(t, o.claims())
}

// inherit leaves a Service and its load balancer, which has a chosen name, as the
// older controller does. The host name may be empty.
func (o *ocean) inherit(name, kind, hostname string, droplet dosim.Droplet) dosim.LoadBalancer {
	id := uuid.NewString()
	service := harness.LoadBalancer(name, map[string]string{doPrefix + "name": name, doPrefix + "type": kind, doPrefix + "hostname": hostname, doIDKey: id})
	service.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
	service = o.CreateService(service)

	rule := dosim.ForwardingRule{EntryProtocol: "tcp", EntryPort: 80, TargetProtocol: "tcp", TargetPort: 80}
	if kind == dosim.TypeRegional {
		rule.TargetPort = int(service.Spec.Ports[0].NodePort)
	}
	lb := o.LoadBalancers.Add(dosim.LoadBalancer{
		ID: id, Name: name, Type: kind, NetworkStack: dosim.StackIPv4, DropletIDs: []int{droplet.ID}, ForwardingRules: []dosim.ForwardingRule{rule},
		HealthCheck: dosim.HealthCheck{
			Protocol: "http", Port: 10256, Path: "/healthz", ProxyProtocol: new(false),
			CheckIntervalSeconds: 3, ResponseTimeoutSeconds: 5, UnhealthyThreshold: 3, HealthyThreshold: 5,
		},
	})
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: lb.IP}}
	if hostname != "" {
		service.Status.LoadBalancer.Ingress[0] = corev1.LoadBalancerIngress{Hostname: hostname}
	}
	_, err := o.Client.CoreV1().Services(service.Namespace).UpdateStatus(o.t.Context(), service, metav1.UpdateOptions{})
	require.NoError(o.t, err)
	return lb
}

func TestDigitalOceanFirewallTakeoverKeepsAnotherClassServing(t *testing.T) {
	t.Parallel()
	o := newOcean(t, "PUBLIC_ACCESS_FIREWALL_NAME=public", "PUBLIC_ACCESS_FIREWALL_TAGS=nodes")
	o.Tags.Add(dosim.Tag{Name: "nodes"})
	o.Firewalls.Add(dosim.Firewall{Name: "public", Tags: []string{"nodes"}, InboundRules: []dosim.FirewallRule{
		{Protocol: "tcp", Ports: "80", Sources: dosim.Peers{Addresses: []string{"0.0.0.0/0", "::/0"}}},
		{Protocol: "tcp", Ports: "81", Sources: dosim.Peers{Addresses: []string{"0.0.0.0/0", "::/0"}}},
	}})
	other := harness.LoadBalancer("other", nil)
	other.Spec.LoadBalancerClass = new("example.com/other")
	o.CreateService(other)
	o.Start(o.setup)
	o.join()

	o.awaitFirewall("80 from [0.0.0.0/0 ::/0][]")
	o.AwaitEvent(harness.OnService("other"), "Warning", "loadBalancerClass", "mooring.dev/upgrade")
	o.DeleteService("other")
	o.awaitFirewall()
}

func TestDigitalOceanTakeover(t *testing.T) {
	t.Parallel()
	o := newOcean(t)
	droplet := o.Droplets.Add(dosim.Droplet{Name: "n1"})
	node := harness.Node{Name: "n1", ProviderID: fmt.Sprint("digitalocean://", droplet.ID)}.Object()
	node.Spec.Taints = nil
	_, err := o.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
	kept := []dosim.LoadBalancer{
		o.inherit("by-address", dosim.TypeRegionalNetwork, "", droplet),
		o.inherit("by-node-port", dosim.TypeRegional, "shop.example", droplet),
		o.inherit("unproved", dosim.TypeRegionalNetwork, "blog.example", droplet),
	}
	o.inherit("deleted-by-address", dosim.TypeRegionalNetwork, "", droplet)
	o.inherit("deleted-by-node-port", dosim.TypeRegional, "old.example", droplet)
	o.DeleteService("deleted-by-address")
	o.DeleteService("deleted-by-node-port")

	plan := o.Run(o.setup, "plan")
	assert.Contains(t, plan.String(), fmt.Sprintf("list %q under `adoptable`", kept[2].ID))
	o.Start(o.setup)
	for _, name := range []string{"by-address", "by-node-port"} {
		o.Service(name, harness.HasCondition("LoadBalancerSettingsApplied", metav1.ConditionTrue))
		o.AwaitServiceGone("deleted-" + name)
	}
	o.AwaitEvent(harness.OnService("unproved"), "Warning", kept[2].ID, "adoptable")
	o.DeleteService("unproved")
	o.AwaitServiceGone("unproved")
	o.AwaitEvent(harness.OnService("unproved"), "Warning", kept[2].ID, "left in place")

	assert.Equal(t, kept, o.LoadBalancers.All())
	for _, write := range o.sim.Writes() {
		assert.True(t, write.Method == http.MethodDelete || write.Route == "/v2/tags", "%s %s", write.Method, write.Path)
	}
	assert.Len(t, o.claims(), 2)
}

func TestDigitalOceanDeletesANamedLoadBalancerWhoseClaimWasPruned(t *testing.T) {
	t.Parallel()
	o := newOcean(t)
	o.Start(o.setup)
	o.join()
	o.Expose(harness.LoadBalancer("web", map[string]string{doPrefix + "name": "edge"}))
	lb := o.balancer("the chosen name", func(lb dosim.LoadBalancer) bool { return lb.Name == "edge" })
	o.Service("web", doAnnotated(doIDKey, lb.ID), harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))

	require.NoError(t, o.Tags.Remove(o.claims()[0]))
	o.DeleteService("web")
	o.AwaitServiceGone("web")
	assert.Empty(t, o.LoadBalancers.All())
	assert.Empty(t, o.claims())
}

func TestDigitalOceanServicesCostThreeCallsEach(t *testing.T) {
	t.Parallel()
	const services = 60
	o := newOcean(t)
	o.sim.SetOptions(dosim.Options{ProvisionTime: 2 * time.Second, RateLimit: dosim.DocumentedRateLimit()})
	o.Start(o.setup)
	o.join()
	o.Expose(harness.LoadBalancer("first", nil))
	o.sim.ResetCalls()

	for i := range services {
		o.CreateService(harness.LoadBalancer(fmt.Sprint("web-", i), nil))
	}
	for i := range services {
		o.Service(fmt.Sprint("web-", i), harness.HasAddress)
	}
	calls := lo.CountValuesBy(o.sim.Calls(), func(call dosim.Call) string { return call.Method + " " + call.Route })
	t.Log(calls)
	assert.LessOrEqual(t, lo.Sum(lo.Values(calls)), 3*services)
}
