package check

import (
	"context"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/report"
)

// machine has one address, and each of its connections ends the same way.
type machine struct {
	address string
	result  error
}

func (m machine) Addresses() ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr(m.address)}, nil
}

func (m machine) Connect(context.Context, netip.AddrPort) error { return m.result }

func TestHealthPortIsJudgedByTheBestEvidence(t *testing.T) {
	const replacement, address = "kube-proxy-replacement", "kube-proxy-replacement-healthz-bind-address"
	const k3sDefault, k3sMended = `["server"]`, `["agent","--kube-proxy-arg","healthz-bind-address=0.0.0.0"]`
	for name, test := range map[string]struct {
		onNode         *machine
		k3s, kubeProxy string
		cilium         map[string]string
		told           cloud.Reason
		want           cloud.Verdict
		fix            string
	}{
		"nothing is known":    {want: cloud.Untested, fix: "on a Node"},
		"k3s by default":      {k3s: k3sDefault, want: cloud.Failed, fix: health.K3sFix},
		"k3s with the flag":   {k3s: k3sMended, want: cloud.Passed},
		"kubeadm by default":  {kubeProxy: `healthzBindAddress: ""`, want: cloud.Passed},
		"kubeadm on loopback": {kubeProxy: "healthzBindAddress: 127.0.0.1:10256", want: cloud.Failed, fix: "ConfigMap"},
		"Cilium by default": {
			cilium: map[string]string{replacement: "true", address: ""}, want: cloud.Failed, fix: health.CiliumFix,
		},
		"Cilium on another port": {
			cilium: map[string]string{replacement: "true", address: "0.0.0.0:80"}, want: cloud.Failed, fix: health.CiliumFix,
		},
		"Cilium with the value, on k3s": {
			cilium: map[string]string{replacement: "true", address: "0.0.0.0:10256"}, k3s: k3sDefault, want: cloud.Passed,
		},
		"Cilium beside kube-proxy": {
			cilium: map[string]string{replacement: "true"}, kubeProxy: "mode: iptables", want: cloud.Passed,
		},
		"the controller outranks the settings": {
			k3s: k3sMended, told: report.HealthCheckUnanswered, want: cloud.Failed, fix: health.KubeProxyFix,
		},
		"a refused connection": {
			onNode: &machine{"10.0.0.1", syscall.ECONNREFUSED}, want: cloud.Failed, fix: health.KubeProxyFix,
		},
		"a connection outranks the settings": {onNode: &machine{"10.0.0.1", nil}, k3s: k3sDefault, want: cloud.Passed},
		"silence proves nothing": {
			onNode: &machine{"10.0.0.1", context.DeadlineExceeded}, want: cloud.Untested, fix: "on a Node",
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := &corev1.Node{Status: corev1.NodeStatus{
				Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.0.1"}},
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			}}
			if test.k3s != "" {
				node.Annotations = map[string]string{k3sArgs: test.k3s}
			}
			client := fake.NewSimpleClientset()
			add := func(name string, data map[string]string) {
				meta := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
				assert.NoError(t, client.Tracker().Add(&corev1.ConfigMap{ObjectMeta: meta, Data: data}))
			}
			add("cilium-config", test.cilium)
			if test.kubeProxy != "" {
				add("kube-proxy", map[string]string{"config.conf": test.kubeProxy})
			}
			service := &corev1.Service{}
			report.SetHealth(service, metav1.ConditionFalse, cloud.Warning{Reason: test.told})
			// On this laptop a stranger would answer at the Node's address.
			here := machine{address: "10.0.0.99"}
			if test.onNode != nil {
				here = *test.onNode
			}

			finding := findHealthPort(t.Context(), client, health.NewProber(here),
				[]*corev1.Node{node}, []*corev1.Service{service})
			assert.Equal(t, test.want, finding.Verdict, finding.Detail)
			assert.Contains(t, finding.Fix, test.fix)
		})
	}
}
