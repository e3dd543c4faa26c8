package firewall

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/report"
)

// syncUnless syncs, unless the last sync is current. It returns the error of whichever is last.
func (c *Controller) syncUnless(ctx context.Context, isCurrent func(*state) bool) error {
	last := c.state.Load()
	if isCurrent(last) {
		return last.err
	}
	if err := c.syncing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.syncing.Release(1)
	// Another sync may have ended during the wait.
	last = c.state.Load()
	if isCurrent(last) {
		return last.err
	}

	ctx, cancel := context.WithTimeout(ctx, loop.Timeout)
	defer cancel()
	next := *last
	next.err = c.converge(ctx, &next)
	c.state.Store(&next)
	c.warn(&next)
	c.onChange()
	return next.err
}

// converge plans and applies, and records in the state how far it came.
func (c *Controller) converge(ctx context.Context, s *state) error {
	// A read that lacks the last write could show a port as open that is now shut.
	if err := loop.Sleep(ctx, time.Until(s.writtenAt.Add(c.readLag()))); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	untilCurrent := time.Until(*c.currentAt.Load())
	if untilCurrent > 0 {
		// The rules depend on the load balancers, and these reads may lack a change to one.
		c.queue.AddAfter(struct{}{}, untilCurrent)
	}
	mayHaveDrifted := c.driftSeen.Swap(false) && s.err == nil && untilCurrent <= 0
	if err := c.core.Guard.Confirm(ctx); err != nil {
		return err
	}

	plan, services, err := c.plan(ctx)
	s.tried = map[types.UID]*corev1.Service{}
	for _, service := range services {
		s.tried[service.UID] = service
	}
	if err != nil {
		return err
	}
	s.warnings = map[cloud.UID][]cloud.Warning{}
	for _, warning := range plan.Warnings {
		s.warnings[warning.Service] = append(s.warnings[warning.Service], warning)
	}

	made, err := plan.Apply(ctx)
	if len(plan.Changes) > 0 {
		s.writtenAt = time.Now()
	}
	if len(made) > 0 {
		drifted := mayHaveDrifted && maps.EqualFunc(s.tried, s.applied, same)
		c.recordChanges(made, drifted)
		if drifted {
			c.tellAffected(ctx, made, s.tried)
		}
	}
	if err != nil {
		return err
	}
	s.applied = s.tried
	s.appliedWarnings = s.warnings
	return nil
}

func (c *Controller) readLag() time.Duration { return c.core.Backend.Capabilities().ReadLag }

// plan creates a firewall only once a listing would show one that an earlier process has just
// created. A second firewall would never be updated.
func (c *Controller) plan(ctx context.Context) (*cloud.Plan, []*corev1.Service, error) {
	plan, services, err := Plan(ctx, c.core, c.firewaller, 0)
	untilListed := time.Until(c.started.Add(c.readLag()))
	if err != nil || !creates(plan) || untilListed <= 0 {
		return plan, services, err
	}
	if err := loop.Sleep(ctx, untilListed); err != nil {
		return nil, services, err
	}
	// The new firewall would shut the ports of a load balancer that was made meanwhile.
	if err := loop.Sleep(ctx, time.Until(*c.currentAt.Load())); err != nil {
		return nil, services, err
	}
	return Plan(ctx, c.core, c.firewaller, 0)
}

func creates(plan *cloud.Plan) bool {
	return slices.ContainsFunc(plan.Changes, func(change cloud.Change) bool { return change.Action == cloud.Create })
}

func (c *Controller) recordChanges(made []cloud.Change, drifted bool) {
	changes := report.Changes(made)
	if !drifted {
		c.core.Events.Record(identity.EventSubject(), corev1.EventTypeNormal,
			cloud.Warnf(report.FirewallChanged, "%s", changes))
		return
	}
	metrics.DriftRepairs.Inc()
	c.core.Events.Record(identity.EventSubject(), corev1.EventTypeWarning,
		cloud.Warnf(report.DriftRepaired, "the node firewall had drifted, and was repaired: %s", changes))
}

// tellAffected leaves out the changes, because they name other Services' ports.
func (c *Controller) tellAffected(ctx context.Context, made []cloud.Change, services map[types.UID]*corev1.Service) {
	for _, uid := range cloud.Affected(ctx, made) {
		if service := services[types.UID(uid)]; service != nil {
			c.core.Events.Record(service, corev1.EventTypeWarning, cloud.Warnf(report.DriftRepaired,
				"the node firewall had lost a rule that this Service needs, and was repaired"))
		}
	}
}

// warn gives each Service its Warnings, and the cluster those that concern no one Service.
func (c *Controller) warn(s *state) {
	for uid, service := range s.tried {
		faults := slices.DeleteFunc(slices.Clone(s.warnings[cloud.UID(uid)]), isWait)
		c.core.Events.Warn(service, topic, faults...)
	}
	general := s.warnings[""]
	if s.failed() {
		failure := cloud.Explain(s.err)
		failure.Message = "the node firewall is not up to date: " + failure.Message
		general = append([]cloud.Warning{failure}, general...)
	}
	c.core.Events.Warn(identity.EventSubject(), topic, general...)
}
