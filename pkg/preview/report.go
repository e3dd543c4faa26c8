package preview

import (
	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/identity"
)

// Report is all that the controller would do now.
type Report struct {
	Cluster  cloud.Cluster   `json:"cluster"`
	Source   identity.Source `json:"clusterIDFrom"`
	Location cloud.Location  `json:"location"`
	// Entries leave out what needs no change and has no Warning.
	Entries []Entry `json:"entries"`
	// Changes, Refusals and Errors count over the entries.
	Changes  int `json:"changes"`
	Refusals int `json:"refusals"`
	Errors   int `json:"errors"`
}

// add counts the entries, and keeps those that have something to say.
func (r *Report) add(entries ...Entry) {
	for _, entry := range entries {
		r.Changes += len(entry.Changes)
		if entry.Refused != nil {
			r.Refusals++
		}
		if entry.Error != "" {
			r.Errors++
		}
		if !entry.isEmpty() {
			r.Entries = append(r.Entries, entry)
		}
	}
}

// Kind is what an Entry is about.
type Kind string

// The kinds, in the order of a report.
const (
	Identity Kind = "Identity"
	Node     Kind = "Node"
	Service  Kind = "Service"
	Firewall Kind = "Firewall"
)

// Entry is what would happen to one object.
type Entry struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name,omitempty"`
	// TakesOver is the load balancer, if it is not yet tagged as Mooring's.
	TakesOver string `json:"takesOver,omitempty"`
	// Replacing says where the replacement of the load balancer stands.
	Replacing string `json:"replacing,omitempty"`
	// LeftTo says which other controller has the Service, and why.
	LeftTo   string          `json:"leftTo,omitempty"`
	Changes  []cloud.Change  `json:"changes,omitempty"`
	Refused  *cloud.Warning  `json:"refused,omitempty"`
	Warnings []cloud.Warning `json:"warnings,omitempty"`
	// Error means that the plan for this object could not be made.
	Error string `json:"error,omitempty"`
}

func (e *Entry) isEmpty() bool {
	hasNote := e.LeftTo != "" || e.Replacing != ""
	return len(e.Changes) == 0 && len(e.Warnings) == 0 && e.Refused == nil && e.Error == "" && !hasNote
}

// fail records a refusal or an error. It does nothing with nil.
func (e *Entry) fail(err error) {
	switch {
	case err == nil:
	case cloud.KindOf(err) == cloud.Invalid:
		e.Refused = new(cloud.Explain(err))
	default:
		e.Error = cloud.Explain(err).Message
	}
}
