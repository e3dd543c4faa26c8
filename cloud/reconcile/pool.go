package reconcile

import (
	"context"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

const (
	// After replacePatience, only drift checks ask whether old targets can go.
	replacePatience = 10 * time.Minute
	// rolloutStep is how long a read of a pool of pods, or of its owner, counts as fresh.
	// In a rollout, a gate opens, a pod goes and the next comes within moments.
	rolloutStep = 5 * time.Second
)

// pool is a target pool, and what is remembered of it.
type pool struct {
	cloud.TargetPool
	info    cloud.PoolInfo
	readLag time.Duration
	// adopted means that it may hold targets of the load balancer's earlier owner.
	adopted bool
	// takesOver means that this process has seen the Service join an attached pool. So a pod in it
	// that is not the Service's was there before, and is no leftover of its own.
	takesOver bool

	// seen is set once its targets have been read or written in this process.
	seen bool
	// hasServed is set once a wanted target has been seen to work.
	hasServed bool
	recent    recentWrites
	// listing is the last one of a pool of pods. Those of Nodes would take too much memory.
	listing listing

	joining joiningNodes
	// trafficEnds has, by Node, when the targets that were removed of late get their last connection.
	trafficEnds map[string]time.Time

	// lastWanted are the targets that the last plan wanted. Services share lists of Nodes,
	// so this costs no memory.
	lastWanted []cloud.Target
	// settled means that the last plan was carried out, and kept no old target.
	settled bool

	// These are as in the last plan, and what was applied of it.
	surplus                   map[cloud.TargetRef]surplusTarget
	replacingSince, keptUntil time.Time
	size, kept                int
	starting, serves          bool
	gates                     gates
	leaving                   []cloud.Target
	warnings                  []cloud.Warning
}

// listing is one answer of TargetPool.List, corrected for the writes since.
type listing struct {
	targets  []cloud.RegisteredTarget
	answered time.Time
}

// planFromCloud lists the pool and plans its next step.
func (p *pool) planFromCloud(ctx context.Context, view clusterView) (*poolPlan, error) {
	registered, err := p.currentTargets(ctx)
	if err == nil && len(registered) > 0 && len(registered) < p.size {
		// An old target that one short reply lacks would be forgotten, and stay registered.
		registered, err = p.currentTargets(ctx)
	}
	if err != nil {
		return nil, err
	}
	now := time.Now()
	p.forgetOldWrites(now)
	if p.info.Holds == cloud.PodTargets {
		p.listing = listing{targets: registered, answered: now}
	}

	if p.info.Unmanaged != "" || p.info.Holds == cloud.PodTargets && view.pods == nil {
		p.leaveAsItIs(registered, view)
		return newPoolPlan(p, view, now), nil
	}
	plan := p.decide(registered, view, now)
	p.record(plan)
	p.gates.postpone(now)
	return plan, nil
}

// currentTargets lists the pool, corrected for the writes that the list may lack.
func (p *pool) currentTargets(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	asked := time.Now()
	registered, err := p.listTargets(ctx)
	if err != nil {
		return nil, err
	}
	return p.recent.appliedTo(registered, asked.Add(-p.readLag), p.info.ReportsHealth), nil
}

// listTargets needs only one read for a pool that is known to be empty.
func (p *pool) listTargets(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	if p.seen && p.size == 0 {
		return p.List(ctx)
	}
	return cloud.ListTargets(ctx, p.TargetPool)
}

// leaveAsItIs records a pool that Mooring may not change, or whose pods are not known.
func (p *pool) leaveAsItIs(registered []cloud.RegisteredTarget, view clusterView) {
	p.size = len(registered)
	p.gates = gates{}
	p.serves = slices.ContainsFunc(registered, func(target cloud.RegisteredTarget) bool {
		return target.Health == cloud.Healthy
	})
	p.settled = p.info.Unmanaged != ""
	if p.info.Unmanaged != "" {
		p.lastWanted = view.wanted(p.info)
		p.warnings = []cloud.Warning{{Reason: cloud.IgnoredSetting, Message: p.info.Unmanaged}}
	}
}

// planFromMemory saves a read where it can, and returns nil where it cannot. The drift
// check finds what memory has missed.
func (p *pool) planFromMemory(view clusterView) *poolPlan {
	switch {
	case !p.settled:
		return nil
	case p.info.Unmanaged != "":
		if !slices.EqualFunc(p.lastWanted, view.wanted(p.info), sameTarget) {
			return nil
		}
		return newPoolPlan(p, view, time.Now())
	case p.info.Holds == cloud.PodTargets:
		return p.planFromListing(view)
	case len(p.joining.withGatedPods(p.info, view)) > 0:
		return nil
	}
	return p.planJoinedNodes(view)
}

// planFromListing plans a pool of pods from its last listing, unless the plan needs to know
// some target's health as it is now.
func (p *pool) planFromListing(view clusterView) *poolPlan {
	if view.pods == nil || p.gates.due() {
		return nil
	}
	now := time.Now()
	plan := p.decide(p.listing.targets, view, now)
	stale := now.Sub(p.listing.answered) > rolloutStep
	if stale && (plan.reliesOnHealth || len(plan.kept) > 0) || p.gates.lacksHealthFor(plan) {
		return nil
	}
	p.record(plan)
	return plan
}

// planJoinedNodes plans a pool of Nodes if Nodes have only joined. It compares two sorted
// lists, which is far quicker than decide for thousands of Nodes and hundreds of pools.
func (p *pool) planJoinedNodes(view clusterView) *poolPlan {
	plan := newPoolPlan(p, view, time.Now())
	known := p.lastWanted
	for i := range view.nodes {
		node := &view.nodes[i]
		if len(known) > 0 && sameTarget(known[0], *node) {
			known = known[1:]
			continue
		}
		ref, fits := p.info.Ref(*node)
		if !fits || node.KeepOnly || !view.fills(p.info) || node.Instance.State != cloud.Running || len(p.warnings) > 0 {
			return nil
		}
		plan.admit(ref, node)
	}
	if len(known) > 0 || len(plan.excluded) > 0 {
		return nil
	}
	p.lastWanted = view.nodes
	p.joining.noteAdds(plan)
	p.settled = !plan.hasChanges()
	return plan
}

func sameTarget(a, b cloud.Target) bool {
	return a.Node == b.Node && a.Address == b.Address && a.KeepOnly == b.KeepOnly &&
		a.Instance.ID == b.Instance.ID && a.Instance.State == b.Instance.State
}

// record remembers what a plan has found.
func (p *pool) record(plan *poolPlan) {
	if !p.seen && !plan.replacingSince.IsZero() {
		// The age of the wanted targets is not known, so it counts from now.
		refs := make([]cloud.TargetRef, len(plan.staying))
		for i, target := range plan.staying {
			refs[i] = target.TargetRef
		}
		p.recent = append(p.recent, write{at: plan.now, targets: refs, added: true})
	}
	p.seen = true
	p.hasServed = p.hasServed || plan.working > 0
	p.lastWanted = plan.view.wanted(p.info)
	p.surplus = plan.surplus
	p.replacingSince = plan.replacingSince
	p.keptUntil = plan.keptUntil
	p.size = plan.size()
	p.kept = len(plan.kept)
	p.starting = plan.starting > 0
	p.serves = plan.working > 0 && plan.starting == 0 || plan.keepsWorking && plan.keeps(inherited)
	p.leaving = plan.leaving
	p.warnings = plan.warnings()
	p.gates.observe(plan)
	p.joining.observe(plan)

	p.settled = false
	if !plan.hasChanges() {
		plan.finish()
	}
}

func (p *pool) forgetOldWrites(now time.Time) {
	keep := p.readLag + rolloutStep
	if !p.info.ReportsHealth {
		keep = max(keep, p.info.TimeToHealthy())
	}
	p.recent = slices.DeleteFunc(p.recent, func(w write) bool { return now.Sub(w.at) >= keep })
}

// noteWrite remembers a write, which listings may lack for a while.
func (p *pool) noteWrite(w write) {
	if p.info.Holds == cloud.PodTargets {
		// The listing may be used for longer than the write is remembered.
		p.listing.targets = recentWrites{w}.appliedTo(p.listing.targets, time.Time{}, p.info.ReportsHealth)
	}
	p.forgetOldWrites(w.at)
	p.recent = append(p.recent, w)
}

// nextPoll is how soon a Node may have joined, or old targets may be able to go. It is zero if
// there is no telling.
func (p *pool) nextPoll() time.Duration {
	joining := p.joining.nextPoll()
	removal := p.nextRemovalPoll()
	if joining == 0 || removal == 0 {
		return max(joining, removal)
	}
	return min(joining, removal)
}

func (p *pool) nextRemovalPoll() time.Duration {
	if p.kept == 0 {
		return 0
	}
	next := p.nextHealthPoll()
	if p.keptUntil.IsZero() {
		return next
	}
	deadline := max(time.Until(p.keptUntil), time.Second)
	if next == 0 {
		return deadline
	}
	return min(next, deadline)
}

// nextHealthPoll is how soon a wanted target may be found to work.
func (p *pool) nextHealthPoll() time.Duration {
	waited := time.Since(p.replacingSince)
	timeToHealthy := p.info.TimeToHealthy()
	noneWanted := p.size == p.kept && !p.starting
	switch {
	case noneWanted || waited > replacePatience:
		return 0
	case !p.info.ReportsHealth && waited < timeToHealthy:
		return max(timeToHealthy-waited, time.Second)
	case !p.info.ReportsHealth && len(p.recent) > 0 && p.size > p.kept:
		newest := p.recent[len(p.recent)-1].at
		return max(time.Until(newest.Add(timeToHealthy)), time.Second)
	}
	return max(waited/4, time.Second)
}
