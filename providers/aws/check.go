package aws

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/iampolicy"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

const policyFix = "allow it, as the policy from `mooring iam-policy` does"

// probe is a call that changes nothing.
type probe struct {
	action string
	// lacking says what does not work without the permission; empty if little does.
	lacking string
	call    func() error
}

func (b *backend) Check(ctx context.Context, cluster cloud.ClusterID) []cloud.Finding {
	vpc, err := b.VPC(ctx)
	if err != nil {
		findings := runProbes(b.readProbes(ctx))
		return slices.Concat(findings, b.checkPolicy(ctx, cluster, "", findings), []cloud.Finding{
			fault("VPC", err, "set aws.vpcID"),
			untested("network", "set aws.vpcID", "the subnets, node security groups and route tables need a VPC"),
		})
	}
	findings := runProbes(append(b.readProbes(ctx), b.dryRuns(ctx, cluster, vpc)...))
	findings = slices.Concat(findings, b.checkPolicy(ctx, cluster, vpc, findings), b.checkSubnets(ctx, cluster, vpc))
	if cluster == "" {
		return append(findings, untested("network", "set clusterID in the config, or give --cluster-id",
			"the node security groups and route tables are found by the cluster's ID"))
	}
	return slices.Concat(findings, b.checkNodeGroups(ctx, cluster, vpc), b.checkRouteTables(ctx, cluster))
}

func fault(subject string, err error, fix string) cloud.Finding {
	return cloud.Finding{Subject: subject, Verdict: cloud.Failed, Detail: err.Error(), Fix: cloud.FixOf(err, fix)}
}

func untested(subject, fix, format string, args ...any) cloud.Finding {
	return cloud.Finding{Subject: subject, Verdict: cloud.Untested, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

// unread is the finding on something whose read failed. A probe reports the cause as a fault.
func unread(subject string, err error) []cloud.Finding {
	return []cloud.Finding{untested(subject, "correct the faults above, and run the check again", "%v", err)}
}

func passed(subject, format string, args ...any) cloud.Finding {
	return cloud.Finding{Subject: subject, Verdict: cloud.Passed, Detail: fmt.Sprintf(format, args...)}
}

func runProbes(probes []probe) []cloud.Finding {
	findings, _ := api.Each(probes, func(one probe) ([]cloud.Finding, error) { return []cloud.Finding{one.run()}, nil })
	return findings
}

func (p probe) run() cloud.Finding {
	// "Not found" and "would have succeeded" both come after authorisation.
	switch err := api.IgnoreNotFound(p.call()); {
	case err == nil || api.HasCode(err, api.CodeDryRunPassed):
		return passed(p.action, "allowed")
	case api.Forbidden(err) && p.lacking != "":
		return cloud.Finding{
			Subject: p.action, Verdict: cloud.Doubted, Detail: "not allowed, so " + p.lacking,
			Fix: cloud.FixOf(err, policyFix),
		}
	case api.Forbidden(err):
		return fault(p.action, err, policyFix)
	case cloud.KindOf(err) == cloud.Denied:
		return fault(p.action, err, "give Mooring valid credentials")
	case p.lacking != "":
		return untested(p.action, "run the check again", "%v; if this lasts, %s", err, p.lacking)
	default:
		return fault(p.action, err, "check the region, the endpoints and the network")
	}
}

func (b *backend) readProbes(ctx context.Context) []probe {
	few, one := aws.Int32(5), aws.Int32(1)
	withoutTags := "chosen names, retain, adopt and `mooring cleanup` do not work"
	if b.config.servicesOnly {
		// No load balancer can be made, since every name then counts as chosen.
		withoutTags = ""
	}
	return []probe{
		{"ec2:DescribeInstances", "", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{MaxResults: few}))
		}},
		{"ec2:DescribeAvailabilityZones", "", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{}))
		}},
		{"ec2:DescribeSubnets", "", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{MaxResults: few}))
		}},
		{"ec2:DescribeRouteTables", "", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{MaxResults: few}))
		}},
		{"ec2:DescribeSecurityGroups", "", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeSecurityGroups(ctx,
				&ec2.DescribeSecurityGroupsInput{MaxResults: few}))
		}},
		{"ec2:DescribeInstanceTypes", "Nodes get no CPU, memory or GPU labels", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeInstanceTypes(ctx,
				&ec2.DescribeInstanceTypesInput{MaxResults: few}))
		}},
		{"ec2:DescribeVolumes", "`mooring cleanup` does not work", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{MaxResults: few}))
		}},
		{"ec2:DescribeSnapshots", "`mooring cleanup` does not work", func() error {
			return api.ErrorOf(b.clients.EC2.DescribeSnapshots(ctx,
				&ec2.DescribeSnapshotsInput{OwnerIds: []string{"self"}, MaxResults: few}))
		}},
		{"elasticloadbalancing:DescribeLoadBalancers", "", func() error {
			return api.ErrorOf(b.clients.ELBv2.DescribeLoadBalancers(ctx,
				&elbv2.DescribeLoadBalancersInput{PageSize: one}))
		}},
		{"elasticloadbalancing:DescribeTargetGroups", "", func() error {
			return api.ErrorOf(b.clients.ELBv2.DescribeTargetGroups(ctx,
				&elbv2.DescribeTargetGroupsInput{PageSize: one}))
		}},
		{"elasticloadbalancing:DescribeTags", withoutTags, func() error {
			return api.ErrorOf(b.clients.Classic.DescribeTags(ctx,
				&elb.DescribeTagsInput{LoadBalancerNames: []string{"mooring-check"}}))
		}},
	}
}

