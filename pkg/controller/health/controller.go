// Package health keeps the condition LoadBalancerHealthy on Services. It changes nothing in the
// cloud. It has queues of its own, so that a Service's sync never delays the news that it is down.
//
// Package health under pkg finds the causes. The type state decides when to look, and when a
// finding is sure enough to tell.
package health

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

const (
	workers = 8
	// readers is few, because the rate limit is what bounds the readings.
	readers = 2
	// watchRetry is how soon to ask again for a watch that RBAC forbids.
	watchRetry = 30 * time.Second
	// ownWrites is how many Services' own writes are remembered until the cache has them.
	ownWrites = 1000
)

// Options are a Controller's settings.
type Options struct {
	// Off makes it only remove conditions, which would otherwise stay as they last were.
	Off bool
	// Network is for probing the Nodes. If it is nil, they are not probed.
	Network health.Network
}

// Controller keeps the condition.
type Controller struct {
	core     *core.Core
	off      bool
	prober   *health.Prober
	services cache.MutationCache
	// queue judges and writes, with no cloud call. The other two read targets.
	queue, readings, urgentReadings *loop.Queue[types.NamespacedName]
	// needed is closed once some Service is to be judged.
	needed chan struct{}
	need   func()

	mu      sync.Mutex
	entries map[types.UID]*entry
	// watching means that EndpointSlices are cached, and forbidden that RBAC stands in the way.
	watching, forbidden bool
}

// entry belongs to Controller.mu.
type entry struct {
	state
	// reading is set while a worker reads the targets.
	reading bool
}

// NewController makes a Controller.
func NewController(c *core.Core, services cache.SharedInformer, options Options) (*Controller, error) {
	controller := &Controller{
		core: c,
		off:  options.Off,
		services: cache.NewIntegerResourceVersionMutationCacheWithOptions(
			klog.Background(), services.GetStore(), cache.MutationCacheOptions{MaxCacheSize: ownWrites}),
		needed:  make(chan struct{}),
		entries: map[types.UID]*entry{},
	}
	controller.need = sync.OnceFunc(func() { close(controller.needed) })
	if options.Network != nil {
		controller.prober = health.NewProber(options.Network)
	}
	controller.queue = loop.New("service-health", controller.sync)
	controller.readings = loop.New("target-health", controller.readTargets)
	controller.urgentReadings = loop.New("target-health-urgent", controller.readTargets)
	slicesErr := c.Pods.OnSliceChange(controller.sliceChanged)
	servicesErr := loop.Watch(services, controller.serviceChanged)
	return controller, errors.Join(slicesErr, servicesErr)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { c.queue.Run(ctx, workers) })
	running.Go(func() { c.readings.Run(ctx, readers) })
	running.Go(func() { c.urgentReadings.Run(ctx, readers) })
	running.Go(func() { c.watchSlices(ctx) })
	running.Wait()
}

// watchSlices starts the watch once it is needed, and keeps trying while it is forbidden.
func (c *Controller) watchSlices(ctx context.Context) {
	select {
	case <-c.needed:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		err := c.core.Pods.WatchSlices(ctx)
		retry := settleTime
		if err == nil || cloud.IsRefusal(err) {
			c.setWatching(err == nil)
			retry = watchRetry
		}
		if err == nil {
			return
		}
		// The only error is the context's.
		_ = loop.Sleep(ctx, retry)
	}
}

func (c *Controller) setWatching(watching bool) {
	c.mu.Lock()
	same := c.watching == watching && c.forbidden == !watching
	c.watching = watching
	c.forbidden = !watching
	c.mu.Unlock()
	if same {
		return
	}
	// Listing from a cache cannot fail.
	services, _ := c.core.Services.List(everything)
	for _, service := range services {
		if hasConditions(service) {
			c.queue.Add(nameOf(service))
		}
	}
}

// Observe takes a Service's target pools from the Service controller.
func (c *Controller) Observe(service *corev1.Service, pools []reconcile.WatchedPool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entryOf(service); e != nil && !c.off {
		e.setPools(pools, time.Now())
		c.queue.Add(nameOf(service))
	}
}

// entryOf returns nil if the Service is gone. The caller holds c.mu.
func (c *Controller) entryOf(service *corev1.Service) *entry {
	if c.entries[service.UID] == nil {
		// The cache drops a Service before serviceChanged hears of it, so no entry is left behind.
		cached, err := c.core.Services.Services(service.Namespace).Get(service.Name)
		if err != nil || cached.UID != service.UID {
			return nil
		}
		c.entries[service.UID] = &entry{}
	}
	return c.entries[service.UID]
}

func (c *Controller) serviceChanged(before, after *corev1.Service) {
	if before != nil && (after == nil || after.UID != before.UID) {
		c.services.OnDelete(before)
		c.mu.Lock()
		delete(c.entries, before.UID)
		c.mu.Unlock()
	}
	if after == nil {
		return
	}
	c.services.OnAddOrUpdate(after)
	if before != nil && !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		c.noteChange(after)
	}
	if hasConditions(after) || before != nil && hasConditions(before) {
		c.queue.Add(nameOf(after))
	}
}

