package classic

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// listener is one port of a classic load balancer.
type listener struct {
	port, nodePort int32
	// front is the protocol that clients speak, and back the one to the Nodes.
	front, back string
	certificate string
}

func (l listener) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s/%d to %s/%d %s", l.front, l.port, l.back, l.nodePort, l.certificate))
}

// protocols returns a listener's front and back protocols.
func protocols(endsTLS bool, backend model.BackendProtocol) (front, back string) {
	switch {
	case endsTLS && (backend == model.BackendHTTP || backend == model.BackendHTTPS):
		return "HTTPS", strings.ToUpper(string(backend))
	case endsTLS:
		return "SSL", strings.ToUpper(string(backend))
	case backend == model.BackendHTTP:
		return "HTTP", "HTTP"
	}
	return "TCP", "TCP"
}

// wantedListeners are those that the load balancer has after this plan.
func (p *planner) wantedListeners() []listener {
	var listeners []listener
	for _, want := range p.Want.Listeners {
		l := listener{port: want.Port, nodePort: want.NodePort}
		l.front, l.back = protocols(want.TLS, p.Want.Backend)
		if want.TLS {
			l.certificate = p.Want.Certificate
		}
		if found, exists := p.listeners[l.port]; exists && p.overlap.keepsNodePorts {
			l.nodePort = found.nodePort
		}
		listeners = append(listeners, l)
	}
	return listeners
}

func describe(listeners []listener) string {
	var texts []string
	for _, l := range listeners {
		texts = append(texts, l.String())
	}
	return plan.Join(texts)
}

func inputs(listeners []listener) []elbtypes.Listener {
	var converted []elbtypes.Listener
	for _, l := range listeners {
		converted = append(converted, elbtypes.Listener{
			LoadBalancerPort: l.port,
			Protocol:         &l.front,
			InstancePort:     &l.nodePort,
			InstanceProtocol: &l.back,
			SSLCertificateId: lo.EmptyableToPtr(l.certificate),
		})
	}
	return converted
}

func listenersOf(lb elbtypes.LoadBalancerDescription) []listener {
	var listeners []listener
	for _, described := range lb.ListenerDescriptions {
		from := described.Listener
		if from == nil {
			continue
		}
		l := listener{
			port:     from.LoadBalancerPort,
			nodePort: aws.ToInt32(from.InstancePort),
			front:    strings.ToUpper(aws.ToString(from.Protocol)),
			back:     strings.ToUpper(aws.ToString(from.InstanceProtocol)),
		}
		if l.front == "SSL" || l.front == "HTTPS" {
			l.certificate = aws.ToString(from.SSLCertificateId)
		}
		listeners = append(listeners, l)
	}
	return listeners
}

// Describe returns a live load balancer's listeners.
func Describe(lb *snapshot.LoadBalancer) []cloud.ListenerSummary {
	var summaries []cloud.ListenerSummary
	for _, l := range listenersOf(lb.Classic) {
		summaries = append(summaries, cloud.ListenerSummary{
			Protocol:     l.front,
			Port:         l.port,
			TargetPort:   l.nodePort,
			Certificates: lo.Compact([]string{l.certificate}),
			Proxy:        proxyProtocolOn(lb.Classic, l.nodePort),
		})
	}
	return summaries
}

// proxyProtocolOn returns "" for a node port that has only policies made by hand: a name does not tell what they do.
func proxyProtocolOn(lb elbtypes.LoadBalancerDescription, nodePort int32) cloud.ProxyProtocol {
	for _, backend := range lb.BackendServerDescriptions {
		if aws.ToInt32(backend.InstancePort) != nodePort || len(backend.PolicyNames) == 0 {
			continue
		}
		if slices.Contains(backend.PolicyNames, model.ProxyPolicyName) {
			return cloud.ProxyV1
		}
		return ""
	}
	return cloud.ProxyOff
}

// listenerChanges lead from the found listeners to the wanted ones. This API can edit nothing in a listener but its
// certificate.
type listenerChanges struct {
	// added can be made first, and dropped can be deleted last.
	added, dropped []listener
	// replaced must be deleted before replacing can be made.
	replaced, replacing []listener
}

// clashes reports whether AWS refuses the two at once. It takes one listener on a port, and one protocol for a node
// port.
func (l listener) clashes(other listener) bool {
	return l.port == other.port || l.nodePort == other.nodePort && l.back != other.back
}

func diffListeners(found, wanted []listener, quota int) listenerChanges {
	remove, add := lo.Difference(found, wanted)
	overQuota := len(found)+len(add) > quota
	var changes listenerChanges
	for _, l := range remove {
		if overQuota || slices.ContainsFunc(add, l.clashes) {
			changes.replaced = append(changes.replaced, l)
		} else {
			changes.dropped = append(changes.dropped, l)
		}
	}
	for _, l := range add {
		if overQuota || slices.ContainsFunc(remove, l.clashes) {
			changes.replacing = append(changes.replacing, l)
		} else {
			changes.added = append(changes.added, l)
		}
	}
	return changes
}

// planListeners adds, then replaces, then removes.
func (p *planner) planListeners() {
	wanted := p.wantedListeners()
	found := listenersOf(p.found)
	hasCertificate := false
	for i, l := range found {
		// AWS may spell the certificate's ARN in another case.
		if l.certificate != "" && p.Want.SameCertificate(l.certificate) {
			found[i].certificate = p.Want.Certificate
			hasCertificate = true
		}
	}
	if slices.ContainsFunc(wanted, func(l listener) bool { return l.certificate != "" }) {
		p.Refer(cloud.Certificates, p.Want.Certificate, hasCertificate)
	}
	if p.Live != nil {
		changes := diffListeners(found, wanted, model.Classic.MaxListeners())
		p.planSwap(cloud.Create, nil, changes.added)
		p.planSwap(cloud.Update, changes.replaced, changes.replacing)
		p.planSwap(cloud.Delete, changes.dropped, nil)
	}
	p.planProxyPolicies(wanted, false)
	for _, l := range wanted {
		p.planTLSPolicy(l, slices.Contains(found, l))
	}
}
