package webhook

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podFields is the part of a pod that is used.
type podFields struct {
	Metadata struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
		// A controller makes a pod with one owner.
		OwnerReferences [1]struct {
			Kind string `json:"kind"`
		} `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		// As pointers, too many containers cost little before they are counted and refused.
		Containers                    []*containerFields        `json:"containers"`
		InitContainers                []*containerFields        `json:"initContainers"`
		ReadinessGates                []corev1.PodReadinessGate `json:"readinessGates"`
		TerminationGracePeriodSeconds *int64                    `json:"terminationGracePeriodSeconds"`
	} `json:"spec"`
}

type containerFields struct {
	Name           string                         `json:"name"`
	Image          string                         `json:"image"`
	Command        []string                       `json:"command"`
	Args           []string                       `json:"args"`
	RestartPolicy  *corev1.ContainerRestartPolicy `json:"restartPolicy"`
	Lifecycle      *corev1.Lifecycle              `json:"lifecycle"`
	LivenessProbe  *probeFields                   `json:"livenessProbe"`
	ReadinessProbe *probeFields                   `json:"readinessProbe"`
	StartupProbe   *probeFields                   `json:"startupProbe"`
	Ports          []struct {
		Name          string `json:"name"`
		ContainerPort int32  `json:"containerPort"`
	} `json:"ports"`
	Env []struct {
		Name string `json:"name"`
	} `json:"env"`
}

type probeFields struct {
	TerminationGracePeriodSeconds *int64 `json:"terminationGracePeriodSeconds"`
}

func (f *podFields) pod(namespace string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   namespace,
			Labels:      f.Metadata.Labels,
			Annotations: f.Metadata.Annotations,
		},
		Spec: corev1.PodSpec{
			ReadinessGates:                f.Spec.ReadinessGates,
			TerminationGracePeriodSeconds: f.Spec.TerminationGracePeriodSeconds,
		},
	}
	if kind := f.Metadata.OwnerReferences[0].Kind; kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind}}
	}
	for _, fields := range f.Spec.Containers {
		pod.Spec.Containers = append(pod.Spec.Containers, fields.container())
	}
	for _, fields := range f.Spec.InitContainers {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, fields.container())
	}
	return pod
}

func (f *containerFields) container() corev1.Container {
	if f == nil {
		return corev1.Container{}
	}
	container := corev1.Container{
		Name:           f.Name,
		Image:          f.Image,
		Command:        f.Command,
		Args:           f.Args,
		RestartPolicy:  f.RestartPolicy,
		Lifecycle:      f.Lifecycle,
		LivenessProbe:  f.LivenessProbe.probe(),
		ReadinessProbe: f.ReadinessProbe.probe(),
		StartupProbe:   f.StartupProbe.probe(),
	}
	for _, port := range f.Ports {
		container.Ports = append(container.Ports,
			corev1.ContainerPort{Name: port.Name, ContainerPort: port.ContainerPort})
	}
	for _, variable := range f.Env {
		container.Env = append(container.Env, corev1.EnvVar{Name: variable.Name})
	}
	return container
}

func (f *probeFields) probe() *corev1.Probe {
	if f == nil {
		return nil
	}
	return &corev1.Probe{TerminationGracePeriodSeconds: f.TerminationGracePeriodSeconds}
}
