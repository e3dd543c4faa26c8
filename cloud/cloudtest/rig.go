package cloudtest

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/reconcile"
)

const (
	// patience is how long, on the virtual clock, anything may take.
	patience = 30 * time.Minute
	pause    = 5 * time.Second
)

// rig is one cluster with two instances. It drives its backend through package
// reconcile, as the Service controller does.
type rig struct {
	*require.Assertions
	t            *testing.T
	newTestCloud Factory
	testCloud    TestCloud
	cluster      cloud.Cluster
	backend      cloud.Backend
	nodes        []cloud.Instance
	// unwanted are the Nodes that are still in the cluster when a Service stops selecting them.
	unwanted []cloud.Target
	// unwantedPods are those that are terminating.
	unwantedPods []cloud.Target
	grants       reconcile.Grants
	nodePort     int32
	// retains is mooring.dev/retain, on every Service.
	retains bool
	// beforeWrite, if set, is the write guard of each sync.
	beforeWrite func() error

	mu       sync.Mutex
	memories map[cloud.UID]*memory
}

func newRig(t *testing.T, newTestCloud Factory, testCloud TestCloud, id cloud.ClusterID) *rig {
	r := &rig{
		Assertions: require.New(t), t: t, newTestCloud: newTestCloud, testCloud: testCloud,
		cluster: cloud.Cluster{ID: id, UID: uidOf(string(id))}, nodePort: 30000,
	}
	r.nodes = []cloud.Instance{r.launch("a"), r.launch("b")}
	r.restart()
	return r
}

func uidOf(name string) cloud.UID {
	return cloud.UID(uuid.NewSHA1(uuid.Nil, []byte(name)).String())
}

// neighbour is another cluster in the same account, whose ID starts with this one's.
func (r *rig) neighbour() *rig { return newRig(r.t, r.newTestCloud, r.testCloud, r.cluster.ID+"-2") }

// elsewhere is the same cluster in a new TestCloud.
func (r *rig) elsewhere() *rig { return newRig(r.t, r.newTestCloud, r.newTestCloud(r.t), r.cluster.ID) }

func (r *rig) restart() {
	r.backend, r.memories = Open(r.t, r.testCloud, r.cluster.ID), map[cloud.UID]*memory{}
}

func (r *rig) launch(name string) cloud.Instance {
	return LaunchIn(r.testCloud, r.cluster.ID, string(r.cluster.ID)+"-node-"+name)
}

func (r *rig) port(protocol cloud.Protocol, number int32) cloud.Port {
	r.nodePort++
	return cloud.Port{Protocol: protocol, Port: number, NodePort: r.nodePort}
}

// service returns the spec of a Service with two ports, on both instances.
func (r *rig) service(name string) *cloud.Spec {
	spec := &cloud.Spec{
		Cluster: r.cluster,
		Service: cloud.Service{Namespace: "default", Name: name, UID: uidOf(string(r.cluster.ID) + "/" + name)},
		Settings: cloud.Settings{
			Annotations: map[string]string{},
			Ports:       []cloud.Port{r.port(cloud.TCP, 80), r.port(cloud.TCP, 443)},
			Families:    []cloud.Family{cloud.IPv4},
		},
		TargetSet: cloud.TargetSet{Targets: targetsOn(r.nodes...)},
	}
	maps.Copy(spec.Annotations, r.testCloud.Profile().Annotations)
	return spec
}

func targetsOn(instances ...cloud.Instance) []cloud.Target {
	return lo.Map(instances, func(instance cloud.Instance, _ int) cloud.Target {
		return cloud.Target{Node: "node-" + string(instance.ID), Instance: instance}
	})
}

func idsOf(instances ...cloud.Instance) []cloud.InstanceID {
	return lo.Map(instances, func(instance cloud.Instance, _ int) cloud.InstanceID { return instance.ID })
}

func transient(err error) bool {
	return slices.Contains([]cloud.ErrorKind{cloud.Pending, cloud.Throttled, cloud.InUse}, cloud.KindOf(err))
}

