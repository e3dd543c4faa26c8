package access

import (
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// Preview has the problems and the refusal that PlanGroups would for a new load balancer, whatever the account holds.
func Preview(b *plan.Builder, config Config) error {
	p := &Planner{Builder: b, config: config}
	want := b.Want
	if want.Kind == model.NLB && want.NoSecurityGroups {
		namesGroups := len(want.SecurityGroups)+len(want.ExtraSecurityGroups) > 0
		return p.checkWithoutGroups(namesGroups)
	}
	switch {
	case len(want.SecurityGroups) > 0:
		p.checkRangesBeside(want.SecurityGroups[0])
	case want.Kind == model.Classic && config.ClassicGroup != "":
		p.checkRangesBeside(config.ClassicGroup)
	}
	return nil
}
