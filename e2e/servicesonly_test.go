package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	servicecontroller "k8s.io/cloud-provider/controllers/service"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
)

const (
	servicesOnly     = "servicesOnly: true"
	doLoadBalancerID = "kubernetes.digitalocean.com/load-balancer-id"
)

// neighbour is the cloud's side of a managed cluster's own controller. As cloud-provider-aws and
// DigitalOcean's controller do, it finds a load balancer by its name or by an annotation.
type neighbour struct {
	testCloud cloudtest.TestCloud
	node      cloud.Instance
	mu        sync.Mutex
}

// startNeighbour runs the framework's own Service controller until the test ends.
func startNeighbour(s *stage, node cloud.Instance) {
	factory := informers.NewSharedInformerFactory(s.Client, 0)
	provider := app.Provider{LoadBalancers: &neighbour{testCloud: s.testCloud, node: node}}
	controller, err := servicecontroller.New(provider, s.Client,
		factory.Core().V1().Services(), factory.Core().V1().Nodes(), "kubernetes", feature.DefaultFeatureGate)
	require.NoError(s.t, err)
	factory.Start(s.t.Context().Done())
	var running sync.WaitGroup
	running.Go(func() { controller.Run(s.t.Context(), 1, controllermetrics.NewControllerManagerMetrics("test")) })
	s.t.Cleanup(running.Wait)
}

func (n *neighbour) find(service *corev1.Service) (cloudtest.LoadBalancer, bool) {
	for _, balancer := range n.testCloud.LoadBalancers() {
		byName := balancer.Name == cloudprovider.DefaultLoadBalancerName(service)
		if byName || string(balancer.ID) == service.Annotations[doLoadBalancerID] {
			return balancer, true
		}
	}
	return cloudtest.LoadBalancer{}, false
}

func (n *neighbour) GetLoadBalancer(
	_ context.Context, _ string, service *corev1.Service,
) (*corev1.LoadBalancerStatus, bool, error) {
	balancer, found := n.find(service)
	if !found {
		return nil, false, nil
	}
	address := corev1.LoadBalancerIngress{Hostname: balancer.Addresses[0]}
	if !strings.Contains(address.Hostname, "amazonaws") {
		address = corev1.LoadBalancerIngress{IP: balancer.Addresses[0]}
	}
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{address}}, true, nil
}

func (*neighbour) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (n *neighbour) EnsureLoadBalancer(
	ctx context.Context, cluster string, service *corev1.Service, _ []*corev1.Node,
) (*corev1.LoadBalancerStatus, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, found := n.find(service); !found {
		serveAsNeighbour(n.testCloud, service, n.node)
	}
	status, _, err := n.GetLoadBalancer(ctx, cluster, service)
	return status, err
}

func (*neighbour) UpdateLoadBalancer(context.Context, string, *corev1.Service, []*corev1.Node) error {
	return nil
}

func (n *neighbour) EnsureLoadBalancerDeleted(_ context.Context, _ string, service *corev1.Service) error {
	if balancer, found := n.find(service); found {
		n.testCloud.DeleteBalancer(balancer.ID)
	}
	return nil
}

func serveAsNeighbour(w cloudtest.TestCloud, service *corev1.Service, node cloud.Instance) {
	port := service.Spec.Ports[0]
	w.(cloudtest.OlderController).ServeAsOlderController(cloud.Spec{
		Cluster:   cloud.Cluster{ID: "blue"},
		Service:   loadbalancer.Identify(service),
		Settings:  cloud.Settings{Ports: []cloud.Port{{Protocol: cloud.TCP, Port: port.Port, NodePort: port.NodePort}}},
		TargetSet: cloud.TargetSet{Targets: asTargets([]cloud.Instance{node})},
	})
}

// joinManaged registers a Node as another cloud controller leaves it.
func joinManaged(t *testing.T, h *harness.Test, name, providerID string, labels map[string]string) {
	t.Helper()
	node := harness.Node{Name: name, ProviderID: providerID, Labels: labels}.Object()
	node.Spec.Taints = nil
	_, err := h.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
}

func withClass(class string, service *corev1.Service) *corev1.Service {
	service.Spec.LoadBalancerClass = &class
	return service
}

func hasFinalizers(want ...string) func(*corev1.Service) error {
	return func(service *corev1.Service) error {
		if !slices.Equal(service.Finalizers, want) {
			return fmt.Errorf("its finalizers are %v, not %v", service.Finalizers, want)
		}
		return nil
	}
}

