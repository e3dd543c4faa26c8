package digitalocean

import (
	"slices"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// openLoadBalancer admits health checks ahead of the load balancer's change, and clients only after
// it. So an edit that is refused, for whatever reason, opens nothing to them.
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

// nextSettings returns what the load balancer will have after its next sync, but admits no client
// that it keeps out now. While the Service has a mistake, it keeps its settings.
func nextSettings(spec cloud.Spec, lb *loadBalancer) godo.LoadBalancerRequest {
	b := newBuilder(spec, lb)
	b.build(environment{})
	b.checkHostPorts()
	if b.isOutgoing() {
		return b.outgoingRequest()
	}
	live := lb.request()
	if b.blocked() || spec.RemoveOnly {
		return live
	}
	next := b.want
	next.Firewall = b.narrowedAccess(*live.Firewall)
	return next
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
	ports, unused := lo.FilterReject(servicePorts(p.spec), func(port nodePort, _ int) bool {
		// keepHostPort says why one of the Nodes' own ports stays shut.
		return forwards(p.lb.ForwardingRules, port) || hostPortUse(p.spec, int32(port.number)) != ""
	})
	p.awaitForwarding(unused)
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

// awaitForwarding names the ports that are shut only because the load balancer does not have them yet.
func (p *passThroughOpener) awaitForwarding(unused []nodePort) {
	var coming []string
	for _, port := range unused {
		if forwards(p.want.ForwardingRules, port) {
			coming = append(coming, port.String())
		}
	}
	if p.isManaged && len(coming) > 0 {
		p.warn(cloud.Warnf(cloud.Provisioning, "the node firewall opens %s once the load balancer of Service %s sends to it",
			cloud.Summarize(coming), p.spec.Service))
	}
}

func forwards(rules []godo.ForwardingRule, port nodePort) bool {
	return slices.ContainsFunc(rules, func(rule godo.ForwardingRule) bool {
		return port == nodePort{rule.TargetProtocol, rule.TargetPort}
	})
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
