package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file takes a replacement from step 3 to its end. replace.go lists the steps.

// advance takes the next of steps 3 to 5.
func (r *replacer) advance(ctx context.Context, serving *side) {
	record := cloud.ReplacementRecord{Overlap: r.overlap()}
	outgoing := r.outgoing.Existing
	if r.goesBack() && outgoing.Record == nil && !r.isPublished(r.outgoing) {
		// No client can have its address.
		r.remove(ctx)
		return
	}
	if !r.isPublished(r.wanted) {
		r.prepare(serving, record)
		return
	}

	r.targets.pair().readySince = time.Time{}
	r.setRecord(r.wanted, record)
	state := r.describe(Overlapping)
	state.NextStep = nextStep
	if !r.isPublished(r.outgoing) || r.outgoing.needsStatus() {
		// Rounding up keeps the overlap from being short.
		record.Since = cmp.Or(sinceOf(*outgoing), r.now.Add(time.Second-1).Truncate(time.Second))
		state.until = record.Since.Add(record.Overlap)
		state.NextStep = max(state.until.Sub(r.now), nextStep)
	}
	if !state.until.IsZero() && !r.now.Before(state.until) && len(r.records) == 0 {
		state.waiting = r.whyStillNeeded()
		if state.waiting == "" {
			r.remove(ctx)
			return
		}
		state.NextStep = removalPoll
	}
	r.setRecord(r.outgoing, record)
	r.finish(r.wanted, state)
}

// prepare publishes the wanted load balancer once it is healthy, and both records have been read back.
func (r *replacer) prepare(serving *side, record cloud.ReplacementRecord) {
	state := r.describe(Preparing)
	state.waiting, state.NextStep = r.whyNotReady()
	if state.waiting == "" || r.wanted.Existing.Record != nil {
		r.setRecord(r.wanted, record)
	}
	r.setRecord(r.outgoing, record)
	if state.waiting == "" && len(r.records) == 0 {
		state.Step = Overlapping
		serving = r.wanted
	}
	r.finish(serving, state)
}

// whyNotReady says what the wanted load balancer lacks, or returns "". It also says how soon to look again.
func (r *replacer) whyNotReady() (string, time.Duration) {
	memory := r.targets.pair()
	if why := r.wanted.whyNotHealthy(); why != "" {
		memory.readySince = time.Time{}
		age := r.now.Sub(r.wanted.Existing.Created)
		return why, min(max(age/10, fastestHealthPoll), slowestHealthPoll)
	}
	if memory.readySince.IsZero() {
		memory.readySince = r.now
	}
	if wait := memory.readySince.Add(r.wanted.targets.unreportedWait()).Sub(r.now); wait > 0 {
		return "the cloud reports no health, so its health checks are given the time to pass", wait
	}
	return "", nextStep
}

func (s *side) whyNotHealthy() string {
	outcome, _ := s.Outcome()
	if len(s.Owner)+len(s.Settings) > 0 || outcome.Pending > 0 || len(outcome.Ingress) == 0 {
		return "the cloud is still setting it up"
	}
	for _, state := range outcome.Ports {
		port := state.Port
		switch {
		case !state.Listening:
			return fmt.Sprintf("port %s/%d has no listener", port.Protocol, port.Port)
		case state.Blocked != "":
			return fmt.Sprintf("port %s/%d is not served: %s", port.Protocol, port.Port, state.Blocked)
		case !s.targets.servesPort(port.Port):
			return fmt.Sprintf("the targets of port %s/%d have not passed their health checks",
				port.Protocol, port.Port)
		}
	}
	return ""
}

func (s *side) needsStatus() bool {
	outcome, _ := s.Outcome()
	return outcome.NeedsStatus
}

// remove takes step 5. A replacement that was undone is deleted even under mooring.dev/retain.
func (r *replacer) remove(ctx context.Context) {
	outgoing := r.outgoing.Existing
	state := r.describe(Removing)
	state.NextStep = nextStep
	if !state.releases {
		retirement := Retirement{Keep: r.wanted.Existing.Generation, LoadBalancer: outgoing.ID}
		r.Removal = []cloud.Change{r.request.retire("load balancer "+outgoing.Label()+" and its parts", retirement)}
		r.finish(r.wanted, state)
		return
	}

	// The release takes away its owner, targets and rules, so they are not kept up any more.
	r.outgoing.Owner = nil
	r.outgoing.Settings = nil
	r.outgoing.Targets = nil
	release, err := Release(ctx, r.backend, cloud.OwnerChange{
		Cluster:      r.Spec.Cluster,
		LoadBalancer: outgoing.Resource,
		Service:      cloud.Service{Namespace: r.Spec.Service.Namespace},
		Detach:       true,
	})
	if err != nil {
		r.Err = err
	} else {
		r.Removal = release.Changes
	}
	r.finish(r.wanted, state)
	r.targets.replacing = nil
}

func (request Request) retire(subject string, retirement Retirement) cloud.Change {
	return cloud.Change{
		Action:  cloud.Delete,
		Subject: subject,
		Apply:   func(ctx context.Context) error { return request.Retire(ctx, retirement) },
	}
}

// planEnd takes step 6, for a load balancer that has a record and no partner.
func (r *replacer) planEnd() {
	if r.Err != nil && !cloud.IsRefusal(r.Err) {
		return
	}
	sweep := r.request.retire("what is left of the other load balancer", Retirement{Keep: r.Existing.Generation})
	r.Removal = append([]cloud.Change{sweep}, r.planner.PlanRecord(r.Spec, *r.Existing, nil)...)
	r.Replacement = &Replacement{Step: Removing, NextStep: nextStep}
}
