package sim

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// allZones is the zone of an IP target that every zone of a load balancer serves.
const allZones = "all"

var (
	// oldFamilies cannot be targets of a network load balancer by instance ID.
	oldFamilies   = []string{"c1", "cc1", "cc2", "cg1", "cg2", "cr1", "g1", "g2", "hi1", "hs1", "m1", "m2", "m3", "t1"}
	quicServerID  = regexp.MustCompile(`^0x[0-9a-f]{16}$`)
	privateRanges = []string{"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"}
)

func sortedTargets[V any](targets map[Target]V) []Target {
	return slices.SortedFunc(maps.Keys(targets), func(a, b Target) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), a.Port-b.Port)
	})
}

func (g *targetGroup) withTargets(now time.Time) TargetGroup {
	group := g.TargetGroup
	group.Targets, group.Draining = sortedTargets(g.registered), g.draining(now)
	return group
}

func (q *request) readTarget(g *targetGroup, p *param) Target {
	target := Target{p.text("Id"), q.number(p, "Port", g.Port, 1, 65535)}
	if g.TargetType == "ip" {
		ip, err := netip.ParseAddr(target.ID)
		q.valid(err == nil && ip.Is6() == (g.IPAddressType == "ipv6"),
			"The IP address '%s' is not a valid %s address", target.ID, g.IPAddressType)
		target.ID = ip.String()
		return target
	}
	_, registered := g.registered[target]
	q.valid(registered || q.instances.get(target.ID) != nil || wellFormed("i", target.ID),
		"Instance ID '%s' is not valid", target.ID)
	return target
}

// instanceZone checks that an instance may join the group.
func (q *request) instanceZone(g *targetGroup, id string) string {
	in := find(q, &q.instances, id, "InvalidTarget")
	family, _, _ := strings.Cut(in.Type, ".")
	require(in.State == Running, "InvalidTarget",
		"The following targets are not in a running state and cannot be registered: '%s'", id)
	require(in.VPCID == g.VPCID, "InvalidTarget",
		"The following targets are not in the target group VPC '%s': '%s'", g.VPCID, id)
	require(isHTTP(g.Protocol) || !slices.Contains(oldFamilies, family), "InvalidTarget",
		"The following targets have an unsupported instance type: '%s'", id)
	require(g.IPAddressType == "ipv4" || q.primary(in).primaryIPv6() != "", "InvalidTarget",
		"The following targets have no primary IPv6 address: '%s'", id)
	return in.Zone
}

// addressZone checks that an address may join the group.
func (q *request) addressZone(g *targetGroup, address, given string) string {
	ip := netip.MustParseAddr(address)
	subnet := q.subnets.first(func(s *Subnet) bool {
		return s.VPCID == g.VPCID && (contains(s.CIDR, ip) || contains(s.IPv6CIDR, ip))
	})
	if subnet != nil {
		q.valid(given == "" || given == allZones || given == subnet.Zone,
			"The IP address '%s' is not in %s", address, given)
		return cmp.Or(given, subnet.Zone)
	}
	private := slices.ContainsFunc(privateRanges, func(cidr string) bool { return contains(cidr, ip) })
	q.valid(private && !contains(q.vpcs.get(g.VPCID).CIDR, ip),
		"The IP address '%s' is neither in a subnet of the VPC nor a private address outside it", address)
	q.valid(given == allZones || q.zones.get(given) != nil,
		"You must specify an Availability Zone for '%s', which is outside the VPC", address)
	return given
}

func (q *request) registerTargets() {
	group := q.targetGroup(q.required("TargetGroupArn"))
	added := map[Target]*member{}
	for _, p := range q.requiredList("Targets") {
		target := q.readTarget(group, p)
		m := &member{registered: q.sim.now(), quicServerID: q.readQUICServerID(group, target, p, added)}
		if group.TargetType == "ip" {
			m.zone = q.addressZone(group, target.ID, p.text("AvailabilityZone"))
		} else {
			q.valid(!p.has("AvailabilityZone"), "An Availability Zone cannot be specified for an instance target")
			m.zone = q.instanceZone(group, target.ID)
		}
		if _, already := group.registered[target]; !already {
			added[target] = m
		}
	}
	if len(added) == 0 {
		return
	}
	require(len(group.registered)+len(added) <= q.quotas().TargetsPerGroup, "TooManyTargets",
		"The quota of %d targets per target group has been reached", q.quotas().TargetsPerGroup)
	if lb := q.balancers.get(group.LoadBalancerARN); lb != nil {
		q.checkBalancerTargets(lb, lb.Listeners, added)
	}
	for target, m := range added {
		group.register(target, m)
	}
}

// checkBalancerTargets applies a load balancer's quotas, in which a target
// counts once for each group that it is in.
func (q *request) checkBalancerTargets(lb *LoadBalancer, listeners []Listener, added map[Target]*member) {
	sets, total := []map[Target]*member{added}, len(added)
	for _, arn := range groupARNs(listeners...) {
		sets = append(sets, q.targetGroups.get(arn).registered)
		total += len(q.targetGroups.get(arn).registered)
	}
	quotas := q.quotas()
	require(total <= quotas.TargetsPerBalancer, "TooManyTargets",
		"The quota of %d targets per load balancer has been reached", quotas.TargetsPerBalancer)
	if total <= quotas.TargetsPerZone || !lb.isNetwork() {
		return
	}
	perZone := map[string]int{}
	for _, set := range sets {
		for _, m := range set {
			perZone[m.zone]++
		}
	}
	require(lb.Attributes[crossZone] != "true" &&
		slices.Max(slices.Collect(maps.Values(perZone))) <= quotas.TargetsPerZone,
		"TooManyTargets",
		"The quota of %d targets per Availability Zone per load balancer has been reached", quotas.TargetsPerZone)
}

// deregisterTargets ignores targets that are not registered. The others drain
// for the group's deregistration delay, if a load balancer uses the group.
func (q *request) deregisterTargets() {
	group := q.targetGroup(q.required("TargetGroupArn"))
	for _, target := range mapped(q.requiredList("Targets"), func(p *param) Target { return q.readTarget(group, p) }) {
		if group.LoadBalancerARN == "" {
			delete(group.registered, target)
		}
		q.deregister(group.members, target, q.sim.options.DeregistrationLag, seconds(group.number(deregistrationDelay)))
	}
}

// readQUICServerID checks that a QUIC target has an ID of its own, which it keeps.
func (q *request) readQUICServerID(g *targetGroup, target Target, p *param, added map[Target]*member) string {
	id := p.text("QuicServerId")
	if !isQUIC(g.Protocol) {
		q.valid(id == "", "A QUIC server ID cannot be used with a %s target group", g.Protocol)
		return ""
	}
	q.valid(quicServerID.MatchString(id), "The QUIC server ID '%s' must be 0x and 16 lower-case hex digits", id)
	for _, set := range []map[Target]*member{g.registered, added} {
		for other, m := range set {
			q.valid((other == target) == (m.quicServerID == id),
				"A QUIC server ID must be unique, and cannot be changed")
		}
	}
	return id
}
