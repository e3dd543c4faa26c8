package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file plans a replacement: make before break, for a whole load balancer.
//
// Of the Service's two load balancers, one is wanted and the other is outgoing. That is usually the new one and the
// old one, and the other way round after an edit is undone. Each plan works out the next step from the cloud and the
// Service's status alone:
//
//  1. The old one gets a record, so that every later plan looks for two.
//  2. The new one is created.
//  3. Once the wanted one is healthy it gets a record too, and then it is published.
//  4. Once the status shows that, the outgoing one's record gets the time.
//  5. After the overlap, the outgoing one is deleted or released, unless it alone serves some port.
//  6. Its parts are deleted, and then the last record.

const (
	// The wanted one's health is polled this often at first, and less often as it gets older.
	fastestHealthPoll = 5 * time.Second
	slowestHealthPoll = time.Minute
	// A deletion is tried again after removalPoll, or after blockedPoll if a person must allow it.
	removalPoll = 15 * time.Second
	blockedPoll = 5 * time.Minute
	// defaultOverlap is for two load balancers whose records and annotation have all been removed.
	defaultOverlap = time.Hour
)

// Retirement says what a replacement has left to delete: all of the Service's that is of another generation than
// Keep. Of the load balancers, only the named one may go.
type Retirement struct {
	Keep         int
	LoadBalancer cloud.ResourceID
}

// Covers reports whether one of the Service's resources is to be deleted.
func (r Retirement) Covers(resource cloud.Resource) bool {
	if resource.Kind == cloud.KindLoadBalancer && resource.ID != r.LoadBalancer {
		return false
	}
	return resource.Generation != r.Keep
}

// side is the plan for one of the two load balancers. Its Existing is nil if that is yet to be created.
type side struct {
	*Decision
	pools []*poolPlan
	// working are the pools that had a working target when they were read.
	working []cloud.PoolInfo
}

// replacer makes one plan for a Service that has two load balancers, or is to get a second.
type replacer struct {
	*Decision
	backend cloud.LoadBalancers
	planner cloud.ReplacementPlanner
	request Request
	now     time.Time

	wanted, outgoing *side
	// records are the writes of the two records.
	records []cloud.Change
}

// partner returns the Service's load balancer of another generation than the chosen one, or nil.
func (d *Decision) partner() *cloud.Candidate {
	if !d.canReplace() {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(d.Found.Candidates()), func(c cloud.Candidate) bool {
		return c.Generation == d.Existing.Generation || c.Unusable != nil
	})
	return bestOwn(d.Spec, others)
}

// canReplace reports whether the chosen load balancer is one that a replacement can start from or end with.
func (d *Decision) canReplace() bool {
	_, supported := d.Found.(cloud.ReplacementPlanner)
	return supported && d.Serves() && isOwn(d.Spec, *d.Existing) && !d.changesHands()
}

func (d *Decision) newReplacer(backend cloud.LoadBalancers, request Request) *replacer {
	// canReplace has checked the type.
	planner, _ := d.Found.(cloud.ReplacementPlanner)
	return &replacer{Decision: d, backend: backend, planner: planner, request: request, now: time.Now()}
}

func (r *replacer) newSide(candidate *cloud.Candidate, targets *Targets) *side {
	d := &Decision{Spec: r.Spec, Found: r.Found, targets: targets, view: r.view}
	d.Existing = candidate
	d.Refusal = r.Refusal
	d.Spec.Paired = true
	d.Spec.TakenOver = d.isTakenOver()
	d.Spec.Leaving = nil
	d.Spec.WorkingPools = nil
	return &side{Decision: d}
}

// grade plans the Service's settings on the side's load balancer. That shows whether it fits.
func (r *replacer) grade(ctx context.Context, s *side) {
	s.plan, s.Err = s.gradeSettings(ctx, s.parseProblems(r.backend, r.request), r.request.Check)
}

