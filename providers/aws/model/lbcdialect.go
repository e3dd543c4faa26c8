package model

import (
	"cmp"
	"slices"
	"strconv"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/tags"
)

// lbc reads the annotations as the AWS Load Balancer Controller does. Like Mooring's own dialect, it replaces a health
// check that could never pass.
type lbc struct {
	mooring
	takenOver bool
}

func (lbc) name() string { return "The AWS Load Balancer Controller" }

func (d lbc) unread() []anyKey {
	if d.takenOver {
		return []anyKey{KeyExtraGroups}
	}
	return nil
}

func (d lbc) keepsSlowCheck() bool { return d.takenOver }

func (d lbc) localCheck(kind Kind) HealthCheck {
	if !d.takenOver {
		return d.mooring.localCheck(kind)
	}
	return HealthCheck{Interval: 10, Timeout: 6, Healthy: 2, Unhealthy: 2}
}

// exposure lets scheme outrank internal. Without either, a live load balancer stays as it is.
func (lbc) exposure(b *builder) (internal bool, key, value string) {
	if scheme := read(b, keyScheme, cloud.Blocking); scheme != "" {
		return scheme == "internal", keyScheme.String(), scheme
	}
	if text := read(b, keyInternal, cloud.Blocking); text != "" {
		parsed, err := strconv.ParseBool(text)
		if err != nil {
			b.problemf(cloud.Blocking, cloud.InvalidSetting, "annotation %s is %.40q; allowed: true or false",
				keyInternal, text)
		}
		return parsed || err != nil, keyInternal.String(), text
	}
	if b.existing != nil {
		return b.existing.Internal, "", ""
	}
	return b.config.LBC.DefaultScheme != "internet-facing", "", ""
}

func (d lbc) adjust(b *builder) {
	b.Keep.Zones = true
	b.Keep.ClientIPs = true
	b.Keep.Connections = d.takenOver
	b.Keep.DualStack = d.takenOver || !slices.Contains(b.spec.Families, cloud.IPv4)
	b.PreferRoleSubnets = true
	b.IPv6Targets = slices.Contains(b.spec.Families, cloud.IPv6)
	b.VPCOnly = b.Internal
	b.NoPathMTU = keyPathMTU.Or(b.reader, "off") == "off"

	b.Tags = b.Tags.With(b.config.LBC.DefaultTags)
	if !b.config.LBC.Reads(b.spec) {
		// Nothing on the Service says that it has these defaults, so its load balancer must.
		b.Tags[tags.Dialect] = tags.OriginLBC
	}
	d.adjustTLS(b)
	d.adjustNodeRules(b)
	d.adjustAttributes(b)
	d.adjustCheck(b)
	d.checkTargetType(b)
}

func (d lbc) adjustTLS(b *builder) {
	if b.Certificate == "" {
		return
	}
	b.TLSPolicy = cmp.Or(b.TLSPolicy, b.config.LBC.DefaultSSLPolicy)

	// It spoke TLS to the targets only for exactly "ssl".
	raw, _ := keyBackendProtocol.Raw(b.reader)
	if d.takenOver && b.Backend == BackendTLS && raw != string(BackendTLS) && !b.existing.HasTLSTargets {
		b.report(b.NeedsUpgrade("annotation %s, which is not spelt %q", keyBackendProtocol, BackendTLS))
		b.Backend = BackendTCP
	}
}

// adjustNodeRules lets the Nodes always admit a load balancer with a group of its own, and one with named groups only
// on request.
func (lbc) adjustNodeRules(b *builder) {
	switch {
	case len(b.SecurityGroups) > 0:
		byDefault := b.config.LBC.ManageNodeRules || b.existing != nil && b.existing.HasBackendGroup
		b.NoNodeRules = !keyNodeRules.Or(b.reader, byDefault)
	case b.existing != nil && b.existing.HasSecurityGroups, b.existing == nil && !b.NoSecurityGroups:
		b.NoNodeRules = false
	}
}

// adjustAttributes leaves as found an attribute that nothing sets. access-log-enabled cannot turn logs off.
func (lbc) adjustAttributes(b *builder) {
	all := KeyAttributes.Or(b.reader, nil)
	if len(present(b.reader, keyCrossZone)) == 0 && all[AttributeCrossZone] == "" {
		delete(b.Attributes, AttributeCrossZone)
	}
	if !b.AccessLog && all[AttributeLogs] != "false" {
		delete(b.Attributes, AttributeLogs)
	}
}

func (d lbc) adjustCheck(b *builder) {
	b.sharedCheck.Enabled = false
	b.check.Codes = cmp.Or(b.check.Codes, "200-399")
	if b.localPort != 0 || !d.takenOver {
		return
	}
	b.check.Interval = cmp.Or(b.check.Interval, 10)
	b.check.Timeout = cmp.Or(b.check.Timeout, min(10, b.check.Interval))
	b.check.Healthy = cmp.Or(b.check.Healthy, 3)
	b.check.Unhealthy = cmp.Or(b.check.Unhealthy, 3)
}

// checkTargetType does not guess the flag --default-target-type.
func (d lbc) checkTargetType(b *builder) {
	said := b.config.LBC.targetType(b.spec) != "" || b.spec.Annotations[sharedTargetsKey] != ""
	if d.takenOver && b.existing.HasPods && !said {
		b.problemf(cloud.Blocking, cloud.InvalidSetting,
			"the load balancer sends traffic straight to pods, but nothing says that it should; "+
				"set annotation %s, or aws.loadBalancerController.defaultTargetType in the config", keyTargetType)
	}
}
