//go:build cluster && linux

package cluster_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/load"
)

// AWS's delays are halved here. Pods start no faster, so shorter ones would leave them too little time.
func TestRolloutsOnAWS(t *testing.T) {
	cluster.RunAtOnce(t, &cluster.AWS{TimeScale: 0.5}, testRollouts)
}

func TestRolloutsOnDigitalOcean(t *testing.T) {
	cluster.Run(t, cluster.NewDigitalOcean(), testRollouts)
}

// rolloutGroups run side by side, since a pod can take minutes to leave. Each has Services of its own. They share the
// blue Nodes, one in each zone. A group that drains or ends Nodes adds its own, in a pool of its own.
var rolloutGroups = map[string]func(*testing.T, *cluster.Cluster){
	"rollout": testRolloutToOtherZone,
	"pods":    testScaleDownAndFailover,
	"nodes":   testLeavingNodes,
}

// nlbRolloutGroups join them on AWS.
var nlbRolloutGroups = map[string]func(*testing.T, *cluster.Cluster){
	"attached":         testRolloutBehindAttachedGroups,
	"weights":          testMoveByWeight,
	"restarts":         testRestarts,
	"last-pod-of-zone": testLastPodOfZone,
	"blue-green":       testBlueGreen,
	"liveness":         testFailedLiveness,
}

// testRollouts has a namespace with the label for safe rollouts.
func testRollouts(t *testing.T, c *cluster.Cluster) {
	nodes := c.AddNodes(t,
		labels.Set{"pool": "blue", cluster.Zone: "a", cluster.ControlPlane: ""},
		labels.Set{"pool": "blue", cluster.Zone: "b", cluster.ControlPlane: ""},
		labels.Set{"pool": "blue", cluster.Zone: "c"})
	release := cluster.Current
	if os.Getenv("MOORING_ROLLOUTS_OF") == "previous" {
		release = cluster.Previous
	}
	c.Install(t, release, "--wait")
	for _, node := range nodes {
		c.AwaitInitialised(t, node)
	}
	c.Kubectl(t, "label", "namespace", cluster.Namespace, "mooring.dev/safe-rollouts=true")

	groups := maps.Clone(rolloutGroups)
	if slices.ContainsFunc(c.Cloud.Kinds(), isNLB) {
		maps.Copy(groups, nlbRolloutGroups)
	}
	for name, group := range groups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group(t, c)
		})
	}
}

func blueNodes(c *cluster.Cluster) []*cluster.Node { return c.Nodes(labels.Set{"pool": "blue"}) }

// testRolloutToOtherZone moves all pods from one zone to another, which had none.
func testRolloutToOtherZone(t *testing.T, c *cluster.Cluster) {
	from, to := blueNodes(c)[0], blueNodes(c)[2]
	a := deployApps(t, c, "moving", from)
	a.test(t, "other-zone", func(t *testing.T) {
		a.moveTo(t, to)
		a.awaitPodsOn(t, to)
	})
}

// testScaleDownAndFailover takes the last pod from a zone twice. The second time, Mooring's leader changes meanwhile.
func testScaleDownAndFailover(t *testing.T, c *cluster.Cluster) {
	nodes := blueNodes(c)
	a := deployApps(t, c, "scaling", nodes...)
	a.test(t, "scale-down", func(t *testing.T) { a.scaleDown(t, nodes[1]) })
	a.test(t, "failover-in-rollout", func(t *testing.T) {
		a.moveTo(t, nodes[1])
		a.awaitMidRollout(t)
		c.Failover(t)
		a.awaitPodsOn(t, nodes[1])
	})
}

// apps has a Service for each way to reach pods: each kind of load balancer with Cluster, Local and pod targets.
// Each has a Deployment of the same name to itself, so that no Service gains from a delay that another needs.
type apps struct {
	*cluster.Cluster
	services []*cluster.Service
}

// deployApps starts a pod for each Service on each of these Nodes, or two on a single one. They have no gate and no
// preStop hook of their own. The Services target the Nodes' whole pool.
func deployApps(t *testing.T, c *cluster.Cluster, group string, nodes ...*cluster.Node) *apps {
	poolName := nodes[0].Labels["pool"]
	placement := map[string]string{"pool": poolName}
	if len(nodes) == 1 {
		placement[corev1.LabelHostname] = nodes[0].Name
	}
	a := &apps{Cluster: c}
	var deployments []*appsv1.Deployment
	add := func(kind cluster.Kind, mode string, changes ...cluster.Change) {
		name := kind.Name + "-" + group + "-" + mode
		a.services = append(a.services, c.Expose(t, kind, group+"-"+mode, name, changes...))
		deployments = append(deployments, cluster.Workload(name, int32(max(2, len(nodes))), placement))
		c.Kubectl(t, "create", "poddisruptionbudget", name, "--selector=app="+name, "--max-unavailable=1")
	}
	for _, kind := range c.Cloud.Kinds() {
		add(kind, "cluster", pool(poolName))
		add(kind, "local", pool(poolName), policy(local))
		if kind.TargetsPods {
			add(kind, "pods", targets("pods"))
		}
	}
	c.Deploy(t, deployments...)
	for _, service := range a.services {
		for _, pod := range c.Pods(t, service.Name) {
			require.NotNil(t, pod.Spec.Containers[0].Lifecycle,
				"the webhook missed %s; kube-apiserver.log says whether a call to it failed", pod.Name)
		}
		healthy := a.PodAddresses(t, service.Name)
		require.ElementsMatch(t, cluster.Addresses(nodes...), cluster.Addresses(lo.Uniq(lo.Map(healthy,
			func(pod netip.Addr, _ int) *cluster.Node { return c.NodeOf(pod) }))...), "the Nodes of %s", service.Name)
		if object := service.Get(t); object.Spec.ExternalTrafficPolicy == local {
			healthy = cluster.Addresses(nodes...)
		} else if object.Annotations["mooring.dev/targets"] != "pods" {
			healthy = cluster.Addresses(c.Nodes(labels.Set{"pool": poolName})...)
		}
		service.AwaitServing(t, healthy...)
	}
	return a
}

