package missedpods_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/controller/missedpods"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/rollout"
	"mooring.dev/mooring/providers/fake"
)

// run starts the controller in virtual time. events waits, and returns the Events since its last call.
func run(t *testing.T, objects []runtime.Object, test func(t *testing.T, client *kubefake.Clientset, events func(time.Duration) []string)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()

		open, err := core.Open(ctx, &config.Config{
			Provider: fake.Name, Driver: &fake.Settings{State: filepath.Join(t.TempDir(), "cloud.json")},
			DriftInterval: metav1.Duration{Duration: config.DefaultDriftInterval},
		}, cloud.Unobserved)
		require.NoError(t, err)
		client, recorder := kubefake.NewSimpleClientset(objects...), record.NewFakeRecorder(100)
		factory := informers.NewSharedInformerFactory(client, 0)
		services := factory.Core().V1().Services()
		kube := core.Kubernetes{Client: client, Services: services.Lister(), Recorder: recorder}
		controller, err := missedpods.NewController(core.Assemble(open, kube, identity.Identity{}), services.Informer())
		require.NoError(t, err)
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		running.Go(func() { controller.Run(ctx) })

		test(t, client, func(wait time.Duration) (events []string) {
			time.Sleep(wait)
			for len(recorder.Events) > 0 {
				events = append(events, <-recorder.Events)
			}
			return events
		})
	})
}

var web = map[string]string{"app": "web"}

func newService(targets string, policy corev1.ServiceExternalTrafficPolicy) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "web", UID: "service", Annotations: map[string]string{"mooring.dev/targets": targets},
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: web, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}},
			ExternalTrafficPolicy: policy, HealthCheckNodePort: 31000,
		},
	}
}

// newPod has the gate and a long grace period.
func newPod(name string, hook ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Labels: web},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(300)),
			ReadinessGates:                []corev1.PodReadinessGate{{ConditionType: pods.Gate}},
			Containers: []corev1.Container{{Name: "app", Lifecycle: &corev1.Lifecycle{
				PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: hook}},
			}}},
		},
	}
}

func labelledShop() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{rollout.NamespaceLabel: "true"}}}
}

func TestAServiceWithoutTheLabelIsToldOnce(t *testing.T) {
	type objects = []runtime.Object
	toPods, local := newService("pods", "Cluster"), newService("nodes", "Local")
	for name, test := range map[string]struct {
		objects objects
		why     string
	}{
		"pod targets":        {objects{toPods, newPod("a", "sleep", "1")}, "With pod targets"},
		"Local, no pods yet": {objects{local}, "With externalTrafficPolicy: Local"},
		"Cluster":            {objects{newService("nodes", "Cluster"), newPod("a", "sleep", "1")}, ""},
		"prepared by hand":   {objects{toPods, newPod("a", "sleep", "60")}, ""},
		"labelled":           {objects{toPods, labelledShop()}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, test.objects, func(t *testing.T, client *kubefake.Clientset, events func(time.Duration) []string) {
				if told := events(10 * time.Second); test.why == "" {
					require.Empty(t, told)
				} else {
					require.Len(t, told, 1)
					require.Contains(t, told[0], "Warning SafeRolloutsOff "+test.why)
					require.Contains(t, told[0], "kubectl label namespace shop mooring.dev/safe-rollouts=true")
				}
				_, err := client.CoreV1().Services("shop").Patch(t.Context(), "web", types.MergePatchType,
					[]byte(`{"metadata": {"annotations": {"edited": "yes"}}}`), metav1.PatchOptions{})
				require.NoError(t, err)
				require.Empty(t, events(3*time.Hour))
			})
		})
	}
}

func TestAServiceIsToldWhenTheLabelGoes(t *testing.T) {
	objects := []runtime.Object{newService("pods", "Cluster"), labelledShop()}
	run(t, objects, func(t *testing.T, client *kubefake.Clientset, events func(time.Duration) []string) {
		require.Empty(t, events(time.Minute))
		// A watch by label reports the label's removal as a deletion.
		require.NoError(t, client.CoreV1().Namespaces().Delete(t.Context(), "shop", metav1.DeleteOptions{}))
		require.Len(t, events(10*time.Second), 1)
	})
}

func TestAHookThatStopsTooEarlyGetsAWarningWithItsValue(t *testing.T) {
	hook := []string{"kong", "quit", "--wait=15"}
	objects := []runtime.Object{newService("pods", "Cluster"), labelledShop(), newPod("a", hook...), newPod("b", hook...)}
	run(t, objects, func(t *testing.T, _ *kubefake.Clientset, events func(time.Duration) []string) {
		told := events(10 * time.Minute)
		require.Len(t, told, 3, "the Service and each pod")
		for _, event := range told {
			require.Contains(t, event, "Warning UnsafeRollout")
			require.Contains(t, event, "--wait=25")
			require.NotContains(t, event, "Restart")
		}
	})
}
