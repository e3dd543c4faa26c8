package inspect

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/subnets"
)

// The ports that replies go to.
var (
	// balancerPorts are those from which a load balancer connects.
	balancerPorts = portRange{1024, 65535}
	// clientPorts are those of the usual operating systems. AWS's own example of an ACL opens no more.
	clientPorts = portRange{32768, 65535}
)

// connection is one that must cross the edge of a subnet.
type connection struct {
	subnet subnets.Subnet
	// direction is that of the first packet.
	direction direction
	protocol  cloud.Protocol
	port      int32
	peers     peers
	// peerName says who the peers are, and portName what the port is for.
	peerName, portName string
	replyPorts         portRange
}

func (r *Reader) inspectACLs(
	ctx context.Context, subject Subject, entry entrance, all subnets.List,
) []cloud.PathFinding {
	listing, err := r.acls.Get(ctx, subject.Spec.MaxAge)
	if failure := cmp.Or(err, listing.denied); failure != nil {
		return []cloud.PathFinding{unread(cloud.StepNetworkACL, "the network ACLs", failure)}
	}
	findings := listing.judge(entry.toListeners(subject.Spec.Ports))
	for _, b := range backendsOf(subject, entry, all) {
		findings = append(findings, listing.judgeBackend(ctx, subject, entry, b)...)
	}
	if len(findings) > 0 {
		return lo.Uniq(findings)
	}
	return []cloud.PathFinding{{
		Step: cloud.StepNetworkACL, Verdict: cloud.Passed,
		Detail: "requests, health checks and replies may pass the subnets of the load balancer and its targets",
	}}
}

func (l aclListing) judgeBackend(ctx context.Context, subject Subject, entry entrance, b backend) []cloud.PathFinding {
	translated := l.judge(entry.toTargets(b, false))
	if b.group == nil {
		return translated
	}
	// The attribute costs a call for each target group, so it is read only where it matters.
	preserved := l.judge(entry.toTargets(b, true))
	if slices.Equal(translated, preserved) {
		return translated
	}
	preserves, err := preservesClientIP(ctx, subject.Snapshot, b.group)
	switch {
	case err != nil:
		return []cloud.PathFinding{unread(cloud.StepNetworkACL, "whether targets see the clients' addresses", err)}
	case preserves:
		return preserved
	}
	return translated
}

// fromClients returns false if the Service admits no client of the family.
func (e entrance) fromClients(subnet subnets.Subnet, family cloud.Family) (connection, bool) {
	clients := peers{ranges: e.clients(family), need: everyAddress}
	if slices.Contains(clients.ranges, everyone[family]) {
		clients.need = theInternet
		if e.internal {
			clients.need = someAddress
		}
	}
	c := connection{subnet: subnet, direction: inbound, peers: clients, peerName: "clients", replyPorts: clientPorts}
	// Clients in the subnet itself are not filtered.
	c.peers.ranges = slices.DeleteFunc(c.peers.ranges, func(cidr netip.Prefix) bool {
		return slices.ContainsFunc(subnet.CIDRs, func(own netip.Prefix) bool { return cloud.Within(cidr, own) })
	})
	c.peers.partial = len(c.peers.ranges) < len(e.clients(family))
	return c, len(c.peers.ranges) > 0
}

func (e entrance) toListeners(ports []cloud.Port) []connection {
	var connections []connection
	for _, port := range ports {
		for _, subnet := range e.subnets {
			for _, family := range e.families {
				if c, exists := e.fromClients(subnet, family); exists {
					connections = append(connections, c.on(port.Protocol, port.Port, "the listener"))
				}
			}
		}
	}
	return connections
}

func (c connection) on(protocol cloud.Protocol, port int32, name string) connection {
	c.protocol = protocol
	c.port = port
	c.portName = name
	return c
}

