package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

// statusTime is the longest that a status may stay false while the cloud can be read.
// It allows for one back-off and one drift check.
const statusTime = 10 * time.Minute

// model acts on the active one of an account's first two clusters.
type model struct {
	*account
	// shortened means that an empty or short listing has been set up since the last rest.
	// Two could rightly delete a Node whose kubelet is silent.
	shortened bool
}

func (m *model) other() *cluster {
	if m.active == m.clusters[0] {
		return m.clusters[1]
	}
	return m.clusters[0]
}

func (m *model) actions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){
		"fault": m.fault, "restart": m.restart, "switch cluster": m.switchCluster,
		"rest": func(t *rapid.T) { m.rest(rapid.Bool().Draw(t, "restart at rest")) },
		// A path is promised only from the next rest on, so rests are more frequent.
		"short rest": func(*rapid.T) { m.rest(false) },
		"roll out":   m.rollOut, "stale instances": m.staleInstances, "move": m.move,
		"replace load balancer": m.replaceBalancer, "attachment": m.attachment,
	}
	for name, edit := range map[string]func(*rapid.T){
		"create Service": m.createService, "edit Service": m.editService, "switch pool": m.switchPool,
		"switch policy": m.switchPolicy, "replace Service": m.replaceService, "delete Service": m.deleteService,
		"misspell": m.misspell, "adopt": m.adopt, "steal": m.steal, "edit by hand": m.editByHand,
		"join Node": m.joinNode, "edit Node": m.editNode, "lose Node": m.loseNode,
		"start pod": m.startPod, "kill pod": m.killPod, "switch targets": m.switchTargets, "forge slice": m.forgeSlice,
		"edit port": m.editPort, "edit target port": m.editTargetPort, "edit selector": m.editSelector,
		"blue and green": m.blueAndGreen, "trouble slices": m.troubleSlices, "reuse address": m.reuseAddress,
	} {
		actions[name] = func(t *rapid.T) {
			edit(t)
			m.disturb(t, "none", "lost reply", "crash", "lost reply and crash", "short listing", "outage")
			m.active.syncEndpoints()
			m.must(m.active.safe())
		}
	}
	return actions
}

// disturb aims faults at the work that an edit has just set off. The pause decides how
// far the controller gets before it crashes, or meets the next action.
func (m *model) disturb(t *rapid.T, faults ...string) {
	fault := oneOf(t, "fault", faults...)
	skip := rapid.IntRange(0, 8).Draw(t, "calls that pass first")
	switch fault {
	case "lost reply", "lost reply and crash":
		m.inject(cloudtest.Fault{Effect: cloudtest.LoseReply, Skip: skip})
	case "short listing":
		if !m.shortened {
			m.shortened = true
			effect := oneOf(t, "effect", cloudtest.EmptyReply, cloudtest.ShiftPages)
			m.inject(cloudtest.Fault{Effect: effect, Reads: true, Skip: skip})
		}
	case "outage":
		m.active.catchUp()
		m.heal()
		m.inject(cloudtest.StopAfter(skip))
		m.active.resume()
		time.Sleep(statusTime)
		m.must(m.active.statusIsTrue())
		m.heal()
	}
	step := oneOf(t, "scale", 150*time.Millisecond, time.Second, 10*time.Second)
	m.active.wait(step * time.Duration(rapid.IntRange(0, 15).Draw(t, "pause")))
	if fault == "crash" || fault == "lost reply and crash" {
		mayStart(m.active)
	}
}

func (m *model) inject(fault cloudtest.Fault) {
	m.note("fault %+v", fault)
	m.testCloud.Inject(fault)
}

// rest ends all faults, and requires that the cluster converges and falls quiet.
func (m *model) rest(restart bool) {
	m.heal()
	m.active.resume()
	m.active.settle()
	m.active.quiet(restart)
	m.shortened = false
}

