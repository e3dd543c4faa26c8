// Package plan holds what the planners of a load balancer's parts share: the facts, the wanted model and the changes.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// Builder is one Service's plan in the making. The changes run later and in order, so they pass on what they create
// through its fields.
type Builder struct {
	Writer *Writer
	Plan   *cloud.Plan
	Spec   cloud.Spec
	Want   *model.LoadBalancer
	// Snapshot began to be read at ReadAt.
	Snapshot *snapshot.Snapshot
	ReadAt   time.Time
	VPC      string
	// Live is nil if the plan creates the load balancer. Current is Live, or what the plan has created.
	Live, Current *snapshot.LoadBalancer
	// TakenOver means that cloud-provider-aws made it, and Adopting that it is not the Service's yet.
	TakenOver, Adopting bool
	// Outgoing means that it is being replaced, and so must never admit more clients than it does.
	Outgoing bool
	// ClusterTags are the owner tags of what all load balancers share, and OwnerTags those of the Service's own.
	ClusterTags, OwnerTags tags.Set

	// Listening and Pools are for the Outcome. The planner of each kind sets them.
	Listening func(cloud.Port) bool
	Pools     func() []cloud.TargetPool
	// OldPath is set by the planner of each kind, before the security groups are planned.
	OldPath OldPathCheck
	// Zones are those that the load balancer is in, and stays in.
	Zones sets.Set[string]

	// Pending, if set, is the Outcome's.
	Pending time.Duration

	waiting  string
	blockers []*blocker
}

// blocker is what shuts ports, such as a missing rule, until it is lifted.
type blocker struct {
	why    string
	blocks func(cloud.Port) bool
	lifted bool
}

// pollInterval is how often a load balancer is polled while AWS works on it.
const pollInterval = 15 * time.Second

// Add appends a change, and returns it for further settings. The pointer is good until the next Add.
func (b *Builder) Add(
	action cloud.Action, subject, old, updated string, apply func(context.Context) error,
) *cloud.Change {
	b.Plan.Add(cloud.Change{Action: action, Subject: subject, Old: old, New: updated, Apply: apply})
	return &b.Plan.Changes[len(b.Plan.Changes)-1]
}

// Report adds problems.
func (b *Builder) Report(problems ...cloud.Problem) {
	b.Plan.Problems = append(b.Plan.Problems, problems...)
}

// Problemf adds a problem.
func (b *Builder) Problemf(severity cloud.Severity, reason cloud.Reason, format string, args ...any) {
	b.Report(cloud.Problemf(severity, reason, format, args...))
}

// Refer records something outside the cluster that the settings attach.
func (b *Builder) Refer(kind cloud.ReferenceKind, id string, attached bool, aliases ...string) {
	reference := cloud.Reference{Kind: kind, ID: id, Attached: attached, Aliases: aliases}
	b.Plan.References = append(b.Plan.References, reference)
}

// Wait says that a later plan has more to do, once something has happened.
func (b *Builder) Wait(format string, args ...any) {
	b.waiting = cmp.Or(b.waiting, fmt.Sprintf(format, args...))
}

// Poll asks for another plan soon. Unlike Wait, it does not say that the load balancer serves meanwhile.
func (b *Builder) Poll() { b.Pending = cmp.Or(b.Pending, pollInterval) }

// Blocked records that some ports are shut. The function is asked for each Outcome.
func (b *Builder) Blocked(blocks func(cloud.Port) bool, why string) {
	b.blockers = append(b.blockers, &blocker{why: why, blocks: blocks})
}

// BlockedUntil records that some ports are shut until the change is made.
func (b *Builder) BlockedUntil(change *cloud.Change, blocks func(cloud.Port) bool, why string) {
	closed := &blocker{why: why, blocks: blocks}
	b.blockers = append(b.blockers, closed)
	after(change, func() { closed.lifted = true })
}

// after runs the function once the change has succeeded.
func after(change *cloud.Change, done func()) {
	apply := change.Apply
	change.Apply = func(ctx context.Context) error {
		err := apply(ctx)
		if err == nil {
			done()
		}
		return err
	}
}

// AddIfAllowed appends changes that traffic does not depend on. Some IAM policies that served cloud-provider-aws
// forbid them. That is a Warning, and they are not tried again soon.
func (b *Builder) AddIfAllowed(actions string, changes ...cloud.Change) {
	for _, change := range changes {
		warn := func(denial error) {
			b.Plan.Warn(cloud.AccessDenied, "AWS does not let Mooring change the %s; %s",
				change.Subject, cloud.FixOf(denial, "allow "+actions+" in the IAM policy"))
		}
		// Adding and removing are two permissions.
		removes := change.New == ""
		key := fmt.Sprint(change.Subject, removes)
		if denial, denied := b.Writer.denials.Get(key); denied {
			warn(denial)
			continue
		}
		b.Add(change.Action, change.Subject, change.Old, change.New, func(ctx context.Context) error {
			err := change.Apply(ctx)
			if !api.Forbidden(err) {
				return err
			}
			b.Writer.denials.Set(key, err)
			warn(err)
			return nil
		})
	}
}

// Finish returns the plan. A write can succeed though it seems to fail, so each drops the shared listings either way.
func (b *Builder) Finish() *cloud.Plan {
	for i, change := range b.Plan.Changes {
		b.Plan.Changes[i].Apply = func(ctx context.Context) error {
			defer b.Writer.Snapshots.Invalidate()
			return api.NotYetVisible(change.Apply(ctx))
		}
	}
	b.Plan.Outcome = b.outcome
	return b.Plan
}

func (b *Builder) outcome() cloud.Outcome {
	var outcome cloud.Outcome
	exists := b.Current != nil && b.Current.State() != elbv2types.LoadBalancerStateEnumFailed
	for _, port := range b.Spec.Ports {
		outcome.Ports = append(outcome.Ports, cloud.PortState{
			Port:      port,
			Listening: exists && b.Listening != nil && b.Listening(port),
			Blocked:   b.whyBlocked(port),
		})
	}
	if !exists {
		return outcome
	}
	outcome.LoadBalancer = b.Current.ID
	outcome.Ingress = []cloud.Ingress{{Hostname: b.Current.DNS}}
	outcome.Zones = b.Zones
	outcome.Waiting = b.waiting
	if b.Pools != nil {
		outcome.Pools = b.Pools()
	}
	switch {
	case b.Pending != 0:
		outcome.Pending = b.Pending
	case b.waiting != "" || b.Current.State() == elbv2types.LoadBalancerStateEnumProvisioning:
		outcome.Pending = pollInterval
	}
	return outcome
}

// whyBlocked returns "" if nothing shuts the port.
func (b *Builder) whyBlocked(port cloud.Port) string {
	for _, closed := range b.blockers {
		if !closed.lifted && closed.blocks(port) {
			return closed.why
		}
	}
	return ""
}

// Owned returns the test for TargetPool.Owned. Pools are kept between syncs, so it holds nothing of the plan.
func (b *Builder) Owned() func(context.Context) (bool, error) {
	reader := b.Writer.Snapshots
	cluster := b.Spec.Cluster.ID
	service := b.Spec.Service
	lb := &snapshot.LoadBalancer{ID: b.Current.ID, Kind: b.Current.Kind, Name: b.Current.Name}
	return func(ctx context.Context) (bool, error) { return reader.Owns(ctx, cluster, service, *lb) }
}

// Join lists items in a change or a message.
func Join(items []string) string { return strings.Join(items, ", ") }
