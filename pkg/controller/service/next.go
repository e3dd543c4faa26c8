package service

import (
	"time"

	"mooring.dev/mooring/cloud"
)

const (
	// rolloutHeadStart is how long, after a restart, the target updates of other Services wait
	// for those of the Services that are rolling out.
	rolloutHeadStart = time.Second
	// quotaDelay lets deletions that come together share one retry.
	quotaDelay = time.Second
	// cloudPatience is how long the cloud may be busy or throttle before that counts as a failure.
	cloudPatience = 2 * time.Minute
)

// pass is a task, when it is due, and why. A zero time means never.
type pass struct {
	task task
	at   time.Time
	why  string
}

func (p pass) isDue(now time.Time) bool { return !p.at.IsZero() && !p.at.After(now) }

// next returns the most urgent pass that is due, or else the one that will be due first.
func (s *state) next(now time.Time) pass {
	var first pass
	for _, candidate := range s.passes(now) {
		if candidate.isDue(now) {
			return candidate
		}
		if !candidate.at.IsZero() && (first.at.IsZero() || candidate.at.Before(first.at)) {
			first = candidate
		}
	}
	return first
}

// passes lists all that is to be done, the most urgent first.
func (s *state) passes(now time.Time) []pass {
	var passes []pass
	add := func(t task, at time.Time, why string) { passes = append(passes, pass{t, at, why}) }
	addTimer := func(t task, due timer) { add(t, due.at, due.why) }

	if s.goal == ignore {
		return nil
	}
	if s.goal == remove {
		// An edit, such as mooring.dev/retain, may be what a blocked deletion needs.
		if s.edited {
			add(taskDelete, now, "the Service no longer asks for a load balancer")
		}
		addTimer(taskDelete, s.deleteTimer)
		return passes
	}

	if s.edited {
		at := now
		if !s.podsResumedAt.IsZero() {
			// It would hold a slot while the cache of pods fills.
			at = s.podsResumedAt.Add(rolloutHeadStart)
		}
		add(taskSync, at, "the Service is new, or was edited")
	}
	if s.needsSync != "" {
		add(taskSync, now, s.needsSync)
	}
	if s.statusStale {
		add(taskStatus, now, "its status may be out of date")
	}
	addTimer(taskSync, s.syncTimer)
	if !s.quotaFreedAt.IsZero() {
		add(taskSync, s.quotaFreedAt.Add(quotaDelay), "another Service's load balancer was deleted")
	}

	if s.mayOwn {
		if !s.targetsChangedAt.IsZero() {
			add(taskTargets, now, "Nodes or pods have changed")
		}
		if !s.podsResumedAt.IsZero() {
			add(taskTargets, s.podsResumedAt.Add(rolloutHeadStart), "pods may have changed while no controller ran")
		}
		addTimer(taskTargets, s.targetsTimer)
	}
	addTimer(taskStatus, s.statusTimer)

	// The retries of a failing Service take the place of drift checks.
	if !s.syncTimer.failed() {
		if s.podsResumedAt.IsZero() {
			add(taskDrift, s.resumedAt, "the controller has started")
		}
		addTimer(taskDrift, s.driftTimer)
	}
	return passes
}

// otherWorkAt returns when a sync or a target update, other than the current task, is first
// due. A pass that can wait gives way then. Zero means never.
func (s *state) otherWorkAt(current task, now time.Time) time.Time {
	var at time.Time
	for _, other := range s.passes(now) {
		if other.task != current && (other.task == taskSync || other.task == taskTargets) {
			at = cloud.Earliest(at, other.at)
		}
	}
	return at
}

// waitsForQuota reports whether another Service's deletion could help: by freeing a part of a
// quota, or a name.
func (s *state) waitsForQuota() bool {
	reason := cloud.Explain(s.memory.Status.Err).Reason
	return reason == cloud.QuotaExceeded || reason == cloud.NotOwner
}

// isPatient reports whether a busy cloud is still no failure.
func (s *state) isPatient(now time.Time) bool {
	return s.cloudBusySince.IsZero() || now.Sub(s.cloudBusySince) < cloudPatience
}

// isDriftOverdue reports whether drift checks have been unable to finish for too long.
func (s *state) isDriftOverdue(now time.Time) bool {
	return !s.driftOverdueAt.IsZero() && !now.Before(s.driftOverdueAt)
}

// mayPutOffDrift reports whether a drift check may still wait for other Services' target updates.
func (s *state) mayPutOffDrift(now time.Time) bool {
	return s.driftOverdueAt.IsZero() || now.Sub(s.driftOverdueAt) < s.timing.driftPeriod
}

// isFailing reports whether the Service is refused, or has failed for more than a moment.
func (s *state) isFailing() bool {
	return cloud.IsRefusal(s.memory.Status.Err) || s.syncTimer.backoff >= slowRetry
}
