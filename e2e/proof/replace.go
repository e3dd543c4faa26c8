package proof

import (
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"pgregory.net/rapid"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const (
	replaceKey         = "mooring.dev/replace"
	replacingCondition = "LoadBalancerReplacing"
	// overlap is short enough for a fault to reach every write of a replacement.
	overlap = time.Minute
)

// formerAddress is the one that a Service had when it asked for another load balancer.
type formerAddress struct {
	address string
	// lastFirst is when it was last seen first in the Service's status.
	lastFirst atomic.Pointer[time.Time]
}

// formerPath is that of a client who keeps the former address for as long as the overlap allows.
type formerPath struct {
	balancerPath
	former *formerAddress
}

func (p formerPath) String() string { return p.balancerPath.String() + " at " + p.former.address }

func (p formerPath) at(v *view) *view {
	at := *v
	at.address = func(serviceRef) string { return p.former.address }
	return &at
}

func (p formerPath) evidence(v *view) string { return p.balancerPath.evidence(p.at(v)) }

func (p formerPath) trace(v *view) grade {
	if v.address(p.service) == p.former.address {
		p.former.lastFirst.Store(new(time.Now()))
	}
	if time.Since(*p.former.lastFirst.Load()) >= overlap {
		return working
	}
	return p.balancerPath.trace(p.at(v))
}

func (s *service) formerPaths() []path {
	if s.former == nil {
		return nil
	}
	var paths []path
	for _, p := range s.clientPaths() {
		paths = append(paths, formerPath{p.(balancerPath), s.former})
	}
	return paths
}

// beginReplacement makes an edit that needs a new load balancer, and allows that.
func (c *cluster) beginReplacement(s *service, what string, edit func(*corev1.Service)) {
	s.former = &formerAddress{address: s.address}
	s.former.lastFirst.Store(new(time.Now()))
	s.address = ""
	c.traffic.promise(s.formerPaths()...)
	c.editService(s, what, func(manifest *corev1.Service) {
		manifest.Annotations[replaceKey] = overlap.String()
		edit(manifest)
	})
}

func switchNetwork(manifest *corev1.Service) {
	if manifest.Annotations[networkKey] == string(cloud.Internal) {
		delete(manifest.Annotations, networkKey)
	} else {
		manifest.Annotations[networkKey] = string(cloud.Internal)
	}
}

func (c *cluster) replaceBalancer(s *service) {
	c.beginReplacement(s, "another network", switchNetwork)
}

// replaceKind asks for the cloud's other kind of load balancer.
func (c *cluster) replaceKind(s *service) {
	other, _ := c.testCloud.(cloudtest.TwoKinds).Kinds()
	c.beginReplacement(s, "another kind", func(manifest *corev1.Service) { maps.Copy(manifest.Annotations, other) })
	s.mustMove = true
}

// hasLikeKinds is false where one kind passes packets through, since paths are traced by the Profile.
func hasLikeKinds(testCloud cloudtest.TestCloud) bool {
	_, has := testCloud.(cloudtest.TwoKinds)
	return has && hasOlderController(testCloud) && testCloud.Profile().Rules
}

func (c *cluster) replaceAndRetain(s *service) {
	c.mayKeep++
	c.beginReplacement(s, "another network, and retain", func(manifest *corev1.Service) {
		switchNetwork(manifest)
		manifest.Annotations[retainKey] = "true"
	})
}

// undoReplacement also removes the annotation, as a revert of the manifest does.
func (c *cluster) undoReplacement(s *service) {
	c.editService(s, "undo", func(manifest *corev1.Service) {
		switchNetwork(manifest)
		delete(manifest.Annotations, replaceKey)
	})
}

// overlapping brings a served Service to the start of the overlap.
func overlapping(c *cluster) {
	s := c.services[0]
	c.replaceBalancer(s)
	for waited := time.Duration(0); waited < patience; waited += time.Second {
		time.Sleep(time.Second)
		condition := meta.FindStatusCondition(c.object(s).Status.Conditions, replacingCondition)
		if condition != nil && condition.Reason == "Overlapping" {
			time.Sleep(overlap / 4)
			return
		}
	}
	c.must(errors.New("the overlap never began"))
}

// undoOverlap requires that the Service gets its former address back.
func undoOverlap(c *cluster) {
	s := c.services[0]
	c.undoReplacement(s)
	s.address = s.former.address
}

// replacementEnded is part of the check that a Service has converged.
func replacementEnded(s *service, object *corev1.Service) error {
	if condition := meta.FindStatusCondition(object.Status.Conditions, replacingCondition); condition != nil {
		return fmt.Errorf("its replacement has not ended: %+v", *condition)
	}
	if s.mustMove && published(object) == s.former.address {
		return errors.New("it still has its former address")
	}
	return nil
}

// replaceBalancer replaces a load balancer that serves, with further edits and faults on the way.
func (m *model) replaceBalancer(t *rapid.T) {
	c := m.active
	s := m.service(t, func(s *service) bool {
		// A new load balancer gets the address only once its targets are healthy.
		canBeHealthy := c.canServe(s) && !s.hasUDP()
		return s.address != "" && !s.refused && s.manifest.Annotations[adoptKey] == "" && canBeHealthy
	})
	m.rest(false)
	c.replaceBalancer(s)
	for range rapid.IntRange(1, 3).Draw(t, "edits in the replacement") {
		m.disturb(t, "none", "lost reply", "crash", "lost reply and crash", "short listing", "outage")
		switch oneOf(t, "edit", "none", "undo or redo", "undo or redo", "sources", "node port", "policy", "delete") {
		case "undo or redo":
			// The old one may be gone by now, and then this is the next replacement.
			c.editService(s, "network", switchNetwork)
		case "sources":
			c.editSources(s, "192.0.2.0/24")
		case "node port":
			c.changeNodePort(s)
		case "policy":
			c.switchPolicy(s)
		case "delete":
			c.delete(s)
			return
		}
		c.syncEndpoints()
		m.must(c.safe())
	}
	m.rest(false)
	s.former = nil
	c.editService(s, "replace no more", func(manifest *corev1.Service) { delete(manifest.Annotations, replaceKey) })
}
