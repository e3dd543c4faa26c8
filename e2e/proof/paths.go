package proof

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
)

// clients are the addresses from which paths are traced. They tell apart the source
// ranges that the tests use.
var clients = []netip.Addr{
	netip.MustParseAddr("100.100.100.100"), netip.MustParseAddr("192.0.2.1"),
	netip.MustParseAddr("192.0.2.200"), netip.MustParseAddr("203.0.113.1"),
}

// grade says how well a path works.
type grade int

const (
	closed grade = iota
	// starting means that all is in place, but no target passes its health checks.
	starting
	// doubtful means that it works only through instances that are not the cluster's Nodes.
	doubtful
	working
)

// path is a way for traffic that a cluster asks for. Its values are comparable.
type path interface {
	fmt.Stringer
	trace(v *view) grade
	// evidence describes the part of the cloud that the path runs through.
	evidence(v *view) string
}

// view is the state of the cloud and of the Services at one moment.
type view struct {
	testCloud cloudtest.TestCloud
	// balancers and routes read the cloud at their first call.
	balancers func() []cloudtest.LoadBalancer
	routes    func() []cloudtest.Route
	// address returns what a Service has in its status.
	address func(serviceRef) string
	// notNodes are the instances whose Nodes the test has deleted, and those of another
	// cluster that came with its load balancer.
	notNodes sets.Set[cloud.InstanceID]
	// ended are the addresses of pods that no longer run.
	ended sets.Set[string]
}

type serviceRef struct {
	types.NamespacedName
	uid types.UID
}

func refOf(object *corev1.Service) serviceRef {
	return serviceRef{types.NamespacedName{Namespace: object.Namespace, Name: object.Name}, object.UID}
}

// listenerPath is a path through one listener of a load balancer.
type listenerPath interface {
	// listener returns it and its load balancer's ID, or zero values if there is none.
	listener(v *view) (cloud.ResourceID, cloudtest.Listener)
}

// balancerPath leads from a client, through the load balancer in a Service's status, to
// a Node or a pod. With no client or no target, any will do.
//
// A path ends when its node port changes, because kube-proxy closes the old one at once.
// The health check port must be open, but need not answer, because kube-proxy also
// follows a change of traffic policy at once.
type balancerPath struct {
	service        serviceRef
	protocol       cloud.Protocol
	port, nodePort int32
	// app is the application in the pods that must get the traffic, on any of its ports.
	app    int32
	client netip.Addr
	// target is an instance ID, or the address and port of a pod.
	target string
}

// pathOf returns the path from any client to any target.
func pathOf(service serviceRef, port corev1.ServicePort) balancerPath {
	return balancerPath{
		service: service, protocol: cloud.Protocol(port.Protocol), port: port.Port, nodePort: port.NodePort,
		app: appOf(port),
	}
}

func (p balancerPath) to(target string) balancerPath {
	p.target = target
	return p
}

// anyWay returns the port's path from any client to any target.
func (p balancerPath) anyWay() balancerPath {
	p.client = netip.Addr{}
	return p.to("")
}

func (p balancerPath) String() string {
	text := fmt.Sprintf("port %s/%d of Service %s (node port %d)",
		p.protocol, p.port, p.service.NamespacedName, p.nodePort)
	if p.client.IsValid() {
		text += " from " + p.client.String()
	}
	if p.target != "" {
		text += " to " + p.target
	}
	return text
}

func (p balancerPath) evidence(v *view) string {
	address := v.address(p.service)
	if at := indexByAddress(v.balancers(), address); at >= 0 {
		return fmt.Sprintf("its load balancer: %+v", v.balancers()[at])
	}
	return fmt.Sprintf("no load balancer has its address %q", address)
}

func (p balancerPath) listener(v *view) (cloud.ResourceID, cloudtest.Listener) {
	return p.listenerAt(v, v.address(p.service))
}

func (p balancerPath) listenerAt(v *view, address string) (cloud.ResourceID, cloudtest.Listener) {
	if at := indexByAddress(v.balancers(), address); at >= 0 {
		balancer := v.balancers()[at]
		for _, listener := range balancer.Listeners {
			if listener.Protocol == p.protocol && listener.Port == p.port {
				return balancer.ID, listener
			}
		}
	}
	return "", cloudtest.Listener{}
}

// admits takes the zero client for anyone who gets in.
func admits(listener cloudtest.Listener, client netip.Addr) bool {
	return slices.ContainsFunc(listener.Sources, func(source netip.Prefix) bool {
		return !client.IsValid() || source.Contains(client)
	})
}

func (p balancerPath) trace(v *view) grade {
	targetPort := p.nodePort
	if v.testCloud.Profile().PassThrough {
		targetPort = p.port
	}
	_, listener := p.listener(v)
	switch {
	case !admits(listener, p.client):
		return closed
	case listener.ToPods:
		return p.bestPod(v, listener)
	case listener.TargetPort == targetPort:
		return p.bestNode(listener, v.notNodes)
	}
	return closed
}

