package loadbalancer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

// Status is what was last seen of a Service's load balancer. The Service's address,
// conditions and Warnings follow from it.
type Status struct {
	// Known is false until this process has made a whole plan. Until then only the targets
	// may be known.
	Known     bool
	ManagedBy cloud.ManagedBy
	// Err is why the last sync did not give the Service all that it asks for.
	Err error
	// RefusedOnReads means that Err is a refusal that rests on what the cloud showed, and not
	// on the Service alone.
	RefusedOnReads bool
	// Waiting means that Err is no failure yet: the cloud is busy or throttles. The caller of
	// a pass sets it, because the caller decides how long to wait.
	Waiting bool
	// Pending means that the cloud is still at work, or that a change has more steps.
	Pending bool
	// TargetsErr is a failure to update the targets that Err does not cover.
	TargetsErr error

	ingress []cloud.Ingress
	// annotations are those that the provider wants on the Service.
	annotations map[string]string
	// ports say what a client would meet, if portsKnown is set.
	ports      []cloud.PortState
	portsKnown bool
	// zones are those in which the load balancer reaches targets. Nil means all.
	zones sets.Set[string]
	// waitingFor is the step that a change waits for, if it waits.
	waitingFor string
	// replacement is set while one is under way. notReplacing means that surely none is.
	replacement  *reconcile.Replacement
	notReplacing bool
	// attached is nil if there is no news of an attachment.
	attached *attachedStatus
	// absent means that the load balancer was searched for and not found.
	absent bool
	// addressGone means that no other load balancer has the published address either.
	addressGone     bool
	settingWarnings []cloud.Warning
	targets         targetStatus
}

// targetStatus is the part of a Status that a target update can change.
type targetStatus struct {
	warnings []cloud.Warning
	// emptyPorts are those that have no target.
	emptyPorts []int32
	gates      PodGates
	departures Departures
}

// statusOf describes the load balancer after a plan, as far as that has been applied.
func statusOf(plan *ServicePlan, applyErr error) Status {
	outcome, hasOutcome := plan.Outcome()
	status := Status{
		Err:             cmp.Or(plan.Err, applyErr),
		RefusedOnReads:  plan.Found != nil && plan.request.Refusal == nil && cloud.IsRefusal(plan.Err),
		ports:           outcome.Ports,
		portsKnown:      hasOutcome,
		zones:           outcome.Zones,
		attached:        attachedStatusOf(plan),
		replacement:     plan.Replacement,
		notReplacing:    hasOutcome || plan.foundNothing(),
		absent:          plan.foundNothing(),
		addressGone:     plan.foundNothing() && (plan.Gone || plan.Err == nil),
		settingWarnings: plan.settingWarnings(),
		targets:         targetStatusOf(plan.targets, plan.Spec, plan.Selection),
	}
	if plan.Err != nil {
		// The plan's changes were only those that keep the targets up to date.
		if err := cmp.Or(plan.TargetsErr, applyErr); !cloud.IsRefusal(err) {
			status.TargetsErr = err
		}
		return status
	}
	status.annotations = outcome.Annotations
	status.waitingFor = outcome.Waiting
	status.Pending = outcome.Pending > 0
	if mayPublish(plan, outcome, applyErr) {
		status.ingress = outcome.Ingress
	}
	return status
}

func targetStatusOf(targets *reconcile.Targets, spec cloud.Spec, selection Selection) targetStatus {
	status := targetStatus{warnings: selection.warnings(spec, targets), gates: selection.gates(targets)}
	status.departures = selection.departures(targets)
	for _, port := range spec.Ports {
		if !targets.HasTargets(port.Port) {
			status.emptyPorts = append(status.emptyPorts, port.Port)
		}
	}
	return status
}

// mayPublish holds a new address back until clients can use it.
func mayPublish(plan *ServicePlan, outcome cloud.Outcome, applyErr error) bool {
	for _, entry := range outcome.Ingress {
		if slices.Contains(plan.Spec.Published, entry.Address()) {
			return true
		}
	}
	listening := 0
	for _, port := range outcome.Ports {
		if port.Listening {
			listening++
		}
	}
	if applyErr != nil {
		// An adopted load balancer may still admit whom its last owner did.
		return !plan.Adopting && listening == len(plan.Spec.Ports)
	}
	return listening > 0
}

// Gates says which gated pods the load balancer is waiting for.
func (s Status) Gates() PodGates { return s.targets.gates }

// Warnings returns what the Service should get a Warning Event for, the gravest first.
func (s Status) Warnings() []cloud.Warning {
	var failures []cloud.Warning
	if s.Err != nil && !s.Waiting {
		failures = append(failures, cloud.Explain(s.Err))
	}
	if s.TargetsErr != nil && !cloud.IsWait(s.TargetsErr) {
		failures = append(failures, cloud.Explain(s.TargetsErr))
	}
	return lo.Uniq(slices.Concat(failures, s.settingWarnings, s.targets.warnings))
}

// AnnotationChanges returns the annotations that the provider wants on the Service,
// and that it lacks.
func (s Status) AnnotationChanges(service *corev1.Service) map[string]string {
	changes := map[string]string{}
	for key, value := range s.annotations {
		if service.Annotations[key] != value {
			changes[key] = value
		}
	}
	return changes
}

// ServiceChanges lists what a sync would write on the Service itself, conditions aside.
func (p *ServicePlan) ServiceChanges(service *corev1.Service) []cloud.Change {
	status := statusOf(p, nil)
	var changes []cloud.Change
	annotations := status.AnnotationChanges(service)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		changes = append(changes, cloud.Change{
			Action:  cloud.Update,
			Subject: "annotation " + key,
			Old:     service.Annotations[key],
			New:     annotations[key],
		})
	}
	if status.absent && p.Err == nil {
		// The address of a load balancer that is yet to be made is not known.
		return changes
	}
	old := ingressText(service)
	wanted := ingressText(status.AppliedTo(service))
	if old != wanted {
		changes = append(changes, cloud.Change{Action: cloud.Update, Subject: "status", Old: old, New: wanted})
	}
	return changes
}

func ingressText(service *corev1.Service) string {
	var texts []string
	for _, entry := range service.Status.LoadBalancer.Ingress {
		text := cmp.Or(entry.IP, entry.Hostname)
		if entry.IPMode != nil && *entry.IPMode == corev1.LoadBalancerIPModeProxy {
			text += " (ipMode Proxy)"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ", ")
}
