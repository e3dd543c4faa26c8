package aws

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/tags"
)

func TestNewNLB(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		spec.SourceRanges = cidrs("192.0.2.0/24")
		r.Empty(r.ensure(spec))

		lb, group := r.nlbOf(spec), r.groupOf(spec)
		r.Equal(spec.Service.LegacyName(), lb.Name)
		r.Equal(awssim.Tags{
			"kubernetes.io/cluster/demo": "owned", "kubernetes.io/service-name": "default/web",
			"mooring.dev/owner":       "service:" + string(spec.Service.UID),
			"mooring.dev/cluster-uid": string(r.cluster.UID),
		}, group.Tags)
		r.EqualValues(tags.Set(group.Tags).With(tags.Set{"mooring.dev/defaults": "2"}), lb.Tags)
		r.ElementsMatch(simSubnetIDs(r.env.Public...), r.view(spec).subnets)
		r.ElementsMatch(nodeIDs(r.nodes...), r.view(spec).targets)
		r.Equal(awssim.HealthCheck{
			Protocol: "TCP", Port: "traffic-port", Interval: 5, Timeout: 4, Healthy: 3, Unhealthy: 3,
		}, group.HealthCheck)
		r.Len(lb.SecurityGroupIDs, 2)
		r.ElementsMatch([]string{"tcp/80 from 192.0.2.0/24", "icmp/3-4 from 192.0.2.0/24"},
			r.rules(lb.SecurityGroupIDs[0]))
		r.Equal([]string{"all from " + lb.SecurityGroupIDs[1]}, r.nodeRules())
	})
}

func TestHandEditsAreUndone(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		lb := r.nlbOf(spec)
		ownRules, nodeRules := r.rules(lb.SecurityGroupIDs[0]), r.nodeRules()
		r.NoError(api.ErrorOf(r.clients.ELBv2.DeleteListener(r.ctx(),
			&elbv2.DeleteListenerInput{ListenerArn: aws.String(lb.Listeners[0].ARN)})))
		r.NoError(r.groups.Revoke(r.ctx(), r.env.NodeGroup.ID,
			securitygroups.Rules{securitygroups.GroupRule(lb.SecurityGroupIDs[1]): ""}))
		r.sim.AddRule(lb.SecurityGroupIDs[0],
			awssim.Rule{Protocol: "tcp", FromPort: 22, ToPort: 22, Source: "0.0.0.0/0"})

		r.ensure(spec)
		r.Equal(lb.Listeners[0].TargetGroupARN, r.nlbOf(spec).Listeners[0].TargetGroupARN)
		r.Equal(ownRules, r.rules(lb.SecurityGroupIDs[0]))
		r.Equal(nodeRules, r.nodeRules())

		r.NoError(r.DeleteResource(r.ctx(), r.listed(spec)))
		r.ensure(spec)
		r.ElementsMatch(nodeIDs(r.nodes...), r.view(spec).targets)
		r.Len(r.sim.State().TargetGroups, 1)
	})
}

func TestRedirectedListenerIsPutBack(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil, 80, 443)
		r.ensure(spec)
		listeners := r.nlbOf(spec).Listeners
		r.NoError(api.ErrorOf(r.clients.ELBv2.ModifyListener(r.ctx(), &elbv2.ModifyListenerInput{
			ListenerArn: aws.String(listeners[0].ARN),
			DefaultActions: []elbv2types.Action{
				{Type: elbv2types.ActionTypeEnumForward, TargetGroupArn: aws.String(listeners[1].TargetGroupARN)},
			},
		})))

		r.ensure(spec)
		r.Equal(listeners, r.nlbOf(spec).Listeners)
	})
}

