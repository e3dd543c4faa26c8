package fake

import (
	"net/netip"
	"time"

	"mooring.dev/mooring/cloud"
)

// formatVersion is that of the state file. Every later release must read
// testdata/state-v1.json.
const formatVersion = 1

// document is the whole state file.
type document struct {
	Version int     `json:"version"`
	Clouds  []State `json:"clouds,omitempty"`
}

// State is one region of one account.
type State struct {
	Account string `json:"account"`
	Region  string `json:"region"`
	// Serial numbers new IDs and addresses.
	Serial int `json:"serial,omitempty"`

	Subnets       []Subnet       `json:"subnets,omitempty"`
	Instances     []Instance     `json:"instances,omitempty"`
	LoadBalancers []LoadBalancer `json:"balancers,omitempty"`
	Pools         []Pool         `json:"pools,omitempty"`
	Groups        []Group        `json:"groups,omitempty"`
	Rules         []Rule         `json:"rules,omitempty"`
	Routes        []Route        `json:"routes,omitempty"`
	Volumes       []Volume       `json:"volumes,omitempty"`
	Snapshots     []Object       `json:"snapshots,omitempty"`

	// Certificates and Addresses are what a Service's annotations can name.
	Certificates []Certificate     `json:"certificates,omitempty"`
	Addresses    []ReservedAddress `json:"addresses,omitempty"`

	Faults []Fault `json:"faults,omitempty"`
	// BalancerQuota is how many load balancers may exist; nil means any number.
	BalancerQuota *int `json:"balancerQuota,omitempty"`
	// ReadLag hides new load balancers and their parts from reads for so long.
	ReadLag Duration `json:"readLag,omitempty"`
	// InstanceLag does the same for instances.
	InstanceLag Duration `json:"instanceLag,omitempty"`
	// StartDelay is how long a new load balancer has no address to show.
	StartDelay Duration `json:"startDelay,omitempty"`
	// HealthDelay is how long a new target gets no traffic, while it is first checked.
	HealthDelay Duration `json:"healthDelay,omitempty"`
	// DrainDelay is how long a pool may still get connections after a listener has left it.
	DrainDelay Duration `json:"drainDelay,omitempty"`
	// Latency is added to every call.
	Latency Duration `json:"latency,omitempty"`

	// actual is the whole state, if this one is only what reads show of it.
	actual *State
}

// Object is what every resource has.
type Object struct {
	ID        cloud.ResourceID `json:"id"`
	Name      string           `json:"name,omitempty"`
	Created   time.Time        `json:"created,omitzero"`
	OwnerTags OwnerTags        `json:"marks,omitzero"`
}

// OwnerTags are the stored form of cloud.OwnerTags.
type OwnerTags struct {
	Clusters   []cloud.ClusterID `json:"clusters,omitempty"`
	ClusterUID cloud.UID         `json:"clusterUID,omitempty"`
	CreatedBy  cloud.CreatedBy   `json:"maker,omitempty"`
	Namespace  string            `json:"namespace,omitempty"`
	Service    string            `json:"service,omitempty"`
	ServiceUID cloud.UID         `json:"serviceUID,omitempty"`
	Common     bool              `json:"common,omitempty"`
	Shared     bool              `json:"shared,omitempty"`
	Released   bool              `json:"released,omitempty"`
	Generation int               `json:"generation,omitempty"`
}

// Subnet is an address range in one zone. Only a public one can hold a public load balancer.
type Subnet struct {
	ID     cloud.SubnetID `json:"id"`
	Zone   string         `json:"zone"`
	CIDRs  []netip.Prefix `json:"cidrs"`
	Public bool           `json:"public,omitempty"`
}

// Instance is a machine.
type Instance struct {
	Object
	State      cloud.InstanceState `json:"state"`
	Zone       string              `json:"zone,omitempty"`
	Size       Size                `json:"size"`
	Spot       bool                `json:"spot,omitempty"`
	Interfaces []Interface         `json:"interfaces,omitempty"`
	// Host is the loopback address at which Serve finds the instance's node ports and pods.
	Host netip.Addr `json:"host,omitzero"`
}

// Size is an instance's type and what it holds.
type Size struct {
	Type      string `json:"type"`
	CPUs      int    `json:"cpus,omitempty"`
	MemoryMiB int    `json:"memoryMiB,omitempty"`
	GPUs      int    `json:"gpus,omitempty"`
}

// Interface is a network device.
type Interface struct {
	DeviceIndex int            `json:"deviceIndex"`
	Subnet      cloud.SubnetID `json:"subnet,omitempty"`
	Private     []netip.Addr   `json:"private,omitempty"`
	Public      []netip.Addr   `json:"public,omitempty"`
	// Prefixes are ranges for pods, which the cloud routes to it whole.
	Prefixes []netip.Prefix `json:"prefixes,omitempty"`
}

