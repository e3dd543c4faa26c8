package digitalocean

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// tagIndex holds owner tags by the ID of the resource that they describe.
type tagIndex map[string]resourceTags

// resourceTags are the owner tags of one resource, sorted by name.
type resourceTags struct{ claims, releases, records []ownerTag }

func newTagIndex(tags []ownerTag) tagIndex {
	index := tagIndex{}
	for _, tag := range tags {
		own := index[tag.resource]
		switch {
		case tag.isClaim():
			own.claims = append(own.claims, tag)
		case tag.kind == recordTag:
			own.records = append(own.records, tag)
		default:
			own.releases = append(own.releases, tag)
		}
		index[tag.resource] = own
	}
	byName := func(x, y ownerTag) int { return strings.Compare(x.String(), y.String()) }
	for _, own := range index {
		slices.SortFunc(own.claims, byName)
		slices.SortFunc(own.releases, byName)
		slices.SortFunc(own.records, byName)
	}
	return index
}

func (index tagIndex) all() []ownerTag {
	return lo.FlatMap(lo.Values(index), func(tags resourceTags, _ int) []ownerTag { return tags.all() })
}

// claimsOf returns the claims of a Service, or with no Service those on firewalls.
func (index tagIndex) claimsOf(cluster cloud.ClusterID, service cloud.UID) []ownerTag {
	var claims []ownerTag
	for _, tags := range index {
		for _, claim := range tags.claims {
			if claim.belongsTo(cluster, service) {
				claims = append(claims, claim)
			}
		}
	}
	slices.SortFunc(claims, func(x, y ownerTag) int { return strings.Compare(x.resource, y.resource) })
	return claims
}

func resourcesOf(tags []ownerTag) []string {
	return lo.Map(tags, func(tag ownerTag, _ int) string { return tag.resource })
}

func (r resourceTags) all() []ownerTag { return slices.Concat(r.claims, r.releases, r.records) }

func (t ownerTag) belongsTo(cluster cloud.ClusterID, service cloud.UID) bool {
	return t.cluster.ID == cluster && t.service.UID == service
}

// onlyClaim returns the owner's claim, if the resource has no other tag.
func (r resourceTags) onlyClaim(cluster cloud.ClusterID, service cloud.UID) (ownerTag, bool) {
	claim := lo.FirstOrEmpty(r.claims)
	return claim, len(r.claims) == 1 && len(r.releases) == 0 && claim.belongsTo(cluster, service)
}

// contested reports whether two owners claim the resource.
func (r resourceTags) contested() bool {
	return slices.ContainsFunc(r.claims, func(claim ownerTag) bool {
		return !claim.belongsTo(r.claims[0].cluster.ID, r.claims[0].service.UID)
	})
}

func (r resourceTags) describeContest() string {
	names := lo.Map(r.claims, func(claim ownerTag, _ int) string { return claim.String() })
	return fmt.Sprintf("it has several claims (tags %s); delete all but its owner's", strings.Join(names, ", "))
}

// ownerTags reads the tags. A claim outranks a release, so that releasing and adopting
// each take effect in one write: the one that deletes or creates the claim.
func (r resourceTags) ownerTags() (cloud.OwnerTags, bool) {
	switch {
	case len(r.claims) > 0:
		clusters := lo.Uniq(lo.Map(r.claims, func(claim ownerTag, _ int) cloud.ClusterID { return claim.cluster.ID }))
		owner := cloud.OwnerTags{Clusters: sorted(clusters), CreatedBy: cloud.Mooring, Shared: r.contested()}
		if !owner.Shared {
			owner.ClusterUID = r.claims[0].cluster.UID
			owner.Service = r.claims[0].service
		}
		return owner, true
	case len(r.releases) > 0:
		from := r.releases[0]
		return cloud.OwnerTags{
			Clusters:   []cloud.ClusterID{from.cluster.ID},
			ClusterUID: from.cluster.UID,
			CreatedBy:  cloud.Mooring,
			Service:    cloud.Service{Namespace: from.service.Namespace},
			Released:   true,
		}, true
	}
	return cloud.OwnerTags{}, false
}

func (n initialName) ownerTags() cloud.OwnerTags {
	return cloud.OwnerTags{
		Clusters:   []cloud.ClusterID{n.cluster.ID},
		ClusterUID: n.cluster.UID,
		CreatedBy:  cloud.Mooring,
		Service:    cloud.Service{UID: n.service},
	}
}

