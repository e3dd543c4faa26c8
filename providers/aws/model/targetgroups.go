package model

import (
	"cmp"
	"maps"
	"strconv"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// TargetGroupKey is what cannot be changed in a target group.
type TargetGroupKey struct {
	Port       int32
	Protocol   Protocol
	TargetType elbv2types.TargetTypeEnum
	Family     cloud.Family
	// PodsOf is the Service port whose pods the group holds, or zero if it holds Nodes.
	PodsOf int32
}

// ByAddress reports whether the targets are addresses and not instances.
func (k TargetGroupKey) ByAddress() bool { return k.TargetType == elbv2types.TargetTypeEnumIp }

// TargetGroup is one as listed, which plans share and never change, or one as wanted.
type TargetGroup struct {
	TargetGroupKey
	ARN, Name string
	// VPC is set only if the group was listed.
	VPC           string
	LoadBalancers []cloud.ResourceID
	Check         HealthCheck
}

// DefaultAttributes are those that AWS gives a new target group.
func (k TargetGroupKey) DefaultAttributes() map[string]string {
	keepsClientIP := !k.ByAddress() || CarriesUDP(k.Protocol)
	return map[string]string{AttributeProxy: "false", AttributeClientIP: strconv.FormatBool(keepsClientIP)}
}

// NamedPort is the Port of a group whose pods each have their own.
const NamedPort = 1

// Serves reports whether the group's targets take the traffic of the Service port.
func (k TargetGroupKey) Serves(port cloud.Port) bool {
	if k.PodsOf != 0 {
		return k.PodsOf == port.Port
	}
	return k.Port == port.NodePort
}

// SendsProxyHeader reports whether an annotation turns the PROXY protocol on.
func (l Listener) SendsProxyHeader() bool { return l.TargetAttributes[AttributeProxy] == "true" }

// drainsUnhealthy reports whether an annotation sets a draining interval for unhealthy targets.
func (l Listener) drainsUnhealthy() bool {
	interval := l.TargetAttributes[attributeUnhealthyDraining]
	return interval != "" && interval != "0"
}

// AskedAttributes are the target group attributes that the Service's settings need.
func (lb *LoadBalancer) AskedAttributes(l Listener, key TargetGroupKey) map[string]string {
	asked := map[string]string{}
	// IP targets lose the client's address by default. Local exists to keep it.
	localKeepsClientIP := lb.local && !lb.Keep.ClientIPs
	if key.ByAddress() && (localKeepsClientIP || lb.needsClientIP) {
		asked[AttributeClientIP] = "true"
	}
	if l.drainsUnhealthy() {
		asked[attributeTerminateUnhealthy] = "false"
	}
	maps.Copy(asked, l.TargetAttributes)
	return asked
}

// WantedAttributes are the attributes to keep up in a target group that now has the found ones. With hairpin, client
// IPs are not preserved by default, since a connection that returns to the Node that it came from would hang.
func (lb *LoadBalancer) WantedAttributes(
	l Listener, key TargetGroupKey, found map[string]string, hairpin bool,
) (map[string]string, []cloud.Problem) {
	want := map[string]string{}
	// A Node that fails its check may have connections that work. With Local, its last pod is finishing its requests.
	// With Cluster, kube-proxy has sent the checks on to a pod on another Node, which has died.
	if !lb.Pods && !lb.Keep.Connections && !CarriesUDP(key.Protocol) {
		want[attributeTerminateUnhealthy] = "false"
	}
	// AWS gives no TLS listener a sticky target group.
	if found[AttributeStickiness] == "true" && (lb.hadAffinity || l.TLS) {
		want[AttributeStickiness] = "false"
	}

	asked := lb.AskedAttributes(l, key)
	var problems []cloud.Problem
	switch {
	case lb.Keep.ClientIPs:
		want[AttributeProxy] = "false"
	case lb.Keep.HandEdits:
		problems = lb.keptProxyProblems(asked[AttributeProxy], found[AttributeProxy])
	default:
		maps.Copy(want, key.DefaultAttributes())
		if hairpin && !lb.local && !CarriesUDP(key.Protocol) {
			want[AttributeClientIP] = "false"
		}
	}
	maps.Copy(want, asked)
	problems = append(problems, lb.affinityProblems(l, lo.Assign(found, want))...)
	return want, problems
}

// keptProxyProblems reports a PROXY protocol attribute that stays as found, and that differs from the annotations.
func (lb *LoadBalancer) keptProxyProblems(asked, found string) []cloud.Problem {
	if lb.Keep.ProxyIgnored && cmp.Or(asked, found) != "true" {
		return []cloud.Problem{lb.NeedsUpgrade("annotation %s on a network load balancer", keyProxy)}
	}
	if !lb.Keep.TargetAttributes && asked == "" && found == "true" {
		return []cloud.Problem{cloud.Problemf(cloud.Harmless, cloud.IgnoredSetting,
			"the load balancer sends a PROXY header that no annotation asks for, "+
				"and that may have been turned on by hand; set %s to true or false in annotation %s",
			AttributeProxy, KeyTargetAttributes)}
	}
	return nil
}
