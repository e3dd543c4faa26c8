//go:build cluster && linux

package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/e2e/cluster"
)

const (
	// dnsTTL is how long clients keep an address that has left the status.
	dnsTTL = 10 * time.Second
	// replaceOverlap also outlasts the connections that they open at the end of that.
	replaceOverlap = 3 * dnsTTL
)

func isReplaced(kind cluster.Kind) bool { return isClassic(kind) || isDigitalOcean(kind) }

// testReplace goes from classic to NLB, from REGIONAL to REGIONAL_NETWORK, or from REGIONAL_NETWORK to REGIONAL.
// The client takes the first address in the status, which is also where the condition says to move DNS by hand.
func testReplace(t *testing.T, f *fixture, kind cluster.Kind) {
	kinds := f.Cloud.Kinds()
	other := kinds[slices.IndexFunc(kinds, func(k cluster.Kind) bool { return k.Name != kind.Name })]
	service := f.Expose(t, kind, "replace", app, sourceRanges(cluster.ClientRange))
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	old := service.Host(t)

	withoutLoss(t, []*cluster.Service{service.FollowingStatus(dnsTTL)}, func() {
		began := time.Now()
		service.Edit(t, annotate(other.Annotations),
			annotate(map[string]string{"mooring.dev/replace": replaceOverlap.String()}))
		var message string
		f.Await(t, "the overlap", func() error {
			condition := replacing(t, service)
			if condition == nil || condition.Reason != "Overlapping" {
				return fmt.Errorf("the condition is %v", condition)
			}
			message = condition.Message
			return nil
		})
		t.Logf("the address changed after %s: %s", time.Since(began).Round(time.Second), message)
		require.NotEqual(t, old, service.Host(t))
		require.Contains(t, message, old)
		require.Equal(t, passesThrough(kind), strings.Contains(message, "move DNS by hand"))

		f.Await(t, "the end of the replacement", func() error {
			if replacing(t, service) != nil {
				return errors.New("the Service still has the condition")
			}
			return nil
		})
	})

	require.NotContains(t, fmt.Sprint(service.Get(t).Status.LoadBalancer), old)
	_, err := service.At(old).Request(t, f.Client, cluster.WebPort)
	require.Error(t, err, "the old load balancer still answers")
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	requireRefused(t, service, f.Outsider)
}

func replacing(t *testing.T, service *cluster.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Get(t).Status.Conditions, "LoadBalancerReplacing")
}
