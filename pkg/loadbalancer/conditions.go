package loadbalancer

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// The reasons of conditions that hold.
const (
	serving cloud.Reason = "Serving"
	applied cloud.Reason = "Applied"
)

// AppliedTo returns a copy of the Service with the address and the conditions that it should
// have. Any obstacles are further reasons why traffic cannot pass.
func (s Status) AppliedTo(service *corev1.Service, obstacles ...cloud.Warning) *corev1.Service {
	wanted := service.DeepCopy()
	s.setReplacing(wanted)
	s.setAttached(wanted)
	if s.ManagedBy == cloud.Elsewhere {
		report.RemoveConditions(wanted, report.Ready, report.SettingsApplied)
		return wanted
	}
	if s.ManagedBy == cloud.Disowned && s.Err == nil {
		report.RemoveConditions(wanted, report.Ready)
		report.SetCondition(wanted, report.SettingsApplied, applied, cloud.Warnf(report.Released,
			"the load balancer is disowned, so changes to the Service and its Nodes no longer reach it"))
		return wanted
	}

	// An address is withdrawn only when it is known to be gone.
	if len(s.ingress) > 0 || s.absent && s.addressGone {
		wanted.Status.LoadBalancer.Ingress = toIngress(s.ingress)
	}

	problems := s.Warnings()
	if s.Waiting {
		problems = slices.Insert(problems, 0, cloud.Warnf(cloud.Provisioning, "waiting for the cloud: %v", s.Err))
	}
	report.SetCondition(wanted, report.SettingsApplied, applied, s.whyNotApplied(problems)...)

	faults, known := s.whyNotReady(service, wanted, problems)
	if !known {
		return wanted
	}
	if len(faults) == 0 {
		faults = obstacles
	}
	report.SetCondition(wanted, report.Ready, serving, faults...)
	return wanted
}

// whyNotApplied returns nothing only if all that the Service asks for is in force.
func (s Status) whyNotApplied(problems []cloud.Warning) []cloud.Warning {
	if s.Err != nil {
		return problems
	}
	// A lack of targets is no fault of the settings.
	faults := slices.DeleteFunc(slices.Clone(problems), isNoTargets)
	if s.waitingFor != "" {
		faults = append(faults, cloud.Warnf(cloud.Provisioning, "the change is not finished: %s", s.waitingFor))
	}
	return faults
}

// whyNotReady returns nothing only if each port has a listener, targets and an open
// path. It reports false if there is no news about that.
func (s Status) whyNotReady(before, after *corev1.Service, problems []cloud.Warning) ([]cloud.Warning, bool) {
	hasAddress := len(after.Status.LoadBalancer.Ingress) > 0
	noTargets := onlyNoTargets(problems)
	provisioning := []cloud.Warning{cloud.Warnf(cloud.Provisioning, "the cloud is still setting the load balancer up")}
	var failure []cloud.Warning
	if (s.Err != nil || s.TargetsErr != nil) && len(problems) > 0 {
		failure = problems[:1]
	}

	switch {
	case s.Err != nil && !hasAddress && isNoTargets(problems[0]):
		// A provider that refuses for want of Nodes does not know why there are none.
		return noTargets, true
	case s.Err != nil && (!hasAddress || s.absent):
		return failure, true
	case !s.portsKnown:
		// A failed read says nothing about the load balancer, so a condition that is there stays.
		return failure, report.Condition(before, report.Ready) == nil && len(failure) > 0
	case len(noTargets) > 0 && len(s.targets.emptyPorts) > 0:
		return noTargets, true
	case s.Pending && s.waitingFor == "" && !wasReadyAtSameAddress(before, after):
		return provisioning, true
	}

	unserved := s.unservedPorts(after)
	switch {
	case len(unserved) > 0 && len(failure) > 0:
		return slices.Concat(failure, unserved), true
	case len(unserved) > 0:
		// No call failed, so the likely cause is a setting that was not applied.
		return slices.Concat(unserved, s.settingWarnings), true
	case !hasAddress:
		return provisioning, true
	}
	// The provider may have a verdict of its own, as on a load balancer that failed to start.
	return onlyNoTargets(s.settingWarnings), true
}

func wasReadyAtSameAddress(before, after *corev1.Service) bool {
	wasReady := meta.IsStatusConditionTrue(before.Status.Conditions, string(report.Ready))
	return wasReady && slices.Equal(Published(before), Published(after))
}

func isNoTargets(warning cloud.Warning) bool { return warning.Reason == cloud.NoTargets }

func onlyNoTargets(warnings []cloud.Warning) []cloud.Warning {
	var found []cloud.Warning
	for _, warning := range warnings {
		if isNoTargets(warning) {
			found = append(found, warning)
		}
	}
	return found
}

func (s Status) unservedPorts(service *corev1.Service) []cloud.Warning {
	var faults []cloud.Warning
	for _, port := range service.Spec.Ports {
		protocol := cmp.Or(cloud.Protocol(port.Protocol), cloud.TCP)
		state := s.portState(protocol, port)
		switch {
		case !state.Listening:
			faults = append(faults, cloud.Warnf(cloud.PortNotServed, "port %s/%d has no listener", protocol, port.Port))
		case state.Blocked != "":
			faults = append(faults,
				cloud.Warnf(cloud.PortNotServed, "port %s/%d is not served: %s", protocol, port.Port, state.Blocked))
		case slices.Contains(s.targets.emptyPorts, port.Port):
			faults = append(faults, cloud.Warnf(cloud.NoTargets, "port %s/%d has no target", protocol, port.Port))
		}
	}
	return faults
}

// portState returns the zero value for a port that the load balancer lacks.
func (s Status) portState(protocol cloud.Protocol, port corev1.ServicePort) cloud.PortState {
	for _, state := range s.ports {
		if state.Port.Protocol == protocol && state.Port.Port == port.Port && state.Port.NodePort == port.NodePort {
			return state
		}
	}
	return cloud.PortState{}
}

func toIngress(entries []cloud.Ingress) []corev1.LoadBalancerIngress {
	var list []corev1.LoadBalancerIngress
	for _, entry := range entries {
		// The API server refuses capitals, which DNS ignores.
		item := corev1.LoadBalancerIngress{Hostname: strings.ToLower(entry.Hostname)}
		if entry.IP.IsValid() {
			// Without a mode the API server would add one, and the two would never compare equal.
			mode := corev1.LoadBalancerIPModeVIP
			if entry.Proxy {
				mode = corev1.LoadBalancerIPModeProxy
			}
			item.IP = entry.IP.String()
			item.IPMode = &mode
		}
		list = append(list, item)
	}
	return list
}
