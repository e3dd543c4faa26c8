package ccm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/metrics"
)

const (
	// gcPercent trades CPU, of which a controller uses little, for a lower peak of memory.
	gcPercent    = 25
	startTimeout = time.Minute
	startRetry   = 5 * time.Second
	// writeGrace is how long a cloud write that was sent before SIGTERM has to finish.
	writeGrace  = 1500 * time.Millisecond
	reportDelay = 300 * time.Millisecond
	// stopTimeout bounds each later step of stopping.
	stopTimeout = 5 * time.Second
)

// process is one replica of the controller.
type process struct {
	settings *config.Config
	options  app.Options
	flags    *appconfig.Config
	// webhookAddress is empty unless safe rollouts are asked for.
	webhookAddress string

	guard   writeGuard
	cloud   core.Cloud
	cluster cloud.Cluster
	// election is nil with --leader-elect=false.
	election *election
}

// run works until the context ends or the lease is lost.
func (p *process) run(ctx context.Context, build Build) error {
	klog.InfoS("Starting Mooring", "version", build.Version, "commit", build.Commit, "go", runtime.Version())
	metrics.BuildInfo.WithLabelValues(build.Version, build.Commit, runtime.Version()).Set(1)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	for _, notice := range p.settings.Inherited.Notices {
		klog.Warning(notice)
	}
	p.warnIfManaged(ctx)
	if err := p.setUpElection(); err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}
	err := p.checkStart(ctx)
	for cloud.IsWait(err) && ctx.Err() == nil {
		// To exit would put the pod into a back-off that lasts longer than the rate limit.
		klog.InfoS("Waiting for the cloud before starting", "cause", err)
		if err = loop.Sleep(ctx, startRetry); err == nil {
			err = p.checkStart(ctx)
		}
	}
	if err != nil {
		return err
	}
	waitForWebhook, err := p.startWebhook(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if ctx.Err() != nil {
			waitForWebhook()
		}
	}()
	// Nothing answers the pod's probes until now, so a pod that cannot work is never Ready.
	if err := p.serve(ctx); err != nil {
		return err
	}
	if p.election == nil {
		_, err := p.lead(ctx)
		return err
	}
	return p.leadWhenElected(ctx)
}

func (p *process) setUpElection() error {
	settings := p.flags.ComponentConfig.Generic.LeaderElection
	if !settings.LeaderElect {
		return nil
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	holder := resourcelock.ResourceLockConfig{
		Identity: host + "_" + string(uuid.NewUUID()), EventRecorder: p.flags.EventRecorder,
	}
	lock, err := resourcelock.NewFromKubeconfig(settings.ResourceLock, settings.ResourceNamespace,
		settings.ResourceName, holder, p.flags.Kubeconfig, settings.RenewDeadline.Duration)
	if err != nil {
		return err
	}
	client := p.flags.Client
	p.flags.EventBroadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	p.election, err = newElection(settings, lock, client.CoordinationV1().Leases(settings.ResourceNamespace), &p.guard)
	return err
}

// checkStart tries the credentials, the RBAC and the cluster's identity. Every replica does
// this, so that a standby does not find a fault only when it is needed.
func (p *process) checkStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var err error
	p.cloud, err = core.Open(ctx, p.settings, func(operation string, took time.Duration, err error) {
		klog.V(4).InfoS("Called the cloud", "operation", operation, "took", took.Round(time.Millisecond), "err", err)
		metrics.ObserveRequest(operation, took, err)
		p.guard.observe(took, cloud.KindOf(err) == cloud.Unknown)
	})
	if err != nil {
		return err
	}
	if _, canRoute := p.cloud.Backend.(cloud.Router); !canRoute && len(p.options.PodCIDRs) > 0 {
		klog.InfoS("This cloud has no routes to configure, so --cluster-cidr has no effect",
			"provider", p.settings.Provider)
		p.options.PodCIDRs = nil
	}
	if err := p.decideSafeRollouts(); err != nil {
		return err
	}
	if err := p.checkAccess(ctx); err != nil {
		return err
	}
	if err := p.checkSwitch(ctx); err != nil {
		return err
	}
	who, err := identity.Resolve(ctx, p.flags.Client, p.cloud.Backend, p.settings, p.cloud.Location)
	if err == nil {
		p.cluster = who.Cluster
		klog.InfoS("Cluster identity", "clusterID", who.Cluster.ID, "from", who.Source, "pinned", who.Pin != nil,
			"provider", who.Location.Provider, "account", who.Location.Account, "region", who.Location.Region)
	}
	return err
}

