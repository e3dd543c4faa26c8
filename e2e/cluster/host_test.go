//go:build cluster && linux

package cluster_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/sandbox"
)

func repository(t *testing.T) string {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return root
}

func TestSandboxIsCutOffFromTheHost(t *testing.T) {
	sandbox.Run(t, repository(t), func(t *testing.T) {
		links, err := net.Interfaces()
		require.NoError(t, err)
		up := lo.Filter(links, func(link net.Interface, _ int) bool { return link.Flags&net.FlagUp != 0 })
		require.Len(t, up, 1, "only loopback is up")
		require.ErrorContains(t, sandbox.IP("route get 192.0.2.1"), "Network is unreachable")
		for _, path := range []string{"/etc", "/proc/sys/vm/overcommit_memory", sandbox.Tools} {
			require.ErrorIs(t, unix.Access(path, unix.W_OK), unix.EROFS, path)
		}
	})
}

// envChild makes TestHostIsLeftAsFound play the run that is ended: with a whole "cluster", or a bare "machine".
const envChild = "MOORING_TEST_CHILD"

func TestHostIsLeftAsFound(t *testing.T) {
	if kind := os.Getenv(envChild); kind != "" {
		playChild(t, kind)
		return
	}
	t.Parallel()
	t.Run("after SIGKILL with pods running", func(t *testing.T) {
		before := hostState(t)
		run := startChild(t, "cluster")
		require.Subset(t, lo.Values(run.processes), []string{"etcd", "kubelet", "containerd", "mooring", "workload"})
		require.Equal(t, before, hostState(t), "while the cluster runs")
		require.NoError(t, run.test.Process.Kill())
		run.requireGone(t)
		require.Equal(t, before, hostState(t))
	})
	t.Run("after Ctrl-C", func(t *testing.T) {
		// A shell's background job ignores SIGINT. The child inherits that, unless this process handles the signal.
		if signal.Ignored(os.Interrupt) {
			signal.Notify(make(chan os.Signal, 1), os.Interrupt)
		}
		run := startChild(t, "machine")
		require.NoError(t, syscall.Kill(-run.test.Process.Pid, syscall.SIGINT))
		run.requireGone(t)
	})
	t.Run("after a crash in the sandbox", func(t *testing.T) {
		run := startChild(t, "machine")
		require.NoError(t, syscall.Kill(run.sandbox, syscall.SIGKILL))
		run.requireGone(t)
	})
	t.Run("by the next run if the keeper is killed too", func(t *testing.T) {
		run := startChild(t, "machine")
		require.NoError(t, run.test.Process.Signal(syscall.SIGSTOP))
		require.NoError(t, syscall.Kill(run.keeper, syscall.SIGKILL))
		require.NoError(t, run.test.Process.Kill())
		run.requireNoProcesses(t)
		output, err := exec.Command("/proc/self/exe", "-test.run=^TestSandboxIsCutOffFromTheHost$").CombinedOutput()
		require.NoError(t, err, "%s", output)
		run.requireGone(t)
	})
}

func playChild(t *testing.T, kind string) {
	idle := func() {
		fmt.Println("child is ready")
		time.Sleep(3 * cluster.Patience) // longer than the parent waits
	}
	if kind == "machine" {
		sandbox.Run(t, repository(t), func(t *testing.T) {
			_, err := sandbox.StartMachine(sandbox.MachineSpec{Name: "node-1", Daemons: [][]string{{"sleep", "600"}}})
			require.NoError(t, err)
			idle()
		})
		return
	}
	cluster.Run(t, cluster.NewDigitalOcean(), func(t *testing.T, c *cluster.Cluster) {
		c.AddNodes(t, labels.Set{cluster.ControlPlane: ""})
		c.Install(t, cluster.Current)
		c.Deploy(t, cluster.Workload("web", 1, nil))
		idle()
	})
}

// child is a second run of the test binary, and what it had made when it was ready.
type child struct {
	test            *exec.Cmd
	keeper, sandbox int
	processes       map[int]string
	cgroups         []string
}

func startChild(t *testing.T, kind string) *child {
	run := &child{test: exec.Command("/proc/self/exe", "-test.run=^TestHostIsLeftAsFound$", "-test.v")}
	run.test.Env = append(os.Environ(), envChild+"="+kind)
	run.test.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	stdout, err := run.test.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, run.test.Start())
	t.Cleanup(func() {
		_ = run.test.Process.Kill()
		_ = run.test.Wait()
	})
	var output string
	for lines := bufio.NewScanner(stdout); !strings.Contains(output, "child is ready"); output += lines.Text() + "\n" {
		require.True(t, lines.Scan(), "the child ended early:\n%s", output)
	}
	logs := regexp.MustCompile(`the logs are in (.*)`).FindStringSubmatch(output)[1]
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(logs)) })

	all, err := procfs.AllProcs()
	require.NoError(t, err)
	children := map[int][]procfs.ProcStat{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	run.keeper = children[run.test.Process.Pid][0].PID
	run.sandbox = children[run.keeper][0].PID
	run.processes = map[int]string{}
	for queue := children[run.test.Process.Pid]; len(queue) > 0; queue = append(queue[1:], children[queue[0].PID]...) {
		run.processes[queue[0].PID] = queue[0].Comm
		run.cgroups = lo.Union(run.cgroups, sandboxCgroups(queue[0].PID))
	}
	require.NotEmpty(t, run.cgroups)
	for _, dir := range run.cgroups {
		require.DirExists(t, dir)
	}
	return run
}

// sandboxCgroups returns the folders of the sandbox's cgroup, if the process is in it.
func sandboxCgroups(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	line := regexp.MustCompile(`(?m)^\d+:(?:name=)?([^:]*):(.*/mooring-test-\w+)`)
	return lo.Map(line.FindAllStringSubmatch(string(text), -1), func(match []string, _ int) string {
		return filepath.Join("/sys/fs/cgroup", match[1], match[2])
	})
}

func (c *child) requireNoProcesses(t *testing.T) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for pid, name := range c.processes {
			process, err := procfs.NewProc(pid)
			if err != nil {
				continue
			}
			stat, err := process.Stat()
			assert.True(t, err != nil || stat.State == "Z" || stat.Comm != name, "%s (%d) still runs", name, pid)
		}
	}, cluster.Patience, 100*time.Millisecond)
}

func (c *child) requireGone(t *testing.T) {
	c.requireNoProcesses(t)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, dir := range c.cgroups {
			assert.NoDirExists(t, dir)
		}
	}, cluster.Patience, 100*time.Millisecond)
}

// hostState lists what a kubelet, containerd, kube-proxy or the harness would change on a host. It leaves the rest
// out, since other programs are at work too.
func hostState(t *testing.T) []string {
	var state []string
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
		"net/ipv4/ip_forward", "net/ipv4/conf/all/route_localnet",
	} {
		value, err := os.ReadFile("/proc/sys/" + name)
		require.NoError(t, err)
		state = append(state, name+"="+string(value))
	}
	for _, pattern := range []string{
		sandbox.Dir, "/run/containerd", "/run/netns/cni-*", "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/cni",
		"/var/log/pods", "/sys/class/net/vpc", "/sys/class/net/node-*", "/sys/fs/cgroup/*/kubepods",
	} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		state = append(state, paths...)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	mount := regexp.MustCompile(`.* (/|/run|/proc\S*|/sys\S*|/var/l(ib|og)|\S*(sandbox|kubelet|k8s\.io)\S*) r[ow].*`)
	return append(state, mount.FindAllString(string(mounts), -1)...)
}
