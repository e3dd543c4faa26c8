package webhook

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/providers/fake"
)

func TestAPodWithNoShutdownDelayHoldsNoNode(t *testing.T) {
	driver := &fake.Settings{State: filepath.Join(t.TempDir(), "cloud.json")}
	backend, err := driver.Open(t.Context(), cloud.Unobserved)
	require.NoError(t, err)
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers)
	w := &Webhook{
		planner: &loadbalancer.Planner{Settings: &config.Config{Provider: fake.Name, Driver: driver}, Backend: backend},
		services: func(context.Context) (corelisters.ServiceLister, error) {
			return corelisters.NewServiceLister(store), nil
		},
	}
	app := map[string]string{"app": "web"}
	withDelay := func(delay string) metav1.ObjectMeta {
		meta := metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: app}
		if delay != "" {
			meta.Annotations = map[string]string{"mooring.dev/shutdown-delay": delay}
		}
		return meta
	}
	hook := &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}}
	for _, test := range []struct {
		service, pod string
		relies       bool
	}{
		{relies: true},
		{service: "0s"},
		{pod: "0s"},
		{service: "20s", pod: "0s"},
		{service: "0s", pod: "20s", relies: true},
	} {
		require.NoError(t, store.Update(&corev1.Service{
			ObjectMeta: withDelay(test.service),
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Selector: app,
				Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080, Protocol: corev1.ProtocolTCP}},
			},
		}))
		relies, err := w.reliesOnHold(t.Context(), &corev1.Pod{
			ObjectMeta: withDelay(test.pod), Spec: corev1.PodSpec{Containers: []corev1.Container{{Lifecycle: hook}}},
		})
		require.NoError(t, err)
		assert.Equal(t, test.relies, relies, "%+v", test)
	}
}
