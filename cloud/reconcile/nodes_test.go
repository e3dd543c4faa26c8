package reconcile

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

func TestALocalPodWaitsOnlySoLongForEachRegisteredNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The limit is 30 s to turn healthy, 10 s to register, and the margin.
		const limit = 70 * time.Second
		p := &pool{info: cloud.PoolInfo{
			Holds: cloud.InstanceTargets, RegistrationDelay: 10 * time.Second,
			HealthCheck: cloud.HealthCheck{Interval: 10 * time.Second, HealthyThreshold: 2},
		}}
		view := clusterView{local: true, gatedNodes: sets.New("first", "later")}
		for _, name := range sets.List(view.gatedNodes) {
			view.nodes = append(view.nodes, cloud.Target{Node: name, Instance: cloud.Instance{ID: cloud.InstanceID(name)}})
		}
		// awaitedAfter shows a listing in which these Nodes are initial, and the others not registered.
		awaitedAfter := func(wait time.Duration, initial ...string) []string {
			time.Sleep(wait)
			plan := newPoolPlan(p, view, time.Now())
			for _, name := range initial {
				ref := cloud.TargetRef{ID: name}
				plan.staying = append(plan.staying, cloud.RegisteredTarget{TargetRef: ref, Health: cloud.Initial})
			}
			for name := range view.gatedNodes.Difference(sets.New(initial...)) {
				plan.add = append(plan.add, cloud.TargetRef{ID: name})
			}
			p.joining.observe(plan)
			return sets.List(p.joining.awaited)
		}

		assert.Equal(t, []string{"first", "later"}, awaitedAfter(0))
		assert.Equal(t, []string{"first", "later"}, awaitedAfter(limit-time.Second, "first"))
		assert.Equal(t, []string{"later"}, awaitedAfter(time.Second, "first"))
		assert.Equal(t, []string{"later"}, awaitedAfter(time.Hour, "first"), "it could not be registered yet")
		assert.Equal(t, []string{"later"}, awaitedAfter(limit-time.Second, "first", "later"))
		assert.Empty(t, awaitedAfter(time.Second, "first", "later"))
		assert.Zero(t, p.joining.nextPoll())
	})
}
