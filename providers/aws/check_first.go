package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/iampolicy"
)

const (
	linkedRole    = "service-linked role"
	linkedRoleFix = "allow " + iampolicy.CreateLinkedRole + ", as the policy from `mooring iam-policy` does, or run " +
		"`aws iam create-service-linked-role --aws-service-name elasticloadbalancing.amazonaws.com`"

	readAccount  = "ec2:DescribeAccountAttributes"
	readGateways = "ec2:DescribeInternetGateways"
	readVPCs     = "ec2:DescribeVpcs"
)

// firstBalancerReads are made by AWS with the caller's permissions, until it has a role of its own.
var firstBalancerReads = []string{readAccount, readGateways, readVPCs}

// checkFirstBalancer tests what an account's first load balancer needs beyond any other.
func (b *backend) checkFirstBalancer(ctx context.Context, answers simulation) []cloud.Finding {
	role := passed(linkedRole, "%s exists", iampolicy.LinkedRole)
	lacking := "an account's first load balancer cannot be made"
	switch {
	case answers.hasLinkedRole, !answers.lacksLinkedRole && b.hasAnyBalancer(ctx):
		// The role does these reads now, but Mooring makes one of them too.
		return []cloud.Finding{role, b.vpcProbe(ctx, "an internal NLB without security groups may be refused").run()}
	case answers.allows(iampolicy.CreateLinkedRole):
		role = passed(linkedRole, "AWS may create %s with the first load balancer", iampolicy.LinkedRole)
	case !answers.denies(iampolicy.CreateLinkedRole):
		role = untested(linkedRole, "allow iam:GetRole and iam:SimulatePrincipalPolicy, or try a Service",
			"a first load balancer needs %s, or the permission %s", iampolicy.LinkedRole, iampolicy.CreateLinkedRole)
	case answers.lacksLinkedRole:
		role = cloud.Finding{
			Subject: linkedRole, Verdict: cloud.Failed, Fix: linkedRoleFix,
			Detail: iampolicy.LinkedRole + " does not exist and may not be created, so no load balancer can be made",
		}
	default:
		role = cloud.Finding{
			Subject: linkedRole, Verdict: cloud.Doubted, Fix: linkedRoleFix,
			Detail: iampolicy.LinkedRole + " may not be created, so no load balancer can be made unless it exists",
		}
	}
	if answers.lacksLinkedRole {
		lacking = "" // the next load balancer is the first, so a denial is a fault
	}
	return append([]cloud.Finding{role}, runProbes([]probe{
		{readAccount, lacking, func() error {
			return api.ErrorOf(b.clients.EC2.DescribeAccountAttributes(ctx, &ec2.DescribeAccountAttributesInput{}))
		}},
		{readGateways, lacking, func() error {
			return api.ErrorOf(b.clients.EC2.DescribeInternetGateways(ctx,
				&ec2.DescribeInternetGatewaysInput{MaxResults: aws.Int32(5)}))
		}},
		b.vpcProbe(ctx, lacking),
	})...)
}

func (b *backend) vpcProbe(ctx context.Context, lacking string) probe {
	return probe{readVPCs, lacking, func() error {
		return api.ErrorOf(b.clients.EC2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{MaxResults: aws.Int32(5)}))
	}}
}

// hasAnyBalancer shows that the role exists, to a caller who may not ask IAM.
func (b *backend) hasAnyBalancer(ctx context.Context) bool {
	one := aws.Int32(1)
	v2, err := b.clients.ELBv2.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{PageSize: one})
	if err == nil && len(v2.LoadBalancers) > 0 {
		return true
	}
	classic, err := b.clients.Classic.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{PageSize: one})
	return err == nil && len(classic.LoadBalancerDescriptions) > 0
}
