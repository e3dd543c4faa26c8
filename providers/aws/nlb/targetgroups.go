package nlb

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

// groupsInUse are the target groups that may get traffic once the plan is applied.
func (p *planner) groupsInUse() []*model.TargetGroup {
	var groups []*model.TargetGroup
	for _, port := range p.ports {
		groups = append(groups, port.want)
		if port.waits {
			groups = append(groups, port.old)
		}
	}
	return append(groups, p.draining...)
}

const readAttributesAction = "DescribeTargetGroupAttributes"

// asksForAttributes reports whether the Service's settings need attributes on the port's target group.
func (p *planner) asksForAttributes(port *port) bool {
	return len(p.Want.AskedAttributes(port.Listener, port.want.TargetGroupKey)) > 0
}

func (p *planner) readGroupAttributes(ctx context.Context, port *port) error {
	if port.found == nil {
		port.attributes = port.want.DefaultAttributes()
		return nil
	}
	// The IAM policy of cloud-provider-aws lacks this call, so it is needed only on request.
	needed := p.asksForAttributes(port)
	staysAsFound := p.Want.Keep.TargetAttributes && !p.Want.Keep.ProxyIgnored && !p.managesDNSFailover(port)
	if !needed && (staysAsFound || p.Writer.Refused.Has(readAttributesAction)) {
		return nil
	}
	found, err := p.Snapshot.TargetGroupAttributes(ctx, port.found.ARN)
	if api.Forbidden(err) && !needed {
		p.Writer.Refused.Set(readAttributesAction, true)
		return nil
	}
	if err != nil {
		return err
	}
	port.attributes = port.want.DefaultAttributes()
	maps.Copy(port.attributes, found)
	return nil
}

// wantedAttributes are those to keep up in the port's target group.
func (p *planner) wantedAttributes(port *port) (map[string]string, []cloud.Problem) {
	// Pods should be able to call an internal load balancer, which they cannot if it preserves client IPs. But one
	// without a security group needs the client's address for its source ranges.
	hidesClientIPs := port.attributes[model.AttributeClientIP] == "false"
	hairpin := p.Plan.Internal && len(p.access.GroupIDs()) > 0 && p.HasCurrentDefaults(hidesClientIPs)
	return p.Want.WantedAttributes(port.Listener, port.want.TargetGroupKey, port.attributes, hairpin)
}

// planPort plans a port's target group, and then its listener.
func (p *planner) planPort(port *port) {
	writes := p.attributeWrites(port)
	// A check of kube-proxy fails while the PROXY header is sent, so the two never overlap.
	if port.found != nil && port.attributes[model.AttributeProxy] == "true" {
		p.planGroupAttributes(port, writes.First, writes.Then)
		p.planTargetGroup(port)
	} else {
		p.planTargetGroup(port)
		p.planGroupAttributes(port, writes.First, writes.Then)
	}
	p.planListener(port)
	p.planGroupAttributes(port, writes.AfterListener)
}

func (p *planner) planTargetGroup(port *port) {
	want := port.want
	if port.found == nil {
		description := fmt.Sprintf("%s/%d by %s, checked by %s", want.Protocol, want.Port, want.TargetType, want.Check)
		p.Add(cloud.Create, "target group "+want.Name, "", description, func(ctx context.Context) error {
			return p.createTargetGroup(ctx, port)
		})
	} else if port.found.Check != want.Check {
		subject := "health check of target group " + want.Name
		p.Add(cloud.Update, subject, port.found.Check.String(), want.Check.String(), func(ctx context.Context) error {
			return p.modifyHealthCheck(ctx, port)
		})
	}
}

func matcher(check model.HealthCheck) *elbv2types.Matcher {
	if check.Codes == "" {
		return nil
	}
	return &elbv2types.Matcher{HttpCode: &check.Codes}
}

func (p *planner) modifyHealthCheck(ctx context.Context, port *port) error {
	check := port.want.Check
	_, err := p.client.ModifyTargetGroup(ctx, &elbv2.ModifyTargetGroupInput{
		TargetGroupArn:             &port.want.ARN,
		HealthCheckProtocol:        model.Protocol(check.Protocol),
		HealthCheckPort:            &check.Port,
		HealthCheckPath:            lo.EmptyableToPtr(check.Path),
		HealthCheckIntervalSeconds: &check.Interval,
		HealthCheckTimeoutSeconds:  lo.EmptyableToPtr(check.Timeout),
		HealthyThresholdCount:      &check.Healthy,
		UnhealthyThresholdCount:    &check.Unhealthy,
		Matcher:                    matcher(check),
	})
	if err == nil && p.forwards[port.Port] == port.found {
		p.forwards[port.Port] = port.want
	}
	return err
}

