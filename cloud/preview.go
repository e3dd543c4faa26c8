package cloud

import "regexp"

// OfflineDriver is a Driver whose Services can be checked without credentials.
type OfflineDriver interface {
	// Offline returns a backend that has no client, after Resolve. It is for Capabilities, Parse,
	// Preview and a Replacer's settings. No method that takes a context may be called.
	Offline() Backend
}

// Previewer is a Backend that can describe a new load balancer without a call.
type Previewer interface {
	// Preview takes a Spec that has no targets.
	Preview(spec Spec) Preview
}

// Preview is the new load balancer that a Service would get, as far as the Service alone tells.
type Preview struct {
	// Kind is the cloud's name for its kind, such as "network load balancer".
	Kind     string
	Internal bool
	// References are what the settings attach, under the names that the Service gives.
	References []NamedReference
	Problems   []Problem
	// Unknown are the questions that only the cloud can answer.
	Unknown []string
}

// NamedReference is a Reference that has not been looked up.
type NamedReference struct {
	Kind ReferenceKind
	Name string
	// OtherName matches each policy pattern that could mean it by a name that only the cloud
	// knows. It is nil if there is no other name.
	OtherName *regexp.Regexp
}
