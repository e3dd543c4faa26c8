package loadbalancer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

// Sync plans the whole load balancer from fresh reads, and applies the plan. The caller
// has added the finalizer, and passes the Service as it was before that.
func (r *Reconciler) Sync(ctx context.Context, memory Memory, service *corev1.Service, nodes []*corev1.Node) Result {
	ctx, cancel := context.WithTimeout(ctx, loop.Timeout)
	defer cancel()
	p := r.newPass(memory, service, nodes)
	readsMayBeStale := time.Now().Before(p.currentAt())

	var status Status
	var result Result
	switch r.ManagedBy(service) {
	case cloud.Managed:
		status, result = p.converge(ctx)
	case cloud.Disowned:
		status = Status{ManagedBy: cloud.Disowned, Err: p.disown(ctx)}
		result = p.stopManaging()
	case cloud.Elsewhere:
		status = Status{ManagedBy: cloud.Elsewhere}
		result = p.stopManaging()
		readsMayBeStale = false
	}

	p.rememberStatus(status, result.TargetsKnown)
	p.memory.driftSeen = false
	result.Err = status.Err
	result.Wrote = p.memory.lastWrite.After(memory.lastWrite)
	if status.Err != nil && !cloud.IsRefusal(status.Err) {
		result.AskedCloud = true
	}
	if readsMayBeStale {
		result.StaleUntil = p.currentAt()
	}
	return p.finish(result)
}

// stopManaging forgets a load balancer whose targets are no longer Mooring's to update.
func (p *pass) stopManaging() Result {
	p.forgetLoadBalancer()
	p.memory.selection = nil
	return Result{TargetsKnown: true}
}

// rememberStatus takes the status of a whole plan. Where that plan failed before it learnt
// something, the last known state stays.
func (p *pass) rememberStatus(status Status, targetsKnown bool) {
	last := p.memory.Status
	if !status.portsKnown && !status.absent {
		status.portsKnown = last.portsKnown
		status.ports = last.ports
	}
	if !targetsKnown {
		status.targets = last.targets
	}
	status.Known = true
	p.memory.Status = status
}

// converge syncs a load balancer that Mooring manages.
func (p *pass) converge(ctx context.Context) (Status, Result) {
	if err := p.guard.Allow(ctx); err != nil {
		// The Service's own faults come first, because its owner can mend those.
		return Status{Err: cmp.Or(p.Read(p.service).Refusal, err)}, Result{}
	}
	release, err := p.common.use(ctx)
	if err != nil {
		return Status{Err: err}, Result{}
	}
	p.leaveCommon = sync.OnceFunc(release)
	defer p.leaveCommon()

	options := PlanOptions{
		known:     p.memory.id,
		targets:   p.memory.targets,
		firstSync: p.nothingWasCreated(),
		retire:    p.retire,
	}
	plan := p.PlanService(ctx, p.service, p.nodes, options)
	delay := adoptionDelay(plan, p.service.CreationTimestamp.Time, time.Now())
	if delay > 0 {
		waiting := Status{Pending: true, waitingFor: "the adoption waits for kube-proxy to open the Service's ports"}
		return waiting, Result{Pending: delay, AskedCloud: true}
	}
	if delay := p.joinDelay(plan); delay > 0 {
		waiting := Status{
			Pending:    true,
			waitingFor: "the target groups are listed in the status before they get targets",
			attached:   attachedStatusOf(plan),
		}
		return waiting, Result{Pending: delay, AwaitsStatus: true, AskedCloud: true}
	}
	status, result := p.applyPlan(ctx, plan)
	if !plan.Adopting || status.Err != nil || len(status.ingress) == 0 {
		return status, result
	}

	// The adopted load balancer now has the Service's settings, so it may get its targets.
	adopted := status
	for _, entry := range adopted.ingress {
		options.published = append(options.published, entry.Address())
	}
	status, result = p.applyPlan(ctx, p.PlanService(ctx, p.service, p.nodes, options))
	if len(status.ingress) == 0 {
		status.ingress = adopted.ingress
		status.annotations = adopted.annotations
	}
	return status, result
}

