package digitalocean

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// relatedTo returns the load balancers that the Service could mean.
func (a account) relatedTo(spec cloud.Spec) []*loadBalancer {
	id := requestedID(spec)
	name := chosenName(spec)
	var related []*loadBalancer
	for _, listed := range a.loadBalancers {
		lb := withOwner(listed, a.tags[listed.ID], spec.Cluster.ID, &spec.Service)
		lb.assumeNetwork(spec)
		wasOwn := lb.ID == string(spec.Known)
		// A tenant chooses the host name, so something else must tie it to this load balancer.
		if lb.unowned() && (wasOwn || lb.ID == id && lb.Name == name && lb.forwardsOnlyTo(spec)) {
			lb.hostname = hostnameOf(spec)
		}
		named := lb.ID == id || name != "" && lb.Name == name
		if wasOwn || named || lb.belongsTo(spec) || lb.hadOwner(spec) || lb.publishedIn(spec) {
			related = append(related, lb)
		}
	}
	return related
}

// hadOwner reports whether the tags or the name tell that it was the Service's, and no
// other owner has it to itself.
func (lb *loadBalancer) hadOwner(spec cloud.Spec) bool {
	mentions := func(tag ownerTag) bool { return tag.belongsTo(spec.Cluster.ID, spec.Service.UID) }
	if len(lb.claims) > 0 {
		return slices.ContainsFunc(lb.claims, mentions)
	}
	return slices.ContainsFunc(lb.releases, mentions) || lb.Name == spec.Service.LegacyName()
}

func (lb *loadBalancer) candidate(spec cloud.Spec, region string) cloud.Candidate {
	return cloud.Candidate{
		Resource:       lb.resource(),
		Requested:      lb.requestedBy(spec),
		Conflicts:      lb.conflictsWith(spec),
		Origin:         origins[lb.origin()],
		NeedsOwnerTags: len(lb.claims) == 0 || len(lb.releases) > 0,
		Internal:       lb.Network == internal,
		Record:         lb.record(),
		Unusable:       lb.unusable(spec, region),
	}
}

func (lb *loadBalancer) requestedBy(spec cloud.Spec) bool {
	if id := requestedID(spec); id != "" {
		// Mooring itself writes the ID annotation, so that does not undo `mooring release`.
		return lb.ID == id && (spec.Adopt != "" || !lb.releasedBy(spec, releasedTag))
	}
	if lb.releasedBy(spec, disownedTag) {
		return true
	}
	return lb.onlyInStatus(spec) && (lb.Name == chosenName(spec) || lb.ID == string(spec.Known))
}

func (lb *loadBalancer) conflictsWith(spec cloud.Spec) bool {
	if lb.belongsTo(spec) {
		return false
	}
	mayServeByName := lb.Name == chosenName(spec) && len(spec.Published) > 0
	return lb.hadOwner(spec) || lb.onlyInStatus(spec) || mayServeByName
}

// onlyInStatus reports whether the Service's status points to it, with no ID or owner tag to go by.
func (lb *loadBalancer) onlyInStatus(spec cloud.Spec) bool {
	return requestedID(spec) == "" && lb.unowned() && lb.publishedIn(spec)
}

// releasedBy reports whether it is free, by that kind of release from the Service.
func (lb *loadBalancer) releasedBy(spec cloud.Spec, kind tagKind) bool {
	return lb.owner.Released && slices.ContainsFunc(lb.releases, func(tag ownerTag) bool {
		return tag.kind == kind && tag.belongsTo(spec.Cluster.ID, spec.Service.UID)
	})
}

func (lb *loadBalancer) unusable(spec cloud.Spec, region string) error {
	inVPC := func(target cloud.Target) bool { return sharesVPC(lb.VPCUUID, target.Instance) }
	switch {
	case lb.contested():
		return cloud.Refuse(cloud.NotOwner, "load balancer %q is left alone: %s", lb.Name, lb.describeContest())
	case lb.kind() != proxy && lb.kind() != passThrough:
		return cloud.Refuse(cloud.Unsupported, "load balancer %q is of type %s; Mooring manages only %s",
			lb.Name, lb.Type, loadBalancerTypes.Allowed)
	case slugOf(lb.Region) != region:
		return cloud.Refuse(cloud.Unsupported,
			"load balancer %q is in %s, and cannot reach Nodes in %s; name another, or none",
			lb.Name, slugOf(lb.Region), region)
	case lb.available() && len(spec.Targets) > 0 && !slices.ContainsFunc(spec.Targets, inVPC):
		return cloud.Refuse(cloud.Unsupported,
			"load balancer %q is in VPC %s, where none of the Nodes is; name another, or none",
			lb.Name, lb.VPCUUID)
	}
	return nil
}
