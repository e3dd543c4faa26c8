package describe

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichNetworkPoliciesShutAPort(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}}}
	port := corev1.ContainerPort{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}
	for spec, shuts := range map[string]bool{
		"ingress: []":                                               true,
		"podSelector: {matchLabels: {app: db}}":                     false,
		"ingress: [{}]":                                             false,
		"ingress: [{from: [{podSelector: {}}]}]":                    true,
		"ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]":        false,
		"ingress: [{ports: [{port: 80}]}]":                          true,
		"ingress: [{ports: [{port: http}]}]":                        false,
		"ingress: [{ports: [{port: 8000, endPort: 9000}]}]":         false,
		"ingress: [{ports: [{port: 8080, protocol: UDP}]}]":         true,
		"ingress: [{ports: [{port: 80}]}, {ports: [{port: 8080}]}]": false,
	} {
		policy := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "deny"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte("policyTypes: [Ingress]\n"+spec), &policy.Spec))
		assert.Equal(t, shuts, len(policiesThatShut([]networkingv1.NetworkPolicy{policy}, pod, port)) > 0, spec)
	}
}
