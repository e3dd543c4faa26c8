package describe

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/rollout"
)

// Service is a Service and its load balancer.
type Service struct {
	Namespace  string             `json:"namespace"`
	Name       string             `json:"name"`
	Type       corev1.ServiceType `json:"type"`
	Addresses  []string           `json:"addresses,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Path has the steps from a client to the pods, and Broken is the first that has a fault.
	Path   []cloud.PathFinding `json:"path"`
	Broken *cloud.PathFinding  `json:"broken,omitempty"`
	// LeftTo says to whom Mooring leaves the Service, and why, if it does.
	LeftTo string `json:"leftTo,omitempty"`
	// Resources are the load balancer and its parts.
	Resources    []cloud.Resource       `json:"resources"`
	LoadBalancer *LoadBalancer          `json:"loadBalancer"`
	Targets      []Target               `json:"targets"`
	TargetGroups []TargetGroup          `json:"targetGroups,omitempty"`
	LeftOut      []loadbalancer.LeftOut `json:"leftOut"`
	// Rollouts says when its pods will lose requests, and what to add.
	Rollouts []string `json:"rollouts"`
	Warnings []Event  `json:"warnings"`
	Hidden   Hidden   `json:"hidden,omitempty"`

	pools []listedPool
}

// LoadBalancer is the settings of a load balancer, as the cloud has them.
type LoadBalancer struct {
	ID       cloud.ResourceID `json:"id"`
	Exposure cloud.Exposure   `json:"exposure"`
	cloud.Summary
	HealthChecks []HealthCheck `json:"healthChecks"`
}

// HealthCheck is the check of one pool.
type HealthCheck struct {
	// ServicePort is zero if the check is for every port.
	ServicePort int32 `json:"servicePort,omitempty"`
	cloud.HealthCheck
	IntervalSeconds float64 `json:"intervalSeconds"`
	TimeoutSeconds  float64 `json:"timeoutSeconds"`
}

// Target is a registered target, with its Node and pod if it has them.
type Target struct {
	cloud.RegisteredTarget
	Node string `json:"node,omitempty"`
	Pod  string `json:"pod,omitempty"`
}

// Service describes the Service of that name.
func (d *Describer) Service(ctx context.Context, namespace, name string) (*Service, error) {
	service, err := d.Cluster.Client.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	view := &Service{
		Namespace: namespace, Name: name, Type: service.Spec.Type, Addresses: loadbalancer.Published(service),
		Conditions: service.Status.Conditions, LeftTo: d.leftTo(service), Hidden: Hidden{},
	}
	// The listing of the parts and the reading of the Nodes are the two slow steps.
	parts := lo.Async2(func() ([]cloud.Resource, error) {
		if err := d.cloudFault(); err != nil {
			return nil, err
		}
		return d.Core.LoadBalancers.Owned(ctx, service)
	})
	plan, err := d.plan(ctx, service)
	if view.Hidden.note(SectionLeftOut, err); err == nil {
		view.LeftOut = []loadbalancer.LeftOut{}
	}
	if plan != nil {
		view.LeftOut = append(view.LeftOut, plan.Selection.LeftOut...)
	}
	resources, err := (<-parts).Unpack()
	if err == nil {
		err = d.readLoadBalancers(ctx, resources, plan, view)
	}
	view.Hidden.note(SectionBalancers, err)
	d.walkPath(ctx, service, plan, view)
	view.Rollouts, err = d.rollouts(ctx, service)
	view.Hidden.note(SectionRollouts, err)
	view.Warnings, err = d.events(ctx, "Service", service, corev1.EventTypeWarning)
	view.Hidden.note(SectionEvents, err)
	return view, nil
}

func (d *Describer) leftTo(service *corev1.Service) string {
	if d.Core == nil || service.DeletionTimestamp != nil || d.isManaged(service) {
		return ""
	}
	if to := d.Core.LoadBalancers.LeftTo(service); to != "" || !d.Core.LoadBalancers.Wants(service) {
		return to
	}
	switch d.Core.LoadBalancers.ManagedBy(service) {
	case cloud.Disowned:
		return "you, because an annotation disowns the load balancer; remove it to give the Service back to Mooring"
	case cloud.Elsewhere:
		return "another controller, because " + d.whyElsewhere(service)
	}
	return ""
}

// whyElsewhere names the annotations without which the Service would be Mooring's.
func (d *Describer) whyElsewhere(service *corev1.Service) string {
	var causes []string
	for key, value := range service.Annotations {
		without := service.DeepCopy()
		if delete(without.Annotations, key); d.Core.LoadBalancers.ManagedBy(without) != cloud.Elsewhere {
			causes = append(causes, fmt.Sprintf("%s: %.100q", key, value))
		}
	}
	if len(causes) == 0 {
		return "of its annotations"
	}
	slices.Sort(causes)
	return "it has the annotation " + cloud.Summarize(causes)
}

func (d *Describer) isManaged(service *corev1.Service) bool {
	return d.Core.LoadBalancers.Wants(service) && d.Core.LoadBalancers.ManagedBy(service) == cloud.Managed
}

func (d *Describer) rollouts(ctx context.Context, service *corev1.Service) ([]string, error) {
	if err := d.cloudFault(); err != nil {
		return nil, err
	}
	advice, err := rollout.Advise(ctx, d.Cluster.Client, d.Core.LoadBalancers.Planner, service)
	if err != nil {
		return nil, err
	}
	return append([]string{}, advice...), nil
}

// plan is a whole one, since only that shows a rule or a listener that is missing.
func (d *Describer) plan(ctx context.Context, service *corev1.Service) (*loadbalancer.ServicePlan, error) {
	if err := d.cloudFault(); err != nil || !d.isManaged(service) {
		return nil, err
	}
	if err := d.Cluster.ReadNodes(ctx); err != nil {
		return nil, err
	}
	nodes, err := d.Core.Nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	d.Core.Handover.AssumeStopped()
	options := loadbalancer.PlanOptions{MaxAge: loadbalancer.CommandMaxAge}
	plan := d.Core.LoadBalancers.PlanService(ctx, service, nodes, options)
	if plan.Spec.Targets == nil {
		// It did not get as far as the Nodes.
		return nil, plan.Err
	}
	return plan, nil
}

func (d *Describer) readLoadBalancers(
	ctx context.Context, resources []cloud.Resource, plan *loadbalancer.ServicePlan, view *Service,
) error {
	var inUse *reading
	names := map[string]Target{}
	if plan != nil && plan.Existing != nil {
		inUse = &reading{plan.Found, plan.Spec, *plan.Existing}
		// One that is yet to be taken over has no owner tags.
		resources = lo.CoalesceSliceOrEmpty(resources, []cloud.Resource{plan.Existing.Resource})
	}
	if plan != nil {
		for target := range plan.Spec.AllTargets() {
			names[string(target.Instance.ID)] = Target{Node: target.Node}
			names[target.Address.String()] = Target{Node: target.Node, Pod: lo.FromPtr(target.Pod).Name}
		}
	}
	var shown *LoadBalancer
	targets := []Target{}
	addTargets := func(pools []listedPool) {
		view.pools = append(view.pools, pools...)
		for _, pool := range pools {
			for _, target := range pool.targets {
				targets = append(targets, Target{target, names[target.ID].Node, names[target.ID].Pod})
			}
		}
	}
	if plan != nil && plan.IsAttached() {
		pools, attachedTo, err := readAttachment(ctx, plan, view)
		if err != nil {
			return err
		}
		shown = attachedTo
		addTargets(pools)
	}
	for _, resource := range resources {
		if resource.Kind != cloud.KindLoadBalancer {
			continue
		}
		read, err := inUse, error(nil)
		if inUse == nil || inUse.candidate.ID != resource.ID {
			read, err = d.read(ctx, resource)
		}
		if err != nil {
			return err
		} else if read == nil {
			continue
		}
		pools, err := read.pools(ctx)
		if err == nil && (shown == nil || read == inUse) {
			shown, err = read.settings(ctx, pools)
		}
		if err != nil {
			return err
		}
		addTargets(pools)
	}
	slices.SortFunc(targets, func(a, b Target) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Port, b.Port))
	})
	view.Resources, view.LoadBalancer, view.Targets = append([]cloud.Resource{}, resources...), shown, targets
	return nil
}

func (r *reading) settings(ctx context.Context, pools []listedPool) (*LoadBalancer, error) {
	summary, err := r.found.Describe(ctx, r.candidate)
	return &LoadBalancer{
		ID: r.candidate.ID, Summary: summary,
		Exposure: lo.Ternary(r.candidate.Internal, cloud.ExposedInternal, cloud.ExposedPublic),
		HealthChecks: lo.Map(pools, func(pool listedPool, _ int) HealthCheck {
			check := pool.HealthCheck
			return HealthCheck{pool.ServicePort, check, check.Interval.Seconds(), check.Timeout.Seconds()}
		}),
	}, err
}
