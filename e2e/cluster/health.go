//go:build cluster && linux

package cluster

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
)

// HealthOnLoopback is the label of a Node whose kube-proxy answers health checks only on loopback, as k3s's does.
const HealthOnLoopback = "mooring.test/health-on-loopback"

func (n *Node) healthAddress() string {
	if n.Labels.Has(HealthOnLoopback) {
		return "127.0.0.1:10256"
	}
	return "0.0.0.0:10256"
}

// AwaitHealth waits until the condition LoadBalancerHealthy has this reason, and returns its message.
func (s *Service) AwaitHealth(t *testing.T, reason string) (message string) {
	t.Helper()
	s.cluster.Await(t, s.Name+" to say "+reason, func() error {
		condition := meta.FindStatusCondition(s.Get(t).Status.Conditions, "LoadBalancerHealthy")
		if condition == nil || condition.Reason != reason {
			return fmt.Errorf("its health is %v", condition)
		}
		message = condition.Message
		return nil
	})
	return message
}

// InstalledCommand runs a command of the current release with the installed config, and returns its output.
func (c *Cluster) InstalledCommand(t *testing.T, args ...string) string {
	t.Helper()
	_, environment := c.Cloud.commandLine()
	output, err := run(t.Context(), "env", slices.Concat(environment, []string{currentBinary()}, args)...)
	require.NoError(t, err)
	return output
}

// FailingCommand runs a command of the current release with the installed config. It must exit with 1.
// The result holds its output.
func (c *Cluster) FailingCommand(t *testing.T, args ...string) string {
	t.Helper()
	_, environment := c.Cloud.commandLine()
	binary := fmt.Sprintf("%s/bin/cluster/current.d/%s/mooring", root, runtime.GOARCH)
	_, err := run(t.Context(), "env", slices.Concat(environment, []string{binary}, args)...)
	require.ErrorContains(t, err, "exit status 1")
	return err.Error()
}
