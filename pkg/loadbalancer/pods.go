package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/pods"
)

const (
	// addressLag is how long the cloud may take to show a new pod's address on its
	// instance, and addressPoll how often to read the instance meanwhile.
	addressLag  = 30 * time.Second
	addressPoll = 2 * time.Second
	// addressAge is how old a reading of an instance may be if it lacks a new pod's address.
	addressAge = 500 * time.Millisecond
)

// The reasons for which an endpoint gets no traffic.
const (
	notAPod    = "they are not the addresses of pods in this namespace, and Mooring sends traffic to no others"
	noInstance = "their Nodes are not initialised machines of this cluster"
	noRoute    = "the cloud has not given their addresses to their Nodes' machines, so a load balancer cannot " +
		"reach them, as on an overlay network; set mooring.dev/targets: nodes, or use a network plugin that " +
		"gives pods the cloud's own addresses"
)

// podSelection is the pods that a Service's traffic should go to.
type podSelection struct {
	// wanted is nil if the pods are not known.
	wanted []cloud.Target
	// unwanted are the others that the EndpointSlices list. Their State says why.
	unwanted []cloud.Target
	// find searches for the pods that the EndpointSlices do not list.
	find cloud.PodFinder
	// gated are the pods with a closed gate that are wanted, or that never can be. Each passes
	// its gate unless a pool still waits for its health check.
	gated map[string]types.UID
	// leftOut lists pods and addresses by the reason.
	leftOut map[string][]string
	// refusal is set if some pod cannot be a target as the Service's ports stand.
	refusal error
	// nextPoll is set if the cloud may be about to show some pod's address.
	nextPoll time.Duration
}

// selectPods wants a pod only if an EndpointSlice, the pod's status and its Node's instance
// all show its address.
func (p *Planner) selectPods(
	ctx context.Context, service *corev1.Service, spec cloud.Spec, all []nodes.NodeInstance,
) (podSelection, error) {
	endpoints, notPods, err := p.readEndpoints(ctx, service, spec.Ports)
	if err != nil {
		return podSelection{}, err
	}
	reread := p.rereadInstances(ctx, endpoints, all)
	if ctx.Err() != nil {
		return podSelection{}, ctx.Err()
	}

	finder := podFinder{source: p.Pods, service: service, nodes: all, endpoints: endpoints}
	s := podSelection{
		wanted:  []cloud.Target{},
		gated:   map[string]types.UID{},
		leftOut: map[string][]string{notAPod: notPods},
		find: func(address netip.Addr, last *cloud.Pod) (*cloud.Target, bool) {
			return finder.find(ctx, address, last)
		},
	}
	for _, e := range endpoints {
		node := nodeNamed(all, e.pod.Node)
		fresh, tried := reread[e.pod.Node]
		if fresh != nil {
			node.Instance = fresh
		}
		state := e.state(service)
		if state == cloud.PodWanted {
			state = s.confirm(e, node.Instance, tried && fresh == nil)
		}
		if port := e.splitPort(spec.Ports); port != 0 && state == cloud.PodWanted {
			state = cloud.PodUnconfirmed
			s.refusal = cloud.Refuse(cloud.Unsupported,
				"TCP and UDP on port %d share their targets, but their named target ports are different ports of "+
					"the pods; give both the same targetPort", port)
		}
		if instance := node.KnownInstance(); instance != nil {
			s.add(e, podTarget(e.pod, e.address, instance, state), spec.Ports)
		}
	}
	return s, nil
}

// confirm returns the state of a ready endpoint, given the instance of its Node, if that has one.
// Unread means that the last read of the instance failed.
func (s *podSelection) confirm(e *endpoint, instance *cloud.Instance, unread bool) cloud.PodState {
	state := cloud.PodUnconfirmed
	if unread {
		state = cloud.PodUnread
	}
	switch {
	case instance != nil && instance.HasAddress(e.address):
		state = cloud.PodWanted
	case ageOf(e.pod) < addressLag:
		s.nextPoll = addressPoll
		return state
	case unread:
		// Only a later reading of the instance can show that the address is not there.
		s.nextPoll = cmp.Or(s.nextPoll, addressLag)
		return state
	case instance == nil:
		s.leftOut[noInstance] = append(s.leftOut[noInstance], e.pod.Name)
	case instance.PodInterfacesUnread != "":
		why := "they may have network interfaces of their own, which cannot be read: " + instance.PodInterfacesUnread
		s.leftOut[why] = append(s.leftOut[why], e.pod.Name)
	default:
		s.leftOut[noRoute] = append(s.leftOut[noRoute], e.pod.Name)
	}
	if len(e.pod.ClosedGates) > 0 {
		s.gated[e.pod.Name] = e.pod.UID
	}
	return state
}

// ageOf is how long the pod has been able to serve, or else has existed.
func ageOf(pod *pods.Pod) time.Duration {
	return time.Since(cmp.Or(pod.ContainersReadyAt, pod.CreationTimestamp.Time))
}

