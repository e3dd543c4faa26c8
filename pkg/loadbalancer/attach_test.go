package loadbalancer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestTheConditionGivesTheJoinedGroups(t *testing.T) {
	message := "port 80: target group a of load balancer edge; port 443: target group b (its earlier targets stay); " +
		"leaving target group c; leaving target group d (no longer granted)"
	assert.Equal(t, []string{"a", "b", "c", "d"}, namesIn(message, listedGroup))
	assert.Equal(t, []string{"b"}, namesIn(message, inheritingGroup))
	assert.False(t, listedGroup.MatchString("Mooring updates no target group for the Service"))
}

func TestParsePortGroups(t *testing.T) {
	const arn = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/edge/0123456789abcdef"
	entries, err := parsePortGroups(" https = edge-443, 80=" + arn)
	assert.NoError(t, err)
	assert.Equal(t, []cloud.PortGroup{{Port: "https", Group: "edge-443"}, {Port: "80", Group: arn}}, entries)

	for _, value := range []string{
		"", " ", "edge", "80=", "=edge", "80=edge,443", "80=" + strings.Repeat("a", maxGroupName),
		strings.Repeat("80=edge,", maxTargetGroups) + "80=edge",
	} {
		_, err := parsePortGroups(value)
		assert.Error(t, err, "%q", value)
	}
}
