package app

import (
	"context"

	"k8s.io/cloud-provider/names"

	"mooring.dev/mooring/pkg/controller/firewall"
	healthcontroller "mooring.dev/mooring/pkg/controller/health"
	"mooring.dev/mooring/pkg/controller/nodehold"
	"mooring.dev/mooring/pkg/controller/service"
	"mooring.dev/mooring/pkg/health"
)

// addServices adds the Service controller, and the node firewall and holds that it works with.
func (a *App) addServices() error {
	options := service.Options{
		Workers:    a.options.ServiceWorkers,
		CheckDrift: a.options.Enabled(DriftController),
	}
	var nodeFirewall *firewall.Controller
	if firewaller, wanted := firewall.Of(a.Core.Backend); wanted && a.options.Enabled(FirewallController) {
		var err error
		if nodeFirewall, err = firewall.NewController(a.Core, firewaller, a.services.Informer()); err != nil {
			return err
		}
		options.Firewall = nodeFirewall
		a.add(nodeFirewall.Run)
	}
	if !a.options.Enabled(names.ServiceLBController) {
		return nil
	}
	monitor, err := healthcontroller.NewController(a.Core, a.services.Informer(), healthcontroller.Options{
		Off:     !a.options.Enabled(HealthController),
		Network: health.Host{},
	})
	if err != nil {
		return err
	}
	a.add(monitor.Run)
	options.ObservePools = monitor.Observe

	if a.options.Enabled(HoldController) {
		holds, err := nodehold.NewController(a.Core, a.services.Informer(), a.nodes.Informer())
		if err != nil {
			return err
		}
		options.Holds = holds
		a.add(holds.Run)
	}
	controller, err := service.NewController(a.Core, a.services.Informer(), a.nodes.Informer(), options)
	if err != nil {
		return err
	}
	if nodeFirewall != nil {
		nodeFirewall.OnChange(controller.FirewallChanged)
	}
	a.add(func(ctx context.Context) {
		a.metrics.ControllerStarted("service")
		defer a.metrics.ControllerStopped("service")
		controller.Run(ctx)
	})
	return nil
}
