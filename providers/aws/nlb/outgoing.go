package nlb

import (
	"context"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// proxyVersion is the one that network load balancers send.
const proxyVersion = 2

// LiveHandling says what a live load balancer does to each port's traffic.
func LiveHandling(ctx context.Context, b *plan.Builder) (map[int32]cloud.Handling, error) {
	listeners, err := b.Snapshot.Listeners(ctx, b.Live)
	if err != nil {
		return nil, err
	}
	// A port that a short listing has missed would lose its node rules.
	for _, group := range b.Snapshot.UsedBy(b.Live) {
		if !slices.Contains(groupsBehind(listeners), group.ARN) {
			return nil, cloud.Errorf(cloud.Pending, "AWS does not show the listener of target group %s", group.Name)
		}
	}
	handling := map[int32]cloud.Handling{}
	for _, listener := range listeners {
		live, err := readRoute(ctx, b, listener)
		if err != nil {
			return nil, err
		}
		handling[live.port] = handlingOf(live.proxyHeader)
	}
	return handling, nil
}

// WantedHandling is LiveHandling for the load balancer that the Service asks for.
func WantedHandling(b *plan.Builder) map[int32]cloud.Handling {
	handling := map[int32]cloud.Handling{}
	for _, l := range b.Want.Listeners {
		handling[l.Port] = handlingOf(l.SendsProxyHeader())
	}
	return handling
}

func handlingOf(proxyHeader bool) cloud.Handling {
	if proxyHeader {
		return cloud.Handling{ProxyVersion: proxyVersion}
	}
	return cloud.Handling{}
}

// HasStalePorts reports whether a target group or its health check goes to a port that the Service has given up.
func HasStalePorts(b *plan.Builder) bool {
	for _, group := range usedGroups(b) {
		i := slices.IndexFunc(b.Spec.Ports, group.Serves)
		if i < 0 {
			return true
		}
		port := b.Spec.Ports[i]
		if b.Listening != nil && !b.Listening(port) {
			return true
		}
		j := slices.IndexFunc(b.Want.Listeners, func(l model.Listener) bool { return l.Port == port.Port })
		if j < 0 || group.PodsOf != 0 {
			continue
		}
		// The check's problems stop only the plan that would apply it.
		wanted, _ := b.Want.TargetCheck(b.Want.Listeners[j], &group.Check)
		if b.Spec.CheckMustMove(group.Check.PortOn(0), wanted.PortOn(0)) {
			return true
		}
	}
	return false
}

// PlanUnprotect turns deletion protection off if the Service says so, and changes no other attribute.
func PlanUnprotect(ctx context.Context, b *plan.Builder) error {
	if b.Want.Attributes[model.AttributeDeletionProtection] != "false" {
		return nil
	}
	p := &planner{Builder: b, client: b.Writer.API.ELBv2}
	found, err := p.readAttributes(ctx)
	if err != nil {
		return err
	}
	p.planAttributeChanges(found, map[string]string{model.AttributeDeletionProtection: "false"})
	return nil
}
