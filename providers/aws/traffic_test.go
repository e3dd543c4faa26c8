package aws

import (
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/tags"
)

// timedHealth makes targets take as long to turn healthy as they do on AWS.
func (r *rig) timedHealth() {
	r.configure(func(o *awssim.Options) {
		o.RegistrationTime, o.TimedChecks, o.SubnetRemovalTime = 30*time.Second, true, 3*time.Minute
	})
}

// failOn makes the action fail the given number of times.
func (r *rig) failOn(action string, times int, code string) {
	r.sim.SetHook(func(call awssim.Call) (fault awssim.Fault) {
		if call.Action == action && times > 0 {
			times--
			fault = awssim.Fail(code)
		}
		return fault
	})
}

func (r *rig) outcome(spec *cloud.Spec) (cloud.Outcome, error) {
	result, err := r.step(spec)
	outcome, _ := result.Outcome()
	return outcome, err
}

func healthyOf(targets []cloud.RegisteredTarget) (ids []string) {
	return lo.FilterMap(targets, func(t cloud.RegisteredTarget, _ int) (string, bool) {
		return t.ID, t.Health == cloud.Healthy
	})
}

func TestOldTargetsAndTheirRuleStayUntilANewOneWorks(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		rules, pool := r.nodeRules(), r.addGroup(awssim.ClusterTags("demo"))
		r.timedHealth()
		time.Sleep(time.Hour)
		spec.Targets, r.unwanted = []cloud.Target{r.launchIn(pool)}, r.nodes
		r.sim.SetHook(func(call awssim.Call) (fault awssim.Fault) {
			return lo.Ternary(strings.HasPrefix(call.Action, "Register"), awssim.Fail("ServiceUnavailable"), fault)
		})
		r.Error(api.ErrorOf(r.step(spec)))
		r.sim.SetHook(nil)
		for range 2 {
			r.NoError(api.ErrorOf(r.step(spec)))
			r.ElementsMatch(nodeIDs(r.nodes...), healthyOf(r.health(spec)))
			r.Equal(rules, r.nodeRules())
		}
		time.Sleep(5 * time.Minute)
		r.NoError(api.ErrorOf(r.step(spec)))
		r.Equal(nodeIDs(spec.Targets...), r.view(spec).targets)
	})
}

func TestListenerKeepsAWorkingTargetGroupUntilTheNewOneIsHealthy(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		old := r.groupOf(spec)
		r.timedHealth()
		time.Sleep(time.Hour)
		spec.TargetNetwork = "private"
		for i, node := range spec.Targets {
			spec.Targets[i].Address = node.Instance.Interfaces[0].Addresses[0].IP
		}
		for range 2 {
			outcome, err := r.outcome(spec)
			r.NoError(err)
			r.Contains(outcome.Waiting, "no healthy target yet")
			r.Len(outcome.Pools, 2)
			r.True(outcome.Ports[0].Listening)
			r.Equal(old, r.groupOf(spec))
			r.forget()
		}
		time.Sleep(5 * time.Minute)
		r.ensure(spec)
		r.Equal("ip", r.groupOf(spec).TargetType)
		r.Len(r.sim.State().TargetGroups, 1)
	})
}

func TestListenerIsNotPointedAtAnEmptyTargetGroup(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", notes{"ssl-cert": r.sim.AddCertificate("")}, 443)
		r.ensure(spec)
		old := r.groupOf(spec)
		annotate(spec, notes{"backend-protocol": "ssl"})
		r.failOn("RegisterTargets", 100, "ServiceUnavailable")
		r.Error(api.ErrorOf(r.step(spec)))
		r.Equal(old, r.groupOf(spec))
	})
}

func TestNewListenerIsMadeBeforeAnOldOneGoes(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		spec.Ports[0].Port = 8080
		writes := where(r.writes(func() { r.ensure(spec) }), func(action string) bool {
			return strings.Contains(action, "Listener")
		})
		r.Len(writes, 2)
		r.Contains(writes[0], "Create")
	})
}

