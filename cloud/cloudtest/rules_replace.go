package cloudtest

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

const (
	overlap = 10 * time.Minute
	// ended stands for the step after the last.
	ended cloud.Reason = ""
)

// TwoKinds is a TestCloud whose provider has a second kind of load balancer.
type TwoKinds interface {
	// Kinds returns the annotations that choose that kind, and those that choose the TestCloud's own.
	Kinds() (other, own map[string]string)
}

// needKinds returns the other kind and then the TestCloud's own, or skips the rule.
func (r *rig) needKinds() []map[string]string {
	two, has := r.testCloud.(TwoKinds)
	if !has {
		r.t.Skip("the cloud has one kind of load balancer")
	}
	other, own := two.Kinds()
	return []map[string]string{other, own}
}

// retirer returns a reconcile.Request's Retire. Each call deletes what nothing needs, once.
func (r *rig) retirer(spec *cloud.Spec) func(context.Context, reconcile.Retirement) error {
	return func(ctx context.Context, retirement reconcile.Retirement) error {
		scope := cloud.Scope{Cluster: r.cluster.ID, Service: &spec.Service, SkipAttachments: true}
		listing, err := r.backend.ListResources(ctx, scope)
		if err != nil {
			return err
		}
		var left error
		for _, resource := range listing.Resources {
			isOwn := resource.Ownership(r.cluster.ID) == cloud.Ours && resource.Names(spec.Service)
			if !isOwn || !retirement.Covers(resource) {
				continue
			}
			left = cloud.Errorf(cloud.Pending, "%s may be left", resource.Describe())
			if len(resource.NeededBy) > 0 {
				continue
			}
			if err := r.backend.DeleteResource(ctx, resource); err != nil {
				return err
			}
		}
		return left
	}
}

// replaceable returns a Service that serves and allows a replacement, in a cloud that is slow to start things.
func (r *rig) replaceable() (*cloud.Spec, LoadBalancer) {
	r.testCloud.SetTiming(Timing{Settle: 10 * time.Second, Warmup: 30 * time.Second})
	web := r.service("web")
	web.MayReplace = true
	web.Overlap = overlap
	r.ensure(web)
	time.Sleep(time.Minute)
	return web, r.balancer(web)
}

// replaceUntil syncs as the controller would, until the replacement is at the step. The load balancer in the status
// must work after each sync.
func (r *rig) replaceUntil(spec *cloud.Spec, step cloud.Reason) planned {
	r.t.Helper()
	for began := time.Now(); time.Since(began) < patience; {
		plan, err := r.sync(spec)
		if !transient(err) {
			r.NoError(err)
		}
		r.requireWorks(r.balancer(spec), spec)
		state := cmp.Or(plan.Replacement, &reconcile.Replacement{NextStep: pause})
		if err == nil && state.Step == step {
			return plan
		}
		time.Sleep(max(state.NextStep, time.Second))
	}
	r.FailNow("the replacement did not get there", "step %q", step)
	return planned{}
}

// overlapping goes on until the overlap has begun and is recorded.
func (r *rig) overlapping(spec *cloud.Spec) planned {
	r.t.Helper()
	r.replaceUntil(spec, reconcile.Overlapping)
	return r.replaceUntil(spec, reconcile.Overlapping)
}

// requireWorks takes a load balancer of either kind.
func (r *rig) requireWorks(balancer LoadBalancer, spec *cloud.Spec) {
	r.t.Helper()
	for _, port := range spec.Ports {
		works := balancer.Works(Profile{}, port) || balancer.Works(Profile{PassThrough: true}, port)
		r.True(works, "port %d does not work on %+v", port.Port, balancer)
	}
}

// now returns the load balancer as it is now.
func (r *rig) now(before LoadBalancer) LoadBalancer {
	r.t.Helper()
	balancer, found := LoadBalancerAt(r.testCloud, before.Addresses[0])
	r.True(found, "load balancer %s is gone", before.ID)
	return balancer
}

