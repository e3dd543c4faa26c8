package ccm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/managed"
	"mooring.dev/mooring/pkg/snapshot"
)

// otherLeasePoll is how often the lease of the other mode is read while a replica holds it.
const otherLeasePoll = time.Second

// applyServicesOnly gives Mooring its own lease, and refuses the flags that ask for the other
// controller's work.
func applyServicesOnly(
	command *cobra.Command, opts *options.CloudControllerManagerOptions, podCIDRs []netip.Prefix,
) error {
	var faults []error
	refuse := func(flag, why string) {
		faults = append(faults, fmt.Errorf("%s does not go with servicesOnly: %s; remove it", flag, why))
	}
	election := &opts.Generic.LeaderElection
	if !command.Flags().Changed("leader-elect-resource-name") {
		election.ResourceName = snapshot.OwnLease
	} else if election.ResourceName == snapshot.StandardLease {
		refuse("--leader-elect-resource-name="+snapshot.StandardLease, "that is the other cloud controller's lease")
	}
	if len(podCIDRs) > 0 {
		refuse("--cluster-cidr", "routes are left to the other cloud controller")
	}
	if opts.KubeCloudShared.UseServiceAccountCredentials {
		refuse("--use-service-account-credentials", "those ServiceAccounts may taint and delete Nodes")
	}
	leftToOther := []string{names.CloudNodeLifecycleController, names.NodeRouteController}
	for _, name := range opts.Generic.Controllers {
		if slices.Contains(leftToOther, name) || slices.Contains(leftToOther, names.CCMControllerAliases()[name]) {
			refuse(name+" in --controllers", "it is left to the other cloud controller")
		}
	}
	return errors.Join(faults...)
}

// warnIfManaged comes before all else, since much that follows fails on a managed cluster.
func (p *process) warnIfManaged(ctx context.Context) {
	if p.settings.ServicesOnly {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, startRetry)
	defer cancel()
	// The start-up checks meet any error again, and report it.
	if kind, _ := managed.Recognise(ctx, p.flags.Client); kind != "" {
		klog.Warningf("Mooring is set up as the only cloud controller, but %s; %s", kind.Conflict(), managed.Fix)
	}
}

// checkSwitch refuses servicesOnly on a cluster where it would abandon load balancers.
func (p *process) checkSwitch(ctx context.Context) error {
	if !p.settings.ServicesOnly {
		return nil
	}
	cluster := snapshot.New(p.flags.Client)
	if err := cluster.ReadServices(ctx); err != nil {
		return err
	}
	// Listing from memory cannot fail.
	services, _ := cluster.Kubernetes().Services.List(labels.Everything())
	planner := &loadbalancer.Planner{Settings: p.settings, Backend: p.cloud.Backend}
	return planner.CheckSwitch(services...)
}

// otherLease is the one that Mooring takes by default in the mode that it does not run in.
func (p *process) otherLease() string {
	if p.settings.ServicesOnly {
		return snapshot.StandardLease
	}
	return snapshot.OwnLease
}

// waitForOtherMode keeps two replicas from leading at once while servicesOnly is switched, when
// each has a lease of its own. Both take their lease before they look, so one of them sees the other.
func (p *process) waitForOtherMode(ctx context.Context) error {
	name := p.otherLease()
	if name == p.election.settings.ResourceName {
		return nil
	}
	for logged := false; ; logged = true {
		stored, err := p.election.leases.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil
		case apierrors.IsForbidden(err):
			// RBAC that does not name that lease lets no replica renew it either.
			return nil
		case err == nil && !snapshot.ReadLease(*stored).HeldByMooring():
			return nil
		case !logged:
			klog.InfoS("Waiting until no replica with the other value of servicesOnly leads", "lease", name, "err", err)
		}
		if err := loop.Sleep(ctx, otherLeasePoll); err != nil {
			return err
		}
	}
}
