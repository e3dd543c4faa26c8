package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/pods"
)

// Advise says whether the Service's pods will lose requests when they are replaced, and what
// to add. It returns one sentence or two for each finding, and nothing if all is well.
func Advise(
	ctx context.Context, client kubernetes.Interface, planner *loadbalancer.Planner, service *corev1.Service,
) ([]string, error) {
	needs, served := Of(planner, service)
	if !served {
		return nil, nil
	}
	running, err := Pods(ctx, client, service)
	if err != nil {
		return nil, err
	}
	var advice []string
	if needs.Problem != nil {
		advice = append(advice, needs.Problem.Error())
	}
	if unsafe := needs.Describe(running); unsafe != "" {
		advice = append(advice, unsafe+". "+fixFor(ctx, client, service.Namespace))
	}
	return append(advice, needs.OwnRisks(running)...), nil
}

// fixFor says what to do about pods that lack something.
func fixFor(ctx context.Context, client kubernetes.Interface, name string) string {
	// Not everyone who may read pods may read their namespace.
	namespace, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil && namespace.Labels[NamespaceLabel] == "true" {
		return Missed
	}
	return fmt.Sprintf("Add that to their template, or run `kubectl label namespace %s %s=true` and restart them.",
		name, NamespaceLabel)
}

// Missed is the fix for a pod that lacks something although its namespace has the label.
const Missed = "Restart the pods: Mooring adds this only when a pod is created while the Service exists. " +
	"If new pods lack it too, check that the API server can reach Mooring's webhook. " +
	"Pods that are created before the Service selects them need the annotation " + servicesKey + "."

// maxFindings is how many different faults of a Service's pods are named.
const maxFindings = 5

// OwnRisks describes what loses requests and is for the owner to change, since the webhook does not.
func (n Needs) OwnRisks(pods []corev1.Pod) []string {
	var risks []string
	for i := range pods {
		risks = append(risks, n.HookProblems(&pods[i])...)
	}
	risks = lo.Slice(lo.Uniq(risks), 0, maxFindings)
	if n.zonal && slices.ContainsFunc(pods, canMove) {
		risks = append(risks, "Cross-zone balancing is not known to be on. "+
			"Without it, when a zone loses its last pod, "+
			"clients that still come to it reach Nodes without a pod, however long the old pod waits. "+
			"Turn cross-zone balancing on, or keep a pod in each zone at all times.")
	}
	return risks
}

// canMove reports whether the pod's successor may run on another Node.
func canMove(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return owner == nil || owner.Kind != "DaemonSet"
}

// Describe names the pods that lack something, and what they lack. It returns "" if none does.
func (n Needs) Describe(pods []corev1.Pod) string {
	var names, lacks []string
	for i := range pods {
		own := n.Lacks(&pods[i])
		if len(own) > 0 {
			names = append(names, pods[i].Name)
			lacks = append(lacks, own...)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("Requests can be lost when these pods are replaced: %s. They lack %s",
		cloud.Summarize(names), strings.Join(lo.Slice(lo.Uniq(lacks), 0, maxFindings), ", and "))
}

// Pods lists the Service's pods, by name, without those that are stopping or have ended.
func Pods(ctx context.Context, client kubernetes.Interface, service *corev1.Service) ([]corev1.Pod, error) {
	filter := pods.SelectedBy(service)
	// Resource version 0 is answered from the API server's cache.
	filter.ResourceVersion = "0"
	var found []corev1.Pod
	err := pods.Each(ctx, client, service.Namespace, filter, func(pod *corev1.Pod) { found = append(found, *pod) })
	if err != nil {
		return nil, fmt.Errorf("list the pods of Service %s/%s: %w", service.Namespace, service.Name, err)
	}
	slices.SortFunc(found, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(found, isStoppingOrEnded), nil
}

func isStoppingOrEnded(pod corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return ended || pod.DeletionTimestamp != nil
}
