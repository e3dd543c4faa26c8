package fake

import (
	"context"
	"slices"

	"mooring.dev/mooring/cloud"
)

func (b *backend) ListResources(ctx context.Context, scope cloud.Scope) (cloud.Inventory, error) {
	found, err := list(ctx, &b.client, ListResources, func(s *State) []cloud.Resource { return s.resourcesIn(scope) })
	return cloud.Inventory{Resources: found}, err
}

func (s *State) resourcesIn(scope cloud.Scope) []cloud.Resource {
	states := s.instanceStates()
	everything := scope.Service == nil && !scope.ControllerMade
	var found []cloud.Resource
	s.each(func(kind cloud.Kind, object *Object) {
		tags := object.owner()
		switch {
		case !slices.Contains(tags.Clusters, scope.Cluster):
		case states[cloud.InstanceID(object.ID)] == cloud.Terminated:
		case !everything && (kind == cloud.KindInstance || kind == cloud.KindVolume || kind == cloud.KindSnapshot):
		case scope.Service != nil && !tags.Common && !tags.Names(*scope.Service):
		default:
			resource := s.resource(kind, object)
			resource.Alive = everything && s.alive(resource, states)
			found = append(found, resource)
		}
	})
	return append(found, s.attachmentsIn(scope)...)
}

func (b *backend) ListClusters(ctx context.Context) (cloud.Fleet, error) {
	state, err := b.read(ctx, ListResources)
	if err != nil {
		return cloud.Fleet{}, err
	}
	states := state.instanceStates()
	var ids []cloud.ClusterID
	state.each(func(_ cloud.Kind, object *Object) {
		if states[cloud.InstanceID(object.ID)] != cloud.Terminated {
			ids = append(ids, object.OwnerTags.Clusters...)
		}
	})
	slices.Sort(ids)
	fleet := cloud.Fleet{Clusters: map[cloud.ClusterID][]cloud.Resource{}}
	for _, id := range slices.Compact(ids) {
		fleet.Clusters[id] = state.resourcesIn(cloud.Scope{Cluster: id})
	}
	return fleet, nil
}

var deletions = map[cloud.Kind]Operation{
	cloud.KindLoadBalancer:  DeleteBalancer,
	cloud.KindTargetGroup:   DeletePool,
	cloud.KindSecurityGroup: DeleteGroup,
	cloud.KindRule:          DeleteRule,
	cloud.KindRoute:         DeleteRoute,
	cloud.KindInstance:      TerminateInstance,
	cloud.KindVolume:        DeleteVolume,
	cloud.KindSnapshot:      DeleteSnapshot,
}

func (b *backend) DeleteResource(ctx context.Context, resource cloud.Resource) error {
	if resource.Kind == cloud.KindAttachment {
		return b.deleteAttachment(ctx, resource)
	}
	operation, known := deletions[resource.Kind]
	if !known {
		return cloud.Errorf(cloud.Invalid, "the fake cloud has no %s", resource.Kind)
	}
	return b.write(ctx, operation, string(resource.ID), func(s *State) error {
		return s.Delete(resource.Kind, resource.ID)
	})
}

// Delete removes a resource, or terminates an instance, unless it is in use. As in
// real clouds, nothing protects a rule that a load balancer still relies on.
func (s *State) Delete(kind cloud.Kind, id cloud.ResourceID) error {
	if users := s.neededBy(kind, id); len(users) > 0 && kind != cloud.KindRule {
		return cloud.Errorf(cloud.InUse, "%s is in use by %s", id, cloud.Summarize(users))
	}
	switch kind {
	case cloud.KindLoadBalancer:
		s.LoadBalancers = without(s.LoadBalancers, id)
	case cloud.KindTargetGroup:
		s.Pools = without(s.Pools, id)
	case cloud.KindSecurityGroup:
		s.Groups = without(s.Groups, id)
	case cloud.KindRule:
		s.Rules = without(s.Rules, id)
	case cloud.KindRoute:
		s.Routes = without(s.Routes, id)
	case cloud.KindVolume:
		s.Volumes = without(s.Volumes, id)
	case cloud.KindSnapshot:
		s.Snapshots = without(s.Snapshots, id)
	case cloud.KindInstance:
		if instance := find(s.Instances, id); instance != nil {
			instance.State, instance.Interfaces = cloud.Terminated, nil
		}
	default:
		return cloud.Errorf(cloud.Invalid, "the fake cloud has no %s", kind)
	}
	return nil
}

func (s *State) resource(kind cloud.Kind, object *Object) cloud.Resource {
	resource := cloud.Resource{
		Kind: kind, ID: object.ID, Name: object.Name, OwnerTags: object.owner(), Created: object.Created,
		NeededBy: s.neededBy(kind, object.ID),
	}
	if balancer := s.LoadBalancer(object.ID); balancer != nil {
		resource.Addresses = []string{balancer.Address.String()}
		resource.Type, resource.Exposure = balancerType, exposedAs(!balancer.Internal)
	} else if kind == cloud.KindVolume {
		resource.AttachedTo = resource.NeededBy
	} else if kind == cloud.KindInstance {
		instance := find(s.Instances, object.ID)
		public := slices.ContainsFunc(instance.Interfaces, func(nic Interface) bool { return len(nic.Public) > 0 })
		resource.Type = instance.Size.Type
		resource.State = string(instance.State)
		resource.Exposure = exposedAs(public)
	}
	return resource
}

func exposedAs(public bool) cloud.Exposure {
	if public {
		return cloud.ExposedPublic
	}
	return cloud.ExposedInternal
}

func (s *State) neededBy(kind cloud.Kind, id cloud.ResourceID) []cloud.ResourceID {
	var users []cloud.ResourceID
	switch kind {
	case cloud.KindTargetGroup:
		users = s.balancersWhere(func(b LoadBalancer) bool {
			return slices.ContainsFunc(b.Listeners, func(l Listener) bool { return l.Pool == id })
		})
	case cloud.KindSecurityGroup:
		users = s.balancersWhere(func(b LoadBalancer) bool { return slices.Contains(b.Groups, id) })
		for _, rule := range s.Rules {
			if rule.From == id {
				users = append(users, rule.ID)
			}
		}
	case cloud.KindRule:
		if rule := find(s.Rules, id); rule != nil {
			users = s.balancersWhere(func(b LoadBalancer) bool { return slices.Contains(b.Groups, rule.From) })
		}
	case cloud.KindVolume:
		if volume := find(s.Volumes, id); volume != nil {
			if host := s.Instance(volume.Instance); host != nil && host.State != cloud.Terminated {
				users = append(users, host.ID)
			}
		}
	}
	return users
}

func (s *State) balancersWhere(match func(LoadBalancer) bool) []cloud.ResourceID {
	var ids []cloud.ResourceID
	for _, balancer := range s.LoadBalancers {
		if match(balancer) {
			ids = append(ids, balancer.ID)
		}
	}
	return ids
}

func (s *State) alive(resource cloud.Resource, states map[cloud.InstanceID]cloud.InstanceState) bool {
	up := func(t Target) bool {
		return states[t.Instance] == cloud.Running || states[t.Instance] == cloud.Starting
	}
	if resource.Kind == cloud.KindLoadBalancer {
		return slices.ContainsFunc(s.poolsOf(s.LoadBalancer(resource.ID)), func(p *Pool) bool {
			return slices.ContainsFunc(p.Targets, up)
		})
	}
	return slices.ContainsFunc(append([]cloud.ResourceID{resource.ID}, resource.AttachedTo...),
		func(id cloud.ResourceID) bool { return up(Target{Instance: cloud.InstanceID(id)}) })
}