// nothingWasCreated reports whether the cloud can have nothing of the Service's yet. Every
// controller adds the finalizer before it creates anything.
func (p *pass) nothingWasCreated() bool {
	if !p.memory.lastCreate.IsZero() || p.memory.id != "" {
		return false
	}
	if !p.memory.Status.Known {
		p.memory.isNew = !finalizer.HasEither(p.service) &&
			len(Published(p.service)) == 0 &&
			len(p.service.Status.Conditions) == 0
	}
	return p.memory.isNew
}

// applyPlan makes the changes of a whole plan, and remembers what came of them.
func (p *pass) applyPlan(ctx context.Context, plan *ServicePlan) (Status, Result) {
	p.rememberLoadBalancer(plan)
	if plan.Err == nil && plan.Existing == nil {
		// In the wrong account, every load balancer would seem to be missing.
		if err := p.guard.Confirm(ctx); err != nil {
			return Status{Err: err}, Result{}
		}
	}

	mayBeUnlisted := plan.began.Sub(p.memory.lastCreate) < p.readLag
	request := digestOf(plan)
	reason := report.Changed
	if request == p.memory.matched && (p.memory.driftSeen || !mayBeUnlisted) {
		reason = report.DriftRepaired
	}
	made, applyErr := plan.Apply(ctx)
	writes := slices.Concat(plan.Owner, plan.Settings)
	if plan.Replacement != nil {
		// One load balancer's changes are tried even if the other's fail.
		p.noteWrites(writes, len(writes), nil)
	} else {
		p.noteWrites(writes, len(made), applyErr)
	}
	if len(plan.Targets) > 0 {
		p.memory.lastTargetWrite = time.Now()
	}
	p.recordChanges(made, reason)
	if reason == report.DriftRepaired {
		p.tellOthersOfRepair(ctx, made)
	}

	if outcome, _ := plan.Outcome(); plan.Existing == nil && outcome.LoadBalancer != "" {
		p.memory.id = outcome.LoadBalancer
		p.memory.label = ""
	}

	status := statusOf(plan, applyErr)
	if mayBeUnlisted {
		status.absent = false
	}
	switch {
	case plan.Adopting:
		// The targets come with the next plan, and to add them is no repair.
		p.memory.matched = requestDigest{}
	case p.isSettled(status):
		p.memory.matched = request
	case len(plan.Changes()) == 0:
		// Nothing was written, so it matches what it matched before.
	case status.Err != nil && request == p.memory.matched:
		// A repair failed. The next try is a repair too.
	default:
		p.memory.matched = requestDigest{}
	}
	p.rememberSelection(plan, status)
	result := resultOf(plan)
	result.TargetsUnapplied = plan.TargetsUnapplied()
	return status, result
}

// isSettled reports whether the load balancer is as the Service asks, with no step left.
func (p *pass) isSettled(status Status) bool {
	return status.Err == nil && !status.Pending && status.replacement == nil && !p.memory.targets.Replacing()
}

// rememberSelection notes which targets a whole plan was made for.
func (p *pass) rememberSelection(plan *ServicePlan, status Status) {
	if !plan.hasSelection() {
		return
	}
	p.memory.selection = &selectionDigest{
		targets:      plan.Selection.digest,
		networkNeeds: plan.Selection.networkNeeds,
		podZones:     podZonesOf(plan.Spec.Pods),
		reachedZones: status.zones,
	}
}

// resultOf says what is left to wait for after a whole plan.
func resultOf(plan *ServicePlan) Result {
	result := Result{AskedCloud: plan.Found != nil}
	outcome, hasOutcome := plan.Outcome()
	if hasOutcome && plan.Err == nil {
		result.Pending = outcome.Pending
	}
	if plan.Replacement != nil {
		result.NextStep = plan.Replacement.NextStep
	}
	if plan.hasSelection() {
		result.Draining = leavingTargetsNeedMore(plan.Spec)
	}
	if hasOutcome || plan.foundNothing() || cloud.IsRefusal(plan.Err) {
		result.TargetsKnown = true
		result.TargetPoll = targetPoll(plan.targets, plan.Selection)
	}
	return result
}
