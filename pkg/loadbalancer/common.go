package loadbalancer

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/cleanup"
)

const (
	// allUsers is the weight that takes the whole lock.
	allUsers = 1 << 30
	// usualSync is longer than a sync takes when the cloud is well.
	usualSync = 3 * time.Second
)

// errLeftToAnother is of a kind that the cleanup engine does not retry.
var errLeftToAnother = cloud.Errorf(cloud.Invalid, "another Service will delete what load balancers share")

// commonResources keeps what load balancers share, such as a security group, from being
// deleted while a plan relies on it.
type commonResources struct {
	lock    *semaphore.Weighted
	readLag time.Duration

	mu         sync.Mutex
	lastCreate time.Time
	// repairs are the recent ones that all affected Services have been told of.
	repairs *cache.Expiring
}

func newCommonResources(readLag time.Duration) *commonResources {
	return &commonResources{
		lock:    semaphore.NewWeighted(allUsers),
		readLag: readLag,
		repairs: cache.NewExpiring(),
		// An earlier process may have created things up to a moment ago.
		lastCreate: time.Now(),
	}
}

// use holds off deletion until release is called.
func (c *commonResources) use(ctx context.Context) (release func(), err error) {
	if err := c.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { c.lock.Release(1) }, nil
}

func (c *commonResources) noteCreate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastCreate = time.Now()
}

// isNews is true only for the first of the Services that make one repair at the same time.
func (c *commonResources) isNews(repair cloud.Change) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, told := c.repairs.Get(repair.String()); told {
		return false
	}
	c.repairs.Set(repair.String(), struct{}{}, c.readLag+usualSync)
	return true
}

// tryExclusive never waits for the lock, since that would hold up every Service behind a slow
// one. It also fails until listings show the newest load balancer, which may need what is shared.
func (c *commonResources) tryExclusive() (release func(), ok bool) {
	if !c.lock.TryAcquire(allUsers) {
		return nil, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastCreate) < c.readLag {
		c.lock.Release(allUsers)
		return nil, false
	}
	return func() { c.lock.Release(allUsers) }, true
}

// deleteCommon deletes the shared resources that, by the listing, no load balancer needs any
// more. If other Services stay at work, they are left for the last of those to delete.
func (p *pass) deleteCommon(ctx context.Context, engine cleanup.Engine, listing []cloud.Resource) error {
	isCommon := func(resource cloud.Resource) bool { return resource.Common }
	engine.Rule = cleanup.ForCluster(p.Cluster.ID).Only(isCommon, "not common")
	if len(cleanup.Decide(listing, engine.Rule).Delete) == 0 {
		return nil
	}
	// The other Service may never get a load balancer, and then nothing needs the shared
	// resources. So wait for a sync of usual length before leaving them to it.
	giveUp := time.Now().Add(p.readLag + usualSync)
	engine.Exclusive = func() (func(), error) {
		if release, ok := p.common.tryExclusive(); ok {
			return release, nil
		}
		if time.Now().After(giveUp) && p.anotherServiceRemains() {
			return nil, errLeftToAnother
		}
		return nil, cloud.Errorf(cloud.Pending, "other Services are changing, and may need what load balancers share")
	}
	_, err := runEngine(ctx, engine)
	if errors.Is(err, errLeftToAnother) {
		return nil
	}
	return err
}

// anotherServiceRemains reports whether some other Service's deletion is sure to come after this one.
func (p *pass) anotherServiceRemains() bool {
	// Listing from a cache cannot fail.
	all, _ := p.Services.List(labels.Everything())
	for _, other := range all {
		if other.UID == p.service.UID || len(p.HeldFinalizers(other)) == 0 {
			continue
		}
		if p.Wants(other) && p.ManagedBy(other) == cloud.Managed {
			return true
		}
	}
	return false
}
