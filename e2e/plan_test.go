package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/pkg/preview"
)

func TestPlan(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w cloudtest.TestCloud) {
		s := newStage(t, w, "blue")
		plan := func(args ...string) harness.Result {
			writes, versions := len(cloudtest.Writes(w)), resourceVersions(s)
			result := s.Run(s.setup.WithArgs(args...), "plan")
			assert.Len(t, cloudtest.Writes(w), writes)
			assert.Equal(t, versions, resourceVersions(s))
			return result
		}
		web := s.lb("web")
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.CreateService(web)
		s.CreateService(s.lb("old"))
		s.CreateService(s.lb("slip", "mooring.dev/networc", "internal"))
		assert.NotContains(t, exits(t, plan(), 1, "show no Node's instance").Stdout, "create", "it may be the wrong account")

		node := s.launch("node")
		exits(t, plan(), 2, "ConfigMap kube-system/mooring", "Node node", "Service default/web", "+ create", "refused (InvalidSetting)", "1 refusal")
		assert.Empty(t, s.Events(harness.OnService("slip")))
		exits(t, plan("--fail-on-refusal"), 1, "refused (InvalidSetting)")
		exits(t, plan("--fail-on-refusal", "default/web"), 2)
		var first preview.Report
		require.NoError(t, json.Unmarshal([]byte(exits(t, plan("-o", "json"), 2).Stdout), &first))
		var shared []string
		for _, entry := range first.Entries {
			for _, change := range entry.Changes {
				if strings.Contains(change.Subject, "backend") || strings.HasPrefix(change.Subject, "rule in node") || strings.HasPrefix(change.Subject, "rule that admits") {
					assert.NotContains(t, shared, change.String(), "what two new Services share is made once")
					shared = append(shared, change.String())
				}
			}
		}

		controller := s.Start(s.setup)
		s.serves("web", node)
		doomed := s.serves("old", node)
		s.remove("slip")
		s.Until("an empty plan", func() error {
			if result := s.Run(s.setup, "plan"); result.ExitCode != 0 {
				return fmt.Errorf("%s", result)
			}
			return nil
		})
		s.Stop(controller)
		exits(t, plan(), 0, "No changes.")

		s.EditService("web", func(web *corev1.Service) { web.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"} })
		s.DeleteService("old")
		exits(t, plan(), 2, "192.0.2.0/24", "198.51.100.0/24", "- delete load balancer "+doomed.Name)
		var report preview.Report
		require.NoError(t, json.Unmarshal([]byte(exits(t, plan("-o", "json"), 2).Stdout), &report))
		require.Len(t, report.Entries, 2)
		assert.Equal(t, []string{"default/old", "default/web"}, []string{report.Entries[0].Name, report.Entries[1].Name})
		changes := slices.Concat(report.Entries[0].Changes, report.Entries[1].Changes)
		assert.Len(t, changes, report.Changes)
		var old, updated string
		for _, change := range report.Entries[1].Changes {
			old, updated = old+change.Old, updated+change.New
		}
		assert.Contains(t, old, "192.0.2.0/24")
		assert.Contains(t, updated, "198.51.100.0/24")
		assert.Equal(t, cloud.ClusterID("blue"), report.Cluster.ID)

		w.ExpireCredentials()
		exits(t, plan(), 1)
	})
}

func TestPlanShowsWhatWouldBePublished(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewFake(t), "blue", "networks: {internal: {publish: true}}")
	node := s.launch("node")
	s.Apply(headlessService("internal"))
	endpoint := "EndpointSlice peers.mooring-ipv4-0: node=" + primaryIP(node)
	exits(t, s.Run(s.setup, "plan"), 2, "+ create "+endpoint)

	controller := s.Start(s.setup)
	s.Service("peers", harness.HasCondition("NodeNetworkPublished", metav1.ConditionTrue))
	s.Stop(controller)
	exits(t, s.Run(s.setup, "plan"), 0, "No changes.")

	s.EditService("peers", func(peers *corev1.Service) { peers.Annotations["mooring.dev/node-network"] = "external" })
	exits(t, s.Run(s.setup, "plan"), 2, "- delete "+endpoint, "may not be published")
}
