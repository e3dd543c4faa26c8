package cloudtest

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// rule is one part of the contract, and how to check it.
type rule struct {
	name  string
	check func(r *rig)
}

// Run checks a backend against the contract of package cloud. Each rule gets a new
// TestCloud and a virtual clock, so lag, retries and rate limits take no real time.
func Run(t *testing.T, newTestCloud Factory) {
	for _, rule := range slices.Concat(
		accountRules, instanceRules, balancerRules, targetRules, poolRules, podRules, ownershipRules,
		adoptionRules, trafficRules, statusRules, costRules, faultRules, listingRules, leaderRules, routeRules,
		replaceRules, attachRules,
	) {
		t.Run(rule.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				// Reads that outlive their callers must end before the bubble does.
				defer time.Sleep(patience)
				rule.check(newRig(t, newTestCloud, newTestCloud(t), "prod"))
			})
		})
	}
}
