package digitalocean

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// PlanOwner implements cloud.LoadBalancers.
func (b *backend) PlanOwner(ctx context.Context, change cloud.OwnerChange) (*cloud.Plan, error) {
	if change.Release {
		return b.planRelease(ctx, change)
	}
	// Find has just read the tags. takeOver reads them again before it writes.
	resource := change.LoadBalancer
	id := string(resource.ID)
	tags := b.tags.rememberedFor(id)
	if owner, tagged := tags.ownerTags(); tagged {
		if err := change.Confirm(owner); err != nil {
			return nil, err
		}
	}
	plan := &cloud.Plan{}
	if len(tags.claims) == 0 {
		claim := ownerTag{
			kind:     loadBalancerClaim,
			resource: id,
			origin:   lo.Invert(origins)[change.Origin],
			cluster:  change.Cluster,
			service:  change.Service,
		}
		write := b.tags.planCreate("load balancer "+resource.Name+" as this Service's", claim)
		// A name that records the owner already keeps others away.
		if resource.Ownership(change.Cluster.ID) != cloud.Ours {
			write.Apply = func(ctx context.Context) error { return b.takeOver(ctx, claim, tags) }
		}
		plan.Add(write)
	}
	plan.Add(b.tags.planDelete(tags.releases)...)
	return plan, nil
}

// contestedError is for a claim that another owner is making at the same time.
func contestedError(id string) error {
	return cloud.Errorf(cloud.Pending, "another owner is claiming %s just now", id)
}

// takeOver claims what others may be claiming too. Tags have no compare-and-set, so it
// reads them before and after, and withdraws if it is not alone.
func (b *backend) takeOver(ctx context.Context, claim ownerTag, seen resourceTags) error {
	if _, busy := b.claiming.LoadOrStore(claim.resource, true); busy {
		return contestedError(claim.resource)
	}
	defer b.claiming.Delete(claim.resource)

	before, err := b.tags.read(ctx, claim.cluster.ID, 0)
	if err != nil {
		return err
	}
	if !slices.Equal(before[claim.resource].all(), seen.all()) {
		return contestedError(claim.resource)
	}
	// The tag may be there even if the reply was lost.
	createErr := b.tags.create(ctx, claim)
	after, err := b.tags.read(ctx, claim.cluster.ID, 0)
	if err == nil && after[claim.resource].contested() {
		return errors.Join(contestedError(claim.resource), b.tags.delete(ctx, claim))
	}
	return errors.Join(createErr, err)
}

// planRelease deletes the claim last. That is the step that takes effect.
func (b *backend) planRelease(ctx context.Context, change cloud.OwnerChange) (*cloud.Plan, error) {
	listed, err := b.loadBalancers.get(ctx, string(change.LoadBalancer.ID))
	if err != nil {
		return nil, err
	}
	tags, err := b.tags.read(ctx, change.Cluster.ID, 0)
	if err != nil {
		return nil, err
	}
	lb := withOwner(listed, tags[listed.ID], change.Cluster.ID, nil)
	if lb.unowned() && lb.Name == change.LoadBalancer.LegacyName {
		lb.owner = change.LoadBalancer.OwnerTags
	}
	plan := &cloud.Plan{}
	if lb.owner.Released {
		return plan, nil
	}
	if err := change.Confirm(lb.owner); err != nil {
		return nil, err
	}

	rename := b.planRename(lb, change.Detach)
	claims := lb.claims
	if len(rename) > 0 && len(claims) == 0 {
		// Something must show its owner between the rename and the release.
		claim := ownerTag{
			kind:     loadBalancerClaim,
			resource: lb.ID,
			origin:   made,
			cluster:  cloud.Cluster{ID: change.Cluster.ID, UID: lb.owner.ClusterUID},
			service:  lb.owner.Service,
		}
		claims = []ownerTag{claim}
		plan.Add(b.tags.planCreate("load balancer "+lb.Name+" as its Service's", claim))
	}
	if change.Detach && lb.Tag == "" && len(lb.DropletIDs) > 0 {
		plan.Add(cloud.Change{
			Action: cloud.Delete, Subject: "targets of " + lb.Name, Old: "droplets " + describeDroplets(lb.DropletIDs),
			Apply: func(ctx context.Context) error { return b.loadBalancers.removeDroplets(ctx, lb.ID, lb.DropletIDs) },
		})
	}
	plan.Add(rename...)
	plan.Add(b.planReleaseTag(lb, change)...)
	plan.Add(b.tags.planDelete(claims)...)
	plan.Add(b.tags.planDelete(lb.records)...)
	return plan, nil
}

// planReleaseTag leaves the load balancer with one release tag, the one for this change.
func (b *backend) planReleaseTag(lb *loadBalancer, change cloud.OwnerChange) []cloud.Change {
	release := ownerTag{
		kind:     releasedTag,
		resource: lb.ID,
		origin:   lb.origin(),
		cluster:  change.Cluster,
		service:  cloud.Service{Namespace: change.Service.Namespace, UID: lb.owner.Service.UID},
	}
	if change.Disowned {
		release.kind = disownedTag
	}
	written, outdated := lo.FilterReject(lb.releases, func(tag ownerTag, _ int) bool {
		return tag.String() == release.String()
	})
	changes := b.tags.planDelete(outdated)
	if len(written) == 0 {
		changes = append(changes, b.tags.planCreate("load balancer "+lb.Name+" as released", release))
	}
	return changes
}

// planRename takes away the initial name, which would give the load balancer back to the
// cluster's cleanup if someone deleted the release tag.
func (b *backend) planRename(lb *loadBalancer, detach bool) []cloud.Change {
	if _, ok := parseInitialName(lb.Name); !ok || lb.Status == statusErrored {
		return nil
	}
	request := lb.request()
	request.Name = releasedName(lb.ID)
	if detach {
		request.DropletIDs = nil
		request.Tag = ""
	}
	return []cloud.Change{{
		Action: cloud.Update, Subject: "load balancer " + lb.Name, Old: "name " + lb.Name, New: "name " + request.Name,
		Apply: func(ctx context.Context) error {
			_, err := b.loadBalancers.write(ctx, lb.ID, request)
			return err
		},
	}}
}
