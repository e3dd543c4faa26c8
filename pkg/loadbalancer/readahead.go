package loadbalancer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ReadAhead finds the load balancer of one Service, and so begins the listing that the first
// passes after a start share.
func (p *Planner) ReadAhead(ctx context.Context, service *corev1.Service) error {
	spec := p.Read(service).Spec
	spec.MaxAge = startupAge
	p.firstRead.CompareAndSwap(nil, new(time.Now()))
	_, err := p.Backend.Find(ctx, spec)
	return err
}
