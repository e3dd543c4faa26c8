package digitalocean

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// This file is the provider's share of a replacement. A load balancer's generation is in its initial name, which it
// keeps until the replacement has ended.

var _ cloud.ReplacementPlanner = (*found)(nil)

// PlanOutgoing implements cloud.ReplacementPlanner.
func (f *found) PlanOutgoing(_ context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	state := f.live[existing.ID]
	lb := state.lb
	p := &planner{found: f, builder: newBuilder(spec, lb), plan: &cloud.Plan{}, state: state}
	p.build(environment{})
	p.want = p.outgoingRequest()

	old, updated := compareLoadBalancers(lb.request(), p.want)
	if updated != "" && lb.Status == statusActive {
		p.plan.Add(cloud.Change{
			Action: cloud.Update, Subject: "load balancer " + lb.Name, Old: old, New: updated,
			Apply: func(ctx context.Context) error { return p.update(ctx, lb) },
		})
	}
	p.plan.Handling = handlingOf(p.want)
	p.plan.Outcome = func() cloud.Outcome {
		return cloud.Outcome{
			LoadBalancer: existing.ID,
			Ingress:      p.outgoingIngress(),
			NeedsStatus:  !p.isProxy(),
			Ports:        state.lb.portStates(spec),
			Pools:        f.pools(spec, state),
		}
	}
	return p.plan, nil
}

// outgoingRequest restates the live load balancer, with the Service's node ports and no client that the Service keeps
// out. It goes after build.
func (b *builder) outgoingRequest() godo.LoadBalancerRequest {
	request := b.live.request()
	if b.spec.RemoveOnly {
		return request
	}
	request.Firewall = b.narrowedAccess(*request.Firewall)
	if b.spec.NarrowOnly {
		return request
	}

	var rules []godo.ForwardingRule
	for _, rule := range request.ForwardingRules {
		i := slices.IndexFunc(b.spec.Ports, func(port cloud.Port) bool {
			return int(port.Port) == rule.EntryPort && (port.Protocol == cloud.UDP) == (rule.TargetProtocol == udp)
		})
		if i < 0 && rule.EntryProtocol != http3 {
			continue
		}
		if i >= 0 && b.isProxy() {
			rule.TargetPort = cmp.Or(int(b.spec.Ports[i].NodePort), rule.TargetPort)
		}
		rules = append(rules, rule)
	}
	// DigitalOcean takes no load balancer without a rule.
	if len(rules) > 0 {
		request.ForwardingRules = rules
	}

	found := lo.FromPtr(request.HealthCheck).Port
	wanted := b.want.HealthCheck
	if wanted.Port != 0 && b.spec.CheckMustMove(int32(found), int32(wanted.Port)) {
		request.HealthCheck = wanted
	}
	return request
}

func (b *builder) narrowedAccess(found godo.LBFirewall) *godo.LBFirewall {
	wanted := b.want.Firewall
	narrowed := godo.LBFirewall{Allow: found.Allow, Deny: canonicalRules(slices.Concat(found.Deny, wanted.Deny))}
	switch {
	case len(wanted.Allow) == 0:
	case len(found.Allow) == 0:
		narrowed.Allow = wanted.Allow
	default:
		narrowed.Allow = spellRules(cloud.Narrow(prefixesOf(found.Allow), prefixesOf(wanted.Allow)))
	}
	return &narrowed
}

// outgoingIngress keeps a host name that the status has, whatever the annotation now says.
func (p *planner) outgoingIngress() []cloud.Ingress {
	var ingress []cloud.Ingress
	for _, address := range p.spec.Published {
		if _, err := netip.ParseAddr(address); err != nil {
			ingress = append(ingress, cloud.Ingress{Hostname: address})
		}
	}
	lb := p.state.lb
	if len(ingress) > 0 && p.isProxy() {
		return ingress
	}
	return append(ingress, p.ipsOf(lb)...)
}

func handlingOf(request godo.LoadBalancerRequest) map[int32]cloud.Handling {
	handling := map[int32]cloud.Handling{}
	for _, rule := range request.ForwardingRules {
		port := handling[int32(rule.EntryPort)]
		if rule.EntryProtocol != tcp && rule.EntryProtocol != udp && !rule.TlsPassthrough {
			port.HTTP = true
		}
		if request.EnableProxyProtocol {
			port.ProxyVersion = 1
		}
		handling[int32(rule.EntryPort)] = port
	}
	return handling
}

