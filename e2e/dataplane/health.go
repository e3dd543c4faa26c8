package dataplane

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

var (
	errCheckDropped = fmt.Errorf("the target's firewall drops the check: %w", context.DeadlineExceeded)
	errWrongStatus  = errors.New("unexpected HTTP status")
)

// monitor holds the checks of one registration of a target.
type monitor struct {
	since            time.Time
	stop             context.CancelFunc
	health           traffic.Health
	passes, failures int // in a row
	// wasHealthy says that the target was healthy before it turned unhealthy.
	wasHealthy bool
}

func (p *Plane) syncMonitors() {
	for key, m := range p.monitors {
		_, target, found := p.target(key)
		if !found || !target.Since.Equal(m.since) || target.Phase == traffic.Disconnected {
			m.stop()
			delete(p.monitors, key)
		}
	}
	for _, pool := range p.pools {
		for _, target := range pool.Targets {
			if key := (targetKey{pool.ID, target.ID}); target.Phase == traffic.Registered && p.monitors[key] == nil {
				ctx, stop := context.WithCancel(p.ctx)
				m := &monitor{since: target.Since, stop: stop}
				p.monitors[key] = m
				p.running.Go(func() { p.watch(ctx, key, m) })
			}
		}
	}
}

// health is the plane's traffic.HealthLookup.
func (p *Plane) health(poolID, targetID string, since time.Time) traffic.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m := p.monitors[targetKey{poolID, targetID}]; m != nil && m.since.Equal(since) {
		return m.health
	}
	return traffic.Health{}
}

func (p *Plane) healthOf(poolID, targetID string) traffic.Health {
	if m := p.monitors[targetKey{poolID, targetID}]; m != nil {
		return m.health
	}
	return traffic.Health{}
}

// routingHealth is the health by which a target gets new connections. The news that it is unhealthy comes late.
func (p *Plane) routingHealth(pool traffic.Pool, targetID string) traffic.HealthState {
	m := p.monitors[targetKey{pool.ID, targetID}]
	if m == nil {
		return traffic.Initial
	}
	if m.wasHealthy && time.Since(m.health.Since) < pool.UnhealthyLag {
		return traffic.Healthy
	}
	return m.health.State
}

// watch checks a target until it is deregistered.
func (p *Plane) watch(ctx context.Context, key targetKey, m *monitor) {
	for {
		p.mu.Lock()
		pool, target, found := p.target(key)
		p.mu.Unlock()
		if !found {
			return
		}
		next := time.Now().Add(p.scaled(pool.Check.Interval))
		if target.Phase == traffic.Registered {
			if err := p.probe(ctx, pool.Check, target); ctx.Err() == nil {
				p.record(key, m, pool.Check, err)
			}
		}
		if !sleep(ctx, time.Until(next)) {
			return
		}
	}
}

func (p *Plane) record(key targetKey, m *monitor, check traffic.Check, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		m.passes, m.failures = m.passes+1, 0
	} else {
		m.passes, m.failures, m.health.Failure = 0, m.failures+1, failureOf(err)
	}
	switch {
	case err == nil && m.passes >= check.HealthyThreshold && m.health.State != traffic.Healthy:
		m.health = traffic.Health{State: traffic.Healthy, Since: time.Now()}
		p.options.Logf("dataplane: %s in %s is healthy", key.targetID, key.poolID)
	case err != nil && m.failures >= check.UnhealthyThreshold && m.health.State != traffic.Unhealthy:
		m.wasHealthy = m.health.State == traffic.Healthy
		m.health.State, m.health.Since = traffic.Unhealthy, time.Now()
		p.options.Logf("dataplane: %s in %s is unhealthy: %v", key.targetID, key.poolID, err)
		p.resetFlows()
	}
}

func failureOf(err error) traffic.Failure {
	var network net.Error
	switch {
	case errors.Is(err, errWrongStatus):
		return traffic.WrongStatus
	case errors.As(err, &network) && network.Timeout():
		return traffic.TimedOut
	default:
		return traffic.ConnectionFailed
	}
}

// probe makes one check.
func (p *Plane) probe(ctx context.Context, check traffic.Check, target traffic.Target) error {
	if !target.CheckAdmitted {
		return errCheckDropped
	}
	ctx, cancel := context.WithTimeout(ctx, max(p.scaled(check.Timeout), time.Second))
	defer cancel()
	to := netip.AddrPortFrom(target.Address, target.CheckPort)
	socket, err := p.options.Network.dial(ctx, path{target: to})
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()

	if _, err := socket.Write(checkHeader(check.Proxy, addrPort(socket.LocalAddr()), to)); err != nil {
		return fmt.Errorf("sending the PROXY header: %w", err)
	}
	conn := socket
	if check.TLS {
		secure := tls.Client(socket, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // no cloud verifies a target
		if err := secure.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		conn = secure
	}
	if check.Path == "" {
		return nil
	}
	return probeHTTP(conn, check, to)
}

func probeHTTP(conn net.Conn, check traffic.Check, to netip.AddrPort) error {
	const request = "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n"
	if _, err := fmt.Fprintf(conn, request, check.Path, to); err != nil {
		return fmt.Errorf("sending the request: %w", err)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return fmt.Errorf("reading the response: %w", err)
	}
	_ = response.Body.Close()
	code := response.StatusCode
	if !slices.ContainsFunc(check.Codes, func(r traffic.CodeRange) bool { return r.Low <= code && code <= r.High }) {
		return fmt.Errorf("%w %d from %s%s", errWrongStatus, code, to, check.Path)
	}
	return nil
}
