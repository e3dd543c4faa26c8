//go:build cluster && linux

package cluster_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
)

// testClusterChanges changes the cluster around Services that stay as they are.
func (f *fixture) testClusterChanges(t *testing.T) {
	services := f.steadyServices(t)
	t.Run("failover", func(t *testing.T) {
		resources := f.resources()
		withoutLoss(t, services, func() {
			f.Failover(t)
			f.requireEditsApply(t, services)
		})
		require.Equal(t, resources, f.resources())
	})
	t.Run("new-node", func(t *testing.T) {
		var node *cluster.Node
		withoutLoss(t, services, func() {
			node = f.AddNodes(t, labels.Set{"pool": "green"})[0]
			f.AwaitInitialised(t, node)
			for _, service := range services {
				if service.Get(t).Spec.ExternalTrafficPolicy == clusterWide {
					service.AwaitReplies(t, f.Client, cluster.WebPort, f.enteredAt(append(f.nodes(), node)...))
				}
			}
		})
		f.Kubectl(t, "drain", node.Name)
		f.Terminate(t, node)
		// Mooring would delete the Node too, but only once Kubernetes has missed its kubelet for most of a minute.
		f.Kubectl(t, "delete", "node", node.Name)
	})
}

// requireEditsApply shows that the leader has synced each of the steady Services, by letting Outsider in.
func (f *fixture) requireEditsApply(t *testing.T, services []*cluster.Service) {
	for _, service := range services {
		requireRefused(t, service, f.Outsider)
		service.Edit(t, sourceRanges(cluster.ClientRange, f.Outsider.Address.String()+"/32"))
	}
	for _, service := range services {
		service.AwaitReplies(t, f.Outsider, cluster.WebPort, nil)
	}
}

// testUpgrade lets the previous release make everything, and then upgrades it under its own IAM policy.
func (f *fixture) testUpgrade(t *testing.T) {
	f.Uninstall(t)
	f.Install(t, cluster.Previous)
	var services []*cluster.Service
	for _, kind := range f.Cloud.Kinds() {
		if kind.TargetsPods && cluster.PreviousTargetsPods(t) {
			toPods := f.Expose(t, kind, "pods", app, sourceRanges(cluster.ClientRange), targets("pods"))
			services = append(services, toPods)
		}
	}
	services = append(services, f.steadyServices(t)...)
	f.awaitSteady(t, services)
	addresses := func() []corev1.LoadBalancerStatus {
		return lo.Map(services, func(s *cluster.Service, _ int) corev1.LoadBalancerStatus {
			return s.Get(t).Status.LoadBalancer
		})
	}
	addressesBefore, resourcesBefore := addresses(), f.resources()
	require.GreaterOrEqual(t, len(resourcesBefore), len(services))

	withoutLoss(t, services, func() {
		f.Upgrade(t, cluster.Current)
		f.requireEditsApply(t, services)
	})
	f.awaitSteady(t, services)
	require.Equal(t, resourcesBefore, f.resources(), "the upgrade made or deleted something")
	require.Equal(t, addressesBefore, addresses())
	if aws, ok := f.Cloud.(*cluster.AWS); ok {
		// The printed policy must reach what the previous release made, too.
		aws.ApplyPrintedPolicy(t)
	}
	f.deleteServices(t)
}

func (f *fixture) resources() []string {
	return append(f.Cloud.Resources(), f.Cloud.ClusterResources()...)
}
