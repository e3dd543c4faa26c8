package proof

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

// operation is a change that the crash sweep disturbs. Its cluster has a Node in the
// blue pool and one in the green pool.
type operation struct {
	name string
	// applies says whether the cloud can do it. If it is nil, every cloud can.
	applies func(cloudtest.TestCloud) bool
	// routes turns routes on, if the cloud has them.
	routes bool
	// isCleanup means that `mooring cleanup` does the work, not the controller.
	isCleanup bool
	// needsNeighbour means that another cluster takes part.
	needsNeighbour bool
	// given runs before any fault, and begin sets the change off.
	given steps
	begin func(*cluster)
}

type steps []func(*cluster)

var operations = []operation{
	{name: "first start", routes: true, applies: hasRoutesOrFirewall, begin: mayStart},
	{name: "create", given: steps{started}, begin: (*cluster).createWeb},
	{name: "edit ports and sources", given: steps{served}, begin: editPortsAndSources},
	{name: "change a node port", given: steps{served}, begin: onWeb((*cluster).changeNodePort)},
	{name: "switch to Local", given: steps{served}, begin: onWeb((*cluster).switchPolicy)},
	{
		name:  "switch to Cluster",
		given: steps{served, onWeb((*cluster).switchPolicy), (*cluster).settle},
		begin: onWeb((*cluster).switchPolicy),
	},
	{name: "switch pools", given: steps{served, usePool(blue), (*cluster).settle}, begin: usePool(green)},
	{name: "a Node leaves as another joins", given: steps{served, usePool(blue), (*cluster).settle},
		begin: func(c *cluster) {
			c.setLeaving(c.nodes[0], autoscalerTaint)
			c.join(blue)
		}},
	{name: "replace a Node", routes: true, given: steps{served}, begin: func(c *cluster) {
		c.setState(c.nodes[1], cloud.Terminated)
		c.join(green)
	}},
	{name: "restart with a silent Node", routes: true, given: steps{served}, begin: func(c *cluster) {
		c.stopReporting(c.nodes[1])
		mayStart(c)
	}},
	{name: "become a NodePort Service", applies: hasFirewall, given: steps{served},
		begin: onWeb((*cluster).switchType)},
	{name: "retain", given: steps{served}, begin: onWeb((*cluster).retain)},
	{name: "adopt", given: steps{served, onWeb((*cluster).retain), (*cluster).settle}, begin: func(c *cluster) {
		c.adopt("shop", c.balancers()[0])
	}},
	{name: "delete", given: steps{served}, begin: (*cluster).deleteAll},
	{name: "cleanup", routes: true, isCleanup: true, given: steps{served}, begin: beginCleanup},

	{name: "switch to pods", applies: targetsPods, given: steps{served, withPod},
		begin: onWeb((*cluster).switchTargets)},
	{name: "switch to Nodes", applies: targetsPods, given: steps{servedByPods}, begin: onWeb((*cluster).switchTargets)},
	{name: "replace a pod", applies: targetsPods, given: steps{servedByPods, withPod, (*cluster).settle},
		begin: func(c *cluster) {
			c.startPod(metav1.NamespaceDefault, "web", c.nodes[1], true)
			c.killPod(c.pods[0])
		}},
	{name: "switch the selector", applies: targetsPods, given: steps{servedByBlue, withGreenPod, (*cluster).settle},
		begin: useTrack(green)},
	{name: "edit a target port", applies: targetsPods, given: steps{servedByPods}, begin: func(c *cluster) {
		c.setTargetPort(c.services[0], portName)
	}},

	{name: "adopt from another cluster", needsNeighbour: true,
		given: steps{started, released(true)}, begin: adoptReleased},
	{name: "adopt with other node ports", applies: hasTargetGroups, needsNeighbour: true,
		given: steps{started, released(false)}, begin: adoptReleased},

	{name: "replace the load balancer", given: steps{served}, begin: onWeb((*cluster).replaceBalancer)},
	{name: "replace and retain", given: steps{served}, begin: onWeb((*cluster).replaceAndRetain)},
	{name: "undo a replacement", given: steps{served, overlapping}, begin: undoOverlap},
	{name: "replace with the other kind", applies: hasLikeKinds, given: steps{inherited, started},
		begin: onWeb((*cluster).replaceKind)},

	{name: "take over", applies: hasOlderController, given: steps{inherited}, begin: mayStart},
	{name: "edit after a takeover", applies: hasOlderController, given: steps{inherited, started},
		begin: func(c *cluster) {
			editPortsAndSources(c)
			c.switchPolicy(c.services[0])
		}},
	{name: "delete before a takeover", applies: hasOlderController, given: steps{inherited}, begin: func(c *cluster) {
		c.deleteAll()
		mayStart(c)
	}},

	{name: "hand over", applies: hasBindingController, given: steps{(*cluster).inheritBoundWeb}, begin: mayStart},
	{
		name: "delete before a hand-over", applies: hasBindingController,
		given: steps{(*cluster).inheritBoundWeb, (*cluster).deleteAll}, begin: mayStart,
	},
}

