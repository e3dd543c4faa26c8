package fake

import (
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// This file is the cloud's side of each write: it enforces what an API would.

func missing(id cloud.ResourceID) error { return cloud.Errorf(cloud.NotFound, "%s does not exist", id) }

// notYetReadable answers a create that repeats one which reads do not show yet.
func notYetReadable(name string) error {
	return cloud.Errorf(cloud.Pending, "%s already exists, but is too new to be read", name)
}

func (s *State) quotaIsFull() bool {
	return s.BalancerQuota != nil && len(s.LoadBalancers) >= *s.BalancerQuota
}

func (s *State) createBalancer(balancer LoadBalancer) (LoadBalancer, error) {
	if slices.ContainsFunc(s.LoadBalancers, func(b LoadBalancer) bool { return b.Name == balancer.Name }) {
		return LoadBalancer{}, notYetReadable(balancer.Name)
	}
	if s.quotaIsFull() {
		return LoadBalancer{}, cloud.Errorf(cloud.Quota, "the quota of %d load balancers is used up", *s.BalancerQuota)
	}
	if err := s.requireGroups(balancer.Groups...); err != nil {
		return LoadBalancer{}, err
	}
	balancer.Object = s.NewObject("lb", balancer.Name, balancer.OwnerTags)
	if !balancer.Address.IsValid() {
		balancer.Address = nthAddress(netip.MustParsePrefix("127.64.0.0/10"), s.Serial)
	} else if slices.ContainsFunc(s.LoadBalancers, func(b LoadBalancer) bool { return b.Address == balancer.Address }) {
		return LoadBalancer{}, cloud.Errorf(cloud.Invalid, "another load balancer has address %s", balancer.Address)
	}
	s.LoadBalancers = append(s.LoadBalancers, balancer)
	return balancer, nil
}

func (s *State) requireGroups(ids ...cloud.ResourceID) error {
	for _, id := range ids {
		if s.Group(id) == nil {
			return missing(id)
		}
	}
	return nil
}

func (s *State) setListener(balancer *LoadBalancer, listener Listener) error {
	pool := s.Pool(listener.Pool)
	if pool == nil {
		return missing(listener.Pool)
	}
	pool.DrainedAt = time.Time{}
	balancer.Listeners = append(slices.DeleteFunc(balancer.Listeners, listener.samePort), listener)
	return nil
}

func (s *State) createPool(pool Pool) (cloud.ResourceID, error) {
	twin := func(p Pool) bool { return p.sameKind(&pool) && p.OwnerTags.equal(pool.OwnerTags) }
	if slices.ContainsFunc(s.Pools, twin) {
		return "", notYetReadable(pool.Name)
	}
	pool.Object = s.NewObject("pool", pool.Name, pool.OwnerTags)
	s.Pools = append(s.Pools, pool)
	return pool.ID, nil
}

// target returns what the pool would hold for the reference, and false if no machine has it.
func (s *State) target(pool *Pool, ref cloud.TargetRef) (Target, bool) {
	var port int32
	if ref.Port != pool.NodePort {
		port = ref.Port
	}
	if pool.family() == "" {
		id := cloud.InstanceID(ref.ID)
		return Target{Instance: id, Port: port}, s.Instance(id) != nil
	}
	address, _ := netip.ParseAddr(ref.ID)
	instance, exists := lo.Find(s.Instances, func(i Instance) bool { return i.has(address) })
	return Target{Instance: cloud.InstanceID(instance.ID), Address: address, Port: port}, exists
}

// register passes over machines that are not running. It returns the IDs that no machine has.
func (s *State) register(pool *Pool, refs []cloud.TargetRef) (unknown []string) {
	pool.Family = pool.family()
	states := s.instanceStates()
	for _, ref := range lo.Without(lo.Uniq(refs), pool.refs()...) {
		switch target, known := s.target(pool, ref); {
		case !known:
			unknown = append(unknown, ref.ID)
		case states[target.Instance] == cloud.Running:
			if s.HealthDelay > 0 {
				target.HealthyAt = time.Now().UTC().Add(time.Duration(s.HealthDelay))
			}
			pool.Targets = append(pool.Targets, target)
		}
	}
	return unknown
}

func (p *Pool) deregister(refs []cloud.TargetRef) {
	gone := sets.New(refs...)
	p.Family = p.family()
	p.Targets = slices.DeleteFunc(p.Targets, func(t Target) bool { return gone.Has(p.ref(t)) })
}

func (p *Pool) refs() []cloud.TargetRef {
	return lo.Map(p.Targets, func(target Target, _ int) cloud.TargetRef { return p.ref(target) })
}

// createGroup succeeds for a common group that exists, since Services race to make it.
func (s *State) createGroup(group Group) (cloud.ResourceID, error) {
	twin := findFunc(s.Groups, func(g *Group) bool {
		return g.Name == group.Name && g.OwnerTags.equal(group.OwnerTags)
	})
	if twin != nil && twin.OwnerTags.Common {
		return twin.ID, nil
	} else if twin != nil {
		return "", notYetReadable(group.Name)
	}
	group.Object = s.NewObject("sg", group.Name, group.OwnerTags)
	s.Groups = append(s.Groups, group)
	return group.ID, nil
}

func (s *State) createRule(from cloud.ResourceID, tags OwnerTags) error {
	if err := s.requireGroups(from); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.From == from }) {
		s.Rules = append(s.Rules, Rule{Object: s.NewObject("rule", "instances admit "+string(from), tags), From: from})
	}
	return nil
}

// setOwnerTags tags a load balancer and its parts in one step, unless its tags are no longer the old ones.
func (s *State) setOwnerTags(balancer *LoadBalancer, old, tags OwnerTags) error {
	if !balancer.OwnerTags.equal(old) {
		return cloud.Errorf(cloud.Pending, "the owner tags of %s have just changed", balancer.ID)
	}
	ids := s.withParts(balancer)
	for _, pool := range s.poolsOf(balancer) {
		if slices.Contains(ids, pool.ID) {
			pool.Balancer = balancer.ID
		}
	}
	s.each(func(_ cloud.Kind, object *Object) {
		if slices.Contains(ids, object.ID) {
			object.OwnerTags = tags
		}
	})
	return nil
}

// nthAddress counts through an IPv4 range, passing over addresses that end in 0 or 255.
func nthAddress(network netip.Prefix, n int) netip.Addr {
	ip := network.Addr().As4()
	offset := (n/254<<8 | (n%254 + 1)) & (1<<(32-network.Bits()) - 1)
	for i := range ip {
		ip[3-i] |= byte(offset >> (8 * i) & 0xff)
	}
	return netip.AddrFrom4(ip)
}
