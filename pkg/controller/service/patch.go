package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
)

// kubernetesTimeout bounds each write to a Service.
const kubernetesTimeout = 30 * time.Second

// errGone means that the Service has been deleted, or has given way to a namesake.
var errGone = errors.New("the Service is gone")

func (c *Controller) writeStatus(ctx context.Context, service, wanted *corev1.Service) error {
	ctx, cancel := context.WithTimeout(ctx, kubernetesTimeout)
	defer cancel()
	written, err := report.PatchStatus(ctx, c.core.Client, service, wanted)
	if err != nil {
		return goneOr(err)
	}
	if written != service {
		c.services.Mutation(loadbalancer.Trimmed(written))
	}
	return nil
}

func hasFinalizer(service *corev1.Service) bool { return finalizer.HasEither(service) }

// setFinalizer adds or removes the finalizer, and returns the same Service with or without it. The
// one that Mooring used before servicesOnly was switched goes in the same write.
func (c *Controller) setFinalizer(ctx context.Context, service *corev1.Service, wanted bool) (*corev1.Service, error) {
	own := c.reconciler.Finalizer()
	patch := metadataPatch{UID: service.UID, RemoveFinalizers: c.reconciler.HeldFinalizers(service)}
	if wanted {
		patch.RemoveFinalizers = slices.DeleteFunc(patch.RemoveFinalizers, func(name string) bool {
			return name == own
		})
	}
	if wanted && !finalizer.Has(service, own) {
		patch.AddFinalizers = []string{own}
	}
	if len(patch.AddFinalizers)+len(patch.RemoveFinalizers) == 0 {
		return service, nil
	}
	changed := service.DeepCopy()
	changed.Finalizers = slices.DeleteFunc(append(changed.Finalizers, patch.AddFinalizers...), func(name string) bool {
		return slices.Contains(patch.RemoveFinalizers, name)
	})
	// Going through the status needs no more permission than other cloud controllers have.
	written, err := c.patch(ctx, service, "change the Service's finalizers", patch, "status")
	if err != nil {
		return service, err
	}
	if !sameRequest(changed, written) {
		// The reply has an edit in it, which the next pass must see as one.
		return changed, nil
	}
	return written, nil
}

// metadataPatch is a strategic merge patch. The UID keeps it from a namesake.
type metadataPatch struct {
	UID              types.UID         `json:"uid"`
	ResourceVersion  string            `json:"resourceVersion,omitempty"`
	Annotations      map[string]string `json:"annotations,omitempty"`
	AddFinalizers    []string          `json:"finalizers,omitempty"`
	RemoveFinalizers []string          `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

func (c *Controller) patch(
	ctx context.Context, service *corev1.Service, what string, patch metadataPatch, subresource ...string,
) (*corev1.Service, error) {
	body, err := json.Marshal(map[string]metadataPatch{"metadata": patch})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kubernetesTimeout)
	defer cancel()
	services := c.core.Client.CoreV1().Services(service.Namespace)
	options := metav1.PatchOptions{FieldManager: report.FieldManager}
	written, err := services.Patch(ctx, service.Name, types.StrategicMergePatchType, body, options, subresource...)
	if apierrors.IsConflict(err) && patch.ResourceVersion != "" {
		// The Service was edited, and is not gone.
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, goneOr(err))
	}
	c.services.Mutation(loadbalancer.Trimmed(written))
	return written, nil
}

// goneOr recognises the answers to a patch whose Service no longer has that UID.
func goneOr(err error) error {
	cause, invalid := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	hasOtherUID := apierrors.IsConflict(err) || invalid && cause.Field == "metadata.uid"
	if apierrors.IsNotFound(err) || hasOtherUID {
		return fmt.Errorf("%w: %w", errGone, err)
	}
	return err
}
