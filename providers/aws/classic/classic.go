// Package classic plans classic load balancers, and changes their targets.
package classic

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

// planner plans one classic load balancer.
type planner struct {
	*plan.Builder
	client *elb.Client
	name   *string
	// found is the zero description for a new load balancer.
	found elbtypes.LoadBalancerDescription
	// listeners and check are as of the changes made so far.
	listeners map[int32]listener
	check     model.HealthCheck
	overlap   overlap
}

func newPlanner(b *plan.Builder) *planner {
	p := &planner{Builder: b, client: b.Writer.API.Classic, name: &b.Want.Name, listeners: map[int32]listener{}}
	if b.Live != nil {
		p.found = b.Live.Classic
		p.check = b.Live.ClassicCheck()
		p.recordListeners(listenersOf(p.found))
		b.OldPath = p.hasOtherInstances
	}
	b.Listening = p.listensOn
	b.Pools = func() []cloud.TargetPool { return []cloud.TargetPool{newPool(b, p.check)} }
	return p
}

func (p *planner) recordListeners(listeners []listener) {
	for _, l := range listeners {
		p.listeners[l.port] = l
	}
}

// listensOn reports whether a listener forwards the port, as of the changes made so far.
func (p *planner) listensOn(port cloud.Port) bool {
	found, exists := p.listeners[port.Port]
	if !exists || port.Protocol != cloud.TCP {
		return false
	}
	return found.nodePort == port.NodePort || p.overlap.keepsNodePorts
}

// ReadLive sets the Builder's Outcome to the load balancer as it is.
func ReadLive(b *plan.Builder) { newPlanner(b) }

// Plan opens the new path before it closes the old. What an IAM policy or a quota may refuse comes after what traffic
// depends on.
func Plan(ctx context.Context, b *plan.Builder, groups *access.Planner, place *subnets.Placement) error {
	p := newPlanner(b)
	check, problems := b.Want.ClassicCheck()
	b.Report(problems...)
	if b.Live != nil && b.Live.Tags == nil && b.Want.IsOwnClassicCheck(p.check) {
		// Without its tags, a load balancer that Mooring made looks as if it was taken over.
		check = p.check
	}
	attributes, err := p.readAttributes(ctx)
	if err != nil {
		return err
	}
	if err := p.chooseOverlap(ctx, check); err != nil {
		return err
	}

	if err := groups.PlanGroups(ctx, false); err != nil {
		return err
	}
	groups.PlanClassicRules(p.wantedNodePorts(check))
	if b.Live == nil {
		p.planCreate(groups, place)
	} else {
		groups.PlanAttach(p.setGroups)
	}
	p.planProxyPolicies(p.wantedListeners(), true)
	// The check goes to the first port's node port, so it must move even if a listener cannot.
	if !p.overlap.keepsCheck {
		p.planCheck(check)
	}
	p.planListeners()
	p.planStranded()
	p.planFirstTargets(check)

	if err := groups.PlanOldRules(ctx); err != nil {
		return err
	}
	if err := p.planAttributes(ctx, attributes); err != nil {
		return err
	}
	place.PlanMove(func(ctx context.Context) error { return p.move(ctx, place.Found.IDs(), place.Next.IDs()) })
	groups.PlanUnusedGroups()
	b.PlanTags(nil, groups.OwnGroup())
	return nil
}

// wantedNodePorts are the ports of a Node that get traffic or health checks.
func (p *planner) wantedNodePorts(check model.HealthCheck) []int32 {
	var ports []int32
	for _, l := range p.Want.Listeners {
		ports = append(ports, l.NodePort)
	}
	return append(ports, check.PortOn(0))
}

func (p *planner) setGroups(ctx context.Context, ids []string) error {
	input := &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: p.name, SecurityGroups: ids}
	_, err := p.client.ApplySecurityGroupsToLoadBalancer(ctx, input)
	return err
}

func (p *planner) planCreate(groups *access.Planner, place *subnets.Placement) {
	listeners := p.wantedListeners()
	input := elb.CreateLoadBalancerInput{
		LoadBalancerName: p.name,
		Subnets:          place.Next.IDs(),
		Listeners:        inputs(listeners),
	}
	if p.Want.Internal {
		input.Scheme = aws.String(snapshot.SchemeInternal)
	}
	exposure := model.Exposure(p.Want.Internal)
	description := fmt.Sprintf("%s, in %s, with %s", exposure, plan.Join(input.Subnets), describe(listeners))
	p.Create(description, func(ctx context.Context) (*snapshot.LoadBalancer, error) {
		input.SecurityGroups = groups.GroupIDs()
		var out *elb.CreateLoadBalancerOutput
		create := func(set tags.Set) (err error) {
			input.Tags = set.ForClassic()
			out, err = p.client.CreateLoadBalancer(ctx, &input)
			return err
		}
		if err := p.WriteFitting(tags.Resource{API: tags.Classic}, p.NewLoadBalancerTags(), create); err != nil {
			return nil, err
		}
		p.recordListeners(listeners)
		made := elbtypes.LoadBalancerDescription{LoadBalancerName: p.name, DNSName: out.DNSName}
		return snapshot.FromClassic(made), nil
	})
}

// planFirstTargets fills a new load balancer. The shared layer keeps up a live one's targets.
func (p *planner) planFirstTargets(check model.HealthCheck) {
	if p.Live != nil {
		return
	}
	targets := p.FirstTargets(&pool{})
	if len(targets) == 0 {
		return
	}
	p.Add(cloud.Update, "targets of "+*p.name, "", plan.SummarizeTargets(targets), func(ctx context.Context) error {
		return newPool(p.Builder, check).Add(ctx, targets)
	})
}

// move makes one step of a subnets.Placement, which only adds or only removes.
func (p *planner) move(ctx context.Context, from, to []string) error {
	removed, added := lo.Difference(from, to)
	if len(added) > 0 {
		input := &elb.AttachLoadBalancerToSubnetsInput{LoadBalancerName: p.name, Subnets: added}
		_, err := p.client.AttachLoadBalancerToSubnets(ctx, input)
		return err
	}
	input := &elb.DetachLoadBalancerFromSubnetsInput{LoadBalancerName: p.name, Subnets: removed}
	_, err := p.client.DetachLoadBalancerFromSubnets(ctx, input)
	return err
}

func (p *planner) planCheck(want model.HealthCheck) {
	if p.check == want {
		return
	}
	old := ""
	if p.Live != nil {
		old = p.check.String()
	}
	input := &elb.ConfigureHealthCheckInput{
		LoadBalancerName: p.name,
		HealthCheck: &elbtypes.HealthCheck{
			Target:             aws.String(want.Target()),
			Interval:           &want.Interval,
			Timeout:            &want.Timeout,
			HealthyThreshold:   &want.Healthy,
			UnhealthyThreshold: &want.Unhealthy,
		},
	}
	p.Add(cloud.Update, "health check of "+*p.name, old, want.String(), func(ctx context.Context) error {
		if _, err := p.client.ConfigureHealthCheck(ctx, input); err != nil {
			return err
		}
		p.check = want
		return nil
	})
}