func TestOldHealthPortStaysOpenUntilTheCheckHasMoved(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.plantNLB(r.service("web", nil), oldNLB{})
		spec.HealthCheckNodePort = 32000
		r.ensure(spec)
		pool := r.addGroup(awssim.ClusterTags("demo"))
		spec.HealthCheckNodePort, spec.Targets = 32001, append(spec.Targets, r.launchIn(pool))
		r.failOn("ModifyTargetGroup", 1, "ValidationError")
		r.Error(api.ErrorOf(r.step(spec)))
		old := "tcp/32000 from " + r.env.Public[0].CIDR
		r.Contains(r.nodeRules(), old)
		r.Contains(r.rules(pool), old, "a new Node needs the live port too")
		r.ensure(spec)
		r.NotContains(append(r.nodeRules(), r.rules(pool)...), old)
	})
}

func TestProxyProtocolGetsACheckThatCanPass(t *testing.T) {
	simulate(t, func(r *rig) {
		check := func(spec *cloud.Spec) string {
			r.ensure(spec)
			return r.groupOf(spec).HealthCheck.Protocol + ":" + r.groupOf(spec).HealthCheck.Port
		}
		spec := r.service("web", notes{"type": "nlb"})
		spec.HealthCheckNodePort = 32000
		r.Equal("HTTP:32000", check(spec))
		annotate(spec, notes{"proxy-protocol": "*"})
		r.Equal([]string{"ModifyTargetGroup", "ModifyTargetGroupAttributes"}, r.writes(func() {
			r.Equal("TCP:traffic-port", check(spec))
		}))
		annotate(spec, notes{"healthcheck-port": "30999"})
		r.Equal("HTTP:30999", check(spec), "the Service's own port may understand the header")
		annotate(spec, notes{"proxy-protocol": "", "healthcheck-port": ""})
		r.Equal([]string{"ModifyTargetGroupAttributes", "ModifyTargetGroup"}, r.writes(func() {
			r.Equal("HTTP:32000", check(spec))
		}))

		dns := r.service("dns", notes{"target-group-attributes": "proxy_protocol_v2.enabled=true"}, 53)
		dns.Ports[0].Protocol = cloud.UDP
		r.Equal("TCP:10256", check(dns))
	})
}

func TestSubnetsChangeOneZoneAtATimeEachAfterTheLastIsHealthy(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", notes{"internal": "true"})
		r.ensure(spec)
		r.timedHealth()
		time.Sleep(time.Hour)
		wanted := simSubnetIDs(r.addSubnets(240, nil)...)
		annotate(spec, notes{"subnets": strings.Join(wanted, ",")})
		for steps := 0; ; steps++ {
			r.Less(steps, 100)
			outcome, err := r.outcome(spec)
			r.True(err == nil || cloud.IsWait(err), "%v", err)
			r.GreaterOrEqual(len(healthyOf(r.health(spec))), 2, "two zones serve at all times")
			if err == nil && outcome.Pending == 0 {
				break
			}
			time.Sleep(15 * time.Second)
		}
		r.ElementsMatch(wanted, r.view(spec).subnets)
	})
}

func TestLastZoneThatServesIsNotRemoved(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		spec.Targets = r.nodes[:1]
		r.ensure(spec)
		annotate(spec, notes{"subnets": strings.Join(simSubnetIDs(r.env.Public[1:]...), ",")})
		r.Empty(r.writes(func() {
			outcome, err := r.outcome(spec)
			r.NoError(err)
			r.Contains(outcome.Waiting, "no zone but us-east-1a")
		}))
	})
}

func TestSubnetIsNotRemovedForOneThatIsFull(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", notes{"internal": "true"})
		r.ensure(spec)
		full := r.addSubnets(240, nil)[0].ID
		r.sim.SetFreeIPs(full, 7)
		annotate(spec, notes{"subnets": full + "," + r.env.Private[1].ID})
		r.refused(spec, cloud.InvalidSetting, full, "8 free addresses")
	})
}

