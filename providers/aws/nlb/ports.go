package nlb

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
)

// port is one listener and its target group, as found and as wanted.
type port struct {
	model.Listener
	// listener and found are nil if they do not exist yet.
	listener *elbv2types.Listener
	// want gets its ARN from found, or from the change that creates it.
	found, want *model.TargetGroup
	// attributes is nil if they were not read.
	attributes map[string]string
	// certificates are the listener's further ones.
	certificates []string
	// filled is set once the wanted group has all of its first targets.
	filled bool

	// old is the target group that the listener must leave, if it still serves. See switch.go.
	old *model.TargetGroup
	// waits means that the listener stays on old in this plan.
	waits bool
	// stagingPort is set if, meanwhile, the wanted group is checked through a listener of its own. See staging.go.
	stagingPort int32
	// pausesDNSFailover means that the wanted group has no say in DNS yet. See dns.go.
	pausesDNSFailover bool
}

// isNew reports whether no listener has used the wanted group yet.
func (port *port) isNew() bool { return port.found == nil || len(port.found.LoadBalancers) == 0 }

// protocol is the wanted listener's.
func (port *port) protocol() model.Protocol {
	if port.TLS {
		return model.TLS
	}
	return port.Transport
}

// keepsListener reports whether the port's listener is there, with the wanted protocol.
func (port *port) keepsListener() bool {
	return port.listener != nil && port.listener.Protocol == port.protocol()
}

// choosePorts sets p.ports: the target group of each listener, and how far its switch has come.
func (p *planner) choosePorts(ctx context.Context) error {
	for _, listener := range p.Want.Listeners {
		key, err := p.keyFor(listener)
		if err != nil {
			return err
		}
		name := model.TargetGroupName(p.Spec.Service, p.Want.Name, key)
		p.ports = append(p.ports, &port{
			Listener: listener,
			listener: p.listenerOn(listener.Port),
			want:     &model.TargetGroup{TargetGroupKey: key, Name: name},
		})
	}
	if err := p.lookUpUnusedGroups(ctx); err != nil {
		return err
	}
	for _, port := range p.ports {
		if err := p.chooseGroup(port); err != nil {
			return err
		}
	}
	var reads []func() error
	for _, port := range p.ports {
		reads = append(reads, func() error { return p.readGroupAttributes(ctx, port) })
	}
	if err := api.Together(reads...); err != nil {
		return err
	}
	if err := p.chooseSwitches(ctx); err != nil {
		return err
	}
	return p.chooseDNSFailover(ctx)
}

// listenerOn returns nil if the load balancer has no listener on the port.
func (p *planner) listenerOn(number int32) *elbv2types.Listener {
	for _, listener := range p.listeners {
		if aws.ToInt32(listener.Port) == number {
			return &listener
		}
	}
	return nil
}

// lookUpUnusedGroups finds the wanted groups that an interrupted sync has made. A lookup of the load balancer shows
// only those that a listener uses.
func (p *planner) lookUpUnusedGroups(ctx context.Context) error {
	if p.Live == nil || p.Snapshot.Whole {
		return nil
	}
	var names []string
	for _, port := range p.ports {
		if p.match(port) == nil {
			names = append(names, port.want.Name)
		}
	}
	if err := p.Snapshot.LookUpTargetGroups(ctx, names); err != nil {
		return err
	}
	return p.readOwnGroups(ctx)
}

// chooseGroup sets the port's found group, and completes the wanted one.
func (p *planner) chooseGroup(port *port) error {
	var foundCheck *model.HealthCheck
	port.found = p.match(port)
	if port.found != nil {
		port.want.ARN = port.found.ARN
		port.want.Name = port.found.Name
		foundCheck = &port.found.Check
	} else if p.Snapshot.TargetGroup(port.want.Name) != nil {
		return cloud.Refuse(cloud.NotOwner,
			"target group %q exists but is not this load balancer's; delete it", port.want.Name)
	}
	check, problems := p.Want.TargetCheck(port.Listener, foundCheck)
	port.want.Check = check
	p.Report(problems...)
	p.warnOfTranslation(port)
	return nil
}

// match returns the existing target group that fits the port, or nil. It prefers the one that the listener uses.
func (p *planner) match(port *port) *model.TargetGroup {
	if current := p.forwards[port.Port]; current != nil && p.fits(current, port) {
		return current
	}
	for _, group := range p.ownGroups {
		if p.fits(group, port) {
			return group
		}
	}
	return nil
}