// requireOnly requires that the Service is quiet, and has what it would have if it had been created as it is now.
func (r *rig) requireOnly(spec *cloud.Spec, balancer cloud.ResourceID) {
	r.t.Helper()
	_, err := r.converge(spec)
	r.NoError(err)
	r.restart()
	plan := r.plan(spec)
	r.Empty(plan.Changes())
	r.Empty(plan.AllWarnings())
	r.Nil(plan.Existing.Record)
	r.Equal(balancer, r.balancer(spec).ID)
	r.Subset(r.balancer(spec).Addresses, spec.Published)

	r.NoError(r.until(func() (bool, error) { return r.sweepCommon(spec) }))
	fresh := r.elsewhere()
	same := fresh.service("web")
	same.Settings = spec.Settings
	same.Annotations = maps.Clone(spec.Annotations)
	_, err = fresh.converge(same)
	r.NoError(err)
	r.Equal(Census(fresh.testCloud), Census(r.testCloud))
}

// sweepCommon deletes what load balancers share and none needs, as the controller does after a replacement.
func (r *rig) sweepCommon(spec *cloud.Spec) (done bool, err error) {
	for _, resource := range r.list(cloud.Scope{Cluster: r.cluster.ID, Service: &spec.Service}) {
		if resource.Common && len(resource.NeededBy) == 0 {
			return false, r.backend.DeleteResource(r.t.Context(), resource)
		}
	}
	return true, nil
}

