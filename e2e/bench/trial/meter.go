package trial

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"
)

// meter serves a simulated cloud, and knows when it was last busy.
type meter struct {
	cloud account
	// wrote wakes the one who waits for a write of targets.
	wrote chan struct{}

	mu                   sync.Mutex
	lastCall, lastTarget time.Time
	// lastWork leaves out reads of target health, which never stop.
	lastWork time.Time
	// registered holds when AWS first accepted each target.
	registered map[string]time.Time
}

func newMeter(cloud account) *meter {
	return &meter{cloud: cloud, wrote: make(chan struct{}, 1), registered: map[string]time.Time{}}
}

func (m *meter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := &statusRecorder{ResponseWriter: w, status: http.StatusOK}
	m.cloud.ServeHTTP(reply, r)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastCall = time.Now()
	if action := r.Form.Get("Action"); action != "DescribeTargetHealth" && action != "DescribeInstanceHealth" {
		m.lastWork = m.lastCall
	}
	if m.cloud.writesTargets(r) && reply.status < http.StatusBadRequest {
		for key, values := range r.Form {
			if strings.HasSuffix(key, ".Id") && m.registered[values[0]].IsZero() {
				m.registered[values[0]] = m.lastCall
			}
		}
		m.lastTarget = m.lastCall
		select {
		case m.wrote <- struct{}{}:
		default:
		}
	}
}

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (s *statusRecorder) WriteHeader(status int) {
	s.status = status
	s.ResponseWriter.WriteHeader(status)
}

func (m *meter) registeredAt(address string) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.registered[address]
}

func (m *meter) lastCallEnded() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastCall
}

func (m *meter) lastTargetWrite() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastTarget
}

// awaitTargetWrite reports whether targets are written after the given time, and
// waits no longer than the limit for that.
func (m *meter) awaitTargetWrite(ctx context.Context, after time.Time, limit time.Duration) (bool, error) {
	expired := time.After(limit)
	for !m.lastTargetWrite().After(after) {
		select {
		case <-m.wrote:
		case <-expired:
			return false, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return true, nil
}

// awaitQuiet returns once, from now on, the controller has done no work in the cloud for that long.
func (m *meter) awaitQuiet(ctx context.Context, quiet time.Duration) error {
	for left := quiet; left > 0; {
		if err := sleep(ctx, left); err != nil {
			return err
		}
		m.mu.Lock()
		left = quiet - time.Since(m.lastWork)
		m.mu.Unlock()
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
