package reconcile

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// authorize decides whether the Service may have a load balancer that is not yet its own.
// It returns the refusal, or nil.
func authorize(spec cloud.Spec, found cloud.Candidate, grants Grants) error {
	offered := found.Requested && slices.Contains(grants.Adoptable, found.ID)
	switch found.Ownership(spec.Cluster.ID) {
	case cloud.Ours:
		return cloud.Refuse(cloud.NotOwner,
			"load balancer %q belongs to Service %q; "+
				"release it there first, with mooring.dev/retain or `mooring release`", found.Label(), found.Service)
	case cloud.Shared, cloud.Foreign:
		return refuseOtherClusters(spec, found)
	case cloud.Released:
		if offered {
			return nil
		}
		return authorizeReleased(spec, found)
	case cloud.Unowned:
		if offered || found.Requested && servesOnly(spec, found, grants) {
			return nil
		}
	case cloud.Tagged:
		if offered {
			return nil
		}
	}
	if found.Unusable != nil {
		return found.Unusable
	}
	return cloud.Refuse(cloud.NotOwner,
		"nothing shows that load balancer %q is this Service's; "+
			"to take it over, list %q under `adoptable` in the config and set mooring.dev/adopt",
		found.Label(), found.ID)
}

// authorizeReleased lets a Service have what it asks for, if that was released from its namespace.
func authorizeReleased(spec cloud.Spec, found cloud.Candidate) error {
	if !found.Requested {
		return cloud.Refuse(cloud.NotOwner,
			"load balancer %q was released; to use it again, set mooring.dev/adopt: %q", found.Label(), found.ID)
	}
	if found.Service.Namespace != spec.Service.Namespace {
		return cloud.Refuse(cloud.NotOwner,
			"load balancer %q was not released from this namespace; "+
				"the cluster's owner can list %q under `adoptable` in the config", found.Label(), found.ID)
	}
	return nil
}

// refuseOtherClusters says why a load balancer that another cluster has, or shares, cannot be the Service's.
func refuseOtherClusters(spec cloud.Spec, found cloud.Candidate) error {
	if cloud.IsRefusal(found.Unusable) && cloud.Explain(found.Unusable).Reason == cloud.NotOwner {
		return found.Unusable
	}
	if others := found.OtherClusters(spec.Cluster.ID); len(others) > 0 {
		return cloud.Refuse(cloud.NotOwner,
			"load balancer %q belongs to cluster %q; choose another, or release it from that cluster first",
			found.Label(), cloud.Summarize(others))
	}
	return cloud.Refuse(cloud.NotOwner,
		"load balancer %q is tagged as shared, so Mooring never changes it; choose another", found.Label())
}

// servesOnly reports whether this Service, and no other, has the load balancer's
// address in its status. Tenants cannot write the status.
func servesOnly(spec cloud.Spec, found cloud.Candidate, grants Grants) bool {
	// An attached Service has the address of a load balancer that is someone else's.
	if !isPublished(spec, found) || spec.WasAttached || spec.Attaches {
		return false
	}
	return grants.PublishedElsewhere == nil || !slices.ContainsFunc(found.Addresses, grants.PublishedElsewhere)
}
