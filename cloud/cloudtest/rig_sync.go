package cloudtest

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

// memory is what the controller keeps about a Service until it restarts.
type memory struct {
	known   cloud.ResourceID
	targets reconcile.Targets
}

func (r *rig) memoryOf(spec *cloud.Spec) *memory {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memories[spec.Service.UID] == nil {
		r.memories[spec.Service.UID] = &memory{targets: reconcile.Targets{ReadLag: r.backend.Capabilities().ReadLag}}
	}
	return r.memories[spec.Service.UID]
}

func (r *rig) context() context.Context {
	if r.beforeWrite == nil {
		return r.t.Context()
	}
	return cloud.WithWriteGuard(r.t.Context(), r.beforeWrite)
}

// planned is a result, with the provider's own plan if it made one.
type planned struct {
	*reconcile.Decision
	settings *cloud.Plan
}

func (p planned) outcome() cloud.Outcome {
	outcome, _ := p.Outcome()
	return outcome
}

func (r *rig) request(spec *cloud.Spec) reconcile.Request {
	memory := r.memoryOf(spec)
	request := reconcile.Request{Spec: *spec, Grants: r.grants, Unwanted: r.unwanted, Targets: &memory.targets}
	request.Spec.Known, request.UnwantedPods = memory.known, r.unwantedPods
	request.Retain = r.retains
	request.Retire = r.retirer(spec)
	return request
}

func (r *rig) planRequest(request reconcile.Request) (p planned) {
	request.Check = func(plan *cloud.Plan) []cloud.Problem {
		p.settings = plan
		return nil
	}
	p.Decision = reconcile.Plan(r.context(), r.backend, request)
	return p
}

func (r *rig) tryPlan(spec *cloud.Spec) planned { return r.planRequest(r.request(spec)) }

func (r *rig) plan(spec *cloud.Spec) planned {
	r.t.Helper()
	plan := r.tryPlan(spec)
	r.NoError(plan.Err)
	return plan
}

func (r *rig) planTargets(spec *cloud.Spec) planned {
	r.t.Helper()
	request := r.request(spec)
	request.TargetsOnly = true
	plan := r.planRequest(request)
	r.NoError(plan.Err)
	return plan
}

// sync plans and applies once, and records the outcome in the spec as the Service would.
func (r *rig) sync(spec *cloud.Spec) (planned, error) {
	plan := r.tryPlan(spec)
	recordGroups(spec, plan.Attachment)
	_, err := plan.Apply(r.context())
	r.memoryOf(spec).known = cmp.Or(plan.outcome().LoadBalancer, lo.FromPtr(plan.Existing).ID)
	if err = cmp.Or(plan.Err, err); err != nil {
		return plan, err
	}
	outcome := plan.outcome()
	maps.Copy(spec.Annotations, outcome.Annotations)
	if len(outcome.Ingress) > 0 {
		spec.Published = lo.Map(outcome.Ingress, func(ingress cloud.Ingress, _ int) string { return ingress.Address() })
	}
	return plan, nil
}

// finished reports whether the controller would have no reason to come back.
func (p planned) finished() bool {
	return p.outcome().Pending == 0 && !p.Adopting && len(p.Spec.Leaving) == 0
}

func (r *rig) converge(spec *cloud.Spec) (plan planned, err error) {
	err = r.until(func() (bool, error) {
		var err error
		plan, err = r.sync(spec)
		return plan.finished(), err
	})
	return plan, err
}

// ensure converges, and requires that the cloud then serves the spec and is quiet.
func (r *rig) ensure(spec *cloud.Spec) LoadBalancer {
	r.t.Helper()
	_, err := r.converge(spec)
	r.NoError(err)
	time.Sleep(r.backend.Capabilities().ReadLag)
	plan, err := r.sync(spec)
	r.NoError(err)
	r.Empty(plan.Changes(), "a second plan has changes")
	return r.serving(spec)
}

// syncTargets finds the load balancer's pools, and changes their targets alone.
func (r *rig) syncTargets(spec *cloud.Spec) {
	r.t.Helper()
	r.NoError(r.until(func() (bool, error) {
		_, err := r.planTargets(spec).Apply(r.context())
		return true, err
	}))
}

// objection returns the reason of a refusal, or else those of the plan's warnings.
func (r *rig) objection(spec *cloud.Spec) []cloud.Reason {
	r.t.Helper()
	plan, err := r.converge(spec)
	if err != nil {
		var refusal *cloud.Refusal
		r.ErrorAs(err, &refusal)
		return []cloud.Reason{refusal.Reason}
	}
	return lo.Map(plan.AllWarnings(), func(warning cloud.Warning, _ int) cloud.Reason { return warning.Reason })
}
