package access

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/subnets"
)

// An NLB without the backend group is admitted as cloud-provider-aws does it: by port and address range, in rules
// whose descriptions hold the load balancer's name.

func (p *Planner) clientDescription() string { return securitygroups.ClientPrefix + p.Want.Name }

func (p *Planner) healthDescription() string { return securitygroups.HealthPrefix + p.Want.Name }

func (p *Planner) hasRangeRules(node *securitygroups.Group) bool {
	for _, description := range node.Rules {
		if description == p.clientDescription() || description == p.healthDescription() {
			return true
		}
	}
	return false
}

// planRangeRules admits the clients, and the health checks from the load balancer's subnets.
func (p *Planner) planRangeRules(groups []*model.TargetGroup, clients []netip.Prefix, in subnets.List) {
	traffic, checks := p.rangeRules(groups, clients, in)
	all := lo.Assign(checks, traffic)
	rules := nodeRules{want: all, keep: all}
	checksNeedNoRules := openToEveryone(checks, traffic)
	if checksNeedNoRules {
		rules.want = traffic
	}
	liveGroups := slices.DeleteFunc(p.Snapshot.UsedBy(p.Live), p.Inherited)
	liveTraffic, liveChecks := p.rangeRules(liveGroups, clients, in)
	rules.live = lo.Assign(liveChecks, liveTraffic)
	p.planRules(rules, p.hasRangeRules)

	if checksNeedNoRules && p.Want.Keep.NodeRules {
		// cloud-provider-aws then left the rules of earlier checks in place.
		for id := range p.keep {
			p.keep[id] = lo.Assign(all, p.Snapshot.Groups.ByID(id).Described(p.healthDescription()))
		}
	}
}

// openToEveryone reports whether the traffic rules open all of the checks' ports to everyone.
func openToEveryone(checks, traffic securitygroups.Rules) bool {
	for rule := range checks {
		if !traffic.Has(securitygroups.PortRule(rule.Protocol, rule.From, everyoneIPv4.String())) {
			return false
		}
	}
	return true
}

// rangeRules returns the rules that admit an NLB's clients, and those that admit its health checks.
func (p *Planner) rangeRules(
	groups []*model.TargetGroup, clients []netip.Prefix, in subnets.List,
) (traffic, checks securitygroups.Rules) {
	traffic = securitygroups.Rules{}
	checks = securitygroups.Rules{}
	mtu := securitygroups.Rules{}
	subnetRanges := rangesOfSubnets(in)
	for _, group := range p.byPodPort(groups) {
		sources, allowed := p.trafficSources(group, clients, subnetRanges)
		if !allowed {
			continue
		}
		if p.Outgoing {
			sources = p.narrowedClients(sources, subnetRanges)
		}
		for _, source := range ofFamily(sources, group.Family) {
			mtu[securitygroups.MTURule(source.String())] = securitygroups.MTUDescription
			for _, protocol := range model.RuleProtocols(group.Protocol) {
				traffic[securitygroups.PortRule(protocol, group.Port, source.String())] = p.clientDescription()
			}
		}
		checkPort := group.Check.PortOn(group.Port)
		for _, source := range ofFamily(subnetRanges, group.Family) {
			checks[securitygroups.PortRule("tcp", checkPort, source.String())] = p.healthDescription()
		}
	}
	// The rules for path MTU discovery give way to those that traffic needs.
	mtuFits := len(traffic)+len(checks)+len(mtu) < defaultRuleQuota
	if p.Want.Keep.NodeRules || !p.Want.NoPathMTU && mtuFits {
		maps.Copy(traffic, mtu)
	}
	return traffic, checks
}

