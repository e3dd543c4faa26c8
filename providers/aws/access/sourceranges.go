package access

import (
	"context"
	"maps"
	"net/netip"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
)

const (
	defaultRuleQuota = 60
	// maxOwnRules is the most to which AWS raises the quota of rules per group and family.
	maxOwnRules = 1000
)

// sourceRanges returns the ranges of the families that the load balancer serves.
func (p *Planner) sourceRanges() []netip.Prefix {
	ranges := p.Spec.SourceRanges
	admitsPrefixLists := len(p.Want.PrefixLists) > 0 && p.own != nil
	if len(ranges) == 0 && !admitsPrefixLists {
		ranges = everyone
		if len(p.vpcRanges) > 0 {
			ranges = p.vpcRanges
		}
	}
	if p.servesIPv6 {
		return ranges
	}
	served := ofFamily(ranges, cloud.IPv4)
	if len(served) < len(p.Spec.SourceRanges) {
		reason := cloud.IgnoredSetting
		if len(served)+len(p.Want.PrefixLists) == 0 {
			reason = cloud.NoTargets
		}
		p.Plan.Warn(reason,
			"the load balancer serves IPv4 only, so its IPv6 source ranges admit nobody; "+
				"add IPv6 to spec.ipFamilies of a Service of type nlb")
	}
	return served
}

// ownRules are those of the Service's own group, which now has the found ones. They admit the source ranges and prefix
// lists on the Service's ports, and path MTU discovery.
func (p *Planner) ownRules(ranges []netip.Prefix, found securitygroups.Rules) securitygroups.Rules {
	all := securitygroups.Rules{}
	// The quota counts each IP family by itself.
	for _, anywhere := range everyone {
		ports := securitygroups.Rules{}
		mtu := securitygroups.Rules{}
		for _, source := range ofFamily(ranges, cloud.FamilyOf(anywhere.Addr())) {
			maps.Copy(ports, p.listenerRules(source.String()))
			mtu[securitygroups.MTURule(source.String())] = ""
		}
		maps.Copy(all, ports)
		if p.Want.NoPathMTU {
			continue
		}
		// A group that already has all these rules has a raised quota.
		overQuota := len(ports)+len(mtu) > defaultRuleQuota && len(lo.Assign(ports, mtu).Without(found)) > 0
		// A rule for a prefix list counts as many times as the list may have entries.
		hasPrefixLists := len(p.Want.PrefixLists) > 0 && (anywhere == everyoneIPv4 || p.servesIPv6)
		if overQuota || hasPrefixLists {
			// One rule admits the "packet too big" message from anywhere. It opens no port.
			all[securitygroups.MTURule(anywhere.String())] = ""
		} else {
			maps.Copy(all, mtu)
		}
	}
	for _, list := range p.Want.PrefixLists {
		maps.Copy(all, p.listenerRules(list))
	}
	return all
}

// listenerRules admit one source to all of the Service's ports.
func (p *Planner) listenerRules(source string) securitygroups.Rules {
	rules := securitygroups.Rules{}
	for _, listener := range p.Want.Listeners {
		for _, protocol := range model.RuleProtocols(listener.Transport) {
			rules[securitygroups.PortRule(protocol, listener.Port, source)] = ""
		}
	}
	return rules
}

func (p *Planner) planOwnRules() error {
	ranges := p.sourceRanges()
	if count := len(ranges) * (len(p.Want.Listeners) + 1); count > 2*maxOwnRules {
		return cloud.Refuse(cloud.QuotaExceeded,
			"the ports and source ranges need %d rules, beyond any quota of inbound rules per security group; "+
				"use fewer",
			count)
	}
	group := p.own
	var found securitygroups.Rules
	if group.found != nil {
		found = group.found.Rules
	}
	want := p.ownRules(ranges, found)
	if p.Outgoing {
		want = p.narrowedRules(found)
	}
	add := want.Without(found)
	remove := found.Without(want)
	if len(add)+len(remove) == 0 {
		return nil
	}
	sureToFit := len(want) <= max(len(found), defaultRuleQuota)
	subject := "rules of security group " + group.String()
	change := p.Add(cloud.Update, subject, remove.String(), add.String(), func(ctx context.Context) error {
		return p.replaceRules(ctx, group.id, remove, add, sureToFit)
	})
	isShut := func(port cloud.Port) bool { return !opens(found, port.Protocol, port.Port) }
	p.BlockedUntil(change, isShut, "security group "+group.String()+" has no rule for it")
	return nil
}

// replaceRules adds before it removes. If the quota forbids that, the old rules go first, but only if the new ones are
// then sure to fit.
func (p *Planner) replaceRules(
	ctx context.Context, group string, remove, add securitygroups.Rules, sureToFit bool,
) error {
	client := p.Writer.Groups
	err := client.Authorize(ctx, group, add)
	if err == nil {
		return client.Revoke(ctx, group, remove)
	}
	if cloud.KindOf(err) != cloud.Quota || len(remove) == 0 || !sureToFit {
		return err
	}
	if err := client.Revoke(ctx, group, remove); err != nil {
		return err
	}
	return client.Authorize(ctx, group, add)
}

// Sources returns what a live load balancer admits, or nothing if that is everyone.
func Sources(s *snapshot.Snapshot, lb *snapshot.LoadBalancer) []string {
	sources := sets.New[string]()
	for _, group := range s.Groups {
		for r, description := range group.Rules {
			byNodeRule := len(lb.Groups) == 0 && description == securitygroups.ClientPrefix+lb.Name
			byOwnRule := lb.HasGroup(group.ID) && !strings.HasPrefix(r.Protocol, "icmp")
			if byNodeRule || byOwnRule {
				sources.Insert(r.Source)
			}
		}
	}
	if sources.Has(everyoneIPv4.String()) {
		return nil
	}
	return sets.List(sources)
}
