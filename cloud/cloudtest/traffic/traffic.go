// Package traffic is how a simulated cloud describes the paths through its
// load balancers. Package e2e/dataplane sends real connections along them.
package traffic

import (
	"net/netip"
	"slices"
	"time"
)

// Source is a simulated cloud.
type Source interface {
	// LoadBalancers returns the present state, which the caller may keep.
	LoadBalancers() []LoadBalancer
}

// HealthReporter is a Source whose API reports the health of targets.
type HealthReporter interface {
	Source
	// UseHealth makes the API report what lookup returns; nil undoes that.
	// The source calls lookup while it holds its own lock.
	UseHealth(lookup HealthLookup)
}

// HealthLookup returns the health of the Target with this ID and Since.
type HealthLookup func(poolID, targetID string, since time.Time) Health

// LoadBalancer is a load balancer that has an address.
type LoadBalancer struct {
	// Host is the DNS name or IP address that the cloud's API gives.
	Host string
	// Zones are where clients enter.
	Zones []Zone
	// TTL is how long a client keeps an address that DNS gave it for Host.
	TTL time.Duration
	// Internal says that clients in the VPC reach it directly, and not by way of the internet.
	Internal  bool
	Listeners []Listener
	// Pools are those that get health checks.
	Pools []Pool
}

// Zone is one address of a load balancer.
type Zone struct {
	// Name is empty if the address stands for all zones.
	Name    string
	Address netip.Addr
}

// Protocol is a transport protocol.
type Protocol int

// The protocols that a listener can have.
const (
	TCP Protocol = iota
	UDP
)

// String returns the name that firewalls and package net use.
func (p Protocol) String() string {
	if p == UDP {
		return "udp"
	}
	return "tcp"
}

// Listener is one TCP or UDP port. Its connections end when its ID is gone.
// On UDP, a connection is the datagrams from one address and port.
type Listener struct {
	ID       string
	Protocol Protocol
	Port     uint16
	Clients  Filter
	// CutOff holds, by the name of a Zone, the clients that the network keeps from that address.
	CutOff map[string][]netip.Prefix
	Routes []Route
}

// Route gives a pool a share of a listener's new connections.
type Route struct {
	PoolID string
	// Weight is the share. At zero, the route's open connections end.
	Weight int
	// Port, unless zero, takes the place of each target's own.
	Port     uint16
	Proxy    ProxyProtocol
	Delivery Delivery
}

// ProxyProtocol is the header that comes before a connection's data.
type ProxyProtocol int

// The versions of the PROXY protocol.
const (
	NoProxy ProxyProtocol = iota
	ProxyV1
	ProxyV2
)

// Delivery says which addresses a target sees in its packets.
type Delivery int

// The ways to deliver a connection.
const (
	// FromLoadBalancer packets go from the load balancer to the target.
	FromLoadBalancer Delivery = iota
	// FromClient packets go from the client's address to the target.
	FromClient
	// PassThrough packets go from the client's address to the load balancer's.
	PassThrough
)

// Pool is a set of targets with one health check.
type Pool struct {
	ID      string
	Check   Check
	Targets []Target
	// FailOpenBelow is how many healthy targets a zone must reach, or it sends to its unhealthy ones too.
	FailOpenBelow Minimum
	// LeaveDNSBelow is how many healthy targets a zone must reach, or DNS drops its address.
	LeaveDNSBelow Minimum
	// UnhealthyLag is how long a target still gets new connections after it has turned unhealthy.
	UnhealthyLag time.Duration
	// ResetUnhealthy ends a target's connections once it has been unhealthy
	// for UnhealthyGrace.
	ResetUnhealthy bool
	UnhealthyGrace time.Duration
	// ResetRemoved ends a target's connections once the pool no longer has it.
	ResetRemoved bool
	// Sticky sends all connections from one address to one target, for as long
	// as the same targets are usable.
	Sticky bool
}

// Minimum is a number and a share of healthy targets. The zero value is always met.
type Minimum struct{ Count, Percent int }

// MetBy reports whether this many healthy targets are enough, out of total.
func (m Minimum) MetBy(healthy, total int) bool {
	return healthy >= m.Count && 100*healthy >= m.Percent*total
}

// Check is a health check, with the durations that the cloud's API shows.
type Check struct {
	TLS bool
	// Path makes it an HTTP check, which passes on one of Codes.
	Path  string
	Codes []CodeRange
	Proxy ProxyProtocol

	Interval, Timeout                    time.Duration
	HealthyThreshold, UnhealthyThreshold int
}

// CodeRange is a range of HTTP status codes, with both ends.
type CodeRange struct{ Low, High int }

// Target is an instance or an address in a pool.
type Target struct {
	ID string
	// Since changes when the target's health checks start over.
	Since     time.Time
	Address   netip.Addr
	Port      uint16
	CheckPort uint16
	Phase     Phase
	// Zone is the only zone of the load balancer that sends to the target. If it is empty, all do.
	Zone string
	// CheckAdmitted says whether the target's firewall lets health checks in.
	CheckAdmitted bool
	// Clients says, by TCP port, whose connections the target's firewall lets in.
	Clients map[uint16]Filter
	// UDPClients says the same by UDP port.
	UDPClients map[uint16]Filter
	// SameMachine holds the addresses of the target's machine and its pods. If the
	// load balancer preserves such an address, the reply never leaves the machine,
	// and the connection fails.
	SameMachine []netip.Prefix
}

// ReachedFrom reports whether a zone of the load balancer sends to the target.
func (t Target) ReachedFrom(zone string) bool { return t.Zone == "" || t.Zone == zone }

// ClientsOf returns Clients or UDPClients.
func (t Target) ClientsOf(protocol Protocol) map[uint16]Filter {
	if protocol == UDP {
		return t.UDPClients
	}
	return t.Clients
}

// Phase is a step in a target's membership of a pool.
type Phase int

// The phases of a target.
const (
	// Registering targets get neither health checks nor connections yet.
	Registering Phase = iota
	// Registered targets get health checks, and connections if they pass.
	Registered
	// Deregistering targets get no more checks, but still get new connections
	// as their last health allows: the removal has not spread yet.
	Deregistering
	// Draining targets only keep their open connections.
	Draining
	// Disconnected targets lose their open connections too.
	Disconnected
)

// Filter admits the addresses in Allow, except those in Deny.
type Filter struct{ Allow, Deny []netip.Prefix }

// Everyone returns a filter that admits every IPv4 address.
func Everyone() Filter {
	return Filter{Allow: []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}
}

// Admits reports whether the filter lets an address in.
func (f Filter) Admits(address netip.Addr) bool {
	contains := func(p netip.Prefix) bool { return p.Contains(address) }
	return slices.ContainsFunc(f.Allow, contains) && !slices.ContainsFunc(f.Deny, contains)
}

// Health is the outcome of a target's checks. It starts as the zero value.
type Health struct {
	State HealthState
	// Failure is how the last failed check failed.
	Failure Failure
	// Since is when State last changed.
	Since time.Time
}

// HealthState is where a target's checks have led.
type HealthState string

// The states of health.
const (
	Initial   HealthState = ""
	Healthy   HealthState = "healthy"
	Unhealthy HealthState = "unhealthy"
)

// Failure is the way in which a check failed.
type Failure string

// The ways in which a check fails.
const (
	TimedOut         Failure = "timed out"
	WrongStatus      Failure = "wrong HTTP status"
	ConnectionFailed Failure = "connection failed"
)
