package check

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/managed"
)

// mode judges whether servicesOnly fits the cluster. The settings may be nil.
func (r *Report) mode(ctx context.Context, client kubernetes.Interface, settings *config.Config) {
	if settings != nil && settings.ServicesOnly {
		r.add(subject, cloud.Passed, "",
			"servicesOnly leaves the Nodes, and Services without a class, to another cloud controller")
		return
	}
	kind, err := managed.Recognise(ctx, client)
	switch {
	case err != nil:
		r.add(subject, cloud.Untested, "run the check again", "could not tell whether the cluster is managed: %v", err)
	case kind != "":
		r.add(subject, cloud.Failed, managed.Fix, "%s", kind.Conflict())
		return
	}
	r.otherControllers(ctx, client)
}

// switchToServicesOnly reports what would keep the controller from starting. The Services have been read.
func (r *Report) switchToServicesOnly(c *core.Core) {
	services, _ := c.Services.List(everything)
	if err := c.LoadBalancers.CheckSwitch(services...); err != nil {
		r.add("services", cloud.Failed, "give those load balancers to Services with a class first", "%v", err)
	}
}
