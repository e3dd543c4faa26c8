package teardown

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// This file works out who needs what. It makes no call.

// findParts ties to its parent what AWS removes with it. A part that is someone else's
// is not deleted along the way: it keeps its parent instead.
func (s *search) findParts() {
	for _, instance := range s.ofKind(cloud.KindInstance) {
		for _, id := range instance.members {
			s.resolve(id).deletedWith = instance.id()
		}
	}
	for _, o := range s.all {
		var parent string
		switch {
		case o.builtIn:
			parent = o.vpc
		case o.Kind == cloud.KindVolume:
			parent = o.deletedWith
		case s.parents[o.id()] != nil:
			parent = s.parents[o.id()].id()
		}
		if parent == "" || o.gone {
			continue
		}
		if s.resolve(parent).gone {
			continue
		}
		o.heldBy = lo.Without(o.heldBy, parent)
		ownership := o.Ownership(s.scope.Cluster)
		mayGo := ownership == cloud.Tagged || ownership == cloud.Unowned
		if !mayGo || o.Kind == cloud.KindVolume && len(o.heldBy) > 0 {
			if mayGo {
				o.Protected = "it is attached to several instances"
			}
			s.addLink(parent, takes, o)
			s.addLink(parent, neededBy, o)
			continue
		}
		o.PartOf = cloud.ResourceID(parent)
		// Untagged interfaces would be noise. Volumes hold data, and are always shown.
		o.listed = o.listed || o.Kind != KindInterface && s.isOwn(s.byID[parent])
	}
}

// relation is one of the lists by which a resource names those that keep it.
type relation func(*object) *[]cloud.ResourceID

func neededBy(o *object) *[]cloud.ResourceID { return &o.NeededBy }
func usedBy(o *object) *[]cloud.ResourceID   { return &o.UsedBy }
func takes(o *object) *[]cloud.ResourceID    { return &o.Takes }

// addLink records on a listed resource that the others keep it.
func (s *search) addLink(id string, how relation, others ...*object) {
	subject := s.resolve(id)
	if !subject.listed {
		return
	}
	for _, other := range others {
		if list := how(subject); other.ID != subject.ID && !other.gone && !slices.Contains(*list, other.ID) {
			*list = append(*list, other.ID)
		}
	}
}

// resolve returns the resource with the ID, or for an interface its parent. An ID that no
// listing has shown stands for something unknown, which stays.
func (s *search) resolve(id string) *object {
	return lo.CoalesceOrEmpty(s.parents[id], s.byID[id], &object{Resource: cloud.Resource{ID: cloud.ResourceID(id)}})
}

// vpcContents are the kinds that hold a VPC directly. The others do so through a subnet.
var vpcContents = []cloud.Kind{
	KindSubnet, KindRouteTable, cloud.KindSecurityGroup, KindGateway, KindEgressGateway,
	KindEndpoint, KindNATGateway, cloud.KindTargetGroup,
}

func (s *search) link() {
	// The parent stands for its interfaces.
	whole := where(s.all, func(o *object) bool { return s.parents[o.id()] == nil && !o.gone })
	for _, o := range whole {
		for _, id := range slices.Concat(o.subnets, o.groups, o.holds) {
			s.addLink(id, neededBy, o)
		}
		for _, id := range o.uses {
			s.addLink(id, usedBy, o)
		}
		for _, id := range o.heldBy {
			// ELB can go on naming a load balancer that is deleted. It refuses by itself if that is not so.
			if !isARN(id) || s.byID[id] != nil {
				s.addLink(o.id(), neededBy, s.resolve(id))
			}
		}
		if slices.Contains(vpcContents, o.Kind) && !o.builtIn {
			s.addLink(o.vpc, neededBy, o)
		}
		// The controller's rules, routes and tags have IDs that start with what they are in.
		if container, _, found := strings.Cut(o.id(), "/"); found && o.CreatedBy != "" && !isARN(o.id()) {
			s.addLink(container, neededBy, o)
		}
	}
	s.linkInstances()
	s.linkRoutes(where(whole, func(o *object) bool { return len(o.subnets) > 0 }))
	s.linkSecurityGroups()
}

func (s *search) linkInstances() {
	groups := lo.KeyBy(s.ofKind(cloud.KindScalingGroup), func(o *object) string { return o.Name })
	for _, group := range groups {
		for _, id := range group.members {
			s.addLink(id, usedBy, group)
			// AWS has long forgotten an instance that the lookup by ID did not show.
			if member := s.byID[id]; member != nil {
				s.addLink(group.id(), takes, member)
			}
		}
	}
	for _, instance := range s.ofKind(cloud.KindInstance) {
		// The tag also shows a warm pool's instances, and a group that may not be listed.
		if name := instance.tags[scalingGroupTag]; groups[name] != nil {
			s.addLink(instance.id(), usedBy, groups[name])
			s.addLink(groups[name].id(), takes, instance)
		} else if name != "" && slices.Contains(s.missing(), scalingGroups.what) {
			instance.Protected = "auto scaling group " + name + " would replace it, and those could not be searched"
		}
		// A volume that the listing missed could be someone else's.
		for _, id := range where(instance.members, func(id string) bool { return s.byID[id] == nil }) {
			s.addLink(instance.id(), takes, s.resolve(id))
		}
	}
	for _, lb := range where(s.ofKind(cloud.KindLoadBalancer), func(lb *object) bool { return !s.isOwn(lb) }) {
		for _, t := range s.targetsOf(lb) {
			if host := s.hostOf(t, lb.vpc); host != nil {
				s.addLink(host.id(), usedBy, s.usersOfTarget(lb, t)...)
			}
		}
		for _, host := range lb.remoteHosts {
			s.addLink(host.id(), usedBy, lb)
		}
	}
}

