package service_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/providers/fake"
)

const healthDelay = 20 * time.Second

func toPods(service *corev1.Service) {
	annotated("mooring.dev/targets", "pods")(service)
	service.Spec.Selector = map[string]string{"app": "web"}
}

func slowHealth(c *cluster) {
	c.editCloud(func(s *fake.State) { s.HealthDelay = fake.Duration(healthDelay) })
}

func gated(pod *corev1.Pod) {
	pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: pods.Gate}}
}

// runPod starts a pod on the first Node, whose machine is given the address if it is in 10.0.0.0/16.
func (c *cluster) runPod(name, ip string, edits ...func(*corev1.Pod)) {
	if address := netip.MustParseAddr(ip); netip.MustParsePrefix("10.0.0.0/16").Contains(address) {
		c.NoError(c.cloud.Assign(cloud.InstanceID(c.state().Instances[0].ID), address))
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: "first"},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: ip}}, Conditions: []corev1.PodCondition{
			{Type: corev1.ContainersReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	_, err := c.client.CoreV1().Pods(pod.Namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.NoError(err)
}

type endpoint struct {
	pod, ip            string
	port               int32
	ready, terminating bool
}

// list writes the endpoint into a slice of its own.
func (c *cluster) list(service string, e endpoint) {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: service + e.ip, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		Ports:      []discoveryv1.EndpointPort{{Port: new(lo.CoalesceOrEmpty(e.port, 8080))}},
		Endpoints: []discoveryv1.Endpoint{{
			Addresses: []string{e.ip}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: e.pod}, NodeName: new("first"),
			Conditions: discoveryv1.EndpointConditions{Ready: &e.ready, Terminating: &e.terminating},
		}},
	}
	api := c.client.DiscoveryV1().EndpointSlices("default")
	if _, err := api.Update(c.t.Context(), slice, metav1.UpdateOptions{}); err != nil {
		_, err = api.Create(c.t.Context(), slice, metav1.CreateOptions{})
		c.NoError(err)
	}
	time.Sleep(time.Second)
}

// servePod gives the Service "web" one ready pod, "old".
func (c *cluster) servePod() {
	c.runPod("old", "10.0.9.1")
	c.list("web", endpoint{pod: "old", ip: "10.0.9.1", ready: true})
	c.create("web", toPods)
	time.Sleep(time.Minute)
}

func (c *cluster) addresses() []string {
	return slices.Sorted(slices.Values(lo.Map(c.state().Pools[0].Targets, func(t fake.Target, _ int) string { return t.Address.String() })))
}

func (c *cluster) gateIsOpen(name string) bool {
	pod, err := c.client.CoreV1().Pods("default").Get(c.t.Context(), name, metav1.GetOptions{})
	c.NoError(err)
	return len(pods.NewPod(pod).ClosedGates) == 0
}

func TestRolloutWaitsForHealthAndDropsATerminatingPod(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.Equal("Serving Applied", c.conditions("web"))

		c.runPod("new", "10.0.9.2", gated)
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2", port: 9090})
		c.Equal([]string{"10.0.9.1", "10.0.9.2"}, c.addresses())
		c.EqualValues(9090, c.state().Pools[0].Targets[1].Port, "a named port may differ by pod")
		time.Sleep(healthDelay - 2*time.Second)
		c.False(c.gateIsOpen("new"))
		time.Sleep(5 * time.Second)
		c.True(c.gateIsOpen("new"))
		c.Len(c.addresses(), 2, "it stays while its slice is behind")

		c.list("web", endpoint{pod: "old", ip: "10.0.9.1", terminating: true})
		c.Equal([]string{"10.0.9.2"}, c.addresses())
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2", port: 9090, terminating: true})
		c.Equal([]string{"10.0.9.2"}, c.addresses(), "the last one serves until it is gone")
		c.NoError(c.client.CoreV1().Pods("default").Delete(c.t.Context(), "new", metav1.DeleteOptions{}))
		time.Sleep(time.Second)
		c.Empty(c.addresses())
		c.Equal("!NoTargets Applied", c.conditions("web"))
	}, slowHealth)
}

func TestTheStepAfterAnOpenGateWaitsForNoRead(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.runPod("new", "10.0.9.2", gated)
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2"})
		for began := time.Now(); !c.gateIsOpen("new"); time.Sleep(time.Second) {
			c.Less(time.Since(began), 2*healthDelay)
		}
		c.Equal([]fake.Operation{fake.SetTargets}, c.calls(func() {
			c.list("web", endpoint{pod: "old", ip: "10.0.9.1", terminating: true})
		}))
	})
}

func TestOnlyAddressesOfTheNamespacesPodsAreRegistered(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.runPod("secret", "10.0.9.3", func(pod *corev1.Pod) { pod.Namespace = "bank" })
		c.runPod("ended", "10.0.9.4", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		c.list("web", endpoint{pod: "old", ip: "10.0.9.3", ready: true})
		c.list("web", endpoint{pod: "ended", ip: "10.0.9.4", ready: true})
		c.list("web", endpoint{ip: "10.0.9.5", ready: true})
		c.Equal([]string{"10.0.9.1"}, c.addresses())
		c.Equal("Serving !PodsLeftOut", c.conditions("web"))
	})
}

