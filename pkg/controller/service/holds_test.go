package service_test

import (
	"context"
	"net/netip"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/controller/nodehold"
	"mooring.dev/mooring/pkg/controller/service"
	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/providers/fake"
)

// nodeHold is how long a Node is held after it is deregistered: an NLB's lag, and time for the last requests.
const nodeHold = 190 * time.Second

// withHolds runs the hold controller too, on a cloud that deregisters as slowly as an NLB.
func withHolds(c *cluster) {
	_, err := c.settings.Driver.Resolve(cloud.Environment{Delays: cloud.Delays{Deregistration: new(180 * time.Second)}})
	c.NoError(err)
	c.run(func(ctx context.Context) func() {
		assembled, factory := c.assemble(ctx)
		services, nodeInformer := factory.Core().V1().Services().Informer(), factory.Core().V1().Nodes().Informer()
		holds, err := nodehold.NewController(assembled, services, nodeInformer)
		c.NoError(err)
		controller, err := service.NewController(assembled, services, nodeInformer,
			service.Options{Workers: 4, CheckDrift: true, Holds: holds})
		c.NoError(err)
		return func() {
			var running sync.WaitGroup
			running.Go(func() { holds.Run(ctx) })
			controller.Run(ctx)
			running.Wait()
		}
	})
}

func (c *cluster) nodeAnnotations(name string) map[string]string {
	node, err := c.client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	c.NoError(err)
	return node.Annotations
}

// autoscalerWaits returns how long after a start the Cluster Autoscaler may delete the Node "first".
func (c *cluster) autoscalerWaits(start time.Time) time.Duration {
	for c.nodeAnnotations("first")[nodes.DelayDeletionKey] != "" && time.Since(start) < time.Hour {
		time.Sleep(time.Second)
	}
	return time.Since(start)
}

func (c *cluster) about(want, got time.Duration) { c.InDelta(want.Seconds(), got.Seconds(), 3) }

// podOn runs a pod of the Service "web", and lists it in a slice of its own.
func (c *cluster) podOn(node, name, ip string, edits ...func(*corev1.Pod)) {
	c.runPod(name, ip, append(edits, func(pod *corev1.Pod) { pod.Spec.NodeName = node })...)
	c.listOn(node, name, ip, true, false)
}

func (c *cluster) listOn(node, name, ip string, ready, terminating bool) {
	api := c.client.DiscoveryV1().EndpointSlices("default")
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		Ports:      []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
		Endpoints: []discoveryv1.Endpoint{{
			Addresses: []string{ip}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: name}, NodeName: &node,
			Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: &terminating},
		}},
	}
	if _, err := api.Update(c.t.Context(), slice, metav1.UpdateOptions{}); err != nil {
		_, err = api.Create(c.t.Context(), slice, metav1.CreateOptions{})
		c.NoError(err)
	}
	time.Sleep(moment)
}

func toLocal(web *corev1.Service) {
	web.Spec.Selector = map[string]string{"app": "web"}
	web.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	web.Spec.HealthCheckNodePort = 32000
}

func ofDaemonSet(pod *corev1.Pod) { pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} }

func excludedAndCordoned(node *corev1.Node) {
	node.Labels[corev1.LabelNodeExcludeBalancers] = ""
	node.Spec.Unschedulable = true
}

func TestAutoscalerWaitsUntilTheLoadBalancerHasStopped(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.join("other", "b")
		c.Empty(c.nodeAnnotations("first"), "there is no load balancer")
		c.create("web", onPool("a"))
		c.Contains(c.nodeAnnotations("first"), nodes.DelayDeletionKey, "it must be there before the taint")

		start := time.Now()
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		c.Equal([]string{"second"}, c.targets())
		c.editNode("other", tainted(nodes.AutoscalerTaint))
		c.NotContains(c.nodeAnnotations("other"), nodes.DelayDeletionKey, "it was no target")
		c.about(nodeHold, c.autoscalerWaits(start))
		c.Contains(c.events(), "NodeHeld")

		c.editNode("first", func(node *corev1.Node) { node.Spec.Taints = nil })
		c.Equal([]string{"first", "second"}, c.targets())
		c.Equal(c.nodeAnnotations("second"), c.nodeAnnotations("first"), "the autoscaler has changed its mind")

		c.edit("web", terminating)
		time.Sleep(pause)
		c.Empty(c.nodeAnnotations("first"))
	}, withHolds)
}

