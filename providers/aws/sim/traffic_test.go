package sim_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
	"mooring.dev/mooring/e2e/dataplane"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

var inside, outside = netip.MustParseAddr("203.0.113.10"), netip.MustParseAddr("198.51.100.10")

func (f *fixture) allow(groupID string, port int, source string) {
	f.sim.AddRule(groupID, awssim.Rule{Protocol: "tcp", FromPort: port, ToPort: port, Source: source})
}

func (f *fixture) path() traffic.LoadBalancer { return f.sim.Traffic().LoadBalancers()[0] }

// reaches says whether the first target's groups admit checks, and each client.
func (f *fixture) reaches() []bool {
	target := f.path().Pools[0].Targets[0]
	return []bool{target.CheckAdmitted, target.Clients[30080].Admits(inside), target.Clients[30080].Admits(outside)}
}

func TestRealHealthChecksFeedTheAPI(t *testing.T) {
	f := setUp(t)
	var status atomic.Int32
	status.Store(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(status.Load()))
		_, _ = io.WriteString(w, "pod")
	}))
	t.Cleanup(server.Close)
	port := netip.MustParseAddrPort(server.Listener.Addr().String()).Port()
	plane := dataplane.Start(f.sim.Traffic(), dataplane.Options{TimeScale: 0.001, Logf: t.Logf})
	t.Cleanup(plane.Close)

	node := f.env.AddNode(awssim.Instance{Interfaces: []awssim.Interface{{PrivateIPs: []string{"127.0.0.1"}}}})
	lb, group := must(f.createNLB("web",
		balancerInput{})), must(f.createTargetGroup("web", "TCP", groupInput{HealthCheckProtocol: "HTTP"}))
	must(f.listen(lb, "TCP", 80, group))
	// When DNS fails open, it lists the zone without a target too.
	require.NoError(t, f.setAttribute(lb, "load_balancing.cross_zone.enabled", "true"))
	must(f.v2.RegisterTargets(t.Context(), &elbv2.RegisterTargetsInput{
		TargetGroupArn: group, Targets: []types.TargetDescription{{Id: &node.ID, Port: new(int32(port))}},
	}))
	await := func(want string) {
		require.Eventually(t, func() bool {
			state, reason := f.sim.TargetHealth(*group, awssim.Target{ID: node.ID, Port: int(port)})
			return state+" "+reason == want
		}, 20*time.Second, time.Millisecond, want)
	}
	await("unhealthy Target.Timeout")
	f.allow(f.env.NodeGroup.ID, int(port), "0.0.0.0/0")
	await("healthy ")
	status.Store(http.StatusServiceUnavailable)
	await("unhealthy Target.ResponseCodeMismatch")

	address, _ := plane.Address(*f.describeNLB(lb).DNSName, 80)
	response := must(server.Client().Get(fmt.Sprint("http://", address)))
	defer func() { _ = response.Body.Close() }()
	require.Equal(t, "pod", string(must(io.ReadAll(response.Body))), "the load balancer fails open")
}

func TestWithoutASecurityGroupTheNodesRulesSeeClientsOnlyIfPreserved(t *testing.T) {
	f := setUp(t)
	lb, group := must(f.createNLB("web", balancerInput{})), must(f.createTargetGroup("web", "TCP", groupInput{}))
	must(f.listen(lb, "TCP", 80, group))
	require.NoError(t, f.register(group, f.nodes(1)...))
	require.True(t, f.path().Listeners[0].Clients.Admits(outside))
	require.Equal(t, []bool{false, false, false}, f.reaches())

	f.allow(f.env.NodeGroup.ID, 30080, "203.0.113.0/24")
	require.Equal(t, []bool{false, true, false}, f.reaches())
	f.allow(f.env.NodeGroup.ID, 30080, f.env.Public[0].CIDR)
	require.Equal(t, []bool{true, true, false}, f.reaches())
	require.NoError(t, f.setGroupAttribute(group, "preserve_client_ip.enabled", "false"))
	require.Equal(t, []bool{true, true, true}, f.reaches())
	require.NoError(t, f.setAttribute(lb, "load_balancing.cross_zone.enabled", "true"))
	require.Equal(t, []bool{false, false, false}, f.reaches(), "the other zone is shut out")
}

func TestAPodIsBehindTheGroupsOfItsInterface(t *testing.T) {
	f := setUp(t)
	f.sim.Configure(func(o *awssim.Options) { o.RegistrationTime, o.DeregistrationLag = time.Minute, time.Minute })
	front, pods := must(f.createGroup("front")), must(f.createGroup("pods"))
	f.allow(front, 80, f.sim.AddPrefixList(awssim.PrefixList{CIDRs: []string{"203.0.113.0/24"}}).ID)
	f.env.AddNode(awssim.Instance{
		Interfaces: []awssim.Interface{{}, {Prefixes: []string{"10.0.40.16/28"}, SecurityGroupIDs: []string{pods}}},
	})
	group := must(f.createTargetGroup("web", "TCP", groupInput{TargetType: "ip"}))
	must(f.listen(must(f.createNLB("web", balancerInput{SecurityGroups: []string{front}})), "TCP", 80, group))
	require.NoError(t, f.register(group, "10.0.40.17"))
	require.NoError(t, f.setGroupAttribute(group, "proxy_protocol_v2.enabled", "true"))
	listener := f.path().Listeners[0]
	require.Equal(t, []bool{true, false}, []bool{listener.Clients.Admits(inside), listener.Clients.Admits(outside)})
	require.Equal(t, []traffic.Route{{PoolID: *group, Weight: 1, Proxy: traffic.ProxyV2}}, listener.Routes)
	require.Equal(t, traffic.ProxyV2, f.path().Pools[0].Check.Proxy)

	f.allow(f.env.NodeGroup.ID, 30080, front)
	require.Equal(t, []bool{false, false, false}, f.reaches())
	f.allow(pods, 30080, front)
	require.Equal(t, []bool{true, true, true}, f.reaches())

	for i, phase := range []traffic.Phase{
		traffic.Registering, traffic.Registered, traffic.Deregistering, traffic.Draining,
	} {
		if phase == traffic.Deregistering {
			f.deregister(group, "10.0.40.17")
		}
		require.Equal(t, phase, f.path().Pools[0].Targets[0].Phase, "step %d", i)
		f.sim.Advance(time.Minute)
	}
	f.sim.Advance(3 * time.Minute)
	require.Empty(t, f.path().Pools[0].Targets)
}

