package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file keeps make before break when a Service moves: from one group to another, from its own load
// balancer to groups, or back. Each move has the same steps:
//
//  1. The new side gets its targets, while the old side's go on following the Service.
//  2. Once the new side is healthy, the status gets its address.
//  3. The old side serves on for an overlap, and then goes.

const (
	// groupOverlap is how long a group keeps its targets after the Service has left it, unless
	// mooring.dev/replace says. It outlasts external-dns's interval and a host name's TTL.
	groupOverlap = 5 * time.Minute
	// What is not the clock is polled this often at first, and less often as the wait goes on.
	fastestMovePoll = 5 * time.Second
	slowestMovePoll = 5 * time.Minute
	// noGeneration makes a Retirement cover all that is the Service's own.
	noGeneration = -1
)

// planMoves plans the next step of each move that is under way.
func (a *attacher) planMoves(ctx context.Context) error {
	polled := a.memory.waitingSince
	a.memory.waitingSince = time.Time{}
	defer func() { a.memory.waitingSince = keepStart(polled, a.memory.waitingSince) }()
	if a.Err != nil {
		return nil
	}

	for _, group := range a.named {
		if group.LoadBalancer == nil {
			a.poll(polled, "no listener forwards to target group %s yet", group.Name)
		}
	}
	if a.Spec.Attaches {
		if err := a.planOwnRemoval(ctx, polled); err != nil {
			return err
		}
	}
	if a.keepsAddress() && !a.keepsOwnUnasked() {
		a.poll(polled, "the Service keeps its address until each port has healthy targets behind the new one")
	}
	a.planWithdrawn(polled)
	for _, group := range a.former {
		if err := a.planDeparture(ctx, group, polled); err != nil {
			return err
		}
	}
	return nil
}

// keepStart returns when a wait began that is still going on, and zero if it is not.
func keepStart(before, now time.Time) time.Time {
	if now.IsZero() {
		return now
	}
	return cloud.Earliest(before, now)
}

// poll asks for another plan, because something other than the clock must happen first.
func (a *attacher) poll(since time.Time, format string, args ...any) {
	a.memory.waitingSince = time.Now()
	waited := time.Since(cloud.Earliest(since, a.memory.waitingSince))
	a.waitFor(min(max(waited/4, fastestMovePoll), slowestMovePoll), format, args...)
}

func (a *attacher) waitFor(wait time.Duration, format string, args ...any) {
	if a.waiting == "" {
		a.waiting = fmt.Sprintf(format, args...)
	}
	if a.wait == 0 || wait < a.wait {
		a.wait = wait
	}
}

// nextBalancer returns the load balancer whose address an attached Service should have, or nil. DNS
// can follow only one, so the first group decides.
func (a *attacher) nextBalancer() *cloud.GroupLoadBalancer {
	for _, group := range a.named {
		if group.LoadBalancer != nil {
			return group.LoadBalancer
		}
	}
	return nil
}

// newSideIsPublished reports whether the status has the address that the Service asks for.
func (a *attacher) newSideIsPublished() bool {
	if a.Spec.Attaches {
		return a.isPublished(a.nextBalancer())
	}
	return a.ownIsPublished()
}

func (a *attacher) ownIsPublished() bool {
	return a.Existing != nil && isPublished(a.Spec, *a.Existing)
}

// newSideServes reports whether the Service's own targets are healthy in each pool that it asks for.
func (a *attacher) newSideServes() bool {
	pools := a.targets.ownPools()
	if a.Spec.Attaches {
		pools = nil
		for _, group := range a.named {
			pools = append(pools, group.tracked)
		}
	} else if a.ownOutcome == nil || a.ownOutcome().Pending > 0 || len(a.Settings) > 0 {
		return false
	}
	return len(pools) > 0 && !slices.ContainsFunc(pools, func(p *pool) bool { return !p.serves || p.kept > 0 })
}