// until repeats the attempt while it is unfinished or fails for the moment.
func (r *rig) until(attempt func() (done bool, err error)) error {
	began := time.Now()
	for {
		done, err := attempt()
		if err == nil && done || err != nil && !transient(err) {
			return err
		}
		if time.Since(began) > patience {
			return cloud.Errorf(cloud.Unknown, "unfinished after %s (last error: %v)", patience, err)
		}
		// A drain takes minutes, and each attempt makes many calls.
		time.Sleep(max(pause, time.Since(began)/2))
	}
}

func (r *rig) balancer(spec *cloud.Spec) LoadBalancer {
	r.t.Helper()
	r.NotEmpty(spec.Published, "the outcome has no address")
	balancer, found := LoadBalancerAt(r.testCloud, spec.Published[0])
	r.True(found, "no load balancer has the published address %s", spec.Published[0])
	return balancer
}

func (r *rig) serving(spec *cloud.Spec) LoadBalancer {
	r.t.Helper()
	balancer := r.balancer(spec)
	r.NoError(Serves(r.testCloud.Profile(), balancer, *spec))
	return balancer
}

func (r *rig) list(scope cloud.Scope) []cloud.Resource {
	r.t.Helper()
	listing, err := r.backend.ListResources(r.t.Context(), scope)
	r.NoError(err)
	return listing.Resources
}

func (r *rig) resource(id cloud.ResourceID) cloud.Resource {
	r.t.Helper()
	resources := r.list(cloud.Scope{Cluster: r.cluster.ID})
	at := slices.IndexFunc(resources, func(resource cloud.Resource) bool { return resource.ID == id })
	r.GreaterOrEqual(at, 0, "%s is not listed among %+v", id, resources)
	return resources[at]
}

func (r *rig) planRelease(id cloud.ResourceID, detach bool) (*cloud.Plan, error) {
	return reconcile.Release(r.t.Context(), r.backend, cloud.OwnerChange{
		Cluster: r.cluster, LoadBalancer: r.resource(id), Service: cloud.Service{Namespace: "default"}, Detach: detach,
	})
}

func (r *rig) release(id cloud.ResourceID, detach bool) {
	r.t.Helper()
	r.NoError(r.until(func() (bool, error) {
		plan, err := r.planRelease(id, detach)
		if err == nil {
			_, err = plan.Apply(r.t.Context())
		}
		return true, err
	}))
}

// sweep deletes, once, whatever in the scope is ours and needed by nothing. It
// reports whether there was nothing of the sort.
func (r *rig) sweep(scope cloud.Scope) (bool, error) {
	listing, err := r.backend.ListResources(r.t.Context(), scope)
	if err != nil {
		return false, err
	}
	done := true
	for _, resource := range listing.Resources {
		named := scope.Service != nil && resource.Names(*scope.Service)
		if resource.Ownership(scope.Cluster) != cloud.Ours || scope.Service != nil && !named && !resource.Common {
			continue
		}
		done = done && !named && len(resource.NeededBy) > 0
		if len(resource.NeededBy) == 0 {
			if err := r.backend.DeleteResource(r.t.Context(), resource); err != nil {
				return false, err
			}
		}
	}
	return done, nil
}

func (r *rig) sweepAll(scope cloud.Scope) {
	r.t.Helper()
	time.Sleep(r.backend.Capabilities().ReadLag)
	r.NoError(r.until(func() (bool, error) { return r.sweep(scope) }))
}

func (r *rig) remove(spec *cloud.Spec) {
	r.t.Helper()
	r.sweepAll(cloud.Scope{Cluster: r.cluster.ID, Service: &spec.Service})
}

func (r *rig) cleanup() {
	r.t.Helper()
	r.sweepAll(cloud.Scope{Cluster: r.cluster.ID})
}

// unchanged returns a check that the cloud is exactly as it is now.
func (r *rig) unchanged() func() {
	before := r.testCloud.Items()
	return func() {
		r.t.Helper()
		after := r.testCloud.Items()
		r.Empty(lo.Without(before, after...), "these have gone or changed")
		r.Empty(lo.Without(after, before...), "these are new")
	}
}

// untouched returns a check that whatever exists now is still as it was.
func (r *rig) untouched() func() {
	before := r.testCloud.Items()
	return func() {
		r.t.Helper()
		r.Empty(lo.Without(before, r.testCloud.Items()...), "these have gone or changed")
	}
}
