package proof

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
)

// This file stands in for the kubelet and the network plugin.

const (
	targetsKey = "mooring.dev/targets"
	gate       = "mooring.dev/load-balancer-ready"
	appLabel   = "app"
	trackLabel = "track"
	// noTrack is a track that no pod has.
	noTrack = "none"
	// kubeletFinalizer keeps a deleted pod for as long as it runs.
	kubeletFinalizer = "example.com/kubelet"
	// shutdownTime is how long a pod goes on serving once it is deleted.
	shutdownTime = 30 * time.Second
)

// pod is what the model knows of a pod.
type pod struct {
	namespace, name string
	uid             types.UID
	// app is the name of the Services that select it. They may also ask for its track.
	app, track string
	node       *node
	address    netip.Addr
	// starting means that its containers are not ready yet.
	starting bool
	// waiting means that it has a gate that has not been seen open.
	waiting     bool
	terminating bool
}

func (p *pod) ready() bool { return !p.starting && !p.waiting }

func (p *pod) labels() labels.Set { return labels.Set{appLabel: p.app, trackLabel: p.track} }

func (s *service) targetsPods() bool {
	if s.edge != nil {
		return s.edge.pods
	}
	return s.manifest.Annotations[targetsKey] == "pods"
}

func (s *service) selectsPod(p *pod) bool {
	return p.namespace == s.manifest.Namespace && labels.SelectorFromSet(s.manifest.Spec.Selector).Matches(p.labels())
}

func (c *cluster) selectedPods(s *service) []*pod {
	return lo.Filter(c.pods, func(p *pod, _ int) bool { return s.selectsPod(p) })
}

// wantedPods are the pods that a Service with pod targets must send traffic to.
func (c *cluster) wantedPods(s *service) []*pod {
	return slices.DeleteFunc(c.selectedPods(s), func(p *pod) bool { return p.starting || p.terminating })
}

func podAddresses(pods []*pod) []string {
	return lo.Map(pods, func(p *pod, _ int) string { return p.address.String() })
}

// switchTargets goes from Nodes to pods, or back.
func (c *cluster) switchTargets(s *service) {
	c.traffic.targetsMoved()
	s.settledOn = ""
	c.editService(s, "targets", func(manifest *corev1.Service) {
		if s.targetsPods() {
			manifest.Annotations[targetsKey] = "nodes"
		} else {
			manifest.Annotations[targetsKey] = "pods"
		}
	})
}

// selectTrack makes the Service select one track of its pods, or with no name, all of them.
func (c *cluster) selectTrack(s *service, track string) {
	c.traffic.targetsMoved()
	c.editService(s, "selector", func(manifest *corev1.Service) {
		delete(manifest.Spec.Selector, trackLabel)
		if track != "" {
			manifest.Spec.Selector[trackLabel] = track
		}
		if len(c.selectedPods(s)) == 0 && s.settledOn != cloud.InstanceTargets {
			// Its owner has asked that no pod get the traffic, and none is on its way.
			c.traffic.forget(s.ref())
		}
	})
}

// startPod starts a pod of the blue track, whose containers are ready at once.
func (c *cluster) startPod(namespace, app string, n *node, gated bool) *pod {
	return c.run(&pod{namespace: namespace, app: app, track: blue, node: n, waiting: gated})
}

// run names the pod and submits it. It gets an address, unless it has one. If the cloud
// cannot target pods, that is on an overlay network.
func (c *cluster) run(p *pod) *pod {
	c.podCount++
	p.name = fmt.Sprint(p.app, "-", c.podCount)
	p.uid = c.api.newUID()
	switch {
	case p.address.IsValid():
	case c.testCloud.Profile().PodTargets:
		p.address = c.testCloud.AddPodAddress(p.node.instance.ID)
	default:
		p.address = netip.AddrFrom4([4]byte{172, 16, byte(c.podCount >> 8), byte(c.podCount)})
	}
	c.note("start %s pod %s/%s at %s on %s (gate %t, slow %t)",
		p.track, p.namespace, p.name, p.address, p.node.name, p.waiting, p.starting)
	if p.namespace == metav1.NamespaceDefault {
		c.podsEver.Insert(p.address.String())
	}
	if p.starting {
		c.slowDown()
	}
	c.beforeWanted(p)
	_, err := c.kube.Pods(p.namespace).Create(context.Background(), p.manifest(), metav1.CreateOptions{})
	c.must(err)
	c.pods = append(c.pods, p)
	c.syncEndpoints()
	return p
}

// beforeWanted allows the pod to take the place of targets that were kept as the last ones.
func (c *cluster) beforeWanted(p *pod) {
	if slices.ContainsFunc(c.services, func(s *service) bool { return s.selectsPod(p) && len(c.wantedPods(s)) == 0 }) {
		c.traffic.targetsMoved()
	}
}

func (p *pod) manifest() *corev1.Pod {
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.namespace, Name: p.name, UID: p.uid, Labels: p.labels(),
			Finalizers: []string{kubeletFinalizer},
		},
		Spec: corev1.PodSpec{
			NodeName: p.node.name, Containers: []corev1.Container{{Name: "apps", Ports: p.containerPorts()}},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: p.address.String(), PodIPs: []corev1.PodIP{{IP: p.address.String()}},
		},
	}
	if p.waiting {
		object.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: gate}}
	}
	p.setConditions(object)
	return object
}

