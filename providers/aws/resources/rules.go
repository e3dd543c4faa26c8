package resources

import (
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// listRules finds the rules that a cloud controller has put in groups not its own.
func (l *listing) listRules() {
	for _, group := range l.Groups {
		for _, r := range group.Rules.Sorted() {
			switch description := group.Rules[r]; {
			case description == securitygroups.LBCDescription:
				l.listLBCRule(group, r)
			case r.Protocol == securitygroups.AllProtocols && strings.HasPrefix(r.Source, "sg-"):
				l.listAdmission(group, r)
			case strings.HasPrefix(description, securitygroups.ClassicPrefix+string(l.Cluster)+"/"):
				l.addRule(group, r, l.common(cloud.Mooring), snapshot.IDs(l.stillSending(group, l.UsersOfPortRule(r))))
			case strings.HasPrefix(description, securitygroups.ClientPrefix),
				strings.HasPrefix(description, securitygroups.HealthPrefix):
				l.listRangeRule(group, r)
			case description == securitygroups.MTUDescription && group.Tags.OnlyCluster(l.Cluster):
				// Elsewhere it goes with the last client rule that needs it.
				clients := lo.Map(group.ClientRulesFrom(r.Source).Sorted(),
					func(client securitygroups.Rule, _ int) cloud.ResourceID { return client.ID(group.ID) })
				l.addRule(group, r, l.common(cloud.OlderController), clients)
			}
		}
		// A record can outlast its rule by a crash.
		for _, key := range group.Tags.Keys() {
			if source, found := strings.CutPrefix(key, tags.AdmitsPrefix); found &&
				group.Tags[key] == string(l.Cluster) && !group.Rules.Has(securitygroups.GroupRule(source)) {
				l.add(cloud.Resource{
					Kind: cloud.KindTag, ID: tags.RecordID(group.ID, key), OwnerTags: l.common(cloud.Mooring),
				})
			}
		}
	}
}

func (l *listing) common(createdBy cloud.CreatedBy) cloud.OwnerTags {
	return cloud.OwnerTags{Clusters: []cloud.ClusterID{l.Cluster}, CreatedBy: createdBy, Common: true}
}

func (l *listing) addRule(group *securitygroups.Group, r securitygroups.Rule, owner cloud.OwnerTags,
	neededBy []cloud.ResourceID) {
	l.add(cloud.Resource{
		Kind: cloud.KindRule, ID: r.ID(group.ID), Name: r.String() + " in " + group.ID, OwnerTags: owner,
		NeededBy: neededBy,
	})
}

// listAdmission gives a rule to whoever has the group that it admits, if a cloud
// controller made that. Otherwise it needs a description or tag of its own.
func (l *listing) listAdmission(group *securitygroups.Group, r securitygroups.Rule) {
	description := group.Rules[r]
	users := l.WithGroup(r.Source)
	var owner cloud.OwnerTags
	source := l.Groups.ByID(r.Source)
	if source != nil {
		owner = l.OwnerOfGroup(source)
	}
	switch {
	case owner.CreatedBy != "" && (strings.HasPrefix(description, securitygroups.MooringPrefix) ||
		description == "" && strings.HasPrefix(source.Name, model.ClassicGroupPrefix)):
	case group.AdmitsForCluster(r, l.Cluster):
		owner = l.common(cloud.Mooring)
		users = l.stillSending(group, users)
	default:
		return
	}
	l.addRule(group, r, owner, snapshot.IDs(users))
	if l.get(r.ID(group.ID)) != nil {
		l.need(cloud.ResourceID(r.Source), r.ID(group.ID))
	}
}

// listLBCRule gives a rule of the AWS Load Balancer Controller to the Service whose own group it admits. That
// controller makes such a rule if it runs without a backend group, and the rule keeps the group from being deleted.
func (l *listing) listLBCRule(group *securitygroups.Group, r securitygroups.Rule) {
	source := l.Groups.ByID(r.Source)
	if source == nil {
		return
	}
	owner := l.OwnerOfGroup(source)
	if owner.CreatedBy == "" || owner.Common {
		return
	}
	l.addRule(group, r, owner, snapshot.IDs(l.WithGroup(source.ID)))
	if l.get(r.ID(group.ID)) != nil {
		l.need(cloud.ResourceID(source.ID), r.ID(group.ID))
	}
}

// listRangeRule judges a rule that has the name of an NLB that the Nodes admit by address range.
func (l *listing) listRangeRule(group *securitygroups.Group, r securitygroups.Rule) {
	_, name, _ := strings.Cut(group.Rules[r], "=")
	named := lo.FindOrElse(l.LoadBalancers, nil, func(lb *snapshot.LoadBalancer) bool {
		return lb.Kind == model.NLB && lb.Name == name
	})
	var users []*snapshot.LoadBalancer
	switch {
	case strings.HasPrefix(group.Rules[r], securitygroups.HealthPrefix):
		users = l.CheckersOf(group, r)
	case named == nil:
		users = l.LaterUsersOf(group, r)
	default:
		users = l.PodUsersOf(group, r)
	}
	if named != nil {
		if owner := l.OwnerOf(named); owner.CreatedBy == "" || !slices.Contains(owner.Clusters, l.Cluster) {
			return
		}
		users = append(lo.Without(users, named), named)
	}
	exclusive := group.Tags.OnlyCluster(l.Cluster)
	switch {
	case len(users) == 0 && l.Service != nil && name == l.Service.LegacyName():
		// Whichever controller made it, its load balancer is gone.
		l.addRule(group, r, l.ProvenByName(cloud.OwnerTags{}, cloud.Mooring), nil)
	case named == nil && !exclusive && (len(users) == 0 || len(group.Tags.Clusters()) > 0):
		// It may be another cluster's.
	case named == nil && exclusive || len(users) > 1:
		l.addRule(group, r, l.common(cloud.OlderController), snapshot.IDs(users))
	case exclusive:
		l.addRule(group, r, l.OwnerOf(users[0]), snapshot.IDs(users))
	default:
		// Only the load balancer shows whose this rule is, so the rule goes first.
		if owner := l.OwnerOf(users[0]); owner.CreatedBy != "" {
			l.addRule(group, r, owner, nil)
			l.need(users[0].ID, r.ID(group.ID))
		}
	}
}

// stillSending leaves out a load balancer that was released and emptied, and another cluster's if only this cluster's
// Nodes have the group.
func (l *listing) stillSending(node *securitygroups.Group, users []*snapshot.LoadBalancer) []*snapshot.LoadBalancer {
	return lo.Filter(users, func(lb *snapshot.LoadBalancer, _ int) bool {
		owner := l.OwnerOf(lb)
		if owner.Ownership(l.Cluster) == cloud.Foreign {
			return !node.Tags.OnlyCluster(l.Cluster)
		}
		return !owner.Released || lb.Kind != model.Classic || len(lb.Classic.Instances) > 0
	})
}
