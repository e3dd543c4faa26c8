package sim

import (
	"net/netip"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// This file says what network ACLs and route tables do to traffic.

// replyPort stands for all the ephemeral ports that replies go to.
const replyPort = 49152

var (
	anywhere        = netip.MustParsePrefix("0.0.0.0/0")
	protocolNumbers = map[traffic.Protocol]string{traffic.TCP: "6", traffic.UDP: "17"}
)

// shutOut returns the addresses with which a subnet cannot have a connection to the port. An ACL is stateless, so the
// replies must pass too.
func (a trafficView) shutOut(subnetID string, port trafficPort, outgoing bool) []netip.Prefix {
	acl := a.customACL(subnetID)
	if acl == nil {
		return nil
	}
	denied := func(egress bool, number int) []netip.Prefix {
		// Traffic inside the subnet is not filtered.
		entries := []ACLEntry{{CIDR: a.subnets.get(subnetID).CIDR}}
		entries = append(entries, filtered(a.entriesOf(acl), func(e ACLEntry) bool {
			hasPort := e.Protocol == protocolNumbers[port.protocol] && e.FromPort <= number && number <= e.ToPort
			return e.Egress == egress && (e.Protocol == "-1" || hasPort)
		})...)
		return deniedWithin(anywhere, entries)
	}
	return append(denied(outgoing, port.number), denied(!outgoing, replyPort)...)
}

// deniedWithin halves an IPv4 range until one entry decides about all of it.
func deniedWithin(block netip.Prefix, entries []ACLEntry) []netip.Prefix {
	for _, entry := range entries {
		cidr, err := netip.ParsePrefix(entry.CIDR)
		if err != nil || !cidr.Overlaps(block) {
			continue
		}
		if cidr.Bits() <= block.Bits() {
			return choose(entry.Deny, []netip.Prefix{block}, nil)
		}
		upper := block.Addr().As4()
		upper[block.Bits()/8] |= 0x80 >> (block.Bits() % 8)
		return append(
			deniedWithin(netip.PrefixFrom(block.Addr(), block.Bits()+1), entries),
			deniedWithin(netip.PrefixFrom(netip.AddrFrom4(upper), block.Bits()+1), entries)...)
	}
	return []netip.Prefix{block}
}

// cutOff returns the clients that cannot reach a listener in a subnet.
func (a trafficView) cutOff(subnetID, scheme string, port trafficPort) []netip.Prefix {
	denied := a.shutOut(subnetID, port, false)
	if scheme == "internal" {
		return denied
	}
	return append(denied, a.withoutInternetRoute(subnetID)...)
}

// withoutInternetRoute takes a firewall's endpoint to pass everything on.
func (a trafficView) withoutInternetRoute(subnetID string) []netip.Prefix {
	table := a.routeTables.first(func(t *RouteTable) bool { return slices.Contains(t.SubnetIDs, subnetID) })
	if table == nil {
		table = a.routeTables.get(a.vpcs.get(a.subnets.get(subnetID).VPCID).MainRouteTableID)
	}
	entries := mapped(table.Routes, func(r Route) ACLEntry {
		leadsOut := strings.HasPrefix(r.GatewayID, "igw-") || strings.HasPrefix(r.GatewayID, "vpce-")
		return ACLEntry{CIDR: r.Destination, Deny: !leadsOut || a.deletedGateways.get(r.GatewayID) != nil}
	})
	// The most specific route decides.
	bits := func(e ACLEntry) int {
		cidr, _ := netip.ParsePrefix(e.CIDR) // a prefix list sorts last
		return cidr.Bits()
	}
	slices.SortStableFunc(entries, func(x, y ACLEntry) int { return bits(y) - bits(x) })
	return deniedWithin(anywhere, entries)
}

func isShutOut(denied []netip.Prefix, n *Interface) bool {
	address, _ := netip.ParseAddr(n.privateIP()) // no range holds the zero address
	return slices.ContainsFunc(denied, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}

// leaves reports whether the subnets of all of a load balancer's interfaces let a connection out to a target.
func (a trafficView) leaves(from []*Interface, to *Interface, port trafficPort) bool {
	return !slices.ContainsFunc(from, func(n *Interface) bool {
		denied := a.shutOut(n.SubnetID, port, true)
		return len(denied) > 0 && isShutOut(denied, to)
	})
}

// crossesSubnets reports whether the ACLs at both ends let a load balancer's own connections through.
func (a trafficView) crossesSubnets(from []*Interface, to *Interface, port trafficPort) bool {
	denied := a.shutOut(to.SubnetID, port, false)
	isDenied := func(n *Interface) bool { return isShutOut(denied, n) }
	return (len(denied) == 0 || !slices.ContainsFunc(from, isDenied)) && a.leaves(from, to, port)
}
