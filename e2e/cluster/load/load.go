// Package load sends a steady stream of requests to the workload, and counts those that fail.
//
//	run := load.Start(dial, load.Options{})
//	// Change something.
//	result := run.Stop()
package load

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Dial opens a connection to the server under test.
type Dial func(ctx context.Context) (net.Conn, error)

// Reply is the workload's answer.
type Reply struct {
	Pod  string `json:"pod"`
	Node string `json:"node"`
	// Client is the address that the request came from, as the pod saw it.
	Client netip.Addr `json:"client"`
	// Port is the pod's port that got the request, or the one that a PROXY header names.
	Port int `json:"port"`
}

// Kind says how a request is sent.
type Kind string

// A run sends all three kinds at once.
const (
	// Fresh requests each open a connection.
	Fresh Kind = "fresh"
	// KeepAlive requests share one connection, which is renewed after Options.ConnectionLife.
	KeepAlive Kind = "keep-alive"
	// Slow requests each open a connection, and take Options.SlowTime to answer.
	Slow Kind = "slow"
)

// Options set the pace. The zero value sends 22 requests a second.
type Options struct {
	// Interval is the time between Fresh requests, and between KeepAlive ones. Slow ones are five times rarer.
	// Default: 100 ms.
	Interval time.Duration
	// SlowTime is how long the server takes over a Slow request. Default: 2 s.
	SlowTime time.Duration
	// ConnectionLife is how long KeepAlive requests use one connection. Default: 10 s.
	ConnectionLife time.Duration
	// Timeout is how late an answer may be. Default: 10 s.
	Timeout time.Duration
}

// Run is a stream of requests.
type Run struct {
	options Options
	stop    context.CancelFunc
	senders sync.WaitGroup

	mu       sync.Mutex
	requests []Request
}

// Start sends requests until Stop.
func Start(dial Dial, options Options) *Run {
	options.Interval = cmp.Or(options.Interval, 100*time.Millisecond)
	options.SlowTime = cmp.Or(options.SlowTime, 2*time.Second)
	options.ConnectionLife = cmp.Or(options.ConnectionLife, 10*time.Second)
	options.Timeout = cmp.Or(options.Timeout, 10*time.Second)
	ctx, stop := context.WithCancel(context.Background())
	r := &Run{options: options, stop: stop}

	// These do not wait for the last answer, so that an outage does not lower the number sent.
	single := newTransport(dial, false)
	r.every(ctx, options.Interval, func() { r.senders.Go(func() { r.send(single, Fresh, 0) }) })
	r.every(ctx, 5*options.Interval, func() { r.senders.Go(func() { r.send(single, Slow, options.SlowTime) }) })

	shared := newTransport(dial, true)
	context.AfterFunc(ctx, shared.CloseIdleConnections)
	renewed := time.Now()
	r.every(ctx, options.Interval, func() {
		if time.Since(renewed) >= options.ConnectionLife {
			shared.CloseIdleConnections()
			renewed = time.Now()
		}
		r.send(shared, KeepAlive, 0)
	})
	return r
}

// Result returns the requests that have ended so far.
func (r *Run) Result() Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(slices.Values(r.requests), func(a, b Request) int { return a.Sent.Compare(b.Sent) })
}

// Stop waits for the requests in flight, and returns all. It may be called again.
func (r *Run) Stop() Result {
	r.stop()
	r.senders.Wait()
	return r.Result()
}

func (r *Run) every(ctx context.Context, interval time.Duration, do func()) {
	r.senders.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			do()
			select {
			case <-ctx.Done():
			case <-ticker.C:
			}
		}
	})
}

func (r *Run) send(transport *http.Transport, kind Kind, delay time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), delay+r.options.Timeout)
	defer cancel()
	request := Request{Kind: kind, Sent: time.Now()}
	request.Reply, request.Err = roundTrip(ctx, transport, "delay="+delay.String())
	request.Late = max(0, time.Since(request.Sent)-delay)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request)
}

// Once sends one request on a connection of its own.
func Once(ctx context.Context, dial Dial) (Reply, error) {
	return roundTrip(ctx, newTransport(dial, false), "")
}

// Via has the pod that dial reaches send one request to an address, and returns the answer that the pod got.
func Via(ctx context.Context, dial Dial, to netip.AddrPort) (Reply, error) {
	return roundTrip(ctx, newTransport(dial, false), "via="+to.String())
}

func newTransport(dial Dial, keepAlive bool) *http.Transport {
	return &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives: !keepAlive,
	}
}

func roundTrip(ctx context.Context, transport *http.Transport, query string) (Reply, error) {
	// Go would send a failed GET again on a new connection, and hide the failure. It does not repeat a POST.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://workload/?"+query, nil)
	if err != nil {
		return Reply{}, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{}, err
	}
	var reply Reply
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil || reply.Pod == "" {
		return Reply{}, fmt.Errorf("unexpected answer: %s %q", response.Status, body)
	}
	return reply, nil
}
