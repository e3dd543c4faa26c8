package pods

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/paged"
)

// deniedFor is how long a refusal by RBAC stands before it is tried again.
const deniedFor = 30 * time.Second

// lazyInformer starts only when it is first needed. It caches Pods or Slices.
type lazyInformer struct {
	cache.SharedIndexInformer
	// probe is one small list, which shows whether RBAC allows the informer.
	probe func(context.Context) error

	// starting guards the fields below. Unlike a mutex, it lets a caller give up.
	starting    *semaphore.Weighted
	started     bool
	denial      error
	deniedUntil time.Time
}

func newLazyInformer[L runtime.Object](
	client kubernetes.Interface, api paged.API[L], options paged.Options,
) *lazyInformer {
	options.Shrink = compact
	return &lazyInformer{
		SharedIndexInformer: paged.NewInformer(client, api, options),
		starting:            semaphore.NewWeighted(1),
		probe: func(ctx context.Context) error {
			// The API server answers this from its cache. For a first page, etcd would count every object.
			_, err := api.List(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=none"})
			return Explain(err)
		},
	}
}

// start has the informer run for the lifetime, unless it does already.
func (l *lazyInformer) start(ctx, lifetime context.Context) error {
	if l.HasSynced() {
		return nil
	}
	if err := l.starting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.starting.Release(1)
	if l.started {
		return nil
	}
	if time.Now().Before(l.deniedUntil) {
		return l.denial
	}
	err := l.probe(ctx)
	if cloud.IsRefusal(err) {
		l.denial = err
		l.deniedUntil = time.Now().Add(deniedFor)
	}
	if err != nil {
		return err
	}
	l.started = true
	go l.RunWithContext(lifetime)
	return nil
}

// synced is closed once the cache is full.
func (l *lazyInformer) synced() <-chan struct{} { return l.HasSyncedChecker().Done() }

func indexed[T any](informer *lazyInformer, index, value string) []*T {
	// This fails only for an index that does not exist.
	objects, _ := informer.GetIndexer().ByIndex(index, value)
	found := make([]*T, len(objects))
	for i, object := range objects {
		found[i] = object.(*T)
	}
	return found
}

// waitFor returns once the channel is closed, or fails when the context ends.
func waitFor(ctx context.Context, done <-chan struct{}) error {
	if isClosed(done) {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
