package digitalocean

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func TestCertificateAndProxyProtocolAreRead(t *testing.T) {
	simulate(t, func(r *rig) {
		end := time.Now().Add(time.Hour)
		added := r.Certificates.Add(dosim.Certificate{Name: "shop", NotAfter: end})
		spec := r.service("web", values{"certificate-name": "shop", "enable-proxy-protocol": "true"})
		r.sync(spec)
		found, err := r.backend.Find(r.Context(), *spec)
		require.NoError(r, err)
		summary, err := found.Describe(r.Context(), found.Candidates()[0])
		require.NoError(r, err)
		assert.Equal(r, cloud.ProxyV1, summary.Listeners[0].Proxy)

		read := func() cloud.Certificate {
			inspection, err := found.(cloud.Inspector).Inspect(r.Context(), *spec, found.Candidates()[0])
			require.NoError(r, err)
			require.Len(r, inspection.Certificates, 1)
			return inspection.Certificates[0]
		}
		assert.WithinDuration(r, end, read().NotAfter, time.Second)
		require.NoError(r, r.Certificates.Remove(added.ID))
		assert.Equal(r, cloud.NotFound, cloud.KindOf(read().Unreadable))
		r.AddToken(testToken, "load_balancer:read")
		assert.Equal(r, cloud.Denied, cloud.KindOf(read().Unreadable))
	})
}
