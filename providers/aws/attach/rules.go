package attach

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// fromLBC ends the description of a rule that was the AWS Load Balancer Controller's, and may have to go back.
// Descriptions are stored in users' accounts: every later release must read them.
const fromLBC = ",lbc"

func describeRule(grant cloud.Grant) string { return securitygroups.AttachPrefix + string(grant) }

// redescribe gives a rule that has the description to the grant.
func redescribe(description string, grant cloud.Grant) string {
	if description == securitygroups.LBCDescription || strings.HasSuffix(description, fromLBC) {
		return describeRule(grant) + fromLBC
	}
	return describeRule(grant)
}

// holderOf returns the grant in a rule's description, or "" if it is not an attached Service's.
func holderOf(description string) cloud.Grant {
	grant, isAttached := strings.CutPrefix(description, securitygroups.AttachPrefix)
	if !isAttached {
		return ""
	}
	return cloud.Grant(strings.TrimSuffix(grant, fromLBC))
}

func rulesOf(node *securitygroups.Group, grant cloud.Grant) securitygroups.Rules {
	return node.Rules.Where(func(_ securitygroups.Rule, text string) bool { return holderOf(text) == grant })
}

// path is the way from a load balancer to a group's targets.
type path struct {
	group *model.TargetGroup
	// Traffic and health checks come from these sources. With security groups, any one of them is enough.
	clients, checkers []string
	byGroup           bool
	// open means that traffic comes from the clients' own addresses, and no security group filters those.
	open bool
}

// pathTo works out where the group's targets see its load balancer's traffic come from.
func (c *Client) pathTo(
	ctx context.Context, lb *snapshot.LoadBalancer, group *model.TargetGroup, maxAge time.Duration,
) (path, error) {
	if len(lb.Groups) > 0 {
		groups := slices.Sorted(slices.Values(lb.Groups))
		return path{group: group, clients: groups, checkers: groups, byGroup: true}, nil
	}
	all, err := c.subnets.List(ctx, max(maxAge, subnetAge), lb.Subnets...)
	if err != nil {
		return path{}, err
	}
	way := path{group: group}
	for _, subnet := range all.ByIDs(lb.Subnets) {
		for _, cidr := range subnet.CIDRs {
			if cloud.FamilyOf(cidr.Addr()) == group.Family {
				way.checkers = append(way.checkers, cidr.String())
			}
		}
	}
	way.clients = way.checkers
	attributes, err := c.attributesOf(ctx, group, maxAge)
	if err != nil || attributes[model.AttributeClientIP] != "true" && !model.CarriesUDP(group.Protocol) {
		return way, err
	}
	way.open = true
	way.clients = []string{everyone[group.Family]}
	if lb.Internal {
		// A Node may have a public address, so a rule for everyone would make the Service public.
		way.clients, err = c.rangesOf(ctx, group)
	}
	return way, err
}

// rangesOf returns those of the group's VPC, in its family.
func (c *Client) rangesOf(ctx context.Context, group *model.TargetGroup) ([]string, error) {
	out, err := c.writer.API.EC2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{group.VPC}})
	if err != nil {
		return nil, err
	}
	var ranges []string
	for _, vpc := range out.Vpcs {
		for _, cidr := range access.RangesOfVPC(vpc) {
			if cloud.FamilyOf(cidr.Addr()) == group.Family {
				ranges = append(ranges, cidr.String())
			}
		}
	}
	if len(ranges) == 0 {
		return nil, cloud.Errorf(cloud.Pending, "AWS shows no %s range of VPC %s", group.Family, group.VPC)
	}
	return ranges, nil
}

var everyone = map[cloud.Family]string{cloud.IPv4: "0.0.0.0/0", cloud.IPv6: "::/0"}

