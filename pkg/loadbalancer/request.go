package loadbalancer

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/finalizer"
)

// ParsedService is all that can be read from a Service without asking the cloud.
type ParsedService struct {
	// Spec has no targets yet.
	Spec     cloud.Spec
	Selector labels.Selector
	// NodeLabels are those that the provider's own annotations ask of a target.
	NodeLabels map[string]string
	// Refusal is every fault that stops changes other than to targets.
	Refusal error
	// Unsafe are the unknown keys that stop a new load balancer, and only warn on a live one.
	Unsafe   []cloud.Warning
	Warnings []cloud.Warning
	// MayTargetPods means that the Service is attached to target groups whose type is not known yet.
	MayTargetPods bool
	// Pool has the health check and the delays that its load balancer would get.
	Pool cloud.PoolInfo
}

var errRemoveOnly = errors.New("until then departed Nodes are removed, and no new Node is added")

// Class is the loadBalancerClass that always means Mooring.
const Class = "mooring.dev/load-balancer"

// Wants reports whether the Service's type and class ask Mooring for a load balancer.
func (p *Planner) Wants(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		!p.HasOtherClass(service) &&
		service.DeletionTimestamp == nil
}

// HasOtherClass reports whether the Service's class, or its lack of one, leaves it to another controller.
func (p *Planner) HasOtherClass(service *corev1.Service) bool {
	if p.isLeftToDefault(service) {
		// An edit of an annotation must not delete a load balancer: ManagedBy answers for such a Service.
		return !finalizer.Has(service, finalizer.Own)
	}
	class := ptr.Deref(service.Spec.LoadBalancerClass, Class)
	return class != Class && !slices.Contains(p.Backend.Capabilities().Classes, class)
}

// ManagedBy says whether the provider's annotations leave the Service to Mooring.
func (p *Planner) ManagedBy(service *corev1.Service) cloud.ManagedBy {
	if p.isLeftToDefault(service) {
		return cloud.Elsewhere
	}
	return p.Backend.Parse(p.baseSpec(service)).ManagedBy
}

// UsesNodeAddresses reports whether the Service depends on the Nodes' interfaces.
func UsesNodeAddresses(service *corev1.Service) bool {
	return service.Annotations[targetNetworkKey.String()] != "" || service.Annotations[NodeNetworkKey.String()] != ""
}

// Trimmed drops from a Service, in place, what no controller reads.
func Trimmed(service *corev1.Service) *corev1.Service {
	service.ManagedFields = nil
	delete(service.Annotations, corev1.LastAppliedConfigAnnotation)
	return service
}

// Identify names a Service as the model does.
func Identify(service *corev1.Service) cloud.Service {
	return cloud.Service{Namespace: service.Namespace, Name: service.Name, UID: cloud.UID(service.UID)}
}

// Published returns the IPs and host names in a Service's status.
func Published(service *corev1.Service) []string {
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP, ingress.Hostname)
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == "" })
}

// Read parses and validates a Service.
func (p *Planner) Read(service *corev1.Service) ParsedService {
	request := ParsedService{Spec: p.baseSpec(service)}
	spec := &request.Spec
	spec.ForbiddenNetworks = p.Settings.Networks.ForbiddenNetworks(service.Namespace)
	spec.Restricted = p.Settings.Policy.Restricted()
	request.Unsafe, request.Warnings = unknownKeys(service.Annotations, p.Settings.Driver.Annotations())

	reader := annotation.NewReader(service.Annotations)
	spec.Adopt = cloud.ResourceID(adoptKey.Or(reader, ""))
	spec.Upgrade = upgradeKey.Or(reader, false)
	spec.Overlap, spec.MayReplace = replaceKey.Get(reader)
	readAttachment(service, reader, spec)
	// Only a deletion uses the value, but a bad one is reported now.
	retainKey.Get(reader)

	var networkFault error
	if name, given := networkKey.Get(reader); given {
		spec.Network = p.Settings.Networks.Model(name)
		networkFault = p.Settings.Networks.Grant(name, service.Namespace)
	}
	rangesFault := readSourceRanges(service, &request)
	targetFault := p.readTargeting(service, &request)
	request.Refusal = reconcile.JoinRefusals(networkFault, targetFault, rangesFault, reader.Err())

	// A new Node must not get traffic while it is unclear which Nodes are meant, or which clients.
	if targetFault != nil || rangesFault != nil {
		spec.RemoveOnly = true
		spec.TargetNetwork = ""
		if len(spec.Published) > 0 {
			request.Refusal = reconcile.JoinRefusals(request.Refusal, errRemoveOnly)
		}
	}
	return request
}

// AsksForPods reports whether the Service asks for its pods to be the targets.
func (p *Planner) AsksForPods(service *corev1.Service) bool { return p.Read(service).Spec.PodTargets }

func (r *ParsedService) warnIgnored(format string, args ...any) {
	r.Warnings = append(r.Warnings, cloud.Warnf(cloud.IgnoredSetting, format, args...))
}

