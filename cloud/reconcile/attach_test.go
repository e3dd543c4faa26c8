package reconcile

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestHealthChecksThatDoNotFitAnAttachedService(t *testing.T) {
	const nodePort, localPort = 30080, 31000
	for name, test := range map[string]struct {
		checkPort                  int32
		pods, udp, local, ok, http bool
		kubeProxyFault, says       string
	}{
		"the traffic port":           {},
		"the node port":              {checkPort: nodePort},
		"kube-proxy":                 {checkPort: kubeProxyPort},
		"the port for Local":         {checkPort: localPort, local: true, http: true},
		"the port for Local, by TCP": {checkPort: localPort, local: true, ok: true, says: "must use HTTP"},
		"a pod's other port":         {checkPort: 9000, pods: true},
		"another port that passes":   {checkPort: 9000, ok: true},
		"another port":               {checkPort: 9000, says: "nothing on port 9000"},
		"kube-proxy for Local":       {checkPort: kubeProxyPort, local: true, ok: true, says: "must be on port 31000"},
		"kube-proxy on a pod":        {checkPort: kubeProxyPort, pods: true, says: "the targets are pods"},
		"a path that is not served":  {checkPort: kubeProxyPort, kubeProxyFault: "no such path", says: "no such path"},
		"the traffic port of UDP":    {udp: true, says: "takes UDP"},
	} {
		port := cloud.Port{Protocol: cloud.TCP, Port: 80, NodePort: nodePort}
		if test.udp {
			port.Protocol = cloud.UDP
		}
		var spec cloud.Spec
		spec.Ports = []cloud.Port{port}
		if test.local {
			spec.HealthCheckNodePort = localPort
		}
		group := &AttachedGroup{Ports: spec.Ports, tracked: &pool{hasServed: test.ok}}
		group.KubeProxyFault = test.kubeProxyFault
		group.tracked.info.HealthCheck.Port = test.checkPort
		if test.http {
			group.tracked.info.HealthCheck.Path = "/healthz"
		}
		if test.pods {
			group.tracked.info.Holds = cloud.PodTargets
		}
		fault := checkFault(spec, group)
		assert.Contains(t, fault, test.says, name)
		assert.Equal(t, test.says == "", fault == "", name)
	}
}

func TestAGroupThatFailsOpenKeepsItsTargetsUntilTheNewSideServes(t *testing.T) {
	old := &AttachedGroup{Leaving: true, removable: []cloud.RegisteredTarget{{Health: cloud.Unhealthy}}}
	old.Pool = groupPool{}
	a := &attacher{
		Decision: &Decision{targets: &Targets{}},
		memory:   &attachMemory{groups: map[cloud.PoolID]*groupMemory{old.ID(): {}}},
		former:   []*AttachedGroup{old},
	}
	a.Spec.Attaches = true
	assert.NoError(t, a.planDeparture(t.Context(), old, time.Time{}))
	assert.Empty(t, a.Removal)
	assert.Contains(t, a.waiting, "until they are healthy")
}
