package subnets

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// zonesOf returns an NLB's zones with their addresses. lb may be nil.
func zonesOf(lb *snapshot.LoadBalancer) []elbv2types.AvailabilityZone {
	if lb == nil {
		return nil
	}
	return lb.V2.AvailabilityZones
}

// fixedAddresses returns an NLB's Elastic IPs or private addresses, by subnet. lb may be nil.
func fixedAddresses(lb *snapshot.LoadBalancer) map[cloud.SubnetID]elbv2types.SubnetMapping {
	addresses := map[cloud.SubnetID]elbv2types.SubnetMapping{}
	for _, zone := range zonesOf(lb) {
		for _, address := range zone.LoadBalancerAddresses {
			mapping := elbv2types.SubnetMapping{AllocationId: address.AllocationId}
			if lb.Internal {
				mapping.PrivateIPv4Address = address.PrivateIPv4Address
			}
			if mapping.AllocationId != nil || mapping.PrivateIPv4Address != nil {
				addresses[cloud.SubnetID(aws.ToString(zone.SubnetId))] = mapping
			}
		}
	}
	return addresses
}

// Mappings returns Next, with the fixed addresses.
func (p *Placement) Mappings() []elbv2types.SubnetMapping {
	var mappings []elbv2types.SubnetMapping
	for _, subnet := range p.Next {
		mapping := p.addresses[subnet.ID]
		mapping.SubnetId = aws.String(string(subnet.ID))
		if p.DualStack {
			mapping.IPv6Address = p.ipv6AddressIn(subnet)
			mapping.SourceNatIpv6Prefix = p.sourceNATPrefixIn(subnet)
		}
		mappings = append(mappings, mapping)
	}
	return mappings
}

// ipv6AddressIn returns nil to leave the choice to AWS.
func (p *Placement) ipv6AddressIn(subnet Subnet) *string {
	ip, named := lo.Find(p.b.Want.IPv6Addresses, subnet.contains)
	// AWS cannot change the IPv6 address in a subnet that the load balancer is in.
	if !named || p.Found.covers(subnet.Zone) && !p.hasIPv6(ip) {
		return nil
	}
	return aws.String(ip.String())
}

// sourceNATPrefixIn returns nil to leave the choice to AWS.
func (p *Placement) sourceNATPrefixIn(subnet Subnet) *string {
	for _, prefix := range p.b.Want.SourceNATPrefixes {
		if subnet.contains(prefix.Addr()) {
			return aws.String(prefix.String())
		}
	}
	return nil
}

// addressesIn returns the allocation IDs and private addresses that the subnets have, or are to get.
func (p *Placement) addressesIn(subnets List) []string {
	var addresses []string
	for _, subnet := range subnets {
		mapping := p.addresses[subnet.ID]
		if address := cmp.Or(mapping.AllocationId, mapping.PrivateIPv4Address); aws.ToString(address) != "" {
			addresses = append(addresses, *address)
		}
	}
	return addresses
}

// chooseAddresses keeps the addresses of the subnets that stay, and gives the Service's others to the new subnets.
func (p *Placement) chooseAddresses(ctx context.Context) error {
	want := p.b.Want
	attached := p.addressesIn(p.Found)
	staying := p.addressesIn(p.Found.ByIDs(p.wanted.IDs()))
	for _, id := range lo.Intersect(slices.Concat(want.ElasticIPs, want.PrivateIPs), staying) {
		p.b.Refer(cloud.Addresses, id, true, publicIPs(p.b.Live, id)...)
	}
	p.referToKeptAddresses()

	added := p.wanted.without(p.Found)
	newElasticIPs := lo.Without(want.ElasticIPs, staying...)
	newPrivateIPs := lo.Without(want.PrivateIPs, staying...)
	missing := slices.Concat(newElasticIPs, newPrivateIPs)
	var err error
	switch {
	case len(want.ElasticIPs) > 0 && p.b.Plan.Internal, len(want.PrivateIPs) > 0 && !p.b.Plan.Internal:
		// The model has reported that.
		return nil
	case len(added) == 0 && len(missing) > 0:
		p.b.Report(model.NeedsReplacement(
			"the load balancer does not have the addresses %s that annotations name", plan.Join(missing)))
		return nil
	case len(want.ElasticIPs) > 0:
		err = p.assignElasticIPs(added, newElasticIPs)
	case len(want.PrivateIPs) > 0:
		err = p.assignPrivateIPs(added, newPrivateIPs)
	}
	if err != nil {
		return err
	}

	for _, step := range p.steps {
		if len(lo.FindDuplicates(p.addressesIn(step))) > 0 {
			return cloud.Refuse(cloud.InvalidSetting,
				"annotations %s and %s would put an Elastic IP in two subnets at once; change one subnet at a time",
				model.KeySubnets, model.KeyEIPs)
		}
	}
	return p.checkElasticIPs(ctx, newElasticIPs, attached)
}

// assignElasticIPs pairs subnets and allocation IDs in order.
func (p *Placement) assignElasticIPs(subnets List, ids []string) error {
	if len(ids) != len(subnets) {
		return cloud.Refuse(cloud.InvalidSetting,
			"annotation %s has %d unused addresses; allowed: one for each of %s",
			model.KeyEIPs, len(ids), plan.Join(subnets.IDs()))
	}
	for i, subnet := range subnets {
		p.addresses[subnet.ID] = elbv2types.SubnetMapping{AllocationId: &ids[i]}
	}
	return nil
}

