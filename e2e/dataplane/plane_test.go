package dataplane

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

func TestOnlyHealthyTargetsGetConnections(t *testing.T) {
	a, b, blocked, fresh := named(t, "a"), named(t, "b"), named(t, "blocked"), named(t, "fresh")
	blocked.CheckAdmitted, fresh.Phase = false, traffic.Registering
	f := newFixture(t, nil, a, b, blocked, fresh)
	f.await(a, traffic.Healthy)
	f.await(b, traffic.Healthy)
	require.Equal(t, traffic.TimedOut, f.await(blocked, traffic.Unhealthy).Failure)
	require.Equal(t, map[string]int{"a": 3, "b": 3}, f.answers(6))
	require.Len(t, f.plane.HealthyTargets("WEB.example"), 2)
}

func TestFailOpenUsesUnhealthyTargetsButNotNewOnes(t *testing.T) {
	blocked, fresh := named(t, "blocked"), named(t, "fresh")
	blocked.CheckAdmitted, fresh.Phase = false, traffic.Registering
	f := newFixture(t, nil, blocked, fresh)
	f.await(blocked, traffic.Unhealthy)
	require.Equal(t, map[string]int{"": 2}, f.answers(2))

	f.change(func(_ *traffic.Listener, p *traffic.Pool) { p.FailOpenBelow.Count, p.ResetUnhealthy = 1, true })
	require.Equal(t, map[string]int{"blocked": 2}, f.answers(2))

	f.change(func(_ *traffic.Listener, p *traffic.Pool) { p.Targets[1].Phase = traffic.Registered })
	f.await(fresh, traffic.Healthy)
	require.Equal(t, map[string]int{"fresh": 2}, f.answers(2))
}

func TestHealthChangesOnlyAfterEnoughChecksInARow(t *testing.T) {
	for name, start := range map[string]func(http.Handler) *httptest.Server{
		"HTTP": httptest.NewServer, "HTTPS": httptest.NewTLSServer,
	} {
		t.Run(name, func(t *testing.T) {
			// A check that has arrived shows that the one before it is counted.
			arrived, codes := make(chan string), make(chan int)
			server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				select {
				case arrived <- r.URL.Path:
				case <-r.Context().Done():
				}
				select {
				case code := <-codes:
					w.WriteHeader(code)
				case <-r.Context().Done():
				}
			}))
			t.Cleanup(server.Close)
			f, target := newFixture(t, nil), targetAt("a", server.Listener.Addr())
			f.change(func(_ *traffic.Listener, p *traffic.Pool) {
				p.Targets, p.Check.TLS, p.Check.Path = []traffic.Target{target}, name == "HTTPS", "/healthz"
				p.Check.Codes, p.Check.HealthyThreshold = []traffic.CodeRange{{Low: 200, High: 299}}, 3
			})
			require.Equal(t, "/healthz", <-arrived)
			for i, step := range []struct {
				code int
				want traffic.HealthState
			}{
				{200, traffic.Initial}, {200, traffic.Initial}, {503, traffic.Initial},
				{200, traffic.Initial}, {204, traffic.Initial}, {299, traffic.Healthy},
				{300, traffic.Healthy}, {200, traffic.Healthy}, {503, traffic.Healthy}, {400, traffic.Unhealthy},
			} {
				codes <- step.code
				<-arrived
				require.Equal(t, step.want, f.plane.health("web", "a", target.Since).State, "after check %d", i)
			}
			require.Equal(t, traffic.WrongStatus, f.plane.health("web", "a", target.Since).Failure)
		})
	}
}

func TestARegistrationStartsHealthChecksOver(t *testing.T) {
	a := named(t, "a")
	f := newFixture(t, nil, a)
	f.await(a, traffic.Healthy)
	f.change(func(_ *traffic.Listener, p *traffic.Pool) {
		p.Targets[0].Since, p.Check.Interval = time.Now(), 1000*time.Hour
	})
	require.Equal(t, map[string]int{"": 1}, f.answers(1))
}

