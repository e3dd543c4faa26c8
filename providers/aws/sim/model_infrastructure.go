package sim

import "time"

// infrastructure holds what an installer makes around a cluster's instances.
type infrastructure struct {
	prefixLists     table[PrefixList]
	gateways        table[Gateway]
	natGateways     table[NATGateway]
	endpoints       table[Endpoint]
	vpcAttachments  table[VPCAttachment]
	launchTemplates table[LaunchTemplate]
	scalingGroups   table[AutoScalingGroup] // by name
	otherResources  table[OtherResource]
	// deletedGateways are those whose routes have become blackholes.
	deletedGateways table[struct{}]
	tagIndex        tagIndex
}

// Infrastructure is that part of a State.
type Infrastructure struct {
	PrefixLists       map[string]PrefixList
	Gateways          map[string]Gateway
	NATGateways       map[string]NATGateway
	Endpoints         map[string]Endpoint
	VPCAttachments    map[string]VPCAttachment
	LaunchTemplates   map[string]LaunchTemplate
	AutoScalingGroups map[string]AutoScalingGroup // by name
	OtherResources    map[string]OtherResource
}

func (i *infrastructure) state() Infrastructure {
	return Infrastructure{
		PrefixLists: i.prefixLists.values(), Gateways: i.gateways.values(), NATGateways: i.natGateways.values(),
		Endpoints: i.endpoints.values(), VPCAttachments: i.vpcAttachments.values(),
		LaunchTemplates: i.launchTemplates.values(), AutoScalingGroups: i.scalingGroups.values(),
		OtherResources: i.otherResources.values(),
	}
}

// Delays are the Options that say how long an installer's resources take to go.
type Delays struct {
	// NATDeleteTime is how long a NAT gateway is "deleting", and holds its
	// interface and its Elastic IP.
	NATDeleteTime time.Duration
	// AddressLinger is how much longer its Elastic IP cannot be released.
	AddressLinger time.Duration
	// EndpointDeleteTime is how long an interface endpoint is "deleting".
	EndpointDeleteTime time.Duration
	// ScalingTime is how long an auto scaling group takes to notice a lost
	// instance, or that it is empty and can go.
	ScalingTime time.Duration
	// TaggingLag is how old the tagging API's answers may be.
	TaggingLag time.Duration
}

// Gateway is an internet gateway, or an egress-only one.
type Gateway struct {
	ID         string
	VPCID      string // attached to, if any
	EgressOnly bool
	Tags       Tags
}

// The states that NAT gateways and endpoints share.
const (
	stateAvailable = "available"
	stateDeleting  = "deleting"
	stateDeleted   = "deleted"
)

// NATGateway is a NAT gateway. A deleted one is described for another hour.
type NATGateway struct {
	ID           string
	SubnetID     string
	AllocationID string // empty for a private one
	Created      time.Time
	Tags         Tags

	// The simulator sets these.
	VPCID       string
	InterfaceID string
	State       string
}

// Endpoint is a VPC endpoint: an interface endpoint if it has subnets, and
// otherwise a gateway endpoint with a route in each of its tables.
type Endpoint struct {
	ID               string
	VPCID            string
	Service          string // default: the region's S3
	RouteTableIDs    []string
	SubnetIDs        []string
	SecurityGroupIDs []string
	Created          time.Time
	Tags             Tags

	// The simulator sets these.
	InterfaceIDs []string
	State        string
}

// AttachmentType is the prefix of a VPCAttachment's ID.
type AttachmentType string

// The simulator describes these, but cannot delete them.
const (
	Peering    AttachmentType = "pcx"
	VPNGateway AttachmentType = "vgw"
	NetworkACL AttachmentType = "acl"
)

// VPCAttachment is something with no interface that keeps a VPC from being deleted.
type VPCAttachment struct {
	ID        string
	Type      AttachmentType
	VPCID     string
	PeerVPCID string // the accepter of a peering connection
	Tags      Tags
	// SubnetIDs and Entries are a network ACL's.
	SubnetIDs []string
	Entries   []ACLEntry
}

// LaunchTemplate is a launch template with one version. As in EC2, nothing
// protects it or the security groups that it names.
type LaunchTemplate struct {
	ID               string
	Name             string // default: the ID
	SecurityGroupIDs []string
	Created          time.Time
	Tags             Tags
}

// AutoScalingGroup keeps Size instances running, each with a root volume.
type AutoScalingGroup struct {
	Name             string
	LaunchTemplateID string
	SubnetIDs        []string
	Size             int
	TargetGroupARNs  []string
	// Protected sets the deletion protection "prevent-all-deletion".
	Protected bool
	Created   time.Time
	Tags      Tags // propagated to its instances

	// The simulator sets these.
	ARN         string
	InstanceIDs []string
	Deleting    bool
}

// OtherResource is of a service that only the tagging API shows.
type OtherResource struct {
	ARN  string
	Tags Tags
}
