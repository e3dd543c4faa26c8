package cloud

import "context"

// Resources finds and deletes what carries a cluster's ID.
type Resources interface {
	// ListResources reads the cloud afresh and goes by owner tags alone. Denied never means
	// absent: it fails if it cannot list load balancers, their parts, instances, volumes or
	// snapshots, and names anything else that it could not search as a Gap.
	ListResources(ctx context.Context, scope Scope) (Inventory, error)
	// ListClusters finds every cluster ID that something here is tagged with. It costs about as
	// much as one ListResources, however many clusters there are.
	ListClusters(ctx context.Context) (Fleet, error)
	// DeleteResource makes one attempt. Already gone is success. InUse and Pending
	// errors ask for another attempt later.
	DeleteResource(ctx context.Context, resource Resource) error
}

// Scope chooses what ListResources returns.
type Scope struct {
	Cluster ClusterID
	// Service narrows the listing to what its tags give to this Service, and to
	// what is Common. More may be returned: callers filter by the tags.
	Service *Service
	// IsTarget, if set, knows the Nodes and pods of a Service that is attached to target groups, or
	// was. Without it, a Service's listing may leave out attachments that have no node rule.
	IsTarget func(TargetRef) bool
	// Groups, unless nil, are the names or IDs of the only target groups in which the Service has attachments.
	Groups []string
	// SkipAttachments leaves out attachments and their rules.
	SkipAttachments bool
	// ControllerMade leaves out what no cloud controller makes (instances, volumes
	// and snapshots), and spares the backend from working out Alive. A Service
	// implies it.
	ControllerMade bool
	// Brief lets the backend leave out what deleting does not need: Alive, and KindOther.
	Brief bool
	// SkipAlive and SkipProtected let the backend leave out those fields where they cost calls.
	SkipAlive, SkipProtected bool
	// KeepsInstances means that no instance will be deleted, so their protection need not be read.
	KeepsInstances bool
	// ForeignConfig means that the config does not have this cluster's ID. Other names that
	// it gives to a cluster then prove nothing.
	ForeignConfig bool
}

// Inventory is all that one search found of a cluster.
type Inventory struct {
	// Resources carry the cluster's ID, or are parts of something that does.
	Resources []Resource
	// Holders are not the cluster's, but one of its resources names them as a user.
	Holders []Resource
	// Elsewhere carry the cluster's ID in other regions than the one asked for, as far as
	// the search saw them. They are never deleted, but can show that the cluster is alive.
	Elsewhere []Resource
	// HoldersComplete means that the search could see every kind of user that it knows of.
	HoldersComplete bool
	Gaps            []Gap
}

// Gap is something that could not be searched.
type Gap struct {
	// What is a plural noun: "NAT gateways".
	What string `json:"what"`
	Why  string `json:"why"`
	// Harmless means that it hides nothing that could be deleted, or that needs what could.
	Harmless bool `json:"-"`
}

// Fleet is what one search found of every cluster. Its resources need not name their users.
type Fleet struct {
	Clusters map[ClusterID][]Resource
	Gaps     []Gap
}

// DeletionWatcher is a Backend that can follow slow deletions for less than a search costs.
type DeletionWatcher interface {
	// StillDeleting returns the IDs of those resources that still exist. It only decides
	// when to search again, so a wrong answer deletes nothing.
	StillDeleting(ctx context.Context, resources []Resource) ([]ResourceID, error)
}

// RegionChooser is a Driver that the command line can point at other regions, after Resolve.
type RegionChooser interface {
	// InRegion returns a copy of the settings for the region, or an error that says
	// what a region's name looks like.
	InRegion(region string) (Driver, error)
	// InAllRegions returns settings that together cover the account, and what they cannot.
	InAllRegions(ctx context.Context) ([]Driver, []Gap, error)
}

// RegionOptional is a RegionChooser whose searches need no region.
type RegionOptional interface {
	// HasRegion reports whether one is set. If not, a search covers all regions.
	HasRegion() bool
}
