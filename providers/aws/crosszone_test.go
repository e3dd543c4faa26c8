package aws

import (
	"testing"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
)

func (r *rig) crossesZones(spec *cloud.Spec) bool {
	if r.driver.DefaultLoadBalancer == model.Classic {
		return r.classicOf(spec).Attributes.CrossZone
	}
	return r.nlbOf(spec).Attributes[model.AttributeCrossZone] == "true"
}

// localTurnedCluster returns a Service that was Local until now, and the Node that had no pod. It is its zone's only.
func (r *rig) localTurnedCluster() (*cloud.Spec, string) {
	spec := r.service("web", nil)
	spec.HealthCheckNodePort = 32000
	r.ensure(spec)
	withoutPod := nodeIDs(r.nodes[2])[0]
	r.sim.FailHealthChecks(withoutPod, true)
	r.timedHealth()
	time.Sleep(time.Hour)
	spec.HealthCheckNodePort = 0
	return spec, withoutPod
}

func TestCrossZoneBalancingStaysOnUntilEachZoneWorks(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec, withoutPod := r.localTurnedCluster()
		r.Contains(must(r.outcome(spec)).Waiting, "until zone "+r.nodes[2].Instance.Zone)
		r.True(r.crossesZones(spec))

		r.sim.FailHealthChecks(withoutPod, false)
		edited := time.Now()
		r.converge(spec, func(cloud.Outcome) {
			r.True(r.crossesZones(spec) || len(healthyOf(r.health(spec))) == len(r.nodes))
		})
		r.False(r.crossesZones(spec))
		r.Less(time.Since(edited), time.Minute)
	})
}

func TestCrossZoneBalancingEndsThoughAZoneNeverWorks(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec, _ := r.localTurnedCluster()
		edited := time.Now()
		r.converge(spec, func(cloud.Outcome) {})
		r.False(r.crossesZones(spec))
		r.InDelta(5*time.Minute, time.Since(edited), float64(time.Minute))
	})
}
