package snapshot

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/providers/aws/api"
)

// answers keeps what a Snapshot has read, by ARN. In a takeover, several planners need the same.
type answers[V any] struct {
	mu    sync.Mutex
	byARN map[string]V
}

func (a *answers[V]) get(arn string, read func() (V, error)) (V, error) {
	a.mu.Lock()
	value, known := a.byARN[arn]
	a.mu.Unlock()
	if known {
		return value, nil
	}
	value, err := read()
	if err != nil {
		return value, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byARN == nil {
		a.byARN = map[string]V{}
	}
	a.byARN[arn] = value
	return value, nil
}

// Listeners returns those of a load balancer, or none for nil. The slice is the caller's.
func (s *Snapshot) Listeners(ctx context.Context, lb *LoadBalancer) ([]elbv2types.Listener, error) {
	if lb == nil {
		return nil, nil
	}
	readPage := func(token *string) (*elbv2.DescribeListenersOutput, error) {
		return s.reader.api.ELBv2.DescribeListeners(ctx, &elbv2.DescribeListenersInput{
			LoadBalancerArn: new(string(lb.ID)),
			PageSize:        aws.Int32(api.ELBPageSize),
			Marker:          token,
		})
	}
	listeners, err := s.listeners.get(string(lb.ID), func() ([]elbv2types.Listener, error) {
		return api.PagesTwice(readPage, func(page *elbv2.DescribeListenersOutput) ([]elbv2types.Listener, *string) {
			return page.Listeners, page.NextMarker
		})
	})
	return slices.Clone(listeners), err
}

// TargetGroupAttributes returns the attributes that AWS shows for a target group. The map is the caller's.
func (s *Snapshot) TargetGroupAttributes(ctx context.Context, arn string) (map[string]string, error) {
	attributes, err := s.groupAttributes.get(arn, func() (map[string]string, error) {
		input := &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn}
		out, err := s.reader.api.ELBv2.DescribeTargetGroupAttributes(ctx, input)
		if err != nil {
			return nil, err
		}
		byKey := map[string]string{}
		for _, attribute := range out.Attributes {
			byKey[aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
		}
		return byKey, nil
	})
	return maps.Clone(attributes), err
}
