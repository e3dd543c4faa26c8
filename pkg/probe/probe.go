// Package probe connects to a load balancer's port as a client would, and says what that shows.
package probe

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"

	"mooring.dev/mooring/cloud"
)

// Port is one TCP port of one address of a load balancer.
type Port struct {
	Address netip.AddrPort
	// Host is the name in the Service's status, for TLS and HTTP.
	Host string
	// EndsTLS means that the load balancer answers the TLS handshake itself.
	EndsTLS  bool
	Proxy    cloud.ProxyProtocol
	Internal bool
	// Sources are the clients that it admits. None means everyone.
	Sources []string
	// TargetPort is the Service's, for messages.
	TargetPort string
}

// Run makes up to four connections. It sends only an HTTP HEAD request or a TLS handshake, at
// last after a PROXY header.
func Run(ctx context.Context, port Port) cloud.PathFinding {
	return judge(port, func(g greeting) reply { return greet(ctx, port, g) })
}

// judge asks for as many replies as it needs.
func judge(port Port, ask func(greeting) reply) cloud.PathFinding {
	first := ask(greeting{tls: port.EndsTLS, waitFirst: true})
	switch {
	case first.kind == refused:
		return port.finding(cloud.Failed, port.sourcesFix()+port.listenFix(), "refuses the connection")
	case first.kind == unreachable:
		return port.finding(cloud.Failed, port.sourcesFix()+port.reachFix(), "does not take the connection (%v)", first.err)
	case first.kind == closedAtOnce && port.sendsProxy():
		return port.finding(cloud.Failed, port.sourcesFix()+port.listenFix()+"; if they do, "+expectProxyFix,
			closesAtOnce)
	case first.kind == closedAtOnce:
		return port.finding(cloud.Failed, port.sourcesFix()+port.listenFix(), closesAtOnce)
	case first.works():
		return port.answered(first)
	}

	// The pods may end TLS themselves.
	overTLS := first
	if !port.EndsTLS {
		overTLS = ask(greeting{tls: true})
	}
	switch {
	case overTLS.works() || overTLS.kind == handshook && !port.EndsTLS:
		return port.answered(overTLS)
	case port.sendsProxy() && first.rejects() && first.unasked:
		return port.finding(cloud.Failed, expectProxyFix,
			"%s: the load balancer sends a PROXY header, and the pods seem not to expect one", first)
	case port.sendsProxy() && first.rejects():
		return port.finding(cloud.Doubted, "if a real client gets that too, "+expectProxyFix,
			"%s, so the pods either do not expect the PROXY header, or do not know this host name", first)
	case port.sendsProxy():
		return port.finding(cloud.Doubted, "if a real client fails too, "+expectProxyFix,
			"%s, so the pods either speak neither HTTP nor TLS, or do not expect the PROXY header", first)
	}

	if expectsProxy(port, ask) {
		return port.finding(cloud.Failed, "turn PROXY protocol on for the load balancer, or off in the pods",
			"answers only after a PROXY header: the pods expect one, and the load balancer sends none")
	}
	if first.kind == otherProtocol {
		return port.answered(first)
	}
	return port.finding(cloud.Doubted, "try a real client; if that fails too, "+port.listenFix(),
		"takes the connection, but %s", first)
}

func expectsProxy(port Port, ask func(greeting) reply) bool {
	if ask(greeting{tls: port.EndsTLS, proxy: true}).works() {
		return true
	}
	return !port.EndsTLS && ask(greeting{tls: true, proxy: true}).overTLS
}

const (
	closesAtOnce   = "takes the connection, and closes it before anything is sent"
	expectProxyFix = "have the pods expect PROXY protocol, or turn it off for the load balancer"
)

func (p Port) sendsProxy() bool { return p.Proxy == cloud.ProxyV1 || p.Proxy == cloud.ProxyV2 }

func (p Port) answered(r reply) cloud.PathFinding {
	switch r.status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return p.finding(cloud.Failed, p.listenFix()+"; if they are a gateway, see its routes and backends", "%s", r)
	default:
		return p.finding(cloud.Passed, "", "%s", r)
	}
}

func (p Port) listenFix() string {
	return fmt.Sprintf("see that the pods listen on targetPort %s, on the pod's address and not on localhost",
		p.TargetPort)
}

func (p Port) reachFix() string {
	if p.Internal {
		return "the load balancer is internal, so run this from inside its network; if you do, see the steps above"
	}
	return "see that no network policy or firewall drops the traffic"
}

// sourcesFix comes first, since a client that is not admitted can look like any other fault.
func (p Port) sourcesFix() string {
	if len(p.Sources) == 0 {
		return ""
	}
	return fmt.Sprintf("the load balancer admits only %s: add this machine's address to the source ranges, "+
		"if it is not among them; otherwise ", cloud.Summarize(p.Sources))
}

func (p Port) finding(verdict cloud.Verdict, fix, format string, args ...any) cloud.PathFinding {
	detail := p.Address.String() + " " + fmt.Sprintf(format, args...)
	return cloud.PathFinding{Step: cloud.StepConnection, Verdict: verdict, Detail: detail, Fix: fix}
}
