package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file plans a Service that is attached to target groups which someone else owns, or was. The
// groups become pools like any other. attach_groups.go says which of them the Service may write to, and
// attach_move.go how it moves between groups, or between those and a load balancer of its own.

// Attachment is the part of a Decision about target groups that someone else owns.
type Attachment struct {
	// Groups hold the Service's targets: first those that it names, then those that it is leaving.
	Groups []*AttachedGroup
	// Withdrawn names the groups that it had joined, that are no longer granted to it, and that clients may still use.
	Withdrawn []string

	outcome func() cloud.Outcome
}

// IsAttached reports whether some group that Mooring did not make holds the Service's targets.
func (d *Decision) IsAttached() bool { return d.Attachment != nil && len(d.Attachment.Groups) > 0 }

// attachMemory is what Targets remembers of an attachment. After a restart the grants show it
// again, and the waits begin anew.
type attachMemory struct {
	groups map[cloud.PoolID]*groupMemory
	// searched means that fresh listings have shown every group that has the Service's grant.
	searched bool
	// noOwnSince is when a search first showed that the Service has no load balancer of its own.
	// noOwn means that a later one has confirmed it.
	noOwnSince time.Time
	noOwn      bool
	// ownLeftAt is when clients began to leave the Service's own load balancer.
	ownLeftAt time.Time
	// withdrawnLeftAt is when clients began to leave the groups that are no longer granted.
	withdrawnLeftAt time.Time
	// waitingSince is when the attachment began to wait for something other than the clock.
	waitingSince time.Time
}

type groupMemory struct {
	name string
	// pool is nil if the group's targets are not updated.
	pool *pool
	// leftAt is when clients began to leave the group.
	leftAt time.Time
}

// attacher is the state of one plan.
type attacher struct {
	*Decision
	backend cloud.LoadBalancers
	finder  cloud.GroupFinder
	request Request
	memory  *attachMemory
	traces  cloud.Traces
	// ownTargets returns the test for a target that is on one of the cluster's machines.
	ownTargets func() func(cloud.TargetRef) bool

	// named are the usable groups that the annotation names, and former the granted ones that it does not.
	named, former []*AttachedGroup
	// withdrawn are those of Attachment.Withdrawn. Nothing is written to them.
	withdrawn []withdrawnGroup
	// refusal keeps the Service from joining or leaving a group.
	refusal error
	// granted confirms the grants before the plan's writes.
	granted ownerCheck
	// ownOutcome is that of the Service's own load balancer, or nil.
	ownOutcome func() cloud.Outcome
	// missingRules counts the planned changes that are yet to open a path.
	missingRules int
	// waiting says what the next step waits for, and wait how soon that may be over.
	waiting string
	wait    time.Duration
}

// searchSpec returns the Spec for Find. An attached Service that is known to have no load balancer of
// its own is not searched for one at each edit. A drift check still does that.
func (d *Decision) searchSpec() cloud.Spec {
	spec := d.Spec
	if spec.Attaches && d.targets.attachment.noOwn && spec.MaxAge == 0 {
		spec.Adopt = ""
		spec.ReadHints = cloud.ReadHints{FirstSync: true}
	}
	return spec
}

// planAttached plans the Service if it has anything to do with an attachment, and reports whether it has.
func (d *Decision) planAttached(ctx context.Context, backend cloud.LoadBalancers, request Request) bool {
	finder, canAttach := d.Found.(cloud.GroupFinder)
	if d.Spec.Attaches {
		if refusal := d.refuseAttaching(canAttach, request); refusal != nil {
			d.Refusal = refusal
			return false
		}
	}
	if !canAttach {
		return false
	}
	a := &attacher{
		Decision: d,
		backend:  backend,
		finder:   finder,
		request:  request,
		memory:   &d.targets.attachment,
		traces:   finder.Traces(d.Spec),
	}
	if !d.Spec.Attaches && !a.wasAttached() && len(a.memory.groups) == 0 {
		*a.memory = attachMemory{}
		return false
	}
	a.ownTargets = sync.OnceValue(func() func(cloud.TargetRef) bool {
		return cloud.TargetTest(d.Spec.Targets, d.Spec.Pods, request.Unwanted, request.UnwantedPods)
	})
	if err := a.run(ctx); err != nil {
		// A plan that lacks one of its reads could remove what still serves.
		*d = Decision{Spec: d.Spec, Err: err, targets: d.targets, view: d.view}
	}
	return true
}

