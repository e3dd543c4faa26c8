package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/servicestate"
)

// The states that only this report has.
const (
	// Unmanaged is that of a Service that was released, is another controller's, or has no status from Mooring.
	Unmanaged servicestate.State = "unmanaged"
	// Waiting is that of a Service that Mooring will serve once another controller lets go of it.
	Waiting servicestate.State = "waiting"
)

// Service is a Service that asks for a load balancer, or still has one of Mooring's.
type Service struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Addresses []string `json:"addresses,omitempty"`
	servicestate.Status
	Broken bool `json:"broken"`
}

// harmless are the reasons that describe a load balancer that works as it should.
var harmless = []cloud.Reason{cloud.IgnoredSetting, cloud.NeedsUpgrade, cloud.NodesLeftOut}

func (r *Report) addServices(
	ctx context.Context, client kubernetes.Interface, all []*corev1.Service, servicesOnly bool,
) {
	var others []*corev1.Service
	for _, service := range all {
		switch {
		case report.Condition(service, report.SettingsApplied) != nil || isBlocked(service):
			r.Services = append(r.Services, judge(service))
		case service.Spec.Type == corev1.ServiceTypeLoadBalancer:
			others = append(others, service)
		}
	}
	if len(others) == 0 {
		return
	}
	handovers := readHandovers(ctx, client)
	for _, service := range others {
		r.Services = append(r.Services, judgeOther(service, handovers[service.UID], servicesOnly))
	}
}

func isBlocked(service *corev1.Service) bool {
	ready := report.Condition(service, report.Ready)
	return ready != nil && cloud.Reason(ready.Reason) == report.DeletionBlocked
}

func newService(service *corev1.Service, status servicestate.Status) Service {
	s := Service{
		Namespace: service.Namespace, Name: service.Name, Addresses: loadbalancer.Published(service), Status: status,
	}
	switch s.State {
	case servicestate.Refused, servicestate.Down:
		s.Broken = true
	case servicestate.Degraded:
		s.Broken = !slices.Contains(harmless, s.Reason)
	case servicestate.Pending:
		s.Broken = time.Since(s.Since) > servicePatience
	case Waiting:
		s.Broken = s.Reason != lbc.OtherController
	}
	return s
}

func deleting(service *corev1.Service) servicestate.Status {
	return servicestate.Status{State: servicestate.Pending, Reason: "Deleting", Since: service.DeletionTimestamp.Time}
}

// judge is for a Service that has Mooring's conditions.
func judge(service *corev1.Service) Service {
	status, served := servicestate.Of(service)
	told := health.Told(service)
	replacing := report.Condition(service, report.Replacing)
	switch {
	case service.DeletionTimestamp != nil && status.Reason != report.DeletionBlocked:
		status = deleting(service)
	case !served:
		applied := report.Condition(service, report.SettingsApplied)
		status = servicestate.Status{State: Unmanaged, Reason: cloud.Reason(applied.Reason), Message: applied.Message}
	case status.State == servicestate.Serving && replacing != nil:
		status.Reason = "Replacing"
		status.Message = replacing.Message
	case status.State == servicestate.Serving && told.Status == metav1.ConditionUnknown:
		// No fault is known, but neither is it known to answer.
		status.Reason = told.Reason
		status.Message = told.Cause
	}
	return newService(service, status)
}

// judgeOther is for a Service that has none. The Event, if any, says why its hand-over waits.
func judgeOther(service *corev1.Service, handover *corev1.Event, servicesOnly bool) Service {
	leftTo := func(whom string) Service {
		return newService(service, servicestate.Status{
			State: Unmanaged, Reason: lbc.OtherController, Message: "it is left to " + whom,
		})
	}
	class := ptr.Deref(service.Spec.LoadBalancerClass, "")
	switch {
	case handover != nil:
		return newService(service, servicestate.Status{
			State: Waiting, Reason: cloud.Reason(handover.Reason), Message: handover.Message,
		})
	case lbc.HasFinalizer(service):
		return leftTo("the AWS Load Balancer Controller")
	case class != "" && class != loadbalancer.Class:
		return leftTo("the controller of loadBalancerClass " + class)
	case class == "" && servicesOnly:
		return leftTo("the cluster's own cloud controller, because it has no loadBalancerClass")
	case service.DeletionTimestamp != nil:
		return newService(service, deleting(service))
	}
	return newService(service, servicestate.Status{
		State: Unmanaged, Reason: "NoStatus", Message: "it is left to another controller, or Mooring has not seen it yet",
	})
}

// readHandovers returns each Service's last Warning about a hand-over. Mooring writes nothing
// on a Service that another controller still handles, so only Events tell. They only add
// reasons, so a failure to list them is no failure of the command.
func readHandovers(ctx context.Context, client kubernetes.Interface) map[types.UID]*corev1.Event {
	options := metav1.ListOptions{FieldSelector: "involvedObject.kind=Service,type=Warning"}
	events, err := client.CoreV1().Events(metav1.NamespaceAll).List(ctx, options)
	if err != nil {
		return nil
	}
	last := map[types.UID]*corev1.Event{}
	for i, event := range events.Items {
		if reason := cloud.Reason(event.Reason); reason != lbc.OtherController && reason != cloud.AccessDenied {
			continue
		}
		uid := event.InvolvedObject.UID
		if last[uid] == nil || !event.LastTimestamp.Before(&last[uid].LastTimestamp) {
			last[uid] = &events.Items[i]
		}
	}
	return last
}
