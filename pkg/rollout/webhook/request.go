package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Anyone who can reach the port can send a request, so all that one costs is bounded. The API
// server creates a pod whose request was refused, unchanged.
const (
	// maxRequestBytes is above the API server's own limit of 3 MiB for an object.
	maxRequestBytes = 4 << 20
	// maxTokens counts the keys, values and brackets of the JSON.
	maxTokens     = 250_000
	maxContainers = 500

	// A request above smallRequestBytes waits for its turn before it is read. Most pods are
	// smaller, so they never wait behind a large request that arrives slowly.
	smallRequestBytes = 64 << 10
	maxLargeRequests  = 2
	maxDecoding       = 4
	// maxWait is the webhook's timeoutSeconds. After that the API server no longer listens.
	maxWait = 5 * time.Second
)

var (
	errTooLarge  = errors.New("the request is too large")
	errBusy      = errors.New("too many requests at once")
	errNotReview = errors.New("the body must be an AdmissionReview")
)

// review is a request to prepare one pod.
type review struct {
	metav1.TypeMeta
	uid types.UID
	// pod has only the fields that the webhook reads.
	pod *corev1.Pod
}

// reviewReader reads requests, a few at a time.
type reviewReader struct{ large, decoding *semaphore.Weighted }

func newReviewReader() *reviewReader {
	return &reviewReader{large: semaphore.NewWeighted(maxLargeRequests), decoding: semaphore.NewWeighted(maxDecoding)}
}

func (r *reviewReader) read(in *http.Request) (review, error) {
	var request review
	err := r.readWith(in, func(body []byte) (err error) {
		request, err = decodeReview(body)
		return err
	})
	return request, err
}

// readWith passes the body to decode, within the limits.
func (r *reviewReader) readWith(in *http.Request, decode func(body []byte) error) error {
	if in.ContentLength > maxRequestBytes {
		return fmt.Errorf("%w: the limit is 4 MiB", errTooLarge)
	}
	ctx, cancel := context.WithTimeout(in.Context(), maxWait)
	defer cancel()
	if in.ContentLength < 0 || in.ContentLength > smallRequestBytes {
		if r.large.Acquire(ctx, 1) != nil {
			return errBusy
		}
		defer r.large.Release(1)
	}
	body, err := io.ReadAll(io.LimitReader(in.Body, maxRequestBytes+1))
	if err != nil {
		return errNotReview
	}
	if len(body) > maxRequestBytes {
		return fmt.Errorf("%w: the limit is 4 MiB", errTooLarge)
	}
	if r.decoding.Acquire(ctx, 1) != nil {
		return errBusy
	}
	defer r.decoding.Release(1)
	if hasTooManyTokens(body) {
		return fmt.Errorf("%w: the limit is %d JSON tokens", errTooLarge, maxTokens)
	}
	return decode(body)
}

// respond answers a review of that kind and version.
func respond(out http.ResponseWriter, kind metav1.TypeMeta, response *admissionv1.AdmissionResponse) {
	out.Header().Set("Content-Type", "application/json")
	// This fails only if the API server has stopped waiting.
	_ = json.NewEncoder(out).Encode(admissionv1.AdmissionReview{TypeMeta: kind, Response: response})
}

// statusFor returns the HTTP status for an error from read.
func statusFor(err error) int {
	switch {
	case errors.Is(err, errTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, errBusy):
		return http.StatusServiceUnavailable
	default:
		return http.StatusBadRequest
	}
}

// reviewFields is the part of an AdmissionReview that is used. In the API's own types, the
// three bytes of an empty container or volume take hundreds in memory.
type reviewFields struct {
	metav1.TypeMeta
	Request *struct {
		UID       types.UID  `json:"uid"`
		Namespace string     `json:"namespace"`
		Object    *podFields `json:"object"`
	} `json:"request"`
}

func decodeReview(body []byte) (review, error) {
	var fields reviewFields
	if json.Unmarshal(body, &fields) != nil {
		return review{}, errNotReview
	}
	request := fields.Request
	if request == nil || request.Object == nil || len(request.Namespace) > validation.DNS1123LabelMaxLength {
		return review{}, errNotReview
	}
	if len(request.Object.Spec.Containers)+len(request.Object.Spec.InitContainers) > maxContainers {
		return review{}, fmt.Errorf("%w: the limit is %d containers", errTooLarge, maxContainers)
	}
	return review{TypeMeta: fields.TypeMeta, uid: request.UID, pod: request.Object.pod(request.Namespace)}, nil
}

func hasTooManyTokens(body []byte) bool {
	if len(body) <= maxTokens {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	// Otherwise a number that is out of range would end the count early.
	decoder.UseNumber()
	for range maxTokens + 1 {
		if _, err := decoder.Token(); err != nil {
			return false
		}
	}
	return true
}
