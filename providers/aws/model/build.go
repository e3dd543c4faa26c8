package model

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/providers/aws/tags"
)

// DefaultIdleTimeout is a classic load balancer's, in seconds.
const DefaultIdleTimeout = 60

// builder reads one Service.
type builder struct {
	*LoadBalancer
	spec   cloud.Spec
	config Config
	// existing is nil for a new load balancer.
	existing *Existing
	// reader reads a key without reporting its faults. The function read reports them.
	reader *annotation.Reader
	// ignored are the annotations that the dialect or the kind does not read.
	ignored  sets.Set[string]
	problems []cloud.Problem
	usesTLS  func(cloud.Port) bool
}

// Build always returns a model. With a Blocking problem, only its Kind, Name and Keep can be relied on. existing is nil
// for a new load balancer. ownerTags are those that the load balancer gets anyway.
func Build(spec cloud.Spec, config Config, existing *Existing, ownerTags tags.Set) (*LoadBalancer, []cloud.Problem) {
	b := &builder{spec: spec, config: config, existing: existing, reader: newReader(spec.Annotations)}
	b.LoadBalancer = &LoadBalancer{
		dialect:     dialectOf(spec, config, existing),
		sharedCheck: config.SharedHealthCheck,
		local:       spec.HealthCheckNodePort != 0,
		localPort:   spec.HealthCheckNodePort,
	}
	b.IPv6 = slices.Contains(spec.Families, cloud.IPv6)

	b.readIdentity()
	b.dropIgnoredKeys()
	b.readTargets()
	b.readExposure()
	b.readSettings()
	b.readTLS()
	b.readCheck()
	b.readTags(ownerTags)
	b.dialect.adjust(b)
	b.readListeners()
	if b.Kind == NLB {
		b.readPortSettings()
	}
	b.defaultCrossZone()
	b.readAffinity()

	b.checkSpec()
	b.checkCombinations()
	b.warnOfUnusedKeys()
	return b.LoadBalancer, lo.Uniq(b.problems)
}

func (b *builder) report(problem cloud.Problem) { b.problems = append(b.problems, problem) }

func (b *builder) problemf(severity cloud.Severity, reason cloud.Reason, format string, args ...any) {
	b.report(cloud.Problemf(severity, reason, format, args...))
}

// read returns the key's value, or the zero value. A bad value is a problem of the given severity.
func read[T any](b *builder, key annotation.Key[T], severity cloud.Severity) T {
	reader := newReader(b.spec.Annotations)
	value, _ := key.Get(reader)
	if err := reader.Err(); err != nil {
		b.problemf(b.severity(key, severity), cloud.InvalidSetting, "%v", err)
	}
	return value
}

// has reports whether the Service has the annotation, with any value that is not empty.
func (b *builder) has(key anyKey) bool {
	_, found := key.Raw(b.reader)
	return found
}

// severity is that of a bad value of the key. It is Harmless if the older controller ignored the key.
func (b *builder) severity(key anyKey, otherwise cloud.Severity) cloud.Severity {
	return onlyIf(otherwise, !b.dialect.ignores(b, key))
}

// onlyIf lowers the severity of a setting that has no effect.
func onlyIf(severity cloud.Severity, hasEffect bool) cloud.Severity {
	if !hasEffect {
		return cloud.Harmless
	}
	return severity
}

// dropIgnoredKeys takes out the annotations that the dialect or the kind does not read, so that no later step sees
// them.
func (b *builder) dropIgnoredKeys() {
	b.ignored = sets.New[string]()
	for _, name := range written(b.spec.Annotations, b.dialect.unread()...) {
		b.ignored.Insert(name)
		b.report(b.NeedsUpgrade("annotation %.120s", name))
	}
	if b.Kind == Classic {
		for _, name := range written(b.spec.Annotations, lbcNLBKeys...) {
			if b.ignored.Has(name) {
				continue
			}
			b.ignored.Insert(name)
			b.problemf(cloud.Harmless, cloud.IgnoredSetting,
				"annotation %.120s has no effect on a classic load balancer; remove it", name)
		}
	}
	b.spec.Annotations = lo.OmitByKeys(b.spec.Annotations, b.ignored.UnsortedList())
	b.reader = newReader(b.spec.Annotations)
}

