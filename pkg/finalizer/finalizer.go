// Package finalizer names the finalizers that keep a Service until its load balancer is gone.
package finalizer

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

const (
	// Standard is every cloud controller's. The framework's Service controller removes it from
	// any Service that is being deleted, whatever its class.
	Standard = servicehelpers.LoadBalancerCleanupFinalizer
	// Own takes its place with servicesOnly, where such a controller runs beside Mooring.
	Own = "mooring.dev/load-balancer-cleanup"
)

// Has reports whether the Service has the finalizer.
func Has(service *corev1.Service, name string) bool { return slices.Contains(service.Finalizers, name) }

// HasEither reports whether the Service has Standard or Own, and so may have a load balancer.
func HasEither(service *corev1.Service) bool { return Has(service, Standard) || Has(service, Own) }
