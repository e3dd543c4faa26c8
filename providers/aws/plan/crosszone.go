package plan

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// crossZonePatience is enough for a target to be registered and to pass its checks. One that takes longer may never.
const crossZonePatience = 5 * time.Minute

// KeepsCrossZone reports whether cross-zone balancing stays on in this plan, although turnsOff says that it is to end.
// It waits for a zone whose targets do not work yet, as after an edit from Local to Cluster. That zone's clients would
// have nowhere to go.
func (b *Builder) KeepsCrossZone(ctx context.Context, turnsOff bool, pools func() []cloud.TargetPool) (bool, error) {
	key := "cross-zone balancing of " + string(b.Spec.Service.UID) + "/" + b.Want.Name
	if !turnsOff {
		b.Writer.Waits.Cancel(key)
		return false, nil
	}
	for _, pool := range pools() {
		targets, err := cloud.ListTargets(ctx, pool)
		if err != nil {
			return false, err
		}
		zones := zonesThatLag(targets, b.TargetZones())
		if len(zones) > 0 && b.Writer.Waits.Running(key, crossZonePatience) {
			b.Wait("cross-zone balancing stays on until zone %s has a healthy target", zones[0])
			return true, nil
		}
	}
	return false, nil
}

// zonesThatLag returns the zones that have targets but no healthy one, if another zone has one.
func zonesThatLag(targets []cloud.RegisteredTarget, zoneOf map[string]string) []string {
	healthy := HealthyZones(targets, zoneOf)
	if len(healthy) == 0 {
		return nil
	}
	lagging := sets.New[string]()
	for _, target := range targets {
		zone := zoneOf[target.ID]
		mayRecover := target.Health == cloud.Initial || target.Health == cloud.Unhealthy
		if mayRecover && zone != "" && !healthy.Has(zone) {
			lagging.Insert(zone)
		}
	}
	return sets.List(lagging)
}

// HealthyZones has "" for a target whose zone is not known.
func HealthyZones(targets []cloud.RegisteredTarget, zoneOf map[string]string) sets.Set[string] {
	zones := sets.New[string]()
	for _, target := range targets {
		if target.Health == cloud.Healthy {
			zones.Insert(zoneOf[target.ID])
		}
	}
	return zones
}
