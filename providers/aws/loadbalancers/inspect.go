package loadbalancers

import (
	"context"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/inspect"
	"mooring.dev/mooring/providers/aws/model"
)

var _ cloud.Inspector = (*found)(nil)

// Inspect implements cloud.Inspector.
func (f *found) Inspect(ctx context.Context, spec cloud.Spec, existing cloud.Candidate) (cloud.Inspection, error) {
	want, _ := model.Build(spec, f.provider.config.Model, nil, nil)
	isShared := spec.MaxAge > 0 && !spec.Alone
	return f.provider.inspector.Inspect(ctx, inspect.Subject{
		Spec: spec, Snapshot: f.snapshot, Live: f.snapshot.LoadBalancer(existing.ID),
		// An adopted load balancer can have certificates that the Service does not name.
		MayEndTLS: !isShared || want.Certificate != "" || existing.Origin == cloud.Adopted,
	})
}
