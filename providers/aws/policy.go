package aws

import (
	"cmp"
	"fmt"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/iampolicy"
	"mooring.dev/mooring/providers/aws/tags"
)

var _ cloud.PolicyWriter = (*Driver)(nil)

// AccessPolicy implements cloud.PolicyWriter.
func (d *Driver) AccessPolicy(request cloud.PolicyRequest) (cloud.AccessPolicy, error) {
	if request.VPC != "" && !api.IsID("vpc", request.VPC) {
		return cloud.AccessPolicy{}, fmt.Errorf("%.200q is not a VPC's ID, such as vpc-0123456789abcdef0", request.VPC)
	}
	config := iampolicy.Config{
		Cluster:          request.Cluster,
		Region:           d.Region,
		VPC:              cmp.Or(request.VPC, d.VPCID),
		NodeRules:        !d.DisableNodeRules,
		NodeGroups:       d.NodeSecurityGroups,
		Routes:           !request.ServicesOnly && (request.Routes || len(d.RouteTables) > 0),
		RouteTables:      d.RouteTables,
		CloudProviderAWS: !request.ServicesOnly,
		Adoptable:        request.Adoptable,
	}
	if lbc := d.LoadBalancerController; lbc.Replace {
		config.LBCCluster = cmp.Or(lbc.ClusterName, string(request.Cluster))
	}
	document, err := iampolicy.New(config)
	if err != nil {
		return cloud.AccessPolicy{}, err
	}
	return cloud.AccessPolicy{Document: document.JSON(), Notes: d.policyNotes(config, document.Size())}, nil
}

func (d *Driver) policyNotes(config iampolicy.Config, size int) []string {
	var notes []string
	if config.VPC == "" {
		notes = append(notes, fmt.Sprintf("no VPC is given, so the security groups of Nodes and pods need the tag %s, "+
			"unless aws.nodeSecurityGroups lists them; give --vpc-id or aws.vpcID", tags.ClusterKey(config.Cluster)))
	}
	if config.Region == "" {
		notes = append(notes, "no region is given, so the policy holds in all of them; give --region or aws.region")
	}
	if config.Routes {
		notes = append(notes, "for pod routes, each instance needs the tag "+tags.ClusterKey(config.Cluster))
	}
	if d.RoleARN != "" {
		notes = append(notes, "give this policy to "+d.RoleARN+", and allow the caller sts:AssumeRole on that role")
	}
	if size > iampolicy.ManagedLimit {
		notes = append(notes, fmt.Sprintf("the policy has %d characters, and a managed policy may have %d; "+
			"attach it inline, with `aws iam put-role-policy`", size, iampolicy.ManagedLimit))
	}
	return notes
}
