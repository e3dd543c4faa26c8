package attach

import (
	"context"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/instances"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// A security group can hold a rule only once, and the rule has one description. So where the pods of
// several Services have the same port behind one load balancer, all rely on the first one's rule. When
// that Service has no more use for it, the rule passes to one of the others: its heir.

// giveUp revokes the rules that bear the grant, or passes them on.
func (c *Client) giveUp(ctx context.Context, grant cloud.Grant, nodeID string, rules []securitygroups.Rule) error {
	found, err := c.writer.Groups.Describe(ctx, api.Filter("group-id", nodeID))
	if err != nil || len(found) == 0 {
		return err
	}
	node := found[0]
	search := &heirSearch{Client: c, node: node, leaving: grant}
	unneeded := securitygroups.Rules{}
	for _, rule := range rules {
		if holderOf(node.Rules[rule]) != grant {
			continue
		}
		passed, err := search.passOn(ctx, rule)
		if err != nil {
			return err
		}
		if !passed {
			unneeded[rule] = node.Rules[rule]
		}
	}
	for rule := range unneeded {
		if borrower, found := c.borrowed.Get(rule.ID(nodeID)); found && borrower != grant {
			return cloud.Errorf(cloud.Pending, "another Service may be about to rely on rule %s", rule)
		}
	}
	return c.writer.Groups.Revoke(ctx, nodeID, unneeded)
}

// heirSearch finds the heirs of one Service's rules in one node group.
type heirSearch struct {
	*Client
	node    *securitygroups.Group
	leaving cloud.Grant

	// These are read on first use.
	snapshot *snapshot.Snapshot
	granted  []*model.TargetGroup
}

// passOn gives the rule to a Service that needs it, and reports whether there is one.
func (h *heirSearch) passOn(ctx context.Context, rule securitygroups.Rule) (bool, error) {
	cluster, _, _ := h.leaving.Split()
	mayHaveOtherUser := !strings.HasPrefix(rule.Source, "sg-") || strings.HasSuffix(h.node.Rules[rule], fromLBC)
	if !mayHaveOtherUser && snapshot.IsNodePort(rule.From) && h.node.Tags.OnlyCluster(cluster) {
		// No two of a cluster's Services have the same node port.
		return false, nil
	}
	if err := h.readGranted(ctx, cluster); err != nil {
		return false, err
	}
	for _, group := range h.granted {
		heir := grantIn(h.snapshot.PartTags[group.ARN])
		if _, _, valid := heir.Split(); !valid || heir == h.leaving {
			continue
		}
		needs, err := h.needs(ctx, group, heir, rule)
		if err != nil {
			return false, err
		}
		if !needs {
			continue
		}
		passed := securitygroups.Rules{rule: redescribe(h.node.Rules[rule], heir)}
		if err := h.writer.Groups.Redescribe(ctx, h.node.ID, passed); err != nil {
			return false, err
		}
		// If the heir is being deleted too, it may have looked for its rules already.
		if needs, err = h.needs(ctx, group, heir, rule); needs || err != nil {
			return true, err
		}
	}
	return h.handBack(ctx, rule)
}

// handBack gives the rule to a user that is not an attached Service, and reports whether there is one.
func (h *heirSearch) handBack(ctx context.Context, rule securitygroups.Rule) (bool, error) {
	for _, group := range h.snapshot.TargetGroups {
		description := h.describeFor(group, rule)
		if description == "" {
			continue
		}
		needs, err := h.needs(ctx, group, h.leaving, rule)
		if err != nil {
			return false, err
		}
		if needs {
			return true, h.writer.Groups.Redescribe(ctx, h.node.ID, securitygroups.Rules{rule: description})
		}
	}
	return false, nil
}

// describeFor returns the description by which the group's controller would know the rule, or "" if it has none.
func (h *heirSearch) describeFor(group *model.TargetGroup, rule securitygroups.Rule) string {
	lb := balancerOf(h.snapshot, group)
	switch {
	case lb == nil || grantIn(h.snapshot.PartTags[group.ARN]) != "":
		return ""
	case strings.HasSuffix(h.node.Rules[rule], fromLBC):
		return securitygroups.LBCDescription
	case len(lb.Groups) > 0 || !isManaged(h.snapshot.OwnerOf(lb)):
		return ""
	case group.Check.PortOn(0) == rule.From && group.Port != rule.From:
		return securitygroups.HealthPrefix + lb.Name
	}
	return securitygroups.ClientPrefix + lb.Name
}

func (h *heirSearch) readGranted(ctx context.Context, cluster cloud.ClusterID) (err error) {
	if h.snapshot != nil {
		return nil
	}
	h.snapshot = h.writer.Snapshots.New(cluster, nil)
	if err := readRegion(ctx, h.snapshot, 0); err != nil {
		return err
	}
	h.granted, err = h.grantedGroups(ctx, h.snapshot, 0)
	return err
}

// needs reports whether the rule admits the group's load balancer to one of its targets.
func (h *heirSearch) needs(
	ctx context.Context, group *model.TargetGroup, grant cloud.Grant, rule securitygroups.Rule,
) (bool, error) {
	lb := balancerOf(h.snapshot, group)
	if lb == nil || group.VPC != h.node.VPC || len(lb.Groups) > 0 && !lb.HasGroup(rule.Source) {
		return false, nil
	}
	way, err := h.pathTo(ctx, lb, group, 0)
	if err != nil {
		return false, api.IgnoreNotFound(err)
	}
	registered, err := h.listTargets(ctx, cloud.PoolID(group.ARN))
	if err != nil {
		return false, err
	}
	users := slices.DeleteFunc(registered, func(target cloud.RegisteredTarget) bool {
		return target.Health == cloud.Draining || !slices.Contains(way.rules(target.Port), rule)
	})
	if len(users) == 0 {
		return false, nil
	}
	cluster, _, _ := grant.Split()
	return h.guardsAny(ctx, cluster, users)
}

// guardsAny reports whether the node group is in front of one of the targets, or may be.
func (h *heirSearch) guardsAny(
	ctx context.Context, cluster cloud.ClusterID, targets []cloud.RegisteredTarget,
) (bool, error) {
	machines, err := h.writer.Instances.InstancesInCluster(ctx, cluster)
	if err != nil {
		return false, err
	}
	members, err := h.writer.Instances.Describe(ctx, api.Filter("instance.group-id", h.node.ID))
	if err != nil {
		return false, err
	}
	for _, member := range members {
		id := cloud.InstanceID(instances.ID(member))
		machines = append(machines, cloud.Instance{ID: id, Interfaces: instances.InterfacesOf(member)})
	}
	for _, target := range targets {
		at := slices.IndexFunc(machines, target.IsOn)
		if at < 0 {
			// A pod can have an interface of its own, which no instance shows.
			if !instances.IsID(target.ID) && target.Health != cloud.Unhealthy {
				return true, nil
			}
			continue
		}
		guarded := cloud.Target{Instance: machines[at], Address: model.ParseIP(target.ID)}
		if slices.Contains(groupsOn(slices.Values([]cloud.Target{guarded})), h.node.ID) {
			return true, nil
		}
	}
	return false, nil
}

// listTargets returns none for a group that is gone.
func (c *Client) listTargets(ctx context.Context, group cloud.PoolID) ([]cloud.RegisteredTarget, error) {
	list := nlb.Targets(c.writer, cloud.PoolInfo{ID: group})
	registered, err := api.Twice(func() ([]cloud.RegisteredTarget, error) { return list.List(ctx) })
	return registered, api.IgnoreNotFound(err)
}
