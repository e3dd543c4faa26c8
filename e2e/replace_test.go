package e2e

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

const (
	replaceKey = "mooring.dev/replace"
	replacing  = "LoadBalancerReplacing"
)

func notReplacing(service *corev1.Service) error {
	if meta.FindStatusCondition(service.Status.Conditions, replacing) != nil {
		return errors.New("its replacement has not ended")
	}
	return nil
}

func TestReplacingALoadBalancer(t *testing.T) {
	t.Parallel()
	w := testclouds.NewFake(t)
	s := newStage(t, w, "blue")
	controller := s.Start(s.setup)
	node := s.join("node")
	s.giveEndpoint("web")
	s.CreateService(s.lb("web"))
	old := s.serves("web", node)
	stillPublic := old.Addresses[0] + " is still public"

	s.step("the Warning names the annotation, whose value must be a duration", func(t *testing.T, s *stage) {
		s.annotate("web", "mooring.dev/network", "internal")
		s.told("web", "LoadBalancerSettingsApplied", replaceKey)
		s.annotate("web", replaceKey, "true")
		s.told("web", "LoadBalancerSettingsApplied", "a duration from 0s to 720h")
		require.Len(t, w.LoadBalancers(), 1)
	})

	s.step("plan shows the new one and what follows", func(t *testing.T, s *stage) {
		s.Stop(controller)
		s.annotate("web", replaceKey, "1h")
		exits(t, s.Run(s.setup, "plan"), 2, "+ create load balancer", "1h0m0s after the address has changed")
		require.Len(t, w.LoadBalancers(), 1)
	})

	s.Start(s.setup)
	var next cloudtest.LoadBalancer
	s.step("the commands know of the overlap", func(t *testing.T, s *stage) {
		s.Service("web", harness.HasCondition(replacing, metav1.ConditionTrue, stillPublic, "serves on until"))
		s.applied("web")
		next = s.serves("web", node)
		require.True(t, next.Internal)

		assertLines(t, s.Run(harness.Setup{}, "status").Stdout, `default/web .* serving +Replacing: .*`+stillPublic)
		exits(t, s.Run(s.setup, "describe", "service", "web"), 0, stillPublic, string(old.ID), string(next.ID))
		exits(t, s.Run(s.setup, "plan"), 0, "replacing: ", stillPublic, "No changes")
		assert.NotContains(t, exits(t, s.Run(s.setup, "cleanup", "--orphans"), 0).Stdout, string(old.ID))
		require.Len(t, w.LoadBalancers(), 2)
	})

	s.step("a shorter overlap ends it", func(t *testing.T, s *stage) {
		s.annotate("web", replaceKey, "0s")
		s.Service("web", notReplacing)
		require.Len(t, w.LoadBalancers(), 1)
		require.Equal(t, next.ID, s.serves("web", node).ID)
		exits(t, s.Run(s.setup, "plan"), 0, "No changes")
	})

	s.step("deleting the Service in an overlap deletes both", func(t *testing.T, s *stage) {
		s.annotate("web", replaceKey, "1h")
		s.annotate("web", "mooring.dev/network", "external")
		s.Service("web", harness.HasCondition(replacing, metav1.ConditionTrue, "is internal, serves on until"))
		s.remove("web")
		require.Empty(t, cloudtest.Leftovers(w))
	})
}
