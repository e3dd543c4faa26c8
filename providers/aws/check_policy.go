package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/iampolicy"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/tags"
)

const (
	elbPrefix        = "elasticloadbalancing:"
	otherPermissions = "other permissions"
)

// isEssential reports whether a Service with no annotations needs the action.
func (d *Driver) isEssential(action string) bool {
	essential := "CreateLoadBalancer DeleteLoadBalancer AddTags CreateTags DeleteSecurityGroup "
	if d.DefaultLoadBalancer == model.Classic {
		essential += "CreateLoadBalancerListeners DeleteLoadBalancerListeners ConfigureHealthCheck " +
			"RegisterInstancesWithLoadBalancer DeregisterInstancesFromLoadBalancer"
	} else {
		essential += "CreateListener ModifyListener DeleteListener DescribeListeners CreateTargetGroup " +
			"DeleteTargetGroup RegisterTargets DeregisterTargets DescribeTargetHealth"
	}
	_, name, _ := strings.Cut(action, ":")
	return slices.Contains(strings.Fields(essential), name)
}

// deniedOutsideRole names what denies an action whatever the role's own policies say, or returns "".
func deniedOutsideRole(result iamtypes.EvaluationResult) string {
	organization := result.OrganizationsDecisionDetail
	if organization != nil && !organization.AllowedByOrganizations {
		return "a service control policy"
	}
	boundary := result.PermissionsBoundaryDecisionDetail
	if boundary != nil && !boundary.AllowedByPermissionsBoundary {
		return "the permissions boundary"
	}
	return ""
}

// exampleTags are those that a Service's load balancer would have.
func (b *backend) exampleTags(cluster cloud.ClusterID) tags.Set {
	service := cloud.Service{Namespace: "default", Name: "mooring-check", UID: "00000000-0000-0000-0000-000000000000"}
	return b.ClusterTags(cloud.Cluster{ID: cluster}).ForService(service)
}

// checkPolicy asks IAM's policy simulator about the actions that no probe has tried.
func (b *backend) checkPolicy(
	ctx context.Context, cluster cloud.ClusterID, vpc string, tried []cloud.Finding,
) []cloud.Finding {
	site := iampolicy.Site{
		Region: b.session.Region, VPC: vpc,
		Tags: b.exampleTags(cluster), ClusterTag: tags.Set{tags.ClusterKey(cluster): tags.Owned},
	}
	var tables []routes.Table
	if cluster != "" {
		tables, _ = b.router.PodTables(ctx, cluster) // checkRouteTables reports the failure
	}
	if len(tables) > 0 {
		site.RouteTable = tags.Resource{ID: tables[0].ID, Tags: tables[0].Tags}
	}
	skipped := sets.New(firstBalancerReads...)
	for _, finding := range tried {
		skipped.Insert(finding.Subject)
	}
	answers, err := b.simulate(ctx, site, skipped)
	answers.knowsTags = cluster != "" && vpc != ""
	findings := b.checkFirstBalancer(ctx, answers)
	if err != nil {
		fix := "run `mooring check --trial`"
		if api.Forbidden(err) {
			fix = "allow iam:SimulatePrincipalPolicy and iam:GetRole, or " + fix
		}
		return append(findings, untested(otherPermissions, fix,
			"most writes, such as %sCreateLoadBalancer, have no dry run, and IAM's policy simulator was not used: %v",
			elbPrefix, err))
	}
	return append(findings, b.gradeAnswers(answers, b.usesRoutes(cluster, tables))...)
}

func (b *backend) gradeAnswers(answers simulation, usesRoutes bool) []cloud.Finding {
	var findings []cloud.Finding
	var allowed, undecided, unused, optional []string
	for _, action := range slices.Sorted(maps.Keys(answers.results)) {
		switch {
		case action == iampolicy.CreateLinkedRole:
			// checkFirstBalancer grades it.
		case answers.allows(action):
			allowed = append(allowed, action)
		case !answers.denies(action):
			undecided = append(undecided, action)
		case iampolicy.IsForRoutes(action) && !usesRoutes:
			unused = append(unused, action)
		case b.config.isEssential(action):
			findings = append(findings, deniedFinding(answers.results[action]))
		default:
			optional = append(optional, action)
		}
	}
	if len(optional) > 0 {
		findings = append(findings, cloud.Finding{
			Subject: otherPermissions, Verdict: cloud.Doubted,
			Detail: "some features fail, because these are not allowed: " + strings.Join(optional, ", "),
			Fix:    "allow them, as the policy from `mooring iam-policy` does",
		})
	}
	if len(undecided) > 0 {
		findings = append(findings, untested(otherPermissions, "give --cluster-id and aws.vpcID, or try a Service",
			"IAM's policy simulator cannot judge the conditions on %s", cloud.Summarize(undecided)))
	}
	if len(unused) > 0 {
		findings = append(findings, passed("pod routes", "not allowed, %s", onlyForRoutes))
	}
	if len(allowed) > 0 {
		findings = append(findings, passed(otherPermissions,
			"IAM's policy simulator allows %s %d more actions", answers.principal, len(allowed)))
	}
	return findings
}

func deniedFinding(result iamtypes.EvaluationResult) cloud.Finding {
	finding := cloud.Finding{
		Subject: aws.ToString(result.EvalActionName), Verdict: cloud.Failed,
		Detail: "IAM's policy simulator says that it is not allowed for this cluster's resources", Fix: policyFix,
	}
	if outside := deniedOutsideRole(result); outside != "" {
		finding.Detail = "IAM's policy simulator says that " + outside + " does not allow it"
		finding.Fix = "have that changed; nothing in Mooring's own IAM policy can overrule it"
	}
	return finding
}
