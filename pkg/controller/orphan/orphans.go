// Package orphan finds the cluster's cloud resources whose Service is gone.
package orphan

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/nodes"
)

// everyone owns what load balancers share.
const everyone = "*"

// Scope is what must be listed to find orphans.
func Scope(cluster cloud.ClusterID) cloud.Scope {
	return cloud.Scope{Cluster: cluster, ControllerMade: true}
}

// Finding is the part of a listing that no Service owns, and what may be done with it.
type Finding struct {
	Resources []cloud.Resource
	// Rule deletes the orphans among Resources, and nothing else in any listing.
	Rule cleanup.Rule
}

// Find judges a listing. It must have been made before the Core's Services were
// read: a Service exists before its resources do, so none can then be missed.
func Find(ctx context.Context, c *core.Core, listing []cloud.Resource, minAge time.Duration) (Finding, error) {
	services, err := c.Services.List(labels.Everything())
	if err != nil {
		return Finding{}, err
	}
	living := sets.New[string]()
	for _, service := range services {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer || finalizer.HasEither(service) {
			id := loadbalancer.Identify(service)
			living.Insert(id.LegacyName(), id.String(), everyone)
		}
	}

	var finding Finding
	// One reason to spare a resource spares all that had the same owner.
	spared := map[string]string{}
	owners := map[cloud.ResourceID]string{}
	for _, resource := range listing {
		owner := ownerOf(resource)
		if resource.Ownership(c.Identity.Cluster.ID) != cloud.Ours || owner == "" || living.Has(owner) {
			continue
		}
		if c.Settings.ServicesOnly && resource.CreatedBy != cloud.Mooring {
			continue
		}
		finding.Resources = append(finding.Resources, resource)
		owners[resource.ID] = owner
		if spared[owner] != "" {
			continue
		}
		spared[owner], err = reasonToSpare(ctx, c, resource, services, minAge)
		if err != nil {
			return Finding{}, err
		}
	}
	found := cleanup.ForCluster(c.Identity.Cluster.ID).Only(func(r cloud.Resource) bool {
		return owners[r.ID] != "" && owners[r.ID] == ownerOf(r)
	}, "no orphan")

	replaced, err := findReplaced(ctx, c, services)
	if err != nil {
		return Finding{}, err
	}
	finding.Resources = append(finding.Resources, replaced...)
	finding.Rule = func(r cloud.Resource) string {
		if slices.ContainsFunc(replaced, func(other cloud.Resource) bool { return other.ID == r.ID }) {
			return fmt.Sprintf("the AWS Load Balancer Controller made it for Service %s, which is gone; its tags "+
				"could also be those of another cluster with the same name, so check it and delete it by hand",
				r.Service)
		}
		return cmp.Or(found(r), spared[owners[r.ID]])
	}
	return finding, nil
}

// findReplaced returns the load balancers that a controller which Mooring can replace made for
// Services that are gone. That controller serves Services of any type.
func findReplaced(ctx context.Context, c *core.Core, services []*corev1.Service) ([]cloud.Resource, error) {
	replacer, canReplace := c.Backend.(cloud.Replacer)
	if !canReplace || c.Settings.ServicesOnly && !replacer.Replaces() {
		return nil, nil
	}
	all, err := replacer.ListReplaced(ctx, c.Identity.Cluster.ID)
	return slices.DeleteFunc(all, func(resource cloud.Resource) bool {
		return slices.ContainsFunc(services, func(service *corev1.Service) bool {
			return service.Namespace == resource.Service.Namespace && service.Name == resource.Service.Name
		})
	}), err
}

// ownerOf names a resource's Service as exactly as its tags allow, or returns "".
func ownerOf(resource cloud.Resource) string {
	switch {
	case resource.Common:
		return everyone
	case resource.Service.UID != "":
		return resource.Service.LegacyName()
	}
	return cmp.Or(resource.LegacyName, resource.Service.String())
}

func reasonToSpare(
	ctx context.Context, c *core.Core, resource cloud.Resource, services []*corev1.Service, minAge time.Duration,
) (string, error) {
	if resource.ClusterUID != "" && resource.ClusterUID != c.Identity.Cluster.UID {
		return "made by another cluster that has the same ID", nil
	}
	if time.Since(resource.Created) < minAge {
		return fmt.Sprintf("less than %s old; --min-age changes that", minAge), nil
	}
	for _, service := range services {
		if mentions(service, resource) {
			return fmt.Sprintf("Service %s still names it", loadbalancer.Identify(service)), nil
		}
	}
	if resource.IsOfAttachment() {
		return reasonToSpareAttachment(ctx, c, resource, services)
	}
	if resource.ClusterUID != "" || resource.Kind != cloud.KindLoadBalancer {
		return "", nil
	}
	// Without the cluster's UID, only its targets can tell a twin cluster's apart.
	targets, err := reconcile.ListTargets(ctx, c.Backend, c.Identity.Cluster, resource, time.Minute)
	if cloud.KindOf(err) == cloud.NotFound {
		return "its targets could not be read", nil
	} else if err != nil || len(targets) == 0 {
		return "", err
	}
	ours, err := c.Resolver.NodeInstances(ctx)
	isOurs := func(target cloud.RegisteredTarget) bool {
		address, _ := netip.ParseAddr(target.ID)
		return slices.ContainsFunc(ours, func(node nodes.NodeInstance) bool {
			return node.Instance != nil && (string(node.Instance.ID) == target.ID || node.Instance.HasAddress(address))
		})
	}
	if !slices.ContainsFunc(targets, isOurs) {
		return "none of its targets is a Node here, so it may serve another cluster that has the same ID", err
	}
	return "", err
}

func mentions(service *corev1.Service, resource cloud.Resource) bool {
	words := loadbalancer.Published(service)
	for _, value := range service.Annotations {
		for word := range strings.SplitSeq(value, ",") {
			words = append(words, strings.TrimSpace(word))
		}
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return word != "" && (word == string(resource.ID) || word == resource.Name ||
			slices.Contains(resource.Addresses, word))
	})
}
