package loadbalancer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/report"
)

// applyChanges makes changes that are no part of a whole plan.
func (p *pass) applyChanges(ctx context.Context, changes []cloud.Change, reason cloud.Reason) error {
	made, err := (&cloud.Plan{Changes: changes}).Apply(ctx)
	p.noteWrites(changes, len(made), err)
	p.recordChanges(made, reason)
	return err
}

// noteWrites remembers when the changes were tried, because reads may lack them for a while.
// The first few were made, and the next one failed with the error.
func (p *pass) noteWrites(changes []cloud.Change, made int, err error) {
	if made == 0 && cloud.KindOf(err) == cloud.Quota {
		return
	}
	// After any other error, the change that failed may have been made all the same.
	tried := changes[:min(made+1, len(changes))]
	now := time.Now()
	for _, change := range tried {
		p.memory.lastWrite = now
		if change.Action == cloud.Create || change.Action == cloud.Tag {
			p.memory.lastCreate = now
			p.common.noteCreate()
		}
	}
}

// recordChanges tells the Service's owner what was done, in an Event.
func (p *pass) recordChanges(made []cloud.Change, reason cloud.Reason) {
	if len(made) == 0 {
		return
	}
	eventType := corev1.EventTypeNormal
	message := report.Changes(made)
	if reason == report.DriftRepaired {
		eventType = corev1.EventTypeWarning
		message = "the load balancer had drifted from the Service, and was repaired: " + message
		metrics.DriftRepairs.Inc()
	}
	p.events.Record(p.service, eventType, cloud.Warning{Reason: reason, Message: message})
}

// tellOthersOfRepair gives an Event to each other Service that needs what was repaired. Its own
// drift check will find nothing.
func (p *pass) tellOthersOfRepair(ctx context.Context, made []cloud.Change) {
	for _, change := range made {
		if change.Affects == nil || !p.common.isNews(change) {
			continue
		}
		affected := sets.New(change.Affects(ctx)...)
		repair := cloud.Warnf(report.DriftRepaired,
			"something that the load balancer shares with others had drifted, and was repaired: %s", change)
		// Listing from a cache cannot fail.
		all, _ := p.Services.List(labels.Everything())
		for _, other := range all {
			if other.UID != p.service.UID && affected.Has(cloud.UID(other.UID)) {
				p.events.Record(other, corev1.EventTypeWarning, repair)
			}
		}
	}
}
