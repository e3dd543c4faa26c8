package health

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/servicestate"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// onEachKind runs a test on a Service that has long been healthy.
func onEachKind(t *testing.T, test func(*testing.T, *workload)) {
	for kind, edits := range awsKinds {
		t.Run(kind, func(t *testing.T) {
			onAWS(t, func(r *rig) {
				r.aws.Configure(func(o *awssim.Options) { o.RegistrationTime = time.Minute })
				test(r.t, r.serve(edits...))
			})
		})
	}
}

// assertNoAlarm watches the Service for a while longer.
func assertNoAlarm(t *testing.T, w *workload, want servicestate.State) {
	t.Helper()
	time.Sleep(10 * time.Minute)
	assert.Equal(t, want, w.state(w.name))
	assert.NotContains(t, fmt.Sprint(w.warnings()), "is down")
}

func TestALoadBalancerThatStartsIsNoFault(t *testing.T) {
	for kind, edits := range awsKinds {
		t.Run(kind, func(t *testing.T) {
			onAWS(t, func(r *rig) {
				r.aws.Configure(func(o *awssim.Options) {
					o.ProvisionTime = 3 * time.Minute
					o.RegistrationTime = 3 * time.Minute
				})
				w := r.deploy("web", edits...)
				r.start()
				r.await(report.AllHealthy, "web")
				assertNoAlarm(r.t, w, servicestate.Serving)
				assert.NotContains(t, fmt.Sprint(r.history("web")), "False")
			})
		})
	}
}

func TestARollingUpdateChangesNothing(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *workload) {
		for node := range 3 {
			old := w.pods[0]
			next := w.startPod(node)
			time.Sleep(20 * time.Second)
			w.setReady(next, true)
			w.stopPod(old)
		}
		assertNoAlarm(t, w, servicestate.Serving)
		assert.Empty(t, w.history(w.name))
	})
}

func TestARolloutThatStopsEveryPodFirstIsNoFault(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *workload) {
		w.failChecks(true)
		w.stopPod(w.pods[0])
		time.Sleep(5 * time.Second)
		next := w.startPod(1)
		// This is longer than its probe allows.
		time.Sleep(90 * time.Second)
		w.setReady(next, true)
		time.Sleep(5 * time.Second)
		w.failChecks(false)
		assertNoAlarm(t, w, servicestate.Serving)
		history := w.history(w.name)
		assert.Equal(t, "Unknown RollingOut", history[0])
		assert.NotContains(t, fmt.Sprint(history), "False")
		assert.NotContains(t, fmt.Sprint(history[:len(history)-1]), "True")
	})
}

func TestABrokenReleaseIsDownOnceAndStaysSo(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *workload) {
		w.stopPod(w.pods[0])
		for range 3 {
			next := w.startPod(0)
			time.Sleep(10 * time.Second)
			w.crash(next)
			assert.Less(t, w.await(report.NoReadyPods, w.name), 5*time.Second)
			w.stopPod(next)
		}
		history := w.history(w.name)
		assert.Equal(t, "Unknown RollingOut", history[0])
		assert.NotRegexp(t, "Unknown|True", fmt.Sprint(history[1:]))
	})
}

func TestNodesWithoutPodsUnderLocalAreNoFault(t *testing.T) {
	onAWS(t, func(r *rig) {
		r.aws.FailHealthChecks(r.nodes[1].name, true)
		r.aws.FailHealthChecks(r.nodes[2].name, true)
		w := r.serve(nlb, local)
		// The pod moves again and again. Each time, no Node passes the check for 15 s.
		r.aws.Configure(func(o *awssim.Options) { o.TimedChecks = false })
		for i := range 6 {
			old := w.pods[0]
			w.setReady(w.startPod((i+1)%3), true)
			w.setReady(old, false)
			r.aws.FailHealthChecks(r.nodes[i%3].name, true)
			time.Sleep(15 * time.Second)
			r.aws.FailHealthChecks(r.nodes[(i+1)%3].name, false)
			w.stopPod(old)
			time.Sleep(7 * time.Second)
		}
		assertNoAlarm(r.t, w, servicestate.Serving)
		assert.Empty(t, r.history(w.name))
	})
}

func TestScalingToZeroAndBackWakesNobody(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *workload) {
		w.scale(0)
		w.stopPod(w.pods[0])
		time.Sleep(time.Hour)
		assertNoAlarm(t, w, servicestate.Idle)
		assert.Equal(t, []string{"False ScaledToZero"}, w.history(w.name))

		w.scale(1)
		next := w.startPod(0)
		time.Sleep(time.Minute)
		w.setReady(next, true)
		assertNoAlarm(t, w, servicestate.Serving)
		assert.NotContains(t, fmt.Sprint(w.history(w.name)), "False")
	})
}

func TestARestartChangesNoCondition(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *workload) {
		restartChangesNothing := func(when string) {
			w.history(w.name)
			w.start()
			time.Sleep(3 * time.Minute)
			assert.Empty(t, w.history(w.name), when)
		}
		restartChangesNothing("while healthy")
		w.failChecks(true)
		w.await(report.TargetsUnhealthy, w.name)
		restartChangesNothing("while the targets fail")
		w.crash(w.pods[0])
		w.await(report.NoReadyPods, w.name)
		restartChangesNothing("while no pod is Ready")
	})
}
