package service

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/loadbalancer"
)

const (
	// shortPoll is the first wait for what is not a failure: a busy cloud, a drain, a pass that
	// gave way.
	shortPoll = time.Second
	// confirmDelay is how soon a new refusal is confirmed.
	confirmDelay = 10 * time.Second
	// After drainLimit, rules that were kept for leaving targets are left to the drift check.
	drainLimit = 10 * time.Minute
	// deleteRetry is the longest wait for a resource that is still in use.
	deleteRetry = 30 * time.Second
)

// outcome says how far a pass got.
type outcome int

const (
	// ran means that the pass did its work, with or without an error.
	ran outcome = iota
	// gaveWay means that other work on the same Service ended it: a drift check, or a wait for
	// a budget.
	gaveWay
	// notPrepared means that a sync could not add the finalizer, or open the firewall.
	notPrepared
	// leftToLBC means that the AWS Load Balancer Controller still handles the Service, or that
	// the read which would tell has failed.
	leftToLBC
)

// result is what came of one pass.
type result struct {
	loadbalancer.Result
	outcome outcome
	// took is how long the pass ran.
	took time.Duration
	// service is the Service after the pass's own writes.
	service *corev1.Service
	// mayOwn means that the pass found that the Service may have cloud resources.
	mayOwn bool
	// sentEnsuring and sentEnsured say which of those two Events the pass recorded.
	sentEnsuring, sentEnsured bool
}

// record takes the result of a pass. It is the only place that sets a timer.
func (s *state) record(t task, r result, now time.Time) {
	last := s.memory.Status
	s.memory = r.Memory
	s.service = r.service
	if r.mayOwn {
		s.mayOwn = true
	}
	if r.AskedCloud {
		s.waitingSince = now
	}

	switch {
	case r.outcome == leftToLBC:
		s.recordLeftToLBC(now)
	case t == taskSync:
		s.recordSync(r, last, now)
	case t == taskTargets:
		s.recordTargets(r, now)
	case t == taskDrift:
		s.recordDrift(r, last, now)
	case t == taskStatus:
		s.recordStatus(r, now)
	case t == taskDelete:
		s.recordDelete(r, now)
	}
}

// recordLeftToLBC drops all other work until a later try finds that controller gone.
func (s *state) recordLeftToLBC(now time.Time) {
	s.firstTry = s.firstTry || s.edited
	s.dropWork()
	poll := dueIn(now, lbc.Poll, "another controller handled the Service")
	s.syncTimer = poll
	s.deleteTimer = poll
}

// dropWork clears every timer, and all that asks for a pass.
func (s *state) dropWork() {
	s.edited = false
	s.needsSync = ""
	s.statusStale = false
	s.resumedAt = time.Time{}
	s.podsResumedAt = time.Time{}
	s.targetsChangedAt = time.Time{}
	s.quotaFreedAt = time.Time{}
	s.syncTimer = timer{}
	s.targetsTimer = timer{}
	s.driftTimer = timer{}
	s.statusTimer = timer{}
	s.deleteTimer = timer{}
}

func (s *state) recordSync(r result, last loadbalancer.Status, now time.Time) {
	if s.edited {
		// An edit starts the back-off anew.
		s.syncTimer = timer{}
		s.firstTry = true
	}
	s.edited = false
	s.needsSync = ""
	s.quotaFreedAt = time.Time{}
	if r.outcome == gaveWay {
		s.syncTimer.at = now.Add(shortPoll)
		s.syncTimer.why = "the last sync gave way to other work"
		// The wait for a budget can be long, and an earlier process may have created something.
		s.mayOwn = s.mayOwn || hasFinalizer(s.service)
		return
	}

	s.firstTry = false
	s.deleting = false
	s.statusStale = true
	s.prepareErr = nil
	if r.sentEnsuring {
		s.owesEnsuredEvent = true
	}
	if s.mayOwn && !s.hasAddress() && s.noAddressSince.IsZero() {
		s.noAddressSince = now.Add(-r.took)
	}
	if r.outcome == notPrepared {
		s.prepareErr = r.Err
		s.syncTimer = s.syncTimer.retry(now, r.Err, s.timing.retryLimit)
		return
	}

	s.syncTimer = s.timerAfterPlan(r, last, now)
	if r.TargetsKnown {
		s.targetsChangedAt = time.Time{}
		s.podsResumedAt = time.Time{}
		s.targetsTimer = s.targetsTimerAfterSync(r, now)
	}
	// A sync does all that a drift check which is due would do.
	s.resumedAt = time.Time{}
	s.driftOverdueAt = time.Time{}
	if s.driftTimer.at.IsZero() {
		s.driftTimer = s.timing.firstDriftCheck(now)
	} else if !s.driftTimer.at.After(now) {
		s.driftTimer = s.timing.nextDriftCheck(now)
	}
}

// targetsTimerAfterSync keeps targets from waiting out the back-off of a setting that fails.
func (s *state) targetsTimerAfterSync(r result, now time.Time) timer {
	poll := pollTargets(r, now)
	if !r.TargetsUnapplied || s.syncTimer.backoff <= slowRetry {
		return poll
	}
	retry := s.targetsTimer.backOff(now, shortPoll, s.timing.retryLimit, "a sync could not update the targets")
	retry.at = cloud.Earliest(retry.at, poll.at)
	return retry
}

