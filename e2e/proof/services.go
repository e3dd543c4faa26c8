package proof

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

const (
	adoptKey       = "mooring.dev/adopt"
	networkKey     = "mooring.dev/network"
	retainKey      = "mooring.dev/retain"
	upgradeKey     = "mooring.dev/upgrade"
	targetNodesKey = "mooring.dev/target-nodes"

	ownClass   = "mooring.dev/load-balancer"
	otherClass = "example.com/load-balancer"
)

// service is what the model knows of a Service.
type service struct {
	// manifest is the Service as its owner wrote it, with the UID that it got.
	manifest *corev1.Service
	// address is that of the load balancer which it surely has, if any.
	address string
	// adopting is the address of the released load balancer that it has asked for.
	adopting string
	// refused means that it asks for something that it must not get.
	refused bool
	// replaced means that it may not have its finalizer back yet.
	replaced bool
	// arriving is the move that brings its load balancer from another cluster, while that lasts.
	arriving *move
	// former is set while its load balancer may be replaced. mustMove means that it must get another address.
	former   *formerAddress
	mustMove bool
	// settledOn is the kind of target that all its listeners surely have, if there is one.
	settledOn cloud.TargetKind
	// edge is set while it names the target groups of a load balancer that someone else owns.
	edge *edge

	// slices are its EndpointSlices, as they were last written.
	slices sliceSet
	// twins are stale copies of its slices; see slicesRepeat.
	twins sliceSet
	// forged is an EndpointSlice with addresses that it may not use.
	forged *discoveryv1.EndpointSlice
}

func (s *service) name() string    { return s.manifest.Name }
func (s *service) ref() serviceRef { return refOf(s.manifest) }
func (s *service) local() bool     { return s.manifest.Spec.HealthCheckNodePort != 0 }
func (s *service) internal() bool {
	return s.manifest.Annotations[networkKey] == string(cloud.Internal)
}

func (s *service) wantsBalancer() bool {
	spec := s.manifest.Spec
	return spec.Type == corev1.ServiceTypeLoadBalancer && lo.FromPtr(spec.LoadBalancerClass) != otherClass
}

func (s *service) sourceRanges() []netip.Prefix {
	return lo.Map(s.manifest.Spec.LoadBalancerSourceRanges, func(text string, _ int) netip.Prefix {
		return netip.MustParsePrefix(text)
	})
}

func (s *service) selects(n *node) bool {
	selector := lo.Must(labels.Parse(s.manifest.Annotations[targetNodesKey]))
	return n.alive() && !n.foreign && selector.Matches(labels.Set{poolLabel: n.pool})
}

// newService returns a Service of type LoadBalancer, which create then submits.
func (c *cluster) newService(name string, ports ...int32) *service {
	manifest := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Selector:              map[string]string{appLabel: name},
			SessionAffinity:       corev1.ServiceAffinityNone,
			ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyCluster,
		},
	}
	maps.Copy(manifest.Annotations, c.testCloud.Profile().Annotations)
	c.setPorts(manifest, ports...)
	return &service{manifest: manifest}
}

func (c *cluster) create(s *service) {
	c.note("create Service %s %v on %v, class %q", s.ref().NamespacedName, s.manifest.Annotations,
		s.portsText(), lo.FromPtr(s.manifest.Spec.LoadBalancerClass))
	// The paths are promised first, so that a status that comes at once is checked too.
	if s.manifest.UID == "" {
		s.manifest.UID = c.api.newUID()
	}
	c.traffic.promise(s.clientPaths()...)
	_, err := c.kube.Services(s.manifest.Namespace).Create(context.Background(), s.manifest.DeepCopy(),
		metav1.CreateOptions{})
	c.must(err)
	c.services = append(c.services, s)
	c.syncEndpoints()
}

func (c *cluster) createWeb() { c.create(c.newService("web", 80, 443)) }

