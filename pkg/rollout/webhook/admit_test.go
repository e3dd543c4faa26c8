package webhook

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/pkg/rollout"
)

// The webhook reads only a part of the pod, and answers with a patch.
func TestThePatchMakesOfTheWholePodWhatPrepareDoes(t *testing.T) {
	needs := rollout.Needs{Gate: true, ShutdownDelay: 40 * time.Second}
	handler := admit(newReviewReader(), func(_ context.Context, pod *corev1.Pod) ([]operation, error) {
		prepared := pod.DeepCopy()
		needs.Prepare(prepared)
		return append(gateSteps(pod, prepared), delaySteps(pod, prepared)...), nil
	})
	patchOf := func(pod []byte) []byte {
		var answer admissionv1.AdmissionReview
		reply := post(handler, strings.NewReader(reviewOf(string(pod))))
		require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &answer), reply.Body.String())
		return answer.Response.Patch
	}
	const spec = `
spec:
  initContainers:
    - {name: setup, image: app}
    - {name: proxy, image: proxy, restartPolicy: Always, ports: [{containerPort: 80}], startupProbe: {tcpSocket: {port: 80}}}
  containers:
    - {name: plain, image: app, livenessProbe: {httpGet: {port: 81}}, readinessProbe: {httpGet: {port: 81}}}
    - {name: sleeps, image: app, lifecycle: {preStop: {exec: {command: [sh, -c, sleep 5]}}, postStart: {sleep: {seconds: 1}}}}
    - {name: quits, image: app, lifecycle: {preStop: {exec: {command: [nginx, -s, quit]}}}}
    - {name: waits, image: app, args: [--shutdown-grace-period=60], lifecycle: {preStop: {exec: {command: [/wait-shutdown]}}}}
    - {name: istio-proxy, image: auto}`
	for _, metadata := range []string{
		"{name: web}", "{annotations: {mooring.dev/pre-stop: delay}}",
		"{annotations: {team: edge}, ownerReferences: [{kind: DaemonSet}]}",
	} {
		before, err := yaml.YAMLToJSON([]byte("metadata: " + metadata + spec))
		require.NoError(t, err)
		patch, err := jsonpatch.DecodePatch(patchOf(before))
		require.NoError(t, err)
		after, err := patch.Apply(before)
		require.NoError(t, err)

		var want, got corev1.Pod
		require.NoError(t, json.Unmarshal(before, &want))
		require.NoError(t, json.Unmarshal(after, &got))
		needs.Prepare(&want)
		assert.Equal(t, want, got)
		assert.Equal(t, len(got.OwnerReferences) > 0, got.Annotations[rollout.EvictDaemonKey] == "true")
		assert.Empty(t, patchOf(after), "a second call changes nothing")
	}
}
