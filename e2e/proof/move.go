package proof

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/cloud/reconcile"
)

// move takes a load balancer that serves from one cluster to another: `mooring release`,
// and then a Service that adopts it. The old cluster's Nodes and pods run throughout.
type move struct {
	from, to *cluster
	// old is the Service that had the load balancer, and adopter the one that asks for it.
	old, adopter *service
	oldRef       serviceRef
	// before is the load balancer at its release.
	before cloudtest.LoadBalancer
	// parts are the items that change hands with it.
	parts []cloud.ResourceID
	// paths must work from the release until the adopter has settled.
	paths []path
}

// releaseByHand does what `mooring release` does, or with detach what mooring.dev/retain does.
func (c *cluster) releaseByHand(id cloud.ResourceID, detach bool) {
	c.note("release %s", id)
	ctx := context.Background()
	backend := cloudtest.Open(c.t, c.testCloud, c.id)
	listing, err := backend.ListResources(ctx, cloud.Scope{Cluster: c.id})
	c.must(err)
	resource := listing.Resources[slices.IndexFunc(listing.Resources, func(r cloud.Resource) bool { return r.ID == id })]
	plan, err := reconcile.Release(ctx, backend, cloud.OwnerChange{
		Cluster: cloud.Cluster{ID: c.id, UID: resource.ClusterUID}, LoadBalancer: resource,
		Service: cloud.Service{Namespace: "default"}, Detach: detach,
	})
	c.must(err)
	_, err = plan.Apply(ctx)
	c.must(err)
}

// release begins a move. The cluster must be the active one, and at rest.
func (c *cluster) release(s *service) *move {
	balancer, _ := cloudtest.LoadBalancerAt(c.testCloud, s.address)
	before := c.testCloud.Items()
	c.releaseByHand(balancer.ID, false)
	parts := append(retagged(before, c.testCloud.Items()), balancer.ID)
	parts = append(parts, c.rangeRulesOf(balancer, before)...)
	return &move{from: c, old: s, oldRef: s.ref(), before: balancer, parts: parts}
}

// rangeRulesOf returns the node rules of an NLB without security groups. They bear its name, but for those for
// path MTU discovery, which go with the last of the others.
func (c *cluster) rangeRulesOf(balancer cloudtest.LoadBalancer, items []cloudtest.Item) []cloud.ResourceID {
	var named, mtu []cloud.ResourceID
	for _, item := range items {
		_, isProtected := c.protected[item.ID]
		switch {
		case item.Kind != cloud.KindRule || isProtected:
		case strings.Contains(item.Detail, "="+balancer.Name):
			named = append(named, item.ID)
		case strings.Contains(item.Detail, "/nlb/mtu"):
			mtu = append(mtu, item.ID)
		}
	}
	if len(named) == 0 {
		return nil
	}
	return append(named, mtu...)
}

// retagged returns the items that a release has changed, and the rules that name them.
func retagged(before, after []cloudtest.Item) []cloud.ResourceID {
	var changed []cloud.ResourceID
	for _, item := range after {
		if !slices.Contains(before, item) {
			changed = append(changed, item.ID)
		}
	}
	parts := slices.Clone(changed)
	for _, item := range after {
		names := func(id cloud.ResourceID) bool { return strings.Contains(item.Name, string(id)) }
		if item.Kind == cloud.KindRule && slices.ContainsFunc(changed, names) {
			parts = append(parts, item.ID)
		}
	}
	return parts
}

// handTo makes the other cluster the active one, and prepares an adopter that asks for what
// the old Service did. If the old controller runs on, it may change what is its own.
func (mv *move) handTo(to *cluster, name string, sameNodePorts bool) {
	from := mv.from
	from.must(from.safe())
	from.services = slices.DeleteFunc(from.services, func(s *service) bool { return s == mv.old })
	from.traffic.keepOnly(from.wantedPaths())
	for _, id := range mv.parts {
		from.owners[id] = to
	}
	from.turnTo(to)
	if from.crash != nil {
		to.alsoActive = from
	}
	to.oldTargets = sets.New(mv.before.Targets()...)
	to.traffic.inherit(mv.before.Targets())

	mv.to = to
	to.lastMove = mv
	mv.adopter = mv.newAdopter(name, sameNodePorts)
	for i, port := range mv.adopter.manifest.Spec.Ports {
		oldNodePort := mv.old.manifest.Spec.Ports[i].NodePort
		if !mv.canOverlap(oldNodePort, port.NodePort) {
			continue
		}
		for _, client := range mv.old.admittedClients() {
			through := pathOf(mv.adopter.ref(), port)
			through.client = client
			mv.paths = append(mv.paths, movedPath{move: mv, through: through, oldNodePort: oldNodePort})
		}
	}
	if mv.movesSharedPort() {
		mv.adopter.manifest.Annotations[upgradeKey] = "true"
	}
	mv.adopter.arriving = mv
	from.successor.Store(to.traffic)
	to.traffic.promise(mv.paths...)
}

