package describe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/controller/firewall"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/render"
	"mooring.dev/mooring/pkg/report"
)

// address reports whether there is a load balancer to go on to.
func (w *walk) address() bool {
	addresses := render.Join(w.view.Addresses)
	switch {
	case addresses == "":
		w.whyNoAddress()
		return false
	case w.plan != nil && w.plan.Found != nil && w.view.LoadBalancer == nil && w.view.Hidden[SectionBalancers] == "":
		w.add(cloud.StepAddress, cloud.Failed, w.repairFix()+"; the new one gets another address",
			"the load balancer at %s no longer exists", addresses)
		return false
	case w.view.LoadBalancer != nil && w.view.LoadBalancer.Exposure == cloud.ExposedInternal:
		w.add(cloud.StepAddress, cloud.Passed, "", "%s, which is internal: no client on the internet can reach it",
			addresses)
	default:
		w.add(cloud.StepAddress, cloud.Passed, "", "%s", addresses)
	}
	return true
}

func (w *walk) whyNoAddress() {
	const none = "the Service has no load balancer yet"
	ready := report.Condition(w.service, report.Ready)
	switch {
	case w.view.LeftTo != "" && w.service.Spec.LoadBalancerClass != nil:
		w.add(cloud.StepAddress, cloud.Failed,
			"see that that controller runs; to have Mooring serve it, create the Service again with the class "+
				loadbalancer.Class, "the Service has no load balancer, and is left to %s", w.view.LeftTo)
	case w.view.LeftTo != "":
		w.add(cloud.StepAddress, cloud.Failed, "it is left to "+w.view.LeftTo, none)
	case w.plan != nil && cloud.IsRefusal(w.plan.Err):
		w.add(cloud.StepAddress, cloud.Failed, cloud.Explain(w.plan.Err).Message, "Mooring refuses the Service")
	case ready == nil:
		w.add(cloud.StepAddress, cloud.Failed, "see with `mooring status` that Mooring runs, and serves this Service",
			none+", and no controller has said why")
	case cloud.Reason(ready.Reason) == cloud.Provisioning:
		w.add(cloud.StepAddress, cloud.Doubted, "wait; this can take a few minutes", "%s", ready.Message)
	default:
		w.add(cloud.StepAddress, cloud.Failed, ready.Message, none+" (%s)", ready.Reason)
	}
}

func (w *walk) loadBalancer(ctx context.Context) {
	if w.plan == nil || w.view.LoadBalancer == nil {
		w.fromConditions()
		return
	}
	w.surroundings(ctx)
	w.nodeFirewall(ctx)
	w.ports()
	w.targets()
}

// fromConditions falls back on what the controller last saw.
func (w *walk) fromConditions() {
	why := cmp.Or(w.view.Hidden[SectionBalancers], w.view.Hidden[SectionLeftOut], "it is not Mooring's")
	w.add(cloud.StepListener, cloud.Untested, "", "the load balancer was not read: %s", why)
	if ready := report.Condition(w.service, report.Ready); ready != nil && ready.Status == metav1.ConditionFalse {
		w.add(cloud.StepListener, cloud.Failed, "", "%s", ready.Message)
	}
	if told := health.Told(w.service); told.IsFault() && len(w.emptyPorts) == 0 {
		w.addVerdict(cloud.StepTargets, told)
	}
}

// surroundings are the routes, network ACLs and certificates.
func (w *walk) surroundings(ctx context.Context) {
	inspector, ok := w.plan.Found.(cloud.Inspector)
	if !ok || w.plan.Existing == nil {
		return
	}
	inspection, err := inspector.Inspect(ctx, w.plan.Spec, *w.plan.Existing)
	if err != nil {
		w.untested(cloud.StepRoute, err)
		return
	}
	w.findings = append(w.findings, health.FromInspection(inspection, time.Now())...)
}

// nodeFirewall is for a cloud in which all Services share one.
func (w *walk) nodeFirewall(ctx context.Context) {
	firewaller, managed := firewall.Of(w.Core.Backend)
	if !managed {
		return
	}
	if err := w.Cluster.ReadServices(ctx); err != nil {
		w.untested(cloud.StepFirewall, err)
		return
	}
	plan, _, err := firewall.Plan(ctx, w.Core, firewaller, loadbalancer.CommandMaxAge)
	if err != nil {
		w.untested(cloud.StepFirewall, err)
		return
	}
	own := w.plan.Spec.Service
	if slices.Contains(cloud.Affected(ctx, plan.Changes), own.UID) {
		w.add(cloud.StepFirewall, cloud.Failed, w.repairFix(), "the node firewall lacks a rule that the Service needs")
	}
	for _, warning := range plan.Warnings {
		if warning.Service == own.UID && warning.Reason == cloud.PortNotServed {
			w.add(cloud.StepFirewall, cloud.Failed, "", "%s", warning.Message)
		}
	}
}

