package describe

import (
	"context"
	"fmt"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// TargetGroup is one that someone else owns, and that holds the Service's targets.
type TargetGroup struct {
	ID   cloud.PoolID `json:"id"`
	Name string       `json:"name"`
	// ServicePort is zero if it is not known, for a group that the Service is leaving.
	ServicePort int32            `json:"servicePort,omitempty"`
	Holds       cloud.TargetKind `json:"holds"`
	// LoadBalancer is empty while no listener forwards to the group.
	LoadBalancer string `json:"loadBalancer,omitempty"`
	Leaving      bool   `json:"leaving,omitempty"`
}

// readAttachment describes the groups that the Service is attached to, and returns their pools. It also returns
// the load balancer of the first, if there is one.
func readAttachment(
	ctx context.Context, plan *loadbalancer.ServicePlan, view *Service,
) ([]listedPool, *LoadBalancer, error) {
	var pools []listedPool
	for _, group := range plan.Attachment.Groups {
		registered, err := group.Pool.List(ctx)
		if err != nil {
			return nil, nil, err
		}
		info := group.Pool.Info()
		pools = append(pools, listedPool{PoolInfo: info, targets: registered})
		described := TargetGroup{
			ID:          info.ID,
			Name:        group.Name,
			ServicePort: max(info.ServicePort, 0),
			Holds:       info.Holds,
			Leaving:     group.Leaving,
		}
		if group.LoadBalancer != nil {
			described.LoadBalancer = group.LoadBalancer.Label()
		}
		view.TargetGroups = append(view.TargetGroups, described)
	}

	first := slices.IndexFunc(plan.Attachment.Groups, func(group *reconcile.AttachedGroup) bool {
		return group.LoadBalancer != nil
	})
	if first < 0 {
		return pools, nil, nil
	}
	balancer := plan.Attachment.Groups[first].LoadBalancer
	read := reading{plan.Found, plan.Spec, cloud.Candidate{Resource: balancer.Resource, Internal: balancer.Internal}}
	shown, err := read.settings(ctx, pools)
	for i := range shown.Listeners {
		// That is the group's own port, which the targets do not use.
		shown.Listeners[i].TargetPort = 0
	}
	return pools, shown, err
}

func (s *Service) targetGroupRows() [][]string {
	rows := [][]string{{"PORT", "NAME", "HOLDS", "LOAD BALANCER"}}
	for _, group := range s.TargetGroups {
		port := fmt.Sprint(group.ServicePort)
		if group.Leaving {
			port = "(leaving)"
		}
		balancer := group.LoadBalancer
		if balancer == "" {
			balancer = "none"
		}
		rows = append(rows, []string{port, group.Name, string(group.Holds), balancer})
	}
	return rows
}
