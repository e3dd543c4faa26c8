// Package health finds why a Service does not answer: from its endpoints and pods, and from
// its load balancer's targets. The functions named From... are pure. The controller and the
// commands both use them.
package health

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// Verdict is how a Service, or one of its ports, is doing.
type Verdict struct {
	Status metav1.ConditionStatus
	Reason cloud.Reason
	// Cause and Fix are clauses without a full stop. Fix is empty if there is nothing to do.
	Cause, Fix string
	// Tentative means that the same facts also hold for a moment while Kubernetes' own
	// controllers catch up. It is a fault only if it lasts.
	Tentative bool
}

// Healthy is the Verdict when nothing is wrong.
func Healthy() Verdict { return Verdict{Status: metav1.ConditionTrue, Reason: report.AllHealthy} }

// Unknown is a Verdict that is neither good nor a fault.
func Unknown(reason cloud.Reason, cause string) Verdict {
	return Verdict{Status: metav1.ConditionUnknown, Reason: reason, Cause: cause}
}

func fault(reason cloud.Reason, fix, format string, args ...any) Verdict {
	return Verdict{Status: metav1.ConditionFalse, Reason: reason, Cause: fmt.Sprintf(format, args...), Fix: fix}
}

// IsFault reports whether someone should act.
func (v Verdict) IsFault() bool {
	return v.Status == metav1.ConditionFalse && v.Reason != report.ScaledToZero
}

// IsTargetFault reports whether it is a fault that only a reading of the targets can end.
func (v Verdict) IsTargetFault() bool {
	return v.Reason == report.TargetsUnhealthy || v.Reason == report.NoPodOnTargets ||
		v.Reason == report.HealthCheckUnanswered
}

// Message joins the cause and the fix.
func (v Verdict) Message() string {
	if v.Fix == "" {
		return v.Cause
	}
	return v.Cause + "; " + v.Fix
}

// Worse returns the graver of two verdicts, or the first if they are equally grave.
func Worse(a, b Verdict) Verdict {
	if b.gravity() > a.gravity() {
		return b
	}
	return a
}

func (v Verdict) gravity() int {
	switch {
	case v.IsFault() && !v.Tentative:
		return 3
	case v.Status == metav1.ConditionFalse:
		return 2
	case v.Status == metav1.ConditionUnknown:
		return 1
	}
	return 0
}

// Told returns what the Service's condition says. Its Status is empty if there is none.
func Told(service *corev1.Service) Verdict {
	condition := report.Condition(service, report.Healthy)
	if condition == nil || !report.IsHealthReason(cloud.Reason(condition.Reason)) {
		return Verdict{}
	}
	return Verdict{Status: condition.Status, Reason: cloud.Reason(condition.Reason), Cause: condition.Message}
}

// WasWorking reports whether, after this Verdict, pods that start are those of a rollout, and
// not the Service's first.
func (v Verdict) WasWorking() bool {
	return v.Status == metav1.ConditionTrue || v.Reason == report.RollingOut || v.Reason == report.ScaledToZero
}

func protocolOf(port corev1.ServicePort) corev1.Protocol {
	return cmp.Or(port.Protocol, corev1.ProtocolTCP)
}
