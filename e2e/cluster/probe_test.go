//go:build cluster && linux

package cluster_test

import (
	"errors"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/e2e/cluster"
)

// awaitProbe repeats the command, because kube-proxy takes a moment to follow an edit.
func (f *fixture) awaitProbe(t *testing.T, service *cluster.Service, pattern string) {
	t.Helper()
	f.Await(t, "the probe to say "+pattern, func() error {
		output := service.Probe(t, f.Client)
		if regexp.MustCompile(pattern).MatchString(output) {
			return nil
		}
		time.Sleep(3 * time.Second)
		return errors.New(output)
	})
}

// Under Local, kube-proxy answers the health check, so only a connection shows these faults.
func testProbeWithoutProxyProtocol(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "probe", app, policy(local))
	f.requireUp(t, service)
	f.awaitProbe(t, service, `(?s)No step of the path is broken.*PROXY protocol off.*ok +connection .* answers HTTP 200`)

	service.Edit(t, namedTargetPort("proxy"))
	f.awaitProbe(t, service, `Broken: +connection: .*the pods expect one`)

	service.Edit(t, func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromInt32(deadPort) })
	f.awaitProbe(t, service, `Broken: +connection: .*\nFix: +see that the pods listen on targetPort 9999`)
}

func testProbeWithProxyProtocol(t *testing.T, f *fixture, kind cluster.Kind) {
	service := f.Expose(t, kind, "probe-proxy", app, policy(local), annotate(kind.ProxyProtocol), namedTargetPort("proxy"))
	f.requireUp(t, service)
	f.awaitProbe(t, service, `(?s)PROXY protocol v\d on.*ok +connection .* answers HTTP 200`)

	service.Edit(t, namedTargetPort("http"))
	f.awaitProbe(t, service, `Broken: +connection: .*seem not to expect one`)
}
