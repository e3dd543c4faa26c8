package ccm

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/names"

	"mooring.dev/mooring/pkg/access"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/rollout/webhook"
)

var eventWrites = access.Need{Resource: "events", Verbs: "create patch"}

// frameworkNeeds are met by each controller's own ServiceAccount under
// --use-service-account-credentials, and otherwise by the process.
var frameworkNeeds = map[string][]access.Need{
	names.CloudNodeController: {
		{Resource: "nodes", Verbs: "patch"}, {Resource: "nodes/status", Verbs: "patch"},
	},
	names.CloudNodeLifecycleController: {{Resource: "nodes", Verbs: "get patch delete"}, eventWrites},
	names.NodeRouteController:          {{Resource: "nodes/status", Verbs: "patch"}, eventWrites},
}

// checkAccess refuses to start without a permission that is needed, and prints the rules to add.
func (p *process) checkAccess(ctx context.Context) error {
	own, borrowed := p.needs()
	if err := access.Check(ctx, p.flags.Client, "Mooring's ServiceAccount", own); err != nil {
		return err
	}
	for _, account := range slices.Sorted(maps.Keys(borrowed)) {
		client, err := p.flags.ClientBuilder.Client(account)
		if err != nil {
			return fmt.Errorf("act as ServiceAccount %s: %w", account, err)
		}
		if err := access.Check(ctx, client, "ServiceAccount kube-system/"+account, borrowed[account]); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) needs() (own []access.Need, borrowed map[string][]access.Need) {
	settings := p.flags.ComponentConfig
	enabled := p.options.Enabled
	const system = metav1.NamespaceSystem
	own = []access.Need{
		{Resource: "nodes", Verbs: "list watch"}, {Resource: "services", Verbs: "list watch"}, eventWrites,
		{Resource: "services/status", Verbs: "patch"},
		{Resource: "namespaces", Name: system, Verbs: "get"},
		{Namespace: system, Resource: "configmaps", Verbs: "create"},
		{Namespace: system, Resource: "configmaps", Name: identity.PinName, Verbs: "get"},
	}
	if enabled(names.ServiceLBController) {
		own = append(own, access.Need{Resource: "services", Verbs: "patch"})
	}
	if enabled(app.EndpointsController) && p.settings.Networks.Publishes() {
		own = append(own, access.Need{Group: "discovery.k8s.io", Resource: "endpointslices",
			Verbs: "list watch create update delete"})
	}
	if p.options.SafeRollouts {
		own = append(own,
			access.Need{Resource: "namespaces", Verbs: "list watch"},
			access.Need{
				Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: webhook.Name,
				Verbs: "get list watch patch",
			},
			// Without these, a pod that is given the readiness gate would never be Ready.
			access.Need{Resource: "pods", Verbs: "list watch"}, access.Need{Resource: "pods/status", Verbs: "patch"},
			access.Need{Group: "discovery.k8s.io", Resource: "endpointslices", Verbs: "list watch"})
	}
	if election := settings.Generic.LeaderElection; election.LeaderElect {
		const group = "coordination.k8s.io"
		namespace, name := election.ResourceNamespace, election.ResourceName
		own = append(own,
			access.Need{Namespace: namespace, Group: group, Resource: "leases", Verbs: "create"},
			access.Need{Namespace: namespace, Group: group, Resource: "leases", Name: name, Verbs: "get update"})
	}

	if p.settings.ServicesOnly {
		if enabled(names.CloudNodeController) {
			own = append(own, access.Need{Resource: "nodes", Verbs: "patch"})
		}
		return own, nil
	}

	borrowed = map[string][]access.Need{}
	for _, name := range slices.Sorted(maps.Keys(frameworkNeeds)) {
		switch account := app.ServiceAccounts[name]; {
		case !enabled(name) || name == names.NodeRouteController && len(p.options.PodCIDRs) == 0:
		case settings.KubeCloudShared.UseServiceAccountCredentials:
			borrowed[account] = append(borrowed[account], frameworkNeeds[name]...)
			own = append(own, access.Need{Namespace: system, Resource: "serviceaccounts", Verbs: "create"},
				access.Need{Namespace: system, Resource: "serviceaccounts", Name: account, Verbs: "get"},
				access.Need{Namespace: system, Resource: "serviceaccounts/token", Name: account, Verbs: "create"})
		default:
			own = append(own, frameworkNeeds[name]...)
		}
	}
	return own, borrowed
}
