package aws

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/securitygroups"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// confine gives the rig's credentials the printed policy, and the further actions.
func (r *rig) confine(request cloud.PolicyRequest, more ...string) {
	if request.Cluster == "" {
		request.Cluster = r.cluster.ID
	}
	r.setPolicy(awssim.Policy{Allow: more, Documents: []string{string(must(r.config.AccessPolicy(request)).Document)}})
}

func (r *rig) denied(err error, what ...any) {
	r.t.Helper()
	r.True(api.Forbidden(err), "%v: %v", what, err)
}

// partsOf returns the load balancer, and its listeners, target groups and security groups.
func (r *rig) partsOf(spec *cloud.Spec) []tags.Resource {
	id := r.listed(spec).ID
	parts := []tags.Resource{{API: tags.Classic, ID: string(id)}}
	if snapshot.IsARN(id) {
		parts[0].API = tags.ELBv2
		for _, listener := range r.nlbOf(spec).Listeners {
			parts = append(parts, tags.Resource{API: tags.ELBv2, ID: listener.ARN},
				tags.Resource{API: tags.ELBv2, ID: listener.TargetGroupARN})
		}
	}
	for _, group := range r.view(spec).groups {
		parts = append(parts, tags.Resource{API: tags.EC2, ID: group})
	}
	return parts
}

// cannotTouch tries, past Mooring's own checks, to retag and to delete each resource.
func (r *rig) cannotTouch(resources ...tags.Resource) {
	r.t.Helper()
	unchanged := r.snapshot()
	client := tags.Client{API: r.clients}
	claims := r.exampleTags(r.cluster.ID).With(tags.Set{
		tags.GroupCluster: string(r.cluster.ID), tags.LBCCluster: "eks", tags.LBCStack: "default/web",
	})
	for _, res := range resources {
		r.denied(client.Add(r.ctx(), res, claims), res)
		for key, value := range claims {
			r.denied(client.Add(r.ctx(), res, tags.Set{key: value}), res, key)
			r.denied(client.Remove(r.ctx(), res, []string{key}), res, key)
		}
		resource := cloud.Resource{Kind: cloud.KindLoadBalancer, ID: cloud.ResourceID(res.ID)}
		switch {
		case strings.Contains(res.ID, ":listener/"):
			r.denied(api.ErrorOf(r.clients.ELBv2.DeleteListener(r.ctx(),
				&elbv2.DeleteListenerInput{ListenerArn: &res.ID})))
			continue
		case strings.Contains(res.ID, ":targetgroup/"):
			resource.Kind = cloud.KindTargetGroup
			r.denied(r.register(res.ID))
		case res.API == tags.EC2:
			resource.Kind = cloud.KindSecurityGroup
		}
		r.denied(r.DeleteResource(r.ctx(), resource), res)
	}
	unchanged()
}

func (r *rig) register(targetGroup string) error {
	return api.ErrorOf(r.clients.ELBv2.RegisterTargets(r.ctx(), &elbv2.RegisterTargetsInput{
		TargetGroupArn: &targetGroup, Targets: []elbv2types.TargetDescription{{Id: &nodeIDs(r.nodes...)[0]}},
	}))
}

func (r *rig) admit(group string) error {
	return r.groups.Authorize(r.ctx(), group, securitygroups.Rules{securitygroups.PortRule("tcp", 22, "0.0.0.0/0"): ""})
}

func TestBlueCannotDeleteOrRetagGreensLoadBalancer(t *testing.T) {
	eachKind(t, func(green *rig) {
		// Green's ID starts with blue's.
		blue := green.neighbour(string(green.cluster.ID[:3]))
		own, theirs, released := blue.service("web", nil), green.service("web", nil), green.service("kept", nil)
		green.ensure(theirs)
		green.ensure(released)
		parts := append(green.partsOf(theirs), green.partsOf(released)[0])
		green.NoError(green.release(green.listed(released), false))
		older := green.plantNLB(green.service("older", nil), oldNLB{managedGroup: true})
		parts = append(parts, green.partsOf(older)...)
		parts = append(parts, tags.Resource{API: tags.EC2, ID: green.env.NodeGroup.ID})

		blue.replaceLBC()
		for _, request := range []cloud.PolicyRequest{
			{ServicesOnly: true}, {}, {Routes: true, Adoptable: []cloud.ResourceID{"another"}},
		} {
			blue.confine(request)
			blue.ensure(own)
			blue.cannotTouch(parts...)
			blue.denied(blue.admit(green.view(theirs).groups[0]))
			blue.remove(own)
		}
	})
}

