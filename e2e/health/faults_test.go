package health

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/servicestate"
	awssim "mooring.dev/mooring/providers/aws/sim"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

var podFaults = map[cloud.Reason]struct {
	cause, mend func(*workload)
	says        string
}{
	report.NoPods: {
		cause: func(w *workload) { w.editService(func(s *corev1.Service) { s.Spec.Selector["app"] = "wbe" }) },
		mend:  func(w *workload) { w.editService(func(s *corev1.Service) { s.Spec.Selector["app"] = "web" }) },
		says:  "the selector app=wbe matches no pod; .* Deployment web have app=web",
	},
	report.NoReadyPods: {
		cause: func(w *workload) { w.setReady(w.pods[0], false) },
		mend:  func(w *workload) { w.setReady(w.pods[0], true) },
		says:  `no pod is Ready: web-\d+ does not pass its readiness probe`,
	},
	report.NoSuchTargetPort: {
		cause: func(w *workload) { w.editService(targetPort("htpp")) },
		mend:  func(w *workload) { w.editService(targetPort("http")) },
		says:  `targetPort "htpp" .* the pods' ports: "http"`,
	},
}

func targetPort(name string) edit {
	return func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromString(name) }
}

func TestFaultsOfPodsAreToldWithinFiveSecondsWithNoCloudCall(t *testing.T) {
	for kind, edits := range awsKinds {
		for reason, fault := range podFaults {
			t.Run(fmt.Sprint(kind, "/", reason), func(t *testing.T) {
				onAWS(t, func(r *rig) {
					w := r.serve(edits...)
					// No call that is made from now on is answered in time.
					r.aws.Configure(func(o *awssim.Options) { o.Latency = 15 * time.Second })
					fault.cause(w)
					assert.Less(t, r.await(reason, w.name), 5*time.Second)
					r.aws.Configure(func(o *awssim.Options) { o.Latency = 0 })
					assert.Regexp(t, fault.says, health.Told(r.service(w.name)).Cause)

					time.Sleep(10 * time.Minute)
					assert.Equal(t, servicestate.Down, r.state(w.name))
					assert.Contains(t, fmt.Sprint(r.warnings()), "Warning "+string(reason))
					assert.Equal(t, []string{"False " + string(reason)}, r.history(w.name))

					fault.mend(w)
					r.await(report.AllHealthy, w.name)
					time.Sleep(time.Minute)
					assert.Equal(t, servicestate.Serving, r.state(w.name))
				})
			})
		}
	}
}

func TestFailingTargetsOfTwentyServicesAreToldWithinAMinute(t *testing.T) {
	for kind, edits := range awsKinds {
		t.Run(kind, func(t *testing.T) {
			onAWS(t, func(r *rig) {
				var all []*workload
				var names []string
				for i := range 20 {
					all = append(all, r.deploy(fmt.Sprint("web", i), edits...))
					names = append(names, all[i].name)
				}
				r.start()
				r.await(report.AllHealthy, names...)
				time.Sleep(2 * time.Minute)

				// The time counts from when the cloud reports the failure.
				r.aws.Configure(func(o *awssim.Options) {
					o.TimedChecks = false
					o.Throttle = true
				})
				for _, w := range all {
					w.failChecks(true)
				}
				took := r.await(report.TargetsUnhealthy, names...)
				t.Logf("the last was told after %s: %s", took, health.Told(r.service("web0")).Cause)
				assert.Less(t, took, time.Minute)
				assert.Equal(t, servicestate.Down, r.state("web0"))
				assert.Regexp(t, "Target.FailedHealthChecks|failed at least", health.Told(r.service("web0")).Cause)

				for _, w := range all {
					w.failChecks(false)
				}
				assert.Less(t, r.await(report.AllHealthy, names...), time.Minute)
			})
		})
	}
}

func TestUnansweredHealthPortOnDigitalOcean(t *testing.T) {
	onDigitalOcean(t, func(r *rig, sim *dosim.Sim) {
		r.network.onLoopback.Store(true)
		r.deploy("web")
		r.deploy("local", local)
		r.start()
		r.await(report.HealthCheckUnanswered, "web")
		assert.Equal(t, servicestate.Down, r.state("web"))
		assert.Contains(t, health.Told(r.service("web")).Cause, health.K3sFix)
		assert.Contains(t, health.Told(r.service("web")).Cause, health.CiliumFix)
		assert.Equal(t, servicestate.Serving, r.state("local"), "it is checked on another port")

		sim.ResetCalls()
		r.network.onLoopback.Store(false)
		assert.Less(t, r.await(report.AllHealthy, "web"), 35*time.Second)
		r.network.onLoopback.Store(true)
		assert.Less(t, r.await(report.HealthCheckUnanswered, "web"), 45*time.Second)
		assert.Less(t, len(sim.Calls()), 3, "at most the drift checks")
	})
}

