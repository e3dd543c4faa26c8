package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

const healthy = "LoadBalancerHealthy"

// giveEndpoint stands in for a Ready pod behind port 80 of the Service.
func (s *stage) giveEndpoint(service string) {
	s.t.Helper()
	s.Apply(fmt.Sprintf(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, namespace: default, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: tcp-80, port: 8080}]
endpoints: [{addresses: [192.0.2.10]}]
`, service))
}

const idleDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: idle, namespace: default}
spec:
  replicas: 0
  selector: {matchLabels: {app: idle}}
  template:
    metadata: {labels: {app: idle}}
    spec: {containers: [{name: web, image: example.com/web}]}
`

// The controller runs with the chart's role.
func TestADeadServiceSaysSo(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewFake(t), "blue")
	status := func(code int) string { return exits(t, s.Run(harness.Setup{}, "status"), code).Stdout }
	controller := s.Start(s.setup)
	s.join("node")
	s.Apply(idleDeployment)
	s.giveEndpoint("web")
	theirs := s.lb("theirs")
	theirs.Spec.LoadBalancerClass = new("example.com/other")
	for _, service := range []*corev1.Service{s.lb("web"), s.lb("idle"), s.lb("typo"), theirs} {
		s.CreateService(service)
	}

	s.Service("web", harness.HasCondition(healthy, metav1.ConditionTrue))
	s.Service("idle", harness.HasCondition(healthy, metav1.ConditionFalse, "Deployment idle is scaled to zero"))
	s.Service("typo", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))
	s.AwaitEvent(harness.OnService("typo"), "Warning NoPods", "app=typo")
	assertLines(t, status(1), `default/typo +\S+ +down +NoPods: the selector app=typo matches no pod; correct`,
		`default/idle +\S+ +idle +ScaledToZero`, `default/web +\S+ +serving`, `1 broken`,
		`default/theirs +- +unmanaged +OtherController: .* example.com/other`)

	s.EditService("typo", func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeNodePort })
	s.Service("typo", hasNoConditions)
	assert.Contains(t, status(0), "Nothing is broken")
	for _, event := range s.Events(harness.OnService("idle")) {
		assert.Equal(t, corev1.EventTypeNormal, event.Type, event.Message)
	}
	assert.NotContains(t, controller.Log(), "is forbidden")
}

func hasNoConditions(service *corev1.Service) error {
	if len(service.Status.Conditions) > 0 {
		return fmt.Errorf("it has the conditions %v", service.Status.Conditions)
	}
	return nil
}

func TestCheckFindsThatK3sLeavesDigitalOceansHealthCheckUnanswered(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewDigitalOcean(t), "blue")
	s.launch("node")
	k3s := func(args string) {
		s.Apply(fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: node, annotations: {k3s.io/node-args: %q}}}", args))
	}
	k3s(`["server"]`)
	exits(t, s.Run(s.setup, "check"), 1, "port 10256", "--kube-proxy-arg=healthz-bind-address=0.0.0.0")
	k3s(`["server","--kube-proxy-arg","healthz-bind-address=0.0.0.0"]`)
	exits(t, s.Run(s.setup, "check"), 0, "k3s is set to answer")
}

func TestAnAttachedServiceSaysWhenItsTargetsFail(t *testing.T) {
	t.Parallel()
	account := testclouds.NewAWS(t)
	s := newStage(t, account, "blue", "delays: {scale: 0.05}")
	node := s.launch("node")
	edge := account.CreateBalancer(cloudtest.OwnedBalancer{Name: "edge"})
	account.Forward(edge.ID, 80, account.CreateGroup(cloudtest.OwnedGroup{Name: "edge-80", Grant: "blue/default/web"}))
	s.Start(s.setup)
	s.giveEndpoint("web")
	s.CreateService(harness.LoadBalancer("web", map[string]string{"mooring.dev/target-groups": "80=edge-80"}))
	s.Service("web", harness.HasCondition(healthy, metav1.ConditionTrue))

	account.Sim.FailHealthChecks(string(node.ID), true)
	s.Service("web", harness.HasCondition(healthy, metav1.ConditionFalse, "Target.FailedHealthChecks"))
	assertLines(t, exits(t, s.Run(harness.Setup{}, "status"), 1).Stdout, `default/web .* down +TargetsUnhealthy`)
}
