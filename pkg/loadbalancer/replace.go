package loadbalancer

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/report"
)

const longestOverlap = 30 * 24 * time.Hour

var (
	overlap = annotation.Type[time.Duration]{Allowed: "a duration from 0s to 720h, such as 1h", Parse: parseOverlap}

	replaceKey = annotation.Declare(Annotations, overlap, annotation.Doc{
		Name: "replace", Default: "never",
		Help: "Let an edit replace the load balancer. The old one serves on for this long after the address has " +
			"changed.",
	})
)

// parseOverlap rounds up to the whole seconds that the cloud's record holds.
func parseOverlap(value string) (time.Duration, error) {
	length, err := time.ParseDuration(value)
	if err != nil || length < 0 || length > longestOverlap {
		return 0, annotation.ErrNotAllowed
	}
	return (length + time.Second - 1).Truncate(time.Second), nil
}

// withoutReplace returns the Service as one for which no new load balancer is created.
func withoutReplace(service *corev1.Service) *corev1.Service {
	service = service.DeepCopy()
	delete(service.Annotations, replaceKey.String())
	return service
}

// retire deletes what a replacement has no more use for. It fails with Pending or InUse while something is left.
func (p *pass) retire(ctx context.Context, retirement reconcile.Retirement) error {
	owner := Identify(p.service)
	engine := cleanup.Engine{
		Backend: p.Backend,
		Scope:   cloud.Scope{Cluster: p.Cluster.ID, Service: &owner, SkipAttachments: true},
		Rule:    p.ownedBy(owner).Only(retirement.Covers, "in use"),
		Settled: p.listedAt(),
	}
	// The Service's target updates wait for this pass, so it is a later pass that tries again.
	engine.GiveUp = lo.Latest(time.Now(), engine.Settled)
	listing, err := engine.Run(ctx)
	if err != nil {
		return err
	}
	whyNotOwned := p.ownedBy(owner)
	for _, resource := range listing {
		if isLoadBalancer(resource) && whyNotOwned(resource) == "" && resource.Generation != retirement.Keep {
			return cloud.Errorf(cloud.Pending, "load balancer %s still exists", resource.Label())
		}
	}
	// Only a pass that no longer relies on what load balancers share can delete that.
	p.leaveCommon()
	return p.deleteCommon(ctx, engine, listing)
}

// setReplacing keeps the condition for as long as a replacement lasts.
func (s Status) setReplacing(service *corev1.Service) {
	switch {
	case s.replacement != nil:
		meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
			Type:               string(report.Replacing),
			Status:             metav1.ConditionTrue,
			Reason:             string(s.replacement.Step),
			Message:            s.replacement.Message(),
			ObservedGeneration: service.Generation,
		})
	case s.notReplacing || s.ManagedBy != cloud.Managed:
		report.RemoveConditions(service, report.Replacing)
	}
}
