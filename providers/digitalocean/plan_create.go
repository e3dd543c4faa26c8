package digitalocean

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mooring.dev/mooring/cloud"
)

// rejectionLife outlasts the longest pause between two syncs of a failing Service.
const rejectionLife = time.Hour

// planCreate creates under the initial name and then claims, so that the load balancer
// always shows its owner. A later plan gives it the name that was asked for.
func (p *planner) planCreate(ctx context.Context) error {
	initial := p.newName()
	hasChosenName := p.want.Name != initial
	p.unfinished = hasChosenName
	stored, _ := p.rejectedCreates.Get(p.spec.Service.UID)
	rejection, _ := stored.(error)
	if p.blocked() {
		return nil
	}
	// After a rejected create, the name was checked already. The rename checks it again.
	if hasChosenName && rejection == nil {
		taken, err := p.nameTaken(ctx, p.want.Name, "")
		if err != nil {
			return err
		}
		if taken {
			p.refuse(cloud.NotOwner,
				"another load balancer is already named %q, and a name does not show whose it is; "+
					"choose another name, or ask for that one by its ID in mooring.dev/adopt",
				p.want.Name)
			return nil
		}
	}
	p.chooseDroplets()
	if p.blocked() {
		return nil
	}

	subject := "load balancer " + p.want.Name
	p.plan.Add(cloud.Change{
		Action: cloud.Create, Subject: subject, New: describeNew(p.want),
		Apply: func(ctx context.Context) error { return p.create(ctx, initial, rejection) },
	})
	p.plan.Add(cloud.Change{Action: cloud.Tag, Subject: subject + " as this Service's", Apply: p.claimCreated})
	return nil
}

// create takes the error with which the cloud rejected the last attempt, if it did.
func (p *planner) create(ctx context.Context, name string, rejection error) error {
	if cloud.KindOf(rejection) == cloud.Quota && p.api.quota.halfSpent() {
		// It would most likely fail again, and take calls from Services that work.
		return rejection
	}
	p.rejectedCreates.Delete(p.spec.Service.UID)
	request := p.want
	request.Name = name
	err := p.write(creating(ctx), "", request)
	if isDuplicate(err) {
		// Only an earlier attempt, or one still being deleted, can have this name.
		return cloud.Classify(cloud.Pending, err)
	}
	switch cloud.KindOf(err) {
	case cloud.Quota, cloud.Invalid, cloud.Denied, cloud.Throttled:
		// The cloud created nothing, so the next attempt need not search for a lost create.
		p.rejectedCreates.Set(p.spec.Service.UID, err, rejectionLife)
	}
	return err
}

func (p *planner) claimCreated(ctx context.Context) error {
	return p.tags.create(creating(ctx), ownerTag{
		kind:     loadBalancerClaim,
		resource: p.state.lb.ID,
		origin:   made,
		cluster:  p.spec.Cluster,
		service:  p.spec.Service,
	})
}

// chooseDroplets fills a new load balancer. Its VPC and stack depend on the Nodes and cannot
// change, so it is not created until a Node can be its target.
func (p *planner) chooseDroplets() {
	reach := reachOf(p.want, p.spec.Targets)
	var chosen []cloud.Target
	leftOut := map[string][]string{}
	for _, target := range p.spec.Targets {
		why := reach.excludes(target.Instance)
		if why == "" && target.Instance.State != cloud.Running {
			why = "their droplets are not running"
		}
		if why != "" {
			leftOut[why] = append(leftOut[why], target.Node)
		} else if !p.spec.RemoveOnly {
			chosen = append(chosen, target)
		}
	}
	p.want.DropletIDs = dropletsOf(chosen)
	if len(chosen) > 0 || p.settings.trial {
		return
	}
	var reasons strings.Builder
	for _, why := range slices.Sorted(maps.Keys(leftOut)) {
		fmt.Fprintf(&reasons, "Nodes %s get no traffic: %s; ", cloud.Summarize(sorted(leftOut[why])), why)
	}
	p.refuse(cloud.NoTargets, "%sthe load balancer is made once a Node can be its target", reasons.String())
}
