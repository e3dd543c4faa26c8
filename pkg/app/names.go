package app

import (
	"slices"

	"k8s.io/cloud-provider/names"
)

// Mooring's own controllers, as --controllers names them.
const (
	DriftController     = "service-drift-controller"
	HealthController    = "service-health-controller"
	FirewallController  = "node-firewall-controller"
	EndpointsController = "node-endpoints-controller"
	HoldController      = "node-hold-controller"
	OrphanController    = "orphan-controller"
)

// ControllerNames are all the names that --controllers accepts, apart from aliases.
var ControllerNames = []string{
	names.CloudNodeController, names.CloudNodeLifecycleController, names.NodeRouteController, names.ServiceLBController,
	DriftController, HealthController, FirewallController, EndpointsController, HoldController, OrphanController,
}

// ServiceAccounts names the ServiceAccount that a controller uses under
// --use-service-account-credentials. The others always use the process's own.
var ServiceAccounts = map[string]string{
	names.CloudNodeController:          "node-controller",
	names.CloudNodeLifecycleController: "node-controller",
	names.NodeRouteController:          "route-controller",
}

// Enabled reports whether a controller runs. Unless the list names it, each of Mooring's
// own controllers follows a standard one. So a list that was written for another cloud
// controller still gets drift checks, and only if Mooring serves the load balancers.
func (o Options) Enabled(controller string) bool {
	named := slices.IndexFunc(o.Controllers, func(name string) bool {
		return name == controller || name == "-"+controller
	})
	if named >= 0 {
		return o.Controllers[named] == controller
	}
	all := slices.Contains(o.Controllers, "*")
	switch controller {
	case DriftController, HoldController, HealthController, OrphanController:
		return o.Enabled(names.ServiceLBController)
	// These two are turned on in the config, and need no other controller.
	case FirewallController:
		return all || o.Enabled(names.ServiceLBController)
	case EndpointsController:
		return all || o.Enabled(names.CloudNodeController)
	}
	return all
}
