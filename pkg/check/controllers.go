package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/snapshot"
)

// subject is that of the findings on other cloud controllers. Scripts match it in the JSON output.
const subject = "predecessor"

var controllerImage = regexp.MustCompile(`cloud-controller-manager|cloud-provider-aws`)

// otherControllers looks for another cloud controller, which would fight Mooring. The
// lease is not enough: DigitalOcean's runs without one.
func (r *Report) otherControllers(ctx context.Context, client kubernetes.Interface) {
	before := len(r.Findings)
	for _, look := range []func(context.Context, kubernetes.Interface) error{r.workloads, r.leases} {
		if err := look(ctx, client); err != nil {
			r.add(subject, cloud.Untested, "run the check with the right to list workloads and leases",
				"could not look: %v", err)
		}
	}
	if len(r.Findings) == before {
		r.add(subject, cloud.Passed, "", "no other cloud controller is running")
	}
}

func isOtherController(pod corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, func(container corev1.Container) bool {
		return controllerImage.MatchString(container.Image) && !strings.Contains(container.Image, "mooring")
	})
}

func (r *Report) workloads(ctx context.Context, client kubernetes.Interface) error {
	before := len(r.Findings)
	running := func(kind string, object metav1.ObjectMeta, stop string) {
		r.add(subject, cloud.Failed, "before starting Mooring, "+stop, "%s %s/%s is still running",
			kind, object.Namespace, object.Name)
	}
	deployments, err := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range deployments.Items {
		if isOtherController(d.Spec.Template.Spec) &&
			(d.Spec.Replicas == nil || *d.Spec.Replicas > 0 || d.Status.Replicas > 0) {
			running("Deployment", d.ObjectMeta,
				fmt.Sprintf("run `kubectl -n %s scale deployment %s --replicas=0`", d.Namespace, d.Name))
		}
	}
	daemons, err := client.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range daemons.Items {
		// One that was parked on a selector that matches no Node is stopped.
		if isOtherController(d.Spec.Template.Spec) &&
			(d.Status.ObservedGeneration == 0 || d.Status.DesiredNumberScheduled > 0) {
			running("DaemonSet", d.ObjectMeta,
				fmt.Sprintf("save its manifest and run `kubectl -n %s delete daemonset %s`", d.Namespace, d.Name))
		}
	}
	if len(r.Findings) > before {
		return nil
	}
	filter := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	return pods.Each(ctx, client, metav1.NamespaceSystem, filter, func(pod *corev1.Pod) {
		if isOtherController(pod.Spec) {
			running("Pod", pod.ObjectMeta, "stop it; for a static pod, move its manifest off the Node")
		}
	})
}

func (r *Report) leases(ctx context.Context, client kubernetes.Interface) error {
	leases, err := snapshot.Leases(ctx, client)
	for _, lease := range leases {
		if lease.Held && !lease.Mooring {
			r.add(subject, cloud.Failed,
				"stop that controller and let its lease run out, or to run beside it set servicesOnly: true",
				"another program (%s) holds the lease kube-system/%s", lease.Holder, lease.Name)
		}
	}
	return err
}
