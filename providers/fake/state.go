package fake

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// The subnets that a new account has.
const (
	// PrivateSubnet is 10.0.0.0/16 and fd00::/64, and holds primary interfaces.
	PrivateSubnet cloud.SubnetID = "subnet-private"
	// PublicSubnet is 10.1.0.0/16, and holds public load balancers.
	PublicSubnet cloud.SubnetID = "subnet-public"
	// SecondSubnet is 10.9.0.0/16, for further interfaces and configured networks.
	SecondSubnet cloud.SubnetID = "subnet-second"
)

func newState(account, region string) State {
	zone, cidr := region+"a", netip.MustParsePrefix
	return State{Account: account, Region: region, Subnets: []Subnet{
		{ID: PrivateSubnet, Zone: zone, CIDRs: []netip.Prefix{cidr("10.0.0.0/16"), cidr("fd00::/64")}},
		{ID: PublicSubnet, Zone: zone, CIDRs: []netip.Prefix{cidr("10.1.0.0/16")}, Public: true},
		{ID: SecondSubnet, Zone: zone, CIDRs: []netip.Prefix{cidr("10.9.0.0/16")}},
	}}
}

// NewObject makes an Object with an unused ID that starts with the prefix.
func (s *State) NewObject(prefix, name string, tags OwnerTags) Object {
	s.Serial++
	id := cloud.ResourceID(fmt.Sprintf("%s-%06d", prefix, s.Serial))
	return Object{ID: id, Name: name, Created: time.Now().UTC(), OwnerTags: tags}
}

// Instance returns the instance with the ID, or nil.
func (s *State) Instance(id cloud.InstanceID) *Instance {
	return find(s.Instances, cloud.ResourceID(id))
}

// LoadBalancer returns the load balancer with the ID, or nil.
func (s *State) LoadBalancer(id cloud.ResourceID) *LoadBalancer { return find(s.LoadBalancers, id) }

// Pool returns the pool with the ID, or nil.
func (s *State) Pool(id cloud.ResourceID) *Pool { return find(s.Pools, id) }

// Group returns the security group with the ID, or nil.
func (s *State) Group(id cloud.ResourceID) *Group { return find(s.Groups, id) }

// Sources returns the ranges from which the load balancer takes traffic.
func (s *State) Sources(balancer *LoadBalancer) []netip.Prefix {
	var sources []netip.Prefix
	for _, id := range balancer.Groups {
		if group := s.Group(id); group != nil {
			sources = append(sources, group.Sources...)
		}
	}
	return sources
}

// Reaches reports whether a rule lets the load balancer reach instances.
func (s *State) Reaches(balancer *LoadBalancer) bool {
	return slices.ContainsFunc(s.Rules, func(r Rule) bool { return slices.Contains(balancer.Groups, r.From) })
}

// Health returns what the load balancer thinks of each of the pool's targets, in order.
func (s *State) Health(balancer *LoadBalancer, pool *Pool) []cloud.Health {
	if s.actual != nil {
		// Health checks pass through rules that reads do not show yet.
		return s.actual.Health(balancer, pool)
	}
	instances := lo.KeyBy(s.Instances, func(i Instance) cloud.InstanceID { return cloud.InstanceID(i.ID) })
	reaches := balancer != nil && s.Reaches(balancer)
	return lo.Map(pool.Targets, func(target Target, _ int) cloud.Health {
		switch instance := instances[target.Instance]; {
		case balancer == nil || instance.State != cloud.Running:
			return cloud.Unused
		case time.Now().Before(target.HealthyAt):
			return cloud.Initial
		case !reaches || target.Failing || target.Address.IsValid() && !instance.has(target.Address):
			return cloud.Unhealthy
		}
		return cloud.Healthy
	})
}

// family is that of the pool's targets if they are addresses, and else empty.
func (p *Pool) family() cloud.Family {
	if p.Family == "" && len(p.Targets) > 0 && p.Targets[0].Address.IsValid() {
		return cloud.FamilyOf(p.Targets[0].Address)
	}
	return p.Family
}

// poolsOf returns the pools behind the load balancer's listeners, and those made for
// its Service that no listener uses yet.
func (s *State) poolsOf(balancer *LoadBalancer) []*Pool {
	var pools []*Pool
	for _, listener := range balancer.Listeners {
		if pool := s.Pool(listener.Pool); pool != nil && !slices.Contains(pools, pool) {
			pools = append(pools, pool)
		}
	}
	for i := range s.Pools {
		pool := &s.Pools[i]
		tied := pool.OwnerTags.ServiceUID != "" || pool.Balancer == balancer.ID
		if tied && pool.OwnerTags.equal(balancer.OwnerTags) && !slices.Contains(pools, pool) {
			pools = append(pools, pool)
		}
	}
	return pools
}

