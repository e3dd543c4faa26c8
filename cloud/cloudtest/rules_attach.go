package cloudtest

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

// edge is a load balancer that someone else owns, with a target group for each port of one Service.
type edge struct {
	LoadBalancer
	groups  []cloud.ResourceID
	entries []cloud.PortGroup
}

// owner skips the rule on a cloud without target groups to attach to.
func (r *rig) owner() GroupOwner {
	owner, can := r.testCloud.(GroupOwner)
	if !can || !r.testCloud.Profile().TargetGroups {
		r.t.Skip("the cloud has no target groups that a Service could attach to")
	}
	return owner
}

// newEdge makes a load balancer whose groups are granted to the Service, and hold its kind of target.
func (r *rig) newEdge(name string, spec *cloud.Spec) *edge {
	return r.newEdgeOf(OwnedBalancer{Name: name}, spec)
}

func (r *rig) newEdgeOf(balancer OwnedBalancer, spec *cloud.Spec) *edge {
	e := &edge{LoadBalancer: r.owner().CreateBalancer(balancer)}
	for _, port := range spec.Ports {
		name := fmt.Sprint(balancer.Name, "-", port.Port)
		group := r.owner().CreateGroup(OwnedGroup{
			Name: name, Grant: spec.Grant(), ByAddress: spec.PodTargets, HTTP: balancer.HTTP,
		})
		r.owner().Forward(e.ID, port.Port, group)
		e.groups = append(e.groups, group)
		e.entries = append(e.entries, cloud.PortGroup{Port: fmt.Sprint(port.Port), Group: name})
	}
	return e
}

func (e *edge) attach(spec *cloud.Spec) {
	spec.Attaches = true
	spec.TargetGroups = slices.Clone(e.entries)
}

func detach(spec *cloud.Spec) {
	spec.Attaches = false
	spec.TargetGroups = nil
}

// recordGroups keeps what the Service's status would.
func recordGroups(spec *cloud.Spec, attachment *reconcile.Attachment) {
	if attachment == nil {
		return
	}
	spec.Joined = slices.Clone(attachment.Withdrawn)
	spec.Inheriting = nil
	for _, group := range attachment.Groups {
		spec.Joined = append(spec.Joined, group.Name)
		if group.KeepsEarlierTargets() {
			spec.Inheriting = append(spec.Inheriting, group.Name)
		}
	}
	spec.WasAttached = len(spec.Joined) > 0 || spec.WasAttached && spec.Attaches
}

// attachedService returns a Service that is attached to a new edge, and serves there.
func (r *rig) attachedService() (*cloud.Spec, *edge) {
	web := r.service("web")
	e := r.newEdge("edge", web)
	e.attach(web)
	r.ensure(web)
	return web, e
}

func (r *rig) emptied(e *edge) {
	r.t.Helper()
	for _, group := range e.groups {
		r.Empty(r.owner().Registered(group), "targets of %s", group)
	}
}

// worksAt reports whether each of the Service's ports has a working target behind the address.
func (r *rig) worksAt(address string, spec *cloud.Spec) bool {
	balancer, _ := LoadBalancerAt(r.testCloud, address)
	fails := func(port cloud.Port) bool { return !balancer.Works(r.testCloud.Profile(), port) }
	return !slices.ContainsFunc(spec.Ports, fails)
}

// moveWithoutGap converges, with a restart after the first step if asked. At each step the published address must
// work, and the first one must go on working for the overlap after it has left the status.
func (r *rig) moveWithoutGap(spec *cloud.Spec, overlap time.Duration, restart bool) {
	r.t.Helper()
	old := spec.Published[0]
	leftAt := time.Now()
	for step := 0; ; step++ {
		r.Less(step, 200, "the move does not end")
		if spec.Published[0] == old {
			leftAt = time.Now()
		}
		plan, err := r.sync(spec)
		if !transient(err) {
			r.NoError(err)
		}
		r.True(r.worksAt(spec.Published[0], spec), "step %d: the published address does not work", step)
		if time.Since(leftAt) < overlap {
			r.True(r.worksAt(old, spec), "step %d: the old address stopped %s after it left", step, time.Since(leftAt))
		}
		if err == nil && plan.finished() {
			return
		}
		if restart && step%4 == 0 && step < 10 {
			r.restart()
		}
		time.Sleep(min(max(plan.outcome().Pending, pause), time.Minute))
	}
}

