package loadbalancer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/report"
)

// The reasons of the condition LoadBalancerAttached. They also tell those who cannot ask the cloud,
// such as the webhook, what the groups hold.
const (
	attachedToPods  = "Pods"
	attachedToNodes = "Nodes"
	notAttached     = "NoTargetGroup"
)

const (
	shortestJoinDelay = 100 * time.Millisecond
	longestJoinDelay  = time.Minute
)

// attachedStatus is what a plan says about the condition LoadBalancerAttached.
type attachedStatus struct {
	// groups describes each group that holds the Service's targets.
	groups []string
	// withdrawn describes each that it had joined, and that is no longer granted.
	withdrawn []string
	pods      bool
	// over means that the Service neither names a group nor has targets in one.
	over bool
}

func attachedStatusOf(plan *ServicePlan) *attachedStatus {
	if plan.Attachment == nil {
		return nil
	}
	status := &attachedStatus{over: !plan.Spec.Attaches && !plan.IsAttached() && len(plan.Attachment.Withdrawn) == 0}
	for _, name := range plan.Attachment.Withdrawn {
		status.withdrawn = append(status.withdrawn, "leaving target group "+name+" (no longer granted)")
	}
	for _, group := range plan.Attachment.Groups {
		status.pods = status.pods || group.Pool.Info().Holds == cloud.PodTargets
		status.groups = append(status.groups, describeGroup(group))
	}
	return status
}

func describeGroup(group *reconcile.AttachedGroup) string {
	text := "target group " + group.Name
	if group.LoadBalancer != nil {
		text += " of load balancer " + group.LoadBalancer.Label()
	}
	if group.Leaving {
		return "leaving " + text
	}
	if group.KeepsEarlierTargets() {
		text += " (its earlier targets stay)"
	}
	return fmt.Sprintf("port %d: %s", group.Ports[0].Port, text)
}

// These find the names in the condition's message. Every later release must read them.
var (
	listedGroup     = regexp.MustCompile(`(?:leaving|:) target group ([^ ;]+)`)
	inheritingGroup = regexp.MustCompile(`: target group ([^ ;]+)[^;]* \(its earlier targets stay\)`)
)

func namesIn(message string, pattern *regexp.Regexp) []string {
	var names []string
	for _, match := range pattern.FindAllStringSubmatch(message, -1) {
		names = append(names, match[1])
	}
	return names
}

func (s *attachedStatus) message() string {
	groups := s.groups
	if len(groups) == 0 {
		groups = []string{"Mooring updates no target group for the Service"}
	}
	return strings.Join(slices.Concat(groups, s.withdrawn), "; ")
}

// joinDelay returns how long the plan must wait, because the condition does not list all of its groups yet.
// A target bears no owner. So after a crash, only the condition shows a group that the Service no longer names.
func (p *pass) joinDelay(plan *ServicePlan) time.Duration {
	attached := attachedStatusOf(plan)
	if attached == nil || lo.Every(plan.Spec.Joined, namesIn(attached.message(), listedGroup)) {
		p.memory.joiningSince = time.Time{}
		return 0
	}
	if p.memory.joiningSince.IsZero() {
		p.memory.joiningSince = time.Now()
	}
	// The wait grows while the status cannot be written.
	return min(max(time.Since(p.memory.joiningSince), shortestJoinDelay), longestJoinDelay)
}

// setAttached keeps the condition for as long as the Service may have the address of someone else's load
// balancer. Tenants cannot write it, so it also keeps that address from passing for proof in an adoption.
func (s Status) setAttached(service *corev1.Service) {
	attached := s.attached
	last := report.Condition(service, report.Attached)
	condition := metav1.Condition{Type: string(report.Attached), ObservedGeneration: service.Generation}
	switch {
	case attached == nil || len(attached.groups) == 0 && last == nil:
		return
	case attached.over && len(s.ingress) > 0:
		report.RemoveConditions(service, report.Attached)
		return
	case len(attached.groups) == 0:
		condition.Status = metav1.ConditionFalse
		condition.Reason = notAttached
		if last.Reason == attachedToPods {
			// Its pods may still be registered, and need their shutdown delay.
			condition.Reason = attachedToPods
		}
	default:
		condition.Status = metav1.ConditionTrue
		condition.Reason = attachedToNodes
		if attached.pods {
			condition.Reason = attachedToPods
		}
	}
	condition.Message = attached.message()
	meta.SetStatusCondition(&service.Status.Conditions, condition)
}
