package aws

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/tags"
)

// The fixtures are what the AWS Load Balancer Controller leaves for a Service with one TCP port. They spell its
// formats out, and share none of the backend's constants.

const lbcRule = "elbv2.k8s.aws/targetGroupBinding=shared"

func (r *rig) replaceLBC() {
	r.driver.LoadBalancerController = model.LBCConfig{Replace: true, ClusterName: "eks"}
	r.restart()
}

func (r *rig) lbcService(name string, annotations notes) *cloud.Spec {
	spec := r.service(name, annotations)
	spec.Class = "service.k8s.aws/nlb"
	return spec
}

func lbcTags(spec *cloud.Spec, resource string) tags.Set {
	return tags.Set{
		"elbv2.k8s.aws/cluster": "eks", "service.k8s.aws/stack": spec.Service.String(),
		"service.k8s.aws/resource": resource,
	}
}

func (r *rig) addLBCBackendGroup() string {
	id := r.addGroup(awssim.Tags{"elbv2.k8s.aws/cluster": "eks", "elbv2.k8s.aws/resource": "backend-sg"})
	r.addNodeRule(awssim.Rule{Protocol: "tcp", FromPort: 8080, ToPort: 30080, Source: id, Description: lbcRule})
	return id
}

// plantLBC makes an internal NLB, without security groups if backend is empty.
func (r *rig) plantLBC(spec *cloud.Spec, backend string) *cloud.Spec {
	client, port := r.clients.ELBv2, spec.Ports[0]
	input := &elbv2.CreateLoadBalancerInput{
		Name: new("k8s-default-" + spec.Service.Name + "-0000000000"), Type: "network", Scheme: "internal",
		Subnets: simSubnetIDs(r.env.Private...), Tags: lbcTags(spec, "LoadBalancer").ForELBv2(),
	}
	group := &elbv2.CreateTargetGroupInput{
		Name: new("k8s-default-" + spec.Service.Name + "-1111111111"), VpcId: &r.env.VPC.ID, Port: &port.NodePort,
		Protocol:            "TCP",
		HealthCheckProtocol: "TCP", HealthCheckIntervalSeconds: aws.Int32(10), HealthCheckTimeoutSeconds: aws.Int32(10),
		HealthyThresholdCount: aws.Int32(3), UnhealthyThresholdCount: aws.Int32(3),
		Tags: lbcTags(spec, spec.Service.String()+":80").ForELBv2(),
	}
	targets := mapped(nodeIDs(r.nodes...), func(id string) elbv2types.TargetDescription {
		return elbv2types.TargetDescription{Id: &id}
	})
	if spec.PodTargets {
		group.TargetType, group.Port = "ip", &port.TargetPort
		targets = mapped(spec.Pods, func(pod cloud.Target) elbv2types.TargetDescription {
			return elbv2types.TargetDescription{Id: new(pod.Address.String())}
		})
	}
	if backend != "" {
		input.SecurityGroups = []string{backend, r.sim.AddSecurityGroup(awssim.SecurityGroup{
			VPCID: r.env.VPC.ID, Name: "k8s-default-" + spec.Service.Name + "-2222222222",
			Description: "[k8s] Managed SecurityGroup for LoadBalancer",
			Tags:        awssim.Tags(lbcTags(spec, "ManagedLBSecurityGroup")),
			Rules:       []awssim.Rule{{Protocol: "tcp", FromPort: 80, ToPort: 80, Source: "0.0.0.0/0"}},
		}).ID}
	} else {
		r.addNodeRule(awssim.Rule{
			Protocol: "tcp", FromPort: int(*group.Port), ToPort: int(*group.Port), Source: "10.0.0.0/16",
			Description: lbcRule,
		})
	}
	lb, arn := must(client.CreateLoadBalancer(r.ctx(), input)).LoadBalancers[0],
		must(client.CreateTargetGroup(r.ctx(), group)).TargetGroups[0].TargetGroupArn
	must(client.RegisterTargets(r.ctx(), &elbv2.RegisterTargetsInput{TargetGroupArn: arn, Targets: targets}))
	must(client.CreateListener(r.ctx(), &elbv2.CreateListenerInput{
		LoadBalancerArn: lb.LoadBalancerArn, Port: &port.Port, Protocol: "TCP", Tags: lbcTags(spec, "80").ForELBv2(),
		DefaultActions: []elbv2types.Action{{Type: "forward", TargetGroupArn: arn}},
	}))
	spec.Published = []string{*lb.DNSName}
	return spec
}

func (r *rig) planHandover(spec *cloud.Spec) *cloud.Plan {
	found := must(r.Find(r.ctx(), *spec))
	taken := *spec
	taken.TakenOver = true
	return must(found.(cloud.HandoverPlanner).PlanHandover(r.ctx(), taken, found.Candidates()[0]))
}

