package nlb

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// pool is a target group, as a cloud.TargetPool.
type pool struct {
	writer *plan.Writer
	info   cloud.PoolInfo
	owned  func(context.Context) (bool, error)
}

// Pools returns the load balancer's own target groups.
func Pools(b *plan.Builder) []cloud.TargetPool { return PoolsOf(b, usedGroups(b)) }

// PoolsOf returns the given target groups of the load balancer.
func PoolsOf(b *plan.Builder, groups []*model.TargetGroup) []cloud.TargetPool {
	pools := make([]cloud.TargetPool, len(groups))
	for i, group := range groups {
		pools[i] = newPool(b, group)
	}
	return pools
}

// noServicePort is the ServicePort of a group that serves none of the Service's ports. Zero would mean all of them.
const noServicePort = -1

// timing holds the delays of a network load balancer in this cluster.
func timing(b *plan.Builder) cloud.PoolInfo { return model.Timing(model.NLB, b.Writer.Delays) }

func infoOf(b *plan.Builder, group *model.TargetGroup) cloud.PoolInfo {
	info := b.Want.Timing(b.Writer.Delays)
	info.ID = cloud.PoolID(group.ARN)
	info.Name = "target group " + group.Name
	info.Holds = cloud.InstanceTargets
	info.Family = group.Family
	info.Port = group.Port
	info.ServicePort = noServicePort
	info.HealthCheck = group.Check.Neutral()
	info.ReportsHealth = true
	if i := slices.IndexFunc(b.Spec.Ports, group.Serves); i >= 0 {
		info.ServicePort = b.Spec.Ports[i].Port
	}
	info.CheckFault = b.Want.CheckFault(group)
	if group.ByAddress() {
		info.Holds = cloud.NodeAddressTargets
	}
	if group.PodsOf != 0 {
		info.Holds = cloud.PodTargets
		info.Port = 0
		info.ServicePort = group.PodsOf
		info.NeedsServerID = model.CarriesQUIC(group.Protocol)
		if b.Snapshot.LBCStack != nil {
			info.Gate = "target-health.elbv2.k8s.aws/" + group.Name // its binding had the group's name
		}
	}
	if b.Want.SharesTargetGroups {
		info.Unmanaged = "the Service says that other clusters share its target groups, and Mooring cannot tell " +
			"whose a target is"
	}
	return info
}

func newPool(b *plan.Builder, group *model.TargetGroup) *pool {
	return &pool{writer: b.Writer, info: infoOf(b, group), owned: b.Owned()}
}

func (p *pool) Info() cloud.PoolInfo { return p.info }

func (p *pool) Owned(ctx context.Context) (bool, error) { return p.owned(ctx) }

func (p *pool) Excludes(target cloud.Target) string {
	if p.info.Holds == cloud.InstanceTargets && p.info.Family == cloud.IPv6 && !hasPrimaryIPv6(target.Instance) {
		return "the load balancer reaches them over IPv6, so each needs a primary IPv6 address"
	}
	if p.info.NeedsServerID && target.Pod.ServerID == "" {
		return "they have no QUIC server ID; list their containers in the pod annotation " +
			"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers, and label the namespace for " +
			"Mooring's webhook"
	}
	return ""
}

func hasPrimaryIPv6(instance cloud.Instance) bool {
	primary := lo.FirstOrEmpty(instance.Interfaces)
	return slices.ContainsFunc(primary.Addresses, func(address cloud.Address) bool { return address.IP.Is6() })
}

func (p *pool) arn() *string { return aws.String(string(p.info.ID)) }

func (p *pool) List(ctx context.Context) ([]cloud.RegisteredTarget, error) {
	out, err := p.writer.API.ELBv2.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: p.arn()})
	if err != nil {
		return nil, err
	}
	targets := make([]cloud.RegisteredTarget, 0, len(out.TargetHealthDescriptions))
	for _, described := range out.TargetHealthDescriptions {
		ref := toRef(lo.FromPtr(described.Target))
		if ref.ID != "" {
			health := lo.FromPtr(described.TargetHealth)
			target := cloud.RegisteredTarget{TargetRef: ref, Health: toHealth(health), Reason: toReason(health)}
			targets = append(targets, target)
		}
	}
	return targets, nil
}

// serverIDPrefix is how AWS starts a QUIC server ID.
const serverIDPrefix = "0x"

func toRef(from elbv2types.TargetDescription) cloud.TargetRef {
	ref := cloud.TargetRef{
		ID:       aws.ToString(from.Id),
		Port:     aws.ToInt32(from.Port),
		ServerID: strings.TrimPrefix(aws.ToString(from.QuicServerId), serverIDPrefix),
	}
	// Only an IPv6 address has several spellings.
	if strings.Contains(ref.ID, ":") {
		if address := model.ParseIP(ref.ID); address.IsValid() {
			ref.ID = address.String()
		}
	}
	return ref
}

// toHealth does not take "unhealthy.draining" for draining: such a target is still registered.
func toHealth(from elbv2types.TargetHealth) cloud.Health {
	switch {
	case from.State == elbv2types.TargetHealthStateEnumDraining,
		from.Reason == elbv2types.TargetHealthReasonEnumDeregistrationInProgress:
		return cloud.Draining
	case from.State == elbv2types.TargetHealthStateEnumHealthy:
		return cloud.Healthy
	case from.State == elbv2types.TargetHealthStateEnumInitial:
		return cloud.Initial
	case from.State == elbv2types.TargetHealthStateEnumUnused:
		return cloud.Unused
	case from.State == elbv2types.TargetHealthStateEnumUnavailable, from.State == "":
		return cloud.Unreported
	}
	return cloud.Unhealthy
}

// toReason joins AWS's code and its description: "Target.Timeout: Request timed out".
func toReason(from elbv2types.TargetHealth) string {
	description := aws.ToString(from.Description)
	if from.Reason == "" || description == "" {
		return string(from.Reason) + description
	}
	return string(from.Reason) + ": " + description
}

func toDescriptions(targets []cloud.TargetRef) []elbv2types.TargetDescription {
	descriptions := make([]elbv2types.TargetDescription, len(targets))
	for i, target := range targets {
		descriptions[i] = elbv2types.TargetDescription{Id: &target.ID, Port: lo.EmptyableToPtr(target.Port)}
		if target.ServerID != "" {
			descriptions[i].QuicServerId = aws.String(serverIDPrefix + target.ServerID)
		}
	}
	return descriptions
}

func (p *pool) Add(ctx context.Context, targets []cloud.TargetRef) error {
	return api.NotYetVisible(plan.Register(ctx, p.writer.Instances, targets, p.register))
}

func (p *pool) Remove(ctx context.Context, targets []cloud.TargetRef) error {
	return plan.Deregister(ctx, targets, p.deregister)
}

func (p *pool) register(ctx context.Context, targets []cloud.TargetRef) error {
	input := &elbv2.RegisterTargetsInput{TargetGroupArn: p.arn(), Targets: toDescriptions(targets)}
	_, err := p.writer.API.ELBv2.RegisterTargets(ctx, input)
	return err
}

func (p *pool) deregister(ctx context.Context, targets []cloud.TargetRef) error {
	input := &elbv2.DeregisterTargetsInput{TargetGroupArn: p.arn(), Targets: toDescriptions(targets)}
	_, err := p.writer.API.ELBv2.DeregisterTargets(ctx, input)
	return err
}