// refuseAttaching returns nil unless the cloud cannot attach, or the Service is in the middle of another move.
func (d *Decision) refuseAttaching(canAttach bool, request Request) error {
	switch {
	case !canAttach:
		return cloud.Refuse(cloud.Unsupported,
			"this cloud has no target groups to attach to; remove annotation %s", cloud.TargetGroupsKey)
	case d.Spec.Adopt != "" && len(d.targets.attachment.groups) > 0:
		// Parse refuses that, and the groups' targets must still be updated.
		return nil
	case request.Handover.Unfinished() || d.changesHands() || d.Adopting || d.partner() != nil:
		return cloud.Refuse(cloud.InvalidSetting,
			"the Service's own load balancer is being taken over, adopted or replaced; "+
				"remove annotation %s until that is done", cloud.TargetGroupsKey)
	}
	return nil
}

// wasAttached reports whether the Service's status or the cloud shows that Mooring has attached it.
// A grant alone does not: a group may be granted while another controller still fills it.
func (a *attacher) wasAttached() bool { return a.Spec.WasAttached || a.traces.NodeRules }

func (a *attacher) run(ctx context.Context) error {
	problems, err := a.readGroups(ctx)
	if err != nil {
		return err
	}
	if a.Spec.Attaches {
		var warnings []cloud.Warning
		warnings, a.refusal = grade(slices.Concat(a.parseProblems(a.backend, a.request), problems), false)
		a.Warnings = append(a.Warnings, warnings...)
	}
	a.planOwnSide(ctx)

	plans, rules, err := a.planPools(ctx)
	if err != nil {
		return err
	}
	a.Attachment = &Attachment{Groups: a.groups(), Withdrawn: a.withdrawnNames()}
	a.Spec.Leaving = a.targets.Leaving()
	a.Err = cmp.Or(a.Err, a.refusal)
	for _, change := range a.targets.changes(a.label(), plans) {
		a.Targets = append(a.Targets, a.confirmed(change))
	}
	if a.request.TargetsOnly {
		return nil
	}

	a.showKept(plans)
	if err := a.planMoves(ctx); err != nil {
		return err
	}
	a.addRules(rules)
	a.warnOfGaps()
	a.Attachment.outcome = a.outcomeFunc()
	return nil
}

func (a *attacher) groups() []*AttachedGroup { return slices.Concat(a.named, a.former) }

// label names the groups in a change.
func (a *attacher) label() string {
	var names []string
	for _, group := range a.groups() {
		names = append(names, group.Name)
	}
	return "target group " + cloud.Summarize(names)
}

// planOwnSide plans the Service's own load balancer. While the Service names groups it gets none,
// and one that it has stays as it is and keeps its targets, just as after a refusal.
func (a *attacher) planOwnSide(ctx context.Context) {
	attached := a.targets.attachedPools()
	a.targets.pools = a.targets.ownPools()
	defer func() { a.targets.pools = slices.Concat(attached, a.targets.pools) }()

	a.noteOwnLoadBalancer()
	if !a.Spec.Attaches {
		// One move at a time.
		a.Spec.MayReplace = a.Spec.MayReplace && len(a.former) == 0
		a.planOwn(ctx, a.backend, a.request)
		if a.plan != nil {
			a.ownOutcome = a.plan.Outcome
		}
		return
	}
	if !a.Serves() || a.changesHands() {
		a.Choice = Choice{Gone: a.Gone && !a.wasAttached(), Warnings: a.Warnings}
		a.targets.Forget()
		return
	}

	frozen := a.request
	frozen.Problems = []cloud.Problem{{Severity: cloud.Blocking}}
	a.planOwn(ctx, a.backend, frozen)
	if cloud.IsRefusal(a.Err) {
		a.Err = a.TargetsErr
		a.TargetsErr = nil
	}
	if a.plan != nil {
		a.ownOutcome = a.plan.Outcome
		a.Warnings = append(a.Warnings, a.plan.Warnings...)
		a.plan = nil
	}
}