// switchCluster leaves the active cluster at rest, or dead in the middle of its work.
func (m *model) switchCluster(t *rapid.T) {
	if rapid.Bool().Draw(t, "leave it dead") {
		m.active.catchUp()
		m.active.kill()
	} else {
		m.rest(false)
	}
	m.turnTo(m.other())
}

func (m *model) restart(t *rapid.T) {
	c := m.active
	_, err := c.kube.ConfigMaps(metav1.NamespaceSystem).Get(context.Background(), "mooring", metav1.GetOptions{})
	m.must(err)
	if rapid.Bool().Draw(t, "first with another account's credentials") &&
		c.tryStart(m.testCloud.OtherAccount()) == nil {
		m.must(errors.New("the controller started in another account"))
	}
	mayStart(c)
}

func (m *model) fault(t *rapid.T) {
	switch what := oneOf(t, "trouble", "write", "write", "read", "credentials", "deletion", "quota", "none"); what {
	case "write", "read":
		m.inject(cloudtest.Fault{
			Reads:   what == "read",
			Effect:  oneOf(t, "effect", cloudtest.LoseReply, cloudtest.Fail, cloudtest.Hang),
			Kind:    oneOf(t, "kind", cloud.Unknown, cloud.Throttled, cloud.Denied),
			Skip:    rapid.IntRange(0, 8).Draw(t, "skip"),
			Forever: rapid.Bool().Draw(t, "forever"),
		})
	default:
		m.note("trouble: %s", what)
		map[string]func(){
			"credentials": m.testCloud.ExpireCredentials, "deletion": m.testCloud.BlockDeletion,
			"quota": m.testCloud.FillQuota, "none": m.testCloud.Heal,
		}[what]()
	}
}

// Both clusters use the same few names.
var serviceNames = []string{"web", "api", "db"}

// freeName draws a name that no Service has.
func (c *cluster) freeName(t *rapid.T, namespace string) string {
	return oneOf(t, "free name", slices.DeleteFunc(slices.Clone(serviceNames), func(name string) bool {
		_, err := c.kube.Services(namespace).Get(context.Background(), name, metav1.GetOptions{})
		return err == nil
	})...)
}

func drawPorts(t *rapid.T) []int32 {
	return oneOf(t, "ports", []int32{80}, []int32{80, 443}, []int32{443, 8080})
}

func (m *model) service(t *rapid.T, fits func(*service) bool) *service {
	return oneOf(t, "Service", lo.Filter(m.active.services, func(s *service, _ int) bool {
		// An attached Service would refuse most edits. It has an action of its own.
		return s.edge == nil && fits(s)
	})...)
}

func (m *model) createService(t *rapid.T) {
	s := m.active.newService(m.active.freeName(t, metav1.NamespaceDefault), drawPorts(t)...)
	switch oneOf(t, "kind of Service", "public", "internal", "own class", "misspelt", "other class", "pods") {
	case "pods":
		if m.testCloud.Profile().PodTargets {
			s.manifest.Annotations[targetsKey] = "pods"
		}
	case "internal":
		s.manifest.Annotations[networkKey] = string(cloud.Internal)
	case "own class":
		s.manifest.Spec.LoadBalancerClass = new(ownClass)
	case "misspelt":
		s.manifest.Annotations[networkKey], s.refused = "interal", true
	case "other class":
		s.manifest.Spec.LoadBalancerClass = new(otherClass)
	}
	m.active.create(s)
}

func (m *model) editService(t *rapid.T) {
	c := m.active
	switch oneOf(t, "field", "ports", "sources", "type") {
	case "ports":
		c.editPorts(m.service(t, func(*service) bool { return true }), drawPorts(t)...)
	case "sources":
		ranges := oneOf(t, "sources", nil, []string{"192.0.2.0/24"}, []string{"192.0.2.0/25", "203.0.113.0/24"})
		c.editSources(m.service(t, (*service).wantsBalancer), ranges...)
	case "type":
		// The others could not have a load balancer again.
		c.switchType(m.service(t, func(s *service) bool {
			return !s.refused && !s.replaced && s.manifest.Annotations[adoptKey] == ""
		}))
	}
}

