package aws

import (
	"net/netip"
	"testing"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// podOn gives a Node another address, and returns a pod that has it.
func (r *rig) podOn(node cloud.Target, servicePort, port int32) cloud.Target {
	nic := node.Instance.Interfaces[0]
	octets := nic.Addresses[0].IP.As4()
	address := netip.AddrFrom4([4]byte{octets[0], octets[1], octets[2] + 1, 10})
	if !r.node(string(node.Instance.ID)).Instance.HasAddress(address) {
		r.sim.AssignAddresses(nic.ID, address.String())
	}
	pod := r.node(string(node.Instance.ID))
	pod.Address, pod.Pod = address, &cloud.Pod{Name: address.String(), Port: port, ServicePort: servicePort}
	return pod
}

func (r *rig) withPods(spec *cloud.Spec, port int32) *cloud.Spec {
	spec.PodTargets, spec.Ports[0].TargetPort, spec.Pods = true, port, nil
	for _, node := range r.nodes[:2] {
		spec.Pods = append(spec.Pods, r.podOn(node, spec.Ports[0].Port, port))
	}
	return spec
}

func TestPodsAreTargetsWithoutNodePorts(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.withPods(r.service("web", nil, 80, 443), 8080)
		spec.Ports[0].NodePort, spec.Ports[1].NodePort = 0, 0
		// The second port is named, and differs by pod.
		spec.Pods = append(spec.Pods, r.podOn(r.nodes[0], 443, 8443), r.podOn(r.nodes[1], 443, 9443))
		asBefore := r.snapshot()
		r.Empty(r.ensure(spec))
		ports := mapped(r.health(spec), func(t cloud.RegisteredTarget) int32 { return t.Port })
		r.ElementsMatch([]int32{8080, 8080, 8443, 9443}, ports)
		r.Equal(awssim.HealthCheck{
			Protocol: "TCP", Port: "traffic-port", Interval: 5, Timeout: 4, Healthy: 2, Unhealthy: 2,
		}, r.groupOf(spec).HealthCheck)
		r.Len(r.nodeRules(), 1)
		outcome, err := r.outcome(spec)
		r.NoError(err)
		r.True(outcome.Ports[0].Listening && outcome.Ports[1].Listening)
		r.True(outcome.Zones.HasAll(r.nodes[0].Instance.Zone, r.nodes[1].Instance.Zone))
		r.False(outcome.Zones.Has(awssim.DefaultRegion + "z"))

		group := r.groupOf(spec).ARN
		r.ensure(r.withPods(spec, 8081))
		r.Equal(group, r.groupOf(spec).ARN, "a new targetPort needs no new group")
		r.remove(spec)
		asBefore()

		r.refused(r.withPods(r.service("old", notes{"type": "classic"}), 8080), cloud.Unsupported, "straight to pods")
	})
}

func TestPodsInterfaceDecidesWhichGroupAdmitsTheLoadBalancer(t *testing.T) {
	simulate(t, func(r *rig) {
		group, id := r.addGroup(nil), string(r.nodes[0].Instance.ID)
		nic := r.sim.AttachInterface(id,
			awssim.Interface{SubnetID: r.env.Private[0].ID, SecurityGroupIDs: []string{group}})
		r.sim.AssignAddresses(nic.ID, "10.0.40.16/28")
		spec, pod := r.service("web", nil), r.node(id)
		pod.Address, pod.Pod = netip.MustParseAddr("10.0.40.20"), &cloud.Pod{Name: "a", Port: 80, ServicePort: 80}
		spec.PodTargets, spec.Pods = true, []cloud.Target{pod}
		r.ensure(spec)
		r.Equal([]string{"all from " + r.nlbOf(spec).SecurityGroupIDs[1]}, r.rules(group))
	})
}

func TestServiceSwitchesBetweenNodesAndPodsOnlyToHealthyTargets(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		address := spec.Published
		r.timedHealth()
		time.Sleep(time.Hour)
		r.withPods(spec, 8080)
		for _, targetType := range []string{"ip", "instance"} {
			spec.PodTargets = targetType == "ip"
			for pending := true; pending; time.Sleep(15 * time.Second) {
				outcome, err := r.outcome(spec)
				r.NoError(err)
				group := r.groupOf(spec)
				state, _ := r.sim.TargetHealth(group.ARN, group.Targets[0])
				r.Equal("healthy", state)
				pending = outcome.Pending > 0
			}
			r.Equal(targetType, r.groupOf(spec).TargetType)
			r.Len(r.sim.State().TargetGroups, 1)
		}
		r.Equal(address, spec.Published)
	})
}

