package health_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/fake"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

var (
	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	web = map[string]string{"app": "web"}
)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

type podEdit = func(*corev1.Pod)

// pod has run for that long, and has yet to pass a readiness probe that allows 30 s.
func pod(age time.Duration, edits ...podEdit) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", age), Labels: web, CreationTimestamp: ago(age)},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Ports:          []corev1.ContainerPort{{Name: "http"}},
			ReadinessProbe: &corev1.Probe{PeriodSeconds: 10, FailureThreshold: 3},
		}}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: "False", LastTransitionTime: ago(age)}},
			ContainerStatuses: []corev1.ContainerStatus{{
				Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(age)}},
			}},
		},
	}
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func waitingFor(reason string) podEdit {
	return func(p *corev1.Pod) {
		p.Status.Phase = corev1.PodPending
		p.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
}

func with(kind corev1.PodConditionType, status corev1.ConditionStatus) podEdit {
	return func(p *corev1.Pod) {
		condition := corev1.PodCondition{Type: kind, Status: status, LastTransitionTime: ago(0)}
		p.Status.Conditions = append([]corev1.PodCondition{condition}, p.Status.Conditions...)
	}
}

func stopsAt(at metav1.Time) podEdit {
	return func(p *corev1.Pod) {
		p.DeletionTimestamp = &at
		p.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
	}
}

func template(labels map[string]string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
}

func deployment(name string, replicas int32, labels map[string]string) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Template: template(labels)},
	}
}

func replicaSet(name, ownerKind string, replicas int32, labels map[string]string) *appsv1.ReplicaSet {
	owner := metav1.OwnerReference{Kind: ownerKind, Name: "web", UID: types.UID(ownerKind), Controller: new(true)}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       appsv1.ReplicaSetSpec{Replicas: &replicas, Template: template(labels)},
	}
}

