package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/describe"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/render"
)

func newDescribe(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "describe",
		Short: "Show a Node or a Service, from Kubernetes and the cloud together",
		Example: "  mooring describe node worker-1\n" +
			"  mooring describe service shop/web --cloud-config=mooring.yaml -o json",
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say what to describe: `node NAME` or `service NAMESPACE/NAME`")
		},
	}
	flags, kube, format := addCloudFlags(command, program), addKubeFlags(command), addOutputFlag(command)
	type reader func(ctx context.Context, d *describe.Describer, name string) (printable, error)
	running := func(read reader) func(*cobra.Command, []string) error {
		return func(command *cobra.Command, args []string) error {
			progress := render.StartProgress(command.ErrOrStderr(), "reading the cluster and the cloud")
			defer progress.Stop()
			describer, err := newDescriber(command.Context(), flags, kube)
			if err != nil {
				return err
			}
			result, err := read(command.Context(), describer, args[0])
			if progress.Stop(); err != nil {
				return err
			}
			return format.print(command, result)
		}
	}

	command.AddCommand(&cobra.Command{
		Use: "node NAME", Aliases: []string{"no", "nodes"}, Args: cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Short:             "Show a Node's instance, networks, load balancers, pods and Events",
		RunE: running(func(ctx context.Context, d *describe.Describer, name string) (printable, error) {
			return d.Node(ctx, name)
		}),
	})
	service := &cobra.Command{
		Use: "service [NAMESPACE/]NAME", Aliases: []string{"svc", "services"}, Args: cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Short:             "Find why a Service does not answer, and show its load balancer and targets",
		Long: `Walk the path from a client to the pods, and begin with the first step that is
broken, and its fix. Then show the load balancer, its targets and recent Warnings.`,
	}
	probe := service.Flags().Bool("probe", false,
		"also connect to each TCP port from this machine, and send an HTTP HEAD request or a TLS handshake")
	namespace := service.Flags().StringP("namespace", "n", "",
		"the namespace, if NAME has none; by default the context's")
	service.RunE = running(func(ctx context.Context, d *describe.Describer, name string) (_ printable, err error) {
		if before, after, found := strings.Cut(name, "/"); found {
			*namespace, name = before, after
		} else if *namespace == "" {
			if *namespace, _, err = kube.Namespace(); err != nil {
				return nil, err
			}
		}
		d.Probe = *probe
		return d.Service(ctx, *namespace, name)
	})
	command.AddCommand(service)
	return command
}

// newDescriber gets as far as the caller's rights allow: the Kubernetes side is of
// use without the cloud's.
func newDescriber(ctx context.Context, flags *cloudFlags, kube kubeFlags) (*describe.Describer, error) {
	cluster, err := kube.snapshot()
	if err != nil {
		return nil, err
	}
	describer := &describe.Describer{Cluster: cluster}
	settings, source, err := flags.loadFor(ctx, cluster.Client)
	if !source.fromCluster && flags.path == "" && cloud.Provider(flags.provider) == config.External {
		describer.NoCloud = errors.New("give --cloud-config to see the cloud's side")
		return describer, nil
	}
	if source.print(flags.command.ErrOrStderr()); err != nil && source.fromCluster {
		describer.NoCloud = fmt.Errorf("the cluster's config is not enough here; give --cloud-config: %w", err)
		return describer, nil
	} else if err != nil {
		return nil, err
	}
	open, err := core.Open(ctx, settings, cloud.Unobserved)
	if err == nil {
		describer.Core, err = core.New(ctx, open, describer.Cluster.Kubernetes())
	}
	if apierrors.IsForbidden(err) && settings.ClusterID != "" {
		// The pin guards writes, and there are none here.
		who := identity.Identity{Cluster: cloud.Cluster{ID: settings.ClusterID}, Location: open.Location}
		describer.Core, err = core.Assemble(open, describer.Cluster.Kubernetes(), who), nil
	}
	describer.NoCloud = err
	return describer, nil
}
