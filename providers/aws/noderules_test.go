package aws

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/securitygroups"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/tags"
)

func TestNodesOwnRuleIsNeverTakenForCloudProviderAWSs(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"annotation", "config"} {
		t.Run(how, func(t *testing.T) {
			simulate(t, func(r *rig) {
				nodes, spec := r.env.NodeGroup.ID, r.service("web", nil)
				if how == "config" {
					r.driver.ClassicSecurityGroup = nodes
					r.restart()
				} else {
					annotate(spec, notes{"security-groups": nodes})
				}
				asBefore := r.snapshot()
				r.takeOver(r.plantClassic(spec, nodes))
				r.remove(spec)
				r.cleanup()
				asBefore()
			})
		})
	}
}

func TestNamingAGroupDoesNotClaimTheOperatorsRuleForIt(t *testing.T) {
	simulate(t, func(r *rig) {
		bastion := r.addGroup(nil)
		r.addNodeRule(awssim.Rule{Protocol: "-1", Source: bastion})
		asBefore := r.snapshot()
		spec := r.plantClassic(r.service("web", nil), "")
		r.takeOver(spec)
		annotate(spec, notes{"security-groups": bastion})
		r.ensure(spec)
		r.ensure(spec)
		r.remove(spec)
		asBefore()
	})
}

func TestUnreadableTagsDoNotClaimTheOperatorsRule(t *testing.T) {
	simulate(t, func(r *rig) {
		bastion := r.addGroup(nil)
		r.addNodeRule(awssim.Rule{Protocol: "-1", Source: bastion})
		r.setPolicy(cloudProviderAWSPolicy())
		asBefore := r.snapshot()
		spec := r.service("web", notes{"type": "classic", "security-groups": bastion})
		r.ensure(spec)
		r.ensure(spec)
		r.remove(spec)
		asBefore()
	})
}

func TestOperatorsRuleForAnExtraGroupReplacesNoOther(t *testing.T) {
	simulate(t, func(r *rig) {
		extra := r.addGroup(nil)
		r.addNodeRule(awssim.Rule{Protocol: "-1", Source: extra})
		spec := r.plantClassic(r.service("web", notes{"extra-security-groups": extra}), "")
		r.attachToClassic(spec, extra, r.classicOf(spec).SecurityGroupIDs[0]) // AWS promises no order
		r.takeOver(spec)
	})
}

func TestNodeKeepsItsRuleWhenItsGroupBecomesUnclear(t *testing.T) {
	simulate(t, func(r *rig) {
		group := r.addGroup(awssim.ClusterTags("demo"))
		r.nodes = []cloud.Target{r.launchIn(group, r.addGroup(nil))}
		specs := []*cloud.Spec{r.service("new", notes{"type": "classic"}), r.plantNLB(r.service("old", nil), oldNLB{})}
		specs[1].Upgrade = true
		for _, spec := range specs {
			r.ensure(spec)
		}
		r.NoError(tags.Client{API: r.clients}.Remove(r.ctx(), tags.Resource{API: tags.EC2, ID: group},
			[]string{tags.ClusterKey("demo")}))
		for _, spec := range specs {
			r.Empty(r.writes(func() { r.ensure(spec) }))
		}
	})
}

func TestGroupSharedWithAnotherClusterIsChosenLast(t *testing.T) {
	eachKind(t, func(r *rig) {
		groups := sets.List(sets.New(r.addGroup(nil), r.addGroup(nil)))
		r.sim.SetTags(groups[0], awssim.Tags{tags.ClusterKey("demo"): "shared", tags.ClusterKey("other"): "shared"})
		r.sim.SetTags(groups[1], awssim.ClusterTags("demo"))
		r.nodes = []cloud.Target{r.launchIn(groups...)}
		r.ensure(r.service("web", nil))
		r.Empty(r.rules(groups[0]))
		r.Len(r.rules(groups[1]), 1)
	})
}

