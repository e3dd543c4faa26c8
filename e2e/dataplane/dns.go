package dataplane

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// record is what DNS has said about one host. It outlasts the load balancer, as a client's cache does.
type record struct {
	ttl    time.Duration
	listed []netip.Addr
	// dropped holds when each address that is no longer listed left DNS.
	dropped map[netip.Addr]time.Time
}

func (p *Plane) syncRecords() {
	listed := map[string][]netip.Addr{}
	for _, lb := range p.loadBalancers {
		host := strings.ToLower(lb.Host)
		listed[host] = p.listedAddresses(lb)
		if p.records[host] == nil {
			p.records[host] = &record{dropped: map[netip.Addr]time.Time{}}
		}
		p.records[host].ttl = lb.TTL
	}
	for host, r := range p.records {
		if slices.Equal(r.listed, listed[host]) {
			continue
		}
		for _, address := range r.listed {
			r.dropped[address] = time.Now()
		}
		r.listed = listed[host]
		for _, address := range r.listed {
			delete(r.dropped, address)
		}
		p.options.Logf("dataplane: DNS lists %v for %s", r.listed, host)
	}
}

// listedAddresses returns the zones in which every pool has enough healthy targets. If there is none, DNS fails open
// and lists them all.
func (p *Plane) listedAddresses(lb traffic.LoadBalancer) []netip.Addr {
	var healthy, all []netip.Addr
	for _, zone := range lb.Zones {
		all = append(all, zone.Address)
		if !slices.ContainsFunc(lb.Pools, func(pool traffic.Pool) bool { return !p.keepsInDNS(pool, zone.Name) }) {
			healthy = append(healthy, zone.Address)
		}
	}
	if len(healthy) == 0 {
		return all
	}
	return healthy
}

func (p *Plane) keepsInDNS(pool traffic.Pool, zone string) bool {
	var healthy, total int
	for _, target := range pool.Targets {
		if target.Phase != traffic.Registered || !target.ReachedFrom(zone) {
			continue
		}
		total++
		if p.healthOf(pool.ID, target.ID).State == traffic.Healthy {
			healthy++
		}
	}
	return pool.LeaveDNSBelow.MetBy(healthy, total)
}

// Resolver is the DNS cache of a crowd of clients. One of them asked just before each change, so an address stays in
// use for the whole of its time to live after DNS has dropped it.
type Resolver struct {
	plane *Plane
	since time.Time
}

// NewResolver returns a Resolver that has nothing in its cache.
func (p *Plane) NewResolver() *Resolver {
	p.refresh()
	return &Resolver{plane: p, since: time.Now()}
}

// Next returns what to dial for a port of a host, and whether the host has an address. It takes the addresses in turn.
func (r *Resolver) Next(protocol traffic.Protocol, host string, port int) (netip.AddrPort, bool) {
	p := r.plane
	p.mu.Lock()
	defer p.mu.Unlock()
	addresses := r.cached(host)
	if len(addresses) == 0 || port < 1 || port > math.MaxUint16 {
		return netip.AddrPort{}, false
	}
	front := netip.AddrPortFrom(addresses[p.turn(host)%len(addresses)], uint16(port))
	if socket, open := p.sockets[frontend{protocol, front}]; open {
		return socket.address, true
	}
	return p.options.Network.withoutListener(front), true
}

func (r *Resolver) cached(host string) []netip.Addr {
	record := r.plane.records[strings.ToLower(host)]
	if record == nil {
		return nil
	}
	addresses := slices.Clone(record.listed)
	for address, dropped := range record.dropped {
		if dropped.After(r.since) && time.Since(dropped) < record.ttl {
			addresses = append(addresses, address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}
