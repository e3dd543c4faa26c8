package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// dnsTTL is the time to live of a load balancer's DNS records.
const dnsTTL = 60 * time.Second

// Traffic describes the account's load balancers to a data plane. An application
// load balancer's HTTP is carried as TCP, so it chooses a target for each connection
// and not for each request. It covers TCP and UDP over IPv4, and leaves out listeners and
// target groups that would have to end or begin TLS, or to read QUIC.
//
// Addresses are from 198.19.0.0/16. A network load balancer has one for each
// zone. A classic one has one address that stands for all its zones.
func (a *Account) Traffic() traffic.HealthReporter { return trafficSource{a} }

type trafficSource struct{ *Account }

func (a trafficSource) UseHealth(lookup traffic.HealthLookup) {
	defer a.sim.lock()()
	a.observedHealth = lookup
}

func (a trafficSource) LoadBalancers() []traffic.LoadBalancer {
	defer a.sim.lock()()
	view := trafficView{a.Account, map[string][]netip.Prefix{}}
	active := a.balancers.where(func(lb *LoadBalancer) bool { return lb.State == "active" })
	return append(mapped(active, view.network), mapped(a.classics.where(everything), view.classic)...)
}

// trafficView builds one description, under the lock.
type trafficView struct {
	*Account
	ranges map[string][]netip.Prefix // what rangesOf has found
}

func (a trafficView) front(dnsName, scheme string) traffic.LoadBalancer {
	return traffic.LoadBalancer{Host: dnsName, TTL: a.sim.options.scaled(dnsTTL), Internal: scheme == "internal"}
}

// frontZone gives a load balancer the same address in a zone each time.
func (a trafficView) frontZone(dnsName, zone string) traffic.Zone {
	key := zone + "." + dnsName
	if a.frontAddresses[key] == 0 {
		a.frontAddresses[key] = len(a.frontAddresses) + 1
	}
	n := a.frontAddresses[key]
	return traffic.Zone{Name: zone, Address: netip.AddrFrom4([4]byte{198, 19, byte(n / 250), byte(n%250 + 1)})}
}

func (a trafficView) network(lb *LoadBalancer) traffic.LoadBalancer {
	front := a.front(lb.DNSName, lb.Scheme)
	for _, subnet := range lb.Subnets {
		front.Zones = append(front.Zones, a.frontZone(lb.DNSName, subnet.Zone))
	}
	for _, l := range lb.Listeners {
		for _, protocol := range carried(l.Protocol) {
			clients := traffic.Everyone()
			if len(lb.SecurityGroupIDs) > 0 {
				clients = a.admitted(lb.SecurityGroupIDs, trafficPort{protocol, l.Port}, nil)
			}
			cutOff := map[string][]netip.Prefix{}
			for _, n := range a.senders(lb.interfaceDescription(), allZones) {
				cutOff[a.subnets.get(n.SubnetID).Zone] = a.cutOff(n.SubnetID, lb.Scheme, trafficPort{protocol, l.Port})
			}
			front.Listeners = append(front.Listeners, traffic.Listener{
				ID: fmt.Sprint(l.ARN, ":", l.Port), Protocol: protocol, Port: port16(l.Port),
				Clients: clients, CutOff: cutOff, Routes: mapped(l.Forwards(), a.weightedRoute),
			})
		}
	}
	for _, arn := range groupARNs(lb.Listeners...) {
		front.Pools = append(front.Pools, a.groupPool(lb, a.targetGroups.get(arn)))
	}
	return front
}

// carried returns what a data plane can carry of a listener's or target group's protocol.
func carried(protocol string) []traffic.Protocol {
	switch protocol {
	case "TCP", "TCP_QUIC", "HTTP":
		return []traffic.Protocol{traffic.TCP}
	case "UDP":
		return []traffic.Protocol{traffic.UDP}
	case "TCP_UDP":
		return []traffic.Protocol{traffic.TCP, traffic.UDP}
	default:
		return nil
	}
}

func (a trafficView) weightedRoute(w WeightedGroup) traffic.Route {
	g := a.targetGroups.get(w.ARN)
	return traffic.Route{
		PoolID: w.ARN, Weight: w.Weight, Proxy: g.proxy(),
		Delivery: choose(g.preservesClients(), traffic.FromClient, traffic.FromLoadBalancer),
	}
}

func (g *targetGroup) proxy() traffic.ProxyProtocol {
	return choose(g.Attributes[proxyProtocol] == "true", traffic.ProxyV2, traffic.NoProxy)
}

func (g *targetGroup) preservesClients() bool { return g.Attributes[preserveClientIP] == "true" }

// minimum reads the count and the percentage under a prefix. "off" reads as zero, which is always met.
func (g *targetGroup) minimum(prefix string) traffic.Minimum {
	return traffic.Minimum{Count: g.number(prefix + "count"), Percent: g.number(prefix + "percentage")}
}

