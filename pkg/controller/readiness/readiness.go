// Package readiness opens pods' load balancer gates.
//
// A gate waits only while a load balancer that serves has yet to find the pod healthy or, for
// a Local Service, to begin checking its Node.
// In every other case it opens, since waiting would stop a rollout and protect nobody.
package readiness

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

const (
	workers = 16
	// sliceLag is how long a pod that can serve may take to appear in an EndpointSlice.
	// One that does not, as for want of an address of the Service's family, never will.
	sliceLag = 30 * time.Second
)

// Controller opens the gates.
type Controller struct {
	core  *core.Core
	queue *loop.Queue[types.NamespacedName]
	// updateTargets asks the Service controller to update a Service's targets now.
	updateTargets func(service types.NamespacedName)

	// explained has, by a pod's UID, the cloud.Warning that its closed gates were last given.
	explained sync.Map

	mu sync.Mutex
	// gates has the last news of each Service's load balancer.
	gates map[types.UID]loadbalancer.PodGates
}

// NewController makes a Controller.
func NewController(
	c *core.Core, services cache.SharedInformer, updateTargets func(service types.NamespacedName),
) (*Controller, error) {
	controller := &Controller{core: c, updateTargets: updateTargets, gates: map[types.UID]loadbalancer.PodGates{}}
	controller.queue = loop.New("readiness-gates", controller.sync)
	podsErr := c.Pods.OnPodChange(controller.podChanged)
	_, servicesErr := services.AddEventHandler(loop.Changes(controller.serviceChanged))
	return controller, errors.Join(podsErr, servicesErr)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers) }

// Observe takes the news of a Service's load balancer.
func (c *Controller) Observe(service *corev1.Service, gates loadbalancer.PodGates) {
	c.mu.Lock()
	last := c.gates[service.UID]
	c.gates[service.UID] = gates
	c.mu.Unlock()
	if gates.Targeted != last.Targeted || gates.Known != last.Known {
		c.queueGatedPods(service.Namespace)
	}
	for _, name := range gates.PassedPods() {
		c.queue.Add(types.NamespacedName{Namespace: service.Namespace, Name: name})
	}
	for name, wait := range gates.Waits {
		if wait != last.Waits[name] {
			c.queue.Add(types.NamespacedName{Namespace: service.Namespace, Name: name})
		}
	}
}

func (c *Controller) gatesOf(service *corev1.Service) loadbalancer.PodGates {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.gates[service.UID]
}

func (c *Controller) podChanged(before, after *pods.Pod) {
	if before != nil && (after == nil || after.UID != before.UID || len(after.ClosedGates) == 0) {
		c.explained.Delete(before.UID)
	}
	if after != nil && len(after.ClosedGates) > 0 {
		c.queue.Add(nameOf(after))
	}
}

func (c *Controller) serviceChanged(before, after *corev1.Service) {
	if before != nil && (after == nil || after.UID != before.UID) {
		c.mu.Lock()
		delete(c.gates, before.UID)
		c.mu.Unlock()
	}
	c.queueGatedPods(cmp.Or(after, before).Namespace)
}

func (c *Controller) queueGatedPods(namespace string) {
	for _, pod := range c.core.Pods.Gated(namespace) {
		c.queue.Add(nameOf(pod))
	}
}

func nameOf(pod *pods.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// sync opens Mooring's gate once no Service waits for the pod, and another controller's gate
// once the one Service that answers for it does not.
func (c *Controller) sync(ctx context.Context, name types.NamespacedName) error {
	pod := c.core.Pods.Pod(name)
	if pod == nil || len(pod.ClosedGates) == 0 || pod.Terminating() {
		return nil
	}
	services, err := c.core.Services.Services(pod.Namespace).List(labels.Everything())
	if err != nil {
		return err
	}

	var mayOpen []corev1.PodConditionType
	var waiting cloud.Warning
	reason := reasonNotTargeted
	for _, service := range services {
		gates := c.gatesOf(service)
		verdict, err := c.judge(ctx, pod, service, gates)
		if err != nil {
			return err
		}
		if verdict == wait {
			waiting = moreTelling(waiting, whyWaiting(pod, service, gates))
			continue
		}
		if verdict == passed {
			reason = reasonChecked
		}
		mayOpen = append(mayOpen, gates.Others...)
	}
	someWaits := waiting.Reason != ""
	if !someWaits {
		mayOpen = append(mayOpen, pods.Gate)
	}

	var toOpen []corev1.PodConditionType
	for _, gate := range pod.ClosedGates {
		if slices.Contains(mayOpen, gate) && !slices.Contains(toOpen, gate) {
			toOpen = append(toOpen, gate)
		}
	}
	if someWaits && len(toOpen) == 0 {
		return c.explain(ctx, pod, waiting)
	}
	return c.open(ctx, pod, toOpen, reason)
}

// verdict is what one Service's load balancer says of a pod.
type verdict int

const (
	notTargeted verdict = iota
	wait
	passed
)

func (c *Controller) judge(
	ctx context.Context, pod *pods.Pod, service *corev1.Service, gates loadbalancer.PodGates,
) (verdict, error) {
	if !c.mayTarget(service, gates, pod) {
		return notTargeted, nil
	}
	if gates.Passed(pod) {
		return passed, nil
	}
	found, err := c.core.Pods.SlicesOf(ctx, service)
	if cloud.IsRefusal(err) {
		// The Service is told that it cannot have pod targets.
		return notTargeted, nil
	}
	if err != nil {
		return wait, err
	}
	listed := isListed(pod, found)
	if !listed && !pod.IsSelectedBy(service) || !c.isServing(service) {
		return notTargeted, nil
	}

	if !pod.ContainersReadyAt.IsZero() {
		recheck := sliceLag - time.Since(pod.ContainersReadyAt)
		if recheck <= 0 && !listed {
			return notTargeted, nil
		}
		if recheck <= 0 {
			recheck = sliceLag
		}
		// Nothing else tells of a pod that leaves its slice, or never enters one.
		c.queue.AddAfter(nameOf(pod), recheck)
	}
	// Nothing else tells a Local Service of a new pod.
	if !gates.Known || gates.ByNode && pod.Node != "" && !gates.WaitsForNode(pod) {
		c.updateTargets(types.NamespacedName{Namespace: service.Namespace, Name: service.Name})
	}
	return wait, nil
}

// mayTarget is false for a load balancer that sends a Cluster Service's traffic to any Node.
func (c *Controller) mayTarget(service *corev1.Service, gates loadbalancer.PodGates, pod *pods.Pod) bool {
	if gates.Known {
		return gates.Targeted && (!gates.ByNode || pod.IsSelectedBy(service))
	}
	maySelect := pod.IsSelectedBy(service) || len(service.Spec.Selector) == 0
	byNode := service.Spec.HealthCheckNodePort != 0 && pod.IsSelectedBy(service)
	return byNode || maySelect && c.core.LoadBalancers.AsksForPods(service)
}

func isListed(pod *pods.Pod, found []*pods.Slice) bool {
	for _, slice := range found {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Pod == pod.Name && pod.HasAddress(endpoint.Address) {
				return true
			}
		}
	}
	return false
}

// isServing reports whether Mooring has a load balancer for the Service that clients can use.
func (c *Controller) isServing(service *corev1.Service) bool {
	ready := report.Condition(service, report.Ready)
	if ready != nil && ready.Reason == string(cloud.Provisioning) {
		return false
	}
	return c.core.LoadBalancers.Wants(service) &&
		len(loadbalancer.Published(service)) > 0 &&
		c.core.LoadBalancers.ManagedBy(service) == cloud.Managed
}
