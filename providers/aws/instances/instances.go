// Package instances finds EC2 instances, and the one that Mooring runs on.
package instances

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/tags"
)

// Client implements cloud.Instances and cloud.ClusterFinder.
type Client struct {
	ec2           *api.EC2
	metadata      api.Metadata
	region, vpcID string
	fargate       bool
	catalog       *catalog
	self          atomic.Pointer[ec2types.Instance]
}

// Config is what a Client needs to know.
type Config struct {
	Region string
	// VPCID is empty if it is that of the instance that Mooring runs on.
	VPCID string
	// TopologyTypes match the instance types that always have a network topology.
	TopologyTypes *regexp.Regexp
	// Fargate makes Fargate Nodes count as instances. It is off wherever Mooring may delete Nodes.
	Fargate bool
}

// New makes a Client.
func New(client *api.EC2, metadata api.Metadata, config Config) *Client {
	return &Client{
		ec2: client, metadata: metadata, region: config.Region, vpcID: config.VPCID, fargate: config.Fargate,
		catalog: newCatalog(client, config.TopologyTypes),
	}
}

// Zones lists the region's zones.
func (c *Client) Zones(ctx context.Context, maxAge time.Duration) ([]ec2types.AvailabilityZone, error) {
	return c.catalog.zoneList.Get(ctx, maxAge)
}

var (
	instanceStates = map[ec2types.InstanceStateName]cloud.InstanceState{
		ec2types.InstanceStateNameRunning:      cloud.Running,
		ec2types.InstanceStateNameStopping:     cloud.Stopping,
		ec2types.InstanceStateNameShuttingDown: cloud.Stopping,
		ec2types.InstanceStateNameStopped:      cloud.Stopped,
		ec2types.InstanceStateNameTerminated:   cloud.Terminated,
	}
	// NotTerminated is a filter for DescribeInstances.
	NotTerminated = api.Filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down")
)

// InstancesByID implements cloud.Instances.
func (c *Client) InstancesByID(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	var ofEC2, ofFargate []string
	for _, id := range ids {
		if isFargate(string(id)) {
			ofFargate = append(ofFargate, string(id))
		} else {
			ofEC2 = append(ofEC2, string(id))
		}
	}
	found, err := c.DescribeByID(ctx, ofEC2)
	if err != nil {
		return nil, err
	}
	instances, err := c.toInstances(ctx, found)
	if err != nil {
		return nil, err
	}
	fargate, err := c.fargateInstances(ctx, ofFargate)
	if err != nil {
		return nil, err
	}
	return append(instances, fargate...), nil
}

// InstancesByHint implements cloud.Instances.
func (c *Client) InstancesByHint(ctx context.Context, hints cloud.Hints) ([]cloud.Instance, error) {
	vpc, err := c.VPC(ctx)
	if err != nil {
		return nil, err
	}
	found, err := c.DescribeByHint(ctx, vpc, hints)
	if err != nil {
		return nil, err
	}
	instances, err := c.toInstances(ctx, found)
	if err != nil {
		return nil, err
	}
	// A name that starts with an instance ID, or with the first label of a private DNS name, stands for that
	// instance whatever its domain: a VPC's DHCP options change the domain that the kubelet sees.
	named := map[string][]string{}
	for _, name := range hints.Names {
		named[hostPart(name)] = append(named[hostPart(name)], name)
	}
	for i, instance := range instances {
		instances[i].Names = sets.List(sets.New(slices.Concat(instance.Names, named[string(instance.ID)],
			named[hostPart(instance.PrivateDNS)])...))
	}
	return instances, nil
}

// InstancesInCluster implements cloud.Instances.
func (c *Client) InstancesInCluster(ctx context.Context, cluster cloud.ClusterID) ([]cloud.Instance, error) {
	return TaggedFor(cluster, func(tag ec2types.Filter) ([]cloud.Instance, error) {
		// The SDK's form is several times the size, so only a page of it is held.
		type page struct {
			instances []cloud.Instance
			next      *string
		}
		return api.Pages(func(token *string) (*page, error) {
			out, err := c.pages(ctx, tag)(token)
			if err != nil {
				return nil, err
			}
			found, next := instancesOn(out)
			instances, err := c.toInstances(ctx, found)
			return &page{instances, next}, err
		}, func(p *page) ([]cloud.Instance, *string) { return p.instances, p.next })
	}, func(instance cloud.Instance) string { return string(instance.ID) })
}

