package health

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/health"
)

var everything = labels.Everything()

// gaveWay reports whether a read failed only because other work had the rate limit.
func gaveWay(err error) bool { return cloud.IsWait(err) || errors.Is(err, context.DeadlineExceeded) }

// readTargets makes one reading if it is due, and has sync act on it and schedule the next.
func (c *Controller) readTargets(ctx context.Context, name types.NamespacedName) error {
	service := c.cached(name)
	if service == nil {
		return nil
	}
	defer c.queue.Add(name)
	e, before := c.beginReading(service)
	if e == nil {
		return nil
	}
	reading := reading{Controller: c, service: service, maxAge: before.scaled(startingPoll)}
	verdict, err := reading.judge(pace.Monitoring(ctx), before.pools)

	c.mu.Lock()
	defer c.mu.Unlock()
	e.reading = false
	switch {
	case e.epoch != before.epoch:
	case err != nil:
		e.recordFailure(err, time.Now())
	default:
		e.recordTargets(verdict, time.Now())
	}
	return nil
}

// beginReading returns nil if no reading is due. Otherwise it also returns a copy of the state.
func (c *Controller) beginReading(service *corev1.Service) (*entry, state) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[service.UID]
	if e == nil || e.reading || !e.noticed {
		return nil, state{}
	}
	if at, _ := e.nextReading(factsOf(service)); at.IsZero() || time.Now().Before(at) {
		return nil, state{}
	}
	e.reading = true
	return e, e.state
}

// reading is one look at a Service's targets.
type reading struct {
	*Controller
	service *corev1.Service
	// maxAge is how old the Service controller's own listing may be, to save a call.
	maxAge time.Duration
}

// judge reads the pools port by port, each once, and stops at the first fault.
func (r reading) judge(ctx context.Context, watched []reconcile.WatchedPool) (health.Verdict, error) {
	found, err := r.core.Pods.SlicesOf(ctx, r.service)
	if err != nil {
		return health.Verdict{}, err
	}
	verdict := health.Healthy()
	var pools []health.Pool
	for _, port := range r.service.Spec.Ports {
		for _, one := range watched {
			isRead := slices.ContainsFunc(pools, func(pool health.Pool) bool { return pool.ID == one.Info.ID })
			if isRead || !health.Serves(one.Info, port) {
				continue
			}
			pool, err := r.read(ctx, one)
			if err != nil {
				return health.Verdict{}, err
			}
			pools = append(pools, pool)
		}
		verdict = health.Worse(verdict, health.FromTargets(r.service, port, found, pools))
		if verdict.IsFault() {
			break
		}
	}
	return verdict, nil
}

func (r reading) read(ctx context.Context, watched reconcile.WatchedPool) (health.Pool, error) {
	pool := health.Pool{PoolInfo: watched.Info}
	if watched.Info.Holds != cloud.PodTargets {
		for _, targets := range [][]cloud.Target{watched.Wanted, watched.Leaving} {
			for _, target := range targets {
				if target.Node != "" {
					pool.Nodes = append(pool.Nodes, target.Node)
				}
			}
		}
	}
	if health.NeedsProbe(watched.Info) {
		pool.Probe = r.probe(ctx, pool.Nodes)
	}
	if !watched.Info.ReportsHealth {
		return pool, nil
	}

	isHealthy := func(target cloud.RegisteredTarget) bool { return target.Health == cloud.Healthy }
	if time.Since(watched.ListedAt) < r.maxAge && slices.ContainsFunc(watched.Listing, isHealthy) {
		// In a rollout the Service controller lists the pool often enough.
		pool.Targets = watched.Listing
		return pool, nil
	}
	list := watched.Pool.List
	if lister, isCheaper := watched.Pool.(cloud.HealthLister); isCheaper {
		list = lister.ListHealth
	}
	var err error
	pool.Targets, err = list(ctx)
	// The pool may just have learnt that it may not read health.
	pool.ReportsHealth = watched.Pool.Info().ReportsHealth
	if cloud.KindOf(err) == cloud.NotFound {
		pool.Gone = true
		return pool, nil
	}
	return pool, err
}

func (r reading) probe(ctx context.Context, names []string) health.Probe {
	// Listing from a cache cannot fail.
	all, _ := r.core.Nodes.List(everything)
	if r.prober == nil || !r.prober.IsOnNode(all) {
		return health.Probe{}
	}
	var nodes []*corev1.Node
	for _, name := range names {
		if node, err := r.core.Nodes.Get(name); err == nil {
			nodes = append(nodes, node)
		}
	}
	return r.prober.Probe(ctx, nodes)
}
