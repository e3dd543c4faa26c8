package digitalocean

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// snapshot is one reading of the account, from which any cluster's resources can be told.
type snapshot struct {
	*backend
	account   account
	firewalls []godo.Firewall
	// machines is nil if only what a controller makes was read.
	machines *machines
	gaps     []cloud.Gap
}

// ListResources implements cloud.Resources. Without a region it covers them all.
func (b *backend) ListResources(ctx context.Context, scope cloud.Scope) (cloud.Inventory, error) {
	if err := b.settings.CheckClusterID(scope.Cluster); err != nil {
		return cloud.Inventory{}, cloud.Classify(cloud.Invalid, err)
	}
	s, err := b.readSnapshot(ctx, scope)
	if err != nil {
		return cloud.Inventory{}, err
	}
	found := cloud.Inventory{Resources: s.resources(scope), Gaps: s.gaps}
	if s.machines == nil {
		return found, nil
	}
	_, found.Elsewhere = s.taggedFor(scope.Cluster)
	s.linkLoadBalancers(&found, scope.Cluster)
	if err := s.linkPools(ctx, &found); err != nil {
		return cloud.Inventory{}, err
	}
	if !scope.Brief {
		found.Resources = append(found.Resources, s.untaggedLeftovers(found.Resources)...)
	}
	return found, nil
}

// ListClusters implements cloud.Resources.
func (b *backend) ListClusters(ctx context.Context) (cloud.Fleet, error) {
	s, err := b.readSnapshot(ctx, cloud.Scope{})
	if err != nil {
		return cloud.Fleet{}, err
	}
	fleet := cloud.Fleet{Clusters: map[cloud.ClusterID][]cloud.Resource{}, Gaps: s.gaps}
	for _, id := range s.clusters() {
		fleet.Clusters[id] = s.resources(cloud.Scope{Cluster: id})
	}
	return fleet, nil
}

// inScope matches the owner tags of the scope. A scope with no cluster takes them all.
func inScope(scope cloud.Scope) func(ownerTag) bool {
	return func(tag ownerTag) bool {
		return (scope.Cluster == "" || tag.cluster.ID == scope.Cluster) &&
			(scope.Service == nil || tag.service.UID == scope.Service.UID)
	}
}

