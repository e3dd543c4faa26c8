//go:build cluster && linux

package cluster

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/e2e/cluster/sandbox"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

func (a *AWS) setPolicy(document string) {
	a.Sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, Policy: awssim.Policy{Documents: []string{document}}})
}

// ApplyPrintedPolicy does what the manual asks before each install and upgrade, for the config that Helm's flags give.
func (a *AWS) ApplyPrintedPolicy(t *testing.T, helmFlags ...string) {
	t.Helper()
	args := []string{
		"template", "mooring", Current.deploy + "/chart", "--namespace=kube-system",
		"--values=" + sandbox.Dir + "/" + valuesFile, "--set=image.repository=mooring.test/mooring",
		"--show-only=templates/configmap.yaml",
	}
	for _, flag := range helmFlags {
		if strings.HasPrefix(flag, "--set") || strings.HasPrefix(flag, "--values") {
			args = append(args, flag)
		}
	}
	var rendered corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal(stdoutOf(t, "helm", args...), &rendered))
	config := writeFile(t, "policy-config.yaml", rendered.Data["config.yaml"])
	a.setPolicy(string(stdoutOf(t, currentBinary(), "iam-policy", "--cloud-config="+config, "--cluster-id="+clusterID)))
}

func stdoutOf(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	require.NoError(t, err, stderr.String())
	return output
}
