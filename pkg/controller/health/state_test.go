package health

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/report"
)

var (
	start   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	failing = health.Verdict{Status: metav1.ConditionFalse, Reason: report.TargetsUnhealthy}
	initial = health.Unknown(report.Starting, "")
)

// The pool's check takes a minute to pass. Each case reads it when the state asks, and always finds the same.
func TestHowLongTargetsMayFail(t *testing.T) {
	const never = time.Duration(-1)
	for name, test := range map[string]struct {
		found health.Verdict
		err   error
		// readyFor is the age of the load balancer.
		readyFor time.Duration
		// recovered means that the endpoints have just come back, and churns that they keep changing.
		recovered, local, churns bool
		want                     cloud.Reason
		after                    time.Duration
	}{
		"a second reading confirms":     {found: failing, readyFor: time.Hour, want: report.TargetsUnhealthy, after: 25 * time.Second},
		"a new load balancer":           {found: failing, want: report.TargetsUnhealthy, after: 45 * time.Second},
		"pods have just come back":      {found: failing, readyFor: time.Hour, recovered: true, want: report.TargetsUnhealthy, after: 70 * time.Second},
		"churn is nothing to Cluster":   {found: failing, readyFor: time.Hour, churns: true, want: report.TargetsUnhealthy, after: 25 * time.Second},
		"churn hides nothing for ever":  {found: failing, readyFor: time.Hour, churns: true, local: true, want: report.TargetsUnhealthy, after: 155 * time.Second},
		"targets that never start":      {found: initial, readyFor: time.Hour, want: report.TargetsUnhealthy, after: 375 * time.Second},
		"a check that cannot pass":      {found: health.Unknown(report.HealthUnreadable, ""), want: report.HealthUnreadable, after: 15 * time.Second},
		"reads that fail":               {err: errors.New("broken"), want: report.HealthUnreadable, after: 315 * time.Second},
		"reads that are denied":         {err: cloud.Errorf(cloud.Denied, "no"), want: report.HealthUnreadable, after: 15 * time.Second},
		"reads that wait for real work": {err: cloud.Errorf(cloud.Throttled, "busy"), want: report.AllHealthy, after: never},
	} {
		t.Run(name, func(t *testing.T) {
			f := facts{told: health.Healthy(), readyAt: start.Add(-test.readyFor), local: test.local}
			var s state
			s.setPools([]reconcile.WatchedPool{{Info: cloud.PoolInfo{
				ReportsHealth: true, HealthCheck: cloud.HealthCheck{Interval: 30 * time.Second, HealthyThreshold: 2},
			}}}, start)
			s.notice(!test.recovered, f, start)

			after := never
			for now := start; now.Sub(start) < time.Hour && after == never; now = now.Add(time.Second) {
				s.changed = test.churns
				s.notice(true, f, now)
				if at, _ := s.nextReading(f); !now.Before(at) && test.err != nil {
					s.recordFailure(test.err, now)
				} else if !now.Before(at) {
					s.recordTargets(test.found, now)
				}
				if f.told = s.verdict(f, now); f.told.Status != metav1.ConditionTrue {
					after = now.Sub(start)
				}
			}
			assert.Equal(t, test.want, f.told.Reason)
			assert.Equal(t, test.after, after)
		})
	}
}

func TestUnreadableTargetsEndOnlyAFaultOfThePods(t *testing.T) {
	for told, want := range map[cloud.Reason]cloud.Reason{
		report.NoReadyPods:      report.HealthUnreadable,
		report.TargetsUnhealthy: report.TargetsUnhealthy,
	} {
		f := facts{told: health.Verdict{Status: metav1.ConditionFalse, Reason: told}, readyAt: start}
		var s state
		s.notice(true, f, start)
		s.recordFailure(cloud.Errorf(cloud.Denied, "no"), start)
		assert.Equal(t, want, s.verdict(f, start).Reason)
	}
}

func TestATentativeFaultMustLast(t *testing.T) {
	f := facts{told: health.Healthy(), readyAt: start}
	lag := health.Verdict{Status: metav1.ConditionFalse, Reason: report.NoReadyEndpoints, Tentative: true}
	var s state
	s.notice(false, f, start)
	assert.Equal(t, f.told, s.verdict(f, start))
	s.recordPods(lag, start)
	assert.Equal(t, f.told, s.verdict(f, start.Add(tentativeTime-time.Second)))
	assert.Equal(t, lag, s.verdict(f, start.Add(tentativeTime)))
}

func TestARolloutThatNeverEndsIsAFault(t *testing.T) {
	f := facts{told: health.Unknown(report.RollingOut, "")}
	var s state
	s.notice(false, f, start)
	assert.False(t, s.lastForPods(f, start.Add(rolloutLimit)).IsFault())
	assert.True(t, s.lastForPods(f, start.Add(rolloutLimit+time.Second)).IsFault())
}
