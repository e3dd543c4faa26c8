package iampolicy

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"

	"mooring.dev/mooring/deploy"
)

const (
	elbPrefix = "elasticloadbalancing:"

	addTags        = elbPrefix + "AddTags"
	createTags     = "ec2:CreateTags"
	createGroup    = "ec2:CreateSecurityGroup"
	deleteGroup    = "ec2:DeleteSecurityGroup"
	modifyInstance = "ec2:ModifyInstanceAttribute"
	modifyNIC      = "ec2:ModifyNetworkInterfaceAttribute"

	// ReadGroupsOfVPC is what AWS asks, in some accounts, of whoever gives an NLB security groups.
	ReadGroupsOfVPC = "ec2:GetSecurityGroupsForVpc"
	// CreateLinkedRole is what AWS asks of whoever makes an account's first load balancer.
	CreateLinkedRole = "iam:CreateServiceLinkedRole"
	// LinkedRole is the role that it then creates.
	LinkedRole     = "AWSServiceRoleForElasticLoadBalancing"
	elbServiceName = "elasticloadbalancing.amazonaws.com"
)

var (
	elbCreates   = []string{elbPrefix + "CreateLoadBalancer", elbPrefix + "CreateTargetGroup"}
	elbTagWrites = []string{addTags, elbPrefix + "RemoveTags"}
	targetWrites = []string{elbPrefix + "DeregisterTargets", elbPrefix + "RegisterTargets"}
	ec2TagWrites = []string{createTags, "ec2:DeleteTags"}
	routeWrites  = []string{"ec2:CreateRoute", "ec2:DeleteRoute"}
	ruleWrites   = []string{
		"ec2:AuthorizeSecurityGroupIngress", "ec2:RevokeSecurityGroupIngress",
		"ec2:UpdateSecurityGroupRuleDescriptionsIngress",
	}
	groupWrites = slices.Concat(ruleWrites, ec2TagWrites, []string{deleteGroup})
)

// allActions returns those of the broad policy, which a test keeps equal to the calls in the code.
var allActions = sync.OnceValue(func() []string {
	var broad struct{ Statement []struct{ Action []string } }
	lo.Must0(json.Unmarshal(deploy.IAMPolicy, &broad))
	var actions []string
	for _, statement := range broad.Statement {
		actions = append(actions, statement.Action...)
	}
	slices.Sort(actions)
	return slices.Compact(actions)
})

func actionsWhere(keep func(action string) bool) []string {
	return slices.DeleteFunc(slices.Clone(allActions()), func(action string) bool { return !keep(action) })
}

func isRead(action string) bool {
	return strings.Contains(action, ":Describe") || strings.Contains(action, ":Get")
}

func elbReads() []string {
	return actionsWhere(func(action string) bool { return strings.HasPrefix(action, elbPrefix) && isRead(action) })
}

// elbChanges are the writes to a load balancer, listener or target group that exists.
func elbChanges() []string {
	return actionsWhere(func(action string) bool {
		return strings.HasPrefix(action, elbPrefix) && !isRead(action) && !slices.Contains(elbCreates, action)
	})
}
