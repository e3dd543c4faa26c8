package preview

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/controller/nodeendpoints"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// planServices plans the Services on the snapshot's Nodes. With alone, each reads only its own load balancer.
func planServices(ctx context.Context, c *core.Core, services []*corev1.Service, alone bool) ([]Entry, error) {
	nodes, err := c.Nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	c.Handover.AssumeStopped()
	options := loadbalancer.PlanOptions{MaxAge: loadbalancer.CommandMaxAge, Alone: alone}
	entries := planEach(ctx, services, func(service *corev1.Service) Entry {
		return planService(ctx, c, service, nodes, options)
	})
	dropRepeats(entries)
	return entries, nil
}

// dropRepeats leaves a change that Services have in common to the first entry that has it.
func dropRepeats(entries []Entry) {
	seen := map[string]bool{}
	for i := range entries {
		entries[i].Changes = slices.DeleteFunc(entries[i].Changes, func(change cloud.Change) bool {
			repeated := change.Common && seen[change.String()]
			seen[change.String()] = true
			return repeated
		})
	}
}

func planService(
	ctx context.Context, c *core.Core, service *corev1.Service, nodes []*corev1.Node, options loadbalancer.PlanOptions,
) Entry {
	entry := Entry{Kind: Service, Name: loadbalancer.Identify(service).String()}
	managedBy := c.LoadBalancers.ManagedBy(service)
	switch {
	case c.LoadBalancers.NeedsCleanup(service) || c.Handover.NeedsCleanup(service):
		plan, err := c.LoadBalancers.PlanDelete(ctx, service)
		entry.Changes = plan.Changes
		entry.Warnings = plan.Warnings
		entry.fail(err)
		entry.noteWait(c.Handover.StillHandled(ctx, service))
	case !c.LoadBalancers.Wants(service) || managedBy == cloud.Elsewhere:
		entry.LeftTo = c.LoadBalancers.LeftTo(service)
		entry.fail(c.LoadBalancers.CheckSwitch(service))
	case managedBy == cloud.Disowned:
		changes, err := c.LoadBalancers.PlanRelease(ctx, service, false)
		entry.Changes = changes
		entry.fail(err)
	default:
		entry.describe(service, c.LoadBalancers.PlanService(ctx, service, nodes, options))
		entry.noteWait(c.Handover.StillHandled(ctx, service))
	}

	endpoints, err := nodeendpoints.Preview(ctx, c, service)
	entry.Changes = append(entry.Changes, endpoints.Changes...)
	entry.Warnings = slices.Concat(entry.Warnings, endpoints.Warnings)
	entry.fail(err)
	return entry
}

// describe fills the entry from the plan of a Service that Mooring serves.
func (e *Entry) describe(service *corev1.Service, plan *loadbalancer.ServicePlan) {
	e.Changes = slices.Concat(plan.Changes(), plan.Later, plan.ServiceChanges(service))
	e.Warnings = plan.Warnings()
	if cloud.KindOf(plan.TargetsErr) != cloud.Invalid {
		e.fail(plan.TargetsErr)
	}
	e.fail(plan.Err)
	if plan.Replacement != nil {
		e.Replacing = plan.Replacement.Message()
	}
	existing := plan.Existing
	if plan.Err == nil && existing != nil && (existing.CreatedBy != cloud.Mooring || existing.Released) {
		e.TakesOver = existing.Label()
	}
}

// noteWait says that the changes wait for another controller to stop, if they do. Any other
// error has already failed the plan.
func (e *Entry) noteWait(stillHandled error) {
	if cloud.IsRefusal(stillHandled) && cloud.Explain(stillHandled).Reason == lbc.OtherController {
		e.Warnings = append(e.Warnings, cloud.Warnf(lbc.OtherController,
			"this is what Mooring would do once that controller has stopped; for now %v", stillHandled))
	}
}
