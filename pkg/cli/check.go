package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/ccm"
	"mooring.dev/mooring/pkg/check"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/manifest"
	"mooring.dev/mooring/pkg/render"
)

type checkCommand struct {
	*cobra.Command
	cloud               *cloudFlags
	kube                kubeFlags
	format              *output
	offline, trial, yes bool
	files               []string
	defaults            check.Defaults
	report              check.Report
}

func newCheck(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Find faults in the config, credentials, permissions and cluster",
		Long: `Report every fault in the config, credentials, permissions, region, subnets and
identity, any other cloud controller that is still running, and what could not be
tested. It uses the credentials of this machine, and writes nothing.

With --offline it checks the config alone. With -f too, it checks each Service in
manifests as the controller would, and needs no cluster, cloud or credentials. Give
it the cluster's config, so that its defaults, networks and policy apply.

With --trial it tests the cloud's API instead, on one real load balancer that it
makes, edits and deletes. That costs money, so it only says what it would make
unless you add --yes.

Exit status: 0 if there is no fault, else 1. Warnings do not count.`,
		Example: `  mooring check
  mooring check --offline --cloud-provider=aws --cloud-config=cloud.conf
  helm template shop ./chart | mooring check --offline --cloud-config=mooring.yaml -n shop -f -
  mooring check --cloud-config=mooring.yaml --trial --yes`,
		Args: cobra.NoArgs,
	}
	c := &checkCommand{
		Command: command, cloud: addCloudFlags(command, program), kube: addKubeFlags(command),
		format: addOutputFlag(command),
	}
	flags := command.Flags()
	flags.BoolVar(&c.offline, "offline", false, "check the config alone, and print it as understood")
	flags.StringArrayVarP(&c.files, "filename", "f", nil,
		"with --offline, check the Services in this `file` or folder; - is standard input; may be repeated")
	flags.StringVarP(&c.defaults.Namespace, "namespace", "n", "", "with -f, the `namespace` of Services that name none")
	flags.BoolVar(&c.defaults.ClassWebhook, "class-webhook", false,
		"with -f, give Services without a class the one that the chart's classWebhook would")
	flags.BoolVar(&c.trial, "trial", false, "test the cloud's API on one internal load balancer, which costs money")
	flags.BoolVarP(&c.yes, "yes", "y", false, "with --trial, make it, and not only say what would be made")
	command.RunE = func(command *cobra.Command, _ []string) error { return c.run(command.Context()) }
	return command
}

func (c *checkCommand) run(ctx context.Context) error {
	switch {
	case c.trial && c.offline:
		return errors.New("--trial does not go with --offline")
	case c.yes && !c.trial:
		return errors.New("--yes works only with --trial; without that, nothing is written")
	case len(c.files) > 0 && !c.offline:
		return errors.New("-f works only with --offline; for Services that are applied, use `mooring plan`")
	case c.defaults != check.Defaults{} && len(c.files) == 0:
		return errors.New("--namespace and --class-webhook work only with -f")
	case len(c.files) > 0:
		return c.runOnManifests()
	case c.trial:
		return c.runTrial(ctx)
	case c.offline:
		settings, err := c.cloud.load()
		if c.report.Config(settings, err); err == nil {
			c.report.Understood = settings
		}
		return c.finish()
	}
	progress := render.StartProgress(c.ErrOrStderr(), "checking the cluster and the cloud")
	var client kubernetes.Interface
	cluster, kubeErr := c.kube.snapshot()
	if cluster != nil {
		client = cluster.Client
	}
	settings, source, err := c.cloud.loadFor(ctx, client)
	c.report.Source(source.note, source.difference)
	c.report.Config(settings, err)
	if errors.Is(kubeErr, errNoKubeconfig) {
		c.report.Unreached()
	} else if kubeErr != nil {
		c.report.Unreachable(kubeErr)
	}
	c.report.Online(ctx, settings, cluster)
	progress.Stop()
	return c.finish()
}

