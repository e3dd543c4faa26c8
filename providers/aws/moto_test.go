package aws

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/e2e/moto"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// installOnMoto makes a VPC with a public subnet, a node group and two instances.
func installOnMoto(r *rig, url string) {
	api := ec2.New(ec2.Options{
		Region: r.session.Region, BaseEndpoint: &url,
		Credentials: credentials.NewStaticCredentialsProvider("installer", "secret", ""),
	})
	ctx := r.ctx()
	tagged := func(kind ec2types.ResourceType) []ec2types.TagSpecification {
		return []ec2types.TagSpecification{
			{ResourceType: kind, Tags: tags.Set{tags.ClusterKey(r.cluster.ID): tags.Owned}.ForEC2()},
		}
	}
	vpc := must(api.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: aws.String("10.0.0.0/16")})).Vpc.VpcId
	subnet := must(api.CreateSubnet(ctx, &ec2.CreateSubnetInput{
		VpcId: vpc, CidrBlock: aws.String("10.0.0.0/24"), AvailabilityZone: aws.String("us-east-1a"),
	})).Subnet.SubnetId
	gateway := must(api.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{})).InternetGateway.InternetGatewayId
	must(api.AttachInternetGateway(ctx, &ec2.AttachInternetGatewayInput{VpcId: vpc, InternetGatewayId: gateway}))
	table := must(api.CreateRouteTable(ctx,
		&ec2.CreateRouteTableInput{VpcId: vpc, TagSpecifications: tagged("route-table")})).RouteTable.RouteTableId
	must(api.CreateRoute(ctx,
		&ec2.CreateRouteInput{RouteTableId: table, DestinationCidrBlock: aws.String("0.0.0.0/0"), GatewayId: gateway}))
	must(api.AssociateRouteTable(ctx, &ec2.AssociateRouteTableInput{RouteTableId: table, SubnetId: subnet}))
	group := must(api.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		VpcId: vpc, GroupName: aws.String("nodes"), Description: aws.String("nodes"),
		TagSpecifications: tagged("security-group"),
	})).GroupId
	r.config.VPCID = *vpc
	r.forget()
	for _, instance := range must(api.RunInstances(ctx, &ec2.RunInstancesInput{
		ImageId: aws.String("ami-12345678"), InstanceType: "m5.large", MinCount: aws.Int32(2), MaxCount: aws.Int32(2),
		SubnetId: subnet, SecurityGroupIds: []string{*group}, TagSpecifications: tagged("instance"),
	})).Instances {
		r.nodes = append(r.nodes, r.node(*instance.InstanceId))
	}
}

func TestMainJobOnMoto(t *testing.T) {
	t.Parallel()
	r := &rig{
		Assertions: require.New(t), t: t, cluster: cloud.Cluster{ID: "demo", UID: uidOf("demo")}, nodePort: 30079,
		pause: 10 * time.Millisecond,
	}
	moto := api.Endpoint{URL: moto.Start(t)}
	driver := Driver{
		Region: "us-east-1", RateMultiplier: 1000, Endpoints: map[string]api.Endpoint{
			api.ServiceEC2: moto, api.ServiceClassic: moto, api.ServiceELBv2: moto, api.ServiceSTS: moto,
		},
	}
	r.backend = open(t, driver, cloud.Environment{YAML: true, Getenv: getenv("AWS_MAX_ATTEMPTS=1")}, cloud.Unobserved)
	installOnMoto(r, moto.URL)
	r.Equal(cloud.Size{Type: "m5.large", CPUs: 2, MemoryMiB: 8192}, r.nodes[0].Instance.Size)
	r.Equal([]cloud.Instance{r.nodes[0].Instance},
		must(r.InstancesByHint(r.ctx(), cloud.Hints{Names: []string{r.nodes[0].Instance.PrivateDNS}})))
	nodeGroup := func() *securitygroups.Group {
		return must(r.groups.InVPC(r.ctx(), 0)).ByID(r.nodes[0].Instance.Interfaces[0].SecurityGroups[0])
	}
	targets := func(spec *cloud.Spec) []string {
		return lo.Uniq(lo.FilterMap(r.health(spec), func(t cloud.RegisteredTarget, _ int) (string, bool) {
			return t.ID, t.Health != cloud.Draining
		}))
	}

	everything := func() *snapshot.Snapshot {
		s := snapshot.NewReader(r.clients, r.groups).New(r.cluster.ID, nil)
		r.NoError(s.ReadAll(r.ctx(), 0))
		return s
	}

	var specs []*cloud.Spec
	for _, kind := range []string{"nlb", "classic"} {
		spec := r.service(kind, notes{"type": kind, "cross-zone-load-balancing-enabled": "true"}, 80, 443)
		r.Empty(r.ensure(spec))
		r.ElementsMatch(nodeIDs(r.nodes...), targets(spec))
		r.Empty(r.obstacles(spec), "the route and the default network ACL are read")

		spec.Targets, spec.SourceRanges = r.nodes[:1], cidrs("192.0.2.0/24")
		// One new port: moto loses track of an edited listener's target group, and cannot
		// delete two classic listeners at once.
		spec.Ports[0] = cloud.Port{Protocol: cloud.TCP, Port: 8080, NodePort: spec.Ports[0].NodePort + 100}
		r.Empty(r.ensure(spec))
		r.Equal(nodeIDs(r.nodes[0]), targets(spec))
		specs = append(specs, spec)
	}
	r.Len(nodeGroup().Rules, 2)
	r.Equal([]cloud.Route{r.route(podCIDR(0), r.nodes[0])}, r.routes())

	r.remove(specs[0])
	r.Len(nodeGroup().Rules, 1)
	r.Empty(everything().TargetGroups)

	r.cleanup()
	r.Empty(everything().LoadBalancers)
	r.Empty(nodeGroup().Rules)
	r.ElementsMatch([]string{"default", "nodes"},
		mapped(must(r.groups.InVPC(r.ctx(), 0)), func(g *securitygroups.Group) string { return g.Name }))
	r.Empty(r.routes())
}
