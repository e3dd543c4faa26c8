package report

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
)

// ConditionsPatch returns a strategic merge patch for a status, which names only these conditions. The UID
// keeps it from a namesake. A resourceVersion that is not empty must still be the object's.
func ConditionsPatch[Condition any](uid types.UID, resourceVersion string, conditions ...Condition) ([]byte, error) {
	var patch struct {
		Metadata struct {
			UID             types.UID `json:"uid"`
			ResourceVersion string    `json:"resourceVersion,omitempty"`
		} `json:"metadata"`
		Status struct {
			Conditions []Condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID = uid
	patch.Metadata.ResourceVersion = resourceVersion
	patch.Status.Conditions = conditions
	return json.Marshal(patch)
}
