package teardown

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	awssim "mooring.dev/mooring/providers/aws/sim"
)

// ELB's documented bucket for writes, which deleting a load balancer and its target group draws on.
const (
	elbWriteBurst      = 20
	elbWritesPerSecond = 3
)

// EC2's documented bucket for each Describe action. An instance's two kinds of protection take a
// call each, before its auto scaling group may go.
const (
	describeBurst      = 100
	describesPerSecond = 20
)

// Large is a simulated account with one large kOps cluster, a small neighbour, realistic
// deletion delays and the documented rate limits.
type Large struct {
	Sim *awssim.Sim
	// Floor is the longest chain of delays, or the time that the rate limits force, if that is longer.
	Floor time.Duration

	account *Account
	others  sets.Set[string]
}

// NewLarge lays out the cluster with that many instances and load balancers, at least two of each.
func NewLarge(ctx context.Context, cluster string, instances, balancers int, latency time.Duration) *Large {
	sim := awssim.New()
	sim.Configure(func(o *awssim.Options) {
		o.Quotas.LoadBalancers, o.Quotas.TargetsPerGroup, o.Quotas.TargetsPerZone = 2*balancers, instances, instances
		o.Quotas.TargetsPerBalancer = instances
	})
	l := &Large{Sim: sim, account: OnSimulator(ctx, sim)}
	l.account.Workloads(l.account.KOps(cluster+"-2", 1), 1)
	l.others = l.account.Existing()
	// The control plane has one instance and one load balancer, and the Ingress has another.
	l.account.Workloads(l.account.KOps(cluster, instances-1), balancers-2)

	sim.Configure(SlowDeletions)
	sim.Configure(func(o *awssim.Options) { o.Latency, o.Throttle = latency, true })
	sim.ResetCalls()
	elbWrites := func(n int) time.Duration {
		return time.Duration(max(0, n-elbWriteBurst)) * time.Second / elbWritesPerSecond
	}
	protectionReads := time.Duration(max(0, 2*instances-describeBurst)) * time.Second / describesPerSecond
	l.Floor = max(
		protectionReads+ShutdownTime+ScalingTime,
		NATDeleteTime,
		elbWrites(balancers)+InterfaceLinger,
		elbWrites(2*balancers),
	)
	return l
}

// Check fails unless the cluster is gone, and all of its neighbour is there.
func (l *Large) Check() error {
	l.Sim.Configure(func(o *awssim.Options) { o.Latency, o.Throttle = 0, false })
	if existing := l.account.Existing(); !existing.Equal(l.others) {
		return fmt.Errorf("left behind: %v; lost: %v",
			sets.List(existing.Difference(l.others)), sets.List(l.others.Difference(existing)))
	}
	return nil
}