func TestSourceRangesHoldForPodsWithoutASecurityGroup(t *testing.T) {
	simulate(t, func(r *rig) {
		one := r.withPods(r.service("one", notes{"disable-nlb-sg": "true"}), 8080)
		asBefore := r.snapshot()
		r.ensure(one)
		r.Equal("false", r.groupOf(one).Attributes[model.AttributeClientIP])
		r.Contains(r.nodeRules(), "tcp/8080 from "+r.env.Public[0].CIDR)
		r.NotContains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")

		two := r.withPods(r.service("two", notes{"disable-nlb-sg": "true"}), 8080)
		for _, spec := range []*cloud.Spec{one, two} {
			spec.SourceRanges = cidrs("192.0.2.0/24")
			r.ensure(spec)
			r.Equal("true", r.groupOf(spec).Attributes[model.AttributeClientIP])
		}
		r.remove(one)
		r.Subset(r.nodeRules(), []string{"tcp/8080 from 192.0.2.0/24", "tcp/8080 from " + r.env.Public[0].CIDR},
			"the other's pods have the same port")
		two.SourceRanges = nil
		r.NoError(r.syncTargets(two))
		r.Contains(r.nodeRules(), "tcp/8080 from 192.0.2.0/24", "an edit that is not applied closes nothing")
		r.NotContains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0", "and opens nothing")
		two.SourceRanges = cidrs("192.0.2.0/24")
		r.withPods(two, 22)
		r.ErrorContains(r.plan(r.ctx(), two).Err, "open that port of the Nodes")
		r.remove(two)
		asBefore()
	})
}

func TestLocalServiceGetsTheFastestSafeCheckAndKeepsItsConnections(t *testing.T) {
	const terminates = "target_health_state.unhealthy.connection_termination.enabled"
	simulate(t, func(r *rig) {
		spec, old := r.service("web", nil), r.plantNLB(r.service("old", nil), oldNLB{})
		spec.HealthCheckNodePort, old.HealthCheckNodePort = 32000, 32001
		r.ensure(spec)
		r.ensure(old)
		r.Equal([]any{5, "false"}, []any{r.groupOf(spec).HealthCheck.Interval, r.groupOf(spec).Attributes[terminates]})
		r.Equal([]any{10, "true"}, []any{r.groupOf(old).HealthCheck.Interval, r.groupOf(old).Attributes[terminates]})
		r.Equal(59*time.Second, r.Parse(*spec).Pool.TimeToUnhealthy())

		annotate(spec, notes{"healthcheck-timeout": "8"})
		r.ensure(spec)

		other := r.service("classic", notes{"type": "classic"})
		other.HealthCheckNodePort = 32002
		r.ensure(other)
		r.Equal([]int{5, 3}, []int{r.classicOf(other).HealthCheck.Interval, r.classicOf(other).HealthCheck.Unhealthy})
	})
}

func TestListenerDoesNotLeaveUnhealthyNodesForNoPods(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		for _, id := range nodeIDs(r.nodes...) {
			r.sim.FailHealthChecks(id, true)
		}
		spec.PodTargets, spec.Pods = true, []cloud.Target{}
		outcome, err := r.outcome(spec)
		r.NoError(err)
		r.NotEmpty(outcome.Waiting)
		r.Equal("instance", r.groupOf(spec).TargetType)
	})
}

