package firewall

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

func TestObstacles(t *testing.T) {
	web := &corev1.Service{ObjectMeta: metav1.ObjectMeta{UID: "web"}}
	edited := func(edit func(*corev1.Service)) *corev1.Service {
		service := web.DeepCopy()
		edit(service)
		return service
	}
	annotated := edited(func(s *corev1.Service) { s.Annotations = map[string]string{"a": "b"} })
	newPort := edited(func(s *corev1.Service) { s.Spec.Ports = []corev1.ServicePort{{Port: 80}} })
	published := edited(func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = make([]corev1.LoadBalancerIngress, 1) })
	ready := edited(func(s *corev1.Service) { report.SetCondition(s, report.Ready, "Serving") })

	applied := map[types.UID]*corev1.Service{web.UID: web}
	warnings := map[cloud.UID][]cloud.Warning{"web": {{Reason: cloud.NeedsUpgrade}, {Reason: cloud.PortNotServed}}}
	waits := map[cloud.UID][]cloud.Warning{"web": {{Reason: cloud.Provisioning}}}
	denied := cloud.Errorf(cloud.Denied, "denied")
	throttled := cloud.Errorf(cloud.Throttled, "throttled")
	closed := []cloud.Reason{cloud.PortNotServed}
	waiting := []cloud.Reason{cloud.Provisioning}

	for name, test := range map[string]struct {
		state   state
		service *corev1.Service
		want    []cloud.Reason
	}{
		"open":                          {state{applied: applied}, web, nil},
		"open, and a later sync failed": {state{applied: applied, err: denied}, web, nil},
		"a port was left out":           {state{applied: applied, appliedWarnings: warnings}, web, closed},
		"a port is not forwarded yet":   {state{applied: applied, appliedWarnings: waits}, web, waiting},
		"a new annotation":              {state{applied: applied}, annotated, nil},
		"a new port":                    {state{applied: applied}, newPort, waiting},
		"a first address":               {state{applied: applied}, published, waiting},
		"a new port, throttled":         {state{applied: applied, err: throttled}, newPort, waiting},
		"a new port, denied":            {state{applied: applied, err: denied}, newPort, closed},
		"before the first sync":         {state{}, web, waiting},
		"ready before a restart":        {state{err: denied}, ready, nil},
	} {
		var reasons []cloud.Reason
		for _, obstacle := range test.state.obstacles(test.service) {
			reasons = append(reasons, obstacle.Reason)
		}
		assert.Equal(t, test.want, reasons, name)
	}
}