func (m *model) editPort(t *rapid.T) {
	c, s := m.active, m.service(t, func(*service) bool { return true })
	switch oneOf(t, "field", "name", "number", "protocol", "node port") {
	case "name":
		c.renamePort(s)
	case "number":
		c.renumberPort(s, oneOf(t, "free number", slices.DeleteFunc(slices.Clone(appPorts), s.hasPort)...))
	case "protocol":
		if !m.testCloud.Profile().UDP {
			t.Skip("the load balancer cannot carry UDP")
		}
		c.switchProtocol(s)
	case "node port":
		c.changeNodePort(s)
	}
}

func (m *model) switchPool(t *rapid.T) {
	m.active.selectPool(m.service(t, (*service).wantsBalancer), oneOf(t, "pool", blue, green, ""))
}

func (m *model) switchPolicy(t *rapid.T) {
	m.active.switchPolicy(m.service(t, (*service).wantsBalancer))
}

func (m *model) replaceService(t *rapid.T) {
	m.active.replace(m.service(t, func(s *service) bool { return s.address != "" }))
}

// misspell breaks a live public Service's network, or mends it.
func (m *model) misspell(t *rapid.T) {
	s := m.service(t, func(s *service) bool { return s.address != "" && !s.internal() })
	s.refused = !s.refused
	m.active.editService(s, "network", func(manifest *corev1.Service) {
		if delete(manifest.Annotations, networkKey); s.refused {
			manifest.Annotations[networkKey] = "extrenal"
		}
	})
}

// deleteService spares a Service without its finalizer, whose end no controller need see.
func (m *model) deleteService(t *rapid.T) {
	s := m.service(t, func(s *service) bool { return !s.replaced })
	if s.manifest.Namespace == metav1.NamespaceDefault && rapid.Bool().Draw(t, "retain") {
		m.active.retain(s)
	} else {
		m.active.delete(s)
	}
}

func (m *model) adopt(t *rapid.T) {
	released := slices.DeleteFunc(m.balancers(), func(b cloudtest.LoadBalancer) bool {
		return len(b.Addresses) == 0 || m.active.kept[b.Addresses[0]] == ""
	})
	balancer := oneOf(t, "released load balancer", released...)
	m.active.adopt(m.active.freeName(t, metav1.NamespaceDefault), balancer)
}

// move releases a load balancer that serves, and has the other cluster adopt it.
func (m *model) move(t *rapid.T) {
	from, to := m.active, m.other()
	s := m.service(t, func(s *service) bool {
		return s.address != "" && !s.refused && s.settledOn != "" && from.canServe(s)
	})
	name := to.freeName(t, metav1.NamespaceDefault)
	// A Service that still asks to adopt its load balancer would take it back.
	from.editService(s, "adopt nothing", func(manifest *corev1.Service) { delete(manifest.Annotations, adoptKey) })
	m.rest(false)
	mv := from.release(s)
	if rapid.Bool().Draw(t, "the old controller stops") {
		from.kill()
	} else if rapid.Bool().Draw(t, "the old controller restarts") {
		from.start()
	}
	mv.handTo(to, name, rapid.Bool().Draw(t, "same node ports"))
	to.resume()
	if m.testCloud.Profile().PodTargets && rapid.Bool().Draw(t, "adopt for pods") {
		mv.adopter.manifest.Annotations[targetsKey] = "pods"
		to.startPod(metav1.NamespaceDefault, name, to.nodes[0], rapid.Bool().Draw(t, "gate"))
	} else {
		delete(mv.adopter.manifest.Annotations, targetsKey)
	}
	if rapid.Bool().Draw(t, "first with a difference") {
		mv.adoptAfter(oneOf(t, "difference", differences...))
	} else {
		mv.adopt()
	}
	m.disturb(t, "none", "lost reply", "crash", "lost reply and crash", "short listing", "outage")
	m.rest(false)
	mv.finish()
}

