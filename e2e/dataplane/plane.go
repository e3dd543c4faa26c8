// Package dataplane carries real TCP and UDP through the load balancers of a
// simulated cloud, and checks their targets' health.
//
//	plane := dataplane.Start(sim.Traffic(), dataplane.Options{TimeScale: 0.1})
//	defer plane.Close()
//	address, _ := plane.Address(hostname, 80)
//
// It is a proxy in user space, so it differs from a cloud in two ways. A
// connection that a cloud would drop is accepted and then reset. A target that
// sees the client's address sees another port than the client's.
package dataplane

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// pollInterval is how often the plane reads its source. Each new connection
// reads it too.
const pollInterval = 50 * time.Millisecond

// Options tune a Plane.
type Options struct {
	// Network is where the sockets are. The default is Loopback.
	Network Network
	// TimeScale multiplies the durations of health checks. Zero means 1. A
	// timeout never goes below a second, so a busy machine fails no check.
	TimeScale float64
	// MaxAge is how old a read of the source may be for a new connection to use
	// it. With zero each connection reads, which is costly at hundreds a second.
	MaxAge time.Duration
	// NAT is how clients in the VPC reach a public load balancer.
	NAT NAT
	// Logf is told of each change of health, and why a connection was reset.
	Logf func(format string, args ...any)
}

// NAT gives the clients in Inside one public Address. The zero value changes no address.
type NAT struct {
	Inside  netip.Prefix
	Address netip.Addr
}

// Plane is a running data plane.
type Plane struct {
	source  traffic.Source
	options Options
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// reading makes states apply in the order in which they were read.
	reading sync.Mutex
	reads   atomic.Uint64 // how many have begun
	// mu is never held during a call to the source, which may call health.
	mu            sync.Mutex
	readAt        time.Time
	loadBalancers []traffic.LoadBalancer
	listeners     map[frontend]listener
	pools         map[string]traffic.Pool
	sockets       map[frontend]socket
	monitors      map[targetKey]*monitor
	flows         map[*flow]bool
	turns         map[string]int     // for round robin, by host, listener, or pool and zone
	records       map[string]*record // by host, in lower case
}

// frontend is where clients reach a listener.
type frontend struct {
	protocol traffic.Protocol
	address  netip.AddrPort
}

func (f frontend) String() string { return f.address.String() + "/" + f.protocol.String() }

// listener is a listener, with what matters of its load balancer.
type listener struct {
	traffic.Listener
	internal bool
	zone     string
}

// socket is an open listener. On Loopback, its address is not the load balancer's.
type socket struct {
	io.Closer
	address netip.AddrPort
}

type targetKey struct{ poolID, targetID string }

