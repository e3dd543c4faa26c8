package preview

import (
	"cmp"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/render"
)

var signs = map[cloud.Action]string{cloud.Create: "+", cloud.Delete: "-"}

// Page lays the report out for people.
func (r *Report) Page() *render.Page {
	var page render.Page
	page.Line("Cluster %s (ID from %s), on %s", r.Cluster.ID, r.Source, r.Location)
	for _, entry := range r.Entries {
		page.Heading("%s %s", entry.Kind, entry.Name)
		if entry.TakesOver != "" {
			page.Line("  takes over load balancer %s", entry.TakesOver)
		}
		if entry.Replacing != "" {
			page.Line("  replacing: %s", entry.Replacing)
		}
		if entry.LeftTo != "" {
			page.Line("  left to %s", entry.LeftTo)
		}
		if entry.Error != "" {
			page.Line("  error: %s", entry.Error)
		}
		if entry.Refused != nil {
			page.Line("  refused (%s): %s", entry.Refused.Reason, entry.Refused.Message)
		}
		for _, change := range entry.Changes {
			page.Line("  %s %s", cmp.Or(signs[change.Action], "~"), change)
		}
		for _, warning := range entry.Warnings {
			page.Line("  warning (%s): %s", warning.Reason, warning.Message)
		}
	}
	if r.Changes+r.Refusals+r.Errors == 0 {
		page.Heading("No changes.")
	} else {
		page.Heading("%s, %s, %s. Nothing was written.",
			render.Count(r.Changes, "change"), render.Count(r.Refusals, "refusal"), render.Count(r.Errors, "error"))
	}
	return &page
}
