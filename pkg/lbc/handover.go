// Package lbc is the Kubernetes side of taking Services over from the AWS Load
// Balancer Controller (LBC): its pods, its TargetGroupBindings and its finalizer.
// Every step can be read back from the cluster, so a crash loses only time.
package lbc

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/finalizer"
)

const (
	// Finalizer is LBC's, on Services.
	Finalizer = "service.k8s.aws/resources"
	// OtherController is the reason given for a Service that Mooring leaves to another controller.
	OtherController cloud.Reason = "OtherController"
	// Poll is how often to ask again about a Service that Read fails for. That costs no cloud call.
	Poll = 10 * time.Second

	fullName = "the AWS Load Balancer Controller"
	stopFlag = "--feature-gates=EnableServiceController=false"
	section  = "aws.loadBalancerController"
	setting  = section + ".replace"

	// ruleDelay lets a new security group rule take effect before traffic depends on it.
	ruleDelay = 5 * time.Second
)

// Handover knows what LBC still has on each Service. A nil one knows of nothing.
type Handover struct {
	replacer cloud.Replacer
	client   kubernetes.Interface
	dynamic  dynamic.Interface
	pods     podFinder
	bindings listing[*unstructured.Unstructured]
	// assumeStopped makes Read answer as if LBC no longer handled Services.
	assumeStopped bool

	mu       sync.Mutex
	services map[types.UID]*progress
}

// New returns nil unless the backend is a cloud.Replacer.
func New(backend cloud.Backend, client kubernetes.Interface, dynamicClient dynamic.Interface) *Handover {
	replacer, ok := backend.(cloud.Replacer)
	if !ok {
		return nil
	}
	return &Handover{
		replacer: replacer,
		client:   client,
		dynamic:  dynamicClient,
		pods:     podFinder{client: client},
		services: map[types.UID]*progress{},
	}
}

// HasFinalizer reports whether the Service has LBC's finalizer.
func HasFinalizer(service *corev1.Service) bool {
	return slices.Contains(service.Finalizers, Finalizer)
}

func (h *Handover) enabled() bool { return h != nil && h.replacer.Replaces() }

func (h *Handover) selectedBy(service *corev1.Service) string {
	if h == nil {
		return ""
	}
	class := ptr.Deref(service.Spec.LoadBalancerClass, "")
	return h.replacer.SelectedBy(cloud.Spec{
		Settings: cloud.Settings{Class: class, Annotations: service.Annotations},
	})
}

// Selects reports whether the Service's class or annotations ask for LBC.
func (h *Handover) Selects(service *corev1.Service) bool { return h.selectedBy(service) != "" }

// NeedsCleanup reports whether the Service is being deleted, and waits for an LBC that
// Mooring has replaced. Nobody can add Mooring's finalizer to it any more.
func (h *Handover) NeedsCleanup(service *corev1.Service) bool {
	return h.enabled() && service.DeletionTimestamp != nil && HasFinalizer(service) &&
		service.Spec.Type == corev1.ServiceTypeLoadBalancer && h.Selects(service)
}

// concerns reports whether Mooring replaces LBC, and the Service is or was LBC's.
func (h *Handover) concerns(service *corev1.Service) bool {
	return h.enabled() && (h.Selects(service) || HasFinalizer(service))
}

// AssumeStopped makes Read return the steps that will be left once LBC has stopped handling
// Services. It is for `mooring plan`: those steps must not be applied.
func (h *Handover) AssumeStopped() {
	if h != nil {
		h.assumeStopped = true
	}
}

// StillHandled returns the refusal that AssumeStopped keeps Read from giving, if there is one.
func (h *Handover) StillHandled(ctx context.Context, service *corev1.Service) error {
	if !h.concerns(service) {
		return nil
	}
	pods, err := h.pods.find(ctx, HasFinalizer(service))
	if pod, found := pods.handling(service.Namespace); found {
		return stillHandled(pod)
	}
	return err
}

// Read returns the steps that are left for a Service that Mooring would serve or delete.
// After an error, Mooring must change nothing for it. A refusal means that LBC still handles it.
func (h *Handover) Read(ctx context.Context, service *corev1.Service) (reconcile.Handover, error) {
	var none reconcile.Handover
	if !h.concerns(service) || h.isFinished(service) {
		return none, nil
	}
	if HasFinalizer(service) {
		// While LBC runs, each poll costs no more than this.
		if _, err := h.stoppedPods(ctx, service, true); err != nil {
			return none, err
		}
	}
	bindings, err := h.bindingsOf(ctx, service)
	if err != nil {
		return none, err
	}
	steps, returned := h.stepsLeft(service, bindings)
	if isServed(service) && !steps.Unfinished() {
		return steps, nil
	}

	pods, err := h.stoppedPods(ctx, service, steps.Unfinished())
	if err != nil {
		return none, err
	}
	if steps.Unfinished() && h.notePods(service, pods) {
		// What came back may be the work of pods that have gone since.
		returned = ""
	}
	if returned != "" {
		return none, cameBack(returned)
	}
	steps.Wait = func(open bool, staleReads time.Duration) time.Duration {
		if len(pods) == 0 {
			return h.wait(service, open, ruleDelay)
		}
		return h.wait(service, open, max(ruleDelay, staleReads))
	}
	return steps, nil
}

// isServed reports whether Mooring has served the Service, or is deleting it.
func isServed(service *corev1.Service) bool {
	return service.DeletionTimestamp != nil ||
		finalizer.HasEither(service) && len(service.Status.LoadBalancer.Ingress) > 0
}

// isFinished needs no read. LBC adds its finalizer before it changes anything, and does so for
// every Service when it starts. So once a hand-over has ended, the finalizer's absence is enough.
func (h *Handover) isFinished(service *corev1.Service) bool {
	var finished bool
	h.update(service, func(p *progress) { finished = p.finished })
	return finished && isServed(service) && !HasFinalizer(service)
}

// stoppedPods returns LBC's pods, and refuses if one of them still handles the Service.
func (h *Handover) stoppedPods(ctx context.Context, service *corev1.Service, thorough bool) (controllerPods, error) {
	pods, err := h.pods.find(ctx, thorough)
	if err != nil {
		return nil, err
	}
	pod, handled := pods.handling(service.Namespace)
	if !handled || h.assumeStopped {
		return pods, nil
	}
	// Its last bindings must be in the listing that follows its end.
	h.bindings.expire()
	h.update(service, func(p *progress) { *p = progress{} })
	return nil, stillHandled(pod)
}

// notePods records LBC's pods. If they have changed, it forgets the removals and reports true.
func (h *Handover) notePods(service *corev1.Service, pods controllerPods) (changed bool) {
	h.update(service, func(p *progress) {
		changed = p.pods != pods.String()
		if changed {
			p.pods = pods.String()
			p.removed = nil
		}
	})
	return changed
}
