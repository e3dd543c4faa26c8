package loadbalancers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/classic"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

// builder starts a plan for the candidate, or with nil for a new load balancer. The model's problems are in it.
func (f *found) builder(spec cloud.Spec, candidate *cloud.Candidate) *plan.Builder {
	b := &plan.Builder{
		Writer:      f.provider.writer,
		Plan:        &cloud.Plan{},
		Spec:        spec,
		Snapshot:    f.snapshot,
		ReadAt:      f.readAt,
		VPC:         f.vpc,
		ClusterTags: f.provider.ClusterTags(spec.Cluster),
	}
	generation := spec.NewGeneration
	if candidate != nil {
		generation = candidate.Generation
	}
	b.OwnerTags = b.ClusterTags.ForService(spec.Service).WithGeneration(generation)
	f.snapshot.Generation = nil
	if spec.Paired {
		f.snapshot.Generation = &generation
	}
	var existing *model.Existing
	if candidate != nil {
		setLive(b, *candidate)
		existing = describeLive(b)
	}
	config := f.provider.config.Model
	config.NoNLBGroups = b.Writer.Unsupported.Has(plan.NLBSecurityGroups)
	b.Want, b.Plan.Problems = model.Build(spec, config, existing, b.OwnerTags)
	b.Plan.Internal = b.Want.Internal
	if existing != nil {
		b.Plan.Internal = existing.Internal
	}
	return b
}

// setLive makes the candidate the Builder's load balancer. In an adoption, the Snapshot answers from then on as if it
// had the Service's tags.
func setLive(b *plan.Builder, candidate cloud.Candidate) {
	b.Live = b.Snapshot.LoadBalancer(candidate.ID)
	b.Current = b.Live
	switch {
	case candidate.Origin != cloud.TakenOver:
	case fromLBC(b.Live):
		b.OwnerTags[tags.Origin] = tags.OriginLBC
	default:
		b.OwnerTags[tags.Origin] = tags.OriginCloudProviderAWS
		b.TakenOver = true
	}
	b.Adopting = !b.Snapshot.IsServices(candidate.OwnerTags)
	if b.Adopting {
		b.Snapshot.Adopt(b.Live, b.OwnerTags)
	}
}

// describeLive returns what the model must know of the live load balancer.
func describeLive(b *plan.Builder) *model.Existing {
	lb := b.Live
	existing := &model.Existing{
		Kind:              lb.Kind,
		Name:              lb.Name,
		Internal:          lb.Internal,
		HasSecurityGroups: len(lb.Groups) > 0,
		TakenOver:         b.TakenOver,
		HadAffinity:       lb.Tags[tags.ManagesPrefix+string(plan.Affinity)] != "",
		HasLBCDefaults:    lb.Tags[tags.Dialect] == tags.OriginLBC,
	}
	for _, group := range b.Snapshot.UsedBy(lb) {
		if group.PodsOf != 0 {
			existing.HasPods = true
		}
		if group.Protocol == model.TLS {
			existing.HasTLSTargets = true
		}
	}
	for _, group := range b.Snapshot.Groups.ByIDs(lb.Groups) {
		if group.Tags.IsLBCBackendGroup() || group.Tags[tags.Owner] == tags.OwnerCluster {
			existing.HasBackendGroup = true
		}
	}
	return existing
}

func poolsOf(b *plan.Builder) []cloud.TargetPool {
	switch {
	case b.Live == nil:
		return nil
	case b.Live.Kind == model.Classic:
		return classic.Pools(b)
	}
	return nlb.Pools(b)
}

func (f *found) Pools(_ context.Context, spec cloud.Spec, existing cloud.Candidate) ([]cloud.TargetPool, error) {
	return poolsOf(f.builder(spec, &existing)), nil
}

func isBlocking(problem cloud.Problem) bool { return problem.Severity == cloud.Blocking }

