package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/pkg/paged"
	"mooring.dev/mooring/pkg/pods"
)

// Backing is what stands behind a Service.
type Backing struct {
	// Pods match its selector and have not ended. They are sorted by name.
	Pods []Pod
	// Workloads are those of its namespace. They are read only if no pod is meant to stay.
	Workloads []Workload
	// These say that RBAC forbade the reads.
	PodsForbidden, WorkloadsForbidden bool
}

// Workload is something that keeps a number of pods running.
type Workload struct {
	Kind, Name string
	Replicas   int32
	PodLabels  map[string]string
}

// daemonSet is the one kind whose Replicas nobody has chosen.
const daemonSet = "DaemonSet"

func (w Workload) String() string { return w.Kind + " " + w.Name }

// Selected returns the workloads whose pods the Service selects.
func Selected(service *corev1.Service, workloads []Workload) []Workload {
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	return slices.DeleteFunc(slices.Clone(workloads), func(workload Workload) bool {
		return !selector.Matches(labels.Set(workload.PodLabels))
	})
}

// ReadBacking asks the API server. It is for a Service that lacks endpoints, so that no cache
// of pods or workloads is needed.
func ReadBacking(ctx context.Context, client kubernetes.Interface, service *corev1.Service) (Backing, error) {
	var backing Backing
	if len(service.Spec.Selector) == 0 {
		return backing, nil
	}
	someStays := false
	err := pods.Each(ctx, client, service.Namespace, pods.SelectedBy(service), func(pod *corev1.Pod) {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			backing.Pods = append(backing.Pods, NewPod(pod))
			someStays = someStays || pod.DeletionTimestamp == nil
		}
	})
	if apierrors.IsForbidden(err) {
		return Backing{PodsForbidden: true}, nil
	}
	if err != nil {
		return Backing{}, fmt.Errorf("list the Service's pods: %w", err)
	}
	slices.SortFunc(backing.Pods, func(a, b Pod) int { return cmp.Compare(a.Name, b.Name) })
	if someStays {
		return backing, nil
	}

	backing.Workloads, err = readWorkloads(ctx, client, service)
	backing.WorkloadsForbidden = apierrors.IsForbidden(err)
	if err != nil && !backing.WorkloadsForbidden {
		return Backing{}, fmt.Errorf("list the workloads of namespace %s: %w", service.Namespace, err)
	}
	return backing, nil
}

func readWorkloads(ctx context.Context, client kubernetes.Interface, service *corev1.Service) ([]Workload, error) {
	var workloads []Workload
	apps := client.AppsV1()
	err := each(ctx, apps.Deployments(service.Namespace).List, func(found *appsv1.Deployment) {
		workloads = append(workloads, newWorkload("Deployment", found.Name, found.Spec.Replicas, found.Spec.Template))
	})
	if err != nil {
		return nil, err
	}
	err = each(ctx, apps.StatefulSets(service.Namespace).List, func(found *appsv1.StatefulSet) {
		workloads = append(workloads, newWorkload("StatefulSet", found.Name, found.Spec.Replicas, found.Spec.Template))
	})
	if err != nil {
		return nil, err
	}
	err = each(ctx, apps.DaemonSets(service.Namespace).List, func(found *appsv1.DaemonSet) {
		workloads = append(workloads,
			newWorkload(daemonSet, found.Name, &found.Status.DesiredNumberScheduled, found.Spec.Template))
	})
	if err != nil {
		return nil, err
	}
	if len(Selected(service, workloads)) == 0 {
		others, err := readReplicaSets(ctx, client, service.Namespace)
		if err != nil {
			return nil, err
		}
		workloads = append(workloads, others...)
	}
	slices.SortStableFunc(workloads, func(a, b Workload) int { return cmp.Compare(a.String(), b.String()) })
	return workloads, nil
}

// readReplicaSets finds workloads of other kinds, such as an Argo Rollout. An old revision has no
// replicas either, so each counts those of all that have its owner.
func readReplicaSets(ctx context.Context, client kubernetes.Interface, namespace string) ([]Workload, error) {
	var workloads []Workload
	var owners []types.UID
	replicas := map[types.UID]int32{}
	err := each(ctx, client.AppsV1().ReplicaSets(namespace).List, func(found *appsv1.ReplicaSet) {
		itself := metav1.OwnerReference{Kind: "ReplicaSet", Name: found.Name, UID: found.UID}
		owner := ptr.Deref(metav1.GetControllerOfNoCopy(found), itself)
		if owner.Kind == "Deployment" {
			return
		}
		workload := newWorkload(owner.Kind, owner.Name, found.Spec.Replicas, found.Spec.Template)
		workloads = append(workloads, workload)
		owners = append(owners, owner.UID)
		replicas[owner.UID] += workload.Replicas
	})
	for i, owner := range owners {
		workloads[i].Replicas = replicas[owner]
	}
	return workloads, err
}

func newWorkload(kind, name string, replicas *int32, template corev1.PodTemplateSpec) Workload {
	return Workload{Kind: kind, Name: name, Replicas: ptr.Deref(replicas, 1), PodLabels: template.Labels}
}

// each lists a page at a time.
func each[L, T runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), visit func(T),
) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageSize = paged.PageSize
	pages.PageBufferSize = 0
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
}
