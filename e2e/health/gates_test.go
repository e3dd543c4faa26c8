package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/pkg/pods"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

var gate = corev1.PodReadinessGate{ConditionType: pods.Gate}

// gateOf returns the status, reason and message of the pod's gate.
func (r *rig) gateOf(pod *corev1.Pod) string {
	current, err := r.client.CoreV1().Pods(namespace).Get(r.t.Context(), pod.Name, metav1.GetOptions{})
	require.NoError(r.t, err)
	for _, condition := range current.Status.Conditions {
		if condition.Type == pods.Gate {
			return string(condition.Status) + " " + condition.Reason + ": " + condition.Message
		}
	}
	return ""
}

func (r *rig) podPatches() (patches int) {
	for _, action := range r.client.Actions() {
		if action.Matches("patch", "pods") {
			patches++
		}
	}
	return patches
}

func TestAPodAtItsGateSaysWhy(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb, podTargets)
		r.aws.Configure(func(o *awssim.Options) { o.RegistrationTime = time.Minute })
		pod := w.startPod(1, gate)
		address := pod.Status.PodIPs[0].IP
		r.aws.FailHealthChecks(address, true)
		time.Sleep(10 * time.Second)
		assert.Empty(t, r.gateOf(pod), "its containers are not ready")

		w.setReady(pod, true)
		time.Sleep(5 * time.Second)
		assert.Regexp(t, "^False HealthCheckPending: .*Service web .*"+address, r.gateOf(pod))
		time.Sleep(10 * time.Minute)
		assert.Regexp(t, "^False HealthCheckFailing: "+address+" port 8080 .*Target.FailedHealthChecks", r.gateOf(pod))

		r.aws.FailHealthChecks(address, false)
		time.Sleep(time.Minute)
		assert.Equal(t, "True CheckedByLoadBalancer: ", r.gateOf(pod))
		assert.Equal(t, 3, r.podPatches(), "one write for each step")
	})
}

func TestAPodThatCannotBeRegisteredSaysSo(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb, podTargets)
		r.aws.Configure(func(o *awssim.Options) { o.Quotas.TargetsPerGroup = 1 })
		pod := w.startPod(1, gate)
		w.setReady(pod, true)
		time.Sleep(10 * time.Second)
		assert.Regexp(t, "^False NotRegistered: .*Service web", r.gateOf(pod))
	})
}

func TestAPodOnANodeThatIsNotCheckedYetSaysSo(t *testing.T) {
	onAWS(t, func(r *rig) {
		w := r.serve(nlb, local)
		r.aws.Configure(func(o *awssim.Options) { o.RegistrationTime = time.Minute })
		node := r.launch()
		pod := w.startPod(len(r.nodes)-1, gate)
		w.setReady(pod, true)
		time.Sleep(20 * time.Second)
		assert.Regexp(t, "^False HealthCheckPending: .*Node "+node, r.gateOf(pod))
	})
}
