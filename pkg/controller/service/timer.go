package service

import (
	"hash/fnv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
)

const (
	// firstRetry is the first back-off, and slowRetry the first for a failure that only a
	// person can end. Each later one is twice as long, up to lastRetry.
	firstRetry = 250 * time.Millisecond
	slowRetry  = 5 * time.Second
	lastRetry  = 5 * time.Minute
)

// timer says when one task is next due. The zero value means never.
type timer struct {
	at  time.Time
	why string
	// backoff is the wait after the last try, or zero if that did not fail.
	backoff time.Duration
}

// dueIn returns a timer that is due after the wait, or never if that is zero.
func dueIn(now time.Time, wait time.Duration, why string) timer {
	if wait <= 0 {
		return timer{}
	}
	return timer{at: now.Add(wait), why: why}
}

// retry returns the timer for another try after the error.
func (t timer) retry(now time.Time, err error, limit time.Duration) timer {
	shortest := firstRetry
	if needsPerson(err) {
		shortest = slowRetry
	}
	return t.backOff(now, shortest, limit, "the last try failed")
}

func (t timer) backOff(now time.Time, shortest, limit time.Duration, why string) timer {
	backoff := min(max(2*t.backoff, shortest), limit)
	return timer{at: now.Add(backoff), why: why, backoff: backoff}
}

// failed reports whether the last try failed.
func (t timer) failed() bool { return t.backoff > 0 }

// needsPerson reports whether the error lasts until someone changes something.
func needsPerson(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Quota || kind == cloud.Denied || kind == cloud.Invalid
}

// timing is what the config and a Service's UID say about its schedule.
type timing struct {
	// retryLimit is the longest back-off.
	retryLimit time.Duration
	// driftPeriod is the time between drift checks, or zero if they are turned off.
	driftPeriod time.Duration
	// driftOffset is the Service's own moment in each period, so that checks are spread out.
	driftOffset time.Duration
	// driftSlack is how late a drift check may be and still keep to driftInterval.
	driftSlack time.Duration
}

func newTiming(uid types.UID, driftInterval time.Duration, checkDrift bool) timing {
	period, slack := loadbalancer.DriftTiming(driftInterval)
	if !checkDrift {
		period = 0
	}
	hash := fnv.New32a()
	hash.Write([]byte(uid))
	fraction := float64(hash.Sum32()) / (1 << 32)
	return timing{
		retryLimit:  min(lastRetry, driftInterval),
		driftPeriod: period,
		driftOffset: time.Duration(fraction * float64(period)),
		driftSlack:  slack,
	}
}

const driftDue = "its drift check is due"

// firstDriftCheck comes in the second half of a period. Services often arrive in bursts,
// during which no listing stays fresh enough to share.
func (t timing) firstDriftCheck(now time.Time) timer {
	return dueIn(now, (t.driftPeriod+t.driftOffset)/2, driftDue)
}

// nextDriftCheck comes at the Service's own moment in the next period.
func (t timing) nextDriftCheck(now time.Time) timer {
	if t.driftPeriod == 0 {
		return timer{}
	}
	periodStart := now.Add(-t.driftOffset).Truncate(t.driftPeriod)
	return timer{at: periodStart.Add(t.driftOffset + t.driftPeriod), why: driftDue}
}
