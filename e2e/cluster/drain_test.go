//go:build cluster && linux

package cluster_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
)

// testLeavingNodes drains and removes Nodes of a pool of its own.
func testLeavingNodes(t *testing.T, c *cluster.Cluster) {
	nodes := c.AddNodes(t,
		labels.Set{"pool": "leaving", cluster.Zone: "a"}, labels.Set{"pool": "leaving", cluster.Zone: "b"})
	for _, node := range nodes {
		c.AwaitInitialised(t, node)
	}
	first, second := nodes[0], nodes[1]
	a := deployApps(t, c, "draining", first, second)
	a.test(t, "drain", func(t *testing.T) {
		c.Kubectl(t, "drain", first.Name)
		a.awaitPodsOn(t, second)
		c.Kubectl(t, "uncordon", first.Name)
	})
	// After the drain, this Node has all of the pods.
	a.test(t, "autoscaler", func(t *testing.T) {
		c.Kubectl(t, "taint", "node", second.Name, "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
		time.Sleep(5 * time.Second) // the Cluster Autoscaler's --node-delete-delay-after-taint
		c.Kubectl(t, "drain", second.Name)
		c.Terminate(t, second)
		a.awaitPodsOn(t, first)
	})
}
