package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"
)

const (
	// maxServiceBytes is the API server's limit for an object.
	maxServiceBytes = 3 << 20
	// maxFaults is how many faults of one Service are named.
	maxFaults = 20
)

var serviceTypes = []corev1.ServiceType{
	corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer,
	corev1.ServiceTypeExternalName,
}

// decodeService is as strict as `kubectl apply`, so a misspelt field is a fault.
func decodeService(value json.RawMessage) Item {
	if len(value) > maxServiceBytes {
		return Item{Faults: []error{fmt.Errorf("a Service is larger than the API server's limit of %d MiB",
			maxServiceBytes>>20)}}
	}
	item := Item{Service: &corev1.Service{}}
	unknown, err := strictjson.UnmarshalStrict(value, item.Service, strictjson.DisallowUnknownFields)
	for _, field := range unknown {
		item.Faults = append(item.Faults, fmt.Errorf("%.300w; correct its spelling or its indentation", field))
	}
	if err != nil {
		unquoted := unquotedAnnotations(value)
		if len(unquoted) == 0 {
			unquoted = []error{fmt.Errorf("%.300w", err)}
		}
		item.Faults = append(item.Faults, unquoted...)
	}
	if version := item.Service.APIVersion; version != "" && version != "v1" {
		item.Faults = append(item.Faults, fmt.Errorf("apiVersion is %.100q; allowed: v1", version))
	}
	if asked := item.Service.Spec.Type; asked != "" && !slices.Contains(serviceTypes, asked) {
		item.Faults = append(item.Faults, fmt.Errorf("spec.type is %.100q; allowed: %v", asked, serviceTypes))
	}
	item.Faults = item.Faults[:min(len(item.Faults), maxFaults)]
	return item
}

// unquotedAnnotations names the values that YAML has read as something else than text. The
// decoder's own error does not say which key it is.
func unquotedAnnotations(value json.RawMessage) []error {
	var service struct {
		Metadata struct {
			Annotations map[string]json.RawMessage `json:"annotations"`
		} `json:"metadata"`
	}
	if json.Unmarshal(value, &service) != nil {
		return nil
	}
	var faults []error
	annotations := service.Metadata.Annotations
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if raw := string(annotations[key]); raw != "null" && !strings.HasPrefix(raw, `"`) {
			faults = append(faults, fmt.Errorf("annotation %.200s is read as %.100s, which is no text; put it in quotes",
				key, raw))
		}
	}
	return faults
}
