// Package loadbalancers implements cloud.LoadBalancers. It finds a Service's load balancer, and hands the model and
// the facts to the planner of its kind.
package loadbalancers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/attach"
	"mooring.dev/mooring/providers/aws/inspect"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/tags"
)

// Config is the cluster owner's say on load balancers.
type Config struct {
	Model   model.Config
	Subnets subnets.Config
	Access  access.Config
	// LegacyClusterTag also writes the tag KubernetesCluster.
	LegacyClusterTag bool
}

// Provider implements cloud.LoadBalancers.
type Provider struct {
	config    Config
	writer    *plan.Writer
	subnets   *subnets.Reader
	attach    *attach.Client
	inspector *inspect.Reader
}

// New makes a Provider.
func New(
	config Config, writer *plan.Writer, reader *subnets.Reader, attachments *attach.Client, inspector *inspect.Reader,
) *Provider {
	return &Provider{config, writer, reader, attachments, inspector}
}

// Parse implements cloud.LoadBalancers.
func (p *Provider) Parse(spec cloud.Spec) cloud.Parsed { return model.Parse(spec, p.config.Model) }

// ClusterTags returns the owner tags of what all of a cluster's load balancers share.
func (p *Provider) ClusterTags(cluster cloud.Cluster) tags.Set {
	return tags.ForCluster(cluster, p.config.LegacyClusterTag || p.writer.Instances.SelfHasLegacyTag(cluster.ID))
}

// found implements cloud.Found.
type found struct {
	attach.Finder
	provider   *Provider
	snapshot   *snapshot.Snapshot
	readAt     time.Time
	vpc        string
	candidates []cloud.Candidate
}

func (f *found) Candidates() []cloud.Candidate { return f.candidates }

// read makes a snapshot of the VPC's security groups, and of the load balancers that readELB adds.
func (p *Provider) read(ctx context.Context, spec cloud.Spec, readELB func(*snapshot.Snapshot) error) (*found, error) {
	readAt := time.Now()
	vpc, err := p.writer.Instances.VPC(ctx)
	if err != nil {
		return nil, err
	}
	s := p.writer.Snapshots.New(spec.Cluster.ID, &spec.Service)
	s.LBCStack = p.config.Model.LBC.Stack(spec)
	s.Published = spec.Published

	var groups securitygroups.Groups
	readGroups := func() (err error) {
		groups, err = p.writer.Groups.InVPC(ctx, spec.MaxAge)
		return err
	}
	if err := api.Together(readGroups, func() error { return readELB(s) }); err != nil {
		return nil, err
	}
	s.Groups = groups
	return &found{Finder: p.attach.Finder(s, vpc), provider: p, snapshot: s, readAt: readAt, vpc: vpc}, nil
}

// Find implements cloud.LoadBalancers. A new Service needs no listing, and an edit reads one load balancer by ID.
// Start-up and drift checks share listings of the whole region.
func (p *Provider) Find(ctx context.Context, spec cloud.Spec) (cloud.Found, error) {
	kind, name := model.NewName(spec, p.config.Model)
	isNew := p.isNew(spec)
	if isNew && !spec.Attaches && (p.writer.Full(kind) || p.refusesNew(spec)) {
		spec.MaxAge = max(spec.MaxAge, refusedAge)
	}
	byID := spec.Known != "" && (spec.MaxAge == 0 || !pace.IsBackground(ctx))
	f, err := p.read(ctx, spec, func(s *snapshot.Snapshot) error {
		switch {
		case isNew && name == spec.Service.LegacyName():
			return nil
		case isNew:
			return s.LookUp(ctx, []cloud.ResourceID{cloud.ResourceID(name)}, kind)
		case byID:
			return s.LookUp(ctx, []cloud.ResourceID{spec.Known}, model.Classic)
		case spec.Alone && len(spec.Published) > 0:
			if err := s.LookUp(ctx, namesIn(spec.Published)); err != nil {
				return err
			}
			return s.ListTargetGroups(ctx)
		}
		return s.ReadAll(ctx, spec.MaxAge)
	})
	if err != nil {
		return nil, err
	}
	if !isNew {
		if err := f.search(ctx, spec, name); err != nil {
			return nil, err
		}
		if err := f.searchPartner(ctx, spec); err != nil {
			return nil, err
		}
	}
	if err := f.readCandidates(ctx, spec, kind, name); err != nil {
		return nil, api.NotYetVisible(err)
	}
	return f, nil
}

