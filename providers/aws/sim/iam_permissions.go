package sim

import (
	"maps"
	"slices"
	"strings"
)

// This file says which permissions a call needs. It follows the Service Authorization Reference, and the pages of
// EC2 and Elastic Load Balancing on tagging at creation. A resource that does not exist has no tags and no VPC, so a
// policy with conditions on those denies the call before it can answer "not found".

const (
	elbServiceName = "elasticloadbalancing.amazonaws.com"
	linkedRoleName = "AWSServiceRoleForElasticLoadBalancing"
	linkedRolePath = "/aws-service-role/" + elbServiceName + "/"
)

// ec2Resources holds the parameters that name an action's resources. Other actions have only the resource "*".
var ec2Resources = map[string][]string{
	"AuthorizeSecurityGroupIngress":   {"GroupId"},
	"CreateRoute":                     {"RouteTableId"},
	"CreateSecurityGroup":             {"VpcId"},
	"CreateTags":                      {"ResourceId"},
	"DeleteEgressOnlyInternetGateway": {"EgressOnlyInternetGatewayId"},
	"DeleteInternetGateway":           {"InternetGatewayId"},
	"DeleteLaunchTemplate":            {"LaunchTemplateId"},
	"DeleteNatGateway":                {"NatGatewayId"},
	"DeleteNetworkInterface":          {"NetworkInterfaceId"},
	"DeleteRoute":                     {"RouteTableId"},
	"DeleteRouteTable":                {"RouteTableId"},
	"DeleteSecurityGroup":             {"GroupId"},
	"DeleteSnapshot":                  {"SnapshotId"},
	"DeleteSubnet":                    {"SubnetId"},
	"DeleteTags":                      {"ResourceId"},
	"DeleteVolume":                    {"VolumeId"},
	"DeleteVpc":                       {"VpcId"},
	"DeleteVpcEndpoints":              {"VpcEndpointId"},
	"DescribeInstanceAttribute":       {"InstanceId"},
	"DetachInternetGateway":           {"InternetGatewayId", "VpcId"},
	"GetSecurityGroupsForVpc":         {"VpcId"},
	"ModifyInstanceAttribute":         {"InstanceId", "GroupId"},
	"ModifyNetworkInterfaceAttribute": {"NetworkInterfaceId", "SecurityGroupId"},
	"ReleaseAddress":                  {"AllocationId"},
	"ReplaceRoute":                    {"RouteTableId"},
	"RevokeSecurityGroupEgress":       {"GroupId"},
	"RevokeSecurityGroupIngress":      {"GroupId"},
	"TerminateInstances":              {"InstanceId"},

	"UpdateSecurityGroupRuleDescriptionsIngress": {"GroupId"},
}

// oneOrList reads a parameter that is one value in some actions, and a list in others.
func (p *param) oneOrList(name string) []string { return append(some(p.text(name)), p.texts(name)...) }

// permissions returns all that IAM must allow for the call.
func (q *request) permissions(call Call) []permission {
	// IAM knows of what reads do not show yet.
	seer := &request{Account: q.Account, service: q.service, in: q.in, omniscient: true}
	var needed []permission
	switch call.Service {
	case EC2:
		needed = seer.permissionsOfEC2(call.Action)
	case ELB, ELBv2:
		needed = seer.permissionsOfELB(call.Action)
	}
	for _, action := range call.IAMActions {
		if !slices.ContainsFunc(needed, func(p permission) bool { return p.action == action }) {
			needed = append(needed, seer.otherPermission(action))
		}
	}
	for _, p := range needed {
		p.context.add("aws:RequestedRegion", q.region)
	}
	return needed
}

func newPermission(action, resource string) permission {
	return permission{action: action, resource: resource, context: requestContext{}}
}

// otherPermission is for an action that names no resource, or that AWS asks for on the caller's behalf.
func (q *request) otherPermission(action string) permission {
	switch action {
	case "ec2:GetSecurityGroupsForVpc":
		return q.onEC2(action, q.vpcOfBalancerCall())
	case "iam:CreateServiceLinkedRole":
		p := newPermission(action, q.linkedRoleARN())
		p.context.add("iam:AWSServiceName", elbServiceName)
		return p
	case "sts:AssumeRole":
		return newPermission(action, q.in.text("RoleArn"))
	case "iam:SimulatePrincipalPolicy":
		return newPermission(action, q.in.text("PolicySourceArn"))
	}
	return newPermission(action, "*")
}

func (a *Account) linkedRoleARN() string {
	return "arn:aws:iam::" + a.id + ":role" + linkedRolePath + linkedRoleName
}

// firstBalancerActions returns what AWS asks of the caller for an account's first load balancer.
func (o *Options) firstBalancerActions(call Call) []string {
	if !o.NoServiceLinkedRole || call.Action != "CreateLoadBalancer" {
		return nil
	}
	return []string{"iam:CreateServiceLinkedRole", "ec2:DescribeAccountAttributes", "ec2:DescribeInternetGateways"}
}

func (q *request) vpcOfBalancerCall() string {
	if lb := q.balancers.get(q.in.text("LoadBalancerArn")); lb != nil {
		return lb.VPCID
	}
	ids := q.in.texts("Subnets")
	for _, mapping := range q.in.list("SubnetMappings") {
		ids = append(ids, mapping.text("SubnetId"))
	}
	for _, id := range ids {
		if subnet := q.subnets.get(id); subnet != nil {
			return subnet.VPCID
		}
	}
	return "vpc-unknown"
}

