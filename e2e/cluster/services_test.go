//go:build cluster && linux

package cluster_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/load"
)

// serviceTests run side by side, each on a Service of its own, for every kind of load balancer.
// Only those whose name starts with "gap" may lose requests; docs/reference/forced-gaps.md explains each.
var serviceTests = map[string]struct {
	run     func(*testing.T, *fixture, cluster.Kind)
	applies func(cluster.Kind) bool
}{
	"source-ranges":     {run: testSourceRanges},
	"proxy-protocol":    {run: testProxyProtocol, applies: hasProxyProtocol},
	"other-port":        {run: testEditOfAnotherPort},
	"added-port":        {run: testAddedPort, applies: targetsPods},
	"policy-to-local":   {run: testPolicyToLocal},
	"policy-to-cluster": {run: testPolicyToCluster},
	"pool-switch":       {run: testPoolSwitch},
	"nodes-to-pods":     {run: testNodesToPods, applies: targetsPods},
	"pods-to-nodes":     {run: testPodsToNodes, applies: targetsPods},
	"replace":           {run: testReplace, applies: isReplaced},

	"selector-switch":           {run: testSelectorSwitch, applies: targetsPods},
	"target-port":               {run: testTargetPortOfNodes},
	"target-port-of-pods":       {run: testTargetPortOfPods, applies: targetsPods},
	"named-target-port-of-pods": {run: testNamedTargetPortOfPods, applies: targetsPods},
	"adoption":                  {run: testAdoption, applies: keepsListeners},
	"adoption-of-pods":          {run: testAdoptionOfPods, applies: targetsPods},
	"adoption-after-disown":     {run: testAdoptionAfterDisown, applies: isDigitalOcean},
	"adoption-same-node-port":   {run: testAdoptionWithSameNodePort, applies: isClassic},

	"health-of-pods":    {run: testHealthOfPods, applies: isOneOfEachCloud},
	"health-of-targets": {run: testHealthOfTargets, applies: reportsHealth},
	"probe":             {run: testProbeWithoutProxyProtocol, applies: isOneOfEachCloud},
	"probe-proxy":       {run: testProbeWithProxyProtocol, applies: isOneOfEachCloud},
	"network-acl":       {run: testNetworkACL, applies: isNLB},
	"health-at-gate":    {run: testReasonAtTheGate, applies: targetsPods},

	"udp":                      {run: testUDP, applies: carriesUDP},
	"tcp-and-udp":              {run: testTCPAndUDP, applies: carriesUDP},
	"client-address":           {run: testClientAddress, applies: preservesClient},
	"client-address-of-pods":   {run: testClientAddressOfPods, applies: targetsPods},
	"no-node-ports":            {run: testNoNodePorts, applies: passesThrough},
	"affinity":                 {run: testAffinity, applies: isSticky},
	"affinity-of-pods":         {run: testAffinityOfPods, applies: isSticky},
	"affinity-warning":         {run: testAffinityWarning, applies: isNotSticky},
	"hairpin":                  {run: testHairpin},
	"hairpin-proxy-protocol":   {run: testHairpinWithProxyProtocol, applies: hasProxyProtocol},
	"hairpin-internal":         {run: testInternalHairpin, applies: isNLB},
	"hairpin-internal-of-pods": {run: testInternalHairpinOfPods, applies: isNLB},

	"gap-policy-to-local-on-a-node-without-pods": {run: testGapOnNodeWithoutPods},
	"gap-listener-replaced":                      {run: testGapOnReplacedListener, applies: isClassic},
	"gap-adoption":                               {run: testGapOnClassicAdoption, applies: isClassic},
	"gap-hairpin-internal-local":                 {run: testGapOnInternalLocalHairpin, applies: isNLB},
}

func isClassic(kind cluster.Kind) bool        { return kind.Name == "classic" }
func hasProxyProtocol(kind cluster.Kind) bool { return kind.ProxyProtocol != nil }
func targetsPods(kind cluster.Kind) bool      { return kind.TargetsPods }
func isNLB(kind cluster.Kind) bool            { return kind.Name == "nlb" }
func passesThrough(kind cluster.Kind) bool    { return kind.Name == "regional-network" }
func isDigitalOcean(kind cluster.Kind) bool   { return strings.HasPrefix(kind.Name, "regional") }
func keepsListeners(kind cluster.Kind) bool   { return !isClassic(kind) }
func carriesUDP(kind cluster.Kind) bool       { return kind.CarriesUDP }
func preservesClient(kind cluster.Kind) bool  { return kind.PreservesClient }
func isSticky(kind cluster.Kind) bool         { return kind.Sticky }
func isNotSticky(kind cluster.Kind) bool      { return !kind.Sticky }

func testSourceRanges(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "ranges", app, sourceRanges(cluster.ClientRange))
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	service.AwaitReplies(t, f.Client, cluster.WebPort, f.enteredAt(f.nodes()...))
	requireRefused(t, service, f.Outsider)

	// The same client gets in once it is listed, so it was the ranges that kept it out.
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, sourceRanges(cluster.ClientRange, f.Outsider.Address.String()+"/32"))
		service.AwaitReplies(t, f.Outsider, cluster.WebPort, nil)
	})
}

