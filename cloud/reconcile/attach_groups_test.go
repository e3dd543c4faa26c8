package reconcile

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

// fixedGroups finds the same groups for every query.
type fixedGroups struct {
	cloud.GroupFinder
	groups []cloud.TargetGroup
}

func (f fixedGroups) TargetGroups(context.Context, cloud.Spec, cloud.GroupQuery) ([]cloud.TargetGroup, error) {
	return f.groups, nil
}

type oneHealthyTarget struct{ cloud.TargetList }

func (oneHealthyTarget) List(context.Context) ([]cloud.RegisteredTarget, error) {
	return []cloud.RegisteredTarget{{Health: cloud.Healthy}}, nil
}

func TestFormerGroupsKeepTheirOrderHoweverTheCloudListsThem(t *testing.T) {
	for _, listed := range [][]string{{"a", "b"}, {"b", "a"}} {
		a := &attacher{
			Decision:   &Decision{},
			memory:     &attachMemory{},
			ownTargets: func() func(cloud.TargetRef) bool { return func(cloud.TargetRef) bool { return true } },
		}
		a.Spec.Joined = listed
		var finder fixedGroups
		for _, name := range listed {
			finder.groups = append(finder.groups, cloud.TargetGroup{
				Name:    name,
				Grant:   a.Spec.Grant(),
				Targets: func(cloud.PoolInfo) cloud.TargetList { return oneHealthyTarget{} },
			})
		}
		a.finder = finder
		_, err := a.readGroups(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "target group a, b", a.label(), "listed as %v", listed)
	}
}
