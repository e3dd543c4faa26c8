package proof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudapi "k8s.io/cloud-provider/api"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

// This file says what should be, from the objects and the model alone. It shares no
// logic with the code under test.

const appliedCondition = "LoadBalancerSettingsApplied"

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}

// safe checks what must hold at every moment.
func (c *cluster) safe() error {
	return errors.Join(c.isolated(), c.edgesUnchanged(), c.liveNodesRemain(), c.targetsAreOwn(), c.traffic.check())
}

func (c *cluster) liveNodesRemain() error {
	for _, n := range c.nodes {
		if _, err := c.kube.Nodes().Get(context.Background(), n.name, metav1.GetOptions{}); err != nil && n.alive() {
			return fmt.Errorf("live Node %s was deleted: %w", n.name, err)
		}
	}
	return nil
}

func (c *cluster) targetsAreOwn() error {
	own := instanceIDs(lo.Reject(c.nodes, func(n *node, _ int) bool { return n.foreign }))
	own = own.Union(c.podsEver).Union(c.oldTargets)
	for _, balancer := range slices.Concat(c.balancers(), c.edgeBalancers()) {
		if !own.HasAll(balancer.Targets()...) {
			return fmt.Errorf("isolation: load balancer %s targets %v, but cluster %s has only %v",
				balancer.ID, balancer.Targets(), c.id, sets.List(own))
		}
	}
	return nil
}

func instanceIDs(nodes []*node) sets.Set[string] {
	return sets.New(lo.Map(nodes, func(n *node, _ int) string { return string(n.instance.ID) })...)
}

// statusIsTrue checks that no Service is called ready without a path for each port.
func (c *cluster) statusIsTrue() error {
	for _, s := range c.services {
		if err := c.traffic.checkReady(c.object(s)); err != nil {
			return err
		}
	}
	return nil
}

// converged says how things still differ from the model. If they do not, the functions
// that it returns record what has become certain.
func (c *cluster) converged() ([]func(), error) {
	facts := []func(){func() { c.mayKeep = 0 }}
	for _, n := range c.nodes {
		if err := c.nodeConverged(n); err != nil {
			return nil, err
		}
		facts = append(facts, func() { n.known = true })
	}
	all, err := c.kube.Services("").List(context.Background(), metav1.ListOptions{})
	c.must(err)
	for _, object := range all.Items {
		if object.DeletionTimestamp != nil {
			return nil, fmt.Errorf("the deleted Service %s keeps its finalizer", object.Name)
		}
	}

	rest := c.balancers()
	for _, s := range c.services {
		object := c.object(s)
		if s.edge != nil {
			if err := c.attachedConverged(s, object); err != nil {
				return nil, fmt.Errorf("the Service %s: %w", s.name(), err)
			}
			continue
		}
		address := published(object)
		var balancer *cloudtest.LoadBalancer
		if at := indexByAddress(rest, address); at >= 0 {
			balancer = new(rest[at])
			rest = slices.Delete(rest, at, at+1)
			facts = append(facts, func() {
				s.address = address
				s.adopting = ""
				s.settledOn = settledKind(s, *balancer)
			})
		}
		if err := cmp.Or(replacementEnded(s, object), c.serviceConverged(s, object, balancer)); err != nil {
			return nil, fmt.Errorf("the Service %s: %w", s.name(), err)
		}
		facts = append(facts, func() { s.replaced = false })
	}
	if err := cmp.Or(c.onlyRetained(rest), c.edgesLeft(c.services)); err != nil {
		return nil, err
	}
	for _, balancer := range rest {
		if len(balancer.Addresses) == 0 {
			return nil, fmt.Errorf("retained load balancer %s has no address", balancer.ID)
		}
		facts = append(facts, func() { c.kept[balancer.Addresses[0]] = balancer.ID })
	}
	if len(c.services)+len(rest) == 0 {
		err = c.leakFree(c.clusterWideKinds()...)
	}
	return facts, cmp.Or(err,
		c.statusIsTrue(), c.podsConverged(), c.routesConverged(), c.firewallConverged(), c.handedOver())
}