func (c *cluster) adopt(name string, balancer cloudtest.LoadBalancer) {
	s := c.newService(name, 80)
	s.adopting = balancer.Addresses[0]
	delete(c.kept, s.adopting)
	// It may once have been taken over, and would then keep settings that nobody asks for.
	s.manifest.Annotations[adoptKey], s.manifest.Annotations[upgradeKey] = string(balancer.ID), "true"
	if balancer.Internal {
		s.manifest.Annotations[networkKey] = string(cloud.Internal)
	}
	c.create(s)
}

// inheritWeb leaves the Nodes, a Service and its load balancer as the cloud's older
// controller would have. Mooring must not be running.
func (c *cluster) inheritWeb(older cloudtest.OlderController) {
	c.createWeb()
	s := c.services[len(c.services)-1]
	nodes := lo.Filter(c.nodes, func(n *node, _ int) bool { return n.running() })
	for _, n := range nodes {
		c.editNode(n, func(object *corev1.Node) { object.Spec.Taints = nil })
	}
	left := older.ServeAsOlderController(c.specOf(s, nodes))
	c.note("the older controller serves %s at %s", s.name(), left.Ingress.Address())
	maps.Copy(s.manifest.Annotations, left.UserAnnotations)
	s.address, c.untagged, c.tookOver = left.Ingress.Address(), !left.Tagged, true
	c.update(s, func(object *corev1.Service) {
		object.Annotations = lo.Assign(s.manifest.Annotations, left.Annotations)
		object.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
		ingress := corev1.LoadBalancerIngress{Hostname: left.Ingress.Hostname}
		if left.Ingress.IP.IsValid() {
			ingress.IP, ingress.IPMode = left.Ingress.IP.String(), new(corev1.LoadBalancerIPModeVIP)
		}
		object.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
	})
	time.Sleep(warmupLimit)
	c.traffic.promise(c.wantedPaths().UnsortedList()...)
	for _, p := range s.clientPaths() {
		if p.trace(c.traffic.view()) != working {
			c.must(fmt.Errorf("the TestCloud's older controller left %s closed: %+v", p, c.balancers()))
		}
	}
}

func (c *cluster) specOf(s *service, nodes []*node) cloud.Spec {
	spec := cloud.Spec{
		Cluster:  cloud.Cluster{ID: c.id},
		Service:  cloud.Service{Namespace: s.manifest.Namespace, Name: s.name(), UID: cloud.UID(s.manifest.UID)},
		Settings: cloud.Settings{SourceRanges: s.sourceRanges()},
	}
	for _, port := range s.manifest.Spec.Ports {
		spec.Ports = append(spec.Ports,
			cloud.Port{Protocol: cloud.Protocol(port.Protocol), Port: port.Port, NodePort: port.NodePort})
	}
	if spec.PodTargets = s.targetsPods(); spec.PodTargets {
		for _, p := range c.wantedPods(s) {
			for _, port := range s.manifest.Spec.Ports {
				at := &cloud.Pod{Name: p.name, Port: p.portFor(port), ServicePort: port.Port}
				spec.Pods = append(spec.Pods, cloud.Target{Address: p.address, Pod: at})
			}
		}
	}
	for _, n := range nodes {
		spec.Targets = append(spec.Targets, cloud.Target{Node: n.name, Instance: n.instance})
	}
	return spec
}

func (c *cluster) object(s *service) *corev1.Service {
	object, err := c.kube.Services(s.manifest.Namespace).Get(context.Background(), s.name(), metav1.GetOptions{})
	c.must(err)
	return object
}

func (c *cluster) update(s *service, edit func(*corev1.Service)) {
	synctest.Wait() // nothing comes between the read and the write
	object := c.object(s)
	edit(object)
	_, err := c.kube.Services(object.Namespace).Update(context.Background(), object, metav1.UpdateOptions{})
	c.must(err)
}

