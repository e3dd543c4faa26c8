package attach

import (
	"context"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// List returns the scope's attachments and their node rules. The Snapshot must have the whole region.
func (c *Client) List(ctx context.Context, s *snapshot.Snapshot, scope cloud.Scope) ([]cloud.Resource, error) {
	rules := c.listRules(s, scope)
	neverAttached := scope.Service != nil && scope.IsTarget == nil && len(rules) == 0
	if scope.SkipAttachments || neverAttached || s.TagsDenied != nil {
		return rules, nil
	}
	attachments, err := c.listAttachments(ctx, s, scope)
	if err == nil && len(attachments) == 0 && (scope.Service != nil || len(rules) > 0) {
		// A short listing would leave the targets behind.
		if err := s.ReadAgain(ctx); err != nil {
			return nil, err
		}
		attachments, err = c.listAttachments(ctx, s, scope)
	}
	// The targets go first: then a rule has no heir among them, and still shows that they were attached.
	for i := range rules {
		for _, attachment := range attachments {
			if scope.Service == nil && attachment.Grant() != rules[i].Grant() {
				rules[i].After = append(rules[i].After, attachment.ID)
			} else {
				rules[i].NeededBy = append(rules[i].NeededBy, attachment.ID)
			}
		}
	}
	return slices.Concat(attachments, rules), err
}

func (c *Client) listRules(s *snapshot.Snapshot, scope cloud.Scope) []cloud.Resource {
	if c.config.DisableNodeRules {
		return nil
	}
	var found []cloud.Resource
	for _, node := range s.Groups {
		for rule, description := range node.Rules {
			if owner, inScope := scope.OwnerOf(holderOf(description)); inScope {
				found = append(found, cloud.Resource{
					Kind:      cloud.KindRule,
					Type:      cloud.AttachmentRule,
					ID:        rule.ID(node.ID),
					Name:      rule.String() + " in " + node.ID,
					OwnerTags: owner,
				})
			}
		}
	}
	return found
}

func (c *Client) listAttachments(
	ctx context.Context, s *snapshot.Snapshot, scope cloud.Scope,
) ([]cloud.Resource, error) {
	granted, err := c.grantedGroups(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	type filledGroup struct {
		*model.TargetGroup
		owner      cloud.OwnerTags
		registered []cloud.RegisteredTarget
	}
	filled, err := api.Each(granted, func(group *model.TargetGroup) ([]filledGroup, error) {
		owner, inScope := scope.OwnerOf(grantIn(s.PartTags[group.ARN]))
		if !inScope || !holdsMachines(group) {
			return nil, nil
		}
		registered, err := c.listTargets(ctx, cloud.PoolID(group.ARN))
		if err != nil || len(registered) == 0 {
			return nil, err
		}
		return []filledGroup{{group, owner, registered}}, nil
	})
	if err != nil || len(filled) == 0 {
		return nil, err
	}
	machines, err := c.writer.Instances.InstancesInCluster(ctx, scope.Cluster)
	if err != nil {
		return nil, err
	}
	var found []cloud.Resource
	for _, group := range filled {
		id := cloud.PoolID(group.ARN)
		if attachment, exists := scope.NewAttachment(id, group.Name, group.owner, group.registered, machines); exists {
			found = append(found, attachment)
		}
	}
	return found, nil
}

// Delete takes a resource that cloud.Resource.IsOfAttachment reports.
func (c *Client) Delete(ctx context.Context, resource cloud.Resource) error {
	if resource.Kind == cloud.KindRule {
		node, rule, err := securitygroups.ParseRuleID(resource.ID)
		if err != nil {
			return err
		}
		return c.giveUp(ctx, resource.Grant(), node, []securitygroups.Rule{rule})
	}
	group := resource.AttachedGroup()
	grants, err := c.readGrants(ctx, []cloud.PoolID{group})
	if err != nil || grants[group] != resource.Grant() {
		// A group that is gone, or no longer granted, is in no later listing.
		return err
	}
	return api.IgnoreNotFound(nlb.Targets(c.writer, cloud.PoolInfo{ID: group}).Remove(ctx, resource.Targets))
}