func (p *planner) fits(group *model.TargetGroup, port *port) bool {
	key := group.TargetGroupKey
	// Each pod is registered with its own port. The group's port matters only to the node rules of a load balancer
	// without security groups.
	if key.PodsOf != 0 && (p.Live == nil || len(p.Live.Groups) > 0) {
		key.Port = port.want.Port
	}
	return key == port.want.TargetGroupKey && !p.inherited.Has(group.ARN)
}

// keyFor returns the settings of the listener's target group that cannot be changed later.
func (p *planner) keyFor(listener model.Listener) (model.TargetGroupKey, error) {
	key := model.TargetGroupKey{
		Port:       listener.NodePort,
		Protocol:   listener.Transport,
		TargetType: elbv2types.TargetTypeEnumInstance,
		Family:     cloud.IPv4,
	}
	if listener.TLS && p.Want.Backend == model.BackendTLS {
		key.Protocol = model.TLS
	}
	ipv6Only := p.needsIPv6Targets(listener)
	if ipv6Only {
		key.Family = cloud.IPv6
	}

	if p.Want.Pods {
		if !slices.Contains(p.Spec.Families, key.Family) {
			return key, cloud.Refuse(cloud.Unsupported,
				"port %d needs %s pods on this load balancer, and the Service has none; change spec.ipFamilies",
				listener.Port, key.Family)
		}
		key.TargetType = elbv2types.TargetTypeEnumIp
		key.PodsOf = listener.Port
		key.Port = cmp.Or(listener.TargetPort, model.NamedPort)
		return key, nil
	}

	network := p.Spec.TargetNetwork
	addressesUnknown := p.Spec.RemoveOnly || network != "" && len(p.Spec.Targets) == 0
	if present := p.groupOfNodeAddresses(); present != nil && addressesUnknown {
		key.TargetType = present.TargetType
		key.Family = present.Family
		return key, nil
	}
	if network == "" {
		return key, nil
	}
	key.TargetType = elbv2types.TargetTypeEnumIp
	if len(p.Spec.Targets) > 0 {
		key.Family = cloud.FamilyOf(p.Spec.Targets[0].Address)
	}
	if key.Family == cloud.IPv6 && !p.place.DualStack || key.Family == cloud.IPv4 && ipv6Only {
		return key, cloud.Refuse(cloud.Unsupported,
			"the Nodes' addresses on network %q are %s, which port %d cannot reach with the Service's ipFamilies; "+
				"change one of them",
			network, key.Family, listener.Port)
	}
	return key, nil
}

func (p *planner) needsIPv6Targets(listener model.Listener) bool {
	if !p.place.ServesIPv6 {
		return false
	}
	// AWS translates TCP between the families, but not UDP.
	if listener.Transport != model.TCP || !slices.Contains(p.Spec.Families, cloud.IPv4) {
		return true
	}
	if !p.Want.IPv6Targets || !p.Want.Pods {
		return p.Want.IPv6Targets
	}
	// A dual-stack Service may select pods that have only IPv4. While it has none, nothing changes.
	if current := p.forwards[listener.Port]; len(p.Spec.Pods) == 0 && current != nil && current.PodsOf != 0 {
		return current.Family == cloud.IPv6
	}
	return !p.Spec.PodsLack(cloud.IPv6)
}

// groupOfNodeAddresses returns a target group in use that holds Nodes by address, or nil.
func (p *planner) groupOfNodeAddresses() *model.TargetGroup {
	for _, group := range p.ownGroups {
		if len(group.LoadBalancers) > 0 && group.ByAddress() && group.PodsOf == 0 {
			return group
		}
	}
	return nil
}

// warnOfTranslation is for a Local Service, which exists to keep the client's address.
func (p *planner) warnOfTranslation(port *port) {
	isLocal := p.Spec.HealthCheckNodePort != 0
	if !isLocal || !p.place.ServesIPv6 || port.SendsProxyHeader() || port.Transport != model.TCP {
		return
	}
	for _, family := range p.Spec.Families {
		if family != port.want.Family {
			p.Plan.Warn(cloud.Unsupported,
				"pods do not see the address of %s clients, because AWS reaches the Nodes over %s; "+
					"use the PROXY protocol, or one Service for each IP family",
				family, port.want.Family)
		}
	}
}
