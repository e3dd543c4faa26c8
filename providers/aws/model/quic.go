package model

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// readQUIC turns the UDP of the listed ports into QUIC. It runs once the listeners are known.
func (b *builder) readQUIC() {
	listed := read(b, keyQUIC, cloud.Blocking)
	if len(listed) == 0 {
		return
	}
	b.checkQUICSupport()
	for _, item := range listed {
		listener := b.udpListener(item)
		switch {
		case listener == nil:
			b.problemf(cloud.Blocking, cloud.InvalidSetting,
				"annotation %s names %.40q, which is no UDP port of the Service", keyQUIC, item)
		case CarriesTCP(listener.Transport):
			listener.Transport = TCPQUIC
		default:
			listener.Transport = QUIC
		}
	}
	b.checkQUICListeners()
}

// udpListener returns the listener that carries UDP on the port that the item names, or nil.
func (b *builder) udpListener(item string) *Listener {
	for i, listener := range b.Listeners {
		isNamed := func(port cloud.Port) bool { return port.Port == listener.Port && namesPort(item, port) }
		if CarriesUDP(listener.Transport) && slices.ContainsFunc(b.spec.Ports, isNamed) {
			return &b.Listeners[i]
		}
	}
	return nil
}

func (b *builder) checkQUICSupport() {
	switch {
	case !b.Pods:
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"annotation %s needs a server ID for each target, which only pods have; set %s: pods",
			keyQUIC, sharedTargetsKey)
	case b.IPv6:
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"annotation %s works only on an IPv4 load balancer; remove it, or IPv6", keyQUIC)
	case b.existing != nil && b.existing.HasSecurityGroups:
		b.problemf(cloud.Blocking, cloud.NeedsReplacement,
			"annotation %s works only on a load balancer without security groups, and this one cannot lose them; %s",
			keyQUIC, cloud.ReplacementAdvice)
	}
}

// checkQUICListeners refuses what AWS would refuse only once the load balancer exists, and is billed.
func (b *builder) checkQUICListeners() {
	var quic, udp []string
	for _, listener := range b.Listeners {
		if CarriesQUIC(listener.Transport) {
			quic = append(quic, portText(listener.Port))
		} else if CarriesUDP(listener.Transport) {
			udp = append(udp, portText(listener.Port))
		}
	}
	if len(quic) > 1 {
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"annotation %s names ports %s, and AWS allows one QUIC listener on a load balancer; "+
				"give each its own Service, or remove the annotation to carry QUIC as plain UDP",
			keyQUIC, cloud.Summarize(quic))
	}
	if len(quic) > 0 && len(udp) > 0 {
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"AWS allows no UDP listener beside a QUIC one; move UDP port %s to another Service, "+
				"or remove annotation %s to carry QUIC as plain UDP", cloud.Summarize(udp), keyQUIC)
	}
}
