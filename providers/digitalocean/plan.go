package digitalocean

import (
	"context"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// planner plans one Service's load balancer.
type planner struct {
	*found
	*builder
	plan *cloud.Plan
	// state is the load balancer as of the changes applied so far, or nil.
	state *liveState
	// unfinished means that the next plan has more to do.
	unfinished bool
	// blocker says what keeps a replacement from its targets, if something does.
	blocker string
}

// PlanSettings implements cloud.Found.
func (f *found) PlanSettings(ctx context.Context, spec cloud.Spec, existing *cloud.Candidate) (*cloud.Plan, error) {
	p := &planner{found: f, builder: newBuilder(spec, nil), plan: &cloud.Plan{}}
	if existing != nil {
		p.state = f.live[existing.ID]
		p.builder.live = p.state.lb
		p.origin = existing.Origin
	}
	env, err := f.readEnvironment(ctx, spec, p.builder.live)
	if err != nil {
		return nil, err
	}
	p.build(env)
	if f.ManagesFirewall() {
		p.checkHostPorts()
	}
	if spec.Paired {
		if err := p.checkReplacement(ctx); err != nil {
			return nil, err
		}
	}

	p.plan.Add(f.tags.planDelete(f.account.staleTags(spec))...)
	if existing == nil {
		err = p.planCreate(ctx)
	} else {
		err = p.planUpdate(ctx)
	}
	p.plan.Internal = p.want.Network == internal
	p.plan.Subnets = p.subnets(env.vpcs)
	p.plan.References = p.references
	p.plan.Problems = p.problems
	p.plan.Warnings = p.warnings
	p.plan.Outcome = p.outcome
	return p.plan, err
}

// PlanAccess implements cloud.Found. It has nothing to change: the node firewall is
// planned for all Services together.
func (f *found) PlanAccess(_ context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	state := f.live[existing.ID]
	return &cloud.Plan{Outcome: func() cloud.Outcome {
		return cloud.Outcome{LoadBalancer: existing.ID, Ports: state.lb.portStates(spec), Pools: f.pools(spec, state)}
	}}, nil
}

// Describe implements cloud.Found.
func (f *found) Describe(_ context.Context, existing cloud.Candidate) (cloud.Summary, error) {
	lb := f.live[existing.ID].lb
	summary := cloud.Summary{Type: string(lb.kind()), Sources: allowedRanges(lb.request())}
	for _, rule := range lb.ForwardingRules {
		header := cloud.ProxyOff
		if lb.EnableProxyProtocol && rule.EntryProtocol != udp {
			header = cloud.ProxyV1
		}
		summary.Listeners = append(summary.Listeners, cloud.ListenerSummary{
			Protocol:     rule.EntryProtocol,
			Port:         int32(rule.EntryPort),
			TargetPort:   int32(rule.TargetPort),
			Certificates: lo.Compact([]string{rule.CertificateID}),
			Proxy:        header,
		})
	}
	return summary, nil
}

// readEnvironment reads only what this Service's builder will use.
func (b *backend) readEnvironment(ctx context.Context, spec cloud.Spec, live *loadBalancer) (environment, error) {
	env := environment{settings: b.settings, region: b.region.known()}
	if namesCertificate(spec) && (live == nil || live.kind() == proxy) {
		certificates, err := b.certificates.Get(ctx, spec.MaxAge)
		// A certificate that is already served needs no permission to read it.
		excused := cloud.KindOf(err) == cloud.Denied && live.servesNamedCertificate(spec)
		if err != nil && !excused {
			return env, err
		}
		env.certificates = certificates
	}
	if spec.Network.Configured() || len(spec.ForbiddenNetworks) > 0 {
		vpcs, err := b.vpcs.Get(ctx, spec.MaxAge)
		if err != nil {
			return env, err
		}
		env.vpcs = vpcs
	}
	return env, nil
}

// planUpdate uses one PUT for all settings, as each write makes the load balancer busy
// for a while.
func (p *planner) planUpdate(ctx context.Context) error {
	lb := p.state.lb
	p.warnOfStaleID()
	if p.blocked() {
		return nil
	}
	if lb.Status == statusErrored {
		p.planErrored()
	}
	if lb.Status != statusActive {
		return nil
	}
	if err := p.checkRename(ctx); err != nil {
		return err
	}
	old, updated := compareLoadBalancers(lb.request(), p.want)
	if updated == "" {
		return nil
	}
	// The update removes a droplet tag. The next plan then makes the Nodes the targets.
	p.unfinished = lb.Tag != ""
	p.plan.Add(cloud.Change{
		Action: cloud.Update, Subject: "load balancer " + lb.Name, Old: old, New: updated,
		Apply: func(ctx context.Context) error { return p.update(ctx, lb) },
	})
	return nil
}

func (p *planner) warnOfStaleID() {
	id := requestedID(p.spec)
	if id == "" || p.spec.Adopt != "" || p.account.has(id) || p.replacesID() {
		return
	}
	p.warn(cloud.IgnoredSetting,
		"annotation %s names %s, which does not exist; the load balancer is %s: "+
			"remove the annotation from the manifest",
		keyID, id, p.state.lb.ID)
}

// checkRename keeps the present name if another load balancer has the wanted one.
func (p *planner) checkRename(ctx context.Context) error {
	lb := p.state.lb
	if p.want.Name == lb.Name {
		return nil
	}
	taken, err := p.nameTaken(ctx, p.want.Name, lb.ID)
	if err != nil || !taken {
		return err
	}
	p.warn(cloud.NotOwner,
		"another load balancer is already named %q, so this one keeps the name %q; choose another",
		p.want.Name, lb.Name)
	p.want.Name = lb.Name
	return nil
}

// update sends the present droplets too, because a PUT removes those that it does not list.
func (p *planner) update(ctx context.Context, lb *loadBalancer) error {
	request := p.want
	request.DropletIDs = lb.DropletIDs
	if *p.state.retargeted {
		current, err := p.loadBalancers.get(ctx, lb.ID)
		if err != nil {
			return err
		}
		request.DropletIDs = current.DropletIDs
	}
	return p.write(ctx, lb.ID, request)
}

// write sends the request, and remembers the reply.
func (p *planner) write(ctx context.Context, id string, request godo.LoadBalancerRequest) error {
	lb, err := p.loadBalancers.write(ctx, id, request)
	if err != nil {
		return err
	}
	p.loadBalancers.starting.watch(*lb)
	// The reply leaves it out.
	lb.Network = request.Network
	if p.state == nil {
		p.state = newLiveState(nil)
	}
	p.state.lb = &loadBalancer{LoadBalancer: *lb}
	p.state.readAt = time.Now()
	return nil
}
