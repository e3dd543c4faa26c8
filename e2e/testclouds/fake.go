package testclouds

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/providers/fake"
)

// Fake is the TestCloud of the fake provider.
type Fake struct {
	base
	// Cloud offers what only the fake can do.
	Cloud    *fake.Cloud
	settings []string
}

// NewFake makes a fake cloud in a temporary directory.
func NewFake(t cloudtest.T) *Fake { return newFake(t, fake.DefaultAccount) }

func newFake(t cloudtest.T, account string) *Fake {
	w := &Fake{base: base{t: t}}
	dir, err := os.MkdirTemp("", "mooring-fake-")
	w.must(err)
	t.Cleanup(func() { w.must(os.RemoveAll(dir)) })
	path := filepath.Join(dir, "cloud.json")
	w.settings = []string{fmt.Sprintf("state: %q", path), "account: " + account}
	w.Cloud, err = fake.Open(fake.Settings{State: path, Account: account})
	w.must(err)
	return w
}

// Profile implements cloudtest.TestCloud.
func (*Fake) Profile() cloudtest.Profile {
	return cloudtest.Profile{
		UDP: true, Interfaces: true, AddressTargets: true, PodTargets: true, TargetGroups: true,
		Rules: true, RouteTables: 1,
		Plantable: []cloud.Kind{cloud.KindLoadBalancer, cloud.KindSecurityGroup, cloud.KindVolume, cloud.KindSnapshot},
	}
}

// Driver implements cloudtest.TestCloud.
func (w *Fake) Driver(cloud.ClusterID) cloud.Driver {
	return w.resolve(fake.NewDriver(), w.settings, nil)
}

// Access implements cloudtest.TestCloud.
func (w *Fake) Access(cluster cloud.ClusterID) cloudtest.Access {
	return cloudtest.Access{Config: config(fake.Name, cluster, w.settings...)}
}

// OtherAccount implements cloudtest.TestCloud.
func (w *Fake) OtherAccount() cloudtest.TestCloud { return newFake(w.t, "other") }

// Launch implements cloudtest.TestCloud.
func (w *Fake) Launch(machines ...cloudtest.Machine) []cloud.Instance {
	var orders []fake.Machine
	for _, machine := range machines {
		n := w.next()
		order := fake.Machine{
			Name: machine.Name, Clusters: machine.Clusters,
			Private: []netip.Addr{cmp.Or(machine.Address, hostIn("10.0", n))},
			Public:  []netip.Addr{hostIn("198.18", n)},
		}
		if machine.IPv6 {
			order.Private = append(order.Private, netip.MustParseAddr(fmt.Sprintf("fd00::%x", n)))
		}
		orders = append(orders, order)
	}
	instances, err := w.Cloud.LaunchAll(orders)
	w.must(err)
	return instances
}

// Stop implements cloudtest.TestCloud.
func (w *Fake) Stop(id cloud.InstanceID) { w.must(w.Cloud.SetState(id, cloud.Stopped)) }

// Start implements cloudtest.TestCloud.
func (w *Fake) Start(id cloud.InstanceID) { w.must(w.Cloud.SetState(id, cloud.Running)) }

// Terminate implements cloudtest.TestCloud.
func (w *Fake) Terminate(id cloud.InstanceID) { w.must(w.Cloud.SetState(id, cloud.Terminated)) }

// Resize implements cloudtest.TestCloud.
func (w *Fake) Resize(id cloud.InstanceID) cloud.Size {
	size := fake.Size{Type: "large", CPUs: 16, MemoryMiB: 65536}
	w.must(w.Cloud.Resize(id, size))
	return cloud.Size(size)
}

// Attach implements cloudtest.TestCloud.
func (w *Fake) Attach(id cloud.InstanceID) netip.Addr {
	address := hostIn("10.9", w.next())
	w.must(w.Cloud.Attach(id, address))
	return address
}

// Detach implements cloudtest.TestCloud.
func (w *Fake) Detach(id cloud.InstanceID, address netip.Addr) { w.must(w.Cloud.Detach(id, address)) }

// AddPodAddress implements cloudtest.TestCloud.
func (w *Fake) AddPodAddress(id cloud.InstanceID) netip.Addr {
	address := hostIn("10.0", w.next())
	w.must(w.Cloud.Assign(id, address))
	return address
}

func (w *Fake) state() *fake.State {
	state, err := w.Cloud.State()
	w.must(err)
	return state
}

func (w *Fake) edit(edit func(*fake.State)) {
	w.must(w.Cloud.Edit(func(s *fake.State) error {
		edit(s)
		return nil
	}))
}

