package model

import (
	"maps"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
)

// attachedKeys are the annotations that still have a meaning when someone else owns the load balancer.
var attachedKeys = []anyKey{KeyType, keyTargetType, keyNodeLabels, keyNodeRules, keyInternal, keyScheme}

// defaultGroupCheck is what AWS and Terraform give a target group at their slowest.
var defaultGroupCheck = HealthCheck{
	Protocol: CheckTCP, Port: TrafficPort, Interval: 30, Timeout: 10, Healthy: 5, Unhealthy: 3,
}

// AttachedPool describes an attached Service's pools without a read of the cloud.
func AttachedPool(config Config) cloud.PoolInfo {
	pool := Timing(NLB, config.Delays)
	pool.Holds = cloud.InstanceTargets
	pool.ReportsHealth = true
	pool.HealthCheck = defaultGroupCheck.Neutral()
	return pool
}

// AttachProblems refuses the settings of an attached Service that are about the load balancer or the group.
func AttachProblems(spec cloud.Spec) []cloud.Problem {
	problems := spec.AttachProblems()
	allowed := written(spec.Annotations, attachedKeys...)
	var refused []string
	for _, key := range slices.Sorted(maps.Keys(spec.Annotations)) {
		isSet := strings.TrimSpace(spec.Annotations[key]) != ""
		if isSet && Annotations.Declares(key) && !slices.Contains(allowed, key) {
			refused = append(refused, key)
		}
	}
	if len(refused) > 0 {
		problems = append(problems, cloud.NotEnforced("annotation "+cloud.Summarize(refused)))
	}
	reader := newReader(spec.Annotations)
	keyScheme.Get(reader)
	keyNodeRules.Get(reader)
	if err := reader.Err(); err != nil {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting, "%v", err))
	}
	return problems
}

// ExposureProblems refuses a load balancer that is not as public or as private as the annotations say.
func ExposureProblems(spec cloud.Spec, name string, internal bool) []cloud.Problem {
	reader := newReader(spec.Annotations)
	var problems []cloud.Problem
	contradict := func(key anyKey) {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting,
			"load balancer %s is %s, which annotation %s contradicts; name another target group, or remove it",
			name, Exposure(internal), key))
	}
	if value, given := keyInternal.Get(reader); given && (value != "false") != internal {
		contradict(keyInternal)
	}
	if scheme, given := keyScheme.Get(reader); given && (scheme == "internal") != internal {
		contradict(keyScheme)
	}
	return problems
}

// WantsNodeRules is false if the Service leaves the Nodes' security groups to someone else.
func WantsNodeRules(spec cloud.Spec) bool { return keyNodeRules.Or(newReader(spec.Annotations), true) }
