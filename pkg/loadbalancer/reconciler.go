package loadbalancer

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/report"
)

// Reconciler carries out a Planner's plans. It has four kinds of pass over a Service:
// Sync, UpdateTargets, CheckDrift and Delete.
//
// It remembers nothing about any Service. Each pass takes the Memory that the last one
// returned, and returns facts. The caller runs one pass at a time for a Service, decides
// when the next is due, and writes the Service's finalizer and status.
type Reconciler struct {
	*Planner
	guard     *identity.Guard
	events    *report.Events
	common    *commonResources
	readLimit *reconcile.ReadLimit
	// readLag is how long the cloud's reads may lack a write.
	readLag time.Duration
	started time.Time
}

// NewReconciler makes a Reconciler.
func NewReconciler(planner *Planner, guard *identity.Guard, events *report.Events) *Reconciler {
	readLag := planner.Backend.Capabilities().ReadLag
	return &Reconciler{
		Planner:   planner,
		guard:     guard,
		events:    events,
		common:    newCommonResources(readLag),
		readLimit: reconcile.NewReadLimit(),
		readLag:   readLag,
		started:   time.Now(),
	}
}

// Memory is what a pass learnt that the next pass over the same Service needs. The zero
// value is right for a Service that this process has not seen before.
type Memory struct {
	// Status is what the Service should be told.
	Status Status

	// isNew means that no controller had worked on the Service when this process first saw it.
	isNew bool
	// id is the Service's load balancer, and label is what people call it.
	id    cloud.ResourceID
	label string
	// targets has the load balancer's target pools.
	targets *reconcile.Targets
	// selection is the one that the last whole plan was made for, if there was a plan.
	selection *selectionDigest
	// matched is the request that the load balancer was last seen to match in full. A change
	// that is needed for the same request is a repair of drift.
	matched requestDigest
	// driftSeen means that a drift check has just found a difference.
	driftSeen bool
	// lastCreate is when something may last have been created or tagged for the Service.
	// lastWrite counts changes to settings too.
	lastCreate, lastWrite time.Time
	// lastTargetWrite is when a whole sync last changed targets, which lastWrite leaves out.
	lastTargetWrite time.Time
	// joiningSince is when a sync began to wait for the status to list a target group.
	joiningSince time.Time
}

// HasPools reports whether the load balancer's target pools are known.
func (m Memory) HasPools() bool {
	return m.targets != nil && len(m.targets.Pools()) > 0
}

// Result is what one pass found.
type Result struct {
	// Memory is for the next pass.
	Memory Memory
	// Err is why the pass did not do all of its work.
	Err error
	// AskedCloud is false if a sync was refused before it read the load balancer. A target
	// update does not set it.
	AskedCloud bool
	// Wrote means that a sync changed, or may have changed, more than targets.
	Wrote bool
	// NeedsSync says why, if a target update or a drift check met work that takes a sync.
	NeedsSync string

	// Pending is how soon the cloud may have finished, or a change may take its next step.
	Pending time.Duration
	// AwaitsStatus means that a sync changed nothing, because the Service must first get its Status.
	AwaitsStatus bool
	// NextStep is how soon a replacement may take its next step. That can be hours away.
	NextStep time.Duration
	// StaleUntil is set if the pass read the cloud so soon after a write that the reads may
	// lack it. From this time on they do not.
	StaleUntil time.Time
	// Draining means that rules are kept open for targets that are leaving.
	Draining bool

	// TargetsKnown is false if the pass ended before it learnt anything about the targets.
	TargetsKnown bool
	// TargetsChanged means that a target update added or removed some.
	TargetsChanged bool
	// TargetsUnapplied means that a sync planned a change of targets, and failed to make it.
	TargetsUnapplied bool
	// TargetPoll is how soon to read the targets again, because gated pods or old targets wait
	// for a health check. It is zero if nothing waits.
	TargetPoll time.Duration
}

// pass is the work of one call on one Service.
type pass struct {
	*Reconciler
	service *corev1.Service
	nodes   []*corev1.Node
	// memory is a copy, which the pass changes and then returns.
	memory Memory
	// leaveCommon ends a sync's use of what load balancers share. It may be called twice.
	leaveCommon func()
}

func (r *Reconciler) newPass(memory Memory, service *corev1.Service, nodes []*corev1.Node) *pass {
	if memory.targets == nil {
		memory.targets = &reconcile.Targets{Limit: r.readLimit, ReadLag: r.readLag}
	}
	return &pass{Reconciler: r, service: service, nodes: nodes, memory: memory}
}

// finish adds the memory to a result.
func (p *pass) finish(result Result) Result {
	result.Memory = p.memory
	return result
}

// rememberLoadBalancer notes which load balancer a plan found, if it got that far.
func (p *pass) rememberLoadBalancer(plan *ServicePlan) {
	if plan.Found == nil {
		return
	}
	if plan.Serves() {
		p.memory.id = plan.Existing.ID
		p.memory.label = plan.Existing.Label()
	} else {
		p.forgetLoadBalancer()
	}
}

func (p *pass) forgetLoadBalancer() {
	p.memory.id = ""
	p.memory.targets.Forget()
}

// listedAt is the time from which listings show all that was made for the Service. An
// earlier process may have made something just before this one started.
func (p *pass) listedAt() time.Time {
	return lo.Latest(p.memory.lastCreate, p.started).Add(p.readLag)
}

// currentAt is the time from which reads show every write that was made for the Service.
func (p *pass) currentAt() time.Time {
	return lo.Latest(p.listedAt(), p.memory.lastWrite.Add(p.readLag))
}
