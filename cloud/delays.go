package cloud

import (
	"cmp"
	"time"
)

// Delays is the config's `delays`: what the cluster's operator knows of the cloud's timing.
// The zero value leaves each provider its own figures.
type Delays struct {
	// Each one that is not nil replaces the PoolInfo's delay of that name.
	Registration, Deregistration, Unhealthy, DNS *time.Duration
	// Scale multiplies every wait for a load balancer. Zero means 1.
	Scale float64
}

// Apply returns the pool with the cluster's delays. A provider calls it once on each PoolInfo that it hands out.
func (d Delays) Apply(pool PoolInfo) PoolInfo {
	pool.TimeScale = d.Scale
	choose := func(configured *time.Duration, own time.Duration) time.Duration {
		if configured != nil {
			return pool.Scaled(*configured)
		}
		return pool.Scaled(own)
	}
	pool.RegistrationDelay = choose(d.Registration, pool.RegistrationDelay)
	pool.DeregistrationDelay = choose(d.Deregistration, pool.DeregistrationDelay)
	pool.UnhealthyDelay = choose(d.Unhealthy, pool.UnhealthyDelay)
	// Where no address ever leaves DNS, it does not matter how long clients keep one.
	if pool.DNSDelay > 0 {
		pool.DNSDelay = choose(d.DNS, pool.DNSDelay)
	}
	return pool
}

// Scaled returns a wait for the cloud at the cluster's scale. A wait for Kubernetes or for a client is never scaled.
func (d Delays) Scaled(wait time.Duration) time.Duration {
	return time.Duration(float64(wait) * cmp.Or(d.Scale, 1))
}

// Scaled is Delays.Scaled. The pool's own delays are scaled already; its HealthCheck's times are not.
func (p PoolInfo) Scaled(wait time.Duration) time.Duration {
	return Delays{Scale: p.TimeScale}.Scaled(wait)
}