// ports judges each port's listener and rules by a plan that is not applied.
func (w *walk) ports() {
	outcome, planned := w.plan.Outcome()
	if !planned {
		w.add(cloud.StepListener, cloud.Untested, "", "no plan could be made: %v", w.plan.Err)
		return
	}
	for _, state := range outcome.Ports {
		port := fmt.Sprintf("port %s/%d", state.Port.Protocol, state.Port.Port)
		if state.Blocked != "" {
			w.add(cloud.StepFirewall, cloud.Failed, w.repairFix(), "%s is shut: %s", port, state.Blocked)
		}
		if state.Listening {
			w.add(cloud.StepListener, cloud.Passed, "", "%s%s", port, w.proxyText(state.Port.Port))
		} else {
			w.add(cloud.StepListener, cloud.Failed, w.repairFix(), "%s has no listener that leads to its targets", port)
		}
	}

	isShut := func(f cloud.PathFinding) bool { return f.Step == cloud.StepFirewall && isFault(f) }
	if !slices.ContainsFunc(w.findings, isShut) {
		sources := cmp.Or(cloud.Summarize(w.view.LoadBalancer.Sources), "everyone")
		w.add(cloud.StepFirewall, cloud.Passed, "", "admits %s", sources)
	}
	if slices.ContainsFunc(w.findings, isFault) {
		return
	}
	if cloud.IsRefusal(w.plan.Err) {
		w.add(cloud.StepListener, cloud.Doubted, cloud.Explain(w.plan.Err).Message,
			"the Service's latest settings are refused, so the load balancer keeps its old ones")
	} else if len(w.plan.Settings) > 0 {
		w.add(cloud.StepListener, cloud.Doubted, w.repairFix(), "the load balancer differs from the Service; to do: %s",
			report.Changes(w.plan.Settings))
	}
}

// listenerOn returns the zero value if the port has none.
func (w *walk) listenerOn(port int32) cloud.ListenerSummary {
	if w.view.LoadBalancer != nil {
		for _, listener := range w.view.LoadBalancer.Listeners {
			if listener.Port == port {
				return listener
			}
		}
	}
	return cloud.ListenerSummary{}
}

func (w *walk) proxyText(port int32) string {
	switch proxy := w.listenerOn(port).Proxy; proxy {
	case "":
		return ""
	case cloud.ProxyOff:
		return ", PROXY protocol off"
	default:
		return fmt.Sprintf(", PROXY protocol %s on: the pods must expect it", proxy)
	}
}

func (w *walk) targets() {
	var pools []health.Pool
	for _, listed := range w.view.pools {
		pool := health.Pool{PoolInfo: listed.PoolInfo, Targets: listed.targets}
		if listed.Holds != cloud.PodTargets && w.slices != nil {
			for _, target := range w.plan.Spec.Targets {
				pool.Nodes = append(pool.Nodes, target.Node)
			}
		}
		pools = append(pools, pool)
	}
	told := health.Told(w.service)
	for _, port := range w.service.Spec.Ports {
		verdict := health.FromTargets(w.service, port, w.slices, pools)
		lacksEndpoints := slices.ContainsFunc(w.emptyPorts, func(p corev1.ServicePort) bool { return p.Port == port.Port })
		switch {
		case lacksEndpoints && verdict.Status != metav1.ConditionTrue:
			w.add(cloud.StepTargets, cloud.Untested, "", "port %d can have no healthy target until it has an endpoint",
				port.Port)
		case verdict.Status != metav1.ConditionTrue:
			w.addVerdict(cloud.StepTargets, verdict)
		case told.Reason == report.HealthCheckUnanswered:
			// Only the controller, which runs among the Nodes, can try that port.
			w.addVerdict(cloud.StepTargets, told)
		default:
			w.countTargets(port, pools)
		}
	}
}

func (w *walk) countTargets(port corev1.ServicePort, pools []health.Pool) {
	count := map[cloud.Health]int{}
	total := 0
	for _, pool := range pools {
		if !health.Serves(pool.PoolInfo, port) {
			continue
		}
		for _, target := range pool.Targets {
			count[target.Health]++
			total++
		}
	}
	isLocal := w.service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && !w.plan.Spec.PodTargets
	switch {
	case total == 0:
		w.add(cloud.StepTargets, cloud.Failed, w.whyNoTargets(), "port %d has no target", port.Port)
	case count[cloud.Healthy] == 0:
		w.add(cloud.StepTargets, cloud.Untested, "", "port %d has %s; this cloud does not report their health",
			port.Port, render.Count(total, "target"))
	case count[cloud.Unhealthy] > 0 && !isLocal:
		w.add(cloud.StepTargets, cloud.Doubted, "see the cloud's reasons under Targets",
			"%d of the %d targets of port %d fail their health check", count[cloud.Unhealthy], total, port.Port)
	default:
		w.add(cloud.StepTargets, cloud.Passed, "", "port %d has %s", port.Port,
			render.Count(count[cloud.Healthy], "healthy target"))
	}
}

func (w *walk) whyNoTargets() string {
	for _, warning := range w.plan.Warnings() {
		if warning.Reason == cloud.NoTargets || warning.Reason == cloud.PodsLeftOut {
			return warning.Message
		}
	}
	return w.repairFix()
}
