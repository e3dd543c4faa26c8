//go:build cluster && linux

package cluster_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/e2e/cluster"
)

// podChange edits the pod template of a workload.
type podChange func(*corev1.PodTemplateSpec)

// restart is a workload behind an NLB, with a pod in each zone, that gets `kubectl rollout restart`.
type restart struct {
	kind    string
	service cluster.Change
	pod     []podChange
	// longestSleep, unless zero, is the most that a pod may be made to sleep.
	longestSleep time.Duration
}

func restarts(c *cluster.Cluster) map[string]restart {
	return map[string]restart{
		"own-sleep": {kind: "deployment", service: targets("pods"), pod: []podChange{sleeps(5 * time.Second)}},
		// The sidecar sleeps for long enough, and the app does not.
		"beside-sidecar": {
			kind: "deployment", service: targets("pods"),
			pod: []podChange{sleeps(5 * time.Second), withSidecar(c.Scaled(180*time.Second) + 26*time.Second)},
		},
		"native-sidecar": {kind: "deployment", service: targets("pods"), pod: []podChange{servesFromSidecar}},
		"nginx-sleep": {
			kind: "deployment", service: targets("pods"),
			pod: []podChange{cluster.Nginx, execHook("/bin/sh", "-c", "sleep 5")},
		},
		"nginx-quit": {
			kind: "deployment", service: targets("pods"),
			pod: []podChange{
				cluster.Nginx, execHook(strings.Fields(cluster.NginxCommand + " -s quit")...),
				annotatePod("mooring.dev/pre-stop", "delay"),
			},
		},
		"traefik":           {kind: "deployment", service: targets("pods"), pod: []podChange{cluster.Traefik}},
		"traefik-daemonset": {kind: "daemonset", service: policy(local), pod: []podChange{cluster.Traefik}},
		"statefulset":       {kind: "statefulset", service: policy(clusterWide), longestSleep: 15 * time.Second},
	}
}

// testRestarts replaces the pods of real gateways, and of pods that have hooks of their own.
func testRestarts(t *testing.T, c *cluster.Cluster) {
	nlb := nlbKind(c)
	c.DeployBackend(t, onBlue())
	for name, test := range restarts(c) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := c.Expose(t, nlb, name, name, pool("blue"), test.service)
			service.Host(t)
			create(t, c, test.kind, blueWorkload(c, name, test.pod...))
			awaitServingFrom(t, c, service, name)

			services := []*cluster.Service{service}
			assertNoLoss(t, services, thousandRequests(t, c, services, func() {
				old := c.Pods(t, name)
				c.Kubectl(t, "rollout", "restart", test.kind+"/"+name)
				awaitReplaced(t, c, name, old)
			}))
			if test.longestSleep > 0 {
				sleep := c.Pods(t, name)[0].Spec.Containers[0].Lifecycle.PreStop.Sleep.Seconds
				require.LessOrEqual(t, time.Duration(sleep)*time.Second, test.longestSleep)
			}
			c.Kubectl(t, "delete", test.kind+"/"+name, "--wait=false")
		})
	}
}

// testFailedLiveness shows that a container which hangs does not wait for the sleep that is meant for a rollout.
func testFailedLiveness(t *testing.T, c *cluster.Cluster) {
	const (
		name       = "liveness"
		ownGrace   = 8 * time.Second
		closedPort = 9
		// The kubelet must start the container, probe it and report on it, on a busy machine.
		allowance = 20 * time.Second
	)
	c.Expose(t, nlbKind(c), name, name, targets("pods")).Host(t)
	deployment := blueWorkload(c, name, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(ownGrace.Seconds()))
		pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(closedPort)}},
			PeriodSeconds: 1, FailureThreshold: 1,
		}
	})
	deployment.Spec.Replicas = new(int32(1))
	create(t, c, "deployment", deployment)

	var pod corev1.Pod
	c.Await(t, "a restart of the container", func() error {
		for _, pod = range c.Pods(t, name) {
			for _, status := range pod.Status.ContainerStatuses {
				if status.LastTerminationState.Terminated != nil {
					return nil
				}
			}
		}
		return fmt.Errorf("the pod's status is %v", pod.Status.ContainerStatuses)
	})
	c.Kubectl(t, "delete", "deployment/"+name, "--wait=false")
	ended := pod.Status.ContainerStatuses[0].LastTerminationState.Terminated
	lived := ended.FinishedAt.Sub(ended.StartedAt.Time)
	t.Logf("took %.0f s", lived.Seconds())
	sleep := time.Duration(pod.Spec.Containers[0].Lifecycle.PreStop.Sleep.Seconds) * time.Second
	require.Greater(t, sleep, ownGrace+allowance, "the sleep is too short to show anything")
	require.Less(t, lived, ownGrace+allowance)
}

