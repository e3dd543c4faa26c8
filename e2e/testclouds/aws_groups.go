package testclouds

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

var _ cloudtest.GroupOwner = (*AWS)(nil)

// CreateBalancer implements cloudtest.GroupOwner. It makes an NLB or an ALB.
func (w *AWS) CreateBalancer(balancer cloudtest.OwnedBalancer) cloudtest.LoadBalancer {
	group := string(w.Plant(cloud.KindSecurityGroup, ""))
	w.admit(group, "0.0.0.0/0")
	return w.createOwnedBalancer(balancer, "SecurityGroups.member.1", group)
}

// CreateBareBalancer is CreateBalancer for an NLB without security groups.
func (w *AWS) CreateBareBalancer(balancer cloudtest.OwnedBalancer) cloudtest.LoadBalancer {
	return w.createOwnedBalancer(balancer)
}

func (w *AWS) createOwnedBalancer(balancer cloudtest.OwnedBalancer, parameters ...string) cloudtest.LoadBalancer {
	parameters = append(parameters, "Name", balancer.Name)
	if !balancer.HTTP {
		parameters = append(parameters, "Type", "network")
	}
	subnets := w.network.Public
	if balancer.Internal {
		subnets = w.network.Private
		parameters = append(parameters, "Scheme", "internal")
	}
	for i, subnet := range subnets {
		parameters = append(parameters, fmt.Sprintf("Subnets.member.%d", i+1), subnet.ID)
	}
	w.call(nlbAPI, "CreateLoadBalancer", parameters...)
	all := w.LoadBalancers()
	created := all[slices.IndexFunc(all, func(b cloudtest.LoadBalancer) bool { return b.Name == balancer.Name })]
	w.fixture(created.ID)
	return created
}

// admit gives a security group a rule for all traffic from a range or a group, unless it has one.
func (w *AWS) admit(group, source string) {
	isRule := func(rule awssim.Rule) bool { return rule.Protocol == "-1" && rule.Source == source }
	if slices.ContainsFunc(w.Account.State().SecurityGroups[group].Rules, isRule) {
		return
	}
	sourceKey := "IpPermissions.1.Groups.1.GroupId"
	if len(rangesIn([]string{source})) > 0 {
		sourceKey = "IpPermissions.1.IpRanges.1.CidrIp"
	}
	w.call(ec2API, "AuthorizeSecurityGroupIngress", "GroupId", group,
		"IpPermissions.1.IpProtocol", "-1", sourceKey, source)
	rules := w.Account.State().SecurityGroups[group].Rules
	w.fixture(cloud.ResourceID(rules[slices.IndexFunc(rules, isRule)].ID))
}

// CreateGroup implements cloudtest.GroupOwner.
func (w *AWS) CreateGroup(group cloudtest.OwnedGroup) cloud.ResourceID {
	parameters := []string{
		"Name", group.Name, "Port", "80", "VpcId", w.network.VPC.ID, "Protocol", "TCP",
		"HealthCheckIntervalSeconds", "5", "HealthCheckTimeoutSeconds", "4", "HealthyThresholdCount", "2",
	}
	if group.HTTP {
		parameters = append(parameters, "Protocol", "HTTP")
	}
	if group.ByAddress {
		parameters = append(parameters, "TargetType", "ip")
	}
	if group.CheckPort != 0 {
		parameters = append(parameters, "HealthCheckPort", strconv.Itoa(int(group.CheckPort)))
	}
	w.call(nlbAPI, "CreateTargetGroup", parameters...)
	var id cloud.ResourceID
	for arn, created := range w.Account.State().TargetGroups {
		if created.Name == group.Name {
			id = cloud.ResourceID(arn)
		}
	}
	w.fixture(id)
	if group.Grant != "" {
		w.SetGrant(id, group.Grant)
	}
	return id
}

// CallELB makes one request to the API of NLBs and ALBs, as a person would.
// The parameters are names and values in turn.
func (w *AWS) CallELB(action string, parameters ...string) { w.call(nlbAPI, action, parameters...) }

// CallEC2 is CallELB for EC2.
func (w *AWS) CallEC2(action string, parameters ...string) { w.call(ec2API, action, parameters...) }

// Forward implements cloudtest.GroupOwner.
func (w *AWS) Forward(balancer cloud.ResourceID, port int32, group cloud.ResourceID) {
	w.ForwardByWeight(balancer, port, map[cloud.ResourceID]int{group: 1})
}

