package webhook

import (
	"encoding/json"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/loadbalancer"
)

// classReview is the part of an AdmissionReview that decides a Service's class.
type classReview struct {
	metav1.TypeMeta
	Request *struct {
		UID       types.UID    `json:"uid"`
		Object    *classFields `json:"object"`
		OldObject *classFields `json:"oldObject"`
	} `json:"request"`
}

type classFields struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Type  corev1.ServiceType `json:"type"`
		Class string             `json:"loadBalancerClass"`
	} `json:"spec"`
}

// giveClass answers for Services. The API server refuses one for which this fails, because a
// class cannot be added later.
func giveClass(reader *reviewReader, planner *loadbalancer.Planner) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		var review classReview
		err := reader.readWith(in, func(body []byte) error {
			if json.Unmarshal(body, &review) != nil || review.Request == nil || review.Request.Object == nil {
				return errNotReview
			}
			return nil
		})
		if err != nil {
			http.Error(out, err.Error(), statusFor(err))
			return
		}
		response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		class := planner.DefaultClass(review.Request.Object.Metadata.Annotations)
		if class != "" && needsClass(review.Request.OldObject, review.Request.Object, class) {
			// Strings always marshal.
			response.Patch, _ = json.Marshal([]operation{add("/spec/loadBalancerClass", class)})
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		respond(out, review.TypeMeta, response)
	}
}

// needsClass is true of a Service that becomes a LoadBalancer without a class. It is also true
// when a manifest without the class replaces one that was given it. before is nil for a new Service.
func needsClass(before, after *classFields, class string) bool {
	if after.Spec.Type != corev1.ServiceTypeLoadBalancer || after.Spec.Class != "" {
		return false
	}
	return before == nil || before.Spec.Type != corev1.ServiceTypeLoadBalancer || before.Spec.Class == class
}
