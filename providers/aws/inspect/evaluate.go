package inspect

import (
	"net/netip"
	"slices"

	"mooring.dev/mooring/cloud"
)

// flow is packets that must cross the edge of a subnet in one direction. Network ACLs are stateless, so a connection
// is two flows.
type flow struct {
	direction direction
	protocol  cloud.Protocol
	ports     portRange
	peers     peers
	// home is the subnet's own range.
	home netip.Prefix
}

// peers are the other end of a flow.
type peers struct {
	ranges []netip.Prefix
	need   need
	// partial means that others, which the ACL does not filter, use the same port.
	partial bool
}

// need says how much of each range must get through.
type need int

const (
	// everyAddress is for a Service's source ranges.
	everyAddress need = iota
	// someAddress is for a range in which the peer's own address is not known.
	someAddress
	// theInternet ignores private addresses, and a list of blocked ones.
	theInternet
)

// Replies go to any port of a wide range. Hardened ACLs close a few of those, such as 3389, and open a few for other
// reasons. So the percentage of open ports decides.
const (
	mostlyOpen   = 95
	mostlyClosed = 10
)

// judgement is what an ACL does to a flow.
type judgement struct {
	verdict cloud.Verdict
	// rule denies the first of the blocked ranges.
	rule    rule
	blocked []netip.Prefix
}

// evaluate applies the rules as AWS does: the lowest number that matches a packet decides.
func (a acl) evaluate(f flow) judgement {
	rules := slices.DeleteFunc(slices.Clone(a.rules), func(r rule) bool {
		return r.direction != f.direction || r.protocol != "" && r.protocol != f.protocol
	})
	result := judgement{verdict: cloud.Passed}
	somePass := f.peers.partial
	for _, cidr := range f.peers.ranges {
		denial, passes := f.judgeRange(rules, cidr)
		somePass = somePass || passes
		if denial == nil {
			continue
		}
		if len(result.blocked) == 0 {
			result.rule = *denial
		}
		result.blocked = append(result.blocked, cidr)
	}
	switch {
	case len(result.blocked) == 0:
	case somePass:
		result.verdict = cloud.Doubted
	default:
		result.verdict = cloud.Failed
	}
	return result
}

// judgeRange returns a rule that denies what the flow needs, if there is one, and whether any of the range passes.
func (f flow) judgeRange(rules []rule, cidr netip.Prefix) (denial *rule, somePass bool) {
	var listed *rule
	for _, address := range samples(rules, cidr) {
		if f.peers.need == theInternet && f.isInside(rules, address) {
			continue
		}
		percent, denier := openPorts(rules, address, f.ports)
		somePass = somePass || percent >= mostlyClosed
		switch {
		case percent >= mostlyOpen && f.peers.need == someAddress:
			return nil, true
		case percent >= mostlyOpen:
		case f.peers.need == theInternet && denier.peers.Bits() > 0:
			listed = &denier
		case denial == nil:
			denial = &denier
		}
	}
	if denial == nil && !somePass {
		return listed, false
	}
	return denial, somePass
}

// vpcBits is the length of the widest range that is taken for a VPC's.
const vpcBits = 8

// isInside reports whether the address is private, or in a range that a rule has for the VPC. An IPv6 VPC has public
// addresses.
func (f flow) isInside(rules []rule, address netip.Addr) bool {
	return isPrivate(netip.PrefixFrom(address, address.BitLen())) || slices.ContainsFunc(rules, func(r rule) bool {
		return r.peers.Bits() >= vpcBits && r.peers.Contains(address) && cloud.Within(f.home, r.peers)
	})
}

// samples returns one address for each stretch of the range that the rules treat alike.
func samples(rules []rule, cidr netip.Prefix) []netip.Addr {
	ranges := slices.Clone(privateRanges)
	for _, r := range rules {
		ranges = append(ranges, r.peers)
	}
	starts := []netip.Addr{cidr.Addr()}
	for _, other := range ranges {
		starts = append(starts, other.Addr(), addressAfter(other))
	}
	starts = slices.DeleteFunc(starts, func(address netip.Addr) bool { return !cidr.Contains(address) })
	slices.SortFunc(starts, netip.Addr.Compare)
	return slices.Compact(starts)
}

// addressAfter returns the zero value if the range reaches the last address.
func addressAfter(cidr netip.Prefix) netip.Addr {
	bytes := cidr.Addr().AsSlice()
	for bit := cidr.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last.Next()
}

// openPorts returns the percentage of the ports that are open for an address, and the rule that closes the most.
func openPorts(rules []rule, address netip.Addr, ports portRange) (percent int32, denier rule) {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !r.peers.Contains(address) })
	edges := []int32{ports.from}
	for _, r := range rules {
		edges = append(edges, r.ports.from, r.ports.to+1)
	}
	edges = slices.DeleteFunc(edges, func(port int32) bool { return !ports.has(port) })
	slices.Sort(edges)
	edges = append(slices.Compact(edges), ports.to+1)

	var open int32
	closed := map[rule]int32{}
	for i, port := range edges[:len(edges)-1] {
		size := edges[i+1] - port
		deciding := finalRule
		if first := slices.IndexFunc(rules, func(r rule) bool { return r.ports.has(port) }); first >= 0 {
			deciding = rules[first]
		}
		if deciding.allows {
			open += size
			continue
		}
		closed[deciding] += size
		if closed[deciding] > closed[denier] {
			denier = deciding
		}
	}
	return 100 * open / ports.size(), denier
}
