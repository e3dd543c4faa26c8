package aws

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/aws/tags"
)

func TestFullQuotaLeavesNothingOnceTheServiceGoes(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.Quotas.LoadBalancers, o.Quotas.ClassicBalancers = 0, 0 })
		asBefore := r.snapshot()
		spec := r.service("web", nil)
		_, err := r.sync(spec)
		r.warned([]cloud.Warning{cloud.Explain(err)}, cloud.QuotaExceeded, "load balancers per region")
		r.remove(spec)
		asBefore()
	})
}

func TestDeletionWaitsForAGroupThatIsInUse(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.InterfaceLinger = time.Hour })
		asBefore := r.snapshot()
		spec := r.service("web", nil)
		r.ensure(spec)
		err := r.sweep(cloud.Scope{Cluster: r.cluster.ID, Service: &spec.Service})
		r.Equal(cloud.InUse, cloud.KindOf(err))
		r.ErrorContains(err, "DependencyViolation")

		time.Sleep(time.Hour)
		r.remove(spec)
		asBefore()
	})
}

func TestLiveBalancerKeepsItsKind(t *testing.T) {
	simulate(t, func(r *rig) {
		asBefore := r.snapshot()
		spec := r.service("web", notes{"type": "classic"})
		r.ensure(spec)
		annotate(spec, notes{"type": "nlb"})
		r.Empty(r.writes(func() { r.warned(r.ensure(spec), cloud.NeedsReplacement, "kind nlb", "kind classic") }))
		r.remove(spec)
		asBefore()
	})
}

func TestLostCreateReplyMakesOneBalancer(t *testing.T) {
	eachKind(t, func(r *rig) {
		asBefore := r.snapshot()
		r.configure(func(o *awssim.Options) { o.ReadLag = 3 * time.Second })
		r.sim.SetHook(func(call awssim.Call) (fault awssim.Fault) {
			if call.Action == "CreateLoadBalancer" {
				fault = awssim.LoseReply()
			}
			return fault
		})
		spec := r.service("web", notes{"name": "first"})
		_, err := r.sync(spec)
		r.Equal(cloud.Unknown, cloud.KindOf(err))

		// Not even an edit that comes before reads show the first one makes a second.
		r.sim.SetHook(nil)
		annotate(spec, notes{"name": "second"})
		_, err = r.sync(spec)
		r.NoError(err)
		state := r.sim.State()
		r.Equal(1, len(state.LoadBalancers)+len(state.ClassicBalancers))
		time.Sleep(r.Capabilities().ReadLag)
		r.remove(spec)
		asBefore()
	})
}

func TestTargetsNeverCreateABalancer(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		r.NoError(r.DeleteResource(r.ctx(), r.listed(spec)))
		spec.Targets = append(spec.Targets, r.launch(awssim.Instance{}))
		r.Empty(r.writes(func() { r.NoError(r.syncTargets(spec)) }))
	})
}

func TestCleanupNeedsNoVPCAndSecondRunWritesNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		asBefore := r.snapshot()
		r.ensure(r.service("nlb", nil))
		r.ensure(r.service("classic", notes{"type": "classic"}))
		r.driver.VPCID = ""
		r.restart()
		r.cleanup()
		asBefore()
		r.Empty(r.writes(func() { r.cleanup() }))
	})
}

func TestDeletionProtectionIsReportedNotLifted(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		_, err := r.clients.ELBv2.ModifyLoadBalancerAttributes(r.ctx(), &elbv2.ModifyLoadBalancerAttributesInput{
			LoadBalancerArn: aws.String(r.nlbOf(spec).ARN),
			Attributes: []elbv2types.LoadBalancerAttribute{
				{Key: aws.String("deletion_protection.enabled"), Value: aws.String("true")},
			},
		})
		r.NoError(err)
		unchanged := r.snapshot()
		r.ensure(spec)
		r.ErrorContains(r.sweep(cloud.Scope{Cluster: r.cluster.ID, ControllerMade: true}), "deletion protection")
		unchanged()
	})
}

func TestRetainedBalancerMovesToAnotherCluster(t *testing.T) {
	eachKind(t, func(r *rig) {
		next := r.neighbour("next")
		asBefore := r.snapshot()
		old := r.service("web", notes{"additional-resource-tags": "team=a"})
		r.ensure(old)
		lb := r.listed(old)
		r.NoError(r.release(lb, true))
		r.remove(old)
		r.cleanup()
		r.Empty(r.nodeRules())
		state := r.sim.State()
		r.NotContains(fmt.Sprint(state.LoadBalancers, state.ClassicBalancers, state.TargetGroups), "demo:owned",
			"an installer's teardown goes by that tag")

		restored := next.service("site", nil, 8080)
		restored.Adopt = lb.ID
		next.refused(restored, cloud.NeedsUpgrade, "remove listener TCP/80")
		restored.Upgrade = true
		next.ensure(restored)
		r.Equal(old.Published, restored.Published)
		seen := next.view(restored)
		r.ElementsMatch(nodeIDs(next.nodes...), seen.targets)
		r.Equal(awssim.Tags(next.ClusterTags(next.cluster).ForService(restored.Service)),
			lo.OmitByKeys(seen.tags, []string{tags.Defaults}))

		restored.Adopt = ""
		r.Empty(r.writes(func() { next.ensure(restored) }))
		next.remove(restored)
		asBefore()
	})
}

// The plan that adopts is cut after each of its writes, and the Service then deleted.
func TestInterruptedAdoptionLeavesAllOrNothing(t *testing.T) {
	eachKind(t, func(r *rig) {
		next := r.neighbour("next")
		asBefore := r.snapshot()
		for cut, finished := 0, false; !finished; cut++ {
			old := r.service("web", nil)
			r.ensure(old)
			lb := r.listed(old)
			r.NoError(r.release(lb, false))

			restored := next.service("site", nil)
			restored.Adopt = lb.ID
			r.sim.SetHook(awssim.FromWrite(cut, awssim.Fail("ValidationError")))
			_, err := next.sync(restored)
			finished = err == nil
			r.sim.SetHook(nil)
			next.forget()
			if next.listed(restored).ID == "" {
				next.ensure(restored) // still released, so it must still be adoptable
			}
			for _, listener := range r.sim.State().LoadBalancers[string(lb.ID)].Listeners {
				r.NotContains(listener.Tags, "kubernetes.io/cluster/demo", "IAM would let the last owner change it")
			}
			next.remove(restored)
			r.cleanup()
			asBefore()
		}
	})
}

func TestReleaseEmptiesEachGroupDespiteAShortListing(t *testing.T) {
	for _, action := range []string{"DescribeTargetGroups", "DescribeTargetHealth"} {
		t.Run(action, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := r.service("web", nil, 80, 443)
				r.ensure(spec)
				lb := r.listed(spec)
				var shortened atomic.Bool
				r.sim.SetHook(func(call awssim.Call) (fault awssim.Fault) {
					if call.Action == action && shortened.CompareAndSwap(false, true) {
						fault = awssim.ShiftList()
					}
					return fault
				})
				r.NoError(r.release(lb, true))
				r.True(shortened.Load())
				time.Sleep(time.Hour)
				for _, group := range r.sim.State().TargetGroups {
					r.Empty(group.Targets)
				}
			})
		})
	}
}
