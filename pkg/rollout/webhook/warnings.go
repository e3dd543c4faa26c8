package webhook

import (
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/render"
)

// WarningsName is that of the ValidatingWebhookConfiguration.
const WarningsName = "mooring-services"

const (
	// Past warningBudget characters in all, the API server cuts each warning short, and so its fix.
	warningBudget = 3800
	// maxPorts is far more than any load balancer has.
	maxPorts = 1000
)

// serviceReview is the part of an AdmissionReview that a Service's warnings depend on.
type serviceReview struct {
	metav1.TypeMeta
	Request *struct {
		UID    types.UID       `json:"uid"`
		Object *corev1.Service `json:"object"`
	} `json:"request"`
}

// warnOfServices answers with what `mooring check --offline` would find. It allows every Service.
func warnOfServices(reader *reviewReader, planner *loadbalancer.Planner) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		var answer admissionv1.AdmissionReview
		err := reader.readWith(in, func(body []byte) error {
			var review serviceReview
			if json.Unmarshal(body, &review) != nil || review.Request == nil || review.Request.Object == nil {
				return errNotReview
			}
			service := review.Request.Object
			if len(service.Spec.Ports) > maxPorts {
				return fmt.Errorf("%w: the limit is %d ports", errTooLarge, maxPorts)
			}
			answer.TypeMeta = review.TypeMeta
			answer.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			if planner.Wants(service) {
				answer.Response.Warnings = warningsFor(service, planner.Preview(service))
			}
			return nil
		})
		if err != nil {
			http.Error(out, err.Error(), statusFor(err))
			return
		}
		respond(out, answer.TypeMeta, answer.Response)
	}
}

// warningsFor names the Service in each, because kubectl prints them apart from its own lines.
func warningsFor(service *corev1.Service, preview loadbalancer.Preview) []string {
	name := loadbalancer.Identify(service)
	var all []string
	for _, refusal := range preview.Refusals {
		all = append(all, fmt.Sprintf("Mooring will refuse Service %s: %s", name, refusal.Message))
	}
	for _, warning := range preview.Warnings {
		all = append(all, fmt.Sprintf("Service %s: %s", name, warning.Message))
	}

	var shown []string
	size := 0
	for _, text := range all {
		// A warning with a control character is dropped whole.
		text = render.Text(text)
		size += len(text)
		if size > warningBudget && len(shown) > 0 {
			return append(shown, fmt.Sprintf("Service %s has %s; see them with `mooring check --offline -f`",
				name, render.Count(len(all)-len(shown), "more finding")))
		}
		shown = append(shown, text)
	}
	return shown
}