// withParts returns the IDs of the load balancer and of the parts that share its owner.
func (s *State) withParts(balancer *LoadBalancer) []cloud.ResourceID {
	ids := []cloud.ResourceID{balancer.ID}
	for _, pool := range s.poolsOf(balancer) {
		if pool.OwnerTags.equal(balancer.OwnerTags) {
			ids = append(ids, pool.ID)
		}
	}
	for _, id := range balancer.Groups {
		// A group that no controller made may serve others too.
		if group := s.Group(id); group != nil && group.OwnerTags.CreatedBy != "" &&
			group.OwnerTags.equal(balancer.OwnerTags) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *State) instanceStates() map[cloud.InstanceID]cloud.InstanceState {
	states := make(map[cloud.InstanceID]cloud.InstanceState, len(s.Instances))
	for _, instance := range s.Instances {
		states[cloud.InstanceID(instance.ID)] = instance.State
	}
	return states
}

// readable returns the state as reads see it: without what is too new.
func (s *State) readable() *State {
	seen := *s
	seen.actual = s
	seen.Instances = olderThan(s.Instances, s.InstanceLag)
	seen.LoadBalancers = olderThan(s.LoadBalancers, s.ReadLag)
	seen.Pools = olderThan(s.Pools, s.ReadLag)
	seen.Groups = olderThan(s.Groups, s.ReadLag)
	seen.Rules = olderThan(s.Rules, s.ReadLag)
	return &seen
}

func (s *State) validate() error {
	var faults []error
	seen := map[cloud.ResourceID]bool{}
	s.each(func(kind cloud.Kind, object *Object) {
		if object.ID == "" || seen[object.ID] {
			faults = append(faults, fmt.Errorf("one of the %s has the empty or repeated ID %q", kind, object.ID))
		}
		seen[object.ID] = true
	})
	states := []cloud.InstanceState{cloud.Starting, cloud.Running, cloud.Stopping, cloud.Stopped, cloud.Terminated}
	for _, instance := range s.Instances {
		if !slices.Contains(states, instance.State) {
			faults = append(faults, fmt.Errorf("instance %q has state %q; allowed: %v",
				instance.ID, instance.State, states))
		}
	}
	for _, fault := range s.Faults {
		faults = append(faults, fault.validate())
	}
	return errors.Join(faults...)
}

// each visits every resource.
func (s *State) each(visit func(cloud.Kind, *Object)) {
	visitAll(s.LoadBalancers, cloud.KindLoadBalancer, visit)
	visitAll(s.Pools, cloud.KindTargetGroup, visit)
	visitAll(s.Groups, cloud.KindSecurityGroup, visit)
	visitAll(s.Rules, cloud.KindRule, visit)
	visitAll(s.Routes, cloud.KindRoute, visit)
	visitAll(s.Instances, cloud.KindInstance, visit)
	visitAll(s.Volumes, cloud.KindVolume, visit)
	visitAll(s.Snapshots, cloud.KindSnapshot, visit)
}

func (o *Object) object() *Object { return o }

// stored is a pointer to a type that embeds Object.
type stored[T any] interface {
	*T
	object() *Object
}

func visitAll[T any, P stored[T]](items []T, kind cloud.Kind, visit func(cloud.Kind, *Object)) {
	for i := range items {
		visit(kind, P(&items[i]).object())
	}
}

func findFunc[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

func find[T any, P stored[T]](items []T, id cloud.ResourceID) *T {
	return findFunc(items, func(item *T) bool { return P(item).object().ID == id })
}

func without[T any, P stored[T]](items []T, id cloud.ResourceID) []T {
	return slices.DeleteFunc(items, func(item T) bool { return P(&item).object().ID == id })
}

func olderThan[T any, P stored[T]](items []T, lag Duration) []T {
	if lag == 0 {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		return time.Since(P(&item).object().Created) < time.Duration(lag)
	})
}

func (m OwnerTags) model() cloud.OwnerTags {
	return cloud.OwnerTags{
		Clusters: m.Clusters, ClusterUID: m.ClusterUID, CreatedBy: m.CreatedBy,
		Service: cloud.Service{Namespace: m.Namespace, Name: m.Service, UID: m.ServiceUID},
		Common:  m.Common, Shared: m.Shared, Released: m.Released, Generation: m.Generation,
	}
}

// owner adds what the name says: an older controller names a load balancer after its Service's UID.
func (o *Object) owner() cloud.OwnerTags {
	tags := o.OwnerTags.model()
	if tags.CreatedBy == cloud.OlderController && cloud.IsLegacyName(o.Name) {
		tags.LegacyName = o.Name
	}
	return tags
}

func (m OwnerTags) equal(other OwnerTags) bool { return reflect.DeepEqual(m, other) }

func (m OwnerTags) madeBy(cluster cloud.ClusterID) bool {
	return m.model().Ownership(cluster) == cloud.Ours
}

func (m OwnerTags) madeFor(spec cloud.Spec) bool {
	return m.madeBy(spec.Cluster.ID) && m.model().Names(spec.Service)
}

func clusterTags(cluster cloud.Cluster) OwnerTags {
	return OwnerTags{Clusters: []cloud.ClusterID{cluster.ID}, ClusterUID: cluster.UID, CreatedBy: cloud.Mooring}
}

func serviceTags(cluster cloud.Cluster, service cloud.Service, generation int) OwnerTags {
	tags := clusterTags(cluster)
	tags.Generation = generation
	tags.Namespace, tags.Service, tags.ServiceUID = service.Namespace, service.Name, service.UID
	return tags
}

func (s Subnet) model() cloud.Subnet { return cloud.Subnet{ID: s.ID, Zone: s.Zone, CIDRs: s.CIDRs} }

func (t Target) String() string {
	if t.Address.IsValid() {
		return t.Address.String()
	}
	return string(t.Instance)
}

// ref is what the pool calls its target.
func (p *Pool) ref(target Target) cloud.TargetRef {
	return cloud.TargetRef{ID: target.String(), Port: cmp.Or(target.Port, p.NodePort)}
}

func (l Listener) String() string { return fmt.Sprintf("%s/%d", l.Protocol, l.Port) }

func (l Listener) samePort(other Listener) bool {
	return l.Protocol == other.Protocol && l.Port == other.Port
}
