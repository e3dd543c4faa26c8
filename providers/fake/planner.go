package fake

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// planner builds one plan from one read.
type planner struct {
	*client
	desired
	plan *cloud.Plan
	// state is what the plan was made from, and balancer is nil if the plan creates it.
	state    *State
	balancer *LoadBalancer
	// latest is the state as the last write left it.
	latest *State

	// These are filled in while planning, or else by the change that creates them.
	balancerID, ownID, commonID cloud.ResourceID
	// keptPools are those that are wanted, or that must stay for now.
	keptPools sets.Set[cloud.ResourceID]
	// waiting says why an old pool stays, and wait how soon that may change.
	waiting string
	wait    time.Duration
}

func newPlanner(c *client, state *State, d desired, existing cloud.ResourceID) *planner {
	p := &planner{
		client: c, desired: d, state: state, latest: state, balancer: state.LoadBalancer(existing),
		balancerID: existing, keptPools: sets.New[cloud.ResourceID](),
	}
	p.plan = &cloud.Plan{Outcome: p.outcome}
	return p
}

func (f *found) PlanSettings(_ context.Context, spec cloud.Spec, existing *cloud.Candidate) (*cloud.Plan, error) {
	p := newPlanner(f.client, f.state, parse(spec), lo.FromPtr(existing).ID)
	p.plan.Problems = p.parsed.Problems
	if err := p.planPlacement(); err != nil {
		return nil, err
	}
	address := p.resolveAddress()
	// Sources are narrowed before anything new is exposed.
	p.planOwnGroup()
	p.planCommonGroup()
	if p.balancer == nil {
		p.createBalancer(address)
	} else {
		p.updateBalancer()
	}
	p.planListeners()
	return p.plan, p.checkOverlap(address)
}

func (f *found) PlanAccess(_ context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	p := newPlanner(f.client, f.state, desired{Spec: spec}, existing.ID)
	p.planAccess()
	return p.plan, nil
}

func (p *planner) planAccess() {
	if p.state.Reaches(p.balancer) {
		return
	}
	p.planCommonGroup()
	if !slices.Contains(p.balancer.Groups, p.commonID) {
		change := cloud.Change{Action: cloud.Update, Subject: p.of("security groups"), New: "also the cluster's"}
		p.editBalancer(change, UpdateBalancer, func(s *State, b *LoadBalancer) error {
			b.Groups = lo.Uniq(append(b.Groups, p.commonID))
			return s.requireGroups(p.commonID)
		})
	}
}

func (p *planner) of(part string) string { return fmt.Sprintf("%s of %s", part, p.balancerID) }

func (p *planner) tags() OwnerTags { return serviceTags(p.Cluster, p.Service, p.generation()) }

func (p *planner) unsafe(reason cloud.Reason, format string, args ...any) {
	p.plan.Problems = append(p.plan.Problems, cloud.Problemf(cloud.Unsafe, reason, format, args...))
}

// owns reports whether the part is the Service's, or will be once the owner tags are written.
func (p *planner) owns(part Object) bool {
	return part.OwnerTags.madeFor(p.Spec) && part.OwnerTags.Generation == p.generation() ||
		p.balancer != nil && part.OwnerTags.equal(p.balancer.OwnerTags) &&
			slices.Contains(p.state.withParts(p.balancer), part.ID)
}

func (p *planner) planPlacement() error {
	var subnets []cloud.SubnetID
	if p.balancer == nil {
		var err error
		if subnets, err = p.place(p.state); err != nil {
			return err
		}
		p.plan.Internal = p.internal
	} else {
		if warning, wrong := p.misplaced(p.state, p.balancer); wrong {
			p.plan.Problems = append(p.plan.Problems, cloud.Problem{Warning: warning, Severity: cloud.Unsafe})
		}
		p.plan.Internal, subnets = p.balancer.Internal, p.balancer.Subnets
	}
	for _, subnet := range p.state.Subnets {
		if slices.Contains(subnets, subnet.ID) {
			p.plan.Subnets = append(p.plan.Subnets, subnet.model())
		}
	}
	return nil
}

