package loadbalancer

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

// Preview is what can be said of a Service without the cloud or the cluster.
type Preview struct {
	// LeftTo is set if Mooring would not serve the Service. The rest is then empty.
	LeftTo string `json:"leftTo,omitempty"`
	// Kind is the cloud's name for this kind of load balancer.
	Kind       string `json:"kind,omitempty"`
	Public     bool   `json:"public"`
	PodTargets bool   `json:"podTargets"`
	// Attaches means that it uses target groups that someone else owns. The three above are then not known.
	Attaches bool `json:"attaches,omitempty"`
	// Refusals stop the load balancer, or any change to the settings of one that serves.
	Refusals []cloud.Warning `json:"refusals,omitempty"`
	Warnings []cloud.Warning `json:"warnings,omitempty"`
	// Unknown are the questions that only the cloud can answer.
	Unknown []string `json:"unknown,omitempty"`
}

// Summary says what kind of load balancer it is, who can reach it, and where it sends traffic.
func (p Preview) Summary() string {
	if p.Attaches {
		return "a place in target groups that someone else owns"
	}
	exposure := "an internal"
	if p.Public {
		exposure = "a public"
	}
	targets := "Nodes"
	if p.PodTargets {
		targets = "pods"
	}
	return fmt.Sprintf("%s %s, with %s as targets", exposure, cmp.Or(p.Kind, "load balancer"), targets)
}

// Preview judges a Service of type LoadBalancer as a sync would, up to its first read. It takes
// the load balancer for a new one, and makes no call.
func (p *Planner) Preview(service *corev1.Service) Preview {
	if to := p.whoElseServes(service); to != "" {
		return Preview{LeftTo: to}
	}
	request := p.Read(withAllocations(service))
	spec := request.Spec
	if spec.Attaches {
		return p.previewAttached(request)
	}
	var expected cloud.Preview
	if previewer, ok := p.Backend.(cloud.Previewer); ok {
		expected = previewer.Preview(spec)
	}
	preview := Preview{
		Kind:       expected.Kind,
		Public:     !expected.Internal,
		PodTargets: spec.PodTargets,
		Warnings:   request.Warnings,
		Unknown:    expected.Unknown,
	}
	if spec.Adopt != "" {
		preview.Unknown = append(preview.Unknown, fmt.Sprintf(
			"whether load balancer %.200q may be adopted; it keeps its own kind and exposure", spec.Adopt))
	}

	references, undecided := p.decidableReferences(service.Namespace, expected.References)
	preview.Unknown = append(preview.Unknown, undecided...)
	problems := slices.Concat(
		request.problems(),
		p.Backend.Parse(spec).Problems,
		expected.Problems,
		p.checkExposure(spec, &cloud.Plan{Internal: expected.Internal, References: references}),
	)
	serving := len(spec.Published) > 0
	for _, problem := range lo.Uniq(problems) {
		if reconcile.Refuses(problem, serving) {
			preview.Refusals = append(preview.Refusals, problem.Warning)
		} else {
			preview.Warnings = append(preview.Warnings, problem.Warning)
		}
	}
	return preview
}

// whoElseServes returns "" if Mooring would serve the Service.
func (p *Planner) whoElseServes(service *corev1.Service) string {
	if p.HasOtherClass(service) {
		class := ptr.Deref(service.Spec.LoadBalancerClass, "")
		return cmp.Or(p.LeftTo(service), "the controller of loadBalancerClass "+class)
	}
	switch p.ManagedBy(service) {
	case cloud.Elsewhere:
		return cmp.Or(p.LeftTo(service), "another controller, as an annotation says")
	case cloud.Disowned:
		return "no controller, because an annotation disowns the load balancer"
	default:
		return ""
	}
}

// decidableReferences returns those that the policy can judge by the names that the Service
// gives, and a question for each of the others.
func (p *Planner) decidableReferences(
	namespace string, named []cloud.NamedReference,
) (references []cloud.Reference, undecided []string) {
	for _, one := range named {
		reference := cloud.Reference{Kind: one.Kind, ID: one.Name}
		refused := len(p.Settings.Policy.Check(namespace, []cloud.Reference{reference})) > 0
		if refused && p.Settings.Policy.MayGrantByOtherName(namespace, one) {
			undecided = append(undecided,
				fmt.Sprintf("whether policy.%s grants %.200q under another of its names", one.Kind, one.Name))
			continue
		}
		references = append(references, reference)
	}
	return references, undecided
}

// firstNodePort is where the API server's default range begins.
const firstNodePort = 30000

// withAllocations returns a copy with stand-ins for what the API server would allocate.
func withAllocations(service *corev1.Service) *corev1.Service {
	service = service.DeepCopy()
	service.UID = cmp.Or(service.UID, "00000000-0000-0000-0000-000000000000")
	spec := &service.Spec
	if spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, firstNodePort)
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
		if ptr.Deref(spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack {
			spec.IPFamilies = append(spec.IPFamilies, corev1.IPv6Protocol)
		}
	}
	if !ptr.Deref(spec.AllocateLoadBalancerNodePorts, true) {
		return service
	}

	// TCP and UDP on one port get one node port.
	nodePorts := map[int32]int32{}
	for _, port := range spec.Ports {
		nodePorts[port.Port] = cmp.Or(nodePorts[port.Port], port.NodePort)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		nodePorts[port.Port] = cmp.Or(nodePorts[port.Port], firstNodePort+1+int32(i))
		port.NodePort = cmp.Or(port.NodePort, nodePorts[port.Port])
	}
	return service
}

// problems are the Service's faults in the settings that all clouds share.
func (r *ParsedService) problems() []cloud.Problem {
	problems := reconcile.Blocking(r.Refusal)
	for _, warning := range r.Unsafe {
		problems = append(problems, cloud.Problem{Warning: warning, Severity: cloud.Unsafe})
	}
	return problems
}
