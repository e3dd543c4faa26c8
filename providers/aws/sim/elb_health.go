package sim

import (
	"hash/fnv"
	"strconv"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// This file follows a target from registration to the end of draining, for
// both load balancing APIs.

// elbState is what an account knows of its load balancers beyond their model.
// A load balancer's key is its ARN, or its name if it is classic.
type elbState struct {
	zonesSince            map[[2]string]time.Time // by load balancer and zone: when it began to serve there
	zonesLeft             map[[2]string]time.Time // likewise: when its removal from there ends
	classicMembers        map[string]members      // by name
	classicSerials        map[classicPort]uint64  // tells a listener from one that it replaced
	reservations          map[string]*reservation // by ARN
	behindEndpointService map[string]bool         // by ARN
	failingSince          map[string]time.Time    // by instance ID or address
	frontAddresses        map[string]int          // by DNS name and zone
	observedHealth        traffic.HealthLookup
}

func newELBState() elbState {
	return elbState{
		zonesSince: map[[2]string]time.Time{}, zonesLeft: map[[2]string]time.Time{},
		classicMembers: map[string]members{}, classicSerials: map[classicPort]uint64{},
		behindEndpointService: map[string]bool{},
		reservations:          map[string]*reservation{}, failingSince: map[string]time.Time{},
		frontAddresses: map[string]int{},
	}
}

// member is one registration of a target.
type member struct {
	zone         string
	quicServerID string
	registered   time.Time
	// These are set once it is deregistered.
	lagEnds, drainEnds time.Time
}

// members holds the targets of a target group or a classic load balancer.
type members struct {
	registered map[Target]*member
	leaving    map[Target]*member
}

func newMembers() members { return members{map[Target]*member{}, map[Target]*member{}} }

func (m members) register(target Target, joined *member) {
	m.registered[target] = joined
	delete(m.leaving, target)
}

// deregister lets a registered target get new connections for the lag, and drain for a time.
func (a *Account) deregister(m members, target Target, lag, drain time.Duration) {
	left, options, now := m.registered[target], &a.sim.options, a.sim.now()
	if left == nil {
		return
	}
	delete(m.registered, target)
	lag = options.scaled(lag)
	drain = options.scaled(drain)
	left.lagEnds, left.drainEnds = now.Add(lag), now.Add(drain)
	m.leaving[target] = left
	a.sim.after(max(lag, drain), func() {
		if m.leaving[target] == left {
			delete(m.leaving, target)
		}
	})
}

// draining returns the deregistered targets that the API still shows.
func (m members) draining(now time.Time) []Target {
	return filtered(sortedTargets(m.leaving), func(t Target) bool { return m.isDraining(t, now) })
}

func (m members) isDraining(target Target, now time.Time) bool {
	return m.leaving[target] != nil && now.Before(m.leaving[target].drainEnds)
}

// FailHealthChecks makes an instance or an IP address fail every health check
// from now on, or pass them again. A data plane's real checks overrule it.
func (a *Account) FailHealthChecks(id string, fail bool) {
	defer a.sim.lock()()
	delete(a.failingSince, id)
	if fail {
		a.failingSince[id] = a.sim.now()
	}
}

// setZones records the zones that a load balancer serves, new ones after a delay.
func (a *Account) setZones(key string, before, after []string, delay time.Duration) {
	since := map[string]time.Time{}
	for _, zone := range before {
		since[zone] = a.zonesSince[[2]string{key, zone}]
		delete(a.zonesSince, [2]string{key, zone})
	}
	for _, zone := range after {
		if _, kept := since[zone]; !kept {
			since[zone] = a.sim.now().Add(delay)
		}
		a.zonesSince[[2]string{key, zone}] = since[zone]
	}
}

// checked is a target that a load balancer uses.
type checked struct {
	poolID string
	target Target
	check  HealthCheck
	// since is when the last of these began: its registration, its zone, and a
	// listener's use of its group.
	since time.Time
}

// id names the target to a data plane.
func (c checked) id() string { return c.target.ID + ":" + strconv.Itoa(c.target.Port) }

func latest(a, b time.Time) time.Time { return choose(a.After(b), a, b) }

func (a *Account) firstCheck(c checked) time.Time {
	options := &a.sim.options
	delay := options.RegistrationTime
	if options.RegistrationJitter > 0 {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(c.target.ID + c.poolID)) // a hash does not fail
		delay += options.RegistrationJitter / 1000 * time.Duration(hash.Sum32()%1000)
	}
	return c.since.Add(options.scaled(delay))
}

func (a *Account) isRegistering(c checked) bool { return a.sim.now().Before(a.firstCheck(c)) }

// health is what a data plane found. Without one, checks pass unless
// FailHealthChecks says otherwise.
func (a *Account) health(c checked) traffic.Health {
	if a.observedHealth != nil {
		return a.observedHealth(c.poolID, c.id(), c.since)
	}
	options, now, first := &a.sim.options, a.sim.now(), a.firstCheck(c)
	after := func(start time.Time, checks int) time.Time {
		return start.Add(choose(options.TimedChecks, options.scaled(seconds(checks*c.check.Interval)), 0))
	}
	passed := after(first, c.check.Healthy)
	if failing, fails := a.failingSince[c.target.ID]; fails {
		if failed := after(latest(first, failing), c.check.Unhealthy); !now.Before(failed) {
			return traffic.Health{State: traffic.Unhealthy, Failure: traffic.ConnectionFailed, Since: failed}
		}
		if failing.Before(passed) {
			return traffic.Health{}
		}
	}
	return choose(now.Before(passed), traffic.Health{}, traffic.Health{State: traffic.Healthy, Since: passed})
}
