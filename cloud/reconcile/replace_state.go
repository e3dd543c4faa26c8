package reconcile

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"mooring.dev/mooring/cloud"
)

// The steps of a replacement. They are the reasons of the Service's condition.
const (
	// Preparing lasts until the wanted load balancer is healthy.
	Preparing cloud.Reason = "Preparing"
	// Overlapping means that the Service has its address, and that the outgoing one serves on.
	Overlapping cloud.Reason = "Overlapping"
	// Removing lasts until the outgoing one and its parts are gone.
	Removing cloud.Reason = "Removing"
	// Paused means that both stay as they are until a fault is mended.
	Paused cloud.Reason = "Paused"
)

// Replacement is how far a replacement has come.
type Replacement struct {
	Step cloud.Reason
	// NextStep is how soon to plan again. It is zero if only an edit helps.
	NextStep time.Duration

	// address is the outgoing load balancer's, or empty once that is gone.
	address string
	public  bool
	// goesBack means that the outgoing one is the newer.
	goesBack bool
	// staysInStatus means that it works only while the status has its address too.
	staysInStatus bool
	releases      bool
	// waiting says what the wanted one lacks. After the overlap, that is a port which it does not serve.
	waiting string
	overlap time.Duration
	// until is the end of the overlap, once that has begun.
	until time.Time
}

func (r *replacer) describe(step cloud.Reason) *Replacement {
	outgoing := r.outgoing.Existing
	return &Replacement{
		Step:          step,
		address:       cmp.Or(strings.Join(outgoing.Addresses, " and "), outgoing.Label()),
		public:        !outgoing.Internal,
		goesBack:      r.goesBack(),
		staysInStatus: r.outgoing.needsStatus(),
		releases:      r.request.Retain && !r.goesBack(),
		overlap:       r.overlap(),
	}
}

// Message says where the replacement stands. It changes only when that does.
func (r Replacement) Message() string {
	if r.address == "" {
		return "only one load balancer is left, and the other's parts are being deleted"
	}
	outgoing, wanted := "the old load balancer", "the new one"
	if r.goesBack {
		outgoing, wanted = "the abandoned replacement", "the original one"
	}
	exposure := "internal"
	if r.public {
		exposure = "still public"
	}
	subject := fmt.Sprintf("%s at %s is %s", outgoing, r.address, exposure)
	fate := "deleted"
	if r.releases {
		fate = "released"
	}

	switch r.Step {
	case Preparing:
		return fmt.Sprintf("%s, and keeps the traffic until %s is ready: %s",
			subject, wanted, cmp.Or(r.waiting, "it is about to be published"))
	case Removing:
		return fmt.Sprintf("%s, and is being %s", subject, fate)
	case Paused:
		return subject + ", and stays until the fault in LoadBalancerSettingsApplied is mended"
	}
	if r.waiting != "" {
		return fmt.Sprintf("%s, and stays beyond the overlap until %s serves %s", subject, wanted, r.waiting)
	}
	end := "for " + r.overlap.String()
	if !r.until.IsZero() {
		end = "until " + r.until.UTC().Format(time.RFC3339)
	}
	message := fmt.Sprintf("%s, serves on %s, and is then %s", subject, end, fate)
	if r.staysInStatus {
		message += "; it works only while its IP is in the status, so both stay there: " +
			"before the end, move DNS by hand to the first address alone"
	}
	return message
}