// canOverlap reports whether the old Nodes and the new ones can serve a port at once. Without
// target groups, all targets share one node port and one health check.
func (mv *move) canOverlap(oldNodePort, newNodePort int32) bool {
	profile := mv.to.testCloud.Profile()
	sameCheck := mv.old.manifest.Spec.HealthCheckNodePort == mv.adopter.manifest.Spec.HealthCheckNodePort
	if profile.Firewall && !sameCheck {
		// Each cluster's firewall admits the check only on its own Service's port.
		return false
	}
	return oldNodePort == newNodePort || profile.TargetGroups || profile.PassThrough
}

// movesSharedPort reports whether the adopter moves a port that the old Nodes must share with
// its own. Such an adoption may wait for an upgrade.
func (mv *move) movesSharedPort() bool {
	profile := mv.to.testCloud.Profile()
	old, next := mv.old.manifest.Spec, mv.adopter.manifest.Spec
	sameNodePort := func(a, b corev1.ServicePort) bool { return a.NodePort == b.NodePort }
	keepsNodePorts := profile.PassThrough || slices.EqualFunc(old.Ports, next.Ports, sameNodePort)
	return !profile.TargetGroups && (!keepsNodePorts || old.HealthCheckNodePort != next.HealthCheckNodePort)
}

func (mv *move) newAdopter(name string, sameNodePorts bool) *service {
	to, old := mv.to, mv.old.manifest.DeepCopy()
	s := to.newService(name)
	s.adopting = mv.old.address
	s.manifest.UID = to.api.newUID()
	s.manifest.Spec.LoadBalancerSourceRanges = old.Spec.LoadBalancerSourceRanges
	maps.Copy(s.manifest.Annotations, old.Annotations)
	delete(s.manifest.Annotations, targetNodesKey)
	s.manifest.Annotations[adoptKey] = string(mv.before.ID)
	if mv.from.tookOver {
		// It would otherwise keep settings of the older controller that nobody asks for.
		s.manifest.Annotations[upgradeKey] = "true"
	}
	to.nodePort = max(to.nodePort, mv.from.nodePort)
	nodePortFor := func(old int32) int32 {
		if sameNodePorts && !to.usesNodePort(old) {
			return old
		}
		return to.nextNodePort()
	}
	if mv.old.local() {
		s.manifest.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		s.manifest.Spec.HealthCheckNodePort = nodePortFor(old.Spec.HealthCheckNodePort)
	}
	for _, port := range old.Spec.Ports {
		port.Name = to.nextPortName()
		port.NodePort = nodePortFor(port.NodePort)
		s.manifest.Spec.Ports = append(s.manifest.Spec.Ports, port)
	}
	return s
}

func (c *cluster) usesNodePort(number int32) bool {
	return slices.ContainsFunc(c.services, func(s *service) bool {
		spec := s.manifest.Spec
		return spec.HealthCheckNodePort == number ||
			slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort == number })
	})
}

// difference is something that a client would notice, if an adoption went ahead with it.
type difference struct {
	name string
	// edit makes the difference, and returns words of which the Service must be told one.
	// It returns none if the Service cannot differ in this way.
	edit func(profile cloudtest.Profile, spec *corev1.ServiceSpec) []string
}

var differences = []difference{
	{"lacks a port", func(_ cloudtest.Profile, spec *corev1.ServiceSpec) []string {
		lost := spec.Ports[0].Port
		spec.Ports[0].Port = 22222
		return []string{fmt.Sprint(lost)}
	}},
	{"has another protocol", func(profile cloudtest.Profile, spec *corev1.ServiceSpec) []string {
		if !profile.UDP {
			return nil
		}
		switchProtocol(&spec.Ports[0])
		return []string{fmt.Sprint(spec.Ports[0].Port)}
	}},
	{"admits everyone", func(_ cloudtest.Profile, spec *corev1.ServiceSpec) []string {
		ranges := spec.LoadBalancerSourceRanges
		spec.LoadBalancerSourceRanges = nil
		return ranges
	}},
}

// adopt creates the adopter.
func (mv *move) adopt() { mv.to.create(mv.adopter) }

