package digitalocean

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

const everyone = "0.0.0.0/0 ::/0"

func (r *rig) manageFirewall() {
	r.env["PUBLIC_ACCESS_FIREWALL_NAME"], r.env["PUBLIC_ACCESS_FIREWALL_TAGS"] = "public", "k8s:blue"
	r.restart()
}

func (r *rig) firewall(specs ...*cloud.Spec) (*synced, error) {
	plan, err := r.backend.PlanFirewall(r.Context(), blue, mapped(specs, func(s *cloud.Spec) cloud.Spec { return *s }))
	if err == nil {
		_, err = plan.Apply(r.Context())
	}
	return &synced{Plan: plan}, err
}

// opened settles the firewall, and returns who may reach each port.
func (r *rig) opened(specs ...*cloud.Spec) (map[string]string, *synced) {
	r.Helper()
	_, err := r.firewall(specs...)
	require.NoError(r, err)
	plan, err := r.firewall(specs...)
	require.NoError(r, err)
	require.Empty(r, mapped(plan.Changes, cloud.Change.String))
	require.Len(r, r.Firewalls.All(), 1)
	open := map[string]string{}
	for _, rule := range r.Firewalls.All()[0].InboundRules {
		open[rule.Protocol+":"+rule.Ports] += strings.Join(append(rule.Sources.Addresses,
			rule.Sources.LoadBalancerUIDs...), " ")
	}
	return open, plan
}

func (r *rig) onPort(name string, annotated values, port int32) *cloud.Spec {
	spec := r.service(name, annotated)
	spec.Ports, spec.HealthCheckNodePort = []cloud.Port{{Protocol: cloud.TCP, Port: port,
		NodePort: 30000 + port}}, 32000+port
	return spec
}

func TestFirewallAdmitsOnlyWhatServicesAskFor(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		ranged, ruled := r.onPort("ranged", nil, 1),
			r.onPort("ruled", values{"allow-rules": "ip:192.0.2.7", "override-health-check": ""}, 2)
		ranged.SourceRanges = prefixes("198.51.100.0/24")
		all := []*cloud.Spec{
			ranged, ruled, r.onPort("unmanaged", values{keyFirewallManaged.String(): "false"}, 3),
			r.onPort("proxy", values{"type": "REGIONAL"}, 4), r.onPort("internal", values{"network": "INTERNAL"}, 5),
		}
		for _, spec := range all {
			r.sync(spec)
		}
		nodePort, optedOut := r.onPort("node-port", values{keyFirewallManaged.String(): "perhaps"}, 6),
			r.onPort("opted-out", values{keyFirewallManaged.String(): "false"}, 7)
		nodePort.NodePortOnly, optedOut.NodePortOnly = true, true
		all = append(all, nodePort, optedOut, r.onPort("refused", values{"network": "INTERAL"}, 8),
			r.onPort("thief", values{keyID.String(): ranged.Annotations[keyID.String()]}, 9))

		want := map[string]string{
			"tcp:1": "198.51.100.0/24", "tcp:32001": ranged.Annotations[keyID.String()],
			"tcp:2": "192.0.2.7/32", "tcp:30002": ruled.Annotations[keyID.String()],
			"tcp:30006": everyone,
		}
		open, plan := r.opened(all...)
		assert.Equal(r, want, open)
		assert.Equal(r, "public", r.Firewalls.All()[0].Name)
		require.Len(r, plan.Warnings, 1)
		assert.Equal(r, nodePort.Service.UID, plan.Warnings[0].Service)

		annotate(ruled, values{"allow-rules": "oops", "type": "oops"})
		ranged.SourceRanges, want["tcp:1"] = nil, everyone
		r.sync(ranged)
		open, _ = r.opened(all...)
		assert.Equal(r, want, open, "a bad Service neither opens up nor holds the others back")

		open, _ = r.opened()
		assert.Empty(r, open)
	})
}

