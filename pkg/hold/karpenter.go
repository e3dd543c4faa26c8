package hold

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/pods"
)

// Karpenter taints a Node that it has chosen to remove, deletes it, evicts its pods, and then
// terminates the instance. It tries again if the deletion or an eviction is refused.

// HoldDeletion says why a Node's deletion must wait, or returns "". It holds only a Node that
// Karpenter is removing, and that has no pod to hold it with. So no pod waits to be moved.
func (k Keeper) HoldDeletion(ctx context.Context, name string) (string, error) {
	var why string
	err := retry.RetryOnConflict(onConflict, func() (err error) {
		why, err = k.holdNode(ctx, name)
		return err
	})
	return why, err
}

func (k Keeper) holdNode(ctx context.Context, name string) (string, error) {
	node, err := k.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if !mayHoldEvictions(node) || !nodes.HasTaint(node, nodes.KarpenterTaint) || node.DeletionTimestamp != nil {
		return "", nil
	}
	now := time.Now()
	record, recorded := Current(node, now)
	if !recorded {
		// After the deletion, nothing else would show that it was planned.
		if err := k.store(ctx, node, record); err != nil {
			return "", err
		}
	}
	if !now.Before(record.Until) {
		return "", nil
	}
	if last, err := k.lastForKarpenter(ctx, node); err != nil || last != nil {
		return "", err
	}
	return fmt.Sprintf("Mooring keeps Node %s until %s at the latest, because load balancers still send to it",
		node.Name, record.Until.Format(time.RFC3339)), nil
}

// lastForKarpenter returns the pod that Karpenter evicts last, so that no other waits behind it.
// It returns nil if Karpenter evicts none.
func (k Keeper) lastForKarpenter(ctx context.Context, node *corev1.Node) (*corev1.Pod, error) {
	filter := metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(),
		// The API server's cache has an index for this field.
		ResourceVersion: "0",
	}
	var last *corev1.Pod
	err := pods.Each(ctx, k.Client, metav1.NamespaceAll, filter, func(pod *corev1.Pod) {
		if pod.Spec.NodeName == node.Name && karpenterEvicts(pod) && (last == nil || compareTurns(pod, last) > 0) {
			last = pod.DeepCopy()
		}
	})
	return last, err
}

func karpenterEvicts(pod *corev1.Pod) bool {
	taint := &corev1.Taint{Key: nodes.KarpenterTaint, Effect: corev1.TaintEffectNoSchedule}
	tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.ToleratesTaint(klog.Background(), taint, false)
	})
	waitsForItsEnd := pod.Annotations["karpenter.sh/do-not-disrupt"] == "true"
	return isActive(pod) && !tolerates && !waitsForItsEnd && !pods.IsOwnedBy(pod, "Node")
}

// compareTurns orders pods as Karpenter evicts them. Within a turn, it puts last a pod that will
// not end by itself.
func compareTurns(a, b *corev1.Pod) int {
	return cmp.Or(
		cmp.Compare(turnOf(a), turnOf(b)),
		cmp.Compare(staminaOf(a), staminaOf(b)),
		cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name),
	)
}

func turnOf(pod *corev1.Pod) int {
	class := pod.Spec.PriorityClassName
	critical := class == "system-cluster-critical" || class == "system-node-critical"
	switch {
	case critical && pods.IsDaemon(pod):
		return 3
	case critical:
		return 2
	case pods.IsDaemon(pod):
		return 1
	}
	return 0
}

func staminaOf(pod *corev1.Pod) int {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return 1
	}
	return 0
}
