package loadbalancer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/nodes"
)

func TestDrainedNodeIsDeregisteredOnlyWhereThatLosesNothing(t *testing.T) {
	all := []nodes.NodeInstance{
		{Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "cordoned"},
			Spec:       corev1.NodeSpec{Unschedulable: true},
		}},
		{Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "drained", Annotations: map[string]string{nodes.HoldKey: "{}"}},
			Spec:       corev1.NodeSpec{Unschedulable: true},
		}},
		{Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "tainted"},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: nodes.KarpenterTaint}}},
		}},
	}
	for name, c := range map[string]struct {
		pool cloud.PoolInfo
		want []string
	}{
		"an NLB":                       {cloud.PoolInfo{KeepsConnections: true}, []string{"drained", "tainted"}},
		"it would cut connections":     {cloud.PoolInfo{}, []string{"tainted"}},
		"clients may keep to its zone": {cloud.PoolInfo{KeepsConnections: true, PinnedZones: true}, []string{"tainted"}},
	} {
		leaving := findLeaving(ParsedService{Pool: c.pool}, all, []cloud.PoolInfo{c.pool})
		assert.Equal(t, c.want, sets.List(leaving.going), name)
	}
}
