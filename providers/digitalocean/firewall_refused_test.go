package digitalocean

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

// The firewall cannot know every cause of a refusal, such as the config's policy. So it goes by the load balancer.
func TestFirewallOpensAPortOnlyOnceTheLoadBalancerHasIt(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.sync(web)
		before, _ := r.opened(web)

		web.Ports[1].Port = 8080
		open, plan := r.opened(web)
		assert.Equal(r, before, open)
		if assert.Len(r, plan.Warnings, 1) {
			assert.Equal(r, cloud.Provisioning, plan.Warnings[0].Reason)
			assert.Contains(r, plan.Warnings[0].Message, "8080")
		}

		r.sync(web)
		open, plan = r.opened(web)
		assert.Equal(r, everyone, open["tcp:8080"])
		assert.NotContains(r, open, "tcp:443")
		assert.Empty(r, plan.Warnings)
	})
}

func TestFirewallWaitsForNoPortThatTheLoadBalancerWillNotGet(t *testing.T) {
	for name, edit := range map[string]func(*cloud.Spec){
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
				after, plan := r.opened(web)
				assert.Equal(r, before, after)
				assert.Empty(r, plan.Warnings)
			})
		})
	}
}

func TestFirewallNarrowsAtOnceAndWidensAfterTheLoadBalancer(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		web.SourceRanges = prefixes("192.0.2.0/24")
		r.sync(web)

		web.SourceRanges = prefixes("192.0.2.0/25")
		open, _ := r.opened(web)
		assert.Equal(r, "192.0.2.0/25", open["tcp:80"])

		web.SourceRanges = nil
		open, _ = r.opened(web)
		assert.Equal(r, "192.0.2.0/24", open["tcp:80"])

		r.sync(web)
		open, _ = r.opened(web)
		assert.Equal(r, everyone, open["tcp:80"])
	})
}

func TestFirewallAdmitsANewHealthCheckAheadOfTheLoadBalancer(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.sync(web)

		web.HealthCheckNodePort = 32123
		open, _ := r.opened(web)
		assert.NotEmpty(r, open["tcp:10256"])
		assert.Equal(r, open["tcp:10256"], open["tcp:32123"])
	})
}