func TestFirewallTakeover(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web, api := r.service("web", nil), r.onPort("api", nil, 80)
		web.SourceRanges, api.HealthCheckNodePort = prefixes("10.0.0.0/8"), 0
		from := func(port string, peers dosim.Peers) dosim.FirewallRule {
			return dosim.FirewallRule{Protocol: tcp, Ports: port, Sources: peers}
		}
		all := dosim.Peers{Addresses: anywhere()}
		found := r.Firewalls.Add(dosim.Firewall{
			Name: "public", Tags: []string{"k8s:blue"},
			InboundRules: []dosim.FirewallRule{
				from("10256", dosim.Peers{LoadBalancerUIDs: []string{r.leftBehind(web,
					func(lb *dosim.LoadBalancer) { lb.Firewall.Allow = []string{"cidr:10.0.0.0/8"} }).ID}}),
				from("10256", dosim.Peers{LoadBalancerUIDs: []string{r.leftBehind(api,
					func(lb *dosim.LoadBalancer) { lb.Name, lb.ForwardingRules = "api", lb.ForwardingRules[:1] }).ID}}),
				from("443", all), from("80", all),
			},
			OutboundRules: []dosim.FirewallRule{
				{Protocol: "icmp", Ports: "0", Destinations: all}, {Protocol: tcp, Ports: "0", Destinations: all},
				{Protocol: udp, Ports: "0", Destinations: all},
			},
		})

		_, plan := r.opened(web, api)
		assert.Equal(r, []string{"POST /v2/tags"}, r.writes())
		assert.Equal(r, found, r.Firewalls.All()[0])
		r.warned(plan, cloud.NeedsUpgrade, "source ranges")

		web.Upgrade = true
		open, _ := r.opened(web, api)
		assert.Equal(r, "10.0.0.0/8", open["tcp:443"])
	})
}

func TestFirewallOpensNothingNewForATakenLoadBalancer(t *testing.T) {
	for name, takenOver := range map[string]bool{"in a new firewall": false,
		"in a firewall that was taken over": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.manageFirewall()
				if takenOver {
					r.Firewalls.Add(dosim.Firewall{Name: "public", Tags: []string{"k8s:blue"},
						InboundRules: []dosim.FirewallRule{
							{Protocol: tcp, Ports: "8080", Sources: dosim.Peers{Addresses: anywhere()}},
						}})
				}
				db, unmanaged := r.onPort("db", values{"override-health-check": ""}, 543),
					r.onPort("unmanaged", values{keyFirewallManaged.String(): "false"}, 80)
				db.SourceRanges = prefixes("198.51.100.0/24")
				lb := r.leftBehind(db, func(lb *dosim.LoadBalancer) {
					lb.Firewall.Allow, lb.HealthCheck.Port = []string{"cidr:198.51.100.0/24"}, 30543
					lb.ForwardingRules = []dosim.ForwardingRule{rule(tcp, 543, tcp, 543)}
				})
				r.leftBehind(unmanaged, func(lb *dosim.LoadBalancer) { lb.Name = "unmanaged" })

				open, plan := r.opened(db, unmanaged)
				assert.Equal(r, map[string]string{"tcp:543": "198.51.100.0/24", "tcp:30543": lb.ID}, open)
				assert.Empty(r, plan.Warnings)
			})
		})
	}
}

func TestFirewallOpensNothingNewForAnotherClass(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web, other := r.onPort("web", nil, 80), r.onPort("other", nil, 80)
		other.OtherClass = true
		r.sync(web)
		r.opened(web, other)
		open, plan := r.opened(other)
		assert.Empty(r, open, "Mooring made this firewall, so it inherits nothing")
		assert.Empty(r, plan.Warnings)
	})
}

func TestFirewallTakeoverKeepsThePortsOfAnotherClass(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		old, later := r.onPort("old", nil, 80), r.onPort("later", nil, 81)
		old.OtherClass, later.OtherClass = true, true
		all := dosim.Peers{Addresses: anywhere()}
		r.Firewalls.Add(dosim.Firewall{
			Name: "public", Tags: []string{"k8s:blue"},
			InboundRules: []dosim.FirewallRule{{Protocol: tcp, Ports: "80", Sources: all},
				{Protocol: tcp, Ports: "32080", Sources: all}},
			OutboundRules: []dosim.FirewallRule{
				{Protocol: "icmp", Ports: "0", Destinations: all}, {Protocol: tcp, Ports: "0", Destinations: all},
				{Protocol: udp, Ports: "0", Destinations: all},
			},
		})

		open, plan := r.opened(old, later)
		assert.Equal(r, map[string]string{"tcp:80": everyone, "tcp:32080": everyone}, open)
		assert.Equal(r, []string{"POST /v2/tags"}, r.writes())
		r.warned(plan, cloud.NeedsUpgrade, "loadBalancerClass")

		neighbour := r.onPort("neighbour", nil, 80)
		neighbour.SourceRanges = prefixes("198.51.100.0/24")
		r.sync(neighbour)
		r.opened(old, neighbour)
		open, _ = r.opened(old)
		assert.Equal(r, everyone, open["tcp:80"], "a Service that shared the port for a while does not close it")

		old.Upgrade = true
		open, _ = r.opened(old, later)
		assert.Empty(r, open)
	})
}

