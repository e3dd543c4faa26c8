package loadbalancer

import (
	"fmt"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// maxUnknownKeys is how many keys of each severity get a message of their own.
const maxUnknownKeys = 10

// unknownKeys judges each undeclared key by the harm of ignoring it. One that is about access or TLS is unsafe,
// however it is spelt: it stops a new load balancer. Any other is harmless, however close it is to a known one.
func unknownKeys(annotations map[string]string, provider *annotation.Table) (unsafe, harmless []cloud.Warning) {
	for _, unknown := range annotation.UnknownKeys(annotations, Annotations, provider) {
		// Charts render an empty value for what is not set.
		isSet := strings.TrimSpace(annotations[unknown.Key]) != ""
		switch {
		case privacyKeys[unknown.Key] != nil && unknown.Suggestion == "":
			// checkExposure stops it, if the load balancer would be public.
			harmless = append(harmless, cloud.Warnf(cloud.IgnoredSetting,
				"annotation %s has no effect here; use %s in its place", unknown.Key, networkKey))
		case unknown.Suggestion == cloud.TargetGroupsKey && isSet:
			// The Service would get a public load balancer in place of one that its owner has guarded.
			unsafe = append(unsafe, cloud.Warnf(cloud.InvalidSetting,
				"unknown annotation %s has no effect; %s", unknown.Key, adviceFor(unknown, provider)))
		case unknown.Topic != "" && isSet:
			unsafe = append(unsafe, cloud.Warnf(cloud.InvalidSetting,
				"unknown annotation %s is about %s, and has no effect; %s",
				unknown.Key, unknown.Topic, adviceFor(unknown, provider)))
		default:
			harmless = append(harmless, cloud.Warnf(cloud.IgnoredSetting,
				"annotation %s is unknown to Mooring and has no effect; %s", unknown.Key, adviceFor(unknown, provider)))
		}
	}
	return shortened(unsafe), shortened(harmless)
}

// adviceFor names the setting that does what an unknown key asks for.
func adviceFor(unknown annotation.UnknownKey, provider *annotation.Table) string {
	if unknown.Suggestion != "" {
		return fmt.Sprintf("did you mean %s?", unknown.Suggestion)
	}
	setting := ""
	switch unknown.Topic {
	case annotation.Clients:
		setting = "spec.loadBalancerSourceRanges or " + sourceRangesKey.String()
	case annotation.Exposure:
		setting = networkKey.String()
	case annotation.Reach:
		setting = TargetNodesKey.String() + " or " + targetNetworkKey.String()
	case annotation.SecurityGroups:
		setting = provider.KeyWith("security-groups")
	case annotation.TLS:
		if key := provider.KeyWith("cert"); key != "" {
			return "remove it, and set up TLS with " + key + " and the keys that go with it"
		}
	}
	if setting == "" {
		return "remove it"
	}
	return "use " + setting + " in its place"
}

// shortened keeps a Service with thousands of unknown keys from getting as many Events.
func shortened(warnings []cloud.Warning) []cloud.Warning {
	if len(warnings) <= maxUnknownKeys {
		return warnings
	}
	rest := cloud.Warnf(warnings[0].Reason, "%d more annotations are unknown", len(warnings)-maxUnknownKeys)
	return append(warnings[:maxUnknownKeys], rest)
}

// privacyKeys are how other controllers are asked for a private load balancer, and how one might guess that Mooring
// is. Each key has a test of its value in lower case.
var privacyKeys = map[string]func(string) bool{
	"mooring.dev/internal":                                               notFalse,
	"mooring.dev/private":                                                notFalse,
	"network.mooring.dev/internal":                                       notFalse,
	"service.beta.kubernetes.io/aws-load-balancer-internal":              notFalse,
	"service.beta.kubernetes.io/aws-load-balancer-scheme":                is("internal"),
	"service.beta.kubernetes.io/do-loadbalancer-network":                 is("internal"),
	"service.beta.kubernetes.io/azure-load-balancer-internal":            notFalse,
	"service.beta.kubernetes.io/oci-load-balancer-internal":              notFalse,
	"service.beta.kubernetes.io/openstack-internal-load-balancer":        notFalse,
	"service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type": is("intranet"),
	"service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type":     is("private"),
	"service.kubernetes.io/qcloud-loadbalancer-internal-subnetid":        notFalse,
	"alb.ingress.kubernetes.io/scheme":                                   is("internal"),
	"networking.gke.io/load-balancer-type":                               is("internal"),
	"cloud.google.com/load-balancer-type":                                is("internal"),
	"load-balancer.hetzner.cloud/disable-public-network":                 notFalse,
}

func notFalse(value string) bool { return value != "" && value != "false" }

func is(wanted string) func(string) bool {
	return func(value string) bool { return value == wanted }
}

// foreignPrivacyKeys lists the annotations that ask for a private load balancer in a way that this cloud does not read.
func foreignPrivacyKeys(annotations map[string]string, provider *annotation.Table) []string {
	var keys []string
	for key, asksForPrivacy := range privacyKeys {
		value := strings.ToLower(strings.TrimSpace(annotations[key]))
		if asksForPrivacy(value) && !provider.Declares(key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// sourceKeys are how other controllers are told who may connect.
var sourceKeys = []string{
	"alb.ingress.kubernetes.io/inbound-cidrs",
	"service.beta.kubernetes.io/aws-load-balancer-security-group-prefix-lists",
	"service.beta.kubernetes.io/azure-allowed-ip-ranges",
	"service.beta.kubernetes.io/azure-allowed-service-tags",
	"service.beta.kubernetes.io/do-loadbalancer-allow-rules",
	"service.beta.kubernetes.io/do-loadbalancer-deny-rules",
	"service.beta.kubernetes.io/linode-loadbalancer-firewall-acl",
}

// foreignSourceKeys lists the annotations that limit who may connect in a way that this cloud does not read. It lists
// none if the Service also says that in a way that is read, as a chart for several clouds does.
func foreignSourceKeys(spec cloud.Spec, provider *annotation.Table) []string {
	if len(spec.SourceRanges) > 0 {
		return nil
	}
	var keys []string
	for _, key := range sourceKeys {
		if strings.TrimSpace(spec.Annotations[key]) == "" {
			continue
		}
		if provider.Declares(key) {
			return nil
		}
		keys = append(keys, key)
	}
	return keys
}
