package missedpods

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/rollout"
)

const (
	safeRolloutsOff cloud.Reason = "SafeRolloutsOff"
	// settleTime lets one `kubectl apply` create the Service, the label and the pods.
	settleTime = 5 * time.Second
)

// serviceChanged queues a load balancer's Service when it appears, is edited or goes.
func (c *Controller) serviceChanged(before, after *corev1.Service) {
	switch {
	case after == nil:
		c.queueService(before)
	case before == nil:
		c.queueService(after)
	case !maps.Equal(before.Annotations, after.Annotations) || !equality.Semantic.DeepEqual(before.Spec, after.Spec):
		c.queueService(before)
		c.queueService(after)
	}
}

// labelRemoved queues the namespace's Services.
func (c *Controller) labelRemoved(namespace string) {
	// A lister reads from memory, and does not fail.
	services, _ := c.core.Services.Services(namespace).List(labels.Everything())
	for _, service := range services {
		c.queueService(service)
	}
}

func (c *Controller) queueService(service *corev1.Service) {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		c.unlabelled.AddAfter(cache.MetaObjectToName(service), min(settleTime, c.core.Settings.DriftInterval.Duration))
	}
}

// adviseLabel tells a Service, once, that its rollouts lose requests for want of the namespace's label.
func (c *Controller) adviseLabel(ctx context.Context, name cache.ObjectName) error {
	service, err := c.core.Services.Services(name.Namespace).Get(name.Name)
	if apierrors.IsNotFound(err) {
		delete(c.advised, name)
		return nil
	}
	if err != nil {
		return err
	}
	_, labelled, err := c.namespaces.GetStore().GetByKey(name.Namespace)
	if err != nil {
		return err
	}
	needs, served := rollout.Of(c.core.LoadBalancers.Planner, service)
	if labelled || !served || needs.Why() == "" {
		delete(c.advised, name)
		return nil
	}
	if uid, found := c.advised[name]; found && uid == service.UID {
		return nil
	}

	pods, err := rollout.Pods(ctx, c.core.Client, service)
	if err != nil {
		return err
	}
	isUnsafe := func(pod corev1.Pod) bool { return len(needs.Lacks(&pod)) > 0 || len(needs.HookProblems(&pod)) > 0 }
	if len(pods) > 0 && !slices.ContainsFunc(pods, isUnsafe) {
		// Their template has what they need.
		return nil
	}
	c.core.Events.Record(service, corev1.EventTypeWarning, cloud.Warnf(safeRolloutsOff,
		"With %s, requests are lost whenever a pod is replaced, unless the pod waits for the load balancer. "+
			"Run `kubectl label namespace %s %s=true`, and then restart the pods.",
		needs.Why(), name.Namespace, rollout.NamespaceLabel))
	c.advised[name] = service.UID
	return nil
}

// advisedServices holds the Services that have had the Event. Only one worker uses it.
type advisedServices map[cache.ObjectName]types.UID
