// Package ccm is the controller's process: the standard flags of a cloud-controller-manager,
// leader election, and the endpoints for health and metrics. pkg/app has the controllers.
package ccm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	metricsfeatures "k8s.io/component-base/metrics/features"
	"k8s.io/component-base/term"
	"k8s.io/component-base/version/verflag"

	// These register the JSON log format, and metrics of clients, queues and the lease.
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/config"
)

// The API server protects itself with priority and fairness.
const (
	kubeQPS   = 1000
	kubeBurst = 2000
)

// ErrReported is an error that has already been printed.
var ErrReported = errors.New("reported")

// The flags of cloud-provider-aws's tagging controller are known only to be refused.
var taggingFlags = []string{
	"tags", "resources", "tagging-controller-rate-limit", "tagging-controller-burst-limit",
	"tagging-controller-concurrent-node-syncs", "tagging-controller-enable-batching",
}

func init() {
	utilruntime.Must(metricsfeatures.AddFeatureGates(feature.DefaultMutableFeatureGate))
	utilruntime.Must(logsapi.AddFeatureGates(feature.DefaultMutableFeatureGate))
}

// Build names the running binary, for the log and the metrics.
type Build struct{ Version, Commit string }

// NewCommand makes the controller's command, which runs until the context ends. Its help
// lists every flag.
func NewCommand(ctx context.Context, build Build, drivers func() []cloud.Driver) (*cobra.Command, error) {
	opts, err := defaultOptions()
	if err != nil {
		return nil, err
	}
	command, logOptions := &cobra.Command{Use: "mooring"}, logs.NewOptions()
	webhookAddress := addFlags(command, opts, logOptions)
	command.RunE = func(command *cobra.Command, _ []string) error {
		podCIDRs, flagFaults := checkFlags(command, opts)
		provider := opts.KubeCloudShared.CloudProvider
		settings, configFaults := config.Load(config.Source{
			Provider: cloud.Provider(provider.Name), Path: provider.CloudConfigFile, Getenv: os.Getenv,
		}, drivers())
		if settings != nil && settings.ServicesOnly {
			flagFaults = errors.Join(flagFaults, applyServicesOnly(command, opts, podCIDRs))
		}
		logFaults := logsapi.ValidateAndApply(logOptions, feature.DefaultFeatureGate)
		if err := errors.Join(flagFaults, configFaults, logFaults); err != nil {
			return err
		}
		cliflag.PrintFlags(command.Flags())
		if command.Flags().Changed("concurrent-node-status-updates") {
			settings.Inherited.Notices = append(settings.Inherited.Notices,
				"--concurrent-node-status-updates has no effect: --concurrent-node-syncs covers addresses too")
		}
		flags, err := opts.Config(app.ControllerNames, nil, names.CCMControllerAliases(), nil, nil)
		if err != nil {
			return err
		}
		p := &process{settings: settings, flags: flags.Complete().Config, options: appOptions(flags, podCIDRs)}
		p.webhookAddress = *webhookAddress
		settings.ControllerPorts = listeningPorts(opts.SecureServing.BindPort, *webhookAddress,
			settings.Inherited.HealthAddr, settings.Inherited.MetricsAddr)
		if err := p.run(ctx, build); ctx.Err() == nil {
			return err
		}
		return nil
	}
	return command, nil
}

func defaultOptions() (*options.CloudControllerManagerOptions, error) {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	defaults := app.DefaultOptions()
	opts.KubeCloudShared.CloudProvider.Name = string(config.External)
	opts.NodeController.ConcurrentNodeSyncs = int32(defaults.NodeWorkers)
	opts.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = int32(defaults.LifecycleWorkers)
	opts.ServiceController.ConcurrentServiceSyncs = int32(defaults.ServiceWorkers)
	opts.Generic.ClientConnection.QPS, opts.Generic.ClientConnection.Burst = kubeQPS, kubeBurst
	// The framework's webhook server is not used, and with a port each start would generate a key for it.
	opts.WebhookServing.BindPort = 0
	return opts, nil
}

