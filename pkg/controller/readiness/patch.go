package readiness

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

const topic report.Topic = "readiness-gate"

// openReason is the reason in the condition of a gate that has been opened.
type openReason string

const (
	reasonNotTargeted openReason = "NotTargeted"
	reasonChecked     openReason = "CheckedByLoadBalancer"
)

// gateCondition always has a message, so that opening a gate clears the one that said why it was closed.
type gateCondition struct {
	Type               corev1.PodConditionType `json:"type"`
	Status             corev1.ConditionStatus  `json:"status"`
	Reason             string                  `json:"reason"`
	Message            string                  `json:"message"`
	LastTransitionTime metav1.Time             `json:"lastTransitionTime"`
}

func (c *Controller) patch(ctx context.Context, pod *pods.Pod, resourceVersion string, gates []gateCondition) error {
	body, err := report.ConditionsPatch(pod.UID, resourceVersion, gates...)
	if err != nil {
		return err
	}
	_, err = c.core.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body,
		metav1.PatchOptions{FieldManager: report.FieldManager}, "status")
	return err
}

func (c *Controller) open(
	ctx context.Context, pod *pods.Pod, gates []corev1.PodConditionType, reason openReason,
) error {
	if len(gates) == 0 {
		return nil
	}
	var conditions []gateCondition
	for _, gate := range gates {
		conditions = append(conditions, gateCondition{
			Type:               gate,
			Status:             corev1.ConditionTrue,
			Reason:             string(reason),
			LastTransitionTime: metav1.Now(),
		})
	}
	err := c.patch(ctx, pod, "", conditions)
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if refusal := pods.Explain(err); cloud.IsRefusal(refusal) {
		c.core.Events.Warn(&corev1.Pod{ObjectMeta: pod.ObjectMeta}, topic, cloud.Explain(refusal))
	}
	return fmt.Errorf("open the readiness gate: %w", err)
}