func (p *planner) newGroupTags(port *port) tags.Set {
	set := p.NewTagsFor(fmt.Sprintf("%s:%d", p.Spec.Service, port.Port))
	if port.want.ByAddress() {
		set[tags.PodsOf] = fmt.Sprint(port.want.PodsOf)
	}
	if p.leavesInheritedGroup(port) {
		set[tags.Replaces] = port.old.Name
	}
	if port.pausesDNSFailover {
		set[tags.DNSFailover] = "when-healthy"
	}
	return set
}

func (p *planner) createTargetGroup(ctx context.Context, port *port) error {
	want := port.want
	check := want.Check
	out, err := p.client.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
		Name:                       &want.Name,
		VpcId:                      &p.VPC,
		Port:                       &want.Port,
		Protocol:                   want.Protocol,
		TargetType:                 want.TargetType,
		IpAddressType:              elbv2types.TargetGroupIpAddressTypeEnum(want.Family),
		HealthCheckProtocol:        model.Protocol(check.Protocol),
		HealthCheckPort:            &check.Port,
		HealthCheckPath:            lo.EmptyableToPtr(check.Path),
		HealthCheckIntervalSeconds: &check.Interval,
		HealthCheckTimeoutSeconds:  &check.Timeout,
		HealthyThresholdCount:      &check.Healthy,
		UnhealthyThresholdCount:    &check.Unhealthy,
		Matcher:                    matcher(check),
		Tags:                       p.newGroupTags(port).ForELBv2(),
	})
	if err != nil {
		return err
	}
	// A group that existed is returned as if new. Its name derives from the Service's UID, but it must not be serving
	// another load balancer.
	if len(out.TargetGroups) != 1 || len(lo.Without(out.TargetGroups[0].LoadBalancerArns, *p.arn())) > 0 {
		return cloud.Errorf(cloud.Pending, "a target group of that name still serves another load balancer")
	}
	want.ARN = aws.ToString(out.TargetGroups[0].TargetGroupArn)
	p.RememberTags(want.ARN)
	return nil
}

// attributeWrites returns the changes to the attributes of the port's target group.
func (p *planner) attributeWrites(port *port) model.AttributeWrites {
	want, problems := p.wantedAttributes(port)
	p.Report(problems...)
	if port.attributes == nil {
		return model.AttributeWrites{}
	}
	p.addDNSFailover(port, want)
	_, changed := tags.Differing(port.attributes, want)
	underTLS := port.listener != nil && port.listener.Protocol == model.TLS && p.forwards[port.Port] == port.found
	return model.OrderAttributes(port.attributes, changed, underTLS)
}

// planGroupAttributes adds one call for each set that is not empty.
func (p *planner) planGroupAttributes(port *port, writes ...tags.Set) {
	for _, write := range writes {
		if len(write) == 0 {
			continue
		}
		old, _ := tags.Differing(port.attributes, write)
		change := cloud.Change{
			Action:  cloud.Update,
			Subject: "attributes of target group " + port.want.Name,
			Old:     old.String(),
			New:     write.String(),
			Apply:   func(ctx context.Context) error { return p.modifyGroupAttributes(ctx, port.want.ARN, write) },
		}
		if p.asksForAttributes(port) {
			p.Plan.Add(change)
		} else {
			p.AddIfAllowed("elasticloadbalancing:ModifyTargetGroupAttributes", change)
		}
	}
}

func (p *planner) modifyGroupAttributes(ctx context.Context, arn string, values tags.Set) error {
	input := &elbv2.ModifyTargetGroupAttributesInput{TargetGroupArn: &arn}
	for _, key := range values.Keys() {
		attribute := elbv2types.TargetGroupAttribute{Key: &key, Value: aws.String(values[key])}
		input.Attributes = append(input.Attributes, attribute)
	}
	_, err := p.client.ModifyTargetGroupAttributes(ctx, input)
	return err
}

// planUnusedTargetGroups deletes the Service's groups that get no traffic any more.
func (p *planner) planUnusedTargetGroups() {
	var inUse []string
	for _, group := range p.groupsInUse() {
		inUse = append(inUse, group.Name)
	}
	names := slices.Clone(inUse)
	for _, group := range p.ownGroups {
		if slices.Contains(inUse, group.Name) {
			continue
		}
		names = append(names, group.Name)
		p.Plan.RetiredPools = append(p.Plan.RetiredPools, cloud.PoolID(group.ARN))
		description := fmt.Sprintf("%s/%d", group.Protocol, group.Port)
		p.Add(cloud.Delete, "target group "+group.Name, description, "", func(ctx context.Context) error {
			return api.SoonFree(DeleteTargetGroup(ctx, p.client, group.ARN))
		})
	}
	p.Writer.TargetGroupNames.Set(p.Spec.Service.UID, names)
}

// DeleteTargetGroup succeeds if the group is gone afterwards.
func DeleteTargetGroup(ctx context.Context, client *elbv2.Client, arn string) error {
	_, err := client.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &arn})
	return api.IgnoreNotFound(err)
}
