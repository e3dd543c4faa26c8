package loadbalancer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
)

func TestWhoseFinalizerADeletedServiceHas(t *testing.T) {
	const ours, other = loadbalancer.Class, "example.com/other"
	standard, own := []string{finalizer.Standard}, []string{finalizer.Own}
	both := []string{finalizer.Own, finalizer.Standard}
	r := newRig(t)
	for name, test := range map[string]struct {
		servicesOnly, served, clusterIP bool
		class                           string
		finalizers, removed             []string
	}{
		"no class":                 {finalizers: standard, removed: standard},
		"another class":            {class: other, finalizers: standard},
		"another class, once ours": {class: other, served: true, finalizers: standard, removed: standard},
		"after servicesOnly":       {class: ours, served: true, finalizers: own, removed: own},
		"beside: ours":             {servicesOnly: true, class: ours, finalizers: own, removed: own},
		"beside: the other's":      {servicesOnly: true, finalizers: standard},
		"beside: its ClusterIP":    {servicesOnly: true, clusterIP: true, finalizers: standard},
		"beside: our ClusterIP":    {servicesOnly: true, clusterIP: true, finalizers: own, removed: own},
		"beside: on both":          {servicesOnly: true, served: true, finalizers: both, removed: own},
		"beside: before the switch": {
			servicesOnly: true, class: ours, served: true, finalizers: standard, removed: standard,
		},
		"beside: left to the other": {servicesOnly: true, served: true, finalizers: standard},
	} {
		r.Settings.ServicesOnly = test.servicesOnly
		service := newService("web", nil)
		service.Finalizers = test.finalizers
		service.DeletionTimestamp = new(metav1.Now())
		if test.class != "" {
			service.Spec.LoadBalancerClass = &test.class
		}
		if test.clusterIP {
			service.Spec.Type = corev1.ServiceTypeClusterIP
		}
		if test.served {
			service.Status.Conditions = []metav1.Condition{{Type: string(report.SettingsApplied)}}
		}
		var removed []string
		if r.NeedsCleanup(service) {
			removed = r.HeldFinalizers(service)
		}
		assert.Equal(t, test.removed, removed, name)
	}
}

func TestServicesOnlyKeepsTheLoadBalancerOfAServiceThatLostItsAnnotation(t *testing.T) {
	r := newRig(t)
	r.Settings.ServicesOnly = true
	service := newService("web", nil)
	assert.False(t, r.Wants(service))
	assert.False(t, r.MayHaveChangedClass(service))

	service.Finalizers = append(service.Finalizers, finalizer.Own)
	assert.True(t, r.Wants(service), "otherwise it would be deleted")
	assert.Equal(t, cloud.Elsewhere, r.ManagedBy(service))
}
