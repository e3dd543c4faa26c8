package loadbalancer

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
)

// MayHaveChangedClass reports whether a Service of another controller's class bears signs that
// Mooring once served it. A class can be changed by way of type ClusterIP, and if no
// controller runs at that moment, Mooring never sees the type change.
func (p *Planner) MayHaveChangedClass(service *corev1.Service) bool {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || !p.HasOtherClass(service) {
		return false
	}
	return len(p.HeldFinalizers(service)) > 0 || hasCondition(service) && !p.isLeftToDefault(service)
}

// ChangedClass reports whether such a Service left a load balancer or other traces of
// Mooring behind, which are now to be deleted. It fails with Pending if it cannot tell yet.
func (p *Planner) ChangedClass(ctx context.Context, service *corev1.Service) (bool, error) {
	owned, err := p.Owned(ctx, service)
	if err != nil {
		return false, err
	}
	// Mooring serves the AWS Load Balancer Controller's class while the config says so. That
	// controller may now be using what Mooring made, so more proof is needed.
	mayBeHandedBack := p.Handover.Selects(service)

	if !slices.ContainsFunc(owned, isLoadBalancer) {
		// Other controllers use the same finalizer, but only Mooring writes this condition.
		wasServed := len(owned) > 0 || hasCondition(service)
		return wasServed && !mayBeHandedBack, nil
	}
	published := Published(service)
	if len(published) == 0 && mayBeHandedBack {
		return false, cloud.Errorf(cloud.Pending, "the Service's new controller has published no address yet")
	}
	// A change of type clears the status. So if the address is still there, it is in use.
	for _, resource := range owned {
		for _, address := range resource.Addresses {
			if slices.Contains(published, strings.ToLower(address)) {
				return false, nil
			}
		}
	}
	return true, nil
}
