package nlb

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// This file is for target groups and listeners that someone else owns. An ALB's have the same API as an NLB's.

// Targets returns the list of the target group whose ARN is info.ID.
func Targets(writer *plan.Writer, info cloud.PoolInfo) cloud.TargetList {
	return &pool{writer: writer, info: info}
}

// Transports returns what a target group of the protocol carries.
func Transports(protocol model.Protocol) []cloud.Protocol { return transportsOf(protocol) }

// GroupListeners reads where a load balancer's listeners send their traffic by default.
func GroupListeners(ctx context.Context, s *snapshot.Snapshot, id cloud.ResourceID) ([]cloud.GroupListener, error) {
	listeners, err := s.Listeners(ctx, &snapshot.LoadBalancer{ID: id})
	if err != nil {
		return nil, err
	}
	var found []cloud.GroupListener
	for _, listener := range listeners {
		one := cloud.GroupListener{Port: aws.ToInt32(listener.Port)}
		serving, standby := groupsOf(listener)
		for _, arn := range serving {
			one.Serving = append(one.Serving, cloud.PoolID(arn))
		}
		for _, arn := range standby {
			one.Standby = append(one.Standby, cloud.PoolID(arn))
		}
		found = append(found, one)
	}
	return found, nil
}
