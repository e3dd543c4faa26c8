package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/report"
)

// Pool is a target pool as it was read.
type Pool struct {
	cloud.PoolInfo
	// Gone means that the cloud no longer has it.
	Gone bool
	// Targets is its listing. It is needed only if the pool reports health.
	Targets []cloud.RegisteredTarget
	// Nodes names the Nodes in a pool of Nodes, if they are known.
	Nodes []string
	// Probe is the result of Prober.Probe, if NeedsProbe.
	Probe Probe
}

// Serves reports whether the pool gets the port's traffic.
func Serves(pool cloud.PoolInfo, port corev1.ServicePort) bool {
	return pool.ServicePort == 0 || pool.ServicePort == port.Port
}

// FromTargets says whether a port that has ready endpoints also has a healthy target, as far as
// that can be known. One is enough: under Local, the Nodes without pods are meant to fail.
// Of the pools, it looks only at those that serve the port.
func FromTargets(service *corev1.Service, port corev1.ServicePort, found []*pods.Slice, pools []Pool) Verdict {
	var best Verdict
	for _, pool := range pools {
		if !Serves(pool.PoolInfo, port) {
			continue
		}
		// A port has two pools while it moves from one to the other.
		if verdict := fromPool(service, port, found, pool); best.Status == "" || verdict.gravity() < best.gravity() {
			best = verdict
		}
	}
	if best.Status == "" {
		return Healthy()
	}
	return best
}

func fromPool(service *corev1.Service, port corev1.ServicePort, found []*pods.Slice, pool Pool) Verdict {
	if pool.Gone {
		return fault(report.TargetsUnhealthy, "the Service's Events say whether Mooring makes it again",
			"%s, which port %d leads to, no longer exists", pool.Name, port.Port)
	}
	has := func(health cloud.Health) bool {
		return slices.ContainsFunc(pool.Targets, func(t cloud.RegisteredTarget) bool { return t.Health == health })
	}
	switch {
	case has(cloud.Healthy):
		return Healthy()
	case lacksLocalPod(service, found, pool):
		return fault(report.NoPodOnTargets,
			"run a pod on one of them, choose other Nodes, or set externalTrafficPolicy: Cluster",
			"externalTrafficPolicy is Local, and no Ready pod is on a Node that is a target (%s)",
			cloud.Summarize(pool.Nodes))
	case !pool.ReportsHealth || has(cloud.Unreported):
		return FromProbe(pool.Probe)
	case has(cloud.Initial):
		return Unknown(report.Starting, fmt.Sprintf("the load balancer is still checking the targets of port %d", port.Port))
	case has(cloud.Unhealthy) && pool.CheckFault != "":
		return Unknown(report.HealthUnreadable, fmt.Sprintf(
			"%s, so the load balancer sends to all targets of port %d, whether they work or not", pool.CheckFault, port.Port))
	case len(pool.Targets) == 0:
		return fault(report.TargetsUnhealthy, "the Service's Events say why", "%s has no target for port %d",
			pool.Name, port.Port)
	}
	fix := "see that a listener uses it, that its targets run, and that the load balancer is in their zones"
	if has(cloud.Unhealthy) {
		fix = checkFix(service, port, pool.PoolInfo)
	}
	return fault(report.TargetsUnhealthy, fix, "no target of port %d passes the health check (%s): %s",
		port.Port, DescribeCheck(pool.PoolInfo), reasonsOf(pool.Targets))
}

func lacksLocalPod(service *corev1.Service, found []*pods.Slice, pool Pool) bool {
	if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || len(pool.Nodes) == 0 {
		return false
	}
	withPod := sets.New[string]()
	for _, slice := range found {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Ready {
				withPod.Insert(endpoint.Node)
			}
		}
	}
	return !withPod.HasAny(pool.Nodes...)
}

// DescribeCheck says how a pool's targets are checked: "HTTP on port 10256, path /healthz".
func DescribeCheck(pool cloud.PoolInfo) string {
	text := pool.HealthCheck.Protocol
	if port := cmp.Or(pool.HealthCheck.Port, pool.Port); port != 0 {
		text += fmt.Sprintf(" on port %d", port)
	} else {
		text += " on each target's port"
	}
	if pool.HealthCheck.Path != "" {
		text += ", path " + pool.HealthCheck.Path
	}
	return text
}

// checkFix names the likely cause, which depends on who answers the check.
func checkFix(service *corev1.Service, port corev1.ServicePort, pool cloud.PoolInfo) string {
	const firewall = "and that no firewall rule or network policy keeps the check out"
	checked := pool.HealthCheck.Port
	switch {
	case pool.Holds != cloud.PodTargets && checked == KubeProxyPort:
		return KubeProxyFix
	case pool.Holds != cloud.PodTargets && checked != 0 && checked == service.Spec.HealthCheckNodePort:
		return "see that kube-proxy runs on the pods' Nodes, " + firewall
	case pool.Holds != cloud.PodTargets && checked != 0 && !isNodePort(service, checked):
		return fmt.Sprintf("the check goes to port %d of the Nodes, which is no node port of the Service; "+
			"correct or remove the annotation that sets it, or see that something answers there", checked)
	case pool.HealthCheck.Path != "":
		return fmt.Sprintf("see that the pods listen on targetPort %s and answer that path, %s",
			port.TargetPort.String(), firewall)
	}
	return fmt.Sprintf("see that the pods listen on targetPort %s, %s", port.TargetPort.String(), firewall)
}

func isNodePort(service *corev1.Service, number int32) bool {
	return slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort == number })
}

// reasonsOf lists the cloud's reasons, each once. It counts none, so that the text stays the
// same while Nodes and pods come and go.
func reasonsOf(targets []cloud.RegisteredTarget) string {
	reasons := map[string]bool{}
	for _, target := range targets {
		if target.Health != cloud.Draining {
			reasons[strings.TrimSuffix(cmp.Or(target.Reason, string(target.Health)), ".")] = true
		}
	}
	return cmp.Or(cloud.Summarize(slices.Sorted(maps.Keys(reasons))), "all are draining")
}
