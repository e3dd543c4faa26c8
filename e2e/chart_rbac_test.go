package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

// boundAccount is a ServiceAccount with a ClusterRole and a Role of the given name.
func boundAccount(account, role string) string {
	return fmt.Sprintf(`
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[2]s}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[2]s, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[2]s}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: kube-system}]
`, account, role)
}

// doMainJob takes a Node and a Service from their start to their end.
func doMainJob(t *testing.T, h *harness.Test, testCloud cloudtest.TestCloud, setup harness.Setup) *harness.Process {
	t.Helper()
	instance := testCloud.Launch(cloudtest.Machine{Clusters: []cloud.ClusterID{"blue"}})[0]
	p := h.Start(setup)
	h.Join(harness.Node{Name: "a", ProviderID: instance.ProviderID})
	h.Expose(harness.LoadBalancer("web", nil))
	h.AwaitEvent(harness.OnService("web"))
	h.DeleteService("web")
	h.AwaitServiceGone("web")
	testCloud.Stop(instance.ID)
	h.SetReady("a", false)
	h.Node("a", harness.Tainted("node.cloudprovider.kubernetes.io/shutdown"))
	testCloud.Terminate(instance.ID)
	h.AwaitNodeGone("a")
	assert.NotContains(t, p.Log(), "is forbidden")
	return p
}

// rbacSetup runs the fake provider as the account, with leader election.
func rbacSetup(h *harness.Test, testCloud cloudtest.TestCloud, account string) harness.Setup {
	return harness.Setup{
		Config:     testCloud.Access("blue").Config + "driftInterval: 1s\n",
		Kubeconfig: h.KubeconfigFor(account),
		Args:       []string{"--leader-elect=true"},
	}
}

func TestChartRoleIsWhatTheControllerAsksFor(t *testing.T) {
	t.Parallel()
	h, testCloud := harness.New(t), testclouds.NewFake(t)
	h.Apply(boundAccount("narrow", "no-such-role"))
	setup := rbacSetup(h, testCloud, "narrow")

	log := h.StartRefused(setup)
	_, rules, found := strings.Cut(log, "\n---\n")
	require.True(t, found, "the log has no rules")
	assert.Empty(t, cloudtest.Writes(testCloud))
	role := regexp.MustCompile(`mooring-missing-\w+`).FindString(rules)
	h.Apply(rules + "\n---\n" + boundAccount("widened", role))
	doMainJob(t, h, testCloud, rbacSetup(h, testCloud, "widened"))

	// The chart adds only what guards /metrics, and what health and pod targets need.
	askedEverywhere, askedInSystem := rulesNamed(t, h, role)
	everywhere, inSystem := rulesNamed(t, h, "mooring")
	_, surplus := validation.Covers(askedEverywhere, everywhere)
	assert.ElementsMatch(t, []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
		{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"watch"}},
		{APIGroups: []string{""}, Resources: []string{"pods/status"}, Verbs: []string{"patch"}},
		{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"list"}},
		{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"watch"}},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"list"}},
		{APIGroups: []string{"apps"}, Resources: []string{"statefulsets"}, Verbs: []string{"list"}},
		{APIGroups: []string{"apps"}, Resources: []string{"daemonsets"}, Verbs: []string{"list"}},
		{APIGroups: []string{"apps"}, Resources: []string{"replicasets"}, Verbs: []string{"list"}},
		{APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"tokenreviews"}, Verbs: []string{"create"}},
		{APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"subjectaccessreviews"}, Verbs: []string{"create"}},
	}, surplus)
	_, surplus = validation.Covers(askedInSystem, inSystem)
	assert.Equal(t, []rbacv1.PolicyRule{{
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"},
		ResourceNames: []string{"cloud-controller-manager"}, Verbs: []string{"watch"},
	}, {
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"},
		ResourceNames: []string{"mooring"}, Verbs: []string{"get"},
	}}, surplus, "one makes failover faster, and the other matters only when servicesOnly is switched")
}

func rulesNamed(t *testing.T, h *harness.Test, name string) (everywhere, inSystem []rbacv1.PolicyRule) {
	t.Helper()
	clusterRole, err := h.Client.RbacV1().ClusterRoles().Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	role, err := h.Client.RbacV1().Roles("kube-system").Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return clusterRole.Rules, role.Rules
}

// What the manifests of cloud-provider-aws and of DigitalOcean's controller
// grant, less the resources that Mooring
// never touches. AWS's also lets it act as the framework's ServiceAccounts.
const (
	olderRole = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: predecessor}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: ["*"]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services, services/status], verbs: [list, watch, update, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
`
	olderAWSRules = `  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
`
)

func TestChartAdditionsCompleteAnOlderControllersRole(t *testing.T) {
	t.Parallel()
	for name, older := range map[string]struct {
		rules string
		args  []string
	}{
		"digitalocean": {args: []string{"--leader-elect=false"}},
		"aws":          {rules: olderAWSRules, args: []string{"--use-service-account-credentials=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const account = "cloud-controller-manager"
			h, testCloud := harness.New(t), testclouds.NewFake(t)
			h.Apply(olderRole + older.rules + boundAccount(account, "predecessor"))
			setup := rbacSetup(h, testCloud, account).WithArgs(older.args...)

			log := h.StartRefused(setup)
			assert.Contains(t, log, "- configmaps\n")
			assert.NotContains(t, log, "- nodes\n", "only what is missing")

			h.Apply(readDeployFile(t, "predecessor-rbac.yaml"))
			setup.Serve = true
			p := doMainJob(t, h, testCloud, setup)
			assert.Contains(t, h.Metrics(p), "mooring_cloud_requests_total")
		})
	}
}
