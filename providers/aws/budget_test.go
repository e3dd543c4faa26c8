package aws

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/providers/aws/api"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const roundTrip = 100 * time.Millisecond

func (r *rig) atOnce(specs []*cloud.Spec, do func(*cloud.Spec) error) {
	r.t.Helper()
	var group errgroup.Group
	for _, spec := range specs {
		group.Go(func() error { return do(spec) })
	}
	r.NoError(group.Wait())
}

// cost returns the calls that the work made, and the virtual time that it took.
func (r *rig) cost(work func()) ([]awssim.Call, time.Duration) {
	before, began := len(r.sim.Calls()), time.Now()
	work()
	calls, took := r.sim.Calls()[before:], time.Since(began)
	r.t.Logf("%d calls, %d throttled, in %s", len(calls), len(where(calls, isThrottled)), took)
	return calls, took
}

// changeTargets takes the short path, by pool.
func (r *rig) changeTargets(pools *reconcile.Targets, spec *cloud.Spec) error {
	changes, err := pools.Plan(r.ctx(), spec.Service.Name, *spec, r.unwanted)
	return errors.Join(err, api.ErrorOf((&cloud.Plan{Changes: changes}).Apply(r.ctx())))
}

func isThrottled(call awssim.Call) bool {
	return lo.HasKey(retry.DefaultThrottleErrorCodes, call.Result)
}

func (r *rig) twentyServices() []*cloud.Spec {
	var specs []*cloud.Spec
	for i := range 20 {
		specs = append(specs, r.service(fmt.Sprint("web", i), nil))
		specs[i].FirstSync = true
	}
	return specs
}

func TestCallsForJoiningNodes(t *testing.T) {
	simulate(t, func(r *rig) {
		var ids []cloud.InstanceID
		for range 1000 {
			ids = append(ids, cloud.InstanceID(r.env.AddNode(awssim.Instance{}).ID))
		}
		r.configure(func(o *awssim.Options) { o.Latency, o.Throttle = roundTrip, true })
		r.restart()
		calls, _ := r.cost(func() {
			r.NoError(api.ErrorOf(r.InstancesInCluster(r.ctx(), r.cluster.ID)))
			found, err := r.InstancesByID(r.ctx(), ids)
			r.NoError(err)
			r.Len(found, len(ids))
		})
		r.LessOrEqual(len(calls), 15)

		calls, _ = r.cost(func() { r.launch(awssim.Instance{}) })
		r.Len(calls, 1)
	})
}

func TestCallsForTwentyServices(t *testing.T) {
	simulate(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.Latency = roundTrip })
		specs := r.twentyServices()
		pools := lo.Associate(specs, func(spec *cloud.Spec) (*cloud.Spec, *reconcile.Targets) {
			return spec, &reconcile.Targets{}
		})
		calls, took := r.cost(func() {
			r.atOnce(specs, func(spec *cloud.Spec) error {
				result := reconcile.Plan(r.ctx(), r.backend, reconcile.Request{Spec: *spec, Targets: pools[spec]})
				spec.FirstSync = false
				return errors.Join(result.Err, api.ErrorOf(result.Apply(r.ctx())))
			})
		})
		r.LessOrEqual(len(calls), 20*7+12)
		r.Less(took, 7*time.Second, "virtual time, at the account's documented rate")

		time.Sleep(time.Minute)
		r.configure(func(o *awssim.Options) { o.Throttle = true })
		calls, _ = r.cost(func() {
			joining := r.launch(awssim.Instance{})
			r.atOnce(specs, func(spec *cloud.Spec) error {
				spec.Targets = append(spec.Targets, joining)
				return r.changeTargets(pools[spec], spec)
			})
		})
		r.LessOrEqual(len(calls), 26)
		r.Empty(where(calls, isThrottled))
		r.Len(r.health(specs[19]), 4)

		calls, _ = r.cost(func() {
			for _, spec := range specs {
				spec.MaxAge = time.Minute
				result := r.plan(pace.Background(r.ctx()), spec)
				r.NoError(result.Err)
				r.Empty(changesIn(result))
			}
		})
		r.LessOrEqual(len(where(calls, func(call awssim.Call) bool { return call.Service == awssim.EC2 })), 3)
		r.LessOrEqual(len(where(calls, func(call awssim.Call) bool {
			return call.Action == "DescribeLoadBalancers"
		})), 2)
	})
}

func TestThrottledCreatesAreSpacedOut(t *testing.T) {
	simulate(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.Latency, o.Throttle = roundTrip, true })
		calls, took := r.cost(func() {
			r.atOnce(r.twentyServices(), func(spec *cloud.Spec) error { return api.ErrorOf(r.sync(spec)) })
		})
		r.Len(r.sim.State().LoadBalancers, 20)
		r.Less(took, time.Minute, "virtual time; AWS grants ten at once, then one every 5 s")
		r.LessOrEqual(len(where(calls, isThrottled)), 30)
	})
}

