package sim

import (
	"fmt"
	"strings"
)

// AddBranchInterface adds the interface of a pod that has security groups of its own, as EKS's VPC
// resource controller does. Only a tag ties it to the trunk, and its instance does not show it.
func (a *Account) AddBranchInterface(trunk Interface, groupIDs ...string) Interface {
	return a.AddInterface(Interface{
		SubnetID: trunk.SubnetID, SecurityGroupIDs: groupIDs, Type: "branch", Description: "aws-k8s-branch-eni",
		Tags: Tags{"vpcresources.k8s.aws/trunk-eni-id": trunk.ID, "eks:eni:owner": "eks-vpc-resource-controller"},
	})
}

// AddFargatePod adds all that EC2 shows of a Fargate pod: an interface that AWS manages, and that is
// attached to none of the account's instances. It also returns the ProviderID of the pod's Node.
func (a *Account) AddFargatePod(subnet Subnet, groupIDs ...string) (n Interface, providerID string) {
	// Unconfirmed: the requester.
	n = a.AddInterface(Interface{SubnetID: subnet.ID, SecurityGroupIDs: groupIDs, Requester: "210987654321"})
	host := strings.ReplaceAll(n.PrivateIPs[0], ".", "-")
	task := strings.TrimPrefix(n.ID, "eni-")
	return n, fmt.Sprintf("aws:///%s/%s/fargate-ip-%s.ec2.internal", subnet.Zone, task, host)
}
