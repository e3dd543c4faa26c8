package app

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	cloudapi "k8s.io/cloud-provider/api"

	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/paged"
)

// NewInformers makes informers that list in pages and keep only what the controllers read.
func NewInformers(client kubernetes.Interface) informers.SharedInformerFactory {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(strip))
	factory.InformerFor(&corev1.Node{}, pagedInformer(&corev1.Node{}, client.CoreV1().Nodes()))
	factory.InformerFor(&corev1.Service{}, pagedInformer(&corev1.Service{}, client.CoreV1().Services("")))
	return factory
}

// pagedInformer is for SharedInformerFactory.InformerFor.
func pagedInformer[L runtime.Object](
	example runtime.Object, api paged.API[L],
) func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
	return func(client kubernetes.Interface, _ time.Duration) cache.SharedIndexInformer {
		return paged.NewInformer(client, api, paged.Options{
			Example:  example,
			Shrink:   strip,
			Indexers: cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		})
	}
}

// strip drops from cached objects what no controller reads. That is safe because
// every write is a patch, or starts from a fresh read.
func strip(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Service:
		loadbalancer.Trimmed(object)
	case *corev1.Node:
		object.ManagedFields = nil
		maps.DeleteFunc(object.Annotations, func(key, _ string) bool {
			isRead := key == cloudapi.AnnotationAlphaProvidedIPAddr ||
				key == nodes.HoldKey || key == nodes.DelayDeletionKey
			return !isRead && !strings.HasPrefix(key, nodes.NetworkPrefix)
		})
		object.Labels = interned(object.Labels)
		object.Annotations = interned(object.Annotations)
		conditions := slices.DeleteFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type != corev1.NodeReady && condition.Type != corev1.NodeNetworkUnavailable
		})
		object.Status = corev1.NodeStatus{Addresses: object.Status.Addresses, Conditions: slices.Clone(conditions)}
	}
	return object, nil
}

// interned returns a copy that is no larger than it need be, and shares its text with
// other Nodes', which have much the same labels.
func interned(from map[string]string) map[string]string {
	if len(from) == 0 {
		return nil
	}
	to := make(map[string]string, len(from))
	for key, value := range from {
		to[unique.Make(key).Value()] = unique.Make(value).Value()
	}
	return to
}
