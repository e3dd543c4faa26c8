package aws

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

// podsOnBareEdge returns a Service whose pods are attached to someone else's NLB. That has no security
// group, and keeps the clients' addresses.
func (r *rig) podsOnBareEdge(name string, port int32) *cloud.Spec {
	spec := r.withPods(r.service(name, nil), port)
	spec.Attaches = true
	spec.TargetGroups = []cloud.PortGroup{{Port: "80", Group: name}}

	elb := r.clients.ELBv2
	lb, err := elb.CreateLoadBalancer(r.ctx(), &elbv2.CreateLoadBalancerInput{
		Name: &name, Type: "network", Subnets: simSubnetIDs(r.env.Public...),
	})
	r.NoError(err)
	group, err := elb.CreateTargetGroup(r.ctx(), &elbv2.CreateTargetGroupInput{
		Name: &name, VpcId: &r.env.VPC.ID, Port: &port, Protocol: "TCP", TargetType: "ip",
		Tags: tags.Set{cloud.GrantTag: string(spec.Grant())}.ForELBv2(),
	})
	r.NoError(err)
	arn := group.TargetGroups[0].TargetGroupArn
	r.NoError(api.ErrorOf(elb.ModifyTargetGroupAttributes(r.ctx(), &elbv2.ModifyTargetGroupAttributesInput{
		TargetGroupArn: arn,
		Attributes: []elbv2types.TargetGroupAttribute{
			{Key: aws.String(model.AttributeClientIP), Value: aws.String("true")},
		},
	})))
	r.NoError(api.ErrorOf(elb.CreateListener(r.ctx(), &elbv2.CreateListenerInput{
		LoadBalancerArn: lb.LoadBalancers[0].LoadBalancerArn, Port: aws.Int32(80), Protocol: "TCP",
		DefaultActions: []elbv2types.Action{{Type: "forward", TargetGroupArn: arn}},
	})))
	return spec
}

func (r *rig) mustSync(spec *cloud.Spec) {
	r.t.Helper()
	_, err := r.sync(spec)
	r.NoError(err)
	time.Sleep(5 * time.Minute)
}

// removeWithTargets is remove for a Service that may be attached.
func (r *rig) removeWithTargets(spec *cloud.Spec) {
	r.t.Helper()
	r.NoError(r.sweep(cloud.Scope{Cluster: r.cluster.ID, Service: &spec.Service, IsTarget: cloud.TargetTest(spec.Pods)}))
	time.Sleep(10 * time.Minute)
}

func TestRuleThatAnAttachedAndAnOwnNLBShareGoesWithTheLast(t *testing.T) {
	const shared = "tcp/8080 from 0.0.0.0/0"
	names := []string{"own", "attached"}
	for first := range names {
		for leaves := range names {
			t.Run(fmt.Sprintf("%s comes first, and %s leaves first", names[first], names[leaves]), func(t *testing.T) {
				simulate(t, func(r *rig) {
					services := []*cloud.Spec{r.podsWithoutGroup("own", 8080), r.podsOnBareEdge("attached", 8080)}
					r.mustSync(services[first])
					r.mustSync(services[1-first])
					for _, spec := range services {
						r.Empty(changesIn(r.plan(r.ctx(), spec)), "the two fight over the rule")
					}

					r.removeWithTargets(services[leaves])
					r.Contains(r.nodeRules(), shared)
					r.removeWithTargets(services[1-leaves])
					r.NotContains(r.nodeRules(), shared)
				})
			})
		}
	}
}
