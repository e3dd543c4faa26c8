package fake

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// balancerType is the only one that the fake has.
const balancerType = "network"

// found is one read of the cloud for one Service.
type found struct {
	*client
	state      *State
	candidates []cloud.Candidate
}

// initialName is that of a Service's new load balancer. It makes a repeated create recognisable.
func initialName(spec cloud.Spec, generation int) string {
	if generation > 0 {
		return fmt.Sprintf("%s.%s.%d", spec.Cluster.ID, spec.Service.UID, generation)
	}
	return fmt.Sprintf("%s.%s", spec.Cluster.ID, spec.Service.UID)
}

func (b *backend) Find(ctx context.Context, spec cloud.Spec) (cloud.Found, error) {
	state, err := b.read(ctx, DescribeBalancer)
	if err != nil {
		return nil, err
	}
	f, name := &found{client: &b.client, state: state}, initialName(spec, 0)
	for i := range state.LoadBalancers {
		balancer := &state.LoadBalancers[i]
		inCluster := slices.Contains(balancer.OwnerTags.Clusters, spec.Cluster.ID)
		tagged := inCluster && balancer.owner().Names(spec.Service)
		disowned := inCluster && balancer.DisownedBy != "" && balancer.DisownedBy == spec.Service.UID
		candidate := cloud.Candidate{
			Requested: balancer.ID == spec.Adopt || disowned && spec.Adopt == "",
			Conflicts: balancer.Name == name || disowned,
			Origin:    cloud.Adopted, Internal: balancer.Internal,
		}
		published := slices.Contains(spec.Published, balancer.Address.String())
		if !tagged && !published && !candidate.Requested && !candidate.Conflicts {
			continue
		}
		candidate.Resource = state.resource(cloud.KindLoadBalancer, &balancer.Object)
		wanted := serviceTags(spec.Cluster, spec.Service, candidate.Generation)
		candidate.NeedsOwnerTags = !balancer.OwnerTags.equal(wanted)
		candidate.Record = cloud.ParseReplacementRecord(balancer.Replacement)
		if balancer.OwnerTags.CreatedBy == cloud.OlderController {
			candidate.Origin = cloud.TakenOver
		} else if tagged || disowned {
			candidate.Origin = cmp.Or(balancer.Origin, cloud.Made)
		}
		f.candidates = append(f.candidates, candidate)
	}
	return f, nil
}

func (f *found) Candidates() []cloud.Candidate { return f.candidates }

func (f *found) Pools(_ context.Context, spec cloud.Spec, existing cloud.Candidate) ([]cloud.TargetPool, error) {
	return f.targetPools(f.state, f.state.LoadBalancer(existing.ID), spec), nil
}

func (f *found) Describe(_ context.Context, existing cloud.Candidate) (cloud.Summary, error) {
	balancer, summary := f.state.LoadBalancer(existing.ID), cloud.Summary{Type: balancerType}
	if sources := f.state.Sources(balancer); !lo.ElementsMatch(sources, everyone) {
		summary.Sources = texts(sources)
	}
	for _, listener := range balancer.Listeners {
		summary.Listeners = append(summary.Listeners, cloud.ListenerSummary{
			Protocol: string(listener.Protocol), Port: listener.Port,
			TargetPort:   lo.FromPtr(f.state.Pool(listener.Pool)).NodePort,
			Certificates: lo.Compact([]string{listener.Certificate}),
			Proxy:        cloud.ProxyOff,
		})
	}
	return summary, nil
}

func texts[T fmt.Stringer](items []T) []string {
	return lo.Map(items, func(item T, _ int) string { return item.String() })
}
