package reconcile

import (
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// WatchedPool is a pool for whoever watches its health. Unlike Targets, it may be used by
// another goroutine. Never change its lists.
type WatchedPool struct {
	Info cloud.PoolInfo
	// Pool may be listed only if Info.ReportsHealth.
	Pool cloud.TargetPool
	// Wanted and Leaving are the Nodes or pods that belong in it, and those that may still get traffic.
	Wanted, Leaving []cloud.Target
	// Listing is the last one of a pool of pods, as of ListedAt.
	Listing  []cloud.RegisteredTarget
	ListedAt time.Time
}

// Watched returns the pools as they are now.
func (t *Targets) Watched() []WatchedPool {
	watched := make([]WatchedPool, len(t.pools))
	for i, p := range t.pools {
		watched[i] = WatchedPool{
			Info: p.info, Pool: p.TargetPool, Leaving: slices.Clone(p.leaving),
			Listing: p.listing.targets, ListedAt: p.listing.answered,
		}
		if p.info.Unmanaged == "" {
			watched[i].Wanted = p.lastWanted
		}
	}
	return watched
}
