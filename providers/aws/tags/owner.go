package tags

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// The tags in which ownership is stored. Every later release must read them.
const (
	ClusterPrefix = "kubernetes.io/cluster/"
	LegacyCluster = "KubernetesCluster"
	ServiceName   = "kubernetes.io/service-name"

	MooringPrefix = "mooring.dev/"
	ClusterUID    = MooringPrefix + "cluster-uid"
	// GroupCluster has the cluster ID on a security group, in place of the cluster tag: see ForSecurityGroup.
	GroupCluster = MooringPrefix + "cluster"
	// Dialect, with the value OriginLBC, is on what was made with that controller's defaults for a Service that
	// does not itself ask for them.
	Dialect = MooringPrefix + "dialect"
	// Owner is "service:<uid>", "released:<namespace>" or "cluster". It is one tag, so that a release and an
	// adoption are each one write.
	Owner = MooringPrefix + "owner"
	// Origin is on what was taken over from cloud-provider-aws.
	Origin = MooringPrefix + "origin"
	// ExtraKeys holds digests of the additional tags' keys. It tells a tag that has left the annotation from one
	// that somebody else added.
	ExtraKeys = MooringPrefix + "extra-tags"
	// Defaults is on a load balancer that was made with the present defaults. One without it keeps the earlier
	// ones: client IPs preserved on an internal NLB, and no connection draining on a classic load balancer.
	Defaults = MooringPrefix + "defaults"
	// PodsOf is on a target group of addresses. Its value is the Service's port if they are pods', and else 0.
	PodsOf = MooringPrefix + "pods-of"
	// ManagesPrefix, with the name of a setting, is on an NLB whose Service has used that setting. From then on,
	// removing it from the Service removes it from the load balancer. Before, it may have been set by hand.
	ManagesPrefix = MooringPrefix + "manages/"
	// PodCIDRsPrefix, with a cluster ID, is on a route table. The cluster's routes lie within its value.
	PodCIDRsPrefix = MooringPrefix + "pod-cidrs/"
	// RoutedFor names the cluster that routes to an instance without a cluster tag. EC2 allows no slash in the keys
	// of an instance that shows its tags in metadata.
	RoutedFor = "mooring.dev:routed-for"
	// AdmitsPrefix, with a group's ID, is on a node security group. It names the cluster for which
	// cloud-provider-aws admitted that group, in a rule with no description.
	AdmitsPrefix = MooringPrefix + "admits/"
)

// Other tools' tags that `mooring cleanup` reads as ownership.
const (
	// ClusterAPIPrefix is followed by the cluster ID. Its values are those of ClusterPrefix.
	ClusterAPIPrefix = "sigs.k8s.io/cluster-api-provider-aws/cluster/"
	// CNICluster and CNIInstance are the VPC CNI's.
	CNICluster  = "cluster.k8s.amazonaws.com/name"
	CNIInstance = "node.k8s.amazonaws.com/instance_id"
)

// The values of the tags in which ownership is stored.
const (
	Owned                  = "owned"
	Shared                 = "shared"
	OriginCloudProviderAWS = "predecessor"
	OwnerService           = "service:"
	OwnerReleased          = "released:"
	CurrentDefaults        = "2"
	OwnerCluster           = "cluster"
)

// lbcPrefixes start the tags of the AWS Load Balancer Controller, whose resources can otherwise look just like
// those of cloud-provider-aws.
var lbcPrefixes = []string{"elbv2.k8s.aws/", "service.k8s.aws/", "ingress.k8s.aws/", "kubernetes.io/ingress-name"}

// ClusterKey is the key of a cluster's tag.
func ClusterKey(id cloud.ClusterID) string { return ClusterPrefix + string(id) }

// CheckClusterID refuses an ID that does not fit in the longest tag key that holds one.
func CheckClusterID(id cloud.ClusterID) error {
	if room := 128 - max(len(ClusterPrefix), len(PodCIDRsPrefix)); len(id) > room {
		return fmt.Errorf("the cluster ID has %d characters; an AWS tag has room for %d", len(id), room)
	}
	return id.Validate()
}