func TestHoldAllowsForAReplacementThatIsStarting(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.create("web")
		time.Sleep(time.Minute)
		c.join("second", "a")
		start := time.Now()
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		for len(c.targets()) == 2 {
			time.Sleep(time.Second)
		}
		c.GreaterOrEqual(time.Since(start), healthDelay)
		c.about(nodeHold, c.autoscalerWaits(time.Now()))
	}, slowHealth, withHolds)
}

func TestHoldEndsWhereTheNodeCannotBeDeregistered(t *testing.T) {
	t.Run("the last Node", func(t *testing.T) {
		inCluster(t, func(c *cluster) {
			c.create("web")
			start := time.Now()
			c.editNode("first", tainted(nodes.AutoscalerTaint))
			c.about(nodeHold, c.autoscalerWaits(start))
			c.Equal([]string{"first"}, c.targets())
			c.Contains(c.events(), "HoldExpired")
		}, withHolds)
	})
	t.Run("the cloud fails", func(t *testing.T) {
		inCluster(t, func(c *cluster) {
			c.join("second", "a")
			c.create("web")
			c.NoError(c.cloud.Inject(fake.Fault{Operation: fake.SetTargets, Effect: fake.Fail}))
			start := time.Now()
			c.editNode("first", tainted(nodes.AutoscalerTaint))
			c.about(nodeHold+27*time.Second, c.autoscalerWaits(start))
			c.Contains(c.events(), "HoldExpired")
		}, withHolds)
	})
}

func TestHoldSurvivesARestart(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.create("web")
		start := time.Now()
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		c.stop()
		withHolds(c)
		c.about(nodeHold, c.autoscalerWaits(start))
	}, withHolds)
}

func TestDrainDeregistersACordonedNodeUntilItComesBack(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.create("web")
		c.podOn("first", "web-1", "192.168.0.1")
		c.editNode("first", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		c.Len(c.targets(), 2, "a cordon alone is no drain")

		keeper := hold.Keeper{
			Client:       c.client,
			ReliesOnHold: func(context.Context, *corev1.Pod) (bool, error) { return true, nil },
		}
		eviction := hold.Eviction{Pod: types.NamespacedName{Namespace: "default", Name: "web-1"}}
		start := time.Now()
		for {
			why, err := keeper.HoldEviction(c.t.Context(), eviction)
			c.NoError(err)
			if why == "" {
				break
			}
			time.Sleep(time.Second)
		}
		c.about(nodeHold, time.Since(start))
		c.Equal([]string{"second"}, c.targets())

		c.editNode("first", func(node *corev1.Node) { node.Spec.Unschedulable = false })
		c.Len(c.targets(), 2)
		c.NotContains(c.nodeAnnotations("first"), nodes.HoldKey)
	}, withHolds)
}

func TestDrainOfTheLastNodeBringsBackNoneThatIsStopping(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.create("web")
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		c.editNode("second", func(node *corev1.Node) {
			node.Spec.Unschedulable = true
			record, _ := hold.Current(node, time.Now())
			node.Annotations[nodes.HoldKey] = record.Annotation()
		})
		c.Equal([]string{"second"}, c.targets())
	}, withHolds)
}

func TestLeavingNodeOfALocalDaemonSetIsDeregisteredAndHeld(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.podOn("first", "web-1", "192.168.0.1", ofDaemonSet)
		c.podOn("second", "web-2", "192.168.0.2", ofDaemonSet)
		c.create("web", toLocal)
		start := time.Now()
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		c.Equal([]string{"second"}, c.targets())

		c.NoError(c.client.DiscoveryV1().EndpointSlices("default").Delete(c.t.Context(), "web-1", metav1.DeleteOptions{}))
		time.Sleep(pause)
		c.Equal([]string{"second"}, c.targets(), "it is not registered again when its pod has gone")
		c.about(nodeHold, c.autoscalerWaits(start))
	}, withHolds)
}