func TestWhyNothingIsServed(t *testing.T) {
	eachKind(t, func(r *rig) {
		unallocated := r.service("unallocated", nil)
		unallocated.Ports[0].NodePort = 0
		r.refused(unallocated, cloud.NoTargets, "allocateLoadBalancerNodePorts")

		remote := r.service("remote", notes{"subnets": r.env.Public[0].ID})
		r.warned(r.ensure(remote), cloud.NodesLeftOut, "us-east-1b, us-east-1c")
		remote.Targets = r.nodes[1:]
		r.warned(r.ensure(remote), cloud.NoTargets, "only in us-east-1a")
	})
}

func TestNodeThatIsShuttingDownStopsNoOther(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		dying, joining := r.launch(awssim.Instance{}), r.launch(awssim.Instance{})
		r.sim.SetInstanceState(string(dying.Instance.ID), awssim.ShuttingDown) // since it was last read
		r.sim.SetInstanceState(string(r.nodes[1].Instance.ID), awssim.Terminated)
		spec.Targets = []cloud.Target{r.nodes[0], dying, joining}
		r.NoError(r.syncTargets(spec))
		r.ElementsMatch(nodeIDs(r.nodes[0], joining), without(r.view(spec).targets, nodeIDs(dying)))
	})
}

func TestTLSComesAndGoesInPlace(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil, 443)
		r.ensure(spec)
		before := r.nlbOf(spec).Listeners[0]
		certificate := r.sim.AddCertificate("")
		annotate(spec, notes{"ssl-cert": certificate})
		r.Equal([]string{"ModifyListener"}, r.writes(func() { r.ensure(spec) }))
		r.Equal([]string{before.ARN, "TLS", certificate}, func(l awssim.Listener) []string {
			return []string{l.ARN, l.Protocol, l.CertificateARN}
		}(r.nlbOf(spec).Listeners[0]))

		annotate(spec, notes{
			"backend-protocol": "ssl", "ssl-negotiation-policy": "ELBSecurityPolicy-TLS13-1-2-2021-06",
		})
		r.ensure(spec)
		r.Equal("TLS", r.groupOf(spec).Protocol)
		r.Equal("ELBSecurityPolicy-TLS13-1-2-2021-06", r.nlbOf(spec).Listeners[0].SSLPolicy)

		spec.Annotations = map[string]string{}
		r.ensure(spec)
		r.Equal("TCP", r.nlbOf(spec).Listeners[0].Protocol)
		r.Len(r.sim.State().TargetGroups, 1)
	})
}

func TestBadCertificateHarmsNoListener(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil, 443)
		r.ensure(spec)
		unchanged := r.snapshot()
		annotate(spec, notes{"ssl-cert": "arn:aws:acm:us-east-1:111111111111:certificate/missing"})
		_, err := r.sync(spec)
		r.warned([]cloud.Warning{cloud.Explain(err)}, cloud.InvalidSetting, "CertificateNotFound")
		unchanged()
	})
}

func TestReplacedClassicListenerKeepsItsTLSPolicy(t *testing.T) {
	simulate(t, func(r *rig) {
		r.setPolicy(cloudProviderAWSPolicy())
		certificate, strict := r.sim.AddCertificate(""), "ELBSecurityPolicy-TLS-1-2-2017-01"
		spec := r.service("web", notes{"type": "classic", "ssl-cert": certificate, "ssl-negotiation-policy": strict},
			443)
		r.ensure(spec)
		unchanged := r.snapshot()
		annotate(spec, notes{"ssl-cert": certificate + "0"})
		r.Error(api.ErrorOf(r.sync(spec)))
		unchanged()
		r.Empty(without(r.writes(func() {
			r.ErrorContains(api.ErrorOf(r.sync(spec)), "CertificateNotFound")
		}), []string{"SetLoadBalancerListenerSSLCertificate"}), "each retry would cut the connections")

		annotate(spec, notes{"ssl-cert": certificate, "ssl-negotiation-policy": ""})
		spec.Ports[0].NodePort = 31000
		r.ensure(spec)
		r.Equal([]string{model.TLSPolicyPrefix + strict}, r.classicOf(spec).Listeners[0].PolicyNames)
	})
}