// LoadBalancers implements cloudtest.TestCloud.
func (w *Fake) LoadBalancers() []cloudtest.LoadBalancer {
	state := w.state()
	var balancers []cloudtest.LoadBalancer
	for _, b := range state.LoadBalancers {
		balancer := cloudtest.LoadBalancer{
			ID: b.ID, Name: b.Name, Addresses: []string{b.Address.String()}, Internal: b.Internal,
			Sources: state.Sources(&b),
		}
		for _, l := range b.Listeners {
			pool := state.Pool(l.Pool)
			listener := cloudtest.Listener{
				Protocol: l.Protocol, Port: l.Port, TargetPort: nodePortOf(pool), Group: pool.ID,
				HealthPort: cmp.Or(pool.HealthPort, pool.NodePort), Sources: balancer.Sources, ToPods: pool.ServicePort != 0,
			}
			for i, health := range state.Health(&b, pool) {
				addTarget(&listener, pool.Targets[i].String(), int(pool.Targets[i].Port), targetState{
					starting:  health == cloud.Initial,
					reachable: health == cloud.Healthy || health == cloud.Initial && state.Reaches(&b),
				})
			}
			balancer.Listeners = append(balancer.Listeners, listener)
		}
		balancer.Blocked = len(balancer.Targets()) > 0 && !state.Reaches(&b)
		balancers = append(balancers, sorted(balancer))
	}
	return balancers
}

// DrainTime implements cloudtest.Drainer. SetTiming makes it as long as the warm-up.
func (w *Fake) DrainTime() time.Duration { return time.Duration(w.state().DrainDelay) }

// Admitted implements cloudtest.Drainer.
func (w *Fake) Admitted(balancerID, group cloud.ResourceID) []string {
	state := w.state()
	balancer := state.LoadBalancer(balancerID)
	pool := state.Pool(group)
	if balancer == nil || pool == nil || !state.Reaches(balancer) {
		return nil
	}
	return lo.Map(pool.Targets, func(target fake.Target, _ int) string { return target.String() })
}

// Items implements cloudtest.TestCloud.
func (w *Fake) Items() []cloudtest.Item {
	state := w.state()
	var items []cloudtest.Item
	add := func(kind cloud.Kind, object fake.Object, detail any) {
		items = append(items, w.item(kind, object.ID, object.Name, detail))
	}
	for _, x := range state.LoadBalancers {
		add(cloud.KindLoadBalancer, x.Object, x)
	}
	for _, x := range state.Pools {
		add(cloud.KindTargetGroup, x.Object, x)
	}
	for _, x := range state.Groups {
		add(cloud.KindSecurityGroup, x.Object, x)
	}
	for _, x := range state.Rules {
		add(cloud.KindRule, x.Object, x)
	}
	for _, x := range state.Routes {
		add(cloud.KindRoute, x.Object, x)
	}
	for _, x := range state.Volumes {
		add(cloud.KindVolume, x.Object, x)
	}
	for _, x := range state.Snapshots {
		add(cloud.KindSnapshot, x, x)
	}
	for _, x := range state.Instances {
		if x.State != cloud.Terminated {
			add(cloud.KindInstance, x.Object, x)
		}
	}
	return items
}

// Routes implements cloudtest.TestCloud.
func (w *Fake) Routes() []cloudtest.Route {
	state := w.state()
	return lo.Map(state.Routes, func(route fake.Route, _ int) cloudtest.Route {
		if via := state.Instance(route.Instance); via == nil || via.State == cloud.Terminated {
			route.Instance = ""
		}
		return cloudtest.Route{Table: "main", Destination: route.Destination, Instance: route.Instance}
	})
}

// OpenPorts implements cloudtest.TestCloud. The fake has no node firewall.
func (*Fake) OpenPorts(cloud.InstanceID) []int32 { return nil }

// Crowd implements cloudtest.TestCloud.
func (w *Fake) Crowd(n int) {
	w.edit(func(s *fake.State) {
		for range n {
			object := s.NewObject("lb", fmt.Sprintf("other-%d", s.Serial), fake.OwnerTags{
				Clusters: []cloud.ClusterID{"other"},
			})
			s.LoadBalancers = append(s.LoadBalancers, fake.LoadBalancer{
				Object: object, Address: hostIn("127.1", s.Serial),
			})
			w.fixture(object.ID)
		}
	})
}