func TestWhatEndsAnOpenConnection(t *testing.T) {
	type (
		listener = traffic.Listener
		pool     = traffic.Pool
	)
	nobody := traffic.Filter{}
	for name, test := range map[string]struct {
		edit            func(*listener, *pool)
		ends, admitsNew bool
	}{
		"deregistering": {
			edit: func(_ *listener, p *pool) { p.Targets[0].Phase = traffic.Deregistering }, admitsNew: true,
		},
		"draining": {edit: func(_ *listener, p *pool) { p.Targets[0].Phase = traffic.Draining }},
		"disconnected": {
			edit: func(_ *listener, p *pool) { p.Targets[0].Phase = traffic.Disconnected }, ends: true,
		},
		"removed": {edit: func(_ *listener, p *pool) { p.Targets = nil }},
		"removed, with termination": {
			edit: func(_ *listener, p *pool) { p.Targets, p.ResetRemoved = nil, true }, ends: true,
		},
		"unhealthy": {edit: func(_ *listener, p *pool) { p.Targets[0].CheckAdmitted = false }},
		"unhealthy, with termination": {
			edit: func(_ *listener, p *pool) { p.Targets[0].CheckAdmitted, p.ResetUnhealthy = false, true }, ends: true,
		},
		"unhealthy, and draining": {edit: func(_ *listener, p *pool) {
			p.Targets[0].CheckAdmitted, p.ResetUnhealthy, p.UnhealthyGrace = false, true, 1000*time.Hour
		}},
		"listener removed":  {edit: func(l *listener, _ *pool) { l.ID = "" }, ends: true},
		"listener replaced": {edit: func(l *listener, _ *pool) { l.ID = "again" }, ends: true, admitsNew: true},
		"another pool": {
			edit: func(l *listener, p *pool) { l.Routes[0].PoolID, *p = "new", pool{ID: "new", ResetRemoved: true} },
		},
		"no weight":    {edit: func(l *listener, _ *pool) { l.Routes[0].Weight = 0 }, ends: true},
		"out of range": {edit: func(l *listener, _ *pool) { l.Clients = nobody }},
		"denied": {
			edit: func(l *listener, _ *pool) { l.Clients.Deny = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")} },
		},
		"target's firewall": {edit: func(_ *listener, p *pool) { p.Targets[0].Clients = nil }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := named(t, "a")
			f := newFixture(t, nil, a)
			f.await(a, traffic.Healthy)
			conn := f.connect()
			require.Equal(t, "a", ask(conn))

			f.change(test.edit)
			if targets := f.pools[0].Targets; len(targets) > 0 && !targets[0].CheckAdmitted {
				f.await(a, traffic.Unhealthy)
			}
			require.Equal(t, test.admitsNew, ask(f.connect()) == "a")
			if test.ends {
				_, err := io.ReadAll(conn)
				require.ErrorIs(t, err, syscall.ECONNRESET)
			} else {
				require.Equal(t, "a", ask(conn))
			}
		})
	}
}

func TestWeightsShareConnections(t *testing.T) {
	a, b := named(t, "a"), named(t, "b")
	f := newFixture(t, nil, a)
	f.change(func(l *traffic.Listener, p *traffic.Pool) {
		l.Routes = append(l.Routes, traffic.Route{PoolID: "next", Weight: 3})
		f.pools = append(f.pools, traffic.Pool{ID: "next", Check: p.Check, Targets: []traffic.Target{b}})
	})
	require.Eventually(t, func() bool { return len(f.plane.HealthyTargets(host)) == 2 }, patience, time.Millisecond)
	require.Equal(t, map[string]int{"a": 2, "b": 6}, f.answers(8))
}

func TestProxyProtocol(t *testing.T) {
	from, to := netip.MustParseAddrPort("203.0.113.10:4660"), netip.MustParseAddrPort("198.19.0.1:80")
	require.Equal(t, "PROXY TCP4 203.0.113.10 198.19.0.1 4660 80\r\n", string(proxyHeader(traffic.ProxyV1, from, to)))
	require.Equal(t, "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xcb\x00\x71\x0a\xc6\x13\x00\x01\x12\x34\x00\x50",
		string(proxyHeader(traffic.ProxyV2, from, to)))

	// The target answers only once the client has closed its side.
	var check atomic.Value
	data, health := listen(t), listen(t)
	serve(data, func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	})
	serve(health, func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		check.Store(string(all))
	})
	f, target := newFixture(t, nil), targetAt("a", data.Addr())
	target.CheckPort = addrPort(health.Addr()).Port()
	f.change(func(l *traffic.Listener, p *traffic.Pool) {
		l.Routes[0].Proxy, p.Check.Proxy, p.Targets = traffic.ProxyV2, traffic.ProxyV2, []traffic.Target{target}
	})
	f.await(target, traffic.Healthy)
	require.Eventually(t, func() bool { return check.Load() == "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00" }, patience,
		time.Millisecond)

	conn := f.connect()
	_, err := io.WriteString(conn, "hello")
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	seen, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, string(proxyHeader(traffic.ProxyV2, addrPort(conn.LocalAddr()), to))+"hello", string(seen))
}

func TestLoopbackReachesNothingElse(t *testing.T) {
	// The zero address cannot be dialled, so a broken guard sends nothing either.
	_, err := Loopback().dial(t.Context(), path{})
	require.ErrorContains(t, err, "is not on loopback")
}

func TestCloseEndsConnectionsAndListeners(t *testing.T) {
	a := named(t, "a")
	f := newFixture(t, nil, a)
	f.await(a, traffic.Healthy)
	conn := f.connect()
	require.Equal(t, "a", ask(conn))
	f.plane.Close()
	require.Empty(t, ask(conn))
	require.Empty(t, f.plane.sockets)
}

// slowSource has no load balancers, and is slow to say so.
type slowSource struct{}

func (slowSource) LoadBalancers() []traffic.LoadBalancer {
	time.Sleep(20 * time.Millisecond)
	return nil
}

func TestCallersShareReadsOfASlowSource(t *testing.T) {
	const callers = 500
	plane := Start(slowSource{}, Options{})
	t.Cleanup(plane.Close)
	var all sync.WaitGroup
	for range callers {
		all.Go(plane.refresh)
	}
	all.Wait()
	require.Less(t, plane.reads.Load(), uint64(callers))
}
