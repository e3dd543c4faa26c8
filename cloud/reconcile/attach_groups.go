package reconcile

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// This file says which target groups a Service may write to. Tenants write annotations, so to name a
// group is a request. Only the group's own tag grants it.

// AttachedGroup is a target group that has the Service's grant.
type AttachedGroup struct {
	cloud.TargetGroup
	// Pool is the group as the Service uses it.
	Pool cloud.TargetPool
	// Ports are those of the Service whose traffic it takes. All have one number. For a group that the
	// Service is leaving, there may be none.
	Ports []cloud.Port
	// Leaving means that the Service no longer names it.
	Leaving bool

	// removable are the Service's targets in a group that it is leaving.
	removable []cloud.RegisteredTarget
	// misplaced means that its load balancer would expose the Service where it may not be. It gets no new rule.
	misplaced bool
	// tracked is nil if its targets are not updated.
	tracked *pool
}

// ID is the group's.
func (g *AttachedGroup) ID() cloud.PoolID { return g.TargetGroup.Pool.ID }

// KeepsEarlierTargets reports whether those from before the Service joined are all that serves.
func (g *AttachedGroup) KeepsEarlierTargets() bool {
	return g.tracked != nil && g.tracked.takesOver && !g.tracked.hasServed && g.tracked.kept > 0
}

// noServicePort is the ServicePort of a pool that serves none. Zero would mean all.
const noServicePort = -1

// readGroups fills in a.named and a.former, and returns what is wrong with the groups that the Service names.
func (a *attacher) readGroups(ctx context.Context) ([]cloud.Problem, error) {
	query := cloud.GroupQuery{Granted: !a.Spec.FirstSync && (!a.memory.searched || a.Spec.MaxAge > 0)}
	for _, entry := range a.Spec.TargetGroups {
		query.Names = append(query.Names, entry.Group)
	}
	// One that has lost its grant is found only by its name.
	forgotten := sets.New(a.Spec.Joined...).Delete(query.Names...)
	for id, remembered := range a.memory.groups {
		query.Names = append(query.Names, string(id))
		forgotten.Delete(remembered.name)
	}
	query.Names = append(query.Names, sets.List(forgotten)...)
	found, err := a.finder.TargetGroups(ctx, a.Spec, query)
	if err != nil {
		return nil, err
	}

	var problems []cloud.Problem
	for _, entry := range a.Spec.TargetGroups {
		err := a.addNamed(ctx, entry, found)
		if err != nil && !cloud.IsRefusal(err) {
			return nil, err
		}
		problems = append(problems, Blocking(err)...)
	}
	for _, group := range a.named {
		problems = append(problems, a.judge(group)...)
	}
	for _, group := range found {
		isNamed := slices.ContainsFunc(a.named, func(named *AttachedGroup) bool { return named.ID() == group.Pool.ID })
		if isNamed || group.Unusable != nil || !a.mayHaveJoined(group) {
			continue
		}
		add := a.addFormer
		if group.Grant != a.Spec.Grant() {
			add = a.addWithdrawn
		}
		if err := add(ctx, group); err != nil {
			return nil, err
		}
	}
	// The status lists them, and would be written again whenever the cloud gave another order.
	slices.SortFunc(a.former, func(x, y *AttachedGroup) int { return strings.Compare(x.Name, y.Name) })
	return problems, nil
}

// mayHaveJoined asks for more than the grant, since a group may be granted while something else still fills it.
func (a *attacher) mayHaveJoined(group cloud.TargetGroup) bool {
	return a.memory.groups[group.Pool.ID] != nil || slices.ContainsFunc(a.Spec.Joined, group.Is)
}

