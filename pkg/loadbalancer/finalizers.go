package loadbalancer

import (
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/report"
)

// Finalizer is the one that Mooring puts on its Services.
func (p *Planner) Finalizer() string {
	if p.Settings.ServicesOnly {
		return finalizer.Own
	}
	return finalizer.Standard
}

// HeldFinalizers returns those of the Service's finalizers that Mooring may remove. After
// servicesOnly has been switched, one of them is not the Finalizer.
func (p *Planner) HeldFinalizers(service *corev1.Service) []string {
	var held []string
	if finalizer.Has(service, finalizer.Own) {
		held = append(held, finalizer.Own)
	}
	mayHoldStandard := !p.Settings.ServicesOnly || servedAsOnlyController(service) && !p.isLeftToDefault(service)
	if mayHoldStandard && finalizer.Has(service, finalizer.Standard) {
		held = append(held, finalizer.Standard)
	}
	return held
}

// NeedsCleanup reports whether the Service has Mooring's finalizer, and may have a load
// balancer that it no longer wants.
func (p *Planner) NeedsCleanup(service *corev1.Service) bool {
	if len(p.HeldFinalizers(service)) == 0 {
		return false
	}
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return true
	}
	// The controllers of other classes use the standard finalizer too, apart from the AWS Load Balancer Controller.
	isMoorings := !p.HasOtherClass(service) || hasCondition(service) || finalizer.Has(service, finalizer.Own) ||
		p.Handover.Selects(service)
	return service.DeletionTimestamp != nil && isMoorings
}

// hasCondition reports whether the Service has a condition that only Mooring writes.
func hasCondition(service *corev1.Service) bool {
	return report.Condition(service, report.SettingsApplied) != nil
}

// servedAsOnlyController reports whether Mooring last served the Service without servicesOnly.
func servedAsOnlyController(service *corev1.Service) bool {
	return hasCondition(service) && finalizer.Has(service, finalizer.Standard) && !finalizer.Has(service, finalizer.Own)
}
