//go:build cluster && linux

package cluster_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/e2e/cluster"
)

// These take the steps of the tools that remove Nodes, in their order and with their own default times.

// drainAndSwitchOff is `kubectl drain`, and the end of the machine as soon as that returns. Cluster API does the same.
func drainAndSwitchOff(t *testing.T, c *cluster.Cluster, node *cluster.Node) {
	c.Kubectl(t, "drain", node.Name, "--ignore-daemonsets")
	c.Terminate(t, node)
}

// excludeAndDrain first sets the label that kOps and EKS's managed node groups do.
func excludeAndDrain(t *testing.T, c *cluster.Cluster, node *cluster.Node) {
	c.Kubectl(t, "label", "node", node.Name, corev1.LabelNodeExcludeBalancers+"=")
	drainAndSwitchOff(t, c, node)
}

// clusterAutoscaler follows cluster-autoscaler/core/scaledown/actuation, with the manual's
// --node-deletion-delay-timeout. MOORING_AUTOSCALER_TIMEOUT measures what another value loses.
func clusterAutoscaler(t *testing.T, c *cluster.Cluster, node *cluster.Node) {
	const (
		delayAfterTaint    = 5 * time.Second
		maxPodEvictionTime = 2 * time.Minute
		poll               = 5 * time.Second
	)
	beforeTaint := nodeObject(t, c, node)
	c.Kubectl(t, "taint", "node", node.Name, "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
	c.Kubectl(t, "cordon", node.Name)
	time.Sleep(delayAfterTaint)

	// It evicts a DaemonSet's pod from an occupied Node, or if the pod asks. It does not wait for that one to go.
	occupied := func() bool { return slices.ContainsFunc(podsOn(t, c, node), isMovable) }
	evictsAll := occupied()
	giveUp := time.Now().Add(c.Scaled(maxPodEvictionTime))
	var evictions sync.WaitGroup
	for _, pod := range podsOn(t, c, node) {
		if !evictsAll && pod.Annotations["cluster-autoscaler.kubernetes.io/enable-ds-eviction"] != "true" {
			continue
		}
		evictions.Go(func() {
			for err := evict(t, c, pod); err != nil; err = evict(t, c, pod) {
				if time.Now().After(giveUp) {
					assert.False(t, isMovable(pod), "the autoscaler gives up on %s: %v", pod.Name, err)
					return
				}
				time.Sleep(10 * time.Second)
			}
		})
	}
	evictions.Wait()
	for giveUp := time.Now().Add(cluster.Patience); occupied(); time.Sleep(poll) {
		require.True(t, time.Now().Before(giveUp), "the pods do not go")
	}

	// It waits only if the copy from before its taint had such an annotation.
	timeout, err := time.ParseDuration(cmp.Or(os.Getenv("MOORING_AUTOSCALER_TIMEOUT"), "10m"))
	require.NoError(t, err)
	giveUp = time.Now().Add(c.Scaled(timeout))
	for waits := delaysDeletion(beforeTaint); waits; waits = delaysDeletion(nodeObject(t, c, node)) {
		if time.Now().After(giveUp) {
			t.Error("the hold outlasts --node-deletion-delay-timeout")
			break
		}
		time.Sleep(poll)
	}
	c.Terminate(t, node)
}

func delaysDeletion(node *corev1.Node) bool {
	for key := range node.Annotations {
		if strings.HasPrefix(key, "delay-deletion.cluster-autoscaler.kubernetes.io/") {
			return true
		}
	}
	return false
}

// karpenter follows its disruption, nodeclaim/lifecycle and node/termination controllers. The tests' pods have no
// priority class, and none tolerates its taint.
func karpenter(t *testing.T, c *cluster.Cluster, node *cluster.Node) {
	const minDrainTime = 5 * time.Second
	c.Kubectl(t, "patch", "node", node.Name, "--patch", `{"metadata": {"finalizers": ["karpenter.sh/termination"]}}`)
	c.Kubectl(t, "taint", "node", node.Name, "karpenter.sh/disrupted:NoSchedule")
	c.Await(t, "the deletion of "+node.Name, func() error {
		err := c.Kube.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{})
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})

	c.Kubectl(t, "label", "node", node.Name, corev1.LabelNodeExcludeBalancers+"=karpenter")
	start := time.Now()
	c.Await(t, "the drain of "+node.Name, func() error {
		turn := podsOn(t, c, node)
		if len(turn) == 0 {
			return nil
		}
		if slices.ContainsFunc(turn, isMovable) {
			turn = slices.DeleteFunc(turn, func(pod corev1.Pod) bool { return !isMovable(pod) })
		}
		refusals := []error{fmt.Errorf("%d pods are left", len(turn))}
		for _, pod := range turn {
			if pod.DeletionTimestamp == nil {
				refusals = append(refusals, evict(t, c, pod))
			}
		}
		time.Sleep(time.Second)
		return errors.Join(refusals...)
	})
	time.Sleep(time.Until(start.Add(minDrainTime)))
	c.Terminate(t, node)
	c.Kubectl(t, "patch", "node", node.Name, "--patch", `{"metadata": {"finalizers": null}}`)
}

func nodeObject(t *testing.T, c *cluster.Cluster, node *cluster.Node) *corev1.Node {
	object, err := c.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
	require.NoError(t, err)
	return object
}

func podsOn(t *testing.T, c *cluster.Cluster, node *cluster.Node) []corev1.Pod {
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name}
	list, err := c.Kube.CoreV1().Pods("").List(t.Context(), onNode)
	require.NoError(t, err)
	return list.Items
}

func isMovable(pod corev1.Pod) bool { return metav1.GetControllerOf(&pod).Kind != "DaemonSet" }

func evict(t *testing.T, c *cluster.Cluster, pod corev1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	if err := c.Kube.CoreV1().Pods(pod.Namespace).EvictV1(t.Context(), eviction); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
