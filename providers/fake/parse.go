package fake

import (
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// desired is a Spec with its annotations read and checked.
type desired struct {
	cloud.Spec
	parsed cloud.Parsed

	internal    bool
	subnets     []cloud.SubnetID
	idleTimeout Duration
	// certificate and address are as the annotations name them.
	certificate, address string
}

func (b *backend) Parse(spec cloud.Spec) cloud.Parsed {
	parsed := parse(spec).parsed
	parsed.Pool = b.delays.Apply(parsed.Pool)
	return parsed
}

func parse(spec cloud.Spec) desired {
	reader := annotation.NewReader(spec.Annotations)
	d := desired{
		Spec: spec, certificate: certificateKey.Or(reader, ""), address: addressKey.Or(reader, ""),
		idleTimeout: Duration(time.Duration(idleTimeoutKey.Or(reader, defaultIdleSeconds)) * time.Second),
	}
	for _, id := range subnetsKey.Or(reader, nil) {
		d.subnets = append(d.subnets, cloud.SubnetID(id))
	}
	internal, stated := internalKey.Get(reader)
	d.internal = internal
	if spec.Network.Name != "" {
		d.internal = spec.Network.Name != cloud.External
	}
	if disownKey.Or(reader, false) {
		d.parsed.ManagedBy = cloud.Disowned
	}
	if elsewhereKey.Or(reader, false) {
		d.parsed.ManagedBy = cloud.Elsewhere
	}

	d.parsed.Pool = d.poolFor(cloud.Port{Port: 1}).info()
	d.parsed.Pool.ServicePort = 0

	problem := func(severity cloud.Severity, reason cloud.Reason, format string, args ...any) {
		d.parsed.Problems = append(d.parsed.Problems, cloud.Problemf(severity, reason, format, args...))
	}
	if err := reader.Err(); err != nil {
		problem(cloud.Blocking, cloud.InvalidSetting, "%v", err)
	}
	if spec.Attaches {
		d.parsed.Problems = append(d.parsed.Problems, attachProblems(spec)...)
		return d
	}
	if stated && internal != d.internal {
		problem(cloud.Blocking, cloud.InvalidSetting,
			"annotation %s contradicts network %q; remove one of them", internalKey, spec.Network.Name)
	}
	if spec.RequestedIP != "" {
		problem(cloud.Unsafe, cloud.Unsupported,
			"the fake cloud does not read spec.loadBalancerIP; remove it, and name a reserved address in %s",
			addressKey)
	}
	if slices.ContainsFunc(spec.Ports, func(p cloud.Port) bool { return p.Protocol == cloud.SCTP }) {
		problem(cloud.Unsafe, cloud.Unsupported, "the fake cloud carries only TCP and UDP; remove the SCTP port")
	}
	if !spec.PodTargets && slices.ContainsFunc(spec.Ports, func(p cloud.Port) bool { return p.NodePort == 0 }) {
		problem(cloud.Unsafe, cloud.NoTargets,
			"a port of the Service has no node port, so nothing is served on it; "+
				"set allocateLoadBalancerNodePorts: true")
	}
	return d
}

// poolFor returns the pool that the port needs, without ID and targets.
func (d desired) poolFor(port cloud.Port) *Pool {
	pool := &Pool{Protocol: port.Protocol, NodePort: port.NodePort, HealthPort: d.HealthCheckNodePort}
	family := lo.FirstOr(d.Families, cloud.IPv4)
	switch {
	case d.PodTargets:
		pool = &Pool{Protocol: port.Protocol, ServicePort: port.Port, Family: family}
	case d.TargetNetwork != "":
		pool.Family = family
		if target, exists := lo.Find(d.Targets, func(t cloud.Target) bool { return t.Address.IsValid() }); exists {
			pool.Family = cloud.FamilyOf(target.Address)
		}
	}
	return pool
}

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

func (d desired) sources() []netip.Prefix {
	if len(d.SourceRanges) == 0 {
		return everyone
	}
	return slices.SortedFunc(slices.Values(d.SourceRanges), netip.Prefix.Compare)
}

// fits reports whether the load balancer may be in the subnet at all.
func (d desired) fits(subnet Subnet) bool {
	return (d.internal || subnet.Public) && (!d.Network.Configured() || d.Network.Holds(subnet.model()))
}

// place returns the subnets that the Service names, else the first fit one in each zone.
func (d desired) place(state *State) ([]cloud.SubnetID, error) {
	for _, id := range d.subnets {
		subnet := findFunc(state.Subnets, func(s *Subnet) bool { return s.ID == id })
		if subnet == nil || !d.fits(*subnet) {
			return nil, cloud.Refuse(cloud.InvalidSetting,
				"annotation %s names %.200q, which is no subnet for a %s load balancer on this network",
				subnetsKey, id, exposure(d.internal))
		}
	}
	chosen, zones := slices.Clone(d.subnets), map[string]bool{}
	for _, subnet := range state.Subnets {
		forbidden := slices.ContainsFunc(d.ForbiddenNetworks, func(n cloud.Network) bool {
			return n.Touches(subnet.model())
		})
		if len(d.subnets) == 0 && d.fits(subnet) && !forbidden && !zones[subnet.Zone] {
			chosen, zones[subnet.Zone] = append(chosen, subnet.ID), true
		}
	}
	if len(chosen) == 0 {
		return nil, cloud.Refuse(cloud.InvalidSetting,
			"no subnet can hold a %s load balancer on this network; add one, or choose another network",
			exposure(d.internal))
	}
	slices.Sort(chosen)
	return slices.Compact(chosen), nil
}

// misplaced says how the load balancer's place differs from the one asked for, if it does.
func (d desired) misplaced(state *State, balancer *LoadBalancer) (cloud.Warning, bool) {
	if balancer.Internal != d.internal {
		return cloud.Warnf(cloud.NeedsReplacement,
			"load balancer %s is still %s and not %s, because that is fixed at creation; %s",
			balancer.ID, exposure(balancer.Internal), exposure(d.internal), cloud.ReplacementAdvice), true
	}
	outside := slices.ContainsFunc(state.Subnets, func(s Subnet) bool {
		return slices.Contains(balancer.Subnets, s.ID) && !d.fits(s)
	})
	if outside || len(d.subnets) > 0 && !lo.ElementsMatch(lo.Uniq(d.subnets), balancer.Subnets) {
		return cloud.Warnf(cloud.NeedsReplacement,
			"load balancer %s is still in %s, because subnets are fixed at creation; %s",
			balancer.ID, cloud.Summarize(balancer.Subnets), cloud.ReplacementAdvice), true
	}
	return cloud.Warning{}, false
}

func exposure(internal bool) string {
	if internal {
		return "private"
	}
	return "public"
}
