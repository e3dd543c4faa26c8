package iampolicy

import (
	"fmt"
	"slices"
	"strings"

	"mooring.dev/mooring/providers/aws/tags"
)

// Need is some actions, with a resource and condition keys such as the controller's calls have.
type Need struct {
	Actions  []string
	Resource string
	Context  map[string][]string
}

// Site says where the controller works, and how it tags.
type Site struct {
	Partition, Region, Account, VPC string
	// Tags are those of a Service's load balancer, and ClusterTag that of an instance.
	Tags, ClusterTag tags.Set
	// RouteTable has no ID if no table is for pod routes.
	RouteTable tags.Resource
}

// IsForRoutes reports whether only pod routes need the action.
func IsForRoutes(action string) bool {
	return slices.Contains(routeWrites, action) || action == modifyInstance || action == modifyNIC
}

// Decides reports whether the needs' contexts have the condition key whenever a real call would.
func Decides(key string) bool {
	key = strings.ToLower(key)
	return strings.Contains(key, ":resourcetag/") || strings.HasPrefix(key, "aws:requesttag/") ||
		strings.HasSuffix(key, ":createaction") || key == "aws:tagkeys" || key == "ec2:vpc"
}

// Needs returns the questions for IAM's policy simulator.
func (s Site) Needs() []Need {
	const name, id = "mooring-check", "/0123456789abcdef"
	classic := s.elbARN("loadbalancer/" + name)
	nlb := s.elbARN("loadbalancer/net/" + name + id)
	listener := s.elbARN("listener/net/" + name + id + id)
	targetGroup := s.elbARN("targetgroup/" + name + id)
	group := s.ec2ARN("security-group/sg-0123456789abcdef0")

	changes := map[string][]string{}
	for _, action := range elbChanges() {
		resource := nlb
		switch verb := strings.TrimPrefix(action, elbPrefix); {
		case slices.Contains(classicOnly, verb):
			resource = classic
		case strings.Contains(verb, "Target"):
			resource = targetGroup
		case strings.Contains(verb, "Listener") && verb != "CreateListener":
			resource = listener
		}
		changes[resource] = append(changes[resource], action)
	}

	linkedRole := fmt.Sprintf("arn:%s:iam::%s:role/aws-service-role/%s/%s",
		s.Partition, s.Account, elbServiceName, LinkedRole)
	unscopedReads := actionsWhere(func(action string) bool { return isRead(action) && action != ReadGroupsOfVPC })
	needs := []Need{
		need(unscopedReads, "*"),
		need([]string{CreateLinkedRole}, linkedRole).with("iam:AWSServiceName", elbServiceName),
		need([]string{elbPrefix + "CreateLoadBalancer"}, nlb).setting(s.Tags),
		need([]string{elbPrefix + "CreateTargetGroup"}, targetGroup).setting(s.Tags),
		need([]string{addTags}, nlb).setting(s.Tags).with(elbPrefix+"CreateAction", "CreateLoadBalancer"),
		s.inVPC(need(groupWrites, group).on(s.Tags.ForSecurityGroup(nil))),
	}
	for _, resource := range []string{nlb, listener, targetGroup, classic} {
		needs = append(needs, need(changes[resource], resource).on(s.Tags))
	}
	return append(needs, s.routeNeeds()...)
}

func (s Site) routeNeeds() []Need {
	if s.RouteTable.ID == "" {
		return nil
	}
	const attribute = "ec2:Attribute/SourceDestCheck"
	instance := s.ec2ARN("instance/i-0123456789abcdef0")
	nic := s.ec2ARN("network-interface/eni-0123456789abcdef0")
	return []Need{
		s.inVPC(need(routeWrites, s.ec2ARN("route-table/"+s.RouteTable.ID)).on(s.RouteTable.Tags)),
		need([]string{modifyInstance}, instance).on(s.ClusterTag).with(attribute, "false"),
		s.inVPC(need([]string{modifyNIC}, nic).with(attribute, "false")),
	}
}

// classicOnly are the writes that only classic load balancers have.
var classicOnly = []string{
	"ApplySecurityGroupsToLoadBalancer", "AttachLoadBalancerToSubnets", "ConfigureHealthCheck",
	"CreateLoadBalancerListeners", "CreateLoadBalancerPolicy", "DeleteLoadBalancerListeners",
	"DeregisterInstancesFromLoadBalancer", "DetachLoadBalancerFromSubnets", "RegisterInstancesWithLoadBalancer",
	"SetLoadBalancerListenerSSLCertificate", "SetLoadBalancerPoliciesForBackendServer",
	"SetLoadBalancerPoliciesOfListener",
}

func (s Site) arn(service, resource string) string {
	return strings.Join([]string{"arn", s.Partition, service, s.Region, s.Account, resource}, ":")
}

func (s Site) elbARN(resource string) string { return s.arn("elasticloadbalancing", resource) }

func (s Site) ec2ARN(resource string) string { return s.arn("ec2", resource) }

func (s Site) inVPC(n Need) Need { return n.with("ec2:Vpc", s.ec2ARN("vpc/"+s.VPC)) }

func need(actions []string, resource string) Need {
	return Need{Actions: slices.Clone(actions), Resource: resource, Context: map[string][]string{}}
}

func (n Need) with(key string, values ...string) Need {
	n.Context[key] = values
	return n
}

// on gives the resource its tags, under both of their names.
func (n Need) on(set tags.Set) Need {
	service := strings.Split(n.Resource, ":")[2]
	for key, value := range set {
		n.with(resourceTag+key, value).with(service+":ResourceTag/"+key, value)
	}
	return n
}

// setting adds the tags of a create call.
func (n Need) setting(set tags.Set) Need {
	for key, value := range set {
		n.with(requestTag+key, value)
	}
	return n.with("aws:TagKeys", set.Keys()...)
}
