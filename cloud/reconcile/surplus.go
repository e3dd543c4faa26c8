package reconcile

import (
	"net/netip"
	"time"

	"mooring.dev/mooring/cloud"
)

// This file is the rule "unknown is not dead". A registered target that is not wanted is
// dead only on proof: its Node, instance or pod is gone, or another has its address.
// Absence from an EndpointSlice, or from one reply of the cloud, is no proof.

// verdict is what a registered target is, if it is not among the wanted ones.
type verdict int

const (
	// dead targets are removed at once.
	dead verdict = iota
	// unexamined pods cannot be read yet. They stay until they can.
	unexamined
	// unconfirmed pods are still wanted, though one source does not show it. They stay.
	unconfirmed
	// stoppingPod is terminating or not ready. It goes as soon as one wanted target works.
	stoppingPod
	// unselectedNode stays until it is replaced.
	unselectedNode
	// inherited targets were there at an adoption. They stay until they are replaced, or fail.
	inherited
	// unclaimed targets stay until they are replaced, but only for a bounded time: a pod that
	// is no longer selected, or an address of which it is not known who has it now.
	unclaimed
	// unlistedPod stays for sliceGrace in any case, and is then unclaimed.
	unlistedPod
)

// surplusTarget is a registered target that is not among the wanted ones. It is remembered
// for as long as that is so.
type surplusTarget struct {
	verdict verdict
	// holder is the Node or pod that it was registered for, or nil if that is not known.
	holder *cloud.Target
	// since is when the wait for its replacement began.
	since time.Time
	// removed means that it has been deregistered.
	removed bool
}

// examiner gives the verdicts for one plan of one pool.
type examiner struct {
	pool *pool
	view clusterView
	now  time.Time
	// otherPods are those that the Service lists but does not want.
	otherPods map[cloud.TargetRef]*cloud.Target
	// lastWanted are the targets that the last plan wanted, if they are addresses.
	lastWanted map[cloud.TargetRef]*cloud.Target
	// nodes is built on first use, since a rollout seldom needs it.
	nodes nodeIndex
}

func newExaminer(p *pool, view clusterView, otherPods map[cloud.TargetRef]*cloud.Target, now time.Time) *examiner {
	e := &examiner{pool: p, view: view, now: now, otherPods: otherPods}
	if p.info.Holds == cloud.InstanceTargets {
		return e
	}
	e.lastWanted = make(map[cloud.TargetRef]*cloud.Target, len(p.lastWanted))
	for i := range p.lastWanted {
		if ref, fits := p.info.Ref(p.lastWanted[i]); fits {
			e.lastWanted[ref] = &p.lastWanted[i]
		}
	}
	return e
}

// examine judges one target, in the light of what the last plan knew of it.
func (e *examiner) examine(ref cloud.TargetRef) surplusTarget {
	last, remembered := e.pool.surplus[ref]
	if !remembered {
		last = surplusTarget{holder: e.lastWanted[ref]}
	}
	if !remembered || last.verdict == unexamined || last.verdict == unconfirmed || last.verdict == stoppingPod {
		last.since = e.now
	}
	// Once a target of this cluster has served, a stranger that turns up is not from the adoption.
	mayInherit := e.pool.adopted && !e.pool.hasServed || last.verdict == inherited

	next := surplusTarget{since: last.since}
	switch {
	case e.pool.info.Holds != cloud.PodTargets:
		next.verdict, next.holder = e.examineNode(ref, last.holder, mayInherit)
		if next.verdict == dead && e.mayBeUnreadAddress(ref, last, remembered) {
			next.verdict = unclaimed
		}
	case remembered && last.verdict == dead:
		// A pod does not come back.
		next.verdict = dead
	default:
		next.verdict, next.holder = e.examinePod(ref, last.holder, mayInherit)
	}
	if next.holder != nil {
		// A pointer into a list would keep all of that list in memory.
		next.holder = new(*next.holder)
	}
	return next
}

func (e *examiner) examineNode(ref cloud.TargetRef, holder *cloud.Target, mayInherit bool) (verdict, *cloud.Target) {
	node := e.node(ref.ID)
	switch {
	case node != nil && node.Instance.State != cloud.Running:
		return dead, nil
	case node != nil && ref.Port != e.pool.info.Port && e.pool.info.Attached && mayInherit:
		// The group may come from another Service of this cluster.
		return inherited, nil
	case node != nil && ref.Port != e.pool.info.Port:
		return dead, nil
	case node != nil:
		return unselectedNode, node
	case holder != nil:
		// The last reading of the Node's instance lacks the address.
		node = e.node(string(holder.Instance.ID))
		if node != nil && node.Instance.State == cloud.Running {
			return unclaimed, holder
		}
	case mayInherit:
		return inherited, nil
	}
	return dead, nil
}