// settledKind returns the kind of target that the Service asks for, if every listener has it.
func settledKind(s *service, balancer cloudtest.LoadBalancer) cloud.TargetKind {
	switch {
	case slices.ContainsFunc(balancer.Listeners, func(l cloudtest.Listener) bool { return l.ToPods != s.targetsPods() }):
		return ""
	case s.targetsPods():
		return cloud.PodTargets
	}
	return cloud.InstanceTargets
}

// clusterWideKinds are the kinds of things that may stay until the cluster is cleaned up.
func (c *cluster) clusterWideKinds() []cloud.Kind {
	if c.podCIDR.IsValid() || c.testCloud.Profile().Firewall {
		return []cloud.Kind{cloud.KindRoute, cloud.KindFirewall, cloud.KindTag}
	}
	return nil
}

func indexByAddress(balancers []cloudtest.LoadBalancer, address string) int {
	return slices.IndexFunc(balancers, func(b cloudtest.LoadBalancer) bool {
		return slices.Contains(b.Addresses, address)
	})
}

func published(object *corev1.Service) string {
	if ingress := object.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return cmp.Or(ingress[0].IP, ingress[0].Hostname)
	}
	return ""
}

func (c *cluster) nodeConverged(n *node) error {
	object, err := c.kube.Nodes().Get(context.Background(), n.name, metav1.GetOptions{})
	switch {
	case !n.alive() && apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case !n.alive():
		return fmt.Errorf("the Node %s outlives its instance", n.name)
	}
	waiting := slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == cloudapi.TaintExternalCloudProvider
	})
	switch {
	case n.foreign && (!waiting || !c.api.hasWarned(object.UID)):
		return fmt.Errorf("foreign Node %s was initialised, or not told why not", n.name)
	case !n.foreign && (waiting || object.Spec.ProviderID != n.instance.ProviderID):
		return fmt.Errorf("the Node %s is not initialised as %s", n.name, n.instance.ProviderID)
	}
	return nil
}

// onlyRetained checks the load balancers that no Service has: each must have been retained.
func (c *cluster) onlyRetained(rest []cloudtest.LoadBalancer) error {
	for address := range c.kept {
		if indexByAddress(rest, address) < 0 {
			return fmt.Errorf("the retained load balancer at %s is gone", address)
		}
	}
	if most := len(c.kept) + c.mayKeep; len(rest) > most {
		return fmt.Errorf("leak or duplicate: at most %d load balancers were retained, but no Service has these: %+v",
			most, rest)
	}
	for _, balancer := range rest {
		if targets := balancer.Targets(); !c.oldTargets.HasAll(targets...) {
			return fmt.Errorf("retained load balancer %s still targets %v", balancer.ID, targets)
		}
	}
	return nil
}

// serviceConverged takes the load balancer that has the Service's address, or nil.
func (c *cluster) serviceConverged(s *service, object *corev1.Service, balancer *cloudtest.LoadBalancer) error {
	address, promised, conditions := published(object), cmp.Or(s.address, s.adopting), object.Status.Conditions
	switch {
	case !s.wantsBalancer():
		if address != "" || len(object.Finalizers)+len(conditions) > 0 {
			return fmt.Errorf("it asks Mooring for nothing, but has address %q, finalizers %v and conditions %+v",
				address, object.Finalizers, conditions)
		}
		return nil
	case s.refused && (!c.api.hasWarned(object.UID) || !meta.IsStatusConditionFalse(conditions, appliedCondition)):
		return errors.New("it is not told why it is refused")
	case s.refused && promised == "":
		if address != "" {
			return fmt.Errorf("it must have no load balancer, but has address %s", address)
		}
		return nil
	case address == "" && promised == "" && !c.canServe(s):
		// A provider may make the load balancer only once it has a target.
		if ready := meta.FindStatusCondition(conditions, readyCondition); ready == nil ||
			ready.Reason != string(cloud.NoTargets) {
			return fmt.Errorf("it is not told why it has no address; conditions: %+v", conditions)
		}
		return nil
	case balancer == nil:
		return fmt.Errorf("none of the cluster's load balancers has its address %q; conditions: %+v", address,
			conditions)
	case promised != "" && address != promised:
		return fmt.Errorf("its address went from %s to %s", promised, address)
	case len(object.Finalizers) == 0:
		return errors.New("it has a load balancer but no finalizer")
	case balancer.Internal != s.internal() && !s.refused:
		return fmt.Errorf("load balancer %s has the wrong exposure", balancer.ID)
	}
	if err := c.targetsConverged(s, *balancer); err != nil || s.refused {
		// Of a refused Service, only the targets must follow.
		return err
	}
	if settledKind(s, *balancer) == "" {
		if c.canServe(s) {
			return fmt.Errorf("it has the wrong kind of targets: %+v", balancer.Listeners)
		}
		// The switch waits for a target that works.
		return nil
	}
	return c.settingsConverged(s, object, *balancer)
}

