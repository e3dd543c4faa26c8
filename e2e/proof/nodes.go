package proof

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const (
	poolLabel   = "example.com/pool"
	blue, green = "blue", "green"

	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	karpenterTaint  = "karpenter.sh/disrupted"
)

// node is what the model knows of a Node. Its instance's State is kept current.
type node struct {
	name     string
	instance cloud.Instance
	pool     string
	// podCIDR is set if the cluster has routes.
	podCIDR netip.Prefix
	// leaving means that an autoscaler has tainted it, and deleted that its owner deleted it.
	leaving, deleted bool
	// foreign means that it names another cluster's instance.
	foreign bool
	// known means that it surely has a ProviderID.
	known bool
}

func (n *node) alive() bool   { return !n.deleted && n.instance.State != cloud.Terminated }
func (n *node) running() bool { return n.alive() && !n.foreign && n.instance.State == cloud.Running }

func (n *node) address() netip.Addr { return n.instance.Interfaces[0].Addresses[0].IP }

func (c *cluster) launch(pool string) *node {
	name := fmt.Sprintf("%s-node-%d", c.id, len(c.nodes))
	return &node{name: name, instance: cloudtest.LaunchIn(c.testCloud, c.id, name), pool: pool, known: true}
}

func (c *cluster) join(pool string) { c.register(c.launch(pool), true) }

// register does what a kubelet does. Without a ProviderID it gives only its address.
func (c *cluster) register(n *node, ready bool) {
	c.note("register %s on %s in pool %s (ProviderID %t, ready %t, foreign %t)",
		n.name, n.instance.ID, n.pool, n.known, ready, n.foreign)
	object := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: n.name, Labels: map[string]string{poolLabel: n.pool},
			Annotations: map[string]string{cloudapi.AnnotationAlphaProvidedIPAddr: n.address().String()},
		},
		Spec: corev1.NodeSpec{Taints: []corev1.Taint{
			{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule},
		}},
	}
	if n.known {
		object.Spec.ProviderID = n.instance.ProviderID
	}
	if c.podCIDR.IsValid() {
		address := c.podCIDR.Addr().As4()
		address[2] = byte(len(c.nodes))
		n.podCIDR = netip.PrefixFrom(netip.AddrFrom4(address), 24)
		object.Spec.PodCIDR, object.Spec.PodCIDRs = n.podCIDR.String(), []string{n.podCIDR.String()}
	}
	setReady(object, ready)
	if slices.ContainsFunc(c.services, func(s *service) bool { return len(c.wantedTargets(s)) == 0 }) {
		// The new Node may take the place of targets that were kept as the last ones.
		c.traffic.targetsMoved()
	}
	_, err := c.kube.Nodes().Create(context.Background(), object, metav1.CreateOptions{})
	c.must(err)
	c.nodes = append(c.nodes, n)
}

// setReady with false marks the Node as Kubernetes does when its kubelet stops reporting.
func setReady(object *corev1.Node, ready bool) {
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown,
		LastTransitionTime: metav1.Now()}
	if ready {
		condition.Status, condition.LastHeartbeatTime = corev1.ConditionTrue, metav1.Now()
	}
	others := slices.DeleteFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady
	})
	object.Status.Conditions = slices.Concat(others, []corev1.NodeCondition{condition})
}

// editNode writes to the Node what the caller has already changed in the model.
func (c *cluster) editNode(n *node, edit func(*corev1.Node)) {
	c.traffic.keepOnly(c.wantedPaths())
	synctest.Wait() // nothing comes between the read and the write
	object, err := c.kube.Nodes().Get(context.Background(), n.name, metav1.GetOptions{})
	c.must(err)
	edit(object)
	_, err = c.kube.Nodes().Update(context.Background(), object, metav1.UpdateOptions{})
	c.must(err)
}

func (c *cluster) stopReporting(n *node) {
	c.note("the kubelet of %s stops reporting", n.name)
	c.editNode(n, func(object *corev1.Node) { setReady(object, false) })
}

func (c *cluster) moveToPool(n *node, pool string) {
	c.note("move %s to pool %s", n.name, pool)
	n.pool = pool
	c.traffic.targetsMoved()
	c.editNode(n, func(object *corev1.Node) { object.Labels[poolLabel] = pool })
}

// setLeaving gives the Node an autoscaler's taint, or with no key, takes that away.
func (c *cluster) setLeaving(n *node, key string) {
	c.note("set the autoscaler's taint on %s to %q", n.name, key)
	n.leaving = key != ""
	c.traffic.targetsMoved()
	c.editNode(n, func(object *corev1.Node) {
		object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == autoscalerTaint || taint.Key == karpenterTaint
		})
		if n.leaving {
			object.Spec.Taints = append(object.Spec.Taints,
				corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	})
}

func (c *cluster) setState(n *node, state cloud.InstanceState) {
	c.note("%s becomes %s", n.name, state)
	c.killPodsOn(n)
	n.instance.State = state
	synctest.Wait()
	switch state {
	case cloud.Running:
		c.traffic.targetsMoved()
		c.testCloud.Start(n.instance.ID)
	case cloud.Stopped:
		c.traffic.damage(func() { c.testCloud.Stop(n.instance.ID) })
	default:
		c.traffic.damage(func() { c.testCloud.Terminate(n.instance.ID) })
	}
	c.editNode(n, func(object *corev1.Node) { setReady(object, state == cloud.Running) })
}

func (c *cluster) deleteNode(n *node) {
	c.note("delete Node %s", n.name)
	for _, p := range c.pods {
		if p.node == n {
			c.podsOfDeletedNodes = append(c.podsOfDeletedNodes, p.address.String())
		}
	}
	c.killPodsOn(n)
	n.deleted = true
	synctest.Wait()
	c.traffic.keepOnly(c.wantedPaths())
	c.traffic.nodeDeleted(n.instance.ID)
	c.must(c.kube.Nodes().Delete(context.Background(), n.name, metav1.DeleteOptions{}))
}
