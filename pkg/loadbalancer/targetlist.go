package loadbalancer

import (
	"context"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
	"mooring.dev/mooring/pkg/nodes"
)

// targetKey is a target in a form that is small and can be compared.
type targetKey struct {
	node     string
	instance *cloud.Instance
	address  netip.Addr
	keepOnly bool
}

// targetList is a list of targets, which Services share and never change.
type targetList struct {
	keys    []targetKey
	targets []cloud.Target
	// digest changes with the targets or their states.
	digest       uint64
	networkNeeds networkNeeds
}

// networkNeeds is a text to compare. It names the security groups of some targets, the zones of
// the Nodes, and the ports and IP families of the pods. A load balancer's settings depend on
// those and on the pods' zones, and on nothing else about its targets.
type networkNeeds string

func networkNeedsOf(lists ...[]cloud.Target) networkNeeds {
	parts := sets.New[string]()
	for _, list := range lists {
		for i := range list {
			if pod := list[i].Pod; pod != nil {
				nic, _ := list[i].Instance.InterfaceWith(list[i].Address)
				parts.Insert(fmt.Sprint("port ", pod.Port), "pods in "+strings.Join(nic.SecurityGroups, " "))
				parts.Insert("pods with " + string(cloud.FamilyOf(list[i].Address)))
				continue
			}
			parts.Insert("zone " + list[i].Instance.Zone)
			for _, nic := range list[i].Instance.Interfaces {
				parts.Insert(nic.SecurityGroups...)
			}
		}
	}
	return networkNeeds(strings.Join(sets.List(parts), ","))
}

func podZonesOf(targets []cloud.Target) sets.Set[string] {
	zones := sets.New[string]()
	for i := range targets {
		if targets[i].Pod != nil {
			zones.Insert(targets[i].Instance.Zone)
		}
	}
	return zones
}

// These bound the lists that are remembered for sharing, and the targets in them all.
const (
	sharedLists   = 16
	sharedTargets = 15000
)

var seed = maphash.MakeSeed()

// targetLists gives Services that select the same Nodes one list between them. At
// 5,000 Nodes a list is over a megabyte.
type targetLists struct {
	mu sync.Mutex
	// recent has the most recently used list first.
	recent []*targetList
}

func (l *targetLists) of(keys []targetKey) *targetList {
	l.mu.Lock()
	defer l.mu.Unlock()
	var list *targetList
	if i := slices.IndexFunc(l.recent, func(list *targetList) bool { return slices.Equal(list.keys, keys) }); i >= 0 {
		list = l.recent[i]
	} else {
		list = newTargetList(keys)
	}

	kept := []*targetList{list}
	total := len(keys)
	for _, other := range l.recent {
		if other != list && total+len(other.keys) <= sharedTargets && len(kept) < sharedLists {
			kept = append(kept, other)
			total += len(other.keys)
		}
	}
	l.recent = kept
	return list
}

func newTargetList(keys []targetKey) *targetList {
	list := &targetList{keys: keys, targets: make([]cloud.Target, len(keys))}
	var hash maphash.Hash
	hash.SetSeed(seed)
	for i, key := range keys {
		list.targets[i] = cloud.Target{Node: key.node, Instance: *key.instance, Address: key.address, KeepOnly: key.keepOnly}
		hash.WriteString(string(key.instance.ID))
		hash.WriteString(string(key.instance.State))
		maphash.WriteComparable(&hash, key.address)
	}
	list.digest = hash.Sum64()
	list.networkNeeds = networkNeedsOf(list.targets)
	return list
}

// nodeResolver lets callers that bring the same Nodes share one lookup.
type nodeResolver struct {
	mu      sync.Mutex
	nodes   []*corev1.Node
	lookups *batch.Batcher[struct{}, []nodes.NodeInstance]
}

func (r *nodeResolver) resolve(
	ctx context.Context, resolver *nodes.Resolver, list []*corev1.Node,
) ([]nodes.NodeInstance, error) {
	r.mu.Lock()
	if r.lookups == nil || !slices.Equal(r.nodes, list) {
		r.nodes = list
		r.lookups = batch.New(func(ctx context.Context, _ []struct{}) ([]nodes.NodeInstance, error) {
			return resolver.Resolve(ctx, list)
		})
	}
	lookups := r.lookups
	r.mu.Unlock()
	return lookups.Do(ctx)
}
