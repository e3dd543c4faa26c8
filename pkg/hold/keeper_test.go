package hold_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/nodes"
)

type (
	nodeEdit func(*corev1.Node)
	podEdit  func(*corev1.Pod)
)

func cordoned(node *corev1.Node) { node.Spec.Unschedulable = true }
func deleted(node *corev1.Node)  { node.DeletionTimestamp = new(metav1.Now()) }
func spot(node *corev1.Node) {
	node.Labels = map[string]string{"eks.amazonaws.com/capacityType": "SPOT"}
}

func tainted(key string) nodeEdit {
	return func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{{Key: key}} }
}

// heldFor does what the leader would.
func heldFor(length time.Duration) nodeEdit {
	return func(node *corev1.Node) {
		record, _ := hold.Current(node, time.Now())
		record.Until = record.Since.Add(length)
		node.Annotations[nodes.HoldKey] = record.Annotation()
	}
}

func pod(name string, edits ...podEdit) *corev1.Pod {
	made := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: "node", RestartPolicy: corev1.RestartPolicyAlways},
	}
	for _, edit := range edits {
		edit(made)
	}
	return made
}

func daemon(pod *corev1.Pod)   { pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} }
func critical(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" }
func job(pod *corev1.Pod)      { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
func tolerant(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func sleeps(seconds int64) podEdit {
	return func(pod *corev1.Pod) {
		hook := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
		pod.Spec.Containers = []corev1.Container{{Lifecycle: &corev1.Lifecycle{PreStop: hook}}}
	}
}

func stopsIn(seconds int64) podEdit {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}

// keeperOf takes the pods whose names begin with "web" to be behind a load balancer.
func keeperOf(t *testing.T, edits []nodeEdit, pods ...*corev1.Pod) hold.Keeper {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "node", Annotations: map[string]string{nodes.DelayDeletionKey: "set"},
	}}
	for _, edit := range edits {
		edit(node)
	}
	client := fake.NewSimpleClientset(node)
	for _, one := range pods {
		require.NoError(t, client.Tracker().Add(one))
	}
	return hold.Keeper{Client: client, ReliesOnHold: func(_ context.Context, pod *corev1.Pod) (bool, error) {
		return strings.HasPrefix(pod.Name, "web"), nil
	}}
}

func isHeld(t *testing.T, keeper hold.Keeper, name string) bool {
	why, err := keeper.HoldEviction(t.Context(), hold.Eviction{Pod: types.NamespacedName{Namespace: "shop", Name: name}})
	require.NoError(t, err)
	return why != ""
}

func TestOnePodHoldsANode(t *testing.T) {
	long := heldFor(190 * time.Second)
	karpenter := tainted(nodes.KarpenterTaint)
	web := []*corev1.Pod{pod("db"), pod("web-1", sleeps(10)), pod("web-2", sleeps(10))}
	for name, c := range map[string]struct {
		node []nodeEdit
		pods []*corev1.Pod
		// held has the seconds for which each pod's eviction is refused.
		held map[string]int
	}{
		"a drain":              {[]nodeEdit{cordoned, long}, web, map[string]int{"web-1": 180}},
		"no leader extends it": {[]nodeEdit{cordoned}, web, map[string]int{"web-1": 60}},
		"a long sleep, before the leader has extended it": {
			[]nodeEdit{cordoned}, []*corev1.Pod{pod("web-1", sleeps(90))}, map[string]int{"web-1": 60},
		},
		"no drain":                  {nil, web, nil},
		"the Cluster Autoscaler":    {[]nodeEdit{cordoned, tainted(nodes.AutoscalerTaint), long}, web, nil},
		"a Spot notice":             {[]nodeEdit{cordoned, tainted(nodes.SpotNoticeTaint), long}, web, nil},
		"what may be a Spot notice": {[]nodeEdit{cordoned, spot, long}, web, map[string]int{"web-1": 75}},
		"no load balancer": {
			[]nodeEdit{cordoned, func(node *corev1.Node) { node.Annotations = nil }}, web, nil,
		},
		"a record without an end": {
			[]nodeEdit{cordoned, heldFor(48 * time.Hour)}, web, map[string]int{"web-1": 60},
		},
		"a pod that sleeps long enough": {[]nodeEdit{cordoned, long}, []*corev1.Pod{pod("web", sleeps(205))}, nil},
		"Karpenter's last turn": {
			[]nodeEdit{karpenter, long, deleted},
			[]*corev1.Pod{pod("dns", critical), pod("logs", daemon), pod("proxy", daemon, critical, tolerant), pod("web")},
			map[string]int{"dns": 190},
		},
		"Karpenter, with no pod behind a load balancer": {
			[]nodeEdit{karpenter, long, deleted}, []*corev1.Pod{pod("db"), pod("report", job)}, map[string]int{"db": 190},
		},
		"Karpenter consolidates a Spot Node": {
			[]nodeEdit{spot, karpenter, long, deleted}, web, map[string]int{"web-2": 180},
		},
		"Karpenter meets a Spot notice": {
			[]nodeEdit{spot, deleted, karpenter, long}, web, map[string]int{"web-2": 75},
		},
		"a Spot notice, and a pod that is slow to stop": {
			[]nodeEdit{spot, deleted, karpenter, long}, []*corev1.Pod{pod("db", stopsIn(90))}, map[string]int{"db": 15},
		},
		"a Spot notice, and a pod that needs all of it": {
			[]nodeEdit{spot, deleted, karpenter, long}, []*corev1.Pod{pod("db", stopsIn(1<<62))}, nil,
		},
		"a Spot notice, and a short hold": {
			[]nodeEdit{spot, deleted, karpenter}, []*corev1.Pod{pod("db", stopsIn(90))}, map[string]int{"db": 15},
		},
		"a Spot notice, and a DaemonSet": {
			[]nodeEdit{spot, deleted, karpenter, long}, []*corev1.Pod{pod("logs", daemon)}, map[string]int{"logs": 75},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				keeper := keeperOf(t, c.node, c.pods...)
				held := map[string]int{}
				for range 50 {
					for _, one := range c.pods {
						if isHeld(t, keeper, one.Name) {
							held[one.Name] += 5
						}
					}
					time.Sleep(5 * time.Second)
				}
				if c.held == nil {
					assert.Empty(t, held)
				} else {
					assert.Equal(t, c.held, held)
				}
			})
		})
	}
}

