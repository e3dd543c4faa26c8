package rollout

import (
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/pkg/pods"
)

const (
	// OwnGraceKey is the pod annotation that keeps the grace period which the pod had before
	// Mooring lengthened it. With it, a second call does not add the delay again.
	OwnGraceKey = "mooring.dev/own-grace-period"
	// kubeletMinimumGrace is the seconds that a container gets after a hook has used up its grace period.
	kubeletMinimumGrace = 2
)

// Prepare gives a new pod what it needs, in place. Calling it again changes nothing, apart
// from containers that were added or rewritten in between.
func (n Needs) Prepare(pod *corev1.Pod) {
	if n.Gate && !hasGate(pod) {
		pod.Spec.ReadinessGates = append(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: pods.Gate})
	}
	n = n.overridden(pod.Annotations)
	delay := n.seconds()
	if delay == 0 {
		return
	}
	askForEviction(pod)
	// A bad value is reported by HookProblems.
	choice, _ := choiceOf(pod)
	lengthened := false
	for _, s := range n.readHooks(pod) {
		if s.waits < n.ShutdownDelay && s.mayChange(choice) && !awaitsIstio(s.container) {
			s.lengthen(choice, delay)
			lengthened = true
		}
	}

	own, recorded := ownGracePeriod(pod)
	if !lengthened && !recorded && gracePeriod(pod) > delay {
		return
	}
	// A hook's time counts against the grace period. Each container keeps all that it had.
	pod.Spec.TerminationGracePeriodSeconds = new(max(gracePeriod(pod), own+delay))
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, OwnGraceKey, strconv.FormatInt(own, 10))
	limitRestarts(pod, own)
}

// lengthen makes the container serve for that many seconds before anything stops it.
func (s stopping) lengthen(choice hookChoice, seconds int64) {
	old := preStop(s.container)
	var hook corev1.LifecycleHandler
	switch {
	case !s.onlySleeps && choice == delayHook:
		hook.Exec = &corev1.ExecAction{Command: delayed(old.Exec.Command, seconds)}
	case s.container.Name == istioProxy && old != nil && old.Exec != nil:
		// The injector may merge its template in again, and a hook can have only one action.
		hook.Exec = &corev1.ExecAction{Command: []string{"sleep", strconv.FormatInt(seconds, 10)}}
	default:
		// The kubelet does the sleeping, so the image needs no program for it.
		hook.Sleep = &corev1.SleepAction{Seconds: seconds}
	}
	lifecycle := ptr.Deref(s.container.Lifecycle, corev1.Lifecycle{})
	lifecycle.PreStop = &hook
	s.container.Lifecycle = &lifecycle
}

// limitRestarts keeps a failed probe from waiting for the longer grace period: the kubelet runs
// the preStop hook before such a restart too.
func limitRestarts(pod *corev1.Pod, own int64) {
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			limit := own
			if preStop(&containers[i]) != nil {
				// The hook may use up the limit, and the kubelet then adds its minimum.
				limit = max(own-kubeletMinimumGrace, 1)
			}
			for _, probe := range []*corev1.Probe{containers[i].LivenessProbe, containers[i].StartupProbe} {
				if probe != nil && probe.TerminationGracePeriodSeconds == nil {
					probe.TerminationGracePeriodSeconds = new(limit)
				}
			}
		}
	}
}

func hasGate(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: pods.Gate})
}

func gracePeriod(pod *corev1.Pod) int64 {
	return ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
}

// ownGracePeriod is the pod's grace period without Mooring's delay. It is at least 1 s, as a probe's must be.
func ownGracePeriod(pod *corev1.Pod) (seconds int64, recorded bool) {
	seconds, err := strconv.ParseInt(pod.Annotations[OwnGraceKey], 10, 32)
	recorded = err == nil
	if !recorded {
		seconds = gracePeriod(pod)
	}
	return min(max(seconds, 1), math.MaxInt32), recorded
}
