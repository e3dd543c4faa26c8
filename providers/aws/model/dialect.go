package model

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"mooring.dev/mooring/cloud"
)

// dialect is one controller's reading of the annotations. A load balancer that was taken over keeps the dialect of
// the controller that made it, until its Service has mooring.dev/upgrade.
type dialect interface {
	// name is the controller's, for messages.
	name() string
	// unread lists the keys that the controller never read.
	unread() []anyKey
	// localCheck is the default health check of a Local Service's Nodes. Only its times count.
	localCheck(kind Kind) HealthCheck
	// keepsSlowCheck reports whether other Services' checks keep the controller's default times too.
	keepsSlowCheck() bool
	// ignores reports whether a bad value of the key did not stop the controller.
	ignores(b *builder, key anyKey) bool
	// exposure says whether the load balancer is internal, and by which annotation if any.
	exposure(b *builder) (internal bool, key, value string)
	// adjust changes Mooring's reading of the settings into the controller's. It runs before listeners are built.
	adjust(b *builder)
	// targetCheck changes the health check that Mooring would give a target group. found is nil for a new one.
	targetCheck(lb *LoadBalancer, l Listener, found *HealthCheck, want HealthCheck) (HealthCheck, []cloud.Problem)
}

// Keep lists the parts of a live load balancer that stay as found.
type Keep struct {
	Subnets, SecurityGroups, IPFamilies bool
	// DualStack keeps IPv6 on an NLB without security groups, although its source ranges then hold for one family only.
	DualStack bool
	// Zones adds no subnet when Nodes appear in a new zone.
	Zones bool
	// ClientIPs and Connections leave to AWS and the annotations whether client IPs are preserved, and whether
	// connections to an unhealthy target are ended.
	ClientIPs, Connections bool
	// NodeRules keeps the form of the rules in the Nodes' security groups, and rules that are no longer needed there.
	NodeRules bool
	// TargetAttributes changes only those that target-group-attributes sets.
	TargetAttributes bool
	// Tags writes additional tags that cannot be read only when the annotation changes.
	Tags bool
	// HandEdits keeps what no annotation sets and people may have set by hand: target group attributes, the health
	// check's timeout, and IPv6. Unlike the others, it outlasts mooring.dev/upgrade.
	HandEdits bool
	// ProxyIgnored means that the Service has the proxy-protocol annotation, and that it is not applied.
	ProxyIgnored bool
}

func dialectOf(spec cloud.Spec, config Config, existing *Existing) dialect {
	switch {
	case existing == nil && config.LBC.ReadsNew(spec):
		return lbc{}
	case existing == nil:
		return mooring{}
	case spec.TakenOver && existing.TakenOver:
		return cloudProviderAWS{}
	case existing.Kind == NLB && (config.LBC.Reads(spec) || existing.HasLBCDefaults && spec.Class == ""):
		return lbc{takenOver: spec.TakenOver}
	}
	return mooring{}
}

// NeedsUpgrade reports a setting that stays as found.
func (lb *LoadBalancer) NeedsUpgrade(format string, args ...any) cloud.Problem {
	return cloud.Problemf(cloud.Harmless, cloud.NeedsUpgrade,
		`%s ignored %s, so the load balancer stays as found; set mooring.dev/upgrade: "true" to apply it`,
		lb.dialect.name(), fmt.Sprintf(format, args...))
}

// mooring is Mooring's own reading.
type mooring struct{}

func (mooring) name() string                  { return "Mooring" }
func (mooring) ignores(*builder, anyKey) bool { return false }
func (mooring) unread() []anyKey              { return nil }
func (mooring) keepsSlowCheck() bool          { return false }

// localCheck is the fastest that is safe, so that a Node stops getting traffic soon after its last pod goes.
func (mooring) localCheck(Kind) HealthCheck {
	check := fastestCheck
	check.Unhealthy = cloud.FailuresToOutlast(check.Healthy)
	return check
}

func (mooring) adjust(*builder) {}

// targetCheck replaces a health check that could never pass.
func (mooring) targetCheck(
	lb *LoadBalancer, l Listener, _ *HealthCheck, want HealthCheck,
) (HealthCheck, []cloud.Problem) {
	// Nothing answers TCP on a UDP node port, so every target would fail the check.
	udpOnly := l.Transport == UDP && want.Protocol == CheckTCP && lb.check.Protocol == "" && lb.check.Port == ""
	switch {
	case udpOnly && lb.Pods:
		i := slices.IndexFunc(lb.Listeners, func(other Listener) bool {
			return CarriesTCP(other.Transport) && other.TargetPort != 0
		})
		if i < 0 {
			return want, []cloud.Problem{cloud.Problemf(cloud.Harmless, cloud.InvalidSetting,
				"AWS checks UDP port %d over TCP, so its pods never count as healthy; set %s to a TCP port of the pods",
				l.Port, keyCheckPort)}
		}
		want.Port = portText(lb.Listeners[i].TargetPort)
	case udpOnly:
		want.Protocol = CheckHTTP
		want.Port = portText(KubeProxyHealthPort)
		want.Path = cmp.Or(lb.check.Path, KubeProxyHealthPath)
	}
	if !lb.proxyBreaks(l, want) {
		return want, nil
	}

	asksForHTTP := lb.check.Protocol != "" && lb.check.Protocol != CheckTCP
	if CarriesTCP(l.Transport) && asksForHTTP && lb.localPort != 0 {
		// The Service's own port understands the PROXY header.
		want.Port = TrafficPort
		return want, nil
	}
	want.Protocol = CheckTCP
	want.Path = ""
	if CarriesTCP(l.Transport) {
		// For a Local Service, kube-proxy drops the connection on a Node without a pod.
		want.Port = TrafficPort
		return want, nil
	}
	if lb.localPort != 0 {
		return want, []cloud.Problem{cloud.Problemf(cloud.Harmless, cloud.Unsupported,
			"with the PROXY protocol, the health check of UDP port %d cannot tell which Nodes have a pod; "+
				"set %s to a TCP node port of the same pods", l.Port, keyCheckPort)}
	}
	return want, nil
}

// exposure reads the annotation internal as cloud-provider-aws does: a mistake makes a load balancer internal, never
// public.
func (mooring) exposure(b *builder) (internal bool, key, value string) {
	value = read(b, keyInternal, cloud.Blocking)
	internal = value != "" && value != "false"
	if parsed, _ := strconv.ParseBool(value); internal && value != "0.0.0.0/0" && !parsed {
		b.problemf(cloud.Harmless, cloud.InvalidSetting,
			"annotation %s is %.40q, which counts as internal; allowed: true or false", keyInternal, value)
	}
	scheme := read(b, keyScheme, cloud.Unsafe)
	switch {
	case scheme == "" && value == "":
		b.refuseUnclearExposure()
	case value == "":
		return scheme == "internal", keyScheme.String(), scheme
	case scheme != "" && internal != (scheme == "internal"):
		b.problemf(cloud.Unsafe, cloud.InvalidSetting, "annotations %s and %s contradict each other; remove one",
			keyInternal, keyScheme)
	}
	return internal, keyInternal.String(), value
}
