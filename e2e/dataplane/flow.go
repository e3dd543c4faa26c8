package dataplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// flow is one client's connection to one target.
type flow struct {
	client     netip.AddrPort
	front      frontend
	listenerID string
	target     targetKey
	route      traffic.Route
	path       path
	started    time.Time
	reset      context.CancelCauseFunc
}

// open chooses a flow's target, or says why it gets none.
func (p *Plane) open(f *flow) error {
	if p.isStale() {
		p.refresh()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	listener, found := p.listeners[f.front]
	if !found {
		return errors.New("the listener is gone")
	}
	if !listener.internal && p.options.NAT.Inside.Contains(f.client.Addr()) {
		f.client = netip.AddrPortFrom(p.options.NAT.Address, f.client.Port())
	}
	if !listener.Clients.Admits(f.client.Addr()) {
		return errors.New("the load balancer does not admit the client")
	}
	if f.route, found = p.chooseRoute(listener.Listener); !found {
		return errors.New("no pool has any weight")
	}
	pool := p.pools[f.route.PoolID]
	targets := p.usable(pool, listener.zone)
	if len(targets) == 0 {
		return fmt.Errorf("%s has no usable target in zone %q", pool.ID, listener.zone)
	}
	target := p.chooseTarget(pool, listener.zone, targets, f.client.Addr())
	port := cmp.Or(f.route.Port, target.Port)
	if !target.ClientsOf(f.front.protocol)[port].Admits(f.client.Addr()) {
		return fmt.Errorf("the firewall of %s drops the connection to port %d", target.ID, port)
	}
	f.listenerID, f.target, f.started = listener.ID, targetKey{pool.ID, target.ID}, time.Now()
	f.path = path{protocol: f.front.protocol, target: netip.AddrPortFrom(target.Address, port)}
	if f.route.Delivery != traffic.FromLoadBalancer {
		if (traffic.Filter{Allow: target.SameMachine}).Admits(f.client.Addr()) {
			return fmt.Errorf("the client is on the machine of %s, so no reply would pass the load balancer", target.ID)
		}
		f.path.source = f.client.Addr()
	}
	if f.route.Delivery == traffic.PassThrough {
		f.path.destination = f.front.address.Addr()
	}
	p.flows[f] = true
	return nil
}

func (p *Plane) forget(f *flow) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.flows, f)
}

// chooseTarget takes the targets in turn. A sticky pool goes by the client's
// address, and so may move a client whenever the usable targets change.
func (p *Plane) chooseTarget(
	pool traffic.Pool, zone string, usable []traffic.Target, client netip.Addr,
) traffic.Target {
	if pool.Sticky {
		return usable[int(crc32.ChecksumIEEE(client.AsSlice())>>1)%len(usable)]
	}
	// Zones that all reach the same targets share one turn. Else they could keep in step, and choose the same one.
	if !slices.ContainsFunc(usable, func(target traffic.Target) bool { return target.Zone != "" }) {
		zone = ""
	}
	return usable[p.turn(pool.ID+" "+zone)%len(usable)]
}

func (p *Plane) turn(id string) int {
	p.turns[id]++
	return p.turns[id]
}

// chooseRoute spreads connections by weight. It steps by a prime above any
// total, so that short runs are spread too.
func (p *Plane) chooseRoute(listener traffic.Listener) (traffic.Route, bool) {
	const prime = 104729
	total := 0
	for _, route := range listener.Routes {
		total += route.Weight
	}
	position := p.turn(listener.ID) * prime % max(total, 1)
	for _, route := range listener.Routes {
		if position -= route.Weight; position < 0 {
			return route, true
		}
	}
	return traffic.Route{}, false
}

// usable returns the targets that get a zone's new connections. One whose first
// checks have not ended gets none, even when the zone fails open.
func (p *Plane) usable(pool traffic.Pool, zone string) []traffic.Target {
	byState := map[traffic.HealthState][]traffic.Target{}
	total := 0
	for _, target := range pool.Targets {
		inUse := target.Phase == traffic.Registered || target.Phase == traffic.Deregistering
		if inUse && target.ReachedFrom(zone) {
			state := p.routingHealth(pool, target.ID)
			byState[state] = append(byState[state], target)
			total++
		}
	}
	if !pool.FailOpenBelow.MetBy(len(byState[traffic.Healthy]), total) {
		return slices.Concat(byState[traffic.Healthy], byState[traffic.Unhealthy])
	}
	return byState[traffic.Healthy]
}

func (p *Plane) resetFlows() {
	for f := range p.flows {
		if reason := p.resetReason(f); reason != "" {
			f.reset(errors.New(reason))
		}
	}
}

// resetReason says why the load balancer ends an open connection, if it does.
// One whose listener has moved on to another pool goes on.
func (p *Plane) resetReason(f *flow) string {
	listener := p.listeners[f.front]
	pool, target, found := p.target(f.target)
	health := p.healthOf(f.target.poolID, f.target.targetID)
	weightless := func(r traffic.Route) bool { return r.PoolID == pool.ID && r.Weight == 0 }
	switch {
	case listener.ID != f.listenerID:
		return "its listener was removed"
	case slices.ContainsFunc(listener.Routes, weightless):
		return "the weight of its pool is zero"
	case !found && pool.ResetRemoved:
		return f.target.targetID + " was deregistered"
	case target.Phase == traffic.Disconnected:
		return target.ID + " is stopped, or its zone is off"
	case pool.ResetUnhealthy && health.State == traffic.Unhealthy && f.started.Before(health.Since) &&
		time.Since(health.Since) >= p.scaled(pool.UnhealthyGrace):
		return target.ID + " turned unhealthy"
	}
	return ""
}
