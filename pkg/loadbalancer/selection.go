package loadbalancer

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/report"
)

// Selection is the Nodes and pods that a Service's traffic should go to.
type Selection struct {
	// targetList has the selected Nodes.
	*targetList
	// all are the Nodes that have an instance, selected or not.
	all      []cloud.Target
	pods     podSelection
	LeftOut  []LeftOut
	Warnings []cloud.Warning
	// whyNone gives the cause and the fix if nothing is selected.
	whyNone string

	leaving    leavingNodes
	lastResort sets.Set[string]
	// localGates is nil unless the Service is Local, and its targets are Nodes.
	localGates *localGates

	// These cover the Nodes and the pods.
	digest       uint64
	networkNeeds networkNeeds
}

// selectTargets fills in the request's targets. The pools are those that the Service is
// known to have.
func (p *Planner) selectTargets(
	ctx context.Context, service *corev1.Service, request *ParsedService,
	all []nodes.NodeInstance, pools []cloud.PoolInfo,
) (Selection, error) {
	spec := &request.Spec
	var ending sets.Set[string]
	var endingErr error
	if checksNodePort(*request, pools) {
		ending, endingErr = p.endingNodes(ctx, service)
	}
	if endingErr != nil && !cloud.IsRefusal(endingErr) {
		return Selection{}, endingErr
	}
	leaving := findLeaving(*request, all, pools)
	goingNodes := leaving.going
	var gates *localGates
	if spec.HealthCheckNodePort != 0 {
		// Without the right to read pods, a leaving Node stays: it may have the only one.
		if err := p.sortLocal(ctx, service, &leaving, all); err != nil && !cloud.IsRefusal(err) {
			return Selection{}, err
		}
		if !spec.PodTargets {
			gates = p.findLocalGates(service, all)
			spec.GatedNodes = gates.nodes()
		}
	}
	s := p.selectNodes(request, all, leaving, ending)
	s.localGates = gates
	if endingErr != nil {
		s.Warnings = append(s.Warnings, cloud.Warnf(report.MissingPermission,
			"a Node gets traffic until its last pod has stopped: %v", endingErr))
	}

	holdsPods := slices.ContainsFunc(pools, func(pool cloud.PoolInfo) bool { return pool.Holds == cloud.PodTargets })
	if spec.PodTargets || holdsPods {
		var err error
		s.pods, err = p.selectPods(ctx, service, *spec, all)
		if err != nil && !cloud.IsRefusal(err) {
			return Selection{}, err
		}
		servesNodes := len(spec.Published) > 0 && !holdsPods
		if err != nil && servesNodes && service.Annotations[targetsKey.String()] == "" {
			// Only an annotation that Mooring used to ignore asks for pods. That must not stop other edits.
			spec.PodTargets = false
			s.Warnings = append(s.Warnings, cloud.Explain(err))
		}
		if spec.PodTargets {
			request.Refusal = reconcile.JoinRefusals(request.Refusal, err, s.pods.refusal)
			s.forgetNodeProblems()
		}
		s.pods.dropDaemons(goingNodes)
		spec.Pods = s.pods.wanted
		spec.FindPod = s.pods.find
	}

	s.digest = s.targetList.digest ^ s.pods.digest()
	s.networkNeeds = s.targetList.networkNeeds + networkNeedsOf(spec.Pods)
	if s.pods.refusal != nil {
		// This makes a target update ask for a sync when the refusal begins or ends.
		s.networkNeeds += ",refused"
	}
	return s, nil
}

// forgetNodeProblems is for a Service whose traffic goes to its pods.
func (s *Selection) forgetNodeProblems() {
	s.LeftOut = nil
	s.Warnings = nil
	s.whyNone = ""
	if s.pods.wanted != nil && len(s.pods.wanted) == 0 {
		s.whyNone = "the Service has no pod that is ready and can be a target"
	}
}

// checksNodePort reports whether Nodes are healthy for as long as a pod answers on them.
// kube-proxy's own check fails as soon as a Node's last pod begins to terminate.
func checksNodePort(request ParsedService, pools []cloud.PoolInfo) bool {
	kubeProxyPort := request.Spec.HealthCheckNodePort
	if kubeProxyPort == 0 {
		return false
	}
	if len(pools) == 0 && !request.Spec.PodTargets && request.Pool.HealthCheck.Interval > 0 {
		pools = []cloud.PoolInfo{request.Pool}
	}
	return slices.ContainsFunc(pools, func(pool cloud.PoolInfo) bool {
		return pool.Holds != cloud.PodTargets && pool.HealthCheck.Port != kubeProxyPort
	})
}

// warnings joins what the selection and the pools have to say. The selection knows
// better why nothing is selected, and the pools whether old targets still serve.
func (s Selection) warnings(spec cloud.Spec, targets *reconcile.Targets) []cloud.Warning {
	warnings := slices.Clone(s.Warnings)
	if spec.PodTargets {
		warnings = s.pods.warnings(targets.Leaving())
	}
	stillServed := len(spec.Ports) > 0 && targets.HasTargets(spec.Ports[0].Port)
	switch {
	case s.whyNone == "" || spec.PodTargets && stillServed:
		return append(warnings, targets.Warnings()...)
	case targets.Replacing():
		return append(warnings, cloud.Warnf(cloud.OldTargetsKept,
			"Nodes that are no longer selected still get the traffic, because %s", s.whyNone))
	}
	return append(warnings, cloud.Warnf(cloud.NoTargets, "nothing is served, because %s", s.whyNone))
}

// gates says which gated pods need wait no longer.
func (s Selection) gates(targets *reconcile.Targets) PodGates {
	gates := PodGates{
		Known:    true,
		Targeted: s.pods.wanted != nil && targets.Holds(cloud.PodTargets),
		Waits:    targets.GateWaits(),
		passed:   maps.Clone(s.pods.gated),
	}
	for _, name := range targets.AwaitedPods() {
		delete(gates.passed, name)
	}
	for _, pool := range targets.Pools() {
		if pool.Gate != "" {
			gates.Others = append(gates.Others, corev1.PodConditionType(pool.Gate))
		}
	}
	s.localGates.judge(&gates, targets)
	return gates
}

// leavingTargetsNeedMore reports whether the targets that are leaving need a rule or a zone
// that the wanted ones do not.
func leavingTargetsNeedMore(spec cloud.Spec) bool {
	if len(spec.Leaving) == 0 {
		return false
	}
	if networkNeedsOf(spec.Targets, spec.Pods, spec.Leaving) != networkNeedsOf(spec.Targets, spec.Pods) {
		return true
	}
	return !podZonesOf(spec.Pods).IsSuperset(podZonesOf(spec.Leaving))
}
