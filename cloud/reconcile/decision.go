package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// Decision is what may be done for a Service, and what it should be told.
type Decision struct {
	Choice
	// Spec is the request's, with the fields that planning fills in.
	Spec cloud.Spec
	// Found is the reading of the cloud that the plan rests on, if there was one.
	Found cloud.Found
	// Err is why the Service cannot have all that it asks for: the Choice's refusal,
	// another, or a failed read. The changes then only keep its targets up to date.
	Err error
	// TargetsErr is why, after an Err, not even those could be planned.
	TargetsErr error

	// Owner, Settings and Targets are applied in that order.
	Owner, Settings, Targets []cloud.Change
	// Removal comes after those, if they all succeed. It ends a replacement, or a move to or from target groups.
	Removal []cloud.Change
	// Replacement is nil unless one is under way.
	Replacement *Replacement
	// Attachment is nil unless the Service is attached to target groups, asks to be, or was.
	Attachment *Attachment
	// Later are the rest of a hand-over or a replacement. They are only for showing: later plans make them.
	Later []cloud.Change

	// plan is the provider's, or nil if it could make none that may be applied.
	plan    *cloud.Plan
	targets *Targets
	view    clusterView
	// targetsApplied is set once Apply has made the changes in Targets.
	targetsApplied bool

	// choiceWarnings are the Warnings from before any settings were planned.
	choiceWarnings []cloud.Warning
	fit            fit
	// unpublished means that the load balancer is a replacement that serves nobody yet.
	unpublished bool
	// steps is set if the changes are for two load balancers.
	steps *replacementSteps
}

// Serves reports whether the Service has a load balancer that is past adoption.
func (d *Decision) Serves() bool { return d.Existing != nil && !d.Adopting }

// Internal reports whether the load balancer is private, or will be.
func (d *Decision) Internal() bool {
	if d.Err == nil && d.plan != nil {
		return d.plan.Internal
	}
	return d.Existing != nil && d.Existing.Internal
}

// Changes returns every change, in order.
func (d *Decision) Changes() []cloud.Change {
	return slices.Concat(d.Owner, d.Settings, d.Targets, d.Removal)
}

// Apply makes the changes, and returns those that were made. Targets are updated even if a
// setting fails, but nothing is changed if the owner tags cannot be written.
func (d *Decision) Apply(ctx context.Context) ([]cloud.Change, error) {
	made, err := d.applyChanges(ctx)
	if err != nil || len(d.Removal) == 0 {
		return made, err
	}
	removed, err := d.applyRemoval(ctx)
	return append(made, removed...), err
}

func (d *Decision) applyChanges(ctx context.Context) ([]cloud.Change, error) {
	if d.steps != nil {
		return d.steps.apply(ctx)
	}
	before, _ := d.Outcome()
	var made []cloud.Change
	apply := func(changes []cloud.Change) error {
		done, err := (&cloud.Plan{Changes: changes}).Apply(ctx)
		made = append(made, done...)
		return err
	}
	if err := apply(d.Owner); err != nil {
		return made, err
	}
	err := apply(d.Settings)
	if cloud.KindOf(err) != cloud.Throttled && !errors.Is(err, context.Canceled) {
		targetsErr := apply(d.Targets)
		d.targetsApplied = targetsErr == nil
		err = cmp.Or(err, targetsErr)
	}
	if d.plan != nil && d.plan.Outcome != nil && d.Err == nil && !d.Adopting {
		d.targets.trackPlanned(d.plan.Outcome().Pools, before.Pools, d.view, err == nil)
		if cloud.KindOf(err) == cloud.Quota {
			d.targets.evenOutFirstFill(ctx, d.view)
		}
	}
	return made, err
}

// TargetsUnapplied reports whether a change of targets is still to be made. The error of
// Apply does not tell, if a setting failed too.
func (d *Decision) TargetsUnapplied() bool {
	if d.steps != nil {
		return d.steps.outgoing.TargetsUnapplied() || d.steps.wanted.TargetsUnapplied()
	}
	return len(d.Targets) > 0 && !d.targetsApplied
}

// Outcome describes the load balancer as of the changes applied so far. It reports
// false if no plan could be made.
func (d *Decision) Outcome() (cloud.Outcome, bool) {
	if d.Attachment != nil && d.Attachment.outcome != nil {
		return d.Attachment.outcome(), true
	}
	if d.plan == nil || d.plan.Outcome == nil {
		return cloud.Outcome{}, false
	}
	return d.plan.Outcome(), true
}

// SettingWarnings returns the Warnings about all but the targets, as of now: applying a
// change can add one.
func (d *Decision) SettingWarnings() []cloud.Warning {
	if d.plan == nil {
		return lo.Uniq(d.Warnings)
	}
	return lo.Uniq(slices.Concat(d.Warnings, d.plan.Warnings))
}

// AllWarnings returns SettingWarnings, and then those about the targets.
func (d *Decision) AllWarnings() []cloud.Warning {
	if !d.Serves() && !d.IsAttached() {
		return d.SettingWarnings()
	}
	return lo.Uniq(slices.Concat(d.SettingWarnings(), d.targets.Warnings()))
}
