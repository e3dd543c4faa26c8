package pace_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud/pace"
)

// callFor has four callers of each kind call as fast as they may, and counts the calls by kind.
func callFor(span time.Duration, limiter *pace.Limiter, kinds ...func(context.Context) context.Context) []int {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(span, cancel)
	counts := make([]atomic.Int32, len(kinds))
	var running sync.WaitGroup
	for i, kind := range kinds {
		for range 4 {
			running.Go(func() {
				for limiter.Wait(kind(ctx)) == nil {
					counts[i].Add(1)
				}
			})
		}
	}
	running.Wait()
	calls := make([]int, len(kinds))
	for i := range counts {
		calls[i] = int(counts[i].Load())
	}
	return calls
}

func TestMonitoringTakesAtMostAFifth(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		for _, span := range []time.Duration{5 * time.Second, time.Minute} {
			calls := callFor(span, pace.NewLimiter(10, 40), pace.Monitoring)[0]
			assert.LessOrEqual(t, calls, 2*int(span.Seconds()))
			assert.Greater(t, calls, 3*int(span.Seconds())/2)
		}
	})
}

func TestMonitoringGivesWayToAllOtherCalls(t *testing.T) {
	urgent := func(ctx context.Context) context.Context { return ctx }
	synctest.Test(t, func(*testing.T) {
		for _, other := range []func(context.Context) context.Context{urgent, pace.Background} {
			calls := callFor(time.Minute, pace.NewLimiter(10, 40), other, pace.Monitoring)
			assert.GreaterOrEqual(t, calls[0], 600)
			assert.LessOrEqual(t, calls[1], 1, "only while the bucket was still full")
		}
	})
}
