package loadbalancer

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/pods"
)

// A Local Service's Node passes its health check only with a Ready pod, so a gate cannot wait for
// that. It waits until the load balancer has begun to check the Node. The old pod's shutdown delay
// covers the checks themselves.

// localGates are the gated pods of a Local Service whose targets are Nodes.
type localGates struct {
	pods []*pods.Pod
	// unregistered are their Nodes that cannot be targets yet.
	unregistered sets.Set[string]
}

// findLocalGates returns nil for a command, which opens no gate.
func (p *Planner) findLocalGates(service *corev1.Service, all []nodes.NodeInstance) *localGates {
	watcher, watches := p.Pods.(*pods.Watcher)
	if !watches {
		return nil
	}
	gates := &localGates{unregistered: sets.New[string]()}
	for _, pod := range watcher.Gated(service.Namespace) {
		if pod.Node == "" || pod.Terminating() || !pod.IsSelectedBy(service) {
			continue
		}
		gates.pods = append(gates.pods, pod)
		if node := nodeNamed(all, pod.Node); node.Node == nil || nodes.IsUninitialized(node.Node) {
			gates.unregistered.Insert(pod.Node)
		}
	}
	return gates
}

func (g *localGates) nodes() sets.Set[string] {
	if g == nil {
		return nil
	}
	names := sets.New[string]()
	for _, pod := range g.pods {
		names.Insert(pod.Node)
	}
	return names
}

// judge adds the verdicts on these pods.
func (g *localGates) judge(gates *PodGates, targets *reconcile.Targets) {
	if g == nil || gates.Targeted || len(targets.Pools()) == 0 {
		return
	}
	gates.Targeted = true
	gates.ByNode = true
	gates.passed = map[string]types.UID{}
	gates.onJoiningNode = map[string]types.UID{}
	for _, pod := range g.pods {
		if g.unregistered.Has(pod.Node) || targets.AwaitsNode(pod.Node) {
			gates.onJoiningNode[pod.Name] = pod.UID
		} else {
			gates.passed[pod.Name] = pod.UID
		}
	}
}

// WaitsForNode reports whether the pod is on a Node that the load balancer has not begun to check.
func (g PodGates) WaitsForNode(pod *pods.Pod) bool {
	uid, waits := g.onJoiningNode[pod.Name]
	return waits && uid == pod.UID
}
