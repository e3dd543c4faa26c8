package loadbalancer

import "mooring.dev/mooring/cloud/reconcile"

// WatchedPools returns the load balancer's target pools, for whoever watches their health.
func (m Memory) WatchedPools() []reconcile.WatchedPool {
	if m.targets == nil {
		return nil
	}
	return m.targets.Watched()
}
