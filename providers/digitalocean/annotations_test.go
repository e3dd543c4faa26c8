package digitalocean

import (
	"testing"

	"github.com/digitalocean/godo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

func TestAnUnreadableDisownCountsAsTrue(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]cloud.ManagedBy{"true": cloud.Disowned, "yes": cloud.Disowned,
		"false": cloud.Managed, "": cloud.Managed} {
		assert.Equal(t, want, new(backend).Parse(cloud.Spec{
			Settings: cloud.Settings{Annotations: values{keyDisown.String(): value}},
		}).ManagedBy,
			value)
	}
}

// Whatever the annotations, a Service is refused or is a request that has every port,
// keeps the source ranges, and would not be changed again once made.
func FuzzAnnotations(f *testing.F) {
	entries := annotations.Entries()
	for i := range entries {
		for _, value := range []string{"", "true", "443", "cookies", "cidr:10.0.0.0/8", "https"} {
			f.Add(uint8(i), value, uint8(i*7), "80, 443", i%2 == 0)
		}
	}
	f.Fuzz(func(t *testing.T, first uint8, firstValue string, second uint8, secondValue string, proxied bool) {
		env := environment{settings: Driver{DefaultType: passThrough}, region: "nyc3",
			certificates: []godo.Certificate{{ID: "443", Name: "true"}}}
		if proxied {
			env.settings.DefaultType = proxy
		}
		spec := new(rig).service("web", values{entries[int(second)%len(entries)].Key: secondValue,
			entries[int(first)%len(entries)].Key: firstValue})
		spec.SourceRanges = prefixes("192.0.2.0/24")
		d := newBuilder(*spec, nil)
		if d.build(env); d.blocked() {
			require.Contains(t, d.problems[len(d.problems)-1].Message, "annotation")
			return
		}
		want := d.want
		require.GreaterOrEqual(t, len(want.ForwardingRules), len(spec.Ports))
		require.Equal(t, []string{"cidr:192.0.2.0/24"}, want.Firewall.Allow)
		require.Regexp(t, customNamePattern, want.Name)

		live := &loadBalancer{LoadBalancer: godo.LoadBalancer{
			Name: want.Name, Type: want.Type, Network: want.Network, SizeSlug: want.SizeSlug, SizeUnit: want.SizeUnit,
			ForwardingRules: want.ForwardingRules,
		}, owner: initialName{cluster: blue, service: spec.Service.UID}.ownerTags()}
		again := newBuilder(*spec, live)
		again.build(env)
		require.False(t, again.blocked())
		_, changed := compareLoadBalancers(want, again.want)
		require.Empty(t, changed)
	})
}

func TestTableKeepsTheOrderOfDeclaration(t *testing.T) {
	t.Parallel()
	keys := mapped(annotations.Entries(), func(e annotation.Entry) string { return e.Key })
	assert.Equal(t, []string{keyID.String(), keyDisown.String(), keyFirewallManaged.String(), keyName.String()},
		keys[:4])
	assert.Equal(t, keyHealthy.String(), keys[len(keys)-1])
}