// adoptAfter first gives the adopter each of the differences in turn. The adoption must
// wait, and name the difference, until the Service is corrected.
func (mv *move) adoptAfter(differences ...difference) {
	to, s := mv.to, mv.adopter
	right := s.manifest.Spec.DeepCopy()
	submit := func(what string, spec *corev1.ServiceSpec) {
		if slices.Contains(to.services, s) {
			to.editService(s, what, func(manifest *corev1.Service) { manifest.Spec = *spec })
			return
		}
		s.manifest.Spec = *spec
		mv.adopt()
	}
	for _, d := range differences {
		wrong := right.DeepCopy()
		words := d.edit(to.testCloud.Profile(), wrong)
		if len(words) == 0 || s.manifest.Annotations[upgradeKey] != "" {
			continue
		}
		submit("it "+d.name, wrong)
		time.Sleep(holdTime)
		to.must(to.safe())
		if err := waitsAndSays(to.object(s), words); err != nil {
			to.must(fmt.Errorf("the adopter %s, but %w", d.name, err))
		}
	}
	submit("it matches the load balancer", right)
}

func waitsAndSays(object *corev1.Service, words []string) error {
	if published(object) != "" {
		return errors.New("it has got the address")
	}
	applied := meta.FindStatusCondition(object.Status.Conditions, appliedCondition)
	says := func(word string) bool { return strings.Contains(applied.Message, word) }
	if applied == nil || !says(upgradeKey) || !slices.ContainsFunc(words, says) {
		return fmt.Errorf("no condition names %s and one of %q: %+v", upgradeKey, words, object.Status.Conditions)
	}
	return nil
}

// finish is called once the adopter has settled. The old cluster hears that its Service
// is deleted when its controller next runs.
func (mv *move) finish() {
	from, to := mv.from, mv.to
	to.must(from.traffic.check())
	from.kill()
	from.successor.Store(nil)
	to.turnTo(to)
	to.alsoActive = nil
	to.oldTargets = nil
	mv.adopter.arriving = nil
	to.traffic.keepOnly(to.wantedPaths())
	mv.old.adopting = ""
	from.delete(mv.old)
}

// cleanUpAfterMove ends the cluster that gave a load balancer away, if one did. Its
// successor has ended, so nothing may be left of either.
func (a *account) cleanUpAfterMove() {
	if a.lastMove == nil {
		return
	}
	from := a.lastMove.from
	from.traffic.keepOnly(nil)
	a.turnTo(from)
	from.cleanUp()
	a.must(a.leakFree())
	a.must(a.isolated())
}

// movedPath leads through a load balancer that changes hands, to either cluster's targets.
// It counts as closed as soon as a client that was barred gets in, or a Node is sent traffic
// on the other cluster's node port.
type movedPath struct {
	*move
	// through is the adopter's path.
	through     balancerPath
	oldNodePort int32
}

func (p movedPath) String() string {
	return fmt.Sprintf("%s, or its last owner's (node port %d),", p.through, p.oldNodePort)
}

func (p movedPath) listener(v *view) (cloud.ResourceID, cloudtest.Listener) {
	return p.through.listenerAt(v, p.before.Addresses[0])
}

func (p movedPath) evidence(v *view) string {
	_, listener := p.listener(v)
	return fmt.Sprintf("its listener: %+v\nthe load balancer at its release: %+v\nin status: old %q, new %q",
		listener, p.before, p.from.api.address(p.oldRef), p.to.api.address(p.through.service))
}

func (p movedPath) trace(v *view) grade {
	_, listener := p.listener(v)
	if !admits(listener, p.through.client) || slices.ContainsFunc(clients, func(client netip.Addr) bool {
		return admits(listener, client) && !p.before.Admits(client)
	}) {
		return closed
	}
	if listener.ToPods {
		return p.through.bestPod(v, listener)
	}
	for _, target := range listener.Working() {
		if !p.takesTraffic(v, listener, target) {
			return closed
		}
	}
	return p.through.bestNode(listener, nil)
}

// takesTraffic reports whether kube-proxy on the Node knows what to do with the listener's traffic.
func (p movedPath) takesTraffic(v *view, listener cloudtest.Listener, target string) bool {
	owner, service, nodePort := p.to, p.through.service, p.through.nodePort
	if slices.Contains(p.before.Targets(), target) {
		owner, service, nodePort = p.from, p.oldRef, p.oldNodePort
	}
	if v.testCloud.Profile().PassThrough {
		// It accepts such packets only while the address is in the Service's status.
		// A cloud without a warm-up has no health check, during which an adopter publishes it.
		return owner.api.address(service) != "" || owner == p.to && owner.timing.Warmup == 0
	}
	return listener.TargetPort == nodePort
}