// readIdentity decides the kind and the name, which a live load balancer keeps.
func (b *builder) readIdentity() {
	read(b, KeyType, cloud.Unsafe)
	name := read(b, KeyName, cloud.Unsafe)
	if b.existing != nil {
		b.keepIdentity(name)
		return
	}

	b.Kind, b.Name = NewName(b.spec, b.config)
	reserved := cloud.IsLegacyName(strings.ToLower(name)) || !IsName(name)
	if reserved && b.Name != defaultName(b.spec) {
		b.problemf(cloud.Blocking, cloud.InvalidSetting,
			`annotation %s is %q; names that start "internal-" or look like a Service's UID are reserved`,
			KeyName, name)
	}
}

func (b *builder) keepIdentity(askedName string) {
	b.Kind = b.existing.Kind
	b.Name = b.existing.Name
	b.hadAffinity = b.existing.HadAffinity
	b.Keep = Keep{
		HandEdits: b.existing.TakenOver,
		// An NLB that was created without security groups can never get any.
		SecurityGroups: b.Kind == NLB && !b.existing.HasSecurityGroups,
	}

	askedKind := namedKind(b.reader)
	if askedKind != "" && askedKind != b.Kind && !b.config.LBC.Reads(b.spec) {
		b.report(NeedsReplacement("annotation %s asks for kind %s, but the load balancer is of kind %s",
			KeyType, askedKind, b.Kind))
	}
	if askedName != "" && !strings.EqualFold(askedName, b.Name) {
		b.report(NeedsReplacement("annotation %s is %q, but the load balancer is called %q",
			KeyName, askedName, b.Name))
	}
}

// readExposure decides whether the load balancer is internal. mooring.dev/network and AWS's annotations must agree.
func (b *builder) readExposure() {
	internal, key, value := b.dialect.exposure(b)
	if network := b.spec.Network.Name; network != "" {
		networkIsInternal := network != cloud.External
		if value != "" && internal != networkIsInternal {
			b.problemf(cloud.Blocking, cloud.InvalidSetting,
				"annotation %s is %.40q, which contradicts mooring.dev/network: %s; remove one", key, value, network)
		}
		internal = networkIsInternal
	}
	b.Internal = internal

	if b.existing != nil && b.existing.Internal != internal {
		problem := NeedsReplacement("the Service asks to be %s, but its load balancer is still %s",
			Exposure(internal), Exposure(!internal))
		problem.Severity = onlyIf(cloud.Unsafe, internal)
		b.report(problem)
	}
}

func (b *builder) readSettings() {
	b.Subnets = read(b, KeySubnets, cloud.Blocking)
	b.SecurityGroups = read(b, KeyGroups, onlyIf(cloud.Blocking, !b.Keep.SecurityGroups))
	b.ExtraSecurityGroups = read(b, KeyExtraGroups, cloud.Blocking)
	b.PrefixLists = read(b, KeyPrefixLists, cloud.Blocking)
	b.Proxy = read(b, keyProxy, cloud.Blocking) != ""
	b.CrossZone = read(b, keyCrossZone, cloud.Blocking)
	b.AccessLog = read(b, keyAccessLog, cloud.Blocking)
	b.LogBucket = read(b, keyLogBucket, onlyIf(cloud.Blocking, b.AccessLog))
	b.LogPrefix = read(b, keyLogPrefix, onlyIf(cloud.Blocking, b.AccessLog))
	if b.Kind == NLB {
		b.readNLB()
	} else {
		b.readClassic()
	}
}

func (b *builder) readClassic() {
	b.LogInterval = read(b, keyLogInterval, onlyIf(cloud.Blocking, b.AccessLog))

	draining := read(b, keyDraining, cloud.Blocking)
	switch {
	case b.has(keyDraining):
		b.Draining = &draining
	case !b.spec.TakenOver:
		// It drains unhealthy targets too. A Local Service's Nodes turn unhealthy at each rollout, and
		// any Node may when its checks reach a pod on another Node that has died.
		b.Draining = new(true)
	}
	drains := b.existing == nil
	if b.Draining != nil {
		drains = *b.Draining
	}
	b.DrainTimeout = read(b, keyDrainTimeout, onlyIf(cloud.Blocking, drains))
	b.IdleTimeout = cmp.Or(read(b, keyIdleTimeout, cloud.Blocking), DefaultIdleTimeout)
}
