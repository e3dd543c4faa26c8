package service

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// runDelete removes the Service's cloud resources, and then its finalizer.
func (c *Controller) runDelete(ctx context.Context, s *state) result {
	service := s.service
	// The address in such a Service's status is the other controller's.
	hasOtherController := service.Spec.Type == corev1.ServiceTypeLoadBalancer && c.reconciler.HasOtherClass(service) &&
		!c.needsCleanup(service)
	if hasOtherController {
		if !s.mayOwn {
			changed, err := c.reconciler.ChangedClass(ctx, service)
			if err != nil {
				return s.resultWith(ran, err)
			}
			if !changed {
				return c.leaveToOther(ctx, s)
			}
		}
		service = service.DeepCopy()
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}

	if !s.deleting {
		c.core.Recorder.Event(service, corev1.EventTypeNormal, reasonDeleting, "Deleting load balancer")
	}
	r := c.reconcile(ctx, c.deleteSlots, s, service, c.reconciler.Delete)
	r.mayOwn = true
	switch {
	case ctx.Err() != nil || s.gone:
	case r.Err != nil:
		c.reportBlocked(ctx, s.service, r.Err)
	default:
		r.service, r.Err = c.finishDeletion(ctx, s.service, hasOtherController)
	}
	if r.Err != nil {
		c.reportFailure(ctx, service, reasonSyncFailed, r.Err)
		return r
	}
	c.core.Recorder.Event(service, corev1.EventTypeNormal, reasonDeleted, "Deleted load balancer")
	c.quotaFreed()
	return r
}

// leaveToOther takes Mooring's conditions off a Service whose new controller keeps the load balancer.
func (c *Controller) leaveToOther(ctx context.Context, s *state) result {
	if report.Condition(s.service, report.SettingsApplied) == nil {
		return s.resultWith(ran, nil)
	}
	wanted := s.service.DeepCopy()
	report.RemoveConditions(wanted, report.OfLoadBalancer...)
	if !c.core.Handover.Selects(s.service) && hasFinalizer(s.service) {
		// Other controllers use the same finalizer, so only this shows that Mooring must delete the load balancer.
		wanted.Status.Conditions = append(wanted.Status.Conditions, *report.Condition(s.service, report.SettingsApplied))
		report.SetCondition(wanted, report.SettingsApplied, "", cloud.Warnf(report.Released,
			"the Service has another controller's class, so Mooring only deletes its load balancer when it is deleted"))
	}
	err := c.writeStatus(ctx, s.service, wanted)
	if errors.Is(err, errGone) {
		err = nil
	}
	return s.resultWith(ran, err)
}

// finishDeletion takes Mooring's status and finalizer off the Service, and returns it as it then is.
func (c *Controller) finishDeletion(
	ctx context.Context, service *corev1.Service, keepAddress bool,
) (*corev1.Service, error) {
	// No Warning holds any more.
	c.core.Events.Warn(service, topic)
	var err error
	if service.DeletionTimestamp == nil {
		wanted := service.DeepCopy()
		if !keepAddress {
			wanted.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		}
		report.RemoveConditions(wanted, report.OfLoadBalancer...)
		err = c.writeStatus(ctx, service, wanted)
	}
	if err == nil {
		service, err = c.setFinalizer(ctx, service, false)
	}
	if errors.Is(err, errGone) {
		return service, nil
	}
	return service, err
}

func (c *Controller) reportBlocked(ctx context.Context, service *corev1.Service, err error) {
	warning := cloud.Warnf(report.DeletionBlocked,
		"the Service keeps its finalizer until its cloud resources are gone, and Mooring keeps trying: %s",
		cloud.Explain(err).Message)
	c.core.Events.Warn(service, topic, warning)
	wanted := service.DeepCopy()
	report.SetCondition(wanted, report.Ready, "", warning)
	// The next try writes it if this one cannot.
	_ = c.writeStatus(ctx, service, wanted)
}
