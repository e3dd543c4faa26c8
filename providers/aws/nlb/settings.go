package nlb

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

func (p *planner) readAttributes(ctx context.Context) (tags.Set, error) {
	found := tags.Set{model.AttributeCrossZone: "false", model.AttributeLogs: "false"}
	if p.Live == nil {
		return found, nil
	}
	input := &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: p.arn()}
	out, err := p.client.DescribeLoadBalancerAttributes(ctx, input)
	if err != nil {
		return nil, err
	}
	for _, attribute := range out.Attributes {
		found[aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
	}
	return found, nil
}

// planAttributes leaves alone those that no annotation sets.
func (p *planner) planAttributes(ctx context.Context) error {
	p.referToLogBucket(p.attributes)
	want := tags.Set(p.Want.Attributes)
	staysOn, err := p.keepsCrossZone(ctx)
	if err != nil {
		return err
	}
	if staysOn {
		want = want.With(tags.Set{model.AttributeCrossZone: "true"})
	}
	p.planAttributeChanges(p.attributes, want)
	return nil
}

func (p *planner) keepsCrossZone(ctx context.Context) (bool, error) {
	isOn := p.attributes[model.AttributeCrossZone] == "true"
	// The previous owner's targets may be in fewer zones than the load balancer.
	if isOn && slices.ContainsFunc(p.ports, p.leavesInheritedGroup) {
		p.Poll()
		return true, nil
	}
	turnsOff := isOn && p.Want.Attributes[model.AttributeCrossZone] == "false"
	return p.KeepsCrossZone(ctx, turnsOff, func() []cloud.TargetPool {
		return PoolsOf(p.Builder, p.Snapshot.UsedBy(p.Live))
	})
}

func (p *planner) planAttributeChanges(found, want tags.Set) {
	old, changed := tags.Differing(found, want)
	if len(changed) == 0 {
		return
	}
	p.Add(cloud.Update, "attributes of "+p.Want.Name, old.String(), changed.String(), func(ctx context.Context) error {
		input := &elbv2.ModifyLoadBalancerAttributesInput{LoadBalancerArn: p.arn()}
		for _, key := range changed.Keys() {
			attribute := elbv2types.LoadBalancerAttribute{Key: &key, Value: aws.String(changed[key])}
			input.Attributes = append(input.Attributes, attribute)
		}
		_, err := p.client.ModifyLoadBalancerAttributes(ctx, input)
		return err
	})
}

func (p *planner) planCapacity(ctx context.Context) error {
	if p.Want.CapacityUnits == nil {
		return nil
	}
	want := *p.Want.CapacityUnits
	if p.Live == nil && want == 0 {
		return nil
	}
	if p.Live == nil || p.Live.State() == elbv2types.LoadBalancerStateEnumProvisioning {
		p.Poll() // AWS reserves capacity only for an active load balancer
		return nil
	}
	input := &elbv2.DescribeCapacityReservationInput{LoadBalancerArn: p.arn()}
	out, err := p.client.DescribeCapacityReservation(ctx, input)
	if err != nil {
		return err
	}
	found := aws.ToInt32(lo.FromPtr(out.MinimumLoadBalancerCapacity).CapacityUnits)
	if found == want {
		return nil
	}
	subject := "reserved capacity of " + p.Want.Name
	p.Add(cloud.Update, subject, fmt.Sprint(found), fmt.Sprint(want), func(ctx context.Context) error {
		return p.reserveCapacity(ctx, want)
	})
	return nil
}

// reserveCapacity ends the reservation if units is zero.
func (p *planner) reserveCapacity(ctx context.Context, units int32) error {
	input := &elbv2.ModifyCapacityReservationInput{LoadBalancerArn: p.arn()}
	if units == 0 {
		input.ResetCapacityReservation = aws.Bool(true)
	} else {
		input.MinimumLoadBalancerCapacity = &elbv2types.MinimumLoadBalancerCapacity{CapacityUnits: &units}
	}
	_, err := p.client.ModifyCapacityReservation(ctx, input)
	return err
}
