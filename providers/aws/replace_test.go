package aws

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/providers/aws/plan"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// serving returns a Service that has its load balancer, and allows a replacement.
func (r *rig) serving(annotations notes) *cloud.Spec {
	spec := r.service("web", annotations)
	r.ensure(spec)
	spec.MayReplace = true
	return spec
}

// replaceUntil takes steps until the replacement is at the given one, and returns what applying that did.
func (r *rig) replaceUntil(spec *cloud.Spec, step cloud.Reason) error {
	r.t.Helper()
	for range 30 {
		result := reconcile.Plan(r.ctx(), r.backend, reconcile.Request{
			Spec: *spec,
			Retire: func(ctx context.Context, retirement reconcile.Retirement) error {
				return r.DeleteResource(ctx, cloud.Resource{Kind: cloud.KindLoadBalancer, ID: retirement.LoadBalancer})
			},
		})
		r.NoError(result.Err)
		_, err := result.Apply(r.ctx())
		outcome, _ := result.Outcome()
		spec.Published = mapped(outcome.Ingress, cloud.Ingress.Address)
		if result.Replacement.Step == step {
			return err
		}
		r.NoError(err)
		time.Sleep(result.Replacement.NextStep)
	}
	r.FailNow("the replacement did not get there")
	return nil
}

func TestWhatCannotOverlapIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		before, edit notes
		reason       cloud.Reason
		message      string
	}{
		"a chosen name": {
			notes{"type": "classic", "name": "shop"}, notes{"type": "nlb"},
			cloud.Unsupported, "both need the name shop",
		},
		"an HTTP listener": {
			notes{"type": "classic", "backend-protocol": "http"}, notes{"type": "nlb"},
			cloud.Unsupported, "X-Forwarded-For",
		},
		"an HTTP listener that the same edit removes": {
			notes{"type": "classic", "backend-protocol": "http"}, notes{"type": "nlb", "backend-protocol": ""},
			cloud.Unsupported, "X-Forwarded-For",
		},
		"PROXY 1 to 2": {
			notes{"type": "classic", "proxy-protocol": "*"}, notes{"type": "nlb"},
			cloud.NeedsUpgrade, "get version 1 of the PROXY protocol, and would get version 2",
		},
		"PROXY 2 to 1": {
			notes{"type": "nlb", "proxy-protocol": "*"}, notes{"type": "classic"},
			cloud.NeedsUpgrade, "get version 2 of the PROXY protocol, and would get version 1",
		},
		"shared node rules": {
			notes{"type": "nlb", "disable-nlb-sg": "true"}, notes{"internal": "true"},
			cloud.Unsupported, "the same node rules",
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				web := r.serving(test.before)
				annotate(web, test.edit)
				r.refused(web, test.reason, "is not replaced yet", test.message)
			})
		})
	}
}

func TestAReplacementNeedsReadableTags(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.serving(notes{"type": "classic"})
		r.setPolicy(awssim.Policy{Deny: []string{"elasticloadbalancing:DescribeTags"}})
		annotate(web, notes{"type": "nlb"})

		result := reconcile.Plan(r.ctx(), r.backend, reconcile.Request{Spec: *web})
		r.ErrorContains(result.Err, "mooring.dev/replace")
		r.ErrorContains(result.Err, "DescribeTags")
		r.Empty(result.Changes())
	})
}

func TestAReplacementCannotHaveTheOldElasticIP(t *testing.T) {
	simulate(t, func(r *rig) {
		address := r.sim.AddAddress(awssim.Address{}).AllocationID
		web := r.serving(notes{"type": "nlb", "subnets": r.env.Public[0].ID, "eip-allocations": address})
		annotate(web, notes{"name": "other"})
		r.refused(web, cloud.Unsupported, "both need the Elastic IP "+address)

		annotate(web, notes{"eip-allocations": r.sim.AddAddress(awssim.Address{}).AllocationID})
		web.Targets = r.nodes[:1]
		r.NoError(r.replaceUntil(web, reconcile.Removing))
		r.Equal("other", r.nlbOf(web).Name)
	})
}