func (c *checkCommand) finish() error {
	err := c.format.print(c.Command, &c.report)
	if err != nil || c.report.Count(cloud.Failed) == 0 && c.report.Cleanup == "" {
		return err
	}
	return ccm.ErrReported
}

func (c *checkCommand) runOnManifests() error {
	settings, err := c.cloud.load()
	if err != nil {
		c.report.Config(settings, err)
		return c.finish()
	}
	var items []manifest.Item
	for _, path := range c.files {
		items = append(items, manifest.Read(path, c.InOrStdin())...)
	}
	report, err := check.Manifests(settings, items, c.defaults)
	if err != nil {
		return err
	}
	if err := c.format.print(c.Command, report); err != nil {
		return err
	}
	if report.Refused > 0 || len(report.Unreadable) > 0 {
		return ccm.ErrReported
	}
	return nil
}

func (c *checkCommand) runTrial(ctx context.Context) error {
	client, err := c.kube.client()
	if err != nil && !errors.Is(err, errNoKubeconfig) {
		return err
	}
	settings, source, err := c.cloud.loadFor(ctx, client)
	if source.print(c.ErrOrStderr()); err != nil {
		return err
	}
	progress := render.StartProgress(c.ErrOrStderr(), "planning the trial")
	defer progress.Stop()
	open, err := core.Open(ctx, settings, cloud.Unobserved)
	if err != nil {
		return err
	}
	trial, err := check.NewTrial(ctx, settings.Driver, clusterIDOf(ctx, settings, client))
	if progress.Stop(); err != nil {
		return fmt.Errorf("plan the trial: %w", err)
	}

	// The command is shown first too, because a killed process prints nothing.
	cleanup := c.cleanupCommand(open, trial.Cluster())
	if err := c.announce(open.Location, trial, cleanup); err != nil || !c.yes {
		return err
	}
	progress = render.StartProgress(c.ErrOrStderr(), "starting the trial")
	if clean := trial.Run(ctx, &c.report, progress.Set); !clean {
		c.report.Cleanup = cleanup
	}
	progress.Stop()
	return c.finish()
}

// clusterIDOf returns "" if neither the settings nor the cluster give an ID.
func clusterIDOf(ctx context.Context, settings *config.Config, client kubernetes.Interface) cloud.ClusterID {
	if settings.ClusterID == "" && client != nil {
		if pin, _ := identity.ReadPin(ctx, client); pin != nil {
			return pin.ClusterID
		}
	}
	return settings.ClusterID
}

// announce writes to standard error, so that the output is the report alone.
func (c *checkCommand) announce(where cloud.Location, trial *check.Trial, cleanup string) error {
	var page render.Page
	page.Line("The trial makes one internal load balancer on %s, under the throwaway cluster ID %s:",
		where, trial.Cluster())
	for _, change := range trial.Changes {
		page.Line("  + %s", change)
	}
	page.Heading("It then edits and deletes it, and touches nothing that exists.")
	page.Line("This costs money: the cloud may bill a whole hour of a load balancer.")
	if c.yes {
		page.Heading("If the trial is interrupted, clean up with:")
		page.Line("  %s", cleanup)
		page.Line("")
	} else {
		page.Heading("Nothing was made. Add --yes to run the trial.")
	}
	_, err := page.WriteTo(c.ErrOrStderr())
	return err
}

func (c *checkCommand) cleanupCommand(open core.Cloud, id cloud.ClusterID) string {
	words := []string{"mooring cleanup --cloud-provider=" + string(open.Settings.Provider)}
	if c.cloud.path != "" {
		words = append(words, "--cloud-config='"+strings.ReplaceAll(c.cloud.path, "'", `'\''`)+"'")
	}
	if _, chooses := open.Settings.Driver.(cloud.RegionChooser); chooses && open.Location.Region != "" {
		words = append(words, "--region="+open.Location.Region)
	}
	return strings.Join(append(words, "--cluster-id="+string(id), "--yes"), " ")
}
