package digitalocean

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

const (
	replaceAfter = 5 * time.Second
	erroredPoll  = time.Minute
)

func (p *planner) outcome() cloud.Outcome {
	if p.state == nil {
		// It has not been created yet, or an errored one has just been deleted.
		return cloud.Outcome{Pending: replaceAfter, Ports: new(loadBalancer).portStates(p.spec)}
	}
	lb := p.state.lb
	outcome := cloud.Outcome{
		LoadBalancer: cloud.ResourceID(lb.ID),
		Annotations:  p.writeBack(),
		Ports:        lb.portStates(p.spec),
		Pools:        p.pools(p.spec, p.state),
	}
	for i := range outcome.Ports {
		outcome.Ports[i].Blocked = cmp.Or(outcome.Ports[i].Blocked, p.blocker)
	}
	ready := lb.Status == statusActive && lb.IP != "" && (p.served() || p.hasAccessRules())
	// An address stays in the status through trouble: clients still use it.
	if ready || p.served() {
		outcome.Ingress = p.ingress()
	}
	if lb.Status == statusErrored && p.builder.live != nil {
		outcome.Pending = erroredPoll
	} else if !ready || p.unfinished {
		outcome.Pending = p.loadBalancers.starting.next(lb.LoadBalancer)
	}
	return outcome
}

func (lb *loadBalancer) portStates(spec cloud.Spec) []cloud.PortState {
	blocked := lb.describeStaleCheck(spec)
	var states []cloud.PortState
	for _, port := range spec.Ports {
		listening := lb.Status == statusActive && lb.forwards(port)
		states = append(states, cloud.PortState{Port: port, Listening: listening, Blocked: blocked})
	}
	return states
}

// describeStaleCheck returns "" unless the health check goes to a node port that nothing answers.
func (lb *loadBalancer) describeStaleCheck(spec cloud.Spec) string {
	checked := lo.FromPtr(lb.HealthCheck).Port
	answers := func(port cloud.Port) bool { return int(port.NodePort) == checked }
	if checked < firstNodePort || checked == kubeProxyPort(spec) || slices.ContainsFunc(spec.Ports, answers) {
		return ""
	}
	return fmt.Sprintf("the load balancer checks node port %d, which the Service no longer has", checked)
}

// forwards reports whether a forwarding rule takes the Service's port to where the Nodes expect it.
func (lb *loadBalancer) forwards(port cloud.Port) bool {
	target := port.Port
	if lb.kind() == proxy {
		target = port.NodePort
	}
	for _, rule := range lb.ForwardingRules {
		protocol := cloud.TCP
		if rule.TargetProtocol == udp {
			protocol = cloud.UDP
		}
		if rule.EntryPort == int(port.Port) && rule.TargetPort == int(target) && protocol == port.Protocol {
			return true
		}
	}
	return false
}

// hasAccessRules reports whether the load balancer admits only whom the Service asks for.
// An adopted one has its last owner's lists until it has been updated.
func (p *planner) hasAccessRules() bool {
	if p.origin == cloud.Made {
		return true
	}
	found := p.state.lb.request().Firewall
	return p.sameRules(found.Allow, p.want.Firewall.Allow) && p.sameRules(found.Deny, p.want.Firewall.Deny)
}

func (p *planner) ingress() []cloud.Ingress {
	lb := p.state.lb
	var ingress []cloud.Ingress
	if hostname := hostnameOf(p.spec); hostname != "" {
		ingress = []cloud.Ingress{{Hostname: hostname}}
		// A pass-through needs its IP there too. kube-proxy accepts packets only for the
		// addresses in the status.
		if p.isProxy() {
			return ingress
		}
	}
	return append(ingress, p.ipsOf(lb)...)
}

func (p *planner) ipsOf(lb *loadBalancer) []cloud.Ingress {
	var ingress []cloud.Ingress
	for _, address := range lb.addresses() {
		if ip, err := netip.ParseAddr(address); err == nil {
			ingress = append(ingress, cloud.Ingress{IP: ip, Proxy: p.isProxy() && p.podsUseProxy(lb)})
		}
	}
	return ingress
}

// writeBack returns the annotations that DigitalOcean's controller needs after a
// rollback. A value that is already there may be kept in Git, and is not overwritten.
func (p *planner) writeBack() map[string]string {
	lb := p.state.lb
	values := map[string]string{}
	// A controller that still runs would follow the ID, and delete a load balancer that is to be retained.
	if !p.spec.ServicesOnly && (!p.annotated(keyID.String()) || p.replacesID()) {
		values[keyID.String()] = lb.ID
	}
	if !p.annotated(keyType.String()) {
		values[keyType.String()] = string(lb.kind())
	}
	return values
}

// replacesID reports whether the ID annotation is out of date and may be replaced.
// That ends once the new load balancer is published: if the old ID comes back
// after that, a tool is restoring it.
func (p *planner) replacesID() bool {
	id := keyID.Or(annotation.NewReader(p.spec.Annotations), "")
	if id == "" || id == p.state.lb.ID {
		return false
	}
	if p.namesPartner(id) {
		return true
	}
	return !p.served() && (!p.account.has(id) || p.spec.Adopt != "")
}