// isNew reports whether the Service is sure to have no load balancer, and names none.
func (p *Provider) isNew(spec cloud.Spec) bool {
	// The AWS Load Balancer Controller may have created one for its kind of Service.
	if p.SelectedBy(spec) != "" {
		spec.FirstSync = false
	}
	return spec.NothingCreated(p.writer.OverQuota(spec.Service.UID))
}

// refusedAge is how long Services that are about to be refused share one listing of the security groups.
const refusedAge = 10 * time.Second

// refusesNew reports whether the Service's settings alone rule out a new load balancer.
func (p *Provider) refusesNew(spec cloud.Spec) bool {
	_, problems := model.Build(spec, p.config.Model, nil, nil)
	return slices.ContainsFunc(problems, isBlocking)
}

// search widens the reading until it has the Service's load balancer and the one that it names, or proves them missing.
func (f *found) search(ctx context.Context, spec cloud.Spec, name string) error {
	if len(f.missing(spec, name)) == 0 {
		return nil
	}
	if err := f.snapshot.ReadAll(ctx, spec.MaxAge); err != nil {
		return err
	}
	return f.snapshot.LookUp(ctx, f.missing(spec, name))
}

// missing returns the IDs and names that are still worth a lookup.
func (f *found) missing(spec cloud.Spec, name string) []cloud.ResourceID {
	s := f.snapshot
	var ids []cloud.ResourceID
	if !slices.ContainsFunc(s.LoadBalancers, f.isOwn) && !f.hasOthersAddress(spec) {
		ids = append(namesIn(spec.Published),
			spec.Known, cloud.ResourceID(name), cloud.ResourceID(spec.Service.LegacyName()))
	}
	ids = slices.DeleteFunc(ids, func(id cloud.ResourceID) bool { return id == "" || s.LoadBalancer(id) != nil })
	if spec.Adopt != "" && f.requested(spec) == nil {
		ids = append(ids, spec.Adopt)
	}
	return ids
}

// hasOthersAddress reports whether a shared listing shows the load balancer that an attached Service has the
// address of. Such a Service gets none of its own, so a drift check need not prove that it has none.
func (f *found) hasOthersAddress(spec cloud.Spec) bool {
	isPublished := func(lb *snapshot.LoadBalancer) bool { return slices.Contains(spec.Published, lb.DNS) }
	return spec.Attaches && spec.MaxAge > 0 && slices.ContainsFunc(f.snapshot.LoadBalancers, isPublished)
}

// namesIn returns the names in load balancers' host names: [internal-]<name>-<number>.<domain>.
func namesIn(hosts []string) []cloud.ResourceID {
	var names []cloud.ResourceID
	for _, host := range hosts {
		label, _, _ := strings.Cut(strings.TrimPrefix(host, "internal-"), ".")
		if end := strings.LastIndex(label, "-"); end > 0 {
			names = append(names, cloud.ResourceID(label[:end]))
		}
	}
	return names
}

func (f *found) isOwn(lb *snapshot.LoadBalancer) bool {
	return f.snapshot.IsServices(f.snapshot.OwnerOf(lb))
}

// requested returns the load balancer that mooring.dev/adopt names, or nil. An ID beats a name, and a classic load
// balancer's ID is its name.
func (f *found) requested(spec cloud.Spec) *snapshot.LoadBalancer {
	if lb := f.snapshot.LoadBalancer(spec.Adopt); lb != nil {
		return lb
	}
	for _, lb := range f.snapshot.LoadBalancers {
		if lb.Is(spec.Adopt) {
			return lb
		}
	}
	return nil
}

// conflicts reports whether the load balancer rules out a new one of the kind and name for the Service.
func (f *found) conflicts(spec cloud.Spec, lb *snapshot.LoadBalancer, kind model.Kind, name string) bool {
	s := f.snapshot
	// Classic load balancers have names of their own, and all other kinds share theirs.
	sameAPI := (lb.Kind == model.Classic) == (kind == model.Classic)
	switch {
	case lb.Name == spec.Service.LegacyName(), sameAPI && strings.EqualFold(lb.Name, name):
		return true
	case s.InLBCStack(lb) && lb.Tags[tags.Owner] == "":
		return true
	}
	return slices.Contains(spec.Published, lb.DNS) && (s.TagsDenied != nil || s.OwnerOf(lb).Released)
}

