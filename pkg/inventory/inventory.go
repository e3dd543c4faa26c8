// Package inventory answers questions about instances from memory. Lookups are batched,
// and an instance that the cloud stops showing is kept until that is confirmed.
package inventory

import (
	"context"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
)

// AnyAge accepts whatever is in memory; Refresh bounds how old that is.
const AnyAge time.Duration = math.MaxInt64

const (
	// More misses than this at once, or a second, mean that many Nodes are joining.
	// One listing of the cluster is then cheaper than asking for each.
	burstMisses = 8
	// burstListingAge keeps untagged instances from causing a listing per batch.
	burstListingAge = 10 * time.Second
)

// Answer holds the instances that were found.
type Answer map[cloud.InstanceID]*cloud.Instance

// Inventory is safe for concurrent use.
type Inventory struct {
	// Clock measures ConfirmAfter. A test may replace it before the first lookup.
	Clock clock.PassiveClock

	backend  cloud.Instances
	cluster  cloud.ClusterID
	roleTags bool

	byID   *batch.Batcher[lookup, Answer]
	byHint *batch.Batcher[hint, []cloud.Instance]
	tagged *batch.Shared[listing]
	// taggedAgain is a second listing, which confirms an empty one.
	taggedAgain *batch.Shared[listing]
	misses      *rate.Limiter

	mu      sync.RWMutex
	entries map[cloud.InstanceID]entry
	watches []func(cloud.InstanceID)
	// filled is closed when Fill ends. It is nil before Fill begins.
	filled <-chan struct{}
}

// entry has no instance if that is Gone, or was never seen. Get then asks the cloud again.
type entry struct {
	instance     *cloud.Instance
	read         time.Time
	absence      Absence
	missingSince time.Time
}

// lookup asks for an instance as some read that began after the given time found it.
type lookup struct {
	id    cloud.InstanceID
	since time.Time
}

// listing is what remains of a listing by cluster once its instances are stored.
type listing struct {
	// tags are all the cluster tags on the cluster's instances.
	tags sets.Set[cloud.ClusterID]
}

// New makes an empty Inventory.
func New(backend cloud.Instances, capabilities cloud.Capabilities, cluster cloud.ClusterID) *Inventory {
	inventory := &Inventory{
		Clock:   clock.RealClock{},
		backend: backend, cluster: cluster, roleTags: capabilities.RoleTags,
		misses:  rate.NewLimiter(burstMisses, burstMisses),
		entries: map[cloud.InstanceID]entry{},
	}
	inventory.byID = batch.New(inventory.readByID)
	inventory.byHint = batch.New(inventory.readByHint)
	inventory.tagged = batch.NewShared(inventory.readCluster)
	inventory.taggedAgain = batch.NewShared(inventory.readCluster)
	return inventory
}

// Watch has changed called when an instance differs from its last reading.
func (v *Inventory) Watch(changed func(cloud.InstanceID)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watches = append(v.watches, changed)
}

// Get returns the instance as read within maxAge, or as last known while it is Missing.
// It returns nil only if a lookup by ID has just failed to find it.
func (v *Inventory) Get(ctx context.Context, id cloud.InstanceID, maxAge time.Duration) (*cloud.Instance, error) {
	answer, err := v.GetAll(ctx, []cloud.InstanceID{id}, maxAge)
	return answer[id], err
}

// GetAll is Get for many. With a maxAge of zero, every answer is by ID.
func (v *Inventory) GetAll(ctx context.Context, ids []cloud.InstanceID, maxAge time.Duration) (Answer, error) {
	answer := make(Answer, len(ids))
	since := time.Now().Add(-maxAge)
	if maxAge == AnyAge {
		v.waitForFill(ctx)
	}
	missing := v.cached(ids, since, answer)
	if maxAge == AnyAge && len(missing) > 0 && !v.misses.AllowN(time.Now(), len(missing)) {
		// If the listing fails, asking by ID may still work.
		if _, err := v.tagged.Get(ctx, burstListingAge); err == nil {
			missing = v.cached(missing, since, answer)
		}
	}
	if len(missing) == 0 {
		return answer, nil
	}
	read, err := v.lookUp(ctx, missing, since)
	if err != nil {
		return nil, err
	}
	for _, id := range missing {
		if instance := read[id]; instance != nil {
			answer[id] = instance
		}
	}
	return answer, nil
}

