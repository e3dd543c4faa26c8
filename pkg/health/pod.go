package health

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const (
	// pendingLimit is how long a pod may take to get a Node and its images, and to run its init containers.
	pendingLimit = 5 * time.Minute
	// gateLimit is how long a pod whose containers are ready may wait at its readiness gates.
	gateLimit = 10 * time.Minute
	// stopMargin is how long after its grace period a pod may still exist.
	stopMargin = 30 * time.Second
)

// Pod is what a Verdict needs of a pod.
type Pod struct {
	Name  string
	Ready bool
	// Ports are those that have a name.
	Ports []PortName
	// Problem says why it is not Ready. It follows the pod's name in a sentence.
	Problem string
	// StartsBy is when it should be Ready. It is zero if it was Ready before, or has failed.
	StartsBy time.Time
	// Terminating means that it has been asked to stop. ReplacedBy is then when its controller,
	// if it has one, should have made another.
	Terminating bool
	ReplacedBy  time.Time
}

// PortName is a container's port as a targetPort names it.
type PortName struct {
	Name     string
	Protocol corev1.Protocol
}

func (n PortName) String() string { return fmt.Sprintf("%q (%s)", n.Name, n.Protocol) }

func (p Pod) terminating() bool { return p.Terminating }

// NewPod takes from a pod what a Verdict needs.
func NewPod(pod *corev1.Pod) Pod {
	p := Pod{
		Name:        pod.Name,
		Ready:       conditionOf(pod, corev1.PodReady).Status == corev1.ConditionTrue,
		Terminating: pod.DeletionTimestamp != nil,
	}
	if p.Terminating && metav1.GetControllerOfNoCopy(pod) != nil {
		p.ReplacedBy = pod.DeletionTimestamp.Add(stopMargin)
	}
	for _, container := range longRunning(pod) {
		for _, port := range container.Ports {
			if port.Name != "" {
				protocol := protocolOf(corev1.ServicePort{Protocol: port.Protocol})
				p.Ports = append(p.Ports, PortName{port.Name, protocol})
			}
		}
	}
	if !p.Ready {
		p.Problem, p.StartsBy = whyNotReady(pod)
	}
	return p
}

// longRunning returns the pod's containers and sidecars.
func longRunning(pod *corev1.Pod) []corev1.Container {
	containers := slices.Clone(pod.Spec.Containers)
	for _, container := range pod.Spec.InitContainers {
		if ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			containers = append(containers, container)
		}
	}
	return containers
}

// conditionOf returns the zero value if the pod lacks the condition.
func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// ordinaryWaits are the reasons for which every container waits at first.
var ordinaryWaits = []string{"", "ContainerCreating", "PodInitializing"}

func whyNotReady(pod *corev1.Pod) (problem string, startsBy time.Time) {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, status := range statuses {
		if waiting := status.State.Waiting; waiting != nil && !slices.Contains(ordinaryWaits, waiting.Reason) {
			return fmt.Sprintf("cannot start its container %s (%s)", status.Name, steadyReason(waiting.Reason)), startsBy
		}
		if status.RestartCount > 0 && !status.Ready && !wasReadySinceStart(pod, status) {
			return fmt.Sprintf("cannot start its container %s (%s)", status.Name, keepsEnding), startsBy
		}
	}

	if pod.Status.Phase == corev1.PodPending {
		problem = "is still being set up"
		if conditionOf(pod, corev1.PodScheduled).Status == corev1.ConditionFalse {
			problem = "has no Node to run on"
		}
		return problem, pod.CreationTimestamp.Add(pendingLimit)
	}

	if containers := conditionOf(pod, corev1.ContainersReady); containers.Status == corev1.ConditionTrue {
		for _, gate := range pod.Spec.ReadinessGates {
			if conditionOf(pod, gate.ConditionType).Status != corev1.ConditionTrue {
				return "waits at its readiness gate " + string(gate.ConditionType),
					containers.LastTransitionTime.Add(gateLimit)
			}
		}
		return "is on a Node that does not report", startsBy
	}
	return "does not pass its readiness probe", probedBy(pod, statuses)
}

// firstReport allows for the kubelet, which may report a pod for the first time just after a container has started.
const firstReport = 2 * time.Second

// wasReadySinceStart reports whether the container has served since it last started.
func wasReadySinceStart(pod *corev1.Pod, status corev1.ContainerStatus) bool {
	running := status.State.Running
	return running != nil &&
		conditionOf(pod, corev1.PodReady).LastTransitionTime.After(running.StartedAt.Add(firstReport))
}

const keepsEnding = "it keeps ending"

// steadyReason gives one name to the states between which a failing container goes back and forth.
func steadyReason(reason string) string {
	switch reason {
	case "ErrImagePull", "ImagePullBackOff":
		return "its image cannot be pulled"
	case "CrashLoopBackOff":
		return keepsEnding
	}
	return reason
}

// probedBy returns when the pod's containers should pass their probes, or zero if they once did.
func probedBy(pod *corev1.Pod, statuses []corev1.ContainerStatus) time.Time {
	var started time.Time
	for _, status := range statuses {
		if running := status.State.Running; running != nil && running.StartedAt.After(started) {
			started = running.StartedAt.Time
		}
	}
	if started.IsZero() || conditionOf(pod, corev1.PodReady).LastTransitionTime.After(started.Add(firstReport)) {
		return time.Time{}
	}
	allowed := firstReport
	for _, container := range longRunning(pod) {
		allowed = max(allowed, probeTime(container.StartupProbe)+probeTime(container.ReadinessProbe))
	}
	return started.Add(allowed)
}

// probeTime is how long the probe is given to pass.
func probeTime(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	tries := max(probe.FailureThreshold, probe.SuccessThreshold)
	// A tenant's numbers must not overflow.
	seconds := min(int64(probe.InitialDelaySeconds)+int64(probe.PeriodSeconds)*int64(tries), 24*60*60)
	return time.Duration(seconds) * time.Second
}
