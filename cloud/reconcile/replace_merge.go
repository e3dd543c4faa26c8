package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"mooring.dev/mooring/cloud"
)

// This file merges the plans of a replacement's two load balancers.

// finish makes one Decision of the two sides. serving is the one whose address the Service is to have.
func (r *replacer) finish(serving *side, state *Replacement) {
	other := r.wanted
	if serving == r.wanted {
		other = r.outgoing
	}
	if serving.targets != r.targets {
		r.targets.swap()
		r.targets.pair().otherID = other.Existing.ID
		other.targets = serving.targets
		serving.targets = r.targets
	}

	r.Existing = serving.Existing
	r.Spec = serving.Spec
	r.Spec.Leaving = r.targets.Leaving()
	r.Replacement = state
	if outcome, _ := other.Outcome(); state != nil && state.Step == Overlapping && outcome.Pending > 0 {
		// The outgoing one is following an edit of the ports.
		state.NextStep = min(state.NextStep, outcome.Pending)
	}
	r.Err = cmp.Or(r.Err, r.wantedErr(serving), r.outgoing.Err)
	r.TargetsErr = cmp.Or(serving.TargetsErr, other.TargetsErr)
	r.Warnings = slices.Concat(r.Warnings, serving.Warnings, warningsOfOther(other))
	r.Owner = slices.Concat(r.outgoing.Owner, r.wanted.Owner)
	r.Settings = slices.Concat(r.outgoing.Settings, r.records, r.wanted.Settings)
	r.Targets = slices.Concat(r.outgoing.Targets, r.wanted.Targets)
	r.steps = &replacementSteps{outgoing: r.outgoing.Decision, records: r.records, wanted: r.wanted.Decision}

	r.plan = nil
	if serving.plan != nil {
		plan := *serving.plan
		plan.Outcome = func() cloud.Outcome { return r.outcomeOf(serving) }
		r.plan = &plan
	}
}

// wantedErr says to which load balancer an error belongs, if that is not the one in the status.
func (r *replacer) wantedErr(serving *side) error {
	if r.wanted.Err == nil || serving == r.wanted {
		return r.wanted.Err
	}
	return fmt.Errorf("load balancer %q is not replaced yet: %w", serving.Existing.Label(), r.wanted.Err)
}

// warningsOfOther returns the Warnings about the load balancer that is not in the status. None of them may make the
// Service not ready.
func warningsOfOther(other *side) []cloud.Warning {
	warnings := other.SettingWarnings()
	for i, warning := range warnings {
		if warning.Reason == cloud.NoTargets {
			warnings[i] = cloud.Warnf(cloud.NeedsReplacement, "on the other load balancer: %s", warning.Message)
		}
	}
	return warnings
}

func (r *replacer) outcomeOf(serving *side) cloud.Outcome {
	outcome, _ := serving.Outcome()
	state := r.Replacement
	if state != nil && state.Step == Preparing {
		outcome.Pending = state.NextStep
		outcome.Waiting = "the load balancer is being replaced"
	}
	if serving == r.outgoing || !r.outgoing.needsStatus() || len(outcome.Ingress) == 0 {
		return outcome
	}
	if r.isPublished(r.outgoing) || !sinceOf(*r.outgoing.Existing).IsZero() {
		old, _ := r.outgoing.Outcome()
		ips := slices.DeleteFunc(old.Ingress, func(entry cloud.Ingress) bool { return !entry.IP.IsValid() })
		outcome.Ingress = slices.Concat(outcome.Ingress, ips)
	}
	return outcome
}
