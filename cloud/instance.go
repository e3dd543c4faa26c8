package cloud

import (
	"net/netip"
	"slices"
)

// InstanceID is the cloud's own ID of a machine.
type InstanceID string

// InstanceState is where a machine is in its life.
type InstanceState string

// Only Terminated is proof that a machine is gone, and only Stopped is shut down.
const (
	Starting   InstanceState = "starting"
	Running    InstanceState = "running"
	Stopping   InstanceState = "stopping" // also while being terminated
	Stopped    InstanceState = "stopped"
	Terminated InstanceState = "terminated"
)

// Instance is a machine. Values are shared between goroutines: never change one.
type Instance struct {
	ID         InstanceID    `json:"id"`
	ProviderID string        `json:"providerID"`
	State      InstanceState `json:"state"`
	Region     string        `json:"region"`
	Zone       string        `json:"zone,omitempty"`
	Size       Size          `json:"size"`
	Spot       bool          `json:"spot,omitempty"`
	// Clusters are the IDs in the instance's cluster tags.
	Clusters []ClusterID `json:"clusters,omitempty"`
	// Names are those under which a Node without a ProviderID may be matched.
	Names      []string `json:"names,omitempty"`
	Hostname   string   `json:"hostname,omitempty"`
	PrivateDNS string   `json:"privateDNS,omitempty"`
	PublicDNS  string   `json:"publicDNS,omitempty"`
	// Interfaces are the attached ones in a fixed order, the primary first.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// PodInterfaces each belong to one pod, and have that pod's own security groups.
	PodInterfaces []Interface `json:"podInterfaces,omitempty"`
	// PodInterfacesUnread says why it may have some that are not shown.
	PodInterfacesUnread string `json:"podInterfacesUnread,omitempty"`
	// PodsOnly means that it runs one pod, as on Fargate. It has no node ports, and Hostname is its Node's name.
	PodsOnly bool `json:"podsOnly,omitempty"`
	// Labels are Node labels particular to the cloud.
	Labels map[string]string `json:"labels,omitempty"`
}

// Size is an instance's type and what it holds. Zero CPUs means that the cloud
// did not say; zero memory likewise.
type Size struct {
	Type      string `json:"type"`
	CPUs      int    `json:"cpus,omitempty"`
	MemoryMiB int    `json:"memoryMiB,omitempty"`
	GPUs      int    `json:"gpus,omitempty"`
}

// Interface is a network device of an instance.
type Interface struct {
	ID          string   `json:"id,omitempty"`
	DeviceIndex int      `json:"deviceIndex"`
	Subnet      SubnetID `json:"subnet,omitempty"`
	// Addresses has each family's primary address before its others.
	Addresses []Address `json:"addresses"`
	// Prefixes are ranges that the cloud routes to it whole, for pods.
	Prefixes       []netip.Prefix `json:"prefixes,omitempty"`
	SecurityGroups []string       `json:"securityGroups,omitempty"`
}

// Address is an IP address of an interface.
type Address struct {
	IP netip.Addr `json:"ip"`
	// Public makes it an ExternalIP rather than an InternalIP.
	Public bool `json:"public,omitempty"`
}

// HasAddress reports whether any interface has the address.
func (i Instance) HasAddress(ip netip.Addr) bool {
	_, found := i.InterfaceWith(ip)
	return found
}

// InterfaceWith returns the interface that has the address.
func (i Instance) InterfaceWith(ip netip.Addr) (Interface, bool) {
	if nic, found := interfaceWith(i.Interfaces, ip); found {
		return nic, true
	}
	return i.PodInterfaceWith(ip)
}

// PodInterfaceWith returns the pod's own interface that has the address.
func (i Instance) PodInterfaceWith(ip netip.Addr) (Interface, bool) {
	return interfaceWith(i.PodInterfaces, ip)
}

func interfaceWith(interfaces []Interface, ip netip.Addr) (Interface, bool) {
	for _, nic := range interfaces {
		if slices.ContainsFunc(nic.Addresses, func(a Address) bool { return a.IP == ip }) ||
			slices.ContainsFunc(nic.Prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(ip) }) {
			return nic, true
		}
	}
	return Interface{}, false
}

// Family is an IP version.
type Family string

// The IP families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// FamilyOf returns the address's family.
func FamilyOf(ip netip.Addr) Family {
	if ip.Is4() {
		return IPv4
	}
	return IPv6
}
