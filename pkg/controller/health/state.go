package health

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/report"
)

const (
	// settleTime lets Kubernetes' controllers finish a change before the pods are read.
	settleTime = 2 * time.Second
	// While a port has no endpoint, the pods are read again and again, since a pod can fail with no
	// change to an EndpointSlice. The pause grows from firstPodPoll to lastPodPoll.
	firstPodPoll = 3 * time.Second
	lastPodPoll  = time.Minute
	// tentativeTime is how long a tentative fault must last.
	tentativeTime = 15 * time.Second
	// rolloutLimit ends the patience with pods that are replaced before any is Ready.
	rolloutLimit = 20 * time.Minute

	// The targets are read every usualPoll, and every startingPoll while none is known to work.
	usualPoll    = 30 * time.Second
	startingPoll = 15 * time.Second
	// confirmDelay is the least time between two readings that together prove a fault.
	confirmDelay = 10 * time.Second
	// startupTime is how long the checks of a load balancer that has just become ready may fail.
	startupTime = 45 * time.Second
	// initialLimit is how much longer than expected targets may wait for their first check.
	initialLimit = 5 * time.Minute
	// unreadableLimit is how long the last verdict stands while the cloud's reads fail.
	unreadableLimit = 5 * time.Minute
)

// facts are what the Service itself says.
type facts struct {
	// told is its condition. All that must outlast a restart is in there.
	told health.Verdict
	// readyAt is when LoadBalancerReady became true, or zero if it is not true.
	readyAt time.Time
	// provisioning means that the cloud is still setting the load balancer up.
	provisioning bool
	local        bool
}

// state is all that is remembered of one Service. Its methods make no call and read no clock.
type state struct {
	// pools are nil until the Service controller has read the load balancer, at poolsAt.
	pools   []reconcile.WatchedPool
	poolsAt time.Time
	// changed means that the Service or its EndpointSlices have changed since notice last ran.
	changed bool
	noticed bool

	// unservedSince is set while some port has no ready endpoint.
	unservedSince time.Time
	// pods is the cause of that, first found at podsSince. It is to be looked for again at podsDue.
	pods               health.Verdict
	podsSince, podsDue time.Time
	// changedAt is when the endpoints last changed, and recoveredAt when each port had one again.
	changedAt, recoveredAt time.Time

	targets targetState
	// epoch grows when targets is reset, so that a reading that was under way is dropped.
	epoch int
}

// targetState is what the readings of the targets have shown.
type targetState struct {
	// verdict is that of the last reading, made at readAt. Its Status has been the same since.
	verdict       health.Verdict
	readAt, since time.Time
	// triedAt is the time of the last reading or failed try.
	triedAt time.Time
	// unreadable is set while reads fail. It takes the verdict's place from unreadableAt on.
	unreadable   health.Verdict
	unreadableAt time.Time
}

func (s *state) setPools(pools []reconcile.WatchedPool, now time.Time) {
	if len(s.pools) == 0 {
		s.poolsAt = now
	}
	s.pools = pools
}

// notice takes the news of whether each port has a ready endpoint.
func (s *state) notice(served bool, f facts, now time.Time) {
	firstSight := !s.noticed
	changed := s.changed || firstSight
	s.noticed = true
	s.changed = false
	if changed {
		s.changedAt = now
	}
	if !served || f.readyAt.IsZero() {
		s.forgetTargets()
	}

	if served {
		// An earlier process may have seen the endpoints come back a moment ago.
		mayHaveRecovered := firstSight && f.told.Status != "" && f.told.Status != metav1.ConditionTrue
		if !s.unservedSince.IsZero() || mayHaveRecovered {
			s.recoveredAt = now
		}
		s.unservedSince = time.Time{}
		s.pods = health.Verdict{}
		s.podsDue = time.Time{}
		return
	}
	settled := now.Add(settleTime)
	if s.unservedSince.IsZero() {
		s.unservedSince = now
		s.podsDue = settled
	} else if changed && settled.Before(s.podsDue) {
		s.podsDue = settled
	}
}

func (s *state) forgetTargets() {
	s.targets = targetState{}
	s.epoch++
}

// lastForPods returns the verdict in whose light the pods are to be judged.
func (s *state) lastForPods(f facts, now time.Time) health.Verdict {
	switch {
	case f.provisioning && f.told.Reason == report.NoPods:
		// The Service was applied before its workload, and has yet to serve.
		return health.Verdict{}
	case f.told.Status == metav1.ConditionUnknown && now.Sub(s.unservedSince) > rolloutLimit:
		return health.Verdict{Status: metav1.ConditionFalse, Reason: report.NoReadyPods}
	}
	return f.told
}

// recordPods takes the cause that was found for a lack of endpoints.
func (s *state) recordPods(verdict health.Verdict, now time.Time) {
	if verdict.Reason != s.pods.Reason || verdict.Tentative && !s.pods.Tentative {
		s.podsSince = now
	}
	if verdict.Reason == report.ScaledToZero {
		// The time without pods on purpose is no part of the next rollout.
		s.unservedSince = now
	}
	s.pods = verdict
	s.podsDue = now.Add(min(max(now.Sub(s.podsSince)/4, firstPodPoll), lastPodPoll))
}

// recordTargets takes a reading of the targets as they were at readAt.
func (s *state) recordTargets(verdict health.Verdict, readAt time.Time) {
	since := s.targets.since
	if verdict.Status != s.targets.verdict.Status {
		since = readAt
	}
	s.targets = targetState{verdict: verdict, readAt: readAt, since: since, triedAt: readAt}
}

