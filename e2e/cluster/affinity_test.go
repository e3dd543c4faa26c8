//go:build cluster && linux

package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/load"
)

// testAffinity needs the load balancer's help: kube-proxy on each Node chooses a pod for the client on its own.
func testAffinity(t *testing.T, f *fixture, kind cluster.Kind) {
	anyNode := f.Expose(t, kind, "affinity", app, affinity(corev1.ServiceAffinityClientIP))
	ownNode := f.Expose(t, kind, "local-affinity", app, affinity(corev1.ServiceAffinityClientIP), policy(local))

	anyNode.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	// The Nodes could all choose the same pod by chance, so look at the Node too.
	replies := requireOnePod(t, anyNode, f.Client)
	require.NoError(t, f.enteredAt(f.NodeOf(replies[0].Client))(replies))

	ownNode.AwaitServing(t, cluster.Addresses(f.blue...)...)
	f.switchAffinity(t, ownNode)
}

// testAffinityOfPods has no kube-proxy on the path.
func testAffinityOfPods(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "pod-affinity", app, affinity(corev1.ServiceAffinityClientIP), targets("pods"))
	service.AwaitServing(t, f.PodAddresses(t, app)...)
	f.switchAffinity(t, service)
}

// testAffinityWarning is for a load balancer that cannot keep a client on one Node. It serves, and the Service is told.
func testAffinityWarning(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "affinity", app, affinity(corev1.ServiceAffinityClientIP), policy(local))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	service.AwaitWarning(t, "sessionAffinity: ClientIP")
}

// switchAffinity shows that affinity holds, that it ends when it is turned off, and that it can be turned on again.
func (f *fixture) switchAffinity(t *testing.T, service *cluster.Service) {
	requireOnePod(t, service, f.Client)
	requireOnePod(t, service, f.Outsider)
	service.Edit(t, affinity(corev1.ServiceAffinityNone))
	service.AwaitReplies(t, f.Client, cluster.WebPort, fromPods(len(f.blue)))
	service.Edit(t, affinity(corev1.ServiceAffinityClientIP))
	service.AwaitReplies(t, f.Client, cluster.WebPort, fromPods(1))
	requireOnePod(t, service, f.Client)
}

// requireOnePod sends requests on new connections, and returns their replies. It gives them no second chance.
func requireOnePod(t *testing.T, service *cluster.Service, client *cluster.Client) []load.Reply {
	t.Helper()
	var replies []load.Reply
	service.AwaitReplies(t, client, cluster.WebPort, func(answered []load.Reply) error {
		replies = answered
		return nil
	})
	require.NoError(t, fromPods(1)(replies))
	return replies
}

func affinity(to corev1.ServiceAffinity) cluster.Change {
	return func(s *corev1.Service) {
		s.Spec.SessionAffinity = to
		s.Spec.SessionAffinityConfig = nil
	}
}
