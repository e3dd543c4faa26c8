package config

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
)

const (
	maxCloudDelay = 15 * time.Minute
	minDelayScale = 0.01
	maxDelayScale = 10
)

// Delays says how slow the cloud's load balancers are. Every wait for one follows from it.
type Delays struct {
	Registration   *metav1.Duration `json:"registration,omitempty" doc:"Until a new target is first checked. Default: 90s for an NLB, 10s for a classic load balancer, 5s on DigitalOcean."`
	Deregistration *metav1.Duration `json:"deregistration,omitempty" doc:"Until a removed target gets no new connections. Default: 180s for an NLB, 10s for a classic load balancer, 5s on DigitalOcean."`
	Unhealthy      *metav1.Duration `json:"unhealthy,omitempty" doc:"Until a target that has turned unhealthy gets no new connections. Default: 40s for an NLB, else 0s."`
	DNS            *metav1.Duration `json:"dns,omitempty" doc:"How long clients keep the address of a zone that has left DNS. Default: 60s on AWS. It has no effect on DigitalOcean."`
	Scale          *float64         `json:"scale,omitempty" doc:"Multiplies these four, and the time allowed for health checks. The time allowed for kube-proxy, for a failover and for a Node's last requests stays the same. Below 1 it is only for simulated clouds. Default: 1."`
}

// Model returns the delays as providers take them.
func (d Delays) Model() cloud.Delays {
	plain := func(delay *metav1.Duration) *time.Duration {
		if delay == nil {
			return nil
		}
		return &delay.Duration
	}
	delays := cloud.Delays{
		Registration:   plain(d.Registration),
		Deregistration: plain(d.Deregistration),
		Unhealthy:      plain(d.Unhealthy),
		DNS:            plain(d.DNS),
	}
	if d.Scale != nil {
		delays.Scale = *d.Scale
	}
	return delays
}

func (d Delays) validate() error {
	var faults []error
	check := func(key string, delay *metav1.Duration) {
		if delay != nil && (delay.Duration < 0 || delay.Duration > maxCloudDelay) {
			faults = append(faults, fmt.Errorf("delays.%s is %s; allowed: 0s to 15m", key, delay.Duration))
		}
	}
	check("registration", d.Registration)
	check("deregistration", d.Deregistration)
	check("unhealthy", d.Unhealthy)
	check("dns", d.DNS)
	if d.Scale != nil && (*d.Scale < minDelayScale || *d.Scale > maxDelayScale) {
		faults = append(faults, fmt.Errorf("delays.scale is %g; allowed: 0.01 to 10", *d.Scale))
	}
	return errors.Join(faults...)
}
