package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/nodes"
)

// LeftOut is a Node that gets none of a Service's traffic.
type LeftOut struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
}

// Two of the reasons for which a Node is left out.
const (
	notSelected  = "the Service's Node selector does not match it"
	beingRemoved = "it is being removed, or its last pod is"
)

// nodeChoice is the cluster's Nodes, sorted out for one Service.
type nodeChoice struct {
	chosen  []targetKey
	leftOut []LeftOut
	// offNetwork names the selected Nodes that have no address on the target network.
	offNetwork []string
	// lastResort names the leaving Nodes that are chosen, because no other can serve.
	lastResort sets.Set[string]
}

// selectNodes sets the request's Targets. It leaves out the Nodes that are going, and the ending
// ones, whose pods are all terminating.
func (p *Planner) selectNodes(
	request *ParsedService, all []nodes.NodeInstance, leaving leavingNodes, ending sets.Set[string],
) Selection {
	spec := &request.Spec
	choice := p.chooseNodes(request, all, leaving, ending)
	s := Selection{LeftOut: choice.leftOut, leaving: leaving, lastResort: choice.lastResort}
	isUnselected := func(node LeftOut) bool { return node.Reason == notSelected }
	switch {
	case len(choice.chosen) == 0 && len(choice.offNetwork) > 0:
		request.Refusal = reconcile.JoinRefusals(request.Refusal, cloud.Refuse(cloud.NoTargets,
			"no selected Node is on network %s; attach an interface there, or change %s",
			spec.TargetNetwork, targetNetworkKey))
		// An edit that names the wrong network must not drain a live load balancer.
		spec.RemoveOnly = true
		spec.TargetNetwork = ""
		choice = p.chooseNodes(request, all, leaving, ending)
	case len(choice.offNetwork) > 0:
		s.Warnings = append(s.Warnings, cloud.Warnf(cloud.NodesLeftOut,
			"Nodes %s are not on network %s and get no traffic; attach them, or narrow %s",
			cloud.Summarize(choice.offNetwork), spec.TargetNetwork, TargetNodesKey))
	case len(choice.chosen) == 0 && slices.ContainsFunc(choice.leftOut, isUnselected):
		s.whyNone = fmt.Sprintf(
			"the Service's Node selector (%.200s) matches no Node that can serve; label a Node, or change the selector",
			request.selectorText())
	case len(choice.chosen) == 0:
		s.whyNone = fmt.Sprintf("no Node can be a target; `mooring describe service %s` says why for each",
			spec.Service)
	}

	s.targetList = p.lists.of(choice.chosen)
	s.all = p.lists.of(nodesWithInstances(all)).targets
	spec.Targets = s.targets
	return s
}

func (p *Planner) chooseNodes(
	request *ParsedService, all []nodes.NodeInstance, leaving leavingNodes, ending sets.Set[string],
) nodeChoice {
	spec := &request.Spec
	var choice nodeChoice
	var leavers []targetKey
	leaveOut := func(node, reason string) { choice.leftOut = append(choice.leftOut, LeftOut{node, reason}) }
	for _, node := range all {
		key := targetKey{node: node.Node.Name, instance: node.Instance, keepOnly: leaving.emptied.Has(node.Node.Name)}
		if nodes.IsExcluded(node.Node) && !key.keepOnly && !leaving.serving.Has(key.node) {
			leaveOut(key.node, "it has the label "+corev1.LabelNodeExcludeBalancers)
			continue
		}
		if reason := request.whyNot(node); reason != "" {
			leaveOut(key.node, reason)
			continue
		}
		if spec.TargetNetwork != "" {
			key.address = preferred(p.Settings.Networks.Addresses(node.Instance, spec.TargetNetwork), spec.Families)
			if !key.address.IsValid() {
				leaveOut(key.node, fmt.Sprintf("it is not on network %s", spec.TargetNetwork))
				choice.offNetwork = append(choice.offNetwork, key.node)
				continue
			}
		}
		if leaving.going.Has(key.node) || ending.Has(key.node) {
			leaveOut(key.node, beingRemoved)
			leavers = append(leavers, key)
			continue
		}
		choice.chosen = append(choice.chosen, key)
	}

	switch {
	case slices.ContainsFunc(choice.chosen, isRunning):
	case slices.ContainsFunc(leavers, isRunning):
		// A stopped Node serves nothing, so it cannot take the place of a leaving one.
		choice.fallBackOn(slices.DeleteFunc(leavers, func(key targetKey) bool { return !isRunning(key) }), leaving)
	case len(choice.chosen) == 0:
		choice.fallBackOn(leavers, leaving)
	}
	return choice
}

func isRunning(key targetKey) bool { return key.instance.State == cloud.Running }

// fallBackOn chooses leaving Nodes, which are better than none. One that is only drained may stay
// on, so it is better than one that is known to stop.
func (c *nodeChoice) fallBackOn(leavers []targetKey, leaving leavingNodes) {
	stops := func(key targetKey) bool { return leaving.stages[key.node] == nodes.Leaving }
	best := slices.DeleteFunc(slices.Clone(leavers), stops)
	if len(best) == 0 {
		best = leavers
	}
	c.chosen = append(c.chosen, best...)
	c.lastResort = sets.New[string]()
	for _, key := range best {
		c.lastResort.Insert(key.node)
	}
	c.leftOut = slices.DeleteFunc(c.leftOut, func(node LeftOut) bool { return c.lastResort.Has(node.Node) })
}

func nodesWithInstances(all []nodes.NodeInstance) []targetKey {
	keys := make([]targetKey, 0, len(all))
	for _, node := range all {
		if instance := node.KnownInstance(); instance != nil && !instance.PodsOnly {
			keys = append(keys, targetKey{node: node.Node.Name, instance: instance})
		}
	}
	return keys
}

// whyNot says why the Node is not selected, if it is not.
func (r *ParsedService) whyNot(node nodes.NodeInstance) string {
	if node.Instance != nil && node.Instance.PodsOnly {
		return "it runs one pod, and has no node ports"
	}
	if node.Problem != "" || r.Spec.RemoveOnly {
		return node.Problem
	}
	for key, wanted := range r.NodeLabels {
		if value, present := node.Node.Labels[key]; !present || wanted != "" && value != wanted {
			return notSelected
		}
	}
	if !r.Selector.Matches(labels.Set(node.Node.Labels)) {
		return notSelected
	}
	return ""
}

func (r *ParsedService) selectorText() string {
	return strings.Trim(r.Selector.String()+","+labels.Set(r.NodeLabels).String(), ",")
}

// preferred returns the first address in the Service's primary family: node ports
// listen in no family that the Service lacks, and a load balancer targets only one.
func preferred(addresses []netip.Addr, families []cloud.Family) netip.Addr {
	family := cloud.IPv4
	if len(families) > 0 {
		family = families[0]
	}
	for _, address := range addresses {
		if cloud.FamilyOf(address) == family {
			return address
		}
	}
	return netip.Addr{}
}
