package digitalocean

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

const (
	someBalancer = "11111111-1111-4111-8111-111111111111"
	someService  = "22222222-2222-4222-8222-222222222222"
)

// These spellings are in users' accounts: never change one.
func TestStoredFormats(t *testing.T) {
	t.Parallel()
	for text, name := range map[string]initialName{
		"mooring.blue.22222222-2222-4222-8222-222222222222.0b1e0000-0000-4000-8000-00000000000b":    {blue, someService, 0},
		"mooring.prod-eu.22222222-2222-4222-8222-222222222222":                                      {cloud.Cluster{ID: "prod-eu"}, someService, 0},
		"mooring.blue.22222222-2222-4222-8222-222222222222.0b1e0000-0000-4000-8000-00000000000b.12": {blue, someService, 12},
		"mooring.blue.firewall.0b1e0000-0000-4000-8000-00000000000b":                                {cluster: blue},
	} {
		parsed, _ := parseInitialName(text)
		assert.Equal(t, name, parsed)
		assert.Equal(t, text, name.String())
	}
	bare := cloud.Cluster{ID: "blue"}
	for text, m := range map[string]ownerTag{
		"k8s:blue:lb:11111111-1111-4111-8111-111111111111:made:0b1e0000-0000-4000-8000-00000000000b:22222222-2222-4222-8222-222222222222:shop:web": {
			loadBalancerClaim, someBalancer, made, "", blue,
			cloud.Service{Namespace: "shop", Name: "web", UID: someService}},
		"k8s:blue:fw:11111111-1111-4111-8111-111111111111:taken:0b1e0000-0000-4000-8000-00000000000b:::": {
			firewallClaim, someBalancer, taken, "", blue, cloud.Service{}},
		"k8s:blue:released:11111111-1111-4111-8111-111111111111:adopted::22222222-2222-4222-8222-222222222222:shop:": {
			releasedTag, someBalancer, adopted, "", bare, cloud.Service{Namespace: "shop", UID: someService}},
		"k8s:blue:disowned:11111111-1111-4111-8111-111111111111:taken:::shop:": {
			disownedTag, someBalancer, taken, "", bare, cloud.Service{Namespace: "shop"}},
		"k8s:blue:replacing:11111111-1111-4111-8111-111111111111:3600s-from-1800000000::22222222-2222-4222-8222-222222222222::": {
			recordTag, someBalancer, "", "3600s-from-1800000000", bare, cloud.Service{UID: someService}},
	} {
		parsed, _ := parseOwnerTag(text)
		assert.Equal(t, m, parsed)
		assert.Equal(t, text, m.String())
	}
}

func FuzzOwnerTagsRoundTrip(f *testing.F) {
	f.Add("blue", "default", "web", true)
	f.Add("a", "x:y", "", false)
	f.Add(strings.Repeat("c", maxClusterID), strings.Repeat("n", 63), strings.Repeat("s", 63), true)
	f.Add(strings.Repeat("c", maxClusterID), strings.Repeat("n", 63), strings.Repeat("s", 63), false)
	f.Fuzz(func(t *testing.T, id, namespace, name string, claim bool) {
		cluster := cloud.Cluster{ID: cloud.ClusterID(id), UID: blue.UID}
		if NewDriver().CheckClusterID(cluster.ID) != nil {
			return
		}
		born := initialName{cluster, someService, 99999}
		parsedName, _ := parseInitialName(born.String())
		require.Equal(t, born, parsedName)
		require.LessOrEqual(t, len(born.String()), maxNameLength)
		require.Regexp(t, customNamePattern, born.String())

		m := ownerTag{releasedTag, someBalancer, adopted, "", cluster,
			cloud.Service{Namespace: namespace, Name: name, UID: someService}}
		if claim {
			m.kind = loadBalancerClaim
		}
		require.Regexp(t, tagPattern, m.String())
		parsed, ok := parseOwnerTag(m.String())
		require.True(t, ok)
		require.True(t, parsed.belongsTo(cluster.ID, someService))
		require.Empty(t, clustersIn([]string{m.String()}))
		if claim {
			require.Equal(t, cluster, parsed.cluster)
		} else if labelPattern.MatchString(namespace) {
			require.Equal(t, namespace, parsed.service.Namespace)
		}
	})
}

// A text that reads as an owner tag is spelt as Mooring would write it, since tags are
// deleted by that spelling, and no tenant may choose it as a name.
func FuzzOwnerTagsAreUnambiguous(f *testing.F) {
	f.Add("mooring.blue." + someService)
	f.Add("mooring.blue.web")
	f.Add("k8s:blue:lb:" + someBalancer + ":made::::")
	f.Add("k8s:blue:lb:" + someBalancer)
	f.Fuzz(func(t *testing.T, text string) {
		if m, ok := parseOwnerTag(text); ok {
			require.Equal(t, text, m.String())
		}
		if name, ok := parseInitialName(text); ok {
			require.Equal(t, text, name.String())
			_, err := customNames.Parse(text)
			require.Error(t, err)
		}
	})
}