// besideNeighbour runs the test on the clouds that have managed clusters. Neither controller keeps a firewall.
func besideNeighbour(t *testing.T, test func(*testing.T, *stage)) {
	t.Parallel()
	for _, kind := range testclouds.All() {
		if kind.Name != "aws" && kind.Name != "digitalocean-regional" {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, newStage(t, kind.New(t), "blue", "driftInterval: 2s"))
		})
	}
}

func (s *stage) servicesOnlySetup() harness.Setup {
	return setupIn(s.testCloud, s.id, "driftInterval: 2s", servicesOnly)
}

func TestServicesOnlyBesideTheFrameworksServiceController(t *testing.T) {
	besideNeighbour(t, func(t *testing.T, s *stage) {
		w, setup := s.testCloud, s.servicesOnlySetup()
		node := cloudtest.LaunchIn(w, s.id, "a")
		joinManaged(t, s.Test, "a", node.ProviderID, nil)
		startNeighbour(s, node)
		controller := s.Start(setup)

		theirs := s.Expose(s.lb("theirs"))
		theirBalancer, _ := cloudtest.LoadBalancerAt(w, harness.Address(theirs))
		// The other controller has lost track of this one.
		lost := theirs.DeepCopy()
		lost.Name, lost.UID = "lost", "99999999-9999-4999-8999-999999999999"
		lost.Spec.Ports[0].NodePort++
		serveAsNeighbour(w, lost, node)
		before := w.Items()
		theirIDs := balancerIDs(w)

		s.CreateService(withClass(loadbalancer.Class, s.lb("web", "mooring.dev/target-nodes", "mooring.dev/cpus>0")))
		s.CreateService(withClass(loadbalancer.Class, s.lb("kept", "mooring.dev/retain", "true")))
		s.serves("web", node)
		kept := s.serves("kept", node)
		for _, name := range []string{"web", "kept"} {
			service := s.Service(name, hasFinalizers(finalizer.Own))
			_, mistaken := (&neighbour{testCloud: w}).find(service)
			assert.False(t, mistaken, "the other controller finds the load balancer of %s", name)
		}

		s.step("the commands leave the other controller's alone", func(t *testing.T, s *stage) {
			exits(t, s.Run(setup, "plan"), 0, "No changes")
			exits(t, s.Run(setup, "check"), 0, "servicesOnly")
			exits(t, s.Run(setup, "describe", "service", "theirs"), 0, "other cloud controller")
			assert.NotContains(t, s.Run(setup, "resources").Stdout, ", orphan ")
			exits(t, s.Run(setup, "cleanup", "--orphans", "--yes", "--min-age=0"), 0)
			assert.NotZero(t, s.Run(setup, "release", string(theirBalancer.ID)).ExitCode)
			s.refused(withClass(loadbalancer.Class, s.lb("thief", "mooring.dev/adopt", string(theirBalancer.ID))),
				"other cloud controller")
		})

		s.Stop(controller)
		s.DeleteService("web")
		s.DeleteService("kept")
		// The framework's one worker takes Services in order, so it has now seen those deletions.
		s.Expose(s.lb("later"))
		s.remove("later")
		for _, name := range []string{"web", "kept"} {
			s.Service(name, hasFinalizers(finalizer.Own), harness.HasAddress)
		}
		require.Len(t, w.LoadBalancers(), 4)

		controller = s.Start(setup)
		s.AwaitServiceGone("web")
		s.AwaitServiceGone("kept")
		assert.ElementsMatch(t, append(theirIDs, kept.ID), balancerIDs(w))
		s.CreateService(withClass(loadbalancer.Class, s.lb("again", "mooring.dev/adopt", string(kept.ID))))
		assert.Equal(t, kept.ID, s.serves("again", node).ID)

		s.Stop(controller)
		exits(t, s.Run(setup, "cleanup", "--yes", "--force", "--timeout=20s"), 0)
		assert.ElementsMatch(t, theirIDs, balancerIDs(w))
		assert.Subset(t, w.Items(), before, "something of the other controller's was changed")
		assert.Equal(t, theirs.ResourceVersion, s.Service("theirs").ResourceVersion)
		for _, event := range s.Events(harness.Subject{}) {
			assert.NotEqual(t, "OrphanedResources", event.Reason, event.Message)
			if event.InvolvedObject.Name == "theirs" {
				assert.NotEqual(t, "mooring", event.Source.Component, event.Message)
			}
		}
	})
}