func TestLeavingNodeWithTheOnlyLocalPodStaysDespiteItsLabel(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.podOn("first", "web-1", "192.168.0.1")
		c.create("web", toLocal)
		c.editNode("first", excludedAndCordoned)
		c.Len(c.targets(), 2)

		c.listOn("first", "web-1", "192.168.0.1", false, true)
		c.podOn("second", "web-2", "192.168.0.2")
		time.Sleep(time.Minute)
		c.Len(c.targets(), 2, "a deregistration now would outlast the pod's sleep")

		c.NoError(c.client.DiscoveryV1().EndpointSlices("default").Delete(c.t.Context(), "web-1", metav1.DeleteOptions{}))
		time.Sleep(pause)
		c.Equal([]string{"second"}, c.targets())
	}, withHolds)
}

// The Node has both pods. One is evicted, and the other waits for its replacement.
func TestLeavingNodeIsDeregisteredOnlyIfThatEndsWithinItsLocalPodsSleep(t *testing.T) {
	const grace = 235 * time.Second
	for name, test := range map[string]struct {
		podStart time.Duration
		want     []string
	}{
		"a quick replacement": {10 * time.Second, []string{"second"}},
		"a slow replacement":  {40 * time.Second, []string{"first", "second"}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.join("second", "a")
				c.podOn("first", "web-1", "192.168.0.1")
				c.create("web", toLocal)
				c.editNode("first", excludedAndCordoned)
				c.runPod("web-2", "192.168.0.2", func(pod *corev1.Pod) {
					pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(grace)))
					pod.DeletionGracePeriodSeconds = new(int64(grace.Seconds()))
				})
				c.listOn("first", "web-2", "192.168.0.2", false, true)

				time.Sleep(test.podStart)
				c.podOn("second", "web-3", "192.168.0.3")
				time.Sleep(2 * time.Minute)
				c.Equal(test.want, c.targets())

				slices := c.client.DiscoveryV1().EndpointSlices("default")
				c.NoError(slices.Delete(c.t.Context(), "web-2", metav1.DeleteOptions{}))
				time.Sleep(pause)
				c.Equal([]string{"second"}, c.targets(), "the label applies once that pod has gone")
			}, withHolds)
		})
	}
}

func TestDaemonSetsPodOnALeavingNodeIsDeregisteredAndHeld(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.join("second", "a")
		c.podOn("first", "daemon", "10.0.9.1", ofDaemonSet)
		c.podOn("first", "movable", "10.0.9.2")
		c.NoError(c.cloud.Assign(cloud.InstanceID(c.state().Instances[1].ID), netip.MustParseAddr("10.1.9.3")))
		c.podOn("second", "other", "10.1.9.3", ofDaemonSet)
		c.create("web", toPods)
		time.Sleep(time.Minute)
		c.Len(c.addresses(), 3)

		start := time.Now()
		c.editNode("first", tainted(nodes.AutoscalerTaint))
		c.Equal([]string{"10.0.9.2", "10.1.9.3"}, c.addresses())
		c.about(nodeHold, c.autoscalerWaits(start))
	}, withHolds)
}

func TestLocalPodWaitsUntilItsNewNodeIsChecked(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.podOn("first", "old", "192.168.0.1")
		c.create("web", toLocal)
		time.Sleep(2 * driftInterval)

		c.Empty(c.calls(func() {
			c.podOn("first", "beside", "192.168.0.2", gated)
			time.Sleep(2 * time.Second)
		}))
		c.True(c.gateIsOpen("beside"), "its Node has long been checked")

		c.podOn("second", "new", "192.168.0.3", gated)
		time.Sleep(pause)
		c.False(c.gateIsOpen("new"), "its Node is not known yet")
		c.join("second", "a")
		time.Sleep(healthDelay - 2*time.Second)
		c.False(c.gateIsOpen("new"))
		time.Sleep(6 * time.Second)
		c.True(c.gateIsOpen("new"))
		c.Empty(c.calls(func() { time.Sleep(pause) }), "the polls end")
	}, slowHealth)
}
