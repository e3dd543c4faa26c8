package service

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/nodes"
)

// While Nodes keep changing, each Service's targets are updated this often, after a burst.
const (
	nodePeriod = 3 * time.Second
	nodeBurst  = 3
)

// serviceChanged is the Service informer's handler. Before is nil for a new Service, and after
// for a deleted one.
func (c *Controller) serviceChanged(before, after *corev1.Service) {
	if before != nil && (after == nil || after.UID != before.UID) {
		c.services.OnDelete(before)
		c.signal(keyOf(before), func(e *entry) { e.deleted = before })
	}
	if after == nil {
		return
	}
	c.services.OnAddOrUpdate(after)
	if before != nil && sameRequest(before, after) && lbc.HasFinalizer(before) == lbc.HasFinalizer(after) {
		return
	}
	if c.reconciler.Wants(after) || c.needsCleanup(after) || c.reconciler.MayHaveChangedClass(after) {
		c.track(keyOf(after))
	}
	lbcReturned := before != nil && !lbc.HasFinalizer(before) && lbc.HasFinalizer(after)
	c.signal(keyOf(after), func(e *entry) {
		if lbcReturned {
			e.signals.lbcReturned = true
		}
	})
}

// track makes an entry for the Service. It stays until the Service is gone.
func (c *Controller) track(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[k] == nil {
		timing := newTiming(k.uid, c.core.Settings.DriftInterval.Duration, c.options.CheckDrift)
		c.entries[k] = &entry{state: state{timing: timing}}
	}
}

// signal leaves a message for a tracked Service's goroutine, and wakes it.
func (c *Controller) signal(k key, leave func(*entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[k]; e != nil {
		leave(e)
		c.wake(k, e)
	}
}

// wake queues a Service, and ends any pass on it that can wait. The caller holds c.mu.
func (c *Controller) wake(k key, e *entry) {
	e.woken = true
	if e.interrupt != nil {
		e.interrupt()
	}
	c.queue.Add(k)
}

// eachEntry calls do under c.mu.
func (c *Controller) eachEntry(do func(key, *entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, e := range c.entries {
		do(k, e)
	}
}

// podsChanged has a Service's targets updated at once.
func (c *Controller) podsChanged(name types.NamespacedName) {
	service, err := c.core.Services.Services(name.Namespace).Get(name.Name)
	if err != nil {
		return
	}
	c.signal(keyOf(service), func(e *entry) {
		e.signals.targetsChangedAt = cloud.Earliest(e.signals.targetsChangedAt, time.Now())
	})
}

// nodeChanged is the Node informer's handler.
func (c *Controller) nodeChanged(before, after *corev1.Node) {
	bearsOnTargets := nodes.SelectionChanged(before, after)
	if bearsOnTargets || before == nil || after == nil {
		c.mu.Lock()
		c.nodes = nil
		c.mu.Unlock()
	}
	if bearsOnTargets {
		c.updateAllTargets()
	}
}

// currentNodes returns one list to all callers, until a Node changes in a way that matters.
func (c *Controller) currentNodes() []*corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes == nil {
		// Listing from a cache cannot fail.
		c.nodes, _ = c.core.Nodes.List(labels.Everything())
	}
	return c.nodes
}

// updateAllTargets asks signalNodeChanges for a round, unless one is already asked for.
func (c *Controller) updateAllTargets() {
	select {
	case c.nodesChanged <- struct{}{}:
	default:
	}
}

// signalNodeChanges tells every Service that the Nodes have changed, at a limited rate.
func (c *Controller) signalNodeChanges(ctx context.Context) {
	rounds := rate.NewLimiter(rate.Every(nodePeriod), nodeBurst)
	for rounds.Wait(ctx) == nil {
		select {
		case <-ctx.Done():
			return
		case <-c.nodesChanged:
		}
		now := time.Now()
		c.eachEntry(func(k key, e *entry) {
			e.signals.targetsChangedAt = cloud.Earliest(e.signals.targetsChangedAt, now)
			c.wake(k, e)
		})
	}
}

// FirewallChanged has each Service's status reflect the firewall. It costs no cloud call, so it
// interrupts no pass.
func (c *Controller) FirewallChanged() {
	c.eachEntry(func(k key, e *entry) {
		e.signals.firewallChanged = true
		c.queue.Add(k)
	})
}

// quotaFreed tells every Service that another's load balancer has been deleted.
func (c *Controller) quotaFreed() {
	now := time.Now()
	c.eachEntry(func(k key, e *entry) {
		e.signals.quotaFreedAt = cloud.Earliest(e.signals.quotaFreedAt, now)
		c.queue.AddAfter(k, quotaDelay)
	})
}
