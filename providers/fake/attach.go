package fake

import (
	"context"
	"fmt"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file is mooring.dev/target-groups. A rule in the fake has no ports, so an attached Service has
// one for each load balancer.

var _ cloud.GroupFinder = (*found)(nil)

// attachProblems refuses the settings of an attached Service that are about the load balancer.
func attachProblems(spec cloud.Spec) []cloud.Problem {
	problems := spec.AttachProblems()
	for _, key := range []fmt.Stringer{internalKey, subnetsKey, idleTimeoutKey, certificateKey, addressKey} {
		if _, isSet := spec.Annotations[key.String()]; isSet {
			problems = append(problems, cloud.NotEnforced("annotation "+key.String()))
		}
	}
	return problems
}

// balancerOf returns the load balancer that forwards to the pool, or nil.
func (s *State) balancerOf(pool cloud.ResourceID) *LoadBalancer {
	return findFunc(s.LoadBalancers, func(balancer *LoadBalancer) bool {
		return slices.ContainsFunc(balancer.Listeners, func(l Listener) bool { return l.Pool == pool })
	})
}

// TargetGroups implements cloud.GroupFinder.
func (f *found) TargetGroups(_ context.Context, spec cloud.Spec, query cloud.GroupQuery) ([]cloud.TargetGroup, error) {
	var groups []cloud.TargetGroup
	for i := range f.state.Pools {
		group := f.describeGroup(&f.state.Pools[i])
		if slices.ContainsFunc(query.Names, group.Is) || query.Granted && group.Grant == spec.Grant() {
			groups = append(groups, group)
		}
	}
	return groups, nil
}

func (f *found) describeGroup(pool *Pool) cloud.TargetGroup {
	info := pool.info()
	info.Port = 0
	info.RegistrationDelay = time.Duration(f.state.HealthDelay)
	client := f.client
	group := cloud.TargetGroup{
		Pool:      f.delays.Apply(info),
		Name:      pool.Name,
		Grant:     pool.Grant,
		ByAddress: pool.family() != "",
		Protocols: []cloud.Protocol{pool.Protocol},
		Targets: func(info cloud.PoolInfo) cloud.TargetList {
			return grantedPool{&targetPool{client: client, info: info}}
		},
	}
	if pool.OwnerTags.CreatedBy != "" && !pool.OwnerTags.Released {
		group.Unusable = cloud.Refuse(cloud.NotOwner,
			"target group %s is part of a Service's own load balancer; use one that no cloud controller manages",
			pool.Name)
	}
	balancer := f.state.balancerOf(pool.ID)
	if balancer == nil {
		return group
	}
	group.LoadBalancer = &cloud.GroupLoadBalancer{
		Resource: f.state.resource(cloud.KindLoadBalancer, &balancer.Object),
		Ingress:  cloud.Ingress{IP: balancer.Address, Proxy: true},
		Internal: balancer.Internal,
		Starting: time.Since(balancer.Created) < time.Duration(f.state.StartDelay),
	}
	for _, subnet := range f.state.Subnets {
		if slices.Contains(balancer.Subnets, subnet.ID) {
			group.LoadBalancer.Subnets = append(group.LoadBalancer.Subnets, subnet.model())
		}
	}
	return group
}

// grantedPool is a pool whose owner may move it to another load balancer at any time.
type grantedPool struct{ *targetPool }

func (p grantedPool) List(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	return p.listBehind(ctx, func(s *State) *LoadBalancer { return s.balancerOf(cloud.ResourceID(p.info.ID)) })
}

// Traces implements cloud.GroupFinder.
func (f *found) Traces(spec cloud.Spec) cloud.Traces {
	var traces cloud.Traces
	traces.NodeRules = slices.ContainsFunc(f.state.Rules, func(rule Rule) bool { return rule.Grant == spec.Grant() })
	f.state.each(func(_ cloud.Kind, object *Object) {
		traces.Parts = traces.Parts || object.OwnerTags.madeFor(spec)
	})
	return traces
}

// PlanNodeRules implements cloud.GroupFinder.
func (f *found) PlanNodeRules(_ context.Context, spec cloud.Spec, rules cloud.NodeRules) (*cloud.Plan, error) {
	var wanted []cloud.ResourceID
	for _, use := range rules.Uses {
		groups := f.state.balancerOf(cloud.ResourceID(use.Group)).Groups
		if len(groups) > 0 && !slices.Contains(wanted, groups[0]) {
			wanted = append(wanted, groups[0])
		}
	}
	plan := &cloud.Plan{}
	grant := spec.Grant()
	for _, from := range wanted {
		if !f.state.hasGrantedRule(grant, from) {
			plan.Add(f.createGrantedRule(grant, from))
		}
	}
	for _, rule := range f.state.Rules {
		if rule.Grant == grant && !rules.AddOnly && !slices.Contains(wanted, rule.From) {
			plan.Add(f.deleteGrantedRule(rule))
		}
	}
	return plan, nil
}

func (s *State) hasGrantedRule(grant cloud.Grant, from cloud.ResourceID) bool {
	return slices.ContainsFunc(s.Rules, func(rule Rule) bool { return rule.Grant == grant && rule.From == from })
}

func (c *client) createGrantedRule(grant cloud.Grant, from cloud.ResourceID) cloud.Change {
	name := "instances admit " + string(from)
	create := func(s *State) error {
		if err := s.requireGroups(from); err != nil || s.hasGrantedRule(grant, from) {
			return err
		}
		s.Rules = append(s.Rules, Rule{Object: s.NewObject("rule", name, OwnerTags{}), From: from, Grant: grant})
		return nil
	}
	return cloud.Change{
		Action:  cloud.Create,
		Subject: "rule that admits " + string(from),
		Apply:   func(ctx context.Context) error { return c.write(ctx, CreateRule, string(from), create) },
	}
}

func (c *client) deleteGrantedRule(rule Rule) cloud.Change {
	remove := func(s *State) error { return s.Delete(cloud.KindRule, rule.ID) }
	return cloud.Change{
		Action:  cloud.Delete,
		Subject: "rule that admits " + string(rule.From),
		Apply:   func(ctx context.Context) error { return c.write(ctx, DeleteRule, string(rule.ID), remove) },
	}
}

// GroupListeners implements cloud.GroupFinder. A listener in the fake has one pool.
func (f *found) GroupListeners(_ context.Context, loadBalancer cloud.ResourceID) ([]cloud.GroupListener, error) {
	var listeners []cloud.GroupListener
	for _, listener := range f.state.LoadBalancer(loadBalancer).Listeners {
		serving := []cloud.PoolID{cloud.PoolID(listener.Pool)}
		listeners = append(listeners, cloud.GroupListener{Port: listener.Port, Serving: serving})
	}
	return listeners, nil
}

// Grants implements cloud.GroupFinder.
func (f *found) Grants() cloud.GrantReader { return f.readGrants }

func (c *client) readGrants(ctx context.Context, groups []cloud.PoolID) (map[cloud.PoolID]cloud.Grant, error) {
	state, err := c.read(ctx, DescribeBalancer)
	if err != nil {
		return nil, err
	}
	grants := map[cloud.PoolID]cloud.Grant{}
	for _, id := range groups {
		if pool := state.Pool(cloud.ResourceID(id)); pool != nil {
			grants[id] = pool.Grant
		}
	}
	return grants, nil
}

// attachmentsIn lists the scope's attachments, and then their rules.
func (s *State) attachmentsIn(scope cloud.Scope) []cloud.Resource {
	var rules []cloud.Resource
	for _, rule := range s.Rules {
		if owner, inScope := scope.OwnerOf(rule.Grant); inScope {
			rules = append(rules, cloud.Resource{
				Kind: cloud.KindRule, Type: cloud.AttachmentRule, ID: rule.ID, Name: rule.Name, OwnerTags: owner,
			})
		}
	}
	if scope.Service != nil && scope.IsTarget == nil && len(rules) == 0 {
		return nil
	}
	var attachments []cloud.Resource
	for i := range s.Pools {
		pool := &s.Pools[i]
		owner, inScope := scope.OwnerOf(pool.Grant)
		if !inScope {
			continue
		}
		registered := s.registered(s.balancerOf(pool.ID), pool)
		machines := s.tagged(scope.Cluster)
		attachment, exists := scope.NewAttachment(cloud.PoolID(pool.ID), pool.Name, owner, registered, machines)
		if !exists {
			continue
		}
		attachments = append(attachments, attachment)
		for i := range rules {
			if rules[i].Grant() == pool.Grant {
				rules[i].NeededBy = append(rules[i].NeededBy, attachment.ID)
			}
		}
	}
	return slices.Concat(attachments, rules)
}

// tagged returns the instances that bear the cluster's tag.
func (s *State) tagged(cluster cloud.ClusterID) []cloud.Instance {
	var instances []cloud.Instance
	for _, instance := range s.Instances {
		if slices.Contains(instance.OwnerTags.Clusters, cluster) {
			instances = append(instances, instance.model(s.Region))
		}
	}
	return instances
}

// deleteAttachment leaves a pool alone if its grant has changed since the listing.
func (c *client) deleteAttachment(ctx context.Context, attachment cloud.Resource) error {
	id := cloud.ResourceID(attachment.AttachedGroup())
	return c.write(ctx, SetTargets, string(id), func(s *State) error {
		if pool := s.Pool(id); pool != nil && pool.Grant == attachment.Grant() {
			pool.deregister(attachment.Targets)
		}
		return nil
	})
}
