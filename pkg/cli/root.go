package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mooring.dev/mooring/pkg/ccm"
)

const rootUsage = `Usage:
  mooring --cloud-config=FILE [flags]   run the controller
  mooring COMMAND [flags]

Commands:
%s
Examples:
  mooring status
  mooring check --cloud-config=mooring.yaml
  mooring plan --cloud-config=mooring.yaml
  mooring --cloud-config=mooring.yaml --kubeconfig=$HOME/.kube/config
  mooring cleanup --cloud-config=mooring.yaml --cluster-id=blue --yes

Controller flags:
      --cloud-config FILE     Mooring's YAML config, or cloud-provider-aws's INI file
      --cloud-provider NAME   aws, digitalocean or fake; by default the config says
      --kubeconfig FILE       by default, the pod's own ServiceAccount
      --help-all              list all the standard flags of a cloud-controller-manager

Run "mooring COMMAND --help" for more on a command.
`

// NewCommand makes the root command, with its subcommands.
func NewCommand(ctx context.Context, program Program) (*cobra.Command, error) {
	build := currentBuild(program.Version)
	root, err := ccm.NewCommand(ctx, ccm.Build{Version: build.Version, Commit: build.Commit}, program.Drivers)
	if err != nil {
		return nil, err
	}
	root.Long = "Mooring is a Kubernetes cloud-controller-manager for AWS and DigitalOcean. It\n" +
		"initialises Nodes, gives Services load balancers, and cleans up after a cluster."
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
	})

	// The help that lists every flag has no commands in it, and they would inherit it.
	allFlagsHelp := root.HelpFunc()
	root.SetHelpFunc(nil)
	root.SetUsageFunc(printUsage)

	// The framework's --version is a global flag too, which every command would list.
	pflag.Lookup("version").Hidden = true

	helpAll := root.Flags().Bool("help-all", false, "List every flag.")
	run := root.RunE
	root.RunE = func(command *cobra.Command, args []string) error {
		switch {
		case *helpAll:
			allFlagsHelp(command, args)
			return nil
		case command.Flags().Changed("version"):
			return output("").print(command, build)
		}
		return run(command, args)
	}
	root.AddCommand(
		newStatus(), newCheck(program), newPlan(program), newDescribe(program),
		newResources(program), newCleanup(program), newRelease(program), newIAMPolicy(program), newVersion(program),
	)
	return root, nil
}

// printUsage does without cobra's templates. Once text/template is linked, the linker
// keeps every exported method of every type, and the binary grows by half.
func printUsage(command *cobra.Command) error {
	if command.HasParent() {
		return new(cobra.Command).UsageFunc()(command)
	}
	var commands strings.Builder
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(&commands, "  %-*s %s\n", sub.NamePadding(), sub.Name(), sub.Short)
		}
	}
	_, err := fmt.Fprintf(command.OutOrStderr(), rootUsage, commands.String())
	return err
}
