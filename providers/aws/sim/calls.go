package sim

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
)

// Service names one of the simulated APIs.
type Service string

// The simulated APIs.
const (
	EC2   Service = "ec2"
	ELB   Service = "elb"
	ELBv2 Service = "elbv2"
	IAM   Service = "iam"
	STS   Service = "sts"

	ACM         Service = "acm"
	AutoScaling Service = "autoscaling"
	Tagging     Service = "tagging"
)

// Results of a call, beside the code of the error that it got.
const (
	ResultOK        = "OK"
	ResultReplyLost = "ReplyLost" // it succeeded, but the caller got a 504
	ResultHung      = "Hung"
)

// Call is one request. Its maps and slices are shared: do not change them.
type Call struct {
	Service Service
	Action  string
	// IAMActions are the permissions that the call needs: its own, such as
	// "ec2:CreateSecurityGroup", and for a create with tags also the one that
	// tags. GetCallerIdentity needs none.
	IAMActions []string
	Write      bool // a change was asked for; false for a dry run
	AccessKey  string
	Region     string
	Params     url.Values
	Header     http.Header // only in what a Hook sees
	Result     string      // empty in what a Hook sees
	Message    string      // of the error, if the call got one
}

// Calls returns the log of calls, in the order in which they acted.
func (s *Sim) Calls() []Call {
	defer s.lock()()
	return slices.Clone(s.calls)
}

// Writes returns the logged calls that asked for a change, failed ones too.
func (s *Sim) Writes() []Call {
	return filtered(s.Calls(), func(c Call) bool { return c.Write })
}

// ResetCalls empties the log.
func (s *Sim) ResetCalls() {
	defer s.lock()()
	s.calls = nil
}

// Hook sees each call before it acts and decides its fate. It runs
// concurrently and outside the simulator's lock, so it may block or use the
// simulator. An SDK's retry is a new call.
type Hook func(Call) Fault

// Fault is what befalls a call. The zero Fault lets it through.
type Fault struct {
	code      string
	loseReply bool
	hang      bool
	list      listFault
	stale     bool
}

// Fail refuses the call with an error code, before it acts. The HTTP status
// is the one that goes with the code, such as 500 for "InternalError".
func Fail(code string) Fault { return Fault{code: code} }

// LoseReply lets the call act, and then answers 504 with no body.
func LoseReply() Fault { return Fault{loseReply: true} }

// Hang holds the call until its caller gives up or the hook is replaced. The
// call never acts.
func Hang() Fault { return Fault{hang: true} }

// StaleInstances answers DescribeInstances from before the interfaces got their
// secondary addresses and prefixes. EC2's reads are only eventually consistent.
func StaleInstances() Fault { return Fault{stale: true} }

type listFault int

const (
	emptyList listFault = iota + 1
	shiftList
)

// EmptyList answers a listing with no items and no next page. Calls for which
// [Call.IsList] is false are not affected.
func EmptyList() Fault { return Fault{list: emptyList} }

// ShiftList answers a listing without the first item of the page, as when the
// list moves between two pages. See Options.MaxPage.
func ShiftList() Fault { return Fault{list: shiftList} }

// IsList reports whether the call reads a page of a listing, filtered or not.
// A lookup by ID or name is none: it fails if something is missing.
func (c Call) IsList() bool {
	if !strings.HasPrefix(c.Action, "Describe") ||
		!strings.HasSuffix(c.Action, "s") && !strings.HasSuffix(c.Action, "Health") ||
		strings.HasSuffix(c.Action, "Attributes") || strings.HasSuffix(c.Action, "Policies") ||
		c.Action == "DescribeRules" {
		return false
	}
	for name := range c.Params {
		if list, _, found := strings.Cut(name, "."); found && list != "Filter" && list != "Filters" && list != "Owner" {
			return false
		}
	}
	return true
}

// OnWrite returns a hook that lets skip writes through, whatever their
// action, and then brings a fault on one.
func OnWrite(skip int, fault Fault) Hook {
	return countWrites(fault, func(before int) bool { return before == skip })
}

// FromWrite is like OnWrite, but the fault also befalls every later write.
func FromWrite(skip int, fault Fault) Hook {
	return countWrites(fault, func(before int) bool { return before >= skip })
}

func countWrites(fault Fault, due func(before int) bool) Hook {
	var writes atomic.Int64
	return func(call Call) Fault {
		return choose(call.Write && due(int(writes.Add(1)-1)), fault, Fault{})
	}
}

// SetHook replaces the hook; nil removes it. Hung calls end with a 504.
func (s *Sim) SetHook(hook Hook) {
	defer s.lock()()
	s.hook = hook
	close(s.unhang)
	s.unhang = make(chan struct{})
}