func (b *backend) readSnapshot(ctx context.Context, scope cloud.Scope) (*snapshot, error) {
	s := &snapshot{backend: b}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.readOwned(ctx, scope) })
	if scope.Service == nil && !scope.ControllerMade {
		group.Go(func() (err error) {
			s.machines, err = b.readMachines(ctx, !scope.Brief)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s.gaps = append(s.gaps, lo.FromPtr(s.machines).gaps...)
	return s, nil
}

// readOwned reads what a controller makes, and asks by ID for what the listings lack.
func (s *snapshot) readOwned(ctx context.Context, scope cloud.Scope) (err error) {
	s.account, err = s.readAccount(ctx, scope.Cluster, 0)
	if err != nil {
		return err
	}
	tags := lo.Filter(s.account.tags.all(), func(tag ownerTag, _ int) bool { return inScope(scope)(tag) })
	claims, others := lo.FilterReject(tags, func(tag ownerTag, _ int) bool { return tag.kind == firewallClaim })
	s.account, err = s.confirm(ctx, s.account, resourcesOf(others))
	if err != nil || scope.Service != nil {
		return err
	}
	listed, err := s.backend.firewalls.Get(ctx, 0)
	if cloud.KindOf(err) == cloud.Denied && (len(claims) == 0 || scope.Cluster == "") && !s.ManagesFirewall() {
		// The token needs this scope only where a firewall is managed.
		s.gaps = append(s.gaps, missingScope("firewalls", "firewall:read"))
		return nil
	} else if err != nil {
		return err
	}
	s.firewalls, _, err = s.confirmFirewalls(ctx, listed, claims)
	return err
}

func missingScope(what, scope string) cloud.Gap {
	return cloud.Gap{What: what, Why: "the token lacks the scope " + scope}
}

func (s *snapshot) clusters() []cloud.ClusterID {
	ids := lo.Map(s.account.tags.all(), func(tag ownerTag, _ int) cloud.ClusterID { return tag.cluster.ID })
	for _, lb := range s.account.loadBalancers {
		ids = append(ids, withOwner(lb, s.account.tags[lb.ID], "", nil).owner.Clusters...)
		if id := installerOf(lb); id != "" {
			ids = append(ids, id)
		}
	}
	for _, fw := range s.firewalls {
		ids = append(ids, firewallOwner(fw, s.account.tags[fw.ID]).Clusters...)
	}
	for _, resource := range s.machines.all {
		ids = append(ids, lo.Without(resource.Clusters, roles...)...)
	}
	return sorted(lo.Uniq(ids))
}

func (s *snapshot) resources(scope cloud.Scope) []cloud.Resource {
	resources, _ := s.taggedFor(scope.Cluster)
	resources = slices.Concat(resources, s.loadBalancerResources(scope, resources), s.firewallResources(scope.Cluster))
	for id, tags := range s.account.tags {
		isFirewall := func(fw godo.Firewall) bool { return fw.ID == id }
		if slices.ContainsFunc(tags.all(), inScope(scope)) && !s.account.has(id) &&
			!slices.ContainsFunc(s.firewalls, isFirewall) {
			resources = append(resources, staleTagResources(tags, inScope(scope))...)
		}
	}
	slices.SortFunc(resources, func(x, y cloud.Resource) int {
		return cmp.Or(cloud.CompareKinds(x, y), cmp.Compare(x.ID, y.ID))
	})
	return resources
}

// outside reports whether a resource lies in another region than a known one.
func (b *backend) outside(region string) bool {
	own := b.region.known()
	return own != "" && region != own
}

func (s *snapshot) loadBalancerResources(scope cloud.Scope, tagged []cloud.Resource) []cloud.Resource {
	var resources []cloud.Resource
	droplets := sets.New[cloud.ResourceID]()
	for _, r := range tagged {
		if r.Kind == cloud.KindInstance {
			droplets.Insert(r.ID)
		}
	}
	for _, listed := range s.account.loadBalancers {
		lb := withOwner(listed, s.account.tags[listed.ID], scope.Cluster, scope.Service)
		resource := lb.resource()
		resource.Network = lb.VPCUUID
		switch {
		case s.outside(slugOf(lb.Region)):
		case lb.unowned() && s.machines != nil && installerOf(listed) == scope.Cluster:
			resource.Clusters = []cloud.ClusterID{scope.Cluster}
			resource.Note = "the installer made it for the API server"
			resources = append(resources, resource)
		case lb.unowned() && s.machines != nil:
			resource.Note = lb.hint(droplets)
			if resource.Note != "" {
				resources = append(resources, resource)
			}
		case slices.Contains(lb.owner.Clusters, scope.Cluster) &&
			(scope.Service == nil || lb.owner.Names(*scope.Service)):
			resource.Alive = s.machines.runs(lb.DropletIDs, nil)
			resources = append(resources, resource)
			resources = append(resources, tagResources(lb.resourceTags, lb.owner, resource.ID)...)
		}
	}
	return resources
}

// hint says why a load balancer without an owner may yet be the cluster's, if it may.
func (lb *loadBalancer) hint(clusterDroplets sets.Set[cloud.ResourceID]) string {
	check := lo.FromPtr(lb.HealthCheck)
	switch {
	case clusterDroplets.HasAny(dropletResourceIDs(lb.DropletIDs)...):
		return "it targets this cluster's droplets, but no name or claim proves whose it is"
	case lb.owner.LegacyName != "":
		return "DigitalOcean's own controller made it, for a cluster that its name does not tell"
	case check.Path == kubeProxyHealthPath && (check.Port == kubeProxyHealthPort || check.Port >= firstNodePort):
		return "it checks Kubernetes Nodes, but nothing tells of which cluster"
	}
	return ""
}

// tagResources lists the tags of a resource. They outlast it, and the claims outlast
// the releases, so that whatever is left can still be traced to its owner.
func tagResources(r resourceTags, owner cloud.OwnerTags, neededBy ...cloud.ResourceID) []cloud.Resource {
	var resources []cloud.Resource
	for _, tag := range r.all() {
		resource := cloud.Resource{
			Kind:      cloud.KindTag,
			ID:        cloud.ResourceID(tag.String()),
			OwnerTags: owner,
			NeededBy:  slices.Clone(neededBy),
		}
		if tag.isClaim() {
			for _, other := range slices.Concat(r.releases, r.records) {
				resource.NeededBy = append(resource.NeededBy, cloud.ResourceID(other.String()))
			}
		}
		resources = append(resources, resource)
	}
	return resources
}

// staleTagResources lists the tags of a resource that is gone. They protect nothing
// any more, so each is its writer's to delete.
func staleTagResources(r resourceTags, inScope func(ownerTag) bool) []cloud.Resource {
	keep := func(tag ownerTag, _ int) bool { return inScope(tag) }
	own := resourceTags{claims: lo.Filter(r.claims, keep), releases: r.releases, records: r.records}
	if len(own.claims) == 0 {
		own.releases = lo.Filter(r.releases, keep)
		own.records = lo.Filter(r.records, keep)
	}
	writer := own.all()[0]
	return tagResources(own, cloud.OwnerTags{
		Clusters: []cloud.ClusterID{writer.cluster.ID}, ClusterUID: writer.cluster.UID,
		CreatedBy: cloud.Mooring, Service: writer.service,
	})
}

// firewallResources does not make the firewall Common: it guards the Nodes even
// when there is no Service, so only cleanup removes it.
func (s *snapshot) firewallResources(cluster cloud.ClusterID) []cloud.Resource {
	var resources []cloud.Resource
	for _, fw := range s.firewalls {
		tags := s.account.tags[fw.ID]
		resource := cloud.Resource{
			Kind: cloud.KindFirewall, ID: cloud.ResourceID(fw.ID), Name: fw.Name,
			OwnerTags: firewallOwner(fw, tags), Created: parseTime(fw.Created),
			// With a generated ID and no load balancer, nothing else shows that a cluster is alive.
			Alive: s.machines.runs(fw.DropletIDs, fw.Tags),
			Note:  "droplets tagged " + strings.Join(fw.Tags, ", ") + " lose its protection when it is deleted",
		}
		if slices.Contains(resource.Clusters, cluster) {
			resources = append(resources, resource)
			resources = append(resources, tagResources(tags, resource.OwnerTags, resource.ID)...)
		} else if len(resource.Clusters) == 0 && fw.Name == s.settings.Firewall.Name {
			resource.Note = "it has the configured name, but no claim shows that it is this cluster's"
			resources = append(resources, resource)
		}
	}
	return resources
}