// noteOwnLoadBalancer believes that there is none only once reads have caught up with any create.
func (a *attacher) noteOwnLoadBalancer() {
	memory := a.memory
	switch {
	case !a.Spec.Attaches || a.Existing != nil || a.traces.Parts:
		memory.noOwn = false
		memory.noOwnSince = time.Time{}
	case a.Spec.FirstSync:
		memory.noOwn = true
	case memory.noOwnSince.IsZero():
		memory.noOwnSince = time.Now()
	case time.Since(memory.noOwnSince) >= a.targets.ReadLag+a.Spec.MaxAge:
		memory.noOwn = true
	}
}

// planPools reads the groups' targets, and plans those and the node rules. A Service that is refused
// joins no new group.
func (a *attacher) planPools(ctx context.Context) ([]*poolPlan, *cloud.Plan, error) {
	if a.refusal != nil {
		if err := a.keepJoined(ctx); err != nil {
			return nil, nil, err
		}
	}
	before := a.memory.groups
	attached := Targets{Limit: a.targets.Limit, pools: a.track()}
	plans, err := attached.read(ctx, a.view)
	if err != nil || a.request.TargetsOnly {
		return plans, nil, err
	}

	rules, err := a.planRules(ctx)
	if err != nil || a.refusal != nil || len(rules.Problems) == 0 {
		return plans, rules, err
	}
	_, a.refusal = grade(rules.Problems, false)
	if a.refusal == nil {
		return plans, rules, nil
	}
	a.memory.groups = before
	return a.planPools(ctx)
}

// showKept lets a preview tell, before the first write, that the targets which a group had will go.
func (a *attacher) showKept(plans []*poolPlan) {
	for _, plan := range plans {
		if len(plan.kept) == 0 {
			continue
		}
		var kept []string
		for _, target := range plan.kept {
			kept = append(kept, target.String())
		}
		a.Later = append(a.Later, cloud.Change{
			Action:  cloud.Delete,
			Subject: "earlier targets of " + plan.pool.info.Name + ", once the Service's own are healthy",
			Old:     cloud.Summarize(slices.Sorted(slices.Values(kept))),
		})
	}
}

// confirmed returns the change as one that first reads the grants again.
func (a *attacher) confirmed(change cloud.Change) cloud.Change {
	groups := a.groups()
	if len(groups) == 0 {
		return change
	}
	apply := change.Apply
	pool := groups[0].Pool
	change.Apply = func(ctx context.Context) error {
		err := a.granted.confirm(ctx, pool, rolloutStep)
		if err == nil {
			err = apply(a.granted.guard(ctx, pool))
		}
		if errors.Is(err, ErrNotOwned) {
			return cloud.Errorf(cloud.Pending, "a target group or its tag %s has just changed", cloud.GrantTag)
		}
		return err
	}
	return change
}

// attachedPools returns the pools that someone else owns, and ownPools the others.
func (t *Targets) attachedPools() []*pool {
	return slices.DeleteFunc(slices.Clone(t.pools), func(p *pool) bool { return !p.info.Attached })
}

func (t *Targets) ownPools() []*pool {
	return slices.DeleteFunc(slices.Clone(t.pools), func(p *pool) bool { return p.info.Attached })
}
