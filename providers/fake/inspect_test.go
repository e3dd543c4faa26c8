package fake_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/fake"
)

func TestInspectionGivesACertificatesEnd(t *testing.T) {
	t.Parallel()
	c := open(t, statePath(t))
	end := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	require.NoError(t, c.Edit(func(s *fake.State) error {
		s.Certificates = []fake.Certificate{{ID: "cert-1", NotAfter: end}}
		return nil
	}))
	spec := webSpec(30080)
	spec.Annotations = map[string]string{"fake.mooring.dev/certificate": "cert-1"}
	_, err := apply(t, c, spec)
	require.NoError(t, err)

	found, err := c.Backend().Find(t.Context(), spec)
	require.NoError(t, err)
	inspection, err := found.(cloud.Inspector).Inspect(t.Context(), spec, found.Candidates()[0])
	require.NoError(t, err)
	require.Len(t, inspection.Certificates, 1)
	require.Equal(t, end, inspection.Certificates[0].NotAfter)
}
