package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

func TestIAMPolicy(t *testing.T) {
	t.Parallel()
	w := testclouds.NewAWS(t)
	access := w.Access("blue")
	setup := harness.Setup{Config: access.Config, Env: access.Env}
	printed := exits(t, harness.MustRun(t, setup, "iam-policy"), 0, "kubernetes.io/cluster/blue", "ec2:CreateRoute")
	assert.Empty(t, w.Calls())

	w.Environment("blue")
	w.Sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, Policy: awssim.Policy{Documents: []string{printed.Stdout}}})
	exits(t, harness.MustRun(t, setup, "check"), 0, "0 faults")
	exits(t, harness.MustRun(t, setup, "check", "--cluster-id=green"), 1, "ec2:CreateSecurityGroup")

	for config, message := range map[string]string{
		"provider: aws\n":                                    "give --cluster-id",
		"provider: fake\nclusterID: blue\n":                  "this command is for aws",
		"provider: aws\nclusterID: blue\nadoptable: ['*']\n": "an NLB's ARN",
	} {
		exits(t, harness.MustRun(t, harness.Setup{Config: config, Env: access.Env}, "iam-policy"), 1, message)
	}
}
