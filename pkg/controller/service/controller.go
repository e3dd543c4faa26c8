// Package service is the one controller of LoadBalancer Services. It has their queue, the only
// state that is kept for each, and their schedule, and it writes their finalizer and status.
// Package loadbalancer does the work in the cloud.
//
// Start with Controller.process. It gives the news to a Service's state (notice), asks which
// pass is due (next), runs that (run), and hands back the result (record).
package service

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/controller/nodehold"
	"mooring.dev/mooring/pkg/controller/readiness"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
)

const (
	driftWorkers = 16
	// A sync may replace an overdue drift check this often, after a burst. When the cloud's rate
	// limit is spent every check is overdue, and targets must still come first.
	overduePeriod = 10 * time.Second
	overdueBurst  = 10
	// A target update that takes longer than slowUpdate has waited for the cloud's rate limit.
	slowUpdate = 5 * time.Second
	// ownWrites is how many Services' own writes are remembered until the cache has them.
	ownWrites = 10000
)

// Firewall is one that all Services share, on the Nodes.
type Firewall interface {
	// Open returns once the Service's health check is admitted, as far as it can be. An error
	// means that its load balancer should not change yet.
	Open(ctx context.Context, service *corev1.Service) error
	// Obstacles says why the firewall keeps out the Service's traffic, if it does.
	Obstacles(service *corev1.Service) []cloud.Warning
	// LoadBalancerChanged says that a load balancer may have other ports or clients.
	LoadBalancerChanged()
}

// Options are a Controller's settings.
type Options struct {
	// Workers is how many Services may be at each kind of work at once.
	Workers    int
	CheckDrift bool
	// Firewall is nil if there is none.
	Firewall Firewall
	// Holds is nil if leaving Nodes are not held.
	Holds *nodehold.Controller
	// ObservePools, if set, is told a Service's target pools whenever they may have changed.
	ObservePools func(*corev1.Service, []reconcile.WatchedPool)
}

// key tells a Service from an earlier one of the same name.
type key struct {
	types.NamespacedName
	uid types.UID
}

func keyOf(service *corev1.Service) key {
	return key{types.NamespacedName{Namespace: service.Namespace, Name: service.Name}, service.UID}
}

// entry is the controller's record of one Service.
type entry struct {
	// state belongs to the goroutine to which the queue has given the Service.
	state state

	// The rest belongs to Controller.mu.

	signals signals
	// woken means that an event has come since the goroutine last took the news.
	woken bool
	// interrupt ends a pass that gives way to other work, if one is running.
	interrupt context.CancelFunc
	// deleted is the last copy of the Service, once it is gone.
	deleted *corev1.Service
}

// Controller gives Services their load balancers.
type Controller struct {
	core       *core.Core
	reconciler *loadbalancer.Reconciler
	gates      *readiness.Controller
	options    Options
	services   cache.MutationCache
	queue      workqueue.TypedDelayingInterface[key]

	// Each kind of work has its own slots, so that Services which fail, or wait for the
	// cloud to allow another load balancer, never hold up those that serve.
	pendingSlots, servingSlots, targetSlots, deleteSlots, driftSlots *semaphore.Weighted
	firstTries, retries                                              *budget
	overdueSyncs                                                     *rate.Limiter

	// lastSlowUpdate is when a slow target update last succeeded, or nil.
	lastSlowUpdate atomic.Pointer[time.Time]

	nodesChanged chan struct{}
	// catchUp updates every Service's targets, once after a start.
	catchUp sync.Once

	mu      sync.Mutex
	entries map[key]*entry
	// nodes are all Nodes, or nil if they must be listed again.
	nodes []*corev1.Node
}

// NewController makes a Controller.
func NewController(
	c *core.Core, serviceInformer, nodeInformer cache.SharedInformer, options Options,
) (*Controller, error) {
	registerMetrics()
	workers := int64(options.Workers)
	// A short driftInterval asks for quick retries too.
	penalty := min(time.Minute, c.Settings.DriftInterval.Duration/5)
	controller := &Controller{
		core:       c,
		reconciler: c.LoadBalancers,
		options:    options,
		services: cache.NewIntegerResourceVersionMutationCacheWithOptions(
			klog.Background(), serviceInformer.GetStore(), cache.MutationCacheOptions{MaxCacheSize: ownWrites}),
		queue:        workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[key]{Name: "service"}),
		pendingSlots: semaphore.NewWeighted(workers),
		servingSlots: semaphore.NewWeighted(workers),
		targetSlots:  semaphore.NewWeighted(workers),
		deleteSlots:  semaphore.NewWeighted(workers),
		driftSlots:   semaphore.NewWeighted(driftWorkers),
		firstTries:   &budget{free: firstTriesPerMinute, penalty: penalty, newestFirst: true, maxExtra: options.Workers},
		retries:      &budget{free: retriesPerMinute, penalty: penalty},
		overdueSyncs: rate.NewLimiter(rate.Every(overduePeriod), overdueBurst),
		nodesChanged: make(chan struct{}, 1),
		entries:      map[key]*entry{},
	}
	// The commands read pods from the API server. The controller reads them from its cache.
	c.LoadBalancers.Pods = c.Pods

	var err error
	controller.gates, err = readiness.NewController(c, serviceInformer, controller.podsChanged)
	if err != nil {
		return nil, err
	}
	c.Inventory.Watch(func(cloud.InstanceID) { controller.updateAllTargets() })
	_, nodesErr := nodeInformer.AddEventHandler(loop.Changes(controller.nodeChanged))
	podsErr := c.Pods.OnServiceChange(controller.podsChanged)
	servicesErr := loop.Watch(serviceInformer, controller.serviceChanged)
	return controller, errors.Join(nodesErr, podsErr, servicesErr)
}

