package nlb

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/tags"
)

// Whatever gives a listener another target group takes these steps, over several plans:
//
//  1. Attach. AWS checks no target of a group that no listener uses. So the new group joins the listener with weight
//     0, or gets a staging listener where AWS does not allow that.
//  2. Wait until the new group works, and until DNS has dropped the zones in which it has no target.
//  3. Switch the listener.
//  4. Drain. The old group, and the rules that admit its traffic, stay for a while.
//  5. Delete the old group.
//
// Each plan reads from the cloud which step it is at. Only the timers are in memory, and a restart starts them again.

// withdrawalTime is a margin for AWS to take a zone that has lost its healthy targets out of DNS.
const withdrawalTime = 30 * time.Second

// chooseSwitches decides which listeners wait on their old target groups, and which groups drain.
func (p *planner) chooseSwitches(ctx context.Context) error {
	for _, port := range p.ports {
		if err := p.chooseSwitch(ctx, port); err != nil {
			return err
		}
	}
	if err := p.chooseDraining(ctx); err != nil {
		return err
	}
	if len(p.draining) > 0 {
		p.Wait("target group %s stays until its connections have moved", p.draining[0].Name)
	}
	p.Blocked(p.servedByOldTargets, plan.ServedByOldTargets)
	p.watchOldPath(slices.ContainsFunc(p.ports, p.leavesInheritedGroup))
	return nil
}

func (p *planner) chooseSwitch(ctx context.Context, port *port) error {
	old := p.forwards[port.Port]
	if old == nil || old == port.found || !p.canServe(old, port) {
		return nil
	}
	oldTargets, err := p.listTargets(ctx, old)
	if err != nil {
		return err
	}
	step := cloud.Switch{
		Old:        oldTargets,
		Inherited:  p.inherited.Has(old.ARN),
		NewWorks:   p.works(port.want),
		NewIsEmpty: len(p.wantedTargets(port)) == 0,
	}.Next()
	if step == cloud.SwitchAtOnce {
		return nil
	}
	port.old = old
	if step == cloud.SwitchAndDrain {
		return p.waitForDNS(ctx, port, oldTargets)
	}
	p.Writer.Waits.Cancel(dnsKey(port))
	if p.attachBesideOld(port) {
		p.Wait("port %d keeps its old targets: target group %s has no healthy target yet", port.Port, port.want.Name)
	}
	return nil
}

// canServe reports whether a target group that the listener is to leave can carry the port's traffic meanwhile.
func (p *planner) canServe(old *model.TargetGroup, port *port) bool {
	carriesTCP := model.CarriesTCP(old.Protocol) && model.CarriesTCP(port.Transport)
	carriesUDP := model.CarriesUDP(old.Protocol) && model.CarriesUDP(port.Transport)
	if !carriesTCP && !carriesUDP {
		return false
	}
	// The Service's own group is dead after an edit of the node port, whatever its health check says.
	return p.inherited.Has(old.ARN) || old.Serves(cloud.Port{Port: port.Port, NodePort: port.NodePort})
}

func (p *planner) listTargets(ctx context.Context, group *model.TargetGroup) ([]cloud.RegisteredTarget, error) {
	targets := newPool(p.Builder, group)
	return cloud.ListTargets(ctx, targets)
}

// attachBesideOld makes the port wait, and chooses how its wanted group is attached meanwhile. It reports false if AWS
// allows no way.
func (p *planner) attachBesideOld(port *port) bool {
	port.stagingPort = p.findStagingPort(port)
	if port.stagingPort == 0 && p.canUseWeights(port) {
		port.waits = true
		return true
	}
	if port.stagingPort == 0 {
		port.stagingPort = p.newStagingPort(port)
	}
	port.waits = port.stagingPort != 0
	return port.waits
}

// canUseWeights reports whether both target groups can be on the port's listener.
func (p *planner) canUseWeights(port *port) bool {
	alike := port.old.Protocol == port.want.Protocol && port.old.Family == port.want.Family
	hasOneGroup := toForwarding(*port.listener).to != ""
	return alike && hasOneGroup && !p.Writer.Refused.Has(weightsKey(port))
}

func weightsKey(port *port) string { return "weights for " + port.want.Name }

func dnsKey(port *port) string { return "DNS for " + port.want.Name }

// waitForDNS holds a switch that would leave a zone without targets. Such a zone leaves DNS when the new group is
// attached and has healthy targets only elsewhere, but clients keep its address for a while.
func (p *planner) waitForDNS(ctx context.Context, port *port, oldTargets []cloud.RegisteredTarget) error {
	if p.crossesZones(port) {
		return nil
	}
	newTargets, err := p.listTargets(ctx, port.want)
	if err != nil {
		return err
	}
	emptied := emptiedZones(oldTargets, newTargets, p.TargetZones(), p.zones())
	dnsDelay := timing(p.Builder).DNSDelay + p.Writer.Delays.Scaled(withdrawalTime)
	if len(emptied) > 0 && p.Writer.Waits.Running(dnsKey(port), dnsDelay) && p.attachBesideOld(port) {
		p.Wait("port %d keeps its old targets until clients have stopped using zone %s, which has no new target",
			port.Port, emptied[0])
	}
	return nil
}

