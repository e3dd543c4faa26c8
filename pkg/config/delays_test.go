package config_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
)

func TestDelaysReplaceAndScaleThoseOfTheProvider(t *testing.T) {
	const s = time.Second
	settings, err := load(t, "legacy", "delays: {deregistration: 5m, unhealthy: 0s, dns: 2m, scale: 0.5}")
	require.NoError(t, err)
	delays := settings.Driver.(*legacy).seen.Delays

	own := cloud.PoolInfo{RegistrationDelay: 90 * s, DeregistrationDelay: 180 * s, UnhealthyDelay: 40 * s, DNSDelay: s}
	want := cloud.PoolInfo{RegistrationDelay: 45 * s, DeregistrationDelay: 150 * s, DNSDelay: 60 * s, TimeScale: 0.5}
	assert.Equal(t, want, delays.Apply(own))
	assert.Equal(t, own, cloud.Delays{}.Apply(own))
	assert.Zero(t, delays.Apply(cloud.PoolInfo{}).DNSDelay, "one address serves all zones")

	printed, err := json.Marshal(settings)
	require.NoError(t, err)
	assert.Contains(t, string(printed), `"unhealthy":"0s"`)
}

func TestBadDelaysAreRefused(t *testing.T) {
	_, err := load(t, "legacy", "delays: {registration: 90, deregistration: 1h, dns: -1s, scale: 0}")
	require.Len(t, config.Faults(err), 4)
	assert.ErrorContains(t, err, "delays.registration is read as 90; allowed: a duration")
	assert.ErrorContains(t, err, "delays.deregistration is 1h0m0s; allowed: 0s to 15m")
	assert.ErrorContains(t, err, "delays.dns is -1s")
	assert.ErrorContains(t, err, "delays.scale is 0; allowed: 0.01 to 10")
}
