package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
	"mooring.dev/mooring/pkg/loadbalancer"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const (
	replaceLBC = "--set=config.aws.loadBalancerController.replace=true"
	// podPort is the Services' port too.
	podPort = 80
)

// eksPod is a pod on a Node, with the interface that its status and its annotation claim.
type eksPod struct {
	name, node string
	nic        awssim.Interface
}

// runPods stands in for the kubelet and the EndpointSlice controller. The pods have long been ready.
func (e eks) runPods(app string, pods ...eksPod) {
	e.t.Helper()
	ctx, client := e.t.Context(), e.Client.CoreV1().Pods("default")
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{GenerateName: app, Labels: map[string]string{discoveryv1.LabelServiceName: app}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("tcp-80"), Port: new(int32(podPort))}},
	}
	since := metav1.NewTime(time.Now().Add(-time.Hour))
	for _, pod := range pods {
		ip := pod.nic.PrivateIPs[0]
		object, err := client.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name: pod.name, Labels: map[string]string{"app": app},
				Annotations: map[string]string{
					"vpc.amazonaws.com/pod-eni": fmt.Sprintf(`[{"eniId": %q, "privateIp": %q}]`, pod.nic.ID, ip),
				},
			},
			Spec: corev1.PodSpec{NodeName: pod.node, Containers: []corev1.Container{{Name: app, Image: app}}},
		}, metav1.CreateOptions{})
		require.NoError(e.t, err)
		object.Status.PodIPs = []corev1.PodIP{{IP: ip}}
		object.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.ContainersReady, Status: corev1.ConditionTrue, LastTransitionTime: since},
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: since},
		}
		_, err = client.UpdateStatus(ctx, object, metav1.UpdateOptions{})
		require.NoError(e.t, err)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{ip}, NodeName: &pod.node,
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: "default", Name: pod.name, UID: object.UID},
		})
	}
	_, err := e.Client.DiscoveryV1().EndpointSlices("default").Create(ctx, slice, metav1.CreateOptions{})
	require.NoError(e.t, err)
}

func (e eks) addGroup(name string) string {
	return e.sim.AddSecurityGroup(awssim.SecurityGroup{VPCID: e.env.VPC.ID, Name: name}).ID
}

// addClusterGroup adds a group with the tags that EKS gives a cluster security group.
func (e eks) addClusterGroup(name string) string {
	return e.sim.AddSecurityGroup(awssim.SecurityGroup{
		VPCID: e.env.VPC.ID, Name: name,
		Tags: awssim.Tags{"kubernetes.io/cluster/blue": "owned", "aws:eks:cluster-name": "blue"},
	}).ID
}

func (e eks) addFargatePod(name, group string) eksPod {
	nic, providerID := e.sim.AddFargatePod(e.env.Private[1], group)
	joinManaged(e.t, e.Test, path.Base(providerID), providerID, nil)
	return eksPod{name, path.Base(providerID), nic}
}

func (e eks) addTrunk(instance awssim.Instance) awssim.Interface {
	return e.sim.AttachInterface(instance.ID, awssim.Interface{
		SubnetID: instance.Interfaces[0].SubnetID, Type: "trunk", SecurityGroupIDs: []string{e.env.NodeGroup.ID},
	})
}

// admitsMooring reports whether a rule of Mooring's admits one of the load balancer's groups.
func (e eks) admitsMooring(group string) bool {
	balancer := e.balancer()
	return slices.ContainsFunc(e.sim.State().SecurityGroups[group].Rules, func(rule awssim.Rule) bool {
		return slices.Contains(balancer.SecurityGroupIDs, rule.Source) && strings.Contains(rule.Description, "mooring")
	})
}

// awaitPods waits until just these pods are targets, and their groups admit the load balancer.
func (e eks) awaitPods(pods ...eksPod) {
	e.t.Helper()
	var addresses []string
	for _, pod := range pods {
		addresses = append(addresses, pod.nic.PrivateIPs[0])
	}
	e.await("the targets", awsTargets, addresses...)
	e.Until("the rules", func() error {
		for _, pod := range pods {
			if !slices.ContainsFunc(pod.nic.SecurityGroupIDs, e.admitsMooring) {
				return fmt.Errorf("no group of pod %s admits the load balancer", pod.name)
			}
		}
		return nil
	})
}

func podService(name string) *corev1.Service {
	return withClass(loadbalancer.Class, harness.LoadBalancer(name, map[string]string{"mooring.dev/targets": "pods"}))
}

func testFargateAlone(t *testing.T, e eks) {
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			e.sim.ServeHTTP(w, r)
			return
		}
		assert.Equal(t, eksRole, r.FormValue("RoleArn"))
		assert.NotEmpty(t, r.FormValue("WebIdentityToken"))
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
			<Expiration>%s</Expiration></Credentials>
			</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
			eksKey, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}))
	t.Cleanup(sts.Close)
	group := e.addClusterGroup("fargate")
	pod := e.addFargatePod("real", group)
	// This Node names a database's address, and the next pod claims it.
	database := e.sim.AddInterface(awssim.Interface{SubnetID: e.env.Private[0].ID, Requester: "amazon-rds"})
	joinManaged(t, e.Test, "fargate-forged", "aws:///us-east-1a/1/fargate-"+database.PrivateIPs[0], nil)
	stranger, _ := e.sim.AddFargatePod(e.env.Private[1], group)
	e.runPods("fargate", pod, eksPod{"database", "fargate-forged", database}, eksPod{"stranger", pod.node, stranger})
	before := e.Node(pod.node)

	setup := e.setup(e.install("--set=credentials.roleARN=" + eksRole))
	e.Start(setup.WithEnv("AWS_ENDPOINT_URL="+sts.URL, "AWS_ENDPOINT_URL_STS="+sts.URL))
	e.Expose(podService("fargate"))
	e.awaitPods(pod)
	e.AwaitEvent(harness.OnService("fargate"), "PodsLeftOut", "database")
	e.AwaitEvent(harness.OnService("fargate"), "PodsLeftOut", "stranger")
	chartAWS{Sim: e.sim}.assertOnlyKeyUsed(t, eksKey)

	e.Expose(withClass(loadbalancer.Class, harness.LoadBalancer("nodes", nil)))
	e.AwaitEvent(harness.OnService("nodes"), "NoTargets")
	for _, name := range []string{"fargate", "nodes"} {
		e.DeleteService(name)
		e.AwaitServiceGone(name)
	}
	assert.Empty(t, e.sim.State().SecurityGroups[group].Rules)
	e.assertLeftAlone(before)
	e.DeleteNode("fargate-forged")
}

