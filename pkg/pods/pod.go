// Package pods reads pods and EndpointSlices, for the Services and gates that need them.
// It keeps only the few fields that Mooring uses, since a cluster may have 150,000 pods.
package pods

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

const (
	// Gate is the readiness gate that opens once load balancers find the pod healthy.
	Gate corev1.PodConditionType = "mooring.dev/load-balancer-ready"
	// lbcGatePrefix begins the AWS Load Balancer Controller's gates, which work the same way.
	lbcGatePrefix = "target-health.elbv2.k8s.aws/"
)

// Pod is what Mooring keeps of a pod. Never change one.
type Pod struct {
	// ObjectMeta has no labels: see IsSelectedBy.
	metav1.ObjectMeta
	Node string
	// IPs are empty once the pod has ended, since another pod may then have them.
	IPs []netip.Addr
	// ContainersReadyAt is zero while they are not ready.
	ContainersReadyAt time.Time
	// ClosedGates are its load balancer gates that are not open yet.
	ClosedGates []corev1.PodConditionType
	// ServerIDs are its QUIC server IDs by port, and under zero the one for other ports.
	ServerIDs map[int32]string
	// ShutdownDelay is the longest preStop sleep of its containers.
	ShutdownDelay time.Duration
	// HasPreStop means that some container has a preStop hook of any kind.
	HasPreStop bool
	// Daemon means that a DaemonSet runs it.
	Daemon bool
	// HasGate means that it has a load balancer gate, and OtherGateClosed that it waits
	// for some other controller too.
	HasGate, OtherGateClosed bool
	Ready                    bool

	// labels are ",key=value,key=value,". The pods of a Deployment share one copy.
	labels unique.Handle[string]
}

// NewPod takes from a pod what Mooring keeps.
func NewPod(pod *corev1.Pod) *Pod {
	p := &Pod{
		ObjectMeta: identity(pod.ObjectMeta),
		Node:       intern(pod.Spec.NodeName),
		IPs:        addressesOf(pod),
		ServerIDs:  serverIDs(pod),
		Ready:      trueCondition(pod, corev1.PodReady) != nil,
		labels:     joinLabels(pod.Labels),
	}
	p.CreationTimestamp = pod.CreationTimestamp
	p.DeletionTimestamp = pod.DeletionTimestamp
	p.DeletionGracePeriodSeconds = pod.DeletionGracePeriodSeconds
	p.ContainersReadyAt = containersReadyAt(pod)
	p.Daemon = IsDaemon(pod)
	p.readGates(pod)
	p.readPreStopHooks(pod)
	return p
}

func addressesOf(pod *corev1.Pod) []netip.Addr {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	var addresses []netip.Addr
	for _, entry := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(entry.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// trueCondition returns nil unless the condition holds.
func trueCondition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

func containersReadyAt(pod *corev1.Pod) time.Time {
	condition := trueCondition(pod, corev1.ContainersReady)
	switch {
	case condition == nil:
		return time.Time{}
	case !condition.LastTransitionTime.IsZero():
		return condition.LastTransitionTime.Time
	case !pod.CreationTimestamp.IsZero():
		return pod.CreationTimestamp.Time
	}
	return time.Unix(0, 0)
}

func (p *Pod) readGates(pod *corev1.Pod) {
	for _, gate := range pod.Spec.ReadinessGates {
		kind := gate.ConditionType
		ours := kind == Gate || strings.HasPrefix(string(kind), lbcGatePrefix)
		closed := trueCondition(pod, kind) == nil
		if ours {
			p.HasGate = true
		}
		if ours && closed {
			p.ClosedGates = append(p.ClosedGates, kind)
		} else if closed {
			p.OtherGateClosed = true
		}
	}
}

func (p *Pod) readPreStopHooks(pod *corev1.Pod) {
	for _, container := range pod.Spec.Containers {
		if container.Lifecycle == nil || container.Lifecycle.PreStop == nil {
			continue
		}
		p.HasPreStop = true
		if sleep := container.Lifecycle.PreStop.Sleep; sleep != nil {
			p.ShutdownDelay = max(p.ShutdownDelay, time.Duration(sleep.Seconds)*time.Second)
		}
	}
}

// joinLabels relies on the API server, which allows no comma or equals sign in a label.
func joinLabels(labels map[string]string) unique.Handle[string] {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text.WriteString("," + key + "=" + labels[key])
	}
	return unique.Make(text.String() + ",")
}

// GetObjectKind implements runtime.Object.
func (*Pod) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. A Pod never changes, so it is its own copy.
func (p *Pod) DeepCopyObject() runtime.Object { return p }

// Terminating reports whether the pod has been asked to stop.
func (p *Pod) Terminating() bool { return p.DeletionTimestamp != nil }

// StoppingFor returns how much of its grace period the pod has used. It is zero outside that period.
func (p *Pod) StoppingFor(now time.Time) time.Duration {
	if !p.Terminating() || now.After(p.DeletionTimestamp.Time) {
		return 0
	}
	grace := time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second
	return max(0, grace-p.DeletionTimestamp.Sub(now))
}

// HasAddress reports whether the pod has the address, and has not ended.
func (p *Pod) HasAddress(address netip.Addr) bool { return slices.Contains(p.IPs, address) }

// WaitsOnlyForLoadBalancers reports whether the pod can serve, though it may not be Ready.
func (p *Pod) WaitsOnlyForLoadBalancers() bool {
	return p.HasGate && !p.OtherGateClosed && !p.ContainersReadyAt.IsZero()
}

// IsSelectedBy reports whether the Service has a selector, and that matches the pod's labels.
func (p *Pod) IsSelectedBy(service *corev1.Service) bool {
	for key, value := range service.Spec.Selector {
		if !strings.Contains(p.labels.Value(), ","+key+"="+value+",") {
			return false
		}
	}
	return len(service.Spec.Selector) > 0
}

// sameAsTarget reports whether two versions of a pod make the same target.
func (p *Pod) sameAsTarget(other *Pod) bool {
	return p.UID == other.UID &&
		p.Node == other.Node &&
		p.labels == other.labels &&
		p.Ready == other.Ready &&
		p.Terminating() == other.Terminating() &&
		p.WaitsOnlyForLoadBalancers() == other.WaitsOnlyForLoadBalancers() &&
		slices.Equal(p.IPs, other.IPs) &&
		slices.Equal(p.ClosedGates, other.ClosedGates)
}

func identity(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:       intern(meta.Namespace),
		Name:            meta.Name,
		UID:             meta.UID,
		ResourceVersion: meta.ResourceVersion,
	}
}

func intern(text string) string { return unique.Make(text).Value() }

// compact turns a pod or an EndpointSlice into what Mooring keeps of it.
func compact(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		return NewPod(object), nil
	case *discoveryv1.EndpointSlice:
		return newSlice(object), nil
	}
	return object, nil
}
