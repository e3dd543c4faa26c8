package nlb

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/tags"
)

// DNS lists a zone while every attached target group has a healthy target there. A new group has none anywhere, and
// then DNS lists all zones, even one in which the groups that serve have no target. Clients of that zone would fail.
// So a new group's DNS failover is off until the group works.

const (
	dnsFailoverCount   = "target_group_health.dns_failover.minimum_healthy_targets.count"
	dnsFailoverPercent = "target_group_health.dns_failover.minimum_healthy_targets.percentage"
	dnsFailoverOff     = "off"
	dnsFailoverDefault = "1"

	// newPortPatience is how long a new port's group may take to work. After that, Mooring stops polling for it.
	newPortPatience = 10 * time.Minute
)

// chooseDNSFailover sets each port's pausesDNSFailover.
func (p *planner) chooseDNSFailover(ctx context.Context) error {
	if p.Live == nil {
		return nil
	}
	emptyZone := sync.OnceValues(func() (bool, error) { return p.hasEmptyZone(ctx) })
	for _, port := range p.ports {
		if !p.startsBesideOthers(port) {
			continue
		}
		if port.found != nil {
			isOff := port.attributes[dnsFailoverCount] == dnsFailoverOff
			port.pausesDNSFailover = p.managesDNSFailover(port) && (isOff || port.isNew())
		} else if !p.crossesZones(port) {
			// An earlier group of this name may have been waited for.
			p.Writer.Waits.Cancel(startKey(port))
			var err error
			if port.pausesDNSFailover, err = emptyZone(); err != nil {
				return err
			}
		}
		// A switch takes as long as it must.
		if port.pausesDNSFailover && !port.waits {
			port.pausesDNSFailover = p.Writer.Waits.Running(startKey(port), newPortPatience)
		}
		if port.pausesDNSFailover {
			p.Poll()
		}
	}
	return nil
}

func startKey(port *port) string { return "start of " + port.want.Name }

// startsBesideOthers reports whether the port's wanted group does not work yet, while another group serves.
func (p *planner) startsBesideOthers(starting *port) bool {
	if p.works(starting.want) {
		return false
	}
	return slices.ContainsFunc(p.ports, func(port *port) bool { return p.servingGroup(port) != nil })
}

func (p *planner) works(group *model.TargetGroup) bool {
	return slices.Contains(p.Spec.WorkingPools, cloud.PoolID(group.ARN))
}

// servingGroup returns the group that carries the port's traffic now and after the plan, or nil.
func (p *planner) servingGroup(port *port) *model.TargetGroup {
	switch {
	case port.waits:
		return port.old
	case port.found != nil && p.works(port.found):
		return port.found
	default:
		return nil
	}
}

// hasEmptyZone reports whether a group that serves has no healthy target in one of the zones. It reports false if
// Mooring could not read the new group's tag or attributes, and so could not turn DNS failover on again.
func (p *planner) hasEmptyZone(ctx context.Context) (bool, error) {
	if p.Snapshot.TagsDenied != nil || p.Writer.Refused.Has(readAttributesAction) {
		return false, nil
	}
	for _, port := range p.ports {
		group := p.servingGroup(port)
		if group == nil {
			continue
		}
		targets, err := p.listTargets(ctx, group)
		if err != nil {
			return false, err
		}
		if plan.HealthyZones(targets, p.TargetZones()).IsSuperset(p.zones()) {
			continue
		}
		_, err = p.Snapshot.TargetGroupAttributes(ctx, group.ARN)
		if api.Forbidden(err) {
			return false, nil
		}
		return err == nil, err
	}
	return false, nil
}

// zones returns the load balancer's zones, as found.
func (p *planner) zones() sets.Set[string] {
	zones := sets.New[string]()
	for _, subnet := range p.place.Found {
		zones.Insert(subnet.Zone)
	}
	return zones
}

// managesDNSFailover reports whether the port's group was made with its DNS failover off. On any other group, "off" is
// somebody's choice.
func (p *planner) managesDNSFailover(port *port) bool {
	return port.found != nil && p.Snapshot.PartTags[port.found.ARN][tags.DNSFailover] != ""
}

// addDNSFailover completes the wanted attributes of the port's group.
func (p *planner) addDNSFailover(port *port, want map[string]string) {
	if port.pausesDNSFailover {
		want[dnsFailoverCount] = dnsFailoverOff
		if want[dnsFailoverPercent] != "" {
			want[dnsFailoverPercent] = dnsFailoverOff
		}
		return
	}
	wasPaused := p.managesDNSFailover(port) && port.attributes[dnsFailoverCount] == dnsFailoverOff
	if wasPaused && want[dnsFailoverCount] == "" {
		want[dnsFailoverCount] = dnsFailoverDefault
	}
}