func TestRangesLeftInAnAbandonedGroupAreNotAdmittedAgain(t *testing.T) {
	simulate(t, func(r *rig) {
		current := r.nodes
		r.nodes = []cloud.Target{r.launchIn(r.addGroup(nil))}
		spec := r.plantNLB(r.service("web", nil), oldNLB{})
		spec.Targets, spec.SourceRanges = current, cidrs("192.0.2.0/24")
		r.NoError(api.ErrorOf(r.sync(spec)))
		r.NoError(r.syncTargets(spec))
		r.NotContains(plan.Join(r.nodeRules()), "0.0.0.0/0")
	})
}

func TestLeftoverRuleStaysWhileItAloneAdmitsANodePort(t *testing.T) {
	simulate(t, func(r *rig) {
		asBefore := r.snapshot()
		successor := r.service("next", nil)
		port := int(successor.Ports[0].NodePort)
		r.addNodeRule(awssim.Rule{
			Protocol: "tcp", FromPort: port, ToPort: port, Source: "0.0.0.0/0",
			Description: securitygroups.ClientPrefix + r.service("gone", nil).Service.LegacyName(),
		})
		r.takeOver(r.plantNLB(successor, oldNLB{}))
		unchanged := r.snapshot()
		r.remove(r.service("other", nil))
		unchanged()
		r.remove(successor)
		asBefore()
	})
}

func TestDisablingNodeRulesCutsNoLiveBalancerOff(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		r.driver.DisableNodeRules = true
		r.restart()
		r.Empty(r.writes(func() { r.ensure(spec) }))
	})
}

func TestRuleStaysWhileAnotherClusterMayDependOnIt(t *testing.T) {
	simulate(t, func(r *rig) {
		other, nodes, named := r.neighbour("other"), r.addGroup(nil), r.addGroup(nil)
		ours, theirs := r.service("web", notes{"type": "classic", "security-groups": named}),
			other.service("web", notes{"type": "classic", "security-groups": named})
		ours.Targets, theirs.Targets = []cloud.Target{r.launchIn(nodes)}, []cloud.Target{other.launchIn(nodes)}
		r.ensure(ours)
		other.ensure(theirs)
		r.remove(ours)
		r.cleanup()
		r.Equal([]string{"tcp/30080 from " + named}, r.rules(nodes))

		other.remove(theirs)
		r.cleanup()
		r.Empty(r.rules(nodes))
	})
}

func TestEmptiedNLBKeepsNoRuleForItsPodsPort(t *testing.T) {
	simulate(t, func(r *rig) {
		retained, bare := r.withPods(r.service("retained", nil), 8080), r.podsWithoutGroup("bare", 8080)
		r.mustSync(retained)
		r.mustSync(bare)
		r.Contains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
		r.NoError(r.release(r.listed(retained), true))
		r.remove(bare)
		r.NotContains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
	})
}

func TestRuleInTheFormerClusterGoesThoughTheAdopterHasThePodsPortToo(t *testing.T) {
	simulate(t, func(r *rig) {
		green := r.neighbour("green")
		old := r.podsWithoutGroup("web", 8080)
		r.mustSync(old)
		green.mustSync(green.podsWithoutGroup("other", 8080))
		adopter := r.adopter(old, green, notes{"disable-nlb-sg": "true"})
		r.Contains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
		green.converge(adopter, func(cloud.Outcome) {})
		r.NotContains(r.nodeRules(), "tcp/8080 from 0.0.0.0/0")
		r.Contains(green.nodeRules(), "tcp/8080 from 0.0.0.0/0")
	})
}

func TestPodPortRuleStaysForTheNextUserInAListedGroupOfAnotherCluster(t *testing.T) {
	simulate(t, func(r *rig) {
		shared := r.addGroup(awssim.Tags{tags.ClusterKey("other"): tags.Owned})
		r.nodes = []cloud.Target{r.launchIn(shared), r.launchIn(shared)}
		r.driver.NodeSecurityGroups = []string{shared}
		r.restart()
		first, second := r.podsWithoutGroup("first", 8080), r.podsWithoutGroup("second", 8080)
		r.mustSync(first)
		r.mustSync(second)
		r.remove(first)
		r.Contains(r.rules(shared), "tcp/8080 from 0.0.0.0/0")
	})
}
