package nlb

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/subnets"
)

// route is a listener and its target group, as far as clients and targets can tell.
type route struct {
	port int32
	// targetProtocol is empty if the listener forwards to no single target group.
	protocol, targetProtocol model.Protocol
	// group is set only for a live listener.
	group                 *model.TargetGroup
	proxyHeader, clientIP bool
}

// Compare describes a live NLB as it is, and as Plan would leave it. groups has planned the security groups.
func Compare(
	ctx context.Context, b *plan.Builder, groups *access.Planner, place *subnets.Placement,
) (cloud.Comparison, error) {
	listeners, err := b.Snapshot.Listeners(ctx, b.Live)
	if err != nil {
		return cloud.Comparison{}, err
	}
	slices.SortFunc(listeners, func(x, y elbv2types.Listener) int {
		return cmp.Compare(aws.ToInt32(x.Port), aws.ToInt32(y.Port))
	})
	comparison := cloud.Comparison{
		Before:         cloud.Frontend{Families: familiesOf(b.Live.DualStack())},
		After:          cloud.Frontend{Families: familiesOf(place.DualStack)},
		Pools:          PoolsOf(b, b.Snapshot.UsedBy(b.Live)),
		DetachedGroups: groups.DetachedAtOnce(),
	}
	// A new listener takes nothing from any client, so only the present ones are compared.
	for _, listener := range listeners {
		live, err := readRoute(ctx, b, listener)
		if err != nil {
			return cloud.Comparison{}, err
		}
		next, stays := wantedRoute(b, live)
		for _, transport := range transportsOf(live.protocol) {
			before, after := cloud.Everyone(), cloud.Everyone()
			if len(b.Live.Groups) > 0 {
				before, after = groups.ClientsByGroups(transport, live.port)
			} else if live.group != nil {
				before, after = groups.ClientsByNodeRules(transport, live.group, live.clientIP, next.clientIP)
			}
			comparison.Before.Listeners = append(comparison.Before.Listeners, live.seenBy(before, transport))
			if stays && slices.Contains(transportsOf(next.protocol), transport) {
				comparison.After.Listeners = append(comparison.After.Listeners, next.seenBy(after, transport))
			}
		}
	}
	return comparison, nil
}

func readRoute(ctx context.Context, b *plan.Builder, listener elbv2types.Listener) (route, error) {
	live := route{port: aws.ToInt32(listener.Port), protocol: listener.Protocol}
	arn := toForwarding(listener).to
	if arn == "" {
		return live, nil
	}
	if err := b.Snapshot.LookUpTargetGroups(ctx, []string{arn}); err != nil {
		return live, err
	}
	live.group = b.Snapshot.TargetGroup(arn)
	if live.group == nil {
		return live, cloud.Errorf(cloud.Pending, "AWS does not show target group %s, which a listener uses", arn)
	}
	live.targetProtocol = live.group.Protocol

	attributes := live.group.DefaultAttributes()
	found, err := b.Snapshot.TargetGroupAttributes(ctx, arn)
	// The IAM policy of cloud-provider-aws lacks this call, so the defaults must do.
	if err != nil && !api.Forbidden(err) {
		return live, err
	}
	maps.Copy(attributes, found)
	live.proxyHeader = attributes[model.AttributeProxy] == "true"
	live.clientIP = attributes[model.AttributeClientIP] == "true"
	return live, nil
}

// wantedRoute returns what the Service makes of a live listener, and false if it has no such port.
func wantedRoute(b *plan.Builder, live route) (route, bool) {
	i := slices.IndexFunc(b.Want.Listeners, func(l model.Listener) bool { return l.Port == live.port })
	if i < 0 {
		return route{}, false
	}
	l := b.Want.Listeners[i]
	next := route{port: l.Port, protocol: l.Transport, targetProtocol: l.Transport}
	if l.TLS {
		next.protocol = model.TLS
	}
	if l.TLS && b.Want.Backend == model.BackendTLS {
		next.targetProtocol = model.TLS
	}

	key := model.TargetGroupKey{Protocol: next.targetProtocol, TargetType: elbv2types.TargetTypeEnumInstance}
	if b.Want.Pods || b.Spec.TargetNetwork != "" {
		key.TargetType = elbv2types.TargetTypeEnumIp
	}
	// An attribute that the Service does not set stays as it is, or in a new target group has AWS's default.
	keepsGroup := slices.Contains(usedGroups(b), live.group) && live.group.Protocol == key.Protocol &&
		live.group.TargetType == key.TargetType && live.group.Serves(cloud.Port{Port: l.Port, NodePort: l.NodePort})
	if keepsGroup {
		next.proxyHeader = live.proxyHeader
		next.clientIP = live.clientIP
	} else {
		next.clientIP = key.DefaultAttributes()[model.AttributeClientIP] == "true"
	}
	wanted, _ := b.Want.WantedAttributes(l, key, nil, false)
	if value, set := wanted[model.AttributeProxy]; set {
		next.proxyHeader = value == "true"
	}
	if value, set := wanted[model.AttributeClientIP]; set {
		next.clientIP = value == "true"
	}
	return next, true
}

func (r route) seenBy(clients cloud.Clients, transport cloud.Protocol) cloud.Listener {
	return cloud.Listener{
		Transport:      transport,
		Port:           r.port,
		Protocol:       protocolOver(transport, r.protocol),
		TargetProtocol: protocolOver(transport, r.targetProtocol),
		ProxyHeader:    r.proxyHeader,
		Clients:        clients,
	}
}

// protocolOver returns the half of a protocol such as TCP_UDP that goes over the transport.
func protocolOver(transport cloud.Protocol, protocol model.Protocol) string {
	switch {
	case protocol == model.TCPQUIC && transport == cloud.UDP:
		return string(model.QUIC)
	case protocol == model.TCPQUIC, protocol == model.TCPUDP:
		return string(transport)
	}
	return string(protocol)
}

func transportsOf(protocol model.Protocol) []cloud.Protocol {
	var transports []cloud.Protocol
	if model.CarriesTCP(protocol) {
		transports = append(transports, cloud.TCP)
	}
	if model.CarriesUDP(protocol) {
		transports = append(transports, cloud.UDP)
	}
	return transports
}

func familiesOf(dualStack bool) []cloud.Family {
	if dualStack {
		return []cloud.Family{cloud.IPv4, cloud.IPv6}
	}
	return []cloud.Family{cloud.IPv4}
}
