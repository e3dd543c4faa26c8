package cloud

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// TargetGroupsKey is the annotation that attaches a Service to target groups which someone else owns.
	TargetGroupsKey = "mooring.dev/target-groups"
	// GrantTag is the tag by which a target group's owner allows that. Mooring never writes it.
	GrantTag = "mooring.dev/attach"
)

// Grant is a value of GrantTag: "<cluster ID>/<namespace>/<name>".
type Grant string

// GrantFor returns the Grant that gives a target group to the Service.
func GrantFor(cluster ClusterID, service Service) Grant {
	return Grant(string(cluster) + "/" + service.Namespace + "/" + service.Name)
}

// Split returns whom the grant names. It reports false if the text has another form.
func (g Grant) Split() (ClusterID, Service, bool) {
	parts := strings.Split(string(g), "/")
	if len(parts) != 3 || slices.Contains(parts, "") {
		return "", Service{}, false
	}
	return ClusterID(parts[0]), Service{Namespace: parts[1], Name: parts[2]}, true
}

// Grant is what a target group must have for the Service to attach to it.
func (s Spec) Grant() Grant { return GrantFor(s.Cluster.ID, s.Service) }

// PortGroup is one entry of TargetGroupsKey.
type PortGroup struct {
	// Port is the name or the number of a Service port.
	Port string
	// Group is the name or the ID of a target group.
	Group string
}

// GroupFinder is a Found whose cloud lets a Service attach to target groups. Like a Found, it only reads.
// Package reconcile decides which groups the Service may use, and what becomes of their targets.
type GroupFinder interface {
	// TargetGroups reads the groups of the query, whatever their grants. One that the query names is
	// left out only after a lookup by its name or ID.
	TargetGroups(ctx context.Context, spec Spec, query GroupQuery) ([]TargetGroup, error)
	// Traces makes no call.
	Traces(spec Spec) Traces
	// PlanNodeRules lists the changes that let the groups' load balancers reach the targets, on the
	// used ports only. A rule that would be unsafe is a Problem. The plan needs no Outcome.
	PlanNodeRules(ctx context.Context, spec Spec, rules NodeRules) (*Plan, error)
	// GroupListeners reads the listeners of a TargetGroup's load balancer.
	GroupListeners(ctx context.Context, loadBalancer ResourceID) ([]GroupListener, error)
	// Grants returns a reader that is kept between syncs, so it must hold no listing.
	Grants() GrantReader
}

// GrantReader reads the groups' grants afresh, in one call where the cloud allows. It leaves out
// the groups that are gone.
type GrantReader func(ctx context.Context, groups []PoolID) (map[PoolID]Grant, error)

// GroupQuery chooses target groups.
type GroupQuery struct {
	// Names are names or IDs.
	Names []string
	// Granted adds every group that has the Service's grant.
	Granted bool
}

// Traces are what the cloud has of a Service, beside its load balancer and its targets.
type Traces struct {
	// NodeRules means that some rule was made for the Service's attachment.
	NodeRules bool
	// Parts means that there are parts of a load balancer of the Service's own.
	Parts bool
}

// TargetGroup is a target group that Mooring did not make. It holds facts, and no judgement.
type TargetGroup struct {
	// Pool has the group's ID, family, health check and delays. Package reconcile fills in what it holds.
	Pool  PoolInfo
	Name  string
	Grant Grant
	// ByAddress means that its targets are addresses, and not instances.
	ByAddress bool
	// Protocols are those that it carries.
	Protocols []Protocol
	// LoadBalancer is nil while no listener forwards to the group.
	LoadBalancer *GroupLoadBalancer
	// KubeProxyFault says why kube-proxy's health endpoint would fail the group's check, if it would.
	KubeProxyFault string
	// Problems are the provider's own settings that the group or its load balancer contradicts.
	Problems []Problem
	// Unusable says why no Service can attach to it: its type, protocol or network.
	Unusable error
	// Targets returns the group's list, for a pool that is described by the argument.
	Targets func(PoolInfo) TargetList
}

// Is reports whether the text is the group's ID or name. Names are not case-sensitive.
func (g TargetGroup) Is(name string) bool {
	return string(g.Pool.ID) == name || strings.EqualFold(g.Name, name)
}

// TargetList is the part of a TargetPool that knows nothing of an owner.
type TargetList interface {
	List(ctx context.Context) ([]RegisteredTarget, error)
	Excludes(target Target) string
	Add(ctx context.Context, targets []TargetRef) error
	Remove(ctx context.Context, targets []TargetRef) error
}

// GroupLoadBalancer is the load balancer that forwards to a TargetGroup.
type GroupLoadBalancer struct {
	Resource
	Ingress  Ingress
	Internal bool
	Subnets  []Subnet
	// Zones are those in which it reaches targets. Nil means all.
	Zones sets.Set[string]
	// Starting means that the cloud is still setting it up.
	Starting bool
}

// GroupListener says where a listener sends its traffic by default.
type GroupListener struct {
	Port int32
	// Serving get a share of the traffic. Standby have weight 0.
	Serving, Standby []PoolID
}

// NodeRules says which paths an attached Service needs.
type NodeRules struct {
	Uses []GroupUse
	// AddOnly keeps the Service's rules that Uses does not explain.
	AddOnly bool
}

// GroupUse is a group that holds the Service's targets.
type GroupUse struct {
	// Group is one that TargetGroups has returned. It has a load balancer.
	Group PoolID
	// Pods means that the targets are pods, and not Nodes.
	Pods bool
	// Ports are those on which the targets get its traffic.
	Ports []int32
}

// NamedPorts returns the Service's ports that have the name or number.
func (s Spec) NamedPorts(name string) []Port {
	var ports []Port
	for _, port := range s.Ports {
		if port.Name == name || strconv.Itoa(int(port.Port)) == name {
			ports = append(ports, port)
		}
	}
	return ports
}

// AttachProblems returns what is wrong with an attached Service on every cloud. It is for a provider's Parse.
func (s Spec) AttachProblems() []Problem {
	var problems []Problem
	for _, entry := range s.TargetGroups {
		if len(s.NamedPorts(entry.Port)) == 0 {
			problems = append(problems, Problemf(Blocking, InvalidSetting,
				"annotation %s names port %q, which the Service does not have; use a port's name or number",
				TargetGroupsKey, entry.Port))
		}
	}
	if slices.ContainsFunc(s.SourceRanges, func(source netip.Prefix) bool { return source.Bits() > 0 }) {
		problems = append(problems, NotEnforced("the source ranges"))
	}
	if s.RequestedIP != "" {
		problems = append(problems, NotEnforced("spec.loadBalancerIP"))
	}
	if s.ClientIPAffinity {
		problems = append(problems, NotEnforced("sessionAffinity: ClientIP"))
	}
	if s.Adopt != "" {
		problems = append(problems, Problemf(Blocking, InvalidSetting,
			"annotations mooring.dev/adopt and %s exclude each other; remove one", TargetGroupsKey))
	}
	return problems
}

// NotEnforced refuses a setting of an attached Service that only the load balancer's owner can apply.
func NotEnforced(setting string) Problem {
	return Problemf(Blocking, Unsupported,
		"Mooring cannot enforce %s, because with %s it never changes the load balancer or the target group; "+
			"have their owner set that there, and remove it from the Service", setting, TargetGroupsKey)
}
