package proof

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const (
	// patience is how long, on the virtual clock, a healthy cloud may take to converge.
	// A controller may back off for five minutes, and a hung sync may last as long.
	patience = 20 * time.Minute
	// warmupLimit is longer than any new load balancer takes to serve.
	warmupLimit = 3 * time.Minute
	// lastEntries is how much history a failure shows.
	lastEntries = 120
)

// account is a TestCloud with its clusters. One cluster acts at a time, so whatever
// appears in the cloud meanwhile is that one's, and all else must stay as it is.
type account struct {
	t         cloudtest.T
	testCloud cloudtest.TestCloud
	timing    cloudtest.Timing
	// driftInterval and watchLag apply to every cluster.
	driftInterval, watchLag time.Duration

	clusters []*cluster
	active   *cluster
	owners   map[cloud.ResourceID]*cluster
	// protected is all that is not the active cluster's.
	protected map[cloud.ResourceID]cloudtest.Item
	// alsoActive is a cluster that may change what is its own, while its load balancer is adopted.
	alsoActive *cluster
	// oldTargets are those that came with a load balancer from another cluster.
	oldTargets sets.Set[string]
	// edges are the load balancers that someone else owns, and edgeSettings how that owner left them.
	edges        []*edge
	edgeSettings string
	// lastMove is the last one that began, if any.
	lastMove *move
	history  []string
}

func newAccount(
	t cloudtest.T, newTestCloud cloudtest.Factory, timing cloudtest.Timing, driftInterval, watchLag time.Duration,
) *account {
	a := &account{
		t: t, testCloud: newTestCloud(t), timing: timing, driftInterval: driftInterval, watchLag: watchLag,
		owners: map[cloud.ResourceID]*cluster{},
	}
	a.testCloud.SetTiming(timing)
	t.Cleanup(func() {
		for _, c := range a.clusters {
			c.kill()
		}
		// Reads that outlive their callers must end before the bubble does.
		time.Sleep(patience)
	})
	return a
}

func (a *account) note(format string, args ...any) {
	a.history = append(a.history, clock()+" "+fmt.Sprintf(format, args...))
}

func (a *account) heal() {
	a.note("all faults end")
	a.testCloud.Heal()
}

// must fails the test, and tells what led there.
func (a *account) must(err error) {
	if err == nil {
		return
	}
	a.t.Helper()
	timeline := slices.Clone(a.history)
	for _, c := range a.clusters {
		c.api.mu.Lock()
		timeline = append(timeline, c.api.events...)
		c.api.mu.Unlock()
	}
	slices.SortStableFunc(timeline, func(x, y string) int {
		return strings.Compare(x[:len(clock())], y[:len(clock())])
	})
	a.t.Fatalf("%v\n%s", err, strings.Join(timeline[max(0, len(timeline)-lastEntries):], "\n"))
}

// turnTo makes a cluster the active one. The last must be quiet or dead.
func (a *account) turnTo(next *cluster) {
	// What the cloud has begun, it finishes by itself.
	time.Sleep(a.timing.Settle + a.timing.Warmup + a.timing.Latency)
	a.must(a.isolated())
	a.protected = map[cloud.ResourceID]cloudtest.Item{}
	for _, item := range a.testCloud.Items() {
		if _, known := a.owners[item.ID]; !known {
			a.owners[item.ID] = a.active
		}
		if a.owners[item.ID] != next {
			a.protected[item.ID] = item
		}
	}
	a.active = next
}

// isolated checks that the active cluster has changed nothing that is not its own.
func (a *account) isolated() error {
	now := map[cloud.ResourceID]cloudtest.Item{}
	for _, item := range a.testCloud.Items() {
		now[item.ID] = item
	}
	for id, before := range a.protected {
		if a.alsoActive != nil && a.owners[id] == a.alsoActive {
			continue
		}
		if now[id] != before {
			return fmt.Errorf("isolation: %s changed %s %s, which is not its own\nbefore: %s\nafter:  %s",
				a.active.id, before.Kind, id, before.Detail, now[id].Detail)
		}
	}
	return nil
}

// balancers returns the active cluster's load balancers.
func (a *account) balancers() []cloudtest.LoadBalancer {
	return slices.DeleteFunc(a.testCloud.LoadBalancers(), func(b cloudtest.LoadBalancer) bool {
		_, theirs := a.protected[b.ID]
		return theirs || a.isEdge(b.ID)
	})
}

// leakFree checks that the active cluster has nothing left, apart from the given kinds.
func (a *account) leakFree(except ...cloud.Kind) error {
	for _, item := range cloudtest.Leftovers(a.testCloud) {
		if _, theirs := a.protected[item.ID]; !theirs && !slices.Contains(except, item.Kind) {
			return fmt.Errorf("leak: %s left %s %s: %s", a.active.id, item.Kind, item.ID, item.Detail)
		}
	}
	return a.active.edgesLeft(nil)
}

// eventually waits, on the virtual clock, until the check passes.
func (a *account) eventually(check func() error) {
	a.t.Helper()
	var err error
	for waited, pause := time.Duration(0), 8*time.Second; waited < patience; waited, pause = waited+pause, pause*3/2 {
		time.Sleep(pause)
		if err = check(); err == nil {
			return
		}
	}
	a.must(fmt.Errorf("still so after %s: %w", patience, err))
}

// end checks a cluster that has no Services left, or has been cleaned up. What it
// retained must survive a cleanup, whole: a new cluster adopts that, serves on it and
// deletes it.
func (a *account) end() {
	a.t.Helper()
	old := a.active
	old.kill()
	a.must(old.traffic.check())
	kept := a.balancers()
	if len(kept) > 0 || len(old.clusterWideKinds()) > 0 {
		old.services, old.mayKeep = nil, 0
		clear(old.kept)
		for _, balancer := range kept {
			old.kept[balancer.Addresses[0]] = balancer.ID
		}
		old.cleanUp()
	}
	if len(kept) > 0 {
		next := a.addCluster(old.id + "-next")
		next.join(blue)
		for i, balancer := range kept {
			next.adopt(fmt.Sprint("adopter-", i), balancer)
		}
		next.start()
		next.settle()
		next.deleteAll()
		next.settle()
		next.kill()
		if len(next.clusterWideKinds()) > 0 {
			next.cleanUp()
		}
	}
	a.must(a.leakFree())
	a.must(a.isolated())
}
