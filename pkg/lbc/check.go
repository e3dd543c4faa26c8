package lbc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

const (
	// serviceWebhook gives LBC's class to every new Service that has none.
	serviceWebhook = "mservice.elbv2.k8s.aws"
	// classWebhook is Mooring's, and does the same.
	classWebhook = "services.mooring.dev"

	stopFix = "run it with " + stopFlag + ", or remove it; " +
		"do not change its --load-balancer-class, which deletes its load balancers"
)

// Check returns the findings of `mooring check`. wants says which Services are Mooring's to serve.
func (h *Handover) Check(
	ctx context.Context, cluster cloud.ClusterID, services []*corev1.Service, wants func(*corev1.Service) bool,
) []cloud.Finding {
	if !h.enabled() {
		return nil
	}
	var findings []cloud.Finding
	pods, err := h.pods.find(ctx, true)
	if err != nil {
		findings = append(findings, finding(cloud.Doubted, "", "could not look for its pods: %v", err))
	}
	findings = slices.Concat(
		findings,
		checkStopped(pods, services),
		h.checkFlags(cluster, pods),
		h.checkWebhook(ctx),
		h.checkUnserved(services, wants),
	)
	if len(findings) == 0 {
		return []cloud.Finding{finding(cloud.Passed, "", "no pod of %s handles Services", fullName)}
	}
	return findings
}

func finding(verdict cloud.Verdict, fix, format string, args ...any) cloud.Finding {
	return cloud.Finding{
		Subject: "load balancer controller", Verdict: verdict, Detail: fmt.Sprintf(format, args...), Fix: fix,
	}
}

func checkStopped(pods controllerPods, services []*corev1.Service) []cloud.Finding {
	active := pods.where(func(pod controllerPod) bool { return pod.handlesServices })
	if len(active) > 0 {
		return []cloud.Finding{finding(cloud.Failed, stopFix,
			"%s still handles Services, so Mooring changes nothing for them; its pods: %s", fullName, active)}
	}
	if held := namesOf(services, isHeld); held != "" {
		return []cloud.Finding{finding(cloud.Failed, stopFix+"; then restart Mooring",
			"Mooring reports that %s still handles Services %s", fullName, held)}
	}
	return nil
}

func isHeld(service *corev1.Service) bool {
	condition := report.Condition(service, report.SettingsApplied)
	return condition != nil && condition.Reason == string(OtherController)
}

// checkFlags compares the config with LBC's arguments, which nothing on a Service records.
func (h *Handover) checkFlags(cluster cloud.ClusterID, pods controllerPods) []cloud.Finding {
	var findings []cloud.Finding
	for _, pod := range pods {
		keys := h.replacer.MissingSettings(cluster, pod.args)
		if len(keys) == 0 {
			continue
		}
		fix := fmt.Sprintf("under %s in the config, set %s", section, strings.Join(keys, ", "))
		// Replicas have the same arguments.
		if !slices.ContainsFunc(findings, func(f cloud.Finding) bool { return f.Fix == fix }) {
			findings = append(findings, finding(cloud.Failed, fix,
				"the config does not match the arguments of pod %s, so its Services would get other defaults", pod))
		}
	}
	return findings
}

func (h *Handover) checkWebhook(ctx context.Context) []cloud.Finding {
	if h.replacer.DefaultsEveryService() {
		return nil
	}
	list, err := h.client.AdmissionregistrationV1().MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return []cloud.Finding{finding(cloud.Untested,
			"run the check with the right to list MutatingWebhookConfigurations",
			"could not look for its webhook for Services: %v", err)}
	}
	var installed []string
	for _, configuration := range list.Items {
		for _, webhook := range configuration.Webhooks {
			installed = append(installed, webhook.Name)
		}
	}
	if !slices.Contains(installed, serviceWebhook) || slices.Contains(installed, classWebhook) {
		return nil
	}
	fix := fmt.Sprintf("to keep those defaults, set %s.serviceMutatorWebhook: true in the config; "+
		"with servicesOnly, install the chart with classWebhook.enabled instead", section)
	return []cloud.Finding{finding(cloud.Doubted, fix,
		"its webhook %s gives new Services its defaults, which make them internal; "+
			"without the webhook they would be public", serviceWebhook)}
}

func (h *Handover) checkUnserved(services []*corev1.Service, wants func(*corev1.Service) bool) []cloud.Finding {
	unserved := namesOf(services, func(service *corev1.Service) bool {
		return HasFinalizer(service) && !wants(service) && !h.NeedsCleanup(service)
	})
	if unserved == "" {
		return nil
	}
	return []cloud.Finding{finding(cloud.Doubted,
		"give them the type LoadBalancer, or delete them while that controller still handles Services",
		"Mooring does not take over Services %s, so nothing updates or deletes their load balancers", unserved)}
}

// namesOf lists the matching Services for a message, or returns "".
func namesOf(services []*corev1.Service, matches func(*corev1.Service) bool) string {
	var names []string
	for _, service := range services {
		if matches(service) {
			names = append(names, service.Namespace+"/"+service.Name)
		}
	}
	slices.Sort(names)
	return cloud.Summarize(names)
}
