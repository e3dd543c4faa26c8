package rollout

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/pkg/pods"
)

// EvictDaemonKey makes the Cluster Autoscaler evict a DaemonSet's pod from an empty Node too.
const EvictDaemonKey = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"

// askForEviction keeps a DaemonSet's pod from dying with its Node while it is still an endpoint.
// The other Nodes would go on sending requests to it.
func askForEviction(pod *corev1.Pod) {
	if pods.IsDaemon(pod) && !metav1.HasAnnotation(pod.ObjectMeta, EvictDaemonKey) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, EvictDaemonKey, "true")
	}
}
