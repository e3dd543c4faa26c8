package rollout

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/providers/fake"
)

// newPlanner is for a cloud whose new load balancers need 25 s for pod targets and for Local.
func newPlanner(t *testing.T) *loadbalancer.Planner {
	driver := &fake.Settings{State: filepath.Join(t.TempDir(), "cloud.json")}
	backend, err := driver.Open(t.Context(), cloud.Unobserved)
	require.NoError(t, err)
	return &loadbalancer.Planner{Settings: &config.Config{Provider: fake.Name, Driver: driver}, Backend: backend}
}

func localService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"colour": "blue"},
			Ports:                 []corev1.ServicePort{{Port: 80, NodePort: 30080}},
			ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal, HealthCheckNodePort: 31000,
		},
	}
}

func TestTheDelayFollowsTheLiveLoadBalancer(t *testing.T) {
	planner, service := newPlanner(t), localService()
	after := func(pools ...cloud.PoolInfo) Needs {
		RecordLive(planner, service, pools)
		needs, served := Of(planner, service)
		require.True(t, served)
		return needs
	}
	asNew := planner.Read(service).Pool
	slow := asNew
	slow.HealthCheck = cloud.HealthCheck{Port: 31000, Interval: 30 * time.Second, Timeout: 5 * time.Second, UnhealthyThreshold: 2}

	assert.EqualValues(t, 25, after(asNew).seconds())
	assert.Empty(t, service.Status.Conditions)
	assert.EqualValues(t, 75, after(asNew, slow).seconds())
	assert.EqualValues(t, 75, after().seconds(), "a new leader has read nothing yet")

	service.Annotations["mooring.dev/shutdown-delay"] = "5s"
	assert.EqualValues(t, 5, after(slow).seconds())
	clear(service.Annotations)

	zonal := asNew
	zonal.DNSDelay = time.Minute
	assert.EqualValues(t, 85, after(zonal).seconds())
	pods := []corev1.Pod{*newPod(30, newContainer("app", nil))}
	require.Len(t, after(zonal).OwnRisks(pods), 1)
	assert.Contains(t, after(zonal).OwnRisks(pods)[0], "Turn cross-zone balancing on")
	pods[0].OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	assert.Empty(t, after(zonal).OwnRisks(pods), "each Node has a pod")

	assert.EqualValues(t, 25, after(asNew).seconds())
	assert.Empty(t, service.Status.Conditions)
}

func TestAShorterLiveDelayHoldsOnlyWhileTheServiceIsUnchanged(t *testing.T) {
	planner, service := newPlanner(t), localService()
	_, err := planner.Settings.Driver.Resolve(cloud.Environment{Delays: cloud.Delays{Deregistration: new(time.Minute)}})
	require.NoError(t, err)
	planner.Backend, err = planner.Settings.Driver.Open(t.Context(), cloud.Unobserved)
	require.NoError(t, err)
	quick := planner.Read(service).Pool
	quick.DeregistrationDelay = 0
	RecordLive(planner, service, []cloud.PoolInfo{quick})
	assert.Equal(t, 25*time.Second, followLive(service, timing{delay: 85 * time.Second}).delay)
	assert.Equal(t, 205*time.Second, followLive(service, timing{delay: 205 * time.Second}).delay)

	service.Annotations["mooring.dev/targets"] = "pods"
	RecordLive(planner, service, []cloud.PoolInfo{quick})
	needs, _ := Of(planner, service)
	assert.EqualValues(t, 85, needs.seconds(), "the pool for its pods is still to come")
}

func TestAPodIsPreparedForAServiceThatItNames(t *testing.T) {
	planner, service := newPlanner(t), localService()
	service.Annotations["mooring.dev/targets"] = "pods"
	green := newPod(30, newContainer("app", nil))
	green.Labels = map[string]string{"colour": "green"}
	for names, want := range map[string]bool{"": false, "website": false, "web": true, "admin, web\r\n": true} {
		needs, found := OfPod(planner, []*corev1.Service{service}, annotated(green, servicesKey, names))
		assert.Equal(t, want, found, names)
		assert.Equal(t, want, needs.Gate, names)
		assert.Equal(t, want, needs.seconds() == 25, names)
	}
}