// addNamed takes one entry of the annotation, or refuses it.
func (a *attacher) addNamed(ctx context.Context, entry cloud.PortGroup, found []cloud.TargetGroup) error {
	at := slices.IndexFunc(found, func(group cloud.TargetGroup) bool { return group.Is(entry.Group) })
	if at < 0 {
		return cloud.Refuse(cloud.InvalidSetting,
			"annotation %s names target group %q, which does not exist; create it with the tag %s = %s",
			cloud.TargetGroupsKey, entry.Group, cloud.GrantTag, a.Spec.Grant())
	}
	group := found[at]
	switch {
	case group.Grant != a.Spec.Grant():
		return a.refuseUngranted(ctx, group)
	case group.Unusable != nil:
		return group.Unusable
	case a.Existing != nil && group.LoadBalancer != nil && group.LoadBalancer.ID == a.Existing.ID:
		return cloud.Refuse(cloud.InvalidSetting,
			"target group %s is behind the Service's own load balancer; use one that Mooring does not manage",
			group.Name)
	}

	at = slices.IndexFunc(a.named, func(named *AttachedGroup) bool { return named.ID() == group.Pool.ID })
	attached := &AttachedGroup{TargetGroup: group}
	if at >= 0 {
		attached = a.named[at]
	}
	ports, err := a.portsFor(attached, entry.Port)
	if err != nil || len(ports) == 0 {
		return err
	}
	attached.Ports = ports
	if at < 0 {
		a.named = append(a.named, attached)
	}
	return nil
}

// portsFor returns the group's ports with those that the name adds. If the Service has no such port,
// Parse has said so.
func (a *attacher) portsFor(group *AttachedGroup, name string) ([]cloud.Port, error) {
	named := a.Spec.NamedPorts(name)
	if len(named) == 0 {
		return nil, nil
	}
	carried := slices.DeleteFunc(slices.Clone(named), func(port cloud.Port) bool {
		return !slices.Contains(group.Protocols, port.Protocol)
	})
	if len(carried) == 0 {
		return nil, cloud.Refuse(cloud.InvalidSetting, "port %s is %s, which target group %s does not carry",
			name, named[0].Protocol, group.Name)
	}
	ports := slices.Concat(group.Ports, carried)
	toPods := a.kindOf(group.TargetGroup) == cloud.PodTargets
	for _, port := range ports {
		switch {
		case port.Port != ports[0].Port || !toPods && port.NodePort != ports[0].NodePort:
			return nil, cloud.Refuse(cloud.InvalidSetting,
				"target group %s is named for two ports, and would mix their traffic; give each port its own group",
				group.Name)
		case !toPods && port.NodePort == 0:
			return nil, cloud.Refuse(cloud.InvalidSetting,
				"target group %s holds Nodes, and port %s has no node port; "+
					"set allocateLoadBalancerNodePorts: true, or use a group of addresses", group.Name, name)
		}
	}
	return ports, nil
}

// kindOf lets the group's type decide between Nodes and pods.
func (a *attacher) kindOf(group cloud.TargetGroup) cloud.TargetKind {
	switch {
	case !group.ByAddress:
		return cloud.InstanceTargets
	case a.Spec.TargetNetwork != "":
		return cloud.NodeAddressTargets
	}
	return cloud.PodTargets
}

// judge returns what the Service and the config have against the group's load balancer.
func (a *attacher) judge(group *AttachedGroup) []cloud.Problem {
	problems := slices.Concat(group.Problems, a.checkPlace(group))
	group.misplaced = slices.ContainsFunc(problems, func(problem cloud.Problem) bool { return Refuses(problem, false) })
	return problems
}

// checkPlace judges where the group's load balancer exposes the Service.
func (a *attacher) checkPlace(group *AttachedGroup) []cloud.Problem {
	var problems []cloud.Problem
	if a.Spec.TargetNetwork != "" && !group.ByAddress {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting,
			"target group %s holds whole instances, so mooring.dev/target-network cannot apply; "+
				"use a group of addresses", group.Name))
	}
	balancer := group.LoadBalancer
	if balancer == nil {
		return problems
	}
	network := a.Spec.Network
	outside := slices.ContainsFunc(balancer.Subnets, func(subnet cloud.Subnet) bool { return !network.Holds(subnet) })
	wrongExposure := balancer.Internal == (network.Name == cloud.External)
	if network.Name != "" && wrongExposure || network.Configured() && outside {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting,
			"the Service asks for network %q, and load balancer %s of target group %s is not on it; "+
				"name another group, or remove mooring.dev/network", network.Name, balancer.Label(), group.Name))
	}
	if a.request.Check != nil {
		// What the load balancer has attached is its owner's choice, so there are no References to judge.
		place := &cloud.Plan{Internal: balancer.Internal, Subnets: balancer.Subnets}
		problems = append(problems, a.request.Check(place)...)
	}
	return problems
}

