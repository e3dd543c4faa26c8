// Package rollout works out what the pods behind a load balancer need so that replacing
// them loses no request: a readiness gate, and a delay before they shut down.
package rollout

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// NamespaceLabel asks Mooring to prepare a namespace's new pods, if its value is "true".
const NamespaceLabel = "mooring.dev/safe-rollouts"

const maxDelay = time.Hour

var delayKey = annotation.Declare(loadbalancer.Annotations, annotation.Type[time.Duration]{
	Allowed: "a duration up to 1h, such as 45s",
	Parse: func(value string) (time.Duration, error) {
		delay, err := time.ParseDuration(value)
		if err != nil || delay < 0 || delay > maxDelay {
			return 0, annotation.ErrNotAllowed
		}
		return delay, nil
	},
}, annotation.Doc{
	Name: "shutdown-delay", Default: "as long as the load balancer needs",
	Help: "How long the Service's pods keep serving after they are told to stop, in a namespace with " +
		"[safe rollouts](../guides/rollouts.md). It also works on a pod, where it outranks the Service's.",
})

// Needs is what a Service's pods need.
type Needs struct {
	// Gate means the readiness gate. It helps only where the load balancer checks the pod
	// itself: a Node passes its check only once a pod is Ready, so there it would never open.
	Gate bool
	// ShutdownDelay is how long requests may still arrive after a pod is told to stop.
	ShutdownDelay time.Duration
	// Problem says why the Service's own mooring.dev/shutdown-delay was not used.
	Problem error
}

// Of returns what the Service's pods need. It returns false if Mooring does not manage a
// load balancer for it, or if it selects no pods. It makes no call.
func Of(planner *loadbalancer.Planner, service *corev1.Service) (Needs, bool) {
	if !planner.Wants(service) || len(service.Spec.Selector) == 0 {
		return Needs{}, false
	}
	request := planner.Read(service)
	needs := Needs{Gate: request.Spec.PodTargets, ShutdownDelay: shutdownDelay(request.Spec, request.Pool)}
	return needs.overridden(service.Annotations), planner.ManagedBy(service) == cloud.Managed
}

// Selects reports whether the Service sends traffic to the pod, given one namespace.
func Selects(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 &&
		labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// With returns what a pod needs that is behind both Services.
func (n Needs) With(other Needs) Needs {
	return Needs{Gate: n.Gate || other.Gate, ShutdownDelay: max(n.ShutdownDelay, other.ShutdownDelay)}
}

// overridden applies mooring.dev/shutdown-delay. A bad value leaves the delay as it was.
func (n Needs) overridden(annotations map[string]string) Needs {
	reader := annotation.NewReader(annotations)
	delay, given := delayKey.Get(reader)
	n.Problem = reader.Err()
	if given && n.Problem == nil {
		n.ShutdownDelay = delay
	}
	return n
}

// seconds is the delay as a pod states it, rounded up.
func (n Needs) seconds() int64 { return int64((n.ShutdownDelay + time.Second - 1) / time.Second) }
