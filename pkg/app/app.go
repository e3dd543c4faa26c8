// Package app builds and runs Mooring's controllers. The binary and the model test both
// use it, so they run the same program. Flags, election and serving are in pkg/ccm.
package app

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/metrics"
)

// Options are the settings that come from flags. Start from DefaultOptions.
type Options struct {
	// Controllers is the value of --controllers, with the full names and no aliases.
	Controllers []string
	ClusterName string
	// PodCIDRs turns routes on, if the cloud has them.
	PodCIDRs []netip.Prefix
	// SafeRollouts means that the webhook is served, so that a pod which it missed is a fault.
	SafeRollouts bool

	NodeWorkers, LifecycleWorkers, ServiceWorkers int

	NodeMonitorPeriod, NodeStatusPeriod, RoutePeriod time.Duration
}

// DefaultOptions are the defaults of the flags. Workers mostly wait, and their lookups
// are batched, so many of them cost little.
func DefaultOptions() Options {
	return Options{
		Controllers: []string{"*"}, ClusterName: "kubernetes",
		NodeWorkers: 64, LifecycleWorkers: 256, ServiceWorkers: 64,
		NodeMonitorPeriod: 5 * time.Second, NodeStatusPeriod: 5 * time.Minute, RoutePeriod: 10 * time.Second,
	}
}

// Kubernetes is how the controllers reach the cluster.
type Kubernetes struct {
	Client kubernetes.Interface
	// Dynamic is used only in a hand-over from another controller.
	Dynamic dynamic.Interface
	// ClientFor returns a client that acts as one of the framework's ServiceAccounts.
	// If it is nil, every controller uses Client.
	ClientFor func(account string) (kubernetes.Interface, error)
	// Informers comes from NewInformers, and has not been started.
	Informers informers.SharedInformerFactory
	Recorder  record.EventRecorder
}

// App is a set of controllers that is ready to run.
type App struct {
	Core *core.Core

	options  Options
	kube     Kubernetes
	nodes    coreinformers.NodeInformer
	services coreinformers.ServiceInformer
	metrics  *controllermetrics.ControllerManagerMetrics
	loops    []func(context.Context)
}

// New builds the controllers, starts the informers and waits for their caches: an empty
// cache would look like a cluster without Nodes or Services. It writes nothing. The
// informers stop when the context ends.
func New(ctx context.Context, open core.Cloud, kube Kubernetes, options Options) (*App, error) {
	v1 := kube.Informers.Core().V1()
	a := &App{
		options: options, kube: kube, nodes: v1.Nodes(), services: v1.Services(),
		metrics: controllermetrics.NewControllerManagerMetrics("cloud-controller-manager"),
	}
	controllermetrics.Register()

	startCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var err error
	a.Core, err = core.New(startCtx, open, core.Kubernetes{
		Client: kube.Client, Dynamic: kube.Dynamic, Recorder: kube.Recorder,
		Nodes: a.nodes.Lister(), Services: a.services.Lister(),
	})
	if err != nil {
		return nil, err
	}
	a.Core.Resolver.WaitForConfirmation()
	for _, add := range []func() error{
		a.addNodes, a.addLifecycle, a.addRoutes, a.addNodeEndpoints, a.addOrphans, a.addMissedPods, a.addServices,
	} {
		if err := add(); err != nil {
			return nil, fmt.Errorf("set up the controllers: %w", err)
		}
	}
	a.add(a.refreshInventory)

	kube.Informers.Start(ctx.Done())
	waitForReads := a.readAhead(ctx)
	a.add(func(context.Context) { waitForReads() })
	kube.Informers.WaitForCacheSync(ctx.Done())
	return a, ctx.Err()
}

// Run runs the controllers until the context ends, and returns when they have stopped.
func (a *App) Run(ctx context.Context) {
	metrics.ReportCluster(a.clusterMetrics)
	var running sync.WaitGroup
	for _, run := range a.loops {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// add gives Run one more loop. The loop must return when its context ends.
func (a *App) add(run func(context.Context)) { a.loops = append(a.loops, run) }

// client returns the client of one of the framework's controllers.
func (a *App) client(controller string) (kubernetes.Interface, error) {
	if a.kube.ClientFor == nil {
		return a.kube.Client, nil
	}
	return a.kube.ClientFor(ServiceAccounts[controller])
}