// planStart takes the first two steps. The chosen load balancer does not fit, and pools are its own.
func (r *replacer) planStart(ctx context.Context, pools []*poolPlan) {
	old := r.Existing
	// What the old one cannot do no longer matters.
	r.Err = nil
	r.Warnings = slices.Clone(r.choiceWarnings)
	r.outgoing = r.newSide(old, r.targets)
	r.outgoing.Spec.Leaving = r.Spec.Leaving
	r.outgoing.pools = pools
	r.freeze(ctx, r.outgoing)

	memory := r.targets.pair()
	memory.other.Forget()
	memory.otherID = ""
	r.wanted = r.newSide(nil, &memory.other)
	r.wanted.Spec.NewGeneration = old.Generation + 1
	r.wanted.Spec.Replaces = old.ID
	r.grade(ctx, r.wanted)
	r.checkHandling()
	r.wanted.Err = cmp.Or(r.wanted.Err, r.outgoing.Err)

	state := r.describe(Preparing)
	state.waiting = "it is being created"
	if r.wanted.Err != nil {
		r.wanted.plan = nil
		state.Step = Paused
		if old.Record == nil {
			// Nothing has begun.
			state = nil
		}
		r.finish(r.outgoing, state)
		return
	}

	r.setRecord(r.outgoing, cloud.ReplacementRecord{Overlap: r.Spec.Overlap})
	if old.Record == nil {
		// Only a plan that has found the record has searched for a second load balancer.
		r.Later = append(slices.Clone(r.wanted.plan.Changes), r.lastChange())
	} else {
		r.wanted.Settings = r.wanted.plan.Changes
		memory.createdFor = fmt.Sprint(r.Spec.Settings)
	}
	state.NextStep = nextStep
	r.finish(r.outgoing, state)
}

// lastChange shows what becomes of the old load balancer. It cannot be applied.
func (r *replacer) lastChange() cloud.Change {
	subject := fmt.Sprintf("load balancer %s, %s after the address has changed", r.Existing.Label(), r.Spec.Overlap)
	if r.request.Retain {
		return cloud.Change{Action: cloud.Update, Subject: "the owner of " + subject, New: "released"}
	}
	return cloud.Change{Action: cloud.Delete, Subject: subject}
}

// planPair takes the steps during which both load balancers exist.
func (r *replacer) planPair(ctx context.Context, partner *cloud.Candidate) {
	if r.isDueForRelease(*r.Existing) {
		r.Existing, partner = partner, r.Existing
	}
	memory := r.targets.pair()
	if memory.otherID == r.Existing.ID {
		r.targets.swap()
	}
	memory.otherID = partner.ID
	sides := []*side{r.newSide(r.Existing, r.targets), r.newSide(partner, &memory.other)}
	for _, s := range sides {
		s.pools, r.Err = s.readPools(ctx)
		if r.Err != nil {
			return
		}
		s.working = poolsThatWork(s.pools)
	}
	if r.request.TargetsOnly {
		if r.isDueForRelease(*partner) {
			// That may have taken its targets away already.
			sides = sides[:1]
			r.targets.replacing = nil
		}
		r.Spec.Leaving = r.targets.Leaving()
		for _, s := range sides {
			if !s.Existing.NeedsOwnerTags {
				s.planTargets(s.pools)
				r.Targets = append(r.Targets, s.Targets...)
			}
		}
		return
	}

	slices.SortFunc(sides, func(a, b *side) int { return cmp.Compare(a.Existing.Generation, b.Existing.Generation) })
	pause := r.chooseWanted(ctx, sides[0], sides[1])
	r.freeze(ctx, r.outgoing)
	if r.wanted == sides[1] && !r.isPublished(r.wanted) {
		r.checkHandling()
	}
	r.planWanted(ctx)

	serving := r.outgoing
	if r.isPublished(r.wanted) || r.hasLeft(r.outgoing) || r.goesBack() && !r.isPublished(r.outgoing) {
		serving = r.wanted
	}
	if pause || r.wanted.Err != nil || r.outgoing.plan == nil {
		memory.readySince = time.Time{}
		r.finish(serving, r.describe(Paused))
		return
	}
	r.advance(ctx, serving)
}

// chooseWanted sets r.wanted and r.outgoing. It reports whether it is unclear what the Service asks for.
func (r *replacer) chooseWanted(ctx context.Context, older, newer *side) (unclear bool) {
	newer.unpublished = !r.isPublished(newer)
	r.grade(ctx, older)
	r.grade(ctx, newer)
	if newer.fit == misfit && newer.unpublished && r.targets.pair().createdFor == fmt.Sprint(r.Spec.Settings) {
		// Deleting it and creating another would never end.
		newer.fit = unknownFit
		newer.Err = cloud.Refuse(cloud.Unsupported,
			"load balancer %q was just created for this Service and does not match it either; undo the edit",
			newer.Existing.Label())
	}

	switched := (r.isPublished(newer) || r.hasLeft(older)) && sinceOf(*newer.Existing).IsZero()
	r.wanted = older
	r.outgoing = newer
	if wantsNewer(older.fit, newer.fit, switched, r.Spec.MayReplace) {
		r.wanted = newer
		r.outgoing = older
	}
	if err := r.outgoing.Err; err != nil && !cloud.IsRefusal(err) {
		// A read has failed, and it might have shown that the edit is undone.
		r.Err = err
		return true
	}
	return r.wanted.fit == unknownFit
}

