package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/pkg/loadbalancer"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const (
	lbcClass = "service.k8s.aws/nlb"
	eksRole  = "arn:aws:iam::123456789012:role/mooring"
	// eksKey is the access key that the role's sessions have.
	eksKey = "ASIAMOORINGROLE"
)

// eks is a cluster with the chart's values for EKS, on a simulated account.
type eks struct {
	*amazon
	// metadata stands for an instance metadata service, which must not be asked.
	metadata string
}

func (e eks) step(name string, run func(*testing.T, eks)) {
	e.t.Helper()
	e.t.Run(name, func(t *testing.T) {
		run(t, eks{&amazon{Test: e.With(t), t: t, sim: e.sim, env: e.env}, e.metadata})
	})
}

// install returns the Deployment's pod.
func (e eks) install(flags ...string) corev1.PodSpec {
	e.t.Helper()
	values := fmt.Sprintf(`
image: {repository: mooring}
config: {clusterID: blue, aws: {region: us-east-1, vpcID: %s, readLag: 50ms, rateMultiplier: 1000}}`, e.env.VPC.ID)
	args := []string{"upgrade", "--install", "--reset-values", "--kubeconfig=" + e.Kubeconfig}
	output, err := runHelm(e.t, values, append(append(args, "--values=../deploy/values/eks.yaml"), flags...)...)
	require.NoError(e.t, err, output)
	require.NoError(e.t, e.Cluster.AwaitRBAC(e.t.Context()))
	deployment, err := e.Client.AppsV1().Deployments("kube-system").Get(e.t.Context(), "mooring", metav1.GetOptions{})
	require.NoError(e.t, err)
	return deployment.Spec.Template.Spec
}

// setup runs the pod with no credentials but those that it is given.
func (e eks) setup(pod corev1.PodSpec) harness.Setup {
	return podSetup(e.t, e.Test, pod).
		WithEnv("AWS_ENDPOINT_URL="+e.sim.Start(), "AWS_EC2_METADATA_SERVICE_ENDPOINT="+e.metadata)
}

// withPodIdentity adds what EKS's webhook does, and stands in for the Pod Identity Agent.
func (e eks) withPodIdentity(pod corev1.PodSpec) harness.Setup {
	const token = "a projected token"
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/credentials" || r.Header.Get("Authorization") != token {
			http.Error(w, "unknown token", http.StatusForbidden)
			return
		}
		assert.NoError(e.t, json.NewEncoder(w).Encode(map[string]any{
			"AccessKeyId": eksKey, "SecretAccessKey": "s", "Token": "t", "Expiration": time.Now().Add(time.Hour),
		}))
	}))
	e.t.Cleanup(agent.Close)
	file := filepath.Join(e.t.TempDir(), "eks-pod-identity-token")
	require.NoError(e.t, os.WriteFile(file, []byte(token), 0o400))
	return e.setup(pod).WithEnv(
		"AWS_CONTAINER_CREDENTIALS_FULL_URI="+agent.URL+"/v1/credentials",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="+file)
}

// holdLease writes the standard lease as the named program would.
func (e eks) holdLease(program string) {
	e.t.Helper()
	lease, err := json.Marshal(coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: "cloud-controller-manager"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &program, LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
		},
	})
	require.NoError(e.t, err)
	_, err = e.Client.CoordinationV1().Leases("kube-system").Patch(e.t.Context(), "cloud-controller-manager",
		types.ApplyPatchType, lease, metav1.PatchOptions{FieldManager: program, Force: new(true)})
	require.NoError(e.t, err)
}

