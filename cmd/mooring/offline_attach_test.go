package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckOfflineJudgesAnAttachedService(t *testing.T) {
	const attached = "mooring.dev/target-groups: 443=edge"
	for name, test := range map[string]struct{ config, annotations, spec, refusal string }{
		"plain":          {config: onAWS, annotations: attached},
		"no group":       {config: onAWS, annotations: "mooring.dev/target-groups: edge", refusal: "port=group"},
		"no such port":   {config: onAWS, annotations: "mooring.dev/target-groups: 80=edge", refusal: "does not have"},
		"a misspelt key": {config: onAWS, annotations: "mooring.dev/target-group: 443=edge", refusal: "did you mean"},
		"source ranges": {
			config: onAWS, annotations: attached, spec: "loadBalancerSourceRanges: [10.0.0.0/8]",
			refusal: "cannot enforce the source ranges",
		},
		"a certificate": {
			config: onAWS, annotations: attached + ", " + awsKey + "ssl-cert: x", refusal: "cannot enforce annotation",
		},
		"DigitalOcean": {config: "provider: digitalocean\n", annotations: attached, refusal: "tag"},
	} {
		out, failed := checkOffline(t, test.config, manifestOf(test.annotations, test.spec))
		assert.Equal(t, test.refusal != "", failed, "%s: %s", name, out)
		assert.Contains(t, out, test.refusal, name)
	}
}
