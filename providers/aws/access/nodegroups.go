package access

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// interfaceOf returns the interface that receives the target's traffic.
func interfaceOf(target cloud.Target) cloud.Interface {
	if nic, found := target.Instance.InterfaceWith(target.Address); found {
		return nic
	}
	return lo.FirstOrEmpty(target.Instance.Interfaces)
}

// Choose returns the groups through which the targets are reached, and the Nodes for which that is unclear. Of
// several groups on one interface, one that admits the load balancer already is enough.
func (c Config) Choose(
	all securitygroups.Groups, cluster cloud.ClusterID, targets iter.Seq[cloud.Target],
	admits func(*securitygroups.Group) bool,
) (chosen securitygroups.Groups, unclear []string) {
	// Most targets have the same groups, so each combination is judged once.
	decided := map[string]*securitygroups.Group{}
	for target := range targets {
		ids := interfaceOf(target).SecurityGroups
		if len(ids) == 0 {
			continue
		}
		key := strings.Join(ids, " ")
		group, known := decided[key]
		if !known {
			group = c.chooseOne(all.ByIDs(ids), len(ids), cluster, admits)
			decided[key] = group
		}
		if group == nil {
			unclear = append(unclear, whoseGroups(target))
		} else if !slices.Contains(chosen, group) {
			chosen = append(chosen, group)
		}
	}
	return chosen, unclear
}

// whoseGroups names a target's Node in a message, and its pod if that has groups of its own.
func whoseGroups(target cloud.Target) string {
	if _, isPods := target.Instance.PodInterfaceWith(target.Address); isPods && target.Pod != nil {
		return target.Node + " (the interface of pod " + target.Pod.Name + ")"
	}
	return target.Node
}

// chooseOne chooses among the groups of one interface, or returns nil. attached counts those too that were not found.
func (c Config) chooseOne(
	groups securitygroups.Groups, attached int, cluster cloud.ClusterID, admits func(*securitygroups.Group) bool,
) *securitygroups.Group {
	byTag := len(c.NodeGroups) == 0
	var candidates securitygroups.Groups
	for _, group := range groups {
		if slices.Contains(c.NodeGroups, group.ID) || byTag && group.Tags.HasCluster(cluster) {
			candidates = append(candidates, group)
		}
	}
	if len(candidates) > 0 {
		isUnshared := func(group *securitygroups.Group) bool { return group.Tags.OnlyCluster(cluster) }
		return cmp.Or(firstGroup(candidates, admits), firstGroup(candidates, isUnshared), candidates[0])
	}
	hasOneGroup := attached == 1 && len(groups) == 1
	if byTag && hasOneGroup && len(groups[0].Tags.OwnedElsewhere(cluster)) == 0 {
		return groups[0]
	}
	// A lost tag or a second group must not cost a serving Node its rule.
	return firstGroup(groups, admits)
}

// Unclear is the Warning for the Nodes for which Choose found no group.
func (c Config) Unclear(nodes []string, cluster cloud.ClusterID) cloud.Warning {
	fix := "tag one " + tags.ClusterKey(cluster) + ", or list it in aws.nodeSecurityGroups"
	if len(c.NodeGroups) > 0 {
		fix = "add one to aws.nodeSecurityGroups"
	}
	return cloud.Warnf(cloud.NodesLeftOut,
		"Mooring cannot tell which security group of Nodes %s should admit the load balancer; %s",
		cloud.Summarize(sets.List(sets.New(nodes...))), fix)
}

// nodeGroups returns the groups of the wanted Nodes, and of those that still get traffic while they leave.
func (p *Planner) nodeGroups(admits func(*securitygroups.Group) bool) securitygroups.Groups {
	// The Nodes count even if only pods are targets, so that the next pod seldom waits for a rule.
	wanted, unclear := p.config.Choose(p.Snapshot.Groups, p.Spec.Cluster.ID, p.Spec.WantedTargets(), admits)
	if len(unclear) > 0 {
		p.Plan.Warnings = append(p.Plan.Warnings, p.config.Unclear(unclear, p.Spec.Cluster.ID))
	}
	leaving, _ := p.config.Choose(p.Snapshot.Groups, p.Spec.Cluster.ID, slices.Values(p.Spec.Leaving), admits)
	return lo.Union(wanted, leaving)
}

func (p *Planner) isOnNodes(group string) bool {
	hasGroup := func(nic cloud.Interface) bool { return slices.Contains(nic.SecurityGroups, group) }
	for target := range p.Spec.AllTargets() {
		instance := &target.Instance
		if slices.ContainsFunc(instance.Interfaces, hasGroup) || slices.ContainsFunc(instance.PodInterfaces, hasGroup) {
			return true
		}
	}
	return false
}

// isNodeGroup does not rely on the Service's targets, because the Service chooses those. The cluster's tag is not
// enough by itself: a group that is meant for load balancers can have it too.
func (p *Planner) isNodeGroup(ctx context.Context, group *securitygroups.Group) (bool, error) {
	cluster := p.Spec.Cluster.ID
	hasNodeRule := len(group.Described(securitygroups.MooringPrefix+string(cluster))) > 0
	admitsItself := group.Tags.HasCluster(cluster) && group.Rules.Has(securitygroups.GroupRule(group.ID))
	if hasNodeRule || admitsItself || slices.Contains(p.config.NodeGroups, group.ID) || p.isOnNodes(group.ID) {
		return true, nil
	}
	members, err := p.Writer.Instances.TagsOfMembers(ctx, group.ID)
	return slices.ContainsFunc(members, func(instance tags.Set) bool {
		return instance.HasCluster(cluster) || group.Tags.HasCluster(cluster)
	}), err
}
