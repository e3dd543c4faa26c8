package cloud

import (
	"fmt"
	"net/netip"
	"slices"
)

// KindAttachment is a Service's targets in a target group that it was granted. Deleting an
// attachment deregisters those, and leaves the group.
const KindAttachment Kind = "attachments"

// AttachmentRule is the Type of a KindRule that was made for an attachment.
const AttachmentRule = "attachment"

// IsOfAttachment reports whether the resource was listed for a grant, and not for owner tags.
func (r Resource) IsOfAttachment() bool {
	return r.Kind == KindAttachment || r.Kind == KindRule && r.Type == AttachmentRule
}

// AttachmentID is the ID of the attachment to a group.
func AttachmentID(group PoolID) ResourceID { return ResourceID(group + attachmentSuffix) }

const attachmentSuffix = "/targets"

// AttachedGroup returns the group of a KindAttachment.
func (r Resource) AttachedGroup() PoolID {
	return PoolID(r.ID[:max(0, len(r.ID)-len(attachmentSuffix))])
}

// Grant returns the Grant for which a KindAttachment, or its rule, was listed.
func (r Resource) Grant() Grant {
	if len(r.Clusters) != 1 {
		return ""
	}
	return GrantFor(r.Clusters[0], r.Service)
}

// OwnerOf returns the owner of what was written under a grant. It reports false if that is outside the scope.
func (s Scope) OwnerOf(grant Grant) (OwnerTags, bool) {
	cluster, service, valid := grant.Split()
	if !valid || cluster != s.Cluster || s.SkipAttachments {
		return OwnerTags{}, false
	}
	if s.Service != nil {
		if grant != GrantFor(s.Cluster, *s.Service) {
			return OwnerTags{}, false
		}
		// A grant has no UID. It is for whichever Service has the name.
		service = *s.Service
	}
	return OwnerTags{Clusters: []ClusterID{cluster}, CreatedBy: Mooring, Service: service}, true
}

// NewAttachment describes a granted group's targets for ListResources. The instances are those that
// bear the cluster's tag. It reports false if none of the targets is the cluster's to remove.
func (s Scope) NewAttachment(
	group PoolID, name string, owner OwnerTags, registered []RegisteredTarget, instances []Instance,
) (Resource, bool) {
	isGroup := TargetGroup{Pool: PoolInfo{ID: group}, Name: name}.Is
	if s.Groups != nil && !slices.ContainsFunc(s.Groups, isGroup) {
		return Resource{}, false
	}
	attachment := Resource{
		Kind:      KindAttachment,
		Declared:  &KindInfo{Kind: KindAttachment, Noun: "attachment to target group", Rank: KindTargetGroup.Rank() + 1},
		ID:        AttachmentID(group),
		Name:      name,
		OwnerTags: owner,
	}
	isOwn := func(target TargetRef) bool {
		return s.IsTarget != nil && s.IsTarget(target) || slices.ContainsFunc(instances, target.IsOn)
	}
	for _, target := range Removable(registered, isOwn) {
		attachment.Targets = append(attachment.Targets, target.TargetRef)
		attachment.Alive = attachment.Alive || target.Health == Healthy
	}
	attachment.Note = fmt.Sprintf("its targets (%d) are deregistered; the target group stays", len(attachment.Targets))
	return attachment, len(attachment.Targets) > 0
}

// Removable returns the targets that go when a Service leaves a group: those on the cluster's
// machines, and those that fail their check, as a pod's old address does. The others were there
// before the Service, and may be all that serves.
func Removable(registered []RegisteredTarget, isOwn func(TargetRef) bool) []RegisteredTarget {
	var removable []RegisteredTarget
	for _, target := range registered {
		if target.Health == Unhealthy || target.Health != Draining && isOwn(target.TargetRef) {
			removable = append(removable, target)
		}
	}
	return removable
}

// IsOn reports whether the target is the instance, or one of its addresses.
func (r TargetRef) IsOn(instance Instance) bool {
	if r.ID == string(instance.ID) {
		return true
	}
	address, err := netip.ParseAddr(r.ID)
	return err == nil && instance.HasAddress(address)
}

// TargetTest returns a test for the targets that are on one of the Nodes, or are one of the pods.
func TargetTest(lists ...[]Target) func(TargetRef) bool {
	ids := map[string]bool{}
	var prefixes []netip.Prefix
	for _, list := range lists {
		for i := range list {
			target := &list[i]
			if target.Pod != nil {
				ids[target.Address.String()] = true
				continue
			}
			ids[string(target.Instance.ID)] = true
			for _, nic := range target.Instance.Interfaces {
				prefixes = append(prefixes, nic.Prefixes...)
				for _, address := range nic.Addresses {
					ids[address.IP.String()] = true
				}
			}
		}
	}
	return func(target TargetRef) bool {
		address, _ := netip.ParseAddr(target.ID)
		return ids[target.ID] || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
	}
}
