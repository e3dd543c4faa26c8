package nodes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
)

func TestOnlyANodeFromBeforeTheStartHoldsUpOthersUntilItsInstanceIsConfirmedMissing(t *testing.T) {
	r := newFixture(t)
	r.resolver.WaitForConfirmation()
	r.add(serving(), "seen", r.launch("seen", "blue").ProviderID)
	unseen := r.launch("unseen", "blue")
	require.NoError(t, r.cloud.Purge(unseen.ID))
	node := r.add(serving(), "unseen", unseen.ProviderID)
	node.Labels = map[string]string{corev1.LabelTopologyRegion: unseen.Region}

	node.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
	_, err := r.resolver.NodeInstances(t.Context())
	assert.Equal(t, cloud.Pending, cloud.KindOf(err))

	node.CreationTimestamp = metav1.NewTime(time.Now().Add(time.Second))
	resolved, err := r.resolver.NodeInstances(t.Context())
	require.NoError(t, err)
	assert.NotNil(t, resolved[0].Instance)
	assert.Nil(t, resolved[1].Instance)
}