// toTargets lists what the guides of Elastic Load Balancing ask of both ends' ACLs. With preserved client IPs, a
// target's subnet sees the client, and the load balancer's subnet still sees the target.
func (e entrance) toTargets(b backend, preserved bool) []connection {
	var connections []connection
	add := func(traffic, check connection) {
		connections = append(connections, traffic.on(b.protocol, b.port, "the target port"))
		if traffic.peerName != check.peerName || b.protocol != cloud.TCP || b.port != b.checkPort {
			connections = append(connections, check.on(cloud.TCP, b.checkPort, "the health check"))
		}
	}
	for _, subnet := range e.subnets {
		c := connection{
			subnet: subnet, direction: outbound, replyPorts: balancerPorts,
			peers: otherSubnets(b.subnets, subnet, b.family), peerName: "the targets",
		}
		add(c, c)
	}
	for _, subnet := range b.subnets {
		c := connection{
			subnet: subnet, direction: inbound, replyPorts: balancerPorts,
			peers: otherSubnets(e.subnets, subnet, b.family), peerName: "the load balancer",
		}
		direct, hasClients := e.fromClients(subnet, b.family)
		if !preserved || !hasClients || len(c.peers.ranges) == 0 {
			add(c, c)
			continue
		}
		direct.peerName = "clients, whose addresses the load balancer preserves"
		direct.peers.partial = direct.peers.partial || c.peers.partial
		add(direct, c)
	}
	return connections
}

// otherSubnets leaves out the own subnet, because traffic inside a subnet is not filtered.
func otherSubnets(all subnets.List, own subnets.Subnet, family cloud.Family) peers {
	others := peers{need: someAddress}
	for _, subnet := range all {
		if subnet.ID == own.ID {
			others.partial = true
		} else {
			others.ranges = append(others.ranges, inFamily(subnet.CIDRs, family)...)
		}
	}
	return others
}

// judge returns a finding for each request and each reply that is blocked. Subnets with the same one share it.
func (l aclListing) judge(connections []connection) []cloud.PathFinding {
	var inOrder []obstacle
	var findings []cloud.PathFinding
	places := map[obstacle][]cloud.SubnetID{}
	for _, c := range connections {
		filter, found := l.bySubnet[c.subnet.ID]
		if !found {
			err := fmt.Errorf("EC2 lists none for subnet %s", c.subnet.ID)
			findings = append(findings, unread(cloud.StepNetworkACL, "a network ACL", err))
			continue
		}
		for _, o := range c.obstacles(filter) {
			if places[o] == nil {
				inOrder = append(inOrder, o)
			}
			places[o] = append(places[o], c.subnet.ID)
		}
	}
	for _, o := range inOrder {
		findings = append(findings, cloud.PathFinding{
			Step: cloud.StepNetworkACL, Verdict: o.verdict, Fix: o.fix,
			Detail: fmt.Sprintf("%s of %s %s", o.acl, cloud.Summarize(lo.Uniq(places[o])), o.effect),
		})
	}
	return findings
}

// obstacle is a finding without its subnets.
type obstacle struct {
	verdict          cloud.Verdict
	acl, effect, fix string
}

func (c connection) obstacles(filter acl) []obstacle {
	if len(c.peers.ranges) == 0 {
		return nil
	}
	request := flow{
		direction: c.direction, protocol: c.protocol, ports: portRange{c.port, c.port}, peers: c.peers,
		home: lo.FirstOrEmpty(inFamily(c.subnet.CIDRs, cloud.FamilyOf(c.peers.ranges[0].Addr()))),
	}
	reply := request
	reply.direction = c.direction.opposite()
	reply.ports = c.replyPorts

	var obstacles []obstacle
	port := fmt.Sprintf("%s port %d", c.protocol, c.port)
	if result := filter.evaluate(request); result.verdict != cloud.Passed {
		obstacles = append(obstacles, c.explain(filter, request, result, port+" ("+c.portName+")", port))
	}
	if result := filter.evaluate(reply); result.verdict != cloud.Passed {
		ports := fmt.Sprintf("%s ports %d-%d", c.protocol, balancerPorts.from, balancerPorts.to)
		obstacles = append(obstacles, c.explain(filter, reply, result, "replies on "+ports, ports))
	}
	return obstacles
}

func (c connection) explain(filter acl, f flow, result judgement, what, ports string) obstacle {
	preposition := "from"
	if f.direction == outbound {
		preposition = "to"
	}
	verb := "blocks"
	if result.verdict == cloud.Doubted {
		verb = "partly blocks"
	}
	ranges := cloud.Summarize(texts(result.blocked))
	fix := fmt.Sprintf("add an %s rule to %s that allows %s %s %s", f.direction, filter.id, ports, preposition, ranges)
	if result.rule.number <= lastNumber {
		fix += fmt.Sprintf(", with a number below %d", result.rule.number)
	}
	return obstacle{
		verdict: result.verdict, acl: filter.id, fix: fix,
		effect: fmt.Sprintf("%s %s %s %s (%s), by %s %s",
			verb, what, preposition, c.peerName, ranges, f.direction, result.rule),
	}
}
