package nodes

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The annotations with which Mooring holds a Node.
const (
	// HoldKey records the hold of a Node that is leaving or being drained.
	HoldKey = "mooring.dev/hold"
	// DelayDeletionKey makes the Cluster Autoscaler wait before it deletes the Node. That goes
	// by a copy of the Node from before its own taint, so every Node has this in advance.
	DelayDeletionKey = "delay-deletion.cluster-autoscaler.kubernetes.io/mooring"
)

// Taints that say who is removing a Node.
const (
	AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	KarpenterTaint  = "karpenter.sh/disrupted"
	SpotNoticeTaint = "aws-node-termination-handler/spot-itn"
)

// leavingTaints announce that a Node is about to stop. The termination handler's
// rebalance-recommendation is not among them: such a Node may run on for days.
var leavingTaints = []string{
	AutoscalerTaint,
	KarpenterTaint,
	SpotNoticeTaint,
	"aws-node-termination-handler/asg-lifecycle-termination",
	"aws-node-termination-handler/scheduled-maintenance",
}

// Stage is how far a Node is on its way out of the cluster.
type Stage string

// The stages of a Node.
const (
	// Staying includes a Node that is only cordoned.
	Staying Stage = ""
	// Draining is cordoned, and an eviction on it has been held. It may be switched off next, or come back.
	Draining Stage = "draining"
	// Leaving is being deleted, scaled away or interrupted.
	Leaving Stage = "leaving"
)

// StageOf returns the Node's stage.
func StageOf(node *corev1.Node) Stage {
	switch {
	case node.DeletionTimestamp != nil || hasLeavingTaint(node):
		return Leaving
	case node.Spec.Unschedulable && IsExcluded(node):
		// kOps and EKS's managed node groups announce a removal in this way.
		return Leaving
	case node.Spec.Unschedulable && metav1.HasAnnotation(node.ObjectMeta, HoldKey):
		return Draining
	}
	return Staying
}

func hasLeavingTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(leavingTaints, func(key string) bool { return HasTaint(node, key) })
}

// IsExcluded reports whether the Node's label keeps it out of load balancers.
func IsExcluded(node *corev1.Node) bool {
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	if !labelled {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}