func (c *Controller) sliceChanged(before, after *pods.Slice) {
	for _, slice := range []*pods.Slice{before, after} {
		if slice == nil {
			continue
		}
		service, err := c.core.Services.Services(slice.Namespace).Get(slice.Service)
		if err == nil {
			c.noteChange(service)
		}
	}
}

func (c *Controller) noteChange(service *corev1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[service.UID]; e != nil {
		e.changed = true
		c.queue.Add(nameOf(service))
	}
}

func nameOf(service *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
}

// cached returns nil if the Service is gone.
func (c *Controller) cached(name types.NamespacedName) *corev1.Service {
	cached, exists, err := c.services.GetByKey(name.String())
	if err != nil || !exists {
		return nil
	}
	return cached.(*corev1.Service)
}

// sync brings one Service's condition up to date.
func (c *Controller) sync(ctx context.Context, name types.NamespacedName) error {
	service := c.cached(name)
	if service == nil {
		return nil
	}
	if !c.judges(service) {
		c.reset(service)
		return c.removeConditions(ctx, service)
	}
	c.need()
	verdict, err := c.judge(ctx, service)
	if err != nil || verdict.Status == "" {
		return err
	}
	return c.tell(ctx, service, verdict)
}

// judges reports whether Mooring serves the Service, or is about to. One that is refused has no
// load balancer whose health could matter.
func (c *Controller) judges(service *corev1.Service) bool {
	ready := report.Condition(service, report.Ready)
	if c.off || ready == nil || !c.core.LoadBalancers.Wants(service) {
		return false
	}
	applied := report.Condition(service, report.SettingsApplied)
	if applied != nil && cloud.Reason(applied.Reason) == lbc.OtherController {
		return false
	}
	reason := cloud.Reason(ready.Reason)
	exists := ready.Status == metav1.ConditionTrue || len(loadbalancer.Published(service)) > 0
	return exists || reason == cloud.Provisioning || reason == cloud.NoTargets
}

// reset keeps the pools, which may have come before the conditions that go with them.
func (c *Controller) reset(service *corev1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[service.UID]; e != nil {
		e.state = state{pools: e.pools, poolsAt: e.poolsAt, epoch: e.epoch + 1}
	}
}

func factsOf(service *corev1.Service) facts {
	f := facts{
		told:  health.Told(service),
		local: service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
	}
	if ready := report.Condition(service, report.Ready); ready != nil {
		f.provisioning = cloud.Reason(ready.Reason) == cloud.Provisioning
		if ready.Status == metav1.ConditionTrue {
			f.readyAt = cmp.Or(ready.LastTransitionTime.Time, time.Unix(0, 0))
		}
	}
	return f
}

// judge returns a Verdict without a Status if there is nothing to tell yet.
func (c *Controller) judge(ctx context.Context, service *corev1.Service) (health.Verdict, error) {
	c.mu.Lock()
	e := c.entryOf(service)
	watching := c.watching
	forbidden := c.forbidden
	c.mu.Unlock()
	if forbidden {
		return health.Unknown(report.MissingPermission,
			"Mooring may not watch EndpointSlices; upgrade the chart, or add this rule to its ClusterRole: "+
				"{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}"), nil
	}
	if e == nil || !watching {
		return health.Verdict{}, nil
	}
	found, err := c.core.Pods.SlicesOf(ctx, service)
	if err != nil {
		return health.Verdict{}, err
	}
	unserved := health.PortsWithoutEndpoints(service, found)
	f := factsOf(service)

	c.mu.Lock()
	now := time.Now()
	e.notice(len(unserved) == 0, f, now)
	podsAreDue := len(unserved) > 0 && !now.Before(e.podsDue)
	last := e.lastForPods(f, now)
	c.mu.Unlock()

	var cause health.Verdict
	if podsAreDue {
		backing, err := health.ReadBacking(ctx, c.core.Client, service)
		if err != nil {
			return health.Verdict{}, err
		}
		cause = health.FromEndpoints(service, unserved, backing, last, time.Now())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if podsAreDue {
		e.recordPods(cause, time.Now())
	}
	c.schedule(nameOf(service), e, f)
	return e.verdict(f, time.Now()), nil
}

// schedule queues the next look at the pods or the targets. The caller holds c.mu.
func (c *Controller) schedule(name types.NamespacedName, e *entry, f facts) {
	if !e.podsDue.IsZero() {
		c.queue.AddAfter(name, time.Until(e.podsDue))
	}
	at, urgent := e.nextReading(f)
	switch {
	case at.IsZero() || e.reading:
	case urgent:
		c.urgentReadings.AddAfter(name, time.Until(at))
	default:
		c.readings.AddAfter(name, time.Until(at))
	}
}
