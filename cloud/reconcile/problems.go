package reconcile

import (
	"errors"
	"strings"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// Refuses reports whether the problem stops the Service's settings. Only a load balancer that
// already serves the Service puts up with an unsafe problem: to stop updating it would not
// make it any safer.
func Refuses(problem cloud.Problem, serving bool) bool {
	return problem.Severity == cloud.Blocking || problem.Severity == cloud.Unsafe && !serving
}

// grade sorts problems into Warnings and one refusal.
func grade(problems []cloud.Problem, serving bool) (warnings []cloud.Warning, refusal error) {
	var refusals []error
	for _, problem := range lo.Uniq(problems) {
		if Refuses(problem, serving) {
			refusals = append(refusals, &cloud.Refusal{Warning: problem.Warning})
		} else {
			warnings = append(warnings, problem.Warning)
		}
	}
	return warnings, JoinRefusals(refusals...)
}

// JoinRefusals makes one refusal of the faults that are not nil, with the reason of the first.
// It returns nil if there are none.
func JoinRefusals(faults ...error) error {
	faults = lo.Compact(faults)
	if len(faults) == 0 {
		return nil
	}
	var messages []string
	for _, fault := range faults {
		messages = append(messages, fault.Error())
	}
	return cloud.Refuse(reasonOf(faults[0]), "%s", strings.Join(lo.Uniq(messages), "; "))
}

// Blocking turns each fault that is not nil into a blocking problem.
func Blocking(faults ...error) []cloud.Problem {
	var problems []cloud.Problem
	for _, fault := range lo.Compact(faults) {
		problems = append(problems, cloud.Problemf(cloud.Blocking, reasonOf(fault), "%s", fault))
	}
	return problems
}

// reasonOf returns a refusal's reason. Any other fault is taken for a setting that cannot be read.
func reasonOf(fault error) cloud.Reason {
	if refusal, ok := errors.AsType[*cloud.Refusal](fault); ok {
		return refusal.Reason
	}
	return cloud.InvalidSetting
}
