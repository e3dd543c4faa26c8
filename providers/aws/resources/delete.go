package resources

import (
	"context"
	"fmt"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// DeleteResource makes one attempt. Already gone is success.
func (c *Client) DeleteResource(ctx context.Context, resource cloud.Resource) (err error) {
	defer c.snapshots.Invalidate()
	if resource.IsOfAttachment() {
		return c.attach.Delete(ctx, resource)
	}
	switch id := string(resource.ID); resource.Kind {
	case cloud.KindLoadBalancer:
		err = c.deleteLoadBalancer(ctx, resource.ID)
	case cloud.KindTargetGroup:
		err = nlb.DeleteTargetGroup(ctx, c.api.ELBv2, id)
	case cloud.KindSecurityGroup:
		if err = c.groups.Delete(ctx, id); cloud.KindOf(err) == cloud.InUse {
			return fmt.Errorf("%w; a network interface still has the group, or another group's rule names it", err)
		}
	case cloud.KindRule:
		group, rule, err := securitygroups.ParseRuleID(resource.ID)
		if err != nil {
			return err
		}
		return c.groups.RevokeNodeRules(ctx, group, securitygroups.Rules{rule: ""})
	case cloud.KindRoute:
		err = c.router.DeleteResource(ctx, resource.ID)
	case cloud.KindTag:
		holder, key, _ := strings.Cut(id, "/")
		if !strings.HasPrefix(key, tags.MooringPrefix) {
			return cloud.Errorf(cloud.Invalid, "%q is not one of Mooring's tags", id)
		}
		err = c.tags.Erase(ctx, holder, key)
	default:
		return cloud.Errorf(cloud.Invalid, "no cloud controller makes %s on AWS", resource.Kind)
	}
	return api.IgnoreNotFound(err)
}

func (c *Client) deleteLoadBalancer(ctx context.Context, id cloud.ResourceID) (err error) {
	changes, _ := c.untagged.Get(id)
	for _, change := range changes {
		// A part that is gone, or may not be tagged, must not keep the load balancer.
		err := change.Apply(ctx)
		if kind := cloud.KindOf(err); err != nil && !api.Forbidden(err) && kind != cloud.NotFound &&
			kind != cloud.Pending && kind != cloud.Quota {
			return fmt.Errorf("write the %s: %w", change.Subject, err)
		}
	}
	c.untagged.Delete(id)
	if snapshot.IsARN(id) {
		_, err = c.api.ELBv2.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: new(string(id))})
	} else {
		_, err = c.api.Classic.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: new(string(id))})
	}
	if api.HasCode(err, "OperationNotPermitted") {
		return cloud.Refuse(deletionBlocked,
			"the load balancer has deletion protection, which Mooring never lifts by itself; "+
				"turn it off in AWS or, unless the Service names target groups, set %s=false in annotation %s",
			model.AttributeDeletionProtection, model.KeyAttributes)
	}
	if api.HasCode(err, "ResourceInUse") {
		return cloud.Refuse(deletionBlocked,
			"a VPC endpoint service or an API Gateway VPC link uses the load balancer, and Mooring changes neither; "+
				"find it with `aws ec2 describe-vpc-endpoint-service-configurations` or `aws apigateway "+
				"get-vpc-links`, and delete it or give it another load balancer")
	}
	return err
}

const deletionBlocked cloud.Reason = "DeletionBlocked"
