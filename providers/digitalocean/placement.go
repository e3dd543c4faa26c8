package digitalocean

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/digitalocean/godo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// place decides what is fixed at creation.
func (b *builder) place(env environment) {
	asked := godo.LoadBalancerRequest{
		Type:          string(keyType.Or(b.values, "")),
		Network:       b.askedNetwork(),
		NetworkStack:  keyStack.Or(b.values, ""),
		IP:            keyIP.Or(b.values, ""),
		VPCSubnetUUID: keySubnet.Or(b.values, ""),
		ProjectID:     keyProject.Or(b.values, ""),
	}
	isInternal := asked.Network == internal || b.live != nil && b.live.Network == internal
	if isInternal && asked.NetworkStack == dualStack {
		b.warnUnused("on an internal load balancer, which has only IPv4", keyStack.String())
		asked.NetworkStack = ""
	}
	if b.live != nil {
		b.keepPlace(asked)
	} else {
		b.choosePlace(asked, env)
	}
	b.referToAddress(asked.IP)
	b.checkFamilies(asked.NetworkStack)
	b.checkNamedNetwork(env.vpcs)
}

// referToAddress lets the config's policy judge the load balancer's address.
func (b *builder) referToAddress(askedIP string) {
	if askedIP != "" && (b.live == nil || b.live.IP == askedIP) {
		b.references = append(b.references,
			cloud.Reference{Kind: cloud.Addresses, ID: askedIP, Attached: b.live != nil})
	} else if b.hasPublicIP() && slices.Contains(b.spec.Restricted, cloud.Addresses) {
		// The API does not say whether the address is the account's own.
		b.references = append(b.references, cloud.Reference{
			Kind: cloud.Addresses, ID: b.live.IP, Attached: true, MaybeAssigned: true,
			Detach: "use another load balancer, since an address is fixed at creation",
		})
	}
}

func (b *builder) checkFamilies(askedStack string) {
	serviceHasIPv6 := slices.Contains(b.spec.Families, cloud.IPv6)
	isDualStack := b.want.NetworkStack == dualStack
	switch {
	case serviceHasIPv6 && !isDualStack:
		b.warn(cloud.IgnoredSetting,
			"spec.ipFamilies has IPv6, but the load balancer has only IPv4; see annotation %s", keyStack)
	case !serviceHasIPv6 && isDualStack && askedStack == dualStack && !b.isProxy():
		b.warn(cloud.IgnoredSetting,
			"the load balancer's IPv6 address serves nothing, because a %s load balancer passes packets through "+
				"and the Service has only IPv4; add IPv6 to spec.ipFamilies",
			passThrough)
	}
}

func (b *builder) checkNamedNetwork(vpcs []*godo.VPC) {
	network := b.spec.Network
	if !network.Configured() || b.want.Network != internal || slices.ContainsFunc(b.subnets(vpcs), network.Holds) {
		return
	}
	b.refuse(cloud.Unsupported,
		"a DigitalOcean load balancer must be in the VPC of its Nodes (%s), and network %q does not cover that; "+
			"use mooring.dev/network: internal",
		cmp.Or(b.want.VPCUUID, "the region's default"), network.Name)
}

func (b *builder) hasPublicIP() bool {
	return b.live != nil && b.live.IP != "" && b.want.Network != internal
}

func (b *builder) askedNetwork() string {
	annotated := keyNetwork.Or(b.values, "")
	if b.spec.Network.Name == "" {
		return annotated
	}
	named := internal
	if b.spec.Network.Name == cloud.External {
		named = external
	}
	if annotated != "" && annotated != named {
		b.refuse(cloud.InvalidSetting,
			"annotation %s is %s, which contradicts mooring.dev/network: %s; "+
				"for a private load balancer, keep only the one that asks for that",
			keyNetwork, annotated, b.spec.Network.Name)
	}
	return named
}

func (b *builder) choosePlace(asked godo.LoadBalancerRequest, env environment) {
	kind := env.settings.DefaultType
	if needsProxy(b.spec) {
		kind = proxy
	}
	b.want.Region = env.region
	b.want.Type = cmp.Or(asked.Type, string(kind))
	b.want.Network = cmp.Or(asked.Network, external)
	b.want.IP = asked.IP
	b.want.VPCSubnetUUID = asked.VPCSubnetUUID
	b.want.ProjectID = cmp.Or(asked.ProjectID, env.settings.ProjectID)
	b.want.VPCUUID = cmp.Or(env.settings.VPCID, commonestVPC(b.spec.Targets, env.region))
	b.want.NetworkStack = b.chooseStack(asked.NetworkStack)
}

