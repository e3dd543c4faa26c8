package digitalocean

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestFirewallOpensNoPortThatTheLoadBalancerWillNotGet(t *testing.T) {
	for name, edit := range map[string]func(*cloud.Spec){
		"refused above the provider": func(spec *cloud.Spec) { spec.Refused = true },
		"refused by the provider": func(spec *cloud.Spec) {
			spec.Ports = append(spec.Ports, cloud.Port{Protocol: cloud.TCP, Port: firstReservedPort, NodePort: 31000})
		},
		"replaced by an internal one": func(spec *cloud.Spec) {
			spec.MayReplace = true
			spec.Network.Name = cloud.Internal
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.manageFirewall()
				web := r.service("web", nil)
				r.sync(web)
				before, _ := r.opened(web)

				web.Ports[1].Port = 8080
				edit(web)
				after, _ := r.opened(web)
				assert.Equal(r, before, after)
			})
		})
	}
}

func TestFirewallOfARefusedServiceNarrowsButNeverWidens(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		web.SourceRanges = prefixes("192.0.2.0/24")
		r.sync(web)
		web.Refused = true

		web.SourceRanges = nil
		open, _ := r.opened(web)
		assert.Equal(r, "192.0.2.0/24", open["tcp:80"])

		web.SourceRanges = prefixes("192.0.2.0/25")
		open, _ = r.opened(web)
		assert.Equal(r, "192.0.2.0/25", open["tcp:80"])
	})
}
