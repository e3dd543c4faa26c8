package reconcile

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestWhichLoadBalancerIsWanted(t *testing.T) {
	for name, test := range map[string]struct {
		older, newer                fit
		switched, mayReplace, wants bool
	}{
		"the edit stands":                     {older: misfit, newer: fits, mayReplace: true, wants: true},
		"undone before the switch":            {older: fits, newer: misfit, mayReplace: true},
		"undone after the switch":             {older: fits, newer: misfit, switched: true},
		"undone by removing the type":         {older: fits, newer: fits, switched: true, mayReplace: true},
		"no annotation before the switch":     {older: misfit, newer: fits},
		"no annotation after the switch":      {older: misfit, newer: fits, switched: true, wants: true},
		"a second edit before the switch":     {older: misfit, newer: misfit, mayReplace: true},
		"a second edit after the switch":      {older: misfit, newer: misfit, switched: true, wants: true},
		"a typo neither undoes nor abandons":  {mayReplace: true, wants: true},
		"a typo after the switch keeps it so": {switched: true, wants: true},
	} {
		assert.Equal(t, test.wants, wantsNewer(test.older, test.newer, test.switched, test.mayReplace), name)
	}
}

func TestFitOf(t *testing.T) {
	problems := func(severity cloud.Severity, reasons ...cloud.Reason) *cloud.Plan {
		plan := &cloud.Plan{}
		for _, reason := range reasons {
			plan.Problems = append(plan.Problems, cloud.Problemf(severity, reason, "problem"))
		}
		return plan
	}
	assert.Equal(t, fits, fitOf(problems(cloud.Harmless, cloud.InvalidSetting), nil))
	assert.Equal(t, fits, fitOf(problems(cloud.Unsafe, cloud.IgnoredSetting), nil))
	assert.Equal(t, unknownFit, fitOf(problems(cloud.Unsafe, cloud.InvalidSetting), nil))
	assert.Equal(t, unknownFit, fitOf(problems(cloud.Blocking, cloud.Unsupported), nil))
	assert.Equal(t, unknownFit, fitOf(nil, errors.New("a read failed")))
	assert.Equal(t, misfit, fitOf(problems(cloud.Blocking, cloud.Unsupported, cloud.NeedsReplacement), nil))
	assert.Equal(t, misfit, fitOf(&cloud.Plan{Warnings: []cloud.Warning{{Reason: cloud.NeedsReplacement}}}, nil))
	assert.Equal(t, misfit, fitOf(nil, cloud.Refuse(cloud.NeedsReplacement, "refused")))
}

func TestUpgradeAcceptsAnotherProxyVersionAndNoLossOfHTTP(t *testing.T) {
	on80 := func(handling cloud.Handling) map[int32]cloud.Handling { return map[int32]cloud.Handling{80: handling} }
	one, two := on80(cloud.Handling{ProxyVersion: 1}), on80(cloud.Handling{ProxyVersion: 2})
	http, tcp := on80(cloud.Handling{HTTP: true}), on80(cloud.Handling{})
	assert.Error(t, handlingRefusal(one, two, false))
	assert.NoError(t, handlingRefusal(one, two, true))
	assert.Error(t, handlingRefusal(http, tcp, true))
	assert.Error(t, handlingRefusal(tcp, http, true))
	assert.NoError(t, handlingRefusal(http, http, false))
	assert.NoError(t, handlingRefusal(http, nil, false), "a port that goes is no difference")
}
