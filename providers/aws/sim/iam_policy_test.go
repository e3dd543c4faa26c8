package sim_test

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/stretchr/testify/require"

	awssim "mooring.dev/mooring/providers/aws/sim"
)

func policyOf(statements ...string) awssim.Policy {
	var policy awssim.Policy
	for _, statement := range statements {
		policy.Documents = append(policy.Documents, `{"Version": "2012-10-17", "Statement": [{`+statement+`}]}`)
	}
	return policy
}

func allows(action, resource, condition string) string {
	return fmt.Sprintf(`"Effect": "Allow", "Action": %q, "Resource": %q, "Condition": {%s}`,
		action, resource, condition)
}

func (f *fixture) grant(statements ...string) {
	f.sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, Policy: policyOf(statements...)})
}

func TestConditionOperators(t *testing.T) {
	f := setUp(t)
	const role = "arn:aws:iam::111111111111:role/r"
	client := iam.NewFromConfig(configFor(f.sim, awssim.DefaultAccessKey))
	for _, c := range []struct {
		operator, value string
		found           []string
		holds           bool
	}{
		{"StringEquals", "a", []string{"a"}, true},
		{"StringEquals", "a", []string{"A"}, false},
		{"StringEquals", "a*", []string{"ab"}, false},
		{"StringEquals", "a", nil, false},
		{"StringEqualsIfExists", "a", nil, true},
		{"StringEqualsIfExists", "a", []string{"b"}, false},
		{"StringNotEquals", "a", nil, true},
		{"StringNotEqualsIgnoreCase", "a", []string{"A"}, false},
		{"StringLike", "a/*", []string{"a/b/c"}, true},
		{"StringLike", "a.?", []string{"abc"}, false},
		{"ArnLike", "arn:*:ec2:*:*:vpc/v", []string{"arn:aws:ec2:r:1:vpc/v"}, true},
		{"ArnLike", "arn:*:ec2:*:*:vpc/v", []string{"arn:aws:ec2:r:1:x:vpc/v"}, false},
		{"Null", "true", nil, true},
		{"Null", "true", []string{"a"}, false},
		{"Null", "false", []string{"a"}, true},
		{"ForAllValues:StringLike", "a*", []string{"ab", "ac"}, true},
		{"ForAllValues:StringLike", "a*", []string{"ab", "b"}, false},
		{"ForAllValues:StringLike", "a*", nil, true},
		{"ForAnyValue:StringEquals", "a", []string{"b", "a"}, true},
		{"ForAnyValue:StringNotEquals", "a", nil, false},
	} {
		f.sim.SetRole(role,
			policyOf(allows("ec2:createtags", "*", fmt.Sprintf(`%q: {"x:Key": %q}`, c.operator, c.value))))
		input := &iam.SimulatePrincipalPolicyInput{PolicySourceArn: new(role), ActionNames: []string{"ec2:CreateTags"}}
		input.ContextEntries = []iamtypes.ContextEntry{{ContextKeyName: new("X:KEY"), ContextKeyValues: c.found}}
		result := must(client.SimulatePrincipalPolicy(t.Context(), input)).EvaluationResults[0]
		require.Equal(t, c.holds, result.EvalDecision == "allowed", "%+v", c)
		require.Equal(t, c.found == nil, len(result.MissingContextValues) == 1, "%+v", c)
	}
	require.Panics(t, func() { f.grant(allows("*", "*", `"NumericEquals": {"x:Key": "1"}`)) })
}

func TestEveryResourceOfACallMustBeAllowed(t *testing.T) {
	f := setUp(t)
	mine := f.sim.AddSecurityGroup(awssim.SecurityGroup{VPCID: f.env.VPC.ID, Tags: awssim.Tags{"team": "a"}}).ID
	other := f.sim.AddSecurityGroup(awssim.SecurityGroup{VPCID: f.env.VPC.ID, Tags: awssim.Tags{"team": "b"}}).ID
	tag := func(dry bool, ids ...string) error {
		return errorOf(f.ec2.CreateTags(t.Context(), &ec2.CreateTagsInput{
			DryRun: &dry, Resources: ids, Tags: []ec2types.Tag{{Key: new("team"), Value: new("a")}},
		}))
	}
	f.grant(allows("ec2:*", "arn:aws:ec2:*:*:security-group/*", `"StringEquals": {"aws:ResourceTag/team": "a"}`))
	require.NoError(t, tag(false, mine))
	f.refused("UnauthorizedOperation", tag(false, mine, other))
	f.refused("DryRunOperation", tag(true, mine))
	f.refused("UnauthorizedOperation", tag(true, other))
	require.NoError(t, f.deleteGroup(mine))
	f.refused("UnauthorizedOperation", f.deleteGroup(mine))

	f.grant(allows("*", "*", ""),
		`"Effect": "Deny", "NotAction": "ec2:Describe*", "Resource": "arn:*:ec2:*:*:*/`+other+`"`)
	f.refused("UnauthorizedOperation", f.deleteGroup(other))

	onGroups := allows("ec2:CreateSecurityGroup", "arn:aws:ec2:*:*:security-group/*", "")
	f.grant(onGroups)
	f.refused("UnauthorizedOperation", errorOf(f.createGroup("new")))
	f.grant(onGroups, allows("ec2:CreateSecurityGroup", "arn:aws:ec2:*:*:vpc/"+f.env.VPC.ID, ""))
	must(f.createGroup("new"))
}

func TestTagsAtCreationNeedTheirOwnPermission(t *testing.T) {
	f := setUp(t)
	create := allows("elasticloadbalancing:CreateLoadBalancer", "*", `"StringEquals": {"aws:RequestTag/k": "v"}`)
	tagged := balancerInput{Tags: v2Tags("k", "v")}
	f.grant(create)
	f.refused("AccessDenied", errorOf(f.createNLB("web", tagged)))

	f.grant(create, allows("elasticloadbalancing:AddTags", "*",
		`"StringEquals": {"elasticloadbalancing:CreateAction": "CreateLoadBalancer"}`))
	f.refused("AccessDenied", errorOf(f.createNLB("web", balancerInput{})))
	must(f.createNLB("web", tagged))
	for arn := range f.sim.State().LoadBalancers {
		f.refused("AccessDenied", errorOf(f.v2.AddTags(t.Context(),
			&elbv2.AddTagsInput{ResourceArns: []string{arn}, Tags: v2Tags("k", "w")})))
	}

	f.sim.Configure(func(o *awssim.Options) { o.NoServiceLinkedRole = true })
	err := errorOf(f.createNLB("first", tagged))
	require.ErrorContains(t, err, "iam:CreateServiceLinkedRole")
}
