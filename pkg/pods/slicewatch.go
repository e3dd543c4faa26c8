package pods

import (
	"context"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/pkg/loop"
)

// OnSliceChange has changed called for each EndpointSlice and each change to one, once they are
// watched. Before is nil for a new one, and after for a deleted one.
func (w *Watcher) OnSliceChange(changed func(before, after *Slice)) error {
	return loop.Watch(w.slices, changed)
}

// WatchSlices returns once EndpointSlices are cached and watched. It needs no cache of pods. It
// fails with a refusal if RBAC forbids either the list or the watch.
func (w *Watcher) WatchSlices(ctx context.Context) error {
	// An informer that may only list would run, and be up to a minute behind.
	none := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=0"}
	trial, err := w.client.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).Watch(ctx, none)
	if err != nil {
		return Explain(err)
	}
	trial.Stop()
	if err := w.start(ctx, w.slices); err != nil {
		return err
	}
	return waitFor(ctx, w.slices.synced())
}
