package report

import (
	"slices"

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