func targetsPods(testCloud cloudtest.TestCloud) bool { return testCloud.Profile().PodTargets }

func hasTargetGroups(testCloud cloudtest.TestCloud) bool { return testCloud.Profile().TargetGroups }

func hasFirewall(testCloud cloudtest.TestCloud) bool { return testCloud.Profile().Firewall }

func hasRoutesOrFirewall(testCloud cloudtest.TestCloud) bool {
	return testCloud.Profile().RouteTables > 0 || hasFirewall(testCloud)
}

func hasOlderController(testCloud cloudtest.TestCloud) bool {
	_, has := testCloud.(cloudtest.OlderController)
	return has
}

// mayStart allows a fault to keep the controller down, since Kubernetes would start it again.
func mayStart(c *cluster) { _ = c.tryStart(c.testCloud) }

func started(c *cluster) {
	c.start()
	c.settle()
}

func served(c *cluster) {
	c.createWeb()
	started(c)
}

func withPod(c *cluster) { c.startPod(metav1.NamespaceDefault, "web", c.nodes[0], false) }

func servedByPods(c *cluster) {
	withPod(c)
	c.createWeb()
	c.switchTargets(c.services[0])
	started(c)
}

func withGreenPod(c *cluster) {
	c.run(&pod{namespace: metav1.NamespaceDefault, app: "web", track: green, node: c.nodes[0]})
}

func servedByBlue(c *cluster) {
	servedByPods(c)
	c.selectTrack(c.services[0], blue)
}

func useTrack(track string) func(*cluster) {
	return func(c *cluster) { c.selectTrack(c.services[0], track) }
}

// released has the neighbour release its load balancer, which goes on serving.
func released(sameNodePorts bool) func(*cluster) {
	return func(c *cluster) {
		neighbour := c.clusters[0]
		c.turnTo(neighbour)
		mv := neighbour.release(neighbour.services[0])
		mv.handTo(c, "shop", sameNodePorts)
	}
}

func adoptReleased(c *cluster) { c.lastMove.adopt() }

func inherited(c *cluster) { c.inheritWeb(c.testCloud.(cloudtest.OlderController)) }

func onWeb(edit func(*cluster, *service)) func(*cluster) {
	return func(c *cluster) { edit(c, c.services[0]) }
}

func usePool(pool string) func(*cluster) {
	return func(c *cluster) { c.selectPool(c.services[0], pool) }
}

func editPortsAndSources(c *cluster) {
	c.editPorts(c.services[0], 443, 8080)
	c.editSources(c.services[0], "192.0.2.0/24")
}

func beginCleanup(c *cluster) {
	ctx := c.newCleanupProcess()
	c.services[0].address = ""
	go func() { _ = c.runCleanup(ctx) }() // the checks look at what it leaves undone
}
