package reconcile

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo/parallel"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
)

// targetsInFlight bounds the targets in the replies that are being read at one time.
// In an SDK's form each takes some 400 bytes, and a restart reads every pool.
const targetsInFlight = 20000

// ReadLimit bounds the memory that Services spend together on lists of targets.
type ReadLimit struct{ targets *semaphore.Weighted }

// NewReadLimit makes a ReadLimit.
func NewReadLimit() *ReadLimit { return &ReadLimit{semaphore.NewWeighted(targetsInFlight)} }

// acquire does not hold back a drift check, which may wait long for its turn in the cloud.
func (l *ReadLimit) acquire(ctx context.Context, targets int) (release func(), err error) {
	if l == nil || pace.IsBackground(ctx) {
		return func() {}, nil
	}
	// A few always fit, so that one hung read holds up no other.
	size := int64(min(targets, targetsInFlight/4))
	return func() { l.targets.Release(size) }, l.targets.Acquire(ctx, size)
}

// Targets is what is remembered of one load balancer's pools. With it, a change of
// Nodes or pods reads and writes those pools and nothing else. The zero value is ready
// to use. It is not safe for concurrent use.
type Targets struct {
	// Limit may be nil.
	Limit *ReadLimit
	// ReadLag is how long the cloud's reads may lack a write.
	ReadLag time.Duration

	pools  []*pool
	origin cloud.Origin
	owner  ownerCheck
	// replacing is set while the Service has a second load balancer.
	replacing *pairMemory
	// attachment is about the pools that someone else owns. Those come first among the pools.
	attachment attachMemory
}

// track replaces the Service's own pools, and keeps what is known of those that it had.
func (t *Targets) track(found []cloud.TargetPool) {
	known := map[cloud.PoolID]*pool{}
	for _, p := range t.pools {
		known[p.info.ID] = p
	}
	t.pools = t.attachedPools()
	for _, one := range found {
		info := one.Info()
		p := known[info.ID]
		if p == nil {
			p = &pool{readLag: t.ReadLag}
		}
		p.TargetPool = one
		p.info = info
		p.adopted = t.origin == cloud.Adopted || t.origin == cloud.TakenOver
		t.pools = append(t.pools, p)
	}
}

// trackPlanned takes the pools that exist after a plan. With filled, those that it
// created are known to have got the wanted targets. One that existed before may be new here too,
// if a listing lacked it.
func (t *Targets) trackPlanned(pools, before []cloud.TargetPool, view clusterView, filled bool) {
	t.track(pools)
	if !filled {
		return
	}
	for _, p := range t.pools {
		existed := slices.ContainsFunc(before, func(old cloud.TargetPool) bool { return old.Info().ID == p.info.ID })
		if !p.seen && !existed && p.info.Unmanaged == "" && !p.info.Attached {
			plan := p.decide(nil, view, time.Now())
			p.record(plan)
			plan.recordFirstFill()
		}
	}
}

// Forget drops the pools, whose load balancer is gone or no longer the Service's. Attached ones stay.
func (t *Targets) Forget() {
	t.pools = t.attachedPools()
	t.replacing = nil
}

// read lists every pool, and plans its next step.
func (t *Targets) read(ctx context.Context, view clusterView) ([]*poolPlan, error) {
	plans, err := t.planEach(func(p *pool) (*poolPlan, error) { return t.readPool(ctx, p, view) })
	if cloud.KindOf(err) == cloud.NotFound {
		// It was just found, so the cloud's reads disagree with each other for now.
		err = cloud.Classify(cloud.Pending, err)
	}
	return plans, err
}

func (t *Targets) readPool(ctx context.Context, p *pool, view clusterView) (*poolPlan, error) {
	release, err := t.Limit.acquire(ctx, len(view.wanted(p.info)))
	if err != nil {
		return nil, err
	}
	defer release()
	return p.planFromCloud(ctx, view)
}

// planEach plans all pools at once.
func (t *Targets) planEach(plan func(*pool) (*poolPlan, error)) ([]*poolPlan, error) {
	plans := make([]*poolPlan, len(t.pools))
	errs := make([]error, len(t.pools))
	parallel.ForEach(t.pools, func(p *pool, i int) { plans[i], errs[i] = plan(p) })
	return plans, cmp.Or(errs...)
}

// Plan plans the targets alone, for the pools that the last whole plan found. If the
// targets are as they were, it makes no call. It fails with ErrNotOwned if the load
// balancer has since changed hands.
func (t *Targets) Plan(
	ctx context.Context, loadBalancer string, spec cloud.Spec, unwanted ...[]cloud.Target,
) ([]cloud.Change, error) {
	view := viewOf(spec, unwanted...)
	changes, err := t.planOwn(ctx, loadBalancer, view)
	if err != nil {
		return nil, err
	}
	return append(changes, t.planOther(ctx, view)...), nil
}