var replaceRules = []rule{
	{"a replacement overlaps across restarts, and leaves one load balancer", func(r *rig) {
		unchanged := r.unchanged()
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.Contains(r.replaceUntil(web, reconcile.Preparing).Replacement.Message(), old.Addresses[0])
		r.Equal(old.ID, r.balancer(web).ID)

		plan := r.overlapping(web)
		switched := time.Now()
		next := r.balancer(web)
		r.True(next.Internal)
		r.Contains(plan.Replacement.Message(), "is still public")
		r.Empty(plan.AllWarnings())
		r.Equal(r.testCloud.Profile().PassThrough, slices.Contains(web.Published, old.Addresses[0]))

		for _, passed := range []time.Duration{overlap / 2, overlap - 5*time.Second} {
			time.Sleep(time.Until(switched.Add(passed)))
			r.restart()
			again, err := r.sync(web)
			r.NoError(err)
			r.Empty(again.Changes())
			r.Equal(plan.Replacement.Message(), again.Replacement.Message())
			r.requireWorks(r.now(old), web)
		}
		r.replaceUntil(web, ended)
		r.Less(time.Since(switched), overlap+3*time.Minute, "a restart began the overlap again")
		r.requireOnly(web, next.ID)

		web.Network.Name = cloud.External
		r.overlapping(web)
		r.remove(web)
		unchanged()
	}},

	{"a replacement changes the kind, and back", func(r *rig) {
		kinds := r.needKinds()
		web, old := r.replaceable()
		for _, kind := range kinds {
			maps.Copy(web.Annotations, kind)
			r.overlapping(web)
			next := r.balancer(web)
			r.NotEqual(old.ID, next.ID)
			r.requireWorks(r.now(old), web)
			r.replaceUntil(web, ended)
			r.requireOnly(web, next.ID)
			old = next
		}
	}},

	{"nothing is replaced unasked, and the Warning says how to ask", func(r *rig) {
		web, _ := r.replaceable()
		unchanged := r.unchanged()
		web.MayReplace = false
		web.Network.Name = cloud.Internal
		plan, err := r.converge(web)
		r.NoError(err)
		r.Nil(plan.Replacement)
		r.Contains(plan.AllWarnings()[0].Message, "mooring.dev/replace")
		unchanged()
	}},

	{"in a replacement both follow the Nodes and the node ports", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.overlapping(web)

		third := r.launch("c")
		web.Targets = targetsOn(r.nodes[0], r.nodes[1], third)
		changes, err := r.memoryOf(web).targets.Plan(r.t.Context(), "web", *web)
		r.NoError(err)
		_, err = (&cloud.Plan{Changes: changes}).Apply(r.t.Context())
		r.NoError(err)
		r.NoError(Serves(r.testCloud.Profile(), r.now(old), *web))
		r.serving(web)

		web.Ports[0].NodePort = r.port(cloud.TCP, 80).NodePort
		web.HealthCheckNodePort = 32000
		web.Ports = []cloud.Port{web.Ports[0], r.port(cloud.TCP, 8080)}
		_, err = r.converge(web)
		r.NoError(err)
		r.serving(web)
		// The old one loses a port, and gets no new one.
		kept := *web
		kept.Ports = web.Ports[:1]
		r.NoError(Serves(r.testCloud.Profile(), r.now(old), kept))
		r.Equal(web.HealthCheckNodePort, r.now(old).Listeners[0].HealthPort)
	}},

	{"in a replacement a gate waits for both", func(r *rig) {
		web := r.podService()
		r.testCloud.SetTiming(Timing{Warmup: 30 * time.Second})
		old := r.ensure(web)
		time.Sleep(time.Minute)
		web.MayReplace = true
		web.Overlap = overlap
		web.Network.Name = cloud.Internal
		r.overlapping(web)

		gated := r.pod(web, r.nodes[0])
		for _, target := range gated {
			target.Pod.Gated = true
		}
		web.Pods = slices.Concat(web.Pods, gated)
		targets := &r.memoryOf(web).targets
		update := func(apply int) {
			changes, err := targets.Plan(r.t.Context(), "web", *web)
			r.NoError(err)
			_, err = (&cloud.Plan{Changes: changes[:min(apply, len(changes))]}).Apply(r.t.Context())
			r.NoError(err)
			time.Sleep(time.Minute)
		}
		// Only the one in the status gets the pod at first.
		update(1)
		update(0)
		r.serving(web)
		r.Equal([]string{gated[0].Pod.Name}, targets.AwaitedPods())
		update(2)
		update(0)
		r.NoError(Serves(r.testCloud.Profile(), r.now(old), *web))
		r.Empty(targets.AwaitedPods())
	}},

	{"the old load balancer is narrowed at once, and never widened", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		for _, edit := range []struct{ asked, left []string }{
			{[]string{"192.0.2.0/24"}, []string{"192.0.2.0/24"}},
			{nil, []string{"192.0.2.0/24"}},
			{[]string{"192.0.2.0/25", "203.0.113.0/24"}, []string{"192.0.2.0/25"}},
		} {
			web.SourceRanges = ranges(edit.asked...)
			_, err := r.sync(web)
			r.NoError(err)
			r.Equal(ranges(edit.left...), r.now(old).Sources)
			time.Sleep(pause * 3)
		}
		r.overlapping(web)
		r.serving(web)

		web.SourceRanges = ranges("203.0.113.0/24")
		_, err := r.converge(web)
		r.NoError(err)
		for _, client := range []string{"192.0.2.1", "203.0.113.1", stranger.String()} {
			r.False(r.now(old).Admits(netip.MustParseAddr(client)), client)
		}
	}},

	{"an edit that is undone at any step goes back to the old load balancer", func(r *rig) {
		web, old := r.replaceable()
		for syncs := 1; ; syncs++ {
			web.MayReplace = true
			web.Network.Name = cloud.Internal
			var state *reconcile.Replacement
			for range syncs {
				time.Sleep(20 * time.Second)
				plan, err := r.sync(web)
				r.NoError(err)
				state = plan.Replacement
			}
			published := r.balancer(web)

			// A revert takes the annotation away too.
			web.MayReplace = false
			web.Network.Name = ""
			undone := time.Now()
			if published.ID != old.ID {
				r.overlapping(web)
				r.Equal(old.ID, r.balancer(web).ID)
				r.requireWorks(r.now(published), web)
			}
			r.replaceUntil(web, ended)
			if published.ID != old.ID {
				r.GreaterOrEqual(time.Since(undone), overlap, "clients of the new one had no time to go back")
			}
			r.Len(r.testCloud.LoadBalancers(), 1)
			if state.NextStep > overlap/2 {
				break
			}
		}
		r.requireOnly(web, old.ID)
	}},

	{"the overlap can be lengthened and shortened", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.overlapping(web)
		web.Overlap = 24 * time.Hour
		r.replaceUntil(web, reconcile.Overlapping)

		// Without the annotation, the last length holds.
		web.MayReplace = false
		time.Sleep(23 * time.Hour)
		r.restart()
		r.InDelta(time.Hour, r.replaceUntil(web, reconcile.Overlapping).Replacement.NextStep, float64(pause))
		r.requireWorks(r.now(old), web)

		web.MayReplace = true
		web.Overlap = time.Hour
		r.replaceUntil(web, ended)
		r.Len(r.testCloud.LoadBalancers(), 1)
	}},

	{"a replacement that loses its annotation before the switch is abandoned", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.replaceUntil(web, reconcile.Preparing)
		r.replaceUntil(web, reconcile.Preparing)
		r.Len(r.testCloud.LoadBalancers(), 2)

		web.MayReplace = false
		r.replaceUntil(web, ended)
		r.Equal([]LoadBalancer{old}, r.testCloud.LoadBalancers())
		r.Contains(r.objection(web), cloud.NeedsReplacement)
	}},

	{"a second edit before the switch gets a load balancer that has both", func(r *rig) {
		kinds := r.needKinds()
		web, _ := r.replaceable()
		maps.Copy(web.Annotations, kinds[0])
		for range 3 {
			r.replaceUntil(web, reconcile.Preparing)
			time.Sleep(pause)
		}
		web.Network.Name = cloud.Internal
		r.overlapping(web)
		next := r.balancer(web)
		r.True(next.Internal)
		r.replaceUntil(web, ended)
		r.requireOnly(web, next.ID)
	}},

	{"a fault in the Service pauses a replacement", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.overlapping(web)
		time.Sleep(2 * overlap)

		unchanged := r.unchanged()
		request := r.request(web)
		request.Problems = []cloud.Problem{cloud.Problemf(cloud.Blocking, cloud.InvalidSetting, "a mistyped undo")}
		plan := r.planRequest(request)
		_, err := plan.Apply(r.t.Context())
		r.NoError(err)
		r.ErrorContains(plan.Err, "a mistyped undo")
		r.Equal(reconcile.Paused, plan.Replacement.Step)
		r.requireWorks(r.now(old), web)
		unchanged()
	}},

	{"a new load balancer that is not allowed is not created", func(r *rig) {
		web, _ := r.replaceable()
		unchanged := r.unchanged()
		web.Network.Name = cloud.Internal
		request := r.request(web)
		request.Check = func(plan *cloud.Plan) []cloud.Problem {
			if !plan.Internal {
				return nil
			}
			return []cloud.Problem{cloud.Problemf(cloud.Blocking, cloud.Unsupported, "not on this network")}
		}
		plan := reconcile.Plan(r.t.Context(), r.backend, request)
		_, err := plan.Apply(r.t.Context())
		r.NoError(err)
		r.ErrorContains(plan.Err, "not on this network")
		unchanged()
	}},

	{"in a replacement a refused plan only narrows the old load balancer", func(r *rig) {
		web, old := r.replaceable()
		before := *web
		web.Network.Name = cloud.Internal
		web.SourceRanges = ranges("192.0.2.0/24")
		web.Ports = []cloud.Port{r.port(cloud.TCP, web.Ports[0].Port)}
		request := r.request(web)
		request.Check = func(*cloud.Plan) []cloud.Problem {
			return []cloud.Problem{cloud.Problemf(cloud.Blocking, cloud.Unsupported, "not granted")}
		}
		plan := reconcile.Plan(r.t.Context(), r.backend, request)
		_, err := plan.Apply(r.t.Context())
		r.NoError(err)
		r.ErrorContains(plan.Err, "not granted")
		r.Equal(web.SourceRanges, r.now(old).Sources)
		r.Len(r.now(old).Listeners, len(before.Ports))
		r.Equal(old.Listeners[0].TargetPort, r.now(old).Listeners[0].TargetPort)
		r.True(slices.ContainsFunc(plan.AllWarnings(), func(warning cloud.Warning) bool {
			return strings.Contains(warning.Message, "does not follow the Service's ports: not granted")
		}), "no Warning says so: %v", plan.AllWarnings())
	}},

	{"a replacement can leave a network that is no longer allowed", func(r *rig) {
		web, _ := r.replaceable()
		web.Network.Name = cloud.Internal
		for range 2 {
			request := r.request(web)
			request.Check = func(plan *cloud.Plan) []cloud.Problem {
				if plan.Internal {
					return nil
				}
				return []cloud.Problem{cloud.Problemf(cloud.Blocking, cloud.Unsupported, "not on this network")}
			}
			plan := reconcile.Plan(r.t.Context(), r.backend, request)
			r.NoError(plan.Err)
			r.Empty(plan.AllWarnings())
			_, err := plan.Apply(r.t.Context())
			r.NoError(err)
			time.Sleep(time.Minute)
		}
		r.Len(r.testCloud.LoadBalancers(), 2)
	}},

	{"a replacement keeps the old load balancer while only that serves a port", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		pools := r.overlapping(web).outcome().Pools
		next := r.balancer(web)
		time.Sleep(2 * overlap)
		requireKept := func() {
			r.restart()
			plan, err := r.sync(web)
			r.NoError(err)
			r.Equal(reconcile.Overlapping, plan.Replacement.Step)
			r.Contains(plan.Replacement.Message(), "until the new one serves port TCP/")
			r.Positive(plan.Replacement.NextStep)
			r.requireWorks(r.now(old), web)
			// The sync has mended the fault, and the health checks need time.
			time.Sleep(overlap)
		}

		r.testCloud.RemoveListener(next.ID, web.Ports[0].Port)
		requireKept()

		if pool := pools[0]; pool.Info().ReportsHealth {
			registered, err := cloud.ListTargets(r.t.Context(), pool)
			r.NoError(err)
			for _, target := range registered {
				r.NoError(pool.Remove(r.t.Context(), []cloud.TargetRef{target.TargetRef}))
			}
			requireKept()
		}
		r.replaceUntil(web, ended)
		r.requireOnly(web, next.ID)
	}},

	{"a replacement ends though both load balancers are down", func(r *rig) {
		web, _ := r.replaceable()
		web.Network.Name = cloud.Internal
		r.overlapping(web)
		time.Sleep(2 * overlap)
		for _, balancer := range r.testCloud.LoadBalancers() {
			r.testCloud.RemoveListener(balancer.ID, web.Ports[0].Port)
		}
		r.Equal(reconcile.Removing, r.plan(web).Replacement.Step)
	}},

	{"a replaced load balancer is released under retain, and both can be adopted", func(r *rig) {
		unchanged := r.unchanged()
		r.retains = true
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.Contains(r.overlapping(web).Replacement.Message(), "is then released")
		r.replaceUntil(web, ended)
		next := r.ensure(web)
		r.Empty(r.now(old).Targets())
		r.Equal(cloud.Released, r.resource(old.ID).Ownership(r.cluster.ID))

		r.release(next.ID, true)
		for _, released := range []LoadBalancer{old, next} {
			heir := r.service("heir-of-" + string(uidOf(string(released.ID))))
			heir.Adopt = released.ID
			heir.Upgrade = true
			if released.Internal {
				heir.Network.Name = cloud.Internal
			}
			r.Equal(released.ID, r.ensure(heir).ID)
			r.remove(heir)
		}
		unchanged()
	}},

	{"a replacement goes on if one of the two is released or deleted by hand", func(r *rig) {
		web, old := r.replaceable()
		web.Network.Name = cloud.Internal
		r.overlapping(web)
		r.testCloud.DeleteBalancer(r.balancer(web).ID)
		r.replaceUntil(web, reconcile.Preparing)
		r.Equal(old.ID, r.balancer(web).ID)

		r.overlapping(web)
		r.release(old.ID, false)
		r.replaceUntil(web, ended)
		r.True(r.ensure(web).Internal)
		r.requireWorks(r.now(old), web)
	}},
}
