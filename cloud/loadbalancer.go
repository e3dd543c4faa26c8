package cloud

import (
	"context"
	"slices"
)

// LoadBalancers is a provider's share of the path that a Service takes: parse, find,
// authorize, plan, apply, status. Package reconcile calls it, and makes every
// decision about ownership, refusals and the order of target changes.
//
// Calls for one Service never overlap. Only Change.Apply and a TargetPool's Add and
// Remove write.
type LoadBalancers interface {
	// Parse reads the annotations. It is pure, and does not look at Spec.Targets.
	Parse(spec Spec) Parsed
	// Find reads the load balancers that the Service could mean: those that its tags or
	// UID point to, the one that it names, any that has a Published address, and any
	// that Conflicts. With Spec.Known it may read only that one, if it is still the
	// Service's and no other is named. It tolerates bad annotations.
	//
	// A load balancer that the Service has or names is reported as
	// missing only after a lookup by ID or name, never for its absence from a listing.
	Find(ctx context.Context, spec Spec) (Found, error)
	// PlanOwner lists the changes that write a load balancer's owner tags, and those of
	// its parts. If they stop midway, the load balancer is still its old owner's or
	// already its new owner's, and a new plan finishes the job. It reads the owner
	// tags again, and fails if OwnerChange.Confirm does.
	PlanOwner(ctx context.Context, change OwnerChange) (*Plan, error)
}

// Parsed is what a provider's annotations say, as far as the shared layer needs it.
type Parsed struct {
	ManagedBy ManagedBy
	// NodeLabels are those that a target must have, beside matching
	// mooring.dev/target-nodes. An empty value asks only that the label is there.
	NodeLabels map[string]string
	// NodeLabelsErr means that the choice of Nodes is unreadable: see Spec.RemoveOnly.
	NodeLabelsErr error
	// PodTargets means that the provider's own annotations ask for Spec.PodTargets.
	// mooring.dev/targets, if the Service has it, outranks them.
	PodTargets bool
	// Pool has the health check and the delays that the Service's pools would get: the
	// slowest, if they differ. Pods' shutdown delays are derived from it.
	Pool PoolInfo
	// Problems are those that show without a look at the cloud. Found.PlanSettings may repeat them.
	Problems []Problem
}

// Found is one reading of the cloud for one Service. The Candidate that its methods
// take is one of its own, which the shared layer has authorized.
type Found interface {
	Candidates() []Candidate
	// Pools returns the load balancer's target pools as they are now. It tolerates
	// bad annotations.
	Pools(ctx context.Context, spec Spec, existing Candidate) ([]TargetPool, error)
	// PlanSettings lists the changes that bring the load balancer to the spec, or with a nil
	// existing create it. It plans as if PlanOwner's changes were made. It fills each
	// pool that it creates with Spec.Targets, and leaves other pools' targets alone.
	PlanSettings(ctx context.Context, spec Spec, existing *Candidate) (*Plan, error)
	// PlanAccess takes the place of PlanSettings when that is refused. It keeps open the path
	// from the load balancer, as it is, to the targets, and changes nothing else. It
	// tolerates bad annotations. Its Outcome needs no Ingress.
	PlanAccess(ctx context.Context, spec Spec, existing Candidate) (*Plan, error)
	// Compare describes what clients can see of the load balancer, now and after PlanSettings.
	// It is called only before a takeover or an adoption, and only if that has no blocking problem.
	Compare(ctx context.Context, spec Spec, existing Candidate) (Comparison, error)
	// Describe reads what `mooring describe service` shows.
	Describe(ctx context.Context, existing Candidate) (Summary, error)
}

// Candidate is a load balancer that a Service could mean. It holds facts, and no judgement.
type Candidate struct {
	Resource
	// Requested means that the Service names it, by Spec.Adopt or by an annotation.
	Requested bool
	// Conflicts means that no new load balancer may be made while this one exists: it
	// has the name that the new one would take, or it was this Service's until released.
	Conflicts bool
	// Origin is what its tags say, or would say if it became the Service's now.
	Origin Origin
	// NeedsOwnerTags means that PlanOwner has changes to make it wholly this Service's.
	NeedsOwnerTags bool
	// LostOwnerTags means that it is known to have had them, so writing them again is no takeover.
	LostOwnerTags bool
	Internal      bool
	// Record is set while it takes part in a replacement.
	Record *ReplacementRecord
	// Unusable says why Mooring cannot manage it: its type, region or network, or
	// tags that cannot be read or that contradict each other.
	Unusable error
}

// Origin is how a load balancer came to be a Service's.
type Origin string