func TestCausesOfMissingEndpoints(t *testing.T) {
	type objects = []runtime.Object
	other := map[string]string{"app": "shop"}
	working := health.Healthy()
	down := health.Verdict{Status: metav1.ConditionFalse, Reason: report.NoReadyPods}
	gated := func(p *corev1.Pod) { p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: pods.Gate}} }
	slow := func(p *corev1.Pod) {
		p.Spec.Containers[0].StartupProbe = &corev1.Probe{PeriodSeconds: 10, FailureThreshold: 60}
	}
	udp := func(p *corev1.Pod) { p.Spec.Containers[0].Ports[0].Protocol = corev1.ProtocolUDP }
	inSidecar := func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{{
			RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Ports: p.Spec.Containers[0].Ports,
		}}
		p.Spec.Containers[0].Ports = nil
	}
	evicted := func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }
	restarted := func(p *corev1.Pod) { p.Status.ContainerStatuses[0].RestartCount = 1 }
	daemons := func(nodes int32) *appsv1.DaemonSet {
		return &appsv1.DaemonSet{
			Spec: appsv1.DaemonSetSpec{Template: template(web)}, Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: nodes},
		}
	}
	idleSet := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(0)), Template: template(web)}}

	for name, test := range map[string]struct {
		objects   objects
		last      health.Verdict
		want      cloud.Reason
		tentative bool
		says      string
	}{
		"nothing at all":         {want: report.NoPods},
		"only an evicted pod":    {objects: objects{pod(0, evicted)}, want: report.NoPods},
		"a typo":                 {objects: objects{deployment("a", 1, nil), deployment("web", 1, other)}, last: working, want: report.NoPods, says: "app=shop"},
		"a typo in a value":      {objects: objects{deployment("a", 1, other), deployment("b", 1, map[string]string{"app": "webs"})}, want: report.NoPods, says: "app=webs"},
		"another one is at zero": {objects: objects{deployment("shop", 0, other)}, want: report.NoPods},
		"a Deployment at zero":   {objects: objects{deployment("web", 0, web), pod(0, stopsAt(ago(0)))}, want: report.ScaledToZero},
		"a StatefulSet at zero":  {objects: objects{idleSet}, want: report.ScaledToZero},
		"a Rollout at zero":      {objects: objects{replicaSet("a", "Rollout", 0, web)}, want: report.ScaledToZero, says: "Rollout web"},
		"a DaemonSet is refused": {objects: objects{daemons(3)}, want: report.NoPods, says: "FailedCreate"},
		"it fits no Node":        {objects: objects{daemons(0)}, want: report.NoPods, says: "nodeSelector"},
		"it has just restarted":  {objects: objects{pod(0, restarted)}, want: report.NoReadyPods, says: "keeps ending"},
		"it restarted long ago": {
			objects: objects{pod(time.Hour, restarted, with(corev1.PodReady, "False"))},
			want:    report.NoReadyPods, says: "readiness probe",
		},
		"an old revision of a Deployment": {
			objects: objects{deployment("web", 1, other), replicaSet("a", "Deployment", 0, web)}, want: report.NoPods,
		},
		"an old revision of a Rollout": {
			objects: objects{replicaSet("a", "Rollout", 0, web), replicaSet("b", "Rollout", 2, other)}, want: report.NoPods,
		},
		"one of two is at zero": {
			objects: objects{deployment("a", 0, web), deployment("b", 2, web)}, last: working, want: report.NoPods,
			tentative: true, says: "Deployment b asks for 2",
		},
		"old pods stop":         {objects: objects{pod(0, stopsAt(ago(0)))}, last: working, want: report.RollingOut},
		"old pods never stop":   {objects: objects{pod(0, stopsAt(ago(time.Hour)))}, last: working, want: report.NoPods},
		"a first pod starts":    {objects: objects{pod(20 * time.Second)}, want: report.Starting},
		"it takes too long":     {objects: objects{pod(40 * time.Second)}, want: report.NoReadyPods, says: "readiness probe"},
		"a rollout gets longer": {objects: objects{pod(2 * time.Minute)}, last: working, want: report.RollingOut},
		"but not for ever":      {objects: objects{pod(3 * time.Minute)}, last: working, want: report.NoReadyPods},
		"a startup probe":       {objects: objects{pod(9*time.Minute, slow)}, want: report.Starting},
		"a new pod while down":  {objects: objects{pod(0)}, last: down, want: report.NoReadyPods},
		"it was Ready":          {objects: objects{pod(9*time.Second, with(corev1.PodReady, "False"))}, last: working, want: report.NoReadyPods},
		"a bad image":           {objects: objects{pod(0, waitingFor("ErrImagePull"))}, last: working, want: report.NoReadyPods, says: "image"},
		"its image is pulled":   {objects: objects{pod(time.Minute, waitingFor("ContainerCreating"))}, want: report.Starting},
		"no Node for it": {
			objects: objects{pod(6*time.Minute, waitingFor(""), with(corev1.PodScheduled, "False"))},
			want:    report.NoReadyPods, says: "no Node",
		},
		"at its gate": {
			objects: objects{pod(time.Hour, gated, with(corev1.ContainersReady, "True"))}, want: report.Starting, says: "gate",
		},
		"the slice lags":            {objects: objects{pod(0, with(corev1.PodReady, "True"))}, want: report.NoReadyEndpoints, tentative: true},
		"the port is UDP":           {objects: objects{pod(0, udp)}, want: report.NoSuchTargetPort, says: `"http" (UDP)`},
		"the port is a sidecar's":   {objects: objects{pod(0, inSidecar)}, want: report.Starting},
		"a rollout brings the port": {objects: objects{pod(time.Hour, udp, with(corev1.PodReady, "True")), pod(0)}, last: working, want: report.RollingOut},
	} {
		t.Run(name, func(t *testing.T) {
			service := &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: "web"},
				Spec: corev1.ServiceSpec{
					Selector: web, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}},
				},
			}
			backing, err := health.ReadBacking(t.Context(), fake.NewSimpleClientset(test.objects...), service)
			require.NoError(t, err)
			verdict := health.FromEndpoints(service, service.Spec.Ports, backing, test.last, now)
			assert.Equal(t, test.want, verdict.Reason, verdict.Message())
			assert.Equal(t, test.tentative, verdict.Tentative)
			assert.Contains(t, verdict.Message(), test.says)
		})
	}
}

func TestEachPortNeedsAReadyEndpoint(t *testing.T) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{
		{Name: "ready"}, {Name: "not-ready"}, {Name: "missing"}, {Name: "ready", Protocol: corev1.ProtocolUDP},
	}}}
	found := []*pods.Slice{
		{Ports: []pods.Port{{Name: "ready", Protocol: cloud.TCP}}, Endpoints: []pods.Endpoint{{}, {Ready: true}}},
		{Ports: []pods.Port{{Name: "not-ready", Protocol: cloud.TCP}}, Endpoints: []pods.Endpoint{{}}},
	}
	ports := health.PortsWithoutEndpoints(service, found)
	assert.Equal(t, service.Spec.Ports[1:], ports)
	assert.Equal(t, report.NoReadyEndpoints, health.FromEndpoints(service, ports, health.Backing{}, health.Verdict{}, now).Reason)
}
