// Package node is the controller that initialises Nodes and keeps them current.
package node

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/nodes"
)

const (
	byInstance = "instance"
	// startingPoll is how often an instance is read until it runs and can be a target.
	startingPoll = 5 * time.Second
)

// Controller initialises Nodes and keeps them current. It replaces the
// framework's node controller, which writes labels only once, lifts the taint
// before it writes addresses, and patches dual-stack Nodes when nothing changed.
type Controller struct {
	core   *core.Core
	client kubernetes.Interface
	queue  *loop.Queue[string]
	synced *loop.Queue[identity]

	mu sync.Mutex
	// written has the version of each Node's last write, until the informer has seen it.
	// When many join it is far behind, and a MutationCache would hold them all whole.
	written map[string]string
}

// NewController makes a Controller. The informer must not have started.
func NewController(c *core.Core, client kubernetes.Interface, informer cache.SharedIndexInformer) (*Controller, error) {
	controller := &Controller{core: c, client: client, synced: newSyncedEvents(c.Recorder),
		written: map[string]string{}}
	registerMetrics()
	controller.queue = loop.New("nodes", controller.sync)

	err := informer.AddIndexers(cache.Indexers{byInstance: func(object any) ([]string, error) {
		if id, err := c.Backend.ParseProviderID(object.(*corev1.Node).Spec.ProviderID); err == nil {
			return []string{string(id)}, nil
		}
		return nil, nil
	}})
	if err != nil {
		return nil, err
	}
	c.Inventory.Watch(func(id cloud.InstanceID) {
		names, _ := informer.GetIndexer().IndexKeys(byInstance, string(id))
		for _, name := range names {
			controller.queue.Add(name)
		}
	})
	return controller, loop.Watch(informer, func(before, after *corev1.Node) {
		controller.queue.Add(cmp.Or(after, before).Name)
	})
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	var events sync.WaitGroup
	defer events.Wait()
	events.Go(func() { c.synced.Run(ctx, 1) })
	c.queue.Run(ctx, workers)
}

func (c *Controller) sync(ctx context.Context, name string) error {
	// Reading from a cache fails only for a Node that is gone.
	node, _ := c.core.Nodes.Get(name)
	if c.awaitsOwnWrite(name, node) || node == nil || !nodes.IsManaged(node) {
		return nil
	}

	if c.core.Settings.ServicesOnly && nodes.IsUninitialized(node) {
		return nil
	}

	instance, update, err := c.core.Instances.PlanAndReport(ctx, node)
	if cloud.IsRefusal(err) && !nodes.IsUninitialized(node) {
		// A change to the Node, or in what the cloud says of it, queues it again.
		return nil
	} else if err != nil {
		return err
	}
	if instance.State == cloud.Starting {
		c.queue.AddAfter(name, startingPoll)
	}
	if err := c.core.Instances.AllowWrites(ctx, node, instance); err != nil {
		c.core.Events.Warn(node, nodes.Topic, cloud.Explain(err))
		return err
	}

	updated, err := write(ctx, c.client.CoreV1().Nodes(), node, update)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		// Another write came first, and its event queues the Node again.
		return nil
	} else if err != nil {
		return err
	}
	if updated != node {
		c.mu.Lock()
		c.written[name] = updated.ResourceVersion
		c.mu.Unlock()
	}
	if update.Initialize {
		delay := time.Since(node.CreationTimestamp.Time).Seconds()
		taintRemovalDelay.Observe(delay)
		initialSyncDelay.Observe(delay)
		c.synced.Add(identity{name, node.UID})
		klog.InfoS("Initialised Node", "node", name, "instance", instance.ID)
	}
	return nil
}

// awaitsOwnWrite reports whether the cached Node is older than the last write, whose
// event will queue it again.
func (c *Controller) awaitsOwnWrite(name string, cached *corev1.Node) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if written, found := c.written[name]; found && cached != nil {
		if order, err := resourceversion.CompareResourceVersion(cached.ResourceVersion, written); err == nil && order < 0 {
			return true
		}
	}
	delete(c.written, name)
	return false
}
