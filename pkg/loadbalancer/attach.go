package loadbalancer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/report"
)

const (
	// maxTargetGroups is as many listeners as an NLB can have.
	maxTargetGroups = 50
	// maxGroupName is longer than any target group's ARN.
	maxGroupName = 200
)

var (
	portGroups = annotation.Type[[]cloud.PortGroup]{
		Allowed: fmt.Sprintf("up to %d comma-separated port=group pairs", maxTargetGroups),
		Parse:   parsePortGroups,
	}
	targetGroupsKey = annotation.Declare(Annotations, portGroups, annotation.Doc{
		Name: "target-groups", Default: "a load balancer of its own",
		Help: "[Attach](attach.md) each port, by name or number, to an existing target group, by name or ARN.",
	})
)

func parsePortGroups(value string) ([]cloud.PortGroup, error) {
	entries, err := annotation.List(annotation.Type[cloud.PortGroup]{Parse: parsePortGroup}).Parse(value)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 || len(entries) > maxTargetGroups {
		return nil, annotation.ErrNotAllowed
	}
	return entries, nil
}

func parsePortGroup(text string) (cloud.PortGroup, error) {
	port, group, _ := strings.Cut(text, "=")
	entry := cloud.PortGroup{Port: strings.TrimSpace(port), Group: strings.TrimSpace(group)}
	if entry.Port == "" || entry.Group == "" || len(entry.Port)+len(entry.Group) > maxGroupName {
		return cloud.PortGroup{}, annotation.ErrNotAllowed
	}
	return entry, nil
}

// readAttachment fills in what the Service asks of target groups that someone else owns. A value that
// cannot be read still means that it wants no load balancer of its own.
func readAttachment(service *corev1.Service, reader *annotation.Reader, spec *cloud.Spec) {
	_, spec.Attaches = targetGroupsKey.Raw(reader)
	spec.TargetGroups, _ = targetGroupsKey.Get(reader)
	if condition := report.Condition(service, report.Attached); condition != nil {
		spec.WasAttached = true
		spec.Joined = namesIn(condition.Message, listedGroup)
		spec.Inheriting = namesIn(condition.Message, inheritingGroup)
	}
}

// attachedDestination returns what the Service's groups were last seen to hold. Until they have been
// seen, it goes by what the Service asks for.
func (r *ParsedService) attachedDestination(service *corev1.Service, asked destination) destination {
	condition := report.Condition(service, report.Attached)
	switch {
	case condition == nil || condition.Reason == notAttached:
		_, stated := service.Annotations[targetsKey.String()]
		r.MayTargetPods = !stated && asked != toPods
		return asked
	case condition.Reason == attachedToPods:
		return toPods
	}
	return toNodes
}

// targetsPods lets the type of an attached Service's groups decide between Nodes and pods, once it is known.
func targetsPods(spec cloud.Spec, pools []cloud.PoolInfo) bool {
	isAttached := func(pool cloud.PoolInfo) bool { return pool.Attached }
	if !spec.Attaches || !slices.ContainsFunc(pools, isAttached) {
		return spec.PodTargets
	}
	return slices.ContainsFunc(pools, func(pool cloud.PoolInfo) bool {
		return pool.Attached && pool.Holds == cloud.PodTargets
	})
}

// scopeOf returns the scope of all that goes with the Service.
func (p *Planner) scopeOf(ctx context.Context, service *corev1.Service) (cloud.Scope, error) {
	owner := Identify(service)
	scope := cloud.Scope{Cluster: p.Cluster.ID, Service: &owner}
	namesake, err := p.Services.Services(service.Namespace).Get(service.Name)
	if err == nil && namesake.UID != service.UID {
		// A grant is for whichever Service has the name.
		scope.SkipAttachments = true
		return scope, nil
	}
	request := p.Read(service)
	if !request.Spec.Attaches && !request.Spec.WasAttached {
		return scope, nil
	}
	scope.Groups = append([]string{}, request.Spec.Joined...)
	// A group that is only named may be full of another's targets. But a status that was lost, or that
	// the framework's controller writes, does not say which ones the Service has joined.
	if report.Condition(service, report.SettingsApplied) == nil {
		for _, entry := range request.Spec.TargetGroups {
			scope.Groups = append(scope.Groups, entry.Group)
		}
	}
	// Listing from a cache cannot fail.
	nodes, _ := p.Nodes.List(labels.Everything())
	selection, err := p.selectFrom(ctx, service, &request, nodes, &reconcile.Targets{})
	if err != nil {
		return scope, fmt.Errorf("tell which targets are the Service's: %w", err)
	}
	scope.IsTarget = cloud.TargetTest(selection.all, request.Spec.Pods, selection.pods.unwanted)
	return scope, nil
}

// previewAttached is Preview for a Service that names target groups. Only the cloud knows their load balancer.
func (p *Planner) previewAttached(request ParsedService) Preview {
	preview := Preview{
		Attaches: true,
		Warnings: request.Warnings,
		Unknown: []string{fmt.Sprintf(
			"whether its target groups exist with the tag %s, what they hold, and where their load balancer is",
			cloud.GrantTag)},
	}
	for _, problem := range slices.Concat(request.problems(), p.Backend.Parse(request.Spec).Problems) {
		if reconcile.Refuses(problem, false) {
			preview.Refusals = append(preview.Refusals, problem.Warning)
		} else {
			preview.Warnings = append(preview.Warnings, problem.Warning)
		}
	}
	return preview
}