// cached answers from the reads that began after the given time.
func (v *Inventory) cached(ids []cloud.InstanceID, since time.Time, into Answer) (missing []cloud.InstanceID) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, id := range ids {
		if known := v.entries[id]; known.instance != nil && known.read.After(since) {
			into[id] = known.instance
		} else {
			missing = append(missing, id)
		}
	}
	return missing
}

// Fill lists the cluster's instances before they are asked for. Lookups that come meanwhile
// wait for that listing, but not for long, since it may be hung.
func (v *Inventory) Fill(ctx context.Context) error {
	filling, stop := context.WithTimeout(ctx, burstListingAge)
	defer stop()
	v.mu.Lock()
	v.filled = filling.Done()
	v.mu.Unlock()
	_, err := v.tagged.Get(ctx, burstListingAge)
	return err
}

// waitForFill returns at once unless Fill is running.
func (v *Inventory) waitForFill(ctx context.Context) {
	v.mu.RLock()
	filled := v.filled
	v.mu.RUnlock()
	if filled == nil {
		return
	}
	select {
	case <-filled:
	case <-ctx.Done():
	}
}

// Refresh reads the given instances again, and forgets those that are neither
// given nor in the cluster.
func (v *Inventory) Refresh(ctx context.Context, ids []cloud.InstanceID) error {
	began := time.Now()
	if _, err := v.tagged.Get(ctx, 0); err != nil {
		return err
	}
	if rest := v.cached(ids, began, Answer{}); len(rest) > 0 {
		if _, err := v.lookUp(ctx, rest, began); err != nil {
			return err
		}
	}
	wanted := sets.New(ids...)
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, known := range v.entries {
		if !wanted.Has(id) && known.read.Before(began) {
			delete(v.entries, id)
		}
	}
	return nil
}

func (v *Inventory) lookUp(ctx context.Context, ids []cloud.InstanceID, since time.Time) (Answer, error) {
	return v.byID.Do(ctx, lo.Map(ids, func(id cloud.InstanceID, _ int) lookup { return lookup{id, since} })...)
}

// readByID leaves out what an earlier read has found while the callers waited.
func (v *Inventory) readByID(ctx context.Context, lookups []lookup) (Answer, error) {
	began, known, ids := time.Now(), Answer{}, sets.New[cloud.InstanceID]()
	for _, asked := range lookups {
		ids.Insert(v.cached([]cloud.InstanceID{asked.id}, asked.since, known)...)
	}
	if len(ids) == 0 {
		return known, nil
	}
	missing := sets.List(ids)
	instances, err := v.backend.InstancesByID(ctx, missing)
	if err != nil {
		return nil, err
	}
	return lo.Assign(known, v.store(began, instances, missing)), nil
}

func (v *Inventory) readCluster(ctx context.Context) (listing, error) {
	began := time.Now()
	instances, err := v.backend.InstancesInCluster(ctx, v.cluster)
	if err != nil {
		return listing{}, err
	}
	v.store(began, instances, nil)
	tags := sets.New[cloud.ClusterID]()
	for _, instance := range instances {
		tags.Insert(instance.Clusters...)
	}
	return listing{tags}, nil
}

// store records what a read found, and what it was asked for and did not find.
func (v *Inventory) store(began time.Time, instances []cloud.Instance, asked []cloud.InstanceID) Answer {
	answer := make(Answer, len(instances))
	for _, id := range asked {
		answer[id] = nil
	}
	for _, instance := range instances {
		answer[instance.ID] = &instance
	}

	var changed []cloud.InstanceID
	v.mu.Lock()
	for id, instance := range answer {
		old, known := v.entries[id]
		updated := entry{instance: instance, read: began}
		if old.read.After(began) {
			updated = old
		} else if instance == nil {
			updated = v.afterMiss(old, began)
		}
		v.entries[id], answer[id] = updated, updated.instance
		if known && !reflect.DeepEqual(old.instance, updated.instance) ||
			old.absence != Gone && updated.absence == Gone {
			changed = append(changed, id)
		}
	}
	watches := v.watches
	v.mu.Unlock()

	for _, id := range changed {
		for _, watch := range watches {
			watch(id)
		}
	}
	return answer
}
