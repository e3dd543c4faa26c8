package rolloutcost

import (
	"fmt"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// attachToOneNLB makes an NLB with a listener for each Service, and a target group like those that Mooring makes.
func attachToOneNLB(r *rig, deployments []*deployment) {
	t, ctx := r.t, r.t.Context()
	keys := credentials.NewStaticCredentialsProvider(awssim.DefaultAccessKey, "simulated", "")
	toSim := &http.Client{Transport: r.sim}
	endpoint := new("http://127.0.0.1:1")
	elb := elbv2.New(elbv2.Options{
		Region: awssim.DefaultRegion, Credentials: keys, HTTPClient: toSim, BaseEndpoint: endpoint,
	})
	network := ec2.New(ec2.Options{
		Region: awssim.DefaultRegion, Credentials: keys, HTTPClient: toSim, BaseEndpoint: endpoint,
	})

	firewall, err := network.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName: new("edge"), Description: new("edge"), VpcId: &r.network.VPC.ID,
	})
	require.NoError(t, err)
	edge := &elbv2.CreateLoadBalancerInput{
		Name: new("edge"), Type: elbv2types.LoadBalancerTypeEnumNetwork, SecurityGroups: []string{*firewall.GroupId},
	}
	for _, subnet := range r.network.Public {
		edge.Subnets = append(edge.Subnets, subnet.ID)
	}
	balancer, err := elb.CreateLoadBalancer(ctx, edge)
	require.NoError(t, err)

	services := r.client.CoreV1().Services("default")
	for i, d := range deployments {
		group, err := elb.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
			Name: &d.name, VpcId: &r.network.VPC.ID, Protocol: "TCP", Port: new(int32(podPort)), TargetType: "ip",
			HealthCheckIntervalSeconds: new(int32(5)), HealthCheckTimeoutSeconds: new(int32(4)),
			HealthyThresholdCount: new(int32(2)), UnhealthyThresholdCount: new(int32(2)),
			Tags: []elbv2types.Tag{{Key: new(cloud.GrantTag), Value: new("blue/default/" + d.name)}},
		})
		require.NoError(t, err)
		_, err = elb.CreateListener(ctx, &elbv2.CreateListenerInput{
			LoadBalancerArn: balancer.LoadBalancers[0].LoadBalancerArn, Protocol: "TCP", Port: new(int32(1000 + i)),
			DefaultActions: []elbv2types.Action{{Type: "forward", TargetGroupArn: group.TargetGroups[0].TargetGroupArn}},
		})
		require.NoError(t, err)

		service, err := services.Get(ctx, d.name, metav1.GetOptions{})
		require.NoError(t, err)
		service.Annotations = map[string]string{cloud.TargetGroupsKey: "80=" + d.name}
		_, err = services.Update(ctx, service, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
}

// addAndRemovePod gives each Service another pod and takes one away, and returns the cloud calls that this took.
func addAndRemovePod(t *testing.T, services int, prepare ...func(*rig, []*deployment)) int {
	r := newRig(t, 2*replicas*services)
	var deployments []*deployment
	for i := range services {
		deployments = append(deployments, r.deploy(fmt.Sprintf("web%03d", i)))
	}
	for _, step := range prepare {
		step(r, deployments)
	}
	defer r.start(1000)()
	time.Sleep(time.Minute)
	r.calls()

	for _, d := range deployments {
		d.startPod(nil)
		d.writeSlice()
	}
	time.Sleep(20 * time.Second)
	for _, d := range deployments {
		d.pods = d.pods[1:]
		d.writeSlice()
	}
	time.Sleep(20 * time.Second)
	assert.Len(t, r.sim.Writes(), 2*services)
	calls, byAction := r.calls()
	t.Logf("%d calls: %s", calls, byAction)
	return calls
}

func TestAttachedServicesCostNoMoreCallsThanOthers(t *testing.T) {
	const services = 40
	type measure func(*testing.T, int, ...func(*rig, []*deployment)) int
	// In a rollout, the simulator's jitter decides how often health is read.
	for name, test := range map[string]struct {
		measure
		margin float64
	}{"a change of targets": {addAndRemovePod, 1}, "a rollout": {rollOut, 1.1}} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv("MOORING_SOAK") == "" && name == "a rollout" {
				t.Skip("it takes a while; set MOORING_SOAK to run it")
			}
			var own, attached int
			synctest.Test(t, func(t *testing.T) { own = test.measure(t, services) })
			synctest.Test(t, func(t *testing.T) { attached = test.measure(t, services, attachToOneNLB) })
			assert.LessOrEqual(t, float64(attached), test.margin*float64(own))
		})
	}
}
