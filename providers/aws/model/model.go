// Package model turns a Service into the load balancer that it asks for, and a list of problems. It makes no calls.
package model

import (
	"fmt"
	"slices"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/tags"
)

// Kind is a kind of load balancer. Application and gateway load balancers have their API's name for one.
type Kind string

// The kinds that Mooring creates.
const (
	NLB     Kind = "nlb"
	Classic Kind = "classic"
)

// Config is the part of the cluster's config that changes what a Service gets.
type Config struct {
	DefaultKind       Kind
	SharedHealthCheck SharedHealthCheck
	// ManagedNLBGroups means that cloud-provider-aws applied the security-groups annotation to NLBs.
	ManagedNLBGroups bool
	// NoNLBGroups means that NLBs have no security groups in this region.
	NoNLBGroups bool
	LBC         LBCConfig
	Delays      cloud.Delays
}

// Existing is what cannot be changed in the load balancer that a Service has.
type Existing struct {
	Kind                        Kind
	Name                        string
	Internal, HasSecurityGroups bool
	// HasBackendGroup means that it has Mooring's shared security group, or the AWS Load Balancer Controller's.
	HasBackendGroup, HasPods bool
	// TakenOver means that cloud-provider-aws created it. That stays true after mooring.dev/upgrade.
	TakenOver bool
	// HasTLSTargets means that it speaks TLS to some target group.
	HasTLSTargets bool
	// HasLBCDefaults means that it was created with that controller's defaults for a Service without a class.
	HasLBCDefaults bool
	// HadAffinity means that sessionAffinity has once turned its stickiness on.
	HadAffinity bool
}

// LoadBalancer is what a Service asks for.
type LoadBalancer struct {
	Kind Kind
	Name string
	// Internal is what is asked for. A live load balancer may differ.
	Internal bool
	// Listeners keep the Service's order, because a classic load balancer checks the first.
	Listeners []Listener

	Subnets                             []string
	ElasticIPs, PrivateIPs              []string
	SecurityGroups, ExtraSecurityGroups []string
	// PreferRoleSubnets passes over zones without a subnet that has the role tag, if some zone has one.
	PreferRoleSubnets bool

	PrefixLists []string
	NLBSettings

	Certificate, TLSPolicy string
	Backend                BackendProtocol
	// Proxy means that the proxy-protocol annotation applies.
	Proxy            bool
	TargetAttributes map[string]string

	CrossZone, AccessLog bool
	LogBucket, LogPrefix string
	// These are for classic load balancers. Zero leaves the interval and the drain timeout as found.
	LogInterval, DrainTimeout, IdleTimeout int32

	// Draining is nil if the Service does not say.
	Draining *bool

	// Tags are the additional ones.
	Tags tags.Set
	// TagsUnreadable means that some could not be read, so none is to be removed.
	TagsUnreadable bool

	// Keep says what stays as found, because the controller that created the load balancer left it alone.
	Keep Keep

	dialect dialect
	// check holds only what annotations set.
	check       HealthCheck
	sharedCheck SharedHealthCheck
	// local is true of externalTrafficPolicy: Local.
	local bool
	// needsClientIP means that only node rules can enforce the source ranges.
	needsClientIP bool
	// localPort is the health check node port, if the Service is Local and Nodes are its targets.
	localPort int32
	// checkBySSL means that a classic load balancer's default check uses TLS.
	checkBySSL bool
	// hadAffinity means that stickiness goes off where nothing asks for it. Otherwise it stays as found.
	hadAffinity bool
}

// Protocol is that of a listener or a target group.
type Protocol = elbv2types.ProtocolEnum

// The protocols.
const (
	TCP     = elbv2types.ProtocolEnumTcp
	UDP     = elbv2types.ProtocolEnumUdp
	TCPUDP  = elbv2types.ProtocolEnumTcpUdp
	QUIC    = elbv2types.ProtocolEnumQuic
	TCPQUIC = elbv2types.ProtocolEnumTcpQuic
	TLS     = elbv2types.ProtocolEnumTls
)

// Listener is one port of the load balancer.
type Listener struct {
	Port, NodePort int32
	// TargetPort is the pods' port, or zero if it is named.
	TargetPort int32
	// Attributes are the listener's, and TargetAttributes those that the Service sets on its target group.
	Attributes, TargetAttributes map[string]string
	// Transport is TCP, UDP or QUIC, or TCP with one of the others.
	Transport Protocol
	TLS       bool
}

// RuleProtocols are the protocols that a security group must admit for the traffic.
func RuleProtocols(p Protocol) []string {
	switch p {
	case UDP, QUIC:
		return []string{"udp"}
	case TCPUDP, TCPQUIC:
		return []string{"tcp", "udp"}
	default:
		return []string{"tcp"}
	}
}

// CarriesUDP is true of QUIC too.
func CarriesUDP(p Protocol) bool { return p == UDP || p == TCPUDP || CarriesQUIC(p) }

// CarriesTCP is true of TLS too.
func CarriesTCP(p Protocol) bool { return p != UDP && p != QUIC }

// CarriesQUIC reports whether targets need a server ID.
func CarriesQUIC(p Protocol) bool { return p == QUIC || p == TCPQUIC }

// HasUDP reports whether a listener carries UDP.
func (lb *LoadBalancer) HasUDP() bool {
	return slices.ContainsFunc(lb.Listeners, func(l Listener) bool { return CarriesUDP(l.Transport) })
}

// Exposure is the word for a scheme in messages.
func Exposure(internal bool) string {
	if internal {
		return "internal"
	}
	return "public"
}

// NeedsReplacement reports an edit that AWS cannot make on a live load balancer.
func NeedsReplacement(format string, args ...any) cloud.Problem {
	return cloud.Problemf(cloud.Harmless, cloud.NeedsReplacement,
		"%s; AWS cannot change that in place, so %s", fmt.Sprintf(format, args...), cloud.ReplacementAdvice)
}
