package teardown

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"

	"mooring.dev/mooring/providers/aws/api"
)

// The services that only a teardown calls, as keys of the aws.endpoints setting.
const (
	ServiceAutoScaling = "autoscaling"
	ServiceTagging     = "tagging"
)

type (
	call[In, Out, Options any] = func(context.Context, *In, ...func(*Options)) (*Out, error)
	ec2Call[In, Out any]       = call[In, Out, ec2.Options]
)

// ec2Calls holds the client's methods and not the client, for the reason that api.EC2 gives.
// A test keeps deploy/iam-policy-cleanup.json equal to these three structs.
type ec2Calls struct {
	DescribeAddresses                  ec2Call[ec2.DescribeAddressesInput, ec2.DescribeAddressesOutput]
	DescribeEgressOnlyInternetGateways ec2Call[
		ec2.DescribeEgressOnlyInternetGatewaysInput, ec2.DescribeEgressOnlyInternetGatewaysOutput]
	DescribeInstanceAttribute      ec2Call[ec2.DescribeInstanceAttributeInput, ec2.DescribeInstanceAttributeOutput]
	DescribeInstances              ec2Call[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeInternetGateways       ec2Call[ec2.DescribeInternetGatewaysInput, ec2.DescribeInternetGatewaysOutput]
	DescribeLaunchTemplateVersions ec2Call[
		ec2.DescribeLaunchTemplateVersionsInput, ec2.DescribeLaunchTemplateVersionsOutput]
	DescribeLaunchTemplates   ec2Call[ec2.DescribeLaunchTemplatesInput, ec2.DescribeLaunchTemplatesOutput]
	DescribeNatGateways       ec2Call[ec2.DescribeNatGatewaysInput, ec2.DescribeNatGatewaysOutput]
	DescribeNetworkAcls       ec2Call[ec2.DescribeNetworkAclsInput, ec2.DescribeNetworkAclsOutput]
	DescribeNetworkInterfaces ec2Call[
		ec2.DescribeNetworkInterfacesInput, ec2.DescribeNetworkInterfacesOutput]
	DescribeRegions               ec2Call[ec2.DescribeRegionsInput, ec2.DescribeRegionsOutput]
	DescribeRouteTables           ec2Call[ec2.DescribeRouteTablesInput, ec2.DescribeRouteTablesOutput]
	DescribeSecurityGroups        ec2Call[ec2.DescribeSecurityGroupsInput, ec2.DescribeSecurityGroupsOutput]
	DescribeSnapshots             ec2Call[ec2.DescribeSnapshotsInput, ec2.DescribeSnapshotsOutput]
	DescribeSubnets               ec2Call[ec2.DescribeSubnetsInput, ec2.DescribeSubnetsOutput]
	DescribeVolumes               ec2Call[ec2.DescribeVolumesInput, ec2.DescribeVolumesOutput]
	DescribeVpcEndpoints          ec2Call[ec2.DescribeVpcEndpointsInput, ec2.DescribeVpcEndpointsOutput]
	DescribeVpcPeeringConnections ec2Call[
		ec2.DescribeVpcPeeringConnectionsInput, ec2.DescribeVpcPeeringConnectionsOutput]
	DescribeVpcs                    ec2Call[ec2.DescribeVpcsInput, ec2.DescribeVpcsOutput]
	DescribeVpnGateways             ec2Call[ec2.DescribeVpnGatewaysInput, ec2.DescribeVpnGatewaysOutput]
	DeleteEgressOnlyInternetGateway ec2Call[
		ec2.DeleteEgressOnlyInternetGatewayInput, ec2.DeleteEgressOnlyInternetGatewayOutput]
	DeleteInternetGateway     ec2Call[ec2.DeleteInternetGatewayInput, ec2.DeleteInternetGatewayOutput]
	DeleteLaunchTemplate      ec2Call[ec2.DeleteLaunchTemplateInput, ec2.DeleteLaunchTemplateOutput]
	DeleteNatGateway          ec2Call[ec2.DeleteNatGatewayInput, ec2.DeleteNatGatewayOutput]
	DeleteNetworkInterface    ec2Call[ec2.DeleteNetworkInterfaceInput, ec2.DeleteNetworkInterfaceOutput]
	DeleteRouteTable          ec2Call[ec2.DeleteRouteTableInput, ec2.DeleteRouteTableOutput]
	DeleteSecurityGroup       ec2Call[ec2.DeleteSecurityGroupInput, ec2.DeleteSecurityGroupOutput]
	DeleteSnapshot            ec2Call[ec2.DeleteSnapshotInput, ec2.DeleteSnapshotOutput]
	DeleteSubnet              ec2Call[ec2.DeleteSubnetInput, ec2.DeleteSubnetOutput]
	DeleteVolume              ec2Call[ec2.DeleteVolumeInput, ec2.DeleteVolumeOutput]
	DeleteVpc                 ec2Call[ec2.DeleteVpcInput, ec2.DeleteVpcOutput]
	DeleteVpcEndpoints        ec2Call[ec2.DeleteVpcEndpointsInput, ec2.DeleteVpcEndpointsOutput]
	DetachInternetGateway     ec2Call[ec2.DetachInternetGatewayInput, ec2.DetachInternetGatewayOutput]
	DisassociateRouteTable    ec2Call[ec2.DisassociateRouteTableInput, ec2.DisassociateRouteTableOutput]
	ReleaseAddress            ec2Call[ec2.ReleaseAddressInput, ec2.ReleaseAddressOutput]
	RevokeSecurityGroupEgress ec2Call[
		ec2.RevokeSecurityGroupEgressInput, ec2.RevokeSecurityGroupEgressOutput]
	RevokeSecurityGroupIngress ec2Call[
		ec2.RevokeSecurityGroupIngressInput, ec2.RevokeSecurityGroupIngressOutput]
	TerminateInstances ec2Call[ec2.TerminateInstancesInput, ec2.TerminateInstancesOutput]
}

type scalingCalls struct {
	DescribeAutoScalingGroups call[
		autoscaling.DescribeAutoScalingGroupsInput, autoscaling.DescribeAutoScalingGroupsOutput, autoscaling.Options]
	DeleteAutoScalingGroup call[
		autoscaling.DeleteAutoScalingGroupInput, autoscaling.DeleteAutoScalingGroupOutput, autoscaling.Options]
}

type taggingCalls struct {
	GetResources call[tagging.GetResourcesInput, tagging.GetResourcesOutput, tagging.Options]
}

type clients struct {
	controller api.Clients
	ec2        ec2Calls
	scaling    scalingCalls
	tagging    taggingCalls
	// noEndpoint holds the services that would go to AWS's public endpoint although EC2 does not.
	// Whoever redirects EC2 does not expect calls, or credentials, to go there.
	noEndpoint map[string]bool
}

func newClients(session *api.Session, cfg aws.Config) clients {
	at := func(service string) api.Endpoint { return session.Settings.EndpointFor(service, cfg.Region) }
	controller := session.Clients(cfg)
	client := ec2.NewFromConfig(cfg, func(o *ec2.Options) {
		api.PointAt(at(api.ServiceEC2), o, &o.BaseEndpoint, ec2.WithSigV4SigningRegion, ec2.WithSigV4SigningName)
	})
	scaling := autoscaling.NewFromConfig(cfg, func(o *autoscaling.Options) {
		api.PointAt(at(ServiceAutoScaling), o, &o.BaseEndpoint,
			autoscaling.WithSigV4SigningRegion, autoscaling.WithSigV4SigningName)
	})
	tagged := tagging.NewFromConfig(cfg, func(o *tagging.Options) {
		api.PointAt(at(ServiceTagging), o, &o.BaseEndpoint, tagging.WithSigV4SigningRegion,
			tagging.WithSigV4SigningName)
	})
	redirected := client.Options().BaseEndpoint != nil
	return clients{
		controller: controller,
		scaling:    scalingCalls{scaling.DescribeAutoScalingGroups, scaling.DeleteAutoScalingGroup},
		tagging:    taggingCalls{tagged.GetResources},
		noEndpoint: map[string]bool{
			ServiceAutoScaling: redirected && scaling.Options().BaseEndpoint == nil,
			ServiceTagging:     redirected && tagged.Options().BaseEndpoint == nil,
		},
		ec2: ec2Calls{
			DescribeAddresses:                  client.DescribeAddresses,
			DescribeEgressOnlyInternetGateways: client.DescribeEgressOnlyInternetGateways,
			DescribeInstanceAttribute:          client.DescribeInstanceAttribute,
			DescribeInstances:                  client.DescribeInstances,
			DescribeInternetGateways:           client.DescribeInternetGateways,
			DescribeLaunchTemplateVersions:     client.DescribeLaunchTemplateVersions,
			DescribeLaunchTemplates:            client.DescribeLaunchTemplates,
			DescribeNatGateways:                client.DescribeNatGateways,
			DescribeNetworkAcls:                client.DescribeNetworkAcls,
			DescribeNetworkInterfaces:          client.DescribeNetworkInterfaces,
			DescribeRegions:                    client.DescribeRegions,
			DescribeRouteTables:                client.DescribeRouteTables,
			DescribeSecurityGroups:             client.DescribeSecurityGroups,
			DescribeSnapshots:                  client.DescribeSnapshots,
			DescribeSubnets:                    client.DescribeSubnets,
			DescribeVolumes:                    client.DescribeVolumes,
			DescribeVpcEndpoints:               client.DescribeVpcEndpoints,
			DescribeVpcPeeringConnections:      client.DescribeVpcPeeringConnections,
			DescribeVpcs:                       client.DescribeVpcs,
			DescribeVpnGateways:                client.DescribeVpnGateways,
			DeleteEgressOnlyInternetGateway:    client.DeleteEgressOnlyInternetGateway,
			DeleteInternetGateway:              client.DeleteInternetGateway,
			DeleteLaunchTemplate:               client.DeleteLaunchTemplate,
			DeleteNatGateway:                   client.DeleteNatGateway,
			DeleteNetworkInterface:             client.DeleteNetworkInterface,
			DeleteRouteTable:                   client.DeleteRouteTable,
			DeleteSecurityGroup:                controller.EC2.DeleteSecurityGroup,
			DeleteSnapshot:                     client.DeleteSnapshot,
			DeleteSubnet:                       client.DeleteSubnet,
			DeleteVolume:                       client.DeleteVolume,
			DeleteVpc:                          client.DeleteVpc,
			DeleteVpcEndpoints:                 client.DeleteVpcEndpoints,
			DetachInternetGateway:              client.DetachInternetGateway,
			DisassociateRouteTable:             client.DisassociateRouteTable,
			ReleaseAddress:                     client.ReleaseAddress,
			RevokeSecurityGroupEgress:          client.RevokeSecurityGroupEgress,
			RevokeSecurityGroupIngress:         controller.EC2.RevokeSecurityGroupIngress,
			TerminateInstances:                 client.TerminateInstances,
		},
	}
}
