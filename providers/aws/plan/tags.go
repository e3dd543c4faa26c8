package plan

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// EC2TagActions are the permissions that tags on security groups need.
const EC2TagActions = "ec2:CreateTags and ec2:DeleteTags"

// fewClassicTags is the limit that the SDK documents for a classic load balancer. AWS's guide says 50.
const fewClassicTags = 10

// NewTags are those of a new part.
func (b *Builder) NewTags() tags.Set { return b.OwnerTags.WithExtras(b.Want.Tags) }

// NewTagsFor adds the AWS Load Balancer Controller's tags if the Service is of its kind, so that it can take the
// resource back. The argument is the value of tags.LBCResource.
func (b *Builder) NewTagsFor(resource string) tags.Set {
	if b.Snapshot.LBCStack == nil {
		return b.NewTags()
	}
	return b.NewTags().With(b.Snapshot.LBCStack).With(tags.Set{tags.LBCResource: resource})
}

// NewLoadBalancerTags are those of a new load balancer.
func (b *Builder) NewLoadBalancerTags() tags.Set {
	set := b.NewTagsFor(tags.LBCLoadBalancer).With(b.managesTags())
	set[tags.Defaults] = tags.CurrentDefaults
	return set
}

// HasCurrentDefaults reports whether the load balancer is new, or was made with the present defaults. Where its tags
// cannot be read, the answer is the one that leaves it as it is.
func (b *Builder) HasCurrentDefaults(looksSo bool) bool {
	return b.Live == nil || b.Live.Tags[tags.Defaults] != "" || b.Live.Tags == nil && looksSo
}

// RememberTags records that a resource has the additional tags.
func (b *Builder) RememberTags(id string) { b.Writer.writtenTags.Set(id, b.Want.Tags) }

// Fitting returns the wanted tags. If a classic load balancer has exactly ten, or AWS has refused more, it leaves out
// the owner tags that it can do without, so that the additional ones fit.
func (b *Builder) Fitting(res tags.Resource, want tags.Set) tags.Set {
	takesFew := b.Writer.Unsupported.Has(ManyClassicTags) || len(res.Tags) == fewClassicTags
	if res.API != tags.Classic || !takesFew {
		return want
	}
	// These go in order, until the rest fits. A tag that is there already stays.
	spare := [][]string{{tags.Defaults}, {tags.ExtraKeys}, {tags.ClusterUID}}
	if !b.hasChosenName() && !b.Adopting {
		spare = append(spare, []string{tags.Owner, tags.Origin})
	}
	for _, keys := range spare {
		if len(res.Tags.With(b.Want.Tags).With(want)) > fewClassicTags {
			want = lo.OmitByKeys(want, lo.Without(keys, res.Tags.Keys()...))
		}
	}
	return want
}

// WriteFitting makes a write with all the wanted tags, and again with fewer if a classic load balancer refuses them.
func (b *Builder) WriteFitting(res tags.Resource, want tags.Set, write func(tags.Set) error) error {
	tried := b.Fitting(res, want)
	err := write(tried)
	if res.API != tags.Classic || !api.HasCode(err, "TooManyTags") {
		return err
	}
	b.Writer.Unsupported.Set(ManyClassicTags, true)
	if fewer := b.Fitting(res, want); len(fewer) < len(tried) {
		return write(fewer)
	}
	return err
}

// tagChanges lists the writes that give the resource the wanted tags.
func (b *Builder) tagChanges(res tags.Resource, want tags.Set, remove []string) []cloud.Change {
	changes := b.Writer.Tags.Changes(res, b.Fitting(res, want), remove)
	if res.API != tags.Classic || len(changes) == 0 {
		return changes
	}
	// The write that adds tags is the last.
	if last := &changes[len(changes)-1]; last.New != "" {
		last.Apply = func(ctx context.Context) error {
			add := func(fitting tags.Set) error { return b.Writer.Tags.Add(ctx, res, fitting) }
			return b.WriteFitting(res, want, add)
		}
	}
	return changes
}

// OwnerTagChanges lists the writes that make the load balancer and its parts the Service's. A released part belongs
// to whoever has its load balancer, so in an adoption that is tagged first. A part without owner tags belongs only to
// a load balancer without them, so in a takeover that is tagged last. Listeners come before all: no later plan reads
// their tags, and IAM goes by those.
func (b *Builder) OwnerTagChanges(listeners ...tags.Resource) (changes []cloud.Change) {
	for _, res := range slices.Concat(slices.DeleteFunc(listeners, b.needsNoOwnerTags), b.lackingOwnerTags()) {
		want := b.OwnerTags
		// One write makes the group the Service's, and records that its targets are not.
		if group := b.Snapshot.TargetGroup(res.ID); res.API == tags.ELBv2 && group != nil && b.Inherited(group) {
			want = want.With(tags.Set{tags.Inherited: "true"})
		}
		changes = append(changes, b.tagChanges(res, want, res.Tags.FormerClusters(b.Spec.Cluster.ID))...)
	}
	return changes
}

