package dataplane

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

const forever = 1000 * time.Hour

// newZonalFixture has the zones a, b and c, and a healthy target for each name. A name starts with its zone.
func newZonalFixture(t *testing.T, ttl time.Duration, names ...string) *fixture {
	f := newFixture(t, nil)
	var targets []traffic.Target
	for _, name := range names {
		target := named(t, name)
		target.Zone = name[:1]
		targets = append(targets, target)
	}
	f.change(func(_ *traffic.Listener, p *traffic.Pool) {
		f.zones = []traffic.Zone{
			{Name: "a", Address: netip.MustParseAddr("198.19.0.1")},
			{Name: "b", Address: netip.MustParseAddr("198.19.0.2")},
			{Name: "c", Address: netip.MustParseAddr("198.19.0.3")},
		}
		f.ttl = ttl
		p.Targets = append(p.Targets, targets...)
		p.FailOpenBelow.Count = 1
		p.LeaveDNSBelow.Count = 1
	})
	for _, target := range targets {
		f.await(target, traffic.Healthy)
	}
	return f
}

// answersTo counts who answers the clients of a resolver; "" counts failures.
func (f *fixture) answersTo(resolver *Resolver, n int) map[string]int {
	f.plane.refresh()
	counts := map[string]int{}
	for range n {
		address, found := resolver.Next(traffic.TCP, host, 80)
		require.True(f, found)
		conn, err := connect(f.Context(), net.Dialer{Timeout: patience}, traffic.TCP, netip.Addr{}, address)
		if err != nil {
			counts[""]++
			continue
		}
		counts[ask(conn)]++
		_ = conn.Close()
	}
	return counts
}

// failChecks makes a target unhealthy. It still answers connections.
func (f *fixture) failChecks(index int) {
	f.change(func(_ *traffic.Listener, p *traffic.Pool) { p.Targets[index].CheckAdmitted = false })
	f.await(f.pools[0].Targets[index], traffic.Unhealthy)
}

func TestAZoneSendsOnlyToItsOwnTargets(t *testing.T) {
	f := newZonalFixture(t, forever, "a1", "a2", "b1")
	require.Equal(t, map[string]int{"a1": 3, "a2": 3, "b1": 6}, f.answers(12), "DNS does not list zone c")

	f.change(func(_ *traffic.Listener, p *traffic.Pool) {
		for i := range p.Targets {
			p.Targets[i].Zone = ""
		}
	})
	require.Equal(t, map[string]int{"a1": 4, "a2": 4, "b1": 4}, f.answers(12), "across zones")
}

func TestClientsKeepAZoneThatDNSHasDropped(t *testing.T) {
	for ttl, want := range map[time.Duration]map[string]int{
		forever:         {"a1": 3, "": 3},
		time.Nanosecond: {"a1": 6},
	} {
		f := newZonalFixture(t, ttl, "a1", "b1")
		early := f.plane.NewResolver()
		f.change(func(_ *traffic.Listener, p *traffic.Pool) { p.Targets[1].Phase = traffic.Draining })
		require.Equal(t, want, f.answersTo(early, 6), "with a time to live of %s", ttl)
		require.Equal(t, map[string]int{"a1": 6}, f.answersTo(f.plane.NewResolver(), 6))
	}
}

func TestAZoneFailsOpenByItself(t *testing.T) {
	f := newZonalFixture(t, forever, "a1", "b1", "b2")
	early := f.plane.NewResolver()
	f.failChecks(1)
	require.Equal(t, map[string]int{"a1": 4, "b2": 4}, f.answersTo(early, 8))
	f.failChecks(2)
	require.Equal(t, map[string]int{"a1": 4, "b1": 2, "b2": 2}, f.answersTo(early, 8))
	require.Equal(t, map[string]int{"a1": 8}, f.answers(8))
}

func TestDNSFailsOpenWhileAPoolHasNoHealthyTarget(t *testing.T) {
	f := newZonalFixture(t, forever, "a1", "b1")
	f.change(func(*traffic.Listener, *traffic.Pool) { f.pools = append(f.pools, traffic.Pool{ID: "new"}) })
	require.Equal(t, map[string]int{"a1": 3, "b1": 3}, f.answers(6), "a pool without DNS failover has no say")

	f.change(func(*traffic.Listener, *traffic.Pool) { f.pools[1].LeaveDNSBelow.Count = 1 })
	require.Equal(t, map[string]int{"a1": 2, "b1": 2, "": 2}, f.answers(6))
}

func TestAnUnhealthyTargetGetsConnectionsDuringTheLag(t *testing.T) {
	f := newZonalFixture(t, forever, "a1", "a2")
	neverHealthy := named(t, "a3")
	neverHealthy.CheckAdmitted = false
	f.change(func(_ *traffic.Listener, p *traffic.Pool) {
		p.UnhealthyLag = forever
		p.Targets = append(p.Targets, neverHealthy)
	})
	f.await(neverHealthy, traffic.Unhealthy)
	f.failChecks(1)
	f.change(func(*traffic.Listener, *traffic.Pool) { f.zones = f.zones[:1] })
	require.Equal(t, map[string]int{"a1": 3, "a2": 3}, f.answers(6))

	f.change(func(_ *traffic.Listener, p *traffic.Pool) { p.UnhealthyLag = time.Nanosecond })
	require.Equal(t, map[string]int{"a1": 6}, f.answers(6))
}
