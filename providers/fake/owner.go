package fake

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

func (b *backend) PlanOwner(ctx context.Context, change cloud.OwnerChange) (*cloud.Plan, error) {
	state, err := b.read(ctx, DescribeBalancer)
	if err != nil {
		return nil, err
	}
	p := newPlanner(&b.client, state, desired{Spec: cloud.Spec{Cluster: change.Cluster}}, change.LoadBalancer.ID)
	if p.balancer == nil && change.Release {
		return p.plan, nil
	} else if p.balancer == nil {
		return nil, missing(change.LoadBalancer.ID)
	}
	old := p.balancer.OwnerTags
	tags := serviceTags(change.Cluster, change.Service, old.Generation)
	tags.Released = change.Release
	if !old.equal(tags) {
		if err := change.Confirm(p.balancer.owner()); err != nil {
			return nil, err
		}
	}
	if change.Detach {
		p.planDetach()
	}
	if old.equal(tags) {
		return p.plan, nil
	}
	p.editBalancer(cloud.Change{
		Action: cloud.Tag, Subject: fmt.Sprintf("load balancer %s and its parts", p.balancer.ID),
		New: lo.Ternary(change.Release, "released", "owned by Service "+change.Service.String()),
	}, SetMarks, func(s *State, b *LoadBalancer) error {
		b.DisownedBy = lo.Ternary(change.Disowned, old.ServiceUID, "")
		if !change.Release {
			b.Origin = lo.Ternary(change.Origin == cloud.Made, "", change.Origin)
		}
		if change.Spec != nil {
			markInherited(s.poolsOf(b), parse(*change.Spec))
		}
		return s.setOwnerTags(b, old, tags)
	})
	return p.plan, nil
}

// markInherited records which pools hold only the last owner's targets. Once the owner
// tags are written, nothing else tells them from a pool that a node port edit has left.
func markInherited(pools []*Pool, owner desired) {
	for _, pool := range pools {
		if !pool.OwnerTags.model().Names(owner.Service) {
			pool.Inherited = len(pool.Targets) > 0 && !owner.wants(pool)
		}
	}
}

// planDetach empties the load balancer's own pools, and takes it out of the cluster's common group.
func (p *planner) planDetach() {
	for _, pool := range p.state.poolsOf(p.balancer) {
		if ids := texts(pool.Targets); len(ids) > 0 && pool.OwnerTags.equal(p.balancer.OwnerTags) {
			change := cloud.Change{Action: cloud.Update, Subject: "targets of " + pool.Name, Old: cloud.Summarize(ids)}
			p.editPool(change, SetTargets, &pool.ID, func(_ *State, pool *Pool) {
				pool.deregister(pool.refs())
			})
		}
	}
	if common := p.commonGroup(); common != nil && slices.Contains(p.balancer.Groups, common.ID) {
		change := cloud.Change{Action: cloud.Update, Subject: p.of("security groups"), Old: common.Name}
		p.editBalancer(change, UpdateBalancer, func(_ *State, b *LoadBalancer) error {
			b.Groups = lo.Without(b.Groups, common.ID)
			return nil
		})
	}
}