func TestFirewallOfAnotherClusterIsRefused(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		theirs := r.Firewalls.Add(dosim.Firewall{Name: "public", Tags: []string{"k8s:green"}})
		_, err := r.firewall()
		require.ErrorContains(r, err, "none of the configured tags")

		require.NoError(r, r.Firewalls.Update(theirs.ID, func(fw *dosim.Firewall) { fw.Tags = []string{"k8s:blue"} }))
		r.Tags.Add(dosim.Tag{Name: ownerTag{kind: firewallClaim, resource: theirs.ID, origin: made,
			cluster: green}.String()})
		_, err = r.firewall()
		require.ErrorContains(r, err, `cluster "green"`)
		require.NoError(r, r.sweep(cloud.Scope{Cluster: blue.ID}))
		assert.Empty(r, r.writes())
	})
}

func TestFirewallIsRestored(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.sync(web)
		want, _ := r.opened(web)
		require.NoError(r, r.Firewalls.Update(r.Firewalls.All()[0].ID,
			func(fw *dosim.Firewall) { fw.Name, fw.InboundRules = "edited", nil }))
		open, _ := r.opened(web)
		assert.Equal(r, want, open)

		require.NoError(r, r.Firewalls.Remove(r.Firewalls.All()[0].ID))
		open, _ = r.opened(web)
		assert.Equal(r, want, open)
		assert.Len(r, r.ownerTags(), 2)

		require.NoError(r, r.sweep(scopeOf(web)))
		assert.Len(r, r.Firewalls.All(), 1, "the Nodes stay guarded without Services")
	})
}

func TestFirewallOfAnotherToolIsRefused(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		r.Firewalls.Add(dosim.Firewall{Name: "public",
			DropletIDs: []int{r.Droplets.Add(dosim.Droplet{Name: "bastion"}).ID}})
		_, err := r.firewall()
		require.ErrorContains(r, err, "none of the configured tags")
		assert.Empty(r, r.writes())
	})
}

func TestFirewallOfAClusterWithTheSameID(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		theirs := r.Firewalls.Add(dosim.Firewall{Name: "twin", Tags: []string{"twin"}})
		r.Tags.Add(dosim.Tag{Name: ownerTag{kind: firewallClaim, resource: theirs.ID, origin: made,
			cluster: cloud.Cluster{ID: blue.ID, UID: green.UID}}.String()})
		_, err := r.firewall()
		require.NoError(r, err)
		require.Len(r, r.Firewalls.All(), 2)
		assert.Equal(r, theirs, r.Firewalls.All()[0])

		// With the same name and tags, it is this cluster's from before it was rebuilt.
		require.NoError(r, r.Firewalls.Remove(r.Firewalls.All()[1].ID))
		require.NoError(r, r.Firewalls.Update(theirs.ID,
			func(fw *dosim.Firewall) { fw.Name, fw.Tags = "public", []string{"k8s:blue"} }))
		r.opened()
	})
}

func TestUnreadableSourceRangesDoNotOpenTheFirewall(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		web.SourceRanges = prefixes("192.0.2.0/24")
		r.sync(web)
		web.SourceRanges, web.RemoveOnly = nil, true
		open, _ := r.opened(web)
		assert.Equal(r, "192.0.2.0/24", open["tcp:80"])
	})
}

func TestAFirewallThatGuardsARunningDropletIsASignOfLife(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		r.env["PUBLIC_ACCESS_FIREWALL_TAGS"] = "Nodes"
		r.restart()
		node := r.Droplets.Add(dosim.Droplet{Tags: []string{"Nodes"}})
		r.opened()
		alive := func() bool {
			return slices.ContainsFunc(r.list(cloud.Scope{Cluster: blue.ID}), func(found cloud.Resource) bool {
				return found.Kind == cloud.KindFirewall && found.Alive
			})
		}
		assert.True(r, alive())
		require.NoError(r, r.Droplets.Remove(node.ID))
		assert.False(r, alive())
	})
}

func TestFirewallStaysOpenForALoadBalancerThatIsLeftAsItIs(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", values{"name": "edge", "hostname": "shop.example"})
		r.leftBehind(web, func(lb *dosim.LoadBalancer) { lb.Name = "edge" })
		web.Published = []string{"shop.example"}
		delete(web.Annotations, keyID.String())
		open, _ := r.opened(web)
		assert.Equal(r, everyone, open["tcp:443"])
	})
}
