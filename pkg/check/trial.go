package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
	"mooring.dev/mooring/pkg/cleanup"
)

const (
	// stepTimeout is how long the cloud may take for one step of a trial.
	stepTimeout = 15 * time.Minute
	trialPause  = 2 * time.Second
)

// Trial makes, edits and deletes one internal load balancer under a throwaway cluster ID,
// to test on a real account what Mooring assumes about the cloud's API. The load balancer
// has no targets, and admits only addresses that are reserved for documentation.
type Trial struct {
	// Changes are what it will make.
	Changes []cloud.Change

	driver  cloud.Driver
	backend cloud.Backend
	spec    cloud.Spec
	id      cloud.ResourceID
}

// NewTrial plans a trial beside the given cluster, which may be empty. It writes nothing.
func NewTrial(ctx context.Context, driver cloud.Driver, beside cloud.ClusterID) (*Trial, error) {
	uid := uuid.NewString()
	t := &Trial{driver: driver, spec: cloud.Spec{
		Cluster: cloud.Cluster{ID: cloud.ClusterID("mooring-trial-" + uid[:8]), UID: cloud.UID(uuid.NewString())},
		Service: cloud.Service{Namespace: "mooring", Name: "trial", UID: cloud.UID(uid)},
		Settings: cloud.Settings{
			Network:      cloud.Network{Name: cloud.Internal},
			Families:     []cloud.Family{cloud.IPv4},
			Ports:        []cloud.Port{{Protocol: cloud.TCP, Port: 80, NodePort: 31080}},
			SourceRanges: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
		},
	}}
	err := t.restart(ctx)
	if special, ok := t.backend.(cloud.TrialBackend); ok {
		if t.driver, err = special.TrialDriver(ctx, beside); err == nil {
			err = t.restart(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	plan := t.plan(ctx)
	switch {
	case plan.Err != nil:
		return nil, plan.Err
	case plan.Existing != nil || !plan.Internal():
		return nil, errors.New("the provider did not plan a new, internal load balancer")
	}
	t.Changes = plan.Changes()
	return t, nil
}

// Cluster returns the throwaway ID, which is all that a cleanup needs.
func (t *Trial) Cluster() cloud.ClusterID { return t.spec.Cluster.ID }

// assumption is something that Mooring relies on, and how to test it.
type assumption struct {
	subject, claim string
	test           func(context.Context) error
	// fatal means that if it fails, the later ones cannot be tested.
	fatal bool
}

// Run adds a finding for each assumption, and tells progress what it is doing. It reports
// whether all that it made is gone. If the context ends, it stops without cleaning up.
func (t *Trial) Run(ctx context.Context, r *Report, progress func(status string)) (clean bool) {
	try := func(a assumption, fix string) bool {
		progress("testing that " + a.claim)
		stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		began := time.Now()
		switch err := a.test(stepCtx); {
		case err == nil:
			r.add(a.subject, cloud.Passed, "", "%s (%s)", a.claim, time.Since(began).Round(time.Second))
			return true
		case ctx.Err() != nil:
			r.add(a.subject, cloud.Untested, "run the trial again", "interrupted while testing that %s", a.claim)
		default:
			r.add(a.subject, cloud.Failed, cmp.Or(fix, trialFix(err)), "expected that %s, but: %v", a.claim, err)
		}
		return false
	}
	stopped := false
	for _, a := range []assumption{
		{"create", "an internal load balancer can be made, and gets an address", t.converge, true},
		{"owner tags", "a listing shows it with its owner tags, within the read lag", t.isListed, false},
		{"restart", "a new process finds it by its tags alone, and plans no change", t.isUnchanged, false},
		{"settings", "it reads back as private, with its ports and source ranges", t.readsBack, false},
		{"edit", "its ports, source ranges and health check change in place", t.edit, true},
		{"edit", "after the edit, a new process plans no change", t.isUnchanged, false},
		{"edit", "it reads back with the new ports and source ranges", t.readsBack, false},
		{"pools", "its target pools can be read by ID", t.poolsAreReadable, false},
	} {
		if stopped || ctx.Err() != nil {
			r.add(a.subject, cloud.Untested, "run the trial again", "an earlier step stopped the test that %s", a.claim)
		} else if !try(a, "") {
			stopped = a.fatal
		}
	}
	r.add("traffic", cloud.Untested, "try a Service on a test cluster",
		"the trial touches nothing that exists, so it adds no target, changes no Node's rules and sends no packet")
	return ctx.Err() == nil && try(
		assumption{subject: "cleanup", claim: "all that was made can be found and deleted", test: t.cleanUp},
		"run the cleanup command below")
}

func trialFix(err error) string {
	switch cloud.KindOf(err) {
	case cloud.Denied:
		return cloud.FixOf(err, "grant the permission that the error names") + ", and run the trial again; " +
			"credentials that are limited to one cluster cannot run it"
	case cloud.Quota:
		return "free some of the quota or have it raised, and run the trial again"
	}
	return "run the trial again; if it fails again, report this output as a bug before you use Mooring on this account"
}

// restart opens a backend that remembers nothing.
func (t *Trial) restart(ctx context.Context) (err error) {
	t.backend, err = t.driver.Open(ctx, cloud.Unobserved)
	return err
}

func (t *Trial) plan(ctx context.Context) *reconcile.Decision {
	return reconcile.Plan(ctx, t.backend, reconcile.Request{Spec: t.spec})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// converge syncs until the load balancer is as asked, and reads can be trusted to show that.
func (t *Trial) converge(ctx context.Context) error {
	for {
		plan := t.plan(ctx)
		err := plan.Err
		if err == nil {
			_, err = plan.Apply(ctx)
		}
		if err != nil && !cloud.IsWait(err) && cloud.KindOf(err) != cloud.InUse {
			return err
		}
		outcome, _ := plan.Outcome()
		t.spec.Known = cmp.Or(outcome.LoadBalancer, t.spec.Known)
		if err == nil && outcome.Pending == 0 && len(outcome.Ingress) > 0 {
			t.id = outcome.LoadBalancer
			t.spec.Published = lo.Map(outcome.Ingress, func(i cloud.Ingress, _ int) string { return i.Address() })
			return sleep(ctx, t.backend.Capabilities().ReadLag)
		}
		if ended := sleep(ctx, max(outcome.Pending, trialPause)); ended != nil {
			return fmt.Errorf("the cloud did not finish: %w", cmp.Or(err, ended))
		}
	}
}

func (t *Trial) isListed(ctx context.Context) error {
	listing, err := t.backend.ListResources(ctx, cloud.Scope{Cluster: t.Cluster(), ControllerMade: true})
	if err != nil {
		return err
	}
	found, exists := lo.Find(listing.Resources, func(r cloud.Resource) bool { return r.ID == t.id })
	switch {
	case !exists:
		return fmt.Errorf("the listing lacks %s", t.id)
	case found.Ownership(t.Cluster()) != cloud.Ours || !found.Names(t.spec.Service):
		return fmt.Errorf("its owner tags read as %+v", found.OwnerTags)
	}
	return nil
}

// findAgain plans as a new process would for a Service that has lost its status.
func (t *Trial) findAgain(ctx context.Context) (*reconcile.Decision, error) {
	if err := t.restart(ctx); err != nil {
		return nil, err
	}
	spec := t.spec
	spec.Known, spec.Published = "", nil
	plan := reconcile.Plan(ctx, t.backend, reconcile.Request{Spec: spec})
	if plan.Err == nil && (plan.Existing == nil || plan.Existing.ID != t.id) {
		return nil, fmt.Errorf("%s was not found", t.id)
	}
	return plan, plan.Err
}

func (t *Trial) isUnchanged(ctx context.Context) error {
	plan, err := t.findAgain(ctx)
	if err != nil || len(plan.Changes()) == 0 {
		return err
	}
	changes := lo.Map(plan.Changes(), func(change cloud.Change, _ int) string { return change.String() })
	return fmt.Errorf("it would %s", strings.Join(changes, "; "))
}

func (t *Trial) readsBack(ctx context.Context) error {
	plan, err := t.findAgain(ctx)
	if err != nil {
		return err
	}
	summary, err := plan.Found.Describe(ctx, *plan.Existing)
	if err != nil {
		return err
	}
	ports := lo.Map(summary.Listeners, func(l cloud.ListenerSummary, _ int) int32 { return l.Port })
	switch {
	case !plan.Existing.Internal:
		return errors.New("it is public")
	case !slices.Equal(summary.Sources, []string{t.spec.SourceRanges[0].String()}):
		return fmt.Errorf("it admits %s", cmp.Or(cloud.Summarize(summary.Sources), "everyone"))
	case !lo.ElementsMatch(ports, lo.Map(t.spec.Ports, func(p cloud.Port, _ int) int32 { return p.Port })):
		return fmt.Errorf("it listens on %v", ports)
	}
	return nil
}

func (t *Trial) edit(ctx context.Context) error {
	id, addresses := t.id, t.spec.Published
	t.spec.Ports = []cloud.Port{
		{Protocol: cloud.TCP, Port: 443, NodePort: 31443}, {Protocol: cloud.TCP, Port: 8080, NodePort: 31880},
	}
	t.spec.SourceRanges, t.spec.HealthCheckNodePort = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}, 31999
	if err := t.converge(ctx); err != nil {
		return err
	}
	if t.id != id || !slices.Equal(t.spec.Published, addresses) {
		return fmt.Errorf("%s at %v became %s at %v", id, addresses, t.id, t.spec.Published)
	}
	return nil
}

func (t *Trial) poolsAreReadable(ctx context.Context) error {
	plan, err := t.findAgain(ctx)
	if err != nil {
		return err
	}
	pools, err := plan.Found.Pools(ctx, plan.Spec, *plan.Existing)
	if err == nil && len(pools) == 0 {
		return errors.New("it has none")
	}
	for _, pool := range pools {
		_, listErr := pool.List(ctx)
		owned, ownedErr := pool.Owned(ctx)
		if err = cmp.Or(err, listErr, ownedErr); err == nil && !owned {
			return fmt.Errorf("pool %s does not read as the trial's own", pool.Info().Name)
		}
	}
	return err
}

func (t *Trial) cleanUp(ctx context.Context) error {
	engine := cleanup.Engine{
		Backend: t.backend, Scope: cloud.Scope{Cluster: t.Cluster(), ControllerMade: true},
		Rule: cleanup.ForCluster(t.Cluster()), Settled: time.Now().Add(t.backend.Capabilities().ReadLag),
	}
	if _, err := engine.Run(ctx); err != nil {
		return err
	}
	// The listing goes by tags, so one that has lost them would be left unseen.
	spec := t.spec
	spec.Adopt = t.id
	found, err := t.backend.Find(ctx, spec)
	if err == nil && slices.ContainsFunc(found.Candidates(), func(c cloud.Candidate) bool { return c.ID == t.id }) {
		return fmt.Errorf("load balancer %s still exists; delete it by hand", t.id)
	}
	return err
}
