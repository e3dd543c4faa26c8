package nodes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/report"
)

// Update is how a Node differs from what its instance says. Zero parts need no change.
type Update struct {
	// Initialize lifts the taint, and sets ProviderID if the Node has none.
	Initialize bool
	ProviderID string
	Addresses  []corev1.NodeAddress
	// Labels and Annotations map a key to its new value, or to nil to remove it.
	Labels, Annotations map[string]*string
	// Warnings are faults that do not hold the rest back.
	Warnings []cloud.Warning
}

// planUpdate compares a Node with its instance. It refuses a Node that must keep
// its taint; on one that already serves, the same faults only warn.
func planUpdate(settings *config.Config, node *corev1.Node, instance *cloud.Instance) (Update, error) {
	if settings.ServicesOnly {
		return planOwnMetadata(settings.Networks, node, instance), nil
	}
	update := Update{Initialize: IsUninitialized(node)}
	wanted, addressFault := addresses(settings, node, instance)
	for _, fault := range []error{requiredNetworks(settings, instance), addressFault} {
		if fault != nil && update.Initialize {
			return Update{}, fault
		} else if fault != nil && instance.State == cloud.Running {
			update.Warnings = append(update.Warnings, cloud.Explain(fault))
		}
	}
	if addressFault == nil && !sameAddresses(node.Status.Addresses, wanted) {
		update.Addresses = wanted
	}
	if update.Initialize && node.Spec.ProviderID == "" {
		update.ProviderID = instance.ProviderID
	}
	labels, annotations := wantedMetadata(settings.Networks, node, instance)
	update.Labels, update.Annotations = difference(node.Labels, labels), difference(node.Annotations, annotations)
	return update, nil
}

func requiredNetworks(settings *config.Config, instance *cloud.Instance) error {
	missing := slices.DeleteFunc(settings.Networks.Names(), func(name cloud.NetworkName) bool {
		return !settings.Networks[name].Required || len(settings.Networks.Addresses(instance, name)) > 0
	})
	if len(missing) == 0 {
		return nil
	}
	return cloud.Refuse(report.NetworkMissing, "instance %s is not on required network %s; attach an interface there",
		instance.ID, cloud.Summarize(missing))
}

func difference(have, want map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key := range have {
		if _, wanted := want[key]; !wanted {
			changes[key] = nil
		}
	}
	for key, value := range want {
		if old, present := have[key]; !present || old != value {
			changes[key] = &value
		}
	}
	return changes
}

// Preview returns the labels, taints and ProviderID that the Node would be left with.
func (u Update) Preview(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, u.ProviderID)
	if u.Initialize {
		node.Spec.Taints = WithoutUninitialized(node.Spec.Taints)
	}
	for key, value := range u.Labels {
		if delete(node.Labels, key); value != nil {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, *value)
		}
	}
	return node
}

// WithoutUninitialized never returns nil, which a patch would leave out.
func WithoutUninitialized(taints []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(append([]corev1.Taint{}, taints...), func(taint corev1.Taint) bool {
		return taint.Key == cloudapi.TaintExternalCloudProvider
	})
}

// Describe lists the update's parts for `mooring plan`.
func (u Update) Describe(node *corev1.Node) []cloud.Change {
	var changes []cloud.Change
	if u.Initialize {
		changes = append(changes, cloud.Change{Action: cloud.Delete,
			Subject: "taint " + cloudapi.TaintExternalCloudProvider})
	}
	if u.ProviderID != "" {
		changes = append(changes, cloud.Change{Action: cloud.Update, Subject: "providerID", New: u.ProviderID})
	}
	if u.Addresses != nil {
		changes = append(changes, cloud.Change{Action: cloud.Update, Subject: "addresses",
			Old: addressText(node.Status.Addresses), New: addressText(u.Addresses)})
	}
	metadata := func(kind string, old map[string]string, updates map[string]*string) {
		for _, key := range slices.Sorted(maps.Keys(updates)) {
			change := cloud.Change{Action: cloud.Delete, Subject: kind + " " + key, Old: old[key]}
			if value := updates[key]; value != nil {
				change.Action, change.New = cloud.Update, *value
			}
			changes = append(changes, change)
		}
	}
	metadata("label", node.Labels, u.Labels)
	metadata("annotation", node.Annotations, u.Annotations)
	return changes
}

// DescribeShutdown lists what the lifecycle controller would do to the Node's taints.
func DescribeShutdown(node *corev1.Node, instance *cloud.Instance) []cloud.Change {
	const subject = "taint " + cloudapi.TaintNodeShutdown
	switch tainted := HasTaint(node, cloudapi.TaintNodeShutdown); {
	case tainted && IsReady(node):
		return []cloud.Change{{Action: cloud.Delete, Subject: subject}}
	case !tainted && !IsReady(node) && instance.State == cloud.Stopped:
		return []cloud.Change{{Action: cloud.Create, Subject: subject}}
	}
	return nil
}

func addressText(list []corev1.NodeAddress) string {
	texts := make([]string, len(list))
	for i, address := range list {
		texts[i] = fmt.Sprintf("%s=%s", address.Type, address.Address)
	}
	return strings.Join(texts, " ")
}