func TestPodsCanCallANewInternalNLB(t *testing.T) {
	simulate(t, func(r *rig) {
		preserved := func(spec *cloud.Spec) string {
			r.ensure(spec)
			return r.groupOf(spec).Attributes[model.AttributeClientIP]
		}
		spec := r.service("web", notes{"internal": "true"})
		r.Equal("false", preserved(spec))
		spec.HealthCheckNodePort = 32000
		r.Equal("true", preserved(spec))
		spec.HealthCheckNodePort = 0
		r.Equal("false", preserved(spec))
		annotate(spec, notes{"target-group-attributes": "preserve_client_ip.enabled=true"})
		r.Equal("true", preserved(spec))

		// One that an earlier release made lacks the tag.
		r.sim.SetTags(r.nlbOf(spec).ARN, lo.OmitByKeys(r.nlbOf(spec).Tags, []string{tags.Defaults}))
		annotate(spec, notes{"target-group-attributes": ""})
		r.Empty(r.writes(func() { r.Equal("true", preserved(spec)) }))

		r.Equal("true", preserved(r.service("public", nil)))
		r.Equal("true", preserved(withUDP(r.service("dns", notes{"internal": "true"}))))
		r.configure(func(o *awssim.Options) { o.NoNLBSecurityGroups = true })
		r.Equal("true", preserved(r.service("no-group", notes{"internal": "true"})))
	})
}

func TestClassicLoadBalancerDrainsByDefault(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", notes{"type": "classic"})
		r.ensure(spec)
		r.True(r.classicOf(spec).Attributes.Draining)
		annotate(spec, notes{"connection-draining-enabled": "false"})
		r.ensure(spec)
		r.False(r.classicOf(spec).Attributes.Draining)

		lb := tags.Resource{API: tags.Classic, ID: r.classicOf(spec).Name}
		r.NoError(tags.Client{API: r.clients}.Remove(r.ctx(), lb, []string{tags.Defaults}))
		annotate(spec, notes{"connection-draining-enabled": ""})
		r.ensure(spec)
		r.True(r.classicOf(spec).Attributes.Draining, "also on one that an earlier release made")
	})
}

func TestClassicTLSPolicySurvivesAFailedReplacement(t *testing.T) {
	const strict = "ELBSecurityPolicy-TLS-1-2-2017-01"
	for name, test := range map[string]struct {
		action, code string
		times        int
		restart      bool
	}{
		"duplicate":                 {"CreateLoadBalancerListeners", "DuplicateListener", 1, false},
		"throttle":                  {"CreateLoadBalancerListeners", "Throttling", 4, false},
		"outage and restart":        {"CreateLoadBalancerListeners", "ServiceUnavailable", 3, true},
		"policy is not set at once": {"SetLoadBalancerPoliciesOfListener", "ServiceUnavailable", 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := r.service("web", notes{
					"type": "classic", "ssl-cert": r.sim.AddCertificate(""), "ssl-negotiation-policy": strict,
				}, 443)
				r.ensure(spec)
				annotate(spec, notes{"ssl-negotiation-policy": ""})
				spec.Ports[0].NodePort = 31000
				r.failOn(test.action, test.times, test.code)
				_, err := r.step(spec)
				r.Equal(test.code == "ServiceUnavailable", err != nil, "%v", err)
				if test.restart {
					r.forget()
				}
				r.ensure(spec)
				r.Equal([]string{model.TLSPolicyPrefix + strict}, r.classicOf(spec).Listeners[0].PolicyNames)
			})
		})
	}
}

func TestEmptyListingChangesNothing(t *testing.T) {
	t.Parallel()
	for name, plant := range map[string]func(r *rig) *cloud.Spec{
		"nlb":     func(r *rig) *cloud.Spec { return r.service("web", notes{"name": "edge"}) },
		"classic": func(r *rig) *cloud.Spec { return r.service("web", notes{"type": "classic"}) },
		"taken over": func(r *rig) *cloud.Spec {
			spec := r.plantNLB(r.service("web", nil), oldNLB{managedGroup: true})
			spec.HealthCheckNodePort = 32000
			return spec
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := plant(r)
				r.ensure(spec)
				address, unchanged := spec.Published, r.snapshot()
				r.forget()
				calls, _ := r.cost(func() { r.NoError(api.ErrorOf(r.step(spec))) })
				for _, listing := range where(calls, awssim.Call.IsList) {
					r.sim.SetHook(func(call awssim.Call) (fault awssim.Fault) {
						return lo.Ternary(call.Service == listing.Service &&
							call.Action == listing.Action, awssim.EmptyList(), fault)
					})
					r.forget()
					_, err := r.step(spec)
					r.True(err == nil || cloud.IsWait(err), "%s: %v", listing.Action, err)
					r.Equal(address, spec.Published, listing.Action)
					unchanged()
				}
			})
		})
	}
}
