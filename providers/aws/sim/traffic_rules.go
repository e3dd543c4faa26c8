package sim

import (
	"net/netip"
	"slices"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// trafficPort is a port that a security group may open.
type trafficPort struct {
	protocol traffic.Protocol
	number   int
}

func tcpPort(number int) trafficPort { return trafficPort{traffic.TCP, number} }

func (p trafficPort) openedBy(rule Rule) bool {
	if rule.Protocol == "-1" {
		return true
	}
	return rule.Protocol == p.protocol.String() && rule.FromPort <= p.number && p.number <= rule.ToPort
}

// senders returns the interfaces from which a load balancer reaches a zone.
func (a trafficView) senders(description, zone string) []*Interface {
	return filtered(a.attached[description], func(n *Interface) bool {
		return zone == allZones || a.subnets.get(n.SubnetID).Zone == zone
	})
}

// interfaceOf returns the interface that a target's packets arrive on. An
// address that no interface has gets a blank one, which admits nothing.
func (a trafficView) interfaceOf(target Target) *Interface {
	if in := a.instances.get(target.ID); in != nil {
		return a.primary(in)
	}
	address, err := netip.ParseAddr(target.ID)
	owner := a.interfaces.first(func(n *Interface) bool {
		return n.has(target.ID) || err == nil && slices.ContainsFunc(n.Prefixes, func(p string) bool {
			return contains(p, address)
		})
	})
	if owner != nil {
		return owner
	}
	return &Interface{}
}

// machineAddresses returns the addresses on all interfaces of the instance that a target is, or is on.
func (a trafficView) machineAddresses(target Target) []netip.Prefix {
	own := a.interfaceOf(target)
	return addressesOn(a.interfaces.where(func(n *Interface) bool {
		return n == own || own.InstanceID != "" && n.InstanceID == own.InstanceID
	}))
}

func addressesOn(interfaces []*Interface) []netip.Prefix {
	var ranges []netip.Prefix
	for _, n := range interfaces {
		for _, ip := range n.PrivateIPs {
			ranges = appendAddress(ranges, netip.MustParseAddr(ip))
		}
		ranges = append(ranges, mapped(n.Prefixes, netip.MustParsePrefix)...)
	}
	return ranges
}

// sources returns the sources of the rules that open a port.
func (a trafficView) sources(groupIDs []string, port trafficPort) []string {
	var sources []string
	for _, id := range groupIDs {
		for _, rule := range a.groups.get(id).Rules {
			if port.openedBy(rule) {
				sources = append(sources, rule.Source)
			}
		}
	}
	return sources
}

// admitted returns whom security groups let in on a port. A rule that
// names one of viaGroups, the groups of the load balancer that the packets
// pass, admits them whatever their source address.
func (a trafficView) admitted(groupIDs []string, port trafficPort, viaGroups []string) traffic.Filter {
	sources := a.sources(groupIDs, port)
	if slices.ContainsFunc(viaGroups, func(id string) bool { return slices.Contains(sources, id) }) {
		return traffic.Everyone()
	}
	return traffic.Filter{Allow: flatMapped(sources, a.rangesOf)}
}

// rangesOf returns the addresses that a rule's source stands for.
func (a trafficView) rangesOf(source string) []netip.Prefix {
	if ranges, known := a.ranges[source]; known {
		return ranges
	}
	var ranges []netip.Prefix
	if list := a.prefixLists.get(source); list != nil {
		ranges = mapped(list.CIDRs, netip.MustParsePrefix)
	} else if prefix, err := netip.ParsePrefix(source); err == nil {
		ranges = []netip.Prefix{prefix}
	}
	members := a.interfaces.where(func(n *Interface) bool { return slices.Contains(n.SecurityGroupIDs, source) })
	ranges = append(ranges, addressesOn(members)...)
	a.ranges[source] = ranges
	return ranges
}

// appendAddress merges neighbouring addresses, so that a Node's many pod
// addresses make few ranges.
func appendAddress(ranges []netip.Prefix, address netip.Addr) []netip.Prefix {
	next := netip.PrefixFrom(address, address.BitLen())
	for len(ranges) > 0 {
		last, parent := ranges[len(ranges)-1], netip.PrefixFrom(next.Addr(), next.Bits()-1).Masked()
		if last == next || last.Bits() != next.Bits() || !parent.Contains(last.Addr()) {
			break
		}
		ranges, next = ranges[:len(ranges)-1], parent
	}
	return append(ranges, next)
}

// admitsAll reports whether an interface lets in every one of a load
// balancer's interfaces. One that is shut out would lose its share of traffic.
func (a trafficView) admitsAll(to *Interface, port trafficPort, from []*Interface) bool {
	if len(from) == 0 || !a.crossesSubnets(from, to, port) {
		return false
	}
	filter := a.admitted(to.SecurityGroupIDs, port, from[0].SecurityGroupIDs)
	return !slices.ContainsFunc(from, func(n *Interface) bool {
		return !filter.Admits(netip.MustParseAddr(n.privateIP()))
	})
}

// clients returns whose connections a target's security groups and network ACL let in.
func (a trafficView) clients(target Target, port trafficPort, from []*Interface, preserved bool) traffic.Filter {
	to := a.interfaceOf(target)
	if preserved && len(from) > 0 {
		filter := a.admitted(to.SecurityGroupIDs, port, from[0].SecurityGroupIDs)
		if slices.ContainsFunc(from, func(n *Interface) bool { return n.SubnetID != to.SubnetID }) {
			filter.Deny = a.shutOut(to.SubnetID, port, false)
		}
		return choose(a.leaves(from, to, port), filter, traffic.Filter{})
	}
	return choose(a.admitsAll(to, port, from), traffic.Everyone(), traffic.Filter{})
}

// admitsCheck reports whether a target's security groups let in its load balancer's health check.
func (a *Account) admitsCheck(g *targetGroup, c checked) bool {
	view := trafficView{a, map[string][]netip.Prefix{}}
	lb := a.balancers.get(g.LoadBalancerARN)
	from := view.senders(lb.interfaceDescription(), g.registered[c.target].zone)
	return view.admitsAll(view.interfaceOf(c.target), tcpPort(atoi(c.check.portFor(c.target))), from)
}
