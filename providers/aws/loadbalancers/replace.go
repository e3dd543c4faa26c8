package loadbalancers

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/classic"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// This file is the provider's share of a replacement.

var _ cloud.ReplacementPlanner = (*found)(nil)

// searchPartner widens the reading if the Service may have a second load balancer. One listing can be short.
func (f *found) searchPartner(ctx context.Context, spec cloud.Spec) error {
	s := f.snapshot
	mayHavePartner := func(lb *snapshot.LoadBalancer) bool {
		// A replacement gets its record only when it is about to be published.
		isUnpublished := lb.Tags[tags.Generation] != "" && !slices.Contains(spec.Published, lb.DNS)
		return (lb.Tags[tags.Replacement] != "" || isUnpublished) && f.isOwn(lb)
	}
	if !slices.ContainsFunc(s.LoadBalancers, mayHavePartner) {
		return nil
	}
	if err := s.ReadAll(ctx, spec.MaxAge); err != nil || lo.CountBy(s.LoadBalancers, f.isOwn) > 1 {
		return err
	}
	return s.ReadAgain(ctx)
}

// PlanRecord implements cloud.ReplacementPlanner.
func (f *found) PlanRecord(spec cloud.Spec, existing cloud.Candidate, record *cloud.ReplacementRecord) []cloud.Change {
	b := f.builder(spec, &existing)
	if record == nil {
		b.Plan.Add(b.Writer.Tags.Changes(b.Live.Taggable(), nil, []string{tags.Replacement})...)
	} else {
		b.Plan.Add(b.Writer.Tags.Changes(b.Live.Taggable(), tags.Set{tags.Replacement: record.String()}, nil)...)
	}
	return b.Finish().Changes
}

// PlanOutgoing implements cloud.ReplacementPlanner.
func (f *found) PlanOutgoing(ctx context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	b := f.outgoingBuilder(spec, existing)
	b.Plan.Problems = nil
	groups, err := access.New(ctx, b, f.provider.config.Access)
	if err != nil {
		return nil, err
	}
	if err := groups.PlanNarrowing(); err != nil {
		return nil, err
	}
	if err := f.planLivePath(ctx, b, groups); err != nil {
		return nil, err
	}
	stale, err := readOutgoing(ctx, b)
	if err != nil {
		return nil, api.NotYetVisible(err)
	}
	if !stale || spec.RemoveOnly || spec.NarrowOnly {
		return b.Finish(), nil
	}

	// To move a listener takes the whole plan. It is for the ports that the load balancer has, and no others.
	spec.Ports = slices.DeleteFunc(slices.Clone(spec.Ports), func(port cloud.Port) bool {
		return !lo.HasKey(b.Plan.Handling, port.Port)
	})
	whole := f.outgoingBuilder(spec, existing)
	if len(spec.Ports) == 0 || slices.ContainsFunc(whole.Plan.Problems, isBlocking) {
		return b.Finish(), nil
	}
	err = f.planByKind(ctx, whole)
	if cloud.IsRefusal(err) || slices.ContainsFunc(whole.Plan.Problems, isBlocking) {
		return b.Finish(), nil
	}
	whole.Plan.Warnings = nil
	whole.Plan.Handling = b.Plan.Handling
	return whole.Finish(), api.NotYetVisible(err)
}

// readOutgoing sets the plan's Handling, and reports whether the load balancer uses a port that the Service has not.
func readOutgoing(ctx context.Context, b *plan.Builder) (stale bool, err error) {
	if b.Live.Kind == model.Classic {
		b.Plan.Handling = classic.LiveHandling(b)
		return classic.HasStalePorts(b), nil
	}
	b.Plan.Handling, err = nlb.LiveHandling(ctx, b)
	if err != nil {
		return false, err
	}
	return nlb.HasStalePorts(b), nlb.PlanUnprotect(ctx, b)
}

// outgoingBuilder leaves out the settings that say where a load balancer is, and what it has attached.
func (f *found) outgoingBuilder(spec cloud.Spec, existing cloud.Candidate) *plan.Builder {
	lb := f.snapshot.LoadBalancer(existing.ID)
	used := f.snapshot.UsedBy(lb)
	spec.Network = cloud.Network{}
	spec.PodTargets = slices.ContainsFunc(used, func(group *model.TargetGroup) bool { return group.PodsOf != 0 })
	if !slices.ContainsFunc(used, (*model.TargetGroup).ByAddress) {
		spec.TargetNetwork = ""
	}

	b := f.builder(spec, &existing)
	b.Outgoing = true
	want := b.Want
	want.Internal = lb.Internal
	want.IPv6 = lb.DualStack()
	want.Subnets = nil
	want.ElasticIPs = nil
	want.PrivateIPs = nil
	want.IPv6Addresses = nil
	want.SecurityGroups = nil
	want.ExtraSecurityGroups = nil
	want.Keep.Subnets = true
	want.Keep.SecurityGroups = true
	return b
}

// checkOverlap refuses a new load balancer that cannot exist beside the one that it replaces.
func (f *found) checkOverlap(ctx context.Context, b *plan.Builder, groups *access.Planner) error {
	old := f.snapshot.LoadBalancer(b.Spec.Replaces)
	if strings.EqualFold(old.Name, b.Want.Name) {
		return cloud.BothWouldNeed("the name "+old.Name, model.KeyName)
	}
	if err := checkAddresses(old, b.Want); err != nil {
		return err
	}
	if groups.SharesNodeRulesWith(old.ID) {
		return cloud.Refuse(cloud.Unsupported,
			"neither the old nor the new load balancer has Mooring's security groups, so both would need the same "+
				"node rules; let the new one have security groups, or create a new Service")
	}

	if err := f.snapshot.LookUp(ctx, []cloud.ResourceID{cloud.ResourceID(b.Want.Name)}, b.Want.Kind); err != nil {
		return err
	}
	for _, lb := range f.snapshot.LoadBalancers {
		if !strings.EqualFold(lb.Name, b.Want.Name) || (lb.Kind == model.Classic) != (b.Want.Kind == model.Classic) {
			continue
		}
		if f.isOwn(lb) {
			return cloud.Errorf(cloud.Pending, "load balancer %s exists, though the cloud's list lacks it", lb.Name)
		}
		return cloud.Refuse(cloud.NotOwner,
			"another load balancer is called %q; choose a name in annotation %s", lb.Name, model.KeyName)
	}
	return nil
}

func checkAddresses(old *snapshot.LoadBalancer, want *model.LoadBalancer) error {
	for _, zone := range old.V2.AvailabilityZones {
		for _, address := range zone.LoadBalancerAddresses {
			elastic := aws.ToString(address.AllocationId)
			private := aws.ToString(address.PrivateIPv4Address)
			ipv6 := aws.ToString(address.IPv6Address)
			switch {
			case slices.Contains(want.ElasticIPs, elastic):
				return cloud.BothWouldNeed("the Elastic IP "+elastic, model.KeyEIPs)
			case slices.Contains(want.PrivateIPs, private):
				return cloud.BothWouldNeed("the address "+private, model.KeyPrivateIPs)
			case slices.Contains(want.IPv6Addresses, model.ParseIP(ipv6)):
				return cloud.BothWouldNeed("the address "+ipv6, model.KeyIPv6Addresses)
			}
		}
	}
	return nil
}

func wantedHandling(b *plan.Builder) map[int32]cloud.Handling {
	if b.Want.Kind == model.Classic {
		return classic.WantedHandling(b)
	}
	return nlb.WantedHandling(b)
}
