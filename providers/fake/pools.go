package fake

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// targetPool reaches one Pool by its ID.
type targetPool struct {
	*client
	info     cloud.PoolInfo
	balancer cloud.ResourceID
	cluster  cloud.ClusterID
	service  cloud.Service
}

func (c *client) targetPools(state *State, balancer *LoadBalancer, spec cloud.Spec) []cloud.TargetPool {
	wanted := parse(spec)
	pools := slices.DeleteFunc(state.poolsOf(balancer), func(pool *Pool) bool {
		// These keep their targets until they are deleted, and must get no others: the
		// node port of an inherited pool belongs to another Service.
		return (pool.Inherited || !pool.DrainedAt.IsZero()) && !wanted.wants(pool)
	})
	return lo.Map(pools, func(pool *Pool, _ int) cloud.TargetPool {
		info := pool.info()
		info.RegistrationDelay = time.Duration(state.HealthDelay)
		info = c.delays.Apply(info)
		if listener, used := lo.Find(balancer.Listeners, func(l Listener) bool { return l.Pool == pool.ID }); used {
			info.ServicePort = listener.Port
		} else if port, wanted := lo.Find(spec.Ports, pool.serves); wanted {
			info.ServicePort = port.Port
		}
		if !pool.OwnerTags.equal(balancer.OwnerTags) && !pool.OwnerTags.madeFor(spec) {
			info.Unmanaged = fmt.Sprintf("target group %s has another owner, so Mooring does not change its targets",
				pool.ID)
		}
		return &targetPool{
			client: c, info: info, balancer: balancer.ID, cluster: spec.Cluster.ID, service: spec.Service,
		}
	})
}

// serves reports whether traffic for the Service's port may go to the pool.
func (p *Pool) serves(port cloud.Port) bool {
	if p.ServicePort != 0 {
		return p.Protocol == port.Protocol && p.ServicePort == port.Port
	}
	return p.Protocol == port.Protocol && p.NodePort == port.NodePort
}

// wants reports whether the pool is of the kind that one of the Service's ports needs.
func (d desired) wants(pool *Pool) bool {
	return slices.ContainsFunc(d.Ports, func(port cloud.Port) bool { return pool.sameKind(d.poolFor(port)) })
}

// sameKind compares what is fixed at creation.
func (p *Pool) sameKind(other *Pool) bool {
	return p.Protocol == other.Protocol && p.NodePort == other.NodePort &&
		p.ServicePort == other.ServicePort && p.family() == other.family()
}

func (p *Pool) info() cloud.PoolInfo {
	info := cloud.PoolInfo{
		ID: cloud.PoolID(p.ID), Name: p.Name, Holds: cloud.InstanceTargets, Family: p.family(),
		Port: p.NodePort, ServicePort: p.ServicePort, ReportsHealth: true, KeepsConnections: true,
		HealthCheck: cloud.HealthCheck{
			Protocol: lo.Ternary(p.HealthPort == 0, "TCP", "HTTP"), Port: p.HealthPort,
			Interval: time.Second, Timeout: time.Second, HealthyThreshold: 1, UnhealthyThreshold: 1,
		},
	}
	if p.ServicePort != 0 {
		info.Holds = cloud.PodTargets
	} else if info.Family != "" {
		info.Holds = cloud.NodeAddressTargets
	}
	return info
}

func (p *targetPool) Info() cloud.PoolInfo { return p.info }

func (*targetPool) Excludes(cloud.Target) string { return "" }

func (p *targetPool) Owned(ctx context.Context) (bool, error) {
	state, err := p.read(ctx, DescribeBalancer)
	if err != nil {
		return false, err
	}
	balancer := state.LoadBalancer(p.balancer)
	return balancer != nil && balancer.OwnerTags.madeBy(p.cluster) && balancer.owner().Names(p.service), nil
}

func (p *targetPool) List(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	return p.listBehind(ctx, func(s *State) *LoadBalancer { return s.LoadBalancer(p.balancer) })
}

// listBehind returns the targets, with their health as the given load balancer sees it.
func (p *targetPool) listBehind(
	ctx context.Context, balancerIn func(*State) *LoadBalancer,
) ([]cloud.RegisteredTarget, error) {
	state, err := p.read(ctx, ListTargets)
	if err != nil {
		return nil, err
	}
	id := cloud.ResourceID(p.info.ID)
	pool := state.Pool(id)
	if pool == nil {
		return nil, missing(id)
	}
	return state.registered(balancerIn(state), pool), nil
}

func (s *State) registered(balancer *LoadBalancer, pool *Pool) []cloud.RegisteredTarget {
	health := s.Health(balancer, pool)
	return lo.Map(pool.Targets, func(target Target, i int) cloud.RegisteredTarget {
		return cloud.RegisteredTarget{TargetRef: pool.ref(target), Health: health[i], Reason: reasons[health[i]]}
	})
}

// reasons are what the fake cloud says of a target that gets no traffic.
var reasons = map[cloud.Health]string{
	cloud.Unhealthy: "the health check fails",
	cloud.Unused:    "no load balancer checks it",
}

func (p *targetPool) Add(ctx context.Context, targets []cloud.TargetRef) error {
	var unknown []string
	err := p.edit(ctx, func(s *State, pool *Pool) { unknown = s.register(pool, targets) })
	if err == nil && len(unknown) > 0 {
		slices.Sort(unknown)
		return cloud.Errorf(cloud.Invalid, "no instance has the ID or address %s", cloud.Summarize(unknown))
	}
	return err
}

func (p *targetPool) Remove(ctx context.Context, targets []cloud.TargetRef) error {
	return p.edit(ctx, func(_ *State, pool *Pool) { pool.deregister(targets) })
}

func (p *targetPool) edit(ctx context.Context, edit func(*State, *Pool)) error {
	id := cloud.ResourceID(p.info.ID)
	return p.write(ctx, SetTargets, string(id), func(s *State) error {
		pool := s.Pool(id)
		if pool == nil {
			return missing(id)
		}
		edit(s, pool)
		return nil
	})
}
