package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/inventory"
	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/report"
)

const (
	// Topic groups the Warnings about initialising and updating a Node.
	Topic          report.Topic = "node"
	lifecycleTopic report.Topic = "lifecycle"

	// notReadyAge is how old a reading may be that says a NotReady Node still exists.
	notReadyAge = 20 * time.Second
	// lookupTimeout keeps one hung lookup from holding up a pass over all Nodes.
	lookupTimeout = 30 * time.Second
)

// Instances is the one implementation of cloudprovider.InstancesV2.
type Instances struct {
	settings    *config.Config
	resolver    *Resolver
	guard       *identity.Guard
	events      *report.Events
	instanceLag time.Duration
}

var _ cloudprovider.InstancesV2 = (*Instances)(nil)

// NewInstances makes an Instances.
func NewInstances(settings *config.Config, capabilities cloud.Capabilities, resolver *Resolver, guard *identity.Guard,
	events *report.Events) *Instances {
	return &Instances{settings: settings, resolver: resolver, guard: guard, events: events,
		instanceLag: capabilities.InstanceLag}
}

// Plan finds the Node's instance and what the Node lacks. It writes nothing.
func (i *Instances) Plan(ctx context.Context, node *corev1.Node) (instance *cloud.Instance, update Update, err error) {
	// A joining Node is refused only on a fresh lookup.
	for _, maxAge := range []time.Duration{inventory.AnyAge, doubtAge} {
		if instance, err = i.resolver.Instance(ctx, node, maxAge); err == nil {
			update, err = planUpdate(i.settings, node, instance)
		}
		if instance == nil || !cloud.IsRefusal(err) || !IsUninitialized(node) {
			break
		}
	}
	return instance, update, err
}

// PlanAndReport is Plan, and records each fault as an Event on the Node.
func (i *Instances) PlanAndReport(ctx context.Context, node *corev1.Node) (*cloud.Instance, Update, error) {
	instance, update, err := i.Plan(ctx, node)
	if err != nil {
		// With servicesOnly, a Node's faults are the other controller's to report.
		if !errors.Is(err, context.Canceled) && !i.settings.ServicesOnly {
			i.events.Warn(node, Topic, cloud.Explain(err))
		}
		return nil, Update{}, err
	}
	i.events.Warn(node, Topic, update.Warnings...)
	return instance, update, nil
}

// InstanceMetadata describes the Node's instance.
func (i *Instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	instance, _, err := i.PlanAndReport(ctx, node)
	if err != nil {
		return nil, err
	}
	list, err := addresses(i.settings, node, instance)
	if err != nil {
		return nil, err
	}
	labels, _ := wantedMetadata(i.settings.Networks, &corev1.Node{}, instance)
	return &cloudprovider.InstanceMetadata{
		ProviderID: instance.ProviderID, NodeAddresses: list, AdditionalLabels: labels,
		InstanceType: labels[corev1.LabelInstanceTypeStable], Zone: labels[corev1.LabelTopologyZone],
		Region: labels[corev1.LabelTopologyRegion],
	}, nil
}

// InstanceShutdown reports whether the instance is stopped.
func (i *Instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	if !IsManaged(node) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	id, err := i.resolver.InstanceID(ctx, node)
	if err != nil {
		return false, err
	}
	instance, err := i.resolver.inventory.Get(ctx, id, i.maxAge())
	if err != nil || instance == nil || instance.State != cloud.Stopped {
		return false, err
	}
	// The answer taints the Node.
	err = i.AllowWrites(ctx, node, instance)
	return err == nil, err
}

func (i *Instances) maxAge() time.Duration {
	return min(notReadyAge, i.settings.DriftInterval.Duration)
}

// InstanceExists returns false, which deletes the Node, only on proof: the cloud says that
// the instance is terminated, or the instance is confirmed missing and the kubelet is silent.
func (i *Instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := i.lookUp(ctx, node)
	if found != present {
		if err = i.confirmAccountAndNode(ctx, node, found); err != nil {
			metrics.NodeDeletionsRefused.Inc()
			err = cloud.Refuse(report.NodeKept, "the Node's instance seems gone, but the Node is kept: %s",
				cloud.Explain(err).Message)
		} else if found != missingOnce {
			return false, nil
		}
	}
	switch {
	case err == nil:
		i.events.Warn(node, lifecycleTopic)
	case !IsUninitialized(node) && !errors.Is(err, context.Canceled), found != present:
		// While a Node is joining, the node controller reports the same faults.
		i.events.Warn(node, lifecycleTopic, cloud.Explain(err))
	}
	return true, err
}

// SeemsGone reports whether the Node will be deleted if the cloud's answer stays the same.
// It does not check which account gave that answer.
func (i *Instances) SeemsGone(ctx context.Context, node *corev1.Node) (bool, error) {
	found, err := i.lookUp(ctx, node)
	return found != present, err
}

// verdict is what the cloud's answers say about a Node that is not Ready.
type verdict int

const (
	// present also stands for every doubt, and then comes with an error.
	present verdict = iota
	missingOnce
	missingTwice
	terminated
)

func (i *Instances) lookUp(ctx context.Context, node *corev1.Node) (verdict, error) {
	id, err := i.resolver.InstanceID(ctx, node)
	if err != nil || node.Spec.ProviderID == "" {
		// A match by address or name is a guess, and no reason to delete a Node.
		return present, err
	}
	instances := i.resolver.inventory
	instance, err := instances.Get(ctx, id, i.maxAge())
	if instance != nil && instance.State == cloud.Terminated {
		instance, err = instances.Get(ctx, id, 0)
	}
	keep := func(format string, args ...any) (verdict, error) {
		metrics.NodeDeletionsRefused.Inc()
		return present, cloud.Refuse(report.NodeKept, "the cloud shows no instance %s, but %s", id,
			fmt.Sprintf(format, args...))
	}
	switch region, absence := node.Labels[corev1.LabelTopologyRegion], instances.Absence(id); {
	case err != nil:
		return present, err
	case instance != nil && instance.State == cloud.Terminated:
		return terminated, nil
	case absence == inventory.NotMissing:
		return present, nil
	case region != "" && region != i.guard.Region():
		// Not every ProviderID names its region.
		return keep("the Node is labelled with region %q and Mooring works in %s; "+
			"if the machine is gone, delete the Node with kubectl",
			region, i.guard.Region())
	case time.Since(node.CreationTimestamp.Time) < i.instanceLag:
		return keep("a new one can take time to appear; the Node is deleted if that is still so when it is %s old",
			i.instanceLag)
	case kubeletReports(node):
		return keep("the Node's kubelet is not known to have stopped; if the machine is running, " +
			"check the Node's ProviderID and Mooring's account")
	case absence == inventory.Missing:
		return missingOnce, nil
	}
	return missingTwice, nil
}

func (i *Instances) confirmAccountAndNode(ctx context.Context, node *corev1.Node, found verdict) error {
	if err := i.guard.Confirm(ctx); err != nil {
		return err
	}
	// The lifecycle controller deletes by name, and the lookups took time.
	current, err := i.resolver.nodes.Get(node.Name)
	if err != nil {
		return err
	}
	if current.UID != node.UID || IsReady(current) || found != terminated && kubeletReports(current) {
		return errors.New("it has just come back")
	}
	return nil
}