// wantsNewer says which of the two the Service should end up with. switched means that clients are sent to the newer.
func wantsNewer(older, newer fit, switched, mayReplace bool) bool {
	switch {
	case older == fits:
		return false
	case switched:
		// Even if it does not fit any more, this replacement ends before the next begins.
		return true
	}
	return mayReplace && newer != misfit
}

// planWanted gives the wanted load balancer the Service's settings, unless those are meant for yet another.
func (r *replacer) planWanted(ctx context.Context) {
	wanted := r.wanted
	if wanted.fit == misfit && r.Spec.MayReplace {
		r.freeze(ctx, wanted)
		return
	}
	wanted.planRest(ctx, r.backend, r.request, wanted.pools)
}

// freeze keeps a load balancer serving as it is, with the Service's targets.
func (r *replacer) freeze(ctx context.Context, s *side) {
	s.Warnings = nil
	s.plan, s.Err = r.planOutgoing(ctx, s)
	if s.Err == nil && r.request.Check != nil {
		// To follow a port, a provider may apply other settings too, and those need the same grants as anywhere.
		if _, refusal := grade(r.request.Check(s.plan), true); refusal != nil {
			r.narrowOnly(ctx, s, refusal)
		}
	}
	s.planRest(ctx, r.backend, r.request, s.pools)
}

func (r *replacer) planOutgoing(ctx context.Context, s *side) (*cloud.Plan, error) {
	plan, err := r.planner.PlanOutgoing(ctx, s.Spec, *s.Existing)
	if err != nil {
		return nil, err
	}
	plan.Internal = s.Existing.Internal
	return plan, nil
}

// narrowOnly drops a refused plan for one that attaches nothing. The refusal does not stop the replacement, which may
// be how the Service gets rid of what it may no longer have.
func (r *replacer) narrowOnly(ctx context.Context, s *side, refusal error) {
	refused := s.plan
	s.Spec.NarrowOnly = true
	s.plan, s.Err = r.planOutgoing(ctx, s)
	sameChange := func(a, b cloud.Change) bool { return a.String() == b.String() }
	if s.Err == nil && !slices.EqualFunc(refused.Changes, s.plan.Changes, sameChange) {
		s.Warnings = append(s.Warnings, cloud.Warnf(reasonOf(refusal),
			"load balancer %q does not follow the Service's ports: %s", s.Existing.Label(), refusal))
	}
}

func (r *replacer) isPublished(s *side) bool { return isPublished(r.Spec, *s.Existing) }

// hasLeft reports whether clients have been sent away from the load balancer, even if the status has been lost since.
func (r *replacer) hasLeft(s *side) bool { return !r.isPublished(s) && !sinceOf(*s.Existing).IsZero() }

// isDueForRelease reports whether the load balancer is to be retained, and its recorded overlap is over.
func (r *replacer) isDueForRelease(candidate cloud.Candidate) bool {
	since := sinceOf(candidate)
	return r.request.Retain && !since.IsZero() && !r.now.Before(since.Add(candidate.Record.Overlap))
}

func sinceOf(candidate cloud.Candidate) time.Time {
	if candidate.Record == nil {
		return time.Time{}
	}
	return candidate.Record.Since
}

// overlap is the one that the Service asks for, or last did.
func (r *replacer) overlap() time.Duration {
	if r.Spec.MayReplace {
		return r.Spec.Overlap
	}
	for _, s := range []*side{r.outgoing, r.wanted} {
		if s.Existing != nil && s.Existing.Record != nil {
			return s.Existing.Record.Overlap
		}
	}
	return defaultOverlap
}

func (r *replacer) setRecord(s *side, record cloud.ReplacementRecord) {
	if found := s.Existing.Record; found == nil || found.String() != record.String() {
		r.records = append(r.records, r.planner.PlanRecord(s.Spec, *s.Existing, &record)...)
	}
}

// goesBack reports whether the older load balancer is the wanted one.
func (r *replacer) goesBack() bool {
	return r.wanted.Existing != nil && r.wanted.Existing.Generation < r.outgoing.Existing.Generation
}
