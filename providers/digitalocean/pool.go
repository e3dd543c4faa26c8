package digitalocean

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// liveState is a load balancer as Find read it, or as the last POST or PUT returned it.
// A plan and its pools share one.
type liveState struct {
	lb     *loadBalancer
	readAt time.Time
	// retargeted is set when a pool has changed the droplets since.
	retargeted *bool
}

func newLiveState(lb *loadBalancer) *liveState {
	return &liveState{lb: lb, readAt: time.Now(), retargeted: new(false)}
}

// pool is all the droplets of one load balancer.
type pool struct {
	backend *backend
	info    cloud.PoolInfo
	reach   reach
	cluster cloud.ClusterID
	service cloud.UID
	// state answers the first List, if it is recent. It is then let go, to save memory.
	state      *liveState
	retargeted *bool
}

// Pools implements cloud.Found.
func (f *found) Pools(_ context.Context, spec cloud.Spec, existing cloud.Candidate) ([]cloud.TargetPool, error) {
	return f.pools(spec, f.live[existing.ID]), nil
}

// applyDelay is how long a load balancer may take to apply a change of its droplets. The
// API answers before that and documents no time, so this is a margin.
const applyDelay = 5 * time.Second

func poolInfo(check godo.HealthCheck) cloud.PoolInfo {
	return cloud.PoolInfo{
		Holds:               cloud.InstanceTargets,
		RegistrationDelay:   applyDelay,
		DeregistrationDelay: applyDelay,
		HealthCheck: cloud.HealthCheck{
			Protocol:           check.Protocol,
			Port:               int32(check.Port),
			Path:               check.Path,
			Interval:           time.Duration(check.CheckIntervalSeconds) * time.Second,
			Timeout:            time.Duration(check.ResponseTimeoutSeconds) * time.Second,
			HealthyThreshold:   int32(check.HealthyThreshold),
			UnhealthyThreshold: int32(check.UnhealthyThreshold),
		},
	}
}

func (b *backend) pools(spec cloud.Spec, state *liveState) []cloud.TargetPool {
	lb := state.lb
	info := b.settings.delays.Apply(poolInfo(lo.FromPtr(lb.HealthCheck)))
	info.ID = cloud.PoolID(lb.ID)
	info.Name = lb.Name
	if lb.Tag != "" {
		info.Unmanaged = fmt.Sprintf(
			"load balancer %q chooses its droplets by the tag %q, so it does not follow the Nodes", lb.Name, lb.Tag)
	}
	return []cloud.TargetPool{&pool{
		backend:    b,
		info:       info,
		reach:      reachOf(lb.request(), spec.Targets),
		cluster:    spec.Cluster.ID,
		service:    spec.Service.UID,
		state:      state,
		retargeted: state.retargeted,
	}}
}

// Info implements cloud.TargetPool.
func (p *pool) Info() cloud.PoolInfo { return p.info }

// Excludes implements cloud.TargetPool.
func (p *pool) Excludes(target cloud.Target) string { return p.reach.excludes(target.Instance) }

// List implements cloud.TargetPool. The API does not report the health of droplets.
func (p *pool) List(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	var droplets []int
	if p.state != nil && !*p.retargeted && time.Since(p.state.readAt) < readLife {
		droplets = p.state.lb.DropletIDs
	} else {
		lb, err := p.backend.loadBalancers.get(ctx, string(p.info.ID))
		if err != nil {
			return nil, err
		}
		droplets = lb.DropletIDs
	}
	p.state = nil
	var targets []cloud.RegisteredTarget
	for _, id := range sorted(droplets) {
		targets = append(targets, cloud.RegisteredTarget{TargetRef: cloud.TargetRef{ID: strconv.Itoa(id)}})
	}
	return targets, nil
}

// Owned implements cloud.TargetPool. It makes one read, which other pools share.
func (p *pool) Owned(ctx context.Context) (bool, error) {
	id := string(p.info.ID)
	if isInitialName(p.info.Name, p.cluster, p.service) {
		_, err := p.backend.readOwn(ctx, id, p.cluster, p.service)
		return err == nil, unlessGone(err)
	}
	claim, claimed := p.backend.tags.rememberedFor(id).onlyClaim(p.cluster, p.service)
	if !claimed {
		return false, nil
	}
	return p.backend.tags.exists(ctx, claim)
}

// Add implements cloud.TargetPool.
func (p *pool) Add(ctx context.Context, targets []cloud.TargetRef) error {
	return p.write(ctx, targets, p.backend.loadBalancers.addDroplets)
}

// Remove implements cloud.TargetPool.
func (p *pool) Remove(ctx context.Context, targets []cloud.TargetRef) error {
	return p.write(ctx, targets, p.backend.loadBalancers.removeDroplets)
}

func (p *pool) write(
	ctx context.Context, targets []cloud.TargetRef, do func(context.Context, string, []int) error,
) error {
	if len(targets) == 0 {
		return nil
	}
	var ids []int
	for _, target := range targets {
		id, err := dropletID(cloud.InstanceID(target.ID))
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	*p.retargeted = true
	return do(ctx, string(p.info.ID), sorted(ids))
}

// reach is what a load balancer needs of its droplets.
type reach struct {
	region, vpc        string
	needIPv4, needIPv6 bool
}

func reachOf(lb godo.LoadBalancerRequest, targets []cloud.Target) reach {
	direct := loadBalancerType(lb.Type) == passThrough && lb.Network != internal
	// If no Node has IPv6, it is better to serve IPv4 than nothing.
	needIPv6 := direct && lb.NetworkStack == dualStack &&
		slices.ContainsFunc(targets, func(t cloud.Target) bool { return hasPublic(t.Instance, cloud.IPv6) })
	return reach{region: lb.Region, vpc: lb.VPCUUID, needIPv4: direct, needIPv6: needIPv6}
}

func (r reach) excludes(instance cloud.Instance) string {
	switch {
	case instance.Region != r.region:
		return "they are not in region " + r.region
	case !sharesVPC(r.vpc, instance):
		return "they are not in the load balancer's VPC, " + r.vpc
	case r.needIPv4 && !hasPublic(instance, cloud.IPv4):
		return fmt.Sprintf("a public %s load balancer needs a public IPv4 address on each; one of type %s does not",
			passThrough, proxy)
	case r.needIPv6 && !hasPublic(instance, cloud.IPv6):
		return fmt.Sprintf("a %s %s load balancer needs IPv6 on each; enable it on their droplets",
			dualStack, passThrough)
	}
	return ""
}

func sharesVPC(vpc string, instance cloud.Instance) bool {
	return vpc == "" || vpcOf(instance) == "" || vpcOf(instance) == vpc
}

func dropletsOf(targets []cloud.Target) []int {
	var ids []int
	for _, target := range targets {
		id, _ := dropletID(target.Instance.ID) // Instances come from this backend.
		ids = append(ids, id)
	}
	return slices.Compact(sorted(ids))
}

func describeDroplets(ids []int) string {
	var texts []string
	for _, id := range sorted(ids) {
		texts = append(texts, strconv.Itoa(id))
	}
	return cmp.Or(cloud.Summarize(texts), "none")
}