// selectedTargets are the running Nodes that the Service's selector matches.
func (c *cluster) selectedTargets(s *service) []*node {
	return lo.Filter(c.nodes, func(n *node, _ int) bool { return n.running() && s.selects(n) })
}

// wantedTargets are the Nodes that must be targets of the Service.
func (c *cluster) wantedTargets(s *service) []*node {
	return lo.Reject(c.selectedTargets(s), func(n *node, _ int) bool { return n.leaving })
}

// canServe reports whether the Service has something to send traffic to. A leaving Node
// serves when there is no other.
func (c *cluster) canServe(s *service) bool {
	return lo.Ternary(s.targetsPods(), len(c.wantedPods(s)), len(c.selectedTargets(s))) > 0
}

// targetSets returns what a listener must target, and what it may.
func (c *cluster) targetSets(s *service, toPods bool) (wanted, allowed sets.Set[string]) {
	if toPods {
		// A pod that has ended or is not selected must go in the end, even if it is the last.
		wanted = sets.New(podAddresses(c.wantedPods(s))...)
		return wanted, wanted
	}
	wanted = instanceIDs(c.wantedTargets(s))
	// These may stay where they are, and need not be added elsewhere.
	return wanted, wanted.Union(instanceIDs(lo.Filter(c.nodes, func(n *node, _ int) bool {
		last := wanted.Len() == 0 // the last targets stay until others can take their place
		return last || s.selects(n) && (n.instance.State == cloud.Stopped || s.local())
	})))
}

func (c *cluster) targetsConverged(s *service, balancer cloudtest.LoadBalancer) error {
	for _, listener := range balancer.Listeners {
		wanted, allowed := c.targetSets(s, listener.ToPods)
		if s.refused && listener.ToPods && !s.hasPortFor(listener) {
			// No EndpointSlice has that port any more.
			wanted = nil
			if !s.hasPort(listener.Port) {
				allowed = nil
			}
		}
		if listener.ToPods && wanted.Len() == 0 && s.manifest.Annotations[adoptKey] != "" {
			// After a restart, only a failed check would tell these from the last owner's targets.
			allowed = allowed.Union(sets.New(c.podsOfDeletedNodes...))
		}
		if found := sets.New(listener.Targets...); !found.IsSuperset(wanted) || !allowed.IsSuperset(found) {
			return fmt.Errorf("port %d targets %v, but must target %v and may target %v",
				listener.Port, listener.Targets, sets.List(wanted), sets.List(allowed))
		}
		if len(listener.Starting) > 0 {
			return fmt.Errorf("on port %d, %v have not passed their health checks", listener.Port, listener.Starting)
		}
	}
	return nil
}