// dryRuns cover what EC2 lets be tried; the ELB APIs have no such thing.
func (b *backend) dryRuns(ctx context.Context, cluster cloud.ClusterID, vpc string) []probe {
	create := probe{"ec2:CreateSecurityGroup", "", func() error {
		return api.ErrorOf(b.clients.EC2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
			DryRun: aws.Bool(true), VpcId: &vpc,
			GroupName: aws.String("mooring-check"), Description: aws.String("dry run"),
			TagSpecifications: []ec2types.TagSpecification{{
				ResourceType: ec2types.ResourceTypeSecurityGroup,
				Tags:         b.exampleTags(cluster).ForSecurityGroup(nil).ForEC2(),
			}},
		}))
	}}
	if cluster == "" {
		create.lacking = "no load balancer can be made, unless the policy only asks for the cluster's tag; " +
			"give --cluster-id to find out"
	}
	probes := []probe{create, {iampolicy.ReadGroupsOfVPC, "in some accounts no NLB can be made", func() error {
		return api.ErrorOf(b.clients.EC2.GetSecurityGroupsForVpc(ctx,
			&ec2.GetSecurityGroupsForVpcInput{VpcId: &vpc, MaxResults: aws.Int32(5)}))
	}}}
	groups, _ := b.groups.InVPC(ctx, time.Minute) // a read probe reports the failure
	group := lo.FindOrElse(groups, nil, func(g *securitygroups.Group) bool { return b.isMarkedForNodes(g, cluster) })
	if group == nil || b.config.DisableNodeRules {
		return probes
	}
	return append(probes, b.ruleProbes(ctx, group.ID)...)
}

func (b *backend) isMarkedForNodes(group *securitygroups.Group, cluster cloud.ClusterID) bool {
	tagged := group.Tags.HasCluster(cluster) && group.Tags[tags.Owner] == ""
	return tagged || slices.Contains(b.config.NodeSecurityGroups, group.ID)
}

func (b *backend) ruleProbes(ctx context.Context, group string) []probe {
	dry := aws.Bool(true)
	// The address is from the range that is reserved for documentation.
	rules := []ec2types.IpPermission{securitygroups.PortRule("tcp", 9, "192.0.2.1/32").Permission("")}
	return []probe{{"ec2:AuthorizeSecurityGroupIngress", "", func() error {
		return api.ErrorOf(b.clients.EC2.AuthorizeSecurityGroupIngress(ctx,
			&ec2.AuthorizeSecurityGroupIngressInput{DryRun: dry, GroupId: &group, IpPermissions: rules}))
	}}, {"ec2:RevokeSecurityGroupIngress", "", func() error {
		return api.ErrorOf(b.clients.EC2.RevokeSecurityGroupIngress(ctx,
			&ec2.RevokeSecurityGroupIngressInput{DryRun: dry, GroupId: &group, IpPermissions: rules}))
	}}}
}

func (b *backend) checkSubnets(ctx context.Context, cluster cloud.ClusterID, vpc string) []cloud.Finding {
	all, err := b.subnets.List(ctx, 0)
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("%s has no subnets in %s, or does not exist", vpc, b.session.Region)
	}
	if err != nil {
		return []cloud.Finding{fault("subnets", err, "check aws.vpcID, aws.region and the permissions above")}
	}
	var findings []cloud.Finding
	if missing := lo.Without(slices.Concat(b.config.PublicSubnets, b.config.InternalSubnets,
		lo.Compact([]string{b.config.FallbackSubnet})), all.IDs()...); len(missing) > 0 {
		findings = append(findings, fault("subnets", fmt.Errorf("%s is not in %s", cloud.Summarize(missing), vpc),
			"correct aws.publicSubnets, aws.internalSubnets or aws.fallbackSubnet"))
	}
	for _, internal := range []bool{false, true} {
		subject, query := model.Exposure(internal)+" subnets", subnets.Query{Cluster: cluster, Internal: internal}
		if found := b.config.loadBalancers().Subnets.Discover(all, query); len(found) > 0 {
			findings = append(findings, passed(subject, "%s", plan.Join(lo.Map(found,
				func(s subnets.Subnet, _ int) string { return string(s.ID) + " in " + s.Zone }))))
		} else {
			findings = append(findings, cloud.Finding{
				Subject: subject, Verdict: cloud.Doubted, Detail: "none is usable and has 8 free addresses",
				Fix: fmt.Sprintf("tag some %s, or list them in aws.%s", tags.ClusterKey(cluster),
					lo.Ternary(internal, "internalSubnets", "publicSubnets; they need a route to an internet gateway")),
			})
		}
	}
	return findings
}