// rules returns every rule that lets the load balancer reach and check a target on the port.
func (p path) rules(port int32) []securitygroups.Rule {
	var rules []securitygroups.Rule
	protocols := model.RuleProtocols(p.group.Protocol)
	for _, source := range p.clients {
		for _, protocol := range protocols {
			rules = append(rules, securitygroups.PortRule(protocol, port, source))
		}
	}
	checkPort := p.group.Check.PortOn(port)
	if checkPort == port && slices.Contains(protocols, "tcp") {
		// The rules for the traffic admit the checks too.
		return rules
	}
	for _, source := range p.checkers {
		rules = append(rules, securitygroups.PortRule("tcp", checkPort, source))
	}
	return rules
}

// needed leaves out the rules for a load balancer's further security groups. It prefers one that the node group has.
func (p path) needed(port int32, node *securitygroups.Group) []securitygroups.Rule {
	rules := p.rules(port)
	if !p.byGroup {
		return rules
	}
	source := p.clients[0]
	if at := slices.IndexFunc(rules, node.Rules.Has); at >= 0 {
		source = rules[at].Source
	}
	return slices.DeleteFunc(rules, func(rule securitygroups.Rule) bool { return rule.Source != source })
}

// rulePlanner plans one Service's node rules.
type rulePlanner struct {
	Finder
	spec    cloud.Spec
	request cloud.NodeRules
	plan    *cloud.Plan
	// want are the rules to have, and keep those that may stay, by node group.
	want, keep map[string]sets.Set[securitygroups.Rule]
}

