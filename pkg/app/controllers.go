package app

import (
	"context"
	"net"
	"net/netip"

	"github.com/samber/lo"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	routecontroller "k8s.io/cloud-provider/controllers/route"
	"k8s.io/cloud-provider/names"

	// The route controller reads a feature gate that this registers.
	_ "k8s.io/controller-manager/pkg/features/register"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/controller/missedpods"
	"mooring.dev/mooring/pkg/controller/node"
	"mooring.dev/mooring/pkg/controller/nodeendpoints"
	"mooring.dev/mooring/pkg/controller/orphan"
	"mooring.dev/mooring/pkg/controller/route"
)

func (a *App) addNodes() error {
	if !a.options.Enabled(names.CloudNodeController) {
		return nil
	}
	client, err := a.client(names.CloudNodeController)
	if err != nil {
		return err
	}
	controller, err := node.NewController(a.Core, client, a.nodes.Informer())
	a.add(func(ctx context.Context) {
		a.metrics.ControllerStarted("cloud-node")
		defer a.metrics.ControllerStopped("cloud-node")
		controller.Run(ctx, a.options.NodeWorkers)
	})
	return err
}

func (a *App) addLifecycle() error {
	if !a.options.Enabled(names.CloudNodeLifecycleController) || a.Core.Settings.ServicesOnly {
		return nil
	}
	client, err := a.client(names.CloudNodeLifecycleController)
	if err != nil {
		return err
	}
	controller, err := nodelifecycle.NewCloudNodeLifecycleController(
		a.nodes, client, Provider{Nodes: a.Core.Instances}, a.options.NodeMonitorPeriod, a.options.LifecycleWorkers)
	a.add(func(ctx context.Context) { controller.Run(ctx, a.metrics) })
	return err
}

func (a *App) addRoutes() error {
	router, canRoute := a.Core.Backend.(cloud.Router)
	if !canRoute || len(a.options.PodCIDRs) == 0 || !a.options.Enabled(names.NodeRouteController) {
		return nil
	}
	client, err := a.client(names.NodeRouteController)
	if err != nil {
		return err
	}
	cidrs := lo.Map(a.options.PodCIDRs, func(cidr netip.Prefix, _ int) *net.IPNet {
		return &net.IPNet{IP: cidr.Masked().Addr().AsSlice(), Mask: net.CIDRMask(cidr.Bits(), cidr.Addr().BitLen())}
	})
	routes := route.New(a.Core, router, a.options.PodCIDRs)
	controller, err := routecontroller.New(routes, client, a.nodes, a.options.ClusterName, cidrs)
	a.add(func(ctx context.Context) { controller.Run(ctx, a.options.RoutePeriod, a.metrics) })
	return err
}

func (a *App) addNodeEndpoints() error {
	if !a.options.Enabled(EndpointsController) {
		return nil
	}
	controller, err := nodeendpoints.NewController(a.Core, a.nodes.Informer(), a.services.Informer())
	a.add(controller.Run)
	return err
}

func (a *App) addOrphans() error {
	if a.options.Enabled(OrphanController) {
		a.add(func(ctx context.Context) { orphan.Report(ctx, a.Core) })
	}
	return nil
}

func (a *App) addMissedPods() error {
	if !a.options.SafeRollouts {
		return nil
	}
	controller, err := missedpods.NewController(a.Core, a.services.Informer())
	a.add(controller.Run)
	return err
}

// Provider is Mooring as the controllers of k8s.io/cloud-provider see it. A part that is
// nil is reported as not supported.
type Provider struct {
	Nodes         cloudprovider.InstancesV2
	LoadBalancers cloudprovider.LoadBalancer
}

var _ cloudprovider.Interface = Provider{}

// InstancesV2 returns Nodes.
func (p Provider) InstancesV2() (cloudprovider.InstancesV2, bool) { return p.Nodes, p.Nodes != nil }

// LoadBalancer returns LoadBalancers.
func (p Provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	return p.LoadBalancers, p.LoadBalancers != nil
}

// Initialize has nothing to do.
func (Provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

// ProviderName is the same on every cloud.
func (Provider) ProviderName() string { return "mooring" }

// HasClusterID is always true.
func (Provider) HasClusterID() bool { return true }

// Routes is not needed: the route controller is given its Routes directly.
func (Provider) Routes() (cloudprovider.Routes, bool) { return nil, false }

// Instances is replaced by InstancesV2.
func (Provider) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is replaced by InstancesV2.
func (Provider) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is used by no controller.
func (Provider) Clusters() (cloudprovider.Clusters, bool) { return nil, false }
