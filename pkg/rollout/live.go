package rollout

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
)

// Only the leader reads load balancers, but every replica answers the webhook. So where the live
// load balancer needs something else than a new one would, the leader says so in a condition of
// the Service. That also outlasts a restart.

// The condition's reasons, and its message.
const (
	differsFromNew cloud.Reason = "DiffersFromNew"
	crossZoneOff   cloud.Reason = "CrossZoneOff"

	liveMessage = "This load balancer needs a shutdown delay of %d s. A new one would need %d s."
)

// timing is what follows from a load balancer's health checks and delays.
type timing struct {
	delay time.Duration
	// zonal means that a zone which loses its last pod sends its clients to Nodes that have none.
	zonal bool
}

func timingOf(spec cloud.Spec, pool cloud.PoolInfo) timing {
	return timing{
		delay: time.Duration(wholeSeconds(shutdownDelay(spec, pool))) * time.Second,
		zonal: isLocal(spec) && pool.DNSDelay > 0,
	}
}

func (t timing) with(other timing) timing {
	return timing{delay: max(t.delay, other.delay), zonal: t.zonal || other.zonal}
}

// RecordLive sets or removes the Service's condition report.ShutdownDelay, in place. With no
// pools, nothing is known, and the condition stays as it is.
func RecordLive(planner *loadbalancer.Planner, service *corev1.Service, pools []cloud.PoolInfo) {
	if len(service.Spec.Selector) == 0 || planner.ManagedBy(service) != cloud.Managed {
		report.RemoveConditions(service, report.ShutdownDelay)
		return
	}
	if len(pools) == 0 {
		return
	}
	request := planner.Read(service)
	expected := timingOf(request.Spec, request.Pool)
	live := liveTiming(request.Spec, pools, expected)
	if live == expected {
		report.RemoveConditions(service, report.ShutdownDelay)
		return
	}
	reason := differsFromNew
	if live.zonal {
		reason = crossZoneOff
	}
	report.SetCondition(service, report.ShutdownDelay, reason)
	report.Condition(service, report.ShutdownDelay).Message =
		fmt.Sprintf(liveMessage, wholeSeconds(live.delay), wholeSeconds(expected.delay))
}

// liveTiming covers each pool, and those that a switch between Nodes and pods has yet to make.
func liveTiming(spec cloud.Spec, pools []cloud.PoolInfo, expected timing) timing {
	var live timing
	hasWantedKind := false
	for _, pool := range pools {
		served := spec
		served.PodTargets = pool.Holds == cloud.PodTargets
		live = live.with(timingOf(served, pool))
		hasWantedKind = hasWantedKind || served.PodTargets == spec.PodTargets
	}
	if !hasWantedKind {
		return live.with(expected)
	}
	return live
}

// followLive returns what RecordLive wrote, or else what is expected of a new load balancer.
func followLive(service *corev1.Service, expected timing) timing {
	condition := report.Condition(service, report.ShutdownDelay)
	if condition == nil {
		return expected
	}
	var seconds, expectedThen uint16
	if _, err := fmt.Sscanf(condition.Message, liveMessage, &seconds, &expectedThen); err != nil {
		return expected
	}
	live := timing{delay: time.Duration(seconds) * time.Second, zonal: condition.Reason == string(crossZoneOff)}
	if int64(expectedThen) != wholeSeconds(expected.delay) {
		// The Service or the config has changed, and the leader has not caught up.
		return live.with(expected)
	}
	return live
}
