package reconcile

import (
	"cmp"
	"context"
	"time"

	"github.com/samber/lo/parallel"

	"mooring.dev/mooring/cloud"
)

// applyAll carries out the plans of one load balancer's pools. A fault in one pool does not
// keep a target from the others.
func applyAll(ctx context.Context, plans []*poolPlan) error {
	if err := fillPoorPools(ctx, plans); cloud.IsWait(err) {
		return err
	}
	errs := parallel.Map(plans, func(plan *poolPlan, _ int) error { return plan.apply(ctx) })
	return cmp.Or(errs...)
}

// apply adds before it removes. What is dead is removed even if nothing could be added.
func (plan *poolPlan) apply(ctx context.Context) error {
	if !plan.hasChanges() {
		return nil
	}
	addErr := plan.addTargets(ctx, len(plan.add))
	if cloud.IsWait(addErr) {
		return addErr
	}
	if cloud.KindOf(addErr) == cloud.Quota {
		addErr = plan.replaceWithinQuota(ctx, addErr)
	}
	removeErr := plan.removeTargets(ctx)
	return cmp.Or(addErr, removeErr)
}

// addTargets registers the first n of the targets to add, and takes them off the plan.
func (plan *poolPlan) addTargets(ctx context.Context, n int) error {
	if n == 0 {
		return nil
	}
	p := plan.pool
	targets := plan.add[:n]
	began := time.Now()
	err := p.Add(ctx, targets)
	now := time.Now()
	p.noteWrite(write{at: now, targets: targets, added: true, sure: err == nil})
	if err != nil {
		return err
	}
	plan.add = plan.add[n:]
	p.size += n
	p.gates.registered(targets, p.info.HealthCheck, now, now.Sub(began))
	if len(plan.staying) == 0 {
		p.restartWaits(now)
	}
	plan.finish()
	return nil
}

// recordFirstFill is for a new pool, which its provider has filled as the plan would have.
func (plan *poolPlan) recordFirstFill() {
	p := plan.pool
	if p.info.Holds == cloud.PodTargets {
		fill := recentWrites{{at: plan.now, targets: plan.add, added: true, sure: true}}
		p.listing = listing{targets: fill.appliedTo(nil, time.Time{}, p.info.ReportsHealth)}
	}
	p.size = len(plan.add)
	p.gates.registered(plan.add, p.info.HealthCheck, plan.now, 0)
	plan.add = nil
	plan.finish()
}

// restartWaits is for a pool that has got its first wanted targets. The wait for one that
// works begins only now.
func (p *pool) restartWaits(now time.Time) {
	p.replacingSince = now
	for ref, target := range p.surplus {
		target.since = now
		p.surplus[ref] = target
	}
}

// removeTargets deregisters the targets to remove, and takes them off the plan.
func (plan *poolPlan) removeTargets(ctx context.Context) error {
	if len(plan.remove) == 0 {
		return nil
	}
	if err := plan.pool.Remove(ctx, plan.remove); err != nil {
		return err
	}
	plan.pool.noteWrite(write{at: time.Now(), targets: plan.remove, sure: true})
	plan.pool.noteRemoved(plan.remove, time.Now())
	plan.remove = nil
	plan.finish()
	return nil
}

// finish records that the pool is settled, if nothing is left to do or to wait for.
func (plan *poolPlan) finish() {
	if !plan.hasChanges() && len(plan.kept) == 0 {
		plan.pool.replacingSince = time.Time{}
		plan.pool.settled = true
	}
}