// test sends each Service at least 1,000 requests, from before change until after it, and none may fail.
func (a *apps) test(t *testing.T, name string, change func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		assertNoLoss(t, a.services, thousandRequests(t, a.Cluster, a.services, func() { change(t) }))
	})
}

// thousandRequests sends each Service at least 1,000 requests, from before change until after it.
func thousandRequests(t *testing.T, c *cluster.Cluster, services []*cluster.Service, change func()) []load.Result {
	// This is 11 requests a second. Some 25 Services get them at once.
	options := load.Options{Interval: 200 * time.Millisecond, ConnectionLife: c.Scaled(8 * time.Second)}
	runs := cluster.StartLoad(t, options, services...)
	start := time.Now()
	change()
	t.Logf("took %.0f s", time.Since(start).Seconds())
	// A load balancer that still sends to the pods or the Node that have gone shows it in this time.
	time.Sleep(5 * time.Second)
	c.Await(t, "1,000 requests", func() error {
		fewest := lo.Min(lo.Map(runs, func(run *load.Run, _ int) int { return len(run.Result()) }))
		if fewest < 1000 {
			return fmt.Errorf("only %d have ended", fewest)
		}
		return nil
	})
	return stopAll(runs)
}

// scaleDown takes away the pod that is on one Node. For a Local Service that is the hard case.
func (a *apps) scaleDown(t *testing.T, emptied *cluster.Node) {
	for _, service := range a.services {
		a.Kubectl(t, "annotate", "pods", "--selector=app="+service.Name, "--field-selector=spec.nodeName="+emptied.Name,
			corev1.PodDeletionCost+"=-1")
	}
	time.Sleep(time.Second) // nothing shows when the ReplicaSet controller has seen this
	for _, service := range a.services {
		a.EditDeployment(t, service.Name, func(spec *appsv1.DeploymentSpec) { *spec.Replicas-- })
	}
	for _, service := range a.services {
		a.AwaitRollout(t, service.Name)
		for _, pod := range a.Pods(t, service.Name) {
			require.NotEqual(t, emptied.Name, pod.Spec.NodeName, pod.Name)
		}
	}
}

// moveTo starts a rollout that puts all pods on one Node, at once.
func (a *apps) moveTo(t *testing.T, node *cluster.Node) {
	for _, service := range a.services {
		a.EditDeployment(t, service.Name, func(spec *appsv1.DeploymentSpec) {
			spec.Template.Spec.NodeSelector[corev1.LabelHostname] = node.Name
			// Pods of a Local Service that leave one Node some time apart are a forced gap.
			spec.Strategy.RollingUpdate.MaxSurge = new(intstr.FromString("100%"))
		})
	}
}

// awaitPodsOn waits until the old pods are gone, and shows that the new ones answer.
func (a *apps) awaitPodsOn(t *testing.T, node *cluster.Node) {
	for _, service := range a.services {
		a.AwaitRollout(t, service.Name)
		service.AwaitReplies(t, a.Client, cluster.WebPort, func(replies []load.Reply) error {
			for _, reply := range replies {
				require.Equal(t, node.Name, reply.Node)
			}
			return nil
		})
	}
}

// awaitMidRollout returns while a new pod waits for Mooring to open its gate. Only pod targets have a gate, so on a
// cloud without them it returns while an old pod is terminating.
func (a *apps) awaitMidRollout(t *testing.T) {
	gates := slices.ContainsFunc(a.Cloud.Kinds(), targetsPods)
	waits := func(pod corev1.Pod) bool {
		if !gates {
			return pod.DeletionTimestamp != nil
		}
		met := lo.SliceToMap(pod.Status.Conditions, func(c corev1.PodCondition) (corev1.PodConditionType, bool) {
			return c.Type, c.Status == corev1.ConditionTrue
		})
		return len(pod.Spec.ReadinessGates) > 0 && met[corev1.ContainersReady] &&
			!met["mooring.dev/load-balancer-ready"]
	}
	a.Await(t, "the middle of the rollout", func() error {
		for _, service := range a.services {
			if slices.ContainsFunc(a.Pods(t, service.Name), waits) {
				return nil
			}
		}
		return errors.New("no pod is waiting")
	})
}
