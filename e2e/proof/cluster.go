package proof

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/pkg/cleanup"
)

// tidyTime allows for work that shows in no Service, such as a drain that a restart has begun again.
const tidyTime = inventoryPeriod + 90*time.Second

// drainingTidyTime takes its place in a cloud that drains. A removed target keeps its rule while it drains, by
// default for 5 minutes on AWS, and Mooring may take half as long again to see the end.
const drainingTidyTime = 8 * time.Minute

// cluster is a Kubernetes cluster, its controller, and what should become of them.
type cluster struct {
	*account
	id        cloud.ClusterID
	api       *apiServer
	kube      corev1client.CoreV1Interface
	discovery discoveryclient.DiscoveryV1Interface
	traffic   *trafficMonitor
	// podCIDR is set if the cluster has routes.
	podCIDR netip.Prefix
	// crash ends the running controller or cleanup; it is nil if there is none.
	crash context.CancelFunc
	// afterCall, if set, runs when a reply from the cloud arrives.
	afterCall atomic.Pointer[func()]
	// successor, if set, watches the cluster that adopts one of this cluster's load balancers.
	successor atomic.Pointer[trafficMonitor]

	nodes    []*node
	services []*service
	pods     []*pod
	// podsEver has the address of each pod that a Service could ever have selected.
	podsEver sets.Set[string]
	// podsOfDeletedNodes have ended. The simulators still find them healthy, since their instances run on.
	podsOfDeletedNodes []string
	podCount           int
	// sliceTrouble is empty if the EndpointSlices are right.
	sliceTrouble sliceTrouble
	// slowUntil is when that ends and pods finish starting. It is zero if nothing is slow.
	slowUntil time.Time
	// kept are the load balancers that must have been retained, by address. So many more
	// may have been, by Services that were deleted before they surely had one.
	kept    map[string]cloud.ResourceID
	mayKeep int
	// nodePort is the last one that was given out, and portNames counts the ports' names.
	nodePort  int32
	portNames int
	// untagged means that a load balancer may not bear the cluster's ID yet.
	untagged bool
	// tookOver means that an older controller ran here first.
	tookOver bool
	// bound is set if a Service is to be handed over.
	bound *bindingController
}

func (a *account) addCluster(id cloud.ClusterID) *cluster {
	c := &cluster{account: a, id: id, kept: map[string]cloud.ResourceID{}, podsEver: sets.New[string](),
		nodePort: 30000}
	c.api = newAPIServer(string(id), a.watchLag)
	c.traffic = newTrafficMonitor(a.testCloud, c.api)
	client := c.api.connect(context.Background())
	c.kube, c.discovery = client.CoreV1(), client.DiscoveryV1()
	a.clusters = append(a.clusters, c)
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
	_, err := c.kube.Namespaces().Create(context.Background(), system, metav1.CreateOptions{})
	a.must(err)
	return c
}

// useRoutes turns routes on, if the cloud has them. Call it before any Node joins.
func (c *cluster) useRoutes() {
	if c.testCloud.Profile().RouteTables > 0 {
		c.podCIDR = netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(96 + slices.Index(c.clusters, c)), 0, 0}), 16)
	}
}

func (c *cluster) note(format string, args ...any) {
	c.account.note("%s: %s", c.id, fmt.Sprintf(format, args...))
}

func (c *cluster) observe(operation string, took time.Duration, err error) {
	c.traffic.afterCall(operation, took, err)
	if successor := c.successor.Load(); successor != nil {
		successor.afterCall(operation, took, err)
	}
	if hook := c.afterCall.Load(); hook != nil {
		(*hook)()
	}
}

func (c *cluster) newProcess() context.Context {
	c.kill()
	var ctx context.Context
	ctx, c.crash = context.WithCancel(context.Background())
	return ctx
}

// newCleanupProcess stops the controller. From here on, no path need work.
func (c *cluster) newCleanupProcess() context.Context {
	ctx := c.newProcess()
	c.traffic.keepOnly(nil)
	return ctx
}

func (c *cluster) kill() {
	if c.crash != nil {
		c.note("crash")
		c.crash()
		c.crash = nil
		synctest.Wait()
	}
}