// usersOfTarget returns what sends traffic to one of the load balancer's targets: the cluster's own
// attachments, which go with the cluster, and the load balancer for any other registration.
func (s *search) usersOfTarget(lb *object, t target) []*object {
	var users []*object
	for _, holder := range append(s.groupsOf(lb), lb) {
		attachment := s.byID[string(cloud.AttachmentID(cloud.PoolID(holder.ID)))]
		switch {
		case !slices.Contains(holder.targets, t):
		case attachment != nil &&
			slices.ContainsFunc(attachment.Targets, func(r cloud.TargetRef) bool { return r.ID == t.id }):
			users = append(users, attachment)
		default:
			users = append(users, lb)
		}
	}
	return users
}

// linkRoutes gives each gateway the users that AWS does not protect: all that is in a
// subnet whose route table leads to it.
func (s *search) linkRoutes(occupants []*object) {
	bySubnet := map[string][]*object{}
	for _, o := range occupants {
		for _, id := range lo.Uniq(o.subnets) {
			bySubnet[id] = append(bySubnet[id], o)
		}
	}
	for _, table := range s.ofKind(KindRouteTable) {
		// The cluster's own subnets and tables, once empty, need no gateway even if they stay.
		served := s.subnetsOf(table)
		users := where(append(each(served, s.resolve), table), func(o *object) bool { return !s.isOwn(o) })
		var occupying []*object
		for _, id := range served {
			occupying = append(occupying, bySubnet[id]...)
		}
		users = lo.Uniq(append(occupying, users...))
		for _, r := range table.table.routes {
			s.linkRoute(table, r, users)
		}
	}
	for _, endpoint := range s.ofKind(KindEndpoint) {
		// Anything in the VPC can call an interface endpoint.
		for _, subnet := range s.ofKind(KindSubnet) {
			if len(endpoint.subnets) > 0 && subnet.vpc == endpoint.vpc {
				s.addLink(endpoint.id(), usedBy, where(bySubnet[subnet.id()], isNoEndpoint)...)
			}
		}
	}
	for _, gateway := range s.ofKind(KindGateway) {
		s.addLink(gateway.id(), neededBy, where(occupants, func(o *object) bool {
			return o.vpc == gateway.vpc && o.Exposure == cloud.ExposedPublic
		})...)
	}
}

func isNoEndpoint(o *object) bool { return o.Kind != KindEndpoint }

// linkRoute leaves out those users that could in turn wait for the route's target.
func (s *search) linkRoute(table *object, r route, users []*object) {
	switch target := s.resolve(r.target); target.Kind {
	case KindEndpoint:
		users = where(users, isNoEndpoint)
	case KindNATGateway:
		users = where(users, func(o *object) bool { return isNoEndpoint(o) || !s.isOwn(o) })
	case cloud.KindInstance, KindInterface:
		// An instance can be a NAT or a firewall. A route to its pods serves only its own cluster.
		toPods := s.byID[table.id()+"/"+r.destination] != nil ||
			s.bearsID(table) && !strings.HasSuffix(r.destination, "/0")
		users = where(users, func(o *object) bool { return !toPods && !s.isOwn(o) })
	}
	s.addLink(r.target, usedBy, users...)
}

// subnetsOf includes, for a main table, the subnets that name no table.
func (s *search) subnetsOf(table *object) []string {
	if !table.builtIn {
		return table.table.subnets
	}
	inVPC := func(o *object) bool { return o.vpc == table.vpc }
	ids := idsOf(where(s.ofKind(KindSubnet), inVPC))
	for _, other := range where(s.ofKind(KindRouteTable), inVPC) {
		if other != table {
			ids = lo.Without(ids, other.table.subnets...)
		}
	}
	return ids
}

// networkKinds are those that AWS lets go while something still relies on them, or whose
// users only a listing of the whole VPC shows.
var networkKinds = []cloud.Kind{
	KindNATGateway, KindGateway, KindEgressGateway, KindEndpoint,
	KindSubnet, KindRouteTable, KindVPC,
}

// protectTheUnseen keeps what may have users that could not be listed.
func (s *search) protectTheUnseen() {
	for _, shown := range []struct {
		by      source
		usersOf []cloud.Kind
	}{
		{networkInterfaces, networkKinds},
		{subnets, networkKinds},
		{vpcs, networkKinds},
		{scalingGroups, append([]cloud.Kind{KindLaunchTemplate}, networkKinds...)},
		{peerings, []cloud.Kind{KindVPC}},
	} {
		if !slices.Contains(s.missing(), shown.by.what) {
			continue
		}
		for _, o := range s.all {
			if o.listed && o.PartOf == "" && o.Protected == "" && slices.Contains(shown.usersOf, o.Kind) {
				o.Protected = fmt.Sprintf("something may still use it, since %s could not be searched", shown.by.what)
			}
		}
	}
}
