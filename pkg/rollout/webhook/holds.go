package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/rollout"
)

// maxRemovals bounds the reads from the API server that these requests cause at one time.
const maxRemovals = 32

// removalReview is the part of an AdmissionReview that is used, for an eviction or a Node's deletion.
type removalReview struct {
	metav1.TypeMeta
	Request removal `json:"request"`
}

type removal struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	DryRun    bool      `json:"dryRun"`
	// Object is an Eviction, or null.
	Object struct {
		DeleteOptions struct {
			GracePeriodSeconds *int32    `json:"gracePeriodSeconds"`
			DryRun             [1]string `json:"dryRun"`
		} `json:"deleteOptions"`
	} `json:"object"`
}

var errNotRemoval = errors.New("the body must be an AdmissionReview for an eviction or a Node's deletion")

func (r *removalReview) decode(body []byte) error {
	if json.Unmarshal(body, r) != nil || len(r.Request.Namespace) > validation.DNS1123LabelMaxLength {
		return errNotRemoval
	}
	if len(validation.IsDNS1123Subdomain(r.Request.Name)) > 0 {
		return errNotRemoval
	}
	return nil
}

// holdFunc says why a removal must wait, or returns "".
type holdFunc func(context.Context, removal) (string, error)

// handleHolds serves the paths that keep a leaving Node alive.
func (w *Webhook) handleHolds(mux *http.ServeMux, reader *reviewReader) {
	keeper := hold.Keeper{Client: w.client, ReliesOnHold: w.reliesOnHold}
	slots := semaphore.NewWeighted(maxRemovals)
	holdEviction := func(ctx context.Context, request removal) (string, error) {
		return keeper.HoldEviction(ctx, request.eviction())
	}
	holdDeletion := func(ctx context.Context, request removal) (string, error) {
		return keeper.HoldDeletion(ctx, request.Name)
	}
	mux.Handle("POST /evictions", admitRemoval(reader, slots, holdEviction))
	mux.Handle("POST /nodes", admitRemoval(reader, slots, holdDeletion))
}

func (r removal) eviction() hold.Eviction {
	eviction := hold.Eviction{Pod: types.NamespacedName{Namespace: r.Namespace, Name: r.Name}}
	if seconds := r.Object.DeleteOptions.GracePeriodSeconds; seconds != nil {
		eviction.GracePeriod = new(time.Duration(*seconds) * time.Second)
	}
	return eviction
}

// admitRemoval answers with status 429 while a hold lasts, as a PodDisruptionBudget does. After an
// error it allows the request, so that no fault can block a drain.
func admitRemoval(reader *reviewReader, slots *semaphore.Weighted, decide holdFunc) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		var review removalReview
		if err := reader.readWith(in, review.decode); err != nil {
			http.Error(out, err.Error(), statusFor(err))
			return
		}
		request := review.Request
		ctx, cancel := context.WithTimeout(in.Context(), maxWait)
		defer cancel()
		if slots.Acquire(ctx, 1) != nil {
			http.Error(out, errBusy.Error(), statusFor(errBusy))
			return
		}
		defer slots.Release(1)

		var err error
		var why string
		if !request.DryRun && request.Object.DeleteOptions.DryRun[0] == "" {
			why, err = decide(ctx, request)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			klog.ErrorS(err, "Could not tell whether to hold a Node", "for", klog.KRef(request.Namespace, request.Name))
		}
		response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: why == ""}
		if why != "" {
			response.Result = &metav1.Status{
				Code:    http.StatusTooManyRequests,
				Reason:  metav1.StatusReasonTooManyRequests,
				Message: why,
			}
		}
		respond(out, review.TypeMeta, response)
	}
}

// reliesOnHold reports whether the pod was made to stop safely, by Mooring or by hand, behind a load
// balancer for which that leaves its Node to a hold. A shutdown delay of 0s asks for no such wait.
func (w *Webhook) reliesOnHold(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if !pods.NewPod(pod).HasPreStop {
		return false, nil
	}
	lister, err := w.services(ctx)
	if err != nil {
		return false, err
	}
	services, err := lister.Services(pod.Namespace).List(labels.Everything())
	return slices.ContainsFunc(services, func(service *corev1.Service) bool {
		if !rollout.Selects(service, pod) || !w.planner.HoldsNodesFor(service) {
			return false
		}
		needs, _ := rollout.Of(w.planner, service)
		return needs.DelayOf(pod) > 0
	}), err
}