// tryStart starts the controller with a TestCloud's credentials. It may refuse.
func (c *cluster) tryStart(testCloud cloudtest.TestCloud) error {
	ctx := c.newProcess()
	c.note("start")
	err := c.runProcess(ctx, testCloud)
	if err != nil {
		c.note("did not start: %v", err)
		c.kill()
	}
	return err
}

func (c *cluster) start() {
	c.t.Helper()
	c.must(c.tryStart(c.testCloud))
}

func (c *cluster) resume() {
	if c.crash == nil {
		c.start()
	}
}

// runCleanup does what `mooring cleanup --yes --force` does.
func (c *cluster) runCleanup(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	backend, err := c.testCloud.Driver(c.id).Open(ctx, c.observe)
	if err != nil {
		return err
	}
	scope, rule, started := cloud.Scope{Cluster: c.id}, cleanup.ForCluster(c.id), time.Now()
	found, err := cleanup.SearchTwiceIfEmpty(ctx, backend, scope)
	if err != nil {
		return err
	}
	engine := cleanup.Engine{
		Backend: backend, Scope: scope, Rule: rule,
		Approved:  new(cleanup.Decide(found.Resources, rule, found.Holders...)),
		Settled:   started.Add(backend.Capabilities().ReadLag),
		KnownGaps: found.Gaps,
	}
	_, err = engine.Run(ctx)
	return err
}

// cleanUp throws the cluster away as it is. Only retained load balancers may remain.
func (c *cluster) cleanUp() {
	c.t.Helper()
	ctx := c.newCleanupProcess()
	c.note("cleanup")
	c.must(c.runCleanup(ctx))
	for _, s := range c.services {
		if s.adopting != "" {
			c.mayKeep++
			// A plan that was read before the adoption showed says "released", and rightly binds that run.
			c.must(c.runCleanup(ctx))
		}
	}
	for address, id := range c.kept {
		if id == "" {
			// Its release may not have happened yet.
			delete(c.kept, address)
			c.mayKeep++
		}
	}
	c.must(c.onlyRetained(c.balancers()))

	writes := len(cloudtest.Writes(c.testCloud))
	left := cloudtest.Leftovers(c.testCloud)
	c.must(c.runCleanup(ctx))
	if more := cloudtest.Writes(c.testCloud)[writes:]; len(more) > 0 {
		changed := lo.Without(left, c.testCloud.Items()...)
		c.must(fmt.Errorf("a second cleanup wrote again: %v, and so changed %+v", more, changed))
	}
}

// settle waits until the cloud and Kubernetes are as the model says, and notes
// what is then certain.
func (c *cluster) settle() {
	c.t.Helper()
	c.catchUp()
	c.note("settle")
	var record []func()
	c.eventually(func() (err error) {
		c.must(c.safe())
		c.syncEndpoints()
		record, err = c.converged()
		return err
	})
	for _, fact := range record {
		fact()
	}
	c.untagged = false
	c.traffic.promise(c.wantedPaths().UnsortedList()...)
}

// quiet checks that a cluster which has converged writes nothing more.
func (c *cluster) quiet(restart bool) {
	c.t.Helper()
	if _, drains := c.testCloud.(cloudtest.Drainer); drains {
		time.Sleep(drainingTidyTime)
	} else {
		time.Sleep(tidyTime)
	}
	cloudWrites, apiWrites := len(cloudtest.Writes(c.testCloud)), c.api.writes()
	if restart {
		c.start()
	}
	time.Sleep(inventoryPeriod + time.Second)
	// Without drift checks, a late retry may be the first to learn that a refusal's cause has changed.
	mayReword := c.driftInterval == never && slices.ContainsFunc(c.services, func(s *service) bool { return s.refused })
	if more := cloudtest.Writes(c.testCloud)[cloudWrites:]; len(more) > 0 || c.api.writes() > apiWrites && !mayReword {
		c.must(fmt.Errorf("not quiet: %d writes to Kubernetes, and to the cloud %v", c.api.writes()-apiWrites, more))
	}
	_, err := c.converged()
	c.must(err)
	c.traffic.caughtUp()
	c.traffic.promise(c.wantedPaths().UnsortedList()...)
}