// steal asks, from another namespace, to adopt any load balancer of either cluster.
func (m *model) steal(t *rapid.T) {
	victim := oneOf(t, "victim", m.testCloud.LoadBalancers()...)
	s := m.active.newService(m.active.freeName(t, "tenant"), 22)
	s.manifest.Namespace, s.manifest.Annotations[adoptKey], s.refused = "tenant", string(victim.ID), true
	m.active.create(s)
}

func (m *model) editByHand(t *rapid.T) {
	if m.driftInterval == never {
		t.Skip("nothing would repair it")
	}
	c := m.active
	s := m.service(t, func(s *service) bool {
		return s.address != "" && !s.refused && s.manifest.Annotations[adoptKey] == ""
	})
	what := oneOf(t, "hand edit", "delete", "listener", "rules")
	// Without latency no time passes, so the controller cannot come between.
	timing := m.timing
	timing.Latency = 0
	synctest.Wait()
	m.testCloud.SetTiming(timing)
	defer m.testCloud.SetTiming(m.timing)

	balancer, found := cloudtest.LoadBalancerAt(m.testCloud, s.address)
	switch {
	case !found:
		m.must(fmt.Errorf("the load balancer of %s, at %s, is gone", s.name(), s.address))
	case what == "delete":
		c.deleteByHand(s, balancer)
	case what == "listener" && len(balancer.Listeners) > 1:
		c.traffic.damage(func() { m.testCloud.RemoveListener(balancer.ID, balancer.Listeners[0].Port) })
	case what == "rules" && m.testCloud.Profile().Rules:
		c.traffic.damage(func() { m.testCloud.RemoveRules(balancer.ID) })
	default:
		t.Skip("there is nothing of the sort to remove")
	}
	c.note("by hand, on %s: %s", s.name(), what)
}

func (c *cluster) deleteByHand(s *service, balancer cloudtest.LoadBalancer) {
	c.traffic.damage(func() { c.testCloud.DeleteBalancer(balancer.ID) })
	s.address = ""
}

func (m *model) joinNode(t *rapid.T) {
	c := m.active
	how, ready := oneOf(t, "identity", "ProviderID", "address", "foreign"), rapid.Bool().Draw(t, "ready")
	if how == "foreign" {
		name, instance := fmt.Sprint("foreign-", len(c.nodes)), m.other().nodes[0].instance
		c.register(&node{name: name, instance: instance, pool: blue, foreign: true, known: true}, ready)
		return
	}
	n := c.launch(oneOf(t, "pool", blue, green))
	n.known = how == "ProviderID"
	c.register(n, ready)
}

func drawNode(t *rapid.T, nodes []*node) *node {
	return oneOf(t, "Node", lo.Filter(nodes, func(n *node, _ int) bool { return n.alive() && !n.foreign })...)
}

func (m *model) editNode(t *rapid.T) {
	c, n := m.active, drawNode(t, m.active.nodes)
	switch oneOf(t, "change", "pool", "leaving", "silent") {
	case "pool":
		c.moveToPool(n, lo.Ternary(n.pool == blue, green, blue))
	case "leaving":
		c.setLeaving(n, lo.Ternary(n.leaving, "", oneOf(t, "taint", autoscalerTaint, karpenterTaint)))
	case "silent":
		c.stopReporting(n)
	}
}

// loseNode spares each cluster's first Node: Mooring checks the account by finding an
// instance that it knows.
func (m *model) loseNode(t *rapid.T) {
	c, n := m.active, drawNode(t, m.active.nodes[1:])
	switch what := oneOf(t, "loss", "power", "terminate", "delete"); {
	case what == "power":
		c.setState(n, lo.Ternary(n.running(), cloud.Stopped, cloud.Running))
	case what == "terminate" && n.known:
		// Without a ProviderID there would be no proof, and the Node would rightly stay.
		c.setState(n, cloud.Terminated)
	default:
		c.deleteNode(n)
	}
}
