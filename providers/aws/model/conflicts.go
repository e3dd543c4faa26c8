package model

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// checkSpec reports what no load balancer of the kind can do.
func (b *builder) checkSpec() {
	if b.spec.TargetNetwork != "" && b.Kind == Classic {
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"a classic load balancer targets whole instances, so it cannot use mooring.dev/target-network; "+
				"use a Service of type nlb")
	}
	if b.spec.RequestedIP != "" {
		b.problemf(cloud.Unsafe, cloud.Unsupported,
			"spec.loadBalancerIP is not supported on AWS; remove it, and use annotation %s or %s",
			KeyEIPs, KeyPrivateIPs)
	}
}

// checkCombinations reports settings that are each good, and do not go together.
func (b *builder) checkCombinations() {
	if b.AccessLog && b.LogBucket == "" {
		b.problemf(cloud.Blocking, cloud.InvalidSetting,
			"annotation %s is true, so %s must name a bucket", keyAccessLog, keyLogBucket)
	}
	if b.Kind == NLB && b.check.Protocol == CheckSSL {
		b.problemf(cloud.Blocking, cloud.InvalidSetting,
			`annotation %s is "SSL"; allowed on a network load balancer: TCP, HTTP, HTTPS`, keyCheckProtocol)
	}
	if b.Kind == Classic && len(b.ExtraCertificates) > 0 {
		b.problemf(cloud.Blocking, cloud.Unsupported,
			"annotation %s has several certificates, and a classic load balancer takes one", KeyCertificate)
	}
	if b.Kind == NLB && !b.hasSecurityGroups() {
		b.checkSourcesWithoutGroups()
	}
	b.checkAddresses()
}

// checkAddresses reports fixed addresses that do not go with the load balancer's scheme.
func (b *builder) checkAddresses() {
	internal := b.Internal
	if b.existing != nil {
		internal = b.existing.Internal
	}
	if len(b.ElasticIPs) > 0 && internal {
		b.problemf(cloud.Unsafe, cloud.InvalidSetting,
			"annotation %s needs a public load balancer; remove it", KeyEIPs)
	}
	if len(b.PrivateIPs) > 0 && !internal {
		b.problemf(cloud.Unsafe, cloud.InvalidSetting,
			"annotation %s needs an internal load balancer; remove it", KeyPrivateIPs)
	}
}

func (b *builder) hasSecurityGroups() bool {
	if b.existing != nil {
		return b.existing.HasSecurityGroups
	}
	return !b.NoSecurityGroups && !b.config.NoNLBGroups
}

// checkSourcesWithoutGroups is for an NLB without security groups. Only node rules can enforce its source ranges, and
// for that the Nodes must see the client's address.
func (b *builder) checkSourcesWithoutGroups() {
	if len(b.PrefixLists) > 0 {
		b.problemf(cloud.Unsafe, cloud.Unsupported,
			"annotation %s is not enforced, because the load balancer has no security group; use source ranges",
			KeyPrefixLists)
	}
	if len(b.spec.SourceRanges) == 0 {
		return
	}
	keepsClientIPsAsFound := b.Keep.ClientIPs && b.spec.TakenOver && b.TargetAttributes[AttributeClientIP] == ""
	if b.Pods && keepsClientIPsAsFound {
		b.report(b.NeedsUpgrade("the source ranges, since client IPs are not preserved"))
		return
	}

	b.needsClientIP = true
	hidesClientIP := func(l Listener) bool { return l.TargetAttributes[AttributeClientIP] == "false" }
	if slices.ContainsFunc(b.Listeners, hidesClientIP) {
		b.problemf(cloud.Unsafe, cloud.InvalidSetting,
			"the source ranges are not enforced: without a security group they need client IPs, so remove %s=false",
			AttributeClientIP)
	}
}

func (b *builder) warnOfUnusedKeys() {
	if b.Kind == NLB {
		b.warnUnused("on a network load balancer", classicOnlyKeys...)
		if b.Backend == BackendHTTP || b.Backend == BackendHTTPS {
			b.warnUnused("on a network load balancer unless it is ssl", keyBackendProtocol)
		}
	} else {
		b.warnUnused("on a classic load balancer", nlbOnlyKeys...)
		b.warnUnusedWithout(keyAccessLog, keyLogInterval)
	}
	b.warnUnusedWithout(KeyCertificate, keyTLSPorts, keyTLSPolicy, keyALPN)
	if !b.AccessLog {
		b.warnUnusedWithout(keyAccessLog, keyLogBucket, keyLogPrefix)
	}
}

// warnUnused warns of each of the keys that the Service has.
func (b *builder) warnUnused(why string, keys ...anyKey) {
	for _, key := range present(b.reader, keys...) {
		b.problemf(cloud.Harmless, cloud.IgnoredSetting, "annotation %s has no effect %s; remove it", key, why)
	}
}

func (b *builder) warnUnusedWithout(needed anyKey, keys ...anyKey) {
	if !b.has(needed) {
		b.warnUnused("without "+needed.String(), keys...)
	}
}