// Plant implements cloudtest.TestCloud.
func (w *Fake) Plant(kind cloud.Kind, cluster cloud.ClusterID) cloud.ResourceID {
	var tags fake.OwnerTags
	if cluster != "" {
		tags.Clusters = []cloud.ClusterID{cluster}
	}
	var object fake.Object
	w.must(w.Cloud.Edit(func(s *fake.State) error {
		object = s.NewObject("planted", fmt.Sprintf("installer-%d", s.Serial), tags)
		switch kind {
		case cloud.KindLoadBalancer:
			s.LoadBalancers = append(s.LoadBalancers, fake.LoadBalancer{
				Object: object, Address: hostIn("127.1", s.Serial), Subnets: []cloud.SubnetID{fake.PublicSubnet},
			})
		case cloud.KindSecurityGroup:
			s.Groups = append(s.Groups, fake.Group{Object: object})
		case cloud.KindVolume:
			s.Volumes = append(s.Volumes, fake.Volume{Object: object})
		case cloud.KindSnapshot:
			s.Snapshots = append(s.Snapshots, object)
		default:
			return fmt.Errorf("cannot plant %s", kind)
		}
		return nil
	}))
	w.fixture(object.ID)
	return object.ID
}

func (w *Fake) editBalancer(id cloud.ResourceID, edit func(*fake.State, *fake.LoadBalancer)) {
	w.must(w.Cloud.Edit(func(s *fake.State) error {
		balancer := s.LoadBalancer(id)
		if balancer == nil {
			return fmt.Errorf("there is no load balancer %s", id)
		}
		edit(s, balancer)
		return nil
	}))
}

// DeleteBalancer implements cloudtest.TestCloud.
func (w *Fake) DeleteBalancer(id cloud.ResourceID) {
	w.editBalancer(id, func(s *fake.State, _ *fake.LoadBalancer) {
		s.LoadBalancers = slices.DeleteFunc(s.LoadBalancers, func(b fake.LoadBalancer) bool { return b.ID == id })
	})
}

// RemoveListener implements cloudtest.TestCloud.
func (w *Fake) RemoveListener(id cloud.ResourceID, port int32) {
	w.editBalancer(id, func(_ *fake.State, b *fake.LoadBalancer) {
		b.Listeners = slices.DeleteFunc(b.Listeners, func(l fake.Listener) bool { return l.Port == port })
	})
}

// RemoveRules implements cloudtest.TestCloud.
func (w *Fake) RemoveRules(id cloud.ResourceID) {
	w.editBalancer(id, func(s *fake.State, b *fake.LoadBalancer) {
		s.Rules = slices.DeleteFunc(s.Rules, func(r fake.Rule) bool { return slices.Contains(b.Groups, r.From) })
	})
}

// Calls implements cloudtest.TestCloud.
func (w *Fake) Calls() []cloudtest.Call {
	log, err := w.Cloud.Calls()
	w.must(err)
	var calls []cloudtest.Call
	for _, call := range log {
		calls = append(calls, cloudtest.Call{
			Operation: string(call.Operation), Write: call.Operation.Writes(), Throttled: call.Kind == cloud.Throttled,
		})
	}
	return calls
}

// Inject implements cloudtest.TestCloud.
func (w *Fake) Inject(fault cloudtest.Fault) {
	injected := fake.Fault{
		Only: fake.OnlyWrites, Skip: fault.Skip, Times: 1, Effect: fake.Effect(fault.Effect), Kind: fault.Kind,
	}
	if fault.Reads {
		injected.Only = fake.OnlyReads
	}
	if fault.Forever {
		injected.Times = 0
	}
	w.must(w.Cloud.Inject(injected))
}

// ExpireCredentials implements cloudtest.TestCloud.
func (w *Fake) ExpireCredentials() {
	w.must(w.Cloud.Inject(fake.Fault{Effect: fake.Fail, Kind: cloud.Denied}))
}

// BlockDeletion implements cloudtest.TestCloud.
func (w *Fake) BlockDeletion() {
	w.must(w.Cloud.Inject(fake.Fault{Operation: fake.DeleteGroup, Effect: fake.Fail, Kind: cloud.InUse}))
}

// FillQuota implements cloudtest.TestCloud.
func (w *Fake) FillQuota() {
	w.edit(func(s *fake.State) { s.BalancerQuota = new(len(s.LoadBalancers)) })
}

// Heal implements cloudtest.TestCloud.
func (w *Fake) Heal() { w.edit(func(s *fake.State) { s.Faults, s.BalancerQuota = nil, nil }) }

// SetTiming implements cloudtest.TestCloud. The fake has no rate limits.
func (w *Fake) SetTiming(timing cloudtest.Timing) {
	w.edit(func(s *fake.State) {
		s.Latency, s.StartDelay = fake.Duration(timing.Latency), fake.Duration(timing.Settle)
		s.HealthDelay = fake.Duration(timing.Warmup)
		s.DrainDelay = fake.Duration(timing.Warmup)
		s.ReadLag, s.InstanceLag = fake.Duration(timing.ReadLag), fake.Duration(timing.ReadLag)
	})
}
