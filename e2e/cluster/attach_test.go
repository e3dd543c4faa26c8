//go:build cluster && linux

package cluster_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/cluster/load"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// attachedCheckPort is the healthCheckNodePort that the owner's group checks. Kubernetes gives out the
// lowest ports of the range last.
const attachedCheckPort = 30011

// testRolloutBehindAttachedGroups moves all pods to another zone, behind an NLB's and an ALB's groups.
func testRolloutBehindAttachedGroups(t *testing.T, c *cluster.Cluster) {
	from, to := blueNodes(c)[0], blueNodes(c)[2]
	o := newOwner(t, c)
	a := &apps{Cluster: c}
	attach := func(name, balancerType string, group []string, changes ...cluster.Change) {
		o.forward(o.createBalancer(name, balancerType), map[string]int{o.createGroup(name, group...): 1})
		a.services = append(a.services, o.expose(name, changes...))
	}
	attach("attached-pods", "network", []string{"TargetType", "ip"})
	attach("attached-alb", "application", []string{"TargetType", "ip", "Protocol", "HTTP"})
	attach("attached-local", "network",
		[]string{"HealthCheckProtocol", "HTTP", "HealthCheckPort", strconv.Itoa(attachedCheckPort)},
		pool("blue"), policy(local), func(s *corev1.Service) { s.Spec.HealthCheckNodePort = attachedCheckPort })
	for _, service := range a.services {
		service.Host(t)
		c.Deploy(t, cluster.Workload(service.Name, 2, map[string]string{corev1.LabelHostname: from.Name}))
	}
	a.services[0].AwaitServing(t, c.PodAddresses(t, a.services[0].Name)...)
	a.services[1].AwaitServing(t, c.PodAddresses(t, a.services[1].Name)...)
	a.services[2].AwaitServing(t, from.Address)

	a.test(t, "other-zone", func(t *testing.T) {
		a.moveTo(t, to)
		a.awaitPodsOn(t, to)
	})
}

// testMoveByWeight moves a listener's traffic from one attached Service to another, as from a blue
// cluster to a green one, and then deletes the first.
func testMoveByWeight(t *testing.T, c *cluster.Cluster) {
	o := newOwner(t, c)
	balancer := o.createBalancer("weights", "network")
	blueGroup := o.createGroup("weights-blue", "TargetType", "ip")
	greenGroup := o.createGroup("weights-green", "TargetType", "ip")
	o.forward(balancer, map[string]int{blueGroup: 100, greenGroup: 0})
	blue := o.expose("weights-blue")
	green := o.expose("weights-green")
	onBlueNodes := map[string]string{"pool": "blue"}
	c.Deploy(t, cluster.Workload(blue.Name, 1, onBlueNodes), cluster.Workload(green.Name, 1, onBlueNodes))
	blue.AwaitServing(t, slices.Concat(c.PodAddresses(t, blue.Name), c.PodAddresses(t, green.Name))...)
	require.Equal(t, blue.Host(t), green.Host(t))

	answeredBy := func(services ...*cluster.Service) {
		green.AwaitReplies(t, c.Client, cluster.WebPort, func(replies []load.Reply) error {
			return onlyAndAllOf(replies, services)
		})
	}
	clients := []*cluster.Service{green}
	answeredBy(blue)
	assertNoLoss(t, clients, thousandRequests(t, c, clients, func() {
		o.forward(balancer, map[string]int{blueGroup: 50, greenGroup: 50})
		answeredBy(blue, green)
		// A weight of 0 would close blue's connections. A group that leaves the listener keeps them.
		o.forward(balancer, map[string]int{greenGroup: 100})
		answeredBy(green)
		time.Sleep(c.Scaled(time.Minute))
		// The two share a node rule, which must pass to green if it was blue's.
		c.Kubectl(t, "delete", "service", blue.Name)
		require.Empty(t, o.aws.Sim.State().TargetGroups[blueGroup].Targets)
		time.Sleep(c.Scaled(time.Minute))
	}))
}

// onlyAndAllOf accepts replies that came from each of the Services' pods, and from no others.
func onlyAndAllOf(replies []load.Reply, services []*cluster.Service) error {
	counted := 0
	for _, service := range services {
		before := counted
		for _, reply := range replies {
			if strings.HasPrefix(reply.Pod, service.Name) {
				counted++
			}
		}
		if counted == before {
			return fmt.Errorf("%s gave none of the replies %v", service.Name, replies)
		}
	}
	if counted < len(replies) {
		return fmt.Errorf("another Service gave some of the replies %v", replies)
	}
	return nil
}

// owner makes load balancers and target groups as Terraform would, with credentials of its own.
type owner struct {
	t       *testing.T
	cluster *cluster.Cluster
	aws     *cluster.AWS
	kind    cluster.Kind
}

const ownerKey = "AKIAGROUPOWNER000000"

