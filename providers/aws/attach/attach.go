// Package attach reads target groups that someone else owns, for mooring.dev/target-groups. It writes
// their targets and the node rules, and nothing else. NLBs and ALBs are alike to it.
package attach

import (
	"context"
	"strings"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

// Client is what all of a cluster's attached Services share.
type Client struct {
	writer  *plan.Writer
	subnets *subnets.Reader
	config  access.Config
	// tags and attributes are groups' by ARN, so that drift checks share the reads.
	tags, attributes api.Cache[string, reading]
	// borrowed holds the rules that a Service has just found in another's name. It may have no target
	// yet to show that it needs them.
	borrowed api.Cache[cloud.ResourceID, cloud.Grant]
}

// reading is a group's tags or attributes, and when their read began.
type reading struct {
	values map[string]string
	at     time.Time
}

// borrowTime is longer than a sync takes from its plan to its last write.
const borrowTime = 10 * time.Second

// New makes a Client.
func New(writer *plan.Writer, reader *subnets.Reader, config access.Config) *Client {
	return &Client{
		writer:     writer,
		subnets:    reader,
		config:     config,
		tags:       api.NewCache[string, reading](time.Hour),
		attributes: api.NewCache[string, reading](time.Hour),
		borrowed:   api.NewCache[cloud.ResourceID, cloud.Grant](borrowTime),
	}
}

func grantIn(found tags.Set) cloud.Grant {
	return cloud.Grant(strings.TrimSpace(found[cloud.GrantTag]))
}

// readGrants implements cloud.GrantReader.
func (c *Client) readGrants(ctx context.Context, groups []cloud.PoolID) (map[cloud.PoolID]cloud.Grant, error) {
	arns := make([]string, len(groups))
	for i, id := range groups {
		arns[i] = string(id)
	}
	// Any Snapshot shares its reads of tags with the others.
	s := c.writer.Snapshots.New("", nil)
	if err := c.readTags(ctx, s, arns, 0); err != nil {
		return nil, err
	}
	grants := map[cloud.PoolID]cloud.Grant{}
	for _, arn := range arns {
		if found := s.PartTags[arn]; found != nil {
			grants[cloud.PoolID(arn)] = grantIn(found)
		}
	}
	return grants, nil
}

// readTags fills in the Snapshot's PartTags, from reads up to maxAge old. Without tags there is no
// proof of a grant, so it fails where they may not be read.
func (c *Client) readTags(ctx context.Context, s *snapshot.Snapshot, arns []string, maxAge time.Duration) error {
	var unread []string
	for _, arn := range arns {
		if _, read := s.PartTags[arn]; read {
			continue
		}
		if last, known := c.tags.Get(arn); known && time.Since(last.at) < maxAge {
			s.PartTags[arn] = last.values
			continue
		}
		unread = append(unread, arn)
	}
	began := time.Now()
	if err := s.ReadPartTags(ctx, unread); err != nil {
		return err
	}
	if s.TagsDenied != nil {
		return s.TagsDenied
	}
	for _, arn := range unread {
		c.tags.Set(arn, reading{values: s.PartTags[arn], at: began})
	}
	return nil
}

// grantedGroups returns the Snapshot's groups that have any grant. It spares the reads of those that
// a cloud controller's load balancer uses.
func (c *Client) grantedGroups(
	ctx context.Context, s *snapshot.Snapshot, maxAge time.Duration,
) ([]*model.TargetGroup, error) {
	var arns []string
	for _, group := range s.TargetGroups {
		if lb := balancerOf(s, group); lb == nil || !isManaged(s.OwnerOf(lb)) {
			arns = append(arns, group.ARN)
		}
	}
	if len(arns) == 0 {
		return nil, nil
	}
	if err := c.readTags(ctx, s, arns, maxAge); err != nil {
		return nil, err
	}
	var granted []*model.TargetGroup
	for _, group := range s.TargetGroups {
		if grantIn(s.PartTags[group.ARN]) != "" {
			granted = append(granted, group)
		}
	}
	return granted, nil
}

// isManaged reports whether a cloud controller changes the resource as it sees fit.
func isManaged(owner cloud.OwnerTags) bool { return owner.CreatedBy != "" && !owner.Released }

// balancerOf returns the one load balancer that can use the group, or nil.
func balancerOf(s *snapshot.Snapshot, group *model.TargetGroup) *snapshot.LoadBalancer {
	if len(group.LoadBalancers) == 0 {
		return nil
	}
	return s.LoadBalancer(group.LoadBalancers[0])
}
