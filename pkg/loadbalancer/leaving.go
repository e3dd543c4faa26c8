package loadbalancer

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/nodes"
)

// leavingNodes sorts out, for one Service, the Nodes that are on their way out.
type leavingNodes struct {
	// stages has each Node that is not nodes.Staying.
	stages map[string]nodes.Stage
	// going are those that should stop getting the Service's traffic.
	going sets.Set[string]
	// serving and emptied are for a Local Service. Both kinds stay registered, even with the label
	// that excludes them. An emptied Node is losing its pods, and is not registered again.
	serving, emptied sets.Set[string]
}

// findLeaving takes the pools that the Service is known to have.
func findLeaving(request ParsedService, all []nodes.NodeInstance, pools []cloud.PoolInfo) leavingNodes {
	// A drained Node that stays on loses no request. Deregistering it must not change that.
	mayDeregisterDrained := !request.Pool.PinnedZones &&
		!slices.ContainsFunc(pools, func(pool cloud.PoolInfo) bool { return !pool.KeepsConnections })

	leaving := leavingNodes{stages: map[string]nodes.Stage{}, going: sets.New[string]()}
	for _, node := range all {
		stage := nodes.StageOf(node.Node)
		if stage == nodes.Staying {
			continue
		}
		leaving.stages[node.Node.Name] = stage
		if stage == nodes.Leaving || mayDeregisterDrained {
			leaving.going.Insert(node.Node.Name)
		}
	}
	return leaving
}

// sortLocal decides which of a Local Service's leaving Nodes are deregistered.
//
// Pods that move away make their Node fail its health check, which is quicker than deregistering
// it, and keeps to their PodDisruptionBudget. A DaemonSet's pod runs until the machine stops.
func (p *Planner) sortLocal(
	ctx context.Context, service *corev1.Service, leaving *leavingNodes, all []nodes.NodeInstance,
) error {
	candidates := leaving.going
	leaving.going = sets.New[string]()
	if len(candidates) == 0 {
		return nil
	}
	placed, err := p.placement(ctx, service, candidates)
	if err != nil {
		return err
	}
	servedElsewhere := slices.ContainsFunc(all, func(node nodes.NodeInstance) bool {
		return placed.ready.Has(node.Node.Name) && !candidates.Has(node.Node.Name) && !nodes.IsExcluded(node.Node)
	})

	leaving.serving = sets.New[string]()
	leaving.emptied = sets.New[string]()
	for name := range candidates {
		excluded := nodes.IsExcluded(nodeNamed(all, name).Node)
		ready := placed.ready.Has(name)
		switch {
		case excluded && !placed.any.Has(name):
			// The label applies as usual.
		case servedElsewhere && placed.daemons.Has(name):
			leaving.going.Insert(name)
		case servedElsewhere && excluded && placed.longStopping.Has(name):
			// A deregistration that begins now would outlast that pod's sleep.
			leaving.emptied.Insert(name)
		case servedElsewhere && excluded && ready:
			leaving.going.Insert(name)
		case ready || !servedElsewhere && !excluded:
			leaving.serving.Insert(name)
		default:
			// Once deregistered it would no longer be checked, and could get traffic after its last pod has gone.
			leaving.emptied.Insert(name)
		}
	}
	return nil
}

// placement names the Nodes that have some of a Service's pods.
type placement struct {
	any, ready sets.Set[string]
	// daemons are those of the leaving Nodes on which a DaemonSet runs one.
	daemons sets.Set[string]
	// longStopping are those on which one has used up the part of its sleep that allows for Mooring to act.
	longStopping sets.Set[string]
}

func (p *Planner) placement(
	ctx context.Context, service *corev1.Service, leaving sets.Set[string],
) (placement, error) {
	found, err := p.Pods.Slices(ctx, service)
	if err != nil {
		return placement{}, err
	}
	placed := placement{
		any:          sets.New[string](),
		ready:        sets.New[string](),
		daemons:      sets.New[string](),
		longStopping: sets.New[string](),
	}
	onLeaving := sets.New[string]()
	for _, slice := range found {
		for _, listed := range slice.Endpoints {
			placed.any.Insert(listed.Node)
			if listed.Ready && !listed.Terminating {
				placed.ready.Insert(listed.Node)
			}
			if leaving.Has(listed.Node) && listed.Pod != "" {
				onLeaving.Insert(listed.Pod)
			}
		}
	}
	if len(onLeaving) == 0 {
		return placed, nil
	}
	named, err := p.Pods.Pods(ctx, service, onLeaving.UnsortedList())
	for _, pod := range named {
		if pod.Daemon {
			placed.daemons.Insert(pod.Node)
		}
		if pod.StoppingFor(time.Now()) > Failover {
			placed.longStopping.Insert(pod.Node)
		}
	}
	return placed, err
}

// dropDaemons stops wanting the pods that would get traffic until their Node is switched off, since
// no drain moves them. It keeps them if they are all that the Service has.
func (s *podSelection) dropDaemons(going sets.Set[string]) {
	stays := func(target cloud.Target) bool { return !going.Has(target.Node) }
	if len(going) == 0 || !slices.ContainsFunc(s.wanted, stays) {
		return
	}
	var wanted []cloud.Target
	for _, target := range s.wanted {
		if stays(target) || !target.Pod.Daemon {
			wanted = append(wanted, target)
			continue
		}
		target.Pod.State = cloud.PodTerminating
		s.unwanted = append(s.unwanted, target)
	}
	s.wanted = wanted
}
