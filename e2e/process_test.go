package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/providers/fake"
)

// metricSum adds up the series whose name and labels match the pattern.
func metricSum(t *testing.T, page, pattern string) (sum float64) {
	for _, series := range regexp.MustCompile(`(?m)^`+pattern+` (\S+)$`).FindAllStringSubmatch(page, -1) {
		value, err := strconv.ParseFloat(series[1], 64)
		require.NoError(t, err)
		sum += value
	}
	return sum
}

func TestHealthAndMetrics(t *testing.T) {
	t.Parallel()
	testCloud := testclouds.NewFake(t)
	y := newFixture(t, testCloud)
	setup := setupIn(testCloud, "blue", "driftInterval: 500ms").WithArgs("--leader-elect=true")
	setup.Serve = true
	p := y.start(setup)
	first := y.join("first")
	health, err := p.Get(t.Context(), "/healthz", "")
	require.NoError(t, err)
	assert.Equal(t, "ok", health)
	_, err = p.Get(t.Context(), "/metrics", "")
	require.ErrorContains(t, err, "403")

	y.CreateService(harness.LoadBalancer("web", nil))
	testCloud.RemoveListener(y.awaitTargets("web", first.ID).ID, 80)
	testCloud.Inject(cloudtest.Fault{Effect: cloudtest.Fail, Reads: true, Kind: cloud.Throttled})
	y.Register(harness.Node{Name: "abroad", ProviderID: "fake://local-1/i-999999", NotReady: true, Labels: map[string]string{corev1.LabelTopologyRegion: "far-1"}})
	require.NoError(t, testCloud.Cloud.Edit(func(s *fake.State) error {
		orphan := s.NewObject("sg", "orphan", s.LoadBalancers[0].OwnerTags)
		orphan.OwnerTags.Service, orphan.OwnerTags.ServiceUID, orphan.Created = "gone", "0b0e6f1c-0000-4000-8000-000000000000", orphan.Created.AddDate(0, 0, -1)
		s.Groups = append(s.Groups, fake.Group{Object: orphan})
		return nil
	}))
	y.AwaitEvent(harness.OnService("web"), "DriftRepaired")

	var page string
	for _, series := range []string{
		`mooring_drift_repairs_total`, `mooring_orphans`, `mooring_node_deletions_refused_total`, `mooring_inventory_age_seconds`,
		`mooring_cloud_requests_total\{.*result="ok"\}`, `mooring_cloud_requests_total\{.*result="throttled"\}`, `mooring_cloud_throttled_total`,
		`mooring_cloud_request_duration_seconds_count\{.*\}`, `leader_election_master_status\{.*\}`, `workqueue_adds_total\{name="nodes"\}`,
	} {
		y.Until(series, func() error {
			if metricSum(t, page, series) > 0 {
				return nil
			}
			page = y.Metrics(p)
			return fmt.Errorf("it is %v", metricSum(t, page, series))
		})
	}

	// SIGTERM does not wait for a cloud that hangs.
	testCloud.Inject(cloudtest.Fault{Effect: cloudtest.Hang, Reads: true, Forever: true})
	y.CreateService(harness.LoadBalancer("stuck", nil))
	y.Service("stuck", func(s *corev1.Service) error {
		if len(s.Finalizers) == 0 {
			return fmt.Errorf("%s is not being synced yet", s.Name)
		}
		return nil
	})
	y.Stop(p)
}