// Start follows the source until Close.
func Start(source traffic.Source, options Options) *Plane {
	options.TimeScale = cmp.Or(options.TimeScale, 1)
	if options.Network == nil {
		options.Network = Loopback()
	}
	if options.Logf == nil {
		options.Logf = func(string, ...any) {}
	}
	p := &Plane{
		source: source, options: options,
		sockets: map[frontend]socket{}, monitors: map[targetKey]*monitor{},
		flows: map[*flow]bool{}, turns: map[string]int{}, records: map[string]*record{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	if reporter, ok := source.(traffic.HealthReporter); ok {
		reporter.UseHealth(p.health)
	}
	p.running.Go(func() {
		for p.refresh(); sleep(p.ctx, pollInterval); {
			p.refresh()
		}
	})
	return p
}

// Close ends all connections and checks, and waits for them.
func (p *Plane) Close() {
	p.cancel()
	p.refresh()
	p.running.Wait()
	if reporter, ok := p.source.(traffic.HealthReporter); ok {
		reporter.UseHealth(nil)
	}
}

// Address returns what to dial for a TCP port of the load balancer with this
// DNS name or IP address, and whether there is such a load balancer. It takes
// the zones that DNS lists now in turn. On Loopback, a listener that is made
// again gets another address.
func (p *Plane) Address(host string, port int) (netip.AddrPort, bool) {
	return p.AddressFor(traffic.TCP, host, port)
}

// AddressFor is Address for either protocol.
func (p *Plane) AddressFor(protocol traffic.Protocol, host string, port int) (netip.AddrPort, bool) {
	return p.NewResolver().Next(protocol, host, port)
}

// HealthyTargets returns the sorted addresses of a load balancer's registered
// and healthy targets. An address appears once for each pool.
func (p *Plane) HealthyTargets(host string) []netip.Addr {
	p.refresh()
	p.mu.Lock()
	defer p.mu.Unlock()
	lb, _ := p.find(host)
	var healthy []netip.Addr
	for _, pool := range lb.Pools {
		for _, target := range pool.Targets {
			if target.Phase == traffic.Registered && p.healthOf(pool.ID, target.ID).State == traffic.Healthy {
				healthy = append(healthy, target.Address)
			}
		}
	}
	slices.SortFunc(healthy, netip.Addr.Compare)
	return healthy
}

func (p *Plane) find(host string) (traffic.LoadBalancer, bool) {
	for _, lb := range p.loadBalancers {
		if strings.EqualFold(lb.Host, host) {
			return lb, true
		}
	}
	return traffic.LoadBalancer{}, false
}

// refresh brings sockets, checks and connections in line with the source.
// A closed plane has no load balancers, which ends them all.
func (p *Plane) refresh() {
	before := p.reads.Load()
	p.reading.Lock()
	defer p.reading.Unlock()
	// Callers that waited together share one read. Otherwise a slow source
	// would let connections queue up without end.
	if p.reads.Load() != before {
		return
	}
	p.reads.Add(1)
	var loadBalancers []traffic.LoadBalancer
	if p.ctx.Err() == nil {
		loadBalancers = p.source.LoadBalancers()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loadBalancers, p.readAt = loadBalancers, time.Now()
	p.listeners = map[frontend]listener{}
	p.pools = map[string]traffic.Pool{}
	for _, lb := range loadBalancers {
		for _, zone := range lb.Zones {
			for _, l := range lb.Listeners {
				front := frontend{l.Protocol, netip.AddrPortFrom(zone.Address, l.Port)}
				l.Clients.Deny = slices.Concat(l.Clients.Deny, l.CutOff[zone.Name])
				p.listeners[front] = listener{Listener: l, internal: lb.Internal, zone: zone.Name}
			}
		}
		for _, pool := range lb.Pools {
			p.pools[pool.ID] = pool
		}
	}
	p.syncSockets()
	p.syncMonitors()
	p.syncRecords()
	p.resetFlows()
}

func (p *Plane) isStale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.readAt) >= p.options.MaxAge
}

func (p *Plane) syncSockets() {
	for front, socket := range p.sockets {
		if _, wanted := p.listeners[front]; !wanted {
			_ = socket.Close()
			delete(p.sockets, front)
		}
	}
	for front := range p.listeners {
		if _, open := p.sockets[front]; open {
			continue
		}
		socket, err := p.listen(front)
		if err != nil {
			p.options.Logf("dataplane: cannot listen on %s: %v", front, err)
			continue
		}
		p.sockets[front] = socket
	}
}

// listen opens a socket, and serves it until it is closed.
func (p *Plane) listen(front frontend) (socket, error) {
	if front.protocol == traffic.UDP {
		udp, err := p.options.Network.listenUDP(p.ctx, front.address)
		if err != nil {
			return socket{}, err
		}
		relay := &udpRelay{plane: p, front: front, socket: udp, targets: map[netip.AddrPort]net.Conn{}}
		p.running.Go(relay.run)
		return socket{udp, addrPort(udp.LocalAddr())}, nil
	}
	tcp, err := p.options.Network.listen(p.ctx, front.address)
	if err != nil {
		return socket{}, err
	}
	p.running.Go(func() { p.accept(tcp, front) })
	return socket{tcp, addrPort(tcp.Addr())}, nil
}

// target returns a target and its pool, as the source last described them.
func (p *Plane) target(key targetKey) (traffic.Pool, traffic.Target, bool) {
	pool := p.pools[key.poolID]
	for _, target := range pool.Targets {
		if target.ID == key.targetID {
			return pool, target, true
		}
	}
	return pool, traffic.Target{}, false
}

func (p *Plane) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * p.options.TimeScale)
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
