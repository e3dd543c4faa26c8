//go:build cluster && linux

package cluster_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
)

// nlbKind is for the groups that run only on AWS.
func nlbKind(c *cluster.Cluster) cluster.Kind {
	kinds := c.Cloud.Kinds()
	return kinds[slices.IndexFunc(kinds, isNLB)]
}

// testLastPodOfZone scales down Local Services, so that zone a loses its only pod.
func testLastPodOfZone(t *testing.T, c *cluster.Cluster) {
	c.AwaitInitialised(t, c.AddNodes(t, labels.Set{"pool": "spare", cluster.Zone: "a"})[0])
	a := &apps{Cluster: c}
	for name, annotations := range map[string]map[string]string{
		// A zone without a healthy target sends to all of its targets, and so to a Node that never had a pod.
		"beside-empty-node": {"mooring.dev/target-nodes": "pool in (blue,spare)"},
		// Clients keep the zone's address after DNS has dropped it.
		"within-zones": {
			"mooring.dev/target-nodes":                                  "pool=blue",
			cluster.AWSAnnotation + "cross-zone-load-balancing-enabled": "false",
		},
	} {
		service := c.Expose(t, nlbKind(c), name, "nlb-"+name, policy(local), annotate(annotations))
		service.Host(t)
		c.Deploy(t, blueWorkload(c, service.Name))
		a.services = append(a.services, service)
	}
	for _, service := range a.services {
		awaitServingFrom(t, c, service, service.Name)
	}
	a.test(t, "scale-down", func(t *testing.T) { a.scaleDown(t, blueNodes(c)[0]) })
}

// testAddedPort has pods in two of three zones. Until the new port's targets are healthy, DNS must not list the third.
func testAddedPort(t *testing.T, f *fixture, kind cluster.Kind) {
	const added = 81
	service := f.Expose(t, kind, "added-port", app, targets("pods"))
	service.AwaitServing(t, f.PodAddresses(t, app)...)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, func(s *corev1.Service) { s.Spec.Ports = append(s.Spec.Ports, cluster.Port(added)) })
		service.AwaitReplies(t, f.Client, added, nil)
	})
}

// awaitServingFrom waits until all pods of a blueWorkload are Ready, and the Service serves from them.
func awaitServingFrom(t *testing.T, c *cluster.Cluster, service *cluster.Service, app string) {
	t.Helper()
	want := len(blueNodes(c))
	c.Await(t, "the pods of "+app, func() error {
		if ready := lo.CountBy(c.Pods(t, app), isServing); ready != want {
			return fmt.Errorf("%d of %d are Ready", ready, want)
		}
		return nil
	})
	healthy := c.PodAddresses(t, app)
	switch object := service.Get(t); {
	case object.Annotations["mooring.dev/targets"] == "pods":
	case object.Spec.ExternalTrafficPolicy == local:
		healthy = lo.Uniq(lo.Map(healthy, func(pod netip.Addr, _ int) netip.Addr { return c.NodeOf(pod).Address }))
	default:
		healthy = cluster.Addresses(blueNodes(c)...)
	}
	service.AwaitServing(t, healthy...)
}

func isServing(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// awaitReplaced waits until the old pods are gone, and as many new ones are Ready. It logs when the latter was so,
// which is when `kubectl rollout status` ends.
func awaitReplaced(t *testing.T, c *cluster.Cluster, app string, old []corev1.Pod) {
	t.Helper()
	start := time.Now()
	isOld := func(pod corev1.Pod) bool {
		return slices.ContainsFunc(old, func(other corev1.Pod) bool { return other.UID == pod.UID })
	}
	// Each pod may take minutes, so each has a wait of its own.
	for want := 1; want <= len(old); want++ {
		c.Await(t, "the new pods of "+app, func() error {
			ready := lo.CountBy(c.Pods(t, app), func(pod corev1.Pod) bool { return !isOld(pod) && isServing(pod) })
			if ready < want {
				return fmt.Errorf("%d of %d are Ready", ready, len(old))
			}
			return nil
		})
	}
	t.Logf("the new pods were Ready after %.0f s", time.Since(start).Seconds())
	c.Await(t, "the old pods of "+app+" to go", func() error {
		if left := lo.CountBy(c.Pods(t, app), isOld); left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
}