// crossesZones reports whether every zone reaches all of the port's targets, both before and after the plan.
func (p *planner) crossesZones(port *port) bool {
	switch port.attributes[model.AttributeCrossZone] {
	case "true":
		return true
	case "false":
		return false
	}
	return p.Want.CrossZone && p.attributes[model.AttributeCrossZone] == "true"
}

// emptiedZones returns those of the load balancer's zones that have a healthy old target, and no healthy new one. An
// old target whose zone is not known may be in any.
func emptiedZones(old, next []cloud.RegisteredTarget, zoneOf map[string]string, all sets.Set[string]) []string {
	serving := plan.HealthyZones(old, zoneOf)
	if serving.Has("") {
		serving = all
	}
	return sets.List(serving.Intersection(all).Difference(plan.HealthyZones(next, zoneOf)))
}

// switched records that the port's listener now forwards to the wanted group.
func (p *planner) switched(port *port) {
	p.forwards[port.Port] = port.want
	p.Writer.Waits.Cancel(dnsKey(port))
	if port.old != nil {
		p.Writer.Waits.Start(drainKey(port.old))
	}
	if p.leavesInheritedGroup(port) {
		p.Writer.Waits.Start(p.oldPathKey())
	}
}

func drainKey(group *model.TargetGroup) string { return "drain of " + group.ARN }

// chooseDraining sets p.draining.
func (p *planner) chooseDraining(ctx context.Context) error {
	attached := sets.New[string]()
	for _, listener := range p.listeners {
		attached.Insert(groupARNs(listener)...)
	}
	for _, group := range p.ownGroups {
		if attached.Has(group.ARN) {
			p.Writer.Waits.Cancel(drainKey(group))
		}
		if slices.ContainsFunc(p.ports, func(port *port) bool { return port.found == group }) {
			continue
		}
		drains := slices.ContainsFunc(p.ports, func(port *port) bool { return port.old == group && !port.waits })
		if !attached.Has(group.ARN) {
			var err error
			drains, err = p.stillDrains(ctx, group)
			if err != nil {
				return err
			}
		}
		if drains {
			p.draining = append(p.draining, group)
		}
	}
	return nil
}

// stillDrains judges an own group that no listener uses. If this process did not see the switch, it may have been a
// moment ago.
func (p *planner) stillDrains(ctx context.Context, group *model.TargetGroup) (bool, error) {
	if p.Live == nil || !slices.ContainsFunc(p.ports, func(port *port) bool { return p.canServe(group, port) }) {
		return false, nil
	}
	if !p.Writer.Waits.Started(drainKey(group)) {
		targets, err := p.listTargets(ctx, group)
		if err != nil || len(targets) == 0 {
			return false, api.IgnoreNotFound(err)
		}
	}
	return p.Writer.Waits.Running(drainKey(group), timing(p.Builder).DeregistrationDelay), nil
}

func (p *planner) leavesInheritedGroup(port *port) bool {
	return port.old != nil && p.inherited.Has(port.old.ARN)
}

func (p *planner) servedByOldTargets(port cloud.Port) bool {
	group := p.forwards[port.Port]
	return group != nil && p.inherited.Has(group.ARN)
}

func (p *planner) oldPathKey() string { return "old path of " + p.Live.DNS }

// watchOldPath sets the Builder's OldPath. serving means that the previous owner's targets get traffic now.
func (p *planner) watchOldPath(serving bool) {
	if p.Live == nil {
		return
	}
	waits := p.Writer.Waits
	if serving {
		waits.Start(p.oldPathKey())
	}
	// After a restart, only the new group's tag shows that there was a switch. It may have been a moment ago.
	inUse := false
	if waits.Started(p.oldPathKey()) || len(p.replacedNames()) > 0 {
		inUse = waits.Running(p.oldPathKey(), timing(p.Builder).DeregistrationDelay)
	}
	p.OldPath = func(context.Context) (bool, error) { return inUse, nil }
}

// replacedNames returns the names of the previous owner's groups from which the Service's have taken over.
func (p *planner) replacedNames() []string {
	var names []string
	for _, group := range p.Snapshot.UsedBy(p.Live) {
		if name := p.Snapshot.PartTags[group.ARN][tags.Replaces]; name != "" {
			names = append(names, name)
		}
	}
	return names
}
