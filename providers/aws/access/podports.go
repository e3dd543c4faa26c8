package access

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
)

// SetClientIPs says whether a target group preserves client IPs once the plan is applied.
func (p *Planner) SetClientIPs(group *model.TargetGroup, preserves bool) {
	p.clientIPs[group.Name] = preserves
}

// readClientIPs is for the pods of an NLB without security groups. Their rules depend on an attribute that can outlast
// the setting that asked for it.
func (p *Planner) readClientIPs(ctx context.Context) error {
	if !p.managesNodeRules() || p.Live == nil || p.Live.Kind != model.NLB || len(p.Live.Groups) > 0 {
		return nil
	}
	return p.readClientIPsOf(ctx, p.Snapshot.OwnTargetGroups(p.Live, p.Want.Name))
}

// readClientIPsOf adds to p.clientIPs. It leaves out the groups that are gone, or that IAM does not let it read.
func (p *Planner) readClientIPsOf(ctx context.Context, groups []*model.TargetGroup) error {
	type answer struct {
		group     string
		preserves bool
	}
	answers, err := api.Each(groups, func(group *model.TargetGroup) ([]answer, error) {
		if _, known := p.clientIPs[group.Name]; known || !group.ByAddress() {
			return nil, nil
		}
		attributes, err := p.Snapshot.TargetGroupAttributes(ctx, group.ARN)
		if api.Forbidden(err) {
			return nil, nil
		}
		if err != nil {
			return nil, api.IgnoreNotFound(err)
		}
		preserves := model.CarriesUDP(group.Protocol) || attributes[model.AttributeClientIP] == "true"
		return []answer{{group.Name, preserves}}, nil
	})
	for _, found := range answers {
		p.clientIPs[found.group] = found.preserves
	}
	return err
}

// checkSharedPodPorts is for an NLB without security groups. A node rule names a port and not a pod, so all pods that
// have one port admit the clients of all their Services.
func (p *Planner) checkSharedPodPorts(ctx context.Context, groups []*model.TargetGroup, in subnets.List) error {
	for _, group := range p.byPodPort(groups) {
		if group.PodsOf == 0 || p.Spec.HostPortUse(group.Port) != "" || !p.preservesClientIP(group) {
			continue
		}
		for _, node := range p.Snapshot.Groups.ByIDs(lo.Keys(p.keep)) {
			if err := p.checkSharedPodPort(ctx, node, group, rangesOfSubnets(in)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Planner) checkSharedPodPort(
	ctx context.Context, node *securitygroups.Group, group *model.TargetGroup, subnetRanges []netip.Prefix,
) error {
	rules := clientRulesFor(group, node)
	wanted := p.sourceRanges()
	// added are the clients that this Service would let in, and unwanted those that are let in against its will. The
	// health checks need the subnets anyway.
	added := outside(wanted, rangesOf(rules), group.Family)
	unwanted := outside(rangesOf(rules), slices.Concat(wanted, subnetRanges), group.Family)
	if len(rules) == 0 || len(added)+len(unwanted) == 0 {
		return nil
	}
	if err := p.readOthers(ctx); err != nil {
		return err
	}
	others := slices.DeleteFunc(p.Snapshot.PodUsersOf(node, rules.Sorted()[0]), func(lb *snapshot.LoadBalancer) bool {
		return lb.Name == p.Want.Name
	})
	restricted, err := p.restrictClients(ctx, others, group.Port)
	if err != nil {
		return err
	}
	if len(others) == 0 {
		// The load balancer's own old rules are about to go.
		staying := rules.Without(node.Described(p.clientDescription()))
		unwanted = lo.Intersect(unwanted, rangesOf(staying))
	}
	switch {
	case len(added) > 0 && restricted:
		p.Problemf(cloud.Blocking, cloud.Unsupported,
			"another load balancer without a security group has pods on port %d, and a rule for %s would open "+
				"those too; use another targetPort",
			group.Port, added[0])
	case len(unwanted) > 0:
		p.Problemf(cloud.Unsafe, cloud.Unsupported,
			"the source ranges are not enforced: for another load balancer, node security group %s opens the pods' "+
				"port %d to %s; use another targetPort",
			node.ID, group.Port, unwanted[0])
	}
	return nil
}

// restrictClients reports whether one of the load balancers may rely on node rules to keep clients from pods on the
// port. One that does not preserve client IPs has no source ranges to defeat.
func (p *Planner) restrictClients(ctx context.Context, others []*snapshot.LoadBalancer, port int32) (bool, error) {
	var groups []*model.TargetGroup
	for _, lb := range others {
		for _, group := range p.Snapshot.UsedBy(lb) {
			if group.ByAddress() && (group.Port == port || group.Port == model.NamedPort) {
				groups = append(groups, group)
			}
		}
	}
	if err := p.readClientIPsOf(ctx, groups); err != nil {
		return false, err
	}
	return slices.ContainsFunc(groups, func(group *model.TargetGroup) bool {
		preserves, known := p.clientIPs[group.Name]
		return preserves || !known
	}), nil
}

// clientRulesFor returns the rules that admit any NLB's clients to the target group's port.
func clientRulesFor(group *model.TargetGroup, nodes ...*securitygroups.Group) securitygroups.Rules {
	protocols := model.RuleProtocols(group.Protocol)
	rules := securitygroups.Rules{}
	for _, node := range nodes {
		for rule, description := range node.Rules {
			onPort := rule.From == group.Port && slices.Contains(protocols, rule.Protocol)
			isAttached := strings.HasPrefix(description, securitygroups.AttachPrefix) &&
				!strings.HasPrefix(rule.Source, "sg-")
			if onPort && (isAttached || strings.HasPrefix(description, securitygroups.ClientPrefix)) {
				rules[rule] = description
			}
		}
	}
	return rules
}
