package access

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/subnets"
)

// PlanNLBRules adds the node rules that an NLB with these target groups needs. PlanOldRules removes the others.
func (p *Planner) PlanNLBRules(ctx context.Context, groups []*model.TargetGroup, in subnets.List) error {
	switch {
	case !p.managesNodeRules():
	case p.admitted != nil:
		p.planAdmission()
	case p.Outgoing:
		p.podRulesAsFound = p.groupsWithRangeRules()
		p.planRangeRules(groups, p.admittedRanges(), in)
	default:
		p.planRangeRules(groups, p.sourceRanges(), in)
		return p.checkSharedPodPorts(ctx, groups, in)
	}
	return nil
}

// PlanClassicRules is PlanNLBRules for a classic load balancer that connects to these ports.
func (p *Planner) PlanClassicRules(nodePorts []int32) {
	switch {
	case !p.managesNodeRules():
	case p.admitsByPort():
		p.planPortRules(nodePorts)
	default:
		p.planAdmission()
	}
}

// PlanLiveRules keeps open the path of the load balancer as it is, and changes nothing about who may connect. groups
// are an NLB's own target groups.
func (p *Planner) PlanLiveRules(ctx context.Context, groups []*model.TargetGroup, reader *subnets.Reader) error {
	p.useLiveGroups()
	switch {
	case !p.managesNodeRules():
	case p.admitted != nil && p.Live.Kind == model.Classic:
		p.PlanClassicRules(p.Live.ClassicNodePorts())
	case p.admitted != nil:
		p.planAdmission()
	case (p.TakenOver || len(p.Live.Groups) == 0) && len(groups) > 0:
		all, err := reader.List(ctx, api.RefusalTTL, p.Live.Subnets...)
		if err != nil {
			return err
		}
		p.podRulesAsFound = p.groupsWithRangeRules()
		p.planRangeRules(groups, p.admittedRanges(), all.ByIDs(p.Live.Subnets))
	}
	return p.PlanOldRules(ctx)
}

// admittedSource returns the load balancer's group from which the node group admits all traffic, or nil.
func (p *Planner) admittedSource(node *securitygroups.Group) *groupRef {
	sources := []*groupRef{p.admitted}
	if p.TakenOver && p.Want.Kind == model.Classic {
		sources = append(sources, p.attached...) // cloud-provider-aws may have taken any of them for the first
	}
	for _, source := range sources {
		if p.Writer.Groups.HasRule(node, securitygroups.GroupRule(source.id)) {
			return source
		}
	}
	return nil
}

func (p *Planner) admitsAll(node *securitygroups.Group) bool { return p.admittedSource(node) != nil }

// admitsLive reports whether the node group has some rule for the load balancer as it is.
func (p *Planner) admitsLive(node *securitygroups.Group) bool {
	for rule := range node.Rules {
		if p.Live.HasGroup(rule.Source) {
			return true
		}
	}
	return p.hasRangeRules(node)
}

// planAdmission lets the Nodes admit all traffic from one of the load balancer's security groups.
func (p *Planner) planAdmission() {
	p.keep = map[string]securitygroups.Rules{}
	nodes := p.nodeGroups(p.admitsAll)
	for _, node := range nodes {
		if source := p.admittedSource(node); source != nil {
			p.keep[node.ID] = securitygroups.Rules{securitygroups.GroupRule(source.id): ""}
			continue
		}
		p.keep[node.ID] = securitygroups.Rules{securitygroups.GroupRule(p.admitted.id): ""}
		// cloud-provider-aws took any rule that names the group for enough.
		narrow := node.Rules.Where(func(rule securitygroups.Rule, _ string) bool {
			return rule.Source == p.admitted.id && rule.Protocol != securitygroups.AllProtocols
		})
		if len(narrow) > 0 && p.Want.Keep.NodeRules && p.Want.Kind == model.Classic {
			p.Report(p.Want.NeedsUpgrade("that node security group %s admits only %s", node.ID, narrow))
			continue
		}
		p.planAdmissionRule(node, p.noneAdmits(nodes))
	}
}

// noneAdmits reports whether the load balancer reaches no Node, until a new rule is made.
func (p *Planner) noneAdmits(nodes securitygroups.Groups) bool {
	if slices.ContainsFunc(nodes, p.admitsAll) {
		return false
	}
	// Until a live load balancer has the new group, its old rules serve, if it has any.
	usesOldRules := p.Live != nil && !p.Live.HasGroup(p.admitted.id)
	return !usesOldRules || !slices.ContainsFunc(nodes, p.admitsLive)
}

func (p *Planner) planAdmissionRule(node *securitygroups.Group, blocksPorts bool) {
	source := p.admitted
	description := securitygroups.MooringPrefix + string(p.Spec.Cluster.ID)
	// A new group has only its name now, and its ID by the time that this runs.
	authorize := func(ctx context.Context) error {
		return p.Writer.Groups.AuthorizeOnce(ctx, node.ID, securitygroups.GroupRule(source.id), description, p.ReadAt)
	}
	rule := securitygroups.GroupRule(source.String())
	change := p.Add(cloud.Create, "rule in node security group "+node.ID, "", rule.String(), authorize)
	change.Common = source != p.own
	if change.Common {
		change.Affects = func(ctx context.Context) []cloud.UID { return p.servicesWith(ctx, source.id) }
	}
	why := "node security group " + node.ID + " does not admit the load balancer"
	p.BlockedUntil(change, func(cloud.Port) bool { return blocksPorts }, why)
}

