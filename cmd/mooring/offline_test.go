package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/pkg/check"
	"mooring.dev/mooring/pkg/cli"
)

const (
	awsKey      = "service.beta.kubernetes.io/aws-load-balancer-"
	doKey       = "service.beta.kubernetes.io/do-loadbalancer-"
	certificate = "arn:aws:acm:us-east-1:111111111111:certificate/shop"
	onAWS       = "provider: aws\n"
	onDO        = "provider: digitalocean\n"
)

// checkOffline runs the command with the manifest on standard input, and with no credentials.
func checkOffline(t *testing.T, config, manifest string, args ...string) (out string, failed bool) {
	t.Helper()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_PROFILE", "no-such-profile")
	t.Setenv("DO_ACCESS_TOKEN", "")
	path := filepath.Join(t.TempDir(), "mooring.yaml")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	root, err := cli.NewCommand(t.Context(), cli.Program{Drivers: drivers})
	require.NoError(t, err)
	var printed bytes.Buffer
	root.SetIn(strings.NewReader(manifest))
	root.SetOut(&printed)
	root.SetArgs(append([]string{"check", "--offline", "--cloud-config", path, "-f", "-"}, args...))
	err = root.ExecuteContext(t.Context())
	return printed.String(), err != nil
}

func manifestOf(annotations, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: web, namespace: shop, annotations: {%s}}\n"+
		"spec: {type: LoadBalancer, ports: [{port: 443}], %s}\n", annotations, spec)
}

func TestCheckOfflineJudgesAServiceAsTheControllerWould(t *testing.T) {
	const eipPolicy = onAWS + "policy: {addresses: [{match: [%s], namespaces: [shop]}]}"
	const eip = awsKey + "eip-allocations: eipalloc-0123456789abcdef0"
	for name, test := range map[string]struct {
		config, annotations, spec string
		refused                   bool
		says                      string
	}{
		"plain":    {config: onAWS, says: "standard input: Service shop/web: gets a public network load balancer"},
		"internal": {config: onAWS, annotations: "mooring.dev/network: internal", says: "gets an internal network"},
		"classic":  {config: onAWS, annotations: awsKey + "backend-protocol: http", says: "public classic load"},
		"pods":     {config: onAWS, annotations: "mooring.dev/targets: pods", says: "with pods as targets"},
		"local":    {config: onAWS, spec: "externalTrafficPolicy: Local", says: "0 refused, 0 warnings"},
		"a typo that would expose it": {
			config: onAWS, annotations: awsKey + "sheme: internal", refused: true,
			says: "did you mean " + awsKey + "scheme?",
		},
		"a harmless typo": {
			config: onAWS, annotations: awsKey + "health-check-path: /up", says: "0 refused, 1 warning",
		},
		"a bad value": {config: onAWS, annotations: awsKey + "healthcheck-interval: soon", refused: true, says: "soon"},
		"a timeout above the interval": {
			config: onAWS, annotations: awsKey + "healthcheck-interval: '10', " + awsKey + "healthcheck-timeout: '20'",
			refused: true, says: "up to the interval of 10",
		},
		"a classic timeout that equals the interval": {
			config: onAWS + "aws: {defaultLoadBalancer: classic}", refused: true, says: "less than the interval of 10",
			annotations: awsKey + "healthcheck-interval: '10', " + awsKey + "healthcheck-timeout: '10'",
		},
		"a path for a TCP check": {config: onAWS, annotations: awsKey + "healthcheck-path: /up", says: "no effect on a TCP check"},
		"fewer addresses than subnets": {
			config: onAWS, annotations: eip + ", " + awsKey + "subnets: 'a,b'", refused: true, says: "each of the 2 subnets",
		},
		"source ranges beside a named group": {
			config: onAWS, annotations: awsKey + "security-groups: sg-1", spec: "loadBalancerSourceRanges: [10.0.0.0/8]",
			refused: true, says: "not enforced",
		},
		"a named group, and none allowed": {
			config: onAWS, annotations: awsKey + "security-groups: sg-1, " + awsKey + "disable-nlb-sg: 'true'",
			refused: true, says: "asks for no security groups",
		},
		"a bad range": {config: onAWS, spec: "loadBalancerSourceRanges: [10.0.0.0/33]", refused: true, says: "CIDR"},
		"a misspelt field": {
			config: onAWS, spec: "loadBalancerSourceRange: [10.0.0.0/8]", refused: true,
			says: `unknown field "spec.loadBalancerSourceRange"`,
		},
		"no quotes": {config: onAWS, annotations: awsKey + "internal: yes", refused: true, says: "put it in quotes"},
		"an Elastic IP on an internal one": {
			config: onAWS, annotations: eip + ", mooring.dev/network: internal", refused: true,
			says: "needs a public load balancer",
		},
		"another class": {config: onAWS, spec: "loadBalancerClass: example.com/lb", says: "left to the controller of"},
		"LBC's class":   {config: onAWS, spec: "loadBalancerClass: service.k8s.aws/nlb", says: "left to the AWS Load"},
		"LBC's class, replaced": {
			config: onAWS + "aws: {loadBalancerController: {replace: true}}",
			spec:   "loadBalancerClass: service.k8s.aws/nlb", says: "gets an internal network load balancer",
		},
		"no class, beside another controller": {config: onAWS + "servicesOnly: true", says: "left to the cluster's"},
		"a certificate of another namespace": {
			config:      onAWS + "policy: {certificates: [{match: ['*'], namespaces: [bank]}]}",
			annotations: awsKey + "ssl-cert: '" + certificate + "'", refused: true,
			says: `add "shop" to policy.certificates[0].namespaces`,
		},
		"a certificate of its own": {
			config:      onAWS + "policy: {certificates: [{match: ['*/shop'], namespaces: [shop]}]}",
			annotations: awsKey + "ssl-cert: '" + certificate + "'", says: "whether the account has",
		},
		"an address that is not granted": {
			config: fmt.Sprintf(eipPolicy, "eipalloc-1"), annotations: eip, refused: true, says: "may not use address",
		},
		"an address that may be granted by its IP": {
			config: fmt.Sprintf(eipPolicy, "192.0.2.7"), annotations: eip, says: "under another of its names",
		},
		"a forbidden network": {
			config: onAWS + "networks: {external: {namespaces: [edge]}}", refused: true, says: "external",
		},
		"DigitalOcean":           {config: onDO, says: "gets a public REGIONAL_NETWORK load balancer"},
		"DigitalOcean, with TLS": {config: onDO, annotations: doKey + "certificate-name: shop", says: "public REGIONAL load"},
		"DigitalOcean, pods":     {config: onDO, annotations: "mooring.dev/targets: pods", refused: true, says: "not to pods"},
		"DigitalOcean, bad size": {config: onDO, annotations: doKey + "size-unit: big", refused: true, says: "size-unit"},
		"AWS's key on DigitalOcean": {
			config: onDO, annotations: awsKey + "internal: 'true'", refused: true, says: "does not make the load balancer private",
		},
		"the fake": {config: "provider: fake\nfake: {state: /none/state.json}", says: "gets a public load balancer"},
	} {
		t.Run(name, func(t *testing.T) {
			out, failed := checkOffline(t, test.config, manifestOf(test.annotations, test.spec))
			assert.Contains(t, out, test.says)
			assert.Equal(t, test.refused, failed, out)
		})
	}
}