// recordFailure takes a reading that failed.
func (s *state) recordFailure(err error, now time.Time) {
	s.targets.triedAt = now
	if gaveWay(err) || !s.targets.unreadableAt.IsZero() {
		return
	}
	s.targets.unreadable = health.Unknown(report.HealthUnreadable,
		"the targets' health cannot be read: "+cloud.Explain(err).Message)
	s.targets.unreadableAt = now
	if cloud.KindOf(err) != cloud.Denied {
		s.targets.unreadableAt = now.Add(unreadableLimit)
	}
}

// verdict returns what the Service should be told. Where there is no news, that is what it has
// been told, which may be nothing.
func (s *state) verdict(f facts, now time.Time) health.Verdict {
	switch {
	case !s.unservedSince.IsZero():
		if s.pods.Status == "" || s.pods.Tentative && now.Sub(s.podsSince) < tentativeTime {
			return f.told
		}
		return s.pods
	case f.readyAt.IsZero():
		return health.Unknown(report.NotServing, "the pods are ready, and the load balancer is not")
	case !s.targets.unreadableAt.IsZero() && !now.Before(s.targets.unreadableAt) && !f.told.IsTargetFault():
		return s.targets.unreadable
	}
	return s.verdictOnTargets(f)
}

func (s *state) verdictOnTargets(f facts) health.Verdict {
	const noneYet = "the load balancer has no healthy target yet"
	found := s.targets.verdict
	switch {
	case found.Status == metav1.ConditionTrue || found.Reason == report.HealthUnreadable:
		return found
	case found.Status == "" && f.told.Status != "" && f.told.Reason != report.NotServing:
		return f.told
	case found.Status == "":
		return health.Unknown(report.Starting, noneYet)
	}

	if s.isProven(f) && found.IsFault() {
		return found
	}
	stillStarting := health.Verdict{Status: metav1.ConditionFalse, Reason: report.TargetsUnhealthy, Cause: noneYet}
	switch {
	case s.isProven(f):
		stillStarting.Cause = found.Cause + ", and takes far longer than it should"
		return stillStarting
	case f.told.IsFault() && f.told.Reason == found.Reason:
		return f.told
	case f.told.IsFault():
		// It is down until a target works. What had failed before may be mended.
		return stillStarting
	case f.told.Status == metav1.ConditionTrue:
		return f.told
	case f.told.WasWorking():
		return health.Unknown(report.RollingOut, noneYet)
	}
	return health.Unknown(report.Starting, noneYet)
}

// isProven reports whether the last reading, which found no healthy target, proves a fault.
func (s *state) isProven(f facts) bool { return !s.targets.readAt.Before(s.provenAt(f)) }

// provenAt is the time from which no ordinary event explains that no target is healthy.
func (s *state) provenAt(f facts) time.Time {
	since := s.targets.since
	at := since.Add(s.scaled(confirmDelay))
	later := func(other time.Time) {
		if other.After(at) {
			at = other
		}
	}
	later(f.readyAt.Add(s.scaled(startupTime)))
	for _, pool := range s.pools {
		info := pool.Info
		if s.targets.verdict.Status == metav1.ConditionUnknown {
			later(since.Add(info.TimeToHealthy() + info.Scaled(initialLimit)))
		}
		toPass := info.Scaled(info.HealthCheck.Interval*time.Duration(info.HealthCheck.HealthyThreshold) + confirmDelay)
		later(s.recoveredAt.Add(toPass))
		if f.local || info.Holds == cloud.PodTargets {
			// Other targets have the pods now. Changes that never end must not hide a fault.
			later(slices.MinFunc([]time.Time{s.changedAt, since.Add(toPass)}, time.Time.Compare).Add(toPass))
		}
	}
	return at
}

// nextReading returns when to read the targets, or zero for never. An urgent reading is one
// that would confirm a fault.
func (s *state) nextReading(f facts) (at time.Time, urgent bool) {
	if !s.unservedSince.IsZero() || f.readyAt.IsZero() || len(s.pools) == 0 {
		return time.Time{}, false
	}
	t := s.targets
	switch {
	case t.triedAt.IsZero():
		return s.firstReading(f), false
	case t.triedAt.After(t.readAt) || t.verdict.Status == metav1.ConditionTrue || s.isProven(f):
		return t.triedAt.Add(s.scaled(usualPoll)), false
	}
	at = t.readAt.Add(s.startingPoll())
	if provenAt := s.provenAt(f); t.verdict.IsFault() && !provenAt.After(at) {
		return provenAt, true
	}
	return at, false
}

func (s *state) firstReading(f facts) time.Time {
	costsCalls := slices.ContainsFunc(s.pools, func(pool reconcile.WatchedPool) bool { return pool.Info.ReportsHealth })
	switch {
	case !costsCalls:
		return s.poolsAt
	case f.told.Status == metav1.ConditionTrue:
		// The controller has just started, and has more urgent calls to make.
		return s.poolsAt.Add(s.scaled(startingPoll))
	}
	return s.poolsAt.Add(s.startingPoll())
}

// startingPoll is shorter where targets become healthy sooner.
func (s *state) startingPoll() time.Duration {
	return max(min(s.pools[0].Info.TimeToHealthy(), s.scaled(startingPoll)), time.Second)
}

func (s *state) scaled(wait time.Duration) time.Duration {
	if len(s.pools) == 0 {
		return wait
	}
	return s.pools[0].Info.Scaled(wait)
}
