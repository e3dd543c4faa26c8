package check

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/core"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/report"
)

const healthPortSubject = "health check"

// healthPort reports whether kube-proxy's health port answers, where load balancers depend on that
// and the cloud does not say. The Services have been read.
func (r *Report) healthPort(ctx context.Context, c *core.Core, prober *health.Prober) {
	needsPort := func(service *corev1.Service) bool { return health.NeedsProbe(c.LoadBalancers.Read(service).Pool) }
	plain := &corev1.Service{Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}},
	}}
	if !needsPort(plain) {
		return
	}
	// Listing from a cache cannot fail.
	nodes, _ := c.Nodes.List(everything)
	services, _ := c.Services.List(everything)
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	services = slices.DeleteFunc(services, func(service *corev1.Service) bool { return !c.LoadBalancers.Wants(service) })

	finding := findHealthPort(ctx, c.Client, prober, nodes, services)
	if finding.Verdict == cloud.Failed && len(services) > 0 && !slices.ContainsFunc(services, needsPort) {
		finding.Verdict = cloud.Doubted
		finding.Detail += "; no Service depends on that port today"
	}
	r.Findings = append(r.Findings, finding)
}

// findHealthPort goes by the best evidence: a connection, then the controller's, then the settings.
func findHealthPort(
	ctx context.Context, client kubernetes.Interface, prober *health.Prober,
	nodes []*corev1.Node, services []*corev1.Service,
) cloud.Finding {
	if prober.IsOnNode(nodes) {
		probe := prober.Probe(ctx, nodes)
		if verdict := health.FromProbe(probe); verdict.IsFault() {
			return cloud.Finding{Subject: healthPortSubject, Verdict: cloud.Failed, Detail: verdict.Cause, Fix: verdict.Fix}
		}
		if probe.Answered {
			return portAnswers("a Node answers on port %d", health.KubeProxyPort)
		}
	}

	var down []string
	for _, service := range services {
		if health.Told(service).Reason == report.HealthCheckUnanswered {
			down = append(down, service.Namespace+"/"+service.Name)
		}
	}
	slices.Sort(down)
	finding := fromSettings(ctx, client, nodes)
	if len(down) > 0 && finding.Verdict != cloud.Failed {
		return portUnanswered(health.KubeProxyFix, "the controller found that for %s", cloud.Summarize(down))
	}
	return finding
}

func portAnswers(format string, args ...any) cloud.Finding {
	return cloud.Finding{Subject: healthPortSubject, Verdict: cloud.Passed, Detail: fmt.Sprintf(format, args...)}
}

func portUnanswered(fix, format string, args ...any) cloud.Finding {
	detail := fmt.Sprintf("nothing answers the load balancers' health check on port %d of the Nodes: ",
		health.KubeProxyPort)
	return cloud.Finding{
		Subject: healthPortSubject, Verdict: cloud.Failed, Detail: detail + fmt.Sprintf(format, args...), Fix: fix,
	}
}

// k3sArgs is the annotation in which k3s records its flags, those of its config file included.
const k3sArgs = "k3s.io/node-args"

var k3sHealthAddress = regexp.MustCompile(`healthz-bind-address=([^",]*)`)

// fromSettings reads what Cilium, k3s and kubeadm keep in the cluster.
func fromSettings(ctx context.Context, client kubernetes.Interface, nodes []*corev1.Node) cloud.Finding {
	cilium := systemConfig(ctx, client, "cilium-config")
	replacesKubeProxy := slices.Contains([]string{"true", "strict"}, cilium["kube-proxy-replacement"])
	if address := cilium["kube-proxy-replacement-healthz-bind-address"]; replacesKubeProxy && isReachable(address) {
		return portAnswers("Cilium is set to answer on %s", address)
	}

	var onLoopback []string
	k3sAnswers := false
	for _, node := range nodes {
		args, isK3s := node.Annotations[k3sArgs]
		if match := k3sHealthAddress.FindStringSubmatch(args); match != nil && isReachable(match[1]) {
			k3sAnswers = true
		} else if isK3s {
			onLoopback = append(onLoopback, node.Name)
		}
	}
	var kubeProxy struct {
		Address string `json:"healthzBindAddress"`
	}
	kubeProxyConfig, hasKubeProxy := systemConfig(ctx, client, "kube-proxy")["config.conf"]
	unreadable := yaml.Unmarshal([]byte(kubeProxyConfig), &kubeProxy) != nil

	switch {
	case replacesKubeProxy && !hasKubeProxy && !k3sAnswers:
		return portUnanswered(health.CiliumFix, "Cilium replaces kube-proxy, and is not set to answer there")
	case len(onLoopback) > 0:
		return portUnanswered(health.K3sFix, "k3s keeps it on loopback on %s", cloud.Summarize(onLoopback))
	case k3sAnswers:
		return portAnswers("k3s is set to answer on port %d", health.KubeProxyPort)
	case !hasKubeProxy || unreadable:
		return cloud.Finding{
			Subject: healthPortSubject, Verdict: cloud.Untested,
			Detail: fmt.Sprintf("load balancers need an answer on port %d of the Nodes, which this machine cannot try",
				health.KubeProxyPort),
			Fix: "run the check on a Node; the condition LoadBalancerHealthy of a Service also tells",
		}
	case kubeProxy.Address != "" && !isReachable(kubeProxy.Address):
		return portUnanswered("set healthzBindAddress to 0.0.0.0:10256 in the ConfigMap kube-system/kube-proxy, "+
			"and restart kube-proxy", "kube-proxy is set to answer on %s", kubeProxy.Address)
	}
	return portAnswers("kube-proxy is set to answer on port %d", health.KubeProxyPort)
}

// systemConfig returns nothing for a ConfigMap that is missing or may not be read.
func systemConfig(ctx context.Context, client kubernetes.Interface, name string) map[string]string {
	found, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return found.Data
}

// isReachable reports whether a load balancer's check would reach that address, whose port may be left out.
func isReachable(bindAddress string) bool {
	if address, err := netip.ParseAddrPort(bindAddress); err == nil {
		return address.Port() == health.KubeProxyPort && !address.Addr().IsLoopback()
	}
	address, err := netip.ParseAddr(bindAddress)
	return err == nil && !address.IsLoopback()
}
