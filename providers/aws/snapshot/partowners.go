package snapshot

import (
	"regexp"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// This file says whose a load balancer's parts are: its target groups and its security groups.

var (
	partNamePattern         = regexp.MustCompile(`^k8s-[A-Za-z0-9]{0,8}-[A-Za-z0-9]{0,8}-[0-9a-f]{10}$`)
	classicGroupDescription = regexp.MustCompile(
		`^Security group for Kubernetes ELB (a[0-9a-f]{31}) \(([^/]+)/([^/]+)\)$`)
)

// soleUser returns the one load balancer that uses a part, and its owner. It returns nil unless there is exactly one,
// and a cloud controller made it.
func (s *Snapshot) soleUser(users []*LoadBalancer) (*LoadBalancer, cloud.OwnerTags) {
	if len(users) != 1 {
		return nil, cloud.OwnerTags{}
	}
	owner := s.OwnerOf(users[0])
	if owner.CreatedBy == "" {
		return nil, cloud.OwnerTags{}
	}
	return users[0], owner
}

// ownerOfTaggedPart keeps a released part with its load balancer, which may have been adopted, or not be released yet.
func ownerOfTaggedPart(owner cloud.OwnerTags, lb *LoadBalancer, lbOwner cloud.OwnerTags) cloud.OwnerTags {
	if lb != nil && owner.Released {
		return lbOwner
	}
	if lb != nil && !owner.Common {
		// A new load balancer can use what an earlier one left behind.
		owner.Generation = lbOwner.Generation
	}
	return owner
}

// isOwnPart is IsServices, but false for a part of the Service's other load balancer.
func (s *Snapshot) isOwnPart(owner cloud.OwnerTags) bool {
	return s.IsServices(owner) && (s.Generation == nil || owner.Generation == *s.Generation)
}

// OwnerOfTargetGroup gives a target group its load balancer's owner where its own tags do not tell: they are
// unreadable or an older controller's, or a release or adoption is half done.
func (s *Snapshot) OwnerOfTargetGroup(group *model.TargetGroup) cloud.OwnerTags {
	found := s.PartTags[group.ARN]
	owner := found.OwnerTags(s.Cluster)
	var users []*LoadBalancer
	for _, id := range group.LoadBalancers {
		if user := s.LoadBalancer(id); user != nil {
			users = append(users, user)
		}
	}
	lb, lbOwner := s.soleUser(users)
	switch {
	case owner.CreatedBy != "":
		return ownerOfTaggedPart(owner, lb, lbOwner)
	case lb != nil && found.InStackOf(lb.Tags):
		return lbOwner
	case found.MadeByLBC() || !strings.HasPrefix(group.Name, model.PartPrefix):
		return owner
	case lb != nil && s.belongsTo(group, lb, lbOwner):
		return lbOwner
	case s.Service != nil && s.NamedForService(group, lb):
		return s.ProvenByName(owner, cloud.Mooring)
	case len(group.LoadBalancers) > 0:
		return owner
	}
	return s.ownerOfUnusedTargetGroup(group, owner)
}

// ownerOfUnusedTargetGroup completes the owner of a group that has no tags of Mooring's, and no load balancer.
func (s *Snapshot) ownerOfUnusedTargetGroup(group *model.TargetGroup, owner cloud.OwnerTags) cloud.OwnerTags {
	if remembered, known := s.reader.partOwners.Get(group.ARN); known {
		return remembered
	}
	found := s.PartTags[group.ARN]
	if found.MadeByCloudProviderAWS() {
		// cloud-provider-aws does not record the UID, so the group is taken to be the Service's of that name.
		if s.Service != nil && found[tags.ServiceName] == namespacedName(*s.Service) {
			return s.ProvenByName(owner, cloud.OlderController)
		}
		owner.CreatedBy = cloud.OlderController
		return owner
	}
	unreadable := found == nil && s.TagsDenied != nil
	if unreadable && s.Service != nil && model.NamedByCloudProviderAWS(s.Cluster, *s.Service, group) {
		return s.ProvenByName(owner, cloud.OlderController)
	}
	return owner
}

func namespacedName(service cloud.Service) string { return service.Namespace + "/" + service.Name }

// belongsTo judges a target group that the load balancer uses, and that has no tags of Mooring's.
func (s *Snapshot) belongsTo(group *model.TargetGroup, lb *LoadBalancer, lbOwner cloud.OwnerTags) bool {
	found := s.PartTags[group.ARN]
	if found.MadeByCloudProviderAWS() {
		sameService := found[tags.ServiceName] == namespacedName(lbOwner.Service)
		return sameService && slices.Equal(found.Clusters(), lbOwner.Clusters)
	}
	if len(found.Clusters()) > 0 || !s.IsTakenOver(lb) {
		return false
	}
	return strings.HasPrefix(group.Name, model.NamePrefix(lbOwner.Service)) ||
		strings.HasPrefix(group.Name, model.OldTargetGroupPrefix)
}

// NamedForService reports whether Mooring would give the target group that name. lb may be nil.
func (s *Snapshot) NamedForService(group *model.TargetGroup, lb *LoadBalancer) bool {
	name := s.Service.LegacyName()
	if lb != nil {
		name = lb.Name
	}
	return group.Name == model.TargetGroupName(*s.Service, name, group.TargetGroupKey)
}

// OwnerOfGroup is OwnerOfTargetGroup for a security group.
func (s *Snapshot) OwnerOfGroup(group *securitygroups.Group) cloud.OwnerTags {
	owner := group.Tags.OwnerTags(s.Cluster)
	lb, lbOwner := s.soleUser(s.WithGroup(group.ID))
	switch {
	case owner.CreatedBy != "":
		return ownerOfTaggedPart(owner, lb, lbOwner)
	case lb != nil && group.Tags.InStackOf(lb.Tags) && group.Tags[tags.LBCResource] == tags.LBCSecurityGroup:
		return lbOwner
	case group.Tags.MadeByLBC():
		return owner
	}

	// cloud-provider-aws's groups show by their names and descriptions. First those of classic load balancers.
	if name, service, found := parseClassicGroup(group); found {
		switch {
		case lb != nil && lb.Name == name && len(owner.OtherClusters(s.Cluster)) == 0:
			return lbOwner
		case s.Service != nil && s.Service.LegacyName() == name:
			return s.ProvenByName(owner, cloud.OlderController)
		case len(owner.Clusters) > 0:
			owner.CreatedBy = cloud.OlderController
			owner.LegacyName = name
			owner.Service = service
		}
		return owner
	}

	isNLBGroup := group.Description == model.CloudProviderAWSGroupDescription && partNamePattern.MatchString(group.Name)
	if !isNLBGroup || len(owner.Clusters) == 0 {
		return owner
	}
	namedForLB := lb != nil && strings.HasPrefix(group.Name, model.NamePrefix(lbOwner.Service))
	if namedForLB && slices.Equal(owner.Clusters, lbOwner.Clusters) {
		return lbOwner
	}
	if remembered, known := s.reader.partOwners.Get(group.ID); known {
		return remembered
	}
	if s.Service != nil && s.namedByCloudProviderAWS(group) {
		return s.ProvenByName(owner, cloud.OlderController)
	}
	owner.CreatedBy = cloud.OlderController
	return owner
}

// parseClassicGroup returns the load balancer's name and the Service for which cloud-provider-aws made the group.
func parseClassicGroup(group *securitygroups.Group) (name string, service cloud.Service, found bool) {
	parts := classicGroupDescription.FindStringSubmatch(group.Description)
	if parts == nil || group.Name != model.ClassicGroupPrefix+parts[1] {
		return "", cloud.Service{}, false
	}
	return parts[1], cloud.Service{Namespace: parts[2], Name: parts[3]}, true
}

// namedByCloudProviderAWS tries that controller's default --cluster-name, and the cluster's ID.
func (s *Snapshot) namedByCloudProviderAWS(group *securitygroups.Group) bool {
	return group.Name == model.CloudProviderAWSGroupName("kubernetes", *s.Service) ||
		group.Name == model.CloudProviderAWSGroupName(string(s.Cluster), *s.Service)
}

// RememberOwner keeps a part's owner known after the load balancer that shows it has been deleted.
func (s *Snapshot) RememberOwner(part string, owner cloud.OwnerTags) {
	s.reader.partOwners.Set(part, owner)
}

// SameOwner reports whether a part goes with a load balancer.
func SameOwner(a, b cloud.OwnerTags) bool {
	if a.CreatedBy == "" || a.Common {
		return false
	}
	return slices.Equal(a.Clusters, b.Clusters) && a.Service.UID == b.Service.UID && a.LegacyName == b.LegacyName
}

// OwnTargetGroups returns the Service's target groups, used or not, among those whose tags were read. Those that
// cloud-provider-aws left unused are not among them: they stay until the Service goes. lb may be nil.
func (s *Snapshot) OwnTargetGroups(lb *LoadBalancer, name string) []*model.TargetGroup {
	own := where(s.UsedBy(lb), func(group *model.TargetGroup) bool {
		return s.IsServices(s.OwnerOfTargetGroup(group))
	})
	for _, group := range s.UnusedTargetGroups() {
		found := s.PartTags[group.ARN]
		owner := found.OwnerTags(s.Cluster)
		nameDecides := found == nil || owner.Released
		if s.isOwnPart(owner) ||
			nameDecides && group.Name == model.TargetGroupName(*s.Service, name, group.TargetGroupKey) {
			own = append(own, group)
		}
	}
	return own
}

// OwnGroups returns the Service's security groups, attached or not.
func (s *Snapshot) OwnGroups(kind model.Kind, loadBalancerName string) securitygroups.Groups {
	name, _ := model.OwnGroupName(*s.Service, kind, loadBalancerName)
	ownTag := tags.OwnerService + string(s.Service.UID)
	return where(s.Groups, func(group *securitygroups.Group) bool {
		tag := group.Tags[tags.Owner]
		if strings.HasPrefix(tag, tags.OwnerService) && tag != ownTag {
			return false // this spares judging every other Service's group
		}
		owner := s.OwnerOfGroup(group)
		if s.isOwnPart(owner) {
			return true
		}
		return owner.Released && group.Name == name && len(s.WithGroup(group.ID)) == 0
	})
}
