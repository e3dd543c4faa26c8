// Package servicestate sums up a Service's conditions in one word, for the metrics and
// for `mooring status`.
package servicestate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// State is how a Service's load balancer is doing.
type State string

// The states.
const (
	// Serving means that it is ready, and every setting is applied.
	Serving State = "serving"
	// Down means that it is ready, but that no pod or target would answer.
	Down State = "down"
	// Idle means that its workload has been scaled to zero.
	Idle State = "idle"
	// Pending means that Mooring waits for the cloud or for Nodes, and will try again.
	Pending State = "pending"
	// Degraded means that it has an address, but is not ready or lacks a setting.
	Degraded State = "degraded"
	// Refused means that it has no address, and gets none until someone changes something.
	Refused State = "refused"
)

// Status is a State with its cause.
type Status struct {
	State   State        `json:"state"`
	Reason  cloud.Reason `json:"reason"`
	Message string       `json:"message,omitempty"`
	// Since is when the deciding condition last changed between true and false.
	Since time.Time `json:"since,omitzero"`
}

// temporary are the reasons that can go away with no change to the Service or the config.
var temporary = []cloud.Reason{cloud.CloudError, cloud.NoTargets, cloud.PortNotServed, report.IdentityUnconfirmed}

// Of returns the Service's status. It returns false for a Service that Mooring does not
// serve: one without Mooring's conditions, or whose load balancer was released.
func Of(service *corev1.Service) (Status, bool) {
	status, served := ofLoadBalancer(service)
	if !served {
		return Status{}, false
	}
	return withHealth(service, status), true
}

// withHealth lets the pods and targets decide, unless the load balancer itself is the cause.
func withHealth(service *corev1.Service, status Status) Status {
	healthy := report.Condition(service, report.Healthy)
	ready := report.Condition(service, report.Ready)
	if healthy == nil || ready == nil || service.DeletionTimestamp != nil {
		return status
	}
	// A load balancer that targets pods is not ready without them.
	lacksTargets := cloud.Reason(ready.Reason) == cloud.NoTargets
	if ready.Status != metav1.ConditionTrue && !lacksTargets {
		return status
	}

	byHealth := statusOf(healthy)
	switch {
	case byHealth.Reason == report.ScaledToZero:
		byHealth.State = Idle
	case healthy.Status == metav1.ConditionFalse:
		byHealth.State = Down
		return byHealth
	case lacksTargets && (byHealth.Reason == report.Starting || byHealth.Reason == report.RollingOut):
		byHealth.State = Pending
	default:
		return status
	}
	// A setting that is not applied matters more than a wait, or than no pods on purpose.
	applied := report.Condition(service, report.SettingsApplied)
	if applied == nil || applied.Status == metav1.ConditionTrue || cloud.Reason(applied.Reason) == cloud.NoTargets {
		return byHealth
	}
	return decidedBy(service, applied)
}

func statusOf(condition *metav1.Condition) Status {
	return Status{
		Reason: cloud.Reason(condition.Reason), Message: condition.Message, Since: condition.LastTransitionTime.Time,
	}
}

func ofLoadBalancer(service *corev1.Service) (Status, bool) {
	ready, applied := report.Condition(service, report.Ready), report.Condition(service, report.SettingsApplied)
	deciding := ready
	notReady := ready != nil && ready.Status != metav1.ConditionTrue
	if !notReady && applied != nil && applied.Status != metav1.ConditionTrue {
		deciding = applied
	}
	if deciding == nil || cloud.Reason(deciding.Reason) == report.Released {
		return Status{}, false
	}
	return decidedBy(service, deciding), true
}

func decidedBy(service *corev1.Service, deciding *metav1.Condition) Status {
	status := statusOf(deciding)
	switch {
	case deciding.Status == metav1.ConditionTrue:
		status.State = Serving
	case status.Reason == cloud.Provisioning:
		status.State = Pending
	case len(service.Status.LoadBalancer.Ingress) > 0:
		status.State = Degraded
	case slices.Contains(temporary, status.Reason):
		status.State = Pending
	default:
		status.State = Refused
	}
	return status
}