// requireRefused tries often enough to meet every Node.
func requireRefused(t *testing.T, service *cluster.Service, client *cluster.Client) {
	t.Helper()
	for range 5 {
		_, err := service.Request(t, client, cluster.WebPort)
		require.Error(t, err, "%s answered %s, which is outside its source ranges", service.Name, client.Address)
	}
}

func testProxyProtocol(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "proxy", app, policy(local), annotate(kind.ProxyProtocol), namedTargetPort("proxy"))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	service.AwaitReplies(t, f.Client, cluster.WebPort, func(replies []load.Reply) error {
		require.Equal(t, f.Client.Address, replies[0].Client)
		return nil
	})
}

// The edited port is the first one, because a classic load balancer checks the first port for all of them.
func testEditOfAnotherPort(t *testing.T, f *fixture, kind cluster.Kind) {
	const before, after = 81, 82
	service := f.Expose(t, kind, "port", app, func(s *corev1.Service) {
		s.Spec.Ports = []corev1.ServicePort{cluster.Port(before), cluster.Port(cluster.WebPort)}
		if isClassic(kind) {
			// Mooring must move the check before the old port fails it. It is no faster in scaled time, so this
			// gives it what it has on AWS: checks that are 5 s apart.
			interval := 5 * time.Second / f.Scaled(time.Second)
			s.Annotations[cluster.AWSAnnotation+"healthcheck-interval"] = fmt.Sprint(int64(interval))
		}
	})
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	service.AwaitReplies(t, f.Client, before, nil)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, func(s *corev1.Service) { s.Spec.Ports[0] = cluster.Port(after) })
		service.AwaitReplies(t, f.Client, after, nil)
		f.Await(t, "the old port to close", func() error {
			if _, err := service.Request(t, f.Client, before); err == nil {
				return errors.New("it answers")
			}
			return nil
		})
	})
}

func testPolicyToLocal(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "to-local", app, pool("blue"))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, policy(local))
		service.AwaitReplies(t, f.Client, cluster.WebPort, f.keptLocal(kind))
	})
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
}

func testPolicyToCluster(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "to-cluster", app, policy(local))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	service.AwaitReplies(t, f.Client, cluster.WebPort, f.keptLocal(kind))
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, policy(clusterWide))
		service.AwaitReplies(t, f.Client, cluster.WebPort, f.enteredAt(f.nodes()...))
	})
}

func testPoolSwitch(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "pool", app, pool("blue"))
	service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, pool("green"))
		service.AwaitReplies(t, f.Client, cluster.WebPort, f.enteredAt(f.green...))
	})
}

func testNodesToPods(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "to-pods", app, sourceRanges(cluster.ClientRange))
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	switchTargets(t, f, service, "pods", f.PodAddresses(t, app))
}

func testPodsToNodes(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "to-nodes", app, sourceRanges(cluster.ClientRange), targets("pods"))
	service.AwaitServing(t, f.PodAddresses(t, app)...)
	switchTargets(t, f, service, "nodes", cluster.Addresses(f.nodes()...))
}

func switchTargets(t *testing.T, f *fixture, service *cluster.Service, to string, healthy []netip.Addr) {
	host := service.Host(t)
	requireRefused(t, service, f.Outsider)
	withoutLoss(t, []*cluster.Service{service}, func() {
		service.Edit(t, targets(to))
		service.AwaitServing(t, healthy...)
	})
	requireRefused(t, service, f.Outsider)
	require.Equal(t, host, service.Host(t))
}

// kube-proxy drops traffic on a Node without pods at once. The load balancer needs its health checks to notice.
func testGapOnNodeWithoutPods(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "gap-local", app)
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	result := withGap(t, service, kind.Detection, func() {
		service.Edit(t, policy(local))
		service.AwaitServing(t, cluster.Addresses(f.blue...)...)
	})
	require.Less(t, result.LongestGap(), 2*time.Second, "the Nodes that have pods must go on serving")
}

// AWS cannot change a classic listener's protocol, and a port can have only one listener.
func testGapOnReplacedListener(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "gap-listener", app)
	service.AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	// Slow requests that were sent up to 2 s before are cut too.
	withGap(t, service, 2*time.Second, func() {
		service.Edit(t, annotate(map[string]string{cluster.AWSAnnotation + "backend-protocol": "http"}))
		f.Await(t, "an HTTP listener", func() error {
			for _, balancer := range f.Cloud.(*cluster.AWS).Sim.State().ClassicBalancers {
				if balancer.Tags["kubernetes.io/service-name"] == cluster.Namespace+"/"+service.Name &&
					len(balancer.Listeners) == 1 && balancer.Listeners[0].Protocol == "HTTP" {
					return nil
				}
			}
			return fmt.Errorf("the load balancer of %s has none", service.Name)
		})
	})
}

// withGap lets requests fail during change, but only within a span of the forced length.
func withGap(t *testing.T, service *cluster.Service, forced time.Duration, change func()) load.Result {
	t.Helper()
	// This is for Mooring's own work on a busy machine. It is less than the load runs on after the change.
	const allowance = 8 * time.Second
	result := underLoad(t, []*cluster.Service{service}, change)[0]
	t.Logf("%s: %s", service.Name, result)
	require.LessOrEqual(t, result.Failed().Span(), forced+allowance)
	require.Empty(t, result[len(result)-20:].Failed(), "requests still fail")
	return result
}
