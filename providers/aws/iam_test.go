package aws

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

func readPolicy(name string) []string {
	var policy struct{ Statement []struct{ Action []string } }
	text, err := os.ReadFile("../../deploy/" + name)
	if err == nil {
		err = json.Unmarshal(text, &policy)
	}
	if err != nil {
		panic(err)
	}
	var actions []string
	for _, statement := range policy.Statement {
		actions = append(actions, statement.Action...)
	}
	return actions
}

var shippedActions = sync.OnceValue(func() []string {
	return append(readPolicy("iam-policy.json"), readPolicy("iam-policy-cleanup.json")...)
})

// requireAllowed ends every test on the simulator.
func requireAllowed(t *testing.T, calls []awssim.Call) {
	t.Helper()
	for _, call := range calls {
		require.Subset(t, shippedActions(), call.IAMActions, "the policies in deploy/ do not cover %s", call.Action)
	}
}

// controllerActions lists every call that the controller can make, as IAM names it.
func controllerActions() sets.Set[string] {
	actions := sets.New[string]()
	for field := range reflect.TypeFor[api.EC2]().Fields() {
		actions.Insert("ec2:" + field.Name)
	}
	for _, action := range readPolicy("iam-policy.json") {
		if strings.HasPrefix(action, elbPrefix) {
			actions.Insert(action)
		}
	}
	return actions
}

func TestPolicyHoldsExactlyWhatTheControllerCalls(t *testing.T) {
	t.Parallel()
	top, _ := filepath.Glob("*.go")
	below, _ := filepath.Glob("*/*.go")
	var source strings.Builder
	for _, name := range append(top, below...) {
		if dir := filepath.Dir(name); !strings.HasSuffix(name, "_test.go") && dir != "sim" && dir != "teardown" {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			source.Write(text)
		}
	}
	// AWS makes this call on the caller's behalf, for an account's first load balancer.
	called := []string{"iam:CreateServiceLinkedRole"}
	services := map[string]string{"ec2": "ec2:", "elb": elbPrefix, "elbv2": elbPrefix}
	var used []string
	for _, call := range regexp.MustCompile(`\b(ec2|elb|elbv2)\.(\w+)Input\{`).FindAllStringSubmatch(source.String(), -1) {
		used = append(used, services[call[1]]+call[2])
	}
	require.ElementsMatch(t, lo.Uniq(used), controllerActions().UnsortedList())
	called = append(called, used...)
	for _, call := range regexp.MustCompile(`\b(acm|iam)\.(\w+Certificate)Input\{`).FindAllStringSubmatch(source.String(), -1) {
		called = append(called, call[1]+":"+call[2])
	}
	require.ElementsMatch(t, lo.Uniq(called), readPolicy("iam-policy.json"))
}

func TestControllersPolicyCannotDestroyMachinesOrData(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"ec2:TerminateInstances", "ec2:DeleteVolume", "ec2:DeleteSnapshot"} {
		require.NotContains(t, readPolicy("iam-policy.json"), action)
	}
}

// cloudProviderAWSPolicy is what cloud-provider-aws documents, less what it never calls.
func cloudProviderAWSPolicy() awssim.Policy {
	prefixed := func(prefix, names string) []string {
		return mapped(strings.Fields(names), func(name string) string { return prefix + name })
	}
	return awssim.Policy{Allow: slices.Concat(
		prefixed("ec2:", `DescribeInstances DescribeInstanceTopology DescribeAvailabilityZones DescribeSubnets DescribeRouteTables DescribeSecurityGroups
			CreateTags CreateSecurityGroup DeleteSecurityGroup AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress CreateRoute DeleteRoute ModifyInstanceAttribute`),
		prefixed("elasticloadbalancing:", `AddTags CreateLoadBalancer DeleteLoadBalancer DescribeLoadBalancers DescribeLoadBalancerAttributes ModifyLoadBalancerAttributes
			CreateLoadBalancerListeners DeleteLoadBalancerListeners AttachLoadBalancerToSubnets DetachLoadBalancerFromSubnets ApplySecurityGroupsToLoadBalancer
			ConfigureHealthCheck RegisterInstancesWithLoadBalancer DeregisterInstancesFromLoadBalancer CreateLoadBalancerPolicy DescribeLoadBalancerPolicies
			SetLoadBalancerPoliciesOfListener SetLoadBalancerPoliciesForBackendServer CreateListener ModifyListener DeleteListener CreateTargetGroup ModifyTargetGroup
			DeleteTargetGroup DescribeListeners DescribeTargetGroups DescribeTargetHealth RegisterTargets DeregisterTargets SetSecurityGroups`))}
}