func (b *builder) chooseStack(asked string) string {
	if b.want.Network == internal {
		return ipv4Only
	}
	if b.isProxy() {
		// A proxy turns IPv6 into IPv4.
		return cmp.Or(asked, dualStack)
	}

	// Behind a pass-through, the Nodes and the Service itself must have IPv6.
	reachable := 0
	var withoutIPv6 []string
	for _, target := range b.spec.Targets {
		if !hasPublic(target.Instance, cloud.IPv4) {
			continue
		}
		reachable++
		if !hasPublic(target.Instance, cloud.IPv6) {
			withoutIPv6 = append(withoutIPv6, target.Node)
		}
	}
	if asked == dualStack && len(withoutIPv6) > 0 {
		b.refuse(cloud.InvalidSetting,
			"a %s %s load balancer needs IPv6 on every Node, and these have none: %s; "+
				"enable it, or remove annotation %s",
			dualStack, passThrough, cloud.Summarize(sorted(withoutIPv6)), keyStack)
	}
	if asked != "" {
		return asked
	}
	if reachable > 0 && len(withoutIPv6) == 0 && slices.Contains(b.spec.Families, cloud.IPv6) {
		return dualStack
	}
	return ipv4Only
}

// needsProxy reports whether the Service asks for what only a proxy can give. A host name
// is meant to keep the IP out of the status, and a pass-through cannot work without it.
func needsProxy(spec cloud.Spec) bool {
	if keyProxyHeader.Or(annotation.NewReader(spec.Annotations), false) || namesCertificate(spec) {
		return true
	}
	lacksNodePort := func(port cloud.Port) bool { return port.NodePort == 0 }
	return hostnameOf(spec) != "" && !slices.ContainsFunc(spec.Ports, lacksNodePort)
}

// commonestVPC is where most Nodes are. The region's default VPC may hold none.
func commonestVPC(targets []cloud.Target, region string) string {
	count := map[string]int{}
	for _, target := range targets {
		if target.Instance.Region == region {
			count[vpcOf(target.Instance)]++
		}
	}
	best := ""
	for _, vpc := range slices.Sorted(maps.Keys(count)) {
		if count[vpc] > count[best] {
			best = vpc
		}
	}
	return best
}

// keepPlace restates what cannot change, and reports where the Service asks for something else.
func (b *builder) keepPlace(asked godo.LoadBalancerRequest) {
	found := b.live.request()
	b.want.Region = found.Region
	b.want.Type = found.Type
	b.want.Network = found.Network
	b.want.NetworkStack = found.NetworkStack
	b.want.VPCUUID = found.VPCUUID
	b.want.VPCSubnetUUID = found.VPCSubnetUUID
	b.want.ProjectID = found.ProjectID
	b.want.TLSCipherPolicy = found.TLSCipherPolicy
	b.want.Algorithm = found.Algorithm

	if asked.Network == internal && found.Network != internal {
		b.problem(cloud.Unsafe, cloud.NeedsReplacement,
			"load balancer %q is still public: DigitalOcean cannot make it internal; %s",
			b.live.Name, cloud.ReplacementAdvice)
	}
	if asked.Network != internal && found.Network == internal {
		b.warn(cloud.NeedsReplacement,
			"the load balancer is still internal: DigitalOcean cannot make it public; %s", cloud.ReplacementAdvice)
	}
	b.warnIfChanged(keyType.String(), asked.Type, found.Type)
	b.warnIfChanged(keyStack.String(), asked.NetworkStack, cmp.Or(found.NetworkStack, ipv4Only))
	b.warnIfChanged(keyIP.String(), asked.IP, b.live.IP)
	b.warnIfChanged(keySubnet.String(), asked.VPCSubnetUUID, found.VPCSubnetUUID)
	if asked.ProjectID != "" && asked.ProjectID != found.ProjectID {
		b.warn(cloud.IgnoredSetting,
			"annotation %s applies only at creation, and the load balancer is in project %q; "+
				"move it with `doctl projects resources assign`",
			keyProject, found.ProjectID)
	}
}

func (b *builder) warnIfChanged(key, asked, found string) {
	if asked != "" && found != "" && asked != found {
		b.warn(cloud.NeedsReplacement,
			"annotation %s is %s, but the load balancer keeps %s; %s", key, asked, found, cloud.ReplacementAdvice)
	}
}

// subnets says where an internal load balancer has its address.
func (b *builder) subnets(vpcs []*godo.VPC) []cloud.Subnet {
	if b.want.Network != internal {
		return nil
	}
	place := cloud.Subnet{ID: cloud.SubnetID(b.want.VPCUUID)}
	for _, vpc := range vpcs {
		isDefault := vpc.Default && vpc.RegionSlug == b.want.Region
		if vpc.ID == b.want.VPCUUID || b.want.VPCUUID == "" && isDefault {
			place.ID = cloud.SubnetID(vpc.ID)
			if cidr, err := netip.ParsePrefix(vpc.IPRange); err == nil {
				place.CIDRs = []netip.Prefix{cidr}
			}
		}
	}
	subnets := []cloud.Subnet{place, {ID: cloud.SubnetID(b.want.VPCSubnetUUID)}}
	return slices.DeleteFunc(subnets, func(s cloud.Subnet) bool { return s.ID == "" })
}
