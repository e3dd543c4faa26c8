package health

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

// rolloutGrace is added to the time that a new pod may take, if the Service worked before. Many
// programs take longer to start than their probes say.
const rolloutGrace = 2 * time.Minute

// PortsWithoutEndpoints returns the Service's ports that have no ready endpoint.
func PortsWithoutEndpoints(service *corev1.Service, found []*pods.Slice) []corev1.ServicePort {
	type portID struct {
		name     string
		protocol cloud.Protocol
	}
	served := sets.New[portID]()
	for _, slice := range found {
		if !slices.ContainsFunc(slice.Endpoints, func(endpoint pods.Endpoint) bool { return endpoint.Ready }) {
			continue
		}
		for _, port := range slice.Ports {
			served.Insert(portID{port.Name, port.Protocol})
		}
	}
	var ports []corev1.ServicePort
	for _, port := range service.Spec.Ports {
		if !served.Has(portID{port.Name, cloud.Protocol(protocolOf(port))}) {
			ports = append(ports, port)
		}
	}
	return ports
}

// FromEndpoints says why the given ports have no ready endpoint. Last is the Verdict before
// this one, if there was one.
func FromEndpoints(
	service *corev1.Service, ports []corev1.ServicePort, backing Backing, last Verdict, now time.Time,
) Verdict {
	inquiry := inquiry{service: service, Backing: backing, last: last, now: now}
	verdict := Healthy()
	for _, port := range ports {
		verdict = Worse(verdict, inquiry.judge(port))
	}
	return verdict
}

type inquiry struct {
	Backing
	service *corev1.Service
	last    Verdict
	now     time.Time
}

func (q inquiry) selector() string { return labels.Set(q.service.Spec.Selector).String() }

func (q inquiry) judge(port corev1.ServicePort) Verdict {
	if len(q.service.Spec.Selector) == 0 {
		return fault(report.NoReadyEndpoints, "add a selector, or write an EndpointSlice with the same port names",
			"the Service has no selector, and no EndpointSlice lists a ready endpoint for port %d", port.Port)
	}
	if q.PodsForbidden {
		return Unknown(report.MissingPermission, fmt.Sprintf(
			"port %d has no ready endpoint; to say why, Mooring must be allowed to list pods", port.Port))
	}
	live := slices.DeleteFunc(slices.Clone(q.Pods), Pod.terminating)
	if len(live) == 0 {
		return q.withoutPods()
	}
	if port.TargetPort.Type != intstr.String {
		return q.withPods(port, live)
	}
	name := PortName{port.TargetPort.StrVal, protocolOf(port)}
	withPort := slices.DeleteFunc(slices.Clone(live), func(pod Pod) bool { return !slices.Contains(pod.Ports, name) })
	if len(withPort) == 0 {
		return noSuchPort(port, name, live)
	}
	return q.withPods(port, withPort)
}

func noSuchPort(port corev1.ServicePort, name PortName, live []Pod) Verdict {
	known := sets.New[string]()
	var otherProtocol corev1.Protocol
	for _, pod := range live {
		for _, other := range pod.Ports {
			known.Insert(other.String())
			if other.Name == name.Name {
				otherProtocol = other.Protocol
			}
		}
	}
	fix := "name the container's port, or give targetPort a number"
	if len(known) > 0 {
		fix = "set targetPort to a number, or to one of the pods' ports: " + cloud.Summarize(sets.List(known))
	}
	if otherProtocol != "" {
		fix = fmt.Sprintf("set the port's protocol to %s, or %s", otherProtocol, fix)
	}
	return fault(report.NoSuchTargetPort, fix, "port %d leads to the targetPort %s, which no pod has", port.Port, name)
}