func TestARuleThatNamesAGroupAdmitsExactlyItsMembers(t *testing.T) {
	f := setUp(t)
	front := must(f.createGroup("front"))
	f.allow(front, 80, f.env.NodeGroup.ID)
	f.env.AddNode(awssim.Instance{Interfaces: []awssim.Interface{{PrivateIPs: numbered("10.0.40.%d", 22)[3:]}}})
	lb := must(f.createNLB("web", balancerInput{SecurityGroups: []string{front}}))
	must(f.listen(lb, "TCP", 80, must(f.createTargetGroup("web", "TCP", groupInput{}))))
	clients := f.path().Listeners[0].Clients
	for i, address := range numbered("10.0.40.%d", 40) {
		require.Equal(t, 3 <= i && i < 22, clients.Admits(netip.MustParseAddr(address)), address)
	}
}

func TestClassicPaths(t *testing.T) {
	f := setUp(t)
	must(f.createClassic("web"))
	must(f.classic.RegisterInstancesWithLoadBalancer(t.Context(), &elb.RegisterInstancesWithLoadBalancerInput{
		LoadBalancerName: web, Instances: []classictypes.Instance{{InstanceId: &f.nodes(1)[0]}},
	}))
	require.False(t, f.path().Listeners[0].Clients.Admits(inside), "the VPC's default group admits no client")
	require.Equal(t, []bool{false, false, false}, f.reaches())
	f.allow(f.env.NodeGroup.ID, 30080, f.env.VPC.DefaultGroupID)
	require.Equal(t, []bool{true, true, true}, f.reaches())

	must(f.classic.CreateLoadBalancerPolicy(t.Context(), &elb.CreateLoadBalancerPolicyInput{
		LoadBalancerName: web, PolicyName: new("proxy"), PolicyTypeName: new("ProxyProtocolPolicyType"),
		PolicyAttributes: []classictypes.PolicyAttribute{
			{AttributeName: new("ProxyProtocol"), AttributeValue: new("true")},
		},
	}))
	must(f.classic.SetLoadBalancerPoliciesForBackendServer(t.Context(),
		&elb.SetLoadBalancerPoliciesForBackendServerInput{
			LoadBalancerName: web, InstancePort: new(int32(30080)), PolicyNames: []string{"proxy"},
		}))
	before := f.path().Listeners[0]
	require.Equal(t, []traffic.Route{{PoolID: f.path().Host, Weight: 1, Port: 30080, Proxy: traffic.ProxyV1}},
		before.Routes)

	listener := *f.describeWeb().ListenerDescriptions[0].Listener
	must(f.classic.DeleteLoadBalancerListeners(t.Context(), &elb.DeleteLoadBalancerListenersInput{
		LoadBalancerName: web, LoadBalancerPorts: []int32{80},
	}))
	must(f.classic.CreateLoadBalancerListeners(t.Context(), &elb.CreateLoadBalancerListenersInput{
		LoadBalancerName: web, Listeners: []classictypes.Listener{listener},
	}))
	require.NotEqual(t, before.ID, f.path().Listeners[0].ID, "the old listener's connections must end")
}

// A data plane asks for this on each new connection.
func BenchmarkTraffic(b *testing.B) {
	sim := awssim.New()
	f := &fixture{sim: sim, env: sim.AddEnvironment("blue")}
	client := elbv2.NewFromConfig(configFor(sim, awssim.DefaultAccessKey))
	var nodes []string
	for i := range 3 {
		pods := awssim.Interface{PrivateIPs: numbered(fmt.Sprint("10.0.", 40+i, ".%d"), 256)}
		nodes = append(nodes, f.env.AddNode(awssim.Instance{Interfaces: []awssim.Interface{pods}}).ID)
	}
	for _, name := range numbered("web%d", 15) {
		lb := must(client.CreateLoadBalancer(b.Context(), &balancerInput{
			Name: &name, Type: "network", Subnets: []string{f.env.Public[0].ID, f.env.Public[1].ID, f.env.Public[2].ID},
		})).LoadBalancers[0].LoadBalancerArn
		group := must(client.CreateTargetGroup(b.Context(), &groupInput{
			Name: &name, Protocol: "TCP", Port: new(int32(30080)), VpcId: &f.env.VPC.ID,
		})).TargetGroups[0].TargetGroupArn
		must(client.CreateListener(b.Context(), &elbv2.CreateListenerInput{
			LoadBalancerArn: lb, Protocol: "TCP", Port: new(int32(80)), DefaultActions: forwardTo(group),
		}))
		must(client.RegisterTargets(b.Context(), &elbv2.RegisterTargetsInput{
			TargetGroupArn: group, Targets: targets(nodes),
		}))
	}
	for b.Loop() {
		sim.Traffic().LoadBalancers()
	}
}
