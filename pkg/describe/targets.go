package describe

import (
	"cmp"
	"context"

	"github.com/google/uuid"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// reading is one load balancer, as Find showed it.
type reading struct {
	found     cloud.Found
	spec      cloud.Spec
	candidate cloud.Candidate
}

// read finds a load balancer from ListResources. It returns nil if that is gone.
func (d *Describer) read(ctx context.Context, loadBalancer cloud.Resource) (*reading, error) {
	// Naming it makes it a candidate, even if its tags do not say whose it is.
	spec := cloud.Spec{
		Cluster:   d.Core.Identity.Cluster,
		Service:   loadBalancer.Service,
		Settings:  cloud.Settings{Adopt: loadBalancer.ID},
		ReadHints: cloud.ReadHints{MaxAge: loadbalancer.CommandMaxAge},
	}
	spec.Service.UID = cmp.Or(spec.Service.UID, cloud.UID(uuid.Nil.String()))
	found, err := d.Core.Backend.Find(ctx, spec)
	if err != nil {
		return nil, err
	}
	candidate, exists := lo.Find(found.Candidates(), func(c cloud.Candidate) bool { return c.ID == loadBalancer.ID })
	return lo.Ternary(exists, &reading{found, spec, candidate}, nil), nil
}

// listedPool is a pool with its targets.
type listedPool struct {
	cloud.PoolInfo
	targets []cloud.RegisteredTarget
}

func (r *reading) pools(ctx context.Context) ([]listedPool, error) {
	pools, err := r.found.Pools(ctx, r.spec, r.candidate)
	if err != nil {
		return nil, err
	}
	listed := make([]listedPool, len(pools))
	var reads errgroup.Group
	for i, pool := range pools {
		reads.Go(func() (err error) {
			listed[i].PoolInfo = pool.Info()
			listed[i].targets, err = pool.List(ctx)
			return err
		})
	}
	return listed, reads.Wait()
}