// editService edits the manifest and applies it, as `kubectl apply` does.
func (c *cluster) editService(s *service, what string, edit func(manifest *corev1.Service)) {
	old := s.manifest.DeepCopy()
	edit(s.manifest)
	spec := s.manifest.Spec
	c.note("edit Service %s: %s; it is now %s %v on %v from %v to %v, health port %d", s.name(), what, spec.Type,
		s.manifest.Annotations, s.portsText(), spec.LoadBalancerSourceRanges, spec.Selector, spec.HealthCheckNodePort)
	if old.Annotations[targetNodesKey] != s.manifest.Annotations[targetNodesKey] ||
		old.Spec.ExternalTrafficPolicy != spec.ExternalTrafficPolicy {
		c.traffic.targetsMoved()
	}
	c.traffic.keepOnly(c.wantedPaths())
	c.update(s, func(object *corev1.Service) {
		object.Spec = *spec.DeepCopy()
		object.Annotations = lo.Assign(lo.OmitByKeys(object.Annotations, lo.Keys(old.Annotations)),
			s.manifest.Annotations)
		if spec.Type != corev1.ServiceTypeLoadBalancer {
			// The API server clears the address with the type.
			object.Status.LoadBalancer, s.address = corev1.LoadBalancerStatus{}, ""
		}
	})
	c.syncEndpoints()
}

func (c *cluster) editSources(s *service, ranges ...string) {
	c.editService(s, "source ranges", func(manifest *corev1.Service) {
		if manifest.Spec.LoadBalancerSourceRanges = ranges; len(ranges) == 0 {
			// On a load balancer that was taken over, the old ranges may have been set by hand.
			manifest.Annotations[upgradeKey] = "true"
		}
	})
}

func (c *cluster) switchPolicy(s *service) {
	c.editService(s, "traffic policy", func(manifest *corev1.Service) {
		if spec := &manifest.Spec; s.local() {
			spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
		} else {
			spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal,
				c.nextNodePort()
		}
	})
}

// selectPool makes the Service use one pool of Nodes, or with no name, all Nodes.
func (c *cluster) selectPool(s *service, pool string) {
	c.editService(s, "pool", func(manifest *corev1.Service) {
		if delete(manifest.Annotations, targetNodesKey); pool != "" {
			manifest.Annotations[targetNodesKey] = poolLabel + "=" + pool
		}
	})
}

// switchType goes from LoadBalancer to NodePort, without the fields that only the first
// may have, or back.
func (c *cluster) switchType(s *service) {
	c.editService(s, "type", func(manifest *corev1.Service) {
		spec := &manifest.Spec
		s.settledOn = ""
		if spec.Type == corev1.ServiceTypeNodePort {
			spec.Type = corev1.ServiceTypeLoadBalancer
			return
		}
		spec.Type, spec.LoadBalancerClass, spec.LoadBalancerSourceRanges = corev1.ServiceTypeNodePort, nil, nil
		spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
	})
}

// replace does what `kubectl replace` does with an unchanged manifest: it drops the
// finalizer, and the annotations that a controller wrote.
func (c *cluster) replace(s *service) {
	c.note("replace Service %s", s.name())
	s.replaced = true
	c.update(s, func(object *corev1.Service) {
		object.Finalizers, object.Annotations = nil, maps.Clone(s.manifest.Annotations)
	})
}

func (c *cluster) retain(s *service) {
	c.editService(s, "retain", func(manifest *corev1.Service) { manifest.Annotations[retainKey] = "true" })
	if s.address != "" {
		c.kept[s.address] = ""
	} else if s.adopting == "" {
		c.mayKeep++
	}
	c.delete(s)
}

func (c *cluster) delete(s *service) {
	c.note("delete Service %s", s.name())
	c.services = slices.DeleteFunc(c.services, func(other *service) bool { return other == s })
	c.traffic.keepOnly(c.wantedPaths())
	c.must(c.kube.Services(s.manifest.Namespace).Delete(context.Background(), s.name(), metav1.DeleteOptions{}))
	// The garbage collector does this.
	c.writeSlices(s, nil)
	if s.adopting != "" {
		c.mayKeep++
	}
	if s.former != nil && s.manifest.Annotations[retainKey] != "" {
		// Both of its load balancers are released.
		c.mayKeep++
	}
}

func (c *cluster) deleteAll() {
	for len(c.services) > 0 {
		c.delete(c.services[0])
	}
}
