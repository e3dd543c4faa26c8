// Package check is `mooring check`: every fault in the set-up, in one run, with its fix.
package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/snapshot"
)

const again = "correct the fault above, and run the check again"

// Report is the findings, in the order in which they were made.
type Report struct {
	Findings []cloud.Finding `json:"findings"`
	// Understood is the config, if it is to be shown.
	Understood *config.Config `json:"config,omitempty"`
	// Cleanup is the command that deletes what a trial has left, if it has left anything.
	Cleanup string `json:"cleanup,omitempty"`
}

func (r *Report) add(subject string, verdict cloud.Verdict, fix, format string, args ...any) {
	r.Findings = append(r.Findings, cloud.Finding{
		Subject: subject, Verdict: verdict, Detail: fmt.Sprintf(format, args...), Fix: fix,
	})
}

// Count returns the number of findings with the verdict.
func (r *Report) Count(verdict cloud.Verdict) int {
	return lo.CountBy(r.Findings, func(f cloud.Finding) bool { return f.Verdict == verdict })
}

// Config reports the result of config.Load.
func (r *Report) Config(settings *config.Config, loadErr error) {
	for _, fault := range config.Faults(loadErr) {
		r.add("config", cloud.Failed, "correct the config; docs/reference/configuration.md lists the settings", "%v", fault)
	}
	if loadErr != nil {
		return
	}
	r.add("config", cloud.Passed, "", "valid for provider %s", settings.Provider)
	for _, notice := range settings.Inherited.Notices {
		r.add("config", cloud.Doubted, "remove the setting that has no effect", "%s", notice)
	}
}

// Source reports where the config came from, and how it differs from the cluster's.
func (r *Report) Source(note, difference string) {
	if note != "" {
		r.add("config", cloud.Passed, "", "%s", note)
	}
	if difference != "" {
		r.add("config", cloud.Doubted,
			"leave out --cloud-config to check the cluster's config, or make the two the same",
			"%s", difference)
	}
}

// Online checks the cloud if there are settings, and the cluster if there is one.
// What one side lacks does not stop the checks of the other.
func (r *Report) Online(ctx context.Context, settings *config.Config, cluster *snapshot.Snapshot) {
	if cluster != nil {
		if err := cluster.ReadNodes(ctx); err != nil {
			r.add("kubernetes", cloud.Failed, "give a working --kubeconfig or --context that may list Nodes", "%v", err)
			cluster = nil
		} else {
			r.add("kubernetes", cloud.Passed, "", "%s", render.Count(len(cluster.Nodes.ListKeys()), "Node"))
			r.mode(ctx, cluster.Client, settings)
			r.webhook(ctx, cluster.Client)
		}
	}
	if settings == nil || !settings.Openable {
		r.add("cloud", cloud.Untested, again, "the credentials, permissions and network need a usable config")
		return
	}
	open, err := core.Open(ctx, settings, cloud.Unobserved)
	if err != nil {
		r.add("credentials", cloud.Failed, "supply or renew the credentials, and check the region and endpoint", "%v",
			err)
		r.add("cloud", cloud.Untested, again, "the identity, Nodes, permissions and network need working credentials")
		return
	}
	id := settings.ClusterID
	var c *core.Core
	if cluster != nil {
		c, err = core.New(ctx, open, cluster.Kubernetes())
		if err == nil {
			id = c.Identity.Cluster.ID
		} else {
			r.add("identity", cloud.Failed, identityFix(err), "%v", err)
			r.add("nodes", cloud.Untested, again, "the Nodes are judged by the cluster's identity")
		}
	}
	// The provider's probes and the checks of the cluster both mostly wait for the cloud.
	ofProvider := lo.Async(func() []cloud.Finding { return open.Backend.Check(ctx, id) })
	if c != nil {
		r.identity(ctx, c)
		r.nodes(ctx, c)
		r.handover(ctx, c, cluster)
		r.switchToServicesOnly(c)
		r.paths(ctx, c)
		r.healthPort(ctx, c, health.NewProber(health.Host{}))
	}
	r.Findings = append(r.Findings, <-ofProvider...)
}

// Unreached notes that there is no cluster to check.
func (r *Report) Unreached() {
	r.add("kubernetes", cloud.Untested, "give --kubeconfig, or set KUBECONFIG",
		"there is no kubeconfig, so the identity, the Nodes and other cloud controllers were not checked")
}

// Unreachable notes a kubeconfig that cannot be used.
func (r *Report) Unreachable(err error) {
	r.add("kubernetes", cloud.Failed, "correct --kubeconfig or --context", "%v", err)
}

// handover has findings only if Mooring is to take over from the AWS Load Balancer Controller.
func (r *Report) handover(ctx context.Context, c *core.Core, cluster *snapshot.Snapshot) {
	err := cluster.ReadServices(ctx)
	services, _ := c.Services.List(everything)
	findings := c.Handover.Check(ctx, c.Identity.Cluster.ID, services, c.LoadBalancers.Wants)
	r.Findings = append(r.Findings, findings...)
	if err != nil && len(findings) > 0 {
		r.add("services", cloud.Untested, "run the check with the right to list Services", "%v", err)
	}
}

func identityFix(err error) string {
	if apierrors.IsForbidden(err) {
		return "run the check with the right to get the namespace kube-system and its ConfigMap " + identity.PinName
	}
	return "give the clusterID, credentials and region that this cluster runs with; see docs/reference/ownership.md"
}

func (r *Report) identity(ctx context.Context, c *core.Core) {
	who := fmt.Sprintf("cluster %s (ID from %s), on %s", c.Identity.Cluster.ID, c.Identity.Source, c.Location)
	if c.Guard.Pinned() {
		r.add("identity", cloud.Passed, "", "%s, as pinned", who)
		return
	}
	all, _ := c.Nodes.List(everything)
	switch err := c.Guard.AccountProven(ctx); {
	case err == nil:
		r.add("identity", cloud.Passed, "", "%s, to be pinned on the first start", who)
	case len(all) == 0:
		r.add("identity", cloud.Doubted, "join a Node, and run the check again",
			"%s; nothing is written until a Node joins and confirms that", who)
	default:
		r.add("identity", cloud.Failed, "use the credentials and region in which the Nodes run", "%s: %v", who, err)
	}
}

// Page lays the report out for people.
func (r *Report) Page() *render.Page {
	if r.Understood != nil {
		return r.configPage()
	}
	var page render.Page
	var rows [][]string
	for _, finding := range r.Findings {
		rows = append(rows, []string{string(finding.Verdict), finding.Subject, finding.Detail})
		if finding.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + finding.Fix})
		}
	}
	page.Table("", rows...)
	page.Heading("%s, %s, %d not tested.", render.Count(r.Count(cloud.Failed), "fault"),
		render.Count(r.Count(cloud.Doubted), "warning"), r.Count(cloud.Untested))
	if r.Cleanup != "" {
		page.Heading("The trial has not been cleaned up, and may still cost money. Run:")
		page.Line("  %s", r.Cleanup)
	}
	return &page
}

// configPage is itself a config file, with the findings as comments.
func (r *Report) configPage() *render.Page {
	var page render.Page
	for _, finding := range r.Findings {
		page.Line("# %s: %s", finding.Verdict, finding.Detail)
	}
	text, err := yaml.Marshal(r.Understood)
	if err != nil {
		page.Line("# cannot be shown: %v", err)
	}
	for line := range strings.Lines(string(text)) {
		page.Line("%s", strings.TrimSuffix(line, "\n"))
	}
	return &page
}
