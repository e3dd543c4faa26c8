package reconcile

import (
	"maps"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// replaceWarning is how long, beyond the time that a target needs to turn healthy, old
// targets may stay before a Warning says so.
const replaceWarning = time.Minute

// warnings returns what the Service should be told about the pool's targets.
func (plan *poolPlan) warnings() []cloud.Warning {
	if plan.pool.info.Holds == cloud.PodTargets {
		return append(plan.exclusionWarnings("pods", cloud.PodsLeftOut), plan.podWarnings()...)
	}
	warnings := plan.exclusionWarnings("Nodes", cloud.NodesLeftOut)
	switch {
	case plan.view.hasOtherNodePort(plan.pool.info):
		// The pool is on its way out.
	case plan.staysEmpty() && !plan.view.fills(plan.pool.info):
		warnings = append(warnings, cloud.Warnf(cloud.NoTargets,
			"nothing is served: the load balancer has no Node left, and gets none until the Service's choice of "+
				"Nodes is corrected"))
	case plan.staysEmpty() && len(warnings) == 0 && len(plan.view.nodes) > 0:
		warnings = append(warnings, cloud.Warnf(cloud.NoTargets,
			"none of the Nodes' machines is running, so nothing is served; start them"))
	case !plan.replacementIsOverdue():
	case plan.keeps(inherited):
		warnings = append(warnings, inheritedWarning(plan.pool.info))
	default:
		warnings = append(warnings, cloud.Warnf(cloud.OldTargetsKept,
			"Nodes that are no longer selected still get traffic, because no selected Node works yet; "+
				"they are removed once one passes the health check"))
	}
	return warnings
}

// podWarnings says nothing of pods that come and go, since that is usual.
func (plan *poolPlan) podWarnings() []cloud.Warning {
	switch {
	case !plan.replacementIsOverdue():
	case plan.keeps(inherited):
		return []cloud.Warning{inheritedWarning(plan.pool.info)}
	case plan.keeps(unclaimed):
		return []cloud.Warning{cloud.Warnf(cloud.OldTargetsKept,
			"pods that are no longer selected still get traffic, because no selected pod works yet; they are "+
				"removed once one passes the health check, or else within minutes, so check the selector and "+
				"the pods")}
	}
	return nil
}

func inheritedWarning(pool cloud.PoolInfo) cloud.Warning {
	if pool.Attached {
		return cloud.Warnf(cloud.OldTargetsKept,
			"the targets that %s had before are still there, because none of this Service's works yet; "+
				"they are removed once one passes the health check", pool.Name)
	}
	return cloud.Warnf(cloud.OldTargetsKept,
		"the targets that the load balancer had when it was adopted still get traffic, because none of this "+
			"Service's works yet; they are removed once one passes the health check")
}

func (plan *poolPlan) exclusionWarnings(noun string, reason cloud.Reason) []cloud.Warning {
	if plan.staysEmpty() {
		reason = cloud.NoTargets
	}
	var warnings []cloud.Warning
	for _, why := range slices.Sorted(maps.Keys(plan.excluded)) {
		names := cloud.Summarize(plan.excluded[why])
		warnings = append(warnings, cloud.Warnf(reason, "%s %s get no traffic: %s", noun, names, why))
	}
	return warnings
}

func (plan *poolPlan) staysEmpty() bool { return plan.size()+len(plan.add) == 0 }

// replacementIsOverdue reports whether old targets are kept, and no wanted one is about to work.
func (plan *poolPlan) replacementIsOverdue() bool {
	if len(plan.kept) == 0 {
		return false
	}
	waited := plan.now.Sub(plan.replacingSince)
	return plan.starting == 0 || waited > plan.pool.info.TimeToHealthy()+replaceWarning
}

func (plan *poolPlan) keeps(kind verdict) bool {
	return slices.ContainsFunc(plan.kept, func(ref cloud.TargetRef) bool { return plan.surplus[ref].verdict == kind })
}
