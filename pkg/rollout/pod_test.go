package rollout

import (
	"math"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type hook = *corev1.LifecycleHandler

func sleeps(seconds int64) hook {
	return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
}

func runs(command ...string) hook {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
}

func gets(path string) hook {
	return &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: path}}
}

// newContainer declares the ports.
func newContainer(name string, preStop hook, ports ...int32) corev1.Container {
	container := corev1.Container{Name: name}
	if preStop != nil {
		container.Lifecycle = &corev1.Lifecycle{PreStop: preStop}
	}
	for _, port := range ports {
		container.Ports = append(container.Ports, corev1.ContainerPort{ContainerPort: port})
	}
	return container
}

func native(container corev1.Container) corev1.Container {
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return container
}

func newPod(grace int64, containers ...corev1.Container) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{TerminationGracePeriodSeconds: &grace}}
	for _, container := range containers {
		if isSidecar(&container) {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, container)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, container)
		}
	}
	return pod
}

func annotated(pod *corev1.Pod, key, value string) *corev1.Pod {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	return pod
}

func hooksOf(pod *corev1.Pod) (hooks []hook) {
	for _, container := range append(pod.DeepCopy().Spec.Containers, pod.Spec.InitContainers...) {
		hooks = append(hooks, preStop(&container))
	}
	return hooks
}

// needs40 is for a Service that sends to port 80.
var needs40 = Needs{ShutdownDelay: 39500 * time.Millisecond, ports: []intstr.IntOrString{intstr.FromInt32(80)}}

func TestPrepare(t *testing.T) {
	const delayKey = "mooring.dev/shutdown-delay"
	app := func(preStop hook) corev1.Container { return newContainer("app", preStop, 80) }
	other := func(preStop hook) corev1.Container { return newContainer("other", preStop) }
	quit, long := runs("nginx", "-s", "quit"), sleeps(40)
	istio := native(newContainer(istioProxy, runs("pilot-agent", "request", "--debug-port=15020", "POST", "drain"), 15090))
	for name, test := range map[string]struct {
		pod   *corev1.Pod
		hooks []hook
		grace int64
		// problem is part of the one Warning that remains.
		problem string
	}{
		"plain":             {newPod(30, app(nil), other(nil)), []hook{long, long}, 70, ""},
		"no grace at all":   {newPod(0, app(nil)), []hook{long}, 41, ""},
		"endless grace":     {newPod(math.MaxInt64, app(nil)), []hook{long}, math.MaxInt64, ""},
		"written by hand":   {newPod(45, app(long)), []hook{long}, 45, ""},
		"a longer sleep":    {newPod(90, app(runs(sh("sleep 1m")...))), []hook{runs(sh("sleep 1m")...)}, 90, ""},
		"a short sleep":     {newPod(60, app(sleeps(5))), []hook{long}, 100, ""},
		"through a shell":   {newPod(30, app(runs(sh("sleep 5")...))), []hook{long}, 70, ""},
		"beside a sleeper":  {newPod(45, app(sleeps(5)), other(long)), []hook{long, long}, 85, ""},
		"the owner's delay": {annotated(newPod(30, app(nil)), delayKey, "1500ms"), []hook{sleeps(2)}, 32, ""},
		"no delay":          {annotated(newPod(30, app(quit)), delayKey, "0s"), []hook{quit}, 30, ""},

		"its own hook":          {newPod(300, app(quit)), []hook{quit}, 300, "cannot tell whether"},
		"its own hook, no time": {newPod(30, app(quit)), []hook{quit}, 70, "container app keeps it serving for 40 s"},
		"hidden by a sleeper":   {newPod(300, app(quit), other(long)), []hook{quit, long}, 300, "container app"},
		"a request":             {newPod(300, app(gets("/drain"))), []hook{gets("/drain")}, 300, "to `replace`"},
		"a short sleep, then work": {
			newPod(300, app(runs(sh("sleep 5; nginx -s quit")...))), []hook{runs(sh("sleep 5; nginx -s quit")...)}, 300,
			"only 5 s before it does other work. Make that sleep 40 s",
		},
		"a long sleep, then work": {
			newPod(300, app(runs(sh("sleep 40; nginx -s quit")...))), []hook{runs(sh("sleep 40; nginx -s quit")...)}, 300, "",
		},
		"a hook without a port": {newPod(30, app(nil), other(quit)), []hook{long, quit}, 70, ""},
		"an undeclared port": {
			newPod(30, newContainer("metrics", nil, 9090), other(quit)), []hook{long, quit}, 70, "container other",
		},

		"asks for a delay": {
			annotated(newPod(30, app(quit)), hookKey, " delay\r\n"), []hook{runs(delayed(quit.Exec.Command, 40)...)}, 70, "",
		},
		"a request cannot be delayed": {
			annotated(newPod(300, app(gets("/"))), hookKey, "delay"), []hook{gets("/")}, 300, "to `replace`",
		},
		"asks to replace": {
			annotated(newPod(30, app(gets("/")), other(quit)), hookKey, "replace"), []hook{long, quit}, 70, "",
		},
		"asks for trust": {annotated(newPod(300, app(quit)), hookKey, "trust"), []hook{quit}, 300, ""},
		"asks wrongly":   {annotated(newPod(30, app(nil)), hookKey, "yes"), []hook{long}, 70, "allowed: delay, replace"},

		"a native sidecar serves":    {newPod(30, other(nil), native(app(sleeps(5)))), []hook{long, long}, 70, ""},
		"and stops itself":           {newPod(30, other(nil), native(app(quit))), []hook{long, quit}, 70, "container app"},
		"a native sidecar, no port":  {newPod(30, app(nil), native(other(nil))), []hook{long, nil}, 70, ""},
		"Istio's native sidecar":     {newPod(30, app(nil), istio), []hook{long, preStop(&istio)}, 70, ""},
		"a sleep in Istio's sidecar": {newPod(30, newContainer(istioProxy, runs("sleep", "5"))), []hook{runs("sleep", "40")}, 70, ""},
	} {
		t.Run(name, func(t *testing.T) {
			needs := needs40.With(Needs{Gate: true, ShutdownDelay: time.Second})
			pod := test.pod
			assert.Contains(t, needs.Lacks(pod)[0], "readiness gate")
			needs.Prepare(pod)
			assert.Equal(t, test.hooks, hooksOf(pod))
			assert.Equal(t, test.grace, *pod.Spec.TerminationGracePeriodSeconds)
			assert.Empty(t, needs.Lacks(pod))
			if problems := needs.HookProblems(pod); test.problem == "" {
				assert.Empty(t, problems)
			} else if assert.Len(t, problems, 1) {
				assert.Contains(t, problems[0], test.problem)
			}

			again := pod.DeepCopy()
			needs.Prepare(again)
			assert.Equal(t, pod, again, "the API server may call the webhook twice")
		})
	}
}