// Clusters returns the IDs in the cluster tags, sorted.
func (t Set) Clusters() []cloud.ClusterID {
	var ids []cloud.ClusterID
	for key, value := range t {
		if id, found := strings.CutPrefix(key, ClusterPrefix); found && id != "" {
			ids = append(ids, cloud.ClusterID(id))
		} else if holdsClusterID(key) && value != "" {
			ids = append(ids, cloud.ClusterID(value))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// holdsClusterID reports whether the tag's value, and not its key, is a cluster's ID.
func holdsClusterID(key string) bool { return key == LegacyCluster || key == GroupCluster }

// HasCluster reports whether the cluster's tag is there, with any value.
func (t Set) HasCluster(cluster cloud.ClusterID) bool { return slices.Contains(t.Clusters(), cluster) }

// OnlyCluster reports whether the cluster's is the one cluster tag.
func (t Set) OnlyCluster(cluster cloud.ClusterID) bool {
	return slices.Equal(t.Clusters(), []cloud.ClusterID{cluster})
}

// OwnedElsewhere returns the clusters that own something which the given cluster has no tag on. Anyone may use
// what others only share.
func (t Set) OwnedElsewhere(cluster cloud.ClusterID) []cloud.ClusterID {
	if t.HasCluster(cluster) {
		return nil
	}
	return lo.Filter(t.Clusters(), func(id cloud.ClusterID, _ int) bool { return t[ClusterKey(id)] != Shared })
}

// MadeByLBC reports whether a tag is the AWS Load Balancer Controller's.
func (t Set) MadeByLBC() bool { return slices.ContainsFunc(t.Keys(), isLBCKey) }

func isLBCKey(key string) bool {
	return slices.ContainsFunc(lbcPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// MadeByCloudProviderAWS reports whether the tags are those that it puts on a load balancer or a target group.
func (t Set) MadeByCloudProviderAWS() bool {
	return t[Owner] == "" && t[ServiceName] != "" && len(t.Clusters()) > 0 && !t.MadeByLBC()
}

// OwnerTags reads what the tags alone say. What cloud-provider-aws made shows only together with its name, so the
// callers add that.
func (t Set) OwnerTags(asking cloud.ClusterID) cloud.OwnerTags {
	owner := cloud.OwnerTags{Clusters: t.Clusters(), ClusterUID: cloud.UID(t[ClusterUID]), Generation: t.generation()}
	if value, found := t[ClusterKey(asking)]; found {
		owner.Shared = value != Owned
	}
	owner.Service.Namespace, owner.Service.Name, _ = strings.Cut(t[ServiceName], "/")
	if uid, found := strings.CutPrefix(t[Owner], OwnerService); found && uid != "" {
		owner.CreatedBy = cloud.Mooring
		owner.Service.UID = cloud.UID(uid)
	} else if namespace, found := strings.CutPrefix(t[Owner], OwnerReleased); found {
		owner.CreatedBy = cloud.Mooring
		owner.Released = true
		owner.Service = cloud.Service{Namespace: namespace}
	} else if t[Owner] == OwnerCluster {
		owner.CreatedBy = cloud.Mooring
		owner.Common = true
	}
	return owner
}

// ForCluster returns the owner tags of what all of a cluster's load balancers share.
func ForCluster(cluster cloud.Cluster, withLegacyTag bool) Set {
	set := Set{ClusterKey(cluster.ID): Owned, Owner: OwnerCluster}
	if cluster.UID != "" {
		set[ClusterUID] = string(cluster.UID)
	}
	if withLegacyTag {
		set[LegacyCluster] = string(cluster.ID)
	}
	return set
}

// ForService turns a cluster's owner tags into those of a Service's load balancer and its parts.
func (t Set) ForService(service cloud.Service) Set {
	return t.With(Set{Owner: OwnerService + string(service.UID), ServiceName: service.Namespace + "/" + service.Name})
}

// ForRelease also gives up "owned", so that an installer's teardown spares the resource.
func ForRelease(cluster cloud.ClusterID, namespace string) Set {
	return Set{ClusterKey(cluster): Shared, Owner: OwnerReleased + namespace}
}

// IsOwnerKey reports whether a tag helps to decide who owns a resource, for the controller or for `mooring cleanup`.
// No annotation or config may set one.
func IsOwnerKey(key string) bool {
	return isControllerKey(key) || strings.HasPrefix(key, ClusterAPIPrefix) ||
		key == CNICluster || key == CNIInstance || key == RoutedFor
}

// isControllerKey is true of the owner tags that Mooring or an older controller puts on a load balancer.
func isControllerKey(key string) bool {
	return key == LegacyCluster || key == ServiceName || isLBCKey(key) ||
		strings.HasPrefix(key, ClusterPrefix) || strings.HasPrefix(key, MooringPrefix)
}

// FormerClusters returns the keys of the cluster tags that a released resource must lose to be adopted.
func (t Set) FormerClusters(cluster cloud.ClusterID) []string {
	if !t.OwnerTags(cluster).Released {
		return nil
	}
	var former []string
	for _, key := range t.Keys() {
		inKey := strings.HasPrefix(key, ClusterPrefix) && key != ClusterKey(cluster)
		inValue := holdsClusterID(key) && t[key] != string(cluster)
		if inKey || inValue {
			former = append(former, key)
		}
	}
	return former
}

// WithExtras adds a Service's additional tags to its owner tags, and the record of their keys.
func (t Set) WithExtras(extra Set) Set {
	digests := lo.FilterMap(extra.Keys(), func(key string, _ int) (string, bool) {
		return keyDigest(key), !IsOwnerKey(key)
	})
	all := extra.With(t)
	if len(digests) > 0 {
		all[ExtraKeys] = strings.Join(digests, " ")
	}
	return all
}

// StaleExtras returns the keys of the additional tags that have left the annotation, or that may no longer be set.
func (t Set) StaleExtras(want Set) []string {
	recorded := strings.Fields(t[ExtraKeys])
	var stale []string
	for _, key := range t.Keys() {
		// Digests are short, so one could match an owner tag's by chance.
		wasAdded := key == ExtraKeys || !isControllerKey(key) && slices.Contains(recorded, keyDigest(key))
		if _, wanted := want[key]; wasAdded && !wanted {
			stale = append(stale, key)
		}
	}
	return stale
}

func keyDigest(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key)))[:5] }

// PodsOf returns the Service port whose pods a target group of addresses holds, or zero.
func (t Set) PodsOf() int32 {
	_, ofLBC, _ := strings.Cut(t[LBCResource], ":")
	port, _ := strconv.ParseUint(cmp.Or(t[PodsOf], ofLBC), 10, 16)
	return int32(port)
}