func (r *rig) refusal(spec *cloud.Spec) cloud.Warning {
	r.t.Helper()
	_, err := r.converge(spec)
	r.True(cloud.IsRefusal(err), "not refused: %v", err)
	return cloud.Explain(err)
}

var attachRules = []rule{
	{"a cloud without target groups refuses to attach", func(r *rig) {
		if _, can := r.testCloud.(GroupOwner); can {
			r.t.Skip("the cloud has target groups")
		}
		web := r.service("web")
		(&edge{entries: []cloud.PortGroup{{Port: "80", Group: "edge-80"}}}).attach(web)
		unchanged := r.unchanged()
		r.Equal(cloud.Unsupported, r.refusal(web).Reason)
		unchanged()
	}},

	{"an attached Service writes targets and rules, and leaves nothing behind", func(r *rig) {
		for _, kind := range []struct{ http, pods bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
			r.owner()
			web := r.service("web")
			if kind.pods {
				web = r.podService()
			}
			e := r.newEdgeOf(OwnedBalancer{Name: fmt.Sprint("edge-", kind.http, "-", kind.pods), HTTP: kind.http}, web)
			e.attach(web)
			web.TargetGroups[1].Group = string(e.groups[1])
			settings := r.owner().Settings()
			unchanged := r.unchanged()

			r.Equal(e.ID, r.ensure(web).ID)
			r.Equal(web.Ports, openPorts(r.plan(web).outcome()))
			r.Empty(r.plan(web).AllWarnings())
			r.Equal(settings, r.owner().Settings())
			for _, item := range Leftovers(r.testCloud) {
				r.Equal(cloud.KindRule, item.Kind)
			}
			writes := len(Writes(r.testCloud))
			r.restart()
			r.ensure(web)
			r.Len(Writes(r.testCloud), writes)

			r.remove(web)
			unchanged()
			r.restart()
		}
	}},

	{"without the grant nothing is written, and the refusal gives the tag", func(r *rig) {
		web := r.service("web")
		e := r.newEdge("edge", web)
		e.attach(web)
		for _, grant := range []cloud.Grant{"", "prod-2/default/web", "prod/tenant/web", "prod/default/web-2", "prod"} {
			r.owner().SetGrant(e.groups[1], grant)
			refusal := r.refusal(web)
			r.Equal(cloud.NotOwner, refusal.Reason)
			r.Contains(refusal.Message, "mooring.dev/attach = prod/default/web")
		}
		for _, name := range []string{"missing", "not a name*", "arn:nonsense"} {
			web.TargetGroups[1].Group = name
			r.Contains(r.refusal(web).Message, "does not exist")
		}
		r.Empty(Writes(r.testCloud))
		r.Empty(web.Published)
	}},

	{"what cannot be enforced on another's load balancer is refused", func(r *rig) {
		e := r.newEdge("edge", r.service("web"))
		for name, edit := range map[string]func(*cloud.Spec){
			"source ranges": func(s *cloud.Spec) {
				s.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
			},
			"loadBalancerIP":  func(s *cloud.Spec) { s.RequestedIP = "192.0.2.1" },
			"sessionAffinity": func(s *cloud.Spec) { s.ClientIPAffinity = true },
			"exclude":         func(s *cloud.Spec) { s.Adopt = e.ID },
			`"internal"`:      func(s *cloud.Spec) { s.Network.Name = cloud.Internal },
			"does not have":   func(s *cloud.Spec) { s.TargetGroups[0].Port = "grpc" },
			"does not carry":  func(s *cloud.Spec) { s.Ports[0].Protocol = cloud.UDP },
			"no node port":    func(s *cloud.Spec) { s.Ports[0].NodePort = 0 },
			"two ports":       func(s *cloud.Spec) { s.TargetGroups[1].Group = s.TargetGroups[0].Group },
		} {
			web := r.service("web")
			e.attach(web)
			edit(web)
			r.Contains(r.refusal(web).Message, name)
			r.Empty(Writes(r.testCloud), name)
		}
	}},

	{"the targets of an attached Service that is refused still follow it", func(r *rig) {
		web, e := r.attachedService()
		other := r.newEdge("other", web)
		web.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		web.TargetGroups = slices.Concat(e.entries, other.entries)
		web.Targets = targetsOn(append(r.nodes, r.launch("c"))...)
		r.restart()
		r.refusal(web)
		r.Len(r.owner().Registered(e.groups[0]), 3)
		r.emptied(other)
	}},

	{"a Service that is refused joins no further group of its load balancer", func(r *rig) {
		web, e := r.attachedService()
		database := r.owner().CreateGroup(OwnedGroup{Name: "database", Grant: web.Grant()})
		r.owner().Forward(e.ID, 5432, database)
		web.Ports = append(web.Ports, cloud.Port{Protocol: cloud.TCP, Port: 5432, NodePort: 31432})
		web.TargetGroups = append(web.TargetGroups, cloud.PortGroup{Port: "5432", Group: "database"})
		web.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		r.refusal(web)
		r.Empty(r.owner().Registered(database))
	}},

	{"another Service's pods stay in a granted group across a restart", func(r *rig) {
		r.owner()
		web := r.podService()
		web.Pods = []cloud.Target{}
		e := r.newEdge("edge", web)
		old := cloud.TargetRef{ID: r.testCloud.AddPodAddress(r.nodes[0].ID).String(), Port: 8080}
		r.owner().Register(e.groups[0], old)
		time.Sleep(2 * time.Minute)
		e.attach(web)
		for range 4 {
			_, err := r.sync(web)
			r.NoError(err)
			time.Sleep(patience)
			_, err = r.sync(web)
			r.NoError(err)
			r.Contains(r.owner().Registered(e.groups[0]), old)
			r.restart()
		}
	}},

	{"targets that were in a granted group stay until the Service's own are healthy", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute, ChecksNeedRules: true})
		byNodes := r.service("web")
		r.owner()
		byPods := r.podService()
		byPods.Service = r.service("api").Service
		legacy := r.testCloud.Launch(Machine{Name: "legacy"})[0]
		for spec, old := range map[*cloud.Spec][]cloud.TargetRef{
			// The second of each is that of another Service in this cluster.
			byNodes: {{ID: string(legacy.ID), Port: 8080}, {ID: string(r.nodes[0].ID), Port: 31999}},
			byPods: {
				{ID: r.testCloud.AddPodAddress(legacy.ID).String(), Port: 8080},
				{ID: r.testCloud.AddPodAddress(r.nodes[0].ID).String(), Port: 8080},
			},
		} {
			e := r.newEdge(spec.Service.Name, spec)
			r.owner().Register(e.groups[0], old...)
			time.Sleep(2 * time.Minute)
			e.attach(spec)
			for range 3 {
				_, err := r.sync(spec)
				r.NoError(err)
				r.Subset(r.owner().Registered(e.groups[0]), old)
				time.Sleep(pause)
			}
			time.Sleep(2 * time.Minute)
			changes := r.plan(spec).Changes()
			r.Len(changes, 1)
			r.Contains(changes[0].Old, old[0].ID)
			r.ensure(spec)
		}
	}},

	{"a deletion leaves the targets that the Service had yet to replace", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute})
		web := r.service("web")
		e := r.newEdge("edge", web)
		old := cloud.TargetRef{ID: string(r.testCloud.Launch(Machine{Name: "legacy"})[0].ID), Port: 8080}
		r.owner().Register(e.groups[0], old)
		time.Sleep(2 * time.Minute)
		unchanged := r.unchanged()
		e.attach(web)
		_, err := r.sync(web)
		r.NoError(err)
		r.Len(r.owner().Registered(e.groups[0]), 3)
		r.remove(web)
		unchanged()
	}},

	{"a granted group that the Service has never named is left alone", func(r *rig) {
		web := r.service("web")
		e := r.newEdge("edge", web)
		bound := cloud.TargetRef{ID: string(r.nodes[0].ID), Port: web.Ports[0].NodePort}
		r.owner().Register(e.groups[0], bound)
		r.ensure(web)
		r.restart()
		time.Sleep(patience)
		r.ensure(web)
		r.remove(web)
		r.Equal([]cloud.TargetRef{bound}, r.owner().Registered(e.groups[0]))
	}},

	{"a group whose grant is withdrawn or moved is left alone", func(r *rig) {
		for _, grant := range []cloud.Grant{"", "green/default/web"} {
			web := r.service("web")
			e := r.newEdge(fmt.Sprint("edge-", len(grant)), web)
			e.attach(web)
			r.ensure(web)
			left := r.owner().Registered(e.groups[0])

			// Both a plan that was made before, and an update of the targets alone, confirm the grant.
			web.Targets = targetsOn(r.nodes[0], r.launch(fmt.Sprint("c", len(grant))))
			early := r.plan(web)
			r.NotEmpty(early.Changes())
			for _, group := range e.groups {
				r.owner().SetGrant(group, grant)
			}
			writes := len(Writes(r.testCloud))
			_, err := early.Apply(r.t.Context())
			r.Error(err)
			_, err = r.memoryOf(web).targets.Plan(r.t.Context(), "", *web)
			r.ErrorIs(err, reconcile.ErrNotOwned)

			r.restart()
			refusal := r.refusal(web)
			r.Equal(cloud.NotOwner, refusal.Reason)
			r.Contains(refusal.Message, left[0].String())
			r.Len(Writes(r.testCloud), writes)
			r.True(r.worksAt(e.Addresses[0], web), "its rule must stay")

			r.remove(web)
			r.Equal(left, r.owner().Registered(e.groups[0]))
			r.Empty(Leftovers(r.testCloud))
			r.restart()
		}
	}},

	{"a group that is gone blocks no deletion", func(r *rig) {
		web, e := r.attachedService()
		r.owner().DeleteGroup(e.groups[0])
		r.Contains(r.refusal(web).Message, "does not exist")
		r.remove(web)
		r.Empty(r.owner().Registered(e.groups[1]))
		r.Empty(Leftovers(r.testCloud))
	}},

	{"cleanup empties the cluster's granted groups, and no others", func(r *rig) {
		r.owner()
		neighbour := r.neighbour()
		theirs := neighbour.service("web")
		neighbour.newEdge("theirs", theirs).attach(theirs)
		neighbour.ensure(theirs)
		web := r.service("web")
		r.newEdge("edge", web).attach(web)
		unchanged := r.unchanged()
		r.ensure(web)
		r.restart()
		r.cleanup()
		unchanged()
	}},

	{"Services whose pods have one port behind one load balancer keep their path as each leaves", func(r *rig) {
		balancer := r.owner().CreateBalancer(OwnedBalancer{Name: "shared"})
		var specs []*cloud.Spec
		for i := range int32(3) {
			spec := r.service(fmt.Sprint("app-", i))
			spec.PodTargets = true
			spec.Ports = []cloud.Port{{Protocol: cloud.TCP, Port: 1000 + i, TargetPort: 8080}}
			spec.Pods = r.pod(spec, r.nodes[0])
			group := r.owner().CreateGroup(OwnedGroup{Name: spec.Service.Name, Grant: spec.Grant(), ByAddress: true})
			r.owner().Forward(balancer.ID, 1000+i, group)
			(&edge{entries: []cloud.PortGroup{{Port: fmt.Sprint(1000 + i), Group: spec.Service.Name}}}).attach(spec)
			_, err := r.converge(spec)
			r.NoError(err)
			specs = append(specs, spec)
		}
		for i, spec := range specs {
			r.restart()
			r.remove(spec)
			for _, other := range specs[i+1:] {
				r.True(r.worksAt(balancer.Addresses[0], other), "%s after %s has left", other.Service, spec.Service)
				r.Empty(r.plan(other).Changes())
			}
		}
		r.Empty(Leftovers(r.testCloud))
	}},

	{"drift in a granted group is repaired, and a new node port is followed", func(r *rig) {
		web, e := r.attachedService()
		census := Census(r.testCloud)
		stray := r.testCloud.Launch(Machine{Name: "stray"})[0]
		r.owner().Register(e.groups[0], cloud.TargetRef{ID: string(stray.ID), Port: 22})
		r.ensure(web)
		r.testCloud.RemoveRules(e.ID)
		r.ensure(web)
		web.Ports[0].NodePort += 100
		r.ensure(web)
		r.Equal(census, Census(r.testCloud))
	}},

	{"a health check that cannot pass gets a Warning", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute})
		web := r.service("web")
		web.Ports = web.Ports[:1]
		balancer := r.owner().CreateBalancer(OwnedBalancer{Name: "edge"})
		group := r.owner().CreateGroup(OwnedGroup{Name: "web", Grant: web.Grant(), CheckPort: 8080})
		r.owner().Forward(balancer.ID, 80, group)
		(&edge{entries: []cloud.PortGroup{{Port: "80", Group: "web"}}}).attach(web)
		r.Contains(fmt.Sprint(r.plan(web).AllWarnings()), "cannot pass, because the Service has nothing on port 8080")
	}},

	{"a granted group that the status does not list is left alone beside one that the Service names", func(r *rig) {
		web, _ := r.attachedService()
		web.WasAttached = true
		web.Joined = []string{"edge-80", "edge-443"}
		other := r.newEdge("other", web)
		bound := cloud.TargetRef{ID: string(r.nodes[0].ID), Port: web.Ports[0].NodePort}
		r.owner().Register(other.groups[0], bound)
		r.restart()
		for range 3 {
			_, err := r.sync(web)
			r.NoError(err)
			time.Sleep(10 * time.Minute)
		}
		r.Equal([]cloud.TargetRef{bound}, r.owner().Registered(other.groups[0]))
	}},

	{"an attached group that later gets a load balancer on the wrong network gets no rule", func(r *rig) {
		web := r.service("web")
		web.Ports = web.Ports[:1]
		web.Network.Name = cloud.Internal
		group := r.owner().CreateGroup(OwnedGroup{Name: "web", Grant: web.Grant()})
		(&edge{entries: []cloud.PortGroup{{Port: "80", Group: "web"}}}).attach(web)
		for range 2 {
			_, err := r.sync(web)
			r.NoError(err)
		}
		r.NotEmpty(r.owner().Registered(group))
		r.owner().Forward(r.owner().CreateBalancer(OwnedBalancer{Name: "public"}).ID, 80, group)
		writes := len(Writes(r.testCloud))
		r.Contains(r.refusal(web).Message, "is not on it")
		r.Len(Writes(r.testCloud), writes)
	}},

	{"an edit from one group to another makes before it breaks", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute, ChecksNeedRules: true})
		r.owner()
		web := r.podService()
		old := r.newEdge("first", web)
		old.attach(web)
		r.ensure(web)
		census := Census(r.testCloud)
		for _, restart := range []bool{false, true} {
			time.Sleep(2 * time.Minute)
			next := r.newEdge(fmt.Sprint("next-", restart), web)
			next.attach(web)
			if restart {
				// Only the cloud then shows which groups it had.
				r.restart()
			}
			r.moveWithoutGap(web, 5*time.Minute, restart)
			r.Equal(next.ID, r.ensure(web).ID)
			r.emptied(old)
			r.Equal(census, Census(r.testCloud))
			old = next
		}
	}},

	{"a move that begins with the grant makes before it breaks", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute, ChecksNeedRules: true})
		web, old := r.attachedService()
		census := Census(r.testCloud)
		time.Sleep(2 * time.Minute)
		next := r.newEdge("next", web)
		left := r.owner().Registered(old.groups[0])
		for _, group := range old.groups {
			r.owner().SetGrant(group, "")
		}
		r.refusal(web)

		next.attach(web)
		r.restart()
		r.Contains(fmt.Sprint(r.plan(web).AllWarnings()), left[0].String())
		r.moveWithoutGap(web, 5*time.Minute, true)
		r.Equal(next.ID, r.ensure(web).ID)
		r.Equal(left, r.owner().Registered(old.groups[0]))
		r.Equal(census, Census(r.testCloud))
	}},

	{"ports that move to another load balancer one by one all work meanwhile", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute, ChecksNeedRules: true})
		web, old := r.attachedService()
		time.Sleep(2 * time.Minute)
		for first := range web.Ports {
			next := r.newEdge(fmt.Sprint("next-", first), web)
			web.TargetGroups[first] = next.entries[first]
			for range 20 {
				_, err := r.sync(web)
				r.NoError(err)
				r.True(r.worksAt(web.Published[0], web), "port %d has moved", web.Ports[first].Port)
				time.Sleep(time.Minute)
			}
			next.attach(web)
			r.moveWithoutGap(web, 5*time.Minute, false)
			r.Equal(next.ID, r.ensure(web).ID)
			r.emptied(old)
			old = next
		}
	}},

	{"a Service moves from its own load balancer to granted groups and back, without a gap", func(r *rig) {
		r.testCloud.SetTiming(Timing{Warmup: time.Minute, ChecksNeedRules: true})
		web := r.service("web")
		e := r.newEdge("edge", web)
		own := r.ensure(web)
		census := Census(r.testCloud)
		time.Sleep(2 * time.Minute)

		// Unasked, it keeps its own load balancer and its address, and both sides follow the Nodes.
		e.attach(web)
		web.Targets = targetsOn(append(r.nodes, r.launch("c"))...)
		r.Equal([]cloud.Reason{cloud.NeedsReplacement}, r.objection(web))
		time.Sleep(patience)
		r.Equal(own.ID, r.ensure(web).ID)
		r.Len(r.owner().Registered(e.groups[0]), 3)

		web.MayReplace = true
		web.Overlap = 10 * time.Minute
		r.moveWithoutGap(web, web.Overlap, true)
		r.Equal(e.ID, r.ensure(web).ID)
		r.Zero(Census(r.testCloud)[cloud.KindLoadBalancer])
		r.Zero(Census(r.testCloud)[cloud.KindTargetGroup])

		detach(web)
		r.restart()
		r.moveWithoutGap(web, web.Overlap, true)
		r.NotEqual(e.ID, r.ensure(web).ID)
		r.emptied(e)
		r.Equal(census, Census(r.testCloud))
	}},

	{"the address of another's load balancer gives no right to adopt it", func(r *rig) {
		web, e := r.attachedService()
		settings := r.owner().Settings()
		web.Joined = []string{"edge-80", "edge-443"}
		web.WasAttached = true
		web.Adopt = e.ID
		web.Upgrade = true
		r.refusal(web)
		detach(web)
		r.Equal(cloud.NotOwner, r.refusal(web).Reason)
		r.restart()
		r.Equal(cloud.NotOwner, r.refusal(web).Reason)
		r.Equal(settings, r.owner().Settings())
		r.serving(web)
	}},
}
