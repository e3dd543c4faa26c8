package cloud

import (
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo/it"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Spec is what a provider is told about a Service: the load balancer that it asks for, its
// targets, and hints for reading the cloud.
type Spec struct {
	Cluster Cluster
	Service Service
	Settings
	TargetSet
	ReadHints
	Pairing
}

// Settings are what a Service asks of its load balancer, apart from the targets. Drift
// detection compares how they print, so they hold nothing that changes while the Service and
// the config stay the same.
type Settings struct {
	// Class is spec.loadBalancerClass.
	Class string
	// Annotations are the Service's, for the provider to read its own keys from.
	Annotations map[string]string
	// Ports keep the Service's order.
	Ports []Port
	// Network is where to expose it. With no name the Service did not say, and the
	// provider's annotations decide; one that contradicts a name is refused.
	Network Network
	// ForbiddenNetworks are the configured networks that this Service may not use. Subnet
	// discovery passes over whatever touches them.
	ForbiddenNetworks []Network
	// SourceRanges are canonical and free of repeats. None means everyone.
	SourceRanges []netip.Prefix
	// RangesAnnotated means that they come from Kubernetes' annotation, not the spec.
	RangesAnnotated bool
	// Families are spec.ipFamilies.
	Families []Family
	// HealthCheckNodePort is set for externalTrafficPolicy: Local, else zero.
	HealthCheckNodePort int32
	ClientIPAffinity    bool
	// RequestedIP is spec.loadBalancerIP.
	RequestedIP string
	// ControllerPorts are those on which Mooring itself listens: see HostPortUse.
	ControllerPorts []int32

	// ServicesOnly means that another cloud controller runs in the cluster. Nothing may lead that
	// one to the load balancer: not its name, and no annotation on the Service.
	ServicesOnly bool

	// PodTargets asks for traffic to go straight to Pods. Targets still holds the Nodes:
	// they decide the zones, and fill a pool of Nodes for as long as one is in use.
	PodTargets bool
	// TargetNetwork is set when traffic goes to Target.Address, not the instance.
	TargetNetwork NetworkName
	// RemoveOnly means that the Service's choice of Nodes is unreadable: Targets then
	// holds all Nodes, and departed ones are removed but none is added.
	RemoveOnly bool

	// Attaches means that the Service has TargetGroupsKey, and so wants no load balancer of its own.
	// TargetGroups are its entries, or nil if they cannot be read.
	Attaches     bool
	TargetGroups []PortGroup

	// Adopt is the ID of a load balancer to take over.
	Adopt ResourceID
	// Upgrade applies to a taken-over load balancer what the older controller ignored.
	Upgrade bool
	// MayReplace lets an edit replace the load balancer. The old one then serves on for Overlap.
	MayReplace bool
	Overlap    time.Duration
	// TakenOver asks for the annotations to be read as the older controller that made
	// the load balancer read them. It is false for Find.
	TakenOver bool
	// NodePortOnly is true of a Service without a load balancer, and OtherClass of one whose
	// loadBalancerClass leaves that to another controller. Only a Firewaller sees them.
	NodePortOnly, OtherClass bool
}

// TargetSet holds a Service's Nodes and pods. They change far more often than its Settings.
type TargetSet struct {
	// Targets may be shared with other Services: never change it.
	Targets []Target
	// Pods has one target for each pod, port and IP family. It is set if PodTargets is,
	// or if a pool still holds pods. Nil means that the pods are not known, so the
	// rules that admit them must stay as they are.
	Pods []Target
	// Leaving are Nodes and pods that are no longer wanted but still registered, or draining.
	// Their path must stay open, and they are added to no pool. Some may be Inherited.
	Leaving []Target
	// GatedNodes names the Nodes of a Local Service's gated pods. Providers do not use it.
	GatedNodes sets.Set[string]
	// FindPod tells the shared layer whose a registered address is. Providers do not use it.
	FindPod PodFinder
}

// ReadHints are what the shared layer knows already. They say what to read, and when the next
// step is safe. They never change what a load balancer should end up as.
type ReadHints struct {
	// Known is the load balancer that was the Service's at its last sync, if any.
	Known ResourceID
	// FirstSync means that no controller has yet tried to create anything for the Service.
	FirstSync bool
	// Published are the IPs and host names in the Service's status.
	Published []string
	// WasAttached means that the status says that Mooring has attached the Service. Published may
	// then be the address of someone else's load balancer.
	WasAttached bool
	// Joined are the names of the target groups that the status lists.
	Joined []string
	// Inheriting are those of them in which only the targets from before the Service had served.
	Inheriting []string
	// MaxAge is how old a read may be and still be used. A plan with changes is
	// made again with zero before it is applied.
	MaxAge time.Duration
	// Alone means that few other Services are being planned, so a listing would not be shared.
	// Find should then read the load balancer by its address, where that takes fewer calls.
	Alone bool
	// Restricted are the kinds of Reference that the config's policy judges. A provider
	// need make no call to find those of another kind.
	Restricted []ReferenceKind
	// WorkingPools are the existing pools that serve: a wanted target is healthy and none is
	// still starting, or an Inherited one is healthy. A listener moves only to such a pool,
	// unless its own is not one.
	WorkingPools []PoolID
}

// NothingCreated reports whether the Service surely has no load balancer and names none, so
// that Find need not search, not even for a create whose reply was lost. A provider sets
// rejected if it has found none, and the cloud has since refused to create one.
func (s Spec) NothingCreated(rejected bool) bool {
	if s.Adopt != "" || s.Known != "" || len(s.Published) > 0 {
		return false
	}
	return s.FirstSync || rejected
}

// Protocol is a transport protocol.
type Protocol string

// The protocols of Service ports.
const (
	TCP  Protocol = "TCP"
	UDP  Protocol = "UDP"
	SCTP Protocol = "SCTP"
)

// Port is a Service port. NodePort is zero if none was allocated.
type Port struct {
	Name     string
	Protocol Protocol
	Port     int32
	NodePort int32
	// TargetPort is the pods' port, or zero if it is named and so may differ by pod.
	TargetPort int32
}

// Target is a Node, or one port of a pod, that should receive traffic.
type Target struct {
	Node     string
	Instance Instance
	// Address is a pod's, or a Node's when the Spec has a TargetNetwork. An interface
	// of the Instance has it.
	Address netip.Addr
	// Pod is nil for a Node.
	Pod *Pod
	// Inherited means that it was in a pool at an adoption, and that this cluster knows
	// nothing of it. Only Instance.ID or Address is set. It is found only in Spec.Leaving.
	Inherited bool
	// KeepOnly means that a Node stays registered if it is, and is not added if it is not.
	KeepOnly bool
}

// Pod is a pod's part of a Target.
type Pod struct {
	Namespace, Name string
	UID             UID
	// State is PodWanted for every pod in Spec.Pods.
	State PodState
	// Port is where it takes the traffic of the Service's port ServicePort.
	Port, ServicePort int32
	// ServerID is its QUIC server ID in hex, if it has one.
	ServerID string
	// Gated means that it is not Ready until its load balancers find it healthy.
	Gated bool
	// Daemon means that a DaemonSet runs it, so that no drain moves it.
	Daemon bool
}

// PodState says what a running pod is to a Service.
type PodState int

// The states of a pod. Only a PodWanted is ever registered.
const (
	// PodWanted is listed as ready, and its instance has its address.
	PodWanted PodState = iota
	// PodUnconfirmed is selected and ready, but the EndpointSlices or its instance do not show it.
	PodUnconfirmed
	// PodUnread is listed as ready, but its instance could not be read.
	PodUnread
	// PodNotReady is listed, but cannot serve yet, or no longer can.
	PodNotReady
	// PodTerminating has been asked to stop.
	PodTerminating
	// PodUnlisted is not listed for the port, and no selector says whether it should be.
	PodUnlisted
	// PodUnselected does not match the Service's selector, or is listed with another port.
	PodUnselected
)

// PodFinder returns the running pod that has an address, or nil if there is none. If last
// is set, it looks only for that very pod. It reports false if it cannot tell yet. The
// target has no ports.
type PodFinder func(address netip.Addr, last *Pod) (target *Target, known bool)

// ManagedBy is what a provider's annotations say about who minds a Service.
type ManagedBy int

const (
	// Managed Services are Mooring's.
	Managed ManagedBy = iota
	// Elsewhere leaves the Service to another controller.
	Elsewhere
	// Disowned releases the load balancer and leaves it serving as it is.
	Disowned
)

// WantedTargets yields the Nodes and the pods. Joining the lists would copy megabytes in a
// large cluster.
func (s TargetSet) WantedTargets() iter.Seq[Target] {
	return it.Concat(slices.Values(s.Targets), slices.Values(s.Pods))
}

// AllTargets yields the wanted targets, and those of the cluster's own that are leaving.
func (s TargetSet) AllTargets() iter.Seq[Target] {
	own := it.Filter(slices.Values(s.Leaving), func(target Target) bool { return !target.Inherited })
	return it.Concat(s.WantedTargets(), own)
}
