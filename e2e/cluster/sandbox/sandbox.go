//go:build cluster && linux

package sandbox

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Folders as the sandbox and its machines see them.
const (
	// Dir is in memory, and goes with the sandbox.
	Dir = "/run/sandbox"
	// Logs is the one folder of the host that can be written.
	Logs = Dir + "/logs"
	// Tools is the repository's .tools folder.
	Tools = Dir + "/tools"
)

const (
	self = "/proc/self/exe"

	envRole   = "MOORING_SANDBOX_ROLE"
	envLogs   = "MOORING_SANDBOX_LOGS"
	envTools  = "MOORING_SANDBOX_TOOLS"
	envCgroup = "MOORING_SANDBOX_CGROUP"

	roleKeeper  = "keeper"
	roleSandbox = "sandbox"
	roleMachine = "machine"
)

// Main must be all that TestMain does.
func Main(m *testing.M) {
	var err error
	switch os.Getenv(envRole) {
	case roleKeeper:
		err = keep()
	case roleMachine:
		err = runMachine()
	case roleSandbox:
		if err = seal(); err == nil {
			os.Exit(m.Run())
		}
	default:
		if os.Geteuid() == 0 {
			os.Exit(m.Run())
		}
		err = errors.New("the cluster tests need root, because they make namespaces and run kubelets")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// slots limits the sandboxes that run together. A cluster needs a core while it starts its pods, and one that lacks it
// loses requests.
var slots = make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))

// Run runs body in a sandbox, in parallel with other tests. It must be all that a top-level test does.
// root is the repository's root. The logs go below it, and stay if the test fails or KEEP_LOGS is set.
func Run(t *testing.T, root string, body func(t *testing.T)) {
	t.Helper()
	// The wait lets the tests of RunAtOnce take their slots.
	run(t, root, time.Second, body)
}

// RunAtOnce is Run ahead of the other tests. It is for the two that take longest.
func RunAtOnce(t *testing.T, root string, body func(t *testing.T)) {
	t.Helper()
	run(t, root, 0, body)
}

func run(t *testing.T, root string, wait time.Duration, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(envRole) == roleSandbox {
		body(t)
		return
	}
	t.Parallel()
	time.Sleep(wait)
	slots <- struct{}{}
	defer func() { <-slots }()
	parent := filepath.Join(root, "bin", "cluster", "logs")
	require.NoError(t, os.MkdirAll(parent, 0o755))
	logs, err := os.MkdirTemp(parent, t.Name()+"-")
	require.NoError(t, err)
	t.Logf("the logs are in %s", logs)

	keeper := exec.Command(self, testFlags(t)...)
	keeper.Env = append(os.Environ(), envRole+"="+roleKeeper,
		envLogs+"="+logs, envTools+"="+filepath.Join(root, ".tools"))
	// Ctrl-C, or a signal to the process group, must not stop the keeper from cleaning up.
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	keeper.Stdout = t.Output()
	keeper.Stderr = keeper.Stdout
	// The keeper sees the end of this pipe if the test dies.
	lifeline, err := keeper.StdinPipe()
	require.NoError(t, err)
	defer lifeline.Close()

	err = keeper.Run()
	if err != nil {
		// The keeper itself may have been killed.
		t.Fatal(errors.Join(err, removeAbandonedCgroups()))
	}
	if !keepsLogs() {
		require.NoError(t, os.RemoveAll(logs))
	}
}

func keepsLogs() bool { return os.Getenv("KEEP_LOGS") != "" }

// testFlags select this test, and whichever of its subtests the user chose.
func testFlags(t *testing.T) []string {
	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	// Subtests mostly wait, so their number need not follow the number of cores.
	flags := []string{
		"-test.run=" + pattern, "-test.skip=" + flag.Lookup("test.skip").Value.String(),
		"-test.parallel=100",
	}
	if keepsLogs() {
		// Otherwise only what fails is printed, and so is easy to find.
		flags = append(flags, "-test.v")
	}
	if deadline, ok := t.Deadline(); ok {
		// The sandbox times out first, because its stacks are the ones that help.
		flags = append(flags, "-test.timeout="+(time.Until(deadline)*19/20).String())
	}
	return flags
}

// seal cuts the new mount namespace off from the host.
func seal() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a sandbox; unset it", envRole)
	}
	// The test sends the requests and plays the load balancers. If it runs late, it counts failures of its own making.
	if err := placeInCgroup("test", 1, 4); err != nil {
		return err
	}
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.proc()
	logs, tools := m.open(os.Getenv(envLogs)), m.open(os.Getenv(envTools))
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	m.bind(logs, Logs)
	m.bind(tools, Tools)
	m.readOnly(Tools)
	m.readOnly("/")
	if err := m.close(); err != nil {
		return err
	}
	// Nothing of the user's environment, such as a proxy or cloud credentials, may reach the cluster.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); !strings.HasPrefix(name, "MOORING_") && name != "PATH" {
			_ = os.Unsetenv(name) // the name came from the environment, so it is valid
		}
	}
	return errors.Join(
		os.Setenv("HOME", "/run"), os.Setenv("TMPDIR", "/run"), os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"),
		IP("link set lo up"),
	)
}

// IP runs commands of ip(8), such as "link set lo up", in the caller's network namespace.
func IP(commands ...string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}