func (f *found) PlanSettings(ctx context.Context, spec cloud.Spec, existing *cloud.Candidate) (*cloud.Plan, error) {
	b := f.builder(spec, existing)
	if !slices.ContainsFunc(b.Plan.Problems, isBlocking) {
		// A planner that cannot go on returns its problem as a refusal.
		err := f.planByKind(ctx, b)
		if refusal, refused := errors.AsType[*cloud.Refusal](err); refused {
			b.Report(cloud.Problem{Warning: refusal.Warning, Severity: cloud.Blocking})
		} else if err != nil {
			return nil, api.NotYetVisible(err) // all that a planner asks about was just read
		}
	}
	if slices.ContainsFunc(b.Plan.Problems, isBlocking) {
		b.Plan.Changes = nil
		b.Plan.RetiredPools = nil
	}
	if spec.Paired {
		b.Plan.Handling = wantedHandling(b)
	}
	if b.Live != nil && b.Live.State() == elbv2types.LoadBalancerStateEnumFailed {
		b.Plan.Warn(cloud.NoTargets,
			"AWS could not set up load balancer %q; delete it, and Mooring makes another", b.Live.Name)
	}
	if f.snapshot.TagsDenied != nil {
		b.Plan.Warn(cloud.AccessDenied,
			"AWS does not allow elasticloadbalancing:DescribeTags, so the load balancer is known by its name alone; "+
				"for chosen names, mooring.dev/retain, mooring.dev/adopt and `mooring cleanup`, %s",
			cloud.FixOf(f.snapshot.TagsDenied, "grant it in the IAM policy"))
	}
	return b.Finish(), nil
}

func (f *found) planByKind(ctx context.Context, b *plan.Builder) error {
	if b.Live == nil {
		if err := b.CheckNew(ctx); err != nil {
			return err
		}
	}
	if (b.Want.Pods || b.Snapshot.LBCStack != nil) && b.Snapshot.TagsDenied != nil {
		return fmt.Errorf("tell what belongs to the Service: %w", b.Snapshot.TagsDenied)
	}
	all, err := f.provider.subnets.List(ctx, b.Spec.MaxAge, lo.FromPtr(b.Live).Subnets...)
	if err != nil {
		return err
	}
	groups, err := access.New(ctx, b, f.provider.config.Access)
	if err != nil {
		return err
	}
	if b.Spec.Replaces != "" {
		if err := f.checkOverlap(ctx, b, groups); err != nil {
			return err
		}
	}
	place, err := subnets.Place(ctx, b, f.provider.config.Subnets, all, poolsOf(b))
	if err != nil {
		return err
	}
	if b.Want.Kind == model.Classic {
		return classic.Plan(ctx, b, groups, place)
	}
	return nlb.Plan(ctx, b, groups, place)
}

func (f *found) PlanAccess(ctx context.Context, spec cloud.Spec, existing cloud.Candidate) (*cloud.Plan, error) {
	b := f.builder(spec, &existing)
	b.Plan.Problems = nil
	groups, err := access.New(ctx, b, f.provider.config.Access)
	if err != nil {
		return nil, err
	}
	if err := f.planLivePath(ctx, b, groups); err != nil {
		return nil, err
	}
	return b.Finish(), nil
}

// planLivePath keeps open the path from the load balancer, as it is, to the targets.
func (f *found) planLivePath(ctx context.Context, b *plan.Builder, groups *access.Planner) (err error) {
	var targetGroups []*model.TargetGroup
	if b.Live.Kind == model.Classic {
		classic.ReadLive(b)
	} else {
		targetGroups, err = nlb.ReadLive(ctx, b)
	}
	if err != nil {
		return api.NotYetVisible(err)
	}
	if err := groups.PlanLiveRules(ctx, targetGroups, f.provider.subnets); err != nil {
		return err
	}
	if !b.HasInheritedGroups() && groups.LeaveLBCBackendGroup() {
		nlb.PlanAttach(b, groups)
	}
	return nil
}

func (f *found) Describe(ctx context.Context, existing cloud.Candidate) (summary cloud.Summary, err error) {
	lb := f.snapshot.LoadBalancer(existing.ID)
	summary.Sources = access.Sources(f.snapshot, lb)
	if lb.Kind == model.Classic {
		summary.Type = string(lb.Kind)
		summary.Listeners = classic.Describe(lb)
		return summary, nil
	}
	summary.Type = string(lb.V2.Type)
	summary.Listeners, err = nlb.Describe(ctx, f.snapshot, lb)
	return summary, err
}