func TestLocalServiceWhosePodsAreOnNoTarget(t *testing.T) {
	onDigitalOcean(t, func(r *rig, _ *dosim.Sim) {
		r.deploy("web", local, annotated("mooring.dev/target-nodes", "name="+r.nodes[1].name))
		r.start()
		r.await(report.NoPodOnTargets, "web")
		assert.Equal(t, servicestate.Down, r.state("web"))
	})
}

var errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("RBAC"))

// forbid denies a verb until the result is set to false.
func (r *rig) forbid(verb, resource string) *atomic.Bool {
	var forbidden atomic.Bool
	forbidden.Store(true)
	if verb == "watch" {
		r.client.PrependWatchReactor(resource, func(clienttesting.Action) (bool, watch.Interface, error) {
			return forbidden.Load(), nil, errForbidden
		})
	} else {
		r.client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
			return forbidden.Load(), nil, errForbidden
		})
	}
	return &forbidden
}

func TestWithoutPermissionForEndpointSlicesHealthIsUnknown(t *testing.T) {
	for _, verb := range []string{"list", "watch"} {
		t.Run(verb, func(t *testing.T) {
			onAWS(t, func(r *rig) {
				forbidden := r.forbid(verb, "endpointslices")
				r.deploy("web", nlb)
				r.start()
				time.Sleep(10 * time.Minute)
				assert.Equal(t, []string{"Unknown MissingPermission"}, r.history("web"))
				assert.Equal(t, servicestate.Serving, r.state("web"))
				assert.Empty(t, r.warnings())

				forbidden.Store(false)
				assert.Less(t, r.await(report.AllHealthy, "web"), 2*time.Minute)
			})
		})
	}
}

func TestUnderTheOlderRoleAScaledDownWorkloadWakesNobody(t *testing.T) {
	onAWS(t, func(r *rig) {
		r.forbid("list", "deployments")
		w := r.serve(nlb)
		w.scale(0)
		w.stopPod(w.pods[0])
		time.Sleep(10 * time.Minute)
		assert.Equal(t, []string{"Unknown RollingOut", "Unknown MissingPermission"}, r.history("web"))
	})
}

func TestConditionsGoFromAServiceThatIsNoLongerServed(t *testing.T) {
	for name, change := range map[string]edit{
		"another type": func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeClusterIP },
		"another type, and no finalizer": func(s *corev1.Service) {
			s.Spec.Type = corev1.ServiceTypeClusterIP
			s.Finalizers = nil
		},
		"another controller's annotation": annotated("service.beta.kubernetes.io/aws-load-balancer-type", "external"),
		"handed back with its address":    func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("service.k8s.aws/nlb") },
	} {
		t.Run(name, func(t *testing.T) {
			onAWS(t, func(r *rig) {
				w := r.serve(nlb)
				r.stop()
				theirs := metav1.Condition{Type: "Theirs", Status: metav1.ConditionTrue}
				w.editService(func(s *corev1.Service) {
					change(s)
					s.Status.Conditions = append(s.Status.Conditions, theirs)
				})
				r.start()
				time.Sleep(10 * time.Minute)
				assert.Equal(t, []metav1.Condition{theirs}, r.service("web").Status.Conditions)
			})
		})
	}
}

func TestTurningHealthOffRemovesTheCondition(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb)
		w.crash(w.pods[0])
		r.await(report.NoReadyPods, "web")
		r.healthOff = true
		r.start()
		time.Sleep(time.Minute)
		require.Nil(t, report.Condition(r.service("web"), report.Healthy))
		assert.Equal(t, servicestate.Serving, r.state("web"))
	})
}

func TestAServiceThatWasHandedBackCanStillBeDeleted(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb)
		r.stop()
		w.editService(func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("service.k8s.aws/nlb") })
		r.start()
		time.Sleep(time.Minute)
		require.Empty(t, r.service("web").Status.Conditions)
		require.NotEmpty(t, r.service("web").Finalizers)

		w.editService(func(s *corev1.Service) { s.DeletionTimestamp = new(metav1.Now()) })
		time.Sleep(10 * time.Minute)
		assert.Empty(t, r.service("web").Finalizers)
	})
}

func TestBesideAnotherControllerOnlyOwnServicesAreJudged(t *testing.T) {
	onAWS(t, func(r *rig) {
		r.servicesOnly = true
		theirs := r.deploy("theirs")
		theirs.crash(theirs.pods[0])
		w := r.serve(func(s *corev1.Service) { s.Spec.LoadBalancerClass = new(loadbalancer.Class) })
		w.failChecks(true)
		r.await(report.TargetsUnhealthy, w.name)
		assert.Equal(t, servicestate.Down, r.state(w.name))
		assert.Empty(t, r.service(theirs.name).Status.Conditions)
	})
}