// mayBeUnreadAddress reports whether an address was registered before this process started, and
// may be a running Node's that the readings of its instance have lacked so far.
func (e *examiner) mayBeUnreadAddress(ref cloud.TargetRef, last surplusTarget, remembered bool) bool {
	if e.pool.info.Holds != cloud.NodeAddressTargets || last.holder != nil || e.node(ref.ID) != nil {
		return false
	}
	if remembered {
		return last.verdict == unclaimed
	}
	return !e.pool.seen
}

func (e *examiner) examinePod(ref cloud.TargetRef, holder *cloud.Target, mayInherit bool) (verdict, *cloud.Target) {
	pod, known := e.podAt(ref, holder)
	switch {
	case !known:
		return unexamined, holder
	case pod == nil && holder == nil && mayInherit && !e.isClusterAddress(ref):
		return inherited, nil
	case holder == nil && mayInherit && e.pool.takesOver && (pod == nil || pod.Pod.State == cloud.PodUnselected):
		return inherited, nil
	case pod == nil && holder == nil && mayInherit && e.pool.info.Attached:
		// After a restart it is not known whether the address is an earlier owner's, or a leftover.
		return unclaimed, nil
	case pod == nil || pod.Instance.State != cloud.Running:
		return dead, nil
	case holder != nil && holder.Pod.UID != pod.Pod.UID:
		return dead, nil
	}
	if holder != nil && holder.Instance.ID == pod.Instance.ID && !pod.Instance.HasAddress(pod.Address) {
		// The earlier reading says which interface's rules the pod needs.
		pod.Instance = holder.Instance
	}

	switch pod.Pod.State {
	case cloud.PodUnconfirmed, cloud.PodUnread:
		return unconfirmed, pod
	case cloud.PodUnlisted:
		return unlistedPod, pod
	case cloud.PodUnselected:
		return unclaimed, pod
	}
	return stoppingPod, pod
}

// podAt returns a copy of the running pod that a target reaches, or nil if there is none.
// It reports false if that cannot be told yet.
func (e *examiner) podAt(ref cloud.TargetRef, holder *cloud.Target) (pod *cloud.Target, known bool) {
	if listed := e.otherPods[ref]; listed != nil {
		return new(*listed), true
	}
	address, err := netip.ParseAddr(ref.ID)
	if err != nil || e.view.findPod == nil {
		return nil, true
	}
	var last *cloud.Pod
	if holder != nil {
		last = holder.Pod
	}
	pod, known = e.view.findPod(address, last)
	if pod != nil {
		pod.Pod.Port = ref.Port
		pod.Pod.ServicePort = e.pool.info.ServicePort
		pod.Pod.ServerID = ref.ServerID
	}
	return pod, known
}

func (e *examiner) node(id string) *cloud.Target {
	if e.nodes == nil {
		e.nodes = e.view.allNodes()
	}
	return e.nodes[id]
}

// isClusterAddress reports whether one of the cluster's own instances has the target's address.
func (e *examiner) isClusterAddress(ref cloud.TargetRef) bool {
	if e.node(ref.ID) != nil {
		return true
	}
	address, err := netip.ParseAddr(ref.ID)
	if err != nil {
		return false
	}
	// The index lacks the addresses that are routed to an instance by prefix.
	for id, node := range e.nodes {
		if id == string(node.Instance.ID) && node.Instance.HasAddress(address) {
			return true
		}
	}
	return false
}

// leaving returns the target as Spec.Leaving has it, and false if there is no path to keep open.
func (t surplusTarget) leaving(ref cloud.TargetRef) (cloud.Target, bool) {
	switch {
	case t.verdict == inherited:
		if address, err := netip.ParseAddr(ref.ID); err == nil {
			return cloud.Target{Inherited: true, Address: address}, true
		}
		return cloud.Target{Inherited: true, Instance: cloud.Instance{ID: cloud.InstanceID(ref.ID)}}, true
	case t.holder != nil:
		return *t.holder, true
	}
	return cloud.Target{}, false
}
