package access

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// maxGroups is the quota of security groups on a load balancer.
const maxGroups = 5

// groupRef is a security group that exists, or that an earlier change will create.
type groupRef struct {
	id, name string
	found    *securitygroups.Group
}

func refTo(group *securitygroups.Group) *groupRef {
	return &groupRef{id: group.ID, name: group.Name, found: group}
}

func (r *groupRef) String() string { return cmp.Or(r.id, r.name) }

// GroupIDs returns the groups that the load balancer should have. A new group has an ID once its change is made.
func (p *Planner) GroupIDs() (ids []string) {
	for _, ref := range p.attached {
		ids = append(ids, ref.String())
	}
	return ids
}

// OwnGroup returns the Service's own group, if it has one already and keeps it.
func (p *Planner) OwnGroup() *securitygroups.Group { return lo.FromPtr(p.own).found }

// PlanAttach adds the change that gives a live load balancer its groups, if it has others.
func (p *Planner) PlanAttach(attach func(ctx context.Context, ids []string) error) {
	ids := p.GroupIDs()
	if len(ids) == 0 || lo.ElementsMatch(p.Live.Groups, ids) {
		return
	}
	subject := "security groups of " + p.Want.Name
	p.Add(cloud.Update, subject, plan.Join(p.Live.Groups), plan.Join(ids), func(ctx context.Context) error {
		return attach(ctx, p.GroupIDs())
	})
}

// PlanGroups chooses the load balancer's security groups, and creates those that are Mooring's to make.
func (p *Planner) PlanGroups(ctx context.Context, servesIPv6 bool) error {
	p.servesIPv6 = servesIPv6
	if p.Want.Keep.SecurityGroups {
		return p.keepGroups()
	}
	named, err := p.namedGroups(ctx, model.KeyGroups, p.Want.SecurityGroups)
	if err != nil {
		return err
	}
	extra, err := p.namedGroups(ctx, model.KeyExtraGroups, p.Want.ExtraSecurityGroups)
	if err != nil {
		return err
	}
	if p.Live == nil && p.hasNoGroups() {
		return p.checkWithoutGroups(len(named)+len(extra) > 0)
	}
	frontend, err := p.planFrontendGroups(named)
	if err != nil {
		return err
	}
	p.attached = lo.UniqBy(append(frontend, extra...), (*groupRef).String)
	if p.Want.Kind == model.Classic {
		p.admitted = p.attached[0]
	} else if p.needsBackendGroup() {
		if err := p.attachBackendGroup(); err != nil {
			return err
		}
	}
	if len(p.attached) > maxGroups {
		return cloud.Refuse(cloud.QuotaExceeded,
			"the load balancer would have %d security groups, Mooring's own included, and the quota is %d; name fewer",
			len(p.attached), maxGroups)
	}
	return p.keepOldGroups(ctx)
}

// planFrontendGroups returns the groups that admit the clients: the named ones, the config's, or the Service's own.
func (p *Planner) planFrontendGroups(named []*groupRef) ([]*groupRef, error) {
	if len(named) == 0 && p.Want.Kind == model.Classic && p.config.ClassicGroup != "" {
		named = []*groupRef{{id: p.config.ClassicGroup}}
	}
	if len(named) == 0 {
		err := p.planOwnGroup()
		return []*groupRef{p.own}, err
	}
	p.checkRangesBeside(named[0].String())
	return named, nil
}

// checkRangesBeside is for a load balancer that admits its clients by a group which is not Mooring's.
func (p *Planner) checkRangesBeside(group string) {
	if len(p.Spec.SourceRanges)+len(p.Want.PrefixLists) > 0 {
		p.Problemf(cloud.Unsafe, cloud.IgnoredSetting,
			"the source ranges are not enforced, because Mooring leaves the rules of %.100s alone; "+
				"put them there, and remove them from the Service",
			group)
	}
}

// needsBackendGroup is also true of an NLB that has it already, since its Nodes may admit nothing else.
func (p *Planner) needsBackendGroup() bool {
	getsNodeRules := !p.config.DisableNodeRules && !p.Want.NoNodeRules && !p.Want.Keep.NodeRules
	return getsNodeRules || p.attachedBackendGroup() != nil
}

// checkWithoutGroups is for a new NLB without security groups. Node rules then enforce the source ranges.
func (p *Planner) checkWithoutGroups(namesGroups bool) error {
	why := "network load balancers have no security groups in this region"
	if p.Want.NoSecurityGroups {
		why = fmt.Sprintf("annotation %s asks for no security groups", model.KeyNoGroups)
	}
	switch {
	case namesGroups:
		return cloud.Refuse(cloud.Unsupported,
			"%s; remove the annotations that name some, and use spec.loadBalancerSourceRanges", why)
	case p.Spec.TargetNetwork != "":
		return cloud.Refuse(cloud.Unsupported, "%s, and mooring.dev/target-network needs one; remove it", why)
	case len(p.Spec.SourceRanges) > 0 && (p.config.DisableNodeRules || p.Want.NoNodeRules):
		p.Problemf(cloud.Unsafe, cloud.Unsupported,
			"%s, so the source ranges need node rules; let Mooring manage those, or remove the ranges", why)
	}
	return nil
}

