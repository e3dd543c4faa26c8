package classic

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

const readHealth = "DescribeInstanceHealth"

// pool is a classic load balancer's instances, as a cloud.TargetPool.
type pool struct {
	writer *plan.Writer
	name   string
	check  model.HealthCheck
	timing cloud.PoolInfo
	owned  func(context.Context) (bool, error)
	// described are the instances in the read that found the load balancer. Only the first List uses them.
	described atomic.Pointer[[]elbtypes.Instance]
}

// Pools returns the load balancer's one pool.
func Pools(b *plan.Builder) []cloud.TargetPool { return []cloud.TargetPool{livePool(b)} }

func livePool(b *plan.Builder) *pool {
	p := newPool(b, b.Live.ClassicCheck())
	p.described.Store(new(b.Live.Classic.Instances))
	return p
}

func newPool(b *plan.Builder, check model.HealthCheck) *pool {
	timing := b.Want.Timing(b.Writer.Delays)
	return &pool{writer: b.Writer, name: b.Current.Name, check: check, timing: timing, owned: b.Owned()}
}

func (p *pool) Info() cloud.PoolInfo {
	info := p.timing
	info.ID = cloud.PoolID(p.name)
	info.Name = "load balancer " + p.name
	info.Holds = cloud.InstanceTargets
	info.HealthCheck = p.check.Neutral()
	info.ReportsHealth = p.writer != nil && !p.writer.Refused.Has(readHealth)
	return info
}

func (p *pool) Owned(ctx context.Context) (bool, error) { return p.owned(ctx) }

func (p *pool) Excludes(cloud.Target) string { return "" }

// List needs two reads: the health leaves out terminated instances, and the IAM policy of cloud-provider-aws forbids
// it.
func (p *pool) List(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	instances, err := p.readInstances(ctx)
	if err != nil {
		return nil, err
	}
	targets, err := p.ListHealth(ctx)
	if err != nil {
		return nil, err
	}
	// An instance that the health leaves out must not pass for one that works.
	unlisted := cloud.Initial
	if p.writer.Refused.Has(readHealth) {
		unlisted = cloud.Unreported
	}
	for _, instance := range instances {
		ref := cloud.TargetRef{ID: aws.ToString(instance.InstanceId)}
		targets = append(targets, cloud.RegisteredTarget{TargetRef: ref, Health: unlisted})
	}
	return lo.UniqBy(targets, func(t cloud.RegisteredTarget) string { return t.ID }), nil
}

// ListHealth implements cloud.HealthLister.
func (p *pool) ListHealth(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	states, err := p.readStates(ctx)
	if err != nil {
		return nil, err
	}
	var targets []cloud.RegisteredTarget
	for _, state := range states {
		ref := cloud.TargetRef{ID: aws.ToString(state.InstanceId)}
		target := cloud.RegisteredTarget{TargetRef: ref, Health: toHealth(state)}
		// The description of an instance that is in service is "N/A".
		if target.Health != cloud.Healthy {
			target.Reason = aws.ToString(state.Description)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

func (p *pool) readInstances(ctx context.Context) ([]elbtypes.Instance, error) {
	if described := p.described.Swap(nil); described != nil {
		return *described, nil
	}
	input := &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{p.name}}
	out, err := p.writer.API.Classic.DescribeLoadBalancers(ctx, input)
	if err != nil {
		return nil, err
	}
	return lo.FirstOrEmpty(out.LoadBalancerDescriptions).Instances, nil
}

// readStates returns none if IAM forbids the call.
func (p *pool) readStates(ctx context.Context) ([]elbtypes.InstanceState, error) {
	if p.writer.Refused.Has(readHealth) {
		return nil, nil
	}
	input := &elb.DescribeInstanceHealthInput{LoadBalancerName: &p.name}
	out, err := p.writer.API.Classic.DescribeInstanceHealth(ctx, input)
	if api.Forbidden(err) {
		p.writer.Refused.Set(readHealth, true)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return out.InstanceStates, nil
}

// toHealth goes by the description, because this API has only two states.
func toHealth(state elbtypes.InstanceState) cloud.Health {
	says := func(text string) bool { return strings.Contains(aws.ToString(state.Description), text) }
	switch {
	case says("deregistration currently in progress"), says("not currently registered"):
		return cloud.Draining
	case aws.ToString(state.State) == "InService":
		return cloud.Healthy
	case says("registration is still in progress"), says("has not passed"), says("pending state"):
		return cloud.Initial
	case says("Availability Zone"), says("stopped state"), says("terminated state"):
		return cloud.Unused
	case aws.ToString(state.State) == "OutOfService":
		return cloud.Unhealthy
	}
	return cloud.Unreported
}

func toInstances(targets []cloud.TargetRef) []elbtypes.Instance {
	var instances []elbtypes.Instance
	for _, target := range targets {
		instances = append(instances, elbtypes.Instance{InstanceId: &target.ID})
	}
	return instances
}

func (p *pool) Add(ctx context.Context, targets []cloud.TargetRef) error {
	return api.NotYetVisible(plan.Register(ctx, p.writer.Instances, targets, p.register))
}

func (p *pool) Remove(ctx context.Context, targets []cloud.TargetRef) error {
	return plan.Deregister(ctx, targets, p.deregister)
}

func (p *pool) register(ctx context.Context, targets []cloud.TargetRef) error {
	input := &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &p.name, Instances: toInstances(targets)}
	_, err := p.writer.API.Classic.RegisterInstancesWithLoadBalancer(ctx, input)
	return err
}

func (p *pool) deregister(ctx context.Context, targets []cloud.TargetRef) error {
	input := &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &p.name, Instances: toInstances(targets)}
	_, err := p.writer.API.Classic.DeregisterInstancesFromLoadBalancer(ctx, input)
	return err
}
