package digitalocean

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

// serving returns a Service that has its load balancer, and allows a replacement.
func (r *rig) serving(annotated values) *cloud.Spec {
	spec := r.service("web", annotated)
	r.sync(spec)
	spec.MayReplace = true
	spec.Overlap = time.Hour
	return spec
}

func TestWhatCannotOverlapIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	for message, annotated := range map[string]values{
		"both need the name shop":                  {"name": "shop"},
		"both need the host name shop.example.com": {"hostname": "shop.example.com"},
		"X-Forwarded-For":                          {"protocol": "http"},
		"would get no PROXY header":                {"enable-proxy-protocol": "true"},
	} {
		t.Run(message, func(t *testing.T) {
			simulate(t, func(r *rig) {
				annotated["type"] = "REGIONAL"
				web := r.serving(annotated)
				delete(web.Annotations, keyProtocol.String())
				delete(web.Annotations, keyProxyHeader.String())
				annotate(web, values{"type": "REGIONAL_NETWORK"})
				r.sim.ResetCalls()
				_, err := r.once(web)
				require.True(r, cloud.IsRefusal(err))
				require.ErrorContains(r, err, message)
				require.Empty(r, r.writes())
			})
		})
	}
}

func TestAPassThroughIsPublishedOnlyOnceTheFirewallAdmitsIt(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.serving(values{"type": "REGIONAL"})
		r.opened(web)
		old := r.only()
		annotate(web, values{"type": "REGIONAL_NETWORK"})
		for range 10 {
			_, err := r.once(web)
			require.NoError(r, err)
			time.Sleep(time.Minute)
		}
		require.Len(r, r.LoadBalancers.All(), 2)
		require.Contains(r, web.Published, old.IP)

		r.opened(web)
		opened := time.Now()
		_, err := r.try(web)
		require.NoError(r, err)
		require.NotContains(r, web.Published, old.IP)
		require.GreaterOrEqual(r, time.Since(opened), 15*time.Second, "its checks had no time to pass")
		require.NotEqual(r, old.ID, web.Annotations[keyID.String()])
	})
}

func TestTheIDAnnotationFollowsAReplacementThatIsUndoneAndRedone(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.serving(values{"type": "REGIONAL_NETWORK"})
		for _, network := range []string{"INTERNAL", "EXTERNAL", "INTERNAL"} {
			annotate(web, values{"network": network})
			for range 5 {
				_, err := r.once(web)
				require.NoError(r, err)
				time.Sleep(time.Minute)
			}
			require.Len(r, r.LoadBalancers.All(), 2)
			named, _ := r.LoadBalancers.Get(web.Annotations[keyID.String()])
			require.Equal(r, network, named.Network)
		}
	})
}

func TestTheFirewallDoesNotWidenForAnOldPassThrough(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", values{"type": "REGIONAL_NETWORK"})
		web.SourceRanges = prefixes("192.0.2.0/24")
		r.sync(web)
		before, _ := r.opened(web)

		web.MayReplace = true
		web.SourceRanges = nil
		annotate(web, values{"network": "INTERNAL"})
		after, _ := r.opened(web)
		require.Equal(r, before, after)
	})
}

func TestOfTwoRecordsTheLaterEndCounts(t *testing.T) {
	t.Parallel()
	for _, pair := range [][2]string{
		{"60s", "3600s-from-100"},
		{"3600s-from-100", "60s-from-200"},
		{"60s-from-200", "60s-from-100"},
	} {
		later, sooner := ownerTag{record: pair[0]}, ownerTag{record: pair[1]}
		require.Equal(t, pair[0], resourceTags{records: []ownerTag{later, sooner}}.record().String())
		require.Equal(t, pair[0], resourceTags{records: []ownerTag{sooner, later}}.record().String())
	}
}
