package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPrepareAddsOnlyWhatIsMissing(t *testing.T) {
	sleep := func(seconds int64) *corev1.Lifecycle {
		return &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}}
	}
	run := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"drain"}}}
	type hooks = []*corev1.Lifecycle
	for name, test := range map[string]struct {
		override        string
		hooks, want     hooks
		grace, newGrace int64
		stillLacks      string
	}{
		"plain":                    {"", hooks{nil, nil}, hooks{sleep(40), sleep(40)}, 30, 70, ""},
		"no grace at all":          {"", hooks{nil}, hooks{sleep(40)}, 0, 41, ""},
		"its own hook":             {"", hooks{{PreStop: run}}, hooks{{PreStop: run}}, 300, 300, ""},
		"its own hook, no time":    {"", hooks{{PreStop: run}}, hooks{{PreStop: run}}, 30, 70, ""},
		"its own short sleep":      {"", hooks{sleep(5)}, hooks{sleep(5)}, 60, 60, "a preStop sleep of 40 s"},
		"a container added later":  {"", hooks{sleep(40), nil}, hooks{sleep(40), sleep(40)}, 70, 70, ""},
		"a postStart hook":         {"", hooks{{PostStart: run}}, hooks{{PostStart: run, PreStop: sleep(40).PreStop}}, 30, 70, ""},
		"the owner's delay":        {"1500ms", hooks{nil}, hooks{sleep(2)}, 30, 32, ""},
		"the owner wants none":     {"0s", hooks{nil}, hooks{nil}, 30, 30, ""},
		"the owner's is not valid": {"-5s", hooks{nil}, hooks{sleep(40)}, 30, 70, "mooring.dev/shutdown-delay"},
	} {
		needs := Needs{ShutdownDelay: 39500 * time.Millisecond}.With(Needs{Gate: true, ShutdownDelay: time.Second})
		pod := &corev1.Pod{Spec: corev1.PodSpec{TerminationGracePeriodSeconds: &test.grace}}
		if test.override != "" {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "mooring.dev/shutdown-delay", test.override)
		}
		for _, hook := range test.hooks {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Lifecycle: hook})
		}
		assert.Contains(t, needs.Lacks(pod)[0], "readiness gate", name)
		// The API server may call the webhook twice.
		for range 2 {
			needs.Prepare(pod)
			for i, container := range pod.Spec.Containers {
				assert.Equal(t, test.want[i], container.Lifecycle, name)
			}
			assert.Equal(t, test.newGrace, *pod.Spec.TerminationGracePeriodSeconds, name)
			assert.Len(t, pod.Spec.ReadinessGates, 1, name)
		}
		if lacks := needs.Lacks(pod); test.stillLacks == "" {
			assert.Empty(t, lacks, name)
		} else if assert.Len(t, lacks, 1, name) {
			assert.Contains(t, lacks[0], test.stillLacks, name)
		}
	}
}