func newOwner(t *testing.T, c *cluster.Cluster) *owner {
	aws := c.Cloud.(*cluster.AWS)
	aws.Sim.SetKey(awssim.Key{ID: ownerKey})
	kinds := aws.Kinds()
	return &owner{t: t, cluster: c, aws: aws, kind: kinds[slices.IndexFunc(kinds, isNLB)]}
}

// call makes one request to ELB. The parameters are names and values in turn.
func (o *owner) call(action string, parameters ...string) {
	form := url.Values{"Version": {"2015-12-01"}, "Action": {action}}
	for pair := range slices.Chunk(parameters, 2) {
		form.Set(pair[0], pair[1])
	}
	request := httptest.NewRequestWithContext(o.t.Context(), http.MethodPost, "/", strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization",
		fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/20000101/%s/", ownerKey, awssim.DefaultRegion))
	reply := httptest.NewRecorder()
	o.aws.Sim.ServeHTTP(reply, request)
	require.Equal(o.t, http.StatusOK, reply.Code, "%s: %s", action, reply.Body)
}

// createBalancer returns the ARN of one that balances across zones, as the guides advise.
func (o *owner) createBalancer(name, balancerType string) (arn string) {
	environment := o.aws.Environment
	group := o.aws.Sim.AddSecurityGroup(awssim.SecurityGroup{
		VPCID: environment.VPC.ID,
		Rules: []awssim.Rule{{Protocol: "tcp", FromPort: cluster.WebPort, ToPort: cluster.WebPort, Source: "0.0.0.0/0"}},
	})
	parameters := []string{"Name", name, "Type", balancerType, "SecurityGroups.member.1", group.ID}
	for i, subnet := range environment.Public {
		parameters = append(parameters, fmt.Sprintf("Subnets.member.%d", i+1), subnet.ID)
	}
	o.call("CreateLoadBalancer", parameters...)
	for _, balancer := range o.aws.Sim.State().LoadBalancers {
		if balancer.Name == name {
			arn = balancer.ARN
		}
	}
	o.call("ModifyLoadBalancerAttributes", "LoadBalancerArn", arn,
		"Attributes.member.1.Key", "load_balancing.cross_zone.enabled", "Attributes.member.1.Value", "true")
	return arn
}

// createGroup returns the ARN of one that is granted to the Service that expose makes for the name.
func (o *owner) createGroup(name string, parameters ...string) (arn string) {
	grant := "blue/" + cluster.Namespace + "/" + o.kind.Name + "-" + name
	o.call("CreateTargetGroup", append([]string{
		"Name", name, "Protocol", "TCP", "Port", "80", "VpcId", o.aws.Environment.VPC.ID,
		"HealthCheckIntervalSeconds", "10", "HealthCheckTimeoutSeconds", "9",
		"HealthyThresholdCount", "2", "UnhealthyThresholdCount", "3",
		"Tags.member.1.Key", "mooring.dev/attach", "Tags.member.1.Value", grant,
	}, parameters...)...)
	for _, group := range o.aws.Sim.State().TargetGroups {
		if group.Name == name {
			arn = group.ARN
		}
	}
	if o.aws.Sim.State().TargetGroups[arn].Protocol == "TCP" {
		o.call("ModifyTargetGroupAttributes", "TargetGroupArn", arn, "Attributes.member.1.Value", "false",
			"Attributes.member.1.Key", "target_health_state.unhealthy.connection_termination.enabled")
	}
	return arn
}

// forward gives the groups their weights on the load balancer's one listener.
func (o *owner) forward(balancer string, weights map[string]int) {
	state := o.aws.Sim.State()
	parameters := []string{"DefaultActions.member.1.Type", "forward"}
	protocol := ""
	n := 0
	for group, weight := range weights {
		n++
		member := fmt.Sprintf("DefaultActions.member.1.ForwardConfig.TargetGroups.member.%d.", n)
		parameters = append(parameters, member+"TargetGroupArn", group, member+"Weight", strconv.Itoa(weight))
		protocol = state.TargetGroups[group].Protocol
	}
	if listeners := state.LoadBalancers[balancer].Listeners; len(listeners) > 0 {
		o.call("ModifyListener", append(parameters, "ListenerArn", listeners[0].ARN)...)
		return
	}
	o.call("CreateListener", append(parameters,
		"LoadBalancerArn", balancer, "Port", strconv.Itoa(cluster.WebPort), "Protocol", protocol)...)
}

// expose creates a Service that is attached to the group of that name, for a Deployment of the Service's name.
func (o *owner) expose(name string, changes ...cluster.Change) *cluster.Service {
	attach := annotate(map[string]string{"mooring.dev/target-groups": fmt.Sprint(cluster.WebPort, "=", name)})
	return o.cluster.Expose(o.t, o.kind, name, o.kind.Name+"-"+name, append(changes, attach)...)
}
