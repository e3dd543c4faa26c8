package cloud

import (
	"context"
	"time"
)

// Inspector is a Found that can read what lies on the path to a load balancer, and is not
// Mooring's to change. Only `mooring describe` and `mooring check` ask it.
type Inspector interface {
	// Inspect puts a read that is not allowed into the Inspection, and goes on.
	Inspect(ctx context.Context, spec Spec, existing Candidate) (Inspection, error)
}

// Inspection is the surroundings of one load balancer.
type Inspection struct {
	// Findings are about the steps that this cloud has, also those that are in order.
	Findings []PathFinding
	// Certificates are those of its listeners. The shared layer judges their dates.
	Certificates []Certificate
}

// PathFinding is a Finding about one step of the path from a client to a pod.
type PathFinding struct {
	Step    Step    `json:"step"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// Step is one part of the path from a client to a pod.
type Step string

// The steps, in the order in which a request meets them.
const (
	StepAddress     Step = "address"
	StepRoute       Step = "route"
	StepNetworkACL  Step = "network ACL"
	StepFirewall    Step = "firewall"
	StepListener    Step = "listener"
	StepCertificate Step = "certificate"
	StepTargets     Step = "targets"
	StepEndpoints   Step = "endpoints"
	StepConnection  Step = "connection"
)

// Certificate is one that a listener serves.
type Certificate struct {
	ID string
	// NotAfter is zero if it could not be read. Unreadable then says why.
	NotAfter   time.Time
	Unreadable error
	// Renewal says how to replace or renew it on this cloud.
	Renewal string
}

// ProxyProtocol says whether a load balancer sends a PROXY protocol header, and of which version.
type ProxyProtocol string

// The settings of PROXY protocol.
const (
	ProxyOff ProxyProtocol = "off"
	ProxyV1  ProxyProtocol = "v1"
	ProxyV2  ProxyProtocol = "v2"
)
