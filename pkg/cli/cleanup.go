package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/controller/orphan"
	"mooring.dev/mooring/pkg/render"
)

type cleanupCommand struct {
	cloud  *cloudFlags
	kube   kubeFlags
	format *output
	// kinds are those of all providers, since the flags are declared before the provider is known.
	kinds []cloud.Kind

	yes     bool
	force   bool
	orphans bool
	include []string
	only    []string
	timeout time.Duration
	minAge  time.Duration
}

func newCleanup(program Program) *cobra.Command {
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Delete what a cluster left behind in the cloud",
		Long: `Print what would be deleted of a cluster's cloud resources, and what is kept and why.
With --yes, delete it. This needs only credentials and the cluster ID, and can be
interrupted and run again.

By default only what a cloud controller made is deleted. --include adds what an installer
tagged as the cluster's own, down to the VPC. Shared, released, foreign and untagged
resources are never deleted, nor is anything that they need. Neither are backups, or
volumes that were restored from one, whatever their tags say. A snapshot that was made
for a VolumeSnapshot may be a backup, so it goes only if --include names snapshots.

If several clusters have the ID, it stops and shows them. Choose with --only.

With --orphans it is meant for a live cluster, and needs Kubernetes: it deletes only
what has outlived its Service.`,
		Example: `  mooring cleanup --cloud-config=mooring.yaml
  mooring cleanup --cloud-provider=aws --cluster-id=blue --include=volumes,snapshots --yes
  mooring cleanup --cloud-provider=aws --region=eu-west-1 --cluster-id=blue --include=all
  mooring cleanup --cloud-config=mooring.yaml --orphans --yes`,
		Args: cobra.NoArgs,
	}
	c := &cleanupCommand{
		cloud:  addCloudFlags(command, program),
		kube:   addKubeFlags(command),
		format: addOutputFlag(command),
		kinds:  cloud.Kinds(program.Drivers()...),
	}
	flags := command.Flags()
	flags.BoolVarP(&c.yes, "yes", "y", false, "delete, and not only print the plan")
	flags.BoolVar(&c.force, "force", false, "go on although the cluster has running instances or targets")
	flags.StringSliceVar(&c.include, "include", nil,
		"also delete these `kinds` of resource if they are tagged as the cluster's own: "+render.Join(c.includable()))
	flags.StringSliceVar(&c.only, "only", nil,
		"if several clusters have the ID, delete only those with these cluster UIDs or VPC `IDs`")
	flags.BoolVar(&c.orphans, "orphans", false, "delete only resources whose Service is gone")
	flags.DurationVar(&c.minAge, "min-age", 5*time.Minute, "with --orphans, spare resources younger than this")
	flags.DurationVar(&c.timeout, "timeout", 15*time.Minute, "how long to keep retrying what is in use")
	complete(command, "include", c.includable()...)
	command.RunE = func(command *cobra.Command, _ []string) error { return c.run(command) }
	return command
}

// checkFlags refuses flags that would have no effect, since whoever gave them expects
// a narrower cleanup than they would get.
func (c *cleanupCommand) checkFlags(command *cobra.Command) error {
	var faults []error
	idle := []string{"min-age", "kubeconfig", "context"}
	why := "works only with --orphans; without that, all of the cluster's load balancers are deleted"
	if c.orphans {
		idle = []string{"include", "force", "only"}
		why = "does not go with --orphans"
	}
	for _, name := range idle {
		if command.Flags().Changed(name) {
			faults = append(faults, fmt.Errorf("--%s %s", name, why))
		}
	}
	if c.timeout <= 0 {
		faults = append(faults, errors.New("--timeout must be positive"))
	}
	if c.minAge < 0 {
		faults = append(faults, errors.New("--min-age cannot be negative"))
	}
	return errors.Join(faults...)
}

const includeAll = "all"

func (c *cleanupCommand) includable() []string {
	names := []string{includeAll}
	for _, kind := range c.kinds {
		names = append(names, string(kind))
	}
	return names
}

// request reads the flags. It leaves the cluster to the caller.
func (c *cleanupCommand) request() (cleanup.Request, error) {
	request := cleanup.Request{Only: c.only, Force: c.force}
	for _, name := range c.include {
		kind := cloud.Kind(strings.ToLower(strings.TrimSpace(name)))
		switch {
		case kind == includeAll:
			request.Include = append(request.Include, c.kinds...)
		case slices.Contains(c.kinds, kind):
			request.Include = append(request.Include, kind)
		default:
			return request, fmt.Errorf("--include has %q; allowed: %s", name, render.Join(c.includable()))
		}
		if kind == cloud.KindSnapshot {
			request.VolumeSnapshots = true
		}
	}
	return request, nil
}

