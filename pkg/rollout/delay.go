package rollout

import (
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// proxyLag is how long Kubernetes may take to tell every kube-proxy that a pod is stopping.
const proxyLag = 10 * time.Second

// shutdownDelay is how long the pool may still send requests to a pod that is told to stop.
func shutdownDelay(spec cloud.Spec, pool cloud.PoolInfo) time.Duration {
	// If a target was its zone's last, clients still come to that zone until DNS has moved them.
	removed := loadbalancer.Failover + max(pool.DeregistrationDelay, pool.UnhealthyDelay+pool.DNSDelay)
	switch {
	case spec.PodTargets:
		return removed
	case spec.HealthCheckNodePort == 0 && pool.KeepsConnections:
		// Any Node forwards to any pod. A Node that leaves is kept alive by its hold.
		return proxyLag
	case spec.HealthCheckNodePort == 0:
		// These deregister a Node within seconds, so its last pod can cover that too.
		return proxyLag + pool.DeregistrationDelay
	case pool.HealthCheck.Port == spec.HealthCheckNodePort:
		// The old Node must fail its checks, and the new one, which is registered, must pass them.
		// Only then can a zone that is left with no pod leave DNS.
		moved := max(pool.TimeToUnhealthy(), pool.TimeToHealthy()-pool.RegistrationDelay)
		// A Node that is deregistered as it is drained is no longer checked at all.
		return max(proxyLag+moved+pool.DNSDelay, removed)
	default:
		// A check on the node port passes while a pod is stopping, so Mooring deregisters the
		// Node. It does that only once another Node is healthy.
		return pool.TimeToHealthy() + removed
	}
}
