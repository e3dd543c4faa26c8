package status

import (
	"cmp"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"

	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/servicestate"
)

// shownNodes keeps a wave of new Nodes from filling the screen.
const shownNodes = 10

func age(since time.Time) string { return duration.HumanDuration(time.Since(since)) }

// Page lays the report out for people.
func (r *Report) Page() *render.Page {
	var page render.Page
	if r.Leader.Holder != "" {
		page.Line("Leader: %s, renewed %s ago", r.Leader.Holder, age(r.Leader.Renewed))
	} else {
		page.Line("Leader: %s", r.Leader.Message)
	}
	page.Line("Nodes:  %d, of which %d waiting", r.Nodes, len(r.WaitingNodes))
	page.Table("  ", lo.Map(lo.Subset(r.WaitingNodes, 0, shownNodes), func(node WaitingNode, _ int) []string {
		return []string{node.Name, age(node.Since), node.Reason, node.Message}
	})...)
	if more := len(r.WaitingNodes) - shownNodes; more > 0 {
		page.Line("  and %d more", more)
	}

	if len(r.Services) == 0 {
		page.Heading("No Service asks for a load balancer.")
	} else {
		page.Line("")
		rows := [][]string{{"SERVICE", "ADDRESS", "STATE", "REASON"}}
		for _, s := range r.Services {
			reason := string(s.Reason)
			if s.State == servicestate.Serving && s.Message == "" {
				reason = ""
			}
			if first, _, _ := strings.Cut(s.Message, "\n"); first != "" {
				reason += ": " + first
			}
			rows = append(rows, []string{
				s.Namespace + "/" + s.Name, cmp.Or(render.Join(s.Addresses), "-"), string(s.State), reason,
			})
		}
		page.Table("", rows...)
	}
	if r.Broken == 0 {
		page.Heading("Nothing is broken.")
	} else {
		page.Heading("%d broken. `mooring describe` says more about a Node or a Service.", r.Broken)
	}
	return &page
}