func TestAnotherPodTakesOverFromOneThatWasDeleted(t *testing.T) {
	keeper := keeperOf(t, []nodeEdit{cordoned}, pod("web-1"), pod("web-2"))
	require.True(t, isHeld(t, keeper, "web-1"))
	require.False(t, isHeld(t, keeper, "web-2"))
	require.NoError(t, keeper.Client.CoreV1().Pods("shop").Delete(t.Context(), "web-1", metav1.DeleteOptions{}))
	assert.True(t, isHeld(t, keeper, "web-2"))
}

func TestShortGracePeriodDoesNotShortenTheHold(t *testing.T) {
	keeper := keeperOf(t, []nodeEdit{cordoned}, pod("web", sleeps(205)))
	why, err := keeper.HoldEviction(t.Context(), hold.Eviction{
		Pod: types.NamespacedName{Namespace: "shop", Name: "web"}, GracePeriod: new(time.Second),
	})
	require.NoError(t, err)
	assert.Contains(t, why, "keeps this pod in service")
}

func TestOnSpotTheEvictionsGracePeriodCounts(t *testing.T) {
	keeper := keeperOf(t, []nodeEdit{cordoned, spot}, pod("web"))
	require.True(t, isHeld(t, keeper, "web"))
	why, err := keeper.HoldEviction(t.Context(), hold.Eviction{
		Pod: types.NamespacedName{Namespace: "shop", Name: "web"}, GracePeriod: new(2 * time.Minute),
	})
	require.NoError(t, err)
	assert.Empty(t, why)
}

func TestOnlyKarpentersEmptyNodeHasItsDeletionHeld(t *testing.T) {
	karpenter := tainted(nodes.KarpenterTaint)
	proxy := pod("proxy", daemon, tolerant)
	for name, c := range map[string]struct {
		node []nodeEdit
		pod  *corev1.Pod
		held bool
	}{
		"empty":                   {[]nodeEdit{karpenter}, proxy, true},
		"a pod can hold it":       {[]nodeEdit{karpenter}, pod("db"), false},
		"the hold is over":        {[]nodeEdit{karpenter, heldFor(0)}, proxy, false},
		"it is being deleted":     {[]nodeEdit{karpenter, deleted}, proxy, false},
		"someone else deletes it": {[]nodeEdit{cordoned}, proxy, false},
	} {
		t.Run(name, func(t *testing.T) {
			why, err := keeperOf(t, c.node, c.pod).HoldDeletion(t.Context(), "node")
			require.NoError(t, err)
			assert.Equal(t, c.held, why != "", why)
		})
	}
}
