package health_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/report"
)

func TestOneHealthyTargetIsEnough(t *testing.T) {
	pool := func(port int32, states ...cloud.Health) health.Pool {
		p := health.Pool{PoolInfo: cloud.PoolInfo{ServicePort: port, ReportsHealth: true}}
		for _, state := range states {
			p.Targets = append(p.Targets, cloud.RegisteredTarget{Health: state, Reason: "because " + string(state)})
		}
		return p
	}
	unpassable := pool(80, cloud.Unhealthy)
	unpassable.CheckFault = "it uses TCP"
	probed := func(probe health.Probe) []health.Pool { return []health.Pool{{Probe: probe}} }
	for name, test := range map[string]struct {
		pools []health.Pool
		want  cloud.Reason
		says  string
	}{
		"one of many":          {[]health.Pool{pool(80, cloud.Unhealthy, cloud.Healthy)}, report.AllHealthy, ""},
		"all fail":             {[]health.Pool{pool(80, cloud.Unhealthy, cloud.Draining)}, report.TargetsUnhealthy, ": because unhealthy;"},
		"none can pass":        {[]health.Pool{unpassable}, report.HealthUnreadable, "it uses TCP"},
		"none is checked":      {[]health.Pool{pool(0, cloud.Unused)}, report.TargetsUnhealthy, "listener"},
		"one is starting":      {[]health.Pool{pool(80, cloud.Unhealthy, cloud.Initial)}, report.Starting, ""},
		"empty":                {[]health.Pool{pool(80)}, report.TargetsUnhealthy, "no target"},
		"deleted":              {[]health.Pool{{Gone: true}}, report.TargetsUnhealthy, "no longer exists"},
		"during a switch":      {[]health.Pool{pool(80, cloud.Initial), pool(80, cloud.Healthy)}, report.AllHealthy, ""},
		"another port's works": {[]health.Pool{pool(443, cloud.Healthy), pool(80, cloud.Unhealthy)}, report.TargetsUnhealthy, ""},
		"not reported":         {[]health.Pool{pool(80, cloud.Unreported)}, report.AllHealthy, ""},
		"silent Nodes":         {probed(health.Probe{}), report.AllHealthy, ""},
		"one Node refuses":     {probed(health.Probe{Answered: true, Refused: []string{"a"}}), report.AllHealthy, ""},
		"no Node answers":      {probed(health.Probe{Refused: []string{"a"}}), report.HealthCheckUnanswered, "k3s"},
	} {
		verdict := health.FromTargets(&corev1.Service{}, corev1.ServicePort{Port: 80}, nil, test.pools)
		assert.Equal(t, test.want, verdict.Reason, name)
		assert.Contains(t, verdict.Message(), test.says, name)
	}
}

func TestHostTellsAnOpenPortFromAClosedOne(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := netip.MustParseAddrPort(listener.Addr().String())
	assert.NoError(t, health.Host{}.Connect(t.Context(), address))
	require.NoError(t, listener.Close())
	assert.ErrorIs(t, health.Host{}.Connect(t.Context(), address), syscall.ECONNREFUSED)

	own, err := health.Host{}.Addresses()
	require.NoError(t, err)
	assert.Contains(t, own, address.Addr())
}