// TagsOfMembers returns the tags of each instance that has the security group.
func (c *Client) TagsOfMembers(ctx context.Context, group string) ([]tags.Set, error) {
	return api.Pages(c.pages(ctx, api.Filter("instance.group-id", group)),
		func(page *ec2.DescribeInstancesOutput) ([]tags.Set, *string) {
			found, next := instancesOn(page)
			return lo.Map(found, func(i ec2types.Instance, _ int) tags.Set { return tags.FromEC2(i.Tags) }), next
		})
}

// TaggedFor lists what has either spelling of the cluster's tag.
func TaggedFor[T any](cluster cloud.ClusterID, list func(tag ec2types.Filter) ([]T, error), id func(T) string) ([]T,
	error) {
	filters := []ec2types.Filter{
		api.Filter("tag-key", api.Literal(tags.ClusterKey(cluster))),
		api.Filter("tag:"+tags.LegacyCluster, api.Literal(string(cluster))),
	}
	found, err := api.Each(filters, list)
	return lo.UniqBy(found, id), err
}

// DescribeByID filters, because one unknown ID in InstanceIds fails the whole call.
func (c *Client) DescribeByID(ctx context.Context, ids []string) ([]ec2types.Instance, error) {
	return api.InChunks(sets.List(sets.New(lo.Map(ids, func(id string, _ int) string { return api.Literal(id) })...)),
		api.MaxFilterValues, func(chunk []string) ([]ec2types.Instance, error) {
			return c.Describe(ctx, api.Filter("instance-id", chunk...))
		})
}

// DescribeByHint finds the instances of a VPC that have one of the addresses or names.
func (c *Client) DescribeByHint(ctx context.Context, vpc string, hints cloud.Hints) ([]ec2types.Instance, error) {
	values := map[string][]string{}
	add := func(name, value string) { values[name] = append(values[name], value) }
	for _, ip := range hints.Addresses {
		if ip.Is6() {
			add("network-interface.ipv6-addresses.ipv6-address", ip.String())
			continue
		}
		add("network-interface.addresses.private-ip-address", ip.String())
		if !ip.IsPrivate() {
			add("ip-address", ip.String())
		}
	}
	for _, name := range hints.Names {
		switch host := hostPart(name); {
		case IsID(host):
			add("instance-id", host)
		case host != "":
			add("private-dns-name", api.Literal(name))
			add("private-dns-name", api.Literal(host)+".*")
		}
	}
	var filters []ec2types.Filter
	for name, all := range values {
		for chunk := range slices.Chunk(sets.List(sets.New(all...)), api.MaxFilterValues) {
			filters = append(filters, api.Filter(name, chunk...))
		}
	}
	found, err := api.Each(filters, func(one ec2types.Filter) ([]ec2types.Instance, error) {
		return c.Describe(ctx, one, api.Filter("vpc-id", vpc), NotTerminated)
	})
	return lo.UniqBy(found, ID), err
}

func hostPart(name string) string {
	host, _, _ := strings.Cut(name, ".")
	return host
}

// Describe returns the instances that pass all the filters.
func (c *Client) Describe(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	return api.Pages(c.pages(ctx, filters...), instancesOn)
}

func (c *Client) pages(ctx context.Context, filters ...ec2types.Filter) func(*string) (*ec2.DescribeInstancesOutput,
	error) {
	return func(token *string) (*ec2.DescribeInstancesOutput, error) {
		return c.ec2.DescribeInstances(ctx,
			&ec2.DescribeInstancesInput{Filters: filters, MaxResults: aws.Int32(api.EC2PageSize), NextToken: token})
	}
}

func instancesOn(page *ec2.DescribeInstancesOutput) (found []ec2types.Instance, next *string) {
	for _, reservation := range page.Reservations {
		found = append(found, reservation.Instances...)
	}
	return found, page.NextToken
}
