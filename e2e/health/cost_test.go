package health

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"

	"mooring.dev/mooring/pkg/report"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// elbCallsAMinute is the documented rate of the ELB API for a whole account.
const elbCallsAMinute = 600

// healthReads counts the reads of target health since the last time. None may have been throttled.
func (r *rig) healthReads() (reads int) {
	for _, call := range r.aws.Calls() {
		assert.NotContains(r.t, call.Result, "Throttl")
		if call.Action == "DescribeTargetHealth" {
			reads++
		}
	}
	r.aws.ResetCalls()
	return reads
}

// timeNewNode returns how long it takes until a new Node is in every target group.
func (r *rig) timeNewNode() time.Duration {
	instance := r.launch()
	began := time.Now()
	for _, group := range r.aws.TargetGroups() {
		for {
			state, _ := r.aws.TargetHealth(group.ARN, awssim.Target{ID: instance, Port: group.Port})
			if state != "unused" {
				break
			}
			require.Less(r.t, time.Since(began), 10*time.Minute)
			time.Sleep(100 * time.Millisecond)
		}
	}
	return time.Since(began)
}

func TestHealthTakesAtMostAFifthOfTheRateAndGivesWay(t *testing.T) {
	// These are enough to need more than a fifth.
	services := 70
	if os.Getenv("MOORING_SOAK") != "" {
		services = 200
	}
	onAWS(t, func(r *rig) {
		var names []string
		for i := range services {
			names = append(names, r.deploy(fmt.Sprint("web", i), nlb).name)
		}
		r.rateMultiplier = 1000
		r.healthOff = true
		r.start()
		time.Sleep(time.Minute)

		// Drift checks read target health too. Without them, each read in a quiet minute is health's.
		r.noDriftChecks = true
		r.rateMultiplier = 1
		r.stop()
		r.aws.Configure(func(o *awssim.Options) {
			o.Throttle = true
			o.RaisedELBWrites = true
		})
		r.start()
		time.Sleep(3 * time.Minute)
		without := r.timeNewNode()

		r.healthOff = false
		r.start()
		r.await(report.AllHealthy, names...)
		r.healthReads()
		time.Sleep(time.Minute)
		reads := r.healthReads()
		assert.LessOrEqual(t, reads, elbCallsAMinute/5)
		assert.Greater(t, reads, elbCallsAMinute/10)

		with := r.timeNewNode()
		readsMeanwhile := r.healthReads()
		assert.Less(t, with, without+time.Second)
		assert.Less(t, readsMeanwhile, 5)

		r.aws.Configure(func(o *awssim.Options) { o.TimedChecks = false })
		time.Sleep(time.Minute)
		for _, node := range r.nodes {
			r.aws.FailHealthChecks(node.name, true)
		}
		told := r.await(report.TargetsUnhealthy, names...)
		t.Logf("%d reads a minute; a new Node took %s, with %d reads meanwhile, and %s without health; all down after %s",
			reads, with, readsMeanwhile, without, told)
	})
}

func TestHealthCachesNoPodsAndListsNoneWhileAllIsWell(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb)
		r.client.ClearActions()
		time.Sleep(10 * time.Minute)
		assert.Empty(t, r.client.Actions())

		w.crash(w.pods[0])
		r.await(report.NoReadyPods, w.name)
		for _, action := range r.client.Actions() {
			assert.NotEqual(t, "watch", action.GetVerb())
			if list, isList := action.(clienttesting.ListAction); isList {
				assert.Equal(t, "pods in default with app=web",
					fmt.Sprint(list.GetResource().Resource, " in ", list.GetNamespace(), " with ", list.GetListRestrictions().Labels))
			}
		}
	})
}