// PlanNodeRules implements cloud.GroupFinder.
func (f Finder) PlanNodeRules(ctx context.Context, spec cloud.Spec, request cloud.NodeRules) (*cloud.Plan, error) {
	p := &rulePlanner{
		Finder:  f,
		spec:    spec,
		request: request,
		plan:    &cloud.Plan{},
		want:    map[string]sets.Set[securitygroups.Rule]{},
		keep:    map[string]sets.Set[securitygroups.Rule]{},
	}
	if f.client.config.DisableNodeRules || !model.WantsNodeRules(spec) {
		return p.plan, nil
	}
	if len(request.Uses) > 0 {
		if err := f.snapshot.LookUpGroups(ctx, groupsOn(spec.AllTargets())); err != nil {
			return nil, err
		}
	}
	for _, use := range request.Uses {
		if err := p.addUse(ctx, use); err != nil {
			return nil, api.NotYetVisible(err)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(p.want)) {
		p.planAdditions(f.snapshot.Groups.ByID(id))
	}
	if !request.AddOnly {
		for _, node := range f.snapshot.Groups {
			p.planRemovals(node)
		}
	}
	return p.plan, nil
}

func groupsOn(targets iter.Seq[cloud.Target]) []string {
	ids := sets.New[string]()
	for target := range targets {
		if nic, found := target.Instance.InterfaceWith(target.Address); found {
			ids.Insert(nic.SecurityGroups...)
		} else if len(target.Instance.Interfaces) > 0 {
			ids.Insert(target.Instance.Interfaces[0].SecurityGroups...)
		}
	}
	return sets.List(ids)
}

func (p *rulePlanner) addUse(ctx context.Context, use cloud.GroupUse) error {
	group := p.snapshot.TargetGroup(string(use.Group))
	way, err := p.client.pathTo(ctx, balancerOf(p.snapshot, group), group, p.spec.MaxAge)
	if err != nil {
		return err
	}
	for _, node := range p.nodeGroups(use) {
		if p.want[node.ID] == nil {
			p.want[node.ID] = sets.New[securitygroups.Rule]()
			p.keep[node.ID] = sets.New[securitygroups.Rule]()
		}
		for _, port := range use.Ports {
			p.keep[node.ID].Insert(way.rules(port)...)
			if use.Pods && way.open && !p.mayOpen(node, way, port) {
				continue
			}
			p.want[node.ID].Insert(way.needed(port, node)...)
		}
	}
	return nil
}

// nodeGroups returns the security groups in front of the targets. The Nodes count even if only pods
// are targets, so that the next pod seldom waits for a rule.
func (p *rulePlanner) nodeGroups(use cloud.GroupUse) securitygroups.Groups {
	targets := func(yield func(cloud.Target) bool) {
		for target := range p.spec.AllTargets() {
			if (use.Pods || target.Pod == nil) && !yield(target) {
				return
			}
		}
	}
	hasRule := func(node *securitygroups.Group) bool { return len(rulesOf(node, p.spec.Grant())) > 0 }
	chosen, unclear := p.client.config.Choose(p.snapshot.Groups, p.spec.Cluster.ID, targets, hasRule)
	if len(unclear) > 0 {
		p.plan.Warnings = append(p.plan.Warnings, p.client.config.Unclear(unclear, p.spec.Cluster.ID))
	}
	return chosen
}

// mayOpen reports whether a pods' port may be opened to everyone. A rule names a port and not a pod,
// so it also opens that port of the Nodes, and of other Services' pods.
func (p *rulePlanner) mayOpen(node *securitygroups.Group, way path, port int32) bool {
	conflict := p.spec.HostPortUse(port)
	for rule, description := range node.Rules {
		narrower := rule.From == port && rule.Source != everyone[way.group.Family]
		if narrower && strings.HasPrefix(description, securitygroups.ClientPrefix) {
			conflict = "the pods of a load balancer that admits fewer clients"
		}
	}
	if conflict == "" {
		return true
	}
	p.plan.Problems = append(p.plan.Problems, cloud.Problemf(cloud.Blocking, cloud.Unsupported,
		"the load balancer of target group %s has no security group and keeps client IPs, so a rule for the pods' "+
			"port %d would also open %s to everyone; use another targetPort", way.group.Name, port, conflict))
	return false
}

// planAdditions adds the rules that the node group lacks, and takes over those that their makers may revoke.
func (p *rulePlanner) planAdditions(node *securitygroups.Group) {
	groups := p.client.writer.Groups
	own := describeRule(p.spec.Grant())
	missing := securitygroups.Rules{}
	taken := securitygroups.Rules{}
	for rule := range p.want[node.ID] {
		switch description := node.Rules[rule]; {
		case !groups.HasRule(node, rule):
			missing[rule] = own
		case mayBeRevoked(description):
			taken[rule] = redescribe(description, p.spec.Grant())
		case holderOf(description) != p.spec.Grant() && p.spec.MaxAge == 0:
			p.client.borrowed.Set(rule.ID(node.ID), p.spec.Grant())
		}
	}
	subject := "rules in node security group " + node.ID
	if len(missing) > 0 {
		p.add(cloud.Change{Action: cloud.Create, Subject: subject, New: missing.String()},
			func(ctx context.Context) error { return groups.Authorize(ctx, node.ID, missing) })
	}
	if len(taken) > 0 {
		p.add(cloud.Change{Action: cloud.Update, Subject: "descriptions of " + subject, New: taken.String()},
			func(ctx context.Context) error { return groups.Redescribe(ctx, node.ID, taken) })
	}
}

// mayBeRevoked reports whether the rule's maker would revoke it without a look at attached Services.
func mayBeRevoked(description string) bool {
	return description == securitygroups.LBCDescription ||
		strings.HasPrefix(description, securitygroups.ClientPrefix) ||
		strings.HasPrefix(description, securitygroups.HealthPrefix)
}

func (p *rulePlanner) planRemovals(node *securitygroups.Group) {
	grant := p.spec.Grant()
	stale := rulesOf(node, grant).Where(func(rule securitygroups.Rule, _ string) bool {
		return !p.keep[node.ID].Has(rule) && p.client.writer.Groups.HasRule(node, rule)
	})
	if len(stale) == 0 {
		return
	}
	change := cloud.Change{Action: cloud.Delete, Subject: "rules in node security group " + node.ID, Old: stale.String()}
	p.add(change, func(ctx context.Context) error { return p.client.giveUp(ctx, grant, node.ID, stale.Sorted()) })
}

// add appends a change. A write can succeed though it seems to fail, so it drops the shared listing either way.
func (p *rulePlanner) add(change cloud.Change, apply func(context.Context) error) {
	change.Apply = func(ctx context.Context) error {
		defer p.client.writer.Groups.Invalidate()
		return api.NotYetVisible(apply(ctx))
	}
	p.plan.Add(change)
}
