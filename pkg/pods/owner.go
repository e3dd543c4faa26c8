package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsDaemon reports whether a DaemonSet runs the pod.
func IsDaemon(pod *corev1.Pod) bool { return IsOwnedBy(pod, "DaemonSet") }

// IsOwnedBy reports whether the pod has an owner of the kind.
func IsOwnedBy(pod *corev1.Pod, kind string) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == kind
	})
}
