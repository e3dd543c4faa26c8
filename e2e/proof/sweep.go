package proof

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const (
	// never is a drift interval so long that no drift check can hide a fault.
	never = 1000 * time.Hour
	// faultTime is how long a lasting fault lasts, and how long a write is waited for.
	faultTime = 4 * time.Minute
	// sampleSize is how many cases of each operation run when not all do.
	sampleSize = 1
)

// In the sweep, the cloud is slow to show, start and delete things.
var sweepTiming = cloudtest.Timing{ReadLag: time.Second, Settle: 4 * time.Second, Warmup: 15 * time.Second}

// faultKind is what goes wrong during an operation.
type faultKind string

const (
	noFault    faultKind = "no fault"
	crash      faultKind = "crash after write"
	lostReply  faultKind = "reply lost to write"
	outage     faultKind = "writes fail from write"
	emptyReply faultKind = "empty reply to listing"
	shiftPages faultKind = "pages shift in listing"
)

// ending is what the cluster's owner does after the fault.
type ending string

const (
	resume  ending = "resume"
	remove  ending = "delete"
	discard ending = "cleanup"
)

// sweepCase is one run of an operation. Its fault strikes the nth write or listing.
type sweepCase struct {
	fault  faultKind
	nth    int
	ending ending
}

func (s sweepCase) String() string { return fmt.Sprintf("%s %d/%s", s.fault, s.nth, s.ending) }

// CrashSweep runs each of a list of operations, such as a port edit or a takeover, many
// times. At each single write it crashes, loses the reply, or fails that write and all
// later ones. At each single listing it gives an empty reply, or one that lacks an item.
// Every run must drop no traffic, converge, leave no leak or duplicate, and leave another
// cluster unchanged.
//
// With -short, or the race detector without SoakVariable, it runs a fixed sample.
func CrashSweep(t *testing.T, newTestCloud cloudtest.Factory) {
	probe := newTestCloud(t)
	for _, op := range slices.Concat(operations, attachOperations) {
		if op.applies != nil && !op.applies(probe) {
			continue
		}
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			// A run without a fault shows how many calls there are to disturb.
			var calls []cloudtest.Call
			synctest.Test(t, func(t *testing.T) {
				calls = runCase(t, newTestCloud, op, sweepCase{fault: noFault, ending: resume})
			})
			cases := casesFor(calls)
			if sampling() {
				random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(t.Name()))), 0))
				random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
				cases = cases[:sampleSize]
			}
			for _, sc := range cases {
				t.Run(sc.String(), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { runCase(t, newTestCloud, op, sc) })
				})
			}
		})
	}
}

func casesFor(calls []cloudtest.Call) []sweepCase {
	writes := lo.CountBy(calls, func(call cloudtest.Call) bool { return call.Write })
	var cases []sweepCase
	for nth := 1; nth <= writes; nth++ {
		cases = append(cases, sweepCase{outage, nth, resume})
		for _, end := range []ending{resume, remove, discard} {
			cases = append(cases, sweepCase{crash, nth, end}, sweepCase{lostReply, nth, end})
		}
	}
	for nth := 1; nth <= len(calls)-writes; nth++ {
		cases = append(cases, sweepCase{emptyReply, nth, resume}, sweepCase{shiftPages, nth, resume})
	}
	return cases
}

// runCase returns the calls that the operation made.
func runCase(t *testing.T, newTestCloud cloudtest.Factory, op operation, sc sweepCase) []cloudtest.Call {
	a := newAccount(t, newTestCloud, sweepTiming, never, 0)
	// In a sample, the run with a fault checks isolation and the teardown for both.
	brief := sampling() && sc.fault == noFault && !op.isCleanup
	if !brief || op.needsNeighbour {
		a.addNeighbour("prod-2")
	}
	c := a.addCluster("prod")
	if op.routes {
		c.useRoutes()
	}
	a.turnTo(c)
	c.join(blue)
	c.join(green)
	time.Sleep(sweepTiming.ReadLag)
	for _, step := range op.given {
		step(c)
	}

	before := len(c.testCloud.Calls())
	c.disturb(op, sc)
	c.must(c.safe())
	if !op.isCleanup && (sc.ending == resume || sc.ending == discard && c.untagged) {
		c.resume()
		c.settle()
	}
	calls := c.testCloud.Calls()[before:]
	if brief {
		return calls
	}

	switch {
	case sc.ending == discard || op.isCleanup && sc.ending == resume:
		if c.crash != nil {
			// It has a moment to answer the lost reply, perhaps with a retry.
			time.Sleep(time.Second)
		}
		c.cleanUp()
	default:
		if op.isCleanup {
			c.kill()
		}
		c.deleteAll()
		c.resume()
		c.settle()
	}
	a.end()
	a.cleanUpAfterMove()
	return calls
}

// disturb begins the operation, and returns once the fault is over.
func (c *cluster) disturb(op operation, sc sweepCase) {
	c.note("begin: %s, with %s", op.name, sc)
	defer c.heal()
	switch sc.fault {
	case noFault:
		op.begin(c)
		c.awaitCleanup(op)
	case crash:
		c.testCloud.Inject(cloudtest.StopAfter(sc.nth))
		c.atWrite(sc.nth, op.begin, c.kill)
	case lostReply:
		c.testCloud.Inject(cloudtest.Fault{Effect: cloudtest.LoseReply, Skip: sc.nth - 1})
		c.atWrite(sc.nth, op.begin, func() {})
		if sc.ending == resume {
			c.awaitCleanup(op)
		}
	case outage:
		c.testCloud.Inject(cloudtest.StopAfter(sc.nth - 1))
		op.begin(c)
		time.Sleep(faultTime)
		if !op.isCleanup {
			c.must(c.statusIsTrue())
		}
	case emptyReply:
		c.testCloud.Inject(cloudtest.Fault{Effect: cloudtest.EmptyReply, Reads: true, Skip: sc.nth - 1})
		op.begin(c)
		time.Sleep(faultTime)
	case shiftPages:
		c.testCloud.Inject(cloudtest.Fault{Effect: cloudtest.ShiftPages, Reads: true, Skip: sc.nth - 1})
		op.begin(c)
		time.Sleep(faultTime)
	}
}

// awaitCleanup requires that a cleanup which is under way does its whole job.
func (c *cluster) awaitCleanup(op operation) {
	if op.isCleanup {
		c.eventually(func() error { return c.leakFree() })
	}
}

// atWrite calls begin, and then calls act while the reply to the nth write is held back.
// The order of concurrent work may vary, so it gives up if there is no such write.
func (c *cluster) atWrite(nth int, begin func(*cluster), act func()) {
	last := len(cloudtest.Writes(c.testCloud)) + nth
	reached, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	signal := sync.OnceFunc(func() { close(reached) })
	c.afterCall.Store(new(func() {
		if len(cloudtest.Writes(c.testCloud)) >= last {
			signal()
			<-release
		}
	}))
	defer c.afterCall.Store(nil)

	begin(c)
	select {
	case <-time.After(faultTime):
	case <-reached:
		c.note("write %d is done", nth)
	}
	act()
}

// addNeighbour gives another cluster a Service of the same name, and stops its controller.
func (a *account) addNeighbour(id cloud.ClusterID) {
	neighbour := a.addCluster(id)
	a.turnTo(neighbour)
	neighbour.join(blue)
	time.Sleep(a.timing.ReadLag)
	neighbour.create(neighbour.newService("web", 80))
	neighbour.start()
	neighbour.settle()
	neighbour.kill()
}
