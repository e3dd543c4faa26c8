package plan

import (
	"context"
	"fmt"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

func (b *Builder) hasChosenName() bool { return b.Want.Name != b.Spec.Service.LegacyName() }

func (b *Builder) kindAndName() string {
	return fmt.Sprintf("%s load balancer %s", b.Want.Kind, b.Want.Name)
}

// CheckNew makes sure that a new load balancer is no duplicate, and could be found again.
func (b *Builder) CheckNew(ctx context.Context) error {
	uid := b.Spec.Service.UID
	if earlier, found := b.Writer.creating.Get(uid); found && earlier != b.kindAndName() {
		return cloud.Errorf(cloud.Pending,
			"a load balancer was just requested under other settings, and may not be listed yet")
	}
	// The Services that AWS has refused keep asking. The others need not make security groups only to be refused too.
	refusedByAWS, _ := b.Writer.overQuota.Get(uid)
	quotaErr, full := b.Writer.full.Get(b.Want.Kind)
	if full && !refusedByAWS {
		b.Writer.overQuota.Set(uid, false)
		return quotaErr
	}
	if !b.hasChosenName() && !b.Want.Pods {
		return nil
	}
	// Only tags can tie a chosen name to the Service, or a target group to pods, so they must be readable.
	if _, err := b.Writer.Tags.Read(ctx, tags.Classic, []string{b.Want.Name}); err != nil {
		return fmt.Errorf("use annotation %s, mooring.dev/replace, pods as targets or servicesOnly: %w",
			model.KeyName, err)
	}
	return nil
}

// Create adds the call that makes the load balancer.
func (b *Builder) Create(description string, call func(context.Context) (*snapshot.LoadBalancer, error)) {
	b.Add(cloud.Create, b.kindAndName(), "", description, func(ctx context.Context) error {
		b.Writer.overQuota.Delete(b.Spec.Service.UID)
		made, err := call(ctx)
		b.recordCreate(err)
		if err != nil {
			return err
		}
		if b.hasChosenName() {
			if err := b.confirmOwn(ctx, made); err != nil {
				return err
			}
		}
		b.Current = made
		b.RememberTags(string(made.ID))
		return nil
	})
}

// recordCreate remembers what the answer to a create shows, for CheckNew.
func (b *Builder) recordCreate(err error) {
	uid := b.Spec.Service.UID
	if err == nil {
		b.Writer.full.Delete(b.Want.Kind)
	}
	if api.HasCode(err, "TooManyLoadBalancers") {
		b.Writer.full.Set(b.Want.Kind, err)
		b.Writer.overQuota.Set(uid, true)
	}
	mayExist := err == nil || cloud.KindOf(err) == cloud.Unknown
	if mayExist {
		b.Writer.creating.Set(uid, b.kindAndName())
	}
}

// confirmOwn is needed because AWS, asked for a name that exists with the same settings, returns that load balancer,
// whoever made it.
func (b *Builder) confirmOwn(ctx context.Context, made *snapshot.LoadBalancer) error {
	found, err := b.Writer.Snapshots.ReadTags(ctx, made.Taggable())
	if err != nil {
		return err
	}
	if found == nil {
		return cloud.Errorf(cloud.Pending, "its tags cannot be read yet")
	}
	if !b.Snapshot.IsServices(found.OwnerTags(b.Spec.Cluster.ID)) {
		return cloud.Refuse(cloud.NotOwner,
			"someone else has just made a load balancer called %q; choose another name in annotation %s",
			made.Name, model.KeyName)
	}
	return nil
}

// OverQuota reports whether the quota has kept the Service from getting a load balancer, so that none can exist.
func (w *Writer) OverQuota(service cloud.UID) bool { return w.overQuota.Has(service) }

// Full reports whether the quota on that kind of load balancer has just been reached.
func (w *Writer) Full(kind model.Kind) bool { return w.full.Has(kind) }
