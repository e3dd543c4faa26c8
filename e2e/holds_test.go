package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/nodes"
)

// It runs with servicesOnly, where the chart lets Mooring do least to a Node. e2e/cluster has the other mode.
func TestLeavingNodeIsHeldOnlyWhileMooringRuns(t *testing.T) {
	t.Parallel()
	h, ctx := harness.NewBare(t), t.Context()
	output, err := runHelm(t, "image: {repository: mooring}\nconfig: {provider: aws, clusterID: blue, servicesOnly: true}",
		"upgrade", "--install", "--reset-values", "--kubeconfig="+h.Kubeconfig)
	require.NoError(t, err, output)
	require.NoError(t, h.Cluster.AwaitRBAC(ctx))

	// This API server cannot reach a Service.
	port, err := harness.FreePort()
	require.NoError(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	for name, path := range map[string]string{"evictions.mooring.dev": "/evictions", "nodes.mooring.dev": "/nodes"} {
		patch := fmt.Sprintf(`{"webhooks": [{"name": %q, "clientConfig": {"service": null, "url": "https://%s%s"}}]}`,
			name, address, path)
		_, err := h.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
			Patch(ctx, "mooring-rollouts", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(t, err)
	}

	testCloud := testclouds.NewFake(t)
	names := []string{"drained", "empty", "staying"}
	for _, name := range names {
		joinManaged(t, h, name, cloudtest.LaunchIn(testCloud, "blue", name).ProviderID, nil)
	}
	setup := setupIn(testCloud, "blue", "servicesOnly: true", "delays: {deregistration: 10m}")
	mooring := h.Start(setup.WithArgs(webhookFlag + address))
	web := withClass(loadbalancer.Class, harness.LoadBalancer("web", nil))
	web.Spec.Selector = map[string]string{"app": "web"}
	h.Expose(web)
	for _, name := range names {
		h.Node(name, func(node *corev1.Node) error {
			if !metav1.HasAnnotation(node.ObjectMeta, nodes.DelayDeletionKey) {
				return errors.New("the Cluster Autoscaler would not wait for it")
			}
			return nil
		})
	}
	for _, name := range []string{"web-1", "web-2"} {
		h.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, namespace: default, labels: {app: web}},
  spec: {nodeName: drained, containers: [{name: web, image: web, lifecycle: {preStop: {sleep: {seconds: 10}}}}]}}`)
	}
	evict := func(name string, options metav1.DeleteOptions) error {
		return h.Client.CoreV1().Pods("default").EvictV1(ctx, &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Name: name}, DeleteOptions: &options,
		})
	}
	deleteEmpty := func() error { return h.Client.CoreV1().Nodes().Delete(ctx, "empty", metav1.DeleteOptions{}) }

	h.EditNode("drained", func(node *corev1.Node) { node.Spec.Unschedulable = true })
	require.NoError(t, evict("web-1", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
	assert.NotContains(t, h.Node("drained").Annotations, nodes.HoldKey, "after a dry run")

	err = evict("web-1", metav1.DeleteOptions{})
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	assert.NoError(t, evict("web-2", metav1.DeleteOptions{}), "one pod is enough")
	h.AwaitEvent(harness.OnNode("drained"), "Normal NodeHeld")

	h.EditNode("empty", func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: nodes.KarpenterTaint, Effect: corev1.TaintEffectNoSchedule}}
	})
	err = deleteEmpty()
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)

	mooring.Kill()
	assert.NoError(t, evict("web-1", metav1.DeleteOptions{}))
	assert.NoError(t, deleteEmpty())
}
