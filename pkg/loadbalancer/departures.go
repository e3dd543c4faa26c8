package loadbalancer

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/nodes"
)

const (
	// lastRequests is the time that a Node's last connections get to finish.
	lastRequests = 10 * time.Second
	// Failover is how long Mooring may take to deregister a target. It covers a leader that
	// crashes just then, whose lease lasts 15 s.
	Failover = 25 * time.Second
)

// Departures is what one load balancer needs of the Nodes that are leaving or being drained.
type Departures struct {
	// Known is false until the load balancer has been read.
	Known bool
	// HasPools is false if it can send traffic to no Node and no pod.
	HasPools bool
	// Delay is how long a Node is needed after it is deregistered. Limit also allows for the
	// start of its replacement.
	Delay, Limit time.Duration
	// Nodes lacks those that began to leave after the targets were last selected.
	Nodes map[string]Departure
}

// Departure is what a load balancer needs of one Node.
type Departure struct {
	// Stage is the Node's when the targets were selected.
	Stage nodes.Stage
	Use   NodeUse
	// TrafficEnds is when a Node that has been deregistered is no longer needed.
	TrafficEnds time.Time
}

// NodeUse says why a leaving Node is still a target.
type NodeUse int

// The uses of a leaving Node.
const (
	// Released is no target, or only for pods that keep it alive themselves.
	Released NodeUse = iota
	// BeingReplaced is deregistered once other targets work.
	BeingReplaced
	// LastResort stays, because every Node is leaving.
	LastResort
)

// Departures says what the load balancer needs of leaving Nodes.
func (s Status) Departures() Departures {
	departures := s.targets.departures
	// After a failure, a load balancer without known pools may only be unread.
	departures.Known = departures.HasPools || s.Known && (s.Err == nil || cloud.IsRefusal(s.Err))
	return departures
}

// ExpectedDepartures stands in for Status.Departures until the load balancer has been read.
func (p *Planner) ExpectedDepartures(service *corev1.Service) Departures {
	return departuresFor(p.Read(service).Pool)
}

func departuresFor(pools ...cloud.PoolInfo) Departures {
	departures := Departures{HasPools: len(pools) > 0}
	for _, pool := range pools {
		delay := pool.DeregistrationDelay + lastRequests
		// The replacement's health is polled less often as the wait grows.
		replacing := pool.TimeToHealthy() * 3 / 2
		departures.Delay = max(departures.Delay, delay)
		departures.Limit = max(departures.Limit, Failover+replacing+delay)
	}
	return departures
}

func (s Selection) departures(targets *reconcile.Targets) Departures {
	departures := departuresFor(targets.Pools()...)
	if len(s.leaving.stages) == 0 {
		return departures
	}
	holdsNodes := targets.Holds(cloud.InstanceTargets) || targets.Holds(cloud.NodeAddressTargets)
	kept := targets.KeptNodes()

	departures.Nodes = make(map[string]Departure, len(s.leaving.stages))
	for name, stage := range s.leaving.stages {
		departure := Departure{Stage: stage}
		if end := targets.TrafficEnds(name); !end.IsZero() {
			departure.TrafficEnds = end.Add(lastRequests)
		}
		switch {
		case kept.Has(name):
			departure.Use = BeingReplaced
		case holdsNodes && s.lastResort.Has(name):
			departure.Use = LastResort
		}
		departures.Nodes[name] = departure
	}
	return departures
}

// HoldsNodesFor reports whether the Service's pods may stop without waiting for their Node to be
// deregistered. Only the leader knows the kind of its load balancer, and ends a needless hold at once.
func (p *Planner) HoldsNodesFor(service *corev1.Service) bool {
	if !p.Wants(service) || p.ManagedBy(service) != cloud.Managed {
		return false
	}
	request := p.Read(service)
	return !request.Spec.PodTargets && request.Spec.HealthCheckNodePort == 0
}
