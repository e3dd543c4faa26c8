package cli

import (
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"mooring.dev/mooring/pkg/preview"
	"mooring.dev/mooring/pkg/render"
)

func newPlan(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "plan [[NAMESPACE/]NAME]",
		Short: "Show what the controller would change now",
		Long: `Show what the controller would change now, take over or refuse, using its own
planning code. Nothing is written, so this is safe beside a running controller.
Pod routes are not shown, nor the firewall ports of a load balancer yet to be made.

Given a Service or a namespace, it shows only those Services, and reads only what
they need. Changes to Nodes and to the node firewall are then left out.

Exit status: 0 for no changes, 2 for some, 1 for errors. With --fail-on-refusal, a
refused Service or Node is an error too.`,
		Example: `  mooring plan
  mooring plan shop/web
  mooring plan -n shop --fail-on-refusal
  mooring plan --cloud-provider=aws --cloud-config=cloud.conf -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	settings := addCloudFlags(command, program)
	kube := addKubeFlags(command)
	format := addOutputFlag(command)
	namespace := command.Flags().StringP("namespace", "n", "",
		"plan only this namespace's Services; for a NAME without one, by default the context's")
	failOnRefusal := command.Flags().Bool("fail-on-refusal", false, "exit with 1 if anything is refused, as for CI")
	command.RunE = func(command *cobra.Command, args []string) error {
		scope, err := planScope(args, *namespace, kube)
		if err != nil {
			return err
		}
		report, err := makePlan(command, settings, kube, scope)
		if err != nil {
			return err
		}
		if err := format.print(command, report); err != nil {
			return err
		}
		switch {
		case report.Errors > 0:
			return fmt.Errorf("the plan is incomplete: %s", render.Count(report.Errors, "error"))
		case report.Refusals > 0 && *failOnRefusal:
			return fmt.Errorf("the plan has %s", render.Count(report.Refusals, "refusal"))
		case report.Changes > 0:
			return errChanges
		}
		return nil
	}
	return command
}

// planScope reads the argument and --namespace.
func planScope(args []string, namespace string, kube kubeFlags) (preview.Scope, error) {
	if len(args) == 0 {
		return preview.Scope{Namespace: namespace}, nil
	}
	inArgument, name, hasNamespace := strings.Cut(args[0], "/")
	if !hasNamespace {
		name = args[0]
	}
	switch {
	case name == "" || hasNamespace && inArgument == "" || strings.Contains(name, "/"):
		return preview.Scope{}, fmt.Errorf("%q does not name a Service; give NAMESPACE/NAME, as in shop/web", args[0])
	case hasNamespace && namespace != "" && namespace != inArgument:
		return preview.Scope{}, fmt.Errorf("%q is not in namespace %q; leave out --namespace", args[0], namespace)
	case hasNamespace:
		return preview.Scope{Namespace: inArgument, Name: name}, nil
	case namespace != "":
		return preview.Scope{Namespace: namespace, Name: name}, nil
	}
	ofContext, _, err := kube.Namespace()
	if err != nil {
		return preview.Scope{}, fmt.Errorf("find the namespace of Service %q; give NAMESPACE/NAME: %w", name, err)
	}
	return preview.Scope{Namespace: ofContext, Name: name}, nil
}

func makePlan(
	command *cobra.Command, settings *cloudFlags, kube kubeFlags, scope preview.Scope,
) (*preview.Report, error) {
	ctx := command.Context()
	progress := render.StartProgress(command.ErrOrStderr(), "reading the Nodes and Services")
	defer progress.Stop()
	c, cluster, err := settings.openCore(ctx, kube)
	if err != nil {
		return nil, err
	}
	// Even one Service's plan needs the others: an address proves ownership only if no other Service has it.
	if err := cluster.Read(ctx); err != nil {
		return nil, err
	}
	if scope == (preview.Scope{}) {
		progress.Set(fmt.Sprintf("planning %s and %s",
			render.Count(len(cluster.Nodes.ListKeys()), "Node"),
			render.Count(len(cluster.Services.ListKeys()), "Service")))
	} else {
		progress.Set("planning " + path.Join(scope.Namespace, scope.Name))
	}
	return preview.Make(ctx, c, cluster, scope)
}
