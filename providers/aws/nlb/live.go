package nlb

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// ReadLive sets the Builder's Outcome to the load balancer as it is, and returns its own target groups.
func ReadLive(ctx context.Context, b *plan.Builder) ([]*model.TargetGroup, error) {
	p := &planner{Builder: b, client: b.Writer.API.ELBv2}
	if err := p.readListeners(ctx); err != nil {
		return nil, err
	}
	p.watchOldPath(b.HasInheritedGroups())
	// The rules of a group that drains must stay too, and the caller plans only for the groups in use.
	for _, group := range p.ownGroups {
		if len(group.LoadBalancers) == 0 && b.Writer.Waits.Running(drainKey(group), timing(b).DeregistrationDelay) {
			b.OldPath = func(context.Context) (bool, error) { return true, nil }
		}
	}
	return usedGroups(b), nil
}

// usedGroups returns the target groups that a listener uses, and that hold the Service's targets.
func usedGroups(b *plan.Builder) []*model.TargetGroup {
	return slices.DeleteFunc(b.Snapshot.UsedBy(b.Live), b.Inherited)
}

// LookUpGroupsInUse adds the target groups that the listeners use, if a listing has missed any.
func LookUpGroupsInUse(ctx context.Context, s *snapshot.Snapshot, lb *snapshot.LoadBalancer) error {
	listeners, err := s.Listeners(ctx, lb)
	if err != nil {
		return err
	}
	used := groupsBehind(listeners)
	if err := s.LookUpTargetGroups(ctx, used); err != nil {
		return err
	}
	for _, arn := range used {
		if s.TargetGroup(arn) == nil {
			return cloud.Errorf(cloud.Pending, "AWS does not show target group %s, which a listener uses", arn)
		}
	}
	return nil
}

// groupsBehind returns the ARNs of the listeners' target groups.
func groupsBehind(listeners []elbv2types.Listener) []string {
	var arns []string
	for _, listener := range listeners {
		arns = append(arns, groupARNs(listener)...)
	}
	return arns
}

func (p *planner) readListeners(ctx context.Context) error {
	if err := LookUpGroupsInUse(ctx, p.Snapshot, p.Live); err != nil {
		return err
	}
	listeners, err := p.Snapshot.Listeners(ctx, p.Live)
	if err != nil {
		return err
	}
	p.listeners = listeners
	if err := p.readOwnGroups(ctx); err != nil {
		return err
	}
	p.forwards = map[int32]*model.TargetGroup{}
	for _, listener := range listeners {
		serving, _ := groupsOf(listener)
		if len(serving) > 0 {
			p.forwards[aws.ToInt32(listener.Port)] = p.Snapshot.TargetGroup(serving[0])
		}
	}
	p.Listening = p.listensOn
	p.Pools = p.pools
	return nil
}

// readOwnGroups sets p.ownGroups and p.inherited.
func (p *planner) readOwnGroups(ctx context.Context) error {
	// An inherited group has another Service's name. Once no listener uses it, only its successor leads to it.
	if !p.Snapshot.Whole && !p.Writer.TargetGroupNames.Has(p.Spec.Service.UID) {
		if err := p.Snapshot.LookUpTargetGroups(ctx, p.replacedNames()); err != nil {
			return err
		}
	}
	if err := p.Snapshot.ReadTargetGroupTags(ctx, p.replacedGroups()); err != nil {
		return err
	}
	p.ownGroups = p.Snapshot.OwnTargetGroups(p.Live, p.Want.Name)
	for _, group := range p.replacedGroups() {
		owner := p.Snapshot.PartTags[group.ARN].OwnerTags(p.Spec.Cluster.ID)
		if p.Snapshot.IsServices(owner) && !slices.Contains(p.ownGroups, group) {
			p.ownGroups = append(p.ownGroups, group)
		}
	}

	p.inherited = sets.New[string]()
	if p.Live == nil {
		return nil
	}
	for _, group := range p.ownGroups {
		if p.Inherited(group) {
			p.inherited.Insert(group.ARN)
		}
	}
	for _, listener := range p.listeners {
		for _, arn := range groupARNs(listener) {
			if !slices.Contains(p.ownGroups, p.Snapshot.TargetGroup(arn)) {
				p.inherited.Insert(arn)
			}
		}
	}
	return nil
}

// replacedGroups returns those of replacedNames that the Snapshot has, and that no load balancer uses.
func (p *planner) replacedGroups() []*model.TargetGroup {
	var groups []*model.TargetGroup
	for _, name := range p.replacedNames() {
		if group := p.Snapshot.TargetGroup(name); group != nil && len(group.LoadBalancers) == 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// listensOn reports whether a listener forwards the port, as of the changes made so far.
func (p *planner) listensOn(served cloud.Port) bool {
	group := p.forwards[served.Port]
	if group == nil || !slices.Contains(model.RuleProtocols(group.Protocol), strings.ToLower(string(served.Protocol))) {
		return false
	}
	if p.inherited.Has(group.ARN) {
		return slices.ContainsFunc(p.ports, func(port *port) bool { return port.Port == served.Port && port.waits })
	}
	return group.Serves(served)
}

// pools returns the attached target groups that hold the Service's targets, as of the changes made so far.
func (p *planner) pools() []cloud.TargetPool {
	var groups []*model.TargetGroup
	add := func(group *model.TargetGroup) {
		isListed := slices.ContainsFunc(groups, func(other *model.TargetGroup) bool { return other.ARN == group.ARN })
		if group.ARN != "" && !isListed && !p.inherited.Has(group.ARN) {
			groups = append(groups, group)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(p.forwards)) {
		add(p.forwards[number])
	}
	for _, port := range p.ports {
		if port.waits {
			add(port.want)
		}
	}
	return PoolsOf(p.Builder, groups)
}

// Describe returns a live load balancer's listeners.
func Describe(ctx context.Context, s *snapshot.Snapshot, lb *snapshot.LoadBalancer) ([]cloud.ListenerSummary, error) {
	listeners, err := s.Listeners(ctx, lb)
	if err != nil {
		return nil, err
	}
	var summaries []cloud.ListenerSummary
	for _, listener := range listeners {
		found := toForwarding(listener)
		summary := cloud.ListenerSummary{Protocol: string(found.protocol), Port: aws.ToInt32(listener.Port)}
		if group := s.TargetGroup(found.to); group != nil {
			summary.TargetPort = group.Port
			summary.Proxy, err = proxyProtocolOf(ctx, s, group)
			if err != nil {
				return nil, err
			}
		}
		if found.certificate != "" {
			summary.Certificates = []string{found.certificate}
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}

// proxyProtocolOf returns "" if the group's attributes may not be read, or if the group has just gone.
func proxyProtocolOf(ctx context.Context, s *snapshot.Snapshot, group *model.TargetGroup) (cloud.ProxyProtocol, error) {
	attributes, err := s.TargetGroupAttributes(ctx, group.ARN)
	switch {
	case api.Forbidden(err):
		return "", nil
	case err != nil:
		return "", api.IgnoreNotFound(err)
	case attributes[model.AttributeProxy] == "true":
		return cloud.ProxyV2, nil
	}
	return cloud.ProxyOff, nil
}
