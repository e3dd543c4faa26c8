package loadbalancers

import (
	"context"
	"fmt"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/classic"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// PlanOwner implements cloud.LoadBalancers.
func (p *Provider) PlanOwner(ctx context.Context, change cloud.OwnerChange) (*cloud.Plan, error) {
	planOwner := p.planClaim
	if change.Release {
		planOwner = p.planRelease
	}
	b, err := planOwner(ctx, change)
	if err != nil {
		return nil, api.NotYetVisible(err)
	}
	b.Plan.Problems = nil
	return b.Finish(), nil
}

// planClaim adopts a load balancer, or takes it over.
func (p *Provider) planClaim(ctx context.Context, change cloud.OwnerChange) (*plan.Builder, error) {
	var spec cloud.Spec
	if change.Spec != nil {
		spec = *change.Spec
	}
	spec.Cluster = change.Cluster
	spec.Service = change.Service
	f, err := p.read(ctx, spec, func(s *snapshot.Snapshot) error {
		return s.LookUp(ctx, []cloud.ResourceID{change.LoadBalancer.ID}, model.Classic)
	})
	if err != nil {
		return nil, err
	}
	lb := f.snapshot.LoadBalancer(change.LoadBalancer.ID)
	if lb == nil {
		return nil, change.Outdated()
	}
	if err := change.Confirm(f.snapshot.OwnerOf(lb)); err != nil {
		return nil, err
	}
	if err := f.snapshot.LookUpGroups(ctx, lb.Groups); err != nil {
		return nil, err
	}
	if err := f.readParts(ctx, spec, lb); err != nil {
		return nil, err
	}

	b := f.builder(spec, &cloud.Candidate{Resource: change.LoadBalancer, Origin: change.Origin})
	groups, err := access.New(ctx, b, p.config.Access)
	if err != nil {
		return nil, err
	}
	groups.PlanRuleRecords()
	var listeners []tags.Resource
	if b.Adopting && lb.Kind == model.NLB {
		if listeners, err = nlb.ListenerTags(ctx, b); err != nil {
			return nil, err
		}
	}
	b.Plan.Add(b.OwnerTagChanges(listeners...)...)
	return b, nil
}

// planRelease sets a load balancer free. It plans nothing for one that is gone, or released already.
func (p *Provider) planRelease(ctx context.Context, change cloud.OwnerChange) (*plan.Builder, error) {
	s, lb, err := p.readForRelease(ctx, change)
	if err != nil {
		return nil, err
	}
	b := &plan.Builder{Writer: p.writer, Plan: &cloud.Plan{}, Snapshot: s}
	b.Spec.Cluster = change.Cluster
	b.Spec.Service = change.LoadBalancer.Service
	if lb == nil || s.OwnerOf(lb).Released {
		return b, nil
	}
	if err := change.Confirm(s.OwnerOf(lb)); err != nil {
		return nil, err
	}
	b.Live = lb
	b.Current = lb
	b.Want = &model.LoadBalancer{Kind: lb.Kind, Name: lb.Name}

	targetGroups, groups := partsOf(s, lb)
	if change.Detach {
		if err := p.planDetach(ctx, b, targetGroups, groups); err != nil {
			return nil, err
		}
	} else if len(groups) == 0 && cloud.IsLegacyName(lb.Name) {
		b.Plan.Warn(cloud.AccessDenied, "only its tags show the release, so a controller that may not call "+
			"elasticloadbalancing:DescribeTags still takes it for its Service's; "+
			"stop that controller, or grant it the action")
	}
	return b, p.planReleaseTags(ctx, b, change, targetGroups, groups)
}

// readForRelease reads the load balancer and its parts afresh. The load balancer is nil if it is gone.
func (p *Provider) readForRelease(
	ctx context.Context, change cloud.OwnerChange,
) (*snapshot.Snapshot, *snapshot.LoadBalancer, error) {
	var service *cloud.Service
	if change.LoadBalancer.Service.UID != "" {
		service = &change.LoadBalancer.Service
	}
	s := p.writer.Snapshots.New(change.Cluster.ID, service)
	if err := s.LookUp(ctx, []cloud.ResourceID{change.LoadBalancer.ID}, model.Classic); err != nil {
		return nil, nil, err
	}
	lb := s.LoadBalancer(change.LoadBalancer.ID)
	if lb == nil {
		return s, nil, nil
	}
	// A release that cannot be read back would not keep the load balancer from deletion.
	if s.TagsDenied != nil {
		return nil, nil, fmt.Errorf("release load balancer %q: %w", lb.Name, s.TagsDenied)
	}
	groups, err := p.writer.Groups.Describe(ctx)
	if err != nil {
		return nil, nil, err
	}
	s.Groups = groups
	if err := s.LookUpGroups(ctx, lb.Groups); err != nil {
		return nil, nil, err
	}
	if err := s.LookUpTargetGroupsOf(ctx, lb); err != nil {
		return nil, nil, err
	}
	if lb.Kind == model.NLB {
		if err := nlb.LookUpGroupsInUse(ctx, s, lb); err != nil {
			return nil, nil, err
		}
	}
	return s, lb, s.ReadTargetGroupTags(ctx, s.UsedBy(lb))
}

// partsOf returns the load balancer's target groups and security groups that have its owner.
func partsOf(s *snapshot.Snapshot, lb *snapshot.LoadBalancer) ([]*model.TargetGroup, securitygroups.Groups) {
	owner := s.OwnerOf(lb)
	var targetGroups []*model.TargetGroup
	for _, group := range s.UsedBy(lb) {
		if snapshot.SameOwner(s.OwnerOfTargetGroup(group), owner) {
			targetGroups = append(targetGroups, group)
		}
	}
	var groups securitygroups.Groups
	for _, group := range s.Groups.ByIDs(lb.Groups) {
		if snapshot.SameOwner(s.OwnerOfGroup(group), owner) {
			groups = append(groups, group)
		}
	}
	return targetGroups, groups
}

// planReleaseTags tags the load balancer last: until then it is still the Service's, and so are its parts.
func (p *Provider) planReleaseTags(
	ctx context.Context, b *plan.Builder, change cloud.OwnerChange,
	targetGroups []*model.TargetGroup, groups securitygroups.Groups,
) error {
	var resources []tags.Resource
	for _, group := range targetGroups {
		resources = append(resources, b.Snapshot.Taggable(group))
	}
	for _, group := range groups {
		resources = append(resources, group.Taggable())
	}
	if b.Live.Kind == model.NLB {
		listeners, err := nlb.ListenerTags(ctx, b)
		if err != nil {
			return err
		}
		resources = append(resources, listeners...)
	}
	resources = append(resources, b.Live.Taggable())

	released := tags.ForRelease(change.Cluster.ID, change.Service.Namespace)
	if b.Snapshot.IsTakenOver(b.Live) {
		released[tags.Origin] = tags.OriginCloudProviderAWS
	}
	for _, resource := range resources {
		b.Plan.Add(p.writer.Tags.Changes(resource, released, nil)...)
	}
	return nil
}

// planDetach cuts every way from the load balancer to the cluster's Nodes.
func (p *Provider) planDetach(
	ctx context.Context, b *plan.Builder, targetGroups []*model.TargetGroup, groups securitygroups.Groups,
) error {
	pools := nlb.PoolsOf(b, targetGroups)
	if b.Live.Kind == model.Classic {
		pools = classic.Pools(b)
	}
	for _, pool := range pools {
		targets, err := allTargetsOf(ctx, pool)
		if err != nil {
			return err
		}
		if len(targets) > 0 {
			b.Add(cloud.Update, "targets of "+pool.Info().Name, cloud.Summarize(plan.TargetIDs(targets)), "",
				func(ctx context.Context) error { return pool.Remove(ctx, targets) })
		}
	}
	if b.Live.Kind == model.NLB {
		nlb.PlanLeaveBackendGroup(b)
	}
	return access.PlanNoRules(ctx, b, p.config.Access, groups)
}

// allTargetsOf leaves out those that drain. It goes by two listings, because no later plan would find what one missed.
func allTargetsOf(ctx context.Context, pool cloud.TargetPool) ([]cloud.TargetRef, error) {
	var targets []cloud.TargetRef
	for range 2 {
		registered, err := pool.List(ctx)
		if err != nil {
			return nil, err
		}
		for _, target := range registered {
			if target.Health != cloud.Draining {
				targets = append(targets, target.TargetRef)
			}
		}
	}
	return lo.Uniq(targets), nil
}