// checkReplacement is for a load balancer that is planned beside another of the same Service. It goes after build.
func (p *planner) checkReplacement(ctx context.Context) error {
	p.plan.Handling = handlingOf(p.want)
	live := p.builder.live
	if live == nil {
		return p.checkOverlap(p.found.live[p.spec.Replaces].lb)
	}
	if isInitialName(live.Name, p.spec.Cluster.ID, p.spec.Service.UID) {
		p.want.Name = live.Name
	}
	if p.served() && live.publishedIn(p.spec) {
		return nil
	}
	return p.checkFirewall(ctx)
}

// checkOverlap refuses what only one of the two load balancers can have.
func (p *planner) checkOverlap(old *loadBalancer) error {
	switch {
	case hostnameOf(p.spec) != "":
		return cloud.BothWouldNeed("the host name "+hostnameOf(p.spec), keyHostname)
	case p.want.IP != "" && p.want.IP == old.IP:
		return cloud.BothWouldNeed("the address "+old.IP, keyIP)
	case chosenName(p.spec) == old.Name:
		return cloud.BothWouldNeed("the name "+old.Name, keyName)
	}
	return nil
}

// checkFirewall blocks the ports of a pass-through until the node firewall admits it. DigitalOcean reports no
// health, so nothing else would keep it from being published too soon.
func (p *planner) checkFirewall(ctx context.Context) error {
	needsRules := p.ManagesFirewall() && !p.isProxy() && p.want.Network != internal
	if !needsRules || !keyFirewallManaged.Or(p.values, true) {
		return nil
	}
	firewall, err := p.readFirewall(ctx, p.spec.Cluster, p.spec.MaxAge)
	if err != nil || firewall.live == nil {
		return err
	}
	rules := ruleList(firewall.live.InboundRules)
	checker := godo.Sources{LoadBalancerUIDs: []string{p.state.lb.ID}}
	isShut := func(port nodePort) bool { return countSources(rules.sources(port)) == 0 }
	checkPort := nodePort{tcp, p.want.HealthCheck.Port}
	if !covers(rules.sources(checkPort), checker) || slices.ContainsFunc(servicePorts(p.spec), isShut) {
		p.blocker = "the node firewall does not admit the load balancer yet"
	}
	return nil
}

// isOutgoing reports whether the Service's settings are meant for another load balancer. It goes after build.
func (b *builder) isOutgoing() bool {
	if !b.spec.MayReplace && len(b.live.records) == 0 {
		return false
	}
	needsReplacement := func(warning cloud.Warning) bool { return warning.Reason == cloud.NeedsReplacement }
	return slices.ContainsFunc(b.warnings, needsReplacement) ||
		slices.ContainsFunc(b.problems, func(problem cloud.Problem) bool { return needsReplacement(problem.Warning) })
}

// namesPartner reports whether the ID annotation names the Service's other load balancer, and should follow the status.
func (p *planner) namesPartner(id string) bool {
	partner := p.found.live[cloud.ResourceID(id)]
	if !p.spec.Paired || partner == nil || !partner.lb.belongsTo(p.spec) {
		return false
	}
	// A pass-through stays in the status while it is replaced, but behind the other.
	both := slices.Concat(p.state.lb.addresses(), partner.lb.addresses())
	first, _ := lo.Find(p.spec.Published, func(address string) bool { return slices.Contains(both, address) })
	return !slices.Contains(p.state.lb.addresses(), first)
}

// record reads the tags. A crash can leave two, and then the one that ends the overlap later counts.
func (r resourceTags) record() *cloud.ReplacementRecord {
	var latest *cloud.ReplacementRecord
	for _, tag := range r.records {
		record := cloud.ParseReplacementRecord(tag.record)
		if latest == nil || endsLater(*record, *latest) {
			latest = record
		}
	}
	return latest
}

func endsLater(a, b cloud.ReplacementRecord) bool {
	if a.Since.IsZero() != b.Since.IsZero() {
		return a.Since.IsZero()
	}
	return a.Since.Add(a.Overlap).After(b.Since.Add(b.Overlap))
}

// PlanRecord implements cloud.ReplacementPlanner. A tag cannot be changed, so it creates one and deletes the others.
func (f *found) PlanRecord(spec cloud.Spec, existing cloud.Candidate, record *cloud.ReplacementRecord) []cloud.Change {
	outdated := f.account.tags[string(existing.ID)].records
	if record == nil {
		return f.tags.planDelete(outdated)
	}
	tag := ownerTag{
		kind:     recordTag,
		resource: string(existing.ID),
		record:   record.String(),
		cluster:  spec.Cluster,
		service:  cloud.Service{UID: spec.Service.UID},
	}
	outdated = slices.DeleteFunc(slices.Clone(outdated), func(old ownerTag) bool { return old.String() == tag.String() })
	create := f.tags.planCreate("replacement record of load balancer "+existing.Name, tag)
	return append([]cloud.Change{create}, f.tags.planDelete(outdated)...)
}