// The origins.
const (
	// Made by Mooring for this Service.
	Made Origin = "made"
	// Adopted after another Service or tool had it.
	Adopted Origin = "adopted"
	// TakenOver from an older controller, whose reading of the annotations still applies.
	TakenOver Origin = "taken-over"
)

// OwnerChange gives a load balancer to a Service, or releases it.
type OwnerChange struct {
	Cluster Cluster
	// LoadBalancer is as Find or ListResources showed it.
	LoadBalancer Resource
	// Service is the new owner. In a release it holds at most a Namespace: the one
	// whose Services may adopt the load balancer.
	Service Service
	// Origin is the Candidate's. A release keeps the one that is recorded.
	Origin Origin
	// Spec is the new owner's, and nil in a release.
	Spec *Spec

	Release bool
	// Detach makes a release also remove the targets and the ties to what the cluster
	// shares, because the Service is going and another may get its node ports.
	Detach bool
	// Disowned means that the Service itself asked for the release, by an annotation,
	// and so takes the load balancer back when it stops asking.
	Disowned bool
}

// Confirm fails with Pending unless the owner tags, as a provider has just read them, still
// give the load balancer to whom they did when the change was decided.
func (c OwnerChange) Confirm(now OwnerTags) error {
	then := c.LoadBalancer.OwnerTags
	same := slices.Equal(now.Clusters, then.Clusters) &&
		now.Shared == then.Shared &&
		now.Released == then.Released &&
		now.Service.UID == then.Service.UID
	// A Service's UID implies its namespace. Without one, the namespace says who may adopt it.
	if same && (now.Service.UID != "" || now.Service.Namespace == then.Service.Namespace) {
		return nil
	}
	return c.Outdated()
}

// Outdated is the error for a load balancer that has changed hands since the change was decided.
func (c OwnerChange) Outdated() error {
	return Errorf(Pending, "the owner of load balancer %q has changed since it was read", c.LoadBalancer.Label())
}

// Problem is a setting that cannot be applied. The provider says what that would lead
// to, and the shared layer decides between a refusal and a Warning.
type Problem struct {
	Warning
	Severity Severity
}

// Severity is what comes of going on without a setting.
type Severity int

const (
	// Harmless problems are always Warnings.
	Harmless Severity = iota
	// Unsafe problems would leave a load balancer more open than was asked, without
	// TLS, or wrong in a way that cannot be changed later. They stop a creation or an
	// adoption, and are Warnings on a load balancer that already serves.
	Unsafe
	// Blocking problems leave it unclear what is wanted. Only targets still change.
	Blocking
)

// Problemf makes a Problem.
func Problemf(severity Severity, reason Reason, format string, args ...any) Problem {
	return Problem{Warnf(reason, format, args...), severity}
}

// Reference is something outside the cluster that is attached to a load balancer once a
// plan is applied, whether a setting names it or it only stays. The config's policy may
// restrict it by namespace.
type Reference struct {
	Kind ReferenceKind
	// ID is what the setting resolved to, whichever key or name chose it.
	ID string
	// Aliases are further names that a policy may match. They must be as hard for a
	// tenant to choose as the ID: a certificate's name, or a fixed address's IP.
	Aliases []string
	// Attached means that the live load balancer already has it.
	Attached bool
	// Detach tells the Service's owner how to be rid of one that no setting names.
	Detach string
	// MaybeAssigned means that the cloud may have chosen this address itself. A policy
	// then refuses it only if it is reserved for other namespaces.
	MaybeAssigned bool
}

// ReferenceKind is a key of the config's policy section.
type ReferenceKind string

// The kinds of Reference.
const (
	Certificates   ReferenceKind = "certificates"
	SecurityGroups ReferenceKind = "securityGroups"
	Addresses      ReferenceKind = "addresses"
	LogBuckets     ReferenceKind = "logBuckets"
)

// Summary describes a load balancer as it is, for `mooring describe service`.
type Summary struct {
	// Type is the cloud's own word: "network", "REGIONAL".
	Type      string            `json:"type"`
	Listeners []ListenerSummary `json:"listeners,omitempty"`
	// Sources are the ranges, prefix lists or groups that it admits. None means everyone.
	Sources []string `json:"sources,omitempty"`
}

// ListenerSummary is one listener, in the cloud's own words.
type ListenerSummary struct {
	Protocol     string   `json:"protocol"`
	Port         int32    `json:"port"`
	TargetPort   int32    `json:"targetPort,omitempty"`
	Certificates []string `json:"certificates,omitempty"`
	// Proxy is whether the targets get a PROXY protocol header first. It is empty if that could not be read.
	Proxy ProxyProtocol `json:"proxyProtocol,omitempty"`
}