// terminatePod deletes a pod, which goes on serving until endPod.
func (c *cluster) terminatePod(p *pod) {
	c.note("pod %s starts to terminate", p.name)
	p.terminating = true
	c.traffic.keepOnly(c.wantedPaths())
	c.must(c.kube.Pods(p.namespace).Delete(context.Background(), p.name, metav1.DeleteOptions{}))
	c.syncEndpoints()
}

// endPod stops a terminating pod. The paths that are left must work without it.
func (c *cluster) endPod(p *pod) {
	c.note("pod %s ends", p.name)
	synctest.Wait()
	c.traffic.podEnded(p.address)
	c.pods = lo.Without(c.pods, p)
	object := c.podObject(p)
	object.Finalizers = nil
	_, err := c.kube.Pods(p.namespace).Update(context.Background(), object, metav1.UpdateOptions{})
	// The fake clientset reads the pod back, and by then it is gone.
	if !apierrors.IsNotFound(err) {
		c.must(err)
	}
	c.syncEndpoints()
}

// killPod stops a pod without waiting for another to take its place.
func (c *cluster) killPod(p *pod) {
	synctest.Wait()
	c.traffic.targetsMoved()
	c.traffic.damage(func() { c.traffic.ended.Insert(p.address.String()) })
	c.terminatePod(p)
	c.endPod(p)
}

// giveAddressAway kills the pod, and gives its address to a pod of another namespace.
func (c *cluster) giveAddressAway(p *pod) {
	c.killPod(p)
	c.run(&pod{namespace: "tenant", app: p.app, track: p.track, node: p.node, address: p.address})
}

func (c *cluster) killPodsOn(n *node) {
	for _, p := range slices.Clone(c.pods) {
		if p.node == n {
			c.killPod(p)
		}
	}
}

// rollOut replaces a pod as a Deployment does: the old one goes once the new one is ready.
// The first thing that it does after starting the new one is to call meanwhile.
func (c *cluster) rollOut(old *pod, n *node, meanwhile func()) {
	p := c.run(&pod{namespace: old.namespace, app: old.app, track: old.track, node: n, waiting: true})
	meanwhile()
	for deadline := time.Now().Add(patience); p.waiting; c.syncEndpoints() {
		if time.Now().After(deadline) {
			c.must(c.podsConverged())
		}
		time.Sleep(2 * time.Second)
	}
	c.must(c.gateWasTrue(p))
	c.terminatePod(old)
	time.Sleep(shutdownTime)
	c.endPod(old)
}

// gateWasTrue checks a pod whose gate has just opened: each port that sends traffic to
// other pods must have found this one healthy.
func (c *cluster) gateWasTrue(p *pod) error {
	for _, s := range c.services {
		at := indexByAddress(c.balancers(), s.address)
		if at < 0 || !s.selectsPod(p) || !s.targetsPods() {
			continue
		}
		for _, listener := range c.balancers()[at].Listeners {
			working := listener.Working()
			if s.hasPortFor(listener) && listener.ToPods && len(working) > 0 &&
				!slices.Contains(working, p.address.String()) {
				return fmt.Errorf("the gate of pod %s at %s opened early: %+v", p.name, p.address, listener)
			}
		}
	}
	return nil
}

func (c *cluster) podsConverged() error {
	for _, p := range c.pods {
		if p.waiting && !p.terminating {
			return fmt.Errorf("the gate of pod %s stays closed: %+v", p.name, c.podObject(p).Status.Conditions)
		}
	}
	return nil
}

func (c *cluster) podObject(p *pod) *corev1.Pod {
	object, err := c.kube.Pods(p.namespace).Get(context.Background(), p.name, metav1.GetOptions{})
	c.must(err)
	return object
}

// readGates makes pods ready whose gates have opened, as the kubelet does.
func (c *cluster) readGates() {
	isOpen := func(condition corev1.PodCondition) bool {
		return condition.Type == gate && condition.Status == corev1.ConditionTrue
	}
	for _, p := range c.pods {
		if p.waiting && slices.ContainsFunc(c.podObject(p).Status.Conditions, isOpen) {
			c.note("the gate of pod %s is open", p.name)
			p.waiting = false
			c.reportConditions(p)
		}
	}
}

func (c *cluster) finishStarting(p *pod) {
	c.beforeWanted(p)
	p.starting = false
	c.reportConditions(p)
}

func (c *cluster) reportConditions(p *pod) {
	synctest.Wait() // nothing comes between the read and the write
	object := c.podObject(p)
	p.setConditions(object)
	_, err := c.kube.Pods(p.namespace).Update(context.Background(), object, metav1.UpdateOptions{})
	c.must(err)
}

func (p *pod) setConditions(object *corev1.Pod) {
	setCondition(&object.Status, corev1.ContainersReady, !p.starting)
	setCondition(&object.Status, corev1.PodReady, p.ready())
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	wanted := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		wanted.Status = corev1.ConditionTrue
	}
	at := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if at < 0 {
		status.Conditions = append(status.Conditions, wanted)
	} else if status.Conditions[at].Status != wanted.Status {
		status.Conditions[at] = wanted
	}
}
