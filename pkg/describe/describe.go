// Package describe shows the Kubernetes side and the cloud side of an object together.
package describe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/snapshot"
)

const recentEvents = 5

// Describer reads for one description.
type Describer struct {
	Cluster *snapshot.Snapshot
	// Core runs on Cluster. It is nil if the cloud is out of reach, and NoCloud says why.
	Core    *core.Core
	NoCloud error
	// Probe has a Service's ports connected to, from this machine.
	Probe bool
}

// Section is a part of a description.
type Section string

// The sections that may be hidden.
const (
	SectionInstance  Section = "instance"
	SectionBalancers Section = "loadBalancers"
	SectionLeftOut   Section = "leftOut"
	SectionRollouts  Section = "rollouts"
	SectionPods      Section = "pods"
	SectionEvents    Section = "events"
)

// Hidden says, for each section that could not be read, why not. Such a section is
// null in JSON, never empty.
type Hidden map[Section]string

func (h Hidden) note(section Section, err error) {
	switch {
	case err == nil:
	case apierrors.IsForbidden(err) || cloud.KindOf(err) == cloud.Denied:
		h[section] = fmt.Sprintf("hidden (%v)", err)
	default:
		h[section] = fmt.Sprintf("unknown (%v)", err)
	}
}

// heading starts a section, and reports whether there is anything to put under it.
func (h Hidden) heading(page *render.Page, section Section, title string, items int) bool {
	switch {
	case h[section] != "":
		page.Heading("%s: %s", title, h[section])
	case items == 0:
		page.Heading("%s: none", title)
	default:
		page.Heading("%s:", title)
		return true
	}
	return false
}

// Event is a recent Event.
type Event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

// events returns the object's latest Events, of the given type if there is one.
func (d *Describer) events(ctx context.Context, kind string, object report.Object, eventType string) ([]Event, error) {
	filter := fields.Set{"involvedObject.kind": kind, "involvedObject.name": object.GetName()}
	if eventType != "" {
		filter["type"] = eventType
	}
	list, err := d.Cluster.Client.CoreV1().Events(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)).
		List(ctx, metav1.ListOptions{FieldSelector: filter.String()})
	if err != nil {
		return nil, err
	}
	events := []Event{}
	for _, event := range list.Items {
		// A kubelet gives its Node's name as the UID.
		if uid := event.InvolvedObject.UID; uid == "" || uid == object.GetUID() || string(uid) == object.GetName() {
			events = append(events, Event{lastSeen(event), event.Type, event.Reason, event.Message})
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return events[max(0, len(events)-recentEvents):], nil
}

func lastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

func (h Hidden) printEvents(page *render.Page, title string, events []Event) {
	if !h.heading(page, SectionEvents, title, len(events)) {
		return
	}
	var rows [][]string
	for _, event := range events {
		rows = append(rows, []string{
			duration.HumanDuration(time.Since(event.Time)), event.Type, event.Reason, event.Message,
		})
	}
	page.Table("  ", rows...)
}

func (d *Describer) cloudFault() error {
	if d.Core != nil {
		return nil
	}
	return cmp.Or(d.NoCloud, errors.New("the cloud was not asked"))
}