// loadBalancer is a load balancer, and what its tags or name say of its owner.
type loadBalancer struct {
	godo.LoadBalancer
	resourceTags
	owner cloud.OwnerTags
	// hostname is the Service's, if the load balancer is shown to be behind it.
	hostname string
}

// withOwner goes by the tags, and by the name only where there are none. The service,
// which may be nil, is the one on whose behalf the cluster asks.
func withOwner(lb godo.LoadBalancer, tags resourceTags, cluster cloud.ClusterID, service *cloud.Service) *loadBalancer {
	found := &loadBalancer{LoadBalancer: lb, resourceTags: tags}
	found.Network = networkOf(lb)
	if owner, ok := tags.ownerTags(); ok {
		found.owner = owner
	} else if name, ok := parseInitialName(lb.Name); ok && name.service != "" {
		found.owner = name.ownerTags()
	} else if cloud.IsLegacyName(lb.Name) {
		found.owner.LegacyName = lb.Name
		if service != nil && service.LegacyName() == lb.Name {
			found.owner.Clusters = []cloud.ClusterID{cluster}
			found.owner.CreatedBy = cloud.OlderController
		}
	}
	if name, ok := parseInitialName(lb.Name); ok {
		found.owner.Generation = name.generation
	}
	return found
}

func (lb *loadBalancer) belongsTo(spec cloud.Spec) bool {
	return lb.owner.Ownership(spec.Cluster.ID) == cloud.Ours && lb.owner.Names(spec.Service)
}

// unowned reports whether no tag or name gives it an owner, now or in the past.
func (lb *loadBalancer) unowned() bool { return len(lb.owner.Clusters) == 0 }

// available reports whether the load balancer has no owner now.
func (lb *loadBalancer) available() bool { return lb.owner.Released || lb.unowned() }

// origin is what its claim says, or would say if it were claimed now.
func (lb *loadBalancer) origin() origin {
	switch {
	case len(lb.claims) > 0:
		return lb.claims[0].origin
	case len(lb.releases) > 0 && lb.releases[0].origin != taken:
		return adopted
	case len(lb.releases) == 0 && lb.owner.CreatedBy == cloud.Mooring:
		return made
	}
	return taken
}

func (lb *loadBalancer) addresses() []string {
	return lo.Compact([]string{lb.IP, lb.IPv6, lb.hostname})
}

func (lb *loadBalancer) publishedIn(spec cloud.Spec) bool {
	return lo.Some(lb.addresses(), spec.Published)
}

// serves reports whether the Service's status tells of this load balancer. A host name
// there may be one that the annotation no longer has.
func (lb *loadBalancer) serves(spec cloud.Spec) bool {
	isHostname := func(address string) bool {
		_, err := netip.ParseAddr(address)
		return err != nil
	}
	if lb.publishedIn(spec) || slices.Contains(spec.Published, hostnameOf(spec)) {
		return true
	}
	return lb.belongsTo(spec) && slices.ContainsFunc(spec.Published, isHostname)
}

// forwardsOnlyTo reports whether all its traffic ends at the Service. Tenants choose
// host names, but the API server gives each node port of a cluster to one Service.
func (lb *loadBalancer) forwardsOnlyTo(spec cloud.Spec) bool {
	if lb.kind() != proxy || len(lb.ForwardingRules) == 0 || len(lb.DropletIDs) == 0 {
		return false
	}
	for _, rule := range lb.ForwardingRules {
		isTarget := func(port cloud.Port) bool { return int(port.NodePort) == rule.TargetPort }
		if !slices.ContainsFunc(spec.Ports, isTarget) {
			return false
		}
	}
	return lo.Every(dropletsOf(spec.Targets), lb.DropletIDs)
}

func (lb *loadBalancer) resource() cloud.Resource {
	resource := cloud.Resource{
		Kind:      cloud.KindLoadBalancer,
		ID:        cloud.ResourceID(lb.ID),
		Name:      lb.Name,
		OwnerTags: lb.owner,
		Created:   parseTime(lb.Created),
		Addresses: lb.addresses(),
		Type:      string(lb.kind()),
		Region:    slugOf(lb.Region),
		Exposure:  cloud.ExposedPublic,
	}
	if lb.Network == internal {
		resource.Exposure = cloud.ExposedInternal
	}
	if lb.contested() {
		resource.Note = lb.describeContest()
	}
	return resource
}

// parseTime returns zero for a time that the API did not give.
func parseTime(text string) time.Time {
	parsed, _ := time.Parse(time.RFC3339, text)
	return parsed
}
