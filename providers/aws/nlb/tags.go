package nlb

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/tags"
)

// ListenerTags reads the listeners and their tags. It returns none where listeners cannot have tags.
func ListenerTags(ctx context.Context, b *plan.Builder) ([]tags.Resource, error) {
	listeners, err := b.Snapshot.Listeners(ctx, b.Live)
	if err != nil {
		return nil, err
	}
	return readListenerTags(ctx, b, listeners)
}

func readListenerTags(ctx context.Context, b *plan.Builder, listeners []elbv2types.Listener) ([]tags.Resource, error) {
	if len(listeners) == 0 || b.Writer.Unsupported.Has(plan.ListenerTags) {
		return nil, nil
	}
	var arns []string
	for _, listener := range listeners {
		arns = append(arns, aws.ToString(listener.ListenerArn))
	}
	var found map[string]tags.Set
	if b.Snapshot.TagsDenied == nil {
		// This read is not shared with other Services, because a region may refuse it.
		var err error
		found, err = b.Writer.Tags.Read(ctx, tags.ELBv2, arns)
		if api.HasCode(err, "ValidationError") {
			b.Writer.Unsupported.Set(plan.ListenerTags, true)
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
	var resources []tags.Resource
	for i, listener := range listeners {
		label := fmt.Sprintf("listener %d", aws.ToInt32(listener.Port))
		resources = append(resources, tags.Resource{API: tags.ELBv2, ID: arns[i], Label: label, Tags: found[arns[i]]})
	}
	return resources, nil
}

// keptParts are the listeners and target groups that were there and stay.
func (p *planner) keptParts(ctx context.Context) ([]tags.Resource, error) {
	var listeners []elbv2types.Listener
	var groups []tags.Resource
	for _, port := range p.ports {
		if port.listener != nil {
			listeners = append(listeners, *port.listener)
		}
		if port.found != nil {
			groups = append(groups, p.Snapshot.Taggable(port.found))
		}
	}
	// Listeners go with their load balancer, so their tags are read only if they may need a change.
	mayChange := p.Live != nil && (len(p.Want.Tags) > 0 || p.Live.Tags[tags.ExtraKeys] != "")
	if !mayChange {
		return groups, nil
	}
	parts, err := readListenerTags(ctx, p.Builder, listeners)
	return append(parts, groups...), err
}
