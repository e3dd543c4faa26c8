package cloud

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// TargetPool is one list of targets: a target group, or all of a load balancer's
// machines. The shared layer keeps it between syncs, so it must hold little memory and
// no listing. Its calls are by ID, and cost the same in an account of any size.
type TargetPool interface {
	Info() PoolInfo
	// List returns the targets, draining ones included. It fails with NotFound if the
	// pool is gone. The first call may answer from the read that found the pool. If the
	// pool ReportsHealth, List must be safe to call beside any other call.
	List(ctx context.Context) ([]RegisteredTarget, error)
	// Owned reads the load balancer's owner tags afresh, and reports whether it is
	// still the Service's. `mooring release` can change that at any time. Concurrent
	// calls should share a request where the cloud allows. Where tags cannot be read
	// at all, it reports true.
	Owned(ctx context.Context) (bool, error)
	// Excludes says why the load balancer cannot reach a target, or returns "". It makes
	// no call. The text follows "Nodes a, b get no traffic: ".
	Excludes(target Target) string
	// Add registers as many of the targets as the cloud takes, and fails if some are
	// left out, unless their machines have stopped. Adding a target twice is harmless.
	Add(ctx context.Context, targets []TargetRef) error
	// Remove deregisters the targets. One that is already gone is no error.
	Remove(ctx context.Context, targets []TargetRef) error
}

// PoolID is unique among a backend's pools.
type PoolID string

// PoolInfo describes a TargetPool. It can be compared with ==.
type PoolInfo struct {
	ID PoolID
	// Name is for messages.
	Name  string
	Holds TargetKind
	// Family is that of the targets, if they are addresses.
	Family Family
	// Port is the one that each Node is registered with, or zero if targets have none.
	Port int32
	// ServicePort is the port whose traffic it gets, or zero if it gets every port's.
	ServicePort int32
	// NeedsServerID means that each pod is registered with its QUIC server ID.
	NeedsServerID bool
	// Attached means that someone else owns it, and has granted it to the Service.
	Attached bool
	// Gate is another controller's readiness gate that this pool answers for, if any.
	Gate string
	// Unmanaged says why Mooring may not change its targets, if that is so.
	Unmanaged   string
	HealthCheck HealthCheck
	// KeepsConnections means that deregistering a target never ends the connections that it has.
	KeepsConnections bool
	// PinnedZones means that clients may use one zone's address without asking DNS, and that only
	// that zone's targets serve it. It is set only in Parsed.Pool.
	PinnedZones bool
	// ReportsHealth is false if List gives every target as Unreported.
	ReportsHealth bool
	// CheckFault says why targets that work may all fail the health check, and so all get traffic.
	CheckFault string
	// RegistrationDelay is how long the cloud may take to start checking a new target,
	// and DeregistrationDelay to stop sending new connections to a removed one.
	RegistrationDelay, DeregistrationDelay time.Duration
	// UnhealthyDelay is how long a target may get new connections after it has turned unhealthy.
	UnhealthyDelay time.Duration
	// DNSDelay is how long clients may still come to a zone that has lost its last healthy
	// target. It is zero if the load balancer has no address for each zone.
	DNSDelay time.Duration
	// TimeScale is that of the cluster's Delays. Zero means 1.
	TimeScale float64
}

// TargetKind is what a pool's targets are.
type TargetKind string

// The kinds of target.
const (
	InstanceTargets    TargetKind = "instances"
	NodeAddressTargets TargetKind = "node-addresses"
	PodTargets         TargetKind = "pods"
)

// HealthCheck is how a load balancer tests a pool's targets.
type HealthCheck struct {
	// Protocol is the cloud's own word.
	Protocol string `json:"protocol"`
	// Port is zero if each target is checked on its own port.
	Port               int32         `json:"port,omitempty"`
	Path               string        `json:"path,omitempty"`
	Interval           time.Duration `json:"-"`
	Timeout            time.Duration `json:"-"`
	HealthyThreshold   int32         `json:"healthyThreshold"`
	UnhealthyThreshold int32         `json:"unhealthyThreshold"`
}

// FailuresToOutlast is the lowest unhealthy threshold at which a Node whose last pod moves
// away keeps its traffic until the new Node has it. Each Node is checked at its own moments,
// so with equal thresholds the old one can be dropped almost an interval too soon.
func FailuresToOutlast(passes int32) int32 { return passes + 1 }

// TimeToHealthy is how long a working target may take to get traffic once it is added.
func (p PoolInfo) TimeToHealthy() time.Duration {
	return p.RegistrationDelay + p.Scaled(p.HealthCheck.Interval*time.Duration(p.HealthCheck.HealthyThreshold))
}

// TimeToUnhealthy is how long a target that fails its health check may still get traffic.
func (p PoolInfo) TimeToUnhealthy() time.Duration {
	checks := p.HealthCheck.Interval*time.Duration(p.HealthCheck.UnhealthyThreshold) + p.HealthCheck.Timeout
	return p.Scaled(checks) + p.UnhealthyDelay
}

// TargetRef is a target as the cloud knows it.
type TargetRef struct {
	// ID is an instance's ID, or an address in canonical form.
	ID   string `json:"target"`
	Port int32  `json:"port,omitempty"`
	// ServerID is set if the pool needs one.
	ServerID string `json:"serverID,omitempty"`
}

// Compare orders targets by ID, then port.
func (r TargetRef) Compare(other TargetRef) int {
	return cmp.Or(cmp.Compare(r.ID, other.ID), cmp.Compare(r.Port, other.Port))
}

func (r TargetRef) String() string {
	if r.Port == 0 {
		return r.ID
	}
	return fmt.Sprintf("%s port %d", r.ID, r.Port)
}

// Ref returns what the pool calls the target, and false if it cannot hold it.
func (p PoolInfo) Ref(target Target) (TargetRef, bool) {
	if (p.Holds == PodTargets) != (target.Pod != nil) {
		return TargetRef{}, false
	}
	if p.Holds == InstanceTargets {
		return TargetRef{ID: string(target.Instance.ID), Port: p.Port}, true
	}
	if !target.Address.IsValid() || FamilyOf(target.Address) != p.Family {
		return TargetRef{}, false
	}
	if target.Pod != nil {
		ref := TargetRef{ID: target.Address.String(), Port: target.Pod.Port}
		if p.NeedsServerID {
			ref.ServerID = target.Pod.ServerID
		}
		return ref, target.Pod.ServicePort == p.ServicePort
	}
	return TargetRef{ID: target.Address.String(), Port: p.Port}, true
}

// RegisteredTarget is a target in a pool.
type RegisteredTarget struct {
	TargetRef
	Health Health `json:"health,omitempty"`
	// Reason is why it is not Healthy, in the cloud's own words, if the cloud says.
	Reason string `json:"reason,omitempty"`
}

// Health is what a load balancer thinks of a target.
type Health string

// The states of a target.
const (
	// Unreported is the state of every target in a cloud that does not tell.
	Unreported Health = ""
	// Initial targets are still being registered or checked for the first time.
	Initial   Health = "initial"
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
	// Unused targets are not checked at all: no listener uses the pool, their zone is
	// off, or their machine is stopped. Waiting does not change that.
	Unused Health = "unused"
	// Draining targets have been deregistered.
	Draining Health = "draining"
)
