package report

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
)

// FieldManager is the name under which Mooring's writes show in managedFields.
const FieldManager = "mooring"

// ConditionType is one of the conditions that Mooring keeps on Services.
type ConditionType string

// The conditions.
const (
	// Ready says whether the load balancer has an address and something to serve.
	Ready ConditionType = "LoadBalancerReady"
	// SettingsApplied says whether all that the Service asks for is in force.
	SettingsApplied ConditionType = "LoadBalancerSettingsApplied"
	// Replacing is there while a load balancer is being replaced. Its reason is the step.
	Replacing ConditionType = "LoadBalancerReplacing"
	// ShutdownDelay is there while the live load balancer needs another delay of its pods than a new one would.
	ShutdownDelay ConditionType = "LoadBalancerShutdownDelay"
	// Attached is there while the Service has targets in groups that someone else owns, or their address.
	Attached ConditionType = "LoadBalancerAttached"
	// Published says whether a headless Service has its Nodes' addresses.
	Published ConditionType = "NodeNetworkPublished"
)

// SetCondition sets a condition: true with the given reason if there are no
// faults, else false with the first fault's reason and every fault's message.
func SetCondition(service *corev1.Service, kind ConditionType, reason cloud.Reason, faults ...cloud.Warning) {
	condition := metav1.Condition{
		Type: string(kind), Status: metav1.ConditionTrue, Reason: string(reason), ObservedGeneration: service.Generation,
	}
	if len(faults) > 0 {
		messages := make([]string, len(faults))
		for i, fault := range faults {
			messages[i] = fault.Message
		}
		condition.Status, condition.Reason = metav1.ConditionFalse, string(faults[0].Reason)
		condition.Message = clip(strings.Join(messages, "\n"))
	}
	meta.SetStatusCondition(&service.Status.Conditions, condition)
}

// Condition returns the Service's condition of that type, or nil.
func Condition(service *corev1.Service, kind ConditionType) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, string(kind))
}

// RemoveConditions takes conditions off a Service.
func RemoveConditions(service *corev1.Service, kinds ...ConditionType) {
	service.Status.Conditions = slices.DeleteFunc(service.Status.Conditions, func(c metav1.Condition) bool {
		return slices.Contains(kinds, ConditionType(c.Type))
	})
}

// PatchStatus writes the difference between two statuses, if there is one, and
// returns the Service as it then is. Others' conditions are left alone, and a
// namesake with another UID is never written to.
func PatchStatus(
	ctx context.Context, client kubernetes.Interface, before, after *corev1.Service,
) (*corev1.Service, error) {
	if equality.Semantic.DeepEqual(before.Status, after.Status) {
		return before, nil
	}
	old, err := json.Marshal(corev1.Service{Status: before.Status})
	if err != nil {
		return nil, err
	}
	wanted, err := json.Marshal(corev1.Service{ObjectMeta: metav1.ObjectMeta{UID: before.UID}, Status: after.Status})
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(old, wanted, corev1.Service{})
	if err != nil {
		return nil, err
	}
	patched, err := client.CoreV1().Services(before.Namespace).Patch(ctx, before.Name, types.StrategicMergePatchType,
		patch,
		metav1.PatchOptions{FieldManager: FieldManager}, "status")
	if err != nil {
		return nil, fmt.Errorf("write the status of Service %s/%s: %w", before.Namespace, before.Name, err)
	}
	return patched, nil
}