// keepsOwnUnasked reports whether clients are sent to the Service's own load balancer, and nothing allows its end.
func (a *attacher) keepsOwnUnasked() bool {
	lacksGroup := slices.ContainsFunc(a.Spec.Ports, func(port cloud.Port) bool { return !a.hasGroup(port) })
	return a.Spec.Attaches && a.Existing != nil && (!a.Spec.MayReplace || lacksGroup)
}

// keepsAddress reports whether the status must go on showing the old side.
func (a *attacher) keepsAddress() bool {
	switch {
	case a.newSideIsPublished():
		return false
	case a.Spec.Attaches && a.ownIsPublished():
		return a.keepsOwnUnasked() || !a.newSideServes()
	}
	oldSideServes := slices.ContainsFunc(a.groups(), func(group *AttachedGroup) bool {
		return a.isPublished(group.LoadBalancer) && (!group.Leaving || group.isInUse())
	})
	if slices.ContainsFunc(a.Spec.Ports, a.isStranded) {
		return true
	}
	return (oldSideServes || a.withdrawnIsPublished()) && !a.newSideServes()
}

// isStranded reports whether a port works at the published address, and its named groups are all behind
// other load balancers than the one whose address the Service is to have.
func (a *attacher) isStranded(port cloud.Port) bool {
	next := a.nextBalancer()
	servesNow := slices.ContainsFunc(a.groups(), func(group *AttachedGroup) bool {
		return slices.Contains(group.Ports, port) && a.isPublished(group.LoadBalancer)
	})
	servesNext := slices.ContainsFunc(a.named, func(group *AttachedGroup) bool {
		return slices.Contains(group.Ports, port) && (group.LoadBalancer == nil || group.LoadBalancer.ID == next.ID)
	})
	return servesNow && a.hasGroup(port) && !servesNext
}

// isInUse reports whether a group that the Service is leaving may get traffic now.
func (g *AttachedGroup) isInUse() bool { return slices.ContainsFunc(g.removable, mayGetTraffic) }

// mayGetTraffic allows for a load balancer whose targets all fail their check, and that sends to all of them.
func mayGetTraffic(target cloud.RegisteredTarget) bool {
	return works(target.Health) || target.Health == cloud.Initial || target.Health == cloud.Unhealthy
}

// planOwnRemoval plans the end of an attached Service's own load balancer. That cannot be undone,
// and changes the address, so the Service must ask for it.
func (a *attacher) planOwnRemoval(ctx context.Context, polled time.Time) error {
	if a.Existing == nil {
		if a.traces.Parts {
			a.retire("the parts of the Service's own load balancer", "")
		}
		return nil
	}
	name := "load balancer " + a.Existing.Label()
	if !a.newSideIsPublished() || a.keepsOwnUnasked() {
		a.memory.ownLeftAt = time.Time{}
	}
	switch {
	case a.keepsOwnUnasked():
		a.Warnings = append(a.Warnings, cloud.Warnf(cloud.NeedsReplacement,
			"the Service also keeps its own %s, as it is; to give that up, name a target group for each port and "+
				`set mooring.dev/replace: "1h", and it serves on for that long after the address has changed`, name))
		return nil
	case !a.newSideIsPublished():
		a.Later = append(a.Later, cloud.Change{Action: cloud.Delete, Subject: name + ", after the overlap"})
		a.poll(polled, "%s serves on until the Service has the address of its target groups", name)
		return nil
	}

	a.memory.ownLeftAt = cloud.Earliest(a.memory.ownLeftAt, time.Now())
	if left := time.Until(a.memory.ownLeftAt.Add(a.Spec.Overlap)); left > 0 {
		a.Later = append(a.Later, cloud.Change{Action: cloud.Delete, Subject: name + ", after the overlap"})
		a.waitFor(left, "the Service's own %s at %s serves on for %s",
			name, cloud.Summarize(a.Existing.Addresses), a.Spec.Overlap)
		return nil
	}
	if !a.newSideServes() {
		a.poll(polled, "%s serves on until the Service's targets are healthy in its target groups", name)
		return nil
	}
	// Its targets need no further update.
	a.Targets = slices.DeleteFunc(a.Targets, func(c cloud.Change) bool { return c.Subject != "targets of "+a.label() })
	a.Settings = nil
	if !a.request.Retain {
		a.retire(name, a.Existing.ID)
		return nil
	}
	release, err := Release(ctx, a.backend, cloud.OwnerChange{
		Cluster:      a.Spec.Cluster,
		LoadBalancer: a.Existing.Resource,
		Service:      cloud.Service{Namespace: a.Spec.Service.Namespace},
		Detach:       true,
	})
	if err != nil {
		return err
	}
	a.Removal = release.Changes
	a.waitFor(fastestMovePoll, "%s is being released", name)
	return nil
}

