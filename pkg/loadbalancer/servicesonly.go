package loadbalancer

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/lbc"
)

// isLeftToDefault reports whether servicesOnly leaves the Service to the cluster's other cloud
// controller. That serves every Service without a class, but for those that an annotation gives to
// the AWS Load Balancer Controller.
func (p *Planner) isLeftToDefault(service *corev1.Service) bool {
	if !p.Settings.ServicesOnly || service.Spec.Type != corev1.ServiceTypeLoadBalancer ||
		service.Spec.LoadBalancerClass != nil {
		return false
	}
	replacer, canReplace := p.Backend.(cloud.Replacer)
	spec := cloud.Spec{Settings: cloud.Settings{Annotations: service.Annotations}}
	return !canReplace || !replacer.Replaces() || replacer.SelectedBy(spec) == ""
}

// LeftTo says to whom Mooring leaves a Service that it does not serve, and why. It returns "" if
// it knows of no other controller.
func (p *Planner) LeftTo(service *corev1.Service) string {
	if to := p.Handover.LeftTo(service); to != "" || !p.isLeftToDefault(service) {
		return to
	}
	return "the cluster's other cloud controller, because the config has servicesOnly and the Service has no " +
		"loadBalancerClass; Mooring's is " + Class
}

// DefaultClass is the one that the class webhook gives to a Service with these annotations. The class
// of a controller that Mooring replaces comes with that controller's defaults, so its Services stay
// internal. It is "" if an annotation asks for a controller that Mooring does not replace.
func (p *Planner) DefaultClass(annotations map[string]string) string {
	if p.Backend.Parse(cloud.Spec{Settings: cloud.Settings{Annotations: annotations}}).ManagedBy == cloud.Elsewhere {
		return ""
	}
	if replaced := p.Backend.Capabilities().Classes; len(replaced) > 0 {
		return replaced[0]
	}
	return Class
}

// CheckSwitch refuses servicesOnly while it would take Services away from Mooring. The other
// controller would not recognise all of their load balancers, and would make new ones.
func (p *Planner) CheckSwitch(services ...*corev1.Service) error {
	var names []string
	for _, service := range services {
		if p.isLeftToDefault(service) && servedAsOnlyController(service) {
			names = append(names, Identify(service).String())
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return cloud.Refuse(lbc.OtherController,
		"servicesOnly would abandon the load balancers of Services %s: Mooring serves them, and they have no "+
			"loadBalancerClass. Turn it off, and first move each to a Service of class %s, "+
			"as docs/reference/services-only.md describes", cloud.Summarize(names), Class)
}
