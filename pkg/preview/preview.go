// Package preview is `mooring plan`: the controller's planning, without its writes.
package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/controller/firewall"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/snapshot"
)

const (
	// workers is many, so that lookups share batches.
	workers = 128
	// fewLoadBalancers is how many cost fewer calls one by one than in a listing of a large account.
	fewLoadBalancers = 5
)

// Scope chooses what to plan. The zero value is the whole cluster.
type Scope struct {
	// Namespace narrows the plan to its Services, and Name to one of those.
	Namespace, Name string
}

// Make plans what is in the scope. Nodes are always planned first, and the snapshot is changed
// as they would be, since targets depend on that. A narrowed plan shows only its Services.
func Make(ctx context.Context, c *core.Core, cluster *snapshot.Snapshot, scope Scope) (*Report, error) {
	services, err := scope.services(c)
	if err != nil {
		return nil, err
	}
	allNodes, err := c.Nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	whole := scope == Scope{}
	if !whole {
		// This reads all instances in the fewest calls. The Services' plans meet any error again.
		_, _ = c.Resolver.NodeInstances(ctx)
	}
	nodeEntries := planEach(ctx, allNodes, func(node *corev1.Node) Entry { return planNode(ctx, c, cluster, node) })
	identityEntry := planIdentity(ctx, c)

	r := &Report{Cluster: c.Identity.Cluster, Source: c.Identity.Source, Location: c.Location, Entries: []Entry{}}
	if whole || identityEntry.Error != "" {
		r.add(identityEntry)
	}
	if whole {
		r.add(nodeEntries...)
	}
	if identityEntry.Error != "" {
		// In the wrong account, every load balancer would seem to be missing.
		return r, ctx.Err()
	}

	serviceEntries, err := planServices(ctx, c, services, !whole && countLoadBalancers(services) <= fewLoadBalancers)
	if err != nil {
		return nil, err
	}
	r.add(serviceEntries...)
	if whole {
		r.add(planFirewall(ctx, c))
	}
	return r, ctx.Err()
}

// services fails if the scope names what does not exist, since "No changes" would hide a typing mistake.
func (s Scope) services(c *core.Core) ([]*corev1.Service, error) {
	if s.Namespace == "" {
		return c.Services.List(labels.Everything())
	}
	if s.Name == "" {
		services, err := c.Services.Services(s.Namespace).List(labels.Everything())
		if err == nil && len(services) == 0 {
			return nil, fmt.Errorf("namespace %q has no Services; check its name, and --context", s.Namespace)
		}
		return services, err
	}
	service, err := c.Services.Services(s.Namespace).Get(s.Name)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Service %q in namespace %q; check its name, and --context",
			s.Name, s.Namespace)
	}
	return []*corev1.Service{service}, err
}

func countLoadBalancers(services []*corev1.Service) int {
	count := 0
	for _, service := range services {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			count++
		}
	}
	return count
}

// planEach plans the objects in parallel, and sorts the entries by name.
func planEach[T any](ctx context.Context, objects []T, plan func(T) Entry) []Entry {
	entries := make([]Entry, len(objects))
	workqueue.ParallelizeUntil(ctx, workers, len(objects), func(i int) { entries[i] = plan(objects[i]) })
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}

func planIdentity(ctx context.Context, c *core.Core) Entry {
	entry := Entry{Kind: Identity}
	if c.Guard.Pinned() {
		return entry
	}
	if err := c.Guard.AccountProven(ctx); err != nil {
		entry.Error = cloud.Explain(err).Message
	} else {
		entry.Changes = []cloud.Change{{Action: cloud.Create, Subject: "ConfigMap kube-system/" + identity.PinName,
			New: string(c.Identity.Cluster.ID)}}
	}
	return entry
}

func planNode(ctx context.Context, c *core.Core, cluster *snapshot.Snapshot, node *corev1.Node) Entry {
	entry := Entry{Kind: Node, Name: node.Name}
	mindsLifecycle := !c.Settings.ServicesOnly
	if mindsLifecycle && !nodes.IsReady(node) {
		if gone, _ := c.Instances.SeemsGone(ctx, node); gone {
			return planDeletion(ctx, c, cluster, node)
		}
	}
	if !nodes.IsManaged(node) {
		return entry
	}
	instance, update, err := c.Instances.Plan(ctx, node)
	if cloud.IsRefusal(err) && !mindsLifecycle {
		return entry
	}
	if err != nil {
		entry.fail(err)
		return entry
	}
	entry.Changes = update.Describe(node)
	if mindsLifecycle {
		entry.Changes = append(entry.Changes, nodes.DescribeShutdown(node, instance)...)
	}
	entry.Warnings = update.Warnings
	entry.fail(cluster.Nodes.Update(update.Preview(node)))
	return entry
}

func planDeletion(ctx context.Context, c *core.Core, cluster *snapshot.Snapshot, node *corev1.Node) Entry {
	entry := Entry{Kind: Node, Name: node.Name}
	// A pin that holds the account is proof enough.
	if pin := c.Identity.Pin; pin == nil || pin.Account == "" || c.Location.Account == "" {
		if err := c.Guard.AccountProven(ctx); err != nil {
			entry.fail(cloud.Refuse(report.NodeKept, "its instance seems gone, but the Node is kept: %v", err))
			return entry
		}
	}
	entry.Changes = []cloud.Change{
		{Action: cloud.Delete, Subject: "the Node, whose instance is gone", Old: node.Spec.ProviderID},
	}
	entry.fail(cluster.Nodes.Delete(node))
	return entry
}

func planFirewall(ctx context.Context, c *core.Core) Entry {
	entry := Entry{Kind: Firewall}
	firewaller, wanted := firewall.Of(c.Backend)
	if !wanted {
		return entry
	}
	plan, _, err := firewall.Plan(ctx, c, firewaller, 0)
	if err != nil {
		entry.fail(err)
		return entry
	}
	entry.Changes = plan.Changes
	entry.Warnings = plan.Warnings
	return entry
}
