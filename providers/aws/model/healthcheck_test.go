package model

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHealthChecks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		annotations   map[string]string
		local, shared bool
		nlb, classic  string
	}{
		"by default": {
			nlb:     "TCP:traffic-port every 5s, timeout 4s, 3 to pass, 3 to fail",
			classic: "TCP:30443 every 5s, timeout 4s, 2 to pass, 3 to fail",
		},
		"an interval outranks the quick default, and keeps the longer timeout": {
			annotations: map[string]string{"healthcheck-interval": "30"},
			nlb:         "TCP:traffic-port every 30s, timeout 10s, 3 to pass, 3 to fail",
			classic:     "TCP:30443 every 30s, timeout 5s, 2 to pass, 3 to fail",
		},
		"a long timeout stretches the interval": {
			annotations: map[string]string{"healthcheck-timeout": "8", "healthcheck-unhealthy-threshold": "5"},
			nlb:         "TCP:traffic-port every 9s, timeout 8s, 3 to pass, 5 to fail",
			classic:     "TCP:30443 every 9s, timeout 8s, 2 to pass, 5 to fail",
		},
		"Local": {
			local:   true,
			nlb:     "HTTP:32000/healthz every 5s, timeout 4s, 2 to pass, 3 to fail",
			classic: "HTTP:32000/healthz every 5s, timeout 4s, 2 to pass, 3 to fail",
		},
		"a long timeout stretches Local's interval": {
			annotations: map[string]string{"healthcheck-timeout": "6"},
			local:       true,
			nlb:         "HTTP:32000/healthz every 10s, timeout 6s, 2 to pass, 3 to fail",
			classic:     "HTTP:32000/healthz every 10s, timeout 6s, 2 to pass, 3 to fail",
		},
		"a short interval cuts the timeout, and a port's name is its node port": {
			annotations: map[string]string{"healthcheck-interval": "5", "healthcheck-port": "https"},
			nlb:         "TCP:30443 every 5s, timeout 4s, 3 to pass, 3 to fail",
			classic:     "TCP:30443 every 5s, timeout 4s, 2 to pass, 3 to fail",
		},
		"the shared check outranks annotations only on an NLB": {
			annotations: map[string]string{"healthcheck-path": "/up"},
			shared:      true,
			nlb:         "HTTP:10256/healthz every 5s, timeout 4s, 3 to pass, 3 to fail",
			classic:     "HTTP:10256/up every 5s, timeout 4s, 2 to pass, 3 to fail",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := specWith(c.annotations)
			if c.local {
				spec.HealthCheckNodePort = 32000
			}
			shared := SharedHealthCheck{Enabled: c.shared, Port: KubeProxyHealthPort, Path: KubeProxyHealthPath}

			nlb, problems := Build(spec, Config{DefaultKind: NLB, SharedHealthCheck: shared}, nil, nil)
			require.Empty(t, problems)
			check, _ := nlb.TargetCheck(nlb.Listeners[0], nil)
			assert.Equal(t, c.nlb, check.String())

			classic, problems := Build(spec, Config{DefaultKind: Classic, SharedHealthCheck: shared}, nil, nil)
			require.Empty(t, problems)
			check, _ = classic.ClassicCheck()
			assert.Equal(t, c.classic, check.String())
		})
	}
}