func (c *cleanupCommand) run(command *cobra.Command) error {
	ctx := command.Context()
	started := time.Now()
	if err := c.checkFlags(command); err != nil {
		return err
	}
	searching := render.StartProgress(command.ErrOrStderr(), "searching")
	job, err := c.plan(ctx)
	searching.Stop()
	if err != nil {
		return err
	}

	report := job.report
	if err := c.format.print(command, report); err != nil {
		return err
	}
	out := command.OutOrStdout()
	if *c.format == asJSON {
		out = command.ErrOrStderr()
	}
	if !c.yes {
		return c.sayWhatIsNext(out, job)
	}
	if job.stop != nil {
		return job.stop
	}
	engine := cleanup.Engine{
		Backend:   job.backend,
		Scope:     job.scope,
		Rule:      job.rule,
		Check:     job.check,
		Approved:  &report.Plan,
		KnownGaps: report.Searched.Gaps,
		GiveUp:    time.Now().Add(c.timeout),
		// A controller may have created something just before it was stopped.
		Settled: started.Add(job.backend.Capabilities().ReadLag),
	}
	return carryOut(ctx, engine, report, out, command.ErrOrStderr())
}

// sayWhatIsNext ends a run that only prints the plan.
func (c *cleanupCommand) sayWhatIsNext(out io.Writer, job *cleanupJob) error {
	switch {
	case len(job.report.Delete) == 0:
		return nil
	case job.stop == nil:
		return say(out, "Nothing was deleted. Add --yes to do it.")
	case len(job.report.Twins) > 0 && len(c.only) == 0:
		return say(out, "Nothing was deleted. This plan covers several clusters: choose one or more with --only.")
	default:
		return say(out, "Nothing was deleted. The cluster seems alive, so that takes both --yes and --force.")
	}
}

// cleanupJob is what a search found, and how to delete it.
type cleanupJob struct {
	backend cloud.Backend
	scope   cloud.Scope
	rule    cleanup.Rule
	report  *cleanupReport
	// stop says why the plan must not be carried out. check asks the same of a second listing.
	stop  error
	check func(cloud.Inventory) error
}

func (c *cleanupCommand) plan(ctx context.Context) (*cleanupJob, error) {
	if c.orphans {
		return planOrphans(ctx, c.cloud, c.kube, c.minAge)
	}
	request, err := c.request()
	if err != nil {
		return nil, err
	}
	open, err := c.cloud.openCluster(ctx)
	if err != nil {
		return nil, err
	}
	request.Cluster = open.Settings.ClusterID
	request.ServicesOnly = open.Settings.ServicesOnly
	scope := request.Scope()
	scope.SkipAlive = c.force && c.yes
	scope.ForeignConfig = c.cloud.foreignConfig
	found, err := cleanup.SearchTwiceIfEmpty(ctx, open.Backend, scope)
	if err != nil {
		return nil, err
	}
	verdict, err := request.Judge(found)
	if err != nil {
		return nil, err
	}
	return &cleanupJob{
		backend: open.Backend,
		scope:   scope,
		rule:    verdict.Rule,
		report:  newCleanupReport(request.Cluster, verdict, searchedAt(open.Location, found.Gaps)),
		stop:    verdict.Stop,
		check:   request.Check,
	}, nil
}

func planOrphans(ctx context.Context, flags *cloudFlags, kube kubeFlags, minAge time.Duration) (*cleanupJob, error) {
	core, cluster, err := flags.openCore(ctx, kube)
	if err != nil {
		return nil, err
	}
	id := core.Identity.Cluster.ID
	if !core.Guard.Pinned() {
		// In the wrong cluster, every load balancer would look like an orphan.
		return nil, fmt.Errorf("nothing shows that this kubeconfig leads to cluster %s, "+
			"since Mooring has pinned no identity there; check --context", id)
	}
	found, err := cleanup.SearchTwiceIfEmpty(ctx, core.Backend, orphan.Scope(id))
	if err != nil {
		return nil, err
	}
	if err := cluster.Read(ctx); err != nil {
		return nil, err
	}
	finding, err := orphan.Find(ctx, core, found.Resources, minAge)
	if err != nil {
		return nil, err
	}
	report := &cleanupReport{
		Cluster: id, Plan: cleanup.Decide(finding.Resources, finding.Rule),
		Searched: searchedAt(core.Location, nil), orphans: true,
	}
	return &cleanupJob{backend: core.Backend, scope: orphan.Scope(id), rule: finding.Rule, report: report}, nil
}
