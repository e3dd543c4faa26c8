package subnets

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
)

// chooseSteps works round three rules: a subnet must be removed before another gets its zone, or its Elastic IP, and
// a load balancer always needs one.
func (p *Placement) chooseSteps() {
	at := p.Found
	step := func(next List) {
		p.steps = append(p.steps, next)
		at = next
	}
	// remove reports false if the subnet is the last.
	remove := func(s Subnet) bool {
		if len(at) > 1 {
			step(at.without(List{s}))
			return true
		}
		p.wanted = p.Found
		p.steps = nil
		return false
	}
	for _, s := range p.Found {
		givesUpAddress := !p.wanted.covers(s.Zone) &&
			slices.Contains(p.b.Want.ElasticIPs, aws.ToString(p.addresses[s.ID].AllocationId))
		if givesUpAddress && !remove(s) {
			p.b.Plan.Warn(cloud.NeedsReplacement,
				"the load balancer cannot move all its Elastic IPs to other zones at once, "+
					"because it would have no subnet in between; keep one subnet for the move")
			return
		}
	}
	if added := lo.Filter(p.wanted, func(s Subnet, _ int) bool { return !at.covers(s.Zone) }); len(added) > 0 {
		step(slices.Concat(at, added))
	}
	for _, s := range p.wanted.without(at) {
		old, _ := at.inZone(s.Zone)
		if !remove(old) {
			p.b.Plan.Warn(cloud.NeedsReplacement,
				"the load balancer cannot move from %s to %s, because it would have no subnet in between; "+
					"add one in another zone for the move, %s",
				old.ID, s.ID, cloud.ReplacementAdvice)
			return
		}
		step(slices.Concat(at, List{s}))
	}
	for _, s := range at.without(p.wanted) {
		remove(s)
	}
}

// chooseNext takes one step. Removing a subnet ends the connections in its zone, so that waits for the other zones.
func (p *Placement) chooseNext(ctx context.Context, pools []cloud.TargetPool) error {
	p.Next = p.Found
	if len(p.steps) == 0 {
		return nil
	}
	leaving := p.Found.without(p.steps[0])
	if len(leaving) > 0 && p.b.HasInheritedGroups() {
		p.b.Wait("subnet %s stays while the old targets get traffic", leaving[0].ID)
		return nil
	}
	if len(leaving) > 0 {
		reasons, err := api.Each(pools, func(pool cloud.TargetPool) ([]string, error) {
			registered, err := cloud.ListTargets(ctx, pool)
			return lo.Compact([]string{p.whyNotLeave(leaving[0].Zone, registered)}), err
		})
		if err != nil {
			return err
		}
		if len(reasons) > 0 {
			p.b.Wait("subnet %s stays for now: %s", leaving[0].ID, reasons[0])
			return nil
		}
	}
	p.Next = p.steps[0]
	if len(leaving) > 0 || len(p.steps) > 1 {
		p.b.Wait("the load balancer changes its subnets one zone at a time")
	}
	return nil
}

// whyNotLeave returns "" if the pool's traffic can do without the zone.
func (p *Placement) whyNotLeave(zone string, registered []cloud.RegisteredTarget) string {
	zones := p.b.TargetZones()
	healthy := sets.New[string]()
	starting := sets.New[string]()
	for _, target := range registered {
		switch target.Health {
		case cloud.Healthy:
			healthy.Insert(zones[target.ID])
		case cloud.Initial:
			starting.Insert(zones[target.ID])
		}
	}
	if healthy.Has("") {
		return "its zone may have targets that are not the Service's, and that still serve"
	}
	if unready := sets.List(starting.Difference(healthy).Delete(zone, "")); len(unready) > 0 {
		return fmt.Sprintf("zone %s has no healthy target yet", unready[0])
	}
	if healthy.Has(zone) && healthy.Len() == 1 {
		return fmt.Sprintf("no zone but %s has a healthy target", zone)
	}
	return ""
}
