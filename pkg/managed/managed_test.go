package managed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	discoveryfake "k8s.io/client-go/discovery/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"mooring.dev/mooring/pkg/managed"
)

func TestRecognise(t *testing.T) {
	for name, test := range map[string]struct {
		version, label string
		want           managed.Kind
	}{
		"EKS":        {"v1.34.1-eks-113cf36", "kubernetes.io/os", managed.EKS},
		"EKS Distro": {"v1.34.1-eks-113cf36", "node-role.kubernetes.io/control-plane", ""},
		"DOKS":       {"v1.34.1", "doks.digitalocean.com/node-id", managed.DOKS},
		"k3s":        {"v1.34.1+k3s1", "kubernetes.io/os", ""},
	} {
		client := kubefake.NewSimpleClientset(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{test.label: ""}},
		})
		client.Discovery().(*discoveryfake.FakeDiscovery).FakedServerVersion = &version.Info{GitVersion: test.version}
		kind, err := managed.Recognise(t.Context(), client)
		require.NoError(t, err)
		assert.Equal(t, test.want, kind, name)
	}
}
