package pods

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/paged"
)

const (
	// scanDelay keeps the scan for gates out of the way of start-up.
	scanDelay = 10 * time.Second
	// scanRate is in pods a second. A faster scan outruns the garbage collector, and a slower
	// one of a large cluster would outlast the API server's token for the next page.
	scanRate = 1000
	// scanRetry is how soon to try again, which under an older RBAC role is all there is to do.
	scanRetry = time.Minute
)

// watchOnceGated starts the watch of pods once one has the gate. A gate can be written
// by hand, with nothing else to announce it, and would otherwise never open.
//
// Every new pod is Pending at first, so watching those is enough, and costs little. One
// scan finds the pods that started while no controller ran.
func (w *Watcher) watchOnceGated(ctx context.Context) {
	search, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		// A Service may start the watch first.
		_ = waitFor(search, w.pods.synced())
		stop()
	}()
	stopIfGated := func(pod *Pod) {
		if pod != nil && slices.Contains(pod.ClosedGates, Gate) {
			stop()
		}
	}
	pending := newLazyInformer(w.client, w.client.CoreV1().Pods(metav1.NamespaceAll), paged.Options{
		Example:       &corev1.Pod{},
		FieldSelector: "status.phase=Pending",
		Few:           true,
	})
	// This fails only on an informer that has stopped.
	_ = loop.Watch(pending, func(_, after *Pod) { stopIfGated(after) })

	retry(search, func() error {
		if err := pending.start(search, search); err != nil {
			return err
		}
		if err := waitFor(search, pending.synced()); err != nil {
			return err
		}
		return w.scan(search, stopIfGated)
	})
	<-search.Done()
	retry(ctx, func() error { return w.start(ctx, w.pods) })
}

// scan goes through all pods once, slowly.
func (w *Watcher) scan(ctx context.Context, visit func(*Pod)) error {
	if err := loop.Sleep(ctx, scanDelay); err != nil {
		return err
	}
	pace := rate.NewLimiter(scanRate, paged.PageSize)
	return Each(ctx, w.client, metav1.NamespaceAll, metav1.ListOptions{}, func(pod *corev1.Pod) {
		visit(NewPod(pod))
		// This fails only when the context ends, and then so does the listing.
		_ = pace.Wait(ctx)
	})
}

// retry repeats the attempt until it works, or the context ends.
func retry(ctx context.Context, attempt func() error) {
	// The only error is the context's.
	_ = wait.PollUntilContextCancel(ctx, scanRetry, true, func(context.Context) (bool, error) {
		err := attempt()
		if err != nil && ctx.Err() == nil {
			klog.V(2).InfoS("Cannot search for pods with a readiness gate", "err", err)
		}
		return err == nil, nil
	})
}
