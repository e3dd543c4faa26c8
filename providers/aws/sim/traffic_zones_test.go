package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

func TestAnNLBHasAnAddressInEachZoneAndCrossesNoneByDefault(t *testing.T) {
	f := setUp(t)
	f.sim.Configure(func(o *awssim.Options) {
		o.UnhealthyLag = 40 * time.Second
		o.TimeScale = 0.5
	})
	lb, group := must(f.createNLB("web", balancerInput{})), must(f.createTargetGroup("web", "TCP", groupInput{}))
	must(f.listen(lb, "TCP", 80, group))
	require.NoError(t, f.register(group, f.nodes(1)...))

	path := f.path()
	require.Len(t, path.Zones, 2)
	require.NotEqual(t, path.Zones[0].Address, path.Zones[1].Address)
	require.Equal(t, path.Zones, f.path().Zones)
	require.Equal(t, 30*time.Second, path.TTL)
	require.Equal(t, 20*time.Second, path.Pools[0].UnhealthyLag)
	require.Equal(t, traffic.Minimum{Count: 1}, path.Pools[0].LeaveDNSBelow)
	require.Equal(t, path.Zones[0].Name, path.Pools[0].Targets[0].Zone)

	require.NoError(t, f.setAttribute(lb, "load_balancing.cross_zone.enabled", "true"))
	require.Empty(t, f.path().Pools[0].Targets[0].Zone)
	require.NoError(t, f.setGroupAttribute(group, "load_balancing.cross_zone.enabled", "false"))
	require.Equal(t, path.Zones[0].Name, f.path().Pools[0].Targets[0].Zone)

	const dnsFailover = "target_group_health.dns_failover.minimum_healthy_targets.count"
	require.NoError(t, f.setGroupAttribute(group, dnsFailover, "off"))
	require.Zero(t, f.path().Pools[0].LeaveDNSBelow)
}

func TestAnNLBLearnsOfADeadInstanceFromItsChecks(t *testing.T) {
	f := setUp(t)
	lb, group := must(f.createNLB("web", balancerInput{})), must(f.createTargetGroup("web", "TCP", groupInput{}))
	must(f.listen(lb, "TCP", 80, group))
	nodes := f.nodes(1)
	require.NoError(t, f.register(group, nodes...))
	f.allow(f.env.NodeGroup.ID, 30080, "0.0.0.0/0")
	require.Equal(t, []bool{true, true, true}, f.reaches())

	f.sim.SetInstanceState(nodes[0], awssim.Stopped)
	require.Equal(t, traffic.Registered, f.path().Pools[0].Targets[0].Phase)
	require.Equal(t, []bool{false, false, false}, f.reaches())
}