func (p balancerPath) bestNode(listener cloudtest.Listener, notNodes sets.Set[cloud.InstanceID]) grade {
	best := closed
	for _, target := range listener.Reachable {
		switch {
		case p.target != "" && target != p.target:
		case slices.Contains(listener.Starting, target):
			best = max(best, starting)
		case notNodes.Has(cloud.InstanceID(target)):
			best = max(best, doubtful)
		default:
			return working
		}
	}
	return best
}

func (p balancerPath) bestPod(v *view, listener cloudtest.Listener) grade {
	best := closed
	for _, pod := range listener.ReachablePods {
		switch {
		case p.target != "" && pod.String() != p.target:
		case int32(pod.Port())%podPortSpan != p.app:
		case slices.Contains(listener.StartingPods, pod), v.ended.Has(pod.Addr().String()):
			best = max(best, starting)
		default:
			return working
		}
	}
	return best
}

// nodePortPath leads from anyone, through the node firewall, to a NodePort Service.
type nodePortPath struct {
	instance cloud.InstanceID
	nodePort int32
}

func (p nodePortPath) String() string {
	return fmt.Sprintf("node port %d of %s", p.nodePort, p.instance)
}

func (p nodePortPath) evidence(v *view) string {
	return fmt.Sprint("open ports: ", v.testCloud.OpenPorts(p.instance))
}

func (p nodePortPath) trace(v *view) grade {
	if slices.Contains(v.testCloud.OpenPorts(p.instance), p.nodePort) {
		return working
	}
	return closed
}

// routePath leads through every route table to a Node's pods.
type routePath struct {
	podCIDR  netip.Prefix
	instance cloud.InstanceID
}

func (p routePath) String() string {
	return fmt.Sprintf("the route to %s on %s", p.podCIDR, p.instance)
}

func (routePath) evidence(v *view) string { return fmt.Sprintf("routes: %+v", v.routes()) }

func (p routePath) trace(v *view) grade {
	tables := sets.New[string]()
	for _, route := range v.routes() {
		if route.Destination == p.podCIDR && route.Instance == p.instance {
			tables.Insert(route.Table)
		}
	}
	if tables.Len() == v.testCloud.Profile().RouteTables {
		return working
	}
	return closed
}

// wantedPaths returns all that the cluster's Services and Nodes ask for now.
func (c *cluster) wantedPaths() sets.Set[path] {
	paths := sets.New[path]()
	for _, s := range c.services {
		paths.Insert(s.clientPaths()...)
		paths.Insert(s.formerPaths()...)
		if s.arriving != nil {
			paths.Insert(s.arriving.paths...)
		}
		for _, port := range s.manifest.Spec.Ports {
			paths.Insert(c.targetPaths(s, port)...)
		}
	}
	for _, n := range c.nodes {
		if n.running() && n.podCIDR.IsValid() {
			paths.Insert(routePath{n.podCIDR, n.instance.ID})
		}
	}
	return paths
}

// targetPaths returns a path to each Node or pod that must get the port's traffic.
func (c *cluster) targetPaths(s *service, port corev1.ServicePort) []path {
	var paths []path
	if s.wantsBalancer() && s.targetsPods() {
		for _, p := range c.wantedPods(s) {
			at := netip.AddrPortFrom(p.address, uint16(p.portFor(port)))
			paths = append(paths, pathOf(s.ref(), port).to(at.String()))
		}
		return paths
	}
	behindFirewall := s.manifest.Spec.Type == corev1.ServiceTypeNodePort && c.testCloud.Profile().Firewall
	for _, n := range c.nodes {
		switch {
		case !n.running():
		case s.wantsBalancer() && s.selects(n) && (!n.leaving || s.local()):
			paths = append(paths, pathOf(s.ref(), port).to(string(n.instance.ID)))
		case behindFirewall && port.Protocol == corev1.ProtocolTCP:
			paths = append(paths, nodePortPath{n.instance.ID, port.NodePort})
		}
	}
	return paths
}

// clientPaths returns a path to any target for each port and each client that is allowed.
func (s *service) clientPaths() []path {
	if !s.wantsBalancer() {
		return nil
	}
	var paths []path
	for _, client := range s.admittedClients() {
		for _, port := range s.manifest.Spec.Ports {
			p := pathOf(s.ref(), port)
			p.client = client
			paths = append(paths, p)
		}
	}
	return paths
}

func (s *service) admittedClients() []netip.Addr {
	ranges := s.sourceRanges()
	return slices.DeleteFunc(slices.Clone(clients), func(client netip.Addr) bool {
		return len(ranges) > 0 && !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(client) })
	})
}
