package classic

import (
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/plan"
)

// LiveHandling says what a live load balancer does to each port's traffic.
func LiveHandling(b *plan.Builder) map[int32]cloud.Handling {
	p := &planner{Builder: b, found: b.Live.Classic}
	handling := map[int32]cloud.Handling{}
	for _, l := range listenersOf(p.found) {
		handling[l.port] = l.handling(p.hasProxyPolicy(l))
	}
	return handling
}

// WantedHandling is LiveHandling for the load balancer that the Service asks for.
func WantedHandling(b *plan.Builder) map[int32]cloud.Handling {
	p := &planner{Builder: b}
	handling := map[int32]cloud.Handling{}
	for _, l := range p.wantedListeners() {
		handling[l.port] = l.handling(b.Want.Proxy)
	}
	return handling
}

func (l listener) handling(proxyHeader bool) cloud.Handling {
	handling := cloud.Handling{HTTP: strings.HasPrefix(l.front, "HTTP")}
	if proxyHeader {
		handling.ProxyVersion = 1
	}
	return handling
}

// HasStalePorts reports whether a listener or the health check goes to a port that the Service has given up.
func HasStalePorts(b *plan.Builder) bool {
	for _, l := range listenersOf(b.Live.Classic) {
		serves := func(port cloud.Port) bool { return port.Port == l.port && port.NodePort == l.nodePort }
		if !slices.ContainsFunc(b.Spec.Ports, serves) {
			return true
		}
	}
	if len(b.Want.Listeners) == 0 {
		return false
	}
	// The check's problems stop only the plan that would apply it.
	wanted, _ := b.Want.ClassicCheck()
	return b.Spec.CheckMustMove(b.Live.ClassicCheck().PortOn(0), wanted.PortOn(0))
}
