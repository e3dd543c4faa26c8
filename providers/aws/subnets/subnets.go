// Package subnets decides which subnets a load balancer is in, and with which addresses.
package subnets

import (
	"net/netip"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/tags"
)

// Subnet is one of the VPC's.
type Subnet struct {
	cloud.Subnet
	Tags tags.Set
	// Routes is its route table.
	Routes routes.Table
	// Public means that it routes to an internet gateway.
	Public bool
	// BehindNAT means that it reaches the internet only through a NAT gateway, so no client there can reach it.
	BehindNAT bool
	// Edge means that it is in a Local Zone, a Wavelength Zone or an Outpost.
	Edge bool
	// Full means that it has too few free addresses for another load balancer.
	Full bool
}

// minFreeAddresses is what ELB asks of a subnet.
const minFreeAddresses = 8

// Has reports whether the subnet has a range of the family.
func (s Subnet) Has(family cloud.Family) bool {
	return slices.ContainsFunc(s.CIDRs, func(cidr netip.Prefix) bool { return cloud.FamilyOf(cidr.Addr()) == family })
}

func (s Subnet) contains(ip netip.Addr) bool {
	return slices.ContainsFunc(s.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}

// List is a list of subnets.
type List []Subnet

// IDs returns the subnets' IDs.
func (l List) IDs() []string {
	ids := make([]string, len(l))
	for i, subnet := range l {
		ids[i] = string(subnet.ID)
	}
	return ids
}

// ByIDs returns those that have one of the IDs.
func (l List) ByIDs(ids []string) List {
	return l.where(func(s Subnet) bool { return slices.Contains(ids, string(s.ID)) })
}

func (l List) has(id cloud.SubnetID) bool {
	return slices.ContainsFunc(l, func(s Subnet) bool { return s.ID == id })
}

func (l List) where(keep func(Subnet) bool) List {
	var kept List
	for _, subnet := range l {
		if keep(subnet) {
			kept = append(kept, subnet)
		}
	}
	return kept
}

func (l List) without(other List) List {
	return l.where(func(s Subnet) bool { return !other.has(s.ID) })
}

func (l List) same(other List) bool { return lo.ElementsMatch(l.IDs(), other.IDs()) }

func (l List) inZone(zone string) (Subnet, bool) {
	return lo.Find(l, func(s Subnet) bool { return s.Zone == zone })
}

func (l List) covers(zone string) bool {
	return slices.ContainsFunc(l, func(s Subnet) bool { return s.Zone == zone })
}
