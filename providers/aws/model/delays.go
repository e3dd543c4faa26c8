package model

import (
	"time"

	"mooring.dev/mooring/cloud"
)

// How long AWS takes to start checking a new target, and to stop sending new connections to one that is removed or
// unhealthy. It promises no bounds. The NLB's are what users have measured, and what AWS Support has told them.
const (
	NLBRegistrationDelay   = 90 * time.Second
	NLBDeregistrationDelay = 3 * time.Minute
	NLBUnhealthyDelay      = 40 * time.Second
	ClassicDelay           = 10 * time.Second
	// dnsDelay is the time to live of a load balancer's DNS records.
	dnsDelay = time.Minute
)

// Timing returns a PoolInfo that holds only the delays of this kind of load balancer in this cluster.
func Timing(kind Kind, delays cloud.Delays) cloud.PoolInfo {
	if kind == Classic {
		return delays.Apply(cloud.PoolInfo{
			RegistrationDelay:   ClassicDelay,
			DeregistrationDelay: ClassicDelay,
			DNSDelay:            dnsDelay,
		})
	}
	return delays.Apply(cloud.PoolInfo{
		RegistrationDelay:   NLBRegistrationDelay,
		DeregistrationDelay: NLBDeregistrationDelay,
		UnhealthyDelay:      NLBUnhealthyDelay,
		KeepsConnections:    true,
		DNSDelay:            dnsDelay,
	})
}
