package loadbalancer

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/pods"
)

// Planner works out what a Service's load balancer needs. It writes nothing, so the
// controller, drift checks and `mooring plan` all use it.
type Planner struct {
	Settings *config.Config
	Cluster  cloud.Cluster
	Backend  cloud.Backend
	Resolver *nodes.Resolver
	Nodes    corelisters.NodeLister
	Services corelisters.ServiceLister
	Pods     pods.Source
	// Handover is nil if the provider replaces no other controller.
	Handover *lbc.Handover

	nodes nodeResolver
	lists targetLists
	// firstRead is when a plan first read load balancers. No shared listing is older.
	firstRead atomic.Pointer[time.Time]
}

// ServicePlan is what may be done for a Service, and what it should be told.
type ServicePlan struct {
	*reconcile.Decision
	Selection Selection

	request ParsedService
	targets *reconcile.Targets
	// began is when its first read began.
	began time.Time
	// listingAge is the greatest age that a shared listing can have had when the plan used it.
	listingAge time.Duration
}

// CommandMaxAge lets all that one command plans use one listing of the account.
const CommandMaxAge = time.Minute

// PlanOptions change how a plan is made. The zero value plans everything from fresh reads.
type PlanOptions struct {
	// MaxAge is how old a shared read may be.
	MaxAge time.Duration
	// TargetsOnly finds the load balancer and plans its targets, and nothing else.
	TargetsOnly bool
	// Alone means that few other Services are being planned: see cloud.Spec.
	Alone bool

	// known is the load balancer that the Service had at its last sync.
	known cloud.ResourceID
	// firstSync means that nothing can have been created for the Service yet.
	firstSync bool
	// published takes the place of the Service's addresses, unless it is empty.
	published []string
	// targets are the remembered pools, which the plan updates.
	targets *reconcile.Targets
	// retire is needed only to apply the plan.
	retire func(context.Context, reconcile.Retirement) error
}

// PlanService plans the load balancer of a Service on the given Nodes.
func (p *Planner) PlanService(
	ctx context.Context, service *corev1.Service, nodes []*corev1.Node, options PlanOptions,
) *ServicePlan {
	if options.targets == nil {
		options.targets = &reconcile.Targets{}
	}
	knewOfPods := options.targets.Holds(cloud.PodTargets)
	plan := p.planOnce(ctx, service, nodes, options)
	if plan.IsAttached() && plan.Spec.PodTargets != targetsPods(plan.Spec, options.targets.Pools()) {
		// Only the first plan has shown the target groups' type.
		return p.planOnce(ctx, service, nodes, options)
	}
	if !knewOfPods && !plan.Spec.PodTargets && options.targets.Holds(cloud.PodTargets) {
		// The pools show a switch from pods to Nodes that is under way. The first plan did not
		// select the pods, and they still count.
		return p.planOnce(ctx, service, nodes, options)
	}
	return plan
}

func (p *Planner) planOnce(
	ctx context.Context, service *corev1.Service, nodes []*corev1.Node, options PlanOptions,
) *ServicePlan {
	plan := &ServicePlan{request: p.Read(service), targets: options.targets, began: time.Now()}
	spec := &plan.request.Spec
	spec.MaxAge = options.MaxAge
	spec.Alone = options.Alone
	spec.Known = options.known
	spec.FirstSync = options.firstSync
	if len(options.published) > 0 {
		spec.Published = options.published
	}

	var err error
	plan.Selection, err = p.selectFrom(ctx, service, &plan.request, nodes, plan.targets)
	var steps reconcile.Handover
	if err == nil && !options.TargetsOnly {
		steps, err = p.Handover.Read(ctx, service)
	}
	if err != nil {
		plan.Decision = &reconcile.Decision{Spec: *spec, Err: err}
		return plan
	}
	if steps.Unfinished() {
		// The other controller may have created something.
		spec.FirstSync = false
	}

	p.firstRead.CompareAndSwap(nil, new(time.Now()))
	plan.listingAge = min(options.MaxAge, time.Since(*p.firstRead.Load()))

	plan.Decision = reconcile.Plan(ctx, p.Backend, reconcile.Request{
		Spec:         *spec,
		Grants:       p.grants(*spec),
		Problems:     plan.request.problems(),
		Unwanted:     plan.Selection.all,
		UnwantedPods: plan.Selection.pods.unwanted,
		Check:        func(planned *cloud.Plan) []cloud.Problem { return p.checkExposure(*spec, planned) },
		Targets:      plan.targets,
		TargetsOnly:  options.TargetsOnly,
		Handover:     steps,
		Retain:       Retains(service.Annotations),
		Retire:       options.retire,
	})
	plan.Err = sayStillExposed(plan.Decision)
	return plan
}

// selectFrom finds the Nodes' instances, and fills in the request's targets.
func (p *Planner) selectFrom(
	ctx context.Context, service *corev1.Service, request *ParsedService,
	nodes []*corev1.Node, targets *reconcile.Targets,
) (Selection, error) {
	instances, err := p.nodes.resolve(ctx, p.Resolver, nodes)
	if err != nil {
		return Selection{}, err
	}
	pools := targets.Pools()
	request.Spec.PodTargets = targetsPods(request.Spec, pools)
	return p.selectTargets(ctx, service, request, instances, pools)
}

// hasSelection reports whether the plan got as far as selecting the targets.
func (p *ServicePlan) hasSelection() bool { return p.Selection.targetList != nil }

// foundNothing reports whether the cloud was read, and has no load balancer of the Service's.
func (p *ServicePlan) foundNothing() bool {
	return p.Found != nil && p.Existing == nil && !p.IsAttached()
}

// Warnings returns what the Service should be told, beside Err.
func (p *ServicePlan) Warnings() []cloud.Warning {
	return slices.Concat(p.settingWarnings(), p.Selection.warnings(p.Spec, p.targets))
}

func (p *ServicePlan) settingWarnings() []cloud.Warning {
	return slices.Concat(p.request.Warnings, p.SettingWarnings())
}

func (p *Planner) grants(spec cloud.Spec) reconcile.Grants {
	return reconcile.Grants{
		Adoptable: p.Settings.Adoptable,
		PublishedElsewhere: func(address string) bool {
			return p.isPublishedElsewhere(address, spec.Service.UID)
		},
	}
}

// isPublishedElsewhere reports whether another Service may have the address in its status.
func (p *Planner) isPublishedElsewhere(address string, except cloud.UID) bool {
	all, err := p.Services.List(labels.Everything())
	if err != nil {
		return true
	}
	for _, other := range all {
		if cloud.UID(other.UID) != except && slices.Contains(Published(other), address) {
			return true
		}
	}
	return false
}
