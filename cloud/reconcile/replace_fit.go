package reconcile

import (
	"fmt"
	"maps"
	"slices"

	"mooring.dev/mooring/cloud"
)

// fit says whether a load balancer can be brought to the Service's settings in place.
type fit int

const (
	// unknownFit is for settings that cannot all be read or applied. They may hide a misfit, or be a mistyped undo.
	unknownFit fit = iota
	fits
	misfit
)

// fitOf judges what the provider's PlanSettings returned.
func fitOf(plan *cloud.Plan, err error) fit {
	if err != nil {
		if cloud.IsRefusal(err) && reasonOf(err) == cloud.NeedsReplacement {
			return misfit
		}
		return unknownFit
	}
	if slices.ContainsFunc(plan.Warnings, func(w cloud.Warning) bool { return w.Reason == cloud.NeedsReplacement }) {
		return misfit
	}
	verdict := fits
	for _, problem := range plan.Problems {
		unreadable := problem.Severity == cloud.Unsafe && problem.Reason == cloud.InvalidSetting
		if problem.Reason == cloud.NeedsReplacement {
			return misfit
		}
		if problem.Severity == cloud.Blocking || unreadable {
			verdict = unknownFit
		}
	}
	return verdict
}

// checkHandling refuses the new load balancer if the targets would get other traffic from it than from the old one.
func (r *replacer) checkHandling() {
	if r.wanted.plan == nil || r.outgoing.plan == nil {
		return
	}
	if err := handlingRefusal(r.outgoing.plan.Handling, r.wanted.plan.Handling, r.Spec.Upgrade); err != nil {
		r.wanted.plan = nil
		r.wanted.Err = err
	}
}

// handlingRefusal compares the ports that both have. accepted is mooring.dev/upgrade.
func handlingRefusal(before, after map[int32]cloud.Handling, accepted bool) error {
	for _, port := range slices.Sorted(maps.Keys(before)) {
		old := before[port]
		next, stays := after[port]
		switch {
		case !stays:
		case old.HTTP && !next.HTTP:
			return cloud.Refuse(cloud.Unsupported,
				"port %d has an HTTP listener, and the new load balancer would add no X-Forwarded-For header; "+
					"undo the edit, change the listener to TCP, and then replace it", port)
		case !old.HTTP && next.HTTP:
			return cloud.Refuse(cloud.Unsupported,
				"port %d would get an HTTP listener, which the old load balancer does not have; "+
					"replace it with TCP listeners, and change those afterwards", port)
		case old.ProxyVersion != next.ProxyVersion && !accepted:
			return cloud.Refuse(cloud.NeedsUpgrade,
				"the targets of port %d get %s, and would get %s from the new load balancer; "+
					`once they take both, set mooring.dev/upgrade: "true"`,
				port, proxyHeader(old.ProxyVersion), proxyHeader(next.ProxyVersion))
		}
	}
	return nil
}

func proxyHeader(version int) string {
	if version == 0 {
		return "no PROXY header"
	}
	return fmt.Sprintf("version %d of the PROXY protocol", version)
}
