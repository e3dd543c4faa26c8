package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/render"
)

type iamPolicyCommand struct {
	*cobra.Command
	cloud   *cloudFlags
	kube    kubeFlags
	request cloud.PolicyRequest
}

func newIAMPolicy(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "iam-policy",
		Short: "Print the narrowest IAM policy for this config",
		Long: `Print an AWS IAM policy that lets the controller change only this cluster's
resources. It leaves out what the config does not use, so print and apply it again
when the config changes, and before an upgrade. It makes no call to the cloud.

Without --cloud-config and --cloud-provider, it reads the config from the cluster.`,
		Example: `  mooring iam-policy --cloud-config=mooring.yaml > policy.json
  mooring iam-policy --cloud-provider=aws --cluster-id=blue --region=us-east-1 --vpc-id=vpc-0123456789abcdef0`,
		Args: cobra.NoArgs,
	}
	c := &iamPolicyCommand{Command: command, cloud: addCloudFlags(command, program), kube: addKubeFlags(command)}
	flags := command.Flags()
	flags.StringVar(&c.request.VPC, "vpc-id", "", "the `ID` of the cluster's VPC, in place of the config's")
	flags.BoolVar(&c.request.Routes, "configure-cloud-routes", false,
		"allow pod routes, for a controller that has this flag; aws.routeTables allows them too")
	command.RunE = func(*cobra.Command, []string) error { return c.run() }
	return command
}

func (c *iamPolicyCommand) run() error {
	settings, err := c.load()
	if settings == nil || settings.Driver == nil {
		return err
	}
	writer, ok := settings.Driver.(cloud.PolicyWriter)
	switch {
	case !ok:
		return fmt.Errorf("provider %s has no IAM policies; this command is for aws", settings.Provider)
	case err != nil:
		return err
	case settings.ClusterID == "":
		return errors.New("the policy is for one cluster: give --cluster-id, or clusterID in the config")
	case settings.ServicesOnly && c.request.Routes:
		return errors.New("with servicesOnly Mooring makes no routes; leave out --configure-cloud-routes")
	}
	c.request.Cluster = settings.ClusterID
	c.request.Adoptable = settings.Adoptable
	c.request.ServicesOnly = settings.ServicesOnly
	policy, err := writer.AccessPolicy(c.request)
	if err != nil {
		return err
	}
	for _, note := range policy.Notes {
		c.PrintErrln("mooring: note:", render.Text(note))
	}
	_, err = c.OutOrStdout().Write(policy.Document)
	return err
}

// load asks Kubernetes only if no flag says what the config is. Before an install, the kubeconfig may well lead to
// another cluster.
func (c *iamPolicyCommand) load() (*config.Config, error) {
	var client kubernetes.Interface
	if c.cloud.path == "" && !c.PersistentFlags().Changed("cloud-provider") {
		var err error
		if client, err = c.kube.client(); err != nil && !errors.Is(err, errNoKubeconfig) {
			return nil, err
		}
	}
	settings, source, err := c.cloud.loadFor(c.Context(), client)
	source.print(c.ErrOrStderr())
	if err != nil {
		return settings, err
	}
	settings.ClusterID = clusterIDOf(c.Context(), settings, client)
	return settings, nil
}
