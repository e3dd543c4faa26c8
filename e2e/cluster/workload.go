//go:build cluster && linux

package cluster

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
)

// Namespace is where Workload and Service put their objects.
const Namespace = metav1.NamespaceDefault

// The image of ./workload, and its ports.
const (
	WorkloadImage = "mooring.test/workload:current"
	HTTPPort      = 8080
	ProxyPort     = 8081
	OtherHTTPPort = 8082
)

// Workload returns a Deployment for Deploy. Its pods have the label app=NAME, and are spread over the Nodes.
func Workload(name string, replicas int32, nodeSelector map[string]string) *appsv1.Deployment {
	app := map[string]string{"app": name}
	field := func(name, path string) corev1.EnvVar {
		source := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
		return corev1.EnvVar{Name: name, ValueFrom: source}
	}
	pod := corev1.PodSpec{
		NodeSelector: nodeSelector,
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: app},
			// Else no pod could leave a cordoned Node for one that has a pod already.
			NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
		}},
		Containers: []corev1.Container{{
			Name: "web", Image: WorkloadImage, ImagePullPolicy: corev1.PullNever, Args: []string{"serve"},
			Env: []corev1.EnvVar{field("POD_NAME", "metadata.name"), field("NODE_NAME", "spec.nodeName")},
			Ports: []corev1.ContainerPort{
				{Name: "http", ContainerPort: HTTPPort}, {Name: "proxy", ContainerPort: ProxyPort},
				{Name: "other", ContainerPort: OtherHTTPPort},
				{Name: "udp", ContainerPort: HTTPPort, Protocol: corev1.ProtocolUDP},
			},
			// A pod that requests no CPU gets almost none on a busy machine. Some 50 must fit on a Node.
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("25m")},
			},
			ReadinessProbe: &corev1.Probe{
				ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(HTTPPort)}},
				PeriodSeconds: 2, TimeoutSeconds: 10,
			},
		}},
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: app},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: pod},
		},
	}
}

// Deploy creates the Deployments, and waits for their pods.
func (c *Cluster) Deploy(t *testing.T, deployments ...*appsv1.Deployment) {
	t.Helper()
	for _, deployment := range deployments {
		_, err := c.Kube.AppsV1().Deployments(Namespace).Create(t.Context(), deployment, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	for _, deployment := range deployments {
		c.AwaitRollout(t, deployment.Name)
	}
}

// EditDeployment updates a Deployment. It does not wait.
func (c *Cluster) EditDeployment(t *testing.T, name string, change func(*appsv1.DeploymentSpec)) {
	t.Helper()
	deployments := c.Kube.AppsV1().Deployments(Namespace)
	require.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		deployment, err := deployments.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(&deployment.Spec)
		_, err = deployments.Update(t.Context(), deployment, metav1.UpdateOptions{})
		return err
	}))
}

// AwaitRollout waits until all of the Deployment's pods are up to date and available, and the old ones are gone.
func (c *Cluster) AwaitRollout(t *testing.T, name string) {
	t.Helper()
	c.Await(t, "the pods of "+name, func() error {
		deployment, err := c.Kube.AppsV1().Deployments(Namespace).Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status, want := deployment.Status, *deployment.Spec.Replicas
		if status.ObservedGeneration < deployment.Generation ||
			status.Replicas != want || status.UpdatedReplicas != want || status.AvailableReplicas != want {
			return fmt.Errorf("%d of %d are available, and %d up to date",
				status.AvailableReplicas, want, status.UpdatedReplicas)
		}
		// The status leaves out pods that are terminating, and may not show an eviction yet.
		pods := c.Pods(t, name)
		leaving := lo.CountBy(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		if leaving > 0 || len(pods) != int(want) {
			return fmt.Errorf("there are %d, and %d of them are terminating", len(pods), leaving)
		}
		return nil
	})
}

// Pods returns the pods with the label app=APP.
func (c *Cluster) Pods(t *testing.T, app string) []corev1.Pod {
	t.Helper()
	pods, err := c.Kube.CoreV1().Pods(Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(t, err)
	return pods.Items
}

// PodAddresses returns the addresses of the pods with the label app=APP, which must be running.
func (c *Cluster) PodAddresses(t *testing.T, app string) []netip.Addr {
	t.Helper()
	return lo.Map(c.Pods(t, app), func(pod corev1.Pod, _ int) netip.Addr {
		return netip.MustParseAddr(pod.Status.PodIP)
	})
}
