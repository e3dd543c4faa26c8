// Package snapshot reads load balancers, target groups and their tags, and says whose each is. Plans, releases and
// listings all go by it, so that they agree.
package snapshot

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/tags"
)

// Snapshot is one reading of the cloud, for one caller. It holds the whole region after ReadAll, and otherwise only
// what was looked up.
type Snapshot struct {
	Cluster cloud.ClusterID
	// Service is the one in question, if any. A name that derives from its UID shows that a resource is its own.
	Service       *cloud.Service
	LoadBalancers []*LoadBalancer
	TargetGroups  []*model.TargetGroup
	Groups        securitygroups.Groups
	// PartTags has the tags of those target groups and listeners that were read, by ARN.
	PartTags map[string]tags.Set
	// TagsDenied is the error with which reading ELB tags was forbidden, if it was.
	TagsDenied error
	// LBCStack holds the AWS Load Balancer Controller's tags for the Service, if Mooring may take over what has them.
	// Published are then the addresses in its status.
	LBCStack  tags.Set
	Published []string
	// Generation, if set, is the only one whose parts count as the Service's own in a plan.
	Generation *int
	// Whole is set by ReadAll.
	Whole bool

	reader          *Reader
	listeners       answers[[]elbv2types.Listener]
	groupAttributes answers[map[string]string]
	// adopted overrides the owner of a load balancer that is being adopted.
	adopted map[cloud.ResourceID]cloud.OwnerTags
}

// New returns an empty Snapshot.
func (r *Reader) New(cluster cloud.ClusterID, service *cloud.Service) *Snapshot {
	return &Snapshot{Cluster: cluster, Service: service, PartTags: map[string]tags.Set{}, reader: r}
}

// ReadAll adds the region's load balancers and target groups. What the Snapshot already has stays as it is.
func (s *Snapshot) ReadAll(ctx context.Context, maxAge time.Duration) error {
	if s.Whole {
		return nil
	}
	all, err := s.reader.listing.Get(ctx, maxAge)
	s.merge(all)
	s.Whole = err == nil
	return err
}

// ReadAgain adds what a new listing shows. One listing can be short, so it does not prove that nothing uses a rule.
func (s *Snapshot) ReadAgain(ctx context.Context) error {
	s.Whole = false
	return s.ReadAll(ctx, 0)
}

func arnOf(group *model.TargetGroup) string { return group.ARN }

func (s *Snapshot) merge(more listing) {
	s.LoadBalancers = lo.UniqBy(slices.Concat(s.LoadBalancers, more.loadBalancers), idOf)
	s.TargetGroups = lo.UniqBy(slices.Concat(s.TargetGroups, more.targetGroups), arnOf)
	s.TagsDenied = cmp.Or(s.TagsDenied, more.tagsDenied)
}

// LookUp adds the load balancers that have the ARNs or names. Without kinds, a name is tried in both APIs.
func (s *Snapshot) LookUp(ctx context.Context, ids []cloud.ResourceID, kinds ...model.Kind) error {
	found, err := s.reader.lookUp(ctx, ids, kinds...)
	s.merge(found)
	return err
}

// LookUpTargetGroupsOf adds an NLB's target groups, unless a listing has shown some.
func (s *Snapshot) LookUpTargetGroupsOf(ctx context.Context, lb *LoadBalancer) error {
	if lb.Kind != model.NLB || len(s.UsedBy(lb)) > 0 {
		return nil
	}
	found, err := s.reader.lookUpTargetGroups(ctx, elbv2.DescribeTargetGroupsInput{LoadBalancerArn: new(string(lb.ID))})
	s.merge(listing{targetGroups: found})
	return err
}

// LookUpTargetGroups adds the target groups that have the ARNs or names, if they exist, and reads their tags.
func (s *Snapshot) LookUpTargetGroups(ctx context.Context, ids []string) error {
	missing := where(lo.Uniq(ids), func(id string) bool { return s.TargetGroup(id) == nil })
	found, err := api.Each(missing, func(id string) ([]*model.TargetGroup, error) {
		if IsARN(cloud.ResourceID(id)) {
			return s.reader.lookUpTargetGroups(ctx, elbv2.DescribeTargetGroupsInput{TargetGroupArns: []string{id}})
		}
		return s.reader.lookUpTargetGroups(ctx, elbv2.DescribeTargetGroupsInput{Names: []string{id}})
	})
	if err != nil || len(found) == 0 {
		return err
	}
	s.merge(listing{targetGroups: found})
	return s.ReadTargetGroupTags(ctx, found)
}

