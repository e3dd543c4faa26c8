//go:build cluster && linux

package cluster_test

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/e2e/cluster"
)

// testAdoption moves a load balancer to a Service with other Nodes, node ports and pods, as a new cluster has.
func testAdoption(t *testing.T, f *fixture, kind cluster.Kind) {
	old := f.exposeOnBlue(t, kind, "released")
	withoutLoss(t, []*cluster.Service{old}, func() {
		f.adopt(t, old, f.release(t, old), cluster.Addresses(f.green...), pool("green"))
	})
}

func testAdoptionOfPods(t *testing.T, f *fixture, kind cluster.Kind) {
	old := f.Expose(t, kind, "pods-released", app, sourceRanges(cluster.ClientRange), targets("pods"), crossZones(kind))
	old.AwaitServing(t, f.PodAddresses(t, app)...)
	withoutLoss(t, []*cluster.Service{old}, func() {
		f.adopt(t, old, f.release(t, old), f.PodAddresses(t, nextApp), targets("pods"))
	})
}

// testAdoptionAfterDisown releases with DigitalOcean's annotation, and not with the command.
func testAdoptionAfterDisown(t *testing.T, f *fixture, kind cluster.Kind) {
	old := f.exposeOnBlue(t, kind, "disowned")
	id := old.Get(t).Annotations["kubernetes.digitalocean.com/load-balancer-id"]
	require.NotEmpty(t, id)
	withoutLoss(t, []*cluster.Service{old}, func() {
		old.Edit(t, annotate(map[string]string{"service.kubernetes.io/do-loadbalancer-disown": "true"}))
		f.adopt(t, old, id, cluster.Addresses(f.green...), pool("green"))
	})
}

// A classic listener stays only if the adopter has the same node port. In one cluster, only the same Service can.
func testAdoptionWithSameNodePort(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.exposeOnBlue(t, kind, "readopted")
	host := service.Host(t)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, adopts(f.release(t, service)), pool("green"))
		service.AwaitServing(t, cluster.Addresses(f.green...)...)
	})
	require.Equal(t, host, service.Host(t))
}

// The adopter has another node port, and AWS cannot change that of a classic listener.
func testGapOnClassicAdoption(t *testing.T, f *fixture, kind cluster.Kind) {
	old := f.exposeOnBlue(t, kind, "gap-released")
	// Slow requests that were sent up to 2 s before are cut too.
	withGap(t, old, 2*time.Second, func() {
		f.adopt(t, old, f.release(t, old), cluster.Addresses(f.green...), pool("green"))
	})
}

// exposeOnBlue returns a Service that serves through the blue Nodes, and is closed to Outsider.
func (f *fixture) exposeOnBlue(t *testing.T, kind cluster.Kind, name string) *cluster.Service {
	service := f.Expose(t, kind, name, app, sourceRanges(cluster.ClientRange), pool("blue"), crossZones(kind))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	return service
}

// release runs `mooring release` on a Service that lives on, and returns the ID that the command says to adopt.
func (f *fixture) release(t *testing.T, service *cluster.Service) string {
	address := service.Get(t).Status.LoadBalancer
	output := f.Command(t, "release", cluster.Namespace+"/"+service.Name)
	match := regexp.MustCompile(`mooring\.dev/adopt: "(.+)"`).FindStringSubmatch(output)
	require.NotNil(t, match, "the command does not say how to adopt:\n%s", output)

	// The controller would notice at its next drift check. It must then leave all that the old targets need.
	service.Edit(t, annotate(map[string]string{"example.com/edited": "true"}))
	service.AwaitWarning(t, "was released")
	service.AwaitReplies(t, f.Client, cluster.WebPort, nil)
	require.Equal(t, address, service.Get(t).Status.LoadBalancer)
	return match[1]
}

// adopt gives old's load balancer to a new Service of nextApp. It deletes old once only the new targets are left.
func (f *fixture) adopt(t *testing.T, old *cluster.Service, id string, healthy []netip.Addr, choice cluster.Change) {
	host := old.Host(t)
	name := strings.TrimPrefix(old.Name, old.Kind.Name+"-") + "-adopter"
	adopter := f.Expose(t, old.Kind, name, nextApp, sourceRanges(cluster.ClientRange), choice, adopts(id),
		crossZones(old.Kind))
	require.Equal(t, host, adopter.Host(t))
	adopter.AwaitServing(t, healthy...)

	f.Kubectl(t, "delete", "service", old.Name)
	adopter.AwaitReplies(t, f.Client, cluster.WebPort, answeredBy(nextApp))
	requireRefused(t, adopter, f.Outsider)
}

// crossZones lets each zone of an NLB reach all targets. Without it, a switch to targets that share no zone with the
// old ones is a forced gap.
func crossZones(kind cluster.Kind) cluster.Change {
	return func(s *corev1.Service) {
		if isNLB(kind) {
			s.Annotations[cluster.AWSAnnotation+"cross-zone-load-balancing-enabled"] = "true"
		}
	}
}

func adopts(id string) cluster.Change { return annotate(map[string]string{"mooring.dev/adopt": id}) }
