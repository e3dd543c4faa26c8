package digitalocean

import (
	"slices"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// opener works out which ports of the Nodes one Service needs open.
type opener struct {
	spec cloud.Spec
	// live are the firewall's rules as they are.
	live ruleList
	// inherited are the same rules if DigitalOcean's controller created the firewall. A setting
	// that it ignored may keep one of those, and never opens a new one.
	inherited ruleList

	openings []opening
	warnings []cloud.Warning
}

// inbound is what the Services need of the firewall.
type inbound struct {
	rules    []godo.InboundRule
	warnings []cloud.Warning
	// shutOut are the Services for which the live firewall lacks one of those rules.
	shutOut []cloud.UID
}

// planInbound takes a live firewall that may be nil.
func planInbound(a account, live *godo.Firewall, services []cloud.Spec) inbound {
	var rules, inherited ruleList
	if live != nil {
		rules = live.InboundRules
		if firewallOrigin(*live, a.tags[live.ID]) == taken {
			inherited = rules
		}
	}
	var openings []opening
	var warnings []cloud.Warning
	for _, spec := range services {
		o := opener{spec: spec, live: rules, inherited: inherited}
		o.openService(a)
		openings = append(openings, o.openings...)
		warnings = append(warnings, o.warnings...)
	}

	fitted, leftOut := fit(openings, rules)
	for _, spec := range services {
		ports := leftOut[spec.Service.UID]
		if len(ports) == 0 {
			continue
		}
		warning := cloud.Warnf(cloud.PortNotServed,
			"the node firewall does not open %s, because it is full: DigitalOcean's limit is %d rules; "+
				"use adjacent port numbers, which can share a rule, or a %s load balancer, which needs none",
			cloud.Summarize(ports), maxFirewallRules, proxy)
		warning.Service = spec.Service.UID
		warnings = append(warnings, warning)
	}
	wanted := inbound{rules: fitted.rules(), warnings: warnings}
	for _, o := range openings {
		if !covers(rules.sources(o.port), o.sources) && covers(ruleList(wanted.rules).sources(o.port), o.sources) {
			wanted.shutOut = append(wanted.shutOut, o.service)
		}
	}
	return wanted
}

func (o *opener) openService(a account) {
	if o.spec.NodePortOnly {
		o.openNodePorts()
		return
	}
	if o.spec.OtherClass {
		o.keepInherited()
		return
	}
	serving := a.serving(o.spec)
	if len(serving) == 0 && a.awaitsPassThrough(o.spec) {
		o.warn(cloud.Warnf(cloud.PortNotServed,
			"the node firewall does not open the Service's ports, because its load balancer cannot be read yet"))
	}
	for _, lb := range serving {
		// Only a public pass-through hands the Nodes packets from the internet.
		if lb.kind() == passThrough && lb.Network != internal {
			o.openLoadBalancer(lb)
		}
	}
}

// serving returns the load balancers that carry the Service's traffic. One that is
// disowned, or not yet claimed, does so too. A Service that was refused has none.
func (a account) serving(spec cloud.Spec) []*loadBalancer {
	var own, published []*loadBalancer
	ownServes := false
	for _, lb := range a.relatedTo(spec) {
		behindHostname := lb.available() && slices.Contains(spec.Published, hostnameOf(spec))
		switch {
		case lb.belongsTo(spec):
			own = append(own, lb)
			ownServes = ownServes || len(spec.Published) == 0 || lb.serves(spec)
		case lb.publishedIn(spec) || behindHostname:
			published = append(published, lb)
		}
	}
	if ownServes {
		return own
	}
	return append(own, published...)
}

// awaitsPassThrough reports whether the Service has the address of a load balancer that
// needs open ports, and that the API does not show. That happens just after a create.
func (a account) awaitsPassThrough(spec cloud.Spec) bool {
	unread := func(id string) bool { return id != "" && !a.has(id) }
	if len(spec.Published) == 0 || !slices.ContainsFunc(a.idsFor(spec), unread) {
		return false
	}
	b := newBuilder(spec, nil)
	return keyType.Or(b.values, "") != proxy && b.askedNetwork() != internal && keyFirewallManaged.Or(b.values, true)
}

func (o *opener) open(port nodePort, sources godo.Sources) {
	o.openings = append(o.openings, opening{service: o.spec.Service.UID, port: port, sources: sources})
}

func (o *opener) openToEveryone(port nodePort) { o.open(port, godo.Sources{Addresses: anywhere()}) }

func (o *opener) warn(warning cloud.Warning) {
	warning.Service = o.spec.Service.UID
	o.warnings = append(o.warnings, warning)
}

// managed reads a bad value as true, as DigitalOcean's controller does.
func (o *opener) managed() bool {
	values := annotation.NewReader(o.spec.Annotations)
	managed := keyFirewallManaged.Or(values, true)
	if err := values.Err(); err != nil {
		o.warn(cloud.Warnf(cloud.InvalidSetting, "%v (until then the firewall opens the Service's ports)", err))
	}
	return managed
}

func (o *opener) openNodePorts() {
	if !o.managed() {
		return
	}
	for _, port := range o.spec.Ports {
		protocol, supported := transport(port)
		if !supported {
			o.warn(cloud.Warnf(cloud.Unsupported,
				"port %d is %s, which a DigitalOcean firewall cannot open", port.Port, port.Protocol))
		} else if port.NodePort != 0 {
			o.openToEveryone(nodePort{protocol, int(port.NodePort)})
		}
	}
}

// servicePorts are where a pass-through load balancer delivers the Service's traffic.
func servicePorts(spec cloud.Spec) []nodePort {
	var ports []nodePort
	for _, port := range spec.Ports {
		if protocol, supported := transport(port); supported {
			ports = append(ports, nodePort{protocol, int(port.Port)})
		}
	}
	return ports
}

// keepInherited leaves open what DigitalOcean's controller opened to everyone for a
// Service that a third controller serves, since its traffic may depend on that.
func (o *opener) keepInherited() {
	if o.spec.Upgrade {
		return
	}
	var kept []string
	for _, port := range append([]nodePort{{tcp, kubeProxyPort(o.spec)}}, servicePorts(o.spec)...) {
		if isEveryone(o.inherited.sources(port)) {
			o.openToEveryone(port)
			kept = append(kept, port.String())
		}
	}
	if len(kept) > 0 {
		o.warn(needsUpgrade(
			"the node firewall opens %s to everyone for Service %s, "+
				"because DigitalOcean's controller ignored its loadBalancerClass",
			cloud.Summarize(kept), o.spec.Service))
	}
}

// openLoadBalancer opens what the Service asks for, and keeps open what the load balancer
// uses until it has changed.
func (o *opener) openLoadBalancer(lb *loadBalancer) {
	spec := o.spec
	spec.TakenOver = lb.origin() == taken && !spec.Upgrade
	p := passThroughOpener{opener: o, lb: lb, want: nextSettings(spec, lb), isManaged: o.managed()}
	if spec.TakenOver {
		p.takenOver = o.inherited
	}
	p.openHealthChecks()
	p.openTraffic()
	if len(p.kept) > 0 {
		o.warn(needsUpgrade(
			"for Service %s the node firewall opens %s, "+
				"because DigitalOcean's controller ignored source ranges, %s and %s there",
			spec.Service, cloud.Summarize(p.kept), keyFirewallManaged, keyOverrideCheck))
	}
}

// nextSettings returns what the load balancer will have after its next sync. While the
// Service has a mistake, it keeps its settings.
func nextSettings(spec cloud.Spec, lb *loadBalancer) godo.LoadBalancerRequest {
	b := newBuilder(spec, lb)
	b.build(environment{})
	b.checkHostPorts()
	if b.isOutgoing() {
		return b.outgoingRequest()
	}
	if b.blocked() || spec.RemoveOnly {
		return lb.request()
	}
	if spec.Refused {
		// The firewall can still keep out the clients that the Service no longer admits.
		kept := lb.request()
		kept.Firewall = b.narrowedAccess(*kept.Firewall)
		return kept
	}
	return b.want
}

// passThroughOpener opens the ports of one public pass-through load balancer.
type passThroughOpener struct {
	*opener
	lb        *loadBalancer
	want      godo.LoadBalancerRequest
	isManaged bool
	// takenOver are the inherited rules, if the load balancer was taken over too.
	takenOver ruleList
	// kept describes those of them that stay although the Service does not ask for them.
	kept []string
}

func (p *passThroughOpener) openHealthChecks() {
	fromLoadBalancer := godo.Sources{LoadBalancerUIDs: []string{p.lb.ID}}
	checked := lo.Uniq(lo.Compact([]int{lo.FromPtr(p.lb.HealthCheck).Port, lo.FromPtr(p.want.HealthCheck).Port}))

	// DigitalOcean's controller opened kube-proxy's port, whichever port was checked.
	kubeProxy := nodePort{tcp, kubeProxyPort(p.spec)}
	admitted := p.takenOver.sources(kubeProxy)
	if slices.Contains(admitted.LoadBalancerUIDs, p.lb.ID) || isEveryone(admitted) {
		p.open(kubeProxy, fromLoadBalancer)
		if !p.isManaged || !slices.Contains(checked, kubeProxy.number) {
			p.kept = append(p.kept, kubeProxy.String()+" for health checks")
		}
	}
	if !p.isManaged {
		return
	}
	for _, number := range checked {
		p.open(nodePort{tcp, number}, fromLoadBalancer)
	}
}

func (p *passThroughOpener) openTraffic() {
	clients := godo.Sources{Addresses: anywhere()}
	if len(p.want.Firewall.Allow) > 0 {
		clients.Addresses = allowedRanges(p.want)
	}
	ports := slices.DeleteFunc(servicePorts(p.spec), p.staysUnused)
	for _, rule := range p.lb.ForwardingRules {
		// A forwarding rule that someone added by hand opens nothing new.
		port := nodePort{rule.TargetProtocol, rule.TargetPort}
		if covers(p.live.sources(port), clients) {
			ports = append(ports, port)
		}
	}
	for _, port := range lo.Uniq(ports) {
		p.openPort(port, clients)
	}
}

// staysUnused reports whether the load balancer does not forward to the port, and is not about to.
func (p *passThroughOpener) staysUnused(port nodePort) bool {
	if hostPortUse(p.spec, int32(port.number)) != "" {
		// keepHostPort says why that one stays shut.
		return false
	}
	forwards := func(rule godo.ForwardingRule) bool { return port == nodePort{rule.TargetProtocol, rule.TargetPort} }
	return !slices.ContainsFunc(slices.Concat(p.lb.ForwardingRules, p.want.ForwardingRules), forwards)
}

func (p *passThroughOpener) openPort(port nodePort, clients godo.Sources) {
	if isEveryone(p.takenOver.sources(port)) {
		p.openToEveryone(port)
		if !p.isManaged || !slices.Equal(clients.Addresses, anywhere()) {
			p.kept = append(p.kept, port.String()+" to everyone")
		}
		return
	}
	if !p.isManaged || len(clients.Addresses) == 0 {
		return
	}
	if hostPortUse(p.spec, int32(port.number)) != "" {
		p.keepHostPort(p.lb, port, clients)
		return
	}
	p.open(port, clients)
}