// retire deletes what is the Service's own. Of load balancers, only the named one may go.
func (a *attacher) retire(subject string, loadBalancer cloud.ResourceID) {
	retirement := Retirement{Keep: noGeneration, LoadBalancer: loadBalancer}
	a.Removal = []cloud.Change{{
		Action:  cloud.Delete,
		Subject: subject,
		Apply:   func(ctx context.Context) error { return a.request.Retire(ctx, retirement) },
	}}
	a.waitFor(removalPoll, "Mooring is deleting %s", subject)
}

// planDeparture takes the Service's targets out of a group that it no longer names, once nothing needs them.
func (a *attacher) planDeparture(ctx context.Context, group *AttachedGroup, polled time.Time) error {
	if a.lacksPods(group) {
		return nil
	}
	if len(group.removable) == 0 {
		a.poll(polled, "the Service's targets are draining from target group %s", group.Name)
		return nil
	}
	removal := a.emptying(group)
	memory := a.memory.groups[group.ID()]
	obstacle, err := a.obstacleTo(ctx, group, memory.leftAt.IsZero())
	if err != nil {
		return err
	}
	if obstacle != "" {
		memory.leftAt = time.Time{}
		a.Later = append(a.Later, removal)
		a.poll(polled, "target group %s keeps the Service's targets until %s", group.Name, obstacle)
		return nil
	}
	memory.leftAt = cloud.Earliest(memory.leftAt, time.Now())
	overlap := a.overlapOf(group.TargetGroup)
	if left := time.Until(memory.leftAt.Add(overlap)); left > 0 {
		a.Later = append(a.Later, removal)
		a.waitFor(left, "target group %s keeps the Service's targets for %s", group.Name, overlap)
		return nil
	}

	a.targets.pools = slices.DeleteFunc(a.targets.pools, func(p *pool) bool { return p == group.tracked })
	memory.pool = nil
	a.Removal = append(a.Removal, a.confirmed(removal))
	a.poll(polled, "the Service's targets are draining from target group %s", group.Name)
	return nil
}

func (a *attacher) overlapOf(group cloud.TargetGroup) time.Duration {
	// The plan's own Spec forbids a replacement during a move.
	if a.request.Spec.MayReplace {
		return a.request.Spec.Overlap
	}
	return group.Pool.Scaled(groupOverlap)
}

// obstacleTo says what must happen before clients can leave the group, or returns "". Once the overlap
// has begun, targets that come and go in a rollout do not make it begin again.
func (a *attacher) obstacleTo(ctx context.Context, group *AttachedGroup, beginning bool) (string, error) {
	if !group.isInUse() {
		// No listener uses it, but connections may still arrive for a while.
		return "", nil
	}
	if !a.newSideIsPublished() || beginning && !a.newSideServes() || !a.newSideHasServed() {
		return "they are healthy where the Service now asks for them", nil
	}
	if at := slices.IndexFunc(group.Ports, a.isStranded); at >= 0 {
		return fmt.Sprintf("port %d has a group behind the load balancer whose address the Service has",
			group.Ports[at].Port), nil
	}
	sameBalancer := slices.ContainsFunc(a.named, func(named *AttachedGroup) bool {
		return named.LoadBalancer != nil && group.LoadBalancer != nil && named.LoadBalancer.ID == group.LoadBalancer.ID
	})
	if !sameBalancer {
		return "", nil
	}
	listeners, err := a.finder.GroupListeners(ctx, group.LoadBalancer.ID)
	if err != nil {
		return "", err
	}
	for _, listener := range listeners {
		all := slices.Concat(listener.Serving, listener.Standby)
		hasNamed := slices.ContainsFunc(a.named, func(named *AttachedGroup) bool {
			return slices.Contains(all, named.ID())
		})
		if hasNamed && slices.Contains(listener.Serving, group.ID()) {
			return fmt.Sprintf("listener %d sends it no more traffic", listener.Port), nil
		}
	}
	return "", nil
}

