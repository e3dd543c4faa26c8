package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

// The API server must accept each thing that the webhook does to this pod.
const podWithHooks = `
metadata:
  name: web
  labels: {app: web}
  annotations: {mooring.dev/pre-stop: delay}
spec:
  initContainers:
    - {name: proxy, image: app, restartPolicy: Always, ports: [{containerPort: 80}], startupProbe: {tcpSocket: {port: 80}}}
  containers:
    - {name: sleeps, image: app, lifecycle: {preStop: {exec: {command: [sh, -c, sleep 5]}}}, livenessProbe: {tcpSocket: {port: 81}}}
    - {name: quits, image: app, lifecycle: {preStop: {exec: {command: [nginx, -s, quit]}}}}`

// cloud-provider-aws gives a classic load balancer a check that takes 65 s to fail. Without the
// NLB's long lags, that is slower than a new load balancer.
func TestTheShutdownDelayFollowsALoadBalancerThatWasTakenOver(t *testing.T) {
	t.Parallel()
	h, account := harness.NewBare(t), testclouds.NewAWSClassic(t)
	installChart(t, h, "config: {provider: aws}")
	h.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mooring.dev/safe-rollouts: "true"}}}`)
	h.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop},
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80}]}}`)
	web := h.Service("shop/web")
	instance := account.Launch(cloudtest.Machine{Name: "node", Clusters: []cloud.ClusterID{"blue"}})[0]
	older := cloud.Spec{
		Cluster: cloud.Cluster{ID: "blue"}, Service: cloud.Service{Namespace: "shop", Name: "web", UID: cloud.UID(web.UID)},
	}
	older.Ports = []cloud.Port{{Protocol: cloud.TCP, Port: 80, NodePort: web.Spec.Ports[0].NodePort}}
	older.Targets = []cloud.Target{{Node: "node", Instance: instance}}
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: account.ServeAsOlderController(older).Ingress.Hostname}}
	_, err := h.Client.CoreV1().Services("shop").UpdateStatus(t.Context(), web, metav1.UpdateOptions{})
	require.NoError(t, err)

	setup := setupIn(account, "blue", "delays: {deregistration: 0s, unhealthy: 0s, dns: 0s}").WithArgs("--leader-elect=true")
	start := func() (*harness.Process, string) {
		port, err := harness.FreePort()
		require.NoError(t, err)
		address := fmt.Sprint("127.0.0.1:", port)
		process := h.Start(setup.WithArgs(webhookFlag + address))
		h.AwaitLog(process, "to acquire leader lease")
		return process, address
	}
	awaitSleep := func(address string, seconds int64) (pod *corev1.Pod) {
		t.Helper()
		_, err := h.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Patch(t.Context(), "mooring-rollouts",
			types.JSONPatchType,
			[]byte(`[{"op": "add", "path": "/webhooks/0/clientConfig", "value": {"url": "https://`+address+`/pods"}}]`),
			metav1.PatchOptions{})
		require.NoError(t, err)
		var template corev1.Pod
		require.NoError(t, yaml.UnmarshalStrict([]byte(podWithHooks), &template))
		h.Until(fmt.Sprintf("a sleep of %d s from %s", seconds, address), func() error {
			pod, err = h.Client.CoreV1().Pods("shop").Create(t.Context(), &template, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			require.NoError(t, err)
			if hook := pod.Spec.Containers[0].Lifecycle.PreStop; hook.Sleep == nil || hook.Sleep.Seconds != seconds {
				return fmt.Errorf("the hook is %v", hook)
			}
			return nil
		})
		return pod
	}

	leader, _ := start()
	h.Join(harness.Node{Name: "node", ProviderID: instance.ProviderID})
	h.Service("shop/web", harness.HasAddress,
		harness.HasCondition("LoadBalancerShutdownDelay", metav1.ConditionTrue, "a shutdown delay of 75 s"))

	standby, address := start()
	pod := awaitSleep(address, 75)
	assert.EqualValues(t, 105, *pod.Spec.TerminationGracePeriodSeconds)
	assert.EqualValues(t, 75, pod.Spec.InitContainers[0].Lifecycle.PreStop.Sleep.Seconds)
	assert.EqualValues(t, 28, *pod.Spec.InitContainers[0].StartupProbe.TerminationGracePeriodSeconds)
	assert.EqualValues(t, 28, *pod.Spec.Containers[0].LivenessProbe.TerminationGracePeriodSeconds)
	assert.Equal(t, []string{"sh", "-c", `sleep 75; exec "$@"`, "sh", "nginx", "-s", "quit"},
		pod.Spec.Containers[1].Lifecycle.PreStop.Exec.Command)

	// The dead leader's lease keeps the new process from reading the load balancer.
	standby.Kill()
	leader.Kill()
	_, address = start()
	awaitSleep(address, 75)
}
