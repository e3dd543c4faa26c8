package reconcile

import "mooring.dev/mooring/cloud"

// isOtherControllers reports whether the load balancer is left to a cloud controller that runs
// beside Mooring. That one knows it by its name, and deletes it whatever its tags say.
func isOtherControllers(spec cloud.Spec, candidate cloud.Candidate) bool {
	return spec.ServicesOnly && candidate.CreatedBy != cloud.Mooring && cloud.IsLegacyName(candidate.Name)
}

// refuseOtherControllers refuses a Service that has or names such a load balancer.
func refuseOtherControllers(spec cloud.Spec, candidates []cloud.Candidate) error {
	other := find(candidates, func(c cloud.Candidate) bool {
		return isOtherControllers(spec, c) && (c.Requested || c.Names(spec.Service))
	})
	if other == nil {
		return nil
	}
	return cloud.Refuse(cloud.NotOwner,
		"load balancer %q is the other cloud controller's, and with servicesOnly Mooring leaves it alone; "+
			"ask for a new one from a new Service, or delete it if nothing uses it", other.Label())
}