func (t *Targets) planOwn(ctx context.Context, loadBalancer string, view clusterView) ([]cloud.Change, error) {
	var ownerRead sync.WaitGroup
	if slices.ContainsFunc(t.pools, func(p *pool) bool { return p.gates.due() && !p.gates.queued() }) {
		// A gate that opens leads to writes, which then need not wait for this read. If it
		// fails, it is made again before any write. Where calls queue, it would be too old by then.
		ownerRead.Go(func() { _ = t.owner.confirm(ctx, t.pools[0], 0) })
	}
	// A pool that is not settled may be short of quota, and then needs to know the others' targets.
	mayUseMemory := !slices.ContainsFunc(t.pools, func(p *pool) bool { return !p.settled && p.kept == 0 })
	plans, err := t.planEach(func(p *pool) (*poolPlan, error) {
		if mayUseMemory {
			if plan := p.planFromMemory(view); plan != nil {
				return plan, nil
			}
		}
		return t.readPool(ctx, p, view)
	})
	ownerRead.Wait()
	if err != nil {
		return nil, err
	}

	changes := t.changes(loadBalancer, plans)
	if len(changes) == 0 {
		return nil, nil
	}
	var maxAge time.Duration
	if t.Holds(cloud.PodTargets) {
		maxAge = rolloutStep
	}
	if err := t.owner.confirm(ctx, t.pools[0], maxAge); err != nil {
		return nil, err
	}
	changes[0].Apply = func(ctx context.Context) error { return applyAll(t.owner.guard(ctx, t.pools[0]), plans) }
	return changes, nil
}

// changes returns one change for all pools, or none.
func (*Targets) changes(loadBalancer string, plans []*poolPlan) []cloud.Change {
	added, removed := sets.New[string](), sets.New[string]()
	for _, plan := range plans {
		for _, ref := range plan.add {
			added.Insert(ref.ID)
		}
		for _, ref := range plan.remove {
			removed.Insert(ref.ID)
		}
	}
	if len(added)+len(removed) == 0 {
		return nil
	}
	return []cloud.Change{{
		Action:  cloud.Update,
		Subject: "targets of " + loadBalancer,
		Old:     cloud.Summarize(sets.List(removed)),
		New:     cloud.Summarize(sets.List(added)),
		Apply:   func(ctx context.Context) error { return applyAll(ctx, plans) },
	}}
}

// Pools describes the pools.
func (t *Targets) Pools() []cloud.PoolInfo {
	pools := t.allPools()
	infos := make([]cloud.PoolInfo, len(pools))
	for i, p := range pools {
		infos[i] = p.info
	}
	return infos
}

// HasTargets reports whether some pool that gets the port's traffic holds a target.
func (t *Targets) HasTargets(port int32) bool {
	return slices.ContainsFunc(t.pools, func(p *pool) bool {
		return p.size > 0 && (p.info.ServicePort == 0 || p.info.ServicePort == port)
	})
}

// Replacing reports whether targets that are not wanted stay for want of others that work.
func (t *Targets) Replacing() bool {
	return slices.ContainsFunc(t.pools, func(p *pool) bool { return p.kept > 0 })
}

// Leaving returns the Nodes and pods that are not among the wanted ones, and may still get traffic.
func (t *Targets) Leaving() []cloud.Target {
	type identity struct {
		instance cloud.InstanceID
		address  netip.Addr
		pod      cloud.Pod
	}
	var leaving []cloud.Target
	seen := sets.New[identity]()
	for _, p := range t.allPools() {
		for _, target := range p.leaving {
			id := identity{instance: target.Instance.ID, address: target.Address}
			if target.Pod != nil {
				id.pod = *target.Pod
			}
			if !seen.Has(id) {
				seen.Insert(id)
				leaving = append(leaving, target)
			}
		}
	}
	return leaving
}

// Holds reports whether some pool holds that kind of target.
func (t *Targets) Holds(kind cloud.TargetKind) bool {
	return slices.ContainsFunc(t.allPools(), func(p *pool) bool { return p.info.Holds == kind })
}

func (t *Targets) workingPools() []cloud.PoolID {
	var ids []cloud.PoolID
	for _, p := range t.pools {
		if p.serves {
			ids = append(ids, p.info.ID)
		}
	}
	return ids
}

// AwaitedPods names the gated pods that some pool has yet to find healthy.
func (t *Targets) AwaitedPods() []string {
	names := sets.New[string]()
	for _, p := range t.allPools() {
		for _, pod := range p.gates.awaited {
			names.Insert(pod.Name)
		}
	}
	return sets.List(names)
}

// Warnings returns what the Service should be told about its targets.
func (t *Targets) Warnings() []cloud.Warning {
	var warnings []cloud.Warning
	for _, p := range t.pools {
		for _, warning := range p.warnings {
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

// NextPoll is how soon to plan again, because old targets or gated pods wait for a
// health check. It is zero if none does.
func (t *Targets) NextPoll() time.Duration {
	var next time.Duration
	for _, p := range t.allPools() {
		for _, wait := range []time.Duration{p.nextPoll(), p.gates.nextPoll()} {
			if next == 0 || wait > 0 && wait < next {
				next = wait
			}
		}
	}
	return next
}
