package proof

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

// This file plays the owner of load balancers to which Services attach, and says what must become of them.

const (
	targetGroupsKey   = "mooring.dev/target-groups"
	attachedCondition = "LoadBalancerAttached"
)

// edge is a load balancer that someone else owns, with a group for each port of one Service.
type edge struct {
	cloudtest.LoadBalancer
	// cluster is the one to which its groups were granted.
	cluster *cluster
	groups  []cloud.ResourceID
	// annotation names the groups.
	annotation string
	pods       bool
	// withdrawn means that its grants are, so that it may keep its targets.
	withdrawn bool
}

func canAttach(testCloud cloudtest.TestCloud) bool {
	_, can := testCloud.(cloudtest.GroupOwner)
	return can && testCloud.Profile().TargetGroups
}

func (a *account) groupOwner() cloudtest.GroupOwner { return a.testCloud.(cloudtest.GroupOwner) }

func (a *account) isEdge(id cloud.ResourceID) bool {
	return slices.ContainsFunc(a.edges, func(e *edge) bool { return e.ID == id })
}

// asOwner makes a change that is not Mooring's. No time passes, so no controller comes between.
func (a *account) asOwner(change func(cloudtest.GroupOwner)) {
	a.must(a.edgesUnchanged())
	instant := a.timing
	instant.Latency = 0
	instant.ReadLag = 0
	a.testCloud.SetTiming(instant)
	change(a.groupOwner())
	a.testCloud.SetTiming(a.timing)
	a.edgeSettings = a.groupOwner().Settings()
}

// edgesUnchanged checks that only the targets have changed since the owner last acted.
func (a *account) edgesUnchanged() error {
	if len(a.edges) == 0 {
		return nil
	}
	if now := a.groupOwner().Settings(); now != a.edgeSettings {
		return fmt.Errorf("isolation: the owner's load balancers have changed\nbefore: %s\nafter:  %s",
			a.edgeSettings, now)
	}
	return nil
}

// newEdge makes a load balancer with a group for each of the Service's ports, and grants those to it.
func (c *cluster) newEdge(s *service, pods bool) *edge {
	name := fmt.Sprint("edge-", len(c.edges))
	grant := cloud.Grant(fmt.Sprint(c.id, "/", s.manifest.Namespace, "/", s.name()))
	e := &edge{cluster: c, pods: pods}
	var entries []string
	c.asOwner(func(owner cloudtest.GroupOwner) {
		e.LoadBalancer = owner.CreateBalancer(cloudtest.OwnedBalancer{Name: name})
		for _, port := range s.manifest.Spec.Ports {
			groupName := fmt.Sprint(name, "-", port.Port)
			group := owner.CreateGroup(cloudtest.OwnedGroup{Name: groupName, Grant: grant, ByAddress: pods})
			owner.Forward(e.ID, port.Port, group)
			e.groups = append(e.groups, group)
			entries = append(entries, fmt.Sprint(port.Port, "=", groupName))
		}
	})
	e.annotation = strings.Join(entries, ",")
	c.edges = append(c.edges, e)
	c.note("the owner makes %s at %s for %s (pods %t)", name, e.Addresses[0], s.name(), pods)
	time.Sleep(c.timing.ReadLag + c.timing.Settle)
	return e
}

// createAttached creates a Service that has no load balancer of its own.
func (c *cluster) createAttached(s *service, pods bool) {
	s.edge = c.newEdge(s, pods)
	s.manifest.Annotations[targetGroupsKey] = s.edge.annotation
	c.create(s)
}

// attach moves a Service to a new edge, from its own load balancer or from another edge. It keeps its kind of target.
func (c *cluster) attach(s *service) {
	s.edge = c.newEdge(s, s.targetsPods())
	s.address = ""
	c.editService(s, "attach", func(manifest *corev1.Service) {
		manifest.Annotations[targetGroupsKey] = s.edge.annotation
		manifest.Annotations[replaceKey] = "1m"
	})
}

// detach gives an attached Service a load balancer of its own.
func (c *cluster) detach(s *service) {
	c.editService(s, "detach", func(manifest *corev1.Service) {
		if s.edge.pods {
			manifest.Annotations[targetsKey] = "pods"
		}
		delete(manifest.Annotations, targetGroupsKey)
		delete(manifest.Annotations, replaceKey)
		s.edge = nil
	})
}

// withdrawAndDelete ends the grants, and then the Service.
func (c *cluster) withdrawAndDelete(s *service) {
	c.note("the owner withdraws the grants of %s", s.name())
	c.asOwner(func(owner cloudtest.GroupOwner) {
		for _, group := range s.edge.groups {
			owner.SetGrant(group, "")
		}
	})
	s.edge.withdrawn = true
	c.delete(s)
}

