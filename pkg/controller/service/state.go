package service

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
)

// task is one kind of pass over a Service.
type task string

const (
	taskSync    task = "sync"
	taskTargets task = "targets"
	taskDrift   task = "drift"
	taskStatus  task = "status"
	taskDelete  task = "delete"
)

// goal is what the controller is to do with a Service.
type goal int

const (
	ignore goal = iota
	serve
	remove
)

// state is all that is remembered of one Service. Only the goroutine to which the queue has
// given the Service uses it.
//
// Three methods drive it, which make no call and read no clock: notice takes what has changed
// in Kubernetes, next says which pass is due, and record takes that pass's result.
type state struct {
	timing timing
	goal   goal
	// service is the copy that passes work on. It includes Mooring's own writes.
	service *corev1.Service
	// gone means that the API server no longer has the Service.
	gone bool
	// mayOwn means that the Service may have cloud resources.
	mayOwn bool
	// memory is what the last pass learnt of the load balancer.
	memory loadbalancer.Memory

	// These ask for a pass. The pass that answers one clears it.

	// edited means that the Service asks for something else than at the last sync or deletion.
	edited bool
	// needsSync says why a sync is needed now, if one is.
	needsSync string
	// statusStale means that its status, Events or gates may not show what memory has.
	statusStale bool
	// resumedAt is when a Service that already serves was first seen, until it has been read.
	resumedAt time.Time
	// podsResumedAt is the same for a Service that sends traffic to pods, Ready or not. Its first
	// pass waits a moment, so that the targets of Services which are rolling out come first.
	podsResumedAt time.Time
	// targetsChangedAt is when the Nodes or pods first changed since the targets were updated.
	targetsChangedAt time.Time
	// quotaFreedAt is when another Service's deletion freed what this one may be waiting for.
	quotaFreedAt time.Time

	// Only record sets the timers.
	syncTimer, targetsTimer, driftTimer, statusTimer, deleteTimer timer

	// firstTry means that no sync has yet been tried for what the Service now asks.
	firstTry bool
	// waitingSince is the time of the last edit, or of the last try in the cloud. It gives the
	// Service its turn in a budget.
	waitingSince time.Time
	// deleting is set from the first try at deletion until its end.
	deleting bool
	// deleteBlocked means that the last try at deletion met what only a person can change.
	deleteBlocked bool
	// prepareErr is why the last sync did not get as far as the load balancer.
	prepareErr error
	// owesEnsuredEvent means that EnsuringLoadBalancer has not been followed by EnsuredLoadBalancer.
	owesEnsuredEvent bool
	// noAddressSince is when the Service was first synced without an address.
	noAddressSince time.Time
	// cloudBusySince is when the cloud began to answer that it is busy, or to throttle.
	cloudBusySince time.Time
	// drainingSince is when rules were first kept open for targets that are leaving.
	drainingSince time.Time
	// driftOverdueAt is when a drift check that cannot finish may be replaced by a sync.
	driftOverdueAt time.Time
}

// news is what has happened in Kubernetes since the controller last took up a Service.
type news struct {
	signals
	// service is the current copy, or the last one if it is gone.
	service *corev1.Service
	gone    bool
	// wanted means that it asks Mooring for a load balancer.
	wanted bool
	// asksForPods means that its pods are to be the targets. It is set only at first sight.
	asksForPods bool
	// needsCleanup means that it keeps a finalizer until its cloud resources are gone.
	needsCleanup bool
	// lacksFinalizer means that it does not have the one that Mooring now uses.
	lacksFinalizer bool
	// mayHaveChangedClass means that it is another controller's now, and may have been Mooring's.
	mayHaveChangedClass bool
}

// signals are what event handlers tell a Service's goroutine.
type signals struct {
	targetsChangedAt time.Time
	quotaFreedAt     time.Time
	firewallChanged  bool
	// lbcReturned means that the AWS Load Balancer Controller has put its finalizer on the Service.
	lbcReturned bool
}

// notice takes the news.
func (s *state) notice(n news, now time.Time) {
	firstSight := s.service == nil
	edited := firstSight || !sameRequest(s.service, n.service)
	lostAddress := !firstSight && s.hasAddress() && len(loadbalancer.Published(n.service)) == 0
	oldGoal := s.goal
	s.goal = s.goalFor(n, edited)
	s.service = n.service
	s.gone = n.gone

	if firstSight && s.goal == serve && wasServed(n.service) && !n.lacksFinalizer {
		// After a restart most Services need nothing, so they only get a drift check.
		s.mayOwn = true
		s.resumedAt = now
	} else if edited || s.goal != oldGoal {
		s.edited = true
		s.waitingSince = now
	}

	if firstSight && n.asksForPods && s.hasAddress() && hasFinalizer(n.service) {
		s.mayOwn = true
		s.podsResumedAt = now
	}

	s.targetsChangedAt = cloud.Earliest(s.targetsChangedAt, n.targetsChangedAt)
	if s.waitsForQuota() {
		s.quotaFreedAt = cloud.Earliest(s.quotaFreedAt, n.quotaFreedAt)
	}
	if n.firewallChanged {
		s.statusStale = true
	}
	if lostAddress && s.goal == serve {
		// A change of type clears the status, and may have been undone since.
		s.needsSync = "the Service has lost its address"
	}
	if n.lbcReturned {
		s.needsSync = "the AWS Load Balancer Controller has put its finalizer on the Service"
	}
}

func (s *state) goalFor(n news, edited bool) goal {
	switch {
	case n.gone && s.mayOwn:
		// Someone has removed the finalizer.
		return remove
	case n.gone:
		return ignore
	case n.wanted:
		return serve
	case n.needsCleanup || s.mayOwn:
		return remove
	case n.mayHaveChangedClass && (edited || s.goal == remove):
		return remove
	default:
		return ignore
	}
}

// hasAddress reports whether the Service's status names a load balancer.
func (s *state) hasAddress() bool { return len(loadbalancer.Published(s.service)) > 0 }

// wasServed reports whether a controller has finished its work on the Service before.
func wasServed(service *corev1.Service) bool {
	return hasFinalizer(service) && meta.IsStatusConditionTrue(service.Status.Conditions, string(report.Ready))
}

// sameRequest reports whether two copies of a Service ask for the same.
func sameRequest(a, b *corev1.Service) bool {
	return a.UID == b.UID &&
		(a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil) &&
		hasFinalizer(a) == hasFinalizer(b) &&
		finalizer.Has(a, finalizer.Own) == finalizer.Has(b, finalizer.Own) &&
		maps.Equal(a.Annotations, b.Annotations) &&
		equality.Semantic.DeepEqual(a.Spec, b.Spec)
}
