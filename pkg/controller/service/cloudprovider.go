package service

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/utils/keymutex"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// lockCount is how many locks the Services share in a LoadBalancer.
const lockCount = 256

// LoadBalancer implements cloudprovider.LoadBalancer, for the framework's own Service
// controller. It runs the same passes as a Controller, and leaves the finalizer, the status
// and the retries to its caller.
type LoadBalancer struct {
	reconciler *loadbalancer.Reconciler
	locks      keymutex.KeyMutex

	mu       sync.Mutex
	memories map[types.UID]loadbalancer.Memory
}

var _ cloudprovider.LoadBalancer = (*LoadBalancer)(nil)

// NewLoadBalancer makes a LoadBalancer.
func NewLoadBalancer(reconciler *loadbalancer.Reconciler) *LoadBalancer {
	return &LoadBalancer{
		reconciler: reconciler,
		locks:      keymutex.NewHashed(lockCount),
		memories:   map[types.UID]loadbalancer.Memory{},
	}
}

// run runs one pass. The framework may sync a Service and update its Nodes at the same time.
func (l *LoadBalancer) run(
	ctx context.Context, work reconcileFunc, service *corev1.Service, nodes []*corev1.Node,
) loadbalancer.Result {
	l.locks.LockKey(string(service.UID))
	defer func() { _ = l.locks.UnlockKey(string(service.UID)) }()

	l.mu.Lock()
	memory := l.memories[service.UID]
	l.mu.Unlock()
	result := work(ctx, memory, service, nodes)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.memories[service.UID] = result.Memory
	return result
}

// sync does not wait for a condition, because the framework stores none.
func (l *LoadBalancer) sync(ctx context.Context, service *corev1.Service, nodes []*corev1.Node) loadbalancer.Result {
	r := l.run(ctx, l.reconciler.Sync, service, nodes)
	if r.AwaitsStatus {
		return l.run(ctx, l.reconciler.Sync, r.Memory.Status.AppliedTo(service), nodes)
	}
	return r
}

// EnsureLoadBalancer brings the load balancer up to date. While the cloud is busy, or is still
// at work and the Service has no address to show, the error is a *api.RetryError.
func (l *LoadBalancer) EnsureLoadBalancer(
	ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node,
) (*corev1.LoadBalancerStatus, error) {
	r := l.sync(ctx, service, nodes)
	status := &r.Memory.Status.AppliedTo(service).Status.LoadBalancer
	switch {
	case r.Memory.Status.ManagedBy == cloud.Elsewhere:
		return status, cloudprovider.ImplementedElsewhere
	case cloud.IsWait(r.Err), r.Err == nil && r.Pending > 0 && len(status.Ingress) == 0:
		return status, cloudapi.NewRetryError("the cloud is still at work", max(r.Pending, time.Second))
	}
	return status, r.Err
}

// UpdateLoadBalancer updates the targets. If the Service selects the same ones as before, it
// makes no call.
func (l *LoadBalancer) UpdateLoadBalancer(
	ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node,
) error {
	r := l.run(ctx, l.reconciler.UpdateTargets, service, nodes)
	if r.NeedsSync != "" {
		r = l.sync(ctx, service, nodes)
	}
	return r.Err
}

// EnsureLoadBalancerDeleted deletes, or releases, all that the cloud's tags give to the
// Service, and then what no other Service needs. It returns nil only when nothing is left.
func (l *LoadBalancer) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	if err := l.run(ctx, l.reconciler.Delete, service, nil).Err; err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.memories, service.UID)
	return nil
}

// GetLoadBalancer reports whether any resource may remain. While the Service has its
// finalizer, only a deletion that runs to its end can say that none does.
func (l *LoadBalancer) GetLoadBalancer(
	ctx context.Context, _ string, service *corev1.Service,
) (*corev1.LoadBalancerStatus, bool, error) {
	if hasFinalizer(service) {
		return &service.Status.LoadBalancer, true, nil
	}
	owned, err := l.reconciler.Owned(ctx, service)
	return &service.Status.LoadBalancer, len(owned) > 0, err
}

// GetLoadBalancerName is for messages only: load balancers are found by their tags.
func (*LoadBalancer) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return loadbalancer.Identify(service).String()
}
