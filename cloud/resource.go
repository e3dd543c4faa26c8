package cloud

import (
	"slices"
	"time"
)

// Exposure says who can reach a resource. It is empty where the question has no meaning.
type Exposure string

// The exposures.
const (
	ExposedPublic   Exposure = "public"
	ExposedInternal Exposure = "internal"
)

// ResourceID is unique among a backend's resources, and with the kind it is all
// that DeleteResource needs. It is the cloud's own ID where there is one.
type ResourceID string

// Resource is something in the cloud, and whose it is.
type Resource struct {
	Kind Kind       `json:"kind"`
	ID   ResourceID `json:"id"`
	Name string     `json:"name,omitempty"`
	OwnerTags
	// Type is the cloud's word for its sort or size: "network", "m5.large", "gp3 8 GiB".
	Type     string   `json:"type,omitempty"`
	Exposure Exposure `json:"exposure,omitempty"`
	// Region is set by a backend whose listings can cover several regions.
	Region string `json:"region,omitempty"`
	// Network is the VPC that it is in. A VPC is in itself.
	Network string `json:"network,omitempty"`
	// State is the cloud's word for an instance's state: "running", "off".
	State string `json:"state,omitempty"`
	// Claim is the PersistentVolumeClaim, as namespace/name, for which a volume was made.
	// A snapshot has that of its volume.
	Claim string `json:"claim,omitempty"`
	// AttachedTo are the instances that have a volume or a network interface.
	AttachedTo []ResourceID `json:"attachedTo,omitempty"`
	// Backup names the backup tool that made a snapshot, or restored a volume or an instance.
	Backup string `json:"backup,omitempty"`
	// VolumeSnapshot means that a CSI driver made the snapshot. Backup tools ask for such
	// snapshots too, and leave no trace of that in the cloud.
	VolumeSnapshot bool `json:"volumeSnapshot,omitempty"`
	// Created is zero if the cloud does not say.
	Created time.Time `json:"created,omitzero"`
	// Addresses are a load balancer's IPs and host names.
	Addresses []string `json:"addresses,omitempty"`
	// Targets are those that the deletion of a KindAttachment deregisters.
	Targets []TargetRef `json:"targets,omitempty"`
	// Alive is true of an instance that is starting or running, of a load balancer,
	// firewall or route that serves such an instance, and of what is attached to one.
	Alive bool `json:"alive,omitempty"`
	// NeededBy are the resources that must be gone before this one may go. While
	// one of them is kept, so is this; they need not be in the same listing.
	NeededBy []ResourceID `json:"neededBy,omitempty"`
	// UsedBy is like NeededBy, but it is enough that their deletion has begun.
	UsedBy []ResourceID `json:"usedBy,omitempty"`
	// Takes are what the cloud deletes with this one. While one of them is kept, so is this.
	Takes []ResourceID `json:"takes,omitempty"`
	// PartOf is the resource with which the cloud makes and removes this one. A part
	// goes or stays with its parent, whatever its own tags.
	PartOf ResourceID `json:"partOf,omitempty"`
	// After only orders: those of them that are deleted go first, where that is possible.
	After []ResourceID `json:"-"`
	// Protected says why the resource must stay whoever owns it, if it must.
	Protected string `json:"protected,omitempty"`
	// SlowToDelete means that it holds what it needs for a while after DeleteResource.
	SlowToDelete bool `json:"-"`
	// Deleting means that the cloud is removing it already.
	Deleting bool `json:"deleting,omitempty"`
	// Billed is set on a resource of a declared kind that costs money.
	Billed bool `json:"-"`
	// Declared describes its kind, if that is the provider's own.
	Declared *KindInfo `json:"-"`
	// Note adds what a person should know, such as why ownership is in doubt.
	Note string `json:"note,omitempty"`
}

// Label names the resource for people.
func (r Resource) Label() string {
	if r.Name != "" {
		return r.Name
	}
	return string(r.ID)
}

// Describe names the resource in a sentence: "load balancer web".
func (r Resource) Describe() string {
	if r.Kind == KindOther && r.Type != "" {
		return r.Type + " " + r.Label()
	}
	return r.Noun() + " " + r.Label()
}

// OwnerTags are what the cloud records about a resource's owner.
type OwnerTags struct {
	// Clusters are the IDs that it bears. What an older cloud controller made bears the
	// asking cluster's ID if its name derives from the UID of the Service asked about.
	Clusters   []ClusterID `json:"clusters,omitempty"`
	ClusterUID UID         `json:"clusterUID,omitempty"`
	CreatedBy  CreatedBy   `json:"maker,omitempty"`
	// Service is its owner, or for a released resource holds the namespace it came
	// from. An older cloud controller's names give the UID only as LegacyName.
	Service    Service `json:"service,omitzero"`
	LegacyName string  `json:"legacyName,omitempty"`
	// Common is set on what all of a cluster's load balancers share. It goes with the
	// last Service, when nothing is left in NeededBy.
	Common bool `json:"common,omitempty"`
	// Shared means that the asking cluster's tag says that it is not the owner.
	Shared   bool `json:"shared,omitempty"`
	Released bool `json:"released,omitempty"`
	// Generation tells a load balancer and its parts from those that they replace, which have a lower one.
	Generation int `json:"generation,omitempty"`
}

// CreatedBy is who created a resource, or has since taken it over.
type CreatedBy string

// Anyone else is the zero CreatedBy.
const (
	Mooring         CreatedBy = "mooring"
	OlderController CreatedBy = "predecessor"
)

// Ownership is what a resource is to one cluster.
type Ownership string

// The kinds of ownership, as docs/reference/ownership.md explains them.
const (
	Ours     Ownership = "ours"
	Tagged   Ownership = "tagged"
	Shared   Ownership = "shared"
	Released Ownership = "released"
	Foreign  Ownership = "foreign"
	Unowned  Ownership = "unowned"
)

// Ownership judges the tags. What two clusters both claim is neither's to delete.
func (m OwnerTags) Ownership(cluster ClusterID) Ownership {
	switch {
	case m.Released:
		return Released
	case len(m.Clusters) == 0:
		return Unowned
	case !slices.Contains(m.Clusters, cluster):
		return Foreign
	case m.Shared || len(m.OtherClusters(cluster)) > 0:
		return Shared
	case m.CreatedBy != "":
		return Ours
	}
	return Tagged
}

// OfOlderController reports whether another cloud controller made it for one of its Services. With
// servicesOnly that controller still runs, and the resource stays its own.
func (m OwnerTags) OfOlderController() bool { return m.CreatedBy == OlderController && !m.Common }

// OtherClusters returns the IDs beside the given one.
func (m OwnerTags) OtherClusters(cluster ClusterID) []ClusterID {
	return slices.DeleteFunc(slices.Clone(m.Clusters), func(id ClusterID) bool { return id == cluster })
}

// Names reports whether the tags name this very Service, by its UID.
func (m OwnerTags) Names(service Service) bool {
	if m.Service.UID != "" {
		return m.Service.UID == service.UID
	}
	return m.LegacyName != "" && m.LegacyName == service.LegacyName()
}
