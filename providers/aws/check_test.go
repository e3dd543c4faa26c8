package aws

import (
	"strings"
	"testing"

	"mooring.dev/mooring/cloud"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// graded runs the check, and returns the subjects of the findings that have the verdict.
func (r *rig) graded(verdict cloud.Verdict) []string {
	findings := where(r.Check(r.ctx(), r.cluster.ID), func(f cloud.Finding) bool { return f.Verdict == verdict })
	r.Empty(where(findings, func(f cloud.Finding) bool { return f.Fix == "" }))
	r.Empty(r.sim.Writes())
	// The controller's policy has no need of IAM's simulator, and the rig would complain of that.
	r.sim.ResetCalls()
	return mapped(findings, func(f cloud.Finding) string { return strings.TrimPrefix(f.Subject, elbPrefix) })
}

func TestCheckReportsEveryFaultAndWritesNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		for _, verdict := range []cloud.Verdict{cloud.Failed, cloud.Doubted, cloud.Untested} {
			r.Empty(r.graded(verdict))
		}

		r.setPolicy(cloudProviderAWSPolicy())
		r.Empty(r.graded(cloud.Failed))
		r.Equal([]string{
			"ec2:DescribeInstanceTypes", "ec2:DescribeVolumes", "ec2:DescribeSnapshots", "DescribeTags",
			"ec2:GetSecurityGroupsForVpc", "ec2:DescribeAccountAttributes", "ec2:DescribeInternetGateways",
			"ec2:DescribeVpcs",
		}, r.graded(cloud.Doubted))
		r.Equal([]string{linkedRole, otherPermissions}, r.graded(cloud.Untested), "the policy does not allow IAM's simulator")

		r.setPolicy(awssim.Policy{
			Deny: []string{"ec2:AuthorizeSecurityGroupIngress", "elasticloadbalancing:DescribeTargetGroups"},
		})
		r.driver.PublicSubnets, r.driver.RouteTables = []string{"subnet-0"}, []string{"rtb-0"}
		r.restart()
		r.Equal([]string{"DescribeTargetGroups", "ec2:AuthorizeSecurityGroupIngress", "subnets", "route tables"},
			r.graded(cloud.Failed))
	})
}

func TestCheckNeedsTagsWithServicesOnly(t *testing.T) {
	simulate(t, func(r *rig) {
		r.setPolicy(awssim.Policy{Deny: []string{elbPrefix + "DescribeTags"}})
		r.NotContains(r.graded(cloud.Failed), "DescribeTags")

		r.backend = open(r.t, r.driver, cloud.Environment{YAML: true, Getenv: getenv(), ServicesOnly: true}, cloud.Unobserved)
		r.Contains(r.graded(cloud.Failed), "DescribeTags")
	})
}

func TestCheckFindsADeniedWriteThatHasNoDryRun(t *testing.T) {
	simulate(t, func(r *rig) {
		denied := awssim.Policy{Deny: []string{elbPrefix + "CreateLoadBalancer", elbPrefix + "SetSubnets"}}
		r.sim.Configure(func(o *awssim.Options) { o.MaxPage = 7 })
		r.setPolicy(denied)
		r.Equal([]string{"CreateLoadBalancer"}, r.graded(cloud.Failed))
		r.Equal([]string{otherPermissions}, r.graded(cloud.Doubted))

		r.setPolicy(awssim.Policy{})
		r.driver.RoleARN = "arn:aws:iam::" + awssim.DefaultAccountID + ":role/with/a/path/mooring"
		r.sim.SetRole(r.driver.RoleARN, denied)
		r.restart()
		r.Equal([]string{"CreateLoadBalancer"}, r.graded(cloud.Failed))
	})
}

func TestCheckAllowsTheOlderPolicyWhenItCanUseTheSimulator(t *testing.T) {
	eachKind(t, func(r *rig) {
		policy := cloudProviderAWSPolicy()
		policy.Allow = append(policy.Allow, "iam:SimulatePrincipalPolicy")
		r.setPolicy(policy)
		r.Empty(r.graded(cloud.Failed))
		r.Empty(r.graded(cloud.Untested))
	})
}
