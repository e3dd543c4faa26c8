package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// This file is about groups that are not granted to the Service. Mooring writes nothing to one. But if the Service
// had joined it, it may still serve. So the address and the node rules stay until clients have had time to leave.

// withdrawnGroup is a group that the Service had joined, and that is no longer granted to it.
type withdrawnGroup struct {
	cloud.TargetGroup
	// left names the Service's targets that are still there.
	left []string
}

// refuseUngranted gives the tag to set, and names the targets that the Service has left in the group.
func (a *attacher) refuseUngranted(ctx context.Context, group cloud.TargetGroup) error {
	refusal := fmt.Sprintf("target group %s is not granted to this Service, so Mooring leaves it alone; "+
		"its owner can grant it with the tag %s = %s", group.Name, cloud.GrantTag, a.Spec.Grant())
	if group.Unusable != nil || !a.wasAttached() && len(a.memory.groups) == 0 {
		return cloud.Refuse(cloud.NotOwner, "%s", refusal)
	}
	registered, err := a.list(ctx, group)
	if err != nil {
		return err
	}
	left := a.leftIn(group, registered)
	if len(left) == 0 {
		return cloud.Refuse(cloud.NotOwner, "%s", refusal)
	}
	return cloud.Refuse(cloud.NotOwner, "%s; these targets are left there, and no longer follow the Service: %s",
		refusal, cloud.Summarize(left))
}

// leftIn names the Service's own targets. A tenant can name any group, so it shows no working target of another
// Service.
func (a *attacher) leftIn(group cloud.TargetGroup, registered []cloud.RegisteredTarget) []string {
	left := sets.New[string]()
	published := a.isPublished(group.LoadBalancer)
	for _, target := range registered {
		stale := target.Health == cloud.Unhealthy && published
		mayBeOwn := target.Health != cloud.Draining && (published || a.ownTargets()(target.TargetRef))
		if stale || mayBeOwn && a.isServicesTarget(target.TargetRef) {
			left.Insert(target.String())
		}
	}
	return sets.List(left)
}

// isServicesTarget reports whether a target has the Service's node port, or is its pod.
func (a *attacher) isServicesTarget(target cloud.TargetRef) bool {
	if slices.ContainsFunc(a.Spec.Ports, func(port cloud.Port) bool { return port.NodePort == target.Port }) {
		return true
	}
	isPod := func(pod cloud.Target) bool { return pod.Address.String() == target.ID }
	return slices.ContainsFunc(a.Spec.Pods, isPod) || slices.ContainsFunc(a.request.UnwantedPods, isPod)
}

// addWithdrawn takes a group that has lost its grant, if it may still get traffic.
func (a *attacher) addWithdrawn(ctx context.Context, group cloud.TargetGroup) error {
	registered, err := a.list(ctx, group)
	if slices.ContainsFunc(registered, mayGetTraffic) {
		a.withdrawn = append(a.withdrawn, withdrawnGroup{TargetGroup: group, left: a.leftIn(group, registered)})
	}
	return err
}

func (a *attacher) withdrawnNames() []string {
	var names []string
	for _, group := range a.withdrawn {
		names = append(names, group.Name)
	}
	slices.Sort(names)
	return names
}

// withdrawnIsPublished reports whether the status sends clients to a group that is no longer granted.
func (a *attacher) withdrawnIsPublished() bool {
	return slices.ContainsFunc(a.withdrawn, func(group withdrawnGroup) bool { return a.isPublished(group.LoadBalancer) })
}

// planWithdrawn forgets the withdrawn groups one overlap after the new side has begun to serve. The next plan
// then removes their node rules.
func (a *attacher) planWithdrawn(polled time.Time) {
	if len(a.withdrawn) == 0 {
		a.memory.withdrawnLeftAt = time.Time{}
		return
	}
	for _, group := range a.withdrawn {
		if len(group.left) > 0 {
			a.Warnings = append(a.Warnings, cloud.Warnf(cloud.NotOwner,
				"target group %s is no longer granted to this Service, so Mooring leaves these targets there: %s",
				group.Name, cloud.Summarize(group.left)))
		}
	}
	names := cloud.Summarize(a.withdrawnNames())
	hasMoved := !a.memory.withdrawnLeftAt.IsZero() || a.newSideIsPublished() && a.newSideServes()
	if !hasMoved {
		a.poll(polled, "the way to target group %s stays open until the targets are healthy where the Service asks", names)
		return
	}
	a.memory.withdrawnLeftAt = cloud.Earliest(a.memory.withdrawnLeftAt, time.Now())
	overlap := a.overlapOf(a.withdrawn[0].TargetGroup)
	if left := time.Until(a.memory.withdrawnLeftAt.Add(overlap)); left > 0 {
		a.waitFor(left, "the way to target group %s stays open for %s", names, overlap)
		return
	}
	a.Attachment.Withdrawn = nil
	a.waitFor(fastestMovePoll, "the way to target group %s is being closed", names)
}