func TestSwitchingServicesOnlyRecreatesNothing(t *testing.T) {
	besideNeighbour(t, func(t *testing.T, s *stage) {
		w, setup := s.testCloud, s.servicesOnlySetup()
		node := s.launch("a")
		controller := s.Start(s.setup)
		s.CreateService(withClass(loadbalancer.Class, s.lb("web", "mooring.dev/retain", "true")))
		s.CreateService(s.lb("plain"))
		web := s.serves("web", node)
		s.serves("plain", node)

		const abandons = "servicesOnly would abandon the load balancers of Services default/plain"
		assert.Contains(t, s.StartRefused(setup), abandons)
		exits(t, s.Run(setup, "check"), 1, abandons)
		assert.Contains(t, s.Run(setup, "plan").Stdout, abandons)
		s.remove("plain")
		s.Stop(controller)

		writes := len(cloudtest.Writes(w))
		for _, step := range []struct {
			setup     harness.Setup
			finalizer string
		}{{setup, finalizer.Own}, {s.setup, finalizer.Standard}, {setup, finalizer.Own}} {
			controller = s.Start(step.setup)
			s.Service("web", hasFinalizers(step.finalizer))
			exits(t, s.Run(step.setup, "plan"), 0, "No changes")
			s.Stop(controller)
		}
		assert.Len(t, cloudtest.Writes(w), writes)

		// It has the name, or the annotation, by which the other controller would find it.
		startNeighbour(s, node)
		s.DeleteService("web")
		s.Expose(s.lb("later"))
		s.remove("later")
		s.Start(setup)
		s.AwaitServiceGone("web")
		assert.Equal(t, []cloud.ResourceID{web.ID}, balancerIDs(w))
	})
}

func TestAnotherClassKeepsTheStandardFinalizer(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewFake(t), "blue")
	node := s.launch("a")
	s.Start(s.setup)
	other := withClass("example.com/other", s.lb("other"))
	other.Finalizers = []string{finalizer.Standard}
	s.CreateService(other)
	s.DeleteService("other")

	s.CreateService(s.lb("web"))
	s.serves("web", node)
	s.remove("web")
	s.Service("other", hasFinalizers(finalizer.Standard))
	assert.Empty(t, s.Events(harness.OnService("other")))
}

func TestManagedClusterIsRecognised(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewDigitalOceanRegional(t), "blue")
	node := cloudtest.LaunchIn(s.testCloud, s.id, "a")
	joinManaged(t, s.Test, "a", node.ProviderID, map[string]string{"doks.digitalocean.com/node-id": "1"})
	exits(t, s.Run(s.setup, "check"), 1, "DigitalOcean Kubernetes", "servicesOnly: true")
	s.AwaitLog(s.Start(s.setup), "DigitalOcean Kubernetes", "servicesOnly: true")
}

func TestServicesOnlyRefusesTheOtherControllersWork(t *testing.T) {
	t.Parallel()
	setup := setupIn(testclouds.NewFake(t), "blue", servicesOnly, "nodeAddresses: {families: [ipv6]}",
		"networks: {db: {cidrs: [10.9.0.0/16], required: true}}")
	log := harness.New(t).StartRefused(setup.WithArgs("--cluster-cidr=10.244.0.0/16", "--controllers=*,route",
		"--use-service-account-credentials", "--leader-elect-resource-name=cloud-controller-manager"))
	for _, name := range []string{
		"nodeAddresses", "networks.db.required", "--cluster-cidr", "route in --controllers",
		"--use-service-account-credentials", "--leader-elect-resource-name=cloud-controller-manager",
	} {
		assert.Contains(t, log, name+" does not go with servicesOnly")
	}
}

func TestServicesOnlyKeepsAFirewallOnlyForItsOwnServices(t *testing.T) {
	t.Parallel()
	w := testclouds.NewDigitalOceanFirewall(t)
	s := newStage(t, w, "blue", servicesOnly)
	node := cloudtest.LaunchIn(w, s.id, "a")
	joinManaged(t, s.Test, "a", node.ProviderID, nil)
	serveAsNeighbour(w, s.CreateService(s.lb("theirs")), node)
	s.CreateService(harness.LoadBalancer("pending", nil, 8443))
	before, open := w.Items(), w.OpenPorts(node.ID)
	assert.Contains(t, s.Run(s.setup, "plan").Stdout, "may be the other cloud controller's")

	s.setup.Config = strings.Replace(s.setup.Config, "k8s-public-blue", "mooring-blue", 1)
	s.Start(s.setup)
	s.CreateService(withClass(loadbalancer.Class, harness.LoadBalancer("web", nil, 8080)))
	s.serves("web", node)
	assert.ElementsMatch(t, append(open, 8080), w.OpenPorts(node.ID))
	assert.Subset(t, w.Items(), before)
}
