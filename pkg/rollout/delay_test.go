package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestTheDelayCoversHowTheLoadBalancerStopsSending(t *testing.T) {
	const s = time.Second
	pool := func(port, healthy int32, unhealthy, dns time.Duration) cloud.PoolInfo {
		return cloud.PoolInfo{
			RegistrationDelay: 90 * s, DeregistrationDelay: 30 * s, UnhealthyDelay: unhealthy, DNSDelay: dns,
			HealthCheck: cloud.HealthCheck{
				Port: port, Interval: 5 * s, Timeout: 2 * s, HealthyThreshold: healthy, UnhealthyThreshold: 3,
			},
		}
	}
	nlb := pool(0, 2, 40*s, 60*s)
	nlb.KeepsConnections = true
	local := cloud.Spec{Settings: cloud.Settings{HealthCheckNodePort: 31000}}
	pods := cloud.Spec{Settings: cloud.Settings{PodTargets: true, HealthCheckNodePort: 31000}}
	for name, test := range map[string]struct {
		spec cloud.Spec
		pool cloud.PoolInfo
		want time.Duration
	}{
		"Cluster":                              {cloud.Spec{}, pool(0, 2, 40*s, 60*s), 40 * s},
		"Cluster: the Node is held":            {cloud.Spec{}, nlb, 10 * s},
		"pods":                                 {pods, pool(0, 2, 0, 0), 55 * s},
		"pods: DNS outlasts the target":        {pods, pool(0, 2, 40*s, 60*s), 125 * s},
		"Local: the old Node is deregistered":  {local, pool(31000, 2, 0, 0), 55 * s},
		"Local: the old Node is dropped last":  {local, pool(31000, 2, 29*s, 0), 56 * s},
		"Local: the new Node is admitted last": {local, pool(31000, 10, 0, 0), 60 * s},
		"Local: a zone loses its last pod":     {local, pool(31000, 2, 40*s, 60*s), 127 * s},
		"Local, checked on the node port":      {local, pool(0, 2, 0, 0), 155 * s},
	} {
		assert.Equal(t, test.want, shutdownDelay(test.spec, test.pool), name)
	}

	halved := cloud.Delays{Scale: 0.5}
	assert.Equal(t, 10*s, shutdownDelay(cloud.Spec{}, halved.Apply(nlb)), "kube-proxy is no faster")
	assert.Equal(t, (25+50)*s, shutdownDelay(pods, halved.Apply(nlb)), "nor is a failover")
	assert.Equal(t, (10+50)*s, shutdownDelay(local, halved.Apply(pool(31000, 20, 0, 0))), "health checks are")
}
