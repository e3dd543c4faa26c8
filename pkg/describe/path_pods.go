package describe

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/report"
)

func (w *walk) endpoints(ctx context.Context) {
	if w.service.Spec.Type == corev1.ServiceTypeExternalName {
		return
	}
	found, err := pods.Reader{Client: w.Cluster.Client}.Slices(ctx, w.service)
	if err != nil {
		w.untested(cloud.StepEndpoints, err)
		return
	}
	w.slices = append([]*pods.Slice{}, found...)
	w.emptyPorts = health.PortsWithoutEndpoints(w.service, found)
	if len(w.emptyPorts) == 0 {
		w.readyPods(ctx)
		return
	}

	backing, err := health.ReadBacking(ctx, w.Cluster.Client, w.service)
	if err != nil {
		w.add(cloud.StepEndpoints, cloud.Failed, "", "port %d has no ready endpoint, and why is not known: %v",
			w.emptyPorts[0].Port, err)
		return
	}
	verdict := health.FromEndpoints(w.service, w.emptyPorts, backing, health.Told(w.service), time.Now())
	if verdict.Reason == report.ScaledToZero {
		verdict.Fix = "scale it up, if it should answer"
	}
	if verdict.Reason == report.Starting || verdict.Reason == report.RollingOut {
		verdict.Fix = fmt.Sprintf("if that lasts, run `kubectl -n %s describe pods -l %s`",
			w.service.Namespace, labels.Set(w.service.Spec.Selector))
	}
	// What is no cause for an alert yet is still why the port does not answer.
	w.add(cloud.StepEndpoints, cloud.Failed, verdict.Fix, "%s", verdict.Cause)
}

// readyPods looks at one of them for what no health check may show.
func (w *walk) readyPods(ctx context.Context) {
	names := sets.New[string]()
	for _, slice := range w.slices {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Ready && endpoint.Pod != "" {
				names.Insert(endpoint.Pod)
			}
		}
	}
	if len(names) == 0 {
		w.add(cloud.StepEndpoints, cloud.Passed, "", "each port has a ready endpoint, which is no pod")
		return
	}
	w.add(cloud.StepEndpoints, cloud.Passed, "", "%s: %s", render.Count(len(names), "Ready pod"),
		cloud.Summarize(sets.List(names)))

	// These are only hints, so a read that fails is left out.
	client := w.Cluster.Client
	pod, err := client.CoreV1().Pods(w.service.Namespace).Get(ctx, sets.List(names)[0], metav1.GetOptions{})
	if err != nil {
		return
	}
	var policies []networkingv1.NetworkPolicy
	if list, err := client.NetworkingV1().NetworkPolicies(pod.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		policies = list.Items
	}
	for _, port := range w.service.Spec.Ports {
		target, declared := containerPortOf(pod, port)
		if others := declaredPorts(pod); !declared && len(others) > 0 {
			w.add(cloud.StepEndpoints, cloud.Doubted, "correct targetPort, unless the pods listen there all the same",
				"port %d leads to %s/%d, and pod %s declares only %s",
				port.Port, target.Protocol, target.ContainerPort, pod.Name, cloud.Summarize(others))
		}
		if shutBy := policiesThatShut(policies, pod, target); len(shutBy) > 0 {
			w.add(cloud.StepEndpoints, cloud.Doubted,
				"add an ingress rule for that port, with no `from` or with an ipBlock",
				"NetworkPolicy %s admits nothing from outside the cluster to port %d of pod %s, "+
					"if the network plugin enforces it", cloud.Summarize(shutBy), target.ContainerPort, pod.Name)
		}
	}
}

func portsOf(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func declaredPorts(pod *corev1.Pod) []string {
	var texts []string
	for _, port := range portsOf(pod) {
		texts = append(texts, fmt.Sprintf("%s/%d", port.Protocol, port.ContainerPort))
	}
	return texts
}

// containerPortOf returns where the Service's port leads, and whether the pod declares that.
func containerPortOf(pod *corev1.Pod, port corev1.ServicePort) (target corev1.ContainerPort, declared bool) {
	for _, candidate := range portsOf(pod) {
		if candidate.Protocol == port.Protocol && refersTo(port.TargetPort, candidate) {
			return candidate, true
		}
	}
	return corev1.ContainerPort{ContainerPort: port.TargetPort.IntVal, Protocol: port.Protocol}, false
}

func refersTo(reference intstr.IntOrString, port corev1.ContainerPort) bool {
	if reference.Type == intstr.String {
		return reference.StrVal == port.Name
	}
	return reference.IntVal == port.ContainerPort
}

// policiesThatShut names the policies that isolate the pod, unless one admits some address to the port.
func policiesThatShut(policies []networkingv1.NetworkPolicy, pod *corev1.Pod, port corev1.ContainerPort) []string {
	var isolating []string
	for _, policy := range policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil || !selector.Matches(labels.Set(pod.Labels)) ||
			!slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		for _, rule := range policy.Spec.Ingress {
			if admitsAddresses(rule) && admitsPort(rule, port) {
				return nil
			}
		}
		isolating = append(isolating, policy.Name)
	}
	return isolating
}

func admitsAddresses(rule networkingv1.NetworkPolicyIngressRule) bool {
	isBlock := func(peer networkingv1.NetworkPolicyPeer) bool { return peer.IPBlock != nil }
	return len(rule.From) == 0 || slices.ContainsFunc(rule.From, isBlock)
}

func admitsPort(rule networkingv1.NetworkPolicyIngressRule, port corev1.ContainerPort) bool {
	for _, allowed := range rule.Ports {
		switch {
		case allowed.Protocol != nil && *allowed.Protocol != port.Protocol:
		case allowed.Port == nil || refersTo(*allowed.Port, port):
			return true
		case allowed.EndPort != nil && allowed.Port.IntVal <= port.ContainerPort && port.ContainerPort <= *allowed.EndPort:
			return true
		}
	}
	return len(rule.Ports) == 0
}