func (a *attacher) list(ctx context.Context, group cloud.TargetGroup) ([]cloud.RegisteredTarget, error) {
	registered, err := cloud.ListTargets(ctx, groupPool{TargetList: group.Targets(group.Pool)})
	if cloud.KindOf(err) == cloud.NotFound {
		return nil, nil
	}
	return registered, err
}

// addFormer takes a granted group that the Service does not name, if it has targets there.
func (a *attacher) addFormer(ctx context.Context, group cloud.TargetGroup) error {
	registered, err := a.list(ctx, group)
	if err != nil {
		return err
	}
	hasOwn := slices.ContainsFunc(registered, func(target cloud.RegisteredTarget) bool {
		return a.ownTargets()(target.TargetRef)
	})
	former := &AttachedGroup{TargetGroup: group, Leaving: true, removable: cloud.Removable(registered, a.ownTargets())}
	// A group of addresses may hold nothing but pods that have gone.
	remembered := a.memory.groups[group.Pool.ID]
	mayBeStale := group.ByAddress || remembered != nil
	unread := a.kindOf(group) == cloud.PodTargets && a.Spec.Pods == nil && remembered != nil && remembered.pool != nil
	if !hasOwn && !unread && (!mayBeStale || len(former.removable) == 0) {
		return nil
	}
	a.judge(former)
	former.Ports = a.formerPorts(former)
	a.former = append(a.former, former)
	return nil
}

// formerPorts returns the port that a group has served. After a restart, its targets' ports tell.
func (a *attacher) formerPorts(group *AttachedGroup) []cloud.Port {
	remembered := a.memory.groups[group.ID()]
	for _, port := range a.Spec.Ports {
		toPods := a.kindOf(group.TargetGroup) == cloud.PodTargets
		if !slices.Contains(group.Protocols, port.Protocol) || !toPods && port.NodePort == 0 {
			continue
		}
		if remembered != nil && remembered.pool != nil && remembered.pool.info.ServicePort == port.Port {
			return []cloud.Port{port}
		}
		used := a.targetPorts(port, toPods)
		if slices.ContainsFunc(group.removable, func(t cloud.RegisteredTarget) bool { return used.Has(t.Port) }) {
			return []cloud.Port{port}
		}
	}
	return nil
}

// targetPorts returns the ports on which the wanted targets get a Service port's traffic.
func (a *attacher) targetPorts(port cloud.Port, toPods bool) sets.Set[int32] {
	if !toPods {
		return sets.New(port.NodePort)
	}
	ports := sets.New(port.TargetPort).Delete(0)
	for _, target := range a.Spec.Pods {
		if target.Pod.ServicePort == port.Port {
			ports.Insert(target.Pod.Port)
		}
	}
	return ports
}

// keepJoined drops the named groups that the Service has yet to join.
func (a *attacher) keepJoined(ctx context.Context) error {
	var joined []*AttachedGroup
	for _, group := range a.named {
		hasJoined, err := a.hasJoined(ctx, group)
		if err != nil {
			return err
		}
		if hasJoined {
			joined = append(joined, group)
		}
	}
	a.named = joined
	return nil
}

func (a *attacher) hasJoined(ctx context.Context, group *AttachedGroup) (bool, error) {
	remembered := a.memory.groups[group.ID()]
	if remembered != nil && remembered.pool != nil && remembered.pool.seen &&
		remembered.pool.size > remembered.pool.kept {
		return true, nil
	}
	if !a.wasAttached() {
		return false, nil
	}
	if slices.ContainsFunc(a.Spec.Joined, group.Is) {
		// It may have no pod just now.
		return true, nil
	}
	registered, err := a.list(ctx, group.TargetGroup)
	return slices.ContainsFunc(registered, func(target cloud.RegisteredTarget) bool {
		return target.Health != cloud.Draining && a.ownTargets()(target.TargetRef)
	}), err
}

func (a *attacher) isPublished(balancer *cloud.GroupLoadBalancer) bool {
	return balancer != nil && slices.Contains(a.Spec.Published, balancer.Ingress.Address())
}