// withRequestTags adds the tags that a call sets or removes.
func (p permission) withRequestTags(tags []*param) permission {
	for _, tag := range tags {
		p.context.add("aws:TagKeys", tag.text("Key"))
		if tag.has("Value") || strings.HasSuffix(p.action, ":CreateTags") || strings.HasSuffix(p.action, ":AddTags") {
			p.context.add("aws:RequestTag/"+tag.text("Key"), tag.text("Value"))
		}
	}
	return p
}

// addResourceTags adds the tags that lookUp finds, if the resource exists.
func (p permission) addResourceTags(lookUp func() *Tags) {
	var tags Tags
	if catch(func() { tags = *lookUp() }) != nil {
		return
	}
	service, _, _ := strings.Cut(p.action, ":")
	for key, value := range tags {
		p.context.add("aws:ResourceTag/"+key, value)
		p.context.add(service+":ResourceTag/"+key, value)
	}
}

func (q *request) permissionsOfEC2(name string) []permission {
	action := "ec2:" + name
	var needed []permission
	for _, parameter := range ec2Resources[name] {
		for _, id := range q.in.oneOrList(parameter) {
			needed = append(needed, q.onEC2(action, id).withRequestTags(q.in.list("Tag")))
		}
	}
	if strings.HasPrefix(name, "Modify") && len(needed) > 0 {
		q.addAttributes(needed[0])
	}
	specifications := q.in.list("TagSpecification")
	if name == "CreateSecurityGroup" && specifications == nil {
		needed = append(needed, newPermission(action, q.arn("ec2", "security-group/*")))
	}
	for _, specification := range specifications {
		made := q.arn("ec2", specification.text("ResourceType")+"/*")
		tags := specification.list("Tag")
		tagging := newPermission("ec2:CreateTags", made).withRequestTags(tags)
		tagging.context.add("ec2:CreateAction", name)
		needed = append(needed, newPermission(action, made).withRequestTags(tags), tagging)
	}
	return needed
}

// addAttributes adds the attributes that a Modify call sets.
func (q *request) addAttributes(p permission) {
	for _, name := range slices.Sorted(maps.Keys(q.in.children)) {
		if value := q.in.at(name); value.has("Value") {
			p.context.add("ec2:Attribute", name)
			p.context.add("ec2:Attribute/"+name, value.text("Value"))
		}
	}
}

func (q *request) onEC2(action, id string) permission {
	resourceType := "unknown"
	for _, kind := range q.taggables() {
		if strings.HasPrefix(id, kind.prefix+"-") {
			resourceType = kind.resourceType
		}
	}
	p := newPermission(action, q.arn("ec2", resourceType+"/"+id))
	p.addResourceTags(func() *Tags { return q.ec2TagsOf(id) })
	p.context.add("ec2:Region", q.region)
	// DeleteTags has no key for the VPC.
	if vpc := q.vpcOfResource(id); vpc != "" && action != "ec2:DeleteTags" {
		p.context.add("ec2:Vpc", q.arn("ec2", "vpc/"+vpc))
	}
	return p
}

// vpcOfResource is for the types that have the key ec2:Vpc. An instance has not.
func (q *request) vpcOfResource(id string) string {
	if group := q.groups.get(id); group != nil {
		return group.VPCID
	}
	if routes := q.routeTables.get(id); routes != nil {
		return routes.VPCID
	}
	if nic := q.interfaces.get(id); nic != nil {
		id = nic.SubnetID
	}
	if subnet := q.subnets.get(id); subnet != nil {
		return subnet.VPCID
	}
	return ""
}

func (q *request) permissionsOfELB(name string) []permission {
	if isRead(name) {
		return nil
	}
	const service = "elasticloadbalancing"
	action := service + ":" + name
	tags := q.in.list("Tags")
	made := q.madeByELB(name)
	var needed []permission
	// CreateListener is asked of its load balancer.
	if made != "" && name != "CreateListener" {
		needed = append(needed, newPermission(action, q.arn(service, made)).withRequestTags(tags))
	} else {
		for _, id := range q.namedByELBCall() {
			p := newPermission(action, choose(isARN(id), id, q.arn(service, "loadbalancer/"+id))).withRequestTags(tags)
			p.context.add("aws:TagKeys", q.in.texts("TagKeys")...)
			p.addResourceTags(func() *Tags {
				if q.service == ELB {
					return &q.classicNamed(id).Tags
				}
				return q.elbTagsOf(id)
			})
			needed = append(needed, p)
		}
	}
	if made != "" && len(tags) > 0 {
		tagging := newPermission(service+":AddTags", q.arn(service, made)).withRequestTags(tags)
		tagging.context.add(service+":CreateAction", name)
		needed = append(needed, tagging)
	}
	return needed
}

func (q *request) namedByELBCall() []string {
	return flatMapped([]string{
		"LoadBalancerName", "LoadBalancerNames", "LoadBalancerArn", "ListenerArn", "TargetGroupArn", "ResourceArns",
	}, q.in.oneOrList)
}

// madeByELB returns the last part of the ARN of what the action makes, with "*" for the ID that it has not yet.
func (q *request) madeByELB(action string) string {
	switch {
	case action == "CreateLoadBalancer" && q.service == ELB:
		return "loadbalancer/" + q.in.text("LoadBalancerName")
	case action == "CreateLoadBalancer":
		return "loadbalancer/" + choose(q.in.text("Type") == "network", "net/", "app/") + q.in.text("Name") + "/*"
	case action == "CreateTargetGroup":
		return "targetgroup/" + q.in.text("Name") + "/*"
	case action == "CreateListener":
		_, balancer, _ := strings.Cut(q.in.text("LoadBalancerArn"), ":loadbalancer/")
		return "listener/" + balancer + "/*"
	}
	return ""
}
