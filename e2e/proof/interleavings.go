package proof

import (
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const interleavingLag = time.Second

// These races are too narrow for a quick random run to hit. Each begins on a settled
// cluster with one Node and no Service, where reads lag and watches lag a little.
var interleavings = map[string]func(c *cluster){
	"a Service is replaced by one of the same name before it has its finalizer": func(c *cluster) {
		c.createWeb()
		c.deleteAll()
		c.createWeb()
		time.Sleep(c.watchLag * 3 / 2)
		c.start()
	},
	"Nodes that are not ready join before the cloud shows their instances": func(c *cluster) {
		const step = interleavingLag / 2
		for range monitorPeriod/step + 1 {
			c.register(c.launch(blue), false)
			time.Sleep(step)
		}
	},
	"a Node joins before the cloud shows a new load balancer": func(c *cluster) {
		joining := c.launch(blue)
		time.Sleep(interleavingLag)
		c.createWeb()
		c.register(joining, true)
	},
	"a Service that has waited for its first Node is served": func(c *cluster) {
		s := c.newService("web", 80)
		s.manifest.Annotations[targetNodesKey] = poolLabel + "=" + green
		c.create(s)
		time.Sleep(interleavingLag)
		c.join(green)
	},
	"a Service loses its finalizer, and a Node joins": func(c *cluster) {
		c.createWeb()
		c.settle()
		c.replace(c.services[0])
		c.join(blue)
	},
	"a Service of Mooring's class is served, and one of another class is not": func(c *cluster) {
		for name, class := range map[string]string{"own": ownClass, "other": otherClass} {
			s := c.newService(name, 80)
			s.manifest.Spec.LoadBalancerClass = &class
			c.create(s)
		}
	},
	"the only Node starts to leave, and then no Node is selected": func(c *cluster) {
		c.createWeb()
		c.settle()
		c.setLeaving(c.nodes[0], karpenterTaint)
		time.Sleep(faultTime)
		c.selectPool(c.services[0], green)
		time.Sleep(faultTime)
	},
	"a Node of a Local Service starts to leave": func(c *cluster) {
		c.join(blue)
		c.createWeb()
		c.switchPolicy(c.services[0])
		c.settle()
		c.setLeaving(c.nodes[0], autoscalerTaint)
		time.Sleep(faultTime)
	},
	"a Node stops while the only other one is leaving": func(c *cluster) {
		c.join(blue)
		c.createWeb()
		c.settle()
		c.setLeaving(c.nodes[1], karpenterTaint)
		c.settle()
		c.setState(c.nodes[0], cloud.Stopped)
	},
	"a refused Service gets another port": func(c *cluster) {
		c.createWeb()
		c.settle()
		web := c.services[0]
		web.refused = true
		c.editService(web, "network", func(manifest *corev1.Service) { manifest.Annotations[networkKey] = "extrenal" })
		c.editPorts(web, 8080)
	},
	"the only pod is replaced, while a slice is forged": func(c *cluster) {
		withPod(c)
		c.createWeb()
		if targetsPods(c.testCloud) {
			c.switchTargets(c.services[0])
		}
		c.settle()
		c.forgeSlice(c.services[0], c.nodes[0],
			cloudtest.LaunchIn(c.testCloud, "prod-2", "outside").Interfaces[0].Addresses[0].IP)
		c.rollOut(c.pods[0], c.nodes[0], func() {})
	},
	"a gate opens for a Local Service, and for one that is deleted or refused": func(c *cluster) {
		c.createWeb()
		c.switchPolicy(c.services[0])
		refused := c.newService("api", 80)
		refused.manifest.Annotations[networkKey], refused.refused = "interal", true
		c.create(refused)
		deleted := c.newService("db", 80)
		if targetsPods(c.testCloud) {
			deleted.manifest.Annotations[targetsKey] = "pods"
		}
		c.create(deleted)
		c.settle()
		for _, name := range serviceNames {
			c.startPod(metav1.NamespaceDefault, name, c.nodes[0], true)
		}
		c.delete(deleted)
	},
	"a Node joins while a switch to pods waits for the first pod": func(c *cluster) {
		served(c)
		if targetsPods(c.testCloud) {
			c.switchTargets(c.services[0])
		}
		c.join(blue)
		time.Sleep(5 * time.Second)
		c.start()
		time.Sleep(faultTime)
	},
	"the only selected Node is switched off": func(c *cluster) {
		c.join(green)
		c.createWeb()
		c.selectPool(c.services[0], green)
		c.settle()
		c.setState(c.nodes[1], cloud.Stopped)
	},
	"the traffic policy goes back and forth faster than reads follow": func(c *cluster) {
		c.createWeb()
		c.settle()
		for pause := interleavingLag / 2; pause < 3*interleavingLag; pause += interleavingLag / 4 {
			c.switchPolicy(c.services[0])
			time.Sleep(pause)
			c.switchPolicy(c.services[0])
			time.Sleep(5 * interleavingLag)
		}
	},
	"a Service is edited while its lost load balancer is made again": func(c *cluster) {
		c.createWeb()
		c.settle()
		web := c.services[0]
		c.deleteByHand(web, c.balancers()[0])
		time.Sleep(interleavingLag)
		for i := range 10 {
			c.editService(web, "an annotation", func(manifest *corev1.Service) {
				manifest.Annotations["example.com/edit"] = fmt.Sprint(i)
			})
			time.Sleep(c.watchLag / 2)
		}
	},
	"cleanup follows `mooring release` before the cloud shows the tag": func(c *cluster) {
		c.createWeb()
		c.settle()
		c.kill()
		balancer := c.balancers()[0]
		c.traffic.keepOnly(nil)
		c.releaseByHand(balancer.ID, true)
		c.kept[balancer.Addresses[0]] = balancer.ID
		c.cleanUp()
		c.deleteAll()
		c.start()
	},
}

// Interleavings runs races that are too narrow for a short random run to hit.
func Interleavings(t *testing.T, newTestCloud cloudtest.Factory) {
	cases := maps.Clone(interleavings)
	maps.Copy(cases, moveInterleavings)
	if targetsPods(newTestCloud(t)) {
		maps.Copy(cases, podInterleavings)
	}
	if canAttach(newTestCloud(t)) {
		maps.Copy(cases, attachInterleavings())
	}
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				timing := cloudtest.Timing{ReadLag: interleavingLag, Warmup: sweepTiming.Warmup}
				a := newAccount(t, newTestCloud, timing, never, interleavingLag/10)
				c := a.addCluster("prod")
				a.turnTo(c)
				c.join(blue)
				c.start()
				c.settle()
				run(c)
				c.settle()
				c.deleteAll()
				c.settle()
				a.end()
				a.cleanUpAfterMove()
			})
		})
	}
}
