package loadbalancer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

// Inspect reads the surroundings of the Service's load balancer, from shared reads up to maxAge
// old. The result is empty if the Service has none of its own, or the cloud cannot tell.
func (p *Planner) Inspect(
	ctx context.Context, service *corev1.Service, nodes []*corev1.Node, maxAge time.Duration,
) (cloud.Inspection, error) {
	request := p.Read(service)
	request.Spec.MaxAge = maxAge
	if _, err := p.selectFrom(ctx, service, &request, nodes, &reconcile.Targets{}); err != nil {
		return cloud.Inspection{}, err
	}
	spec := request.Spec
	found, err := p.Backend.Find(ctx, spec)
	if err != nil {
		return cloud.Inspection{}, err
	}
	inspector, ok := found.(cloud.Inspector)
	existing := reconcile.Choose(spec, found.Candidates(), p.grants(spec)).Existing
	if !ok || existing == nil {
		return cloud.Inspection{}, nil
	}
	return inspector.Inspect(ctx, spec, *existing)
}