// addForeignLoadBalancers adds NLBs with a target group each, and classic load balancers.
func (r *rig) addForeignLoadBalancers(count int) {
	r.configure(func(o *awssim.Options) { o.Quotas.LoadBalancers, o.Quotas.ClassicBalancers = 2*count, 2*count })
	in := []string{r.env.Private[2].ID}
	for i := range count / 2 {
		name := aws.String(fmt.Sprint("foreign-", i))
		r.NoError(api.ErrorOf(r.clients.ELBv2.CreateLoadBalancer(r.ctx(),
			&elbv2.CreateLoadBalancerInput{Name: name, Type: "network", Subnets: in, Scheme: "internal"})))
		r.NoError(api.ErrorOf(r.clients.ELBv2.CreateTargetGroup(r.ctx(),
			&elbv2.CreateTargetGroupInput{Name: name, Port: aws.Int32(80), Protocol: "TCP", VpcId: &r.env.VPC.ID})))
		r.NoError(api.ErrorOf(r.clients.Classic.CreateLoadBalancer(r.ctx(), &elb.CreateLoadBalancerInput{
			LoadBalancerName: name, Subnets: in, Scheme: aws.String("internal"),
			Listeners: []elbtypes.Listener{
				{LoadBalancerPort: 80, InstancePort: aws.Int32(80), Protocol: aws.String("TCP")},
			},
		})))
	}
}

func TestForeignLoadBalancersAddNoCalls(t *testing.T) {
	simulate(t, func(r *rig) {
		measure := func(name string) (counts []map[string]int) {
			count := func(work func()) {
				calls, _ := r.cost(work)
				counts = append(counts, lo.CountValuesBy(calls, func(call awssim.Call) string { return call.Action }))
			}
			for _, kind := range []string{"nlb", "classic"} {
				spec, pools := r.service(name+kind, notes{"type": kind}), &reconcile.Targets{}
				sync := func() {
					result := reconcile.Plan(r.ctx(), r.backend, reconcile.Request{Spec: *spec, Targets: pools})
					r.NoError(errors.Join(result.Err, api.ErrorOf(result.Apply(r.ctx()))))
					outcome, _ := result.Outcome()
					spec.Known, spec.FirstSync = outcome.LoadBalancer, false
				}
				spec.FirstSync = true
				count(sync)
				spec.Ports[0].NodePort += 1000
				count(sync)
				spec.Targets = spec.Targets[1:]
				count(func() { r.NoError(r.changeTargets(pools, spec)) })
			}
			return counts
		}
		measure("first") // makes what all Services share
		alone := measure("alone")
		r.addForeignLoadBalancers(1000)
		r.Equal(alone, measure("crowded"))
	})
}

func TestRestartSharesListingsAndWritesNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.Quotas.LoadBalancers = 200 })
		specs := lo.Times(200, func(i int) *cloud.Spec { return r.service(fmt.Sprint("web", i), nil) })
		for _, spec := range specs {
			spec.FirstSync, spec.MaxAge = true, time.Hour
		}
		r.atOnce(specs[:1], func(spec *cloud.Spec) error { return api.ErrorOf(r.sync(spec)) })
		r.atOnce(specs[1:], func(spec *cloud.Spec) error { return api.ErrorOf(r.sync(spec)) })
		r.forget()
		calls, _ := r.cost(func() {
			r.atOnce(specs, func(spec *cloud.Spec) error { return api.ErrorOf(r.step(spec)) })
		})
		counts := lo.CountValuesBy(calls, func(call awssim.Call) string { return call.Action })
		r.t.Log(counts)
		r.Empty(where(calls, func(call awssim.Call) bool { return call.Write }))
		r.LessOrEqual(
			counts["DescribeLoadBalancers"]+counts["DescribeTargetGroups"]+counts["DescribeSecurityGroups"]+counts["DescribeSubnets"], 10)
		r.LessOrEqual(len(calls), 200*4+50)
	})
}

func TestServicesOverTheQuotaCostLittle(t *testing.T) {
	simulate(t, func(r *rig) {
		r.configure(func(o *awssim.Options) { o.Quotas.LoadBalancers = 0 })
		specs := r.twentyServices()
		r.Equal(cloud.Quota, cloud.KindOf(api.ErrorOf(r.step(specs[0]))))
		calls, _ := r.cost(func() {
			for _, spec := range slices.Concat(specs[1:], specs[1:]) {
				r.Equal(cloud.Quota, cloud.KindOf(api.ErrorOf(r.step(spec))))
				spec.FirstSync = false
			}
		})
		r.Equal([]string{"DescribeSecurityGroups"},
			lo.Uniq(lo.Map(calls, func(call awssim.Call, _ int) string { return call.Action })))

		r.configure(func(o *awssim.Options) { o.Quotas.LoadBalancers = 50 })
		time.Sleep(time.Minute)
		r.ensure(specs[19])
	})
}

func TestRefusedServicesShareOneListingOfSecurityGroups(t *testing.T) {
	simulate(t, func(r *rig) {
		calls, _ := r.cost(func() {
			for _, spec := range r.twentyServices() {
				time.Sleep(roundTrip)
				annotate(spec, notes{"healthcheck-interval": "never"})
				r.refused(spec, cloud.InvalidSetting, "healthcheck-interval")
			}
		})
		r.Len(where(calls, func(call awssim.Call) bool { return call.Action == "DescribeSecurityGroups" }), 1)
	})
}
