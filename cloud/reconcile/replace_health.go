package reconcile

import (
	"fmt"
	"slices"

	"mooring.dev/mooring/cloud"
)

// whyStillNeeded names a port that only the outgoing load balancer serves, or returns "". A port that is down on both
// is no reason to keep it.
func (r *replacer) whyStillNeeded() string {
	for _, port := range r.Spec.Ports {
		if r.outgoing.carries(port) && !r.wanted.carries(port) {
			return fmt.Sprintf("port %s/%d", port.Protocol, port.Port)
		}
	}
	return ""
}

// carries reports whether a client of the port reaches a working target. Unlike whyNotHealthy, it does not mind that
// others are starting.
func (s *side) carries(port cloud.Port) bool {
	outcome, _ := s.Outcome()
	isOpen := func(state cloud.PortState) bool {
		samePort := state.Port.Protocol == port.Protocol && state.Port.Port == port.Port
		return samePort && state.Listening && state.Blocked == ""
	}
	getsPort := func(pool cloud.PoolInfo) bool {
		if pool.ServicePort != 0 {
			return pool.ServicePort == port.Port
		}
		return pool.Port == 0 || pool.Port == port.NodePort
	}
	return slices.ContainsFunc(outcome.Ports, isOpen) && slices.ContainsFunc(s.working, getsPort)
}

// poolsThatWork returns the pools that have a working target, wanted or not.
func poolsThatWork(plans []*poolPlan) []cloud.PoolInfo {
	var working []cloud.PoolInfo
	for _, plan := range plans {
		// A pool that Mooring leaves as it is has no counts in its plan.
		if plan.working > 0 || plan.keepsWorking || plan.pool.serves {
			working = append(working, plan.pool.info)
		}
	}
	return working
}