// ForwardByWeight is Forward for several groups.
func (w *AWS) ForwardByWeight(balancer cloud.ResourceID, port int32, weights map[cloud.ResourceID]int) {
	state := w.Account.State()
	parameters := []string{"DefaultActions.member.1.Type", "forward"}
	protocol := ""
	n := 0
	for group, weight := range weights {
		n++
		member := fmt.Sprintf("DefaultActions.member.1.ForwardConfig.TargetGroups.member.%d.", n)
		parameters = append(parameters, member+"TargetGroupArn", string(group), member+"Weight", strconv.Itoa(weight))
		protocol = state.TargetGroups[string(group)].Protocol
	}
	for _, listener := range state.LoadBalancers[string(balancer)].Listeners {
		if listener.Port == int(port) {
			w.call(nlbAPI, "ModifyListener", append(parameters, "ListenerArn", listener.ARN)...)
			return
		}
	}
	w.call(nlbAPI, "CreateListener", append(parameters,
		"LoadBalancerArn", string(balancer), "Port", strconv.Itoa(int(port)), "Protocol", protocol)...)
}

// SetGrant implements cloudtest.GroupOwner.
func (w *AWS) SetGrant(group cloud.ResourceID, grant cloud.Grant) {
	if grant == "" {
		w.call(nlbAPI, "RemoveTags", "ResourceArns.member.1", string(group), "TagKeys.member.1", cloud.GrantTag)
		return
	}
	w.call(nlbAPI, "AddTags", "ResourceArns.member.1", string(group),
		"Tags.member.1.Key", cloud.GrantTag, "Tags.member.1.Value", string(grant))
}

// Register implements cloudtest.GroupOwner.
func (w *AWS) Register(group cloud.ResourceID, targets ...cloud.TargetRef) {
	state := w.Account.State()
	balancer := state.LoadBalancers[state.TargetGroups[string(group)].LoadBalancerARN]
	guards := newTracer(state).guards
	for _, target := range targets {
		w.call(nlbAPI, "RegisterTargets", "TargetGroupArn", string(group),
			"Targets.member.1.Id", target.ID, "Targets.member.1.Port", strconv.Itoa(int(target.Port)))
		if len(balancer.SecurityGroupIDs) > 0 && len(guards[target.ID]) > 0 {
			w.admit(guards[target.ID][0], balancer.SecurityGroupIDs[0])
		}
	}
}

// Registered implements cloudtest.GroupOwner.
func (w *AWS) Registered(group cloud.ResourceID) []cloud.TargetRef {
	var targets []cloud.TargetRef
	for _, target := range w.Account.State().TargetGroups[string(group)].Targets {
		targets = append(targets, cloud.TargetRef{ID: target.ID, Port: int32(target.Port)})
	}
	return targets
}

// DeleteGroup implements cloudtest.GroupOwner.
func (w *AWS) DeleteGroup(group cloud.ResourceID) {
	for _, balancer := range w.Account.State().LoadBalancers {
		for _, listener := range balancer.Listeners {
			if listener.TargetGroupARN == string(group) {
				w.call(nlbAPI, "DeleteListener", "ListenerArn", listener.ARN)
			}
		}
	}
	w.call(nlbAPI, "DeleteTargetGroup", "TargetGroupArn", string(group))
}

// Settings implements cloudtest.GroupOwner.
func (w *AWS) Settings() string {
	state := w.Account.State()
	var items []cloudtest.Item
	for arn, balancer := range state.LoadBalancers {
		// It starts by itself.
		balancer.State = ""
		items = append(items, w.item(cloud.KindLoadBalancer, cloud.ResourceID(arn), balancer.Name, balancer))
		for _, id := range balancer.SecurityGroupIDs {
			items = append(items, w.item(cloud.KindSecurityGroup, cloud.ResourceID(id), "", state.SecurityGroups[id]))
		}
	}
	for arn, group := range state.TargetGroups {
		group.Targets = nil
		group.Draining = nil
		items = append(items, w.item(cloud.KindTargetGroup, cloud.ResourceID(arn), group.Name, group))
	}
	return describeFixtures(items)
}

func describeFixtures(items []cloudtest.Item) string {
	items = slices.DeleteFunc(items, func(item cloudtest.Item) bool { return !item.Fixture })
	slices.SortFunc(items, func(a, b cloudtest.Item) int { return cmp.Compare(a.ID, b.ID) })
	text := ""
	for _, item := range slices.Compact(items) {
		text += item.Detail + "\n"
	}
	return text
}