// timerAfterPlan returns when to sync again after a whole plan, if at all. It also notes since
// when the cloud has been busy, and targets have drained.
func (s *state) timerAfterPlan(r result, last loadbalancer.Status, now time.Time) timer {
	status := r.Memory.Status
	s.cloudBusySince = since(s.cloudBusySince, cloud.IsWait(status.Err), now)
	if r.TargetsKnown {
		s.drainingSince = since(s.drainingSince, r.Draining, now)
	}

	failure := status.Err
	if cloud.IsRefusal(failure) {
		// Trying again does not end a refusal. That takes an edit, a Node or a drift check.
		failure = status.TargetsErr
	}
	switch {
	case status.Waiting:
		return dueIn(now, max(shortPoll, now.Sub(s.cloudBusySince)/4), "the cloud was busy")
	case failure != nil:
		return s.syncTimer.retry(now, failure, s.timing.retryLimit)
	case status.RefusedOnReads && !last.RefusedOnReads:
		// A listing that came back short can be the cause.
		return dueIn(now, confirmDelay, "a new refusal is confirmed once")
	case r.Pending > 0:
		return dueIn(now, r.Pending, "the cloud was still at work, or a change has more steps")
	case r.Draining && now.Sub(s.drainingSince) < drainLimit:
		return dueIn(now, max(shortPoll, now.Sub(s.drainingSince)/2), "rules were kept for targets that drain")
	case !r.StaleUntil.IsZero():
		return dueIn(now, max(time.Millisecond, r.StaleUntil.Sub(now)), "the last reads may have lacked a write")
	default:
		return dueIn(now, r.NextStep, "a replacement has more steps")
	}
}

// since returns when a condition began to hold, or zero if it no longer does.
func since(began time.Time, holds bool, now time.Time) time.Time {
	if !holds {
		return time.Time{}
	}
	return cloud.Earliest(began, now)
}

func pollTargets(r result, now time.Time) timer {
	return dueIn(now, r.TargetPoll, "targets wait for a health check, or pods for their addresses")
}

func (s *state) recordTargets(r result, now time.Time) {
	s.targetsChangedAt = time.Time{}
	s.podsResumedAt = time.Time{}
	if r.NeedsSync != "" {
		s.needsSync = r.NeedsSync
		// A sync that reads the targets replaces this timer. If it fails sooner, gates must still open.
		if r.Memory.HasPools() {
			const why = "a sync did not read the targets"
			s.targetsTimer = s.targetsTimer.backOff(now, shortPoll, s.timing.retryLimit, why)
		} else {
			s.targetsTimer = timer{}
		}
		return
	}
	s.statusStale = true
	if r.Err != nil {
		s.targetsTimer = s.targetsTimer.retry(now, r.Err, s.timing.retryLimit)
	} else {
		s.targetsTimer = pollTargets(r, now)
	}
}

func (s *state) recordDrift(r result, last loadbalancer.Status, now time.Time) {
	s.resumedAt = time.Time{}
	switch {
	case r.outcome == gaveWay:
		s.driftTimer = dueIn(now, min(shortPoll, s.timing.driftSlack), "the last drift check gave way to other work")
		// Where Nodes keep changing, a check may never finish. A sync does.
		s.driftOverdueAt = cloud.Earliest(s.driftOverdueAt, now.Add(s.timing.driftSlack))
		return
	case r.Err != nil && !last.Known:
		// The Service may have been edited while no controller ran, so this cannot wait.
		s.driftTimer = s.driftTimer.backOff(now, shortPoll, s.timing.driftSlack, "the first read of it failed")
		s.driftOverdueAt = now
		return
	case r.Err != nil:
		s.driftTimer = dueIn(now, s.timing.driftSlack, "the last drift check failed")
		return
	}

	s.driftOverdueAt = time.Time{}
	if last.Known {
		s.driftTimer = s.timing.nextDriftCheck(now)
	} else {
		s.driftTimer = s.timing.firstDriftCheck(now)
	}
	if r.NeedsSync != "" {
		s.needsSync = r.NeedsSync
		return
	}
	// Warnings that still hold are repeated by the status pass.
	s.statusStale = true
	// The check rests on shared reads, so it cancels no sync that was asked for.
	due := s.timerAfterPlan(r, last, now)
	if s.syncTimer.at.IsZero() {
		s.syncTimer = due
	}
	if r.TargetsKnown {
		s.targetsTimer = pollTargets(r, now)
	}
}

func (s *state) recordStatus(r result, now time.Time) {
	s.statusStale = false
	if r.Err != nil {
		s.statusTimer = s.statusTimer.retry(now, r.Err, s.timing.retryLimit)
		return
	}
	s.statusTimer = timer{}
	if r.sentEnsured {
		s.owesEnsuredEvent = false
	}
	if s.hasAddress() {
		s.noAddressSince = time.Time{}
	}
}

func (s *state) recordDelete(r result, now time.Time) {
	if r.outcome == gaveWay {
		s.edited = false
		s.deleteTimer.at = now.Add(shortPoll)
		return
	}
	if r.Err == nil {
		*s = state{timing: s.timing, service: s.service, gone: s.gone}
		return
	}

	lastTry := s.deleteTimer
	if !s.deleting && s.edited {
		lastTry = timer{}
	}
	s.dropWork()
	// Without mayOwn, the pass has only failed to tell whether the Service has changed its class.
	s.deleting = s.mayOwn
	s.owesEnsuredEvent = false
	s.noAddressSince = time.Time{}
	s.deleteBlocked = needsPerson(r.Err)
	limit := s.timing.retryLimit
	if s.deleting && !s.deleteBlocked {
		limit = min(limit, deleteRetry)
	}
	s.deleteTimer = lastTry.retry(now, r.Err, limit)
}