// LoadBalancer is a load balancer. Its exposure and subnets are fixed at creation.
type LoadBalancer struct {
	Object
	Address     netip.Addr         `json:"address"`
	Internal    bool               `json:"internal,omitempty"`
	Subnets     []cloud.SubnetID   `json:"subnets,omitempty"`
	Groups      []cloud.ResourceID `json:"groups,omitempty"`
	Listeners   []Listener         `json:"listeners,omitempty"`
	IdleTimeout Duration           `json:"idleTimeout,omitempty"`
	Affinity    bool               `json:"affinity,omitempty"`
	// Origin is empty if Mooring made it for its present Service.
	Origin cloud.Origin `json:"origin,omitempty"`
	// DisownedBy is the Service that released it by annotation, and may take it back.
	DisownedBy cloud.UID `json:"disownedBy,omitempty"`
	// Replacement holds a cloud.ReplacementRecord.
	Replacement string `json:"replacement,omitempty"`
}

// Certificate is what a listener can present.
type Certificate struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// NotAfter is when it expires.
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// ReservedAddress is an IP that one load balancer at a time can have.
type ReservedAddress struct {
	ID string     `json:"id"`
	IP netip.Addr `json:"ip"`
}

// Listener sends one port's traffic to a pool.
type Listener struct {
	Protocol cloud.Protocol   `json:"protocol"`
	Port     int32            `json:"port"`
	Pool     cloud.ResourceID `json:"pool"`
	// Certificate is the ID of one of State.Certificates, or empty.
	Certificate string `json:"certificate,omitempty"`
}

// Pool is a target group. Its protocol, ports and family are fixed at creation.
type Pool struct {
	Object
	Protocol   cloud.Protocol `json:"protocol"`
	NodePort   int32          `json:"nodePort"`
	HealthPort int32          `json:"healthPort,omitempty"`
	Targets    []Target       `json:"targets,omitempty"`
	// Family is set if the targets are addresses. If it is empty, the first target tells.
	Family cloud.Family `json:"family,omitempty"`
	// ServicePort is set, in place of NodePort, if the targets are pods.
	ServicePort int32 `json:"servicePort,omitempty"`
	// Balancer is the load balancer that it last changed hands with. It ties the two
	// together while no listener uses the pool and no Service owns it.
	Balancer cloud.ResourceID `json:"balancer,omitempty"`
	// Grant lets one Service attach to a pool that someone else has made.
	Grant cloud.Grant `json:"attach,omitempty"`
	// Inherited means that it came with an adopted load balancer, and held its last owner's targets.
	Inherited bool `json:"inherited,omitempty"`
	// DrainedAt is when State.DrainDelay ends, if a listener has left the pool.
	DrainedAt time.Time `json:"drainedAt,omitzero"`
}

// Target is an instance, one address of it, or a pod on it.
type Target struct {
	Instance cloud.InstanceID `json:"instance"`
	Address  netip.Addr       `json:"address,omitzero"`
	// HealthyAt is when State.HealthDelay ends for this target.
	HealthyAt time.Time `json:"healthyAt,omitzero"`
	// Port is set if it is not the pool's NodePort, as for a pod.
	Port int32 `json:"port,omitempty"`
	// Failing, which only a test sets, makes it fail its health check.
	Failing bool `json:"failing,omitempty"`
}

// Group is a security group. A load balancer admits the sources of its groups.
type Group struct {
	Object
	Sources []netip.Prefix `json:"sources,omitempty"`
}

// Rule lets the load balancers in a group reach instances.
type Rule struct {
	Object
	From cloud.ResourceID `json:"from"`
	// Grant is set, in place of owner tags, if it was made for an attached Service.
	Grant cloud.Grant `json:"attach,omitempty"`
}

// Route sends an address range to an instance.
type Route struct {
	Object
	Destination netip.Prefix     `json:"destination"`
	Instance    cloud.InstanceID `json:"instance"`
}

// Volume is a disk, which cannot be deleted while it is attached.
type Volume struct {
	Object
	Instance cloud.InstanceID `json:"instance,omitempty"`
}

// Fault disturbs the calls that it matches, in every process.
type Fault struct {
	// Operation narrows it to one operation, and Only to reads or to writes.
	Operation Operation `json:"operation,omitempty"`
	Only      Calls     `json:"only,omitempty"`
	// Skip is how many matching calls still pass before it strikes.
	Skip int `json:"skip,omitempty"`
	// Times is how many calls it still strikes; zero means all.
	Times  int    `json:"times,omitempty"`
	Effect Effect `json:"effect"`
	// Kind is that of the error; the default is cloud.Unknown.
	Kind cloud.ErrorKind `json:"kind,omitempty"`
}

// Calls is a class of operations.
type Calls string

// The classes that a Fault can be aimed at.
const (
	OnlyReads  Calls = "reads"
	OnlyWrites Calls = "writes"
)

// Effect is what a Fault does to a call.
type Effect string

// The effects of a Fault.
const (
	// Fail returns an error and changes nothing.
	Fail Effect = "fail"
	// LoseReply carries the call out, then returns an error.
	LoseReply Effect = "lose-reply"
	// Hang changes nothing, and fails once the caller gives up or ClearFaults is called.
	Hang Effect = "hang"
	// EmptyReply makes a listing succeed and hold nothing. It affects no other call.
	EmptyReply Effect = "empty-reply"
	// ShiftPages makes a listing miss its first item, as when a list shifts between
	// pages. It affects no other call.
	ShiftPages Effect = "shift-pages"
	// StaleInstances makes a read of instances lack their prefixes, and each interface's
	// further private addresses. It affects no other call.
	StaleInstances Effect = "stale-instances"
)

// Duration is stored as text, such as "1.5s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
