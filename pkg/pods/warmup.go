package pods

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/pkg/loop"
)

const (
	// quickSync is time enough to fill the cache in a small cluster.
	quickSync = 100 * time.Millisecond
	// These spare the API server, which is busy filling the cache. Each read is of one pod.
	directReadsAtOnce    = 16
	directReadsPerSecond = 50
	// catchUpLimit is how long a full cache may take to get the changes that were made while it
	// was being filled.
	catchUpLimit = 10 * time.Second
)

// warmUp serves Services until the cache of pods is ready, which in a large cluster takes
// many seconds. Meanwhile it reads each Service's own pods from the API server.
type warmUp struct {
	reader Reader
	reads  *semaphore.Weighted
	pace   *rate.Limiter
	// ready is closed once the cache is full, and no older than any answer from here.
	ready chan struct{}

	mu     sync.Mutex
	synced bool
	// newestRead and newestCached are the highest resource versions of a pod, in the answers
	// from here and in the cache.
	newestRead, newestCached uint64
	// served are the Services that got an answer from here, and may since have missed a change.
	served sets.Set[types.NamespacedName]
}

func newWarmUp(reader Reader) *warmUp {
	return &warmUp{
		reader: reader,
		reads:  semaphore.NewWeighted(directReadsAtOnce),
		pace:   rate.NewLimiter(directReadsPerSecond, 1),
		ready:  make(chan struct{}),
		served: sets.New[types.NamespacedName](),
	}
}

// pods returns those of the named pods that exist. It returns nil, and
// no error, once the cache is ready. An urgent Service does not wait for its turn.
func (u *warmUp) pods(
	parent context.Context, service *corev1.Service, names []string, urgent bool,
) (map[string]*Pod, error) {
	if isClosed(u.ready) {
		return nil, nil
	}
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	go func() {
		_ = waitFor(ctx, u.ready)
		cancel()
	}()

	found, err := u.read(ctx, service, names, urgent)
	if err == nil && u.noteAnswer(service, found) {
		return found, nil
	}
	// The cache will answer, even if the API server refused this read.
	return nil, waitFor(parent, u.ready)
}

// read asks for each pod by name. For a label selector, the API server may go through every pod
// of the namespace, which takes as long as filling the cache.
func (u *warmUp) read(
	ctx context.Context, service *corev1.Service, names []string, urgent bool,
) (map[string]*Pod, error) {
	if !urgent {
		if err := loop.Sleep(ctx, quickSync); err != nil {
			return nil, err
		}
	}
	var mu sync.Mutex
	found := make(map[string]*Pod, len(names))
	reads, readCtx := errgroup.WithContext(ctx)
	for _, name := range names {
		if err := u.waitForTurn(readCtx, urgent); err != nil {
			return nil, errors.Join(err, reads.Wait())
		}
		reads.Go(func() error {
			defer u.reads.Release(1)
			byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
			one, err := u.reader.named(readCtx, service, byName, []string{name})
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(found, one)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return found, nil
}

// waitForTurn takes one of u.reads, unless it fails.
func (u *warmUp) waitForTurn(ctx context.Context, urgent bool) error {
	if !urgent {
		if err := u.pace.Wait(ctx); err != nil {
			return err
		}
	}
	return u.reads.Acquire(ctx, 1)
}

// noteAnswer reports false if the answer comes too late, since the cache is in use already.
func (u *warmUp) noteAnswer(service *corev1.Service, found map[string]*Pod) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if isClosed(u.ready) {
		return false
	}
	u.served.Insert(types.NamespacedName{Namespace: service.Namespace, Name: service.Name})
	for _, pod := range found {
		u.newestRead = max(u.newestRead, versionOf(pod))
	}
	return true
}

// noteCached takes each version of a pod that enters the cache.
func (u *warmUp) noteCached(pod *Pod) {
	if pod == nil || isClosed(u.ready) {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.newestCached = max(u.newestCached, versionOf(pod))
	u.endIfCaughtUp()
}

// finish is called once the cache is full. The cache shows the pods as they were when its
// listing began, so a pod that has been registered since could pass for gone. So this waits
// until the cache has caught up, and then returns the Services that must read their pods again.
func (u *warmUp) finish(ctx context.Context) []types.NamespacedName {
	u.mu.Lock()
	u.synced = true
	u.endIfCaughtUp()
	u.mu.Unlock()

	// The newest pod that was read may have been deleted before the listing began.
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	_ = waitFor(ctx, u.ready)

	u.mu.Lock()
	defer u.mu.Unlock()
	if !isClosed(u.ready) {
		close(u.ready)
	}
	served := u.served.UnsortedList()
	u.served = nil
	return served
}

// endIfCaughtUp needs u.mu.
func (u *warmUp) endIfCaughtUp() {
	if u.synced && u.newestCached >= u.newestRead && !isClosed(u.ready) {
		close(u.ready)
	}
}

// versionOf is zero if the resource version is no number.
func versionOf(pod *Pod) uint64 {
	version, _ := strconv.ParseUint(pod.ResourceVersion, 10, 64)
	return version
}
