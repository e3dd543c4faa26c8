// Package nodes ties Nodes to instances: it initialises them, keeps their labels
// and addresses current, and says when one is gone.
package nodes

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/cache"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
	"mooring.dev/mooring/pkg/inventory"
	"mooring.dev/mooring/pkg/report"
)

const (
	// doubtAge is how old a reading may be once the Node contradicts it.
	doubtAge = time.Second
	// searchPeriod is how often the instance of a Node without a ProviderID is searched for.
	searchPeriod = time.Minute
	// matchMemory is how long the last result is remembered.
	matchMemory = time.Hour
)

// Resolver finds the instances of Nodes. It writes nothing.
type Resolver struct {
	backend   cloud.Instances
	inventory *inventory.Inventory
	nodes     corelisters.NodeLister
	matches   *cache.Expiring
	verify    func(context.Context) error
	lookups   *batch.Batcher[struct{}, []NodeInstance]

	// started is when WaitForConfirmation was called, if it was.
	started time.Time
}

type match struct {
	id       cloud.InstanceID
	refusal  error
	searched time.Time
}

// NewResolver makes a Resolver. Before it believes that a serving Node's instance is
// missing, it has verify check that the right account was asked.
func NewResolver(
	backend cloud.Instances, instances *inventory.Inventory, nodes corelisters.NodeLister,
	verify func(context.Context) error,
) *Resolver {
	r := &Resolver{backend: backend, inventory: instances, nodes: nodes, matches: cache.NewExpiring(), verify: verify}
	r.lookups = batch.New(r.resolveAll)
	return r
}

// Instance returns the Node's instance if there is one. It also returns a refusal if that
// instance may not serve in this cluster.
func (r *Resolver) Instance(ctx context.Context, node *corev1.Node, maxAge time.Duration) (*cloud.Instance, error) {
	if last := r.lastMatch(node); last.refusal != nil && IsUninitialized(node) {
		// Its instance may have appeared since the last search.
		r.matches.Delete(node.UID)
	}
	id, err := r.InstanceID(ctx, node)
	if err != nil {
		return nil, err
	}
	instance, err := r.inventory.Get(ctx, id, maxAge)
	if instance != nil && contradicts(node, instance) {
		instance, err = r.inventory.Get(ctx, id, doubtAge)
	}
	if err == nil && instance == nil && !IsUninitialized(node) {
		err = cmp.Or(r.verifyAccount(ctx, id), r.unconfirmed(node, id))
	}
	if err != nil {
		return nil, err
	}
	return instance, r.admit(ctx, node, id, instance)
}

// WaitForConfirmation makes the Resolver fail, with cloud.Pending, while it has never seen
// a serving Node's instance and that is not confirmed as gone. Otherwise one empty reply
// after a restart would remove the Node's targets. Commands that only read do not call
// this: they report what will happen if the reply is right. Call it before any lookup.
func (r *Resolver) WaitForConfirmation() { r.started = time.Now() }

// believeMissing returns nil if the Nodes that have no instance may be left out. The ID is
// one of theirs.
func (r *Resolver) believeMissing(ctx context.Context, id cloud.InstanceID) error {
	if err := r.verifyAccount(ctx, id); err != nil {
		return err
	}
	all, err := r.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	// The order keeps the error's text the same from one try to the next.
	slices.SortFunc(all, byName)
	for _, node := range all {
		id, err := r.backend.ParseProviderID(node.Spec.ProviderID)
		if err != nil {
			continue
		}
		if err := r.unconfirmed(node, id); err != nil {
			return err
		}
	}
	return nil
}

func (r *Resolver) verifyAccount(ctx context.Context, missing cloud.InstanceID) error {
	if err := r.verify(ctx); err != nil {
		return fmt.Errorf("the cloud shows no instance %s: %w", missing, err)
	}
	return nil
}

func (r *Resolver) unconfirmed(node *corev1.Node, id cloud.InstanceID) error {
	// Another controller may have initialised a later Node, but it has no target from before the start.
	mayHaveTargets := alreadyServes(node) && !node.CreationTimestamp.After(r.started)
	if r.started.IsZero() || !mayHaveTargets || !r.inventory.Unknown(id) {
		return nil
	}
	return cloud.Errorf(cloud.Pending, "the cloud shows no instance %s for Node %s; "+
		"Mooring keeps asking for %s before it acts on that", id, node.Name, inventory.ConfirmAfter)
}

// contradicts reports whether the Node suggests that the reading is out of date.
func contradicts(node *corev1.Node, instance *cloud.Instance) bool {
	if instance.State != cloud.Running {
		return IsUninitialized(node) || IsReady(node) || instance.State == cloud.Starting
	}
	return slices.ContainsFunc(providedIPs(node), func(ip netip.Addr) bool { return !instance.HasAddress(ip) })
}

// admit returns a refusal if the instance may not serve in this cluster.
func (r *Resolver) admit(ctx context.Context, node *corev1.Node, id cloud.InstanceID, instance *cloud.Instance) error {
	switch {
	case instance == nil:
		return cloud.Refuse(report.InstanceNotFound, "the cloud shows no instance %s; "+
			"unless it was only just launched, check the Node's ProviderID and Mooring's account and region", id)
	case instance.State == cloud.Terminated:
		return cloud.Refuse(report.InstanceNotFound,
			"instance %s is terminated; the Node is deleted once it is NotReady", id)
	case instance.PodsOnly && instance.Hostname != node.Name:
		// A kubelet can choose its ProviderID, but not its name.
		return cloud.Refuse(report.InvalidProviderID,
			"its ProviderID is that of a Node named %.253q; remove this Node", instance.Hostname)
	case instance.PodsOnly && !r.inventory.IsTagged(instance):
		// Without a machine, only tags tell a pod's interface from a stranger's.
		return cloud.Refuse(report.ForeignInstance, "its pod's interface is not known to be this cluster's; "+
			"give the pod a security group that has this cluster's tag, and none of another cluster's")
	case r.inventory.RoleTags() && alreadyServes(node):
		return nil
	}
	owners, err := r.inventory.ForeignOwners(ctx, instance)
	if err != nil || len(owners) == 0 {
		return err
	}
	return cloud.Refuse(report.ForeignInstance, "instance %s is tagged for cluster %q and not for this one; "+
		"correct its tags, or remove the Node", id, cloud.Summarize(owners))
}

