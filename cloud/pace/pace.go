// Package pace keeps calls inside a cloud's rate limits, and lets urgent ones go
// before those that can wait.
package pace

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"mooring.dev/mooring/cloud"
)

type backgroundKey struct{}

// Background marks the calls made under the context as able to wait.
func Background(ctx context.Context) context.Context {
	return context.WithValue(ctx, backgroundKey{}, true)
}

// IsBackground reports whether the context's calls can wait.
func IsBackground(ctx context.Context) bool { return ctx.Value(backgroundKey{}) != nil }

type monitoringKey struct{}

// Monitoring marks the calls made under the context as those that only watch. They are
// background calls that also give way to other background calls, and have a small share of the rate.
func Monitoring(ctx context.Context) context.Context {
	return context.WithValue(Background(ctx), monitoringKey{}, true)
}

const (
	// monitoringShare keeps those calls under a fifth of the rate even over a few seconds.
	monitoringShare = 1.0 / 6
	// monitoringLevel is how full the bucket must be for one of them.
	monitoringLevel = 0.8
)

// Limiter is a token bucket of which background calls may spend only the top half.
type Limiter struct {
	bucket *rate.Limiter
	// monitoring is a second bucket, on which only monitoring calls draw.
	monitoring *rate.Limiter

	mu                   sync.Mutex
	held, heldBackground time.Time
}

// NewLimiter makes a Limiter that starts full.
func NewLimiter(perSecond float64, burst int) *Limiter {
	return &Limiter{
		bucket:     rate.NewLimiter(rate.Limit(perSecond), burst),
		monitoring: rate.NewLimiter(rate.Limit(perSecond*monitoringShare), 1),
	}
}

// NewSpentLimiter makes a Limiter that starts empty, for a bucket that the cloud has
// just said is.
func NewSpentLimiter(perSecond float64, burst int) *Limiter {
	l := NewLimiter(perSecond, burst)
	l.bucket.AllowN(time.Now(), burst)
	return l
}

// Hold stops all calls until the given time.
func (l *Limiter) Hold(until time.Time) { l.extend(&l.held, until) }

// HoldBackground stops background calls until the given time.
func (l *Limiter) HoldBackground(until time.Time) { l.extend(&l.heldBackground, until) }

func (l *Limiter) extend(hold *time.Time, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until.After(*hold) {
		*hold = until
	}
}

// Wait blocks until a call may be made. If that would outlast the context, it
// returns a Throttled error at once.
func (l *Limiter) Wait(ctx context.Context) error {
	background := IsBackground(ctx)
	for {
		delay := l.delay(background)
		if delay <= 0 && ctx.Value(monitoringKey{}) != nil {
			delay = l.admitMonitoring()
		}
		if delay <= 0 {
			break
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < delay {
			return cloud.Errorf(cloud.Throttled, "the cloud's rate limit is spent for now")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
	if err := l.bucket.Wait(ctx); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return cloud.Errorf(cloud.Throttled, "the cloud's rate limit is spent for now")
	}
	return nil
}

func (l *Limiter) delay(background bool) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	delay := time.Until(l.held)
	if !background {
		return delay
	}
	short := float64(l.bucket.Burst()/2+1) - l.bucket.Tokens()
	return max(delay, time.Until(l.heldBackground), time.Duration(short/float64(l.bucket.Limit())*float64(time.Second)))
}

// admitMonitoring counts a monitoring call, or returns how long it must wait. It reserves
// nothing, so that calls which have waited never leave in a burst.
func (l *Limiter) admitMonitoring() time.Duration {
	if l.bucket.Tokens() >= monitoringLevel*float64(l.bucket.Burst()) && l.monitoring.Allow() {
		return 0
	}
	refill := (1 - l.monitoring.Tokens()) / float64(l.monitoring.Limit())
	nextToken := 1 / float64(l.bucket.Limit())
	return max(time.Duration(max(refill, nextToken/4)*float64(time.Second)), time.Millisecond)
}
