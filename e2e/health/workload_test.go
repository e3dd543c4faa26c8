package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/pkg/report"
)

const podPort = 8080

type edit = func(*corev1.Service)

func annotated(key, value string) edit {
	return func(s *corev1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

var (
	nlb        = annotated("service.beta.kubernetes.io/aws-load-balancer-type", "nlb")
	classic    = annotated("service.beta.kubernetes.io/aws-load-balancer-type", "classic")
	podTargets = annotated("mooring.dev/targets", "pods")
)

func local(s *corev1.Service) {
	s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	s.Spec.HealthCheckNodePort = s.Spec.Ports[0].NodePort + 1000
}

// awsKinds are the kinds of load balancer whose targets AWS reports on.
var awsKinds = map[string][]edit{
	"classic": {classic}, "nlb": {nlb}, "nlb-local": {nlb, local}, "nlb-pods": {nlb, podTargets},
}

// workload is a Deployment, its pods, its Service and that one's EndpointSlice, all of one name.
type workload struct {
	*rig
	name string
	pods []*corev1.Pod
}

// deploy starts with one Ready pod, on the first Node.
func (r *rig) deploy(name string, edits ...edit) *workload {
	w := &workload{rig: r, name: name}
	r.made++
	created := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: uidOf(name)},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: w.labels(), IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Ports: []corev1.ServicePort{{
				Protocol: corev1.ProtocolTCP, Port: 80, NodePort: int32(30000 + r.made), TargetPort: intstr.FromString("http"),
			}},
		},
	}
	for _, edit := range edits {
		edit(created)
	}
	ctx := r.t.Context()
	_, err := r.client.AppsV1().Deployments(namespace).Create(ctx, w.deployment(1), metav1.CreateOptions{})
	require.NoError(r.t, err)
	_, err = r.client.DiscoveryV1().EndpointSlices(namespace).Create(ctx, w.slice(created), metav1.CreateOptions{})
	require.NoError(r.t, err)
	_, err = r.client.CoreV1().Services(namespace).Create(ctx, created, metav1.CreateOptions{})
	require.NoError(r.t, err)
	w.setReady(w.startPod(0), true)
	return w
}

// serve deploys a workload, starts the controllers, and waits until all has long been well.
func (r *rig) serve(edits ...edit) *workload {
	w := r.deploy("web", edits...)
	r.start()
	r.await(report.AllHealthy, w.name)
	time.Sleep(5 * time.Minute)
	r.history(w.name)
	r.warnings()
	return w
}

func (w *workload) labels() map[string]string { return map[string]string{"app": w.name} }

func (w *workload) deployment(replicas int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: w.name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: w.labels()}},
	}}
}

func (w *workload) scale(replicas int32) {
	_, err := w.client.AppsV1().Deployments(namespace).Update(w.t.Context(), w.deployment(replicas), metav1.UpdateOptions{})
	require.NoError(w.t, err)
}

func (w *workload) editService(change edit) {
	edited := w.service(w.name)
	change(edited)
	_, err := w.client.CoreV1().Services(namespace).Update(w.t.Context(), edited, metav1.UpdateOptions{})
	require.NoError(w.t, err)
	w.writeSlice()
}

// slice is what the EndpointSlice controller would write.
func (w *workload) slice(service *corev1.Service) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: w.name, Labels: map[string]string{discoveryv1.LabelServiceName: w.name}},
	}
	if service.Spec.Selector["app"] != w.name {
		return slice
	}
	if target := service.Spec.Ports[0].TargetPort; target.StrVal == "http" {
		slice.Ports = []discoveryv1.EndpointPort{{Port: new(int32(podPort))}}
	} else if target.Type == intstr.Int {
		slice.Ports = []discoveryv1.EndpointPort{{Port: &target.IntVal}}
	}
	for _, pod := range w.pods {
		terminating := pod.DeletionTimestamp != nil
		ready := pod.Status.Conditions[0].Status == corev1.ConditionTrue && !terminating
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{pod.Status.PodIPs[0].IP},
			Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: &terminating},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: pod.Name},
			NodeName:   &pod.Spec.NodeName,
		})
	}
	return slice
}

func (w *workload) writeSlice() {
	slice := w.slice(w.service(w.name))
	_, err := w.client.DiscoveryV1().EndpointSlices(namespace).Update(w.t.Context(), slice, metav1.UpdateOptions{})
	require.NoError(w.t, err)
}

// startPod starts one that has yet to pass its readiness probe, which is given 30 s.
func (w *workload) startPod(node int, gates ...corev1.PodReadinessGate) *corev1.Pod {
	w.made++
	name := fmt.Sprint(w.name, "-", w.made)
	now := metav1.Now()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: uidOf(name), Labels: w.labels(), CreationTimestamp: now,
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: w.nodes[node].name, ReadinessGates: gates, Containers: []corev1.Container{{
			Ports:          []corev1.ContainerPort{{Name: "http", ContainerPort: podPort}},
			ReadinessProbe: &corev1.Probe{PeriodSeconds: 10, FailureThreshold: 3},
		}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: w.nodes[node].addPodAddress()}},
			Conditions: []corev1.PodCondition{
				{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: now},
				{Type: corev1.ContainersReady, Status: corev1.ConditionFalse, LastTransitionTime: now},
			},
			ContainerStatuses: []corev1.ContainerStatus{{
				Name: "web", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
			}},
		},
	}
	_, err := w.client.CoreV1().Pods(namespace).Create(w.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(w.t, err)
	w.pods = append(w.pods, pod)
	w.writeSlice()
	return pod
}

func (w *workload) writePod(pod *corev1.Pod) {
	_, err := w.client.CoreV1().Pods(namespace).Update(w.t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(w.t, err)
	w.writeSlice()
}

// setReady leaves a pod with a gate not Ready.
func (w *workload) setReady(pod *corev1.Pod, ready bool) {
	for i := range pod.Status.Conditions {
		condition := &pod.Status.Conditions[i]
		if condition.Type == corev1.PodReady && len(pod.Spec.ReadinessGates) > 0 {
			continue
		}
		condition.Status = corev1.ConditionFalse
		if ready {
			condition.Status = corev1.ConditionTrue
		}
		condition.LastTransitionTime = metav1.Now()
	}
	w.writePod(pod)
}

func (w *workload) crash(pod *corev1.Pod) {
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{
		Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"},
	}
	w.setReady(pod, false)
}

// stopPod returns once the pod is gone, after a grace period of 30 s.
func (w *workload) stopPod(pod *corev1.Pod) {
	const grace = 30 * time.Second
	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(grace)))
	w.writePod(pod)
	time.Sleep(grace)
	require.NoError(w.t, w.client.CoreV1().Pods(namespace).Delete(w.t.Context(), pod.Name, metav1.DeleteOptions{}))
	w.pods = slices.DeleteFunc(w.pods, func(other *corev1.Pod) bool { return other == pod })
	w.writeSlice()
}

// failChecks makes each Node and pod fail AWS's health checks, or pass them again.
func (w *workload) failChecks(fail bool) {
	for _, node := range w.nodes {
		w.aws.FailHealthChecks(node.name, fail)
	}
	for _, pod := range w.pods {
		w.aws.FailHealthChecks(pod.Status.PodIPs[0].IP, fail)
	}
}
