package rollout

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
)

// Lacks lists what the pod needs and does not have, of what the webhook would give it.
func (n Needs) Lacks(pod *corev1.Pod) []string {
	var lacks []string
	if n.Gate && !hasGate(pod) {
		lacks = append(lacks, "the readiness gate "+string(pods.Gate))
	}
	n = n.overridden(pod.Annotations)
	if n.Problem != nil {
		lacks = append(lacks, fmt.Sprintf("a valid shutdown delay (%v)", n.Problem))
	}
	delay := n.seconds()
	if delay == 0 {
		return lacks
	}
	// A bad value is reported by HookProblems.
	choice, _ := choiceOf(pod)
	var names []string
	for _, s := range n.stopTooEarly(pod) {
		if s.mayChange(choice) {
			names = append(names, s.container.Name)
		}
	}
	if len(names) > 0 {
		lacks = append(lacks, fmt.Sprintf("a preStop sleep of %d s in container %s", delay, cloud.Summarize(names)))
	}
	if gracePeriod(pod) <= delay {
		lacks = append(lacks, fmt.Sprintf("a terminationGracePeriodSeconds above %d", delay))
	}
	return lacks
}

// HookProblems describes the pod's own preStop hooks that stop too early or cannot be judged,
// and that the webhook leaves alone. Each text ends with the fix.
func (n Needs) HookProblems(pod *corev1.Pod) []string {
	n = n.overridden(pod.Annotations)
	choice, err := choiceOf(pod)
	var problems []string
	if err != nil {
		problems = append(problems, fmt.Sprintf("The pod's %v.", err))
	}
	if choice == trustHook {
		return nil
	}
	stayReady := n.mustStayReady(pod)
	for _, s := range n.stopTooEarly(pod) {
		if !s.mayChange(choice) {
			problems = append(problems, s.problem(n.seconds(), stayReady))
		}
	}
	// Both containers of a gateway give the same text.
	slices.Sort(problems)
	return slices.Compact(problems)
}

// stopTooEarly returns the containers that serve a port, and are not known to do so for the whole delay.
func (n Needs) stopTooEarly(pod *corev1.Pod) []stopping {
	all := n.readHooks(pod)
	var longest time.Duration
	for _, s := range all {
		if !s.sidecar {
			longest = max(longest, s.waits)
		}
	}
	return slices.DeleteFunc(all, func(s stopping) bool {
		if s.sidecar && s.onlySleeps {
			s.waits = max(s.waits, longest)
		}
		return !s.servesPort || s.waits >= n.ShutdownDelay
	})
}

func (s stopping) problem(delay int64, stayReady bool) string {
	waits := int64(max(s.waits, 0) / time.Second)
	if s.gateway != nil && stayReady {
		return fmt.Sprintf("The preStop hook of %s keeps the pod Ready for %d s, "+
			"but with externalTrafficPolicy: Local it must stay Ready for %d s. %s",
			s.gateway.name, waits, delay, s.gateway.readyFix)
	}
	if s.gateway != nil {
		return fmt.Sprintf("The preStop hook of %s keeps it serving for %d s, but requests arrive for %d s. %s",
			s.gateway.name, waits, delay, s.gateway.fix)
	}

	// The command is not quoted: it may hold a secret.
	cause := fmt.Sprintf("Mooring cannot tell whether the preStop hook of container %s keeps it serving for %d s.",
		s.container.Name, delay)
	if waits > 0 {
		cause = fmt.Sprintf("The preStop hook of container %s sleeps for only %d s before it does other work. "+
			"Make that sleep %d s.", s.container.Name, waits, delay)
	}
	change := "`replace` to sleep instead of the hook"
	if preStop(s.container).Exec != nil {
		change = "`delay` to sleep before the hook (the image needs sh and sleep), " + change
	}
	return fmt.Sprintf("%s You can set the pod annotation %s to %s, or `trust` if the hook waits long enough.",
		cause, hookKey, change)
}
