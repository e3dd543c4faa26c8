//go:build cluster && linux

package cluster_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
)

// nodeCase is a test with one Node of its own. Its Services target that Node and the blue ones.
type nodeCase struct {
	*cluster.Cluster
	// name is also the Node's pool.
	name string
	node *cluster.Node
	// kind is the cloud's first: on AWS, the NLB.
	kind     cluster.Kind
	services []*cluster.Service
}

// nodesAtOnce bounds the kubelets that these cases add to a busy machine.
const nodesAtOnce = 4

func testLeavingNodes(t *testing.T, c *cluster.Cluster) {
	cases := map[string]func(*testing.T, *nodeCase){
		"drain":            testDrain,
		"autoscaler-empty": testAutoscalerEmpty,
		"new-node":         testLocalOnNewNode,
		"dead-node":        testDeadNode,
	}
	if slices.ContainsFunc(c.Cloud.Kinds(), isNLB) {
		cases["autoscaler-busy"] = testAutoscalerBusy
		cases["karpenter-busy"] = testKarpenterBusy
		cases["karpenter-other"] = testKarpenterOtherPods
		cases["karpenter-empty"] = testKarpenterEmpty
	}
	// A parallel test that waited for its turn would keep the other groups from running.
	var running errgroup.Group
	running.SetLimit(nodesAtOnce)
	zones := []string{"a", "b", "c"}
	for i, name := range slices.Sorted(maps.Keys(cases)) {
		running.Go(func() error {
			t.Run(name, func(t *testing.T) {
				node := c.AddNodes(t, labels.Set{"pool": name, cluster.Zone: zones[i%len(zones)]})[0]
				defer node.PowerOff()
				c.AwaitInitialised(t, node)
				cases[name](t, &nodeCase{Cluster: c, name: name, node: node, kind: c.Cloud.Kinds()[0]})
			})
			return nil
		})
	}
	require.NoError(t, running.Wait())
}

// Only an NLB's Node is deregistered by the drain alone.
func testDrain(t *testing.T, n *nodeCase) {
	service := n.expose(t, n.kind, "cluster")
	n.deployOnNode(t, service.Name, 3)
	service.AwaitServing(t, n.allNodes()...)
	if isNLB(n.kind) {
		for _, pod := range n.Pods(t, service.Name) {
			assert.LessOrEqual(t, pod.Spec.Containers[0].Lifecycle.PreStop.Sleep.Seconds, int64(15))
		}
		n.removeWithoutLoss(t, drainAndSwitchOff)
	} else {
		n.removeWithoutLoss(t, excludeAndDrain)
	}
}

// To the autoscaler, a Node that has only DaemonSets' pods is empty.
func testAutoscalerEmpty(t *testing.T, n *nodeCase) {
	for _, kind := range n.Cloud.Kinds() {
		n.exposeApp(t, kind, "cluster", n.name)
	}
	n.deployDaemons(t, n.name)
	// These pods are older than their Services, so the webhook gives them nothing, and they run until the end.
	unprepared := n.name + "-unprepared"
	n.deployDaemons(t, unprepared)
	n.exposeApp(t, n.kind, "local", unprepared, policy(local))
	for _, service := range n.services {
		service.AwaitServing(t, n.allNodes()...)
	}
	if n.kind.TargetsPods {
		n.exposeApp(t, n.kind, "pods", unprepared, targets("pods")).AwaitServing(t, n.PodAddresses(t, unprepared)...)
	}
	n.removeWithoutLoss(t, clusterAutoscaler)
}

func testAutoscalerBusy(t *testing.T, n *nodeCase) {
	service := n.expose(t, n.kind, "cluster")
	n.deployOnNode(t, service.Name, 2)
	service.AwaitServing(t, n.allNodes()...)
	n.removeWithoutLoss(t, clusterAutoscaler)
}

// The Node has all of a Local Service's pods when Karpenter's label excludes it.
func testKarpenterBusy(t *testing.T, n *nodeCase) {
	spread, onNode := n.expose(t, n.kind, "cluster"), n.expose(t, n.kind, "local", policy(local))
	n.deployOnNode(t, spread.Name, 2)
	n.deployOnNode(t, onNode.Name, 2)
	spread.AwaitServing(t, n.allNodes()...)
	onNode.AwaitServing(t, n.node.Address)
	n.removeWithoutLoss(t, karpenter)
}

// No load balancer leads to the Node's only pod.
func testKarpenterOtherPods(t *testing.T, n *nodeCase) {
	n.deployOnNode(t, n.name, 1)
	testKarpenterEmpty(t, n)
}

func testKarpenterEmpty(t *testing.T, n *nodeCase) {
	service := n.expose(t, n.kind, "cluster")
	n.Deploy(t, cluster.Workload(service.Name, 1, map[string]string{"pool": "blue"}))
	service.AwaitServing(t, n.allNodes()...)
	n.removeWithoutLoss(t, karpenter)
}

// The Node is already running, and joins the load balancers at the moment of the rollout. So its pod starts at once.
func testLocalOnNewNode(t *testing.T, n *nodeCase) {
	n.Kubectl(t, "label", "node", n.node.Name, "--overwrite", "pool=none")
	old := blueNodes(n.Cluster)[0]
	for _, kind := range n.Cloud.Kinds() {
		service := n.expose(t, kind, "local", policy(local))
		n.Deploy(t, cluster.Workload(service.Name, 1, map[string]string{corev1.LabelHostname: old.Name}))
	}
	for _, service := range n.services {
		service.AwaitServing(t, old.Address)
	}
	a := &apps{Cluster: n.Cluster, services: n.services}
	assertNoLoss(t, n.services, thousandRequests(t, n.Cluster, n.services, func() {
		n.Kubectl(t, "label", "node", n.node.Name, "--overwrite", "pool="+n.name)
		a.moveTo(t, n.node)
		a.awaitPodsOn(t, n.node)
	}))
}

