package loadbalancer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

// inUseLimit is how long a resource may stay in use before an Event says so.
const inUseLimit = 10 * time.Second

// Delete deletes, or releases, all that the cloud's tags give to the Service, and then what
// no other Service needs. The result's Err is nil only when nothing is left.
func (r *Reconciler) Delete(ctx context.Context, memory Memory, service *corev1.Service, nodes []*corev1.Node) Result {
	ctx, cancel := context.WithTimeout(ctx, loop.Timeout)
	defer cancel()
	p := r.newPass(memory, service, nodes)
	p.memory.Status = Status{}
	p.memory.selection = nil
	p.memory.matched = requestDigest{}
	p.memory.targets.Forget()
	return p.finish(Result{Err: p.deleteAll(ctx), AskedCloud: true})
}

// deleteAll also removes what a controller that Mooring replaces still has on the Service.
func (p *pass) deleteAll(ctx context.Context) error {
	steps, err := p.stepsBeforeDeletion(ctx, p.service)
	if err != nil {
		return err
	}
	// The other controller would undo a release. Otherwise the bindings go last, so that a
	// load balancer which is protected from deletion goes on serving.
	if Retains(p.service.Annotations) {
		if err := p.applyChanges(ctx, steps.Bindings, report.Changed); err != nil {
			return err
		}
		steps.Bindings = nil
	}
	if err := p.deleteFromCloud(ctx); err != nil {
		return err
	}
	return p.applyChanges(ctx, slices.Concat(steps.Bindings, steps.Finalizer), report.Changed)
}

func (p *pass) deleteFromCloud(ctx context.Context) error {
	if err := p.guard.Confirm(ctx); err != nil {
		return p.unlessNeverServed(ctx, err)
	}
	left, err := p.findLeftBehind(ctx, p.service, p.memory.id)
	if err != nil {
		return err
	}
	for _, warning := range left.warnings {
		p.events.Record(p.service, corev1.EventTypeWarning, warning)
	}
	if err := p.applyChanges(ctx, left.tag, report.Changed); err != nil {
		return err
	}

	scope, err := p.scopeOf(ctx, p.service)
	if err != nil {
		return err
	}
	engine := cleanup.Engine{Backend: p.Backend, Scope: scope, Rule: p.ownedBy(*scope.Service)}
	if keep, detach := p.keepsLoadBalancer(p.service); keep {
		if err := p.release(ctx, detach); err != nil {
			return err
		}
		engine.Rule = engine.Rule.Only(isNotLoadBalancer, "not released yet")
	}
	engine.Settled = p.listedAt()

	listing, deletedLoadBalancer, err := p.deleteOwned(ctx, engine)
	if err != nil {
		return err
	}
	if left.found != nil && !deletedLoadBalancer {
		if err := p.confirmGone(ctx, left.found.ID); err != nil {
			return err
		}
	}
	return p.deleteCommon(ctx, engine, listing)
}

// keepsLoadBalancer reports whether the load balancer outlives the Service, and if so whether
// it is to lose its targets. A disowned one goes on serving as it is.
func (p *Planner) keepsLoadBalancer(service *corev1.Service) (keep, detach bool) {
	if p.ManagedBy(service) == cloud.Disowned {
		return true, false
	}
	return Retains(service.Annotations), true
}

// deleteOwned runs the engine until nothing of the Service's is left. It returns the last listing.
func (p *pass) deleteOwned(
	ctx context.Context, engine cleanup.Engine,
) (listing []cloud.Resource, deletedLoadBalancer bool, err error) {
	protected := false
	engine.Progress = func(resource cloud.Resource, err error) {
		if !isLoadBalancer(resource) {
			return
		}
		if err == nil {
			deletedLoadBalancer = true
		}
		protected = cloud.Explain(err).Reason == report.DeletionBlocked
	}
	listing, err = runEngine(ctx, engine)
	if protected && p.liftProtection(ctx) {
		listing, err = runEngine(ctx, engine)
	}
	if err != nil {
		return nil, false, err
	}

	whyNotOwned := p.ownedBy(Identify(p.service))
	for _, kept := range cleanup.Decide(listing, engine.Rule).Keep {
		if whyNotOwned(kept.Resource) == "" {
			return nil, false, fmt.Errorf("%s %s is %s", kept.Kind.Noun(), kept.Label(), kept.Reason)
		}
	}
	return listing, deletedLoadBalancer, nil
}

// confirmGone asks by ID for a load balancer that was there a moment ago. Its absence from a
// listing is no proof.
func (p *pass) confirmGone(ctx context.Context, id cloud.ResourceID) error {
	left, err := p.findLeftBehind(ctx, p.service, id)
	if err != nil || left.found == nil {
		return err
	}
	return cloud.Errorf(cloud.Pending, "load balancer %s still exists, though the cloud's list lacks it",
		left.found.Label())
}

// liftProtection applies the Service's settings once more, since its owner may have turned
// deletion protection off there. It reports whether that changed anything.
func (p *pass) liftProtection(ctx context.Context) bool {
	// The framework passes no Nodes to a deletion. Listing from a cache cannot fail.
	nodes, _ := p.Nodes.List(labels.Everything())
	plan := p.PlanService(ctx, withoutReplace(p.service), nodes, PlanOptions{known: p.memory.id})
	if plan.Err != nil || !plan.Serves() || len(plan.Settings) == 0 {
		return false
	}
	return p.applyChanges(ctx, plan.Settings, report.Changed) == nil
}

// runEngine gives up on resources that stay in use, so that the Service can be told of them.
func runEngine(ctx context.Context, engine cleanup.Engine) ([]cloud.Resource, error) {
	engine.GiveUp = lo.Latest(time.Now(), engine.Settled).Add(inUseLimit)
	return engine.Run(ctx)
}

// unlessNeverServed lets a Service go from a cluster that has no confirmed identity, if
// nothing suggests that it ever had a load balancer. Otherwise it returns the refusal.
func (p *pass) unlessNeverServed(ctx context.Context, refusal error) error {
	if p.guard.Pinned() || !cloud.IsRefusal(refusal) {
		return refusal
	}
	if len(Published(p.service)) > 0 && p.ManagedBy(p.service) != cloud.Elsewhere {
		return refusal
	}
	owned, err := p.Owned(ctx, p.service)
	if err != nil || len(owned) == 0 {
		return err
	}
	return refusal
}

// planDelete lists what deleteFromCloud would do to the Service's own resources.
func (p *Planner) planDelete(ctx context.Context, service *corev1.Service) (cloud.Plan, error) {
	keep, detach := p.keepsLoadBalancer(service)
	if keep {
		changes, err := p.PlanRelease(ctx, service, detach)
		if err != nil || len(changes) > 0 {
			return cloud.Plan{Changes: changes}, err
		}
	}
	owned, err := p.Owned(ctx, service)
	if err != nil {
		return cloud.Plan{}, err
	}
	var plan cloud.Plan
	if !slices.ContainsFunc(owned, isLoadBalancer) {
		left, err := p.findLeftBehind(ctx, service, "")
		if err != nil {
			return plan, err
		}
		plan.Changes = left.tag
		plan.Warnings = left.warnings
		if left.found != nil && !keep {
			owned = append(owned, *left.found)
		}
	}
	for _, resource := range owned {
		plan.Add(cloud.Change{Action: cloud.Delete, Subject: resource.Describe()})
	}
	return plan, nil
}