// servicesWith returns the Services whose load balancers have the security group, as far as a
// recent listing can be had.
func (p *Planner) servicesWith(ctx context.Context, group string) []cloud.UID {
	region := p.Writer.Snapshots.New(p.Spec.Cluster.ID, nil)
	if region.ReadAll(ctx, time.Minute) != nil {
		return nil
	}
	var services []cloud.UID
	for _, lb := range region.WithGroup(group) {
		services = append(services, region.OwnerOf(lb).Service.UID)
	}
	return services
}

func (p *Planner) portRuleDescription() string {
	return securitygroups.ClassicPrefix + string(p.Spec.Cluster.ID) + "/" + p.Want.Name
}

func (p *Planner) portRulesIn(node *securitygroups.Group) securitygroups.Rules {
	return node.Described(p.portRuleDescription())
}

func (p *Planner) hasPortRules(node *securitygroups.Group) bool { return len(p.portRulesIn(node)) > 0 }

// admitsByPort is true of a group that a Service names, since anything else may have that group too. A live load
// balancer whose group is admitted on all ports stays so.
func (p *Planner) admitsByPort() bool {
	if p.own != nil || p.admitted.id == p.config.ClassicGroup {
		return false
	}
	if slices.ContainsFunc(p.Snapshot.Groups, p.hasPortRules) || !p.Live.HasGroup(p.admitted.id) {
		return true
	}
	if p.TakenOver {
		return false
	}
	return !slices.ContainsFunc(p.Snapshot.Groups, func(node *securitygroups.Group) bool {
		return node.ID != p.admitted.id && p.admitsAll(node)
	})
}

// planPortRules lets the Nodes admit a classic load balancer's named group, port by port.
func (p *Planner) planPortRules(nodePorts []int32) {
	rulesFor := func(ports []int32) securitygroups.Rules {
		rules := securitygroups.Rules{}
		for _, port := range ports {
			rules[securitygroups.PortRule("tcp", port, p.admitted.id)] = p.portRuleDescription()
		}
		return rules
	}
	want := rulesFor(nodePorts)
	rules := nodeRules{want: want, keep: want}
	if p.Live.HasGroup(p.admitted.id) {
		rules.live = rulesFor(p.Live.ClassicNodePorts())
	}
	p.planRules(rules, p.hasPortRules)
}

// nodeRules are the rules, by port, that each node group has for one load balancer.
type nodeRules struct {
	// want are added where they are missing. keep includes them, and may stay where it is found.
	want, keep securitygroups.Rules
	// live admit the load balancer as it is. A group without rules gets these too for now, because its Nodes become
	// targets even if the load balancer cannot be changed.
	live securitygroups.Rules
}

func (p *Planner) planRules(rules nodeRules, hasRules func(*securitygroups.Group) bool) {
	p.keep = map[string]securitygroups.Rules{}
	nodes := p.nodeGroups(hasRules)
	isShut := func(port cloud.Port) bool { return !p.someOpen(nodes, rules.want, port) }
	for _, node := range nodes {
		p.keep[node.ID] = rules.keep
		if !hasRules(node) {
			p.temporary[node.ID] = rules.live.Without(rules.keep).Without(node.Rules)
		}
		p.planDescriptions(node, rules.want)
		missing := lo.Assign(rules.want, p.temporary[node.ID]).Where(func(rule securitygroups.Rule, _ string) bool {
			return !p.Writer.Groups.HasRule(node, rule)
		})
		if len(missing) == 0 {
			continue
		}
		authorize := func(ctx context.Context) error { return p.Writer.Groups.Authorize(ctx, node.ID, missing) }
		change := p.Add(cloud.Create, "rules in node security group "+node.ID, "", missing.String(), authorize)
		p.BlockedUntil(change, isShut, "node security group "+node.ID+" has no rule for its targets' port")
	}
}

// someOpen reports whether a node group already has the wanted rules that the port needs.
func (p *Planner) someOpen(nodes securitygroups.Groups, want securitygroups.Rules, port cloud.Port) bool {
	for _, node := range nodes {
		missing := want.Without(node.Rules)
		if len(missing) == 0 || !p.Want.Pods && opens(want.Without(missing), port.Protocol, port.NodePort) {
			return true
		}
	}
	return false
}

// planDescriptions takes over the wanted rules that the AWS Load Balancer Controller made. It revokes a rule with its
// description once it has no use for it.
func (p *Planner) planDescriptions(node *securitygroups.Group, want securitygroups.Rules) {
	borrowed := want.Where(func(rule securitygroups.Rule, _ string) bool {
		return node.Rules[rule] == securitygroups.LBCDescription
	})
	if len(borrowed) == 0 || p.Snapshot.LBCStack == nil {
		return
	}
	subject := "descriptions of rules in node security group " + node.ID
	p.Add(cloud.Update, subject, "", borrowed.String(), func(ctx context.Context) error {
		return p.Writer.Groups.Redescribe(ctx, node.ID, borrowed)
	})
}
