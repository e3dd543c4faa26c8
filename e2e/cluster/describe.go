//go:build cluster && linux

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Probe runs `mooring describe service --probe` on the client's host, and returns its output.
func (s *Service) Probe(t *testing.T, client *Client) string {
	t.Helper()
	// The client's host has no DNS, so the command gets a hosts file of its own.
	hosts := filepath.Join(t.TempDir(), "hosts")
	line := fmt.Sprintf("%s %s\n", s.address(t, WebPort).Addr(), s.Host(t))
	require.NoError(t, os.WriteFile(hosts, []byte(line), 0o600))

	flags, environment := s.cluster.Cloud.commandLine()
	command := slices.Concat(
		[]string{fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), client.namespace.Fd())},
		[]string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec env "$@"`, hosts},
		environment,
		[]string{fmt.Sprintf("%s/bin/cluster/current.d/%s/mooring", root, runtime.GOARCH)},
		[]string{"describe", "service", Namespace + "/" + s.Name, "--probe", "--cluster-id=" + clusterID},
		flags,
	)
	output, err := run(t.Context(), "nsenter", command...)
	require.NoError(t, err)
	return output
}