func (p *process) leadWhenElected(ctx context.Context) error {
	// The lease is renewed until the controllers have stopped.
	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopElecting()
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return p.election.run(electing) })

	stopped := true
	var leadErr error
	select {
	case <-p.election.won:
		if p.waitForOtherMode(ctx) == nil {
			stopped, leadErr = p.lead(ctx)
		}
	case <-ctx.Done():
	}
	stopElecting()
	if err := running.Wait(); errors.Is(err, errLeaseLost) {
		return err
	}
	if !stopped {
		// The next leader might not see that write yet, and would make it a second time.
		klog.InfoS("A write may still be under way, so the lease is left to expire")
		return leadErr
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if err := p.election.release(ctx); err != nil {
		klog.ErrorS(err, "Could not release the lease, so it is left to expire")
	}
	return leadErr
}

// lead runs the controllers until the context ends. It reports whether all their writes are
// known to have finished.
func (p *process) lead(ctx context.Context) (stopped bool, err error) {
	kube, err := p.guardedKubernetes()
	if err != nil {
		return true, err
	}
	working, stopWork := context.WithCancel(cloud.WithWriteGuard(context.WithoutCancel(ctx), p.guard.checkCloud))
	defer stopWork()
	done := make(chan error, 1)
	go func() {
		// This reads the pinned identity again, since a standby may have waited for months.
		controllers, err := app.New(working, p.cloud, kube, p.options)
		if err == nil {
			klog.InfoS("Started the controllers")
			controllers.Run(working)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return true, err
	case <-ctx.Done():
	}

	lastWrite := p.guard.close(errStopping)
	if p.election != nil {
		time.Sleep(time.Until(lastWrite.Add(writeGrace)))
	}
	stopWork()
	select {
	case <-done:
		if p.election != nil && time.Since(lastWrite) < time.Minute {
			// A request that several workers share reports its end only after they have returned.
			time.Sleep(reportDelay)
		}
		return !p.guard.mayStillBeWriting(), nil
	case <-time.After(stopTimeout):
		return false, nil
	}
}

// guardedKubernetes makes the controllers' clients, which write only while the guard allows.
func (p *process) guardedKubernetes() (app.Kubernetes, error) {
	guarded := func(config *rest.Config) *rest.Config {
		config = rest.CopyConfig(config)
		config.Wrap(p.guard.wrap)
		return config
	}
	own := rest.AddUserAgent(guarded(p.flags.Kubeconfig), options.CloudControllerManagerUserAgent)
	client, err := kubernetes.NewForConfig(own)
	if err != nil {
		return app.Kubernetes{}, err
	}
	dynamicClient, err := dynamic.NewForConfig(own)
	if err != nil {
		return app.Kubernetes{}, err
	}
	events := record.NewBroadcaster()
	events.StartStructuredLogging(0)
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return app.Kubernetes{
		Client: client, Dynamic: dynamicClient,
		ClientFor: func(account string) (kubernetes.Interface, error) {
			config, err := p.flags.ClientBuilder.Config(account)
			if err != nil {
				return nil, err
			}
			return kubernetes.NewForConfig(guarded(config))
		},
		Informers: app.NewInformers(p.flags.VersionedClient),
		Recorder:  events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "mooring"}),
	}, nil
}
