package digitalocean

import (
	"cmp"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// builder turns a Service into the load balancer that it asks for. It makes no call.
type builder struct {
	spec   cloud.Spec
	values *annotation.Reader
	// live is nil if the load balancer is yet to be created.
	live   *loadBalancer
	origin cloud.Origin

	want       godo.LoadBalancerRequest
	references []cloud.Reference
	problems   []cloud.Problem
	warnings   []cloud.Warning
}

func newBuilder(spec cloud.Spec, live *loadBalancer) *builder {
	b := &builder{spec: spec, values: annotation.NewReader(spec.Annotations), live: live, origin: cloud.Made}
	if live != nil {
		b.origin = origins[live.origin()]
	}
	return b
}

// environment is what a builder needs beside the Service.
type environment struct {
	settings     Driver
	region       string
	certificates []godo.Certificate
	vpcs         []*godo.VPC
}

// Parse implements cloud.LoadBalancers. Most annotations are left to Plan, because their
// meaning depends on the type of the live load balancer.
func (b *backend) Parse(spec cloud.Spec) cloud.Parsed {
	parsed := parse(spec)
	parsed.Pool = b.settings.delays.Apply(parsed.Pool)
	return parsed
}

func parse(spec cloud.Spec) cloud.Parsed {
	b := newBuilder(spec, nil)
	b.checkSpec()
	parsed := cloud.Parsed{Problems: slices.Clone(b.problems)}
	b.healthCheck()
	parsed.Pool = poolInfo(*b.want.HealthCheck)
	// A value that was meant as true must not cost the load balancer: a release can be
	// undone, and a deletion cannot.
	if b.annotated(keyDisown.String()) && keyDisown.Or(b.values, true) {
		parsed.ManagedBy = cloud.Disowned
	}
	return parsed
}

// checkSpec reports what no DigitalOcean load balancer can do.
func (b *builder) checkSpec() {
	if b.spec.Attaches {
		b.refuse(cloud.Unsupported,
			"DigitalOcean has no target groups; remove annotation %s. For a load balancer that you own, "+
				"use a Service of type NodePort, and have the load balancer choose the Nodes by a droplet tag",
			cloud.TargetGroupsKey)
	}
	for _, port := range b.spec.Ports {
		if _, ok := transport(port); !ok {
			b.refuse(cloud.Unsupported,
				"port %d is %s, and DigitalOcean load balancers carry only TCP and UDP; move it to another Service",
				port.Port, port.Protocol)
		}
		if port.Port >= firstReservedPort && port.Port <= lastReservedPort {
			b.refuse(cloud.Unsupported,
				"DigitalOcean reserves ports %d to %d on load balancers; give port %d another number",
				firstReservedPort, lastReservedPort, port.Port)
		}
	}
	if b.spec.TargetNetwork != "" {
		b.refuse(cloud.Unsupported,
			"DigitalOcean load balancers target whole droplets, so traffic cannot be sent to network %q; "+
				"remove mooring.dev/target-network",
			b.spec.TargetNetwork)
	}
}

// build fills in want, and reports what cannot be applied.
func (b *builder) build(env environment) {
	// These two are used elsewhere. Reading them here reports a bad value.
	keyID.Get(b.values)
	keyHostname.Get(b.values)
	if !env.settings.trial {
		b.want.Tags = []string{clusterTag(b.spec.Cluster.ID)}
	}

	b.checkSpec()
	b.place(env)
	b.name()
	b.size()
	b.access()
	b.healthCheck()
	if b.isProxy() {
		b.proxyRules(env.certificates)
		b.proxyOptions()
	} else {
		b.passThroughRules()
		b.keepProxyOptions()
		b.warnProxyOnly()
	}
	if b.exceeds(maxForwardingRules, func(r godo.LoadBalancerRequest) int { return len(r.ForwardingRules) }) {
		b.refuse(cloud.Unsupported,
			"the Service needs %d forwarding rules, and DigitalOcean's limit is %d; move some ports to another Service",
			len(b.want.ForwardingRules), maxForwardingRules)
	}
	b.warnIgnored()
	if err := b.values.Err(); err != nil {
		// A bad value reads as absent, so the other refusals may be wrong.
		b.problems = slices.DeleteFunc(b.problems, isBlocking)
		b.refuse(cloud.InvalidSetting, "%v", err)
	}
}

// annotated reports whether the Service gives the key a value. Charts often leave an empty one.
func (b *builder) annotated(key string) bool { return strings.TrimSpace(b.spec.Annotations[key]) != "" }

func (b *builder) isProxy() bool { return loadBalancerType(b.want.Type) == proxy }

// served reports whether the Service's status already tells of this load balancer.
func (b *builder) served() bool { return b.live != nil && b.live.serves(b.spec) }

// exceeds reports whether the request is over a documented limit. A live load balancer
// that has more shows that this account's limit is higher.
func (b *builder) exceeds(limit int, count func(godo.LoadBalancerRequest) int) bool {
	return count(b.want) > limit && (b.live == nil || count(b.live.request()) <= limit)
}

func (b *builder) problem(severity cloud.Severity, reason cloud.Reason, format string, args ...any) {
	b.problems = append(b.problems, cloud.Problemf(severity, reason, format, args...))
}

// refuse reports a problem that leaves it unclear what is wanted.
func (b *builder) refuse(reason cloud.Reason, format string, args ...any) {
	b.problem(cloud.Blocking, reason, format, args...)
}

func isBlocking(problem cloud.Problem) bool { return problem.Severity == cloud.Blocking }

// blocked reports whether want is unfit to be sent.
func (b *builder) blocked() bool { return slices.ContainsFunc(b.problems, isBlocking) }

func (b *builder) warn(reason cloud.Reason, format string, args ...any) {
	b.warnings = append(b.warnings, cloud.Warnf(reason, format, args...))
}

func (b *builder) name() {
	chosen := keyName.Or(b.values, "")
	switch {
	case chosen != "":
		b.want.Name = chosen
		b.checkChosenName(chosen)
	case b.live != nil && b.keepsLiveName():
		b.want.Name = b.live.Name
	default:
		b.want.Name = b.newName()
	}
}

// newName is the initial name of a load balancer that is created now.
func (b *builder) newName() string {
	return initialName{cluster: b.spec.Cluster, service: b.spec.Service.UID, generation: b.spec.NewGeneration}.String()
}

func (b *builder) checkChosenName(name string) {
	isOwn := name == b.spec.Service.LegacyName() && !b.spec.ServicesOnly || b.live != nil && b.live.Name == name
	if cloud.IsLegacyName(strings.ToLower(name)) && !isOwn {
		b.refuse(cloud.InvalidSetting,
			"annotation %s is %q, a name of the form that records another Service as the owner; choose another",
			keyName, name)
	}
}

// keepsLiveName is for a Service that chooses no name.
func (b *builder) keepsLiveName() bool {
	name := b.live.Name
	if isInitialName(name, b.spec.Cluster.ID, b.spec.Service.UID) || name == b.spec.Service.LegacyName() {
		return true
	}
	if _, isInitial := parseInitialName(name); isInitial {
		// Another owner's initial name would mislead if the tags were ever lost.
		return false
	}
	return b.origin == cloud.TakenOver && name != releasedName(b.live.ID)
}

var slugUnits = map[string]uint32{"lb-small": 1, "lb-medium": 3, "lb-large": 6}

func (b *builder) size() {
	slug := keySizeSlug.Or(b.values, "")
	units := uint32(keySizeUnit.Or(b.values, 0))
	switch {
	case units > 0:
		b.want.SizeUnit = units
		if slug != "" && slugUnits[slug] != units {
			b.refuse(cloud.InvalidSetting,
				"annotations %s and %s give different sizes; keep the second", keySizeSlug, keySizeUnit)
		}
	case slug != "":
		b.want.SizeSlug = slug
	case b.live != nil:
		found := b.live.request()
		b.want.SizeSlug = found.SizeSlug
		b.want.SizeUnit = found.SizeUnit
	}
}

// warnIgnored names what the Service asks for and DigitalOcean cannot give.
func (b *builder) warnIgnored() {
	algorithm := strings.TrimSpace(b.spec.Annotations[keyAlgorithm.String()])
	if algorithm != "" && !strings.EqualFold(algorithm, roundRobin) {
		b.warn(cloud.IgnoredSetting,
			"annotation %s has no effect: DigitalOcean no longer offers a choice; remove it", keyAlgorithm)
	}
	if b.spec.ClientIPAffinity && b.isProxy() {
		b.warn(cloud.IgnoredSetting,
			"sessionAffinity: ClientIP has no effect behind a %s load balancer, which hides the "+
				"client's address; use annotation %s", proxy, keyStickyType)
	} else if b.spec.ClientIPAffinity {
		b.warn(cloud.IgnoredSetting,
			"sessionAffinity: ClientIP holds only within a Node, and DigitalOcean spreads a client's connections "+
				"over all Nodes; for HTTP, use a %s load balancer with annotation %s", proxy, keyStickyType)
	}
	ip := b.spec.RequestedIP
	getsIP := ip == keyIP.Or(annotation.NewReader(b.spec.Annotations), "") || b.live != nil && ip == b.live.IP
	if ip != "" && !getsIP {
		b.warn(cloud.IgnoredSetting,
			"spec.loadBalancerIP has no effect on DigitalOcean; use annotation %s for an address "+
				"of your own, or mooring.dev/adopt to keep a load balancer's", keyIP)
	}
}

// request restates the load balancer as it is, for a PUT, which resets all it omits.
func (lb *loadBalancer) request() godo.LoadBalancerRequest {
	// AsRequest writes through this pointer, which other plans share.
	own := lb.LoadBalancer
	if own.DisableLetsEncryptDNSRecords != nil {
		own.DisableLetsEncryptDNSRecords = new(*own.DisableLetsEncryptDNSRecords)
	}
	request := *own.AsRequest()
	// Both are reported, and only one may be sent. The oldest regions know only the slug.
	inOldRegion := slices.Contains([]string{"ams2", "nyc2", "sfo1"}, request.Region)
	if inOldRegion && request.SizeSlug != "" && request.SizeUnit <= 1 {
		request.SizeUnit = 0
	} else if request.SizeUnit > 0 {
		request.SizeSlug = ""
	}
	if request.Tag != "" {
		request.DropletIDs = nil
	}
	request.Type = string(lb.kind())
	request.Firewall = cmp.Or(request.Firewall, &godo.LBFirewall{})
	return request
}

// kind allows for load balancers from before there was a choice.
func (lb *loadBalancer) kind() loadBalancerType { return cmp.Or(loadBalancerType(lb.Type), proxy) }
