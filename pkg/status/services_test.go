package status

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/report"
)

func TestEveryLoadBalancerServiceHasALine(t *testing.T) {
	type edit = func(*corev1.Service)
	class := func(name string) edit { return func(s *corev1.Service) { s.Spec.LoadBalancerClass = &name } }
	lbcs := func(s *corev1.Service) { s.Finalizers = []string{lbc.Finalizer} }
	served := func(s *corev1.Service) {
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		report.SetCondition(s, report.Ready, "Serving")
		report.SetCondition(s, report.SettingsApplied, "Applied")
	}
	not := func(kind report.ConditionType, reason cloud.Reason) edit {
		return func(s *corev1.Service) { report.SetCondition(s, kind, "", cloud.Warning{Reason: reason}) }
	}
	healthIs := func(status metav1.ConditionStatus, reason cloud.Reason) edit {
		return func(s *corev1.Service) { report.SetHealth(s, status, cloud.Warning{Reason: reason, Message: "why"}) }
	}
	noPods := healthIs(metav1.ConditionFalse, report.NoPods)
	idle := healthIs(metav1.ConditionFalse, report.ScaledToZero)
	rolling := healthIs(metav1.ConditionUnknown, report.RollingOut)
	noTargets := not(report.Ready, cloud.NoTargets)
	badSetting := not(report.SettingsApplied, cloud.InvalidSetting)

	for name, test := range map[string]struct {
		edits        []edit
		warned       cloud.Reason
		servicesOnly bool
		want, says   string
	}{
		"healthy":                   {edits: []edit{served, healthIs("True", report.AllHealthy)}, want: "serving Serving false"},
		"down":                      {edits: []edit{served, noPods}, want: "down NoPods true", says: "why"},
		"down with a bad setting":   {edits: []edit{served, badSetting, noPods}, want: "down NoPods true"},
		"down with pod targets":     {edits: []edit{served, noTargets, noPods}, want: "down NoPods true"},
		"no pods while it starts":   {edits: []edit{served, not(report.Ready, cloud.Provisioning), noPods}, want: "pending Provisioning false"},
		"no listener comes first":   {edits: []edit{served, not(report.Ready, cloud.PortNotServed), noPods}, want: "degraded PortNotServed true"},
		"idle":                      {edits: []edit{served, idle}, want: "idle ScaledToZero false"},
		"idle with pod targets":     {edits: []edit{served, noTargets, idle}, want: "idle ScaledToZero false"},
		"idle with a bad setting":   {edits: []edit{served, badSetting, idle}, want: "degraded InvalidSetting true"},
		"rolling out":               {edits: []edit{served, rolling}, want: "serving RollingOut false", says: "why"},
		"rolling out, pod targets":  {edits: []edit{served, noTargets, rolling}, want: "pending RollingOut false"},
		"another class":             {edits: []edit{class("example.com/lb")}, want: "unmanaged OtherController false", says: "example.com/lb"},
		"the other's finalizer":     {edits: []edit{lbcs}, want: "unmanaged OtherController false", says: "Load Balancer Controller"},
		"no class, servicesOnly":    {servicesOnly: true, want: "unmanaged OtherController false", says: "no loadBalancerClass"},
		"not seen":                  {want: "unmanaged NoStatus false"},
		"waits for a hand-over":     {edits: []edit{lbcs}, warned: lbc.OtherController, want: "waiting OtherController false", says: "event"},
		"a hand-over lacks a right": {edits: []edit{lbcs}, warned: cloud.AccessDenied, want: "waiting AccessDenied true"},
		"handed over since":         {edits: []edit{served}, warned: lbc.OtherController, want: "serving Serving false"},
	} {
		t.Run(name, func(t *testing.T) {
			const uid types.UID = "uid"
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{UID: uid}}
			service.Spec.Type = corev1.ServiceTypeLoadBalancer
			for _, edit := range test.edits {
				edit(service)
			}
			client := fake.NewSimpleClientset(&corev1.Event{
				InvolvedObject: corev1.ObjectReference{UID: uid}, Reason: string(test.warned), Message: "event",
			})
			var r Report
			r.addServices(t.Context(), client, []*corev1.Service{service, {}}, test.servicesOnly)
			if assert.Len(t, r.Services, 1) {
				line := r.Services[0]
				assert.Equal(t, test.want, fmt.Sprint(line.State, " ", line.Reason, " ", line.Broken))
				assert.Contains(t, line.Message, test.says)
			}
		})
	}
}
