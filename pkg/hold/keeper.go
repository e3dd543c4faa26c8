package hold

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/pods"
)

// spotLimit is how long a pod may go on running on a Spot Node that is drained. The cause may
// be a notice of 120 s, and the pod must have stopped by then.
const spotLimit = 105 * time.Second

// spotLabels are those that Karpenter, EKS, eksctl and kOps give a Spot Node.
var spotLabels = map[string]string{
	"karpenter.sh/capacity-type":          "spot",
	"eks.amazonaws.com/capacityType":      "spot",
	"node-lifecycle":                      "spot",
	"node.kubernetes.io/lifecycle":        "spot",
	"node-role.kubernetes.io/spot-worker": "true",
}

// onConflict has enough steps for a Node that several controllers write at once.
var onConflict = wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Jitter: 1}

// Keeper decides whether an eviction, or a Node's deletion, must wait. It reads from the API
// server each time: a cache might not show the cordon that came a moment before.
//
// A drain ends when its last pod has gone. So one pod is enough to hold a Node, and the others
// move meanwhile. That pod stays in service.
type Keeper struct {
	Client kubernetes.Interface
	// ReliesOnHold reports whether the pod's own shutdown delay is too short to hold its Node.
	ReliesOnHold func(context.Context, *corev1.Pod) (bool, error)
}

// Eviction is a request to evict a pod.
type Eviction struct {
	Pod types.NamespacedName
	// GracePeriod is nil unless the request replaces the pod's own.
	GracePeriod *time.Duration
}

// HoldEviction says why the eviction must wait, or returns "".
func (k Keeper) HoldEviction(ctx context.Context, eviction Eviction) (string, error) {
	pod, err := k.activePod(ctx, eviction.Pod)
	if pod == nil || err != nil {
		return "", err
	}
	var why string
	err = retry.RetryOnConflict(onConflict, func() (err error) {
		why, err = k.holdPod(ctx, pod, eviction)
		return err
	})
	return why, err
}

func (k Keeper) holdPod(ctx context.Context, pod *corev1.Pod, eviction Eviction) (string, error) {
	node, err := k.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil || !mayHoldEvictions(node) {
		return "", err
	}
	now := time.Now()
	record, recorded := Current(node, now)
	if recorded && !now.Before(record.Until) {
		return "", nil
	}
	chosen, err := k.isChosen(ctx, pod, node, record)
	if err != nil || !chosen {
		return "", err
	}
	if !recorded || record.Pod != eviction.Pod.String() {
		record.Pod = eviction.Pod.String()
		if err := k.store(ctx, node, record); err != nil {
			return "", err
		}
	}
	release := releaseTime(pod, eviction, node, record)
	if !now.Before(release) {
		return "", nil
	}
	return fmt.Sprintf("Mooring keeps this pod in service until %s at the latest, "+
		"so that Node %s is not switched off while load balancers still send to it",
		release.Format(time.RFC3339), node.Name), nil
}

// mayHoldEvictions reports whether the Node is being drained by someone who waits for its pods.
func mayHoldEvictions(node *corev1.Node) bool {
	switch {
	case !metav1.HasAnnotation(node.ObjectMeta, nodes.DelayDeletionKey):
		// No load balancer needs a hold, or no leader would end it on time.
		return false
	case nodes.HasTaint(node, nodes.AutoscalerTaint):
		// It waits for the annotation, and would give up on an eviction after 2 minutes.
		return false
	case nodes.HasTaint(node, nodes.SpotNoticeTaint):
		// The machine stops at a fixed time, drained or not.
		return false
	}
	return node.Spec.Unschedulable || nodes.StageOf(node) == nodes.Leaving
}

// isChosen reports whether this is the pod that holds the Node.
func (k Keeper) isChosen(ctx context.Context, pod *corev1.Pod, node *corev1.Node, record Record) (bool, error) {
	if nodes.HasTaint(node, nodes.KarpenterTaint) {
		last, err := k.lastForKarpenter(ctx, node)
		return last != nil && last.UID == pod.UID, err
	}
	// Other tools may skip any pod. But one that has asked for a pod will ask for it again.
	namespace, name, _ := strings.Cut(record.Pod, "/")
	if namespace == pod.Namespace && name == pod.Name {
		return true, nil
	}
	if relies, err := k.ReliesOnHold(ctx, pod); err != nil || !relies {
		return false, err
	}
	if name == "" {
		return true, nil
	}
	holder, err := k.activePod(ctx, types.NamespacedName{Namespace: namespace, Name: name})
	return holder == nil || holder.Spec.NodeName != node.Name, err
}

// releaseTime is when the pod that holds a Node may be told to stop.
func releaseTime(pod *corev1.Pod, eviction Eviction, node *corev1.Node, record Record) time.Time {
	sleep := pods.NewPod(pod).ShutdownDelay
	seconds := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	// More would change nothing, and could overflow.
	grace := time.Duration(min(seconds, int64(Longest/time.Second))) * time.Second
	if eviction.GracePeriod != nil {
		grace = max(*eviction.GracePeriod, 0)
		sleep = min(sleep, grace)
	}
	release := record.Until
	if !record.isProvisional() {
		// The pod's own sleep is the last part of the hold.
		release = release.Add(-sleep)
	}
	if !isSpot(node) || record.Planned {
		return release
	}
	// A hold must not take away the pod's own time to stop.
	if latest := record.Since.Add(spotLimit - grace); latest.Before(release) {
		return latest
	}
	return release
}

func isSpot(node *corev1.Node) bool {
	for key, value := range spotLabels {
		if strings.EqualFold(node.Labels[key], value) {
			return true
		}
	}
	return false
}

// activePod returns nil unless the pod is on a Node, and has not been told to stop.
func (k Keeper) activePod(ctx context.Context, name types.NamespacedName) (*corev1.Pod, error) {
	// Mooring may list pods, but not get them.
	filter := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name.Name).String()}
	var found *corev1.Pod
	err := pods.Each(ctx, k.Client, name.Namespace, filter, func(pod *corev1.Pod) {
		if pod.Name == name.Name && isActive(pod) {
			found = pod.DeepCopy()
		}
	})
	return found, err
}

func isActive(pod *corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !ended
}

func (k Keeper) store(ctx context.Context, node *corev1.Node, record Record) error {
	return Annotate(ctx, k.Client, node, map[string]*string{nodes.HoldKey: new(record.Annotation())})
}