func TestARestartWritesNothing(t *testing.T) {
	inEveryYard(t, func(y *fixture) {
		t := y.t
		setup := setupIn(y.testCloud, "blue", "driftInterval: 500ms", "nodeAddresses: {families: [ipv4, ipv6]}", "networks: {internal: {publish: true}}")
		// As it starts, the API server may warn of its own Service.
		events := y.Client.CoreV1().Events(metav1.NamespaceDefault)
		require.NoError(t, events.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		p := y.start(setup)
		dual := y.testCloud.Launch(cloudtest.Machine{Name: "dual", Clusters: []cloud.ClusterID{"blue"}, IPv6: true})[0]
		y.Join(harness.Node{Name: "dual", ProviderID: dual.ProviderID})
		assert.Len(t, append(nodeAddresses(y.Node("dual"), corev1.NodeInternalIP), nodeAddresses(y.Node("dual"), corev1.NodeExternalIP)...), 3)
		y.Apply(headlessService("internal"))
		y.Service("peers", harness.HasCondition("NodeNetworkPublished", metav1.ConditionTrue))
		y.CreateService(harness.LoadBalancer("web", nil))
		y.awaitTargets("web", dual.ID)
		y.Service("web", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))
		y.Stop(p)

		// The API server's own count also shows the writes that change nothing.
		kubernetesWrites := func() float64 {
			page, err := y.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
			require.NoError(t, err)
			return metricSum(t, string(page), `apiserver_request_total\{.*resource="(?:nodes|services|endpointslices)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\}`)
		}
		before, cloudWrites := kubernetesWrites(), len(cloudtest.Writes(y.testCloud))
		require.Positive(t, before)
		p = y.start(setup)
		y.awaitCalls(40)
		y.Stop(p)
		assert.Equal(t, before, kubernetesWrites())
		assert.Len(t, cloudtest.Writes(y.testCloud), cloudWrites)
		for _, event := range y.Events(harness.Subject{}) {
			assert.Equal(t, corev1.EventTypeNormal, event.Type, event.Message)
		}
	})
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	testCloud := testclouds.NewFake(t)
	y := newFixture(t, testCloud)
	awaitRoutes := func(want map[string]cloud.InstanceID) {
		y.Until("the routes", func() error {
			state, err := testCloud.Cloud.State()
			require.NoError(t, err)
			have := map[string]cloud.InstanceID{}
			for _, route := range state.Routes {
				have[route.Destination.String()] = route.Instance
			}
			if !maps.Equal(have, want) {
				return fmt.Errorf("they are %v, not %v", have, want)
			}
			return nil
		})
	}
	// Load balancers are left to another controller, and drift repair with them.
	y.start(setupIn(testCloud, "blue", "driftInterval: 400ms").WithArgs(
		"--cluster-cidr=10.244.0.0/16, fd44::/48", "--route-reconciliation-period=300ms", "--controllers=*,-service"))
	y.CreateService(harness.LoadBalancer("web", nil))
	a, b, foreign := y.launch("a"), y.launch("b"), cloudtest.LaunchIn(testCloud, "green", "foreign")
	y.Register(harness.Node{Name: "foreign", ProviderID: foreign.ProviderID, PodCIDRs: []string{"10.244.9.0/24"}})
	y.Join(harness.Node{Name: "a", ProviderID: a.ProviderID, PodCIDRs: []string{"10.244.1.0/24", "fd44:0:0:1::/64"}},
		harness.Node{Name: "b", IP: primaryIP(b), PodCIDRs: []string{"10.244.2.0/24"}},
		harness.Node{Name: "b-renamed", ProviderID: b.ProviderID, PodCIDRs: []string{"10.244.3.0/24"}})
	awaitRoutes(map[string]cloud.InstanceID{"10.244.1.0/24": a.ID, "fd44:0:0:1::/64": a.ID, "10.244.2.0/24": b.ID, "10.244.3.0/24": b.ID})
	y.AwaitEvent(harness.OnNode("foreign"), "Warning FailedToCreateRoute", `"green"`)
	y.Node("a", func(node *corev1.Node) error {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeNetworkUnavailable && condition.Status == corev1.ConditionFalse {
				return nil
			}
		}
		return fmt.Errorf("its network is not available: %v", node.Status.Conditions)
	})
	y.awaitCalls(12)
	assert.Len(t, cloudtest.Writes(testCloud), 4, "each route is written once")

	y.DeleteNode("a")
	y.DeleteNode("b")
	awaitRoutes(map[string]cloud.InstanceID{"10.244.3.0/24": b.ID})
	for _, call := range testCloud.Calls() {
		assert.NotEqual(t, string(fake.ListResources), call.Operation)
	}
}

func TestAThrottledStartWaits(t *testing.T) {
	t.Parallel()
	testCloud := testclouds.NewFake(t)
	y := newFixture(t, testCloud)
	testCloud.Inject(cloudtest.Fault{Effect: cloudtest.Fail, Reads: true, Kind: cloud.Throttled})
	y.AwaitLog(y.start(setupIn(testCloud, "blue")), "Waiting for the cloud before starting")
	y.join("node")
}