func TestEachContainerThatServesAPortIsJudged(t *testing.T) {
	lacks := func(containers ...corev1.Container) []string { return needs40.Lacks(newPod(300, containers...)) }
	assert.Equal(t, []string{"a preStop sleep of 40 s in container app"},
		lacks(newContainer("app", sleeps(5), 80), newContainer("proxy", sleeps(40), 9090)))
	assert.Empty(t, lacks(newContainer("app", sleeps(40), 80), newContainer("logs", nil)))
	assert.Empty(t, lacks(newContainer("app", sleeps(40)), native(newContainer("proxy", nil, 80))), "it stops last")
	assert.Equal(t, []string{"a preStop sleep of 40 s in container proxy"},
		lacks(newContainer("app", sleeps(5)), native(newContainer("proxy", nil, 80))))
}

func TestABadDelayOnAPodIsReportedAndNotUsed(t *testing.T) {
	pod := annotated(newPod(30, newContainer("app", nil)), "mooring.dev/shutdown-delay", "-5s")
	needs40.Prepare(pod)
	assert.Equal(t, []hook{sleeps(40)}, hooksOf(pod))
	require.Len(t, needs40.Lacks(pod), 1)
	assert.Contains(t, needs40.Lacks(pod)[0], "mooring.dev/shutdown-delay")
}

func TestTheDelayIsAddedToTheGracePeriodOnce(t *testing.T) {
	pod := newPod(30, newContainer("app", nil, 80))
	needs40.Prepare(pod)
	pod.Spec.Containers = append(pod.Spec.Containers, newContainer("injected", nil))
	needs40.Prepare(pod)
	assert.Equal(t, []hook{sleeps(40), sleeps(40)}, hooksOf(pod))
	assert.EqualValues(t, 70, gracePeriod(pod))

	// As when a pod is restored from a backup.
	Needs{ShutdownDelay: 100 * time.Second}.Prepare(pod)
	assert.Equal(t, []hook{sleeps(100), sleeps(100)}, hooksOf(pod))
	assert.EqualValues(t, 130, gracePeriod(pod))
}

func TestAFailedProbeRestartsWithinThePodsOwnGracePeriod(t *testing.T) {
	probed := func(container corev1.Container) corev1.Container {
		container.LivenessProbe = &corev1.Probe{}
		container.StartupProbe = &corev1.Probe{}
		container.ReadinessProbe = &corev1.Probe{}
		return container
	}
	own := probed(newContainer("own", nil))
	own.LivenessProbe.TerminationGracePeriodSeconds = new(int64(5))
	pod := newPod(30, probed(newContainer("app", nil, 80)), own, probed(native(newContainer("logs", nil))))
	needs40.Prepare(pod)

	app := pod.Spec.Containers[0]
	assert.EqualValues(t, 30, *app.LivenessProbe.TerminationGracePeriodSeconds+kubeletMinimumGrace)
	assert.EqualValues(t, 30, *app.StartupProbe.TerminationGracePeriodSeconds+kubeletMinimumGrace)
	assert.Nil(t, app.ReadinessProbe.TerminationGracePeriodSeconds, "the API server would refuse it")
	assert.EqualValues(t, 5, *pod.Spec.Containers[1].LivenessProbe.TerminationGracePeriodSeconds)
	assert.EqualValues(t, 30, *pod.Spec.InitContainers[0].LivenessProbe.TerminationGracePeriodSeconds, "it has no hook")
}

func TestADelayedCommandGetsItsArgumentsUnchanged(t *testing.T) {
	command := delayed([]string{"printf", "%s|", "two words", "$HOME", `"; false`, ""}, 0)
	output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	require.NoError(t, err)
	assert.Equal(t, `two words|$HOME|"; false||`, string(output))
}
