package aws

import (
	"testing"
	"time"

	"mooring.dev/mooring/cloud"
)

const terminateUnhealthy = "target_health_state.unhealthy.connection_termination.enabled"

// timeToFail is the longest that a dead Node can pass for healthy.
func (r *rig) timeToFail(spec *cloud.Spec) time.Duration {
	outcome, err := r.outcome(spec)
	r.NoError(err)
	check := outcome.Pools[0].Info().HealthCheck
	return check.Interval*time.Duration(check.UnhealthyThreshold) + check.Timeout
}

func TestDeadNodeFailsItsCheckWithinTwentySeconds(t *testing.T) {
	for name, service := range map[string]func(*rig) *cloud.Spec{
		"NLB":     func(r *rig) *cloud.Spec { return r.service("web", nil) },
		"classic": func(r *rig) *cloud.Spec { return r.service("web", notes{"type": "classic"}) },
		"NLB with LBC's annotations": func(r *rig) *cloud.Spec {
			r.replaceLBC()
			return r.lbcService("web", nil)
		},
	} {
		for policy, healthPort := range map[string]int32{"Cluster": 0, "Local": 32000} {
			t.Run(name+"/"+policy, func(t *testing.T) {
				simulate(t, func(r *rig) {
					spec := service(r)
					spec.HealthCheckNodePort = healthPort
					r.ensure(spec)
					r.LessOrEqual(r.timeToFail(spec), 20*time.Second)
					if name == "classic" {
						r.True(r.classicOf(spec).Attributes.Draining)
					} else {
						r.Equal("false", r.groupOf(spec).Attributes[terminateUnhealthy])
					}
				})
			})
		}
	}
}

func TestAnnotationsOutrankTheQuickCheck(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("web", notes{
			"healthcheck-interval": "30", "target-group-attributes": terminateUnhealthy + "=true",
		})
		r.ensure(spec)
		r.Equal(100*time.Second, r.timeToFail(spec))
		r.Equal("true", r.groupOf(spec).Attributes[terminateUnhealthy])
	})
}

func TestQuickCheckWaitsForUpgrade(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.plantNLB(r.service("web", nil), oldNLB{})
		r.takeOver(spec)
		r.Equal(100*time.Second, r.timeToFail(spec))
		r.Equal("true", r.groupOf(spec).Attributes[terminateUnhealthy])

		spec.Upgrade = true
		r.ensure(spec)
		r.Equal(19*time.Second, r.timeToFail(spec))
		r.Equal("false", r.groupOf(spec).Attributes[terminateUnhealthy])
	})
}