func (c *cluster) settingsConverged(s *service, object *corev1.Service, balancer cloudtest.LoadBalancer) error {
	wanted, _ := c.targetSets(s, s.targetsPods())
	conditions := object.Status.Conditions
	mayWarn := wanted.Len() == 0 || s.forged != nil || s.targetsPods() && s.manifest.Annotations[targetNodesKey] != ""
	if s.targetsPods() && s.hasUDP() {
		// A cloud checks health over TCP, and may have to ask which port of the pods answers that.
		mayWarn = true
	}
	if c.canServe(s) && !isReady(object) || !mayWarn && !meta.IsStatusConditionTrue(conditions, appliedCondition) {
		return fmt.Errorf("it has targets to use, but its conditions are %+v", conditions)
	}
	if !c.canServe(s) && !c.api.hasWarned(object.UID) && len(balancer.Targets()) == 0 {
		return errors.New("it is not told that it has no targets")
	}
	for i, listener := range balancer.Listeners {
		if port := s.manifest.Spec.HealthCheckNodePort; port != 0 && !listener.ToPods && listener.HealthPort != port {
			return fmt.Errorf("port %d is checked on %d, not %d", listener.Port, listener.HealthPort, port)
		}
		if !sets.New(listener.Reachable...).IsSuperset(wanted) {
			return fmt.Errorf("port %d reaches only %v of %v", listener.Port, listener.Reachable, listener.Targets)
		}
		// The targets that are only allowed have been checked, and Serves knows of none.
		balancer.Listeners[i].Targets = sets.List(wanted)
		if wanted.Len() == 0 {
			balancer.Listeners[i].Pods = nil
		}
	}
	balancer.Blocked = false
	if wanted.Len() == 0 {
		// Where the Nodes' rules hold the source ranges, there may be none to read.
		balancer.Sources = lo.Ternary(len(s.sourceRanges()) > 0, s.sourceRanges(), everyone)
	}
	return cloudtest.Serves(c.testCloud.Profile(), balancer, c.specOf(s, c.wantedTargets(s)))
}

// routesConverged requires a route in each table for each running Node, and none for
// what is gone or foreign.
func (c *cluster) routesConverged() error {
	if !c.podCIDR.IsValid() {
		return nil
	}
	v := c.traffic.view()
	for _, n := range c.nodes {
		if p := (routePath{n.podCIDR, n.instance.ID}); n.running() && p.trace(v) != working {
			return fmt.Errorf("%s is not in every table: %+v", p, v.routes())
		}
	}
	for _, route := range v.routes() {
		needs := func(n *node) bool { return n.alive() && !n.foreign && n.podCIDR == route.Destination }
		if c.podCIDR.Overlaps(route.Destination) && !slices.ContainsFunc(c.nodes, needs) {
			return fmt.Errorf("leak: no Node needs the route %+v", route)
		}
	}
	return nil
}

// firewallConverged requires that node ports are open, and nothing that no Service uses.
func (c *cluster) firewallConverged() error {
	n, found := lo.Find(c.nodes, (*node).running)
	if !c.testCloud.Profile().Firewall || !found {
		return nil
	}
	firewalls := lo.Filter(c.testCloud.Items(), func(item cloudtest.Item, _ int) bool {
		_, theirs := c.protected[item.ID]
		return item.Kind == cloud.KindFirewall && !theirs
	})
	if len(firewalls) != 1 {
		return fmt.Errorf("the cluster has %d node firewalls, not one: %+v", len(firewalls), firewalls)
	}
	needed, allowed := sets.New[int32](), sets.New[int32]()
	for _, s := range c.services {
		for _, port := range s.manifest.Spec.Ports {
			if port.Protocol != corev1.ProtocolTCP {
				continue
			}
			if s.manifest.Spec.Type == corev1.ServiceTypeNodePort {
				needed.Insert(port.NodePort)
			} else if c.tookOver && !s.wantsBalancer() {
				// The older controller ignored the class, so the Service may depend on an open port.
				allowed.Insert(port.Port)
			}
		}
		// The load balancer counts, not the Service: a refused one keeps its old ports.
		if balancer, found := cloudtest.LoadBalancerAt(c.testCloud, published(c.object(s))); found {
			allowed.Insert(balancer.Ports()...)
		}
	}
	open := sets.New(c.testCloud.OpenPorts(n.instance.ID)...)
	if !open.IsSuperset(needed) || !allowed.Union(needed).IsSuperset(open) {
		return fmt.Errorf("the node firewall opens %v to everyone, but must open %v and may also open %v",
			sets.List(open), sets.List(needed), sets.List(allowed))
	}
	return nil
}
