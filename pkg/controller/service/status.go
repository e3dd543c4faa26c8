package service

import (
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/rollout"
)

const topic report.Topic = "load-balancer"

// runStatus tells the Service, and its pods' gates, what is known of its load balancer. It makes
// no cloud call, and writes nothing if there is no news.
func (c *Controller) runStatus(ctx context.Context, s *state) result {
	r := s.resultWith(ran, nil)
	status := s.memory.Status
	if gates := status.Gates(); gates.Known {
		c.gates.Observe(s.service, gates)
	}
	if c.options.Holds != nil {
		c.options.Holds.Observe(s.service, status.Departures())
	}
	nothingToTell := !status.Known && s.prepareErr == nil
	if nothingToTell || errors.Is(s.prepareErr, errGone) {
		return r
	}
	if s.prepareErr != nil {
		status.Err = s.prepareErr
		status.Waiting = cloud.IsWait(s.prepareErr)
	}
	c.warn(s.service, status)

	r.service, r.Err = c.publish(ctx, s.service, status, s.memory.PoolInfos())
	if r.Err != nil {
		c.reportFailure(ctx, s.service, reasonSyncFailed, r.Err)
		return r
	}
	if !s.noAddressSince.IsZero() && len(loadbalancer.Published(r.service)) > 0 {
		metrics.TimeToAddress.Observe(time.Since(s.noAddressSince).Seconds())
	}
	if s.owesEnsuredEvent && status.Err == nil && !status.Pending {
		c.core.Recorder.Event(r.service, corev1.EventTypeNormal, reasonEnsured, "Ensured load balancer")
		r.sentEnsured = true
	}
	return r
}

// warn records an Event for each Warning that is new.
func (c *Controller) warn(service *corev1.Service, status loadbalancer.Status) {
	if status.ManagedBy != cloud.Elsewhere {
		c.core.Events.Warn(service, topic, status.Warnings()...)
		return
	}
	wasMoorings := report.Condition(service, report.SettingsApplied) != nil
	if wasMoorings && len(loadbalancer.Published(service)) > 0 {
		c.core.Events.Warn(service, topic, cloud.Warnf(cloud.NeedsReplacement,
			"the Service now asks for another controller, so Mooring no longer updates its load balancer, "+
				"and deletes it only with the Service; undo the edit, or create a new Service"))
	}
}

// publish writes the provider's annotations and then the status. It returns the Service with
// those writes and no others, so that a later edit is still seen as one.
func (c *Controller) publish(
	ctx context.Context, service *corev1.Service, status loadbalancer.Status, pools []cloud.PoolInfo,
) (*corev1.Service, error) {
	service, annotateErr := c.annotate(ctx, service, status.AnnotationChanges(service))
	if apierrors.IsConflict(annotateErr) || errors.Is(annotateErr, errGone) {
		// The address waits for the retry: once it is published, a provider takes an
		// outdated annotation for its owner's choice.
		return service, annotateErr
	}

	wanted := status.AppliedTo(service)
	if c.options.Firewall != nil && status.ManagedBy == cloud.Managed {
		// The firewall is asked about the new address, and goes by the old conditions.
		wanted.Status.Conditions = service.Status.Conditions
		wanted = status.AppliedTo(service, c.options.Firewall.Obstacles(wanted)...)
	}
	rollout.RecordLive(c.reconciler.Planner, wanted, pools)
	if err := c.writeStatus(ctx, service, wanted); err != nil {
		return service, errors.Join(annotateErr, err)
	}
	return wanted, annotateErr
}

// annotate returns the Service with the changes, or as it was if they could not be written.
func (c *Controller) annotate(
	ctx context.Context, service *corev1.Service, changes map[string]string,
) (*corev1.Service, error) {
	if len(changes) == 0 {
		return service, nil
	}
	patch := metadataPatch{UID: service.UID, Annotations: changes}
	for key := range changes {
		if metav1.HasAnnotation(service.ObjectMeta, key) {
			// Its owner may have set it anew since it was read.
			patch.ResourceVersion = service.ResourceVersion
		}
	}
	written, err := c.patch(ctx, service, "annotate the Service", patch)
	if err != nil {
		return service, err
	}
	annotated := service.DeepCopy()
	annotated.ResourceVersion = written.ResourceVersion
	if annotated.Annotations == nil {
		annotated.Annotations = map[string]string{}
	}
	maps.Copy(annotated.Annotations, changes)
	return annotated, nil
}
