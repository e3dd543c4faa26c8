package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// Traffic describes the account's regional load balancers to a data plane. It
// covers TCP and UDP over IPv4, and leaves out rules that would have to end or
// begin TLS.
//
// A load balancer with no healthy droplet serves nothing. Unconfirmed: that a
// droplet keeps its open connections when it is removed or turns unhealthy.
func (a *Account) Traffic() traffic.Source { return trafficSource{a} }

type trafficSource struct{ *Account }

func (a trafficSource) LoadBalancers() []traffic.LoadBalancer {
	defer a.sim.lock()()
	var all []traffic.LoadBalancer
	for lb := range a.Account.LoadBalancers.allCurrent() {
		if address, err := netip.ParseAddr(lb.IP); err == nil && !lb.Deleting {
			all = append(all, traffic.LoadBalancer{
				Host: lb.IP, Zones: []traffic.Zone{{Address: address}}, Internal: lb.Network == NetworkInternal,
				Listeners: lb.listeners(), Pools: []traffic.Pool{a.pool(lb)},
			})
		}
	}
	return all
}

func (lb *LoadBalancer) listeners() []traffic.Listener {
	clients := traffic.Everyone()
	if len(lb.Firewall.Allow) > 0 {
		clients.Allow = prefixesOf(lb.Firewall.Allow)
	}
	clients.Deny = prefixesOf(lb.Firewall.Deny)
	var listeners []traffic.Listener
	for _, rule := range lb.ForwardingRules {
		plain := oneOf(rule.EntryProtocol, "tcp", "udp", "http") && oneOf(rule.TargetProtocol, "tcp", "udp", "http")
		if !plain && !rule.TLSPassthrough {
			continue
		}
		route := traffic.Route{PoolID: lb.ID, Weight: 1, Port: lb.deliveryPort(rule)}
		// Unconfirmed: that datagrams get no PROXY header. Version 1 has no form for them.
		if rule.transport() == traffic.TCP {
			route.Proxy = proxyIf(lb.EnableProxyProtocol)
		}
		if lb.Type == TypeRegionalNetwork {
			route.Delivery = traffic.PassThrough
		}
		listeners = append(listeners, traffic.Listener{
			ID: fmt.Sprint(lb.ID, ":", rule.EntryPort), Protocol: rule.transport(), Port: port16(rule.EntryPort),
			Clients: clients, Routes: []traffic.Route{route},
		})
	}
	return listeners
}

// transport is the protocol of the packets that reach a droplet.
func (rule ForwardingRule) transport() traffic.Protocol {
	if rule.TargetProtocol == "udp" {
		return traffic.UDP
	}
	return traffic.TCP
}

// deliveryPort is where a rule's packets arrive. A pass-through rewrites nothing.
func (lb *LoadBalancer) deliveryPort(rule ForwardingRule) uint16 {
	if lb.Type == TypeRegionalNetwork {
		return port16(rule.EntryPort)
	}
	return port16(rule.TargetPort)
}

func (a trafficSource) pool(lb *LoadBalancer) traffic.Pool {
	check, proxied := lb.HealthCheck, lb.EnableProxyProtocol
	if check.ProxyProtocol != nil {
		proxied = *check.ProxyProtocol
	}
	pool := traffic.Pool{ID: lb.ID, Check: traffic.Check{
		TLS: check.Protocol == "https", Codes: []traffic.CodeRange{{Low: 200, High: 399}}, Proxy: proxyIf(proxied),
		Interval:         time.Duration(check.CheckIntervalSeconds) * time.Second,
		Timeout:          time.Duration(check.ResponseTimeoutSeconds) * time.Second,
		HealthyThreshold: check.HealthyThreshold, UnhealthyThreshold: check.UnhealthyThreshold,
	}}
	if check.Protocol != "tcp" {
		pool.Check.Path = check.Path
	}
	for d := range a.Droplets.allCurrent() {
		if slices.Contains(lb.DropletIDs, d.ID) || d.VPCID == lb.VPCID && slices.Contains(d.Tags, lb.Tag) {
			pool.Targets = append(pool.Targets, a.target(lb, d))
		}
	}
	return pool
}