func (b *backend) checkNodeGroups(ctx context.Context, cluster cloud.ClusterID, vpc string) []cloud.Finding {
	const subject = "node security groups"
	if b.config.DisableNodeRules {
		return []cloud.Finding{passed(subject, "left alone, as configured")}
	}
	groups, err := b.groups.InVPC(ctx, time.Minute)
	if err == nil {
		groups, err = b.groups.Including(ctx, groups, b.config.NodeSecurityGroups)
	}
	if err != nil {
		return unread(subject, err)
	}
	if missing := lo.Filter(b.config.NodeSecurityGroups, func(id string, _ int) bool {
		return groups.ByID(id) == nil
	}); len(missing) > 0 {
		return []cloud.Finding{
			fault(subject, fmt.Errorf("%s is not in %s", cloud.Summarize(missing), vpc),
				"correct aws.nodeSecurityGroups"),
		}
	}
	machines, err := b.InstancesInCluster(ctx, cluster)
	if err != nil {
		return unread(subject, err)
	}
	var attached []string
	for _, machine := range machines {
		attached = append(attached, lo.FirstOrEmpty(machine.Interfaces).SecurityGroups...)
	}
	if groups, err = b.groups.Including(ctx, groups, attached); err != nil {
		return unread(subject, err)
	}
	targets := lo.Map(machines, func(i cloud.Instance, _ int) cloud.Target {
		return cloud.Target{Node: string(i.ID), Instance: i}
	})
	chosen, unclear := b.config.loadBalancers().Access.Choose(groups, cluster, slices.Values(targets),
		func(*securitygroups.Group) bool { return false })
	switch {
	case len(unclear) > 0:
		return []cloud.Finding{
			{
				Subject: subject, Verdict: cloud.Doubted,
				Detail: "Mooring cannot tell which group should admit load balancers on " + cloud.Summarize(unclear),
				Fix:    fmt.Sprintf("tag one %s, or list it in aws.nodeSecurityGroups", tags.ClusterKey(cluster)),
			},
		}
	case len(chosen) == 0:
		return []cloud.Finding{
			passed(subject, "no instance has the cluster's tag, so each Node's group is chosen as it joins"),
		}
	}
	ids := sets.New[string]()
	var probes []probe
	for _, group := range chosen {
		ids.Insert(group.ID)
		// A scoped policy may allow the marked groups, which were tried, and not this one.
		if !b.isMarkedForNodes(group, cluster) {
			probes = append(probes, b.ruleProbes(ctx, group.ID)...)
		}
	}
	return append([]cloud.Finding{passed(subject, "%s", plan.Join(sets.List(ids)))}, runProbes(probes)...)
}

func (b *backend) checkRouteTables(ctx context.Context, cluster cloud.ClusterID) []cloud.Finding {
	const subject = "route tables"
	tables, err := b.router.PodTables(ctx, cluster)
	switch {
	case cloud.KindOf(err) == cloud.Invalid && len(b.config.RouteTables) > 0:
		return []cloud.Finding{fault(subject, err, "correct aws.routeTables")}
	case cloud.KindOf(err) == cloud.Invalid:
		return []cloud.Finding{
			passed(subject, "none has the cluster's tag, %s", onlyForRoutes),
		}
	case err != nil:
		return unread(subject, err)
	}
	var denial error
	tagging := probe{"ec2:CreateTags", "`mooring cleanup` cannot find pod routes", func() error {
		_, denial = b.clients.EC2.CreateTags(ctx, &ec2.CreateTagsInput{
			DryRun: aws.Bool(true), Resources: []string{tables[0].ID},
			Tags: tags.Set{tags.PodCIDRsPrefix + string(cluster): ""}.ForEC2(),
		})
		return denial
	}}.run()
	if api.Forbidden(denial) && !b.usesRoutes(cluster, tables) {
		tagging = passed(tagging.Subject, "not allowed on route tables, %s", onlyForRoutes)
	}
	return []cloud.Finding{
		passed(subject, "%s", plan.Join(lo.Map(tables, func(t routes.Table, _ int) string { return t.ID }))),
		tagging,
	}
}

const onlyForRoutes = "which matters only with --configure-cloud-routes"

// usesRoutes goes by traces, because a flag of the controller decides it.
func (b *backend) usesRoutes(cluster cloud.ClusterID, tables []routes.Table) bool {
	return len(b.config.RouteTables) > 0 || slices.ContainsFunc(tables, func(t routes.Table) bool {
		return t.Tags[tags.PodCIDRsPrefix+string(cluster)] != ""
	})
}