// LookUpGroups adds the security groups that the listing lacks.
func (s *Snapshot) LookUpGroups(ctx context.Context, ids []string) (err error) {
	s.Groups, err = s.reader.groups.Including(ctx, s.Groups, ids)
	return err
}

// ReadTagsOf reads the tags of the chosen load balancers. ReadAll reads only those of the supported kinds.
func (s *Snapshot) ReadTagsOf(ctx context.Context, chosen func(*LoadBalancer) bool) error {
	list := listing{loadBalancers: s.LoadBalancers, tagsDenied: s.TagsDenied}
	err := s.reader.addTags(ctx, &list, chosen)
	s.LoadBalancers = list.loadBalancers
	s.TagsDenied = list.tagsDenied
	return err
}

// ReadTargetGroupTags is ReadPartTags for target groups.
func (s *Snapshot) ReadTargetGroupTags(ctx context.Context, groups []*model.TargetGroup) error {
	return s.ReadPartTags(ctx, convert(groups, arnOf))
}

// ReadPartTags fills in PartTags, and drops the target groups that turn out to be gone.
func (s *Snapshot) ReadPartTags(ctx context.Context, arns []string) error {
	arns = where(arns, func(arn string) bool { return !lo.HasKey(s.PartTags, arn) })
	if len(arns) == 0 || s.TagsDenied != nil {
		return nil
	}
	found, err := s.reader.tagReads[tags.ELBv2].Do(ctx, arns...)
	if api.Forbidden(err) {
		s.TagsDenied = err
		return nil
	}
	if err != nil {
		return err
	}
	for _, arn := range arns {
		s.PartTags[arn] = found[arn]
	}
	var existing []*model.TargetGroup
	for _, group := range s.TargetGroups {
		groupTags, wasRead := s.PartTags[group.ARN]
		if wasRead && groupTags == nil {
			continue
		}
		// Only a tag says that a group's addresses are pods'.
		if port := groupTags.PodsOf(); port != 0 && group.ByAddress() && group.PodsOf == 0 {
			group = new(*group) // the listing is shared
			group.PodsOf = port
		}
		existing = append(existing, group)
	}
	s.TargetGroups = existing
	return nil
}

// LoadBalancer returns nil if there is none with the ID.
func (s *Snapshot) LoadBalancer(id cloud.ResourceID) *LoadBalancer {
	for _, lb := range s.LoadBalancers {
		if lb.ID == id {
			return lb
		}
	}
	return nil
}

// TargetGroup returns nil if there is none with the ARN or name.
func (s *Snapshot) TargetGroup(id string) *model.TargetGroup {
	for _, group := range s.TargetGroups {
		if group.ARN == id || group.Name == id {
			return group
		}
	}
	return nil
}

// WithGroup returns the load balancers that have the security group.
func (s *Snapshot) WithGroup(id string) []*LoadBalancer {
	return where(s.LoadBalancers, func(lb *LoadBalancer) bool { return lb.HasGroup(id) })
}

// UsedBy returns the target groups that the load balancer, which may be nil, forwards to. The slice is the caller's.
func (s *Snapshot) UsedBy(lb *LoadBalancer) []*model.TargetGroup {
	if lb == nil {
		return nil
	}
	return where(s.TargetGroups, func(group *model.TargetGroup) bool {
		return slices.Contains(group.LoadBalancers, lb.ID)
	})
}

// UnusedTargetGroups are those that a cloud controller may have made for the Service and left unused.
func (s *Snapshot) UnusedTargetGroups() []*model.TargetGroup {
	prefix := model.NamePrefix(*s.Service)
	return where(s.TargetGroups, func(group *model.TargetGroup) bool {
		return len(group.LoadBalancers) == 0 && strings.HasPrefix(group.Name, prefix)
	})
}

// Taggable returns a target group as package tags knows it.
func (s *Snapshot) Taggable(group *model.TargetGroup) tags.Resource {
	return tags.Resource{
		API:   tags.ELBv2,
		ID:    group.ARN,
		Label: "target group " + group.Name,
		Tags:  s.PartTags[group.ARN],
	}
}
