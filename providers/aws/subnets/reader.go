package subnets

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/instances"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/tags"
)

// Reader lists the VPC's subnets.
type Reader struct {
	ec2       *api.EC2
	instances *instances.Client
	router    *routes.Router
	listing   *batch.Shared[List]
}

// NewReader makes a Reader.
func NewReader(client *api.EC2, machines *instances.Client, router *routes.Router) *Reader {
	r := &Reader{ec2: client, instances: machines, router: router}
	r.listing = batch.NewShared(r.read)
	return r
}

// List returns the subnets by zone and then ID. It fails if one that is known to exist is not among them, so that a
// short listing never moves a load balancer.
func (r *Reader) List(ctx context.Context, maxAge time.Duration, known ...string) (List, error) {
	all, err := r.listing.Get(ctx, maxAge)
	if err == nil && !lo.Every(all.IDs(), known) {
		all, err = r.listing.Get(ctx, 0)
	}
	if err != nil {
		return nil, err
	}
	if missing := lo.Without(known, all.IDs()...); len(missing) > 0 {
		return nil, cloud.Errorf(cloud.Pending,
			"EC2 does not list subnet %s, which the load balancer is in", cloud.Summarize(missing))
	}
	return all, nil
}

func (r *Reader) read(ctx context.Context) (List, error) {
	vpc, err := r.instances.VPC(ctx)
	if err != nil {
		return nil, err
	}
	var found []ec2types.Subnet
	var tables []routes.Table
	var zones []ec2types.AvailabilityZone
	err = api.Together(
		func() (err error) {
			found, err = r.describe(ctx, vpc)
			return err
		},
		func() (err error) {
			tables, err = r.router.ReadTables(ctx)
			return err
		},
		func() (err error) {
			zones, err = r.instances.Zones(ctx, api.FactTTL)
			return err
		})
	if err != nil {
		return nil, err
	}

	inUnknownZone := func(s ec2types.Subnet) bool { return zoneType(zones, aws.ToString(s.AvailabilityZone)) == "" }
	if slices.ContainsFunc(found, inUnknownZone) {
		// The account has opted in to a zone since the zones were cached.
		zones, err = r.instances.Zones(ctx, 0)
		if err != nil {
			return nil, err
		}
	}
	// Every VPC has a main route table. Without it, all subnets would look private.
	if len(found) > 0 && len(tables) == 0 {
		return nil, cloud.Errorf(cloud.Pending, "EC2 lists no route table in %s", vpc)
	}

	var all List
	for _, subnet := range found {
		all = append(all, toSubnet(subnet, tables, zones))
	}
	slices.SortFunc(all, func(a, b Subnet) int {
		return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.ID, b.ID))
	})
	return all, nil
}

func (r *Reader) describe(ctx context.Context, vpc string) ([]ec2types.Subnet, error) {
	read := func(token *string) (*ec2.DescribeSubnetsOutput, error) {
		return r.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{
			Filters:    []ec2types.Filter{api.Filter("vpc-id", vpc)},
			MaxResults: aws.Int32(api.EC2PageSize),
			NextToken:  token,
		})
	}
	return api.PagesTwice(read, func(page *ec2.DescribeSubnetsOutput) ([]ec2types.Subnet, *string) {
		return page.Subnets, page.NextToken
	})
}

func toSubnet(from ec2types.Subnet, tables []routes.Table, zones []ec2types.AvailabilityZone) Subnet {
	id := aws.ToString(from.SubnetId)
	zone := aws.ToString(from.AvailabilityZone)
	table := tableOf(id, tables)
	kind := zoneType(zones, zone)
	inEdgeZone := kind != "" && kind != "availability-zone"
	return Subnet{
		Subnet:    cloud.Subnet{ID: cloud.SubnetID(id), Zone: zone, CIDRs: cidrsOf(from)},
		Tags:      tags.FromEC2(from.Tags),
		Routes:    table,
		Public:    table.ReachesInternet,
		BehindNAT: table.BehindNAT && !table.ReachesInternet,
		Edge:      inEdgeZone || aws.ToString(from.OutpostArn) != "",
		Full:      from.AvailableIpAddressCount != nil && *from.AvailableIpAddressCount < minFreeAddresses,
	}
}

// cidrsOf returns the IPv4 range first.
func cidrsOf(subnet ec2types.Subnet) []netip.Prefix {
	blocks := []*string{subnet.CidrBlock}
	for _, association := range subnet.Ipv6CidrBlockAssociationSet {
		state := association.Ipv6CidrBlockState
		if state == nil || state.State == ec2types.SubnetCidrBlockStateCodeAssociated {
			blocks = append(blocks, association.Ipv6CidrBlock)
		}
	}
	var cidrs []netip.Prefix
	for _, block := range blocks {
		if cidr, err := netip.ParsePrefix(aws.ToString(block)); err == nil {
			cidrs = append(cidrs, cidr)
		}
	}
	return cidrs
}

// tableOf returns the subnet's own route table, or else the VPC's main one.
func tableOf(subnet string, tables []routes.Table) routes.Table {
	var main routes.Table
	for _, table := range tables {
		if slices.Contains(table.Subnets, subnet) {
			return table
		}
		if table.Main {
			main = table
		}
	}
	return main
}

// zoneType returns "" for a zone that is not listed.
func zoneType(zones []ec2types.AvailabilityZone, name string) string {
	for _, zone := range zones {
		if aws.ToString(zone.ZoneName) == name {
			return aws.ToString(zone.ZoneType)
		}
	}
	return ""
}
