package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// replacementSteps are a Decision's changes, by the load balancer that they are for.
type replacementSteps struct {
	outgoing *Decision
	records  []cloud.Change
	wanted   *Decision
}

// apply narrows the outgoing load balancer first. A fault of one load balancer does not hold up the other.
func (s *replacementSteps) apply(ctx context.Context) ([]cloud.Change, error) {
	ofOutgoing, outgoingErr := s.outgoing.Apply(ctx)
	records, recordsErr := (&cloud.Plan{Changes: s.records}).Apply(ctx)
	ofWanted, wantedErr := s.wanted.Apply(ctx)
	return slices.Concat(ofOutgoing, records, ofWanted), cmp.Or(outgoingErr, recordsErr, wantedErr)
}

// applyRemoval takes it for no failure that the cloud is slow to let go of a load balancer's parts.
func (d *Decision) applyRemoval(ctx context.Context) ([]cloud.Change, error) {
	made, err := (&cloud.Plan{Changes: d.Removal}).Apply(ctx)
	kind := cloud.KindOf(err)
	switch {
	case err == nil:
		d.targets.replacing = nil
	case d.Replacement == nil:
		// An attachment's outcome asks for the next try.
		if kind == cloud.InUse || kind == cloud.Pending {
			return made, nil
		}
	case kind == cloud.InUse || kind == cloud.Pending:
		d.Replacement.NextStep = removalPoll
		return made, nil
	case cloud.IsRefusal(err):
		d.Replacement.NextStep = blockedPoll
	}
	return made, err
}

// pairMemory is what is remembered during a replacement. To lose it only makes a wait begin again.
type pairMemory struct {
	// other has the pools of the load balancer that is not in the status, whose ID is otherID.
	other   Targets
	otherID cloud.ResourceID
	// readySince is when the wanted load balancer was first seen to lack nothing.
	readySince time.Time
	// createdFor stands for the settings for which the new one was created.
	createdFor string
}

// pair returns the memory of a replacement, and starts one if there is none.
func (t *Targets) pair() *pairMemory {
	if t.replacing == nil {
		t.replacing = &pairMemory{other: Targets{Limit: t.Limit, ReadLag: t.ReadLag}}
	}
	return t.replacing
}

// swap exchanges the pools of the two load balancers.
func (t *Targets) swap() {
	other := &t.pair().other
	t.pools, other.pools = other.pools, t.pools
	t.origin, other.origin = other.origin, t.origin
	t.owner.passed.Store(nil)
	other.owner.passed.Store(nil)
}

// allPools returns the pools of both load balancers.
func (t *Targets) allPools() []*pool {
	if t.replacing == nil {
		return t.pools
	}
	return slices.Concat(t.pools, t.replacing.other.pools)
}

// planOther is Plan for the load balancer that is not in the status. A failed read becomes a change that fails, so
// that the targets of the one which serves are updated first.
func (t *Targets) planOther(ctx context.Context, view clusterView) []cloud.Change {
	if t.replacing == nil {
		return nil
	}
	const name = "the other load balancer"
	changes, err := t.replacing.other.planOwn(ctx, name, view)
	if err != nil {
		fail := func(context.Context) error { return err }
		return []cloud.Change{{Action: cloud.Update, Subject: "targets of " + name, Apply: fail}}
	}
	return changes
}

// servesPort reports whether the port has pools, and each has a healthy target and none that is starting.
func (t *Targets) servesPort(port int32) bool {
	found := false
	for _, p := range t.pools {
		if p.info.ServicePort != 0 && p.info.ServicePort != port {
			continue
		}
		if !p.serves {
			return false
		}
		found = true
	}
	return found
}

// unreportedWait is how long the pools that report no health may take to pass their checks.
func (t *Targets) unreportedWait() time.Duration {
	var wait time.Duration
	for _, p := range t.pools {
		if !p.info.ReportsHealth {
			wait = max(wait, p.info.TimeToHealthy())
		}
	}
	return wait
}
