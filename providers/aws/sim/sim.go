// Package sim simulates the parts of EC2, Elastic Load Balancing (classic
// and v2), STS, IAM and the instance metadata service that a cloud controller uses.
//
// It follows the API documentation and imports no SDK. It keeps state and
// enforces paging, limits, name rules, dependencies, quotas and error codes.
// An action or filter that it does not simulate is an error. It reads the
// access key and region from a request's signature, but does not verify the
// signature. It carries no traffic itself: see [Account.Traffic].
//
//	sim := awssim.New()
//	url := sim.Start()
//	defer sim.Close()
//	env := sim.AddEnvironment("blue")
//	node := env.AddNode(awssim.Instance{})
//
// Methods that seed or change state panic on a mistake, such as an unknown
// ID, since that is a fault of the test. All are safe for concurrent use.
package sim

import (
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// What a new simulator starts with. Any secret key is accepted.
const (
	DefaultAccountID = "111111111111"
	DefaultRegion    = "us-east-1"
	DefaultAccessKey = "AKIAAWSSIMDEFAULT000"
)

// Options tune the simulator. By default everything happens at once and
// nothing is throttled.
type Options struct {
	// Latency is added to each call, half before it acts and half after.
	Latency time.Duration
	// ReadLag hides from reads, for this long, each new instance and each
	// security group, rule, route, load balancer, listener and target group
	// made through the API.
	ReadLag time.Duration
	// LagWrites makes writes, too, report a hidden resource as not found.
	LagWrites bool
	// InterfaceLinger is how long a deleted load balancer's network
	// interfaces hold on to its security groups and Elastic IPs.
	InterfaceLinger time.Duration
	// ProvisionTime is how long a new v2 load balancer is "provisioning".
	ProvisionTime time.Duration
	// ShutdownTime is how long TerminateInstances leaves an instance
	// "shutting-down".
	ShutdownTime time.Duration
	// MaxPage, if positive, cuts pages shorter than the caller asked for.
	MaxPage int
	// Throttle turns on the documented request rate limits.
	Throttle bool
	// RaisedELBWrites exempts load balancing's writes from Throttle, like an
	// account whose limits for them have been raised.
	RaisedELBWrites bool
	// NoServiceLinkedRole makes the next load balancer the account's first.
	// AWS then creates load balancing's role, with the caller's permissions.
	NoServiceLinkedRole bool
	// Quotas start at the defaults of a new account.
	Quotas Quotas
	Delays

	ELBOptions
}

// Quotas are the limits of each account in each region.
type Quotas struct {
	SecurityGroups          int
	RulesPerGroup           int // inbound, for each address family
	RoutesPerTable          int
	ClassicBalancers        int
	ClassicListeners        int
	ClassicInstances        int
	ClassicTags             int // the API reference says 10, and the user guide 50
	LoadBalancers           int // of each v2 type
	Listeners               int
	GroupsPerBalancer       int // security groups
	TargetGroups            int
	TargetsPerGroup         int
	TargetsPerBalancer      int
	TargetsPerZone          int // of one NLB; with cross-zone balancing, its total
	CertificatesPerBalancer int // beside the default ones
	TagsPerResource         int // everywhere but on classic load balancers
}

func defaultQuotas() Quotas {
	return Quotas{
		SecurityGroups: 2500, RulesPerGroup: 60, RoutesPerTable: 50,
		ClassicBalancers: 20, ClassicListeners: 100, ClassicInstances: 1000, ClassicTags: 10,
		LoadBalancers: 50, Listeners: 50, GroupsPerBalancer: 5, TargetGroups: 3000,
		TargetsPerGroup: 1000, TargetsPerBalancer: 3000, TargetsPerZone: 500, TagsPerResource: 50,
		CertificatesPerBalancer: 25,
	}
}

// Sim is the simulator, an HTTP handler and transport for all services. The
// embedded Account is the default account in the default region.
type Sim struct {
	*Account

	mu       sync.Mutex // guards everything here and in every Account
	options  Options
	accounts map[[2]string]*Account
	keys     map[string]Key
	roles    map[string]Policy
	hook     Hook
	unhang   chan struct{}
	calls    []Call
	serial   uint64
	skew     time.Duration
	timers   []timer // earliest first
	server   *httptest.Server
}

type timer struct {
	at   time.Time
	fire func()
}

// New returns a simulator with one empty account, open to DefaultAccessKey.
func New() *Sim {
	s := &Sim{
		options:  Options{Quotas: defaultQuotas()},
		accounts: map[[2]string]*Account{},
		keys:     map[string]Key{},
		roles:    map[string]Policy{},
		unhang:   make(chan struct{}),
	}
	s.Account = s.account(DefaultAccountID, DefaultRegion)
	s.SetKey(Key{ID: DefaultAccessKey})
	return s
}

// Configure changes the options, at any time.
func (s *Sim) Configure(change func(*Options)) {
	defer s.lock()()
	change(&s.options)
}

// Start serves the simulator on loopback, if it does not yet, and returns
// the URL.
func (s *Sim) Start() string {
	defer s.lock()()
	if s.server == nil {
		s.server = httptest.NewServer(s)
	}
	return s.server.URL
}

// Close ends hung calls and stops the server that Start began.
func (s *Sim) Close() {
	s.SetHook(nil)
	unlock := s.lock()
	server := s.server
	s.server = nil
	unlock()
	if server != nil {
		server.Close()
	}
}

// Environ starts the simulator and returns the environment variables that
// point an SDK at it, and away from the machine's own AWS settings.
func (s *Sim) Environ(accessKey string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.Start(),
		"AWS_REGION=" + DefaultRegion,
		"AWS_ACCESS_KEY_ID=" + accessKey,
		"AWS_SECRET_ACCESS_KEY=simulated",
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_CONFIG_FILE=/dev/null",
		"AWS_SHARED_CREDENTIALS_FILE=/dev/null",
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Advance moves the simulator's clock forward, which ends lags, draining and
// lingering, and refills the rate limits, without a wait.
func (s *Sim) Advance(d time.Duration) {
	defer s.lock()()
	s.skew += d
}

func (s *Sim) now() time.Time { return time.Now().Add(s.skew) }

// timestamp is the present at the precision of the wire format.
func (s *Sim) timestamp() time.Time { return s.now().UTC().Truncate(time.Millisecond) }

// lock takes the lock, brings the state up to the present and returns the
// function that unlocks.
func (s *Sim) lock() func() {
	s.mu.Lock()
	for len(s.timers) > 0 && !s.timers[0].at.After(s.now()) {
		due := s.timers[0]
		s.timers = s.timers[1:]
		due.fire()
	}
	return s.mu.Unlock
}

// after has fire run under the lock, before anyone looks at the state d or
// more from now.
func (s *Sim) after(d time.Duration, fire func()) {
	at := s.now().Add(d)
	i := len(s.timers)
	for i > 0 && s.timers[i-1].at.After(at) {
		i--
	}
	s.timers = slices.Insert(s.timers, i, timer{at, fire})
}