func testBranchInterfaces(t *testing.T, e eks, node awssim.Instance) {
	trunk := e.addTrunk(node)
	own, other, beside := e.addGroup("own"), e.addGroup("other"), e.addGroup("beside")
	first := eksPod{"first", "a", e.sim.AddBranchInterface(trunk, own)}
	both := eksPod{"both", "a", e.sim.AddBranchInterface(trunk, beside, e.env.NodeGroup.ID)}
	// A branch of a machine that is no Node, and an interface that only has the tag.
	elsewhere := e.sim.AddBranchInterface(e.addTrunk(e.env.AddNode(awssim.Instance{})), other)
	tagged := e.sim.AddInterface(awssim.Interface{
		SubnetID: trunk.SubnetID, SecurityGroupIDs: []string{other}, Tags: first.nic.Tags,
	})
	e.runPods("branch", first, both, eksPod{"elsewhere", "a", elsewhere}, eksPod{"tagged", "a", tagged})

	e.Start(e.withPodIdentity(e.install("--set=config.driftInterval=2s")))
	e.Expose(podService("branch"))
	e.awaitPods(first, both)
	e.AwaitEvent(harness.OnService("branch"), "PodsLeftOut", "elsewhere, tagged")

	later := eksPod{"later", "a", e.sim.AddBranchInterface(trunk, e.addGroup("later"))}
	e.runPods("branch", later)
	e.awaitPods(first, both, later)
	for _, group := range []string{other, beside} {
		assert.Empty(t, e.sim.State().SecurityGroups[group].Rules)
	}
	e.DeleteService("branch")
	e.AwaitServiceGone("branch")
	assert.Empty(t, e.sim.State().SecurityGroups[own].Rules)
}

func testHandoverOfPodInterfaces(t *testing.T, e eks, node awssim.Instance) {
	crd, err := os.ReadFile("cluster/testdata/targetgroupbindings.yaml")
	require.NoError(t, err)
	e.Apply(string(crd))
	branch := eksPod{"old-branch", "a", e.sim.AddBranchInterface(e.addTrunk(node), e.addGroup("old-branch"))}
	pods := []eksPod{branch, e.addFargatePod("old-fargate", e.addClusterGroup("old-fargate"))}
	e.runPods("old", pods...)

	service := e.CreateService(withClass(lbcClass, harness.LoadBalancer("old", map[string]string{
		awsPrefix + "scheme": "internet-facing", awsPrefix + "nlb-target-type": "ip",
	})))
	spec := cloud.Spec{Cluster: cloud.Cluster{ID: "blue"}, Service: loadbalancer.Identify(service)}
	spec.Ports = []cloud.Port{{Port: podPort, TargetPort: podPort}}
	spec.PodTargets = true
	for _, pod := range pods {
		spec.Pods = append(spec.Pods, cloud.Target{Address: netip.MustParseAddr(pod.nic.PrivateIPs[0])})
	}
	left := testclouds.ServeAsLBC(t, e.sim, e.env, spec)
	binding, err := json.Marshal(left.Bindings[0])
	require.NoError(t, err)
	e.Until("the binding's kind to be served", func() error { return e.Cluster.Apply(t.Context(), binding) })
	service.Finalizers = []string{left.Finalizer}
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: left.Ingress.Hostname}}
	_, err = e.Client.CoreV1().Services("default").UpdateStatus(t.Context(), service, metav1.UpdateOptions{})
	require.NoError(t, err)

	e.sim.ResetCalls()
	e.Start(e.withPodIdentity(e.install(replaceLBC)))
	e.Until("the binding to go", func() error {
		// The rules are read first: they must be there before that controller withdraws its own.
		admitted := e.admitsMooring(pods[0].nic.SecurityGroupIDs[0]) && e.admitsMooring(pods[1].nic.SecurityGroupIDs[0])
		list, err := e.Client.Discovery().RESTClient().Get().
			AbsPath("/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings").DoRaw(t.Context())
		if err != nil || strings.Contains(string(list), "targetGroupARN") {
			return errors.Join(errors.New("it is still there"), err)
		}
		assert.True(t, admitted, "the binding went before the pods' groups had Mooring's rule")
		return nil
	})
	left.Withdraw()
	service = e.Service("old", hasFinalizers("mooring.dev/load-balancer-cleanup"),
		harness.HasCondition("LoadBalancerSettingsApplied", metav1.ConditionTrue))
	assert.Equal(t, left.Ingress.Hostname, harness.Address(service))
	e.awaitPods(pods...)
	for _, call := range e.sim.Writes() {
		assert.NotEqual(t, "DeregisterTargets", call.Action)
	}
}
