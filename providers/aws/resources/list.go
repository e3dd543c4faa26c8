// Package resources lists and deletes what a cloud controller makes: load balancers, their parts, node rules and
// routes.
package resources

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/attach"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// Client lists and deletes.
type Client struct {
	api       api.Clients
	tags      tags.Client
	groups    *securitygroups.Client
	snapshots *snapshot.Reader
	router    *routes.Router
	attach    *attach.Client
	// nodeRules is false if the config leaves the Nodes' security groups alone.
	nodeRules bool
	// servicesOnly means that new load balancers have another default name.
	servicesOnly bool
	// untagged holds, by load balancer, the tags for the parts that only it shows to be ours.
	untagged api.Cache[cloud.ResourceID, []cloud.Change]
}

// New makes a Client.
func New(clients api.Clients, groups *securitygroups.Client, snapshots *snapshot.Reader, router *routes.Router,
	attachments *attach.Client, nodeRules, servicesOnly bool) *Client {
	return &Client{
		api: clients, tags: tags.Client{API: clients}, groups: groups, snapshots: snapshots, router: router,
		attach:       attachments,
		nodeRules:    nodeRules,
		servicesOnly: servicesOnly,
		untagged:     api.NewCache[cloud.ResourceID, []cloud.Change](api.RefusalTTL),
	}
}

// listing gathers what has a cluster's ID.
type listing struct {
	*snapshot.Snapshot
	found []cloud.Resource
}

