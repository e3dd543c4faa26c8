// Package api connects to AWS. Every call made through it has a deadline, keeps to AWS's rate limits, is counted,
// and has its error classified.
package api

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// Clients are the controller's. A test keeps deploy/iam-policy.json equal to the calls that it makes.
type Clients struct {
	EC2     *EC2
	Classic *elb.Client
	ELBv2   *elbv2.Client
	STS     *sts.Client
}

// EC2 holds the client's methods and not the client. In a test, or a build without the tag grpcnotrace, the linker
// would otherwise keep all of EC2's many hundred operations.
type EC2 struct {
	DescribeVpcs                               ec2Call[ec2.DescribeVpcsInput, ec2.DescribeVpcsOutput]
	UpdateSecurityGroupRuleDescriptionsIngress ec2Call[ec2.UpdateSecurityGroupRuleDescriptionsIngressInput,
		ec2.UpdateSecurityGroupRuleDescriptionsIngressOutput]
	DescribeInstances        ec2Call[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeInstanceTypes    ec2Call[ec2.DescribeInstanceTypesInput, ec2.DescribeInstanceTypesOutput]
	DescribeInstanceTopology ec2Call[ec2.DescribeInstanceTopologyInput,
		ec2.DescribeInstanceTopologyOutput]
	DescribeAvailabilityZones ec2Call[ec2.DescribeAvailabilityZonesInput,
		ec2.DescribeAvailabilityZonesOutput]
	DescribeNetworkInterfaces ec2Call[ec2.DescribeNetworkInterfacesInput,
		ec2.DescribeNetworkInterfacesOutput]
	DescribeSubnets        ec2Call[ec2.DescribeSubnetsInput, ec2.DescribeSubnetsOutput]
	DescribeAddresses      ec2Call[ec2.DescribeAddressesInput, ec2.DescribeAddressesOutput]
	DescribeSecurityGroups ec2Call[ec2.DescribeSecurityGroupsInput,
		ec2.DescribeSecurityGroupsOutput]
	CreateSecurityGroup           ec2Call[ec2.CreateSecurityGroupInput, ec2.CreateSecurityGroupOutput]
	DeleteSecurityGroup           ec2Call[ec2.DeleteSecurityGroupInput, ec2.DeleteSecurityGroupOutput]
	AuthorizeSecurityGroupIngress ec2Call[ec2.AuthorizeSecurityGroupIngressInput,
		ec2.AuthorizeSecurityGroupIngressOutput]
	RevokeSecurityGroupIngress      ec2Call[ec2.RevokeSecurityGroupIngressInput, ec2.RevokeSecurityGroupIngressOutput]
	DescribeRouteTables             ec2Call[ec2.DescribeRouteTablesInput, ec2.DescribeRouteTablesOutput]
	CreateRoute                     ec2Call[ec2.CreateRouteInput, ec2.CreateRouteOutput]
	DeleteRoute                     ec2Call[ec2.DeleteRouteInput, ec2.DeleteRouteOutput]
	ModifyInstanceAttribute         ec2Call[ec2.ModifyInstanceAttributeInput, ec2.ModifyInstanceAttributeOutput]
	ModifyNetworkInterfaceAttribute ec2Call[ec2.ModifyNetworkInterfaceAttributeInput,
		ec2.ModifyNetworkInterfaceAttributeOutput]
	CreateTags        ec2Call[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	DeleteTags        ec2Call[ec2.DeleteTagsInput, ec2.DeleteTagsOutput]
	DescribeVolumes   ec2Call[ec2.DescribeVolumesInput, ec2.DescribeVolumesOutput]
	DescribeSnapshots ec2Call[ec2.DescribeSnapshotsInput, ec2.DescribeSnapshotsOutput]

	// Only `mooring describe` and `mooring check` make this call.
	DescribeNetworkAcls ec2Call[ec2.DescribeNetworkAclsInput, ec2.DescribeNetworkAclsOutput]

	// AWS makes these calls on the caller's behalf. Only `mooring check` makes them itself.
	DescribeAccountAttributes ec2Call[ec2.DescribeAccountAttributesInput, ec2.DescribeAccountAttributesOutput]
	DescribeInternetGateways  ec2Call[ec2.DescribeInternetGatewaysInput, ec2.DescribeInternetGatewaysOutput]
	GetSecurityGroupsForVpc   ec2Call[ec2.GetSecurityGroupsForVpcInput, ec2.GetSecurityGroupsForVpcOutput]
}

type ec2Call[In, Out any] = func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

func newEC2(client *ec2.Client) *EC2 {
	return &EC2{
		DescribeVpcs: client.DescribeVpcs,
		UpdateSecurityGroupRuleDescriptionsIngress: client.UpdateSecurityGroupRuleDescriptionsIngress,
		DescribeInstances:                          client.DescribeInstances,
		DescribeInstanceTypes:                      client.DescribeInstanceTypes,
		DescribeInstanceTopology:                   client.DescribeInstanceTopology,
		DescribeAvailabilityZones:                  client.DescribeAvailabilityZones,
		DescribeNetworkInterfaces:                  client.DescribeNetworkInterfaces,
		DescribeSubnets:                            client.DescribeSubnets,
		DescribeAddresses:                          client.DescribeAddresses,
		DescribeSecurityGroups:                     client.DescribeSecurityGroups,
		CreateSecurityGroup:                        client.CreateSecurityGroup,
		DeleteSecurityGroup:                        client.DeleteSecurityGroup,
		AuthorizeSecurityGroupIngress:              client.AuthorizeSecurityGroupIngress,
		RevokeSecurityGroupIngress:                 client.RevokeSecurityGroupIngress,
		DescribeRouteTables:                        client.DescribeRouteTables,
		CreateRoute:                                client.CreateRoute,
		DeleteRoute:                                client.DeleteRoute,
		ModifyInstanceAttribute:                    client.ModifyInstanceAttribute,
		ModifyNetworkInterfaceAttribute:            client.ModifyNetworkInterfaceAttribute,
		CreateTags:                                 client.CreateTags,
		DeleteTags:                                 client.DeleteTags,
		DescribeVolumes:                            client.DescribeVolumes,
		DescribeSnapshots:                          client.DescribeSnapshots,
		DescribeNetworkAcls:                        client.DescribeNetworkAcls,
		DescribeAccountAttributes:                  client.DescribeAccountAttributes,
		DescribeInternetGateways:                   client.DescribeInternetGateways,
		GetSecurityGroupsForVpc:                    client.GetSecurityGroupsForVpc,
	}
}
