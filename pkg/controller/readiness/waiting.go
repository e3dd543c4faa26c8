package readiness

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/pods"
)

// The reasons in the condition of a gate that is closed.
const (
	reasonNotRegistered cloud.Reason = "NotRegistered"
	reasonCheckPending  cloud.Reason = "HealthCheckPending"
	reasonCheckFailing  cloud.Reason = "HealthCheckFailing"
)

// explainAfter saves a write for each step that a pod takes at once, such as its registration.
const explainAfter = 3 * time.Second

// whyWaiting says why one Service's load balancer keeps the pod at its gate.
func whyWaiting(pod *pods.Pod, service *corev1.Service, gates loadbalancer.PodGates) cloud.Warning {
	wait, registered := gates.Waits[pod.Name]
	switch {
	case gates.ByNode:
		return cloud.Warnf(reasonCheckPending, "the load balancer of Service %s has yet to begin checking Node %s",
			service.Name, pod.Node)
	case !registered:
		return cloud.Warnf(reasonNotRegistered,
			"the pod is not yet a target of the load balancer of Service %s; if that lasts, see that Service's Events",
			service.Name)
	case wait.Target.Health != cloud.Unhealthy:
		return cloud.Warnf(reasonCheckPending, "the load balancer of Service %s has yet to find %s healthy",
			service.Name, wait.Target.TargetRef)
	}
	why := cloud.Warnf(reasonCheckFailing, "%s fails the health check (%s) of the load balancer of Service %s",
		wait.Target.TargetRef, health.DescribeCheck(wait.Pool), service.Name)
	if wait.Target.Reason != "" {
		why.Message += ": " + wait.Target.Reason
	}
	return why
}

// moreTelling chooses between two Services' reasons, the same way in any order. A failure comes first.
func moreTelling(known, other cloud.Warning) cloud.Warning {
	knownFails := known.Reason == reasonCheckFailing
	otherFails := other.Reason == reasonCheckFailing
	switch {
	case known.Reason == "" || otherFails && !knownFails:
		return other
	case knownFails == otherFails && other.Message < known.Message:
		return other
	}
	return known
}

// explain writes why the pod waits into the conditions of its closed gates, if that is news.
func (c *Controller) explain(ctx context.Context, pod *pods.Pod, why cloud.Warning) error {
	if pod.ContainersReadyAt.IsZero() {
		// It does not wait for the load balancer yet.
		return nil
	}
	if early := explainAfter - time.Since(pod.ContainersReadyAt); early > 0 {
		c.queue.AddAfter(nameOf(pod), early)
		return nil
	}
	if told, found := c.explained.Load(pod.UID); found && told == why {
		return nil
	}

	var conditions []gateCondition
	for _, gate := range pod.ClosedGates {
		conditions = append(conditions, gateCondition{
			Type: gate, Status: corev1.ConditionFalse, Reason: string(why.Reason), Message: why.Message,
			LastTransitionTime: metav1.NewTime(pod.ContainersReadyAt),
		})
	}
	// The cache may not show yet that a gate has been opened, and it must never be closed again.
	err := c.patch(ctx, pod, pod.ResourceVersion, conditions)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		// The change that came first queues the pod again.
		return nil
	}
	if err != nil {
		return fmt.Errorf("say why the pod waits at its readiness gate: %w", err)
	}
	c.explained.Store(pod.UID, why)
	if current := c.core.Pods.Pod(nameOf(pod)); current == nil || current.UID != pod.UID {
		c.explained.Delete(pod.UID)
	}
	return nil
}