func (f *found) readCandidates(ctx context.Context, spec cloud.Spec, kind model.Kind, name string) error {
	s := f.snapshot
	isCandidate := func(lb *snapshot.LoadBalancer) bool {
		return lb.Is(spec.Adopt) || slices.Contains(spec.Published, lb.DNS) ||
			f.conflicts(spec, lb, kind, name) || f.isOwn(lb)
	}
	if err := s.ReadTagsOf(ctx, isCandidate); err != nil {
		return err
	}
	requested := f.requested(spec)
	for _, lb := range s.LoadBalancers {
		if !isCandidate(lb) {
			continue
		}
		if err := s.LookUpGroups(ctx, lb.Groups); err != nil {
			return err
		}
		owner := s.OwnerOf(lb)
		own := s.IsServices(owner)
		candidate := cloud.Candidate{
			Resource:  lb.Resource(owner),
			Requested: lb == requested,
			Conflicts: !own && f.conflicts(spec, lb, kind, name),
			Internal:  lb.Internal,
			Origin:    f.originOf(lb, own && lb != requested),
			Record:    cloud.ParseReplacementRecord(lb.Tags[tags.Replacement]),
			Unusable:  f.unusable(lb, owner),
		}
		if candidate.Unusable == nil && (own || candidate.Requested) {
			if err := f.readParts(ctx, spec, lb); err != nil {
				return err
			}
			candidate.NeedsOwnerTags = len(f.builder(spec, &candidate).OwnerTagChanges()) > 0
			// The builder has made the snapshot answer as if the candidate were adopted.
			s.Adopt(nil, nil)
		}
		f.candidates = append(f.candidates, candidate)
	}
	return s.ReadTargetGroupTags(ctx, s.UnusedTargetGroups())
}

// originOf goes by mooring.dev/adopt too, because no tag tells an adopted load balancer from one that was made for the
// Service. ownUnnamed means that it is the Service's, and that the Service does not name it.
func (f *found) originOf(lb *snapshot.LoadBalancer, ownUnnamed bool) cloud.Origin {
	switch {
	case f.snapshot.IsTakenOver(lb) || fromLBC(lb):
		return cloud.TakenOver
	case ownUnnamed:
		return cloud.Made
	}
	return cloud.Adopted
}

// readParts adds the load balancer's target groups, with their tags.
func (f *found) readParts(ctx context.Context, spec cloud.Spec, lb *snapshot.LoadBalancer) error {
	s := f.snapshot
	if err := s.LookUpTargetGroupsOf(ctx, lb); err != nil {
		return err
	}
	if !s.Whole {
		names, _ := f.provider.writer.TargetGroupNames.Get(spec.Service.UID)
		if err := s.LookUpTargetGroups(ctx, names); err != nil {
			return err
		}
	}
	return s.ReadTargetGroupTags(ctx, append(s.UsedBy(lb), s.UnusedTargetGroups()...))
}

func (f *found) unusable(lb *snapshot.LoadBalancer, owner cloud.OwnerTags) error {
	s := f.snapshot
	switch {
	case s.TagsDenied != nil && !s.IsServices(owner):
		return fmt.Errorf("tell whose load balancer %q is: %w", lb.Name, s.TagsDenied)
	case !lb.Supported():
		return cloud.Refuse(cloud.Unsupported,
			"load balancer %q is of type %s; Mooring can adopt only network and classic ones", lb.Name, lb.Kind)
	case lb.Tags.MadeByLBC() && owner.CreatedBy == "" && !s.InLBCStack(lb):
		return cloud.Refuse(cloud.NotOwner, "load balancer %q has the AWS Load Balancer Controller's tags; "+
			"remove them once that has let it go", lb.Name)
	case lb.VPC != f.vpc:
		return cloud.Refuse(cloud.NeedsReplacement,
			"load balancer %q is in %s and the cluster in %s; AWS cannot move it, so use another",
			lb.Name, lb.VPC, f.vpc)
	}
	return nil
}
