//go:build cluster && linux

package cluster_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/load"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func TestAWS(t *testing.T) { cluster.RunAtOnce(t, cluster.NewAWS(), testCloud) }

func TestDigitalOcean(t *testing.T) {
	// Over 30 load balancers are made and edited at once. Under the documented limit, one test's edit
	// would wait most of a minute for the calls of the others.
	raised := dosim.RateLimit{PerMinute: 1000, PerHour: 20000}
	cluster.Run(t, &cluster.DigitalOcean{RateLimit: raised}, testCloud)
}

const (
	// app names the Deployment that every Service leads to at first.
	app = "web"
	// nextApp names its next version, which runs beside it.
	nextApp = "next"
)

// fixture is a cluster with two pools of Nodes. Each blue Node runs Mooring and one pod of each app. No green one does.
type fixture struct {
	*cluster.Cluster
	blue, green []*cluster.Node
}

func (f *fixture) nodes() []*cluster.Node { return slices.Concat(f.blue, f.green) }

// testCloud runs its stages in turn, since each changes the whole cluster. Any stage can also run alone.
func testCloud(t *testing.T, c *cluster.Cluster) {
	blue := labels.Set{"pool": "blue", cluster.ControlPlane: ""}
	nodes := c.AddNodes(t, blue, blue, labels.Set{"pool": "green"})
	f := &fixture{Cluster: c, blue: nodes[:2], green: nodes[2:]}
	f.install(t)

	t.Run("services", func(t *testing.T) {
		for name, test := range serviceTests {
			for _, kind := range c.Cloud.Kinds() {
				if test.applies == nil || test.applies(kind) {
					t.Run(kind.Name+":"+name, func(t *testing.T) {
						t.Parallel()
						test.run(t, f, kind)
					})
				}
			}
		}
	})
	f.deleteServices(t)
	t.Run("cluster", f.testClusterChanges)
	f.deleteServices(t)
	if aws, ok := c.Cloud.(*cluster.AWS); ok {
		t.Run("handover", func(t *testing.T) { f.testHandover(t, aws) })
	} else {
		t.Run("health-port", f.testHealthPortOnLoopback)
	}
	t.Run("upgrade", f.testUpgrade)
}

// install shows that Nodes wait for Mooring, that it initialises them, and that pods then run.
func (f *fixture) install(t *testing.T) {
	for _, node := range f.nodes() {
		object, err := f.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Empty(t, object.Spec.ProviderID)
		require.Contains(t, fmt.Sprint(object.Spec.Taints), "node.cloudprovider.kubernetes.io/uninitialized")
	}
	f.Install(t, cluster.Current)
	for _, node := range f.nodes() {
		object := f.AwaitInitialised(t, node)
		assert.Contains(t, object.Status.Addresses,
			corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: node.Address.String()})
		assert.NotEmpty(t, object.Labels[corev1.LabelTopologyRegion])
	}
	onBlue := map[string]string{"pool": "blue"}
	f.Deploy(t, cluster.Workload(app, 2, onBlue), cluster.Workload(nextApp, 2, onBlue))
	for _, pod := range strings.Fields(f.Kubectl(t, "get", "pods", "--output=jsonpath={.items[*].metadata.name}")) {
		// The first goes from the API server to the kubelet. The second goes to the pod, as a call to a webhook does.
		assert.Contains(t, f.Kubectl(t, "logs", pod), "serving")
		assert.Contains(t, f.Kubectl(t, "get", "--raw=/api/v1/namespaces/default/pods/"+pod+":8080/proxy/"), pod)
	}
}

// deleteServices also shows that nothing of them is left in the cloud.
func (f *fixture) deleteServices(t *testing.T) {
	f.Kubectl(t, "delete", "services", "--selector=!component", "--wait=false")
	f.Await(t, "the Services and their cloud resources to go", func() error {
		services, err := f.Kube.CoreV1().Services(cluster.Namespace).List(t.Context(),
			metav1.ListOptions{LabelSelector: "!component"})
		if err != nil {
			return err
		}
		if left := f.Cloud.Resources(); len(services.Items)+len(left) > 0 {
			return fmt.Errorf("%d Services are left, and %v", len(services.Items), left)
		}
		return nil
	})
}

