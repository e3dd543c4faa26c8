package health

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/servicestate"
)

const topic report.Topic = "health"

// hasConditions reports whether the Service has a condition that only Mooring writes.
func hasConditions(service *corev1.Service) bool {
	return report.Condition(service, report.SettingsApplied) != nil || health.Told(service).Status != ""
}

// tell writes the condition if it is news, and records an Event when the Service goes down or comes back.
func (c *Controller) tell(ctx context.Context, service *corev1.Service, verdict health.Verdict) error {
	wanted := service.DeepCopy()
	report.SetHealth(wanted, verdict.Status, cloud.Warning{Reason: verdict.Reason, Message: verdict.Message()})
	condition := report.Condition(wanted, report.Healthy)
	if !equality.Semantic.DeepEqual(condition, report.Condition(service, report.Healthy)) {
		if err := patchConditions(ctx, c, service, "", *condition); err != nil {
			return err
		}
	}

	var warnings []cloud.Warning
	if status, _ := servicestate.Of(wanted); status.State == servicestate.Down {
		warnings = append(warnings, cloud.Warnf(verdict.Reason, "the Service is down: %s", condition.Message))
	}
	c.core.Events.Warn(service, topic, warnings...)
	if health.Told(service).IsFault() && verdict.Status == metav1.ConditionTrue {
		c.core.Events.Record(service, corev1.EventTypeNormal, cloud.Warnf(verdict.Reason, "the Service is no longer down"))
	}
	return nil
}

// removal is the entry of a strategic merge patch that removes a condition.
type removal struct {
	Type  report.ConditionType `json:"type"`
	Patch string               `json:"$patch"`
}

// removeConditions is for a Service that is not judged. If it asks Mooring for nothing and has
// nothing to clean up, the Service controller does not look at it, so its conditions go here too.
func (c *Controller) removeConditions(ctx context.Context, service *corev1.Service) error {
	c.core.Events.Warn(service, topic)
	planner := c.core.LoadBalancers
	needsCleanup := planner.NeedsCleanup(service) || c.core.Handover.NeedsCleanup(service)
	if needsCleanup && service.DeletionTimestamp != nil {
		// It is about to go, with all its conditions.
		return nil
	}
	var removals []removal
	if health.Told(service).Status != "" {
		removals = append(removals, removal{report.Healthy, "delete"})
	}
	isLookedAt := planner.Wants(service) || needsCleanup || planner.MayHaveChangedClass(service)
	if !isLookedAt && report.Condition(service, report.SettingsApplied) != nil {
		for _, kind := range report.OfLoadBalancer {
			removals = append(removals, removal{kind, "delete"})
		}
	}
	if len(removals) == 0 {
		return nil
	}
	// The Service may have asked for a load balancer again since it was read.
	return patchConditions(ctx, c, service, service.ResourceVersion, removals...)
}

// patchConditions names only the given conditions, because the Service controller may be writing
// the others at this moment.
func patchConditions[T metav1.Condition | removal](
	ctx context.Context, c *Controller, service *corev1.Service, resourceVersion string, conditions ...T,
) error {
	body, err := report.ConditionsPatch(service.UID, resourceVersion, conditions...)
	if err != nil {
		return err
	}
	written, err := c.core.Client.CoreV1().Services(service.Namespace).Patch(ctx, service.Name,
		types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: report.FieldManager}, "status")
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		// The informer is about to say what has changed.
		return nil
	}
	if err != nil {
		return fmt.Errorf("write the condition %s: %w", report.Healthy, err)
	}
	c.services.Mutation(loadbalancer.Trimmed(written))
	return nil
}
