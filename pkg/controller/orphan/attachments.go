package orphan

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/loadbalancer"
)

// reasonToSpareAttachment allows for what a grant does not say: which cluster of that ID it is for, and
// whether Mooring or another controller has filled the group.
func reasonToSpareAttachment(
	ctx context.Context, c *core.Core, resource cloud.Resource, services []*corev1.Service,
) (string, error) {
	for _, service := range services {
		if service.Namespace == resource.Service.Namespace && service.Name == resource.Service.Name {
			return fmt.Sprintf("Service %s exists, and another controller may fill the target group",
				loadbalancer.Identify(service)), nil
		}
	}
	if !resource.Alive {
		return "", nil
	}
	nodes, err := c.Resolver.NodeInstances(ctx)
	if err != nil {
		return "", err
	}
	for _, node := range nodes {
		isOnNode := func(target cloud.TargetRef) bool { return target.IsOn(*node.Instance) }
		if node.Instance != nil && slices.ContainsFunc(resource.Targets, isOnNode) {
			return "", nil
		}
	}
	return "none of its targets is on a Node here, so it may serve another cluster that has the same ID", nil
}
