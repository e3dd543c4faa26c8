package model

import (
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
)

// cloudProviderAWS reads the annotations as kubernetes/cloud-provider-aws does.
type cloudProviderAWS struct{ mooring }

func (cloudProviderAWS) name() string { return "cloud-provider-aws" }

func (cloudProviderAWS) unread() []anyKey {
	return append([]anyKey{keyScheme, KeyPrefixLists}, lbcNLBKeys...)
}

func (cloudProviderAWS) keepsSlowCheck() bool { return true }

func (cloudProviderAWS) localCheck(kind Kind) HealthCheck {
	if kind == Classic {
		return HealthCheck{Interval: 10, Timeout: 5, Healthy: 2, Unhealthy: 6}
	}
	return HealthCheck{Interval: 10, Timeout: 6, Healthy: 2, Unhealthy: 2}
}

func (cloudProviderAWS) ignores(b *builder, key anyKey) bool {
	switch key.String() {
	case keyTLSPorts.String():
		return true
	case keyBackendProtocol.String():
		return b.Kind == NLB || b.Certificate == ""
	case KeyGroups.String():
		return b.Kind == NLB && !b.config.ManagedNLBGroups
	case keyProxy.String(), KeyEIPs.String(), KeyPrivateIPs.String(), keyCheckTimeout.String(),
		keyCheckUnhealthy.String():
		return b.Kind == NLB
	}
	return false
}

func (d cloudProviderAWS) adjust(b *builder) {
	b.Keep.IPFamilies = true
	b.Keep.NodeRules = true
	b.Keep.TargetAttributes = true
	b.Keep.Tags = true
	b.Keep.Connections = true
	if b.Kind == NLB {
		b.Keep.Subnets = true
		b.Keep.SecurityGroups = b.Keep.SecurityGroups || !b.config.ManagedNLBGroups
		b.Keep.ProxyIgnored = b.Proxy
		b.Proxy = false
	}
	// Its listeners took the backend protocol only in lower case.
	spelling, _ := keyBackendProtocol.Raw(b.reader)
	if d.ignores(b, keyBackendProtocol) && b.Backend != BackendTCP && spelling != string(b.Backend) {
		b.report(b.NeedsUpgrade("annotation %s, which is not spelt %q", keyBackendProtocol, b.Backend))
		b.Backend = BackendTCP
	}
	// It did not trim the items of ssl-ports, and took * for all ports only by itself.
	raw, _ := keyTLSPorts.Raw(b.reader)
	usedTLS := b.tlsPortTest(raw == "" || raw == "*", strings.Split(raw, ","))
	if slices.ContainsFunc(b.spec.Ports, func(port cloud.Port) bool { return usedTLS(port) != b.usesTLS(port) }) {
		b.report(b.NeedsUpgrade("items of annotation %s that have spaces around them or are *", keyTLSPorts))
		b.usesTLS = usedTLS
	}
}

// targetCheck leaves out what cloud-provider-aws never sent: the timeout, and the unhealthy threshold unless
// something else changed with it.
func (cloudProviderAWS) targetCheck(
	lb *LoadBalancer, l Listener, found *HealthCheck, want HealthCheck,
) (HealthCheck, []cloud.Problem) {
	var problems []cloud.Problem
	check := want
	check.Timeout = min(lb.defaultTargetCheck().Timeout, check.Interval-1)
	if found != nil && found.Timeout <= check.Interval {
		check.Timeout = found.Timeout
	}
	if found != nil && found.Healthy == check.Healthy && found.Protocol == check.Protocol &&
		found.Interval == check.Interval {
		check.Unhealthy = found.Unhealthy
	}
	if lb.check.Timeout != 0 && check.Timeout != want.Timeout {
		problems = append(problems, lb.NeedsUpgrade("annotation %s", keyCheckTimeout))
	}
	if check.Unhealthy != want.Unhealthy {
		problems = append(problems, lb.NeedsUpgrade("the change to annotation %s", keyCheckUnhealthy))
	}
	if lb.proxyBreaks(l, check) {
		problems = append(problems,
			lb.NeedsUpgrade("that kube-proxy fails the health check of port %d because of the PROXY header", l.Port))
	}
	return check, problems
}
