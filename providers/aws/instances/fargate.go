package instances

import (
	"context"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/tags"
)

// A Fargate Node runs one pod, and all that EC2 shows of it is a network interface. Its ProviderID
// names that interface's address, and is also its InstanceID, because addresses are used again:
//
//	aws:///us-west-2a/<task>/fargate-ip-10-0-55-27.us-west-2.compute.internal

const fargatePrefix = "fargate-"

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
	var instances []cloud.Instance
	for _, nic := range found {
		if !mayBeFargates(nic) {
			continue
		}
		for _, id := range byAddress[aws.ToString(nic.PrivateIpAddress)] {
			instances = append(instances, cloud.Instance{
				ID:            cloud.InstanceID(id),
				ProviderID:    id,
				State:         cloud.Running,
				Region:        c.region,
				Zone:          aws.ToString(nic.AvailabilityZone),
				Size:          cloud.Size{Type: "fargate"},
				Clusters:      tags.FromEC2(nic.TagSet).Clusters(),
				PodInterfaces: []cloud.Interface{toPodInterface(nic)},
				PodsOnly:      true,
			})
		}
	}
	return instances, nil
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
