package rollout

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

// gatewayPod has a readiness probe, as each of these gateways does.
func gatewayPod(containers ...corev1.Container) *corev1.Pod {
	containers[0].ReadinessProbe = &corev1.Probe{}
	return newPod(300, containers...)
}

func ingressNginx(preStop hook, args ...string) *corev1.Pod {
	controller := newContainer("controller", preStop, 80)
	controller.Args = append([]string{"/nginx-ingress-controller", "--election-id=leader", "--v", "2"}, args...)
	return gatewayPod(controller)
}

func envoyGateway(flags ...string) *corev1.Pod {
	shutdown := runs(append([]string{"envoy-gateway", "envoy", "shutdown"}, flags...)...)
	return gatewayPod(newContainer("envoy", gets("/shutdown/ready"), 19001), newContainer("shutdown-manager", shutdown))
}

func contour(flags ...string) *corev1.Pod {
	shutdown := runs(append([]string{"/bin/contour", "envoy", "shutdown"}, flags...)...)
	return gatewayPod(newContainer("shutdown-manager", shutdown), newContainer("envoy", gets("/shutdown"), 80))
}

func kong(command ...string) *corev1.Pod {
	return gatewayPod(newContainer("proxy", runs(command...), 80))
}

func TestGatewaysAreToldTheValueToSet(t *testing.T) {
	waitShutdown := runs("/wait-shutdown")
	const (
		nginxFlag  = "--shutdown-grace-period=40"
		nginxSleep = `[sh, -c, "sleep 40; /wait-shutdown"]`
		envoyDrain = "{minDrainDuration: 40s, drainTimeout: 100s}"
		envoyReady = "{minDrainDuration: 40s, drainTimeout: 100s, healthCheckFailureDelay: 40s}"
		drainDelay = "--drain-delay=40s"
		kongWait   = "[kong, quit, --wait=40]"
	)
	for name, test := range map[string]struct {
		pod *corev1.Pod
		// fix is part of the Warning, and localFix of that with Local. Empty means that there is none.
		fix, localFix string
	}{
		"ingress-nginx":                 {ingressNginx(waitShutdown), nginxFlag, nginxSleep},
		"ingress-nginx, too short":      {ingressNginx(waitShutdown, "--shutdown-grace-period", "39"), nginxFlag, nginxSleep},
		"ingress-nginx, the flag":       {ingressNginx(waitShutdown, nginxFlag), "", nginxSleep},
		"ingress-nginx, the sleep":      {ingressNginx(runs(sh("sleep 40; /wait-shutdown")...)), "", ""},
		"ingress-nginx, a variable":     {ingressNginx(waitShutdown, "--shutdown-grace-period=$(T)"), "cannot tell", "cannot tell"},
		"Envoy Gateway":                 {envoyGateway(), envoyDrain, envoyReady},
		"Envoy Gateway, cut by timeout": {envoyGateway("--min-drain-duration=40s", "--drain-timeout=30s"), envoyDrain, envoyReady},
		"Envoy Gateway, the drain":      {envoyGateway("--drain-timeout=100s", "--min-drain-duration=40s"), "", envoyReady},
		"Envoy Gateway, all":            {envoyGateway("--health-check-failure-delay=40s", "--min-drain-duration=40s"), "", ""},
		"Contour":                       {contour(), drainDelay, drainDelay},
		"Contour, after failing":        {contour("--check-delay", "1m"), "", drainDelay},
		"Contour, before failing":       {contour(drainDelay), "", ""},
		"Kong":                          {kong("kong", "quit", "--wait=15"), kongWait, kongWait},
		"Kong, an older chart":          {kong(sh("/bin/sleep 15 && kong quit")...), kongWait, kongWait},
		"Kong, the wait":                {kong("kong", "quit", "--wait=40"), "", ""},
		"Kong, a sleep and a wait":      {kong(sh("sleep 15; kong quit -t 5 -w 25")...), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			for local, fix := range map[bool]string{false: test.fix, true: test.localFix} {
				needs := needs40.With(Needs{local: local})
				pod := test.pod.DeepCopy()
				needs.Prepare(pod)
				assert.Equal(t, test.pod, pod, "the pod did not ask for a change")
				assert.Empty(t, needs.Lacks(pod))
				if problems := needs.HookProblems(pod); fix == "" {
					assert.Empty(t, problems)
				} else if assert.Len(t, problems, 1) {
					assert.Contains(t, problems[0], fix)
				}

				for _, choice := range []string{"delay", "replace"} {
					pod := annotated(test.pod.DeepCopy(), hookKey, choice)
					needs.Prepare(pod)
					assert.Empty(t, append(needs.Lacks(pod), needs.HookProblems(pod)...), choice)
				}
			}
		})
	}
}

func TestIstioMergesItsTemplateBeforeItsProxyGetsASleep(t *testing.T) {
	pod := newPod(30, corev1.Container{Name: istioProxy, Image: "auto"})
	needs40.Prepare(pod)
	assert.Nil(t, pod.Spec.Containers[0].Lifecycle)

	pod.Spec.Containers[0].Image = "proxyv2"
	needs40.Prepare(pod)
	assert.Equal(t, []hook{sleeps(40)}, hooksOf(pod))
	assert.EqualValues(t, 70, gracePeriod(pod))
}