// resolveAddress returns the reserved address that the Service names, if any.
func (p *planner) resolveAddress() netip.Addr {
	p.referToKeptAddress()
	if p.address == "" {
		return netip.Addr{}
	}
	reserved, exists := lo.Find(p.state.Addresses, func(a ReservedAddress) bool {
		return a.ID == p.address || a.IP.String() == p.address
	})
	if !exists {
		p.unsafe(cloud.InvalidSetting, "annotation %s names %.200q, which is no reserved address",
			addressKey, p.address)
		return netip.Addr{}
	}
	attached := p.balancer != nil && p.balancer.Address == reserved.IP
	if p.balancer != nil && !attached {
		p.unsafe(cloud.NeedsReplacement,
			"load balancer %s still has address %s, because that is fixed at creation; %s",
			p.balancer.ID, p.balancer.Address, cloud.ReplacementAdvice)
		return netip.Addr{}
	}
	p.plan.References = append(p.plan.References, cloud.Reference{
		Kind: cloud.Addresses, ID: reserved.ID, Aliases: []string{reserved.IP.String()}, Attached: attached,
	})
	return reserved.IP
}

func (p *planner) planOwnGroup() {
	sources := p.sources()
	group := findFunc(p.state.Groups, func(g *Group) bool { return p.owns(g.Object) })
	if group == nil {
		p.createGroup(&p.ownID, Group{Object: Object{Name: p.name(), OwnerTags: p.tags()}, Sources: sources})
		return
	}
	p.planSources(group, sources)
}

func (p *planner) planSources(group *Group, sources []netip.Prefix) {
	p.ownID = group.ID
	if lo.ElementsMatch(group.Sources, sources) {
		return
	}
	p.step(cloud.Change{
		Action: cloud.Update, Subject: fmt.Sprintf("sources of %s", group.ID),
		Old: cloud.Summarize(texts(group.Sources)), New: cloud.Summarize(texts(sources)),
	}, UpdateGroup, &p.ownID, func(s *State) error {
		if err := s.requireGroups(group.ID); err != nil {
			return err
		}
		s.Group(group.ID).Sources = sources
		return nil
	})
}

func (p *planner) commonGroup() *Group {
	return findFunc(p.state.Groups, func(g *Group) bool {
		return g.OwnerTags.Common && g.OwnerTags.madeBy(p.Cluster.ID)
	})
}

// planCommonGroup gives the cluster one group, which instances admit and every load balancer joins.
func (p *planner) planCommonGroup() {
	tags := clusterTags(p.Cluster)
	tags.Common = true
	if group := p.commonGroup(); group != nil {
		p.commonID = group.ID
	} else {
		p.createGroup(&p.commonID, Group{Object: Object{Name: string(p.Cluster.ID) + ".backend", OwnerTags: tags}})
	}
	if !slices.ContainsFunc(p.state.Rules, func(r Rule) bool { return r.From == p.commonID }) {
		change := cloud.Change{
			Action: cloud.Create, Subject: "rule that admits the cluster's load balancers", Common: true,
			Affects: func(context.Context) []cloud.UID { return p.state.servicesIn(p.commonID) },
		}
		p.step(change, CreateRule, &p.commonID, func(s *State) error { return s.createRule(p.commonID, tags) })
	}
}

// servicesIn returns the Services whose load balancers are in the group.
func (s *State) servicesIn(group cloud.ResourceID) []cloud.UID {
	var services []cloud.UID
	for _, balancer := range s.LoadBalancers {
		if slices.Contains(balancer.Groups, group) {
			services = append(services, balancer.OwnerTags.model().Service.UID)
		}
	}
	return services
}

func (p *planner) createGroup(id *cloud.ResourceID, group Group) {
	p.create(cloud.Change{
		Action: cloud.Create, Subject: "security group " + group.Name,
		New: cloud.Summarize(texts(group.Sources)), Common: group.OwnerTags.Common,
	}, CreateGroup, group.Name, func(s *State) (err error) {
		*id, err = s.createGroup(group)
		return err
	})
}

func (p *planner) groups() []cloud.ResourceID { return []cloud.ResourceID{p.ownID, p.commonID} }

func (p *planner) createBalancer(address netip.Addr) {
	balancer := LoadBalancer{
		Object:  Object{Name: p.name(), OwnerTags: p.tags()},
		Address: address, Internal: p.internal, IdleTimeout: p.idleTimeout, Affinity: p.ClientIPAffinity,
		Subnets: lo.Map(p.plan.Subnets, func(subnet cloud.Subnet, _ int) cloud.SubnetID { return subnet.ID }),
	}
	p.create(cloud.Change{
		Action: cloud.Create, Subject: "load balancer " + balancer.Name,
		New: exposure(p.internal) + " in " + cloud.Summarize(balancer.Subnets),
	}, CreateBalancer, balancer.Name, func(s *State) error {
		balancer.Groups = p.groups()
		made, err := s.createBalancer(balancer)
		p.balancerID = made.ID
		return err
	})
}

