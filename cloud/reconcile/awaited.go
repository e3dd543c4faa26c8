package reconcile

import (
	"maps"
	"slices"

	"mooring.dev/mooring/cloud"
)

// GateWait is why one pool keeps a pod at its gate.
type GateWait struct {
	Pool cloud.PoolInfo
	// Target is as the pool last listed it.
	Target cloud.RegisteredTarget
}

// GateWaits says, by name, what each registered pod waits for. Of several pools it takes one
// in which the pod fails, if there is one.
func (t *Targets) GateWaits() map[string]GateWait {
	waits := map[string]GateWait{}
	for _, p := range t.pools {
		if len(p.gates.awaited) == 0 {
			continue
		}
		listed := make(map[cloud.TargetRef]cloud.RegisteredTarget, len(p.listing.targets))
		for _, target := range p.listing.targets {
			listed[target.TargetRef] = target
		}
		for _, ref := range slices.SortedFunc(maps.Keys(p.gates.awaited), cloud.TargetRef.Compare) {
			name := p.gates.awaited[ref].Name
			target, isListed := listed[ref]
			if !isListed || target.Health == cloud.Draining {
				continue
			}
			if known, found := waits[name]; !found || known.Target.Health != cloud.Unhealthy {
				waits[name] = GateWait{Pool: p.info, Target: target}
			}
		}
	}
	return waits
}
