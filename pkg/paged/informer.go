// Package paged makes informers that never hold a whole list at its full size.
package paged

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// PageSize keeps a page of pods, or of Nodes with their 50 images each, to a few megabytes.
const PageSize = 200

// API is a typed client of one resource, whose lists are of type L.
type API[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Options say what an informer watches and keeps.
type Options struct {
	// Example is an object of the resource's type.
	Example                      runtime.Object
	LabelSelector, FieldSelector string
	// Few means that the selectors leave few objects. They are then listed at once from the API
	// server's cache. For pages, it may read and decode every object in etcd.
	Few bool
	// Shrink returns what is kept of an object, as a runtime.Object. It may get its own result again.
	Shrink   cache.TransformFunc
	Indexers cache.Indexers
}

// NewInformer makes an informer that shrinks each page of a list as it comes. An API server
// that cannot stream answers the usual informer with all objects at once, at full size.
func NewInformer[L runtime.Object](client kubernetes.Interface, api API[L], options Options) cache.SharedIndexInformer {
	filtered := func(request metav1.ListOptions) metav1.ListOptions {
		request.LabelSelector = options.LabelSelector
		request.FieldSelector = options.FieldSelector
		return request
	}
	pages := pager.New(func(ctx context.Context, request metav1.ListOptions) (runtime.Object, error) {
		page, err := api.List(ctx, filtered(request))
		if err != nil {
			return nil, err
		}
		return shrinkPage(page, options.Shrink)
	})
	pages.PageSize = PageSize

	source := &cache.ListWatch{
		// Only a list of the newest state is sure to be paged.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			var request metav1.ListOptions
			if options.Few {
				request.ResourceVersion = "0"
			}
			list, _, err := pages.List(ctx, request)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, request metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, filtered(request))
		},
	}
	informer := cache.NewSharedIndexInformer(
		cache.ToListWatcherWithWatchListSemantics(source, client), options.Example, 0, options.Indexers)
	// This fails only on an informer that has started.
	_ = informer.SetTransform(options.Shrink)
	return informer
}

func shrinkPage(page runtime.Object, shrink cache.TransformFunc) (runtime.Object, error) {
	listMeta, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	small := &metainternal.List{ListMeta: metav1.ListMeta{
		ResourceVersion: listMeta.GetResourceVersion(),
		Continue:        listMeta.GetContinue(),
	}}
	err = meta.EachListItem(page, func(item runtime.Object) error {
		kept, err := shrink(item)
		if err != nil {
			return err
		}
		small.Items = append(small.Items, kept.(runtime.Object))
		return nil
	})
	return small, err
}
