package testclouds

import (
	"cmp"
	"net/netip"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/providers/fake"
)

var _ cloudtest.GroupOwner = (*Fake)(nil)

// CreateBalancer implements cloudtest.GroupOwner. The fake has one kind.
func (w *Fake) CreateBalancer(balancer cloudtest.OwnedBalancer) cloudtest.LoadBalancer {
	var address netip.Addr
	w.edit(func(s *fake.State) {
		group := fake.Group{Object: s.NewObject("sg", balancer.Name, fake.OwnerTags{}), Sources: everyone}
		created := fake.LoadBalancer{
			Object:   s.NewObject("lb", balancer.Name, fake.OwnerTags{}),
			Address:  hostIn("127.1", s.Serial),
			Internal: balancer.Internal,
			Subnets:  []cloud.SubnetID{fake.PublicSubnet},
			Groups:   []cloud.ResourceID{group.ID},
		}
		if balancer.Internal {
			created.Subnets = []cloud.SubnetID{fake.PrivateSubnet}
		}
		s.Groups = append(s.Groups, group)
		s.LoadBalancers = append(s.LoadBalancers, created)
		w.fixture(group.ID, created.ID)
		address = created.Address
	})
	created, _ := cloudtest.LoadBalancerAt(w, address.String())
	return created
}

// CreateGroup implements cloudtest.GroupOwner.
func (w *Fake) CreateGroup(group cloudtest.OwnedGroup) cloud.ResourceID {
	pool := fake.Pool{Protocol: cloud.TCP, NodePort: 80, HealthPort: group.CheckPort, Grant: group.Grant}
	if group.ByAddress {
		pool.Family = cloud.IPv4
		pool.NodePort = 0
		pool.ServicePort = 80
	}
	w.edit(func(s *fake.State) {
		pool.Object = s.NewObject("pool", group.Name, fake.OwnerTags{})
		s.Pools = append(s.Pools, pool)
	})
	w.fixture(pool.ID)
	return pool.ID
}

// Forward implements cloudtest.GroupOwner.
func (w *Fake) Forward(balancer cloud.ResourceID, port int32, group cloud.ResourceID) {
	w.editBalancer(balancer, func(_ *fake.State, b *fake.LoadBalancer) {
		b.Listeners = slices.DeleteFunc(b.Listeners, func(l fake.Listener) bool { return l.Port == port })
		b.Listeners = append(b.Listeners, fake.Listener{Protocol: cloud.TCP, Port: port, Pool: group})
	})
}

// SetGrant implements cloudtest.GroupOwner.
func (w *Fake) SetGrant(group cloud.ResourceID, grant cloud.Grant) {
	w.edit(func(s *fake.State) { s.Pool(group).Grant = grant })
}

// Register implements cloudtest.GroupOwner.
func (w *Fake) Register(group cloud.ResourceID, targets ...cloud.TargetRef) {
	w.edit(func(s *fake.State) {
		pool := s.Pool(group)
		for _, ref := range targets {
			target := fake.Target{Instance: cloud.InstanceID(ref.ID), Port: ref.Port}
			if address, err := netip.ParseAddr(ref.ID); err == nil {
				target.Address = address
				target.Instance = hostOf(s, address)
			}
			pool.Targets = append(pool.Targets, target)
		}
		for _, balancer := range s.LoadBalancers {
			if slices.ContainsFunc(balancer.Listeners, func(l fake.Listener) bool {
				return l.Pool == group
			}) {
				rule := fake.Rule{Object: s.NewObject("rule", "the owner's", fake.OwnerTags{}), From: balancer.Groups[0]}
				s.Rules = append(s.Rules, rule)
				w.fixture(rule.ID)
			}
		}
	})
}

func hostOf(s *fake.State, address netip.Addr) cloud.InstanceID {
	for _, instance := range s.Instances {
		for _, nic := range instance.Interfaces {
			if slices.Contains(nic.Private, address) {
				return cloud.InstanceID(instance.ID)
			}
		}
	}
	return ""
}

// Registered implements cloudtest.GroupOwner.
func (w *Fake) Registered(group cloud.ResourceID) []cloud.TargetRef {
	pool := w.state().Pool(group)
	var targets []cloud.TargetRef
	for _, target := range pool.Targets {
		targets = append(targets, cloud.TargetRef{ID: target.String(), Port: cmp.Or(target.Port, pool.NodePort)})
	}
	slices.SortFunc(targets, cloud.TargetRef.Compare)
	return targets
}

// DeleteGroup implements cloudtest.GroupOwner.
func (w *Fake) DeleteGroup(group cloud.ResourceID) {
	w.edit(func(s *fake.State) {
		for i := range s.LoadBalancers {
			balancer := &s.LoadBalancers[i]
			balancer.Listeners = slices.DeleteFunc(balancer.Listeners, func(l fake.Listener) bool { return l.Pool == group })
		}
		s.Pools = slices.DeleteFunc(s.Pools, func(pool fake.Pool) bool { return pool.ID == group })
	})
}

// Settings implements cloudtest.GroupOwner.
func (w *Fake) Settings() string {
	state := w.state()
	var items []cloudtest.Item
	for _, balancer := range state.LoadBalancers {
		items = append(items, w.item(cloud.KindLoadBalancer, balancer.ID, balancer.Name, balancer))
		for _, id := range balancer.Groups {
			items = append(items, w.item(cloud.KindSecurityGroup, id, "", state.Group(id)))
		}
	}
	for _, pool := range state.Pools {
		pool.Targets = nil
		items = append(items, w.item(cloud.KindTargetGroup, pool.ID, pool.Name, pool))
	}
	return describeFixtures(items)
}

// nodePortOf returns the port on which a pool's Nodes get its traffic. A target's own outranks the pool's.
func nodePortOf(pool *fake.Pool) int32 {
	if pool.ServicePort != 0 || len(pool.Targets) == 0 {
		return pool.NodePort
	}
	return cmp.Or(pool.Targets[0].Port, pool.NodePort)
}
