package snapshot

import (
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// This file says which load balancers depend on a rule in a node security group.

// CheckersOf returns the NLBs that may depend on a health check rule. Several can check one port, and the rule has
// only the first one's name.
func (s *Snapshot) CheckersOf(node *securitygroups.Group, r securitygroups.Rule) []*LoadBalancer {
	return s.admittedByRange(node, r, func(group *model.TargetGroup) bool {
		checkPort := group.Check.PortOn(0)
		checksTrafficPort := checkPort == 0
		return checkPort == r.From || checksTrafficPort && mayReach(group, r.From)
	})
}

// LaterUsersOf returns the NLBs that have since been given the node port of a leftover client rule. They found the
// rule there, and so got none of their own.
func (s *Snapshot) LaterUsersOf(node *securitygroups.Group, r securitygroups.Rule) []*LoadBalancer {
	users := s.admittedByRange(node, r, func(group *model.TargetGroup) bool { return mayReach(group, r.From) })
	return where(users, func(lb *LoadBalancer) bool {
		for own := range node.Described(securitygroups.ClientPrefix + lb.Name) {
			if own.From == r.From {
				return false
			}
		}
		return true
	})
}

// admittedByRange returns the NLBs that the Nodes admit by address range, and that have a matching target group.
// One counts if it may be of the cluster that made the rule, or has rules in the node group.
func (s *Snapshot) admittedByRange(
	node *securitygroups.Group, r securitygroups.Rule, match func(*model.TargetGroup) bool,
) []*LoadBalancer {
	clusters := s.makersOf(node, r)
	return where(s.LoadBalancers, func(lb *LoadBalancer) bool {
		if lb.Kind != model.NLB {
			return false
		}
		mayShareNodes := lb.Tags == nil || slices.ContainsFunc(clusters, lb.Tags.HasCluster) && !s.isCutOff(lb)
		if !mayShareNodes && len(node.Described(securitygroups.ClientPrefix+lb.Name)) == 0 {
			return false
		}
		return slices.ContainsFunc(s.UsedBy(lb), match) && !s.HasBackendGroup(lb)
	})
}

// makersOf returns the clusters that may have made a range rule. An adopted NLB has rules from its former cluster.
func (s *Snapshot) makersOf(node *securitygroups.Group, r securitygroups.Rule) []cloud.ClusterID {
	_, name, _ := strings.Cut(node.Rules[r], "=")
	isAdopted := slices.ContainsFunc(s.LoadBalancers, func(lb *LoadBalancer) bool {
		return lb.Name == name && slices.ContainsFunc(s.UsedBy(lb), s.replacesInherited)
	})
	if owners := node.Tags.OwnedElsewhere(s.Cluster); isAdopted && len(owners) > 0 {
		return owners
	}
	return []cloud.ClusterID{s.Cluster}
}

func (s *Snapshot) replacesInherited(group *model.TargetGroup) bool {
	return s.PartTags[group.ARN][tags.Replaces] != ""
}

// isCutOff reports whether the NLB was released, and has left the backend group by which the Nodes admitted it.
func (s *Snapshot) isCutOff(lb *LoadBalancer) bool {
	if !lb.Tags.OwnerTags(s.Cluster).Released || s.IsTakenOver(lb) {
		return false
	}
	return len(lb.Groups) > 0 && !s.HasBackendGroup(lb)
}

// HasBackendGroup reports whether the load balancer has the security group that a cluster's NLBs share.
func (s *Snapshot) HasBackendGroup(lb *LoadBalancer) bool {
	return slices.ContainsFunc(s.Groups.ByIDs(lb.Groups), func(group *securitygroups.Group) bool {
		return group.Tags[tags.Owner] == tags.OwnerCluster
	})
}

// UsersOfPortRule returns the classic load balancers that depend on a rule which admits a group to one port.
func (s *Snapshot) UsersOfPortRule(r securitygroups.Rule) []*LoadBalancer {
	return where(s.WithGroup(r.Source), func(lb *LoadBalancer) bool {
		return slices.Contains(lb.ClassicNodePorts(), r.From)
	})
}

// mayReach reports whether a target of the group may have the port.
func mayReach(group *model.TargetGroup, port int32) bool {
	hasNamedPort := group.ByAddress() && group.Port == model.NamedPort
	return group.Port == port || hasNamedPort && !IsNodePort(port)
}

// IsNodePort reports whether the port is in Kubernetes' default range of node ports.
func IsNodePort(port int32) bool { return port >= 30000 && port <= 32767 }

// PodUsersOf returns the NLBs whose pods may depend on a client rule. Unlike a node port, a pod's port can be that of
// several Services, and the rule has only the first one's name.
func (s *Snapshot) PodUsersOf(node *securitygroups.Group, r securitygroups.Rule) []*LoadBalancer {
	return s.admittedByRange(node, r, func(group *model.TargetGroup) bool {
		return group.ByAddress() && mayReach(group, r.From)
	})
}