// assignPrivateIPs gives each subnet the address that lies in it.
func (p *Placement) assignPrivateIPs(subnets List, ips []string) error {
	if len(ips) != len(subnets) {
		return cloud.Refuse(cloud.InvalidSetting,
			"annotation %s has %d unused addresses; allowed: one in each of %s",
			model.KeyPrivateIPs, len(ips), plan.Join(subnets.IDs()))
	}
	for _, subnet := range subnets {
		ip, found := lo.Find(ips, func(ip string) bool { return subnet.contains(model.ParseIP(ip)) })
		if !found {
			return cloud.Refuse(cloud.InvalidSetting,
				"annotation %s has no address in %s (%s); allowed: one in each subnet",
				model.KeyPrivateIPs, subnet.ID, subnet.CIDRs[0])
		}
		p.addresses[subnet.ID] = elbv2types.SubnetMapping{PrivateIPv4Address: &ip}
		p.b.Refer(cloud.Addresses, ip, false)
	}
	return nil
}

// checkElasticIPs keeps a tenant from taking another cluster's address, where IAM lets Mooring tell.
func (p *Placement) checkElasticIPs(ctx context.Context, ids, attached []string) error {
	if len(ids) == 0 {
		return nil
	}
	input := &ec2.DescribeAddressesInput{Filters: []ec2types.Filter{api.Filter("allocation-id", ids...)}}
	out, err := p.b.Writer.API.EC2.DescribeAddresses(ctx, input)
	if api.Forbidden(err) {
		for _, id := range ids {
			p.b.Refer(cloud.Addresses, id, slices.Contains(attached, id))
		}
		return nil
	}
	if err != nil {
		return err
	}

	for _, id := range ids {
		address, found := lo.Find(out.Addresses, func(a ec2types.Address) bool {
			return aws.ToString(a.AllocationId) == id
		})
		if !found {
			return cloud.Refuse(cloud.InvalidSetting,
				"annotation %s names %s, which does not exist in this region; "+
					"allowed: a free Elastic IP's allocation ID",
				model.KeyEIPs, id)
		}
		owners := tags.FromEC2(address.Tags).OwnedElsewhere(p.b.Spec.Cluster.ID)
		if len(owners) > 0 {
			return cloud.Refuse(cloud.NotOwner,
				"annotation %s names %s, which belongs to cluster %q; choose another",
				model.KeyEIPs, id, cloud.Summarize(owners))
		}
		var aliases []string
		if address.PublicIp != nil {
			aliases = append(aliases, *address.PublicIp)
		}
		p.b.Refer(cloud.Addresses, id, slices.Contains(attached, id), aliases...)
	}
	return nil
}

// publicIPs returns the address of an Elastic IP that the load balancer has.
func publicIPs(lb *snapshot.LoadBalancer, allocation string) []string {
	var ips []string
	for _, zone := range zonesOf(lb) {
		for _, address := range zone.LoadBalancerAddresses {
			if aws.ToString(address.AllocationId) == allocation {
				ips = append(ips, aws.ToString(address.IpAddress))
			}
		}
	}
	return ips
}

// hasIPv6 reports whether the live load balancer has the address.
func (p *Placement) hasIPv6(ip netip.Addr) bool {
	for _, zone := range zonesOf(p.b.Live) {
		for _, address := range zone.LoadBalancerAddresses {
			if model.ParseIP(aws.ToString(address.IPv6Address)) == ip {
				return true
			}
		}
	}
	return false
}

// chooseIPv6Addresses checks that the named addresses and prefixes are one for each subnet.
func (p *Placement) chooseIPv6Addresses() error {
	want := p.b.Want
	if err := p.requireOneInEachSubnet(model.KeyIPv6Addresses, want.IPv6Addresses); err != nil {
		return err
	}
	var prefixStarts []netip.Addr
	for _, prefix := range want.SourceNATPrefixes {
		prefixStarts = append(prefixStarts, prefix.Addr())
	}
	if err := p.requireOneInEachSubnet(model.KeySourceNATPrefixes, prefixStarts); err != nil {
		return err
	}

	for _, ip := range want.IPv6Addresses {
		attached := p.hasIPv6(ip)
		p.b.Refer(cloud.Addresses, ip.String(), attached)
		inLiveSubnet := slices.ContainsFunc(p.Found, func(s Subnet) bool { return s.contains(ip) })
		if inLiveSubnet && !attached {
			p.b.Report(model.NeedsReplacement(
				"the load balancer does not have the address %s that annotation %s names", ip, model.KeyIPv6Addresses))
		}
	}
	return nil
}

// requireOneInEachSubnet accepts an empty list too.
func (p *Placement) requireOneInEachSubnet(key fmt.Stringer, ips []netip.Addr) error {
	lacksOne := func(s Subnet) bool { return !slices.ContainsFunc(ips, s.contains) }
	if len(ips) == 0 || len(ips) == len(p.wanted) && !slices.ContainsFunc(p.wanted, lacksOne) {
		return nil
	}
	return cloud.Refuse(cloud.InvalidSetting,
		"annotation %s does not fit the subnets; allowed: one in each of %s", key, plan.Join(p.wanted.IDs()))
}
