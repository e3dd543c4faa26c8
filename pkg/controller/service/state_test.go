package service

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/finalizer"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/report"
)

var (
	// now is at the start of a drift period.
	now        = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	testTiming = timing{
		retryLimit: 5 * time.Minute, driftPeriod: 4 * time.Minute, driftOffset: time.Minute, driftSlack: time.Minute,
	}
	errServer    = errors.New("server error")
	errDenied    = cloud.Errorf(cloud.Denied, "denied")
	errThrottled = cloud.Errorf(cloud.Throttled, "throttled")
	errRefused   = cloud.Refuse(cloud.InvalidSetting, "refused")
)

func in(wait time.Duration) timer { return timer{at: now.Add(wait)} }

// describe returns "sync in 1s", or "none".
func describe(p pass) string {
	if p.at.IsZero() {
		return "none"
	}
	return fmt.Sprint(p.task, " in ", p.at.Sub(now))
}

func servedService() *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{finalizer.Standard}}}
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	report.SetCondition(service, report.Ready, "Serving")
	return service
}

// settled is the state of a Service that serves, and has only its drift check ahead.
func settled() *state {
	return &state{
		timing:     testTiming,
		goal:       serve,
		service:    servedService(),
		mayOwn:     true,
		memory:     loadbalancer.Memory{Status: loadbalancer.Status{Known: true}},
		driftTimer: in(time.Hour),
	}
}

func TestNext(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*state)
		want   string
	}{
		"at rest":    {func(*state) {}, "drift in 1h0m0s"},
		"ignored":    {func(s *state) { s.goal, s.edited = ignore, true }, "none"},
		"an edit":    {func(s *state) { s.edited, s.targetsChangedAt, s.statusStale = true, now, true }, "sync in 0s"},
		"news first": {func(s *state) { s.statusStale, s.syncTimer = true, in(0) }, "status in 0s"},
		"the sync that an update asked for comes before the status": {
			func(s *state) { s.needsSync, s.statusStale = "zones", true }, "sync in 0s"},
		"targets before an older drift check": {
			func(s *state) { s.driftTimer, s.targetsTimer = in(-time.Minute), in(0) }, "targets in 0s"},
		"targets while a sync backs off": {
			func(s *state) { s.syncTimer, s.targetsChangedAt = in(time.Minute), now }, "targets in 0s"},
		"no targets without a finalizer": {
			func(s *state) { s.mayOwn, s.targetsChangedAt = false, now }, "drift in 1h0m0s"},
		"the earliest of those to come": {
			func(s *state) { s.syncTimer, s.targetsTimer = in(time.Minute), in(time.Second) }, "targets in 1s"},
		"no drift check while syncs fail": {func(s *state) {
			s.driftTimer = in(0)
			s.syncTimer = timer{at: now.Add(time.Minute), backoff: time.Minute}
		}, "sync in 1m0s"},
		"a freed quota":       {func(s *state) { s.quotaFreedAt = now }, "sync in 1s"},
		"a restart":           {func(s *state) { s.resumedAt = now }, "drift in 0s"},
		"a restart with pods": {func(s *state) { s.resumedAt, s.podsResumedAt = now, now }, "targets in 1s"},
		"a deletion drops all else": {func(s *state) {
			s.goal, s.targetsChangedAt, s.deleteTimer = remove, now, in(time.Second)
		}, "delete in 1s"},
		"an edit helps a blocked deletion": {
			func(s *state) { s.goal, s.edited, s.deleteTimer = remove, true, in(time.Minute) }, "delete in 0s"},
	} {
		s := settled()
		test.change(s)
		assert.Equal(t, test.want, describe(s.next(now)), name)
	}
}

func TestNotice(t *testing.T) {
	provisioning := servedService()
	provisioning.Status.Conditions = nil
	edited := servedService()
	edited.Annotations = map[string]string{"a": "b"}
	for name, test := range map[string]struct {
		state *state
		news  news
		want  string
	}{
		"a new Service":       {&state{}, news{service: &corev1.Service{}, wanted: true}, "sync in 0s"},
		"one that was served": {&state{}, news{service: servedService(), wanted: true}, "drift in 0s"},
		"no change":           {settled(), news{service: servedService(), wanted: true}, "drift in 1h0m0s"},
		"an edit":             {settled(), news{service: edited, wanted: true}, "sync in 0s"},
		"another type":        {settled(), news{service: edited}, "delete in 0s"},
		"gone with resources": {settled(), news{service: servedService(), gone: true}, "delete in 0s"},
		"gone without":        {&state{}, news{service: servedService(), gone: true}, "none"},
		"another class":       {&state{}, news{service: servedService(), mayHaveChangedClass: true}, "delete in 0s"},
		"pods that are not rolling out let others go first": {
			&state{}, news{service: provisioning, wanted: true, asksForPods: true}, "sync in 1s"},
		"pods that are rolling out": {
			&state{},
			news{signals: signals{targetsChangedAt: now}, service: provisioning, wanted: true, asksForPods: true},
			"targets in 0s"},
		"another class that has been judged": {
			&state{service: servedService()}, news{service: servedService(), mayHaveChangedClass: true}, "none"},
		"a quota that it does not wait for": {
			settled(), news{signals: signals{quotaFreedAt: now}, service: servedService(), wanted: true}, "drift in 1h0m0s"},
	} {
		test.state.notice(test.news, now)
		assert.Equal(t, test.want, describe(test.state.next(now)), name)
	}
}

// planned returns the result of a pass that made a whole plan.
func planned(status loadbalancer.Status, facts loadbalancer.Result) result {
	status.Known = true
	facts.Memory.Status = status
	facts.Err = status.Err
	return result{Result: facts}
}