func TestServicesWorkUnderCloudProviderAWSsPolicy(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.setPolicy(cloudProviderAWSPolicy())
		joining := r.launch(awssim.Instance{Type: "c5.xlarge"})
		r.Equal(cloud.Size{Type: "c5.xlarge"}, joining.Instance.Size)
		asBefore := r.snapshot()

		spec := r.service("web", notes{"ssl-cert": r.sim.AddCertificate(""), "additional-resource-tags": "team=a"}, 443)
		warnings := r.ensure(spec)
		r.Len(warnings, 1)
		r.warned(warnings, cloud.AccessDenied, "elasticloadbalancing:DescribeTags")

		spec.Ports[0].NodePort, spec.Targets = 31000, append(spec.Targets, joining)
		annotate(spec, notes{
			"ssl-cert": r.sim.AddCertificate(""), "additional-resource-tags": "team=b", "healthcheck-interval": "20",
		})
		r.ensure(spec)
		r.Equal("b", r.view(spec).tags["team"])
		r.ElementsMatch(nodeIDs(spec.Targets...), r.view(spec).targets)
		r.Len(r.health(spec), 4)

		r.remove(spec)
		asBefore()
	})
}

func TestDeniedNeverMeansAbsent(t *testing.T) {
	eachKind(t, func(r *rig) {
		plain, named := r.service("plain", nil), r.service("named", notes{"name": "edge"})
		r.ensure(plain)
		r.ensure(named)
		r.setPolicy(cloudProviderAWSPolicy())
		unchanged := r.snapshot()

		_, listCluster := r.ListResources(r.ctx(), cloud.Scope{Cluster: r.cluster.ID, ControllerMade: true})
		_, listNamed := r.ListResources(r.ctx(), cloud.Scope{Cluster: r.cluster.ID, Service: &named.Service})
		_, syncNamed := r.sync(named)
		_, syncNew := r.sync(r.service("new", notes{"name": "other"}))
		for _, err := range []error{listCluster, listNamed, syncNamed, syncNew, r.release(r.listed(plain), true)} {
			r.Equal(cloud.Denied, cloud.KindOf(err))
			r.ErrorContains(err, "elasticloadbalancing:DescribeTags")
		}
		unchanged()
	})
}

func TestReleasedBalancerSurvivesTheLossOfDescribeTags(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		r.NoError(r.release(r.listed(spec), false))
		r.setPolicy(cloudProviderAWSPolicy())
		unchanged := r.snapshot()
		r.remove(spec)
		unchanged()
	})
}

func TestReleaseSaysWhenOnlyTagsShowIt(t *testing.T) {
	simulate(t, func(r *rig) {
		plan, err := r.planRelease(r.listed(r.plantNLB(r.service("web", nil), oldNLB{})), false)
		r.NoError(err)
		r.warned(plan.Warnings, cloud.AccessDenied, "DescribeTags", "stop that controller")
	})
}

func TestUnreadableTagsOfATakenOverBalancerAreWrittenOnlyOnAnEdit(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.plantNLB(r.service("web", notes{"additional-resource-tags": "team=a"}), oldNLB{})
		r.setPolicy(cloudProviderAWSPolicy())
		r.Empty(r.writes(func() { r.ensure(spec) }))
		annotate(spec, notes{"additional-resource-tags": "team=b"})
		r.ensure(spec)
		r.Equal("b", r.nlbOf(spec).Tags["team"])
	})
}

func TestUDPKeepsItsListenerWhereIPv6MayNotBeDropped(t *testing.T) {
	simulate(t, func(r *rig) {
		r.setPolicy(cloudProviderAWSPolicy())
		spec := r.dualStackUDP()
		r.ensure(spec)
		spec.Families = spec.Families[:1]
		_, err := r.sync(spec)
		r.ErrorContains(err, "SetIpAddressType")
		r.Len(r.nlbOf(spec).Listeners, 1)
	})
}
