package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// hookKey is the pod annotation that says what to do with a preStop hook that does more than sleep.
const hookKey = "mooring.dev/pre-stop"

// hookChoice is a value of hookKey.
type hookChoice string

const (
	keepHook    hookChoice = ""
	delayHook   hookChoice = "delay"
	replaceHook hookChoice = "replace"
	trustHook   hookChoice = "trust"
)

// choiceOf reads a bad value as keepHook.
func choiceOf(pod *corev1.Pod) (hookChoice, error) {
	switch choice := hookChoice(strings.TrimSpace(pod.Annotations[hookKey])); choice {
	case keepHook, delayHook, replaceHook, trustHook:
		return choice, nil
	default:
		return keepHook, fmt.Errorf("annotation %s is %.40q; allowed: delay, replace, trust", hookKey, choice)
	}
}

// stopping is what one container does when its pod is told to stop.
type stopping struct {
	container *corev1.Container
	// sidecar means a native one. Its hook runs at once, but it gets SIGTERM only after the others have ended.
	sidecar bool
	// servesPort means that the load balancer's traffic may reach it.
	servesPort bool
	// onlySleeps is also true if it has no hook.
	onlySleeps bool
	// waits is how long it surely goes on serving.
	waits time.Duration
	// gateway is set if the hook is a known one, or waits for a known one.
	gateway *gatewayHook
}

// readHooks describes each of the pod's containers that is still running when the pod is told to stop.
func (n Needs) readHooks(pod *corev1.Pod) []stopping {
	var all []stopping
	for i := range pod.Spec.Containers {
		all = append(all, stopping{container: &pod.Spec.Containers[i]})
	}
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		if isSidecar(container) && !isIstioDrain(preStop(container)) {
			all = append(all, stopping{container: container, sidecar: true})
		}
	}

	anyMayServe := !declaresAll(all, n.ports)
	stayReady := n.mustStayReady(pod)
	awaited := map[string]stopping{}
	for i := range all {
		s := &all[i]
		s.readHook(n.seconds(), stayReady)
		s.servesPort = anyMayServe || len(s.container.Ports) > 0 || s.gateway != nil
		if s.gateway != nil && s.gateway.awaitedAt != "" {
			awaited[s.gateway.awaitedAt] = *s
		}
	}
	for i := range all {
		s := &all[i]
		if hook := preStop(s.container); hook != nil && hook.HTTPGet != nil {
			other := awaited[hook.HTTPGet.Path]
			s.waits = other.waits
			s.gateway = other.gateway
		}
	}
	return all
}

// readHook fills in what the container's own hook shows.
func (s *stopping) readHook(seconds int64, stayReady bool) {
	switch hook := preStop(s.container); {
	case hook == nil:
		s.onlySleeps = true
	case hook.Sleep != nil:
		s.onlySleeps = true
		s.waits = time.Duration(min(hook.Sleep.Seconds, int64(maxSleep.Seconds()))) * time.Second
	case hook.Exec != nil:
		read := readCommand(hook.Exec.Command)
		s.onlySleeps = read.onlySleeps
		s.waits = read.sleep
		gateway, known := readGateway(read.next, s.container, seconds)
		if !known {
			return
		}
		s.gateway = &gateway
		if stayReady {
			s.waits += gateway.ready
		} else {
			s.waits += gateway.serves
		}
	}
}

// mayChange reports whether Mooring may make the container wait longer.
func (s stopping) mayChange(choice hookChoice) bool {
	switch {
	case s.sidecar && !s.servesPort:
		// It outlives those that do.
		return false
	case s.onlySleeps:
		// Even one without a port: a container that has one may depend on it.
		return true
	case choice == delayHook:
		return preStop(s.container).Exec != nil
	default:
		return choice == replaceHook && s.servesPort
	}
}

// mustStayReady reports whether the pod loses its traffic when a readiness probe fails. With
// Local, kube-proxy sends to a terminating pod only while that pod is still Ready.
func (n Needs) mustStayReady(pod *corev1.Pod) bool {
	hasProbe := func(container corev1.Container) bool { return container.ReadinessProbe != nil }
	return n.local && slices.ContainsFunc(pod.Spec.Containers, hasProbe)
}

// declaresAll reports whether each port is some container's. A container need not declare its ports.
func declaresAll(all []stopping, ports []intstr.IntOrString) bool {
	declared := sets.New[intstr.IntOrString]()
	for _, s := range all {
		for _, port := range s.container.Ports {
			declared.Insert(intstr.FromInt32(port.ContainerPort), intstr.FromString(port.Name))
		}
	}
	return len(ports) > 0 && declared.HasAll(ports...)
}

func isSidecar(container *corev1.Container) bool {
	return ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func preStop(container *corev1.Container) *corev1.LifecycleHandler {
	return ptr.Deref(container.Lifecycle, corev1.Lifecycle{}).PreStop
}
