//go:build cluster && linux

package cluster

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// AWSAnnotation is the prefix of AWS's annotations.
const AWSAnnotation = "service.beta.kubernetes.io/aws-load-balancer-"

// AWS is the simulated AWS. Mooring has only the rights that `mooring iam-policy` prints, or, if an earlier release
// was installed, those of the policy that it shipped.
type AWS struct {
	Sim         *awssim.Sim
	Environment *awssim.Environment
	// TimeScale shortens AWS's delays and health check intervals, which add up to minutes. Mooring's delays shrink
	// and its rate of calls rises to match. Default: 0.2. MOORING_AWS_TIME_SCALE outranks it.
	TimeScale float64

	// scoped means that the policy is the printed one.
	scoped bool
}

// NewAWS returns a cloud for Run.
func NewAWS() *AWS { return &AWS{} }

func (a *AWS) start(t *testing.T) (http.Handler, traffic.Source, float64) {
	scale, err := strconv.ParseFloat(cmp.Or(os.Getenv("MOORING_AWS_TIME_SCALE"), "0"), 64)
	require.NoError(t, err, "MOORING_AWS_TIME_SCALE")
	a.TimeScale = cmp.Or(scale, a.TimeScale, 0.2)
	a.Sim = awssim.New()
	a.Sim.Configure(func(o *awssim.Options) {
		o.Latency = apiLatency
		o.NoServiceLinkedRole = true
		o.CheckEC2Permissions = true
		o.ProvisionTime = 2 * time.Second
		o.TimeScale = a.TimeScale
		o.RegistrationTime = 30 * time.Second
		o.DeregistrationLag = 180 * time.Second
		o.UnhealthyLag = 40 * time.Second
		o.ClassicDeregistrationLag = 10 * time.Second
	})
	a.Environment = a.Sim.AddEnvironment(clusterID)
	return a.Sim, a.Sim.Traffic(), a.TimeScale
}

// Kinds implements Cloud.
func (a *AWS) Kinds() []Kind {
	proxy := map[string]string{AWSAnnotation + "proxy-protocol": "*"}
	scaled := func(d time.Duration) time.Duration { return time.Duration(float64(d) * a.TimeScale) }
	return []Kind{{
		Name: "nlb", Annotations: map[string]string{AWSAnnotation + "type": "nlb"}, ProxyProtocol: proxy,
		PreservesClient: true, TargetsPods: true, CarriesUDP: true, Sticky: true,
		Detection: scaled((3*5 + 4 + 40) * time.Second),
	}, {
		Name: "classic", Annotations: map[string]string{AWSAnnotation + "type": "classic"}, ProxyProtocol: proxy,
		Detection: scaled((3*5 + 4) * time.Second),
	}}
}

// Writes implements Cloud.
func (a *AWS) Writes() []string {
	return lo.Map(a.Sim.Writes(), func(call awssim.Call, _ int) string {
		return fmt.Sprint(call.Action, " ", call.Result, " ", call.Params)
	})
}

// Resources implements Cloud.
func (a *AWS) Resources() []string {
	state := a.Sim.State()
	ids := lo.Keys(state.TargetGroups)
	for arn, balancer := range state.LoadBalancers {
		ids = append(ids, arn)
		for _, listener := range balancer.Listeners {
			ids = append(ids, listener.ARN)
		}
	}
	// One that is made again has the same name, but not the same DNS name.
	for _, balancer := range state.ClassicBalancers {
		ids = append(ids, balancer.DNSName)
	}
	ids = append(ids, lo.Keys(state.SecurityGroups)...)
	slices.Sort(ids)
	return lo.Without(ids, a.Environment.NodeGroup.ID, a.Environment.VPC.DefaultGroupID)
}

// ClusterResources implements Cloud.
func (a *AWS) ClusterResources() []string { return nil }

func (a *AWS) launch(node *Node) string {
	addresses := []string{node.Address.String()}
	for address := node.Pods.Addr(); node.Pods.Contains(address); address = address.Next() {
		addresses = append(addresses, address.String())
	}
	return a.Environment.AddNode(awssim.Instance{Interfaces: []awssim.Interface{
		{SubnetID: a.Environment.Private[node.zone].ID, PrivateIPs: addresses},
	}}).ProviderID()
}

func (a *AWS) terminate(node *Node) error { //nolint:unparam // The other clouds can fail.
	a.Sim.SetInstanceState(node.ProviderID[strings.LastIndex(node.ProviderID, "/")+1:], awssim.Terminated)
	return nil
}

func (a *AWS) prepare(t *testing.T, release Release) (string, map[string]string) {
	a.scoped = release == Current
	if !a.scoped {
		text, err := os.ReadFile(release.deploy + "/iam-policy.json")
		require.NoError(t, err)
		a.setPolicy(string(text))
	}
	return fmt.Sprintf(awsValues, clusterID, awssim.DefaultRegion, a.Environment.VPC.ID, 1/a.TimeScale, cloudURL),
		map[string]string{"access-key-id": awssim.DefaultAccessKey, "secret-access-key": "simulated"}
}

func (a *AWS) commandLine() (flags, environment []string) {
	flags = []string{"--cloud-provider=aws", "--region=" + awssim.DefaultRegion}
	environment = []string{
		"AWS_ENDPOINT_URL=" + cloudURL, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + awssim.DefaultAccessKey, "AWS_SECRET_ACCESS_KEY=simulated",
	}
	return flags, environment
}

const awsValues = `
config:
  provider: aws
  clusterID: %s
  aws: {region: %s, vpcID: %s, rateMultiplier: %g}
extraEnv:
  - {name: AWS_ENDPOINT_URL, value: %q}
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
`
