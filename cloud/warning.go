package cloud

import "fmt"

// Reason is the reason of an Event or condition. docs/reference/events.md lists them.
type Reason string

// The reasons that backends give.
const (
	// InvalidSetting is a value that cannot be read, or settings that conflict.
	InvalidSetting Reason = "InvalidSetting"
	// IgnoredSetting is a setting that has no effect here.
	IgnoredSetting Reason = "IgnoredSetting"
	// Unsupported is something that this cloud cannot do.
	Unsupported Reason = "Unsupported"
	// NeedsReplacement is a change that would cost the load balancer its address.
	NeedsReplacement Reason = "NeedsReplacement"
	// NeedsUpgrade is a setting that the older controller ignored, left as found.
	NeedsUpgrade Reason = "NeedsUpgrade"
	// NotOwner is a request for something that belongs to another.
	NotOwner Reason = "NotOwner"
	// NoTargets means that nothing is served. It also makes the Service not ready.
	NoTargets Reason = "NoTargets"
	// PortNotServed is a port without a listener or an open path. It makes the Service not ready.
	PortNotServed Reason = "PortNotServed"
	// Provisioning is a wait for the cloud, and no fault.
	Provisioning Reason = "Provisioning"
	// OldTargetsKept means that unwanted targets stay, because no wanted one works.
	OldTargetsKept Reason = "OldTargetsKept"
	// NodesLeftOut names Nodes that cannot be targets.
	NodesLeftOut Reason = "NodesLeftOut"
	// PodsLeftOut names pods that cannot be targets.
	PodsLeftOut   Reason = "PodsLeftOut"
	QuotaExceeded Reason = "QuotaExceeded"
	AccessDenied  Reason = "AccessDenied"
	CloudError    Reason = "CloudError"
)

// Warning is something to tell a Service's or Node's owner: the cause and the fix.
// The same situation must give the same message, or it is reported anew each time.
type Warning struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	// Service is whom it concerns, in a plan that covers several.
	Service UID `json:"-"`
}

// Warnf makes a Warning.
func Warnf(reason Reason, format string, args ...any) Warning {
	return Warning{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