func (a trafficSource) target(lb *LoadBalancer, d *Droplet) traffic.Target {
	target := traffic.Target{
		ID: strconv.Itoa(d.ID), CheckPort: port16(lb.HealthCheck.Port), Phase: traffic.Registered,
		Clients: map[uint16]traffic.Filter{}, UDPClients: map[uint16]traffic.Filter{},
	}
	target.Address, _ = netip.ParseAddr(d.PrivateIPv4) // nothing reaches the zero address
	if d.Status != DropletActive {
		target.Phase = traffic.Disconnected
	}
	_, target.CheckAdmitted = a.admitted(d, traffic.TCP, target.CheckPort, lb)
	for _, rule := range lb.ForwardingRules {
		port := lb.deliveryPort(rule)
		clients, admitsLoadBalancer := a.admitted(d, rule.transport(), port, lb)
		switch {
		case lb.Type == TypeRegionalNetwork:
			target.ClientsOf(rule.transport())[port] = clients
		case admitsLoadBalancer:
			target.ClientsOf(rule.transport())[port] = traffic.Everyone()
		}
	}
	return target
}

// admitted returns the addresses that a droplet's cloud firewalls let in on a
// port, and whether they let in the load balancer's own connections. With
// no firewall, all is open.
func (a trafficSource) admitted(
	d *Droplet, protocol traffic.Protocol, port uint16, lb *LoadBalancer,
) (clients traffic.Filter, loadBalancer bool) {
	protected := false
	for f := range a.Firewalls.allCurrent() {
		if !d.isAmong(f.DropletIDs, f.Tags) {
			continue
		}
		protected = true
		for _, rule := range f.InboundRules {
			if rule.Protocol == protocol.String() && coversPort(rule.Ports, int(port)) {
				clients.Allow = append(clients.Allow, a.prefixesOfPeers(rule.Sources)...)
				loadBalancer = loadBalancer || slices.Contains(rule.Sources.LoadBalancerUIDs, lb.ID)
			}
		}
	}
	if !protected {
		return traffic.Everyone(), true
	}
	own := a.sourceRange(lb)
	covers := func(p netip.Prefix) bool { return p.Bits() <= own.Bits() && p.Contains(own.Addr()) }
	return clients, loadBalancer || slices.ContainsFunc(clients.Allow, covers)
}

// sourceRange is where a load balancer's own connections may come from.
// Unconfirmed: that a public pass-through checks from outside the VPC.
// DigitalOcean's own controller opens the health port for that kind alone.
func (a trafficSource) sourceRange(lb *LoadBalancer) netip.Prefix {
	vpc := a.VPCs.current(lb.VPCID)
	if vpc == nil || lb.Type == TypeRegionalNetwork && lb.Network == NetworkExternal {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.MustParsePrefix(vpc.IPRange)
}

func (d *Droplet) isAmong(ids []int, tags []string) bool {
	return slices.Contains(ids, d.ID) || slices.ContainsFunc(tags, func(tag string) bool {
		return slices.Contains(d.Tags, tag)
	})
}

func (a trafficSource) prefixesOfPeers(peers Peers) []netip.Prefix {
	addresses := copyOf(peers.Addresses)
	for d := range a.Droplets.allCurrent() {
		if d.isAmong(peers.DropletIDs, peers.Tags) {
			addresses = append(addresses, d.PrivateIPv4, d.PublicIPv4)
		}
	}
	return prefixesOf(addresses)
}

func coversPort(ports string, port int) bool {
	first, last, isRange := strings.Cut(ports, "-")
	if !isRange {
		last = first
	}
	return ports == "0" || positive(first, 0) <= port && port <= positive(last, 0)
}

// prefixesOf reads addresses and CIDRs, with or without "ip:" or "cidr:".
func prefixesOf(entries []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, entry := range entries {
		entry = strings.TrimPrefix(strings.TrimPrefix(entry, "ip:"), "cidr:")
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			prefixes = append(prefixes, prefix)
		} else if address, err := netip.ParseAddr(entry); err == nil {
			prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return prefixes
}

func proxyIf(enabled bool) traffic.ProxyProtocol {
	if enabled {
		return traffic.ProxyV1
	}
	return traffic.NoProxy
}

func port16(port int) uint16 { return uint16(port) }
