package app

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/names"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
)

// readAhead lists the instances and the load balancers while the cache of Nodes fills, if a
// Service is being served. Its targets need all three, and each can take a second.
func (a *App) readAhead(ctx context.Context) (wait func()) {
	var reads sync.WaitGroup
	served := a.firstServed(ctx)
	if served == nil {
		return reads.Wait
	}
	begin := func(read func(context.Context) error) {
		reads.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, loop.Timeout)
			defer cancel()
			if err := read(ctx); err != nil {
				// The passes read again, and report what they meet.
				klog.V(2).InfoS("Could not read ahead", "err", err)
			}
		})
	}
	begin(a.Core.Inventory.Fill)
	begin(func(ctx context.Context) error { return a.Core.LoadBalancers.ReadAhead(ctx, served) })
	return reads.Wait
}

// firstServed waits for the cache of Services, and returns one that has its address, or nil.
func (a *App) firstServed(ctx context.Context) *corev1.Service {
	if !a.options.Enabled(names.ServiceLBController) {
		return nil
	}
	select {
	case <-a.services.Informer().HasSyncedChecker().Done():
	case <-ctx.Done():
		return nil
	}
	// Listing from a cache cannot fail.
	services, _ := a.Core.Services.List(labels.Everything())
	i := slices.IndexFunc(services, func(service *corev1.Service) bool {
		return a.Core.LoadBalancers.Wants(service) && len(loadbalancer.Published(service)) > 0
	})
	if i < 0 {
		return nil
	}
	return services[i]
}
