package reconcile

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// This file makes pools of the groups that a Service is attached to, and opens the paths to their targets.

// groupPool is a granted group, as a cloud.TargetPool.
type groupPool struct {
	cloud.TargetList
	info cloud.PoolInfo
	// zones are those of its load balancer. Nil means all.
	zones sets.Set[string]
	owned func(context.Context) (bool, error)
}

func (p groupPool) Info() cloud.PoolInfo { return p.info }

func (p groupPool) Owned(ctx context.Context) (bool, error) { return p.owned(ctx) }

func (p groupPool) Excludes(target cloud.Target) string {
	if p.zones != nil && !p.zones.Has(target.Instance.Zone) {
		return fmt.Sprintf("the load balancer of %s is not in zone %s; its owner can add a subnet there",
			p.info.Name, target.Instance.Zone)
	}
	return p.TargetList.Excludes(target)
}

// track makes the groups the Service's attached pools, and returns those whose targets are to be updated.
func (a *attacher) track() []*pool {
	owned := a.ownedFunc()
	remembered := map[cloud.PoolID]*groupMemory{}
	var pools []*pool
	for _, group := range a.groups() {
		memory := groupMemory{name: group.Name}
		if last := a.memory.groups[group.ID()]; last != nil {
			memory = *last
		}
		remembered[group.ID()] = &memory
		group.Pool = a.poolOf(group, owned)
		if !a.updates(group) {
			memory.pool = nil
			continue
		}
		if memory.pool == nil {
			// A Service that this process has planned before has only now named the group.
			isNew := !a.wasAttached() || a.memory.searched || len(a.memory.groups) > 0
			isNew = isNew || slices.ContainsFunc(a.Spec.Inheriting, group.Is)
			memory.pool = &pool{readLag: a.targets.ReadLag, adopted: true, takesOver: isNew && !group.Leaving}
		}
		memory.pool.TargetPool = group.Pool
		memory.pool.info = group.Pool.Info()
		group.tracked = memory.pool
		pools = append(pools, memory.pool)
	}
	a.memory.groups = remembered
	a.memory.searched = a.memory.searched || a.Spec.MaxAge == 0
	a.targets.pools = slices.Concat(pools, a.targets.ownPools())
	return pools
}

// updates reports whether the group's targets follow the Service's. A group that it is leaving keeps
// them as they are if its port is not known. To tell that for pods, a pool must first ask for them.
func (a *attacher) updates(group *AttachedGroup) bool {
	if !group.Leaving {
		return true
	}
	if len(group.removable) == 0 {
		return a.lacksPods(group)
	}
	return len(group.Ports) > 0 || a.lacksPods(group)
}

func (a *attacher) lacksPods(group *AttachedGroup) bool {
	return a.kindOf(group.TargetGroup) == cloud.PodTargets && a.Spec.Pods == nil
}

func (a *attacher) poolOf(group *AttachedGroup, owned func(context.Context) (bool, error)) groupPool {
	info := group.TargetGroup.Pool
	info.Name = "target group " + group.Name
	info.Attached = true
	info.Holds = a.kindOf(group.TargetGroup)
	info.NeedsServerID = info.NeedsServerID && info.Holds == cloud.PodTargets
	info.ServicePort = noServicePort
	if len(group.Ports) > 0 {
		info.ServicePort = group.Ports[0].Port
	}
	if len(group.Ports) > 0 && info.Holds != cloud.PodTargets {
		info.Port = group.Ports[0].NodePort
	}
	pool := groupPool{TargetList: group.Targets(info), info: info, owned: owned}
	if group.LoadBalancer != nil {
		pool.zones = group.LoadBalancer.Zones
	}
	return pool
}

// ownedFunc returns the test for TargetPool.Owned. Targets asks only its first pool, so the test
// covers all: each group's grant in one read, and the Service's own load balancer if it has one.
func (a *attacher) ownedFunc() func(context.Context) (bool, error) {
	var ids []cloud.PoolID
	for _, group := range a.groups() {
		ids = append(ids, group.ID())
	}
	readGrants := a.finder.Grants()
	wanted := a.Spec.Grant()
	var own cloud.TargetPool
	if pools := a.targets.ownPools(); len(pools) > 0 {
		own = pools[0].TargetPool
	}
	return func(ctx context.Context) (bool, error) {
		grants, err := readGrants(ctx, ids)
		if err != nil || slices.ContainsFunc(ids, func(id cloud.PoolID) bool { return grants[id] != wanted }) {
			return false, err
		}
		if own == nil {
			return true, nil
		}
		return own.Owned(ctx)
	}
}