func TestLBCsServicesAreLeftAloneUnlessReplaced(t *testing.T) {
	simulate(t, func(r *rig) {
		specs := []*cloud.Spec{
			r.lbcService("class", nil), r.service("ip", notes{"type": "nlb-ip"}),
			r.service("external", notes{"type": "external"}),
		}
		for _, spec := range specs {
			r.Equal(cloud.Elsewhere, r.Parse(*spec).ManagedBy)
			r.NotEmpty(r.SelectedBy(*spec))
		}
		r.replaceLBC()
		for i, spec := range specs {
			r.Equal(cloud.Managed, r.Parse(*spec).ManagedBy)
			r.Equal(i == 1, r.Parse(*spec).PodTargets)
		}
	})
}

func TestNewServiceOfLBCGetsItsDefaultsAndItsTags(t *testing.T) {
	simulate(t, func(r *rig) {
		r.replaceLBC()
		asBefore := r.snapshot()
		spec := r.lbcService("web", nil)
		r.Empty(r.ensure(spec))
		lb, group := r.nlbOf(spec), r.groupOf(spec)
		r.Equal("internal", lb.Scheme)
		r.Equal(awssim.HealthCheck{
			Protocol: "TCP", Port: "traffic-port", Interval: 5, Timeout: 4, Healthy: 3, Unhealthy: 3,
		}, group.HealthCheck)
		r.Equal("true", group.Attributes[model.AttributeClientIP])
		r.Equal([]string{"tcp/80 from 0.0.0.0/0"}, r.rules(lb.SecurityGroupIDs[0]))
		for resource, found := range map[string]awssim.Tags{
			"LoadBalancer": lb.Tags, "80": lb.Listeners[0].Tags, "default/web:80": group.Tags,
			"ManagedLBSecurityGroup": r.sim.State().SecurityGroups[lb.SecurityGroupIDs[0]].Tags,
		} {
			r.Subset(found, lbcTags(spec, resource))
		}
		annotate(spec, notes{"scheme": "internet-facing", "internal": "true"})
		r.Empty(r.writes(func() { r.warned(r.ensure(spec), cloud.NeedsReplacement, "asks to be public") }))
		r.remove(spec)
		asBefore()
	})
}

func TestLBCsLoadBalancerIsTakenOverInPlace(t *testing.T) {
	t.Parallel()
	for _, pods := range []bool{false, true} {
		t.Run(fmt.Sprint("pods=", pods), func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.replaceLBC()
				spec, backend := r.lbcService("web", nil), r.addLBCBackendGroup()
				if pods {
					annotate(r.withPods(spec, 8080), notes{"nlb-target-type": "ip"})
				}
				asBefore := r.snapshot()
				r.plantLBC(spec, backend)
				must(r.planHandover(spec).Apply(r.ctx()))
				r.Empty(r.planHandover(spec).Changes)
				groups := r.nlbOf(spec).SecurityGroupIDs
				r.Contains(groups, backend)
				r.Contains(r.nodeRules(), "all from "+groups[2])

				r.Empty(without(r.writes(func() {
					r.Empty(r.ensure(spec))
				}), []string{"AddTags", "CreateTags", "SetSecurityGroups"}))
				r.Equal(groups[1:], r.nlbOf(spec).SecurityGroupIDs)
				r.Subset(r.nlbOf(spec).Tags, lbcTags(spec, "LoadBalancer"))
				outcome, _ := r.outcome(spec)
				r.Equal(lo.Ternary(pods, "target-health.elbv2.k8s.aws/k8s-default-web-1111111111", ""),
					outcome.Pools[0].Info().Gate)
				r.remove(spec)
				asBefore()
			})
		})
	}
}

func TestLBCsRuleForAnNLBWithoutGroupsBecomesMoorings(t *testing.T) {
	simulate(t, func(r *rig) {
		r.replaceLBC()
		asBefore := r.snapshot()
		spec := r.plantLBC(r.lbcService("web", nil), "")
		handover := r.planHandover(spec)
		must(handover.Apply(r.ctx()))
		r.Equal(10*time.Minute, handover.Outcome().Pending)
		r.NotContains(fmt.Sprint(r.sim.State().SecurityGroups), lbcRule)
		r.ensure(spec)
		r.Contains(r.nodeRules(), "tcp/30080 from 10.0.0.0/16")
		r.NotContains(r.nodeRules(), "tcp/30080 from 0.0.0.0/0")
		r.remove(spec)
		asBefore()
	})
}

func TestLBCsTagsAloneProveNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		r.replaceLBC()
		spec := r.plantLBC(r.lbcService("web", nil), r.addLBCBackendGroup())
		address := spec.Published
		spec.Published, spec.FirstSync = nil, true
		r.refused(spec, cloud.NotOwner, "nothing shows")

		other := r.lbcService("other", nil)
		other.Adopt, other.Published = r.plan(r.ctx(), spec).Found.Candidates()[0].ID, address
		r.refused(other, cloud.NotOwner, "AWS Load Balancer Controller's tags")
	})
}

func TestTakeoverDoesNotGuessLBCsDefaultTargetType(t *testing.T) {
	simulate(t, func(r *rig) {
		r.replaceLBC()
		spec := r.plantLBC(r.withPods(r.lbcService("web", nil), 8080), r.addLBCBackendGroup())
		spec.PodTargets = false
		r.ErrorContains(r.plan(r.ctx(), spec).Err, "defaultTargetType")
	})
}
