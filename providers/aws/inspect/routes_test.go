package inspect

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/subnets"
)

func TestJudgeRoutes(t *testing.T) {
	to := func(cidr, target string) routes.Entry {
		return routes.Entry{Destination: netip.MustParsePrefix(cidr), Target: target}
	}
	gateway := to("0.0.0.0/0", "igw-1")
	blackhole := gateway
	blackhole.Blackhole = true
	office := rangesOf(everyAddress, "192.0.2.0/24", "10.8.0.0/16").ranges

	for name, c := range map[string]struct {
		routes    []routes.Entry
		sources   []netip.Prefix
		dualStack bool
		verdict   cloud.Verdict
		says      string
	}{
		"a gateway":     {routes: []routes.Entry{gateway}, verdict: cloud.Passed},
		"no route":      {verdict: cloud.Failed, says: "rtb-1 has no route for 0.0.0.0/0"},
		"a blackhole":   {routes: []routes.Entry{blackhole}, verdict: cloud.Failed, says: "is a blackhole"},
		"a NAT gateway": {routes: []routes.Entry{to("0.0.0.0/0", "nat-1")}, verdict: cloud.Failed, says: "to nat-1"},
		"a firewall":    {routes: []routes.Entry{to("0.0.0.0/0", "vpce-1")}, verdict: cloud.Doubted, says: "vpce-1"},
		"IPv6 only goes out": {
			routes: []routes.Entry{gateway, to("::/0", "eigw-1")}, dualStack: true,
			verdict: cloud.Failed, says: "sends ::/0 to eigw-1",
		},
		"both families": {routes: []routes.Entry{gateway, to("::/0", "igw-1")}, dualStack: true, verdict: cloud.Passed},
		"some clients":  {routes: []routes.Entry{to("192.0.2.0/24", "igw-1")}, verdict: cloud.Doubted, says: "only some"},
		"all that the Service admits": {
			routes: []routes.Entry{to("192.0.2.0/24", "igw-1")}, sources: office, verdict: cloud.Passed,
		},
		"a more specific route wins": {
			routes: []routes.Entry{gateway, to("192.0.0.0/16", "tgw-1")}, sources: office,
			verdict: cloud.Failed, says: "to tgw-1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := routes.Table{ID: "rtb-1", Entries: append(c.routes, to("10.0.0.0/16", "local"))}
			entry := entrance{subnets: subnets.List{{Routes: table}}, families: []cloud.Family{cloud.IPv4}, sources: c.sources}
			if c.dualStack {
				entry.families = append(entry.families, cloud.IPv6)
			}
			findings := judgeRoutes(entry)
			require.Len(t, findings, 1)
			require.Equal(t, c.verdict, findings[0].Verdict)
			require.Contains(t, findings[0].Detail, c.says)

			entry.internal = true
			require.Empty(t, judgeRoutes(entry))
		})
	}
}
