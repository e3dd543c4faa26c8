package instances

import (
	"context"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/tags"
)

// A Fargate Node runs one pod, and all that EC2 shows of it is a network interface. Its ProviderID
// names that interface's address, and is also its InstanceID, because addresses are used again:
//
//	aws:///us-west-2a/<task>/fargate-ip-10-0-55-27.us-west-2.compute.internal

const (
	fargatePrefix = "fargate-"
	// eksClusterTag is on the cluster security group, which a Fargate pod has by default. Only AWS can change it.
	eksClusterTag = "aws:eks:cluster-name"
)

// otherServices have interfaces that look like Fargate's, but for their requester.
var otherServices = []string{"amazon-elb", "amazon-rds", "amazon-elasticache", "amazon-redshift"}

func isFargate(providerID string) bool {
	return strings.HasPrefix(path.Base(providerID), fargatePrefix)
}

// fargateAddress returns the address in a Fargate Node's ProviderID, or the zero one.
func fargateAddress(providerID string) netip.Addr {
	text := strings.TrimPrefix(path.Base(providerID), fargatePrefix)
	if dashed, isHostName := strings.CutPrefix(text, "ip-"); isHostName {
		text = strings.ReplaceAll(hostPart(dashed), "-", ".")
	}
	address, err := netip.ParseAddr(text)
	if err != nil || !address.Is4() {
		return netip.Addr{}
	}
	return address
}

func (c *Client) parseFargateID(text string) (cloud.InstanceID, error) {
	if !fargateAddress(text).IsValid() {
		return "", cloud.Errorf(cloud.Invalid, "ProviderID %.200q is a Fargate Node's, but names no IPv4 address", text)
	}
	if err := checkRegion(text, path.Dir(text), c.region); err != nil {
		return "", err
	}
	return cloud.InstanceID(text), nil
}

// fargateInstances leaves out the Nodes whose interface EC2 does not show in the cluster's VPC.
func (c *Client) fargateInstances(ctx context.Context, ids []string) ([]cloud.Instance, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	vpc, err := c.VPC(ctx)
	if err != nil {
		return nil, err
	}
	byAddress := map[string][]string{}
	for _, id := range ids {
		address := fargateAddress(id).String()
		byAddress[address] = append(byAddress[address], id)
	}
	addresses := slices.Sorted(maps.Keys(byAddress))
	found, err := c.describeInterfaces(ctx, "addresses.private-ip-address", addresses, api.Filter("vpc-id", vpc))
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(nic ec2types.NetworkInterface) bool { return !mayBeFargates(nic) })
	groups, err := c.tagsOfGroups(ctx, found)
	if err != nil {
		return nil, err
	}
	var instances []cloud.Instance
	for _, nic := range found {
		for _, id := range byAddress[aws.ToString(nic.PrivateIpAddress)] {
			instances = append(instances, cloud.Instance{
				ID:            cloud.InstanceID(id),
				ProviderID:    id,
				State:         cloud.Running,
				Region:        c.region,
				Zone:          aws.ToString(nic.AvailabilityZone),
				Size:          cloud.Size{Type: "fargate"},
				Clusters:      clustersOf(nic, groups),
				Hostname:      path.Base(id),
				PodInterfaces: []cloud.Interface{toPodInterface(nic)},
				PodsOnly:      true,
			})
		}
	}
	return instances, nil
}

// tagsOfGroups returns the tags of the interfaces' security groups, by ID.
func (c *Client) tagsOfGroups(ctx context.Context, nics []ec2types.NetworkInterface) (map[string]tags.Set, error) {
	ids := sets.New[string]()
	for _, nic := range nics {
		for _, group := range nic.Groups {
			ids.Insert(aws.ToString(group.GroupId))
		}
	}
	describe := func(chunk []string) ([]ec2types.SecurityGroup, error) {
		filters := []ec2types.Filter{api.Filter("group-id", chunk...)}
		return api.PagesTwice(func(token *string) (*ec2.DescribeSecurityGroupsOutput, error) {
			return c.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{
				Filters: filters, MaxResults: aws.Int32(api.EC2PageSize), NextToken: token,
			})
		}, func(page *ec2.DescribeSecurityGroupsOutput) ([]ec2types.SecurityGroup, *string) {
			return page.SecurityGroups, page.NextToken
		})
	}
	groups, err := api.InChunks(sets.List(ids), api.MaxFilterValues, describe)
	if err != nil {
		return nil, err
	}
	byID := map[string]tags.Set{}
	for _, group := range groups {
		set := tags.FromEC2(group.Tags)
		if name := set[eksClusterTag]; name != "" {
			set[tags.ClusterKey(cloud.ClusterID(name))] = tags.Owned
		}
		byID[aws.ToString(group.GroupId)] = set
	}
	return byID, nil
}

// clustersOf returns the clusters that may use an interface: one of its security groups has their
// tag, and neither it nor any of its groups belongs to another.
func clustersOf(nic ec2types.NetworkInterface, groups map[string]tags.Set) []cloud.ClusterID {
	all := []tags.Set{tags.FromEC2(nic.TagSet)}
	tagged := sets.New[cloud.ClusterID]()
	for _, group := range nic.Groups {
		set, shown := groups[aws.ToString(group.GroupId)]
		if !shown {
			return nil
		}
		all = append(all, set)
		tagged.Insert(set.Clusters()...)
	}
	return slices.DeleteFunc(sets.List(tagged), func(cluster cloud.ClusterID) bool {
		return slices.ContainsFunc(all, func(set tags.Set) bool { return len(set.OwnedElsewhere(cluster)) > 0 })
	})
}

// mayBeFargates rules out what EC2 shows to be something else. AWS documents no mark of Fargate's own.
func mayBeFargates(nic ec2types.NetworkInterface) bool {
	isPlain := nic.InterfaceType == ec2types.NetworkInterfaceTypeInterface ||
		nic.InterfaceType == ec2types.NetworkInterfaceTypeBranch
	onInstance := nic.Attachment != nil && aws.ToString(nic.Attachment.InstanceId) != "" ||
		tags.FromEC2(nic.TagSet)[trunkTag] != ""
	return isPlain && !onInstance && nic.Status == ec2types.NetworkInterfaceStatusInUse &&
		!slices.Contains(otherServices, aws.ToString(nic.RequesterId))
}