// ListResources returns what a cloud controller has made for the cluster, or for one Service.
func (c *Client) ListResources(ctx context.Context, scope cloud.Scope) ([]cloud.Resource, error) {
	if err := tags.CheckClusterID(scope.Cluster); err != nil {
		return nil, cloud.Classify(cloud.Invalid, err)
	}
	s := c.snapshots.New(scope.Cluster, scope.Service)
	// Groups are listed in the whole region: the cluster's VPC may not be known, and a Node's group may be in another.
	var groups securitygroups.Groups
	if err := api.Together(
		func() error { return s.ReadAll(ctx, 0) },
		func() (err error) {
			groups, err = c.groups.InRegion(ctx)
			return err
		},
	); err != nil {
		return nil, err
	}
	s.Groups = groups
	l, err := c.list(ctx, s)
	if err == nil && l.needsProof() {
		if err := c.confirm(ctx, s); err != nil {
			return nil, err
		}
		l, err = c.list(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	c.rememberParts(l)
	attachments, err := c.attach.List(ctx, s, scope)
	if err != nil {
		return nil, err
	}
	l.found = append(l.found, attachments...)
	if scope.Service == nil {
		podRoutes, err := c.router.ListResources(ctx, scope.Cluster)
		if err != nil {
			return nil, err
		}
		l.found = append(l.found, podRoutes...)
	}
	slices.SortFunc(l.found, func(a, b cloud.Resource) int {
		return cmp.Or(cloud.CompareKinds(a, b), cmp.Compare(a.ID, b.ID))
	})
	return l.found, nil
}

// needsProof reports whether a short listing would do harm: the Service would seem to have no load balancer, or a
// rule to have no user. AWS itself refuses to delete a group or a target group that is in use.
func (l *listing) needsProof() bool {
	unusedRule := func(r cloud.Resource) bool { return r.Kind == cloud.KindRule && len(r.NeededBy) == 0 }
	isBalancer := func(r cloud.Resource) bool { return r.Kind == cloud.KindLoadBalancer }
	return slices.ContainsFunc(l.found, unusedRule) || l.Service != nil && !slices.ContainsFunc(l.found, isBalancer)
}

// confirm adds a second listing, and looks up the load balancer that has the Service's default name.
func (c *Client) confirm(ctx context.Context, s *snapshot.Snapshot) error {
	if err := s.ReadAgain(ctx); err != nil {
		return err
	}
	again, err := c.groups.InRegion(ctx)
	s.Groups = s.Groups.With(again)
	if err != nil || s.Service == nil {
		return err
	}
	names := []cloud.ResourceID{cloud.ResourceID(s.Service.LegacyName())}
	if c.servicesOnly {
		names = append(names, cloud.ResourceID(model.ServicesOnlyName(*s.Service)))
	}
	return s.LookUp(ctx, names)
}

func (c *Client) list(ctx context.Context, s *snapshot.Snapshot) (*listing, error) {
	l := &listing{Snapshot: s}
	for _, lb := range s.LoadBalancers {
		l.add(lb.Resource(s.OwnerOf(lb)))
		if s.IsServices(s.OwnerOf(lb)) {
			if err := cmp.Or(s.LookUpGroups(ctx, lb.Groups), s.LookUpTargetGroupsOf(ctx, lb)); err != nil {
				return nil, err
			}
		}
	}
	if err := s.ReadTargetGroupTags(ctx, lo.Filter(s.TargetGroups, func(group *model.TargetGroup, _ int) bool {
		return l.mayBeInScope(group)
	})); err != nil {
		return nil, err
	}
	if s.TagsDenied != nil && (s.Service == nil || l.hasUnprovenBalancer()) {
		return nil, fmt.Errorf("tell which load balancers are the cluster's: %w", s.TagsDenied)
	}
	for _, group := range s.TargetGroups {
		l.add(cloud.Resource{
			Kind: cloud.KindTargetGroup, ID: cloud.ResourceID(group.ARN), Name: group.Name,
			OwnerTags: s.OwnerOfTargetGroup(group), NeededBy: slices.Clone(group.LoadBalancers),
		})
	}
	for _, group := range s.Groups {
		l.add(cloud.Resource{
			Kind: cloud.KindSecurityGroup, ID: cloud.ResourceID(group.ID), Name: group.Name,
			OwnerTags: s.OwnerOfGroup(group), NeededBy: snapshot.IDs(s.WithGroup(group.ID)),
		})
	}
	if c.nodeRules {
		l.listRules()
	}
	return l, nil
}

// mayBeInScope spares reading the tags of other Services' target groups.
func (l *listing) mayBeInScope(group *model.TargetGroup) bool {
	return strings.HasPrefix(group.Name, model.PartPrefix) &&
		(l.Service == nil || strings.HasPrefix(group.Name, model.NamePrefix(*l.Service)) ||
			lo.EveryBy(group.LoadBalancers, func(id cloud.ResourceID) bool { return l.get(id) != nil }))
}

// hasUnprovenBalancer reports whether the Service seems to have a load balancer that
// its name does not prove.
func (l *listing) hasUnprovenBalancer() bool {
	return slices.ContainsFunc(l.LoadBalancers, func(lb *snapshot.LoadBalancer) bool {
		return lb.Name != l.Service.LegacyName() && (l.IsServices(l.OwnerByGroup(lb, cloud.OwnerTags{})) ||
			slices.ContainsFunc(l.UsedBy(lb), func(group *model.TargetGroup) bool {
				return l.NamedForService(group, lb)
			}))
	})
}

// add keeps the resource if it has the cluster's ID and is in scope.
func (l *listing) add(resource cloud.Resource) {
	if slices.Contains(resource.Clusters, l.Cluster) &&
		(l.Service == nil || resource.Common || resource.Names(*l.Service)) {
		l.found = append(l.found, resource)
	}
}

// get returns nil for what was not added.
func (l *listing) get(id cloud.ResourceID) *cloud.Resource {
	if i := slices.IndexFunc(l.found, func(r cloud.Resource) bool { return r.ID == id }); i >= 0 {
		return &l.found[i]
	}
	return nil
}

// need makes one resource wait for another's deletion.
func (l *listing) need(id, by cloud.ResourceID) {
	if resource := l.get(id); resource != nil && !slices.Contains(resource.NeededBy, by) {
		resource.NeededBy = append(resource.NeededBy, by)
	}
}

// rememberParts notes the parts that only their load balancer shows to be ours, so that DeleteResource can tag them
// before it deletes that.
func (c *Client) rememberParts(l *listing) {
	for _, lb := range l.LoadBalancers {
		owner := l.get(lb.ID)
		if owner == nil || owner.Ownership(l.Cluster) != cloud.Ours {
			continue
		}
		want := tags.Set{
			tags.ClusterKey(l.Cluster): tags.Owned,
			tags.ServiceName:           owner.Service.Namespace + "/" + owner.Service.Name,
		}
		if owner.Service.UID != "" {
			want[tags.Owner] = tags.OwnerService + string(owner.Service.UID)
		}
		var changes []cloud.Change
		for _, res := range l.partsOf(lb) {
			part := l.get(cloud.ResourceID(res.ID))
			tagged := res.Tags[tags.Owner] == want[tags.Owner] && res.Tags.HasCluster(l.Cluster)
			if part == nil || !snapshot.SameOwner(part.OwnerTags, owner.OwnerTags) || tagged {
				continue
			}
			l.RememberOwner(res.ID, owner.OwnerTags)
			if res.Tags != nil {
				changes = append(changes, c.tags.Changes(res, want, res.Tags.FormerClusters(l.Cluster))...)
			}
		}
		c.untagged.Set(lb.ID, changes)
	}
}

// partsOf returns the load balancer's target groups and security groups.
func (l *listing) partsOf(lb *snapshot.LoadBalancer) []tags.Resource {
	var parts []tags.Resource
	for _, group := range l.UsedBy(lb) {
		parts = append(parts, l.Taggable(group))
	}
	for _, group := range l.Groups.ByIDs(lb.Groups) {
		parts = append(parts, group.Taggable())
	}
	return parts
}
