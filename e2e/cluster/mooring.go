//go:build cluster && linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/e2e/cluster/sandbox"
)

// Release is a version of Mooring: an image, with its own chart and IAM policy.
type Release struct {
	tag, deploy string
}

var (
	// Current is the working tree.
	Current = Release{"current", root + "/deploy"}
	// Previous is the last release, which hack/cluster-images.sh builds from the git history.
	Previous = Release{"previous", root + "/bin/cluster/previous/deploy"}
)

// PreviousTargetsPods says whether the previous release has pods as targets, which came after acd6ebc.
func PreviousTargetsPods(t *testing.T) bool {
	t.Helper()
	commit, err := os.ReadFile(root + "/bin/cluster/previous.commit")
	require.NoError(t, err)
	return !strings.HasPrefix(string(commit), "acd6ebc")
}

const (
	valuesFile = "values.yaml"
	secretName = "cloud-credentials"
	leaseName  = "cloud-controller-manager"
)

// Install installs the release's chart, and waits for a leader. The flags go to Helm.
func (c *Cluster) Install(t *testing.T, release Release, flags ...string) {
	t.Helper()
	values, secret := c.Cloud.prepare(t, release)
	writeFile(t, valuesFile, values)
	_, err := c.Kube.CoreV1().Secrets(metav1.NamespaceSystem).Create(t.Context(),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName}, StringData: secret}, metav1.CreateOptions{})
	require.NoError(t, err)
	c.helm(t, "install", release, flags)
}

// Upgrade moves to the release's chart and image, and waits for a leader. The values stay, and so does
// the IAM policy of an earlier release.
func (c *Cluster) Upgrade(t *testing.T, release Release, flags ...string) {
	t.Helper()
	c.helm(t, "upgrade", release, flags)
}

func (c *Cluster) helm(t *testing.T, verb string, release Release, flags []string) {
	t.Helper()
	for _, node := range c.Nodes(labels.Set{ControlPlane: ""}) {
		c.loadImage(t, node, release.tag)
	}
	if release == Current && c.timeScale != 1 {
		flags = append([]string{fmt.Sprint("--set-json=config.delays.scale=", c.timeScale)}, flags...)
	}
	if aws, ok := c.Cloud.(*AWS); ok && aws.scoped {
		aws.ApplyPrintedPolicy(t, flags...)
	}
	_, err := run(t.Context(), "helm", append([]string{
		verb, "mooring", release.deploy + "/chart", "--namespace=kube-system",
		"--values=" + sandbox.Dir + "/" + valuesFile,
		"--set=image.repository=mooring.test/mooring,image.pullPolicy=Never,image.tag=" + release.tag,
		"--set=credentials.secretName=" + secretName,
	}, flags...)...)
	require.NoError(t, err)
	c.Await(t, "the pods of the "+release.tag+" release", func() error {
		pods, err := c.mooringPods(t)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return !strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+release.tag)
		}) {
			return errors.New("a pod of another release is left")
		}
		return nil
	})
	c.Leader(t)
}

// Uninstall removes Mooring and what it stored in the cluster. Delete the Services first.
func (c *Cluster) Uninstall(t *testing.T) {
	t.Helper()
	_, err := run(t.Context(), "helm", "uninstall", "mooring", "--namespace=kube-system")
	require.NoError(t, err)
	c.Await(t, "Mooring's pods to go", func() error {
		pods, err := c.mooringPods(t)
		if len(pods) > 0 {
			return fmt.Errorf("%d are left", len(pods))
		}
		return err
	})
	c.Kubectl(t, "delete", "--namespace=kube-system", "configmap/mooring", "secret/"+secretName, "lease/"+leaseName)
}

// Command runs a command of the current release on the cluster's account, and returns its output.
func (c *Cluster) Command(t *testing.T, args ...string) string {
	t.Helper()
	flags, environment := c.Cloud.commandLine()
	command := slices.Concat(environment, []string{currentBinary()}, args, flags, []string{"--cluster-id=" + clusterID})
	output, err := run(t.Context(), "env", command...)
	require.NoError(t, err)
	return output
}

func currentBinary() string {
	return fmt.Sprintf("%s/bin/cluster/current.d/%s/mooring", root, runtime.GOARCH)
}

// Leader waits until a running pod holds the lease, and returns it.
func (c *Cluster) Leader(t *testing.T) (leader corev1.Pod) {
	t.Helper()
	leases := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
	c.Await(t, "a leader", func() error {
		lease, err := leases.Get(t.Context(), leaseName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pods, err := c.mooringPods(t)
		if err != nil {
			return err
		}
		// The holder is named after the host, so the pod before this one on the Node may be the one that holds it.
		holder := lo.FromPtr(lease.Spec.HolderIdentity)
		var found bool
		leader, found = lo.Find(pods, func(pod corev1.Pod) bool {
			running := lo.FirstOrEmpty(pod.Status.ContainerStatuses).State.Running
			return strings.HasPrefix(holder, pod.Spec.NodeName+"_") && pod.DeletionTimestamp == nil &&
				running != nil && !lease.Spec.AcquireTime.Time.Before(running.StartedAt.Time)
		})
		if !found {
			return fmt.Errorf("the lease's holder, %q, is not a running pod", holder)
		}
		return nil
	})
	return leader
}

// Failover deletes the leader's pod, and waits until another pod leads.
func (c *Cluster) Failover(t *testing.T) {
	t.Helper()
	old := c.Leader(t)
	require.NoError(t, c.Kube.CoreV1().Pods(old.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
	require.NotEqual(t, old.Name, c.Leader(t).Name)
}

func (c *Cluster) mooringPods(t *testing.T) ([]corev1.Pod, error) {
	pods, err := c.Kube.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(),
		metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=mooring"})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}