func TestPodOnAnOverlayIsWarnedOfAndNotHeld(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.runPod("overlay", "192.168.0.5", gated)
		c.list("web", endpoint{pod: "overlay", ip: "192.168.0.5"})
		time.Sleep(time.Minute)
		c.True(c.gateIsOpen("overlay"))
		c.Contains(report.Condition(c.service("web"), report.SettingsApplied).Message, "overlay network")
	})
}

func TestGateNeverStopsARollout(t *testing.T) {
	for name, prepare := range map[string]func(*cluster){
		"no Service": func(*cluster) {},
		"a Local Service that checks the pod's Node": func(c *cluster) {
			c.create("web", func(web *corev1.Service) {
				web.Spec.Selector = map[string]string{"app": "web"}
				web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
			})
			time.Sleep(healthDelay)
		},
		"a load balancer that is still being made": func(c *cluster) {
			c.editCloud(func(s *fake.State) { s.StartDelay = fake.Duration(time.Hour) })
			c.create("web", toPods)
		},
		"a deleted Service": func(c *cluster) {
			c.servePod()
			c.edit("web", terminating)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				prepare(c)
				c.runPod("new", "10.0.9.2", gated)
				c.list("web", endpoint{pod: "new", ip: "10.0.9.2"})
				c.True(c.gateIsOpen("new"))
			}, slowHealth)
		})
	}
}

func TestPodBehindSeveralWaitsForEach(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.list("other", endpoint{pod: "old", ip: "10.0.9.1", ready: true})
		c.create("other", toPods)
		time.Sleep(time.Minute)

		c.runPod("new", "10.0.9.2", gated)
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2"})
		time.Sleep(10 * time.Second)
		c.list("other", endpoint{pod: "new", ip: "10.0.9.2"})
		time.Sleep(healthDelay - 5*time.Second)
		c.False(c.gateIsOpen("new"))
		time.Sleep(10 * time.Second)
		c.True(c.gateIsOpen("new"))
	}, slowHealth)
}

func TestPodThatCameDuringARestartIsRegisteredAndGated(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.stop()
		c.runPod("new", "10.0.9.2", gated)
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2"})
		c.start()
		c.Len(c.addresses(), 2)
		c.False(c.gateIsOpen("new"))
		time.Sleep(healthDelay + 5*time.Second)
		c.True(c.gateIsOpen("new"))
	}, slowHealth)
}

func TestSwitchBetweenNodesAndPodsKeepsAHealthyTarget(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.runPod("old", "10.0.9.1")
		c.list("web", endpoint{pod: "old", ip: "10.0.9.1", ready: true})
		c.create("web")
		time.Sleep(time.Minute)
		for _, targets := range []string{"pods", "nodes"} {
			c.edit("web", annotated("mooring.dev/targets", targets))
			for range 60 {
				state := c.state()
				balancer := &state.LoadBalancers[0]
				c.Contains(state.Health(balancer, state.Pool(balancer.Listeners[0].Pool)), cloud.Healthy)
				time.Sleep(time.Second)
			}
			c.Len(c.state().Pools, 1)
			c.Equal(targets == "pods", c.state().Pools[0].Targets[0].Address.IsValid())
			c.Equal("Serving Applied", c.conditions("web"))
		}
	}, slowHealth)
}

func TestPodsAndSlicesAreNotCachedUnlessNeeded(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.runPod("old", "10.0.9.1")
		c.create("web")
		time.Sleep(time.Hour)
		for _, action := range c.client.Actions() {
			if watch, ok := action.(clienttesting.WatchAction); ok && action.GetResource().Resource == "pods" {
				c.Equal("status.phase=Pending", watch.GetWatchRestrictions().Fields.String())
			}
			c.NotEqual("endpointslices", action.GetResource().Resource)
		}
	})
}

func TestUnderAnOlderRoleOnlyPodTargetsAreRefused(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.create("nodes")
		c.create("pods", toPods)
		c.Equal("Serving Applied", c.conditions("nodes"))
		c.Equal("!MissingPermission !MissingPermission", c.conditions("pods"))
		c.Contains(report.Condition(c.service("pods"), report.Ready).Message, "resources: [endpointslices], verbs: [list, watch]")
	}, func(c *cluster) {
		for _, resource := range []string{"pods", "endpointslices"} {
			c.client.PrependReactor("*", resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
				return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no rule"))
			})
		}
	})
}

func TestGateStaysClosedWhileThePodsAddressCannotBeLookedUp(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.servePod()
		c.NoError(c.cloud.Inject(fake.Fault{Operation: fake.GetInstances, Effect: fake.Fail}))
		c.runPod("new", "10.0.9.2", gated)
		c.list("web", endpoint{pod: "new", ip: "10.0.9.2"})
		time.Sleep(2 * time.Minute)
		c.False(c.gateIsOpen("new"))

		c.NoError(c.cloud.ClearFaults())
		time.Sleep(time.Minute)
		c.Len(c.addresses(), 2)
		c.True(c.gateIsOpen("new"))
	})
}
