package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/render"
)

func newRelease(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "release NAMESPACE/NAME | ID",
		Short: "Set a load balancer free, so that another Service can adopt it",
		Long: `Tag one of the cluster's load balancers as released. It keeps its address and goes
on serving, but neither the controller nor cleanup touches it again, until a Service
adopts it with mooring.dev/adopt. Give its Service, or its ID or name from
"mooring resources". This needs no Kubernetes.`,
		Example: `  mooring release --cloud-config=mooring.yaml shop/web
  mooring release --cloud-config=mooring.yaml --cluster-id=old 4de7ac8b-495b-4884-9a69-1050c6793cd6`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := addCloudFlags(command, program)
	namespace := command.Flags().StringP("namespace", "n", "",
		"the namespace whose Services may adopt it; by default its own Service's")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *namespace != "" && len(validation.IsDNS1123Label(*namespace)) > 0 {
			return fmt.Errorf("%q is not the name of a namespace", *namespace)
		}
		open, err := flags.openCluster(command.Context())
		if err != nil {
			return err
		}
		done, err := release(command.Context(), open, args[0], *namespace)
		if err != nil {
			return err
		}
		return asText.print(command, done)
	}
	return command
}

func release(ctx context.Context, open core.Cloud, idOrName, namespace string) (released, error) {
	backend := open.Backend
	cluster := open.Settings.ClusterID
	found, err := cleanup.SearchTwiceIfEmpty(ctx, backend, cloud.Scope{Cluster: cluster, ControllerMade: true})
	if err != nil {
		return released{}, err
	}
	balancer, err := findBalancer(found.Resources, cluster, idOrName)
	if err != nil {
		return released{}, err
	}
	if open.Settings.ServicesOnly && balancer.OfOlderController() {
		return released{}, fmt.Errorf("load balancer %q is the other cloud controller's, "+
			"and with servicesOnly Mooring leaves it alone", balancer.Label())
	}
	done := released{LoadBalancer: balancer, Namespace: cmp.Or(namespace, balancer.Service.Namespace)}
	if balancer.Released && done.Namespace != balancer.Service.Namespace {
		return released{}, fmt.Errorf("load balancer %q is already released, and not to namespace %s; "+
			"to adopt it there, list %q under `adoptable` in the config", balancer.Label(), namespace, balancer.ID)
	}
	plan, err := reconcile.Release(ctx, backend, cloud.OwnerChange{
		Cluster: cloud.Cluster{ID: cluster}, LoadBalancer: balancer, Service: cloud.Service{Namespace: done.Namespace},
	})
	if err != nil {
		return released{}, err
	}
	if _, err := plan.Apply(ctx); err != nil {
		return released{}, fmt.Errorf("%w; run the command again to finish", err)
	}
	done.warnings = plan.Warnings
	return done, nil
}

type released struct {
	LoadBalancer cloud.Resource
	Namespace    string
	warnings     []cloud.Warning
}

func (r released) Page() *render.Page {
	var page render.Page
	page.Line("Load balancer %s is released.", r.LoadBalancer.Label())
	for _, warning := range r.warnings {
		page.Line("Warning: %s.", warning.Message)
	}
	if r.Namespace == "" {
		page.Line("Its namespace is not known. Once the config lists its ID under `adoptable`, a Service can adopt " +
			"it with:")
	} else {
		page.Line("A Service in namespace %s can adopt it with:", r.Namespace)
	}
	page.Line("  mooring.dev/adopt: %q", r.LoadBalancer.ID)
	return &page
}

func findBalancer(listing []cloud.Resource, cluster cloud.ClusterID, idOrName string) (cloud.Resource, error) {
	found := slices.DeleteFunc(slices.Clone(listing), func(r cloud.Resource) bool {
		ofService := r.Service.Name != "" && r.Service.String() == idOrName
		return r.Kind != cloud.KindLoadBalancer || string(r.ID) != idOrName && r.Name != idOrName && !ofService
	})
	switch {
	case len(found) == 0:
		return cloud.Resource{}, fmt.Errorf(
			"cluster %s has no load balancer %q; `mooring resources` lists them, and those that are already released",
			cluster, idOrName)
	case len(found) > 1:
		return cloud.Resource{}, fmt.Errorf("several load balancers match %q; give the ID", idOrName)
	}
	if ownership := found[0].Ownership(cluster); ownership != cloud.Ours && ownership != cloud.Released {
		return cloud.Resource{}, fmt.Errorf(
			"load balancer %q is %s, not one that a cloud controller made for cluster %s, so Mooring leaves it alone",
			idOrName, ownership, cluster)
	}
	return found[0], nil
}