func TestEKS(t *testing.T) {
	t.Parallel()
	sim := awssim.New()
	t.Cleanup(sim.Close)
	sim.SetKey(awssim.Key{ID: eksKey})
	metadata := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the instance metadata service was asked for %s", r.URL.Path)
	}))
	t.Cleanup(metadata.Close)
	e := eks{&amazon{Test: harness.NewBare(t), t: t, sim: sim, env: sim.AddEnvironment("blue")}, metadata.URL}
	e.holdLease("aws-cloud-controller-manager")

	e.step("Fargate alone, with IRSA", testFargateAlone)
	node := e.env.AddNode(awssim.Instance{})
	joinManaged(t, e.Test, "a", node.ProviderID(), map[string]string{corev1.LabelTopologyRegion: awssim.DefaultRegion})
	e.step("its own lease, with Pod Identity", testOwnLease)
	e.step("Nodes", testNodesAreLeftAlone)
	e.step("class webhook", testClassWebhook)
	e.step("branch interfaces", func(t *testing.T, e eks) { testBranchInterfaces(t, e, node) })
	e.step("hand-over", func(t *testing.T, e eks) { testHandoverOfPodInterfaces(t, e, node) })
}

func testOwnLease(t *testing.T, e eks) {
	pod := e.install()
	fits, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod}).Match(e.Node("a"))
	require.NoError(t, err)
	assert.True(t, fits, "it needs no control-plane Node")
	assert.False(t, pod.HostNetwork)
	assert.Empty(t, pod.Containers[0].ReadinessProbe.HTTPGet.Host)
	assert.Contains(t, pod.Containers[0].Args, "--bind-address=0.0.0.0")

	e.holdLease("mooring")
	e.sim.ResetCalls()
	controller := e.Start(e.withPodIdentity(pod))
	e.AwaitLog(controller, "Waiting until no replica with the other value of servicesOnly leads")
	assert.NotContains(t, controller.Log(), "Started the controllers")
	e.holdLease("aws-cloud-controller-manager")

	e.CreateService(harness.LoadBalancer("theirs", nil))
	e.Expose(withClass(loadbalancer.Class, harness.LoadBalancer("web", nil)))
	chartAWS{Sim: e.sim}.assertOnlyKeyUsed(t, eksKey)
	status := e.Run(harness.Setup{}, "status")
	assert.Regexp(t, `(?s)Leader: \S+, renewed.*default/web`, status.Stdout)
	assert.Regexp(t, `default/theirs .* unmanaged +OtherController`, status.Stdout)
	e.DeleteService("web")
	e.AwaitServiceGone("web")
	e.DeleteService("theirs")

	e.Stop(controller)
	exits(t, e.Run(harness.Setup{}, "status"), 1, "no replica holds the lease")
}

// assertLeftAlone allows only for the annotations of a hold.
func (e eks) assertLeftAlone(before *corev1.Node) {
	e.t.Helper()
	now := e.Node(before.Name)
	assert.Equal(e.t, before.Spec, now.Spec)
	assert.Equal(e.t, before.Status, now.Status)
	assert.Equal(e.t, before.Labels, now.Labels)
	assert.Empty(e.t, e.Events(harness.OnNode(before.Name)))
}

