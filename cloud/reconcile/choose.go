package reconcile

import (
	"cmp"
	"slices"

	"mooring.dev/mooring/cloud"
)

// Grants are what only Kubernetes and the config know about an adoption.
type Grants struct {
	// Adoptable are the load balancers that the cluster's owner has offered.
	Adoptable []cloud.ResourceID
	// PublishedElsewhere reports whether another Service has the address in its status.
	// If it is nil, none has.
	PublishedElsewhere func(address string) bool
}

// Choice is the load balancer that a Service may act on.
type Choice struct {
	// Existing is nil if the Service has none. It is set beside a Refusal if the
	// Service has one of its own, whose targets must still be updated.
	Existing *cloud.Candidate
	// Adopting lasts until the Service has the load balancer's address. Until then it
	// may have its last owner's settings, so it gets no targets.
	Adopting bool
	// Gone means that no load balancer is behind the Service's published addresses.
	Gone     bool
	Refusal  error
	Warnings []cloud.Warning
}

// Choose decides which candidate is the Service's. Tenants write annotations, so
// naming a load balancer is a request and proves nothing.
func Choose(spec cloud.Spec, candidates []cloud.Candidate, grants Grants) Choice {
	choice := pick(spec, candidates, grants)
	existing := choice.Existing
	if existing == nil {
		choice.Gone = !slices.ContainsFunc(candidates, func(c cloud.Candidate) bool {
			return c.Conflicts || isPublished(spec, c)
		})
		return choice
	}
	if existing.Unusable != nil {
		return Choice{Refusal: existing.Unusable}
	}
	for _, other := range candidates {
		// One of another generation is part of a replacement.
		if other.ID != existing.ID && other.Generation == existing.Generation && isOwn(spec, other) {
			choice.Warnings = append(choice.Warnings, cloud.Warnf(cloud.IgnoredSetting,
				"load balancer %s (%s) is also this Service's but is not in use; "+
					"delete it, or it goes with the Service", other.Label(), other.ID))
		}
	}
	choice.Adopting = isAdopting(spec, *existing)
	return choice
}

// isAdopting reports whether the load balancer comes from another owner, and the Service has yet to get its address.
func isAdopting(spec cloud.Spec, existing cloud.Candidate) bool {
	own := isOwn(spec, existing)
	// The address of the Service's own load balancer may be a host name that says nothing about it.
	if isPublished(spec, existing) || own && len(spec.Published) > 0 {
		return false
	}
	if !own || existing.Origin == cloud.Adopted {
		return true
	}
	return existing.Requested && (spec.Adopt != "" || existing.Origin == cloud.TakenOver)
}

// pick chooses between the Service's own load balancer, one that it names, and a new one.
func pick(spec cloud.Spec, candidates []cloud.Candidate, grants Grants) Choice {
	own := bestOwn(spec, candidates)
	if refusal := refuseOtherControllers(spec, candidates); refusal != nil {
		return Choice{Existing: own, Refusal: refusal}
	}
	requested := find(candidates, func(c cloud.Candidate) bool { return c.Requested && !isOwn(spec, c) })
	if requested != nil {
		return pickRequested(spec, own, requested, grants)
	}
	namesNothing := spec.Adopt != "" && find(candidates, func(c cloud.Candidate) bool { return c.Requested }) == nil
	switch {
	case namesNothing && own == nil:
		return Choice{Refusal: cloud.Refuse(cloud.InvalidSetting,
			"mooring.dev/adopt names %.200q, and there is no such load balancer; "+
				"correct it, or remove it to get a new one", spec.Adopt)}
	case namesNothing:
		warning := cloud.Warnf(cloud.IgnoredSetting,
			"mooring.dev/adopt names %.200q, which does not exist; the Service keeps load balancer %s",
			spec.Adopt, own.ID)
		return Choice{Existing: own, Warnings: []cloud.Warning{warning}}
	case own != nil:
		return Choice{Existing: own}
	}

	// A new load balancer would also take the place of one that was released while it served,
	// whether or not another Service has adopted that since.
	blocker := find(candidates, func(c cloud.Candidate) bool {
		return c.Conflicts || (c.Released || c.CreatedBy == cloud.Mooring) && isPublished(spec, c)
	})
	if blocker != nil {
		return Choice{Refusal: authorize(spec, *blocker, grants)}
	}
	return Choice{}
}

// pickRequested answers a Service that names a load balancer which is not its own. own may be nil.
func pickRequested(spec cloud.Spec, own, requested *cloud.Candidate, grants Grants) Choice {
	// One that is the Service's by its name alone gives way: an older controller may have left it behind.
	keepsOwn := own != nil && (own.CreatedBy == cloud.Mooring || isPublished(spec, *own))
	if !keepsOwn {
		if refusal := authorize(spec, *requested, grants); refusal != nil {
			return Choice{Existing: own, Refusal: refusal}
		}
		return Choice{Existing: requested}
	}
	switch requested.Ownership(spec.Cluster.ID) {
	case cloud.Ours, cloud.Foreign, cloud.Shared:
		return Choice{Existing: own, Refusal: authorize(spec, *requested, grants)}
	default:
		warning := cloud.Warnf(cloud.NeedsReplacement,
			"the Service asks for load balancer %s but already has %s, and a switch would change its address; "+
				"ask from a new Service", requested.ID, own.ID)
		return Choice{Existing: own, Warnings: []cloud.Warning{warning}}
	}
}

// bestOwn returns the Service's own load balancer with the best claim, and of equals the oldest. It may return nil.
func bestOwn(spec cloud.Spec, candidates []cloud.Candidate) *cloud.Candidate {
	own := slices.DeleteFunc(slices.Clone(candidates), func(c cloud.Candidate) bool { return !isOwn(spec, c) })
	if len(own) == 0 {
		return nil
	}
	best := slices.MinFunc(own, func(a, b cloud.Candidate) int {
		return cmp.Or(
			cmp.Compare(claimOf(spec, a), claimOf(spec, b)),
			a.Created.Compare(b.Created),
			cmp.Compare(a.ID, b.ID),
		)
	})
	return &best
}

// claim is a reason to prefer one of a Service's own load balancers. The lowest is the best.
type claim int

const (
	inStatus claim = iota
	namedByService
	fullyTagged
	createdByMooring
	nameOnly
)

func claimOf(spec cloud.Spec, candidate cloud.Candidate) claim {
	switch {
	case isPublished(spec, candidate):
		return inStatus
	case candidate.Requested:
		return namedByService
	case !candidate.NeedsOwnerTags:
		return fullyTagged
	case candidate.CreatedBy == cloud.Mooring:
		return createdByMooring
	}
	return nameOnly
}

func find(candidates []cloud.Candidate, matches func(cloud.Candidate) bool) *cloud.Candidate {
	if i := slices.IndexFunc(candidates, matches); i >= 0 {
		return &candidates[i]
	}
	return nil
}

func isOwn(spec cloud.Spec, candidate cloud.Candidate) bool {
	return candidate.Ownership(spec.Cluster.ID) == cloud.Ours && candidate.Names(spec.Service) &&
		!isOtherControllers(spec, candidate)
}

func isPublished(spec cloud.Spec, candidate cloud.Candidate) bool {
	return slices.ContainsFunc(candidate.Addresses, func(address string) bool {
		return slices.Contains(spec.Published, address)
	})
}