// newSideHasServed is newSideServes for a side on which targets may be coming and going.
func (a *attacher) newSideHasServed() bool {
	for _, p := range a.targets.pools {
		isFormer := slices.ContainsFunc(a.former, func(group *AttachedGroup) bool { return group.tracked == p })
		isNew := !isFormer && p.info.Attached == a.Spec.Attaches
		if isNew && !p.serves && (!p.hasServed || !p.starting) {
			return false
		}
	}
	return true
}

// emptying reads the group again when it runs, because this plan may have added targets.
func (a *attacher) emptying(group *AttachedGroup) cloud.Change {
	var ids []string
	for _, target := range group.removable {
		ids = append(ids, target.ID)
	}
	return cloud.Change{
		Action:  cloud.Update,
		Subject: "targets of target group " + group.Name,
		Old:     cloud.Summarize(slices.Compact(slices.Sorted(slices.Values(ids)))),
		Apply: func(ctx context.Context) error {
			registered, err := a.list(ctx, group.TargetGroup)
			if err != nil {
				return err
			}
			var targets []cloud.TargetRef
			for _, target := range cloud.Removable(registered, a.ownTargets()) {
				targets = append(targets, target.TargetRef)
			}
			if len(targets) == 0 {
				return nil
			}
			return group.Pool.Remove(ctx, targets)
		},
	}
}

// outcomeFunc decides what the Service is told. It returns nil if there is nothing to tell.
func (a *attacher) outcomeFunc() func() cloud.Outcome {
	if len(a.groups()) == 0 && (len(a.withdrawn) == 0 || a.Err != nil) {
		return a.ownOutcome
	}
	keepsAddress := a.keepsAddress()
	showsOwn := a.ownOutcome != nil && (a.ownIsPublished() || !a.Spec.Attaches)
	// Clients are on the old side for as long as the address is kept, and else on the new one.
	showsOwn = showsOwn && (keepsAddress == a.Spec.Attaches || a.Err != nil && a.ownIsPublished())
	return func() cloud.Outcome {
		var outcome cloud.Outcome
		if a.ownOutcome != nil {
			outcome = a.ownOutcome()
		}
		if !showsOwn {
			outcome.Ports = a.portStates()
		}
		if a.Spec.Attaches {
			outcome = cloud.Outcome{LoadBalancer: outcome.LoadBalancer, Ports: outcome.Ports}
			if next := a.nextBalancer(); next != nil {
				outcome.Ingress = []cloud.Ingress{next.Ingress}
				if next.Starting {
					outcome.Pending = removalPoll
				}
			}
		}
		if keepsAddress {
			outcome.Ingress = nil
		}
		if a.waiting != "" {
			outcome.Waiting = a.waiting
			if outcome.Pending == 0 || a.wait < outcome.Pending {
				outcome.Pending = a.wait
			}
		}
		return outcome
	}
}

// portStates says what clients meet at the groups' load balancers.
func (a *attacher) portStates() []cloud.PortState {
	var states []cloud.PortState
	for _, port := range a.Spec.Ports {
		state := cloud.PortState{Port: port, Listening: a.withdrawnIsPublished() && a.Err == nil}
		hasServed := false
		for _, group := range a.groups() {
			used := group.LoadBalancer != nil && (!group.Leaving || a.isPublished(group.LoadBalancer))
			if used && group.tracked != nil && slices.Contains(group.Ports, port) {
				state.Listening = true
				hasServed = hasServed || group.tracked.serves
			}
		}
		if a.missingRules > 0 && !hasServed {
			state.Blocked = "no rule lets the load balancer reach the targets"
		}
		states = append(states, state)
	}
	return states
}