// keepGroups is PlanGroups for a taken-over load balancer whose older controller never changed its groups.
func (p *Planner) keepGroups() error {
	missing := lo.Without(slices.Concat(p.Want.SecurityGroups, p.Want.ExtraSecurityGroups), p.Live.Groups...)
	switch {
	case len(missing) > 0 && len(p.Live.Groups) == 0:
		p.Report(model.NeedsReplacement("annotations name security groups, but the load balancer was made without any"))
	case len(missing) > 0:
		p.Report(p.Want.NeedsUpgrade("annotation %s", model.KeyGroups))
	}
	p.useLiveGroups()
	p.referToKeptGroups()
	if p.own == nil {
		return nil
	}
	return p.planOwnGroup()
}

// useLiveGroups takes the groups as they are, for a plan that may not change them.
func (p *Planner) useLiveGroups() {
	p.attached = nil
	for _, id := range p.Live.Groups {
		p.attached = append(p.attached, &groupRef{id: id})
	}
	if own := p.attachedOwnGroup(); own != nil {
		p.own = refTo(own)
	}
	if p.Live.Kind != model.NLB {
		p.admitted = cmp.Or(p.own, p.admittedClassicGroup())
	} else if backend := p.attachedBackendGroup(); backend != nil {
		p.admitted = refTo(backend)
	}
}

// admittedClassicGroup returns the group by which the Nodes should admit a classic load balancer that has none of its
// own, or nil. A group that was attached by hand is never the one.
func (p *Planner) admittedClassicGroup() *groupRef {
	for _, id := range slices.Concat(p.Want.SecurityGroups, []string{p.config.ClassicGroup}) {
		if p.Live.HasGroup(id) {
			return &groupRef{id: id}
		}
	}
	for _, id := range slices.Sorted(slices.Values(p.Live.Groups)) {
		if p.isAdmittedNow(id) {
			return &groupRef{id: id}
		}
	}
	return nil
}

// isAdmittedNow reports whether one of this cluster's node rules names the group.
func (p *Planner) isAdmittedNow(id string) bool {
	for _, node := range p.Snapshot.Groups {
		if node.AdmitsForCluster(securitygroups.GroupRule(id), p.Spec.Cluster.ID) {
			return true
		}
		for rule := range p.portRulesIn(node) {
			if rule.Source == id {
				return true
			}
		}
	}
	return false
}

func (p *Planner) attachedOwnGroup() *securitygroups.Group {
	return firstGroup(p.ownGroups, func(group *securitygroups.Group) bool { return p.Live.HasGroup(group.ID) })
}

func (p *Planner) attachedBackendGroup() *securitygroups.Group {
	name := model.BackendGroupName(p.Spec.Cluster)
	return firstGroup(p.Snapshot.Groups, func(group *securitygroups.Group) bool {
		return group.Name == name && p.Live.HasGroup(group.ID)
	})
}

// planOwnGroup sets p.own, and plans its rules.
func (p *Planner) planOwnGroup() error {
	name, description := model.OwnGroupName(p.Spec.Service, p.Want.Kind, p.Want.Name)
	found := cmp.Or(p.attachedOwnGroup(), p.ownGroups.ByName(name), lo.FirstOrEmpty(p.ownGroups))
	if found != nil {
		p.own = refTo(found)
		return p.planOwnRules()
	}
	if other := p.Snapshot.Groups.ByName(name); other != nil {
		return cloud.Refuse(cloud.NotOwner,
			"security group %s has the name %q but is not this Service's; delete it", other.ID, name)
	}
	p.own = p.planNewGroup(name, description, p.NewTagsFor(tags.LBCSecurityGroup))
	return p.planOwnRules()
}

// attachBackendGroup makes the cluster's backend group the one that the Nodes admit. It creates the group if need be.
func (p *Planner) attachBackendGroup() error {
	name := model.BackendGroupName(p.Spec.Cluster)
	cluster := p.Spec.Cluster.ID
	if found := p.Snapshot.Groups.ByName(name); found == nil {
		p.admitted = p.planNewGroup(name, model.BackendGroupDescription, p.ClusterTags)
	} else {
		owner := found.Tags.OwnerTags(cluster)
		if owner.Ownership(cluster) != cloud.Ours || !owner.Common {
			return cloud.Refuse(cloud.NotOwner,
				"security group %s has the name %q but not this cluster's tags; restore them, or delete it",
				found.ID, name)
		}
		p.admitted = refTo(found)
	}
	p.attached = append(p.attached, p.admitted)
	return nil
}

func (p *Planner) planNewGroup(name, description string, set tags.Set) *groupRef {
	ref := &groupRef{name: name}
	group := securitygroups.Group{Name: name, Description: description, VPC: p.VPC, Tags: set}
	change := p.Add(cloud.Create, "security group "+name, "", "", func(ctx context.Context) (err error) {
		ref.id, err = p.Writer.Groups.Create(ctx, group, p.ReadAt)
		return err
	})
	change.Common = set[tags.Owner] == tags.OwnerCluster
	return ref
}

// PlanUnusedGroups deletes the Service's groups that its load balancer no longer has.
func (p *Planner) PlanUnusedGroups() {
	for _, group := range p.ownGroups {
		// What cloud-provider-aws left unused stays until the Service goes.
		leftover := group.Tags[tags.Owner] == "" && !p.Live.HasGroup(group.ID)
		if leftover || slices.Contains(p.GroupIDs(), group.ID) {
			continue
		}
		p.Add(cloud.Delete, "security group "+group.ID, group.Name, "", func(ctx context.Context) error {
			return api.SoonFree(p.Writer.Groups.Delete(ctx, group.ID))
		})
	}
}
