package access

import (
	"net/netip"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/securitygroups"
)

// This file narrows who may connect to the outgoing load balancer of a replacement. It never admits anyone new.

// PlanNarrowing takes the clients that the Service no longer admits out of the load balancer's own security group.
func (p *Planner) PlanNarrowing() error {
	p.useLiveGroups()
	if p.own == nil {
		return nil
	}
	return p.planOwnRules()
}

// narrowedRules returns what is left of the found rules of the Service's own group.
func (p *Planner) narrowedRules(found securitygroups.Rules) securitygroups.Rules {
	ranges := p.Spec.SourceRanges
	lists := p.Want.PrefixLists
	if len(ranges)+len(lists) == 0 {
		return found
	}
	rules := securitygroups.Rules{}
	for rule, description := range found {
		sources := p.narrowedSources(rule.Source)
		if strings.HasPrefix(rule.Protocol, "icmp") {
			sources = []string{rule.Source}
		}
		for _, source := range sources {
			rule.Source = source
			rules[rule] = description
		}
	}
	return rules
}

// narrowedSources returns the parts of a rule's source that the Service's ranges and prefix lists admit.
func (p *Planner) narrowedSources(source string) []string {
	lists := p.Want.PrefixLists
	cidr, err := netip.ParsePrefix(source)
	if err != nil {
		if slices.Contains(lists, source) || slices.Contains(p.Spec.SourceRanges, everyoneIPv4) {
			return []string{source}
		}
		return nil
	}
	var sources []string
	if len(p.Spec.SourceRanges) > 0 {
		for _, part := range cloud.Intersect([]netip.Prefix{cidr}, p.Spec.SourceRanges) {
			sources = append(sources, part.String())
		}
	}
	if cidr == everyoneIPv4 {
		sources = append(sources, lists...)
	}
	return sources
}

// narrowedClients is for the node rules of an NLB without security groups. A range that is one of its subnets is how
// the load balancer itself connects, and stays.
func (p *Planner) narrowedClients(found, subnetRanges []netip.Prefix) []netip.Prefix {
	var clients, own []netip.Prefix
	for _, source := range found {
		if slices.Contains(subnetRanges, source) {
			own = append(own, source)
		} else {
			clients = append(clients, source)
		}
	}
	return append(own, cloud.Narrow(clients, p.Spec.SourceRanges)...)
}

// SharesNodeRulesWith reports whether a new NLB and the given one would both be admitted by address range. Such a rule
// names a port and no load balancer, so it could be neither narrowed nor removed for one of them alone.
func (p *Planner) SharesNodeRulesWith(old cloud.ResourceID) bool {
	lb := p.Snapshot.LoadBalancer(old)
	return p.hasNoGroups() && p.managesNodeRules() && lb.Kind == p.Want.Kind && !p.Snapshot.HasBackendGroup(lb)
}