// steadyServices returns a Cluster and a Local Service of each kind, all serving and closed to Outsider.
func (f *fixture) steadyServices(t *testing.T) []*cluster.Service {
	var services []*cluster.Service
	for _, kind := range f.Cloud.Kinds() {
		services = append(services,
			f.Expose(t, kind, "cluster", app, sourceRanges(cluster.ClientRange)),
			f.Expose(t, kind, "local", app, sourceRanges(cluster.ClientRange), policy(local)))
	}
	f.awaitSteady(t, services)
	return services
}

func (f *fixture) awaitSteady(t *testing.T, services []*cluster.Service) {
	for _, service := range services {
		object := service.Get(t)
		switch {
		case object.Annotations["mooring.dev/targets"] == "pods":
			service.AwaitServing(t, f.PodAddresses(t, app)...)
		case object.Spec.ExternalTrafficPolicy == local:
			service.AwaitServing(t, cluster.Addresses(f.blue...)...)
		default:
			service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
		}
	}
}

// withoutLoss sends requests to the Services throughout change, and none may fail.
func withoutLoss(t *testing.T, services []*cluster.Service, change func()) {
	t.Helper()
	assertNoLoss(t, services, underLoad(t, services, change))
}

func assertNoLoss(t *testing.T, services []*cluster.Service, results []load.Result) {
	t.Helper()
	for i, result := range results {
		t.Logf("%s over %s: %s", services[i].Name, services[i].Protocol, result)
		assert.Zero(t, len(result.Failed()), "requests to %s failed", services[i].Name)
	}
}

// underLoad sends requests throughout change, and then for as long as a broken health check would take to show.
func underLoad(t *testing.T, services []*cluster.Service, change func()) []load.Result {
	t.Helper()
	runs := cluster.StartLoad(t, load.Options{}, services...)
	change()
	detection := lo.Map(services, func(s *cluster.Service, _ int) time.Duration { return s.Kind.Detection })
	time.Sleep(lo.Max(detection) + time.Second)
	return stopAll(runs)
}

func stopAll(runs []*load.Run) []load.Result {
	return parallel.Map(runs, func(run *load.Run, _ int) load.Result { return run.Stop() })
}

const (
	local       = corev1.ServiceExternalTrafficPolicyLocal
	clusterWide = corev1.ServiceExternalTrafficPolicyCluster
)

func policy(to corev1.ServiceExternalTrafficPolicy) cluster.Change {
	return func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = to }
}

func sourceRanges(ranges ...string) cluster.Change {
	return func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func annotate(annotations map[string]string) cluster.Change {
	return func(s *corev1.Service) { maps.Copy(s.Annotations, annotations) }
}

func pool(name string) cluster.Change {
	return annotate(map[string]string{"mooring.dev/target-nodes": "pool=" + name})
}

func targets(kind string) cluster.Change {
	return annotate(map[string]string{"mooring.dev/targets": kind})
}

// enteredAt accepts replies to a Cluster Service if their requests came in at each of these Nodes, and at no other.
func (f *fixture) enteredAt(nodes ...*cluster.Node) func([]load.Reply) error {
	return func(replies []load.Reply) error {
		entries := lo.Uniq(lo.Map(replies, func(reply load.Reply, _ int) *cluster.Node { return f.NodeOf(reply.Client) }))
		if !lo.ElementsMatch(entries, nodes) {
			return fmt.Errorf("they should come in at %v, but are %v", cluster.Addresses(nodes...), replies)
		}
		return nil
	}
}

// keptLocal accepts replies if kube-proxy passed none of their requests on, and so hid no client.
func (f *fixture) keptLocal(kind cluster.Kind) func([]load.Reply) error {
	return func(replies []load.Reply) error {
		for _, reply := range replies {
			if f.NodeOf(reply.Client) != nil || kind.PreservesClient != (reply.Client == f.Client.Address) {
				return fmt.Errorf("the pod saw the client as %s", reply.Client)
			}
		}
		return nil
	}
}
