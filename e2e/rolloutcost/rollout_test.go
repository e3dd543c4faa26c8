package rolloutcost

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/pkg/pods"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const (
	replicas = 3
	podPort  = 8080
	poll     = 100 * time.Millisecond
)

// deployment is a Service and its pods, oldest first.
type deployment struct {
	*rig
	name, targetGroup string
	pods              []*corev1.Pod
	made              int
}

func (r *rig) deploy(name string) *deployment {
	d := &deployment{rig: r, name: name}
	for range replicas {
		d.startPod(nil)
	}
	_, err := r.client.DiscoveryV1().EndpointSlices("default").Create(r.t.Context(), d.slice(), metav1.CreateOptions{})
	require.NoError(r.t, err)
	_, err = r.client.CoreV1().Services("default").Create(r.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: map[string]string{
			"service.beta.kubernetes.io/aws-load-balancer-type": "nlb", "mooring.dev/targets": "pods",
		}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": name},
			IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Ports:      []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(podPort)}},
		},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return d
}

func (d *deployment) startPod(gates []corev1.PodReadinessGate) *corev1.Pod {
	address := <-d.free
	d.made++
	name := fmt.Sprint(d.name, "-", d.made)
	pod, err := d.client.CoreV1().Pods("default").Create(d.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{"app": d.name}},
		Spec:       corev1.PodSpec{NodeName: address.node, ReadinessGates: gates},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: address.ip}}, Conditions: []corev1.PodCondition{
			{Type: corev1.ContainersReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}},
	}, metav1.CreateOptions{})
	assert.NoError(d.t, err)
	d.pods = append(d.pods, pod)
	return pod
}

func (d *deployment) slice() *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: d.name, Labels: map[string]string{discoveryv1.LabelServiceName: d.name}},
		Ports:      []discoveryv1.EndpointPort{{Port: new(int32(podPort))}},
	}
	for _, pod := range d.pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{pod.Status.PodIPs[0].IP},
			Conditions: discoveryv1.EndpointConditions{Ready: new(len(pods.NewPod(pod).ClosedGates) == 0)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: pod.Name},
		})
	}
	return slice
}

func (d *deployment) writeSlice() {
	_, err := d.client.DiscoveryV1().EndpointSlices("default").Update(d.t.Context(), d.slice(), metav1.UpdateOptions{})
	assert.NoError(d.t, err)
}

func (d *deployment) health(pod *corev1.Pod) string {
	state, _ := d.sim.TargetHealth(d.targetGroup, awssim.Target{ID: pod.Status.PodIPs[0].IP, Port: podPort})
	return state
}

// await returns how long it took.
func (d *deployment) await(what string, done func() bool) time.Duration {
	began := time.Now()
	for !done() {
		if time.Since(began) > 10*time.Minute {
			d.t.Errorf("%s waits in vain for %s", d.name, what)
			break
		}
		time.Sleep(max(poll, time.Since(began)/50))
	}
	return time.Since(began)
}

// replacePod returns the times from ready containers to the registration, and from a healthy
// target to the open gate.
func (d *deployment) replacePod() (toRegistered, toOpened time.Duration) {
	pod := d.startPod([]corev1.PodReadinessGate{{ConditionType: pods.Gate}})
	d.writeSlice()
	toRegistered = d.await("a registration", func() bool { return d.health(pod) == "initial" })
	d.await("a healthy target", func() bool { return d.health(pod) == "healthy" })
	toOpened = d.await("an open gate", func() bool {
		current, err := d.client.Tracker().Get(corev1.SchemeGroupVersion.WithResource("pods"), "default", pod.Name)
		assert.NoError(d.t, err)
		pod = current.(*corev1.Pod)
		return len(pods.NewPod(pod).ClosedGates) == 0
	})

	oldest := d.pods[0]
	d.pods = append(d.pods[1:len(d.pods)-1], pod)
	d.writeSlice()
	assert.NoError(d.t, d.client.CoreV1().Pods("default").Delete(d.t.Context(), oldest.Name, metav1.DeleteOptions{}))
	// A real API server takes this long to make the next pod.
	time.Sleep(20 * time.Millisecond)
	return toRegistered, toOpened
}

// rollOut has each Service replace all of its pods, and returns the cloud calls that this took.
func rollOut(t *testing.T, services int, prepare ...func(*rig, []*deployment)) int {
	r := newRig(t, 2*replicas*services)
	var deployments []*deployment
	for i := range services {
		deployments = append(deployments, r.deploy(fmt.Sprintf("web%03d", i)))
	}
	for _, step := range prepare {
		step(r, deployments)
	}
	stop := r.start(1000)
	time.Sleep(time.Minute)
	stop()
	groups := map[string]string{}
	for _, group := range r.sim.TargetGroups() {
		for _, target := range group.Targets {
			groups[target.ID] = group.ARN
		}
	}
	require.Len(t, groups, replicas*services)

	r.sim.Configure(func(o *awssim.Options) {
		o.Throttle = true
		o.Latency = 100 * time.Millisecond
		o.RegistrationTime = 10 * time.Second
		o.RegistrationJitter = 15 * time.Second
	})
	defer r.start(1)()
	time.Sleep(20 * time.Second)
	r.calls()

	began := time.Now()
	var mu sync.Mutex
	var registered, opened []time.Duration
	var running sync.WaitGroup
	for _, d := range deployments {
		d.targetGroup = groups[d.pods[0].Status.PodIPs[0].IP]
		running.Go(func() {
			for range replicas {
				toRegistered, toOpened := d.replacePod()
				mu.Lock()
				registered = append(registered, toRegistered)
				opened = append(opened, toOpened)
				mu.Unlock()
			}
		})
	}
	running.Wait()

	calls, byAction := r.calls()
	slices.Sort(registered)
	slices.Sort(opened)
	t.Logf("%s and %d calls: %s", time.Since(began), calls, byAction)
	t.Logf("registered after %s, at worst %s; gate open after %s, at worst %s",
		registered[len(registered)/2], slices.Max(registered), opened[len(opened)/2], slices.Max(opened))
	return calls
}

// The limits are the calls of the AWS Load Balancer Controller in the benchmark.
func TestRolloutMakesFewerCallsThanTheLoadBalancerController(t *testing.T) {
	for services, limit := range map[int]int{20: 476, 200: 3068} {
		t.Run(fmt.Sprint(services), func(t *testing.T) {
			if os.Getenv("MOORING_SOAK") == "" && services > 20 {
				t.Skip("it takes a while; set MOORING_SOAK to run it")
			}
			synctest.Test(t, func(t *testing.T) { assert.Less(t, rollOut(t, services), limit) })
		})
	}
}
