package fake

import (
	"context"
	"net/netip"
	"slices"

	"mooring.dev/mooring/cloud"
)

var _ cloud.ReplacementPlanner = (*found)(nil)

// generation is that of the load balancer, or of the one that the plan creates.
func (p *planner) generation() int {
	if p.balancer == nil {
		return p.NewGeneration
	}
	return p.balancer.OwnerTags.Generation
}

// name starts the names of a new load balancer and of new parts.
func (p *planner) name() string { return initialName(p.Spec, p.generation()) }

// checkOverlap refuses a replacement that asks for the address of the load balancer which it replaces.
func (p *planner) checkOverlap(address netip.Addr) error {
	if old := p.state.LoadBalancer(p.Replaces); old != nil && old.Address == address {
		return cloud.BothWouldNeed("the address "+address.String(), addressKey)
	}
	return nil
}

// PlanOutgoing implements cloud.ReplacementPlanner.
func (f *found) PlanOutgoing(_ context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	balancer := f.state.LoadBalancer(existing.ID)
	p := newPlanner(f.client, f.state, desired{Spec: spec}, existing.ID)
	p.narrowSources()
	p.planAccess()
	if spec.RemoveOnly || spec.NarrowOnly || !p.hasStalePorts() {
		return p.plan, nil
	}

	// The listeners stay as they are, apart from the node ports.
	p.PodTargets = false
	var kept []Listener
	for _, port := range spec.Ports {
		i := slices.IndexFunc(balancer.Listeners, listenerOn(port).samePort)
		if i < 0 {
			continue
		}
		old := balancer.Listeners[i]
		kept = append(kept, old)
		pool := f.state.Pool(old.Pool)
		if pool == nil || pool.ServicePort != 0 || port.NodePort == 0 {
			p.keptPools.Insert(old.Pool)
			continue
		}
		if pool.family() == "" {
			p.TargetNetwork = ""
		}
		p.planListener(port, old, old)
	}
	p.planLeftovers(balancer.Listeners, kept)
	return p.plan, nil
}

// hasStalePorts reports whether a listener or a pool is for a port, node port or check that the Service has given up.
func (p *planner) hasStalePorts() bool {
	for _, listener := range p.balancer.Listeners {
		i := slices.IndexFunc(p.Ports, func(port cloud.Port) bool { return listener.samePort(listenerOn(port)) })
		pool := p.state.Pool(listener.Pool)
		if i < 0 || pool == nil || !pool.serves(p.Ports[i]) {
			return true
		}
		if pool.ServicePort == 0 && p.CheckMustMove(pool.HealthPort, p.HealthCheckNodePort) {
			return true
		}
	}
	return false
}

func (p *planner) narrowSources() {
	group := findFunc(p.state.Groups, func(g *Group) bool { return p.owns(g.Object) })
	if group != nil {
		p.planSources(group, cloud.Narrow(group.Sources, p.SourceRanges))
	}
}

// PlanRecord implements cloud.ReplacementPlanner.
func (f *found) PlanRecord(spec cloud.Spec, existing cloud.Candidate, record *cloud.ReplacementRecord) []cloud.Change {
	text := ""
	if record != nil {
		text = record.String()
	}
	p := newPlanner(f.client, f.state, desired{Spec: spec}, existing.ID)
	change := cloud.Change{
		Action: cloud.Update, Subject: p.of("replacement record"), Old: p.balancer.Replacement, New: text,
	}
	p.editBalancer(change, SetMarks, func(_ *State, b *LoadBalancer) error {
		b.Replacement = text
		return nil
	})
	return p.plan.Changes
}
