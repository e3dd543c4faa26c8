// Package missedpods warns of pods that the safe-rollouts webhook did not prepare, of
// hooks that it may not change, and of namespaces that need it and lack its label.
package missedpods

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
	"mooring.dev/mooring/pkg/rollout"
)

const (
	unsafeRollout cloud.Reason = "UnsafeRollout"
	topic         report.Topic = "rollout"

	// period is the longest that a missed pod goes unnoticed. Pods are listed and not cached:
	// a miss is rare, and a cache would hold every pod of the namespace for it.
	period = time.Minute
	// maxPodWarnings keeps a large Deployment from crowding out other Events.
	maxPodWarnings = 20
)

// Controller checks the pods of each namespace that has the label.
type Controller struct {
	core       *core.Core
	namespaces cache.SharedIndexInformer
	queue      *loop.Queue[string]
	// unlabelled has the Services that may need to be told of the label.
	unlabelled *loop.Queue[cache.ObjectName]
	advised    advisedServices
}

// NewController makes a Controller.
func NewController(c *core.Core, services cache.SharedInformer) (*Controller, error) {
	controller := &Controller{core: c, advised: advisedServices{}}
	controller.unlabelled = loop.New("unlabelled-services", controller.adviseLabel)
	controller.queue = loop.New("missed-pods", controller.sync)
	onlyLabelled := func(options *metav1.ListOptions) { options.LabelSelector = rollout.NamespaceLabel + "=true" }
	controller.namespaces = coreinformers.NewFilteredNamespaceInformer(c.Client, 0, nil, onlyLabelled)
	return controller, errors.Join(
		loop.Watch(controller.namespaces, controller.namespaceChanged), loop.Watch(services, controller.serviceChanged))
}

// namespaceChanged starts the checks of a namespace that has got the label. Each check queues the next.
func (c *Controller) namespaceChanged(before, after *corev1.Namespace) {
	switch {
	case before == nil:
		c.queue.Add(after.Name)
	case after == nil:
		c.labelRemoved(before.Name)
	}
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	go c.namespaces.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), c.namespaces.HasSynced) {
		return
	}
	var workers sync.WaitGroup
	workers.Go(func() { c.queue.Run(ctx, 1) })
	workers.Go(func() { c.unlabelled.Run(ctx, 1) })
	workers.Wait()
}

func (c *Controller) sync(ctx context.Context, namespace string) error {
	_, labelled, err := c.namespaces.GetStore().GetByKey(namespace)
	if err != nil || !labelled {
		return err
	}
	defer c.queue.AddAfter(namespace, min(period, c.core.Settings.DriftInterval.Duration))
	services, err := c.core.Services.Services(namespace).List(labels.Everything())
	if err != nil {
		return err
	}
	var errs []error
	for _, service := range services {
		errs = append(errs, c.check(ctx, service))
	}
	return errors.Join(errs...)
}

// check warns the Service, and some of its pods, if they lack what a safe rollout needs.
func (c *Controller) check(ctx context.Context, service *corev1.Service) error {
	needs, applies := rollout.Of(c.core.LoadBalancers.Planner, service)
	if !applies {
		return nil
	}
	pods, err := rollout.Pods(ctx, c.core.Client, service)
	if err != nil {
		return err
	}
	var warnings []cloud.Warning
	if needs.Problem != nil {
		warnings = append(warnings, cloud.Warnf(cloud.IgnoredSetting, "%v", needs.Problem))
	}
	if unsafe := needs.Describe(pods); unsafe != "" {
		warnings = append(warnings, cloud.Warnf(unsafeRollout, "%s. %s", unsafe, rollout.Missed))
	}
	for _, risk := range needs.OwnRisks(pods) {
		warnings = append(warnings, cloud.Warnf(unsafeRollout, "%s", risk))
	}
	c.core.Events.Warn(service, topic, warnings...)
	c.warnPods(service, needs, pods)
	return nil
}

func (c *Controller) warnPods(service *corev1.Service, needs rollout.Needs, pods []corev1.Pod) {
	// A pod that is behind several Services gets a Warning from each.
	serviceTopic := topic + report.Topic("/"+service.Name)
	warned := 0
	for i := range pods {
		problems := needs.HookProblems(&pods[i])
		if lacks := needs.Lacks(&pods[i]); len(lacks) > 0 {
			problems = append(problems, "It lacks "+strings.Join(lacks, ", and ")+". "+rollout.Missed)
		}
		if len(problems) == 0 {
			continue
		}
		c.core.Events.Warn(&pods[i], serviceTopic, cloud.Warnf(unsafeRollout,
			"Service %s can lose requests when this pod is replaced. %s", service.Name, strings.Join(problems, " ")))
		warned++
		if warned == maxPodWarnings {
			return
		}
	}
}
