package instances

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/tags"
)

// ID returns the instance's ID.
func ID(instance ec2types.Instance) string { return aws.ToString(instance.InstanceId) }

// StateOf takes a state that it does not know for a live one.
func StateOf(instance ec2types.Instance) cloud.InstanceState {
	if instance.State == nil {
		return cloud.Starting
	}
	return cmp.Or(instanceStates[instance.State.Name], cloud.Starting)
}

func zoneOf(instance ec2types.Instance) string {
	return aws.ToString(lo.FromPtr(instance.Placement).AvailabilityZone)
}

func (c *Client) toInstances(ctx context.Context, found []ec2types.Instance) ([]cloud.Instance, error) {
	c.catalog.learn(ctx, found)
	instances := lo.Map(found, func(from ec2types.Instance, _ int) cloud.Instance {
		id, privateDNS := cloud.InstanceID(ID(from)), aws.ToString(from.PrivateDnsName)
		return cloud.Instance{
			ID:         id,
			ProviderID: providerID(zoneOf(from), id),
			State:      StateOf(from),
			Region:     c.region,
			Zone:       zoneOf(from),
			Size:       c.catalog.size(from),
			Spot:       from.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot,
			Clusters:   tags.FromEC2(from.Tags).Clusters(),
			Names:      sets.List(sets.New(lo.Compact([]string{string(id), privateDNS, hostPart(privateDNS)})...)),
			Hostname:   privateDNS,
			PrivateDNS: privateDNS,
			PublicDNS:  aws.ToString(from.PublicDnsName),
			Interfaces: InterfacesOf(from),
			Labels:     c.catalog.labels(from),
		}
	})
	return instances, c.addBranches(ctx, found, instances)
}

// InterfacesOf orders by card and then device, since device numbers repeat across
// cards, and leaves out those that are coming or going.
func InterfacesOf(instance ec2types.Instance) []cloud.Interface {
	attached := lo.Filter(instance.NetworkInterfaces, func(nic ec2types.InstanceNetworkInterface, _ int) bool {
		return nic.Status == ec2types.NetworkInterfaceStatusInUse && nic.Attachment != nil
	})
	slices.SortFunc(attached, func(a, c ec2types.InstanceNetworkInterface) int {
		return cmp.Or(
			cmp.Compare(aws.ToInt32(a.Attachment.NetworkCardIndex), aws.ToInt32(c.Attachment.NetworkCardIndex)),
			cmp.Compare(aws.ToInt32(a.Attachment.DeviceIndex), aws.ToInt32(c.Attachment.DeviceIndex)),
			cmp.Compare(aws.ToString(a.PrivateIpAddress), aws.ToString(c.PrivateIpAddress)))
	})
	interfaces := make([]cloud.Interface, len(attached))
	for i, nic := range attached {
		interfaces[i] = cloud.Interface{
			ID:          aws.ToString(nic.NetworkInterfaceId),
			DeviceIndex: int(aws.ToInt32(nic.Attachment.DeviceIndex)),
			Subnet:      cloud.SubnetID(aws.ToString(nic.SubnetId)),
			SecurityGroups: lo.Map(nic.Groups, func(group ec2types.GroupIdentifier, _ int) string {
				return aws.ToString(group.GroupId)
			}),
		}
		for _, prefix := range slices.Concat(
			lo.Map(nic.Ipv4Prefixes, func(p ec2types.InstanceIpv4Prefix, _ int) *string { return p.Ipv4Prefix }),
			lo.Map(nic.Ipv6Prefixes, func(p ec2types.InstanceIpv6Prefix, _ int) *string { return p.Ipv6Prefix }),
		) {
			if cidr, err := netip.ParsePrefix(aws.ToString(prefix)); err == nil {
				interfaces[i].Prefixes = append(interfaces[i].Prefixes, cidr)
			}
		}
		var public *string
		if i == 0 {
			public = instance.PublicIpAddress
		}
		interfaces[i].Addresses = toAddresses(nic, public)
	}
	return interfaces
}

func toAddresses(nic ec2types.InstanceNetworkInterface, instancePublic *string) []cloud.Address {
	var addresses []cloud.Address
	add := func(text *string, public bool) {
		ip, err := netip.ParseAddr(aws.ToString(text))
		if address := (cloud.Address{IP: ip, Public: public}); err == nil && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	add(nic.PrivateIpAddress, false)
	for _, private := range nic.PrivateIpAddresses {
		add(private.PrivateIpAddress, false)
	}
	add(instancePublic, true)
	if nic.Association != nil {
		add(nic.Association.PublicIp, true)
	}
	for _, v6 := range nic.Ipv6Addresses {
		if aws.ToBool(v6.IsPrimaryIpv6) {
			add(v6.Ipv6Address, false)
		}
	}
	for _, v6 := range nic.Ipv6Addresses {
		add(v6.Ipv6Address, false)
	}
	return addresses
}

// IsAlive reports whether the instance is starting or running.
func IsAlive(instance ec2types.Instance) bool {
	return StateOf(instance) == cloud.Running || StateOf(instance) == cloud.Starting
}