func (a trafficView) groupPool(lb *LoadBalancer, g *targetGroup) traffic.Pool {
	pool := traffic.Pool{
		ID: g.ARN, Check: g.HealthCheck.describe(g.proxy()),
		FailOpenBelow:  g.minimum(routingFailover),
		LeaveDNSBelow:  g.minimum(dnsFailover),
		UnhealthyLag:   a.sim.options.scaled(a.sim.options.UnhealthyLag),
		ResetUnhealthy: g.Attributes[terminateUnhealthy] == "true",
		ResetRemoved:   g.Attributes[terminateDrained] == "true",
		Sticky:         g.Attributes[stickiness] == "true",
	}
	crosses := g.Attributes[crossZone] == "true" ||
		g.Attributes[crossZone] != "false" && lb.Attributes[crossZone] == "true"
	g.each(func(target Target, m *member) {
		c, unusedReason := a.use(g, target, m)
		from := a.senders(lb.interfaceDescription(), choose(crosses, allZones, m.zone))
		// The load balancer's nodes learn that an instance is down only from their health checks.
		isDown := unusedReason == "Target.InvalidState"
		described := a.target(c, m, unusedReason == "" || isDown, from)
		described.Port = port16(target.Port)
		if !crosses && m.zone != allZones {
			described.Zone = m.zone
		}
		if isDown {
			described.CheckAdmitted = false
			pool.Targets = append(pool.Targets, described)
			return
		}
		described.Clients[described.Port] = a.clients(target, tcpPort(target.Port), from, g.preservesClients())
		if slices.Contains(carried(g.Protocol), traffic.UDP) {
			port := trafficPort{traffic.UDP, target.Port}
			described.UDPClients = map[uint16]traffic.Filter{
				described.Port: a.clients(target, port, from, g.preservesClients()),
			}
		}
		// AWS documents that hairpinning fails on an internal load balancer that preserves clients' addresses.
		if lb.Scheme == "internal" && g.preservesClients() {
			described.SameMachine = a.machineAddresses(target)
		}
		pool.Targets = append(pool.Targets, described)
	})
	return pool
}

func (a trafficView) classic(lb *ClassicBalancer) traffic.LoadBalancer {
	front := a.front(lb.DNSName, lb.Scheme)
	front.Zones = []traffic.Zone{a.frontZone(lb.DNSName, "")}
	for _, l := range lb.Listeners {
		if isSecure(l.Protocol) || isSecure(l.InstanceProtocol) {
			continue
		}
		// The one address stands for all subnets, so a client that one of them cuts off is cut off.
		cutOff := flatMapped(lb.SubnetIDs, func(id string) []netip.Prefix {
			return a.cutOff(id, lb.Scheme, tcpPort(l.Port))
		})
		front.Listeners = append(front.Listeners, traffic.Listener{
			ID:   fmt.Sprint(lb.DNSName, ":", l.Port, "#", a.classicSerials[classicPort{lb.Name, l.Port}]),
			Port: port16(l.Port), Clients: a.admitted(lb.SecurityGroupIDs, tcpPort(l.Port), nil),
			CutOff: map[string][]netip.Prefix{"": cutOff},
			Routes: []traffic.Route{
				{PoolID: lb.DNSName, Weight: 1, Port: port16(l.InstancePort), Proxy: lb.proxy(l.InstancePort)},
			},
		})
	}
	pool := traffic.Pool{
		// Unconfirmed: that a check has the PROXY header if its port has the policy.
		ID: lb.DNSName, Check: lb.HealthCheck.describe(lb.proxy(atoi(lb.HealthCheck.Port))),
		ResetUnhealthy: true, UnhealthyGrace: lb.Attributes.drainTime(), ResetRemoved: true,
	}
	a.classicMembers[lb.Name].each(func(target Target, m *member) {
		c, enabled := a.classicUse(lb, target, m)
		in := a.instances.get(target.ID)
		from := a.senders("ELB "+lb.Name, choose(lb.Attributes.CrossZone, allZones, m.zone))
		described := a.target(c, m, enabled && in != nil && in.State == Running, from)
		for _, l := range lb.Listeners {
			described.Clients[port16(l.InstancePort)] = a.clients(target, tcpPort(l.InstancePort), from, false)
		}
		pool.Targets = append(pool.Targets, described)
	})
	front.Pools = []traffic.Pool{pool}
	return front
}

func (lb *ClassicBalancer) proxy(instancePort int) traffic.ProxyProtocol {
	enabled := slices.ContainsFunc(lb.BackendPolicies[instancePort], func(name string) bool {
		return lb.Policies[name].Type == proxyPolicyType && lb.Policies[name].Attributes["ProxyProtocol"] == "true"
	})
	return choose(enabled, traffic.ProxyV1, traffic.NoProxy)
}

func (c HealthCheck) describe(proxy traffic.ProxyProtocol) traffic.Check {
	return traffic.Check{
		TLS: isSecure(c.Protocol), Path: c.Path, Codes: codeRanges(choose(c.Matcher == "", "200", c.Matcher)),
		Proxy:    proxy,
		Interval: seconds(c.Interval), Timeout: seconds(c.Timeout), HealthyThreshold: c.Healthy,
		UnhealthyThreshold: c.Unhealthy,
	}
}

func (m members) each(visit func(Target, *member)) {
	for _, set := range []map[Target]*member{m.registered, m.leaving} {
		for _, target := range sortedTargets(set) {
			visit(target, set[target])
		}
	}
}

// target describes all of a target but the ports of its traffic.
func (a trafficView) target(c checked, m *member, used bool, from []*Interface) traffic.Target {
	checkPort := atoi(c.check.portFor(c.target))
	described := traffic.Target{
		ID: c.id(), Since: c.since, CheckPort: port16(checkPort), Clients: map[uint16]traffic.Filter{},
		CheckAdmitted: a.admitsAll(a.interfaceOf(c.target), tcpPort(checkPort), from),
	}
	// An instance without an IPv4 address keeps the zero one, which nothing reaches.
	described.Address, _ = netip.ParseAddr(c.target.ID)
	if in := a.instances.get(c.target.ID); in != nil {
		described.Address, _ = netip.ParseAddr(a.primary(in).privateIP())
	}
	switch left := !m.drainEnds.IsZero(); {
	case !used:
		described.Phase = traffic.Disconnected
	case left && a.sim.now().Before(m.lagEnds):
		described.Phase = traffic.Deregistering
	case left:
		described.Phase = traffic.Draining
	case !a.isRegistering(c):
		described.Phase = traffic.Registered
	}
	return described
}

func port16(port int) uint16 { return uint16(port) }
