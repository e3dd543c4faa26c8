package cloud

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// ReplacementAdvice ends the message of a NeedsReplacement problem that a new load balancer would solve.
const ReplacementAdvice = `undo the edit, or set mooring.dev/replace: "1h" to get a new load balancer with a new ` +
	`address, while the old one serves on for that long`

// ReplacementPlanner is a Found whose Services can have two load balancers for a while. The shared layer replaces one
// whose PlanSettings reports NeedsReplacement, and takes every step. The provider keeps the two apart:
//
//   - A load balancer and its parts record their Generation when they are created, and have names of their own.
//   - With Spec.Paired, a plan neither uses nor deletes the parts of another generation.
//   - If a load balancer has a Record, Find returns all of the Service's, whatever Spec.Known says.
//   - PlanSettings refuses to create one that would need a name, an address or a rule of Spec.Replaces.
type ReplacementPlanner interface {
	// PlanOutgoing keeps a load balancer serving as it is, since the Service's settings are now meant for another. It
	// does what PlanAccess does, admits fewer clients if the Service does, and follows the node ports and the health
	// check's port. It never admits more clients. Its Outcome has the Ingress and the Ports. If it applies any
	// other setting, it fills in References and Subnets as PlanSettings does.
	PlanOutgoing(ctx context.Context, spec Spec, existing Candidate) (*Plan, error)
	// PlanRecord lists the writes that give the load balancer the record, or with nil remove it. If they stop midway,
	// it reads as the old record or the new one.
	PlanRecord(spec Spec, existing Candidate, record *ReplacementRecord) []Change
}

// Pairing tells a provider about a replacement. It is zero outside of one.
type Pairing struct {
	// Paired means that the Service may have parts of another generation.
	Paired bool
	// NewGeneration is that of the load balancer to create, and Replaces the one whose place it will take.
	NewGeneration int
	Replaces      ResourceID
	// NarrowOnly means that PlanOutgoing may only do what PlanAccess does, and admit fewer clients.
	NarrowOnly bool
}

// ReplacementRecord is kept in the cloud on both load balancers of a replacement: on the old one from before the new
// one is created, and on the new one from before it is published. It goes when only one and its parts are left.
type ReplacementRecord struct {
	// Overlap is the one that the Service last asked for, in whole seconds.
	Overlap time.Duration
	// Since is when the Service was seen to have the other's address. It is zero on the one that clients should use.
	Since time.Time
}

var recordPattern = regexp.MustCompile(`^([0-9]{1,9})s(?:-from-([0-9]{1,11}))?$`)

// String is the stored form, which fits in any cloud's tag: "3600s", or "3600s-from-<Unix time>". Every later release
// must read it.
func (r ReplacementRecord) String() string {
	text := fmt.Sprintf("%ds", r.Overlap/time.Second)
	if r.Since.IsZero() {
		return text
	}
	return fmt.Sprintf("%s-from-%d", text, r.Since.Unix())
}

// ParseReplacementRecord reads the stored form. It returns nil for any other text.
func ParseReplacementRecord(text string) *ReplacementRecord {
	parts := recordPattern.FindStringSubmatch(text)
	if parts == nil {
		return nil
	}
	// The pattern admits only numbers that fit.
	seconds, _ := strconv.ParseInt(parts[1], 10, 64)
	record := &ReplacementRecord{Overlap: time.Duration(seconds) * time.Second}
	if parts[2] != "" {
		since, _ := strconv.ParseInt(parts[2], 10, 64)
		record.Since = time.Unix(since, 0).UTC()
	}
	return record
}

// Handling is what a load balancer does to one port's traffic, as far as the targets depend on it.
type Handling struct {
	// HTTP means that it reads the requests, and adds headers such as X-Forwarded-For.
	HTTP bool
	// ProxyVersion is that of the PROXY protocol's header, or zero if there is none.
	ProxyVersion int
}

// BothWouldNeed refuses a replacement for something that only one load balancer can have, such as "the name web".
func BothWouldNeed(what string, annotation fmt.Stringer) error {
	return Refuse(Unsupported,
		"the old and the new load balancer would both need %s; change or remove annotation %s", what, annotation)
}

// Intersect returns the clients in found that wanted admits too. An empty wanted admits everyone.
func Intersect(found, wanted []netip.Prefix) []netip.Prefix {
	if len(wanted) == 0 {
		return found
	}
	var both []netip.Prefix
	for _, old := range found {
		if slices.ContainsFunc(wanted, func(outer netip.Prefix) bool { return Within(old, outer) }) {
			both = append(both, old)
			continue
		}
		for _, inner := range wanted {
			if Within(inner, old) {
				both = append(both, inner)
			}
		}
	}
	slices.SortFunc(both, netip.Prefix.Compare)
	return slices.Compact(both)
}

// nobody is a range from which no client can come.
var nobody = netip.MustParsePrefix("127.0.0.1/32")

// Narrow is Intersect for a list that admits everyone when it is empty. So it never returns an empty one for a found
// that is not.
func Narrow(found, wanted []netip.Prefix) []netip.Prefix {
	both := Intersect(found, wanted)
	if len(both) == 0 && len(found) > 0 {
		return []netip.Prefix{nobody}
	}
	return both
}

// kubeProxyHealthPort is where kube-proxy answers for every Service that is not Local.
const kubeProxyHealthPort = 10256

// CheckMustMove reports whether a health check of the Nodes on the found port no longer tells which of them can
// serve. wanted is the port that the Service's settings give. Zero stands for the port that gets the traffic.
func (s Spec) CheckMustMove(found, wanted int32) bool {
	if found == wanted {
		return false
	}
	if s.HealthCheckNodePort != 0 {
		return true
	}
	isNodePort := slices.ContainsFunc(s.Ports, func(port Port) bool { return port.NodePort == found })
	return found != 0 && found != kubeProxyHealthPort && !isNodePort
}