// testBlueGreen follows the manual. Both versions' pods are made before the Service selects them.
func testBlueGreen(t *testing.T, c *cluster.Cluster) {
	for mode, change := range map[string]cluster.Change{"pods": targets("pods"), "local": policy(local)} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			name := "release-" + mode
			blue, green := name+"-blue", name+"-green"
			service := c.Expose(t, nlbKind(c), name, "none", pool("blue"), change)
			service.Host(t)
			deploy := func(version string) {
				deployment := blueWorkload(c, version, annotatePod("mooring.dev/services", service.Name))
				deployment.Spec.Template.Labels["release"] = name
				// Each version is in a zone of its own, so that the switch moves traffic between Nodes.
				zone := map[string]string{blue: "a", green: "b"}[version]
				deployment.Spec.Template.Spec.NodeSelector[cluster.Zone] = zone
				c.Deploy(t, deployment)
			}
			selects := func(key, value string) {
				service.Edit(t, func(s *corev1.Service) { s.Spec.Selector = map[string]string{key: value} })
			}
			remove := func(version string) {
				c.EditDeployment(t, version, func(spec *appsv1.DeploymentSpec) { *spec.Replicas = 0 })
				c.AwaitRollout(t, version)
			}
			deploy(blue)
			selects("app", blue)
			awaitServingFrom(t, c, service, blue)

			services := []*cluster.Service{service}
			assertNoLoss(t, services, thousandRequests(t, c, services, func() {
				deploy(green)
				if mode == "local" {
					selects("release", name)
					remove(blue)
					selects("app", green)
				} else {
					selects("app", green)
					service.AwaitHealthy(t, c.PodAddresses(t, green)...)
					remove(blue)
				}
			}))
			service.AwaitReplies(t, c.Client, cluster.WebPort, answeredBy(green))
		})
	}
}

func onBlue() map[string]string { return map[string]string{"pool": "blue"} }

// blueWorkload has a pod on each blue Node.
func blueWorkload(c *cluster.Cluster, name string, changes ...podChange) *appsv1.Deployment {
	deployment := cluster.Workload(name, int32(len(blueNodes(c))), onBlue())
	deployment.Spec.Template.Labels = maps.Clone(deployment.Spec.Template.Labels)
	for _, change := range changes {
		change(&deployment.Spec.Template)
	}
	return deployment
}

// create makes the Deployment, or a DaemonSet or a StatefulSet with the same pods. It does not wait.
func create(t *testing.T, c *cluster.Cluster, kind string, like *appsv1.Deployment) {
	api, spec := c.Kube.AppsV1(), like.Spec
	var err error
	switch kind {
	case "daemonset":
		_, err = api.DaemonSets(like.Namespace).Create(t.Context(), &appsv1.DaemonSet{
			ObjectMeta: like.ObjectMeta,
			Spec:       appsv1.DaemonSetSpec{Selector: spec.Selector, Template: spec.Template},
		}, metav1.CreateOptions{})
	case "statefulset":
		_, err = api.StatefulSets(like.Namespace).Create(t.Context(), &appsv1.StatefulSet{
			ObjectMeta: like.ObjectMeta,
			Spec: appsv1.StatefulSetSpec{
				Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template,
			},
		}, metav1.CreateOptions{})
	default:
		_, err = api.Deployments(like.Namespace).Create(t.Context(), like, metav1.CreateOptions{})
	}
	require.NoError(t, err)
}

func sleepHook(d time.Duration) *corev1.Lifecycle {
	return &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(d.Seconds())}}}
}

func sleeps(d time.Duration) podChange {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Lifecycle = sleepHook(d) }
}

func execHook(command ...string) podChange {
	return func(pod *corev1.PodTemplateSpec) {
		hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: hook}
	}
}

func annotatePod(key, value string) podChange {
	return func(pod *corev1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// idleContainer serves no port, and ends on SIGTERM.
func idleContainer() corev1.Container {
	return corev1.Container{Name: "idle", Image: cluster.WorkloadImage, ImagePullPolicy: corev1.PullNever}
}

func withSidecar(sleep time.Duration) podChange {
	return func(pod *corev1.PodTemplateSpec) {
		sidecar := idleContainer()
		sidecar.Lifecycle = sleepHook(sleep)
		pod.Spec.Containers = append(pod.Spec.Containers, sidecar)
		grace := int64(sleep.Seconds()) + corev1.DefaultTerminationGracePeriodSeconds
		pod.Spec.TerminationGracePeriodSeconds = &grace
	}
}

// servesFromSidecar moves the server into an init container that keeps running, where Istio puts its proxy.
func servesFromSidecar(pod *corev1.PodTemplateSpec) {
	server := pod.Spec.Containers[0]
	server.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod.Spec.InitContainers = []corev1.Container{server}
	pod.Spec.Containers = []corev1.Container{idleContainer()}
}
