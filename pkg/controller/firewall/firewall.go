// Package firewall keeps a cloud.Firewaller's one node firewall in step with all Services.
package firewall

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
)

// Of returns the backend's Firewaller if the settings ask for a firewall.
func Of(backend cloud.Backend) (cloud.Firewaller, bool) {
	firewaller, ok := backend.(cloud.Firewaller)
	return firewaller, ok && firewaller.ManagesFirewall()
}

// Plan plans the firewall for the Services that open ports on Nodes, and returns them.
func Plan(
	ctx context.Context, c *core.Core, firewaller cloud.Firewaller, maxAge time.Duration,
) (*cloud.Plan, []*corev1.Service, error) {
	services, err := c.Services.List(labels.Everything())
	if err != nil {
		return nil, nil, err
	}
	services = slices.DeleteFunc(services, func(service *corev1.Service) bool {
		return !opensPorts(service) || c.Settings.ServicesOnly && !c.LoadBalancers.Wants(service)
	})
	slices.SortFunc(services, func(a, b *corev1.Service) int { return cmp.Compare(a.UID, b.UID) })
	var specs []cloud.Spec
	for _, service := range services {
		spec := c.LoadBalancers.Read(service).Spec
		spec.MaxAge = maxAge
		// A Service that was refused its load balancer must not get its ports either.
		if spec.NodePortOnly || spec.OtherClass || len(spec.Published) > 0 {
			specs = append(specs, spec)
		}
	}
	plan, err := firewaller.PlanFirewall(ctx, c.Identity.Cluster, specs)
	return plan, services, err
}

func opensPorts(service *corev1.Service) bool {
	return service != nil && service.DeletionTimestamp == nil &&
		(service.Spec.Type == corev1.ServiceTypeNodePort || service.Spec.Type == corev1.ServiceTypeLoadBalancer)
}