// Run works until the context ends, and returns once all work has stopped.
func (c *Controller) Run(ctx context.Context) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.signalNodeChanges(ctx) })
	running.Go(func() { c.core.Pods.Run(ctx) })
	running.Go(func() { c.gates.Run(ctx) })
	for {
		k, closed := c.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		// The slots bound the work. A fixed pool of workers would fill up with those who wait.
		running.Go(func() {
			defer c.queue.Done(k)
			c.process(ctx, k)
		})
	}
}

// process runs the passes that are due for one Service, and queues it again for the next.
func (c *Controller) process(ctx context.Context, k key) {
	e, news := c.takeNews(ctx, k)
	if e == nil {
		return
	}
	s := &e.state
	// A timer that a pass sets is later than this, so the loop ends and newer news is taken.
	now := time.Now()
	s.notice(news, now)

	due := s.next(now)
	for due.isDue(now) {
		began := time.Now()
		r := c.run(ctx, due.task, e)
		if ctx.Err() != nil {
			return
		}
		r.took = time.Since(began)
		s.record(due.task, r, time.Now())
		if due.task == taskStatus && c.options.ObservePools != nil {
			c.options.ObservePools(s.service, s.memory.WatchedPools())
		}
		next := s.next(now)
		logPass(k, due, r, next)
		due = next
	}

	if s.gone && s.goal == ignore {
		c.forget(k)
	} else if !due.at.IsZero() {
		c.queue.AddAfter(k, time.Until(due.at))
	}
}

// takeNews returns a nil entry if there is nothing to do now.
func (c *Controller) takeNews(ctx context.Context, k key) (*entry, news) {
	e, n := c.takeSignals(k)
	if e == nil || n.gone {
		return e, n
	}
	n.wanted = c.reconciler.Wants(n.service)
	n.needsCleanup = c.needsCleanup(n.service)
	n.lacksFinalizer = !finalizer.Has(n.service, c.reconciler.Finalizer())
	n.mayHaveChangedClass = c.reconciler.MayHaveChangedClass(n.service)
	if e.state.service == nil {
		n.asksForPods = c.reconciler.AsksForPods(n.service)
	}
	hasAddress := len(loadbalancer.Published(n.service)) > 0
	if n.asksForPods && n.wanted && hasAddress && c.core.Pods.IsRollingOut(ctx, n.service) {
		// After a restart, such a Service goes before the others.
		n.targetsChangedAt = cloud.Earliest(n.targetsChangedAt, time.Now())
	}
	return e, n
}

func (c *Controller) takeSignals(k key) (*entry, news) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[k]
	if e == nil {
		return nil, news{}
	}
	n := news{signals: e.signals, service: c.cachedService(k)}
	if n.service == nil && e.deleted == nil {
		// The informer's delete event has not arrived yet.
		return nil, news{}
	}
	if n.service == nil {
		n.service = e.deleted
		n.gone = true
	}
	e.signals = signals{}
	e.woken = false
	return e, n
}

// cachedService returns nil if the Service is gone, or has given way to a namesake.
func (c *Controller) cachedService(k key) *corev1.Service {
	cached, exists, err := c.services.GetByKey(k.String())
	if err != nil || !exists {
		return nil
	}
	if service := cached.(*corev1.Service); service.UID == k.uid {
		return service
	}
	return nil
}

// needsCleanup reports whether the Service waits for its cloud resources to be deleted.
func (c *Controller) needsCleanup(service *corev1.Service) bool {
	return c.reconciler.NeedsCleanup(service) || c.core.Handover.NeedsCleanup(service)
}

// forget drops all that is remembered of a Service that is gone.
func (c *Controller) forget(k key) {
	c.core.Handover.Forget(k.uid)
	if _, err := c.core.Services.Services(k.Namespace).Get(k.Name); err != nil {
		// No namesake needs its pods.
		c.core.Pods.Forget(k.NamespacedName)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, k)
}

// logPass says why a pass ran, and when the next is due.
func logPass(k key, ran pass, r result, next pass) {
	log := klog.V(2)
	if !log.Enabled() {
		return
	}
	nextText := "none"
	if !next.at.IsZero() {
		wait := max(0, time.Until(next.at)).Round(time.Millisecond)
		nextText = string(next.task) + " in " + wait.String() + ", because " + next.why
	}
	log.InfoS("Ran a pass over a Service", "service", k.String(), "task", ran.task, "because", ran.why,
		"took", r.took.Round(time.Millisecond), "err", r.Err, "next", nextText)
}
