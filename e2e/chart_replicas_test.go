package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Argo CD renders a chart as `helm template` does, where `lookup` finds nothing.
func TestChartRunsTwoReplicasForGatesWithoutCountingNodes(t *testing.T) {
	t.Parallel()
	const aws, off = "config: {provider: aws}\n", "safeRollouts: {enabled: false}\n"
	for _, test := range []struct {
		values, replicas, unavailable string
		budget                        bool
	}{
		{aws, "2", "2", false},
		{"config: {provider: digitalocean}", "2", "2", false},
		{off + "config: {provider: aws, aws: {loadBalancerController: {replace: true}}}", "2", "2", false},
		{aws + `controlPlaneLabel: ""`, "2", "1", true},
		{aws + "replicas: 2", "2", "1", true},
		{aws + "replicas: 1", "1", "1", false},
		{aws + off, "1", "1", false},
	} {
		output, err := runHelm(t, "image: {repository: mooring}\n"+test.values, "template", "--kube-version=1.34.0")
		require.NoError(t, err, output)
		assert.Contains(t, output, "\n  replicas: "+test.replicas+"\n", test.values)
		assert.Contains(t, output, "{maxSurge: 0, maxUnavailable: "+test.unavailable+"}", test.values)
		assert.Equal(t, test.budget, strings.Contains(output, "kind: PodDisruptionBudget"), test.values)
	}
}
