package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/snapshot"
)

const kubernetesTimeout = time.Minute

// cloudFlags say which cloud and which cluster a subcommand is about.
type cloudFlags struct {
	command        *cobra.Command
	drivers        func() []cloud.Driver
	provider, path string
	clusterID      string
	region         string
	// foreignConfig is set by load if --cluster-id is not the ID in the config.
	foreignConfig bool
}

func addCloudFlags(command *cobra.Command, program Program) *cloudFlags {
	f := &cloudFlags{command: command, drivers: program.Drivers}
	flags := command.PersistentFlags()
	flags.StringVar(&f.path, "cloud-config", "", "Mooring's YAML config, or cloud-provider-aws's INI `file`")
	flags.StringVar(&f.provider, "cloud-provider",
		string(config.External), "the provider's `name`; external leaves it to the config")
	flags.StringVar(&f.clusterID, "cluster-id", "", "the cluster's `ID`, in place of the config's")
	flags.StringVar(&f.region, "region", "", "the cloud's `region`, in place of the config's or the environment's")
	names := []string{string(config.External)}
	for _, driver := range f.drivers() {
		names = append(names, string(driver.Provider()))
	}
	complete(command, "cloud-provider", names...)
	return f
}

// load returns the settings as far as they could be read, beside any faults.
func (f *cloudFlags) load() (*config.Config, error) {
	settings, err := config.Load(f.source(), f.drivers())
	return settings, f.override(settings, err)
}

// override applies the flags that outrank the config, and adds their faults to the config's.
func (f *cloudFlags) override(settings *config.Config, err error) error {
	if settings != nil && f.command.PersistentFlags().Changed("cluster-id") {
		f.foreignConfig = settings.ClusterID != cloud.ClusterID(f.clusterID)
		settings.ClusterID = cloud.ClusterID(f.clusterID)
		if idErr := settings.CheckClusterID(settings.ClusterID); idErr != nil {
			err = errors.Join(err, fmt.Errorf("--cluster-id: %w", idErr))
		}
	}
	if settings != nil && settings.Driver != nil && f.command.PersistentFlags().Changed("region") {
		err = errors.Join(err, f.chooseRegion(settings))
	}
	return err
}

func (f *cloudFlags) chooseRegion(settings *config.Config) error {
	chooser, ok := settings.Driver.(cloud.RegionChooser)
	if !ok {
		return fmt.Errorf("--region: provider %s takes its region from the config only", settings.Provider)
	}
	if f.region == "" {
		return errors.New("--region is empty")
	}
	driver, err := chooser.InRegion(f.region)
	if err != nil {
		return fmt.Errorf("--region: %w", err)
	}
	settings.Driver = driver
	return nil
}

var errNoClusterID = errors.New("no cluster ID: give --cluster-id, or clusterID in the config; " +
	"`mooring resources --all-clusters` lists those in the account")

// openCluster opens the cloud for a command that needs the cluster's ID and no
// Kubernetes. The ID is never guessed: such commands delete things.
func (f *cloudFlags) openCluster(ctx context.Context) (core.Cloud, error) {
	settings, err := f.load()
	if err != nil {
		return core.Cloud{}, err
	}
	if settings.ClusterID == "" {
		return core.Cloud{}, errNoClusterID
	}
	backend, location, err := locate(ctx, settings.Driver)
	return core.Cloud{Settings: settings, Backend: backend, Location: location}, err
}

// openCore opens the cloud and the cluster. The snapshot is still empty.
func (f *cloudFlags) openCore(ctx context.Context, kube kubeFlags) (*core.Core, *snapshot.Snapshot, error) {
	cluster, err := kube.snapshot()
	if err != nil {
		return nil, nil, err
	}
	settings, source, err := f.loadFor(ctx, cluster.Client)
	if source.print(f.command.ErrOrStderr()); err != nil {
		return nil, nil, err
	}
	open, err := core.Open(ctx, settings, cloud.Unobserved)
	if err != nil {
		return nil, nil, err
	}
	c, err := core.New(ctx, open, cluster.Kubernetes())
	return c, cluster, err
}

// kubeFlags follow kubectl's conventions.
type kubeFlags struct{ clientcmd.ClientConfig }

var errNoKubeconfig = errors.New("no cluster to talk to: give --kubeconfig, or set KUBECONFIG")

func addKubeFlags(command *cobra.Command) kubeFlags {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	rules.MigrationRules = nil
	flags := command.PersistentFlags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "",
		"the kubeconfig `file`; by default KUBECONFIG, then ~/.kube/config")
	flags.StringVar(&overrides.CurrentContext, "context", "", "the `name` of the kubeconfig's context to use")
	return kubeFlags{clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)}
}

func (k kubeFlags) client() (kubernetes.Interface, error) {
	client, err := connect(k, kubernetes.NewForConfig)
	if err != nil {
		return nil, err
	}
	return client, nil
}

func connect[C any](k kubeFlags, newClient func(*rest.Config) (*C, error)) (*C, error) {
	settings, err := k.ClientConfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoKubeconfig
	} else if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	settings.QPS, settings.Timeout = -1, kubernetesTimeout
	client, err := newClient(settings)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return client, nil
}

// snapshot returns an empty Snapshot with its clients.
func (k kubeFlags) snapshot() (*snapshot.Snapshot, error) {
	client, err := k.client()
	if err != nil {
		return nil, err
	}
	cluster := snapshot.New(client)
	cluster.Dynamic, err = connect(k, dynamic.NewForConfig)
	return cluster, err
}

// output is the value of -o.
type output string

const (
	asText output = "text"
	asJSON output = "json"
)

func addOutputFlag(command *cobra.Command) *output {
	format := new(asText)
	command.PersistentFlags().VarP(format, "output", "o", "text or json")
	complete(command, "output", string(asText), string(asJSON))
	return format
}

func (o output) String() string { return string(o) }

func (output) Type() string { return "format" }

func (o *output) Set(value string) error {
	if *o = output(value); *o != asText && *o != asJSON {
		return errors.New("allowed: text, json")
	}
	return nil
}

// printable is a result that is its own JSON form.
type printable interface{ Page() *render.Page }

func (o output) print(command *cobra.Command, result printable) error {
	if o != asJSON {
		_, err := result.Page().WriteTo(command.OutOrStdout())
		return err
	}
	return render.JSON(command.OutOrStdout(), result)
}

func complete(command *cobra.Command, flag string, values ...string) {
	completions := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, completions))
}