// attachedConverged is serviceConverged for a Service that names target groups.
func (c *cluster) attachedConverged(s *service, object *corev1.Service) error {
	balancer, _ := cloudtest.LoadBalancerAt(c.testCloud, s.edge.Addresses[0])
	if err := c.targetsConverged(s, balancer); err != nil {
		return err
	}
	conditions := object.Status.Conditions
	switch {
	case !meta.IsStatusConditionTrue(conditions, attachedCondition) || len(object.Finalizers) == 0:
		return fmt.Errorf("it is not attached: finalizers %v, conditions %+v", object.Finalizers, conditions)
	case published(object) != s.edge.Addresses[0]:
		return fmt.Errorf("it has address %q, not %s; conditions: %+v",
			published(object), s.edge.Addresses[0], conditions)
	case strings.Contains(meta.FindStatusCondition(conditions, attachedCondition).Message, "leaving"):
		return fmt.Errorf("it is still leaving a group: %+v", conditions)
	case !c.canServe(s):
		return nil
	case !isReady(object):
		return fmt.Errorf("it has targets to use, but its conditions are %+v", conditions)
	}
	wanted, _ := c.targetSets(s, s.edge.pods)
	for _, listener := range balancer.Listeners {
		if !sets.New(listener.Reachable...).IsSuperset(wanted) {
			return fmt.Errorf("port %d reaches only %v of %v", listener.Port, listener.Reachable, listener.Targets)
		}
	}
	return nil
}

// edgesLeft checks that the cluster has nothing in a group that none of these Services names.
func (c *cluster) edgesLeft(services []*service) error {
	for _, e := range c.edges {
		named := slices.ContainsFunc(services, func(s *service) bool { return s.edge == e })
		if named || e.withdrawn || e.cluster != c {
			continue
		}
		for _, group := range e.groups {
			if left := c.groupOwner().Registered(group); len(left) > 0 {
				return fmt.Errorf("leak: no Service names target group %s, which still has %v", group, left)
			}
		}
	}
	for _, s := range services {
		if s.edge == nil && meta.FindStatusCondition(c.object(s).Status.Conditions, attachedCondition) != nil {
			return errors.New("the Service " + s.name() + " names no group, and still has " + attachedCondition)
		}
	}
	return nil
}

func attachedWeb(pods bool) func(*cluster) {
	return func(c *cluster) { c.createAttached(c.newService("web", 80, 443), pods) }
}

// attachOperations are for the crash sweep.
var attachOperations = []operation{
	{name: "attach", applies: canAttach, given: steps{started, withPod}, begin: attachedWeb(true)},
	{name: "attach a Service that has a load balancer", applies: canAttach, given: steps{served},
		begin: onWeb((*cluster).attach)},
	{name: "attach to other groups", applies: canAttach, given: steps{withPod, attachedWeb(true), started},
		begin: onWeb((*cluster).attach)},
	{name: "detach", applies: canAttach, given: steps{attachedWeb(false), started}, begin: onWeb((*cluster).detach)},
	{name: "delete an attached Service", applies: canAttach, given: steps{withPod, attachedWeb(true), started},
		begin: (*cluster).deleteAll},
	{name: "cleanup of an attached Service", applies: canAttach, isCleanup: true,
		given: steps{attachedWeb(false), started}, begin: beginCleanup},
}

// attachment creates an attached Service, edits one, or moves a Service to or from groups.
func (m *model) attachment(t *rapid.T) {
	if !canAttach(m.testCloud) {
		t.Skip("the cloud has no target groups")
	}
	c := m.active
	attached := slices.DeleteFunc(slices.Clone(c.services), func(s *service) bool { return s.edge == nil })
	what := oneOf(t, "attachment", "create", "attach", "move", "detach", "pool", "delete", "withdraw")
	if len(attached) == 0 && what != "attach" {
		what = "create"
	}
	switch what {
	case "create":
		s := c.newService(c.freeName(t, "default"), drawPorts(t)...)
		pods := rapid.Bool().Draw(t, "pods")
		if pods {
			c.startPod("default", s.name(), c.nodes[0], false)
		}
		c.createAttached(s, pods)
	case "attach":
		m.moveAndRest(t, m.service(t, c.mayAttach), c.attach)
	case "move":
		m.moveAndRest(t, oneOf(t, "Service", attached...), c.attach)
	case "detach":
		m.moveAndRest(t, oneOf(t, "Service", attached...), c.detach)
	case "pool":
		c.selectPool(oneOf(t, "Service", attached...), oneOf(t, "pool", blue, green, ""))
	case "delete":
		c.delete(oneOf(t, "Service", attached...))
	case "withdraw":
		c.withdrawAndDelete(oneOf(t, "Service", attached...))
	}
}

// mayAttach reports whether the Service is settled on a load balancer that Mooring made, and asks for
// nothing that an edge would refuse.
func (c *cluster) mayAttach(s *service) bool {
	plain := len(s.sourceRanges()) == 0 && !s.internal() && !s.hasUDP() && s.manifest.Annotations[adoptKey] == ""
	return plain && s.wantsBalancer() && s.address != "" && s.settledOn != "" && !s.refused && !s.replaced && !c.tookOver
}

// moveAndRest lets a move end, through a fault. A move rightly waits for as long as the Service has no
// target, so the next action could hold it up for good.
func (m *model) moveAndRest(t *rapid.T, s *service, move func(*service)) {
	m.active.catchUp()
	if !m.active.canServe(s) {
		t.Skip("the Service has no target")
	}
	move(s)
	m.disturb(t, "none", "lost reply", "crash", "lost reply and crash", "short listing", "outage")
	m.rest(false)
}

// edgeBalancers returns the edges whose groups were granted to the cluster, as they are now.
func (c *cluster) edgeBalancers() []cloudtest.LoadBalancer {
	if len(c.edges) == 0 {
		return nil
	}
	return slices.DeleteFunc(c.testCloud.LoadBalancers(), func(balancer cloudtest.LoadBalancer) bool {
		return !slices.ContainsFunc(c.edges, func(e *edge) bool { return e.ID == balancer.ID && e.cluster == c })
	})
}