// trafficSources returns the addresses from which a target group's traffic arrives. It reports a problem, and false, if
// their rule would open a port of the Nodes' own, since pods share their Node's security groups.
func (p *Planner) trafficSources(
	group *model.TargetGroup, clients, subnetRanges []netip.Prefix,
) ([]netip.Prefix, bool) {
	if !p.rangesAsFound && !p.preservesClientIP(group) {
		return subnetRanges, true
	}
	if group.PodsOf == 0 {
		return clients, true
	}
	if use := p.Spec.HostPortUse(group.Port); use != "" && !p.admitsPort(group.Port) {
		p.Problemf(cloud.Blocking, cloud.Unsupported,
			"without a security group on the load balancer, a rule for the pods' port %d would also open that port "+
				"of the Nodes (%s) to the clients; use another targetPort",
			group.Port, use)
		return nil, false
	}
	// The rules of a port that several Services' pods have can all bear another load balancer's name.
	if found := clientRulesFor(group, p.podRulesAsFound...); len(found) > 0 {
		return rangesOf(found), true
	}
	return clients, true
}

// admitsPort reports whether a plan that keeps the ranges as found has a rule for the port already.
func (p *Planner) admitsPort(port int32) bool {
	return p.rangesAsFound && slices.ContainsFunc(p.Snapshot.Groups, func(node *securitygroups.Group) bool {
		rules := node.Described(p.clientDescription())
		return opens(rules, cloud.TCP, port) || opens(rules, cloud.UDP, port)
	})
}

// groupsWithRangeRules leaves out the untagged groups that the Nodes have left: their rules are not kept up.
func (p *Planner) groupsWithRangeRules() securitygroups.Groups {
	cluster := p.Spec.Cluster.ID
	inUse, _ := p.config.Choose(p.Snapshot.Groups, cluster, p.Spec.AllTargets(), p.hasRangeRules)
	var groups securitygroups.Groups
	for _, group := range p.Snapshot.Groups {
		if group.Tags.HasCluster(cluster) || slices.Contains(inUse, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// admittedRanges returns the ranges that the load balancer's rules admit now, and sets p.rangesAsFound. Without such
// rules it returns the Service's.
func (p *Planner) admittedRanges() []netip.Prefix {
	var ranges []netip.Prefix
	for _, node := range p.groupsWithRangeRules() {
		ranges = append(ranges, rangesOf(node.Described(p.clientDescription()))...)
	}
	if len(ranges) == 0 {
		return p.sourceRanges()
	}
	p.rangesAsFound = true
	return lo.Uniq(ranges)
}

// byPodPort replaces each group of pods with one for each port that its pods have.
func (p *Planner) byPodPort(groups []*model.TargetGroup) []*model.TargetGroup {
	var byPort []*model.TargetGroup
	for _, group := range groups {
		if group.PodsOf == 0 {
			byPort = append(byPort, group)
			continue
		}
		if p.Spec.Pods == nil {
			p.podsUnknown = true
		}
		for _, port := range p.podPorts(group) {
			one := *group
			one.Port = port
			byPort = append(byPort, &one)
		}
	}
	return byPort
}

func (p *Planner) podPorts(group *model.TargetGroup) []int32 {
	ports := sets.New(group.Port).Delete(model.NamedPort)
	for _, target := range slices.Concat(p.Spec.Pods, p.Spec.Leaving) {
		if target.Pod != nil && target.Pod.ServicePort == group.PodsOf {
			ports.Insert(target.Pod.Port)
		}
	}
	return sets.List(ports)
}

// preservesClientIP reports whether a group's targets see the clients' addresses, and not the load balancer's.
func (p *Planner) preservesClientIP(group *model.TargetGroup) bool {
	if preserves, known := p.clientIPs[group.Name]; known && group.ByAddress() {
		return preserves
	}
	if group.PodsOf == 0 && p.TakenOver {
		return true // cloud-provider-aws admitted the source ranges either way
	}
	listener, _ := lo.Find(p.Want.Listeners, func(l model.Listener) bool {
		return group.Serves(cloud.Port{Port: l.Port, NodePort: l.NodePort})
	})
	attributes := lo.Assign(group.DefaultAttributes(), p.Want.AskedAttributes(listener, group.TargetGroupKey))
	return attributes[model.AttributeClientIP] == "true"
}