func addFlags(
	command *cobra.Command, opts *options.CloudControllerManagerOptions, logOptions *logs.Options,
) (webhookAddress *string) {
	sections := opts.Flags(app.ControllerNames, nil, names.CCMControllerAliases(), nil, nil)
	webhookAddress = sections.FlagSet("safe rollouts").String("rollout-webhook-address", "",
		"HOST:PORT on which to serve the webhook that prepares pods for safe rollouts. Empty means no webhook. "+
			"With no HOST, it listens on this pod's address in the Service kube-system/mooring-rollouts.")
	global := sections.FlagSet("global")
	verflag.AddFlags(global)
	logsapi.AddFlags(logOptions, global)
	globalflag.AddGlobalFlags(global, command.Name(), logs.SkipLoggingConfigurationFlags())
	flags := command.Flags()
	for _, section := range sections.FlagSets {
		flags.AddFlagSet(section)
	}
	for _, name := range taggingFlags {
		flag := flags.VarPF(new(cliflag.StringFlag), name, "", "")
		flag.Hidden, flag.NoOptDefVal = true, "true"
	}
	flags.Lookup("allow-untagged-cloud").Usage = "Accepted, and has no effect: Mooring always has a cluster ID."
	flags.Lookup("concurrent-node-status-updates").Usage = "Accepted, and has no effect: see --concurrent-node-syncs."
	flags.Lookup("enable-leader-migration").Usage = "Refused: stop the old controllers before Mooring starts."
	command.SetHelpFunc(func(command *cobra.Command, _ []string) {
		columns, _, _ := term.TerminalSize(command.OutOrStdout()) // Without a terminal, lines are not wrapped.
		fmt.Fprintf(command.OutOrStdout(), "%s\n\nUsage:\n  %s\n", command.Long, command.UseLine())
		cliflag.PrintSections(command.OutOrStdout(), sections, columns)
	})
	return webhookAddress
}

// checkFlags returns the pod CIDRs to route, and every fault in the flags.
func checkFlags(command *cobra.Command, opts *options.CloudControllerManagerOptions) ([]netip.Prefix, error) {
	var faults []error
	if slices.ContainsFunc(taggingFlags, command.Flags().Changed) ||
		slices.Contains(opts.Generic.Controllers, "tagging") {
		faults = append(faults, errors.New(
			"the tagging controller is not part of Mooring: drop `tagging` from --controllers, "+
				"with --tags, --resources and --tagging-controller-*, and tag instances where they are launched"))
	}
	opts.Generic.Controllers = slices.DeleteFunc(opts.Generic.Controllers, func(name string) bool {
		return name == "-tagging"
	})
	if opts.Generic.LeaderMigration.Enabled {
		faults = append(faults, errors.New("--enable-leader-migration is not supported: remove it, and stop the cloud "+
			"controllers in kube-controller-manager before Mooring starts"))
	}
	if opts.NodeController.ConcurrentNodeSyncs < 1 || opts.ServiceController.ConcurrentServiceSyncs < 1 {
		faults = append(faults, errors.New("--concurrent-node-syncs and --concurrent-service-syncs must be at least 1"))
	}
	if opts.NodeStatusUpdateFrequency.Duration <= 0 {
		faults = append(faults, errors.New("--node-status-update-frequency must be positive"))
	}
	if !opts.KubeCloudShared.ConfigureCloudRoutes {
		return nil, errors.Join(faults...)
	}
	cidrs, err := annotation.List(annotation.CIDR()).Parse(opts.KubeCloudShared.ClusterCIDR)
	if err != nil || len(cidrs) > 2 || len(cidrs) == 2 && cidrs[0].Addr().Is4() == cidrs[1].Addr().Is4() {
		faults = append(faults, fmt.Errorf("--cluster-cidr is %q; give one CIDR, or one of each family",
			opts.KubeCloudShared.ClusterCIDR))
	}
	return cidrs, errors.Join(faults...)
}

func appOptions(flags *appconfig.Config, podCIDRs []netip.Prefix) app.Options {
	given := flags.ComponentConfig
	return app.Options{
		Controllers:       given.Generic.Controllers,
		ClusterName:       given.KubeCloudShared.ClusterName,
		PodCIDRs:          podCIDRs,
		NodeWorkers:       int(given.NodeController.ConcurrentNodeSyncs),
		LifecycleWorkers:  int(given.NodeLifecycleController.ConcurrentNodeLifecycleSyncs),
		ServiceWorkers:    int(given.ServiceController.ConcurrentServiceSyncs),
		NodeMonitorPeriod: given.NodeLifecycleController.NodeMonitorPeriod.Duration,
		NodeStatusPeriod:  given.NodeStatusUpdateFrequency.Duration,
		RoutePeriod:       given.KubeCloudShared.RouteReconciliationPeriod.Duration,
	}
}
