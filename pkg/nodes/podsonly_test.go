package nodes

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/inventory"
)

// podsOnlyCloud shows each instance as one that runs a single pod.
type podsOnlyCloud struct{ cloud.Backend }

func (c podsOnlyCloud) InstancesByID(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	instances, err := c.Backend.InstancesByID(ctx, ids)
	for i := range instances {
		instances[i].PodsOnly = true
	}
	return instances, err
}

func TestAPodsOnlyInstanceNeedsItsNodesNameAndTheClustersTag(t *testing.T) {
	r := newFixture(t)
	backend := podsOnlyCloud{r.cloud.Backend()}
	r.resolver.inventory = inventory.New(backend, cloud.Capabilities{}, "blue")
	ours := r.launch("ours", "blue").ProviderID
	r.add(serving(), "ours", ours)
	r.add(serving(), "forged", ours)
	r.add(joining(), "forged-and-joining", ours)
	r.add(serving(), "untagged", r.launch("untagged").ProviderID)
	r.add(serving(), "theirs", r.launch("theirs", "green").ProviderID)
	r.add(joining(), "untagged-and-joining", r.launch("untagged-and-joining").ProviderID)
	var all []*corev1.Node
	for _, node := range r.store.List() {
		all = append(all, node.(*corev1.Node))
	}

	resolved, err := r.resolver.Resolve(t.Context(), all)
	require.NoError(t, err)
	require.Len(t, resolved, 6)
	for _, node := range resolved {
		assert.Equal(t, node.Node.Name == "ours", node.KnownInstance() != nil, "%s: %s", node.Node.Name, node.Problem)
	}
}
