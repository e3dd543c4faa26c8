package classic

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

const defaultLogInterval = 60

// attributes holds a detail only while the feature that it belongs to is on.
type attributes struct {
	crossZone, draining, logs             bool
	idleTimeout, drainTimeout, logMinutes int32
	logBucket, logPrefix                  string
}

func (a attributes) values() tags.Set {
	return tags.Set{
		"cross-zone":          fmt.Sprint(a.crossZone),
		"idle-timeout":        fmt.Sprint(a.idleTimeout),
		"draining":            fmt.Sprint(a.draining),
		"draining-timeout":    fmt.Sprint(a.drainTimeout),
		"access-log":          fmt.Sprint(a.logs),
		"access-log-interval": fmt.Sprint(a.logMinutes),
		"access-log-bucket":   a.logBucket,
		"access-log-prefix":   a.logPrefix,
	}
}

// toAttributes reads the SDK's form. What it lacks, or a nil one, has AWS's default.
func toAttributes(from *elbtypes.LoadBalancerAttributes) attributes {
	a := attributes{idleTimeout: model.DefaultIdleTimeout}
	if from == nil {
		return a
	}
	a.crossZone = from.CrossZoneLoadBalancing != nil && from.CrossZoneLoadBalancing.Enabled
	if from.ConnectionSettings != nil {
		a.idleTimeout = aws.ToInt32(from.ConnectionSettings.IdleTimeout)
	}
	if draining := from.ConnectionDraining; draining != nil && draining.Enabled {
		a.draining = true
		a.drainTimeout = aws.ToInt32(draining.Timeout)
	}
	if logs := from.AccessLog; logs != nil && logs.Enabled {
		a.logs = true
		a.logMinutes = aws.ToInt32(logs.EmitInterval)
		a.logBucket = aws.ToString(logs.S3BucketName)
		a.logPrefix = aws.ToString(logs.S3BucketPrefix)
	}
	return a
}

// input returns the SDK's form.
func (a attributes) input() *elbtypes.LoadBalancerAttributes {
	logs := &elbtypes.AccessLog{Enabled: a.logs}
	if a.logs {
		logs.EmitInterval = &a.logMinutes
		logs.S3BucketName = &a.logBucket
		logs.S3BucketPrefix = &a.logPrefix
	}
	draining := &elbtypes.ConnectionDraining{Enabled: a.draining}
	if a.drainTimeout != 0 {
		draining.Timeout = &a.drainTimeout
	}
	return &elbtypes.LoadBalancerAttributes{
		CrossZoneLoadBalancing: &elbtypes.CrossZoneLoadBalancing{Enabled: a.crossZone},
		ConnectionSettings:     &elbtypes.ConnectionSettings{IdleTimeout: &a.idleTimeout},
		ConnectionDraining:     draining,
		AccessLog:              logs,
	}
}

func (p *planner) readAttributes(ctx context.Context) (attributes, error) {
	if p.Live == nil {
		return toAttributes(nil), nil
	}
	input := &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: p.name}
	out, err := p.client.DescribeLoadBalancerAttributes(ctx, input)
	if err != nil {
		return attributes{}, err
	}
	return toAttributes(out.LoadBalancerAttributes), nil
}

func (p *planner) wantedAttributes(found attributes) attributes {
	want := attributes{crossZone: p.Want.CrossZone, logs: p.Want.AccessLog, idleTimeout: p.Want.IdleTimeout}
	// Only the annotation turns draining off.
	if p.Want.Draining != nil {
		want.draining = *p.Want.Draining
	} else {
		want.draining = found.draining
	}
	if want.draining {
		want.drainTimeout = cmp.Or(p.Want.DrainTimeout, found.drainTimeout)
	}
	if want.logs {
		want.logMinutes = cmp.Or(p.Want.LogInterval, found.logMinutes, defaultLogInterval)
		want.logBucket = p.Want.LogBucket
		want.logPrefix = p.Want.LogPrefix
	}
	return want
}

func (p *planner) planAttributes(ctx context.Context, found attributes) error {
	want := p.wantedAttributes(found)
	turnsOff := found.crossZone && !want.crossZone
	staysOn, err := p.KeepsCrossZone(ctx, turnsOff, func() []cloud.TargetPool { return Pools(p.Builder) })
	if err != nil {
		return err
	}
	want.crossZone = want.crossZone || staysOn
	if !want.draining && p.Want.Draining == nil && p.Want.DrainTimeout != 0 {
		p.Plan.Warn(cloud.IgnoredSetting,
			"the connection-draining-timeout annotation has no effect on this load balancer without "+
				"connection-draining-enabled")
	}
	if want.logs {
		p.Refer(cloud.LogBuckets, want.logBucket, found.logBucket == want.logBucket)
	}
	if found == want {
		return nil
	}
	old, changed := tags.Differing(found.values(), want.values())
	p.Add(cloud.Update, "attributes of "+*p.name, old.String(), changed.String(), func(ctx context.Context) error {
		input := &elb.ModifyLoadBalancerAttributesInput{LoadBalancerName: p.name, LoadBalancerAttributes: want.input()}
		_, err := p.client.ModifyLoadBalancerAttributes(ctx, input)
		return err
	})
	return nil
}