func TestTagsChangeInPlace(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", notes{"additional-resource-tags": "team=a, old"})
		r.ensure(spec)
		lb := r.nlbOf(spec)
		r.sim.SetTags(lb.ARN, awssim.Tags(tags.Set(lb.Tags).With(tags.Set{"audited": "yes"})))
		annotate(spec, notes{"additional-resource-tags": "team=b,query=x=y"})
		r.ensure(spec)

		lb = r.nlbOf(spec)
		r.Equal("yes", lb.Tags["audited"])
		for _, found := range []awssim.Tags{
			lb.Tags, lb.Listeners[0].Tags, r.groupOf(spec).Tags,
			r.sim.State().SecurityGroups[lb.SecurityGroupIDs[0]].Tags,
		} {
			r.Subset(found, awssim.Tags{"team": "b", "query": "x=y"})
			r.NotContains(found, "old")
		}
		r.NotContains(r.sim.State().SecurityGroups[lb.SecurityGroupIDs[1]].Tags, "team",
			"the backend group is no one Service's")
	})
}

func TestClassicHasRoomForAsManyTagsAsBefore(t *testing.T) {
	simulate(t, func(r *rig) {
		asBefore := r.snapshot()
		spec := r.service("web", notes{"type": "classic", "additional-resource-tags": "a,b,c,d,e,f,g,h"})
		r.ensure(spec)
		r.Contains(r.classicOf(spec).Tags, "h")
		r.remove(spec)
		asBefore()
	})
}

func TestPublicBalancerSaysThatItStaysPublic(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		annotate(spec, notes{"internal": "true"})
		r.Empty(r.writes(func() { r.warned(r.ensure(spec), cloud.NeedsReplacement, "still public", "cannot change") }))
	})
}

func withUDP(spec *cloud.Spec) *cloud.Spec {
	twin := spec.Ports[len(spec.Ports)-1]
	twin.Name, twin.Protocol = "udp", cloud.UDP
	spec.Ports = append(spec.Ports, twin)
	return spec
}

func TestTCPAndUDPShareAListener(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("dns", nil, 53)
		r.ensure(spec)
		r.ensure(withUDP(spec))
		lb := r.nlbOf(spec)
		r.Len(lb.Listeners, 1)
		r.Equal("TCP_UDP", lb.Listeners[0].Protocol)
		r.Subset(r.rules(lb.SecurityGroupIDs[0]), []string{"tcp/53 from 0.0.0.0/0", "udp/53 from 0.0.0.0/0"})

		spec.Ports[1].NodePort++
		r.refused(spec, cloud.Unsupported, "the same nodePort")
		spec.Ports = spec.Ports[1:]
		r.ensure(spec)
		r.Equal("10256", r.groupOf(spec).HealthCheck.Port, "nothing answers TCP on a UDP node port")
	})
}

