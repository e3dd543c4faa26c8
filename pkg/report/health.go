package report

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
)

// Healthy says whether each port has a ready endpoint and, where that can be known, a healthy target.
const Healthy ConditionType = "LoadBalancerHealthy"

// The reasons of the condition Healthy.
const (
	// AllHealthy is the reason when it is true.
	AllHealthy cloud.Reason = "HasHealthyTargets"

	// With these it is false.

	NoPods                cloud.Reason = "NoPods"
	NoReadyPods           cloud.Reason = "NoReadyPods"
	NoSuchTargetPort      cloud.Reason = "NoSuchTargetPort"
	NoReadyEndpoints      cloud.Reason = "NoReadyEndpoints"
	NoPodOnTargets        cloud.Reason = "NoPodOnTargets"
	TargetsUnhealthy      cloud.Reason = "TargetsUnhealthy"
	HealthCheckUnanswered cloud.Reason = "HealthCheckUnanswered"
	ScaledToZero          cloud.Reason = "ScaledToZero"

	// With these it is unknown, and with MissingPermission.

	Starting         cloud.Reason = "Starting"
	RollingOut       cloud.Reason = "RollingOut"
	NotServing       cloud.Reason = "LoadBalancerNotReady"
	HealthUnreadable cloud.Reason = "HealthUnreadable"
)

var healthReasons = []cloud.Reason{
	AllHealthy, NoPods, NoReadyPods, NoSuchTargetPort, NoReadyEndpoints, NoPodOnTargets, TargetsUnhealthy,
	HealthCheckUnanswered, ScaledToZero, Starting, RollingOut, NotServing, HealthUnreadable, MissingPermission,
}

// IsHealthReason tells Mooring's condition Healthy from another controller's of the same name.
func IsHealthReason(reason cloud.Reason) bool { return slices.Contains(healthReasons, reason) }

// SetHealth sets the condition Healthy which, unlike the others, can be unknown.
func SetHealth(service *corev1.Service, status metav1.ConditionStatus, why cloud.Warning) {
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
		Type: string(Healthy), Status: status, Reason: string(why.Reason), Message: clip(why.Message),
		ObservedGeneration: service.Generation,
	})
}

// OfLoadBalancer are the conditions that the Service controller keeps: all but Healthy and Published.
var OfLoadBalancer = []ConditionType{Ready, SettingsApplied, Replacing, ShutdownDelay, Attached}
