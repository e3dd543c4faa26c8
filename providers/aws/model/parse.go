package model

import (
	"cmp"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// Parse implements cloud.LoadBalancers. Problems depend on the kind of the live load balancer, so Build
// reports those.
func Parse(spec cloud.Spec, config Config) cloud.Parsed {
	var parsed cloud.Parsed
	if config.LBC.SelectedBy(spec) != "" && !config.LBC.Replace {
		parsed.ManagedBy = cloud.Elsewhere
	}
	reader := newReader(spec.Annotations)
	parsed.NodeLabels, _ = keyNodeLabels.Get(reader)
	parsed.NodeLabelsErr = reader.Err()
	parsed.PodTargets = config.LBC.targetType(spec) == "ip"
	if parsed.PodTargets && spec.Annotations[sharedTargetsKey] == "" {
		spec.PodTargets = true
	}
	if spec.Attaches {
		parsed.Pool = AttachedPool(config)
		parsed.Problems = AttachProblems(spec)
		return parsed
	}
	parsed.Pool = expectedPool(spec, config)
	return parsed
}

// expectedPool describes the pools of a load balancer that would be created or taken over now.
func expectedPool(spec cloud.Spec, config Config) cloud.PoolInfo {
	var existing *Existing
	if spec.TakenOver && !config.LBC.Reads(spec) {
		kind := cmp.Or(namedKind(newReader(spec.Annotations)), Classic)
		existing = &Existing{Kind: kind, TakenOver: true}
	}
	lb, _ := Build(spec, config, existing, nil)
	pool := lb.Timing(config.Delays)
	// A Service that is being created may have no node ports yet. All ports have the same times.
	lb.Listeners = append(lb.Listeners, Listener{Transport: TCP})

	pool.Holds = cloud.InstanceTargets
	pool.ReportsHealth = true
	pool.PinnedZones = len(lb.ElasticIPs)+len(lb.PrivateIPs) > 0 && !lb.CrossZone
	if lb.Pods {
		pool.Holds = cloud.PodTargets
	}
	var check HealthCheck
	if lb.Kind == Classic {
		check, _ = lb.ClassicCheck()
	} else {
		check, _ = lb.TargetCheck(lb.Listeners[0], nil)
	}
	pool.HealthCheck = check.Neutral()
	return pool
}

// NewName returns the kind and the name that a new load balancer would get. It tolerates bad annotations.
func NewName(spec cloud.Spec, config Config) (Kind, string) {
	kind := NLB
	if !config.LBC.ReadsNew(spec) {
		kind = chooseKind(spec, config.DefaultKind)
	}
	return kind, KeyName.Or(newReader(spec.Annotations), defaultName(spec))
}

// IsName reports whether AWS would take the text as a load balancer's name.
func IsName(text string) bool {
	_, valid := KeyName.Get(annotation.NewReader(map[string]string{KeyName.String(): text}))
	return valid && !strings.HasPrefix(strings.ToLower(text), "internal-")
}

// chooseKind picks the kind of a new load balancer. With no type named, it is one
// that can do what the Service asks.
func chooseKind(spec cloud.Spec, fallback Kind) Kind {
	reader := newReader(spec.Annotations)
	named := namedKind(reader)
	switch {
	case named != "":
		return named
	case needsNLB(spec, reader):
		return NLB
	case needsClassic(reader):
		return Classic
	case spec.ClientIPAffinity || len(written(spec.Annotations, lbcNLBKeys...)) > 0:
		return NLB
	}
	return fallback
}

func needsNLB(spec cloud.Spec, reader *annotation.Reader) bool {
	hasUDP := slices.ContainsFunc(spec.Ports, func(port cloud.Port) bool { return port.Protocol == cloud.UDP })
	_, hasTargetAttributes := KeyTargetAttributes.Raw(reader)
	return hasUDP || hasTargetAttributes || spec.PodTargets || spec.TargetNetwork != ""
}

func needsClassic(reader *annotation.Reader) bool {
	// A Service that asks for PROXY without a type has always been sent version 1.
	_, hasProxy := keyProxy.Raw(reader)
	if hasProxy || len(present(reader, classicOnlyKeys...)) > 0 {
		return true
	}
	backend := keyBackendProtocol.Or(reader, BackendTCP)
	return backend == BackendHTTP || backend == BackendHTTPS || keyCheckProtocol.Or(reader, "") == CheckSSL
}

func namedKind(reader *annotation.Reader) Kind {
	switch KeyType.Or(reader, "") {
	case "nlb":
		return NLB
	case "classic", "clb", "elb":
		return Classic
	}
	return ""
}
