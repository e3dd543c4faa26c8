// Package status is `mooring status`: how the controller, the Nodes and the Services are
// doing. It reads only Kubernetes, so it needs no config and no cloud credentials.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"mooring.dev/mooring/pkg/identity"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/snapshot"
)

// A longer wait counts as broken. The chart's alerts use the same times.
const (
	nodePatience    = 5 * time.Minute
	servicePatience = 10 * time.Minute
)

// Report is the whole screen.
type Report struct {
	Leader       Leader        `json:"leader"`
	Nodes        int           `json:"nodes"`
	WaitingNodes []WaitingNode `json:"waitingNodes"`
	// Services are sorted with the broken ones first.
	Services []Service `json:"services"`
	// Broken counts over the leader, the Nodes and the Services.
	Broken int `json:"broken"`
}

// Leader is the replica that holds the lease.
type Leader struct {
	Holder  string    `json:"holder,omitempty"`
	Renewed time.Time `json:"renewed,omitzero"`
	// Message says why there is none, or why that is not known.
	Message string `json:"message,omitempty"`
	Broken  bool   `json:"broken"`
}

// WaitingNode is a Node that is not initialised yet, with its last Warning if it has one.
type WaitingNode struct {
	Name    string    `json:"name"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`
	Broken  bool      `json:"broken"`
}

// Read makes the report. It fails if it cannot list the Nodes or the Services.
func Read(ctx context.Context, client kubernetes.Interface) (*Report, error) {
	r, cluster := &Report{WaitingNodes: []WaitingNode{}, Services: []Service{}}, snapshot.New(client)
	var reads errgroup.Group
	reads.Go(func() error { return cluster.Read(ctx) })
	var servicesOnly bool
	r.Leader, servicesOnly = readLeader(ctx, client)
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	// These listers read from memory, and cannot fail.
	allNodes, _ := cluster.Kubernetes().Nodes.List(labels.Everything())
	allServices, _ := cluster.Kubernetes().Services.List(labels.Everything())

	r.Nodes = len(allNodes)
	r.addWaitingNodes(ctx, client, lo.Filter(allNodes, func(n *corev1.Node, _ int) bool {
		return nodes.IsUninitialized(n) && !servicesOnly
	}))
	r.addServices(ctx, client, allServices, servicesOnly)
	slices.SortFunc(r.Services, func(a, b Service) int {
		return cmp.Or(count(b.Broken)-count(a.Broken), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name))
	})
	r.Broken = count(r.Leader.Broken) + lo.CountBy(r.WaitingNodes, func(n WaitingNode) bool { return n.Broken }) +
		lo.CountBy(r.Services, func(s Service) bool { return s.Broken })
	return r, nil
}

func count(broken bool) int { return lo.Ternary(broken, 1, 0) }

// readLeader also tells from the leases whether Mooring runs with servicesOnly.
func readLeader(ctx context.Context, client kubernetes.Interface) (_ Leader, servicesOnly bool) {
	leases, err := snapshot.Leases(ctx, client)
	if err != nil {
		return Leader{Message: fmt.Sprintf("unknown (%v)", err)}, false
	}
	var last snapshot.Lease
	for _, lease := range leases {
		if lease.Mooring && lease.Renewed.After(last.Renewed) {
			last = lease
		}
	}
	servicesOnly = last.Name == snapshot.OwnLease
	if servicesOnly {
		// The other controller's lease is no fault.
		leases = []snapshot.Lease{last}
	}
	return leaderAmong(ctx, client, leases), servicesOnly
}

func leaderAmong(ctx context.Context, client kubernetes.Interface, leases []snapshot.Lease) Leader {
	if lease, found := lo.Find(leases, func(l snapshot.Lease) bool { return l.Held && l.Mooring }); found {
		return Leader{Holder: lease.Holder, Renewed: lease.Renewed}
	}
	if lease, found := lo.Find(leases, func(l snapshot.Lease) bool { return l.Held }); found {
		return Leader{Broken: true, Message: fmt.Sprintf(
			"none: another program (%s) holds the lease kube-system/%s", lease.Holder, lease.Name)}
	}
	if lease, found := lo.Find(leases, func(l snapshot.Lease) bool { return l.Mooring }); found {
		return Leader{
			Broken: true, Renewed: lease.Renewed, Message: "none: no replica holds the lease; look at Mooring's pods",
		}
	}
	if pin, err := identity.ReadPin(ctx, client); err == nil && pin == nil {
		return Leader{Broken: true, Message: "none: Mooring has not run in this cluster; look at its pods"}
	}
	return Leader{Message: "unknown: Mooring has no lease, as with --leader-elect=false"}
}

func (r *Report) addWaitingNodes(ctx context.Context, client kubernetes.Interface, waiting []*corev1.Node) {
	if len(waiting) == 0 {
		return
	}
	// The Events only add reasons, so a failure to list them is no failure of the command.
	last := map[string]corev1.Event{}
	options := metav1.ListOptions{FieldSelector: "involvedObject.kind=Node,type=Warning"}
	if events, err := client.CoreV1().Events(metav1.NamespaceDefault).List(ctx, options); err == nil {
		for _, event := range events.Items {
			if name := event.InvolvedObject.Name; !event.LastTimestamp.Time.Before(last[name].LastTimestamp.Time) {
				last[name] = event
			}
		}
	}
	for _, node := range waiting {
		since := node.CreationTimestamp.Time
		r.WaitingNodes = append(r.WaitingNodes, WaitingNode{
			Name: node.Name, Since: since, Reason: last[node.Name].Reason, Message: last[node.Name].Message,
			Broken: time.Since(since) > nodePatience,
		})
	}
	slices.SortFunc(r.WaitingNodes, func(a, b WaitingNode) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
}
