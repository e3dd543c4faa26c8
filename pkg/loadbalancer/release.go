package loadbalancer

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

// Owned lists what the cloud's owner tags give to the Service.
func (p *Planner) Owned(ctx context.Context, service *corev1.Service) ([]cloud.Resource, error) {
	scope, err := p.scopeOf(ctx, service)
	if err != nil {
		return nil, err
	}
	listing, err := p.Backend.ListResources(ctx, scope)
	whyNotOwned := p.ownedBy(*scope.Service)
	var owned []cloud.Resource
	for _, resource := range listing.Resources {
		if whyNotOwned(resource) == "" {
			owned = append(owned, resource)
		}
	}
	return cleanup.Sorted(owned), err
}

func (p *Planner) ownedBy(owner cloud.Service) cleanup.Rule {
	isOwn := func(resource cloud.Resource) bool {
		if p.Settings.ServicesOnly && resource.OfOlderController() {
			return false
		}
		return !resource.Common && resource.Names(owner)
	}
	return cleanup.ForCluster(p.Cluster.ID).Only(isOwn, "not this Service's")
}

func isLoadBalancer(resource cloud.Resource) bool { return resource.Kind == cloud.KindLoadBalancer }

func isNotLoadBalancer(resource cloud.Resource) bool { return !isLoadBalancer(resource) }

// PlanRelease lists the changes that release the Service's load balancers. With detach they
// also lose their targets.
func (p *Planner) PlanRelease(ctx context.Context, service *corev1.Service, detach bool) ([]cloud.Change, error) {
	owned, err := p.Owned(ctx, service)
	if err != nil {
		return nil, err
	}
	var changes []cloud.Change
	for _, resource := range owned {
		if !isLoadBalancer(resource) {
			continue
		}
		plan, err := reconcile.Release(ctx, p.Backend, cloud.OwnerChange{
			Cluster:      p.Cluster,
			LoadBalancer: resource,
			Service:      cloud.Service{Namespace: service.Namespace},
			Detach:       detach,
			Disowned:     !detach,
		})
		if err != nil {
			return nil, err
		}
		changes = append(changes, plan.Changes...)
	}
	return changes, nil
}

func (p *pass) release(ctx context.Context, detach bool) error {
	// A load balancer that listings do not show yet would miss its release, and a target
	// that they do not show would stay registered.
	current := lo.Latest(p.currentAt(), p.memory.lastTargetWrite.Add(p.readLag))
	if err := loop.Sleep(ctx, time.Until(current)); err != nil {
		return err
	}
	changes, err := p.PlanRelease(ctx, p.service, detach)
	if err != nil {
		return err
	}
	return p.applyChanges(ctx, changes, report.Released)
}

// disown releases the load balancer, and leaves it and the Service's address as they are.
func (p *pass) disown(ctx context.Context) error {
	if err := p.guard.Allow(ctx); err != nil {
		return err
	}
	return p.release(ctx, false)
}