// planRules asks for the rules that the pools need.
func (a *attacher) planRules(ctx context.Context) (*cloud.Plan, error) {
	// A rule stays while its targets may still get traffic, as in a group that is no longer granted.
	rules := cloud.NodeRules{AddOnly: a.refusal != nil || len(a.former)+len(a.withdrawn) > 0 || a.Spec.RemoveOnly}
	for _, group := range a.groups() {
		skipped := group.LoadBalancer == nil || group.tracked == nil || len(group.Ports) == 0 || group.misplaced
		rules.AddOnly = rules.AddOnly || skipped || a.lacksPods(group)
		if skipped {
			continue
		}
		toPods := group.tracked.info.Holds == cloud.PodTargets
		ports := a.targetPorts(group.Ports[0], toPods)
		for _, target := range group.tracked.leaving {
			if target.Pod != nil {
				ports.Insert(target.Pod.Port)
			}
		}
		rules.Uses = append(rules.Uses, cloud.GroupUse{Group: group.ID(), Pods: toPods, Ports: sets.List(ports)})
	}
	spec := a.Spec
	spec.Leaving = a.targets.Leaving()
	return a.finder.PlanNodeRules(ctx, spec, rules)
}

func (a *attacher) addRules(rules *cloud.Plan) {
	a.Warnings = append(a.Warnings, rules.Warnings...)
	for _, change := range rules.Changes {
		if change.Action == cloud.Create {
			a.missingRules++
			apply := change.Apply
			change.Apply = func(ctx context.Context) error {
				err := apply(ctx)
				if err == nil {
					a.missingRules--
				}
				return err
			}
		}
		a.Settings = append(a.Settings, a.confirmed(change))
	}
}

// kubeProxyPort is where kube-proxy says whether a Node can forward at all.
const kubeProxyPort = 10256

// warnOfGaps names the ports without a group, and the health checks that do not fit the Service.
func (a *attacher) warnOfGaps() {
	if a.refusal != nil || !a.Spec.Attaches {
		return
	}
	for _, port := range a.Spec.Ports {
		if !a.hasGroup(port) {
			a.Warnings = append(a.Warnings, cloud.Warnf(cloud.PortNotServed,
				"annotation %s names no target group for port %s/%d; add one, or remove the port",
				cloud.TargetGroupsKey, port.Protocol, port.Port))
		}
	}
	for _, group := range a.named {
		if fault := checkFault(a.Spec, group); fault != "" {
			a.Warnings = append(a.Warnings, cloud.Warnf(cloud.InvalidSetting,
				"the health check of target group %s %s; its owner can change that", group.Name, fault))
		}
	}
}

func (a *attacher) hasGroup(port cloud.Port) bool {
	return slices.ContainsFunc(a.named, func(group *AttachedGroup) bool { return slices.Contains(group.Ports, port) })
}

// checkFault says why the group's health check cannot pass or misleads, or returns "".
func checkFault(spec cloud.Spec, group *AttachedGroup) string {
	info := group.tracked.info
	port := info.HealthCheck.Port
	toPods := info.Holds == cloud.PodTargets
	onKubeProxy := port != 0 && (port == kubeProxyPort || port == spec.HealthCheckNodePort)
	isTCPNodePort := func(p cloud.Port) bool { return p.NodePort == port && p.Protocol == cloud.TCP }
	switch {
	case !toPods && port == kubeProxyPort && spec.HealthCheckNodePort != 0:
		return fmt.Sprintf("is on port %d, so it also passes on Nodes that have no pod and drop the traffic; "+
			"with externalTrafficPolicy: Local it must be on port %d", port, spec.HealthCheckNodePort)
	case !toPods && port != 0 && port == spec.HealthCheckNodePort && info.HealthCheck.Path == "":
		return fmt.Sprintf("only connects to port %d, so it also passes on Nodes that have no pod and drop the traffic; "+
			"it must use HTTP, with the path /healthz", port)
	case group.tracked.hasServed:
		// Something that Mooring does not know of may answer it.
		return ""
	case port == 0 && !slices.ContainsFunc(group.Ports, func(p cloud.Port) bool { return p.Protocol == cloud.TCP }):
		return "cannot pass, because it uses TCP on the port that takes UDP"
	case toPods && (onKubeProxy || port != 0 && slices.ContainsFunc(spec.Ports, isTCPNodePort)):
		return fmt.Sprintf("cannot pass, because port %d is on the Nodes, and the targets are pods", port)
	case toPods || port == 0:
		return ""
	case onKubeProxy && group.KubeProxyFault != "":
		return "cannot pass, because " + group.KubeProxyFault
	case !onKubeProxy && !slices.ContainsFunc(spec.Ports, isTCPNodePort):
		return fmt.Sprintf("cannot pass, because the Service has nothing on port %d of the Nodes", port)
	}
	return ""
}
