package proof

import (
	"context"
	"net/netip"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
)

const (
	workers       = 3
	monitorPeriod = 5 * time.Second
	// routePeriod is longer than the default, because idle polls are most of a run's cost.
	routePeriod = time.Minute
	// inventoryPeriod is the longest that Mooring may take to see a change to an instance.
	inventoryPeriod = 2 * time.Minute
)

// runProcess starts what the binary runs, without flags, election or serving. Ending
// the context is a crash: the process writes neither to the cloud nor to Kubernetes again.
func (c *cluster) runProcess(ctx context.Context, credentials cloudtest.TestCloud) error {
	ctx = cloud.WithWriteGuard(ctx, ctx.Err)
	driver := credentials.Driver(c.id)
	opened, err := core.Open(ctx, &config.Config{
		Provider: driver.Provider(), Driver: driver, ClusterID: c.id,
		DriftInterval: metav1.Duration{Duration: c.driftInterval},
		NodeAddresses: config.NodeAddresses{Families: []cloud.Family{cloud.IPv4}},
	}, c.observe)
	if err != nil {
		return err
	}

	options := app.DefaultOptions()
	// Health changes nothing in the cloud. Its polls would take the faults that are meant for other calls.
	options.Controllers = []string{"*", "-" + app.HealthController}
	options.NodeWorkers, options.LifecycleWorkers, options.ServiceWorkers = workers, workers, workers
	options.NodeMonitorPeriod, options.RoutePeriod = monitorPeriod, routePeriod
	if c.podCIDR.IsValid() {
		options.PodCIDRs = []netip.Prefix{c.podCIDR}
	}
	client := c.api.connect(ctx)
	kube := app.Kubernetes{
		Client: client, Dynamic: c.connectBindings(ctx), Informers: app.NewInformers(client), Recorder: c.api,
	}
	controllers, err := app.New(ctx, opened, kube, options)
	if err != nil {
		return err
	}
	// The fake clientset would lose a deletion that came between a list and its watch.
	synctest.Wait()
	go controllers.Run(ctx)
	return nil
}
