package access

import (
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/subnets"
)

// PlanOwnPath lets the Nodes admit an NLB of the AWS Load Balancer Controller by rules that are Mooring's. It only
// adds. groups are the NLB's target groups.
func (p *Planner) PlanOwnPath(ctx context.Context, groups []*model.TargetGroup, reader *subnets.Reader) error {
	p.useLiveGroups()
	holdsPods := slices.ContainsFunc(groups, func(group *model.TargetGroup) bool { return group.PodsOf != 0 })
	switch {
	case p.Want.NoNodeRules:
		return nil // that controller made no rule either
	case p.config.DisableNodeRules:
		return cloud.Refuse(cloud.InvalidSetting,
			"the AWS Load Balancer Controller withdraws its node rules at the hand-over, "+
				"and aws.disableNodeRules keeps Mooring from adding its own; turn that off")
	case p.Spec.RemoveOnly:
		return cloud.Refuse(cloud.InvalidSetting,
			"the hand-over needs to know the Service's Nodes; correct its choice of Nodes")
	case holdsPods && p.Spec.Pods == nil:
		return cloud.Errorf(cloud.Pending, "the hand-over needs to know the Service's pods")
	case len(p.Live.Groups) == 0:
		all, err := reader.List(ctx, p.Spec.MaxAge, p.Live.Subnets...)
		if err != nil {
			return err
		}
		p.servesIPv6 = p.Live.DualStack()
		p.planRangeRules(groups, p.sourceRanges(), all.ByIDs(p.Live.Subnets))
	default:
		if err := p.addBackendGroup(); err != nil {
			return err
		}
		p.planAdmission()
	}
	return p.checkOwnPath()
}

// checkOwnPath refuses if a Node or pod gets no rule of Mooring's. It would lose its traffic with that controller's.
func (p *Planner) checkOwnPath() error {
	getsRule := func(node *securitygroups.Group) bool { return p.keep[node.ID] != nil }
	_, unclear := p.config.Choose(p.Snapshot.Groups, p.Spec.Cluster.ID, p.Spec.WantedTargets(), getsRule)
	if len(unclear) > 0 {
		return &cloud.Refusal{Warning: p.config.Unclear(unclear, p.Spec.Cluster.ID)}
	}
	for _, problem := range p.Plan.Problems {
		if problem.Severity == cloud.Blocking {
			return &cloud.Refusal{Warning: problem.Warning}
		}
	}
	return nil
}

// addBackendGroup keeps that controller's backend group beside Mooring's, unless the quota forbids it.
func (p *Planner) addBackendGroup() error {
	if p.admitted != nil {
		return nil
	}
	if err := p.attachBackendGroup(); err != nil {
		return err
	}
	if len(p.attached) <= maxGroups || p.LeaveLBCBackendGroup() {
		return nil
	}
	return cloud.Refuse(cloud.QuotaExceeded,
		"the load balancer has %d security groups, which is the quota, and Mooring must add one; name fewer", maxGroups)
}

// LeaveLBCBackendGroup drops that controller's shared group from the chosen ones, if Mooring's takes its place. It
// reports whether it did.
func (p *Planner) LeaveLBCBackendGroup() bool {
	if p.admitted == nil || p.Live.Kind != model.NLB {
		return false
	}
	before := len(p.attached)
	p.attached = slices.DeleteFunc(p.attached, func(ref *groupRef) bool {
		group := p.Snapshot.Groups.ByID(ref.id)
		return group != nil && group.Tags.IsLBCBackendGroup()
	})
	return len(p.attached) < before
}

// readVPCRanges follows that controller: an internal NLB without security groups admits only the VPC by default.
func (p *Planner) readVPCRanges(ctx context.Context) error {
	if !p.Want.VPCOnly || !p.hasNoGroups() || len(p.Spec.SourceRanges) > 0 {
		return nil
	}
	out, err := p.Writer.API.EC2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{p.VPC}})
	if err != nil {
		return err
	}
	p.vpcRanges = RangesOfVPC(lo.FirstOrEmpty(out.Vpcs))
	if len(p.vpcRanges) == 0 {
		return cloud.Errorf(cloud.Pending, "EC2 shows no address range of %s", p.VPC)
	}
	return nil
}

// RangesOfVPC returns its address ranges, in both families.
func RangesOfVPC(vpc ec2types.Vpc) []netip.Prefix {
	blocks := []*string{vpc.CidrBlock}
	for _, v4 := range vpc.CidrBlockAssociationSet {
		blocks = append(blocks, v4.CidrBlock)
	}
	for _, v6 := range vpc.Ipv6CidrBlockAssociationSet {
		blocks = append(blocks, v6.Ipv6CidrBlock)
	}
	var ranges []netip.Prefix
	for _, block := range blocks {
		cidr, err := netip.ParsePrefix(aws.ToString(block))
		if err == nil && !slices.Contains(ranges, cidr) {
			ranges = append(ranges, cidr)
		}
	}
	return ranges
}