func TestTheClusterTagAloneGivesNoLoadBalancerAway(t *testing.T) {
	simulate(t, func(r *rig) {
		apiServer := must(r.clients.ELBv2.CreateLoadBalancer(r.ctx(), &elbv2.CreateLoadBalancerInput{
			Name: new("api"), Type: "network", Subnets: simSubnetIDs(r.env.Public...),
			Tags: tags.Set{tags.ClusterKey(r.cluster.ID): tags.Owned}.ForELBv2(),
		})).LoadBalancers[0]
		shared := r.addGroup(awssim.Tags{tags.ClusterKey(r.cluster.ID): tags.Shared})
		ofEKS := r.partsOf(r.plantClassic(r.service("web", nil), ""))

		r.confine(cloud.PolicyRequest{Routes: true})
		r.cannotTouch(tags.Resource{API: tags.ELBv2, ID: *apiServer.LoadBalancerArn},
			tags.Resource{API: tags.EC2, ID: shared})
		r.denied(api.ErrorOf(r.clients.EC2.DeleteTags(r.ctx(), &ec2.DeleteTagsInput{Resources: []string{shared}})))
		r.NoError(r.admit(shared))

		r.confine(cloud.PolicyRequest{ServicesOnly: true})
		r.cannotTouch(ofEKS...)
	})
}

func TestOnlyItsOwnerGrantsATargetGroup(t *testing.T) {
	simulate(t, func(r *rig) {
		create := func(name string, set tags.Set) (string, error) {
			out, err := r.clients.ELBv2.CreateTargetGroup(r.ctx(), &elbv2.CreateTargetGroupInput{
				Name: &name, VpcId: &r.env.VPC.ID, Port: new(int32(80)), Protocol: "TCP", Tags: set.ForELBv2(),
			})
			if err != nil {
				return "", err
			}
			return *out.TargetGroups[0].TargetGroupArn, nil
		}
		grant := tags.Set{"mooring.dev/attach": "demo/default/web"}
		granted := must(create("granted", grant))
		ofAnother := must(create("another", tags.Set{"mooring.dev/attach": "demo-2/default/web"}))
		r.confine(cloud.PolicyRequest{})

		r.NoError(r.register(granted))
		r.denied(r.DeleteResource(r.ctx(), cloud.Resource{Kind: cloud.KindTargetGroup, ID: cloud.ResourceID(granted)}))
		r.cannotTouch(tags.Resource{API: tags.ELBv2, ID: ofAnother})
		own := must(create("own", r.exampleTags(r.cluster.ID)))
		for _, set := range []tags.Set{grant, {"Mooring.dev/Attach": "demo/default/web"}} {
			r.denied(api.ErrorOf(create("new", r.exampleTags(r.cluster.ID).With(set))))
			for _, arn := range []string{own, granted, ofAnother} {
				r.denied(tags.Client{API: r.clients}.Add(r.ctx(), tags.Resource{API: tags.ELBv2, ID: arn}, set))
			}
		}
	})
}

func TestTakeoversWorkUnderThePrintedPolicy(t *testing.T) {
	t.Parallel()
	for name, plant := range map[string]func(r *rig) *cloud.Spec{
		"classic": func(r *rig) *cloud.Spec { return r.plantClassic(r.service("web", nil), "") },
		"nlb":     func(r *rig) *cloud.Spec { return r.plantNLB(r.service("web", nil), oldNLB{managedGroup: true}) },
		"lbc": func(r *rig) *cloud.Spec {
			r.replaceLBC()
			spec := r.plantLBC(r.lbcService("web", nil), r.addLBCBackendGroup())
			r.confine(cloud.PolicyRequest{ServicesOnly: true})
			must(r.planHandover(spec).Apply(r.ctx()))
			return spec
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := plant(r)
				address := spec.Published
				r.confine(cloud.PolicyRequest{ServicesOnly: name == "lbc"})
				r.Empty(r.ensure(spec))
				spec.Ports[0].NodePort = 31000
				spec.SourceRanges = cidrs("192.0.2.0/24")
				r.Empty(r.ensure(spec))
				r.Equal(address, spec.Published)
				r.remove(spec)
				state := r.sim.State()
				r.Zero(len(state.LoadBalancers) + len(state.ClassicBalancers) + len(state.TargetGroups))
			})
		})
	}
}

func TestAMoveToAnotherClusterNeedsTheNameAndEndsTheOldOnesAccess(t *testing.T) {
	eachKind(t, func(blue *rig) {
		green := blue.neighbour("green")
		blue.confine(cloud.PolicyRequest{})
		old := blue.service("web", nil)
		blue.ensure(old)
		lb := blue.listed(old)
		blue.NoError(blue.release(lb, true))
		blue.cleanup()

		next := green.service("web", nil)
		next.Adopt = lb.ID
		green.confine(cloud.PolicyRequest{})
		_, err := green.sync(next)
		green.denied(err)
		green.ErrorContains(err, "/"+lb.Name)

		green.confine(cloud.PolicyRequest{Adoptable: []cloud.ResourceID{lb.ID}})
		green.ensure(next)
		green.Equal(old.Published, next.Published)
		parts := green.partsOf(next)
		blue.confine(cloud.PolicyRequest{})
		blue.cannotTouch(parts...)

		green.confine(cloud.PolicyRequest{})
		next.Ports[0].NodePort = 31000
		green.ensure(next)
		green.remove(next)
	})
}

