package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/pkg/rollout"
)

// operation is one step of a JSON patch. A patch names only what it changes, so it keeps
// the fields of newer Kubernetes versions that this build does not know.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func add(path string, value any) operation { return operation{Op: "add", Path: path, Value: value} }

// change lists what a new pod lacks.
type change func(ctx context.Context, pod *corev1.Pod) ([]operation, error)

// admit answers an AdmissionReview. It never denies a pod.
func admit(reader *reviewReader, changes ...change) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		request, err := reader.read(in)
		if err != nil {
			http.Error(out, err.Error(), statusFor(err))
			return
		}
		response := &admissionv1.AdmissionResponse{UID: request.uid, Allowed: true}
		patch, err := patchFor(in.Context(), request.pod, changes)
		if err != nil {
			klog.ErrorS(err, "Could not prepare a pod for safe rollouts", "namespace", request.pod.Namespace)
		} else if patch != nil {
			response.Patch = patch
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		respond(out, request.TypeMeta, response)
	}
}

// patchFor returns nil if the pod needs no change.
func patchFor(ctx context.Context, pod *corev1.Pod, changes []change) ([]byte, error) {
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
		// The kubelet runs it from a file, and would not see a change.
		return nil, nil
	}
	var steps []operation
	for _, change := range changes {
		more, err := change(ctx, pod)
		if err != nil {
			return nil, err
		}
		steps = append(steps, more...)
	}
	if len(steps) == 0 {
		return nil, nil
	}
	return json.Marshal(steps)
}

func (w *Webhook) addGateAndDelay(ctx context.Context, pod *corev1.Pod) ([]operation, error) {
	prepared, err := w.prepare(ctx, pod)
	if err != nil {
		return nil, err
	}
	return append(gateSteps(pod, prepared), delaySteps(pod, prepared)...), nil
}

func (w *Webhook) addGate(ctx context.Context, pod *corev1.Pod) ([]operation, error) {
	prepared, err := w.prepare(ctx, pod)
	if err != nil {
		return nil, err
	}
	return gateSteps(pod, prepared), nil
}

// prepare returns a copy of the pod with what its load balancers need, or the pod itself if it has none.
func (w *Webhook) prepare(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	lister, err := w.services(ctx)
	if err != nil {
		return nil, err
	}
	services, err := lister.Services(pod.Namespace).List(labels.Everything())
	if err != nil {
		return nil, err
	}
	needs, behindLoadBalancer := rollout.OfPod(w.planner, services, pod)
	if !behindLoadBalancer {
		return pod, nil
	}
	prepared := pod.DeepCopy()
	needs.Prepare(prepared)
	return prepared, nil
}

// gateSteps adds the readiness gate, if Prepare did.
func gateSteps(before, after *corev1.Pod) []operation {
	if len(after.Spec.ReadinessGates) == len(before.Spec.ReadinessGates) {
		return nil
	}
	return []operation{add("/spec/readinessGates", after.Spec.ReadinessGates)}
}

// delaySteps adds the preStop hooks, grace periods and annotations that Prepare did.
func delaySteps(before, after *corev1.Pod) []operation {
	var steps []operation
	for i := range before.Spec.Containers {
		path := fmt.Sprintf("/spec/containers/%d", i)
		steps = append(steps, containerSteps(path, &before.Spec.Containers[i], &after.Spec.Containers[i])...)
	}
	for i := range before.Spec.InitContainers {
		path := fmt.Sprintf("/spec/initContainers/%d", i)
		steps = append(steps, containerSteps(path, &before.Spec.InitContainers[i], &after.Spec.InitContainers[i])...)
	}
	grace := after.Spec.TerminationGracePeriodSeconds
	if !ptr.Equal(grace, before.Spec.TerminationGracePeriodSeconds) {
		steps = append(steps, add("/spec/terminationGracePeriodSeconds", grace))
	}
	return append(steps, annotationSteps(before, after)...)
}

func annotationSteps(before, after *corev1.Pod) []operation {
	if len(before.Annotations) == 0 && len(after.Annotations) > 0 {
		return []operation{add("/metadata/annotations", after.Annotations)}
	}
	var steps []operation
	for _, key := range []string{rollout.OwnGraceKey, rollout.EvictDaemonKey} {
		if value := after.Annotations[key]; value != before.Annotations[key] {
			// In a JSON pointer, ~1 stands for a slash.
			steps = append(steps, add("/metadata/annotations/"+strings.ReplaceAll(key, "/", "~1"), value))
		}
	}
	return steps
}

func containerSteps(path string, before, after *corev1.Container) []operation {
	var steps []operation
	switch {
	case reflect.DeepEqual(before.Lifecycle, after.Lifecycle):
	case before.Lifecycle == nil:
		steps = append(steps, add(path+"/lifecycle", after.Lifecycle))
	default:
		// Adding a member that exists replaces it.
		steps = append(steps, add(path+"/lifecycle/preStop", after.Lifecycle.PreStop))
	}
	steps = append(steps, probeSteps(path+"/livenessProbe", before.LivenessProbe, after.LivenessProbe)...)
	return append(steps, probeSteps(path+"/startupProbe", before.StartupProbe, after.StartupProbe)...)
}

func probeSteps(path string, before, after *corev1.Probe) []operation {
	if before == nil || ptr.Equal(before.TerminationGracePeriodSeconds, after.TerminationGracePeriodSeconds) {
		return nil
	}
	return []operation{add(path+"/terminationGracePeriodSeconds", after.TerminationGracePeriodSeconds)}
}
