package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

func TestKubectlWarnsOfAServiceThatWillBeRefused(t *testing.T) {
	t.Parallel()
	h, ctx := harness.NewBare(t), t.Context()
	installChart(t, h, "config: {provider: aws}")
	patch := func(client kubernetes.Interface, step string) error {
		_, err := client.AdmissionregistrationV1().ValidatingWebhookConfigurations().
			Patch(ctx, "mooring-services", types.JSONPatchType, []byte("["+step+"]"), metav1.PatchOptions{})
		return err
	}
	apply := func(name, kind, annotations string, flags ...string) string {
		args := append([]string{"--kubeconfig", h.Kubeconfig, "apply", "-f", "-"}, flags...)
		kubectl := exec.CommandContext(ctx, "kubectl", args...)
		kubectl.Stdin = strings.NewReader(fmt.Sprintf(`apiVersion: v1
kind: Service
metadata: {name: %s, namespace: default, annotations: {%s}}
spec: {type: %s, ports: [{port: 80}]}`, name, annotations, kind))
		out, err := kubectl.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	const typo = "mooring.dev/networc: internal"

	// This API server cannot reach a Service, so it gets the replica's URL.
	port, err := harness.FreePort()
	require.NoError(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	require.NoError(t, patch(h.Client,
		`{"op": "add", "path": "/webhooks/0/clientConfig", "value": {"url": "https://`+address+`/services/warn"}}`))
	replica := h.Start(setupIn(testclouds.NewFake(t), "blue").WithArgs(webhookFlag + address))
	h.Until("the webhook", func() error {
		if !strings.Contains(apply("web", "LoadBalancer", typo, "--dry-run=server"), "Warning") {
			return errors.New("kubectl printed no warning")
		}
		return nil
	})

	out := apply("web", "LoadBalancer", typo)
	assert.Contains(t, out, "Warning: Mooring will refuse Service default/web: ")
	assert.Contains(t, out, "did you mean mooring.dev/network?")
	assert.Contains(t, out, "service/web created")
	assert.Contains(t, apply("web", "LoadBalancer", "mooring.dev/retain: maybe"), "mooring.dev/retain")
	assert.NotContains(t, apply("web", "LoadBalancer", ""), "Warning")
	assert.NotContains(t, apply("db", "ClusterIP", typo), "Warning")

	config, err := clientcmd.BuildConfigFromFlags("", h.KubeconfigFor(harness.ServiceAccount))
	require.NoError(t, err)
	assert.ErrorContains(t, patch(kubernetes.NewForConfigOrDie(config),
		`{"op": "add", "path": "/webhooks/0/rules/0/resources", "value": ["secrets"]}`), "ValidatingAdmissionPolicy")

	replica.Kill()
	assert.Contains(t, apply("later", "LoadBalancer", typo), "service/later created", "it fails open")
}