func TestFiftyServicesNeedOneNodeRule(t *testing.T) {
	simulate(t, func(r *rig) {
		var specs []*cloud.Spec
		for i := range 50 {
			spec := r.service(fmt.Sprint("web", i), nil, 80, 443)
			spec.SourceRanges = cidrs("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
			specs = append(specs, spec)
		}
		r.atOnce(specs, func(spec *cloud.Spec) error { return api.ErrorOf(r.sync(spec)) })
		r.Len(r.nodeRules(), 1)
		r.remove(specs[0])
		r.Len(r.nodeRules(), 1)
	})
}

func TestChoiceOfNodeGroup(t *testing.T) {
	eachKind(t, func(r *rig) {
		second, lone, plain := r.addGroup(awssim.ClusterTags("demo")), r.addGroup(nil),
			[]string{r.addGroup(nil), r.addGroup(nil)}
		spec := r.service("web", nil)
		r.ensure(spec)
		unclear := r.launchIn(plain...)
		spec.Targets = append(spec.Targets, r.launchIn(second, r.env.NodeGroup.ID), r.launchIn(lone), unclear)
		r.NoError(r.syncTargets(spec))
		r.Empty(r.rules(second), "the Node's other tagged group admits it already")
		r.Len(r.rules(lone), 1)
		r.warned(r.ensure(spec), cloud.NodesLeftOut, unclear.Node, "aws.nodeSecurityGroups")

		r.driver.NodeSecurityGroups = []string{r.env.NodeGroup.ID, lone, plain[1]}
		r.restart()
		r.Empty(r.ensure(spec))
		r.Len(r.rules(plain[1]), 1)
		r.remove(spec)
		r.Empty(slices.Concat(r.nodeRules(), r.rules(lone), r.rules(plain[0]), r.rules(plain[1])))
	})
}

func TestNodeRulesCanBeLeftAlone(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.driver.DisableNodeRules = true
		r.restart()
		spec := r.service("web", nil)
		r.ensure(spec)
		r.Empty(r.nodeRules())
		r.Len(r.view(spec).groups, 1)
	})
}

func TestOwnGroupGivesWayToNamedOnes(t *testing.T) {
	eachKind(t, func(r *rig) {
		one, two := r.addGroup(nil), r.addGroup(nil)
		asBefore := r.snapshot()
		spec := r.service("web", nil)
		spec.SourceRanges = cidrs("192.0.2.0/24")
		r.ensure(spec)
		own := r.view(spec).groups[0]
		for _, named := range []string{one, two} {
			annotate(spec, notes{"security-groups": named})
			r.warned(r.ensure(spec), cloud.IgnoredSetting, "source ranges are not enforced")
			r.Contains(r.view(spec).groups, named)
			r.Len(r.nodeRules(), 1)
		}
		r.NotContains(r.sim.State().SecurityGroups, own)
		r.remove(spec)
		asBefore()
	})
}

func TestPastAQuotaNothingThatWorksIsHarmed(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		spec.SourceRanges = manyRanges(1, 30)
		r.ensure(spec)
		exceeds := func(quota string) {
			t.Helper()
			_, err := r.sync(spec)
			r.warned([]cloud.Warning{cloud.Explain(err)}, cloud.QuotaExceeded, quota)
		}
		unchanged := r.snapshot()
		spec.SourceRanges = manyRanges(2, 60)
		exceeds("inbound rules per security group")
		unchanged()
		spec.SourceRanges = manyRanges(2, 30)
		r.ensure(spec) // a full group can still be exchanged

		r.configure(func(o *awssim.Options) { o.Quotas.TargetsPerGroup = 5 })
		for range 6 {
			spec.Targets = append(spec.Targets, r.launch(awssim.Instance{}))
		}
		exceeds("targets per load balancer")
		r.Len(r.view(spec).targets, 5)
		r.Subset(r.view(spec).targets, nodeIDs(r.nodes...))

		spec.Targets = where(spec.Targets, func(t cloud.Target) bool {
			return slices.Contains(r.view(spec).targets, string(t.Instance.ID))
		})
		for port := range int32(50) {
			spec.Ports = append(spec.Ports, cloud.Port{Protocol: cloud.TCP, Port: 1000 + port, NodePort: 31000 + port})
		}
		r.refused(spec, cloud.QuotaExceeded, "listeners per load balancer")
	})
}

func manyRanges(block byte, count int) []netip.Prefix {
	var ranges []netip.Prefix
	for i := range count {
		ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4([4]byte{172, block, byte(i), 0}), 24))
	}
	return ranges
}

func TestTargetQuotaIsReportedForOneNodeTooMany(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		r.configure(func(o *awssim.Options) { o.Quotas.TargetsPerGroup = len(r.nodes) })
		spec.Targets = append(spec.Targets, r.launch(awssim.Instance{}))
		r.Equal(cloud.Quota, cloud.KindOf(r.syncTargets(spec)))
	})
}
