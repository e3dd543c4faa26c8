package instances

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/tags"
)

// trunkTag names the trunk on each branch interface. EKS's VPC resource controller writes it, and
// finds its branches by it. Unlike the pod annotation vpc.amazonaws.com/pod-eni, no tenant can.
const trunkTag = "vpcresources.k8s.aws/trunk-eni-id"

// addBranches gives the instances the interfaces of their pods that have security groups of their
// own. DescribeInstances shows only the trunk, and without a trunk there is no call.
func (c *Client) addBranches(ctx context.Context, described []ec2types.Instance, instances []cloud.Instance) error {
	byTrunk := map[string]*cloud.Instance{}
	var trunks []string
	for i, instance := range described {
		for _, nic := range instance.NetworkInterfaces {
			if aws.ToString(nic.InterfaceType) == string(ec2types.NetworkInterfaceTypeTrunk) {
				id := aws.ToString(nic.NetworkInterfaceId)
				byTrunk[id] = &instances[i]
				trunks = append(trunks, id)
			}
		}
	}
	branches, err := c.describeInterfaces(ctx, "tag:"+trunkTag, trunks)
	if api.Forbidden(err) {
		// The Nodes and their other pods need no such permission.
		for _, instance := range byTrunk {
			instance.PodInterfacesUnread = "the credentials lack ec2:DescribeNetworkInterfaces"
		}
		return nil
	}
	if err != nil {
		return err
	}
	for _, branch := range branches {
		instance := byTrunk[tags.FromEC2(branch.TagSet)[trunkTag]]
		if instance != nil && branch.InterfaceType == ec2types.NetworkInterfaceTypeBranch {
			instance.PodInterfaces = append(instance.PodInterfaces, toPodInterface(branch))
		}
	}
	return nil
}

// describeInterfaces returns, by ID, those that have one of the values and pass the other filters.
func (c *Client) describeInterfaces(
	ctx context.Context, name string, values []string, others ...ec2types.Filter,
) ([]ec2types.NetworkInterface, error) {
	// The limit on values is for all of a call's filters together.
	chunkSize := api.MaxFilterValues - len(others)
	found, err := api.InChunks(values, chunkSize, func(chunk []string) ([]ec2types.NetworkInterface, error) {
		filters := append([]ec2types.Filter{api.Filter(name, chunk...)}, others...)
		return api.Pages(func(token *string) (*ec2.DescribeNetworkInterfacesOutput, error) {
			return c.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{
				Filters: filters, MaxResults: aws.Int32(api.EC2PageSize), NextToken: token,
			})
		}, func(page *ec2.DescribeNetworkInterfacesOutput) ([]ec2types.NetworkInterface, *string) {
			return page.NetworkInterfaces, page.NextToken
		})
	})
	slices.SortFunc(found, func(a, b ec2types.NetworkInterface) int {
		return cmp.Compare(aws.ToString(a.NetworkInterfaceId), aws.ToString(b.NetworkInterfaceId))
	})
	return found, err
}

func toPodInterface(from ec2types.NetworkInterface) cloud.Interface {
	nic := cloud.Interface{
		ID:     aws.ToString(from.NetworkInterfaceId),
		Subnet: cloud.SubnetID(aws.ToString(from.SubnetId)),
	}
	for _, group := range from.Groups {
		nic.SecurityGroups = append(nic.SecurityGroups, aws.ToString(group.GroupId))
	}
	addresses := []*string{from.PrivateIpAddress}
	for _, v6 := range from.Ipv6Addresses {
		addresses = append(addresses, v6.Ipv6Address)
	}
	for _, text := range addresses {
		if ip, err := netip.ParseAddr(aws.ToString(text)); err == nil {
			nic.Addresses = append(nic.Addresses, cloud.Address{IP: ip})
		}
	}
	return nic
}
