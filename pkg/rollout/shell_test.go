package rollout

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func sh(text string) []string { return []string{"/bin/sh", "-c", text} }

func TestACommandThatOnlySleepsIsRecognised(t *testing.T) {
	const s = time.Second
	for _, test := range []struct {
		command []string
		sleep   time.Duration
	}{
		{[]string{"sleep", "5"}, 5 * s},
		{[]string{"/usr/bin/sleep", "1m", "30s"}, 90 * s},
		{[]string{"/bin/busybox", "sleep", "0.5"}, s / 2},
		{sh("sleep 5"), 5 * s},
		{sh(" /bin/sleep '5' ;\n"), 5 * s},
		{sh("# let the endpoints go\nset -e\nsleep 2 && exec sleep \"3s\""), 5 * s},
		{[]string{"bash", "-ec", "sleep 7"}, 7 * s},
		{[]string{"/usr/bin/env", "bash", "--noprofile", "-euo", "pipefail", "-c", "sleep 7"}, 7 * s},
		{[]string{"sleep", "2000000h", "2000000h"}, maxSleep},
	} {
		assert.Equal(t, script{sleep: test.sleep, onlySleeps: true}, readCommand(test.command), "%q", test.command)
	}
}

func TestOnlyTheSleepBeforeOtherWorkCounts(t *testing.T) {
	const s = time.Second
	quit := []string{"nginx", "-s", "quit"}
	for _, test := range []struct {
		command []string
		want    script
	}{
		{quit, script{next: quit}},
		{sh("sleep 5; nginx -s quit; sleep 300"), script{sleep: 5 * s, next: quit}},
		{sh("echo stopping && sleep 5"), script{sleep: 5 * s}},
		{delayed(quit, 40), script{sleep: 40 * s, next: quit}},
		{delayed(sh("sleep 5; nginx -s quit"), 40), script{sleep: 45 * s, next: quit}},
		{[]string{"sh", "sleep 300"}, script{next: []string{"sh", "sleep 300"}}},
		{[]string{"sleep", "-5"}, script{next: []string{"sleep", "-5"}}},
		{sh("sleep 300 &"), script{}},
		{sh("sleep $DELAY"), script{}},
		{sh(`sleep "$(cat /delay)"`), script{}},
		{sh("true || sleep 300"), script{}},
		{sh("echo stop > /run/control; sleep 300"), script{}},
		{sh("sleep 5; while pgrep app; do sleep 1; done"), script{sleep: 5 * s}},
		{sh("sleep 300; ("), script{}},
		{sh(strings.Repeat("(", 1<<20)), script{}},
		{nil, script{}},
	} {
		assert.Equal(t, test.want, readCommand(test.command), "%.60q", test.command)
	}
}
