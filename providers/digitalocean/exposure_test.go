package digitalocean

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func TestInternalLoadBalancerIsKnownByItsAddress(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		r.nodes = append(r.nodes, r.launch(dosim.Droplet{Name: "private", PrivateOnly: true}))
		spec := r.service("db", values{"network": "INTERNAL"})
		r.sync(spec)
		reply, err := r.backend.loadBalancers.get(r.Context(), r.only().ID)
		require.NoError(r, err)
		require.Empty(r, reply.Network, "the API does not report it")

		r.restart()
		plan := r.sync(spec)
		assert.True(r, plan.Internal)
		assert.True(r, plan.Existing.Internal)
		assert.Empty(r, plan.Warnings)
		assert.Equal(r, idsOf(r.nodes...), r.only().DropletIDs)
		assert.Equal(r, cloud.ExposedInternal, r.list(scopeOf(spec))[0].Exposure)

		delete(spec.Annotations, keyNetwork.String())
		open, _ := r.opened(spec)
		assert.Empty(r, open, "it is still internal")
	})
}

func TestInternalLoadBalancerIsNotTakenForPublicWhileItStarts(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.service("db", values{"network": "INTERNAL"})
		r.sync(spec)
		r.edit(r.only().ID, func(lb *dosim.LoadBalancer) { lb.Status, lb.IP = dosim.BalancerNew, "" })
		spec.Published = nil
		r.restart()

		plan, err := r.once(spec)
		require.NoError(r, err)
		assert.True(r, plan.Internal)
		assert.Empty(r, plan.Warnings)
	})
}

func (r *rig) onHostPort(name string, annotated values, port int32) *cloud.Spec {
	spec := r.service(name, annotated)
	spec.Ports[1].Port = port
	return spec
}

func TestPassThroughOnANodesOwnPortIsRefused(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		for _, port := range []int32{22, 2379, 6443, 8472, 10250, 10268, 31000, 61678, 9443} {
			spec := r.onHostPort("git", nil, port)
			spec.ControllerPorts = []int32{9443}
			r.refused(spec, cloud.Unsupported, fmt.Sprint("port ", port), "REGIONAL")
		}

		// These need no rule for port 22.
		specs := []*cloud.Spec{
			r.onHostPort("proxy", values{"type": "REGIONAL"}, 22),
			r.onHostPort("internal", values{"network": "INTERNAL"}, 22),
			r.onHostPort("unmanaged", values{keyFirewallManaged.String(): "false"}, 22),
		}
		for _, spec := range specs {
			assert.Empty(r, r.sync(spec).Warnings, spec.Service.Name)
		}
		open, _ := r.opened(specs...)
		assert.Empty(r, open)
	})
}

func TestAnEditDoesNotOpenANodesOwnPort(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		spec := r.service("web", nil)
		r.sync(spec)
		before, _ := r.opened(spec)

		spec.Ports[1].Port = 10250
		r.refused(spec, cloud.Unsupported, "port 10250", "kubelet")
		after, plan := r.opened(spec)
		assert.Equal(r, before, after)
		r.warned(plan, cloud.PortNotServed, "tcp:10250")
	})
}

func TestANodesOwnPortThatAlreadyServesStaysOpenButNeverWidens(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.onHostPort("git", nil, 22)
		spec.SourceRanges = prefixes("192.0.2.0/24")
		r.sync(spec)
		r.manageFirewall()
		open, _ := r.opened(spec)
		require.NotContains(r, open, "tcp:22")

		require.NoError(r, r.Firewalls.Update(r.Firewalls.All()[0].ID, func(fw *dosim.Firewall) {
			fw.InboundRules = append(fw.InboundRules,
				dosim.FirewallRule{Protocol: tcp, Ports: "22", Sources: dosim.Peers{Addresses: anywhere()}})
		}))
		open, _ = r.opened(spec)
		assert.Equal(r, "192.0.2.0/24", open["tcp:22"])
		r.warned(r.sync(spec), cloud.Unsupported, "SSH")

		spec.SourceRanges = nil
		r.sync(spec)
		open, _ = r.opened(spec)
		assert.Equal(r, "192.0.2.0/24", open["tcp:22"])
		assert.Equal(r, everyone, open["tcp:80"])
	})
}