func testNodesAreLeftAlone(t *testing.T, e eks) {
	ctx := t.Context()
	joining, dead := e.env.AddNode(awssim.Instance{}), e.env.AddNode(awssim.Instance{})
	e.Register(harness.Node{Name: "joining", ProviderID: joining.ProviderID()})
	joinManaged(t, e.Test, "dead", dead.ProviderID(), nil)
	e.SetReady("dead", false)
	e.sim.SetInstanceState(dead.ID, awssim.Terminated)
	before := []*corev1.Node{e.Node("joining"), e.Node("dead")}

	controller := e.Start(e.withPodIdentity(e.install("--set=config.networks.all.cidrs={10.0.0.0/8}")).
		WithArgs("--node-monitor-period=100ms"))
	node := e.Node("a", harness.Labeled("network.mooring.dev/all", "true"), harness.Labeled("mooring.dev/cpus", "2"))
	assert.Empty(t, node.Status.Addresses)
	assert.NotContains(t, node.Labels, corev1.LabelTopologyZone)
	e.Expose(withClass(loadbalancer.Class, harness.LoadBalancer("web", nil)))
	e.DeleteService("web")
	e.AwaitServiceGone("web")
	e.Stop(controller)
	for _, node := range before {
		e.assertLeftAlone(node)
		e.DeleteNode(node.Name)
	}

	config, err := clientcmd.BuildConfigFromFlags("", e.KubeconfigFor(harness.ServiceAccount))
	require.NoError(t, err)
	config.QPS = -1
	nodes, dryRun := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes(), []string{metav1.DryRunAll}
	patch := func(body string, subresource ...string) error {
		_, err := nodes.Patch(ctx, "a", types.MergePatchType, []byte(body), metav1.PatchOptions{DryRun: dryRun},
			subresource...)
		return err
	}
	for _, body := range []string{
		`{"spec": {"taints": [{"key": "mooring.dev/a", "effect": "NoExecute"}]}}`,
		`{"spec": {"unschedulable": true}}`,
		`{"metadata": {"labels": {"team": "a"}}}`,
		`{"metadata": {"labels": {"kubernetes.io/os": "windows"}}}`,
		`{"metadata": {"labels": {"kubernetes.io/os": null}}}`,
		`{"metadata": {"annotations": {"delay-deletion.cluster-autoscaler.kubernetes.io/other": "a"}}}`,
		`{"metadata": {"finalizers": ["mooring.dev/a"]}}`,
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]}}`,
	} {
		assert.ErrorContains(t, patch(body), "Mooring may change only its own labels and annotations", body)
	}
	assert.NoError(t, patch(`{"metadata": {"labels": {"mooring.dev/cpus": null}, "annotations":
		{"mooring.dev/hold": "a", "delay-deletion.cluster-autoscaler.kubernetes.io/mooring": "a"}}}`))
	assert.True(t, apierrors.IsForbidden(patch(`{"status": {"addresses": []}}`, "status")))
	assert.True(t, apierrors.IsForbidden(nodes.Delete(ctx, "a", metav1.DeleteOptions{DryRun: dryRun})))
}

// This API server cannot reach a Service, so the test gives it the replica's URL.
func testClassWebhook(t *testing.T, e eks) {
	ctx, services := t.Context(), e.Client.CoreV1().Services("default")
	dryRun := []string{metav1.DryRunAll}
	create := func(service *corev1.Service) (class string, err error) {
		created, err := services.Create(ctx, service, metav1.CreateOptions{DryRun: dryRun})
		if err != nil || created.Spec.LoadBalancerClass == nil {
			return "", err
		}
		return *created.Spec.LoadBalancerClass, nil
	}
	inner := harness.LoadBalancer("inner", nil)
	inner.Spec.Type = corev1.ServiceTypeClusterIP
	e.CreateService(harness.LoadBalancer("old", nil))

	pod := e.install("--set=classWebhook.enabled=true")
	e.Until("the webhook to fail closed", func() error {
		if _, err := create(harness.LoadBalancer("new", nil)); err == nil {
			return errors.New("the Service was admitted")
		}
		return nil
	})
	// With no replica, all else works, and so does an upgrade of the chart itself.
	e.CreateService(inner)
	e.EditService("old", func(service *corev1.Service) { service.Annotations["edited"] = "true" })
	_, err := create(withClass("example.com/other", harness.LoadBalancer("new", nil)))
	assert.NoError(t, err)
	replacing := e.install("--set=classWebhook.enabled=true,metrics.expose=true", replaceLBC)

	external := harness.LoadBalancer("new", map[string]string{awsPrefix + "type": "external"})
	for _, test := range []struct {
		pod                corev1.PodSpec
		config             string
		class, ofAnnotated string
	}{
		{pod, "", loadbalancer.Class, ""},
		{replacing, ", loadBalancerController: {replace: true}", lbcClass, lbcClass},
	} {
		port, err := harness.FreePort()
		require.NoError(t, err)
		address := fmt.Sprint("127.0.0.1:", port)
		config := filepath.Join(t.TempDir(), "config.yaml")
		text := strings.Replace(e.yaml().Config, "}", test.config+"}", 1) + servicesOnly
		require.NoError(t, os.WriteFile(config, []byte(text), 0o400))
		e.pointClassWebhookAt(address)
		controller := e.Start(e.withPodIdentity(test.pod).
			WithArgs(webhookFlag+address, "--cloud-config="+config, "--leader-elect=false"))
		e.Until("the class "+test.class, func() error {
			if class, err := create(harness.LoadBalancer("new", nil)); class != test.class {
				return fmt.Errorf("it is %q: %w", class, err)
			}
			return nil
		})
		class, err := create(external)
		require.NoError(t, err)
		assert.Equal(t, test.ofAnnotated, class)

		changed, err := services.Patch(ctx, "inner", types.MergePatchType, []byte(`{"spec": {"type": "LoadBalancer"}}`),
			metav1.PatchOptions{DryRun: dryRun})
		require.NoError(t, err)
		assert.Equal(t, &test.class, changed.Spec.LoadBalancerClass)
		if test.class == lbcClass {
			created := e.Expose(harness.LoadBalancer("new", nil))
			assert.Equal(t, "internal", e.balancer().Scheme)
			e.EditService("new", func(service *corev1.Service) { service.Spec.LoadBalancerClass = nil })
			assert.Equal(t, created.Spec.LoadBalancerClass, e.Service("new").Spec.LoadBalancerClass)
			e.DeleteService("new")
			e.AwaitServiceGone("new")
		}
		controller.Kill()
	}
	e.DeleteService("old")
	e.DeleteService("inner")
	// Helm would not overwrite the URL.
	require.NoError(t, e.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Delete(ctx, "mooring-rollouts", metav1.DeleteOptions{}))
}

func (e eks) pointClassWebhookAt(address string) {
	e.t.Helper()
	patch := fmt.Sprintf(`{"webhooks": [{"name": "services.mooring.dev",
		"clientConfig": {"service": null, "url": "https://%s/services/class"}}]}`, address)
	_, err := e.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Patch(e.t.Context(), "mooring-rollouts", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(e.t, err)
}

func TestChartDisablesInstanceMetadataOnce(t *testing.T) {
	t.Parallel()
	const values = "image: {repository: mooring}\nconfig: {clusterID: a, aws: {region: a, vpcID: a}}\n"
	for _, more := range []string{"", `extraEnv: [{name: AWS_EC2_METADATA_DISABLED, value: "true"}]`} {
		output, err := runHelm(t, values+more, "template", "--values=../deploy/values/eks.yaml")
		require.NoError(t, err, output)
		assert.Equal(t, 1, strings.Count(output, "AWS_EC2_METADATA_DISABLED"), more)
	}
}

func TestChartRefusesValuesThatDoNotFitServicesOnly(t *testing.T) {
	t.Parallel()
	const image, named = "image: {repository: mooring}\n", "config: {clusterID: a, aws: {region: a, vpcID: a}}\n"
	for values, names := range map[string]string{
		"config: {clusterID: blue}":                                             "config.aws.vpcID",
		"config: {servicesOnly: false}":                                         "needs config.servicesOnly",
		named + "useServiceAccountCredentials: true":                            "do not go with config.servicesOnly",
		named + "classWebhook: {enabled: true}\nsafeRollouts: {enabled: false}": "classWebhook.enabled needs",
	} {
		output, err := runHelm(t, image+values,
			"template", "--kube-version=1.34.0", "--values=../deploy/values/eks.yaml")
		require.Error(t, err, values)
		assert.Contains(t, output, names)
	}
}

// balancer returns the account's only load balancer.
func (e eks) balancer() awssim.LoadBalancer {
	e.t.Helper()
	all := slices.Collect(maps.Values(e.sim.State().LoadBalancers))
	require.Len(e.t, all, 1)
	return all[0]
}
