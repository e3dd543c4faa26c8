package digitalocean

import (
	"slices"

	"github.com/digitalocean/godo"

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
