package reconcile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

func TestServicesOnlyTakesNothingOverFromTheOtherController(t *testing.T) {
	service := cloud.Service{Namespace: "shop", Name: "web", UID: "4de7ac8b-495b-4884-9a69-1050c6793cd6"}
	spec := cloud.Spec{Cluster: cloud.Cluster{ID: "blue"}, Service: service}
	choose := func(name string, by cloud.CreatedBy) reconcile.Choice {
		owner := cloud.OwnerTags{Clusters: []cloud.ClusterID{"blue"}, CreatedBy: by, Service: service}
		found := cloud.Candidate{Resource: cloud.Resource{ID: "1", Name: name, OwnerTags: owner}}
		return reconcile.Choose(spec, []cloud.Candidate{found}, reconcile.Grants{})
	}
	assert.NotNil(t, choose(service.LegacyName(), cloud.OlderController).Existing)

	spec.ServicesOnly = true
	others := choose(service.LegacyName(), cloud.OlderController)
	assert.Nil(t, others.Existing)
	assert.ErrorContains(t, others.Refusal, "the other cloud controller's")
	assert.NotNil(t, choose(service.LegacyName(), cloud.Mooring).Existing, "it was made before the switch")
	assert.NotNil(t, choose("k8s-shop-web-0123456789", cloud.OlderController).Existing, "it is being handed over")
}
