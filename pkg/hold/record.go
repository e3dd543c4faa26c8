// Package hold keeps a Node alive until its load balancers have stopped sending to it.
//
// The leader works out when that is, and records it on the Node. Every replica's webhook reads
// the record, and tells those who remove the Node to try again later. Nothing here outlives
// Mooring: the API server ignores a webhook that is down, and the Cluster Autoscaler has a timeout.
package hold

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/report"
)

const (
	// Longest bounds a hold, whatever the config or the Node says.
	Longest = time.Hour
	// firstHold is how long a hold lasts unless the leader extends it.
	firstHold = time.Minute
	// clockSkew is how far another replica's clock may be ahead.
	clockSkew = time.Minute
)

// Record is the value of the annotation nodes.HoldKey. It can be compared with ==.
type Record struct {
	// Stage is the one that the hold began in. Another stage begins another hold.
	Stage nodes.Stage `json:"stage"`
	Since time.Time   `json:"since"`
	Until time.Time   `json:"until"`
	// Final means that every load balancer has deregistered the Node, so Until will not change.
	Final bool `json:"final,omitempty"`
	// Planned means that Karpenter chose to remove the Node, and so has no Spot notice to meet.
	Planned bool `json:"planned,omitempty"`
	// Pod is the one whose eviction is held, as NAMESPACE/NAME.
	Pod string `json:"pod,omitempty"`
}

// Current returns the hold of a Node that is cordoned or leaving. It reports false if the Node
// does not record that hold yet.
func Current(node *corev1.Node, now time.Time) (Record, bool) {
	stage := nodes.StageOf(node)
	if stage == nodes.Staying {
		stage = nodes.Draining
	}
	var stored Record
	readable := json.Unmarshal([]byte(node.Annotations[nodes.HoldKey]), &stored) == nil
	bounded := stored.Since.Before(now.Add(clockSkew)) && stored.Until.Sub(stored.Since) <= Longest
	if readable && bounded && stored.Stage == stage {
		return stored, true
	}
	since := now.UTC().Truncate(time.Second)
	return Record{
		Stage:   stage,
		Since:   since,
		Until:   since.Add(firstHold),
		Planned: nodes.HasTaint(node, nodes.KarpenterTaint) && node.DeletionTimestamp == nil,
	}, false
}

// isProvisional reports whether the leader has yet to say how long the hold must last.
func (r Record) isProvisional() bool { return !r.Final && r.Until.Equal(r.Since.Add(firstHold)) }

// Annotation returns the record as a Node has it.
func (r Record) Annotation() string {
	// Only a year after 9999 could fail.
	text, _ := json.Marshal(r)
	return string(text)
}

// annotationPatch is a merge patch. The resource version keeps the leader and the webhooks from
// undoing each other's writes.
type annotationPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
}

// Annotate sets annotations, and removes those that are nil. It fails with a conflict if the Node has changed.
func Annotate(ctx context.Context, client kubernetes.Interface, node *corev1.Node, changes map[string]*string) error {
	var patch annotationPatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = changes
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: report.FieldManager}
	if _, err := client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, options); err != nil {
		return fmt.Errorf("annotate Node %s: %w", node.Name, err)
	}
	return nil
}