func (b *Builder) lackingOwnerTags() []tags.Resource {
	if b.Live == nil {
		return nil
	}
	var parts []tags.Resource
	for _, group := range b.Snapshot.OwnTargetGroups(b.Live, b.Live.Name) {
		if slices.Contains(group.LoadBalancers, b.Live.ID) {
			parts = append(parts, b.Snapshot.Taggable(group))
		}
	}
	for _, group := range b.Snapshot.OwnGroups(b.Live.Kind, b.Live.Name) {
		if group.Tags.OwnerTags(b.Spec.Cluster.ID).Released || group.Tags.MadeByLBC() {
			parts = append(parts, group.Taggable())
		}
	}
	if b.Adopting {
		parts = slices.Insert(parts, 0, b.Live.Taggable())
	} else {
		parts = append(parts, b.Live.Taggable())
	}
	return slices.DeleteFunc(parts, b.needsNoOwnerTags)
}

// needsNoOwnerTags is also true of a resource whose tags cannot be read.
func (b *Builder) needsNoOwnerTags(res tags.Resource) bool {
	return res.Tags == nil || res.Tags[tags.Owner] == b.OwnerTags[tags.Owner]
}

// PlanTags keeps up the tags of the load balancer, the given parts and its own security group, which may be nil. It
// goes after all that traffic depends on, since IAM may forbid it.
func (b *Builder) PlanTags(parts []tags.Resource, ownGroup *securitygroups.Group) {
	if b.Live != nil {
		parts = append(parts, b.Live.Taggable())
	}
	// The group goes last. Where ELB tags cannot be read, its tags show that the others have been written.
	if ownGroup != nil {
		parts = append(parts, ownGroup.Taggable())
	}
	gettingOwner := sets.New[string]()
	for _, res := range b.lackingOwnerTags() {
		gettingOwner.Insert(res.ID)
	}
	for _, res := range parts {
		if res.Tags == nil {
			b.planUnreadableTags(res, ownGroup)
		} else {
			b.planTagsOf(res, gettingOwner.Has(res.ID))
		}
	}
}

// planTagsOf plans one resource's tags. gettingOwner means that OwnerTagChanges writes some of them before.
func (b *Builder) planTagsOf(res tags.Resource, gettingOwner bool) {
	want := b.NewTags()
	if b.Live != nil && res.ID == string(b.Live.ID) {
		want = want.With(b.managesTags())
	}
	remove := res.Tags.FormerClusters(b.Spec.Cluster.ID)
	if gettingOwner {
		res.Tags = lo.OmitByKeys(res.Tags, remove).With(b.Fitting(res, b.OwnerTags))
		remove = nil
	}
	if !b.Want.TagsUnreadable {
		remove = append(remove, res.Tags.StaleExtras(want)...)
	} else if res.Tags[tags.ExtraKeys] != "" {
		// The annotation was read only in part, so the record of its keys stays as it is.
		delete(want, tags.ExtraKeys)
	}
	changes := b.tagChanges(res, want, remove)
	if res.API == tags.EC2 {
		b.AddIfAllowed(EC2TagActions, changes...)
	} else {
		b.Plan.Add(changes...)
	}
}

// planUnreadableTags adds the additional tags where IAM forbids reading tags, unless the security group or this
// process's memory shows that they are there.
func (b *Builder) planUnreadableTags(res tags.Resource, ownGroup *securitygroups.Group) {
	if b.Snapshot.TagsDenied == nil {
		return // too new to be read
	}
	written, remembered := b.Writer.writtenTags.Get(res.ID)
	res.Tags = written
	if ownGroup != nil {
		res.Tags = ownGroup.Tags.With(written)
	} else if b.Want.Keep.Tags && (!remembered || maps.Equal(written, b.Want.Tags)) {
		b.RememberTags(res.ID)
		return
	}
	for _, change := range b.Writer.Tags.Changes(res, b.Want.Tags, nil) {
		after(&change, func() { b.RememberTags(res.ID) })
		b.Plan.Add(change)
	}
}
