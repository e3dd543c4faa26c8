package nodehold

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/nodes"
)

const delayDeletionValue = "until load balancers have stopped sending to this Node"

// extend returns the record with the end that the load balancers need, and names the Services that
// may still have the Node as a target. A hold that is over stays over. started is when this process began.
func extend(
	record hold.Record, node string, balancers map[types.UID]balancer, started, now time.Time,
) (next hold.Record, waiting []string) {
	if record.Final {
		return record, nil
	}
	until := record.Since
	for _, b := range balancers {
		if !b.HasPools {
			continue
		}
		departure := b.Nodes[node]
		limit := record.Since.Add(b.Limit)
		switch {
		case departure.Stage != record.Stage || departure.Use == loadbalancer.BeingReplaced:
			until = lo.Latest(until, limit)
			waiting = append(waiting, b.service)
		case departure.Use == loadbalancer.LastResort:
			// A new Node may join in this time. If none does, a longer wait would not help.
			until = lo.Latest(until, record.Since.Add(b.Delay))
			waiting = append(waiting, b.service)
		default:
			end := departure.TrafficEnds
			if record.Since.Before(started) {
				// An earlier process may have deregistered it at the last moment.
				end = lo.Latest(end, started.Add(b.Delay))
			}
			until = lo.Latest(until, lo.Earliest(end, limit))
		}
	}
	slices.Sort(waiting)
	if now.Before(record.Until) {
		wholeSeconds := until.Add(time.Second - 1).Truncate(time.Second)
		record.Until = lo.Earliest(wholeSeconds, record.Since.Add(hold.Longest)).UTC()
		record.Final = len(waiting) == 0
	}
	return record, waiting
}

// nodePlan is what one Node should record.
type nodePlan struct {
	// record is nil for a Node that is not held.
	record         *hold.Record
	delaysDeletion bool
	// waiting names the Services that have not deregistered it.
	waiting []string
}

// changes returns the annotations to write, with nil for one to remove.
func (p nodePlan) changes(node *corev1.Node) map[string]*string {
	changes := map[string]*string{}
	switch {
	case p.record == nil && metav1.HasAnnotation(node.ObjectMeta, nodes.HoldKey):
		changes[nodes.HoldKey] = nil
	case p.record != nil && p.record.Annotation() != node.Annotations[nodes.HoldKey]:
		changes[nodes.HoldKey] = new(p.record.Annotation())
	}
	delays := metav1.HasAnnotation(node.ObjectMeta, nodes.DelayDeletionKey)
	switch {
	case p.delaysDeletion && !delays:
		changes[nodes.DelayDeletionKey] = new(delayDeletionValue)
	case !p.delaysDeletion && delays:
		changes[nodes.DelayDeletionKey] = nil
	}
	return changes
}
