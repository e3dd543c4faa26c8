package firewall

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// state is the result of the last sync. It is not changed once it has been stored.
type state struct {
	// tried are the Services that the last sync was for.
	tried map[types.UID]*corev1.Service
	// applied are those of the last sync that succeeded, or nil if none has.
	applied  map[types.UID]*corev1.Service
	warnings map[cloud.UID][]cloud.Warning
	// appliedWarnings are those of the last sync that succeeded, and so describe the firewall as it is.
	appliedWarnings map[cloud.UID][]cloud.Warning
	err             error
	// writtenAt is when the firewall may last have been changed.
	writtenAt time.Time
}

// failed is false if the cloud only asked for patience.
func (s *state) failed() bool { return s.err != nil && !cloud.IsWait(s.err) }

// obstacles says why the firewall keeps out the Service's traffic, if it does.
func (s *state) obstacles(service *corev1.Service) []cloud.Warning {
	if samePorts(s.applied[service.UID], service) {
		var closed []cloud.Warning
		for _, warning := range s.appliedWarnings[cloud.UID(service.UID)] {
			if warning.Reason == cloud.PortNotServed || isWait(warning) {
				closed = append(closed, warning)
			}
		}
		return closed
	}
	if s.applied == nil && meta.IsStatusConditionTrue(service.Status.Conditions, string(report.Ready)) {
		// An earlier process opened its ports, and this one has not read the firewall yet.
		return nil
	}
	if s.failed() {
		cause := cloud.Explain(s.err).Message
		return []cloud.Warning{cloud.Warnf(cloud.PortNotServed, "the node firewall could not be opened: %s", cause)}
	}
	return []cloud.Warning{cloud.Warnf(cloud.Provisioning, "the node firewall is not open yet")}
}

// isWait reports whether the warning is for the status alone, and no cause for an Event.
func isWait(warning cloud.Warning) bool { return warning.Reason == cloud.Provisioning }

// same reports whether the two ask the same of the firewall. Either may be nil.
func same(a, b *corev1.Service) bool {
	return samePorts(a, b) &&
		maps.Equal(a.Annotations, b.Annotations) &&
		equality.Semantic.DeepEqual(a.Status.LoadBalancer, b.Status.LoadBalancer)
}

// samePorts is same, apart from the annotations and which address the Service has.
func samePorts(a, b *corev1.Service) bool {
	if a == nil || b == nil {
		return false
	}
	return a.UID == b.UID && hasAddress(a) == hasAddress(b) && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

func hasAddress(service *corev1.Service) bool { return len(service.Status.LoadBalancer.Ingress) > 0 }
