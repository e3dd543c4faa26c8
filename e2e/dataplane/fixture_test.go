package dataplane

import (
	"bufio"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

const (
	host     = "web.example"
	patience = 20 * time.Second
)

// fixture is a plane over one load balancer, with one listener and one pool.
type fixture struct {
	*testing.T
	plane *Plane

	mu       sync.Mutex
	internal bool
	zones    []traffic.Zone
	ttl      time.Duration
	listener traffic.Listener
	pools    []traffic.Pool
}

// behindNAT is a client on loopback that reaches a public load balancer from natAddress.
var behindNAT, natAddress = netip.MustParseAddr("127.0.1.1"), netip.MustParseAddr("127.0.2.1")

func newFixture(t *testing.T, network Network, targets ...traffic.Target) *fixture {
	f := &fixture{
		T:     t,
		zones: []traffic.Zone{{Address: netip.MustParseAddr("198.19.0.1")}},
		listener: traffic.Listener{
			ID: "80", Port: 80, Clients: traffic.Everyone(), Routes: []traffic.Route{{PoolID: "web", Weight: 1}},
		},
		pools: []traffic.Pool{{ID: "web", Targets: targets, Check: traffic.Check{
			Interval: time.Second, Timeout: 1000 * time.Second, HealthyThreshold: 2, UnhealthyThreshold: 2,
		}}},
	}
	f.plane = Start(f, Options{
		Network: network, TimeScale: 0.01, Logf: t.Logf,
		NAT: NAT{Inside: netip.PrefixFrom(behindNAT, 32), Address: natAddress},
	})
	t.Cleanup(f.plane.Close)
	return f
}

func (f *fixture) LoadBalancers() []traffic.LoadBalancer {
	f.mu.Lock()
	defer f.mu.Unlock()
	lb := traffic.LoadBalancer{Host: host, Zones: f.zones, TTL: f.ttl, Internal: f.internal}
	if listener := f.listener; listener.ID != "" {
		listener.Routes = slices.Clone(listener.Routes)
		lb.Listeners = append(lb.Listeners, listener)
	}
	for _, pool := range f.pools {
		pool.Targets = slices.Clone(pool.Targets)
		lb.Pools = append(lb.Pools, pool)
	}
	return []traffic.LoadBalancer{lb}
}

func (f *fixture) change(edit func(*traffic.Listener, *traffic.Pool)) {
	f.mu.Lock()
	edit(&f.listener, &f.pools[0])
	f.mu.Unlock()
	f.plane.refresh()
}

func (f *fixture) await(target traffic.Target, want traffic.HealthState) traffic.Health {
	f.Helper()
	health := func() traffic.Health { return f.plane.health("web", target.ID, target.Since) }
	require.Eventually(f, func() bool { return health().State == want }, patience, time.Millisecond)
	return health()
}

func listen(t *testing.T) *net.TCPListener {
	socket, err := Loopback().listen(t.Context(), netip.AddrPort{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func serve(socket net.Listener, handle func(net.Conn)) {
	go func() {
		for conn, err := socket.Accept(); err == nil; conn, err = socket.Accept() {
			go func() {
				defer func() { _ = conn.Close() }()
				handle(conn)
			}()
		}
	}()
}

func targetAt(id string, address net.Addr) traffic.Target {
	at := addrPort(address)
	return traffic.Target{
		ID: id, Address: at.Addr(), Port: at.Port(), CheckPort: at.Port(), Phase: traffic.Registered,
		CheckAdmitted: true, Clients: map[uint16]traffic.Filter{at.Port(): traffic.Everyone()},
	}
}

// named starts a target that answers each line with its name.
func named(t *testing.T, name string) traffic.Target {
	socket := listen(t)
	serve(socket, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			_, _ = io.WriteString(conn, name+"\n")
		}
	})
	return targetAt(name, socket.Addr())
}

// connect returns nil if the connection is refused or reset at once.
func (f *fixture) connect() net.Conn { return f.connectFrom(traffic.TCP, netip.Addr{}) }

func (f *fixture) connectFrom(protocol traffic.Protocol, client netip.Addr) net.Conn {
	address, found := f.plane.AddressFor(protocol, host, 80)
	require.True(f, found)
	conn, err := connect(f.Context(), net.Dialer{Timeout: patience}, protocol, client, address)
	if err != nil {
		return nil
	}
	f.Cleanup(func() { _ = conn.Close() })
	require.NoError(f, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// ask returns the answer to a line, or "" if the connection has failed.
func ask(conn net.Conn) string {
	if conn == nil {
		return ""
	}
	_, _ = io.WriteString(conn, "\n") // the read fails too
	lines := bufio.NewScanner(conn)
	lines.Scan()
	return lines.Text()
}

// answers counts who answers new connections; "" counts failures.
func (f *fixture) answers(n int) map[string]int {
	counts := map[string]int{}
	for range n {
		counts[ask(f.connect())]++
	}
	return counts
}