// nodeNamed searches a list that is sorted by name. It returns the zero value if there is no such Node.
func nodeNamed(all []nodes.NodeInstance, name string) nodes.NodeInstance {
	i, exists := slices.BinarySearchFunc(all, name, func(n nodes.NodeInstance, name string) int {
		return cmp.Compare(n.Node.Name, name)
	})
	if !exists {
		return nodes.NodeInstance{}
	}
	return all[i]
}

// rereadInstances reads again each instance that lacks a pod's address, unless it was read
// long enough after that pod started. It returns them by Node, with nil where the read
// failed: the other pods must still be served.
func (p *Planner) rereadInstances(
	ctx context.Context, endpoints []*endpoint, all []nodes.NodeInstance,
) map[string]*cloud.Instance {
	maxAges := map[*corev1.Node]time.Duration{}
	for _, e := range endpoints {
		node := nodeNamed(all, e.pod.Node)
		if node.Instance == nil || node.Instance.HasAddress(e.address) {
			continue
		}
		maxAge := max(addressAge, ageOf(e.pod)-addressLag)
		if other, known := maxAges[node.Node]; !known || maxAge < other {
			maxAges[node.Node] = maxAge
		}
	}

	stale := slices.Collect(maps.Keys(maxAges))
	// Lookups that run together share a call.
	fresh := parallel.Map(stale, func(node *corev1.Node, _ int) *cloud.Instance {
		instance, err := p.Resolver.Instance(ctx, node, maxAges[node])
		if err != nil {
			return nil
		}
		return instance
	})
	reread := make(map[string]*cloud.Instance, len(stale))
	for i, node := range stale {
		reread[node.Name] = fresh[i]
	}
	return reread
}

// podTarget returns a target that has no ports yet.
func podTarget(pod *pods.Pod, address netip.Addr, instance *cloud.Instance, state cloud.PodState) cloud.Target {
	return cloud.Target{
		Node:     pod.Node,
		Instance: *instance,
		Address:  address,
		Pod: &cloud.Pod{
			Namespace: pod.Namespace,
			Name:      pod.Name,
			UID:       cloud.UID(pod.UID),
			State:     state,
			Gated:     len(pod.ClosedGates) > 0,
			Daemon:    pod.Daemon,
		},
	}
}

// add makes a copy of the target for each port of the endpoint.
func (s *podSelection) add(e *endpoint, target cloud.Target, ports []cloud.Port) {
	for i, port := range ports {
		for _, targetPort := range e.ports[i] {
			pod := *target.Pod
			pod.Port = targetPort
			pod.ServicePort = port.Port
			pod.ServerID = cmp.Or(e.pod.ServerIDs[targetPort], e.pod.ServerIDs[0])
			target.Pod = &pod
			if pod.State == cloud.PodWanted {
				s.wanted = append(s.wanted, target)
			} else {
				s.unwanted = append(s.unwanted, target)
			}
		}
	}
}

// warnings names the endpoints that get no traffic, but not those that are still registered.
func (s *podSelection) warnings(registered []cloud.Target) []cloud.Warning {
	served := sets.New[string]()
	for _, target := range registered {
		if target.Pod != nil {
			served.Insert(target.Pod.Name)
		}
	}
	var warnings []cloud.Warning
	for _, why := range slices.Sorted(maps.Keys(s.leftOut)) {
		names := sets.List(sets.New(s.leftOut[why]...).Difference(served))
		if len(names) > 0 {
			warnings = append(warnings,
				cloud.Warnf(cloud.PodsLeftOut, "endpoints %s get no traffic: %s", cloud.Summarize(names), why))
		}
	}
	return warnings
}

func (s *podSelection) digest() uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, target := range s.wanted {
		fmt.Fprint(&hash, target.Address, target.Pod.Port, target.Pod.ServicePort)
	}
	return hash.Sum64()
}

// PodGates says which gated pods a Service's load balancer is waiting for.
type PodGates struct {
	// Known is false until the load balancer has been read.
	Known bool
	// Targeted is false if it does not send traffic to pods, or does not know them.
	Targeted bool
	// ByNode means that it checks the pods' Nodes, for a Local Service. Targeted is then true.
	ByNode bool
	// Others are other controllers' gates that this load balancer answers for.
	Others []corev1.PodConditionType
	// Waits says, by name, what each registered pod waits for.
	Waits         map[string]reconcile.GateWait
	passed        map[string]types.UID
	onJoiningNode map[string]types.UID
}

// PassedPods names the pods for which Passed may be true.
func (g PodGates) PassedPods() []string { return slices.Collect(maps.Keys(g.passed)) }

// Passed reports whether the load balancer has found the pod healthy, or never will.
func (g PodGates) Passed(pod *pods.Pod) bool {
	uid, passed := g.passed[pod.Name]
	return passed && uid == pod.UID
}
