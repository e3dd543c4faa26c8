// Package health tests the condition LoadBalancerHealthy. It runs the Service and health
// controllers on the simulators, in virtual time, and plays Kubernetes' own controllers itself.
package health

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/app"
	"mooring.dev/mooring/pkg/config"
	healthcontroller "mooring.dev/mooring/pkg/controller/health"
	"mooring.dev/mooring/pkg/controller/service"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/servicestate"
	"mooring.dev/mooring/providers/aws"
	awssim "mooring.dev/mooring/providers/aws/sim"
	"mooring.dev/mooring/providers/digitalocean"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func init() {
	// The fake clientset panics if a watch falls this many events behind.
	watch.DefaultChanSize = 10000
}

const namespace = "default"

// rig is a cluster of three Nodes on one of the simulators.
type rig struct {
	t        *testing.T
	client   *kubefake.Clientset
	recorder *record.FakeRecorder
	api      *apiServer
	nodes    []node
	network  nodeNetwork
	// aws is nil on DigitalOcean.
	aws *awssim.Sim
	// launch adds a Node on AWS, and returns its instance's ID.
	launch func() string
	// driver makes the provider's settings, and variables are its environment.
	driver    func() cloud.Driver
	variables map[string]string
	// rateMultiplier is that of AWS's documented rates, to which the controllers keep.
	rateMultiplier float64
	healthOff      bool
	noDriftChecks  bool
	servicesOnly   bool
	stop           func()
	made           int
}

type node struct {
	name, address string
	// addPodAddress gives the Node's instance another address.
	addPodAddress func() string
}

// nodeNetwork is the first Node's view of the others' port 10256.
type nodeNetwork struct {
	own        netip.Addr
	onLoopback atomic.Bool
}

func (n *nodeNetwork) Addresses() ([]netip.Addr, error) { return []netip.Addr{n.own}, nil }

func (n *nodeNetwork) Connect(_ context.Context, to netip.AddrPort) error {
	if n.onLoopback.Load() || to.Port() != health.KubeProxyPort {
		return syscall.ECONNREFUSED
	}
	return nil
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, recorder: record.NewFakeRecorder(100000), rateMultiplier: 1, stop: func() {}}
	r.client = kubefake.NewSimpleClientset(&corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: uidOf("system")},
	})
	r.api = &apiServer{ObjectTracker: r.client.Tracker(), told: map[string][]string{}}
	r.client.PrependReactor("*", "*", clienttesting.ObjectReaction(r.api))
	return r
}

func uidOf(name string) types.UID { return types.UID(uuid.NewSHA1(uuid.Nil, []byte(name)).String()) }

// onAWS runs a test in virtual time. The test starts the controllers.
func onAWS(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.aws = awssim.New()
		defer r.aws.Close()
		r.aws.Configure(func(o *awssim.Options) {
			o.Quotas.LoadBalancers = 1000
			o.Quotas.ClassicBalancers = 1000
			o.Quotas.RulesPerGroup = 1000
			o.Latency = 100 * time.Millisecond
			o.TimedChecks = true
		})
		environment := r.aws.AddEnvironment("blue")
		r.launch = func() string {
			instance := environment.AddNode(awssim.Instance{})
			nic := instance.Interfaces[0]
			octets := netip.MustParseAddr(nic.PrivateIPs[0]).As4()
			octets[2]++
			last := netip.AddrFrom4(octets)
			r.addNode(instance.ProviderID(), node{instance.ID, nic.PrivateIPs[0], func() string {
				last = last.Next()
				r.aws.AssignAddresses(nic.ID, last.String())
				return last.String()
			}})
			return instance.ID
		}
		for range 3 {
			r.launch()
		}
		r.driver = func() cloud.Driver {
			return &aws.Driver{
				Region: awssim.DefaultRegion, VPCID: environment.VPC.ID, RateMultiplier: r.rateMultiplier, Transport: r.aws,
			}
		}
		r.variables = map[string]string{
			"AWS_ACCESS_KEY_ID": awssim.DefaultAccessKey, "AWS_SECRET_ACCESS_KEY": "simulated",
			"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_EC2_METADATA_DISABLED": "true",
		}
		defer func() { r.stop() }()
		test(r)
	})
}

func onDigitalOcean(t *testing.T, test func(*rig, *dosim.Sim)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		sim := dosim.New(dosim.Options{Latency: 100 * time.Millisecond, ProvisionTime: time.Minute})
		defer sim.Close()
		account := sim.AddAccount("simulated")
		for i := range 3 {
			name := fmt.Sprint("node-", i)
			droplet := account.Droplets.Add(dosim.Droplet{Name: name, Tags: []string{"k8s:blue"}})
			podAddress := func() string { return fmt.Sprint("192.168.0.", r.made) }
			r.addNode(fmt.Sprint("digitalocean://", droplet.ID), node{name, droplet.PrivateIPv4, podAddress})
		}
		r.network.own = netip.MustParseAddr(r.nodes[0].address)
		r.driver = func() cloud.Driver { return &digitalocean.Driver{Region: dosim.DefaultRegion, Transport: sim} }
		r.variables = map[string]string{
			"DO_ACCESS_TOKEN": "simulated", "DO_OVERRIDE_URL": "http://127.0.0.1:1", "DO_METADATA_URL": "http://127.0.0.1:1",
		}
		defer func() { r.stop() }()
		test(r, sim)
	})
}