func TestCheckOfflineTakesAnExportedServiceForANewOne(t *testing.T) {
	const status = "status: {loadBalancer: {ingress: [{hostname: a.example}]}}"
	out, failed := checkOffline(t, onAWS, manifestOf("mooring.dev/networks: internal", "")+status)
	assert.True(t, failed, out)
	assert.Contains(t, out, "mooring.dev/networks")
}

func TestCheckOfflineFailsIfTheCommandBeforeItPrintedNothing(t *testing.T) {
	out, failed := checkOffline(t, onAWS, "")
	assert.True(t, failed)
	assert.Contains(t, out, "it is empty")

	_, failed = checkOffline(t, onAWS, "\n")
	assert.False(t, failed, "a chart may render nothing")
}

func TestCheckOfflineFindsAServiceWithAWrongAPIVersion(t *testing.T) {
	manifest := strings.Replace(manifestOf("", ""), "apiVersion: v1\nkind: Service", "apiVersion: apps/v1\nkind:\n  Service", 1)
	out, failed := checkOffline(t, onAWS, manifest)
	assert.True(t, failed)
	assert.Contains(t, out, `apiVersion is "apps/v1"`)
}

func TestCheckOfflineTakesTheNamespaceFromItsFlag(t *testing.T) {
	config := onAWS + "networks: {external: {namespaces: [edge]}}"
	manifest := strings.Replace(manifestOf("", ""), "namespace: shop,", "", 1)
	out, failed := checkOffline(t, config, manifest)
	assert.True(t, failed)
	assert.Contains(t, out, "give it with -n")

	out, failed = checkOffline(t, config, manifest, "-n", "edge", "-o", "json")
	assert.False(t, failed)
	var report check.ManifestReport
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Len(t, report.Services, 1)
	assert.Equal(t, "edge/web", report.Services[0].Service)
	assert.True(t, report.Services[0].Public)
}

func TestCheckOfflineGivesTheClassThatTheWebhookWould(t *testing.T) {
	config := onAWS + "servicesOnly: true\naws: {loadBalancerController: {replace: true}}"
	manifest := manifestOf("mooring.dev/retain: maybe", "")
	out, failed := checkOffline(t, config, manifest)
	assert.False(t, failed)
	assert.Contains(t, out, "add --class-webhook")

	out, failed = checkOffline(t, config, manifest, "--class-webhook")
	assert.True(t, failed)
	assert.Contains(t, out, "REFUSED; it asks for an internal network load balancer")
}

func TestCheckOfflineFailsOnWhatItCannotRead(t *testing.T) {
	out, failed := checkOffline(t, onAWS, manifestOf("", ""), "-f", "missing\x1b[2J.yaml")
	assert.True(t, failed)
	assert.Contains(t, out, `missing\x1b[2J.yaml: cannot be read: no such file`)
	assert.Contains(t, out, "gets a public")
}