func TestTheOldClassicKeepsItsSettingsBesideAnNLBOfPods(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.serving(notes{"type": "classic", "proxy-protocol": "*", "connection-idle-timeout": "300"})
		before := r.classicOf(web)

		annotate(web, notes{"type": "nlb", "connection-idle-timeout": "", "internal": "true",
			"subnets": r.env.Private[0].ID})
		web.Upgrade = true
		web.PodTargets = true
		web.Ports[0].TargetPort = 8080
		web.Pods = []cloud.Target{r.podOn(r.nodes[0], 80, 8080)}
		web.Overlap = time.Hour
		r.NoError(r.replaceUntil(web, reconcile.Overlapping))

		r.Equal("true", r.groupOf(web).Attributes["proxy_protocol_v2.enabled"])
		after := r.sim.State().ClassicBalancers[before.Name]
		r.Equal("3600s", after.Tags["mooring.dev/replacement"])
		after.Tags = before.Tags
		r.Equal(before, after)
	})
}

func TestAnOldNLBWithoutSecurityGroupsIsNarrowedByItsNodeRules(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.plantNLB(r.service("web", nil), oldNLB{})
		r.takeOver(web)
		web.MayReplace = true
		web.Overlap = time.Hour
		annotate(web, notes{"internal": "true"})
		web.SourceRanges = cidrs("192.0.2.0/24")
		r.NoError(r.replaceUntil(web, reconcile.Preparing))
		r.Contains(plan.Join(r.nodeRules()), "192.0.2.0/24")

		web.SourceRanges = nil
		r.NoError(r.replaceUntil(web, reconcile.Overlapping))
		r.Contains(plan.Join(r.nodeRules()), "192.0.2.0/24")
		r.NotContains(plan.Join(r.nodeRules()), "0.0.0.0/0")
	})
}

func TestDeletionProtectionKeepsAReplacedNLB(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.serving(notes{"type": "nlb", "attributes": "deletion_protection.enabled=true"})
		old := r.nlbOf(web).ARN
		annotate(web, notes{"internal": "true"})
		r.ErrorContains(r.replaceUntil(web, reconcile.Removing), "deletion protection")
		r.Contains(r.sim.State().LoadBalancers, old)

		annotate(web, notes{"attributes": "deletion_protection.enabled=false"})
		r.NoError(r.replaceUntil(web, reconcile.Removing))
		r.NotContains(r.sim.State().LoadBalancers, old)
	})
}

func TestAReplacementGivesTheOldOneNoForbiddenCertificate(t *testing.T) {
	eachKind(t, func(r *rig) {
		own := r.sim.AddCertificate("")
		forbidden := r.sim.AddCertificate("")
		web := r.service("web", notes{"ssl-cert": own}, 443, 8443)
		r.ensure(web)
		check := func(plan *cloud.Plan) []cloud.Problem {
			if slices.ContainsFunc(plan.References, func(used cloud.Reference) bool { return used.ID == forbidden }) {
				return []cloud.Problem{cloud.Problemf(cloud.Blocking, cloud.Unsupported, "another team's")}
			}
			return nil
		}

		web.MayReplace = true
		web.Ports = web.Ports[:1]
		annotate(web, notes{"internal": "true", "ssl-cert": forbidden})
		result := reconcile.Plan(r.ctx(), r.backend, reconcile.Request{Spec: *web, Check: check})
		_, err := result.Apply(r.ctx())
		r.NoError(err)
		r.ErrorContains(result.Err, "another team's")

		state := r.sim.State()
		balancers, err := json.Marshal([]any{state.LoadBalancers, state.ClassicBalancers})
		r.NoError(err)
		r.NotContains(string(balancers), forbidden)
		r.Contains(string(balancers), own)
	})
}

func TestAllowingAReplacementCostsNoCall(t *testing.T) {
	eachKind(t, func(r *rig) {
		web := r.serving(nil)
		web.Known = r.listed(web).ID
		calls := func(mayReplace bool) []string {
			r.forget()
			web.MayReplace = mayReplace
			before := len(r.sim.Calls())
			r.NoError(r.plan(r.ctx(), web).Err)
			return mapped(r.sim.Calls()[before:], func(call awssim.Call) string { return call.Action })
		}
		r.ElementsMatch(calls(false), calls(true))
	})
}