func TestRecord(t *testing.T) {
	type status = loadbalancer.Status
	type facts = loadbalancer.Result
	unchanged := func(*state) {}
	polling := func(s *state) { s.targetsTimer = in(3 * time.Second) }
	backedOff := func(s *state) { s.syncTimer.backoff = time.Minute }
	resumed := func(s *state) { s.memory, s.driftTimer, s.resumedAt = loadbalancer.Memory{}, timer{}, now }

	for name, test := range map[string]struct {
		before func(*state)
		task   task
		result result
		// want is the next pass, the status aside.
		want string
	}{
		"a sync that worked": {backedOff, taskSync, planned(status{}, facts{}), "drift in 1h0m0s"},
		"a first sync":       {resumed, taskSync, planned(status{}, facts{}), "drift in 2m30s"},
		"a server error":     {unchanged, taskSync, planned(status{Err: errServer}, facts{}), "sync in 250ms"},
		"a denial":           {unchanged, taskSync, planned(status{Err: errDenied}, facts{}), "sync in 5s"},
		"one more failure":   {backedOff, taskSync, planned(status{Err: errServer}, facts{}), "sync in 2m0s"},
		"a failure after an edit": {
			func(s *state) { s.syncTimer.backoff, s.edited = time.Minute, true },
			taskSync, planned(status{Err: errServer}, facts{}), "sync in 250ms"},
		"a refusal": {unchanged, taskSync, planned(status{Err: errRefused}, facts{}), "drift in 1h0m0s"},
		"a new refusal on reads": {
			unchanged, taskSync, planned(status{Err: errRefused, RefusedOnReads: true}, facts{}), "sync in 10s"},
		"a confirmed one": {
			func(s *state) { s.memory.Status.RefusedOnReads = true },
			taskSync, planned(status{Err: errRefused, RefusedOnReads: true}, facts{}), "drift in 1h0m0s"},
		"a refusal whose targets failed": {
			unchanged, taskSync, planned(status{Err: errRefused, TargetsErr: errServer}, facts{}), "sync in 250ms"},
		"a cloud that stays busy": {
			func(s *state) { s.cloudBusySince = now.Add(-time.Minute) },
			taskSync, planned(status{Err: errThrottled, Waiting: true}, facts{}), "sync in 15s"},
		"a change with more steps": {unchanged, taskSync, planned(status{}, facts{Pending: time.Minute}), "sync in 1m0s"},
		"a drain":                  {unchanged, taskSync, planned(status{}, facts{Draining: true, TargetsKnown: true}), "sync in 1s"},
		"a long drain": {
			func(s *state) { s.drainingSince = now.Add(-drainLimit) },
			taskSync, planned(status{}, facts{Draining: true, TargetsKnown: true}), "drift in 1h0m0s"},
		"stale reads": {unchanged, taskSync, planned(status{}, facts{StaleUntil: now.Add(time.Second)}), "sync in 1s"},
		"a sync that read the targets ends their poll": {
			polling, taskSync, planned(status{}, facts{TargetsKnown: true}), "drift in 1h0m0s"},
		"a sync that did not keeps it": {polling, taskSync, planned(status{Err: errDenied}, facts{}), "targets in 3s"},
		"and keeps a change of Nodes": {
			func(s *state) { s.targetsChangedAt = now }, taskSync, planned(status{Err: errDenied}, facts{}), "targets in 0s"},
		"a sync that gave way": {func(s *state) { s.edited = true }, taskSync, result{outcome: gaveWay}, "sync in 1s"},
		"another controller":   {polling, taskTargets, result{outcome: leftToLBC}, "sync in 10s"},

		"targets that wait": {unchanged, taskTargets, planned(status{}, facts{TargetPoll: time.Second}), "targets in 1s"},
		"targets that fail": {unchanged, taskTargets, result{Result: facts{Err: errServer}}, "targets in 250ms"},
		"targets that need a sync": {
			unchanged, taskTargets, result{Result: facts{NeedsSync: "zones"}}, "sync in 0s"},

		"no drift":               {unchanged, taskDrift, planned(status{}, facts{}), "drift in 1m0s"},
		"drift":                  {unchanged, taskDrift, result{Result: facts{NeedsSync: "drift"}}, "sync in 0s"},
		"a check that gave way":  {unchanged, taskDrift, result{outcome: gaveWay}, "drift in 1s"},
		"a check that failed":    {unchanged, taskDrift, result{Result: facts{Err: errThrottled}}, "drift in 1m0s"},
		"a first check that did": {resumed, taskDrift, result{Result: facts{Err: errThrottled}}, "drift in 1s"},
		"a check cancels no sync": {
			func(s *state) { s.syncTimer = in(time.Second) }, taskDrift, planned(status{}, facts{}), "sync in 1s"},

		"a status write that failed": {unchanged, taskStatus, result{Result: facts{Err: errServer}}, "status in 250ms"},

		"a deletion": {func(s *state) { s.goal = remove }, taskDelete, result{}, "none"},
		"a resource that stays in use": {
			func(s *state) { s.goal, s.deleteTimer.backoff = remove, time.Minute },
			taskDelete, result{Result: facts{Err: errServer}}, "delete in 30s"},
		"a deletion that is denied": {
			func(s *state) { s.goal, s.deleteTimer.backoff = remove, time.Minute },
			taskDelete, result{Result: facts{Err: errDenied}}, "delete in 2m0s"},
	} {
		s := settled()
		test.before(s)
		test.result.service = s.service
		s.record(test.task, test.result, now)
		s.statusStale = false
		assert.Equal(t, test.want, describe(s.next(now)), name)
	}
}
