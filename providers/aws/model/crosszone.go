package model

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// maxCrossZoneTargets leaves room to grow: with cross-zone balancing, an NLB takes only 500 targets.
const maxCrossZoneTargets = 400

// defaultCrossZone turns cross-zone balancing on for a Local Service that does not say. Without it, a zone that loses
// its last pod fails open to its Nodes that have none, while clients still have its address. No delay of the pod helps.
func (b *builder) defaultCrossZone() {
	_, ownDefaults := b.dialect.(mooring)
	if !ownDefaults || b.spec.TakenOver || !b.local || b.Pods {
		return
	}
	if b.has(keyCrossZone) || b.Kind == NLB && KeyAttributes.Or(b.reader, nil)[AttributeCrossZone] != "" {
		return
	}
	switch {
	case b.Kind == Classic:
		b.CrossZone = true
	case len(b.spec.Targets)*len(b.Listeners) <= maxCrossZoneTargets:
		b.CrossZone = true
		b.Attributes[AttributeCrossZone] = "true"
	}
}

// Timing is the function Timing for this load balancer. No zone leaves DNS if each reaches all the targets.
func (lb *LoadBalancer) Timing(delays cloud.Delays) cloud.PoolInfo {
	timing := Timing(lb.Kind, delays)
	staysInZone := func(listener Listener) bool {
		ofGroup := listener.TargetAttributes[AttributeCrossZone]
		return ofGroup == "false" || ofGroup != "true" && !lb.CrossZone
	}
	if len(lb.Listeners) > 0 && !slices.ContainsFunc(lb.Listeners, staysInZone) {
		timing.DNSDelay = 0
	}
	return timing
}
