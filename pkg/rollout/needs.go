// Package rollout works out what the pods behind a load balancer need so that replacing
// them loses no request: a readiness gate, and a delay before they shut down.
package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// NamespaceLabel asks Mooring to prepare a namespace's new pods, if its value is "true".
const NamespaceLabel = "mooring.dev/safe-rollouts"

const (
	maxDelay = time.Hour
	// servicesKey is the pod annotation that names Services which will select the pod later.
	servicesKey = "mooring.dev/services"
	// maxServices is how many of those names are read.
	maxServices = 32
)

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
	// Gate means the readiness gate. It waits until the load balancer finds the pod healthy or,
	// for a Local Service, has begun to check its Node.
	Gate bool
	// ShutdownDelay is how long requests may still arrive after a pod is told to stop.
	ShutdownDelay time.Duration
	// Problem says why the Service's own mooring.dev/shutdown-delay was not used.
	Problem error

	// ports are those of the pod that get the traffic.
	ports []intstr.IntOrString
	// podTargets and local say how the traffic finds the pod, if not through any Node.
	podTargets, local bool
	// zonal is that of timing.
	zonal bool
}

// Of returns what the Service's pods need. It returns false if Mooring does not manage a
// load balancer for it, or if it selects no pods. It makes no call.
func Of(planner *loadbalancer.Planner, service *corev1.Service) (Needs, bool) {
	if !planner.Wants(service) || len(service.Spec.Selector) == 0 {
		return Needs{}, false
	}
	request := planner.Read(service)
	// Pods may be created before the first sync has read the type of the Service's target groups.
	mayBePods := request.Spec
	mayBePods.PodTargets = mayBePods.PodTargets || request.MayTargetPods
	live := followLive(service, timingOf(request.Spec, request.Pool).with(timingOf(mayBePods, request.Pool)))
	needs := Needs{
		Gate:          request.Spec.PodTargets || isLocal(request.Spec),
		ShutdownDelay: live.delay,
		podTargets:    request.Spec.PodTargets,
		local:         isLocal(request.Spec),
		zonal:         live.zonal,
	}
	for _, port := range service.Spec.Ports {
		needs.ports = append(needs.ports, cmp.Or(port.TargetPort, intstr.FromInt32(port.Port)))
	}
	return needs.overridden(service.Annotations), planner.ManagedBy(service) == cloud.Managed
}

// OfPod returns what a new pod needs, given the Services of its namespace. It returns false if
// no load balancer leads to the pod, and the pod names none that will.
func OfPod(planner *loadbalancer.Planner, services []*corev1.Service, pod *corev1.Pod) (Needs, bool) {
	named := strings.SplitN(pod.Annotations[servicesKey], ",", maxServices+1)
	for i := range named {
		named[i] = strings.TrimSpace(named[i])
	}
	var needs Needs
	behindLoadBalancer := false
	for _, service := range services {
		if !Selects(service, pod) && !slices.Contains(named, service.Name) {
			continue
		}
		if own, served := Of(planner, service); served {
			needs = needs.With(own)
			behindLoadBalancer = true
		}
	}
	return needs, behindLoadBalancer
}

// isLocal reports whether the traffic goes only to Nodes that have a pod.
func isLocal(spec cloud.Spec) bool { return spec.HealthCheckNodePort != 0 && !spec.PodTargets }

// Why names the setting with which every rollout of unprepared pods loses requests. It returns
// "" if there is none, or if the Service's owner wants nothing for its pods.
func (n Needs) Why() string {
	switch {
	case n.podTargets:
		return "pod targets"
	case n.local && n.ShutdownDelay > 0:
		return "externalTrafficPolicy: Local"
	}
	return ""
}

// Selects reports whether the Service sends traffic to the pod, given one namespace.
func Selects(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 &&
		labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// With returns what a pod needs that is behind both Services.
func (n Needs) With(other Needs) Needs {
	return Needs{
		Gate:          n.Gate || other.Gate,
		ShutdownDelay: max(n.ShutdownDelay, other.ShutdownDelay),
		ports:         slices.Concat(n.ports, other.ports),
		podTargets:    n.podTargets || other.podTargets,
		local:         n.local || other.local,
		zonal:         n.zonal || other.zonal,
	}
}

// DelayOf returns the shutdown delay of one pod, whose own annotation outranks the Service's.
func (n Needs) DelayOf(pod *corev1.Pod) time.Duration {
	return n.overridden(pod.Annotations).ShutdownDelay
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
func (n Needs) seconds() int64 { return wholeSeconds(n.ShutdownDelay) }

func wholeSeconds(delay time.Duration) int64 { return int64((delay + time.Second - 1) / time.Second) }
