package reconcile

import (
	"maps"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

const (
	// sliceGrace is how long an EndpointSlice may lag behind its Service, or be missing.
	sliceGrace = 15 * time.Second
	// An unclaimed target that nothing has replaced goes after unclaimedLimit, or after
	// startingLimit if some replacement is on its way.
	unclaimedLimit = 3 * time.Minute
	startingLimit  = 10 * time.Minute
)

// poolPlan is the next step for one pool.
type poolPlan struct {
	pool *pool
	view clusterView
	now  time.Time

	add []cloud.TargetRef
	// remove are dead, or have been replaced by targets that work.
	remove []cloud.TargetRef
	// staying are the wanted targets that are registered. Each is Healthy if it works, and
	// Initial if it is starting, even where the cloud reports no health.
	staying []cloud.RegisteredTarget
	// kept are not wanted, but may be all that works. Those that do work come last.
	kept []cloud.TargetRef
	// keepsWorking means that one of them does.
	keepsWorking bool
	// keptUntil is when the time first runs out for one of them, if it does for any.
	keptUntil time.Time
	// replacingSince is when the pool first had a live target that is not wanted.
	replacingSince time.Time

	// surplus are the registered targets that are not among the wanted ones.
	surplus map[cloud.TargetRef]surplusTarget
	// leaving are those of them that may still get traffic.
	leaving []cloud.Target
	// excluded lists the Nodes and pods that the pool cannot hold, by the reason.
	excluded map[string][]string
	// gated are the pods, added or staying, that wait at a readiness gate.
	gated map[cloud.TargetRef]*cloud.Pod

	// working and starting count the wanted targets by health. Starting includes add.
	working, starting int
	// stopped counts the staying targets whose machines are not running.
	stopped int
	// draining counts the targets that have been deregistered, and are still listed.
	draining int
	// reliesOnHealth means that a target is removed because of what the list says of health.
	reliesOnHealth bool
}

func newPoolPlan(p *pool, view clusterView, now time.Time) *poolPlan {
	return &poolPlan{
		pool:     p,
		view:     view,
		now:      now,
		excluded: map[string][]string{},
		gated:    map[cloud.TargetRef]*cloud.Pod{},
	}
}

// decide is the rule "make before break": a target that may be serving is removed only
// once a wanted one works. What is dead is removed at once. It changes nothing in the pool.
func (p *pool) decide(registered []cloud.RegisteredTarget, view clusterView, now time.Time) *poolPlan {
	plan := newPoolPlan(p, view, now)
	// The wanted targets are taken out of rest.
	rest := make(map[cloud.TargetRef]cloud.Health, len(registered))
	for _, target := range registered {
		rest[target.TargetRef] = target.Health
		if target.Health == cloud.Draining {
			plan.draining++
		}
	}
	if view.fills(p.info) {
		plan.matchWanted(rest)
	} else {
		plan.matchPresent(rest)
	}

	otherPods := view.otherPods(p.info)
	old := plan.examineSurplus(rest, otherPods)
	if len(old) > 0 {
		plan.replacingSince = p.replacingSince
		if plan.replacingSince.IsZero() {
			plan.replacingSince = now
		}
	}
	plan.countHealth(len(old) > 0)
	plan.removeReplaced(old, otherPods)
	return plan
}

// matchWanted takes the wanted targets out of rest, and plans to add those that it lacks.
func (plan *poolPlan) matchWanted(rest map[cloud.TargetRef]cloud.Health) {
	wanted := plan.view.wanted(plan.pool.info)
	seen := make(map[cloud.TargetRef]bool, len(wanted))
	for i := range wanted {
		target := &wanted[i]
		ref, fits := plan.pool.info.Ref(*target)
		if !fits || seen[ref] {
			continue
		}
		seen[ref] = true
		health, present := rest[ref]
		delete(rest, ref)
		switch {
		case present && health != cloud.Draining:
			plan.stay(ref, health, target)
		case target.Instance.State == cloud.Running && !target.KeepOnly:
			plan.admit(ref, target)
		}
	}
}

// matchPresent takes out of rest whatever belongs to a wanted Node.
func (plan *poolPlan) matchPresent(rest map[cloud.TargetRef]cloud.Health) {
	wanted := indexNodes(plan.view.nodes)
	for ref, health := range rest {
		if node := wanted[ref.ID]; node != nil && health != cloud.Draining {
			plan.stay(ref, health, node)
			delete(rest, ref)
		}
	}
}

func (plan *poolPlan) stay(ref cloud.TargetRef, health cloud.Health, target *cloud.Target) {
	// A stopped machine stays, since it may come back.
	if target.Instance.State != cloud.Running {
		health = cloud.Unused
		plan.stopped++
	}
	plan.staying = append(plan.staying, cloud.RegisteredTarget{TargetRef: ref, Health: health})
	plan.noteGate(ref, target)
}

func (plan *poolPlan) admit(ref cloud.TargetRef, target *cloud.Target) {
	why := plan.pool.Excludes(*target)
	switch {
	case why == "":
		plan.add = append(plan.add, ref)
		plan.noteGate(ref, target)
	case target.Pod != nil:
		plan.excluded[why] = append(plan.excluded[why], target.Pod.Name)
	default:
		plan.excluded[why] = append(plan.excluded[why], target.Node)
	}
}

func (plan *poolPlan) noteGate(ref cloud.TargetRef, target *cloud.Target) {
	if target.Pod != nil && target.Pod.Gated {
		plan.gated[ref] = target.Pod
	}
}

// examineSurplus plans to remove what is dead. It returns the old targets: those that may
// still serve, and are to be replaced.
func (plan *poolPlan) examineSurplus(
	rest map[cloud.TargetRef]cloud.Health, otherPods map[cloud.TargetRef]*cloud.Target,
) (old []cloud.RegisteredTarget) {
	if len(rest) == 0 {
		return nil
	}
	examiner := newExaminer(plan.pool, plan.view, otherPods, plan.now)
	plan.surplus = make(map[cloud.TargetRef]surplusTarget, len(rest))
	for _, ref := range slices.SortedFunc(maps.Keys(rest), cloud.TargetRef.Compare) {
		health := rest[ref]
		target := examiner.examine(ref)
		target.removed = health == cloud.Draining
		plan.surplus[ref] = target
		if leaving, alive := target.leaving(ref); alive {
			plan.leaving = append(plan.leaving, leaving)
		}
		switch {
		case health == cloud.Draining:
			// It has been removed already.
		case target.verdict == dead:
			plan.remove = append(plan.remove, ref)
		case target.verdict == unconfirmed:
			plan.stay(ref, health, target.holder)
		default:
			old = append(old, cloud.RegisteredTarget{TargetRef: ref, Health: health})
		}
	}
	return old
}

// countHealth counts the wanted targets that work, and those that are starting. Where the
// cloud reports no health, a target's age stands in for it.
func (plan *poolPlan) countHealth(replacing bool) {
	p := plan.pool
	timeToHealthy := p.info.TimeToHealthy()
	young := p.recent.addedSince(plan.now.Add(-timeToHealthy))
	// An earlier process may have added the wanted targets a moment ago.
	allYoung := replacing && !p.seen
	// A Node that has long been registered may have got its first pod only now.
	if replacing && plan.view.local && p.info.Holds != cloud.PodTargets {
		allYoung = allYoung || plan.now.Sub(plan.replacingSince) < timeToHealthy
	}

	plan.starting = len(plan.add)
	for i := range plan.staying {
		target := &plan.staying[i]
		if target.Health == cloud.Unreported {
			target.Health = cloud.Healthy
			if allYoung || young.Has(target.TargetRef) {
				target.Health = cloud.Initial
			}
		}
		switch target.Health {
		case cloud.Healthy:
			plan.working++
		case cloud.Initial:
			plan.starting++
		}
	}
}

// removeReplaced plans to remove each old target that is no longer needed, and keeps the rest.
func (plan *poolPlan) removeReplaced(old []cloud.RegisteredTarget, otherPods map[cloud.TargetRef]*cloud.Target) {
	oldWorking := 0
	for _, target := range old {
		if works(target.Health) {
			oldWorking++
		}
	}
	limit := plan.unclaimedLimit(otherPods)

	var keptWorking []cloud.TargetRef
	for _, target := range old {
		surplus := plan.surplus[target.TargetRef]
		deadline, goes := plan.fateOf(surplus, target.Health, oldWorking, limit)
		if goes {
			plan.remove = append(plan.remove, target.TargetRef)
			plan.reliesOnHealth = true
			continue
		}
		plan.keptUntil = cloud.Earliest(plan.keptUntil, deadline)
		if works(target.Health) {
			keptWorking = append(keptWorking, target.TargetRef)
		} else {
			plan.kept = append(plan.kept, target.TargetRef)
		}
	}
	plan.kept = append(plan.kept, keptWorking...)
	plan.keepsWorking = len(keptWorking) > 0
}

// fateOf reports whether an old target goes now. If not, it may have a deadline, at which
// it must be judged again. A limit of zero means that an unclaimed target has none.
func (plan *poolPlan) fateOf(
	target surplusTarget, health cloud.Health, oldWorking int, limit time.Duration,
) (deadline time.Time, goes bool) {
	endOfGrace := target.since.Add(sliceGrace)
	switch {
	case target.verdict == unexamined && works(health):
		return time.Time{}, false
	case target.verdict == unlistedPod && works(health) && plan.now.Before(endOfGrace):
		return endOfGrace, false
	case target.verdict == inherited && health == cloud.Unused && plan.pool.takesOver && plan.working == 0:
		// The group's owner may be about to give it a listener.
		return time.Time{}, false
	case target.verdict == inherited && (health == cloud.Unhealthy || health == cloud.Unused):
		return time.Time{}, true
	case plan.hasReplaced(target, health, oldWorking):
		return time.Time{}, true
	case (target.verdict == unclaimed || target.verdict == unlistedPod) && limit > 0:
		deadline = target.since.Add(limit)
		return deadline, !plan.now.Before(deadline)
	}
	return time.Time{}, false
}

// hasReplaced reports whether the wanted targets can do without an old one.
func (plan *poolPlan) hasReplaced(target surplusTarget, health cloud.Health, oldWorking int) bool {
	if plan.working == 0 {
		// If no target is healthy, a load balancer may send to all of them. So even one that
		// fails its check stays, until the wanted ones turn out to be no better.
		return !works(health) && plan.starting == 0 && len(plan.staying) > 0
	}
	switch {
	case !works(health) || plan.starting == 0:
		return true
	case target.verdict == stoppingPod:
		// It cannot wait for the others to start.
		return true
	case plan.pool.info.Holds == cloud.PodTargets && plan.working >= oldWorking:
		return true
	}
	// One new target should not get the load of many. But where Nodes keep joining, some
	// target is always starting.
	return plan.now.Sub(plan.replacingSince) > plan.pool.info.TimeToHealthy()
}

// unclaimedLimit is how long an unclaimed target may wait for its replacement. It is zero
// while only the cloud keeps a ready replacement from being registered.
func (plan *poolPlan) unclaimedLimit(otherPods map[cloud.TargetRef]*cloud.Target) time.Duration {
	coming := len(plan.add)+len(plan.staying) > 0
	unregistered := len(plan.add) > 0
	for _, target := range otherPods {
		coming = coming || target.Pod.State != cloud.PodTerminating
		unregistered = unregistered || target.Pod.State == cloud.PodUnread
	}
	switch {
	case unregistered && len(plan.staying) == 0:
		return 0
	case coming:
		return max(startingLimit, 2*plan.pool.info.TimeToHealthy())
	}
	return unclaimedLimit
}

// size is how many targets the pool holds before the adds, without stopped machines.
func (plan *poolPlan) size() int { return len(plan.staying) - plan.stopped + len(plan.kept) }

func (plan *poolPlan) hasChanges() bool { return len(plan.add)+len(plan.remove) > 0 }

// works takes a target of which the cloud says nothing for one that works.
func works(health cloud.Health) bool { return health == cloud.Healthy || health == cloud.Unreported }
