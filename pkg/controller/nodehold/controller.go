// Package nodehold records on each leaving Node how long its load balancers still need it, and
// lets the Cluster Autoscaler delete it then. Package hold has the rest.
package nodehold

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/report"
)

const (
	workers = 4

	nodeHeld    cloud.Reason = "NodeHeld"
	holdExpired cloud.Reason = "HoldExpired"
	topic       report.Topic = "hold"
)

// Controller writes the annotations nodes.HoldKey and nodes.DelayDeletionKey.
type Controller struct {
	core         *core.Core
	queue        *loop.Queue[string]
	started      time.Time
	sayForbidden sync.Once

	mu sync.Mutex
	// balancers has an entry for each Service whose load balancer may get traffic.
	balancers map[types.UID]balancer
	// held are the Nodes whose hold may still change.
	held sets.Set[string]
}

// balancer is the last news of one Service's load balancer.
type balancer struct {
	service string
	loadbalancer.Departures
}

// NewController makes a Controller.
func NewController(c *core.Core, serviceInformer, nodeInformer cache.SharedInformer) (*Controller, error) {
	controller := &Controller{
		core: c,
		// A record has whole seconds.
		started:   time.Now().Truncate(time.Second),
		balancers: map[types.UID]balancer{},
		held:      sets.New[string](),
	}
	controller.queue = loop.New("node-holds", controller.sync)
	// Run reads the Services that exist at the start.
	_, servicesErr := serviceInformer.AddEventHandler(loop.Changes(controller.serviceChanged))
	return controller, errors.Join(servicesErr, loop.Watch(nodeInformer, controller.nodeChanged))
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	// Listing from a cache cannot fail.
	services, _ := c.core.Services.List(labels.Everything())
	for _, service := range services {
		c.serviceChanged(nil, service)
	}
	c.queue.Run(ctx, workers)
}

// Observe takes the news of a Service's load balancer.
func (c *Controller) Observe(service *corev1.Service, departures loadbalancer.Departures) {
	if !departures.Known {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isServed(service.Namespace, service.Name, service.UID) {
		c.set(service, departures)
	}
}

// isServed goes by the cache, so that late news does not bring back a Service that has gone.
func (c *Controller) isServed(namespace, name string, uid types.UID) bool {
	service, err := c.core.Services.Services(namespace).Get(name)
	return err == nil && service.UID == uid && c.core.LoadBalancers.Wants(service)
}

func (c *Controller) serviceChanged(before, after *corev1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before != nil && !c.isServed(before.Namespace, before.Name, before.UID) {
		c.remove(before.UID)
	}
	if after == nil || len(loadbalancer.Published(after)) == 0 || !c.isServed(after.Namespace, after.Name, after.UID) {
		return
	}
	if _, known := c.balancers[after.UID]; !known && c.core.LoadBalancers.ManagedBy(after) == cloud.Managed {
		c.set(after, c.core.LoadBalancers.ExpectedDepartures(after))
	}
}

// set needs c.mu.
func (c *Controller) set(service *corev1.Service, departures loadbalancer.Departures) {
	wasNeeded := c.isNeeded()
	c.balancers[service.UID] = balancer{service.Namespace + "/" + service.Name, departures}
	c.queueAffected(wasNeeded)
}

// remove needs c.mu.
func (c *Controller) remove(service types.UID) {
	wasNeeded := c.isNeeded()
	delete(c.balancers, service)
	c.queueAffected(wasNeeded)
}

// isNeeded reports whether some load balancer has targets. It needs c.mu.
func (c *Controller) isNeeded() bool {
	for _, b := range c.balancers {
		if b.HasPools {
			return true
		}
	}
	return false
}

func (c *Controller) queueAffected(wasNeeded bool) {
	for name := range c.held {
		c.queue.Add(name)
	}
	if wasNeeded == c.isNeeded() {
		return
	}
	// Listing from a cache cannot fail.
	all, _ := c.core.Nodes.List(labels.Everything())
	for _, node := range all {
		c.queue.Add(node.Name)
	}
}

func (c *Controller) nodeChanged(before, after *corev1.Node) {
	if after == nil {
		after = before
	}
	c.queue.Add(after.Name)
}

func (c *Controller) sync(ctx context.Context, name string) error {
	node, err := c.core.Nodes.Get(name)
	if err != nil || nodes.IsUninitialized(node) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held.Delete(name)
		return nil
	}
	now := time.Now()
	next := c.plan(node, now)
	changes := next.changes(node)
	if len(changes) > 0 {
		err = hold.Annotate(ctx, c.core.Client, node, changes)
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		// The informer is about to bring the change.
		return nil
	case apierrors.IsForbidden(err):
		c.sayForbidden.Do(func() {
			klog.ErrorS(err, "Leaving Nodes are not held, so removing one can lose requests; let Mooring patch Nodes")
		})
		return nil
	case err != nil:
		return err
	}
	if next.record != nil {
		c.report(node, next, changes[nodes.HoldKey] != nil, now)
		if now.Before(next.record.Until) {
			c.queue.AddAfter(name, next.record.Until.Sub(now))
		}
	}
	return nil
}

// plan returns what the Node should record.
func (c *Controller) plan(node *corev1.Node, now time.Time) nodePlan {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held.Delete(node.Name)
	if !c.isNeeded() {
		return nodePlan{}
	}
	if nodes.StageOf(node) == nodes.Staying {
		return nodePlan{delaysDeletion: true}
	}
	record, _ := hold.Current(node, now)
	record, waiting := extend(record, node.Name, c.balancers, c.started, now)
	over := !now.Before(record.Until)
	if !record.Final && !over {
		c.held.Insert(node.Name)
	}
	// A Node that is only drained may come back, or be scaled away later.
	return nodePlan{record: &record, delaysDeletion: !over || record.Stage == nodes.Draining, waiting: waiting}
}

func (c *Controller) report(node *corev1.Node, next nodePlan, changed bool, now time.Time) {
	record := next.record
	switch {
	case record.Final && changed && now.Before(record.Until):
		c.core.Events.Record(node, corev1.EventTypeNormal, cloud.Warnf(nodeHeld,
			"The Node is deregistered. Load balancers may send to it until %s.", record.Until.Format(time.RFC3339)))
	case len(next.waiting) > 0 && !now.Before(record.Until):
		c.core.Events.Warn(node, topic, cloud.Warnf(holdExpired,
			"Mooring no longer holds the Node, although it may still be a target of %s; "+
				"add a Node that can take its traffic, or run `mooring describe service`",
			cloud.Summarize(next.waiting)))
	}
}
