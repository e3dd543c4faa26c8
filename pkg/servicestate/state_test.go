package servicestate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/servicestate"
)

func TestConditionsDecideTheState(t *testing.T) {
	const holds = "Serving"
	for _, test := range []struct {
		address        bool
		ready, applied cloud.Reason
		state          servicestate.State
		reason         cloud.Reason
	}{
		{},
		{true, "", report.Released, "", ""},
		{true, holds, holds, servicestate.Serving, holds},
		{true, holds, cloud.InvalidSetting, servicestate.Degraded, cloud.InvalidSetting},
		{true, cloud.NoTargets, cloud.IgnoredSetting, servicestate.Degraded, cloud.NoTargets},
		{true, holds, cloud.Provisioning, servicestate.Pending, cloud.Provisioning},
		{false, cloud.Provisioning, holds, servicestate.Pending, cloud.Provisioning},
		{false, cloud.CloudError, cloud.CloudError, servicestate.Pending, cloud.CloudError},
		{false, cloud.InvalidSetting, cloud.InvalidSetting, servicestate.Refused, cloud.InvalidSetting},
		{false, cloud.QuotaExceeded, cloud.QuotaExceeded, servicestate.Refused, cloud.QuotaExceeded},
	} {
		service := &corev1.Service{}
		if test.address {
			service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		}
		for kind, reason := range map[report.ConditionType]cloud.Reason{report.Ready: test.ready, report.SettingsApplied: test.applied} {
			if reason == holds {
				report.SetCondition(service, kind, holds)
			} else if reason != "" {
				report.SetCondition(service, kind, holds, cloud.Warning{Reason: reason})
			}
		}
		status, served := servicestate.Of(service)
		assert.Equal(t, test.state != "", served, test)
		assert.Equal(t, test.state, status.State, test)
		assert.Equal(t, test.reason, status.Reason, test)
	}
}