// The dead Node has most of the pods, so the other Nodes fail many checks too. They must keep their connections.
func testDeadNode(t *testing.T, n *nodeCase) {
	n.Kubectl(t, "label", "node", n.node.Name, "--overwrite", "pool=none")
	n.Deploy(t, cluster.Workload(n.name, 1, map[string]string{"pool": "blue"}))
	for _, kind := range n.Cloud.Kinds() {
		n.exposeApp(t, kind, "cluster", n.name)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var connections errgroup.Group
	for _, service := range n.services {
		service.AwaitServing(t, cluster.Addresses(blueNodes(n.Cluster)...)...)
		for range 6 {
			connection, err := service.Dial(t, n.Client, cluster.WebPort)(ctx)
			require.NoError(t, err)
			connections.Go(func() error { return keepAsking(ctx, connection) })
		}
	}

	n.Kubectl(t, "label", "node", n.node.Name, "--overwrite", "pool="+n.name)
	doomed := cluster.Workload(n.name, 4, map[string]string{"pool": n.name})
	doomed.Name += "-doomed"
	doomed.Spec.Template.Spec.TopologySpreadConstraints = nil
	_, err := n.Kube.AppsV1().Deployments(cluster.Namespace).Create(ctx, doomed, metav1.CreateOptions{})
	require.NoError(t, err)
	n.Kubectl(t, "rollout", "status", "deployment", doomed.Name)
	for _, service := range n.services {
		service.AwaitHealthy(t, n.allNodes()...)
	}

	n.node.PowerOff()
	died := time.Now()
	for _, service := range n.services {
		host := service.Host(t)
		n.Await(t, "the dead Node to fail its check", func() error {
			if slices.Contains(n.Plane.HealthyTargets(host), n.node.Address) {
				return fmt.Errorf("%s finds it healthy", service.Name)
			}
			return nil
		})
		t.Logf("%s: took %.0f s", service.Name, time.Since(died).Seconds())
		// The machine may be busy. The old default took 60 s or more.
		assert.Less(t, time.Since(died), n.Scaled(20*time.Second)+5*time.Second)
	}
	time.Sleep(n.Scaled(time.Minute))
	stop()
	assert.NoError(t, connections.Wait(), "a connection through a living Node")
}

// keepAsking sends requests on one connection until the context ends.
func keepAsking(ctx context.Context, connection net.Conn) error {
	defer connection.Close()
	replies := bufio.NewReader(connection)
	for ctx.Err() == nil {
		if err := connection.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
			return err
		}
		if _, err := io.WriteString(connection, "GET / HTTP/1.1\r\nHost: test\r\n\r\n"); err != nil {
			return err
		}
		reply, err := http.ReadResponse(replies, nil)
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, reply.Body); err != nil {
			return err
		}
		time.Sleep(time.Second)
	}
	return nil
}

// expose creates a Service for the app of the same name.
func (n *nodeCase) expose(t *testing.T, kind cluster.Kind, mode string, changes ...cluster.Change) *cluster.Service {
	return n.exposeApp(t, kind, mode, kind.Name+"-"+n.name+"-"+mode, changes...)
}

func (n *nodeCase) exposeApp(
	t *testing.T, kind cluster.Kind, mode, app string, changes ...cluster.Change,
) *cluster.Service {
	pools := func(service *corev1.Service) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, "mooring.dev/target-nodes", "pool in (blue, "+n.name+")")
	}
	service := n.Expose(t, kind, n.name+"-"+mode, app, append(changes, pools)...)
	// The webhook must know the Service before its pods are created.
	service.Host(t)
	n.services = append(n.services, service)
	return service
}

func (n *nodeCase) allNodes() []netip.Addr {
	return cluster.Addresses(append(blueNodes(n.Cluster), n.node)...)
}

// placed lets pods run on the blue Nodes too, once the case's own is closed to them.
func (n *nodeCase) placed(name string, replicas int32) *appsv1.Deployment {
	inPools := func(pools ...string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: pools},
		}}
	}
	deployment := cluster.Workload(name, replicas, nil)
	pod := &deployment.Spec.Template.Spec
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{inPools("blue", n.name)},
		},
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: inPools(n.name)},
		},
	}}
	// A constraint of their own replaces the scheduler's, which would spread the pods.
	pod.TopologySpreadConstraints[0].MaxSkew = 100
	return deployment
}

// deployOnNode starts pods on the case's Node, with a budget that moves them one at a time.
func (n *nodeCase) deployOnNode(t *testing.T, name string, replicas int32) {
	n.Deploy(t, n.placed(name, replicas))
	n.Kubectl(t, "create", "poddisruptionbudget", name, "--selector=app="+name, "--max-unavailable=1")
	for _, pod := range n.Pods(t, name) {
		require.Equal(t, n.node.Name, pod.Spec.NodeName, pod.Name)
	}
}

func (n *nodeCase) deployDaemons(t *testing.T, name string) {
	like := n.placed(name, 0)
	_, err := n.Kube.AppsV1().DaemonSets(cluster.Namespace).Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: like.ObjectMeta,
		Spec:       appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	n.Kubectl(t, "rollout", "status", "daemonset", name)
}

func (n *nodeCase) removeWithoutLoss(t *testing.T, remove func(*testing.T, *cluster.Cluster, *cluster.Node)) {
	assertNoLoss(t, n.services, thousandRequests(t, n.Cluster, n.services, func() { remove(t, n.Cluster, n.node) }))
}
