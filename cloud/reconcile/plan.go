// Package reconcile plans a Service's load balancer on any cloud. It chooses the load
// balancer, decides on adoption and takeover, grades problems, and orders target changes
// so that a path is made before one is broken. Planning only reads, so a sync, a drift
// check and `mooring plan` are one code path.
package reconcile

import (
	"cmp"
	"context"
	"slices"

	"mooring.dev/mooring/cloud"
)

// Request is a Service, with what the cluster knows about it.
type Request struct {
	Spec   cloud.Spec
	Grants Grants
	// Problems are those of the settings that all clouds share.
	Problems []cloud.Problem
	// Check judges where the plan exposes the Service and what it attaches. It may be nil.
	Check func(*cloud.Plan) []cloud.Problem
	// Unwanted are the cluster's other Nodes, and may repeat the wanted ones. If one is
	// registered, it stays until a wanted target works. For a target that is no Node's, see
	// examineNode.
	Unwanted []cloud.Target
	// UnwantedPods are the Service's other listed pods. Their State says for how long they
	// stay registered.
	UnwantedPods []cloud.Target
	// Targets remembers the Service's pools between plans. If it is nil, nothing is remembered.
	Targets *Targets
	// TargetsOnly finds the load balancer and its pools, and plans nothing else.
	TargetsOnly bool
	// Handover is what another controller still has on the Service.
	Handover Handover
	// Retain releases a load balancer that has been replaced, instead of deleting it.
	Retain bool
	// Retire deletes what a replacement has no more use for. It fails with InUse or Pending while
	// something is left. Only Decision.Apply calls it.
	Retire func(context.Context, Retirement) error
}

// Plan plans a Service's load balancer, targets included.
func Plan(ctx context.Context, backend cloud.LoadBalancers, request Request) *Decision {
	d := &Decision{Spec: request.Spec, targets: cmp.Or(request.Targets, &Targets{})}
	d.view = viewOf(request.Spec, request.Unwanted, request.UnwantedPods)
	if d.Spec.NothingCreated(false) {
		// Nothing exists yet, so a refusal need cost no call.
		warnings, refusal := grade(d.parseProblems(backend, request), false)
		if refusal != nil {
			d.Warnings = warnings
			d.Err = refusal
			return d
		}
	}
	d.Err = d.find(ctx, backend, request)
	if d.Err != nil {
		return d
	}
	if !d.planAttached(ctx, backend, request) {
		d.planOwn(ctx, backend, request)
	}
	return d
}

// planOwn plans the load balancer that is the Service's own, or is to be.
func (d *Decision) planOwn(ctx context.Context, backend cloud.LoadBalancers, request Request) {
	if partner := d.partner(); partner != nil {
		d.newReplacer(backend, request).planPair(ctx, partner)
		return
	}
	d.targets.replacing = nil
	d.Spec.Paired = d.canReplace() && d.Existing.Record != nil

	var pools []*poolPlan
	if d.Serves() {
		pools, d.Err = d.readPools(ctx)
		if d.Err != nil {
			return
		}
	}
	if request.TargetsOnly {
		if d.Serves() && !d.Existing.NeedsOwnerTags {
			d.planTargets(pools)
		}
		return
	}

	d.plan, d.Err = d.gradeSettings(ctx, d.parseProblems(backend, request), request.Check)
	switch {
	case request.Handover.Bound():
		d.planHandover(ctx, backend, request)
	case d.changesHands():
		d.planTakeover(ctx, backend, request, pools)
	case d.fit == misfit && d.Spec.MayReplace && d.canReplace() && !request.Handover.Unfinished():
		d.newReplacer(backend, request).planStart(ctx, pools)
	case d.Spec.Paired:
		d.planRest(ctx, backend, request, pools)
		d.newReplacer(backend, request).planEnd()
	default:
		d.planRest(ctx, backend, request, pools)
	}
}

// parseProblems returns the problems that show without a read of the cloud.
func (d *Decision) parseProblems(backend cloud.LoadBalancers, request Request) []cloud.Problem {
	return slices.Concat(request.Problems, backend.Parse(d.Spec).Problems)
}

// find reads the load balancers that the Service could mean, and chooses its own.
func (d *Decision) find(ctx context.Context, backend cloud.LoadBalancers, request Request) error {
	found, err := backend.Find(ctx, d.searchSpec())
	if err != nil {
		return err
	}
	d.Found = found
	if err := request.Handover.Unrecognised(d.Spec, found.Candidates()); err != nil {
		return err
	}
	d.Choice = Choose(d.Spec, found.Candidates(), request.Grants)
	d.choiceWarnings = slices.Clone(d.Warnings)
	d.Spec.TakenOver = d.isTakenOver()
	return nil
}

func (d *Decision) isTakenOver() bool {
	return d.Existing != nil && d.Existing.Origin == cloud.TakenOver && !d.Spec.Upgrade
}

func (d *Decision) readPools(ctx context.Context) ([]*poolPlan, error) {
	found, err := d.Found.Pools(ctx, d.Spec, *d.Existing)
	if err != nil {
		return nil, err
	}
	d.targets.origin = d.Existing.Origin
	if d.Spec.Adopt != "" && d.Existing.Requested {
		// Not every cloud's owner tags record an adoption.
		d.targets.origin = cloud.Adopted
	}
	d.targets.track(found)
	pools, err := d.targets.read(ctx, d.view)
	d.Spec.Leaving = d.targets.Leaving()
	d.Spec.WorkingPools = d.targets.workingPools()
	return pools, err
}

