// Package nlb plans network load balancers, their listeners and target groups, and changes their targets.
package nlb

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

// planner plans one NLB.
type planner struct {
	*plan.Builder
	client *elbv2.Client
	access *access.Planner
	place  *subnets.Placement

	// listeners and attributes are the load balancer's, as found.
	listeners  []elbv2types.Listener
	attributes tags.Set
	// ownGroups are the Service's target groups, used or not.
	ownGroups []*model.TargetGroup
	// inherited has the ARNs of the target groups that hold a previous owner's targets.
	inherited sets.Set[string]
	// draining are the own groups that a listener has left, and that may still get new connections.
	draining []*model.TargetGroup
	ports    []*port
	// forwards holds the target group behind each listener, as of the changes made so far.
	forwards map[int32]*model.TargetGroup
}

// Plan opens the new path before it closes the old. What an IAM policy or a quota may refuse comes after what traffic
// depends on.
func Plan(ctx context.Context, b *plan.Builder, groups *access.Planner, place *subnets.Placement) error {
	if b.Live != nil && len(b.Live.Groups) == 0 && b.Spec.TargetNetwork != "" {
		return cloud.Refuse(cloud.NeedsReplacement,
			"the load balancer was made without a security group and cannot get one, "+
				"which mooring.dev/target-network needs; %s", cloud.ReplacementAdvice)
	}
	p := &planner{Builder: b, client: b.Writer.API.ELBv2, access: groups, place: place}
	err := api.Together(
		func() error { return p.readListeners(ctx) },
		func() (err error) {
			p.attributes, err = p.readAttributes(ctx)
			return err
		},
	)
	if err != nil {
		return err
	}
	if err := p.choosePorts(ctx); err != nil {
		return err
	}
	if err := p.planPath(ctx); err != nil {
		return err
	}
	if err := p.planSettings(ctx); err != nil {
		return err
	}
	p.planUnusedTargetGroups()
	groups.PlanUnusedGroups()
	parts, err := p.keptParts(ctx)
	if err != nil {
		return err
	}
	b.PlanTags(parts, groups.OwnGroup())
	return nil
}

// planPath plans all that traffic passes through, and then removes the node rules that it no longer does.
func (p *planner) planPath(ctx context.Context) error {
	if err := p.access.PlanGroups(ctx, p.place.ServesIPv6); err != nil {
		return err
	}
	if err := p.planNodeRules(ctx); err != nil {
		return err
	}
	if p.Live == nil {
		p.planCreate()
	} else {
		PlanAttach(p.Builder, p.access)
	}
	if p.addsIPv6() {
		p.place.PlanMove(p.setSubnets)
		if !p.Live.DualStack() {
			p.planAddressType()
		}
		p.planSourceNAT()
	}
	p.planPrivateLinkRules()
	p.planListeners()
	p.planFirstTargets()
	return p.access.PlanOldRules(ctx)
}

// planSettings plans what the listeners work without.
func (p *planner) planSettings(ctx context.Context) error {
	if err := p.planAttributes(ctx); err != nil {
		return err
	}
	if err := p.planListenerExtras(ctx); err != nil {
		return err
	}
	if err := p.planCapacity(ctx); err != nil {
		return err
	}
	if !p.addsIPv6() {
		p.place.PlanMove(p.setSubnets)
		p.planSourceNAT()
	}
	return nil
}

func (p *planner) arn() *string { return aws.String(string(p.Current.ID)) }

func (p *planner) planCreate() {
	input := &elbv2.CreateLoadBalancerInput{
		Name:           &p.Want.Name,
		Type:           elbv2types.LoadBalancerTypeEnumNetwork,
		Scheme:         elbv2types.LoadBalancerSchemeEnumInternetFacing,
		IpAddressType:  p.addressType(),
		SubnetMappings: p.place.Mappings(),
	}
	if p.Want.Internal {
		input.Scheme = elbv2types.LoadBalancerSchemeEnumInternal
	}
	if p.needsSourceNAT() {
		input.EnablePrefixForIpv6SourceNat = sourceNATOn
	}
	exposure := model.Exposure(p.Want.Internal)
	description := fmt.Sprintf("%s, %s, in %s", exposure, p.addressType(), plan.Join(p.place.Next.IDs()))
	p.Create(description, func(ctx context.Context) (*snapshot.LoadBalancer, error) {
		input.SecurityGroups = p.access.GroupIDs()
		input.Tags = p.NewLoadBalancerTags().ForELBv2()
		return p.createLoadBalancer(ctx, input)
	})
}

func (p *planner) createLoadBalancer(
	ctx context.Context, input *elbv2.CreateLoadBalancerInput,
) (*snapshot.LoadBalancer, error) {
	out, err := p.client.CreateLoadBalancer(ctx, input)
	if len(input.SecurityGroups) > 0 && refusalSays(err, "security groups are not supported") {
		p.Writer.Unsupported.Set(plan.NLBSecurityGroups, true)
		return nil, cloud.Errorf(cloud.Pending,
			"this region has no %s; the next attempt does without", plan.NLBSecurityGroups)
	}
	if err != nil {
		return nil, err
	}
	if len(out.LoadBalancers) != 1 {
		return nil, cloud.Errorf(cloud.Unknown, "AWS answered with %d load balancers", len(out.LoadBalancers))
	}
	return snapshot.FromV2(out.LoadBalancers[0]), nil
}

// refusalSays is for the refusals to which AWS gives no error code of their own.
func refusalSays(err error, text string) bool {
	return cloud.KindOf(err) == cloud.Invalid && strings.Contains(strings.ToLower(err.Error()), text)
}
