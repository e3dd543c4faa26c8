package reconcile

import (
	"time"

	"mooring.dev/mooring/cloud"
)

const (
	// The health of a gated pod is polled this often at first, and less often as it waits.
	gatePoll        = 3 * time.Second
	slowestGatePoll = 30 * time.Second
	// gatePollShare is the part of the wait so far that a further pause may add to it.
	gatePollShare = 10
)

// gates tracks the gated pods of one pool until the health check has decided on each.
type gates struct {
	awaited map[cloud.TargetRef]awaitedPod
	// passed need wait no longer, but their gates are not open yet.
	passed map[cloud.TargetRef]*cloud.Pod
}

type awaitedPod struct {
	*cloud.Pod
	since  time.Time
	pollAt time.Time
	// queued means that its registration had a long wait for the rate limit.
	queued bool
}

// observe takes the health that a plan has found.
func (g *gates) observe(plan *poolPlan) {
	if len(plan.gated) == 0 {
		*g = gates{}
		return
	}
	health := make(map[cloud.TargetRef]cloud.Health, len(plan.staying))
	for _, target := range plan.staying {
		health[target.TargetRef] = target.Health
	}
	allFail := plan.working == 0 && plan.starting == 0 && !plan.keepsWorking

	next := gates{awaited: map[cloud.TargetRef]awaitedPod{}, passed: map[cloud.TargetRef]*cloud.Pod{}}
	for ref, pod := range plan.gated {
		switch {
		case passesGate(health[ref], allFail):
			next.passed[ref] = pod
		case samePod(g.awaited[ref].Pod, pod):
			next.awaited[ref] = g.awaited[ref]
		default:
			next.awaited[ref] = awaitedPod{Pod: pod, since: plan.now, pollAt: alignPoll(plan.now.Add(gatePoll))}
		}
	}
	*g = next
}

// passesGate is also true where waiting does not help: for a target that is not checked,
// and in a pool where every target fails, since the load balancer then sends to all of them.
func passesGate(health cloud.Health, allFail bool) bool {
	return health == cloud.Healthy || health == cloud.Unused || health == cloud.Unhealthy && allFail
}

// lacksHealthFor reports whether the plan has a gated pod that was registered before it was
// seen to have a gate. An earlier listing may show the health of another pod at its address.
func (g *gates) lacksHealthFor(plan *poolPlan) bool {
	for _, target := range plan.staying {
		ref := target.TargetRef
		pod := plan.gated[ref]
		if pod != nil && !samePod(g.awaited[ref].Pod, pod) && !samePod(g.passed[ref], pod) {
			return true
		}
	}
	return false
}

func samePod(known, pod *cloud.Pod) bool {
	return known != nil && known.Name == pod.Name && known.UID == pod.UID
}

// registered puts off the first poll of new targets until they could have passed their
// checks. Their registration has just ended, and took that long.
func (g *gates) registered(targets []cloud.TargetRef, check cloud.HealthCheck, now time.Time, took time.Duration) {
	wait := min(max(check.Interval*time.Duration(check.HealthyThreshold), gatePoll), slowestGatePoll)
	// A gate that opens brings more writes. So where writes queue for the rate limit, the gate
	// waits its turn too, and the registrations that are already due come sooner.
	wait += took * 3 / 4
	for _, ref := range targets {
		if pod, awaited := g.awaited[ref]; awaited {
			pod.since = now
			pod.queued = took >= rolloutStep
			pod.pollAt = alignPoll(now.Add(wait))
			g.awaited[ref] = pod
		}
	}
}

// postpone schedules the next poll, after the pool has just been listed.
func (g *gates) postpone(now time.Time) {
	for ref, pod := range g.awaited {
		pause := min(max(now.Sub(pod.since)/gatePollShare, gatePoll), slowestGatePoll)
		if next := alignPoll(now.Add(pause)); next.After(pod.pollAt) {
			pod.pollAt = next
			g.awaited[ref] = pod
		}
	}
}

// alignPoll rounds down, so that all pools poll at the same moments and share one read of their
// owner tags.
func alignPoll(latest time.Time) time.Time {
	return latest.Add(-time.Duration(latest.UnixNano()) % gatePoll)
}

// pollAt is zero if no pod is awaited.
func (g *gates) pollAt() time.Time {
	var at time.Time
	for _, pod := range g.awaited {
		at = cloud.Earliest(at, pod.pollAt)
	}
	return at
}

// queued reports whether the cloud's writes were queueing when some awaited pod was registered.
func (g *gates) queued() bool {
	for _, pod := range g.awaited {
		if pod.queued {
			return true
		}
	}
	return false
}

func (g *gates) due() bool { return len(g.awaited) > 0 && !time.Now().Before(g.pollAt()) }

func (g *gates) nextPoll() time.Duration {
	if len(g.awaited) == 0 {
		return 0
	}
	return max(time.Until(g.pollAt()), time.Millisecond)
}
