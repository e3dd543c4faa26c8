package nodes

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/networks"
)

// labelPrefix begins Mooring's own labels, other than those of networks.
const labelPrefix = "mooring.dev/"

// planOwnMetadata is planUpdate for servicesOnly, where all else on a Node is another controller's.
func planOwnMetadata(set networks.Set, node *corev1.Node, instance *cloud.Instance) Update {
	if IsUninitialized(node) || instance.PodsOnly {
		return Update{}
	}
	labels, annotations := wantedMetadata(set, node, instance)
	update := Update{Labels: difference(node.Labels, labels), Annotations: difference(node.Annotations, annotations)}
	maps.DeleteFunc(update.Labels, func(key string, _ *string) bool {
		return !strings.HasPrefix(key, labelPrefix) && !strings.HasPrefix(key, NetworkPrefix)
	})
	return update
}