func TestNodeRulesStayInTheVPCOrInTheNamedGroups(t *testing.T) {
	simulate(t, func(r *rig) {
		untagged, named := r.addGroup(nil), r.addGroup(nil)
		elsewhere := r.sim.AddVPC(awssim.VPC{}).DefaultGroupID
		r.confine(cloud.PolicyRequest{})
		r.NoError(r.admit(untagged))
		r.denied(r.admit(elsewhere))
		r.denied(r.admit(r.addGroup(awssim.Tags{"aws:eks:cluster-name": "green"})))

		r.driver.NodeSecurityGroups = []string{named}
		r.restart()
		r.confine(cloud.PolicyRequest{})
		r.NoError(r.admit(named))
		r.denied(r.admit(untagged))
	})
}

func TestRoutesUnderThePrintedPolicy(t *testing.T) {
	simulate(t, func(r *rig) {
		stranger := r.neighbour("green").nodes[0]
		destination := netip.MustParsePrefix("100.96.1.0/24")
		r.confine(cloud.PolicyRequest{})
		r.denied(r.CreateRoute(r.ctx(), r.domain(), destination, r.nodes[0].Instance))

		r.confine(cloud.PolicyRequest{Routes: true})
		r.forget()
		r.route(destination, r.nodes[0])
		r.route(netip.MustParsePrefix("100.96.2.0/24"), r.launch(awssim.Instance{
			Interfaces: []awssim.Interface{{SubnetID: r.env.Private[0].ID}, {SubnetID: r.env.Private[0].ID}},
		}))
		r.denied(api.ErrorOf(r.clients.EC2.ModifyInstanceAttribute(r.ctx(), &ec2.ModifyInstanceAttributeInput{
			InstanceId: &nodeIDs(stranger)[0], SourceDestCheck: &ec2types.AttributeBooleanValue{Value: new(false)},
		})))
		r.denied(api.ErrorOf(r.clients.EC2.ModifyInstanceAttribute(r.ctx(), &ec2.ModifyInstanceAttributeInput{
			InstanceId: &nodeIDs(r.nodes...)[0], InstanceType: &ec2types.AttributeValue{Value: new("m5.xlarge")},
		})))
		r.cleanup()
		r.Empty(must(r.ListRoutes(r.ctx(), r.domain())))
		r.NotContains(r.sim.State().RouteTables[r.env.PrivateRoutes.ID].Tags, tags.PodCIDRsPrefix+"demo")
	})
}

func TestARepeatedDeletionSucceedsThoughIAMDeniesIt(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.confine(cloud.PolicyRequest{})
		spec := r.service("web", nil)
		r.ensure(spec)
		listing := must(r.ListResources(r.ctx(), cloud.Scope{Cluster: r.cluster.ID, ControllerMade: true}))
		r.cleanup()
		for _, resource := range listing.Resources {
			if resource.Ownership(r.cluster.ID) == cloud.Ours {
				r.NoError(r.DeleteResource(r.ctx(), resource), resource.ID)
			}
		}
		r.NotEmpty(where(r.sim.Writes(), func(call awssim.Call) bool { return call.Result == "AccessDenied" }))
	})
}

const askIAM = "iam:SimulatePrincipalPolicy"

func TestCheckUnderstandsAScopedPolicy(t *testing.T) {
	eachKind(t, func(r *rig) {
		for _, request := range []cloud.PolicyRequest{{}, {Routes: true}, {ServicesOnly: true}} {
			r.confine(request, askIAM)
			for _, verdict := range []cloud.Verdict{cloud.Failed, cloud.Doubted, cloud.Untested} {
				r.Empty(r.graded(verdict), "%+v", request)
			}
		}

		r.confine(cloud.PolicyRequest{Cluster: "green"}, askIAM)
		r.Subset(r.graded(cloud.Failed),
			[]string{"ec2:CreateSecurityGroup", "CreateLoadBalancer", "DeleteLoadBalancer"})

		r.confine(cloud.PolicyRequest{}, askIAM)
		r.driver.RouteTables = []string{r.env.PrivateRoutes.ID}
		r.restart()
		r.Equal([]string{otherPermissions, "ec2:CreateTags"}, r.graded(cloud.Doubted), "routes came after the policy")
	})
}

func TestCheckTestsWhatAFirstLoadBalancerNeeds(t *testing.T) {
	simulate(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.NoServiceLinkedRole = true })
		lacking := awssim.Policy{Deny: []string{"iam:CreateServiceLinkedRole", readAccount, readGateways}}
		r.setPolicy(lacking)
		spec := r.service("web", nil)
		_, err := r.sync(spec)
		r.ErrorContains(err, "iam:CreateServiceLinkedRole")
		r.sim.ResetCalls()
		r.Equal([]string{linkedRole, readAccount, readGateways}, r.graded(cloud.Failed))

		r.confine(cloud.PolicyRequest{}, askIAM, "iam:GetRole")
		r.Empty(r.graded(cloud.Failed))
		r.ensure(spec)
		r.sim.ResetCalls()

		r.setPolicy(lacking)
		r.Empty(r.graded(cloud.Failed), "the role exists now")
		r.Empty(r.graded(cloud.Doubted))
	})
}
