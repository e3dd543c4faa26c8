package nodes

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/inventory"
)

// NodeInstance is a Node with its instance, or with the reason why it cannot serve.
type NodeInstance struct {
	Node     *corev1.Node
	Instance *cloud.Instance
	Problem  string
	// Joining is the instance of a Node that is not initialised yet. It is no new
	// target, but it may already be one.
	Joining *cloud.Instance
}

// KnownInstance returns the Node's instance, whether or not the Node is initialised. It is
// nil if the Node has none that may serve.
func (n NodeInstance) KnownInstance() *cloud.Instance { return cmp.Or(n.Instance, n.Joining) }

// NodeInstances returns every Node, by name. It fails if a lookup does, since to
// leave that Node out would drop a working target. Concurrent callers share one
// answer, and must not change it.
func (r *Resolver) NodeInstances(ctx context.Context) ([]NodeInstance, error) {
	return r.lookups.Do(ctx)
}

func (r *Resolver) resolveAll(ctx context.Context, _ []struct{}) ([]NodeInstance, error) {
	all, err := r.nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	return r.Resolve(ctx, all)
}

// Resolve is NodeInstances for the given Nodes.
func (r *Resolver) Resolve(ctx context.Context, all []*corev1.Node) ([]NodeInstance, error) {
	resolved := make([]NodeInstance, len(all))
	for i, node := range slices.SortedFunc(slices.Values(all), byName) {
		resolved[i].Node = node
	}
	ids, err := r.identify(ctx, resolved)
	if err != nil {
		return nil, err
	}
	known := slices.DeleteFunc(slices.Clone(ids), func(id cloud.InstanceID) bool { return id == "" })
	instances, err := r.inventory.GetAll(ctx, known, inventory.AnyAge)
	if err != nil {
		return nil, err
	}

	for i := range resolved {
		if IsUninitialized(resolved[i].Node) {
			resolved[i].Problem = "it is not initialised yet"
			// One that runs a single pod counts only once it is admitted.
			if instance := instances[ids[i]]; instance != nil && !instance.PodsOnly {
				resolved[i].Joining = instance
			}
			// The checks below are for Nodes that may serve.
			ids[i] = ""
		}
	}
	missing := slices.IndexFunc(ids, func(id cloud.InstanceID) bool { return id != "" && instances[id] == nil })
	if missing >= 0 {
		if err := r.believeMissing(ctx, ids[missing]); err != nil {
			return nil, err
		}
	}
	for i, id := range ids {
		if id == "" {
			continue
		}
		err := r.admit(ctx, resolved[i].Node, id, instances[id])
		if err := resolved[i].noteRefusal(err); err != nil {
			return nil, err
		}
		if resolved[i].Problem == "" {
			resolved[i].Instance = instances[id]
		}
	}
	return resolved, nil
}

func byName(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) }

// identify returns the ID of each Node's instance. Where it has none, the Node gets a Problem.
func (r *Resolver) identify(ctx context.Context, nodes []NodeInstance) ([]cloud.InstanceID, error) {
	ids := make([]cloud.InstanceID, len(nodes))
	identifyOne := func(i int) error {
		id, err := r.InstanceID(ctx, nodes[i].Node)
		ids[i] = id
		return nodes[i].noteRefusal(err)
	}
	// Searches for Nodes without a ProviderID run together, to share their calls.
	var searches errgroup.Group
	var parseErr error
	for i := range nodes {
		if nodes[i].Node.Spec.ProviderID == "" {
			searches.Go(func() error { return identifyOne(i) })
		} else {
			parseErr = cmp.Or(parseErr, identifyOne(i))
		}
	}
	return ids, cmp.Or(searches.Wait(), parseErr)
}

// noteRefusal keeps a refusal as the Node's Problem, and passes other errors on.
func (n *NodeInstance) noteRefusal(err error) error {
	if cloud.IsRefusal(err) {
		n.Problem = err.Error()
		return nil
	}
	return err
}

// InstanceIDs lists the instances that Nodes name in their ProviderIDs.
func (r *Resolver) InstanceIDs() ([]cloud.InstanceID, error) {
	all, err := r.nodes.List(labels.Everything())
	var ids []cloud.InstanceID
	for _, node := range all {
		if id, err := r.backend.ParseProviderID(node.Spec.ProviderID); err == nil {
			ids = append(ids, id)
		} else if known, ok := r.matches.Get(node.UID); ok && known.(match).id != "" {
			ids = append(ids, known.(match).id)
		}
	}
	return ids, err
}

// SelectionChanged reports whether an update could change what a Node is selected for.
func SelectionChanged(before, after *corev1.Node) bool {
	if before == nil || after == nil {
		return !IsUninitialized(cmp.Or(before, after))
	}
	if IsUninitialized(before) && IsUninitialized(after) {
		return false
	}
	return before.UID != after.UID ||
		before.Spec.ProviderID != after.Spec.ProviderID ||
		IsUninitialized(before) != IsUninitialized(after) ||
		StageOf(before) != StageOf(after) ||
		!maps.Equal(before.Labels, after.Labels)
}
