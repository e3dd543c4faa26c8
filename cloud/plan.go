package cloud

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Plan is what a backend would do.
type Plan struct {
	// Internal and Subnets say where the load balancer will be once the changes
	// are made, whichever setting chose that. Found.PlanSettings fills them in.
	Internal bool
	Subnets  []Subnet

	// References are what the settings attach, for the config's policy to judge.
	References []Reference
	// RetiredPools are the existing pools that the changes delete.
	RetiredPools []PoolID
	// Handling has an entry for each port, if the Spec is Paired.
	Handling map[int32]Handling

	Changes []Change
	// Warnings are harmless. Problems are graded by the shared layer, and the Changes
	// are those that can be made in spite of them.
	Warnings []Warning
	Problems []Problem
	// Outcome describes the load balancer as of the changes applied so far, from
	// memory. Found.PlanSettings sets it.
	Outcome func() Outcome
}

// Add appends changes to the plan.
func (p *Plan) Add(changes ...Change) { p.Changes = append(p.Changes, changes...) }

// Warn appends a warning to the plan.
func (p *Plan) Warn(reason Reason, format string, args ...any) {
	p.Warnings = append(p.Warnings, Warnf(reason, format, args...))
}

// Apply makes the changes in order and stops at the first that fails. It returns
// those that were made.
func (p *Plan) Apply(ctx context.Context) ([]Change, error) {
	for i, change := range p.Changes {
		if err := CheckWrite(ctx); err != nil {
			return p.Changes[:i], err
		}
		if err := change.Apply(ctx); err != nil {
			return p.Changes[:i], fmt.Errorf("%s %s: %w", change.Action, change.Subject, err)
		}
	}
	return p.Changes, nil
}

// Action is what a Change does.
type Action string

// The actions. Tag changes owner tags only, and so no traffic.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
	Tag    Action = "mark"
)

// String is the verb in text. Tag has another value in JSON, which scripts read.
func (a Action) String() string {
	if a == Tag {
		return "set"
	}
	return string(a)
}

// Change is one described step. Stopping after any step, or losing its reply,
// leaves a state from which a new plan neither duplicates nor leaks.
type Change struct {
	Action Action `json:"action"`
	// Subject reads on from the action: "listener TCP/443", "targets of web".
	Subject string `json:"subject"`
	Old     string `json:"old,omitempty"`
	New     string `json:"new,omitempty"`
	// Common means that other Services may plan the change too, and that it is made once.
	Common bool `json:"common,omitempty"`

	Apply func(ctx context.Context) error `json:"-"`
	// Affects names the Services whose traffic needs a change to something that they share. It may
	// read the cloud, and may be nil.
	Affects func(ctx context.Context) []UID `json:"-"`
}

// Affected returns the Services that the changes name in Affects, each once.
func Affected(ctx context.Context, changes []Change) []UID {
	var services []UID
	for _, change := range changes {
		if change.Affects != nil {
			services = append(services, change.Affects(ctx)...)
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

func (c Change) String() string {
	head := fmt.Sprintf("%s %s", c.Action, c.Subject)
	switch {
	case c.Old != "" && c.New != "":
		return fmt.Sprintf("%s: %s -> %s", head, c.Old, c.New)
	case c.Old != "" && c.Action == Update:
		return fmt.Sprintf("%s: %s -> (none)", head, c.Old)
	case c.Old+c.New != "":
		return head + ": " + c.Old + c.New
	}
	return head
}

// Outcome is what a Service should be told about its load balancer.
type Outcome struct {
	// LoadBalancer is its ID, once it exists.
	LoadBalancer ResourceID
	Ingress      []Ingress
	// NeedsStatus means that the Nodes accept its packets only while the Service's status has its IPs.
	// PlanOutgoing sets it.
	NeedsStatus bool
	// Ports has an entry for each of Spec.Ports.
	Ports []PortState
	// Pools are those that exist, new ones included.
	Pools []TargetPool
	// Zones are those in which it reaches targets, and will go on doing so. Nil means all.
	Zones sets.Set[string]
	// Pending is how soon to look again if the load balancer is not ready yet, or if
	// the next step of a change must wait for the last to work.
	Pending time.Duration
	// Waiting says what Pending is for, if not for a new load balancer to start:
	// "zone us-east-1b has no healthy target yet".
	Waiting string
	// Annotations are to be written on the Service, if it has other values.
	Annotations map[string]string
}

// PortState is what a client would meet at one port of a Service.
type PortState struct {
	Port Port
	// Listening means that a listener forwards the port to the Service's targets.
	Listening bool
	// Blocked says what keeps the load balancer from its targets, such as a missing rule.
	Blocked string
}

// Ingress is one entry of a Service's status: an IP or a host name.
type Ingress struct {
	IP       netip.Addr
	Hostname string
	// Proxy means that traffic must pass through the load balancer.
	Proxy bool
}

// Address returns the IP or the host name.
func (i Ingress) Address() string {
	if i.IP.IsValid() {
		return i.IP.String()
	}
	return i.Hostname
}

// Summarize lists the first few items for a message, and counts the rest.
func Summarize[T ~string](items []T) string {
	const shown = 5
	text := ""
	for i, item := range items {
		if i == shown {
			return fmt.Sprintf("%s and %d more", text, len(items)-shown)
		}
		if i > 0 {
			text += ", "
		}
		text += string(item)
	}
	return text
}
