package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
)

// backend is one port on some targets.
type backend struct {
	protocol        cloud.Protocol
	port, checkPort int32
	family          cloud.Family
	subnets         subnets.List
	// group is nil for a classic load balancer.
	group *model.TargetGroup
}

// backendsOf needs no call: the listing has the ports, and the Spec has the targets.
func backendsOf(subject Subject, entry entrance, all subnets.List) []backend {
	spec := subject.Spec
	// Targets in another zone than the load balancer's get no traffic.
	all = slices.DeleteFunc(slices.Clone(all), func(subnet subnets.Subnet) bool {
		return !slices.ContainsFunc(entry.subnets, func(own subnets.Subnet) bool { return own.Zone == subnet.Zone })
	})
	ofNodes := subnetsOf(spec.Targets, all)

	var backends []backend
	for _, described := range subject.Live.Classic.ListenerDescriptions {
		port := aws.ToInt32(lo.FromPtr(described.Listener).InstancePort)
		backends = append(backends, backend{
			protocol: cloud.TCP, port: port, checkPort: subject.Live.ClassicCheck().PortOn(port),
			family: cloud.IPv4, subnets: ofNodes,
		})
	}
	for _, group := range subject.Snapshot.UsedBy(subject.Live) {
		for _, served := range spec.Ports {
			if !group.Serves(served) || !carries(group, served.Protocol) {
				continue
			}
			byPort := map[int32]subnets.List{group.Port: ofNodes}
			if group.PodsOf != 0 {
				byPort = podSubnets(spec.Pods, group, all)
			}
			for _, port := range slices.Sorted(maps.Keys(byPort)) {
				backends = append(backends, backend{
					protocol: served.Protocol, port: port, checkPort: group.Check.PortOn(port),
					family: group.Family, subnets: byPort[port], group: group,
				})
			}
		}
	}
	return backends
}

func carries(group *model.TargetGroup, protocol cloud.Protocol) bool {
	if protocol == cloud.UDP {
		return model.CarriesUDP(group.Protocol)
	}
	return model.CarriesTCP(group.Protocol)
}

// podSubnets is by port, because a named one can differ from pod to pod.
func podSubnets(pods []cloud.Target, group *model.TargetGroup, all subnets.List) map[int32]subnets.List {
	byPort := map[int32][]cloud.Target{}
	for _, target := range pods {
		if target.Pod.ServicePort == group.PodsOf && cloud.FamilyOf(target.Address) == group.Family {
			byPort[target.Pod.Port] = append(byPort[target.Pod.Port], target)
		}
	}
	found := map[int32]subnets.List{}
	for port, targets := range byPort {
		found[port] = subnetsOf(targets, all)
	}
	return found
}

func subnetsOf(targets []cloud.Target, all subnets.List) subnets.List {
	ids := sets.New[string]()
	for _, target := range targets {
		nic := lo.FirstOrEmpty(target.Instance.Interfaces)
		if target.Address.IsValid() {
			nic, _ = target.Instance.InterfaceWith(target.Address)
		}
		ids.Insert(string(nic.Subnet))
	}
	return all.ByIDs(ids.UnsortedList())
}

func preservesClientIP(ctx context.Context, s *snapshot.Snapshot, group *model.TargetGroup) (bool, error) {
	if model.CarriesUDP(group.Protocol) {
		return true, nil
	}
	attributes, err := s.TargetGroupAttributes(ctx, group.ARN)
	const key = model.AttributeClientIP
	return cmp.Or(attributes[key], group.DefaultAttributes()[key]) == "true", err
}
