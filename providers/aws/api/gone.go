package api

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/smithy-go/middleware"

	"mooring.dev/mooring/cloud"
)

// reportGone turns a denial into "not found" if the write's subject does not exist. What is gone has no tags, so a
// policy that is scoped by tags denies the second deletion, as after a lost reply.
func (c *Clients) reportGone(stack *middleware.Stack) error {
	handle := func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		out, meta, err := next.HandleInitialize(ctx, in)
		if Forbidden(err) {
			if readErr := c.readSubject(ctx, in.Parameters); cloud.KindOf(readErr) == cloud.NotFound {
				err = readErr
			}
		}
		return out, meta, err
	}
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("MooringGone", handle), middleware.Before)
}

// readSubject covers the writes whose callers act on "not found".
func (c *Clients) readSubject(ctx context.Context, input any) error {
	switch in := input.(type) {
	case *elbv2.DeleteLoadBalancerInput:
		return c.readELBv2(ctx, *in.LoadBalancerArn)
	case *elbv2.DeleteListenerInput:
		return c.readELBv2(ctx, *in.ListenerArn)
	case *elbv2.DeleteTargetGroupInput:
		return c.readELBv2(ctx, *in.TargetGroupArn)
	case *elbv2.RegisterTargetsInput:
		return c.readELBv2(ctx, *in.TargetGroupArn)
	case *elbv2.DeregisterTargetsInput:
		return c.readELBv2(ctx, *in.TargetGroupArn)
	case *elbv2.AddTagsInput:
		return c.readELBv2(ctx, in.ResourceArns...)
	case *elb.DeleteLoadBalancerInput:
		return c.readClassic(ctx, *in.LoadBalancerName)
	case *elb.RegisterInstancesWithLoadBalancerInput:
		return c.readClassic(ctx, *in.LoadBalancerName)
	case *elb.DeregisterInstancesFromLoadBalancerInput:
		return c.readClassic(ctx, *in.LoadBalancerName)
	case *ec2.DeleteSecurityGroupInput:
		return c.readGroup(ctx, *in.GroupId)
	case *ec2.AuthorizeSecurityGroupIngressInput:
		return c.readGroup(ctx, *in.GroupId)
	case *ec2.RevokeSecurityGroupIngressInput:
		return c.readGroup(ctx, *in.GroupId)
	case *ec2.CreateTagsInput:
		if IsID("sg", in.Resources[0]) {
			return c.readGroup(ctx, in.Resources[0])
		}
	}
	return nil
}

func (c *Clients) readELBv2(ctx context.Context, arns ...string) error {
	return ErrorOf(c.ELBv2.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: arns}))
}

func (c *Clients) readClassic(ctx context.Context, name string) error {
	return ErrorOf(c.Classic.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: []string{name}}))
}

func (c *Clients) readGroup(ctx context.Context, id string) error {
	return ErrorOf(c.EC2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{GroupIds: []string{id}}))
}
