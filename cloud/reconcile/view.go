package reconcile

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

// clusterView is what the cluster says about a Service's targets.
type clusterView struct {
	// nodes and pods are the wanted targets. Pods is nil if they are not known.
	nodes, pods []cloud.Target
	// others are the cluster's other Nodes, and the pods that the Service lists but does
	// not want. They may repeat the wanted ones.
	others  [][]cloud.Target
	findPod cloud.PodFinder
	ports   []cloud.Port

	removeOnly bool
	// byAddress means that each wanted Node comes with the address to register.
	byAddress bool
	// local means that a Node passes the health check only while it has a pod.
	local bool
	// gatedNodes have a pod that waits for the load balancer to begin checking its Node.
	gatedNodes sets.Set[string]
}

func viewOf(spec cloud.Spec, others ...[]cloud.Target) clusterView {
	return clusterView{
		nodes:      spec.Targets,
		pods:       spec.Pods,
		others:     others,
		findPod:    spec.FindPod,
		ports:      spec.Ports,
		removeOnly: spec.RemoveOnly,
		byAddress:  spec.TargetNetwork != "",
		local:      spec.HealthCheckNodePort != 0,
		gatedNodes: spec.GatedNodes,
	}
}

// wanted returns the wanted targets of the kind that the pool holds.
func (v clusterView) wanted(pool cloud.PoolInfo) []cloud.Target {
	if pool.Holds == cloud.PodTargets {
		return v.pods
	}
	return v.nodes
}

// fills reports whether the view says what belongs in the pool. If it does not, the pool
// keeps the Nodes that it has and gets no others.
func (v clusterView) fills(pool cloud.PoolInfo) bool {
	switch {
	case pool.Holds == cloud.PodTargets:
		return true
	case v.removeOnly || v.hasOtherNodePort(pool):
		return false
	}
	return pool.Holds == cloud.InstanceTargets || v.byAddress
}

// hasOtherNodePort reports whether the pool sends to a node port that is not the Service's,
// as after an adoption. On this cluster's Nodes, another Service may have that port.
func (v clusterView) hasOtherNodePort(pool cloud.PoolInfo) bool {
	if pool.Port == 0 {
		return false
	}
	return !slices.ContainsFunc(v.ports, func(port cloud.Port) bool { return port.NodePort == pool.Port })
}

// allNodes indexes the cluster's Nodes, wanted or not.
func (v clusterView) allNodes() nodeIndex {
	return indexNodes(append(slices.Clip(v.others), v.nodes)...)
}

// otherPods indexes the pods that the Service lists for the pool's port, but does not want.
func (v clusterView) otherPods(pool cloud.PoolInfo) map[cloud.TargetRef]*cloud.Target {
	index := map[cloud.TargetRef]*cloud.Target{}
	if pool.Holds != cloud.PodTargets {
		return index
	}
	for _, list := range v.others {
		for i := range list {
			if ref, fits := pool.Ref(list[i]); fits {
				index[ref] = &list[i]
			}
		}
	}
	return index
}

// nodeIndex has Nodes under every ID that a pool could know them by.
type nodeIndex map[string]*cloud.Target

func indexNodes(lists ...[]cloud.Target) nodeIndex {
	index := nodeIndex{}
	for _, list := range lists {
		for i := range list {
			node := &list[i]
			if node.Pod != nil {
				continue
			}
			index[string(node.Instance.ID)] = node
			for _, nic := range node.Instance.Interfaces {
				for _, address := range nic.Addresses {
					index[address.IP.String()] = node
				}
			}
		}
	}
	return index
}