func (r *rig) addNode(providerID string, added node) {
	r.nodes = append(r.nodes, added)
	_, err := r.client.CoreV1().Nodes().Create(r.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: added.name, UID: uidOf(added.name), Labels: map[string]string{"name": added.name}},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: added.address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

// start stops the controllers if they run, and starts new ones.
func (r *rig) start() {
	r.stop()
	ctx, cancel := context.WithCancel(r.t.Context())
	driver := r.driver()
	_, err := driver.Resolve(cloud.Environment{
		YAML: true, ServicesOnly: r.servicesOnly, Getenv: func(name string) string { return r.variables[name] },
	})
	require.NoError(r.t, err)
	opened, err := core.Open(ctx, &config.Config{
		Provider: driver.Provider(), Driver: driver, ClusterID: "blue", ServicesOnly: r.servicesOnly,
		DriftInterval: metav1.Duration{Duration: config.DefaultDriftInterval},
		NodeAddresses: config.NodeAddresses{Families: []cloud.Family{cloud.IPv4}},
	}, cloud.Unobserved)
	require.NoError(r.t, err)

	informers := app.NewInformers(r.client)
	nodes := informers.Core().V1().Nodes()
	services := informers.Core().V1().Services()
	assembled, err := core.New(ctx, opened, core.Kubernetes{
		Client: r.client, Nodes: nodes.Lister(), Services: services.Lister(), Recorder: r.recorder,
	})
	require.NoError(r.t, err)
	monitor, err := healthcontroller.NewController(assembled, services.Informer(),
		healthcontroller.Options{Off: r.healthOff, Network: &r.network})
	require.NoError(r.t, err)
	controller, err := service.NewController(assembled, services.Informer(), nodes.Informer(),
		service.Options{Workers: 64, CheckDrift: !r.noDriftChecks, ObservePools: monitor.Observe})
	require.NoError(r.t, err)
	informers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())
	synctest.Wait()

	var running sync.WaitGroup
	running.Go(func() { monitor.Run(ctx) })
	running.Go(func() { controller.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
		// Reads that were shared outlive their callers.
		time.Sleep(3 * time.Minute)
		r.stop = func() {}
	}
	synctest.Wait()
}

func (r *rig) service(name string) *corev1.Service {
	found, err := r.api.Get(corev1.SchemeGroupVersion.WithResource("services"), namespace, name)
	require.NoError(r.t, err)
	return found.(*corev1.Service)
}

func (r *rig) state(name string) servicestate.State {
	status, _ := servicestate.Of(r.service(name))
	return status.State
}

// await waits until each Service's condition has the reason, and returns how long that took.
func (r *rig) await(reason cloud.Reason, names ...string) time.Duration {
	r.t.Helper()
	began := time.Now()
	for _, name := range names {
		for health.Told(r.service(name)).Reason != reason {
			require.Less(r.t, time.Since(began), 20*time.Minute, "%s is not %s: %+v", name, reason,
				r.service(name).Status.Conditions)
			time.Sleep(max(100*time.Millisecond, time.Since(began)/100))
		}
	}
	return time.Since(began)
}

// warnings returns the Warning Events since the last call.
func (r *rig) warnings() (found []string) {
	for len(r.recorder.Events) > 0 {
		if event := <-r.recorder.Events; strings.HasPrefix(event, corev1.EventTypeWarning) {
			found = append(found, event)
		}
	}
	return found
}

// apiServer gives each write a resource version, and remembers what each Service was told.
type apiServer struct {
	clienttesting.ObjectTracker
	version atomic.Int64

	mu   sync.Mutex
	told map[string][]string
}

// history returns, and forgets, each value that the Service's condition took: "False NoPods".
func (r *rig) history(name string) []string {
	r.api.mu.Lock()
	defer r.api.mu.Unlock()
	told := r.api.told[name]
	delete(r.api.told, name)
	return slices.Compact(told)
}

type resource = schema.GroupVersionResource

func (a *apiServer) stamp(of resource, object runtime.Object, namespace string) runtime.Object {
	object.(metav1.Object).SetResourceVersion(strconv.FormatInt(a.version.Add(1), 10))
	if written, isService := object.(*corev1.Service); isService {
		old, err := a.Get(of, namespace, written.Name)
		if told := health.Told(written); err == nil && told != health.Told(old.(*corev1.Service)) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.told[written.Name] = append(a.told[written.Name], fmt.Sprint(told.Status, " ", told.Reason))
		}
	}
	return object
}

func (a *apiServer) Create(of resource, object runtime.Object, namespace string, _ ...metav1.CreateOptions) error {
	return a.ObjectTracker.Create(of, a.stamp(of, object, namespace), namespace)
}

func (a *apiServer) Update(of resource, object runtime.Object, namespace string, _ ...metav1.UpdateOptions) error {
	return a.ObjectTracker.Update(of, a.stamp(of, object, namespace), namespace)
}

func (a *apiServer) Patch(of resource, object runtime.Object, namespace string, _ ...metav1.PatchOptions) error {
	return a.ObjectTracker.Update(of, a.stamp(of, object, namespace), namespace)
}
