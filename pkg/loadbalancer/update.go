package loadbalancer

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

const (
	// startupAge lets all Services share the listings in which they first find their load
	// balancers after a start.
	startupAge = time.Minute
	// ownerAge is how old a listing may be and still prove whose a load balancer is.
	ownerAge = 2 * time.Second
)

// UpdateTargets is the short path: it reads and writes the target pools, and nothing else.
// If the Service selects the same targets as before, it makes no call. If the change bears
// on more than the pools, it leaves the work to a sync, and says so in NeedsSync.
func (r *Reconciler) UpdateTargets(
	ctx context.Context, memory Memory, service *corev1.Service, nodes []*corev1.Node,
) Result {
	ctx, cancel := context.WithTimeout(ctx, loop.Timeout)
	defer cancel()
	p := r.newPass(memory, service, nodes)

	if r.ManagedBy(service) != cloud.Managed {
		return p.finish(Result{})
	}
	if !r.guard.Pinned() || cloud.Explain(memory.Status.Err).Reason == report.IdentityUnconfirmed {
		return p.finish(Result{NeedsSync: "a new Node may confirm the cluster's identity"})
	}

	result := p.updateTargets(ctx)
	if errors.Is(result.Err, reconcile.ErrNotOwned) || cloud.KindOf(result.Err) == cloud.NotFound {
		return p.finish(Result{NeedsSync: "the load balancer has been released or deleted"})
	}
	if result.NeedsSync == "" {
		p.memory.Status.TargetsErr = result.Err
	}
	return p.finish(result)
}

const groupsUnlisted = "the status does not list all of the Service's target groups yet"

func (p *pass) updateTargets(ctx context.Context) Result {
	if !p.memory.joiningSince.IsZero() {
		return Result{NeedsSync: groupsUnlisted}
	}
	if !p.memory.HasPools() && !p.memory.Status.Known && len(Published(p.service)) > 0 {
		return p.findAndUpdateTargets(ctx)
	}
	request := p.Read(p.service)
	selection, err := p.selectFrom(ctx, p.service, &request, p.nodes, p.memory.targets)
	if err != nil {
		return Result{Err: err}
	}
	if reason := p.whySelectionNeedsSync(selection, request); reason != "" {
		return Result{NeedsSync: reason}
	}
	if !p.memory.HasPools() {
		// The Service has no load balancer, and these targets will not get it one.
		return Result{}
	}
	return p.updatePools(ctx, request.Spec, selection)
}

// updatePools plans the remembered pools, and checks their owner before it writes.
func (p *pass) updatePools(ctx context.Context, spec cloud.Spec, selection Selection) Result {
	changes, err := p.memory.targets.Plan(ctx, p.loadBalancerName(), spec, selection.all, selection.pods.unwanted)
	if err != nil {
		p.memory.matched = requestDigest{}
		return Result{Err: err}
	}
	return p.applyTargets(ctx, changes, spec, selection)
}

// findAndUpdateTargets is for a load balancer that this process has yet to read.
func (p *pass) findAndUpdateTargets(ctx context.Context) Result {
	options := PlanOptions{TargetsOnly: true, MaxAge: startupAge, targets: p.memory.targets}
	plan := p.PlanService(ctx, p.service, p.nodes, options)
	p.rememberLoadBalancer(plan)
	if plan.Err != nil {
		return Result{Err: plan.Err}
	}
	if !plan.Serves() && !plan.IsAttached() || plan.Serves() && plan.Existing.NeedsOwnerTags {
		return Result{NeedsSync: "the load balancer is missing, or lacks its owner tags"}
	}
	if p.joinDelay(plan) > 0 {
		return Result{NeedsSync: groupsUnlisted}
	}
	// The first drift check may be some time away. Until then, a change that needs new rules
	// must still be seen.
	p.rememberSelection(plan, Status{})
	if len(plan.Targets) > 0 && plan.listingAge > ownerAge {
		return p.updatePools(ctx, plan.Spec, plan.Selection)
	}
	return p.applyTargets(ctx, plan.Targets, plan.Spec, plan.Selection)
}

func (p *pass) applyTargets(ctx context.Context, changes []cloud.Change, spec cloud.Spec, selection Selection) Result {
	made, err := (&cloud.Plan{Changes: changes}).Apply(ctx)
	p.recordChanges(made, report.Changed)

	targets := p.memory.targets
	p.memory.Status.targets = targetStatusOf(targets, spec, selection)
	if err != nil || targets.Replacing() {
		p.memory.matched = requestDigest{}
	} else {
		p.memory.matched.targets = selection.digest
	}
	return Result{
		Err:            err,
		TargetsKnown:   true,
		TargetsChanged: len(made) > 0,
		TargetPoll:     targetPoll(targets, selection),
	}
}

// targetPoll returns how soon the pools or the pods' addresses should be read again, or zero.
func targetPoll(targets *reconcile.Targets, selection Selection) time.Duration {
	forHealth := targets.NextPoll()
	forAddresses := selection.pods.nextPoll
	if forHealth == 0 || forAddresses == 0 {
		return max(forHealth, forAddresses)
	}
	return min(forHealth, forAddresses)
}

// whySelectionNeedsSync says why a change of Nodes or pods bears on more than the pools, or
// returns "".
func (p *pass) whySelectionNeedsSync(selection Selection, request ParsedService) string {
	planned := p.memory.selection
	if planned == nil {
		return ""
	}
	lastErr := p.memory.Status.Err

	if lacksTargets(lastErr) || lacksTargets(request.Refusal) {
		refusalChanged := (request.Refusal == nil) != (lastErr == nil)
		if selection.digest != planned.targets || refusalChanged && p.memory.HasPools() {
			return "the Service was refused for want of targets, or now is"
		}
		return ""
	}

	if !p.memory.HasPools() && lastErr != nil && cloud.KindOf(lastErr) != cloud.Invalid {
		// Other zones or security groups do not help with a quota or a permission.
		return ""
	}
	if selection.networkNeeds != planned.networkNeeds {
		return "the targets have other zones, security groups or ports"
	}
	if planned.podsMoved(podZonesOf(request.Spec.Pods)) {
		return "the pods are in other zones"
	}
	return ""
}

func lacksTargets(err error) bool { return cloud.Explain(err).Reason == cloud.NoTargets }

func (p *pass) loadBalancerName() string {
	if p.memory.label == "" {
		return "the load balancer of " + Identify(p.service).String()
	}
	return p.memory.label
}
