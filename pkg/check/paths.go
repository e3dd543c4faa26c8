package check

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/render"
)

const inspectionsAtOnce = 32

// paths reports the routes, network ACLs and certificates that keep clients from a load balancer,
// or soon will. The Services have been read.
func (r *Report) paths(ctx context.Context, c *core.Core) {
	// Listing from a cache cannot fail.
	nodes, _ := c.Nodes.List(everything)
	services, _ := c.Services.List(everything)
	services = slices.DeleteFunc(services, func(service *corev1.Service) bool {
		return !c.LoadBalancers.Wants(service) || c.LoadBalancers.ManagedBy(service) != cloud.Managed ||
			len(loadbalancer.Published(service)) == 0
	})
	if len(services) == 0 {
		return
	}

	found := make([][]cloud.PathFinding, len(services))
	var inspections errgroup.Group
	inspections.SetLimit(inspectionsAtOnce)
	for i, service := range services {
		inspections.Go(func() error {
			inspection, err := c.LoadBalancers.Inspect(ctx, service, nodes, loadbalancer.CommandMaxAge)
			found[i] = health.FromInspection(inspection, time.Now())
			if err != nil {
				found[i] = []cloud.PathFinding{{Step: cloud.StepRoute, Verdict: cloud.Untested, Detail: err.Error()}}
			}
			return nil
		})
	}
	// No inspection returns an error.
	_ = inspections.Wait()
	r.addPathFindings(services, found)
}

// addPathFindings gives each finding once, with all the Services that share it.
func (r *Report) addPathFindings(services []*corev1.Service, found [][]cloud.PathFinding) {
	affected := map[cloud.PathFinding][]string{}
	var inOrder []cloud.PathFinding
	for i, service := range services {
		for _, finding := range found[i] {
			if finding.Verdict == cloud.Passed {
				continue
			}
			if affected[finding] == nil {
				inOrder = append(inOrder, finding)
			}
			affected[finding] = append(affected[finding], loadbalancer.Identify(service).String())
		}
	}
	if len(inOrder) == 0 {
		r.add("paths", cloud.Passed, "", "no route, network ACL or certificate is in the way of %s",
			render.Count(len(services), "Service"))
	}
	for _, finding := range inOrder {
		names := slices.Sorted(slices.Values(affected[finding]))
		r.add(string(finding.Step), finding.Verdict, finding.Fix, "%s (for %s)", finding.Detail, cloud.Summarize(names))
	}
}
