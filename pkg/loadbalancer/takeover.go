package loadbalancer

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/lbc"
)

// leftBehind is a load balancer that a listing by owner tags did not give to a Service.
type leftBehind struct {
	// found is the load balancer, if it is the Service's all the same.
	found *cloud.Resource
	// tag are the changes that give it its owner tags, if it lacks them.
	tag      []cloud.Change
	warnings []cloud.Warning
}

// findLeftBehind searches for the Service's load balancer as a sync would. Deletion goes by
// owner tags in a listing, but a listing can come back short, and an older controller's
// load balancer may have no tags until its first sync.
func (p *Planner) findLeftBehind(
	ctx context.Context, service *corev1.Service, known cloud.ResourceID,
) (leftBehind, error) {
	// The AWS Load Balancer Controller adds its finalizer before it creates, and may never write the status.
	mayHaveOne := len(Published(service)) > 0 || known != "" || lbc.HasFinalizer(service)
	if !mayHaveOne || p.ManagedBy(service) != cloud.Managed {
		return leftBehind{}, nil
	}
	request := p.Read(service)
	instances, err := p.Resolver.NodeInstances(ctx)
	if err != nil {
		return leftBehind{}, err
	}
	p.selectNodes(&request, instances, leavingNodes{}, nil)
	spec := request.Spec
	spec.Known = known
	found, err := p.Backend.Find(ctx, spec)
	if cloud.KindOf(err) == cloud.Invalid {
		return leftBehind{}, nil
	}
	if err != nil {
		return leftBehind{}, err
	}

	choice := reconcile.Choose(spec, found.Candidates(), p.grants(spec))
	if !p.isDeletable(choice) {
		return leftBehind{warnings: p.warnOfUnproven(spec, found.Candidates())}, nil
	}
	existing := choice.Existing
	left := leftBehind{found: &existing.Resource}
	if existing.Ownership(p.Cluster.ID) == cloud.Ours && !existing.NeedsOwnerTags {
		return left, nil
	}
	plan, err := p.Backend.PlanOwner(ctx, cloud.OwnerChange{
		Cluster:      p.Cluster,
		LoadBalancer: existing.Resource,
		Service:      spec.Service,
		Origin:       existing.Origin,
		Spec:         &spec,
	})
	if err != nil {
		return leftBehind{}, err
	}
	left.tag = plan.Changes
	return left, nil
}

// isDeletable reports whether the chosen load balancer goes with the Service. One that the
// Service had only asked to adopt does not.
func (p *Planner) isDeletable(choice reconcile.Choice) bool {
	if choice.Existing == nil {
		return false
	}
	ownership := choice.Existing.Ownership(p.Cluster.ID)
	return ownership == cloud.Ours || ownership == cloud.Unowned && !choice.Adopting
}

// warnOfUnproven names the load balancers without an owner that may have been the Service's.
func (p *Planner) warnOfUnproven(spec cloud.Spec, candidates []cloud.Candidate) []cloud.Warning {
	var warnings []cloud.Warning
	for _, candidate := range candidates {
		published := slices.ContainsFunc(candidate.Addresses, func(address string) bool {
			return slices.Contains(spec.Published, address)
		})
		// An attached Service has the address of a load balancer that is known to be someone else's.
		published = published && !spec.WasAttached
		related := published || candidate.Requested || candidate.Conflicts
		if related && candidate.Ownership(p.Cluster.ID) == cloud.Unowned {
			warnings = append(warnings, cloud.Warnf(cloud.NotOwner,
				"load balancer %s (%s) is left in place, since nothing proves that it was this Service's; "+
					"if it was, delete it by hand", candidate.Label(), candidate.ID))
		}
	}
	return warnings
}
