package digitalocean

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// account is load balancers and owner tags as they were read.
type account struct {
	loadBalancers []godo.LoadBalancer
	tags          tagIndex
	// listed means that it holds the whole account, and not only what was asked for by ID.
	listed bool
}

func (b *backend) readAccount(ctx context.Context, cluster cloud.ClusterID, maxAge time.Duration) (account, error) {
	a := account{listed: true}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		a.loadBalancers, err = b.loadBalancers.all.Get(ctx, maxAge)
		return err
	})
	group.Go(func() (err error) {
		a.tags, err = b.tags.read(ctx, cluster, maxAge)
		return err
	})
	err := group.Wait()
	return a, err
}

func (a account) has(id string) bool {
	return slices.ContainsFunc(a.loadBalancers, func(lb godo.LoadBalancer) bool { return lb.ID == id })
}

// confirm asks by ID for those that the account lacks, since a listing can miss some.
func (b *backend) confirm(ctx context.Context, a account, ids []string) (account, error) {
	lacking := slices.DeleteFunc(slices.Clone(ids), a.has)
	missed, err := b.loadBalancers.byID(ctx, lacking...)
	a.loadBalancers = append(slices.Clip(a.loadBalancers), missed...)
	return a, err
}

// idsFor returns the load balancers that the Service has claimed or names.
func (a account) idsFor(spec cloud.Spec) []string {
	claimed := resourcesOf(a.tags.claimsOf(spec.Cluster.ID, spec.Service.UID))
	return append(claimed, requestedID(spec), string(spec.Known))
}

func requestedID(spec cloud.Spec) string {
	return cmp.Or(strings.ToLower(string(spec.Adopt)), keyID.Or(annotation.NewReader(spec.Annotations), ""))
}

func chosenName(spec cloud.Spec) string {
	return keyName.Or(annotation.NewReader(spec.Annotations), "")
}

func hostnameOf(spec cloud.Spec) string {
	return keyHostname.Or(annotation.NewReader(spec.Annotations), "")
}

// found is one reading of the cloud for one Service.
type found struct {
	*backend
	account    account
	candidates []cloud.Candidate
	live       map[cloud.ResourceID]*liveState
}

// Find implements cloud.LoadBalancers.
func (b *backend) Find(ctx context.Context, spec cloud.Spec) (cloud.Found, error) {
	if err := b.settings.CheckClusterID(spec.Cluster.ID); err != nil {
		return nil, cloud.Classify(cloud.Invalid, err)
	}
	if !isUUID(string(spec.Service.UID)) {
		return nil, cloud.Errorf(cloud.Invalid,
			"the Service's UID %q is not a UUID, so no name or tag could record it", spec.Service.UID)
	}
	region, err := b.ownRegion(ctx)
	if err != nil {
		return nil, err
	}
	a, err := b.readFor(ctx, spec)
	if err != nil {
		return nil, err
	}
	f := &found{backend: b, account: a, live: map[cloud.ResourceID]*liveState{}}
	for _, lb := range a.relatedTo(spec) {
		candidate := lb.candidate(spec, region)
		claim, pruned := b.tags.prunedClaim(lb.ID)
		if pruned && len(lb.all()) == 0 && claim.belongsTo(spec.Cluster.ID, spec.Service.UID) {
			// Losing the tag must not change how the annotations are read.
			candidate.Origin = origins[claim.origin]
			candidate.LostOwnerTags = true
		}
		if lb.belongsTo(spec) {
			b.loadBalancers.starting.watch(lb.LoadBalancer)
		}
		f.candidates = append(f.candidates, candidate)
		f.live[candidate.ID] = newLiveState(lb)
	}
	return f, nil
}

// Candidates implements cloud.Found.
func (f *found) Candidates() []cloud.Candidate { return f.candidates }

// readFor reads as little as is safe: nothing for a new Service, one load balancer for
// a Service that has one, and otherwise the whole account.
func (b *backend) readFor(ctx context.Context, spec cloud.Spec) (account, error) {
	if b.surelyHasNone(spec) {
		return account{}, nil
	}
	if b.mayReadKnownAlone(spec) {
		lb, err := b.readOwn(ctx, string(spec.Known), spec.Cluster.ID, spec.Service.UID)
		if err == nil {
			tags := tagIndex{lb.ID: lb.resourceTags}
			return account{loadBalancers: []godo.LoadBalancer{lb.LoadBalancer}, tags: tags}, nil
		}
		if cloud.KindOf(err) != cloud.NotFound {
			return account{}, err
		}
	}
	b.rejectedCreates.Delete(spec.Service.UID)
	return b.searchAccount(ctx, spec)
}