func (p *planner) updateBalancer() {
	if !lo.ElementsMatch(p.balancer.Groups, p.groups()) {
		p.editBalancer(cloud.Change{
			Action: cloud.Update, Subject: p.of("security groups"),
			Old: cloud.Summarize(p.balancer.Groups), New: "its own and the cluster's",
		}, UpdateBalancer, func(s *State, b *LoadBalancer) error {
			b.Groups = p.groups()
			return s.requireGroups(b.Groups...)
		})
	}
	old := describeSettings(p.balancer.IdleTimeout, p.balancer.Affinity)
	if wanted := describeSettings(p.idleTimeout, p.ClientIPAffinity); old != wanted {
		change := cloud.Change{Action: cloud.Update, Subject: p.of("settings"), Old: old, New: wanted}
		p.editBalancer(change, UpdateBalancer, func(_ *State, b *LoadBalancer) error {
			b.IdleTimeout, b.Affinity = p.idleTimeout, p.ClientIPAffinity
			return nil
		})
	}
}

func describeSettings(idleTimeout Duration, affinity bool) string {
	return fmt.Sprintf("idle timeout %s, affinity %t", time.Duration(idleTimeout), affinity)
}

func (p *planner) outcome() cloud.Outcome {
	state := p.latest
	balancer := state.LoadBalancer(p.balancerID)
	outcome := cloud.Outcome{Ports: lo.Map(p.Ports, func(port cloud.Port, _ int) cloud.PortState {
		return state.portState(balancer, port)
	})}
	if balancer == nil {
		return outcome
	}
	outcome.LoadBalancer, outcome.Pools = balancer.ID, p.targetPools(state, balancer, p.Spec)
	// A pool that only waits to be deleted serves no port, whatever targets it has.
	outcome.Pools = lo.Reject(outcome.Pools, func(pool cloud.TargetPool, _ int) bool {
		id := pool.Info().ID
		used := slices.ContainsFunc(balancer.Listeners, func(l Listener) bool { return l.Pool == cloud.ResourceID(id) })
		return !used && slices.Contains(p.plan.RetiredPools, id)
	})
	if wait := time.Until(balancer.Created.Add(time.Duration(state.StartDelay))); wait > 0 {
		outcome.Pending = wait
		return outcome
	}
	outcome.Ingress = []cloud.Ingress{{IP: balancer.Address, Proxy: true}}
	outcome.Waiting = p.waiting
	outcome.Pending = p.wait
	return outcome
}

func (s *State) portState(balancer *LoadBalancer, port cloud.Port) cloud.PortState {
	state := cloud.PortState{Port: port}
	if balancer == nil {
		return state
	}
	if listener, exists := lo.Find(balancer.Listeners, listenerOn(port).samePort); exists {
		pool := s.Pool(listener.Pool)
		state.Listening = pool != nil && (pool.serves(port) || pool.Inherited)
		if state.Listening && !pool.serves(port) {
			state.Blocked = "its traffic still goes to the last owner's targets"
		}
	}
	if !s.Reaches(balancer) {
		state.Blocked = "no rule lets the load balancer reach the instances"
	}
	return state
}

// create adds a change of one write that makes something.
func (p *planner) create(change cloud.Change, operation Operation, name string, write func(*State) error) {
	p.step(change, operation, new(cloud.ResourceID(name)), write)
}

// step adds a change of one write. Its subject is read late, because an earlier change may create it.
func (p *planner) step(change cloud.Change, operation Operation, subject *cloud.ResourceID, write func(*State) error) {
	change.Apply = func(ctx context.Context) error {
		var written *State
		err := p.write(ctx, operation, string(*subject), func(s *State) error {
			written = s
			return write(s)
		})
		if err == nil {
			p.latest = written
		}
		return err
	}
	p.plan.Add(change)
}

func (p *planner) editBalancer(change cloud.Change, operation Operation, edit func(*State, *LoadBalancer) error) {
	p.step(change, operation, &p.balancerID, func(s *State) error {
		if balancer := s.LoadBalancer(p.balancerID); balancer != nil {
			return edit(s, balancer)
		}
		return missing(p.balancerID)
	})
}

func (p *planner) editPool(change cloud.Change, operation Operation, id *cloud.ResourceID, edit func(*State, *Pool)) {
	p.step(change, operation, id, func(s *State) error {
		pool := s.Pool(*id)
		if pool == nil {
			return missing(*id)
		}
		edit(s, pool)
		return nil
	})
}