// alreadyServes reports whether some cloud controller has initialised the Node.
func alreadyServes(node *corev1.Node) bool {
	return !IsUninitialized(node) && node.Labels[corev1.LabelTopologyRegion] != ""
}

// InstanceID reads the Node's ProviderID, or failing that searches for its instance.
func (r *Resolver) InstanceID(ctx context.Context, node *corev1.Node) (cloud.InstanceID, error) {
	if node.Spec.ProviderID != "" {
		id, err := r.backend.ParseProviderID(node.Spec.ProviderID)
		if err != nil {
			return "", cloud.Refuse(report.InvalidProviderID, "%v; Mooring leaves this Node alone. If it is one of "+
				"this cloud's, correct the kubelet's --provider-id and register it again", err)
		}
		return id, nil
	}
	result := r.lastMatch(node)
	if time.Since(result.searched) >= searchPeriod {
		var err error
		result, err = r.search(ctx, node, result)
		if err != nil {
			return "", err
		}
		result.searched = time.Now()
		r.matches.Set(node.UID, result, matchMemory)
	}
	return result.id, result.refusal
}

func (r *Resolver) lastMatch(node *corev1.Node) match {
	value, _ := r.matches.Get(node.UID)
	last, _ := value.(match)
	return last
}

// search does not let an empty or short reply take a serving Node's instance away.
func (r *Resolver) search(ctx context.Context, node *corev1.Node, last match) (match, error) {
	found, err := r.inventory.Find(ctx, ownIPs(node), node.Name)
	if err == nil && len(found.Instances) == 0 && last.searched.IsZero() && !IsUninitialized(node) {
		// There is no ID to confirm by, so ask once more. To wait 30 s here would delay
		// every Service, at each start, in a cluster that has a Node outside the cloud.
		found, err = r.inventory.Find(ctx, ownIPs(node), node.Name)
	}
	result := matchOf(found)
	if err != nil || last.id == "" || last.id == result.id {
		return result, err
	}
	instance, err := r.inventory.Get(ctx, last.id, 0)
	if instance != nil && instance.State == cloud.Running {
		if owners, err := r.inventory.ForeignOwners(ctx, instance); err != nil || len(owners) == 0 {
			return last, err
		}
	}
	return result, err
}

func matchOf(found inventory.Match) match {
	const fix = "give the kubelet --provider-id or --node-ip and register it again"
	switch len(found.Instances) {
	case 1:
		return match{id: found.Instances[0].ID}
	case 0:
		if len(found.Foreign) > 0 {
			return match{refusal: cloud.Refuse(report.ForeignInstance,
				"the Node has no ProviderID, and its address or name fits only an instance of cluster %q; "+
					"correct that instance's tags, or %s", cloud.Summarize(found.Foreign), fix)}
		}
		return match{refusal: cloud.Refuse(report.InstanceNotFound,
			"the Node has no ProviderID, and no instance has its address or name; "+
				"if the machine is gone, delete the Node with kubectl, since Mooring cannot prove it; "+
				"otherwise %s", fix)}
	}
	ids := make([]cloud.InstanceID, len(found.Instances))
	for i, instance := range found.Instances {
		ids[i] = instance.ID
	}
	slices.Sort(ids)
	return match{refusal: cloud.Refuse(report.InstanceAmbiguous,
		"the Node has no ProviderID, and its address or name fits instances %s; %s", cloud.Summarize(ids), fix)}
}

// providedIPs are those of the kubelet's --node-ip.
func providedIPs(node *corev1.Node) []netip.Addr {
	var ips []netip.Addr
	for text := range strings.SplitSeq(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], ",") {
		if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil && !ip.IsUnspecified() {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}

// ownIPs are the addresses that a Node claims for itself.
func ownIPs(node *corev1.Node) []netip.Addr {
	ips := providedIPs(node)
	if len(ips) > 0 {
		return ips
	}
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			ips = append(ips, ip)
		}
	}
	if ip, err := netip.ParseAddr(node.Name); err == nil && len(ips) == 0 {
		ips = append(ips, ip)
	}
	return ips
}

// IsUninitialized reports whether the Node still waits for a cloud controller.
func IsUninitialized(node *corev1.Node) bool {
	return HasTaint(node, cloudapi.TaintExternalCloudProvider)
}

// HasTaint reports whether the Node has a taint with the key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// IsReady reports whether the kubelet reports that it is healthy.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// kubeletReports is true while the kubelet still writes the Node's status, healthy or not.
// When its Lease and status go stale, kube-controller-manager sets Ready to Unknown.
func kubeletReports(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionUnknown
	})
}

// IsManaged reports whether Mooring writes to the Node. One with neither the taint
// nor a ProviderID did not ask for a cloud controller, and may be no cloud machine.
func IsManaged(node *corev1.Node) bool { return IsUninitialized(node) || node.Spec.ProviderID != "" }
