package inspect

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/subnets"
)

// judgeRoutes finds the subnets of a public load balancer from which no reply reaches the internet.
func judgeRoutes(entry entrance) []cloud.PathFinding {
	if entry.internal {
		return nil
	}
	var findings []cloud.PathFinding
	tableID := func(subnet subnets.Subnet) string { return subnet.Routes.ID }
	for _, sharing := range lo.PartitionBy(entry.subnets, tableID) {
		for _, family := range entry.families {
			clients := slices.DeleteFunc(entry.clients(family), isPrivate)
			if finding, found := judgeRoute(sharing, clients); found {
				findings = append(findings, finding)
			}
		}
	}
	if len(findings) > 0 {
		return findings
	}
	return []cloud.PathFinding{{
		Step: cloud.StepRoute, Verdict: cloud.Passed,
		Detail: "each subnet has a route to the clients: " + cloud.Summarize(entry.subnets.IDs()),
	}}
}

// judgeRoute is for subnets that share a route table. It reports false if all is well.
func judgeRoute(sharing subnets.List, clients []netip.Prefix) (cloud.PathFinding, bool) {
	table := sharing[0].Routes
	cutOff := slices.DeleteFunc(slices.Clone(clients), func(cidr netip.Prefix) bool {
		return leadsToInternet(routeTo(table, cidr))
	})
	if len(cutOff) == 0 {
		return cloud.PathFinding{}, false
	}

	place := cloud.Summarize(sharing.IDs())
	route := routeTo(table, cutOff[0])
	finding := cloud.PathFinding{Step: cloud.StepRoute, Verdict: cloud.Failed}
	if !route.Blackhole && hasKind(route, "vpce", "eni", "lgw") {
		finding.Verdict = cloud.Doubted
		finding.Detail = fmt.Sprintf("replies from %s reach the internet only if %s passes them on: %s sends %s there",
			place, route.Target, table.ID, route.Destination)
		finding.Fix = "if clients get no answer, check that firewall's rules, and its routes in both directions"
		return finding, true
	}

	cause := fmt.Sprintf("%s has no route for %s", table.ID, cutOff[0])
	switch {
	case route.Blackhole:
		cause = fmt.Sprintf("the route for %s in %s is a blackhole", route.Destination, table.ID)
	case route.Target != "":
		cause = fmt.Sprintf("%s sends %s to %s", table.ID, route.Destination, route.Target)
	}
	finding.Detail = fmt.Sprintf("no route leads from %s to an internet gateway: %s", place, cause)
	finding.Fix = fmt.Sprintf("route %s to the VPC's internet gateway in %s", cutOff[0], table.ID)
	if !route.Blackhole && route.Target != "" {
		// Machines without a public address would lose the internet if that route changed.
		finding.Fix = fmt.Sprintf("put the load balancer in public subnets, or give %s a route table "+
			"that sends %s to the VPC's internet gateway", place, cutOff[0])
	}
	if reachesSome(table, clients, cutOff) {
		finding.Verdict = cloud.Doubted
		finding.Detail = fmt.Sprintf("only some clients have a route from %s to an internet gateway: %s", place, cause)
	}
	return finding, true
}

func reachesSome(table routes.Table, clients, cutOff []netip.Prefix) bool {
	return len(cutOff) < len(clients) || slices.ContainsFunc(table.Entries, func(route routes.Entry) bool {
		// A route without a destination is for a prefix list, which may hold any client.
		mayMatch := !route.Destination.IsValid() || slices.ContainsFunc(cutOff, func(cidr netip.Prefix) bool {
			return cloud.Within(route.Destination, cidr)
		})
		return mayMatch && leadsToInternet(route)
	})
}

// routeTo returns the most specific route that holds the whole range, or the zero value.
func routeTo(table routes.Table, cidr netip.Prefix) routes.Entry {
	var best routes.Entry
	for _, route := range table.Entries {
		if cloud.Within(cidr, route.Destination) && route.Destination.Bits() > best.Destination.Bits() {
			best = route
		}
	}
	return best
}

// leadsToInternet counts the carrier gateway of a Wavelength Zone too.
func leadsToInternet(route routes.Entry) bool {
	return !route.Blackhole && hasKind(route, "igw", "cagw")
}

func hasKind(route routes.Entry, kinds ...string) bool {
	kind, _, _ := strings.Cut(route.Target, "-")
	return slices.Contains(kinds, kind)
}
