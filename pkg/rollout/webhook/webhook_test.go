package webhook

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReplicaThatStopsLetsNoConnectionBeReused(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	server := httptest.NewServer(closingAfter(ctx, http.NotFoundHandler()))
	defer server.Close()
	closes := func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.Close
	}
	require.False(t, closes())
	stop()
	require.True(t, closes())
}
