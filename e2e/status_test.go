package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/pkg/status"
)

func TestStatus(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewFake(t), "blue")
	run := func(code int, args ...string) string {
		return exits(t, s.Run(harness.Setup{}, append([]string{"status"}, args...)...), code).Stdout
	}
	assert.Contains(t, run(1), "Mooring has not run in this cluster")

	// The API server records the program's name, which MOORING_BINARY may have changed.
	binary, err := harness.Binary()
	require.NoError(t, err)
	leader := s.setup.WithArgs("--leader-elect=true")
	leader.Binary = filepath.Join(t.TempDir(), "mooring")
	require.NoError(t, os.Symlink(binary, leader.Binary))
	controller := s.Start(leader)
	node := s.join("node")
	s.giveEndpoint("web")
	s.CreateService(s.lb("web"))
	s.CreateService(s.lb("theirs", "fake.mooring.dev/elsewhere", "true"))
	address := s.serves("web", node).Addresses[0]
	s.applied("web")
	s.Register(harness.Node{Name: "lost", IP: "10.0.0.99"})
	s.AwaitEvent(harness.OnNode("lost"), "Warning InstanceNotFound")
	assertLines(t, run(0), `Leader: \S+, renewed`, `Nodes: +2, of which 1 waiting`, `lost +\S+ +InstanceNotFound`,
		`default/web +`+address+` +serving`, `default/theirs +- +unmanaged`, `Nothing is broken`)
	assertLines(t, exits(t, s.Run(s.setup, "describe", "service", "theirs"), 0).Stdout,
		`Left to: +another controller, because it has the annotation fake.mooring.dev/elsewhere`)

	s.CreateService(s.lb("wrong", "fake.mooring.dev/idle-timeout", "0"))
	s.told("wrong", "LoadBalancerReady", "idle-timeout")
	s.Stop(controller)
	var report status.Report
	require.NoError(t, json.Unmarshal([]byte(run(1, "-o", "json")), &report))
	assert.True(t, report.Leader.Broken)
	assert.Equal(t, "wrong refused InvalidSetting",
		fmt.Sprint(report.Services[0].Name, " ", report.Services[0].State, " ", report.Services[0].Reason))
	assert.Equal(t, 2, report.Broken)
}

func TestCommandsReadTheInstalledConfig(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewAWS(t), "blue")
	controller := s.Start(s.setup)
	node := s.join("node")
	s.CreateService(s.lb("web"))
	s.serves("web", node)
	s.Stop(controller)

	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a request went to an endpoint from the cluster's config")
	}))
	defer other.Close()
	installed := fmt.Sprintf("%s\n  roleARN: arn:aws:iam::222222222222:role/other\n"+
		"  endpoints: {ec2: {url: %[2]q}, sts: {url: %[2]q}}\n",
		strings.TrimSpace(s.setup.Config), other.URL)
	s.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: mooring-config, namespace: kube-system}, "+
		"data: {config.yaml: %q}}", installed))

	const note = "using the config in ConfigMap kube-system/mooring-config, without aws."
	noFile := harness.Setup{Env: s.setup.Env}
	for command, want := range map[string]string{
		"plan": "No changes", "check": "0 faults", "describe service web": "Exposure:", "cleanup --orphans": "blue",
	} {
		exits(t, s.Run(noFile, strings.Fields(command)...), 0, note, "aws.endpoints", "aws.roleARN", want)
	}

	assert.NotContains(t, exits(t, s.Run(s.setup, "plan"), 0).Stderr, "differs", "the keys that are left out are no difference")
	different := s.setup
	different.Config = strings.TrimSpace(different.Config) + "\n  managedNLBSecurityGroups: true\ndriftInterval: 1m\n"
	for _, command := range []string{"plan", "check"} {
		exits(t, s.Run(different, command), 0,
			"differs from the cluster's config", "in aws.managedNLBSecurityGroups, driftInterval")
	}
}

func TestATrialNeedsYes(t *testing.T) {
	t.Parallel()
	account := testclouds.NewFake(t)
	setup := setupIn(account, "blue")
	exits(t, harness.MustRun(t, setup, "check", "--yes"), 1, "works only with --trial")
	exits(t, harness.MustRun(t, setup, "check", "--trial"), 0, "create load balancer mooring-trial-", "costs money",
		"Add --yes")
	assert.Empty(t, account.Items())
	exits(t, harness.MustRun(t, setup, "check", "--trial", "--yes"), 0, "--cluster-id=mooring-trial-", "0 faults")
	assert.Empty(t, account.Items())

	// The trial is interrupted while the load balancer starts, and its own command cleans up.
	account.SetTiming(cloudtest.Timing{Settle: time.Hour})
	binary, err := harness.Binary()
	require.NoError(t, err)
	config := filepath.Join(t.TempDir(), "it's a config.yaml")
	require.NoError(t, os.WriteFile(config, []byte(setup.Config), 0o600))
	var output strings.Builder
	trial := exec.CommandContext(t.Context(), binary, "check", "--trial", "--yes", "--cloud-config", config)
	trial.Env, trial.Stdout = []string{"HOME=" + t.TempDir()}, &output
	require.NoError(t, trial.Start())
	require.Eventually(t, func() bool {
		return len(account.LoadBalancers()) == 1
	}, harness.Patience, 20*time.Millisecond)
	require.NoError(t, trial.Process.Signal(os.Interrupt))
	require.ErrorContains(t, trial.Wait(), "exit status 1")
	_, arguments, printed := strings.Cut(output.String(), "\n  mooring cleanup")
	require.True(t, printed, output.String())
	cleanup := exec.CommandContext(t.Context(), "/bin/sh", "-c", `"$0" cleanup`+arguments, binary)
	cleanup.Env = trial.Env
	text, err := cleanup.CombinedOutput()
	require.NoError(t, err, "%s", text)
	assert.Empty(t, account.Items())
}
