package instances

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFargateProviderIDs(t *testing.T) {
	client := &Client{region: "us-west-2", fargate: true}
	for providerID, want := range map[string]string{
		"aws:///us-west-2a/2ea6-9e55/fargate-ip-10-0-55-27.us-west-2.compute.internal": "10.0.55.27",
		"aws:///us-west-2a/fargate-10.0.55.27":                                         "10.0.55.27",
		"aws:///us-east-1a/fargate-10.0.55.27":                                         "",
		"aws:///us-west-2a/fargate-ip-10-0-55.us-west-2.compute.internal":              "",
		"aws:///us-west-2a/fargate-10.0.*":                                             "",
		"aws:///us-west-2a/fargate-":                                                   "",
	} {
		id, err := client.ParseProviderID(providerID)
		if want == "" {
			assert.Error(t, err, providerID)
		} else if assert.NoError(t, err, providerID) {
			assert.Equal(t, want, fargateAddress(string(id)).String())
		}
	}
}