// gradeSettings returns the provider's plan, unless a problem refuses it. The other problems become Warnings.
func (d *Decision) gradeSettings(
	ctx context.Context, problems []cloud.Problem, check func(*cloud.Plan) []cloud.Problem,
) (*cloud.Plan, error) {
	if d.Refusal != nil && !cloud.IsRefusal(d.Refusal) {
		return nil, d.Refusal
	}
	serving := d.Serves() && !d.unpublished
	warnings, refusal := grade(problems, serving)
	refusal = JoinRefusals(d.Refusal, refusal)
	if refusal != nil {
		d.Warnings = append(d.Warnings, warnings...)
		return nil, refusal
	}
	plan, err := d.Found.PlanSettings(ctx, d.Spec, d.Existing)
	d.fit = fitOf(plan, err)
	if err != nil {
		d.Warnings = append(d.Warnings, warnings...)
		return nil, err
	}

	problems = slices.Concat(problems, plan.Problems)
	if check != nil {
		problems = append(problems, check(plan)...)
	}
	warnings, refusal = grade(problems, serving)
	d.Warnings = append(d.Warnings, warnings...)
	if refusal != nil {
		return nil, refusal
	}
	return plan, nil
}

// planRest adds the owner tags and the targets to the settings. If the settings could not be
// planned, it keeps open the path to the targets instead.
func (d *Decision) planRest(ctx context.Context, backend cloud.LoadBalancers, request Request, pools []*poolPlan) {
	if d.Err != nil && !d.planAccess(ctx) {
		return
	}
	if err := d.planOwner(ctx, backend); err != nil {
		d.fail(err)
		return
	}
	d.Settings = slices.Concat(d.plan.Changes, request.Handover.Finalizer)
	d.planTargets(pools)
}

// planTakeover is planRest for a load balancer that changes hands. That waits while the
// settings are refused, or clients would notice a difference. Meanwhile it gets no owner
// tags, but its targets are updated if that is safe, since nothing else does it.
func (d *Decision) planTakeover(ctx context.Context, backend cloud.LoadBalancers, request Request, pools []*poolPlan) {
	if d.Err != nil && !d.canUpdateTargets(ctx) {
		return
	}
	found, err := d.findDifferences(ctx, request, d.plan)
	if err != nil {
		d.fail(err)
		d.targets.Forget()
		return
	}
	d.Err = cmp.Or(d.Err, found.refusal(d.Choice))
	if d.Err == nil {
		d.planRest(ctx, backend, request, pools)
		return
	}

	d.plan = nil
	if len(found.lostTargets) > 0 || request.Handover.Unfinished() {
		// Without the pools, an update of targets alone changes nothing either.
		d.targets.Forget()
		return
	}
	if !d.planAccess(ctx) {
		return
	}
	if len(found.opened) == 0 {
		// Without a security group, the rules that open the path also decide who may connect.
		d.Settings = d.plan.Changes
	}
	d.planTargets(pools)
}

// canUpdateTargets reports whether it is worth planning the targets in spite of d.Err.
func (d *Decision) canUpdateTargets(ctx context.Context) bool {
	return d.Serves() && cloud.KindOf(d.Err) != cloud.Throttled && ctx.Err() == nil
}

// planAccess puts the provider's PlanAccess in the place of its plan, and reports whether it could.
func (d *Decision) planAccess(ctx context.Context) bool {
	if !d.canUpdateTargets(ctx) {
		return false
	}
	plan, err := d.Found.PlanAccess(ctx, d.Spec, *d.Existing)
	if err != nil {
		d.fail(err)
		return false
	}
	d.plan = plan
	return true
}

func (d *Decision) planOwner(ctx context.Context, backend cloud.LoadBalancers) error {
	if d.Existing == nil || !d.Existing.NeedsOwnerTags {
		return nil
	}
	plan, err := backend.PlanOwner(ctx, cloud.OwnerChange{
		Cluster:      d.Spec.Cluster,
		LoadBalancer: d.Existing.Resource,
		Service:      d.Spec.Service,
		Origin:       d.Existing.Origin,
		Spec:         &d.Spec,
	})
	if err != nil {
		return err
	}
	d.Owner = plan.Changes
	d.Warnings = append(d.Warnings, plan.Warnings...)
	return nil
}

// planTargets changes the targets of the pools that the settings do not delete.
func (d *Decision) planTargets(pools []*poolPlan) {
	if !d.Serves() {
		return
	}
	if d.plan != nil {
		pools = slices.DeleteFunc(pools, func(p *poolPlan) bool {
			return slices.Contains(d.plan.RetiredPools, p.pool.info.ID)
		})
	}
	d.Targets = d.targets.changes(d.Existing.Label(), pools)
}

// fail drops the plan. The first error is the Service's, and a second says why its targets are not updated.
func (d *Decision) fail(err error) {
	d.plan = nil
	if d.Err == nil {
		d.Err = err
	} else {
		d.TargetsErr = err
	}
}

// Release plans setting a load balancer free. It must be from a fresh ListResources.
func Release(ctx context.Context, backend cloud.LoadBalancers, change cloud.OwnerChange) (*cloud.Plan, error) {
	switch change.LoadBalancer.Ownership(change.Cluster.ID) {
	case cloud.Released:
		return &cloud.Plan{}, nil
	case cloud.Ours:
		change.Release = true
		return backend.PlanOwner(ctx, change)
	default:
		return nil, cloud.Refuse(cloud.NotOwner, "load balancer %q is not cluster %q's to release",
			change.LoadBalancer.Label(), change.Cluster.ID)
	}
}
