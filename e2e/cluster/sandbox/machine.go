//go:build cluster && linux

package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MachineSpec describes a machine: namespaces and a cgroup of its own, and empty /run, /var/lib and /var/log.
type MachineSpec struct {
	// Name is the host name, and the name of the network link's end in the sandbox. The other end is eth0.
	Name string
	// Network holds commands for IP, to set up eth0.
	Network []string
	// NetSysctls are written below /proc/sys/net, which belongs to the machine.
	NetSysctls map[string]string
	// FakeSysctls are paths below /proc/sys that only seem to have these values.
	FakeSysctls map[string]string
	// Daemons are command lines. Each is started again if it ends, and logs to Logs/NAME/PROGRAM.log.
	Daemons [][]string
	// Urgent names the daemon that gets the CPU ahead of the others.
	Urgent string
}

// Machine is a running machine.
type Machine struct {
	init *exec.Cmd
}

// StartMachine starts a machine in the sandbox. The caller connects its link.
func StartMachine(spec MachineSpec) (*Machine, error) {
	if err := os.MkdirAll(filepath.Join(Logs, spec.Name), 0o755); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(Logs, spec.Name, "init.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	ready, readyInput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ready.Close()
	command := exec.Command(self)
	command.Env = append(os.Environ(), envRole+"="+roleMachine)
	command.Stdout, command.Stderr = readyInput, log
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	input, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err := errors.Join(err, readyInput.Close()); err != nil {
		return nil, err
	}

	// The machine waits for its spec, so it has its cgroup and link before it does anything.
	machine, pid := &Machine{command}, command.Process.Pid
	err = errors.Join(
		placeInCgroup(spec.Name, pid, 1),
		IP(fmt.Sprintf("link add name %s type veth peer name eth0 netns %d", spec.Name, pid)),
	)
	if err == nil {
		err = json.NewEncoder(input).Encode(spec)
	}
	if err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	if err != nil {
		machine.Stop()
		output, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("starting machine %s: %w\n%s", spec.Name, err, output)
	}
	return machine, nil
}

// Path returns the sandbox's path to a file in the machine.
func (m *Machine) Path(file string) string {
	return fmt.Sprintf("/proc/%d/root%s", m.init.Process.Pid, file)
}

// NetworkNamespace returns the path of the machine's network namespace.
func (m *Machine) NetworkNamespace() string {
	return fmt.Sprintf("/proc/%d/ns/net", m.init.Process.Pid)
}

// Stop ends all of the machine's processes at once, like a power cut.
func (m *Machine) Stop() {
	_ = m.init.Process.Kill() // it may have ended already
	_ = m.init.Wait()         // this reports the kill
}

// runMachine is a machine's PID 1.
func runMachine() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a sandbox; unset it", envRole)
	}
	var spec MachineSpec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return err
	}
	all, err := hierarchies()
	if err != nil {
		return err
	}
	// Only this thread enters the cgroup namespace, so it must make the mounts and start the daemons.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	err = errors.Join(
		unix.Sethostname([]byte(spec.Name)),
		mountMachine(spec, all),
		IP(append([]string{"link set lo up"}, spec.Network...)...),
	)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	return supervise(spec.Daemons, spec.Urgent)
}

func mountMachine(spec MachineSpec, all []hierarchy) error {
	var m mounter
	m.proc()
	shared := m.open(Dir)
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	m.bind(shared, Dir)
	m.mount("tmpfs", "/var/lib", "tmpfs", 0, "mode=755")
	m.bind(filepath.Join(Logs, spec.Name), "/var/log")

	m.mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, "")
	mountCgroups(&m, all)

	for name, value := range spec.NetSysctls {
		m.write("/proc/sys/net/"+name, value)
	}
	for name, value := range spec.FakeSysctls {
		file := "/run/sysctl." + strings.ReplaceAll(name, "/", ".")
		m.write(file, value+"\n")
		m.bind(file, "/proc/sys/"+name)
	}
	// The kubelet and containerd pass mounts on to containers. These are new peer groups: nothing reaches the host.
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return m.close()
}

// mountCgroups shows the machine its own cgroup as the root.
func mountCgroups(m *mounter, all []hierarchy) {
	if all[0].controllers == "" {
		m.mount("cgroup2", cgroupRoot, "cgroup2", 0, "")
		if leaf := filepath.Join(cgroupRoot, "init"); m.err == nil {
			m.err = errors.Join(os.Mkdir(leaf, 0o755), enterCgroup(leaf, 1), delegate(cgroupRoot))
		}
		return
	}
	m.mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755")
	for _, h := range all {
		options := h.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		m.mount("cgroup", h.mountPoint(), "cgroup", 0, options)
		// In the root cgroup, each thread of a daemon would get half as much CPU as all pods together.
		if leaf := filepath.Join(h.mountPoint(), "init"); m.err == nil {
			m.err = errors.Join(h.create(leaf), enterCgroup(leaf, 1))
		}
	}
}

// supervise runs the daemons, and reaps the processes that lose their parent, as PID 1 must.
func supervise(daemons [][]string, urgent string) error {
	running := map[int][]string{}
	start := func(daemon []string) error {
		path := filepath.Join("/var/log", filepath.Base(daemon[0])+".log")
		log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return err
		}
		defer log.Close()
		command := exec.Command(daemon[0], daemon[1:]...)
		if daemon[0] == urgent {
			command = exec.Command("nice", append([]string{"-n", "-15"}, daemon...)...)
		}
		command.Stdout, command.Stderr = log, log
		if err := command.Start(); err != nil {
			return err
		}
		running[command.Process.Pid] = daemon
		return command.Process.Release()
	}
	for _, daemon := range daemons {
		if err := start(daemon); err != nil {
			return err
		}
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil {
			// A signal came, or the machine has no daemons.
			time.Sleep(time.Second)
			continue
		}
		if daemon, ok := running[pid]; ok {
			delete(running, pid)
			fmt.Fprintf(os.Stderr, "%s: %s ended with status %d; starting it again\n",
				time.Now().Format(time.TimeOnly), daemon[0], status.ExitStatus())
			time.Sleep(time.Second)
			if err := start(daemon); err != nil {
				return err
			}
		}
	}
}