// readSourceRanges lets the Service's spec outrank Kubernetes' annotation.
func readSourceRanges(service *corev1.Service, request *ParsedService) error {
	inSpec := service.Spec.LoadBalancerSourceRanges
	annotated := service.Annotations[sourceRangesKey.String()]
	if len(inSpec) > 0 && strings.TrimSpace(annotated) != "" {
		request.warnIgnored("annotation %s has no effect beside spec.loadBalancerSourceRanges; remove it",
			sourceRangesKey)
	}

	ranges, err := annotation.List(sourceRange).Parse(cmp.Or(strings.Join(inSpec, ","), annotated))
	if err != nil {
		return cloud.Refuse(cloud.InvalidSetting, "the source ranges have a %.200s; each must be a CIDR", err)
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	request.Spec.SourceRanges = slices.Compact(ranges)
	request.Spec.RangesAnnotated = len(inSpec) == 0 && len(ranges) > 0
	return nil
}

// readTargeting decides where traffic goes: to pods, or to which Nodes and on which network.
func (p *Planner) readTargeting(service *corev1.Service, request *ParsedService) error {
	parsed := p.Backend.Parse(request.Spec)
	request.NodeLabels = parsed.NodeLabels
	request.Pool = parsed.Pool
	// The faults of this reader count only if Nodes are the targets.
	nodeReader := annotation.NewReader(service.Annotations)
	request.Selector = TargetNodesKey.Or(nodeReader, labels.Everything())

	// mooring.dev/targets outranks the provider's own annotations.
	providerDefault := toNodes
	if parsed.PodTargets {
		providerDefault = toPods
	}
	reader := annotation.NewReader(service.Annotations)
	to := targetsKey.Or(reader, providerDefault)
	if request.Spec.Attaches {
		to = request.attachedDestination(service, to)
	}
	if to == toPods {
		return cmp.Or(p.targetPods(service, request), reader.Err())
	}
	if err := reader.Err(); err != nil {
		return err
	}

	network, given := targetNetworkKey.Get(nodeReader)
	err := reconcile.JoinRefusals(nodeReader.Err(), parsed.NodeLabelsErr)
	if err != nil || !given {
		return err
	}
	return p.targetNetwork(service, request, network)
}

func (p *Planner) targetPods(service *corev1.Service, request *ParsedService) error {
	if !p.Backend.Capabilities().TargetsPods {
		return cloud.Refuse(cloud.Unsupported,
			"load balancers on %s send traffic only to whole machines, not to pods; remove %s",
			p.Settings.Provider, targetsKey)
	}
	request.Spec.PodTargets = true
	// Pods get another health check than Nodes do.
	request.Pool = p.Backend.Parse(request.Spec).Pool
	for _, key := range []string{TargetNodesKey.String(), targetNetworkKey.String()} {
		if _, present := service.Annotations[key]; present {
			request.warnIgnored("annotation %s has no effect on pod targets; remove it", key)
		}
	}
	return nil
}

func (p *Planner) targetNetwork(service *corev1.Service, request *ParsedService, network cloud.NetworkName) error {
	if err := p.Settings.Networks.Grant(network, service.Namespace); err != nil {
		return err
	}
	if !p.Backend.Capabilities().TargetsAddresses {
		return cloud.Refuse(cloud.Unsupported,
			"%s sends traffic to whole machines, not to one of their addresses; "+
				"remove %s, or select Nodes on that network with %s",
			p.Settings.Provider, targetNetworkKey, TargetNodesKey)
	}
	request.Spec.TargetNetwork = network
	return nil
}

// baseSpec copies the Service's own fields, and reads no annotation.
func (p *Planner) baseSpec(service *corev1.Service) cloud.Spec {
	spec := cloud.Spec{
		Cluster: p.Cluster,
		Service: Identify(service),
		Settings: cloud.Settings{
			Annotations:      service.Annotations,
			ClientIPAffinity: service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
			RequestedIP:      service.Spec.LoadBalancerIP,
			ControllerPorts:  p.Settings.ControllerPorts,
			NodePortOnly:     service.Spec.Type == corev1.ServiceTypeNodePort,
			OtherClass:       p.HasOtherClass(service),
			ServicesOnly:     p.Settings.ServicesOnly,
			Class:            ptr.Deref(service.Spec.LoadBalancerClass, ""),
		},
		ReadHints: cloud.ReadHints{Published: Published(service)},
	}
	for _, port := range service.Spec.Ports {
		spec.Ports = append(spec.Ports, portOf(port))
	}
	for _, family := range service.Spec.IPFamilies {
		spec.Families = append(spec.Families, cloud.Family(strings.ToLower(string(family))))
	}
	if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		spec.HealthCheckNodePort = service.Spec.HealthCheckNodePort
	}
	return spec
}

// portOf fills in the defaults that the API server would.
func portOf(from corev1.ServicePort) cloud.Port {
	port := cloud.Port{
		Name:     from.Name,
		Protocol: cmp.Or(cloud.Protocol(from.Protocol), cloud.TCP),
		Port:     from.Port,
		NodePort: from.NodePort,
	}
	if from.TargetPort.StrVal == "" {
		port.TargetPort = cmp.Or(from.TargetPort.IntVal, from.Port)
	}
	return port
}
