package subnets

import (
	"fmt"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// chooseFamilies sets DualStack and ServesIPv6.
func (p *Placement) chooseFamilies() error {
	b := p.b
	if b.Want.IPv6 {
		return p.chooseIPv6()
	}
	p.DualStack = b.Live.DualStack() && b.Want.Keep.HandEdits
	return checkIPv4Pods(b)
}

// checkIPv4Pods is for a load balancer that is not to have IPv6.
func checkIPv4Pods(b *plan.Builder) error {
	if b.Want.Pods && !slices.Contains(b.Spec.Families, cloud.IPv4) {
		return cloud.Refuse(cloud.InvalidSetting, "an IPv4 load balancer cannot reach IPv6 pods; ask for dualstack")
	}
	return nil
}

// chooseIPv6 gives IPv6 to a Service that asks for it, or says what stands in the way.
func (p *Placement) chooseIPv6() error {
	b := p.b
	isDualStack := b.Live.DualStack()
	ipv4Only := slices.Concat(p.wanted, p.Next).where(func(s Subnet) bool { return !s.Has(cloud.IPv6) })
	rangesNeedGroup := len(b.Spec.SourceRanges) > 0 && !p.hasSecurityGroups()

	switch {
	case b.Want.Kind == model.Classic:
		p.reportIPv4Only("a classic load balancer has no IPv6; use a Service of type nlb")
	case b.Want.Keep.IPFamilies && (!isDualStack || !p.hasBackendGroup()):
		p.DualStack = isDualStack
		b.Report(b.Want.NeedsUpgrade("IPv6 in spec.ipFamilies"))
	case len(ipv4Only) > 0 && isDualStack:
		return cloud.Refuse(cloud.InvalidSetting,
			"subnet %s has no IPv6 range, so the load balancer would lose IPv6; give it one, or choose another subnet",
			ipv4Only[0].ID)
	case len(ipv4Only) > 0:
		p.reportIPv4Only(fmt.Sprintf("subnet %s has no IPv6 range; give it one", ipv4Only[0].ID))
	case rangesNeedGroup && isDualStack && b.Want.Keep.DualStack:
		p.serveIPv6()
		b.Problemf(cloud.Harmless, cloud.Unsupported,
			"the load balancer stays dual-stack, but without a security group the source ranges hold back only "+
				"clients of its targets' IP family; recreate the Service to enforce them for both")
	case rangesNeedGroup:
		p.reportIPv4Only("without a security group it could not hold IPv6 clients to the source ranges; " +
			"recreate the Service")
	case !isDualStack && p.carriesUDP():
		p.reportIPv4Only("AWS cannot add IPv6 under a live UDP listener; " +
			"remove the UDP ports and add them again, or recreate the Service")
	case p.udpPodsLackIPv6() && isDualStack && p.wantsPlainTCP():
		// To drop IPv6 would cut off the TCP ports' IPv6 clients.
		p.serveIPv6()
		b.Problemf(cloud.Harmless, cloud.Unsupported,
			"the UDP ports get no traffic: %s; give the pods IPv6, or take it out of spec.ipFamilies", noIPv6ForUDP)
	case p.udpPodsLackIPv6():
		p.reportIPv4Only(noIPv6ForUDP)
	default:
		p.serveIPv6()
	}
	return nil
}

const noIPv6ForUDP = "a dual-stack load balancer sends UDP only to IPv6 targets, and the pods have only IPv4"

func (p *Placement) udpPodsLackIPv6() bool {
	return p.b.Want.Pods && p.b.Want.HasUDP() && p.b.Spec.PodsLack(cloud.IPv6)
}

// wantsPlainTCP reports whether some wanted listener carries no UDP.
func (p *Placement) wantsPlainTCP() bool {
	return slices.ContainsFunc(p.b.Want.Listeners, func(listener model.Listener) bool {
		return !model.CarriesUDP(listener.Transport)
	})
}

func (p *Placement) serveIPv6() {
	p.DualStack = true
	p.ServesIPv6 = true
}

// reportIPv4Only stops a new load balancer only if the Service has no IPv4 either.
func (p *Placement) reportIPv4Only(why string) {
	severity := cloud.Unsafe
	if slices.Contains(p.b.Spec.Families, cloud.IPv4) {
		severity = cloud.Harmless
	}
	p.b.Problemf(severity, cloud.Unsupported, "the load balancer serves IPv4 only: %s", why)
}

func (p *Placement) hasSecurityGroups() bool {
	if p.b.Live != nil {
		return len(p.b.Live.Groups) > 0
	}
	return !p.b.Want.NoSecurityGroups && !p.b.Writer.Unsupported.Has(plan.NLBSecurityGroups)
}

func (p *Placement) hasBackendGroup() bool {
	backend := p.b.Snapshot.Groups.ByName(model.BackendGroupName(p.b.Spec.Cluster))
	return backend != nil && p.b.Live.HasGroup(backend.ID)
}

// carriesUDP reports whether the live load balancer has a UDP listener.
func (p *Placement) carriesUDP() bool {
	return slices.ContainsFunc(p.b.Snapshot.UsedBy(p.b.Live), func(group *model.TargetGroup) bool {
		return model.CarriesUDP(group.Protocol)
	})
}