func TestQUICRegistersEachPodWithItsServerID(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.withPods(r.service("web", notes{"quic-enabled-ports": "443"}, 443), 8443)
		spec.Ports[0].Protocol = cloud.UDP
		spec.Pods[0].Pod.ServerID = "0123456789abcdef"
		asBefore := r.snapshot()
		r.warned(r.ensure(spec), cloud.PodsLeftOut, "no QUIC server ID")
		r.Empty(r.nlbOf(spec).SecurityGroupIDs)
		r.Equal("QUIC", r.groupOf(spec).Protocol)
		r.Equal([]string{"0123456789abcdef"}, mapped(r.health(spec), func(t cloud.RegisteredTarget) string { return t.ServerID }))

		spec.Pods = spec.Pods[1:]
		spec.Pods[0].Pod.ServerID = "fedcba9876543210"
		r.Empty(r.ensure(spec))
		r.Contains(mapped(r.health(spec), func(t cloud.RegisteredTarget) string { return t.ServerID }), "fedcba9876543210")
		r.remove(spec)
		asBefore()
	})
}

func TestRulesFollowClientIPsThatOutlastTheSourceRanges(t *testing.T) {
	for name, plant := range map[string]func(r *rig) *cloud.Spec{
		"cloud-provider-aws": func(r *rig) *cloud.Spec {
			spec := r.plantNLB(r.service("web", nil), oldNLB{})
			r.takeOver(spec)
			spec.Upgrade = true
			return spec
		},
		"load balancer controller": func(r *rig) *cloud.Spec {
			r.replaceLBC()
			return r.lbcService("web", notes{"disable-nlb-sg": "true", "scheme": "internet-facing"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := r.withPods(plant(r), 8080)
				spec.SourceRanges = cidrs("192.0.2.0/24")
				r.ensure(spec)
				spec.SourceRanges = nil
				r.ensure(spec)
				r.Equal("true", r.groupOf(spec).Attributes[model.AttributeClientIP])
				r.Contains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
			})
		})
	}
}

func (r *rig) podsWithoutGroup(name string, port int32, ranges ...string) *cloud.Spec {
	spec := r.withPods(r.service(name, notes{
		"disable-nlb-sg": "true", "target-group-attributes": model.AttributeClientIP + "=true",
	}), port)
	spec.SourceRanges = cidrs(ranges...)
	return spec
}

func TestPodsPortDoesNotOpenANodePort(t *testing.T) {
	simulate(t, func(r *rig) {
		r.refused(r.podsWithoutGroup("web", 31234), cloud.Unsupported, "port 31234", "that port of the Nodes")
	})
}

func TestSharedPodPortDoesNotDefeatSourceRanges(t *testing.T) {
	simulate(t, func(r *rig) {
		r.ensure(r.podsWithoutGroup("private", 8080, "192.0.2.0/24"))
		r.refused(r.podsWithoutGroup("public", 8080), cloud.Unsupported, "0.0.0.0/0 would open those too")
		r.refused(r.podsWithoutGroup("narrow", 8080, "192.0.2.0/28"), cloud.Unsupported, "not enforced", "192.0.2.0/24")

		same := r.podsWithoutGroup("same", 8080, "192.0.2.0/24")
		r.Empty(r.ensure(same))
		same.SourceRanges = nil
		r.refused(same, cloud.Unsupported, "would open those too")
		same.SourceRanges = cidrs("192.0.2.0/28")
		r.warned(r.ensure(same), cloud.Unsupported, "not enforced")

		moving := r.podsWithoutGroup("moving", 9090)
		r.ensure(moving)
		_, err := r.sync(r.withPods(moving, 8080))
		r.ErrorContains(err, "would open those too")
		r.NotContains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
	})
}

func TestZonesFollowThePods(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", notes{"subnets": r.env.Public[0].ID}, 80, 443)
		spec.Targets, spec.PodTargets = r.nodes[:1], true
		spec.Pods = []cloud.Target{r.podOn(r.nodes[0], 80, 8080), r.podOn(r.nodes[1], 443, 8443)}
		blocked := func() []bool {
			return mapped(must(r.outcome(spec)).Ports, func(port cloud.PortState) bool { return port.Blocked != "" })
		}
		r.warned(r.ensure(spec), cloud.PodsLeftOut, "pods in us-east-1b")
		r.Equal([]bool{false, true}, blocked())

		annotate(spec, notes{"subnets": ""})
		r.Equal([]bool{false, false}, blocked())
		r.Empty(r.ensure(spec))
		r.ElementsMatch(simSubnetIDs(r.env.Public[:2]...), r.view(spec).subnets)
	})
}