// surelyHasNone reports whether the Service has no load balancer, and names none by its ID.
func (b *backend) surelyHasNone(spec cloud.Spec) bool {
	_, rejected := b.rejectedCreates.Get(spec.Service.UID)
	return spec.NothingCreated(rejected) && requestedID(spec) == ""
}

// mayReadKnownAlone is false if the Service names another load balancer. It is also false for
// a drift check, where one shared listing is cheaper, unless the load balancer is starting.
func (b *backend) mayReadKnownAlone(spec cloud.Spec) bool {
	known := string(spec.Known)
	requested := requestedID(spec)
	if known == "" || requested != "" && requested != known {
		return false
	}
	if len(b.tags.rememberedFor(known).records) > 0 {
		// The Service may have a second one.
		return false
	}
	return spec.MaxAge == 0 || b.loadBalancers.starting.watches(known)
}

// searchAccount lists, and then asks by ID and by name for what the listing may have missed.
func (b *backend) searchAccount(ctx context.Context, spec cloud.Spec) (account, error) {
	a, err := b.readAccount(ctx, spec.Cluster.ID, spec.MaxAge)
	if err != nil {
		return account{}, err
	}
	a, err = b.confirm(ctx, a, a.idsFor(spec))
	if err != nil {
		return account{}, err
	}
	if spec.MaxAge > 0 || len(a.relatedTo(spec)) > 0 {
		return a, nil
	}
	// A load balancer without a claim has only its name.
	initial := initialName{cluster: spec.Cluster, service: spec.Service.UID}.String()
	names := lo.Compact([]string{initial, spec.Service.LegacyName(), chosenName(spec)})
	named, err := b.loadBalancers.byName(ctx, names...)
	return a.with(named), err
}

// readOwn reads a load balancer that the Service has claimed. It fails with NotFound if
// that is gone, or if only a listing can tell whose it is now.
func (b *backend) readOwn(
	ctx context.Context, id string, cluster cloud.ClusterID, service cloud.UID,
) (*loadBalancer, error) {
	notOwn := cloud.Errorf(cloud.NotFound, "load balancer %s may no longer be this Service's", id)
	tags := b.tags.rememberedFor(id)
	claim, claimed := tags.onlyClaim(cluster, service)
	if !claimed {
		return nil, notOwn
	}
	lb, err := b.loadBalancers.poll(ctx, id)
	if err != nil {
		return nil, err
	}
	// A release first takes away the initial name, unless the load balancer is errored.
	// So that name proves that the claim stands, and saves a call.
	if !isInitialName(lb.Name, cluster, service) || lb.Status == statusErrored {
		exists, err := b.tags.exists(ctx, claim)
		if err != nil {
			return nil, err
		}
		if !exists {
			return nil, notOwn
		}
	}
	return withOwner(lb, tags, cluster, nil), nil
}

// nameTaken reports whether a load balancer other than the given one has the name.
func (f *found) nameTaken(ctx context.Context, name, except string) (bool, error) {
	others := f.account.loadBalancers
	if !f.account.listed {
		var err error
		others, err = f.loadBalancers.byName(ctx, name)
		if err != nil {
			return false, err
		}
	}
	return slices.ContainsFunc(others, func(lb godo.LoadBalancer) bool {
		return lb.ID != except && strings.EqualFold(lb.Name, name)
	}), nil
}

// staleTags are the Service's tags for load balancers that no longer exist. A claim goes
// last, since it is what makes the other tags the Service's.
func (a account) staleTags(spec cloud.Spec) []ownerTag {
	var stale []ownerTag
	for _, claim := range a.tags.claimsOf(spec.Cluster.ID, spec.Service.UID) {
		if !a.has(claim.resource) {
			stale = append(stale, a.tags[claim.resource].releases...)
			stale = append(stale, a.tags[claim.resource].records...)
			stale = append(stale, claim)
		}
	}
	return stale
}
