//go:build cluster && linux

package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/e2e/cluster"
)

const (
	allHealthy = "HasHealthyTargets"
	// deadPort is one on which the workload does not listen.
	deadPort = 9999
	gate     = "mooring.dev/load-balancer-ready"
)

func isRegional(kind cluster.Kind) bool { return kind.Name == "regional" }

// isOneOfEachCloud is for tests that do not depend on the kind of load balancer.
func isOneOfEachCloud(kind cluster.Kind) bool { return isNLB(kind) || isRegional(kind) }

func reportsHealth(kind cluster.Kind) bool { return !isDigitalOcean(kind) }

// requireDown waits until the Service gives the reason, and shows that it indeed does not answer.
func (f *fixture) requireDown(t *testing.T, service *cluster.Service, reason, says string) {
	t.Helper()
	began := time.Now()
	assert.Contains(t, service.AwaitHealth(t, reason), says)
	t.Logf("%s said %s after %s", service.Name, reason, time.Since(began).Round(100*time.Millisecond))
	f.Await(t, service.Name+" to stop answering", func() error {
		if _, err := service.Request(t, f.Client, cluster.WebPort); err == nil {
			return fmt.Errorf("it answers, though it says %s", reason)
		}
		return nil
	})
}

func (f *fixture) requireUp(t *testing.T, service *cluster.Service) {
	t.Helper()
	service.AwaitHealth(t, allHealthy)
	service.AwaitReplies(t, f.Client, cluster.WebPort, nil)
}

func testHealthOfPods(t *testing.T, f *fixture, kind cluster.Kind) {
	const name = "fragile"
	selects := func(app string) cluster.Change { return func(s *corev1.Service) { s.Spec.Selector["app"] = app } }
	f.Deploy(t, cluster.Workload(name, 1, map[string]string{"pool": "blue"}))
	service := f.Expose(t, kind, "health", name)
	f.requireUp(t, service)

	service.Edit(t, selects("fragil"))
	f.requireDown(t, service, "NoPods", "app=fragil matches no pod")
	assert.Regexp(t, service.Name+` .* down +NoPods`, f.FailingCommand(t, "status"))

	service.Edit(t, selects(name), namedTargetPort("htpp"))
	f.requireDown(t, service, "NoSuchTargetPort", `"http"`)
	service.Edit(t, namedTargetPort("http"))
	f.requireUp(t, service)

	f.EditDeployment(t, name, func(d *appsv1.DeploymentSpec) {
		d.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
		d.Template.Spec.Containers[0].Image = "mooring.test/missing:current"
	})
	f.requireDown(t, service, "NoReadyPods", "ErrImageNeverPull")

	f.Kubectl(t, "scale", "deployment", name, "--replicas=0")
	service.AwaitHealth(t, "ScaledToZero")
}

func testHealthOfTargets(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "unhealthy", app)
	f.requireUp(t, service)
	service.Edit(t, func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromInt32(deadPort) })
	f.requireDown(t, service, "TargetsUnhealthy", fmt.Sprint("targetPort ", deadPort))
}

// One pod serves. The other's port of the same name is dead, which its readiness probe does not show.
func testReasonAtTheGate(t *testing.T, f *fixture, kind cluster.Kind) {
	const name = "gated"
	service := f.Expose(t, kind, "gate", app, targets("pods"), func(s *corev1.Service) {
		s.Spec.Selector = map[string]string{"test": name}
	})
	working := cluster.Workload(name+"-working", 1, map[string]string{"pool": "blue"})
	deaf := cluster.Workload(name, 1, map[string]string{"pool": "blue"})
	for _, deployment := range []*appsv1.Deployment{working, deaf} {
		deployment.Spec.Template.Labels = labels.Merge(deployment.Spec.Template.Labels, labels.Set{"test": name})
	}
	f.Deploy(t, working)
	f.requireUp(t, service)

	deaf.Spec.Template.Spec.Containers[0].Ports[0].ContainerPort = deadPort
	deaf.Spec.Template.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: gate}}
	_, err := f.Kube.AppsV1().Deployments(cluster.Namespace).Create(t.Context(), deaf, metav1.CreateOptions{})
	require.NoError(t, err)
	f.Await(t, "the pod to say why it waits", func() error {
		told := f.Kubectl(t, "get", "pods", "--selector=app="+name,
			`--output=jsonpath={.items[*].status.conditions[?(@.type=="`+gate+`")].message}`)
		if !strings.Contains(told, fmt.Sprintf("port %d fails the health check", deadPort)) {
			return fmt.Errorf("it says %q", told)
		}
		return nil
	})
	f.requireUp(t, service)
	f.Kubectl(t, "delete", "deployments", working.Name, deaf.Name, "--wait=false")
}

// testHealthPortOnLoopback adds a Node, so it runs when no other Service exists.
func (f *fixture) testHealthPortOnLoopback(t *testing.T) {
	node := f.AddNodes(t, labels.Set{"pool": "k3s", cluster.HealthOnLoopback: ""})[0]
	f.AwaitInitialised(t, node)
	kind := f.Cloud.Kinds()[0]
	dead := f.Expose(t, kind, "loopback", app, pool("k3s"))
	working := f.Expose(t, kind, "open", app, pool("blue"))
	f.requireDown(t, dead, "HealthCheckUnanswered", "--kube-proxy-arg=healthz-bind-address=0.0.0.0")
	f.requireUp(t, working)
	assert.Regexp(t, `fault +health check +nothing answers .* 10256 .*`+dead.Name, f.FailingCommand(t, "check"))

	f.Terminate(t, node)
	f.Kubectl(t, "delete", "node", node.Name)
	f.deleteServices(t)
}
