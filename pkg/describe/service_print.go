package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/render"
)

// Page lays the description out for people.
func (s *Service) Page() *render.Page {
	var page render.Page
	s.printBroken(&page)
	page.Table("", s.headRows()...)
	s.printPath(&page)
	if s.LoadBalancer != nil {
		page.Heading("Load balancer:")
		page.Table("  ", s.LoadBalancer.rows()...)
	}
	if len(s.TargetGroups) > 0 {
		page.Heading("Attached to target groups:")
		page.Table("  ", s.targetGroupRows()...)
	}
	if s.Hidden.heading(&page, SectionBalancers, "Load balancer and parts", len(s.Resources)) {
		rows := [][]string{{"KIND", "NAME", "ID"}}
		for _, resource := range s.Resources {
			rows = append(rows, []string{string(resource.Kind), resource.Name, string(resource.ID)})
		}
		page.Table("  ", rows...)
	}
	if s.Hidden.heading(&page, SectionBalancers, "Targets", len(s.Targets)) {
		page.Table("  ", s.targetRows()...)
	}
	if s.Hidden.heading(&page, SectionLeftOut, "Nodes left out", len(s.LeftOut)) {
		byReason := lo.GroupByMap(s.LeftOut, func(l loadbalancer.LeftOut) (string, string) { return l.Reason, l.Node })
		for _, reason := range slices.Sorted(maps.Keys(byReason)) {
			page.Line("  %s: %s", cloud.Summarize(byReason[reason]), reason)
		}
	}
	if s.Hidden.heading(&page, SectionRollouts, "Risks in rollouts", len(s.Rollouts)) {
		for _, advice := range s.Rollouts {
			page.Line("  %s", advice)
		}
	}
	s.Hidden.printEvents(&page, "Recent Warnings", s.Warnings)
	return &page
}

func (s *Service) headRows() [][]string {
	rows := [][]string{
		{"Service:", fmt.Sprintf("%s/%s (%s)", s.Namespace, s.Name, s.Type)},
		{"Address:", cmp.Or(render.Join(s.Addresses), "none")},
	}
	if s.LeftTo != "" {
		rows = append(rows, []string{"Left to:", s.LeftTo})
	}
	for _, condition := range s.Conditions {
		rows = append(rows, []string{condition.Type + ":", fmt.Sprintf("%s (%s)", condition.Status, condition.Reason)})
		// The message has a line for each Warning.
		for _, line := range lo.Compact(strings.Split(condition.Message, "\n")) {
			rows = append(rows, []string{"", "- " + line})
		}
	}
	return rows
}

func (b *LoadBalancer) rows() [][]string {
	rows := [][]string{
		{"Type:", b.Type},
		{"Exposure:", string(b.Exposure)},
		{"Source ranges:", cmp.Or(render.Join(b.Sources), "everyone")},
	}
	for _, l := range b.Listeners {
		text := fmt.Sprintf("%s/%d", l.Protocol, l.Port)
		if l.TargetPort != 0 {
			text += fmt.Sprintf(" to port %d", l.TargetPort)
		}
		if len(l.Certificates) > 0 {
			text += ", certificate " + render.Join(l.Certificates)
		}
		if l.Proxy != "" {
			text += ", PROXY protocol " + string(l.Proxy)
		}
		rows = append(rows, []string{"Listener:", text})
	}
	// Most load balancers have the same check on every port.
	checks := lo.UniqBy(b.HealthChecks, HealthCheck.String)
	for _, check := range checks {
		text := check.String()
		if len(checks) > 1 {
			ports := lo.FilterMap(b.HealthChecks, func(c HealthCheck, _ int) (string, bool) {
				return fmt.Sprint(c.ServicePort), c.String() == text
			})
			text += " (for port " + render.Join(ports) + ")"
		}
		rows = append(rows, []string{"Health check:", text})
	}
	return rows
}

func (c HealthCheck) String() string {
	port := lo.Ternary(c.Port == 0, "each target's port", fmt.Sprint("port ", c.Port))
	return fmt.Sprintf("%s on %s, every %gs; healthy after %d, unhealthy after %d",
		strings.TrimSpace(c.Protocol+" "+c.Path), port, c.IntervalSeconds, c.HealthyThreshold, c.UnhealthyThreshold)
}

// targetRows has one row for each target, with all its ports.
func (s *Service) targetRows() [][]string {
	withPods := slices.ContainsFunc(s.Targets, func(t Target) bool { return t.Pod != "" })
	row := func(node, id, ports, pod string) []string {
		return []string{node, id, ports, lo.Ternary(withPods, pod, "")}
	}
	rows, unnamed := [][]string{row("NODE", "TARGET", "PORTS", "POD")}, "-"
	if s.Hidden[SectionLeftOut] != "" {
		unnamed = "(unknown)"
	}
	for _, group := range lo.PartitionBy(s.Targets, func(t Target) string { return t.ID }) {
		ports := lo.Map(group, func(t Target, _ int) cloud.RegisteredTarget { return t.RegisteredTarget })
		rows = append(rows, row(cmp.Or(group[0].Node, unnamed), group[0].ID, healthText(ports),
			cmp.Or(group[0].Pod, "-")))
	}
	return rows
}