// withPods takes the pods that could serve the port, sorted by name.
func (q inquiry) withPods(port corev1.ServicePort, candidates []Pod) Verdict {
	if i := slices.IndexFunc(candidates, func(pod Pod) bool { return pod.Ready }); i >= 0 {
		verdict := fault(report.NoReadyEndpoints,
			"see that the pods have addresses of the Service's ipFamilies, and that kube-controller-manager runs",
			"pod %s is Ready, but no EndpointSlice lists it for port %d", candidates[i].Name, port.Port)
		verdict.Tentative = true
		return verdict
	}
	// A Service that is down stays so until a pod is Ready. Else each new pod would end the alarm.
	if i := slices.IndexFunc(candidates, q.isStarting); i >= 0 && !q.last.IsFault() {
		return q.waiting(fmt.Sprintf("no pod is Ready yet: %s %s", candidates[i].Name, candidates[i].Problem))
	}
	pod := candidates[0]
	return fault(report.NoReadyPods, fmt.Sprintf("run `kubectl -n %s describe pod %s`", q.service.Namespace, pod.Name),
		"no pod is Ready: %s %s", pod.Name, pod.Problem)
}

func (q inquiry) isStarting(pod Pod) bool {
	if pod.StartsBy.IsZero() {
		return false
	}
	if q.last.WasWorking() {
		return q.now.Before(pod.StartsBy.Add(rolloutGrace))
	}
	return q.now.Before(pod.StartsBy)
}

func (q inquiry) waiting(cause string) Verdict {
	if q.last.WasWorking() {
		return Unknown(report.RollingOut, cause)
	}
	return Unknown(report.Starting, cause)
}

// withoutPods tells a workload that was scaled to zero from a rollout, and from a wrong selector.
func (q inquiry) withoutPods() Verdict {
	matching := Selected(q.service, q.Workloads)
	wanting := slices.IndexFunc(matching, func(workload Workload) bool { return workload.Replicas > 0 })
	beingReplaced := slices.ContainsFunc(q.Pods, func(pod Pod) bool { return q.now.Before(pod.ReplacedBy) })

	var verdict Verdict
	switch {
	case len(matching) > 0 && wanting < 0 && matching[0].Kind == daemonSet:
		verdict = fault(report.NoPods, "correct its nodeSelector, affinity or tolerations",
			"the selector %s matches no pod, because %s fits no Node", q.selector(), matching[0])
	case len(matching) > 0 && wanting < 0:
		return Verdict{
			Status: metav1.ConditionFalse, Reason: report.ScaledToZero,
			Cause: fmt.Sprintf("%s is scaled to zero", matching[0]),
		}
	case beingReplaced && !q.last.IsFault():
		return q.waiting("the old pods are stopping, and no new one exists yet")
	case q.WorkloadsForbidden:
		return Unknown(report.MissingPermission, fmt.Sprintf(
			"the selector %s matches no pod; to tell whether that is on purpose, Mooring must be allowed to "+
				"list deployments, statefulsets, daemonsets and replicasets, so upgrade its ClusterRole", q.selector()))
	case wanting >= 0:
		workload := matching[wanting]
		fix := fmt.Sprintf("run `kubectl -n %s get events --field-selector reason=FailedCreate`", q.service.Namespace)
		verdict = fault(report.NoPods, fix,
			"the selector %s matches no pod, though %s asks for %d", q.selector(), workload, workload.Replicas)
	default:
		verdict = fault(report.NoPods, q.selectorFix(), "the selector %s matches no pod", q.selector())
	}
	// Between the last old pod and the first new one, there is none.
	verdict.Tentative = wanting >= 0 && q.last.WasWorking() || q.last.Reason == report.RollingOut
	return verdict
}

// selectorFix shows the labels of the workload that was most likely meant.
func (q inquiry) selectorFix() string {
	const fix = "correct the selector, or start the pods"
	const maxTypo = 2
	var best *Workload
	bestScore := 0
	for i, workload := range q.Workloads {
		score := 0
		if workload.Name == q.service.Name {
			score++
		}
		for key, value := range q.service.Spec.Selector {
			if label, has := workload.PodLabels[key]; has && levenshtein.ComputeDistance(label, value) <= maxTypo {
				score++
			}
		}
		if score > bestScore || len(q.Workloads) == 1 {
			best = &q.Workloads[i]
			bestScore = score
		}
	}
	if best == nil {
		return fix
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(best.PodLabels)) {
		pairs = append(pairs, key+"="+best.PodLabels[key])
	}
	return fmt.Sprintf("%s (the pods of %s have %s)", fix, best, cloud.Summarize(pairs))
}
