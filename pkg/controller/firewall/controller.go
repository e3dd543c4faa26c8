package firewall

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

const (
	topic report.Topic = "firewall"
	// batchDelay lets Services that change together share one update.
	batchDelay = 250 * time.Millisecond
)

// Controller applies the plan after each change to a Service, and checks for drift.
type Controller struct {
	core       *core.Core
	firewaller cloud.Firewaller
	queue      *loop.Queue[struct{}]
	onChange   func()
	started    time.Time

	// syncing is a lock whose wait ends with the context.
	syncing *semaphore.Weighted
	state   atomic.Pointer[state]
	// driftSeen means that a drift check has asked for the next sync.
	driftSeen atomic.Bool
	// currentAt is when reads will show the last change to a load balancer, and the last leader's writes.
	currentAt atomic.Pointer[time.Time]
}

// NewController makes a Controller.
func NewController(c *core.Core, firewaller cloud.Firewaller, services cache.SharedInformer) (*Controller, error) {
	controller := &Controller{
		core:       c,
		firewaller: firewaller,
		onChange:   func() {},
		started:    time.Now(),
		syncing:    semaphore.NewWeighted(1),
	}
	controller.state.Store(&state{})
	// The last leader may have written the firewall a moment ago.
	controller.currentAt.Store(new(controller.started.Add(controller.readLag())))
	controller.queue = loop.New("node-firewall", func(ctx context.Context, _ struct{}) error {
		return controller.syncUnless(ctx, func(*state) bool { return false })
	})
	return controller, loop.Watch(services, controller.serviceChanged)
}

func (c *Controller) serviceChanged(before, after *corev1.Service) {
	if !opensPorts(before) && !opensPorts(after) {
		return
	}
	if opensPorts(after) && before != nil && !hasAddress(before) && hasAddress(after) {
		// Its load balancer may be too new to be read, and then nothing else would ask again.
		c.LoadBalancerChanged()
	}
	if opensPorts(before) != opensPorts(after) || !same(before, after) {
		c.queue.AddAfter(struct{}{}, batchDelay)
	}
}

// OnChange sets what to call after each sync. It must come before Run.
func (c *Controller) OnChange(changed func()) { c.onChange = changed }

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	c.queue.Add(struct{}{})
	var checks wait.Group
	defer checks.Wait()
	checks.StartWithContext(ctx, c.runDriftChecks)
	c.queue.Run(ctx, 1)
}

func (c *Controller) runDriftChecks(ctx context.Context) {
	period, maxAge := loadbalancer.DriftTiming(c.core.Settings.DriftInterval.Duration)
	if loop.Sleep(ctx, period) != nil {
		return
	}
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) { c.checkDrift(ctx, maxAge) }, period)
}

// checkDrift only reads. If it sees a difference, a sync plans again from fresh reads.
func (c *Controller) checkDrift(ctx context.Context, maxAge time.Duration) {
	ctx, cancel := context.WithTimeout(pace.Background(ctx), loop.Timeout)
	defer cancel()
	plan, _, err := Plan(ctx, c.core, c.firewaller, maxAge)
	if err != nil || len(plan.Changes) > 0 {
		c.driftSeen.Store(true)
		c.queue.Add(struct{}{})
		return
	}
	// Events expire, so those that still hold are repeated now and then.
	c.warn(c.state.Load())
}

// Open returns once the firewall admits the health check that the Service asks for, as far as it can.
func (c *Controller) Open(ctx context.Context, service *corev1.Service) error {
	err := c.syncUnless(ctx, func(s *state) bool { return same(s.tried[service.UID], service) })
	s := c.state.Load()
	if err == nil || same(s.applied[service.UID], service) {
		return nil
	}
	kind := cloud.KindOf(err)
	if s.applied == nil && (kind == cloud.Denied || kind == cloud.Invalid) {
		// A firewall that has never worked must not freeze every load balancer.
		return nil
	}
	return fmt.Errorf("the load balancer keeps its settings until the node firewall is up to date: %w", err)
}

// Obstacles says why the firewall keeps out the Service's traffic, if it does.
func (c *Controller) Obstacles(service *corev1.Service) []cloud.Warning {
	return c.state.Load().obstacles(service)
}

// LoadBalancerChanged soon opens the ports of a load balancer's new settings, and closes those of its old ones.
func (c *Controller) LoadBalancerChanged() {
	c.currentAt.Store(new(time.Now().Add(c.readLag())))
	c.queue.AddAfter(struct{}{}, batchDelay)
}
