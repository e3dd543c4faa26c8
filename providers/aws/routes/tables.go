package routes

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/tags"
)

// Table is a route table as listed. Callers share it: never change one.
type Table struct {
	ID      string
	Tags    tags.Set
	Subnets []string
	// ReachesInternet means that it has a route to an internet gateway.
	Main, ReachesInternet bool
	// BehindNAT means that its default IPv4 route leads to a NAT gateway.
	BehindNAT bool
	// Entries are all of its routes.
	Entries []Entry
	routes  map[netip.Prefix]Route
}

// Entry says where a table sends a range.
type Entry struct {
	// Destination is the zero value for a prefix list.
	Destination netip.Prefix
	// Target is the ID of a gateway, an endpoint or an interface, or "local".
	Target    string
	Blackhole bool
}

func toEntry(from ec2types.Route) Entry {
	cidr := cmp.Or(aws.ToString(from.DestinationCidrBlock), aws.ToString(from.DestinationIpv6CidrBlock))
	destination, _ := netip.ParsePrefix(cidr) // a prefix list has none
	target := cmp.Or(from.GatewayId, from.NatGatewayId, from.TransitGatewayId, from.EgressOnlyInternetGatewayId,
		from.CarrierGatewayId, from.LocalGatewayId, from.VpcPeeringConnectionId, from.NetworkInterfaceId,
		from.CoreNetworkArn)
	return Entry{
		Destination: destination, Target: aws.ToString(target), Blackhole: from.State == ec2types.RouteStateBlackhole,
	}
}

// Route is an entry of a table, as pod routes need it.
type Route struct {
	instance, nic string
	blackhole     bool
}

// toMachine is false of a route to a gateway, a peering connection and the like.
func (r Route) toMachine() bool { return r.instance != "" || r.nic != "" }

// ReadTables lists the VPC's route tables.
func (router *Router) ReadTables(ctx context.Context) ([]Table, error) {
	vpc, err := router.instances.VPC(ctx)
	if err != nil {
		return nil, err
	}
	return router.Describe(ctx, api.Filter("vpc-id", vpc))
}

func toRouteTable(from ec2types.RouteTable) Table {
	table := Table{ID: aws.ToString(from.RouteTableId), Tags: tags.FromEC2(from.Tags), routes: map[netip.Prefix]Route{}}
	for _, association := range from.Associations {
		table.Main = table.Main || aws.ToBool(association.Main)
		table.Subnets = append(table.Subnets, lo.Compact([]string{aws.ToString(association.SubnetId)})...)
	}
	for _, r := range from.Routes {
		table.ReachesInternet = table.ReachesInternet || strings.HasPrefix(aws.ToString(r.GatewayId), "igw")
		if aws.ToString(r.DestinationCidrBlock) == "0.0.0.0/0" && r.NatGatewayId != nil {
			table.BehindNAT = true
		}
		entry := toEntry(r)
		table.Entries = append(table.Entries, entry)
		if entry.Destination.IsValid() {
			table.routes[entry.Destination] = Route{
				aws.ToString(r.InstanceId), aws.ToString(r.NetworkInterfaceId), entry.Blackhole,
			}
		}
	}
	return table
}

// podCIDRs are the bounds of the cluster's routes, as recorded on the table.
func (t Table) podCIDRs(cluster cloud.ClusterID) []netip.Prefix {
	var cidrs []netip.Prefix
	for field := range strings.FieldsSeq(t.Tags[tags.PodCIDRsPrefix+string(cluster)]) {
		if cidr, err := netip.ParsePrefix(field); err == nil {
			cidrs = append(cidrs, cidr)
		}
	}
	return cidrs
}

func inside(destination netip.Prefix, cidrs []netip.Prefix) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cloud.Within(destination, cidr) })
}

// PodTables returns the tables that get the cluster's routes.
func (router *Router) PodTables(ctx context.Context, cluster cloud.ClusterID) ([]Table, error) {
	all, err := router.tables.Get(ctx, 0)
	if err != nil {
		return nil, err
	}
	named := router.configured
	if missing := lo.Without(named, lo.Map(all, func(t Table, _ int) string { return t.ID })...); len(missing) > 0 {
		return nil, cloud.Errorf(cloud.Invalid, "route table %s is not in the cluster's VPC; correct aws.routeTables",
			cloud.Summarize(missing))
	}
	tables := lo.Filter(all, func(t Table, _ int) bool {
		return slices.Contains(named, t.ID) || len(named) == 0 && t.Tags.HasCluster(cluster)
	})
	if len(tables) == 0 {
		return nil, cloud.Errorf(cloud.Invalid, "no route table in the VPC has the tag %s; "+
			"tag one, or list it in aws.routeTables", tags.ClusterKey(cluster))
	}
	return tables, nil
}

// Describe lists the route tables that pass the filters.
func (router *Router) Describe(ctx context.Context, filters ...ec2types.Filter) ([]Table, error) {
	return api.PagesTwice(func(token *string) (*ec2.DescribeRouteTablesOutput, error) {
		return router.ec2.DescribeRouteTables(ctx,
			&ec2.DescribeRouteTablesInput{Filters: filters, MaxResults: aws.Int32(api.SmallPageSize), NextToken: token})
	}, func(page *ec2.DescribeRouteTablesOutput) ([]Table, *string) {
		return lo.Map(page.RouteTables, func(from ec2types.RouteTable, _ int) Table {
			return toRouteTable(from)
		}), page.NextToken
	})
}
