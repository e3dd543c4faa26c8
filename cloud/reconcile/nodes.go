package reconcile

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// joinMargin is added to the time in which a pool should have begun to check a Node.
const joinMargin = 30 * time.Second

// joiningNodes tracks the Nodes that a Local Service's pool has not begun to check. A pod on one
// of them gets no traffic yet, so it waits at its gate. The pool is polled only while a pod does.
type joiningNodes struct {
	// refs says when each was registered, or else first seen.
	refs map[cloud.TargetRef]time.Time
	// awaited are those that have a gated pod, by name.
	awaited sets.Set[string]
	// since is when the first of those began to wait.
	since time.Time
}

// observe takes a plan that rests on a listing.
func (j *joiningNodes) observe(plan *poolPlan) {
	before := j.refs
	j.refs = nil
	if plan.view.local && plan.pool.info.Holds != cloud.PodTargets {
		for _, target := range plan.staying {
			if target.Health == cloud.Initial {
				j.insert(cloud.Earliest(before[target.TargetRef], plan.now), target.TargetRef)
			}
		}
	}
	j.noteAdds(plan)
}

// noteAdds takes the Nodes that a plan is about to register.
func (j *joiningNodes) noteAdds(plan *poolPlan) {
	if plan.view.local && plan.pool.info.Holds != cloud.PodTargets {
		j.insert(plan.now, plan.add...)
	}
	j.awaited = j.withGatedPods(plan.pool.info, plan.view)
	if len(j.awaited) == 0 {
		j.since = time.Time{}
	} else {
		j.since = cloud.Earliest(j.since, plan.now)
	}
}

func (j *joiningNodes) insert(at time.Time, refs ...cloud.TargetRef) {
	if j.refs == nil {
		j.refs = map[cloud.TargetRef]time.Time{}
	}
	for _, ref := range refs {
		j.refs[ref] = at
	}
}

// isJoining is false once the pool has had ample time to begin its checks. A classic load balancer
// may call a Node initial until it passes them, which it cannot while its only pod waits.
func (j *joiningNodes) isJoining(pool cloud.PoolInfo, ref cloud.TargetRef) bool {
	registered, found := j.refs[ref]
	return found && time.Since(registered) < pool.TimeToHealthy()+pool.RegistrationDelay+pool.Scaled(joinMargin)
}

func (j *joiningNodes) withGatedPods(pool cloud.PoolInfo, view clusterView) sets.Set[string] {
	if len(j.refs) == 0 || len(view.gatedNodes) == 0 {
		return nil
	}
	names := sets.New[string]()
	for i := range view.nodes {
		node := &view.nodes[i]
		if ref, fits := pool.Ref(*node); fits && j.isJoining(pool, ref) && view.gatedNodes.Has(node.Node) {
			names.Insert(node.Node)
		}
	}
	return names
}

func (j *joiningNodes) nextPoll() time.Duration {
	if len(j.awaited) == 0 {
		return 0
	}
	return min(max(time.Since(j.since)/gatePollShare, gatePoll), slowestGatePoll)
}

// AwaitsNode reports whether some pool has yet to begin checking a Node of Spec.GatedNodes.
func (t *Targets) AwaitsNode(name string) bool {
	return slices.ContainsFunc(t.pools, func(p *pool) bool { return p.joining.awaited.Has(name) })
}

// noteRemoved remembers that the targets are deregistered, and until when their Nodes may get traffic.
func (p *pool) noteRemoved(refs []cloud.TargetRef, now time.Time) {
	maps.DeleteFunc(p.trafficEnds, func(_ string, end time.Time) bool { return end.Before(now) })
	for _, ref := range refs {
		target := p.surplus[ref]
		if target.holder == nil {
			continue
		}
		target.removed = true
		p.surplus[ref] = target
		if p.trafficEnds == nil {
			p.trafficEnds = map[string]time.Time{}
		}
		p.trafficEnds[target.holder.Node] = now.Add(p.info.DeregistrationDelay)
	}
}

// KeptNodes names the Nodes that have a target which is not wanted, and is still registered.
func (t *Targets) KeptNodes() sets.Set[string] {
	names := sets.New[string]()
	for _, p := range t.pools {
		for _, target := range p.surplus {
			if target.holder != nil && !target.removed && target.verdict != unconfirmed {
				names.Insert(target.holder.Node)
			}
		}
	}
	return names
}

// TrafficEnds returns when the targets on a Node that this process has deregistered get their
// last new connection. It is zero if there were none of late.
func (t *Targets) TrafficEnds(node string) time.Time {
	var last time.Time
	for _, p := range t.pools {
		if end := p.trafficEnds[node]; end.After(last) {
			last = end
		}
	}
	return last
}
