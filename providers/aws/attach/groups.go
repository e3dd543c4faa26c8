package attach

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/nlb"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
)

// Finder implements cloud.GroupFinder on one reading of the cloud.
type Finder struct {
	client   *Client
	snapshot *snapshot.Snapshot
	vpc      string
}

var _ cloud.GroupFinder = Finder{}

// Finder returns one that adds to the Snapshot, which must have the VPC's security groups.
func (c *Client) Finder(s *snapshot.Snapshot, vpc string) Finder { return Finder{c, s, vpc} }

// AWS answers a malformed name or ARN with an error that is not "not found".
var groupPattern = regexp.MustCompile(
	`^([A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?|` +
		`arn:[a-z-]+:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/[A-Za-z0-9-]{1,32}/[0-9a-f]+)$`)

// TargetGroups implements cloud.GroupFinder.
func (f Finder) TargetGroups(
	ctx context.Context, spec cloud.Spec, query cloud.GroupQuery,
) ([]cloud.TargetGroup, error) {
	groups, err := f.search(ctx, spec, query)
	if err != nil {
		return nil, api.NotYetVisible(err)
	}
	var missing []cloud.ResourceID
	for _, group := range groups {
		isJoined := slices.Contains(spec.Joined, group.Name)
		if (isJoined || f.isGranted(spec, group)) && balancerOf(f.snapshot, group) == nil {
			missing = append(missing, group.LoadBalancers...)
		}
	}
	if err := f.snapshot.LookUp(ctx, missing); err != nil {
		return nil, err
	}
	found := make([]cloud.TargetGroup, len(groups))
	for i, group := range groups {
		if found[i], err = f.describe(ctx, spec, group); err != nil {
			return nil, api.NotYetVisible(err)
		}
	}
	return found, nil
}

func (f Finder) isGranted(spec cloud.Spec, group *model.TargetGroup) bool {
	return grantIn(f.snapshot.PartTags[group.ARN]) == spec.Grant()
}

// search returns the groups of the query, with their tags in the Snapshot.
func (f Finder) search(ctx context.Context, spec cloud.Spec, query cloud.GroupQuery) ([]*model.TargetGroup, error) {
	s := f.snapshot
	if query.Granted {
		if err := readRegion(ctx, s, spec.MaxAge); err != nil {
			return nil, err
		}
		if _, err := f.client.grantedGroups(ctx, s, spec.MaxAge); err != nil {
			return nil, err
		}
	}
	if err := f.lookUp(ctx, query.Names); err != nil {
		return nil, err
	}
	var arns []string
	for _, group := range s.TargetGroups {
		if slices.ContainsFunc(query.Names, isNameOf(group)) || query.Granted && f.isGranted(spec, group) {
			arns = append(arns, group.ARN)
		}
	}
	if err := f.client.readTags(ctx, s, arns, spec.MaxAge); err != nil {
		return nil, fmt.Errorf("read the tag %s: %w", cloud.GrantTag, err)
	}
	var groups []*model.TargetGroup
	for _, arn := range arns {
		if s.PartTags[arn] != nil {
			groups = append(groups, s.TargetGroup(arn))
		}
	}
	return groups, nil
}

// readRegion goes by two listings if the plan is to be applied. A short one would hide a group that still serves.
func readRegion(ctx context.Context, s *snapshot.Snapshot, maxAge time.Duration) error {
	if err := s.ReadAll(ctx, maxAge); err != nil || maxAge > 0 {
		return err
	}
	return s.ReadAgain(ctx)
}

func isNameOf(group *model.TargetGroup) func(string) bool {
	return func(name string) bool { return name == group.ARN || strings.EqualFold(name, group.Name) }
}

// lookUp adds the groups that the Snapshot lacks. Names go first, since an ARN is often the same group's.
func (f Finder) lookUp(ctx context.Context, names []string) error {
	for _, byARN := range []bool{false, true} {
		var missing []string
		for _, name := range names {
			has := slices.ContainsFunc(f.snapshot.TargetGroups, func(g *model.TargetGroup) bool {
				return isNameOf(g)(name)
			})
			if !has && groupPattern.MatchString(name) && snapshot.IsARN(cloud.ResourceID(name)) == byARN {
				missing = append(missing, name)
			}
		}
		err := f.snapshot.LookUpTargetGroups(ctx, missing)
		if api.HasCode(err, "ValidationError") {
			// An ARN of another account or region fails so. Ask for each alone, to find the others.
			err = f.lookUpEach(ctx, missing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f Finder) lookUpEach(ctx context.Context, names []string) error {
	for _, name := range names {
		err := f.snapshot.LookUpTargetGroups(ctx, []string{name})
		if err != nil && !api.HasCode(err, "ValidationError") {
			return err
		}
	}
	return nil
}

func (f Finder) describe(ctx context.Context, spec cloud.Spec, group *model.TargetGroup) (cloud.TargetGroup, error) {
	writer := f.client.writer
	info := model.Timing(model.NLB, writer.Delays)
	info.ID = cloud.PoolID(group.ARN)
	info.Family = group.Family
	info.HealthCheck = group.Check.Neutral()
	info.ReportsHealth = true
	info.CheckFault = group.UDPCheckFault()
	info.NeedsServerID = model.CarriesQUIC(group.Protocol)
	found := cloud.TargetGroup{
		Pool:      info,
		Name:      group.Name,
		Grant:     grantIn(f.snapshot.PartTags[group.ARN]),
		ByAddress: group.ByAddress(),
		Protocols: nlb.Transports(group.Protocol),
		Unusable:  f.unusable(group),
		Targets:   func(info cloud.PoolInfo) cloud.TargetList { return nlb.Targets(writer, info) },
	}
	lb := balancerOf(f.snapshot, group)
	if lb != nil {
		found.LoadBalancer = &cloud.GroupLoadBalancer{
			Resource: lb.Resource(f.snapshot.OwnerOf(lb)),
			Ingress:  cloud.Ingress{Hostname: lb.DNS},
			Internal: lb.Internal,
			Zones:    sets.New[string](),
			Starting: lb.State() == elbv2types.LoadBalancerStateEnumProvisioning,
		}
		found.LoadBalancer.Type = string(lb.V2.Type)
	}
	if found.Unusable != nil || !f.isGranted(spec, group) {
		return found, nil
	}

	var err error
	if found.KubeProxyFault, err = f.kubeProxyFault(ctx, spec, group); err != nil || lb == nil {
		return found, err
	}
	found.Problems = model.ExposureProblems(spec, lb.Name, lb.Internal)
	all, err := f.client.subnets.List(ctx, max(spec.MaxAge, subnetAge), lb.Subnets...)
	for _, subnet := range all.ByIDs(lb.Subnets) {
		found.LoadBalancer.Subnets = append(found.LoadBalancer.Subnets, subnet.Subnet)
		found.LoadBalancer.Zones.Insert(subnet.Zone)
	}
	return found, err
}

// subnetAge is how old a listing of subnets may be. Only their zones and ranges are used, and a new one is read anyway.
const subnetAge = time.Minute

// holdsMachines is false of a group of Lambda functions or of ALBs.
func holdsMachines(group *model.TargetGroup) bool {
	return group.TargetType == elbv2types.TargetTypeEnumInstance || group.ByAddress()
}

func (f Finder) unusable(group *model.TargetGroup) error {
	s := f.snapshot
	lb := balancerOf(s, group)
	switch {
	case !holdsMachines(group):
		return cloud.Refuse(cloud.Unsupported,
			"target group %s has target type %s; use one of type instance or ip", group.Name, group.TargetType)
	case group.Protocol == elbv2types.ProtocolEnumGeneve:
		return cloud.Refuse(cloud.Unsupported,
			"target group %s is for a gateway load balancer; use one of an NLB or an ALB", group.Name)
	case group.VPC != f.vpc:
		return cloud.Refuse(cloud.Unsupported,
			"target group %s is in %s and the cluster in %s; use one in the cluster's VPC", group.Name, group.VPC, f.vpc)
	case isManaged(s.PartTags[group.ARN].OwnerTags(s.Cluster)) || lb != nil && isManaged(s.OwnerOf(lb)):
		return cloud.Refuse(cloud.NotOwner,
			"target group %s is part of a Service's own load balancer; use one that no cloud controller manages",
			group.Name)
	}
	return nil
}

// kubeProxyFault judges a check as if it were aimed at one of kube-proxy's ports.
func (f Finder) kubeProxyFault(ctx context.Context, spec cloud.Spec, group *model.TargetGroup) (string, error) {
	check := group.Check
	port := check.PortOn(0)
	switch {
	case port == 0 || check.Protocol == model.CheckTCP:
		return "", nil
	case check.Protocol == model.CheckHTTPS:
		return "it uses HTTPS, and kube-proxy speaks HTTP", nil
	case port == model.KubeProxyHealthPort && check.Path != model.KubeProxyHealthPath && check.Path != "/livez":
		return "kube-proxy answers only on the path " + model.KubeProxyHealthPath, nil
	case !acceptsOK(check.Codes):
		return "it does not accept kube-proxy's answer, which is 200", nil
	case group.Protocol == elbv2types.ProtocolEnumHttp || group.Protocol == elbv2types.ProtocolEnumHttps:
		return "", nil
	}
	attributes, err := f.client.attributesOf(ctx, group, spec.MaxAge)
	if attributes[model.AttributeProxy] == "true" {
		return "it starts with a PROXY header, which kube-proxy does not understand", nil
	}
	return "", err
}

// acceptsOK reads a matcher, such as "200,302" or "200-399". No code is below 200.
func acceptsOK(codes string) bool {
	for part := range strings.SplitSeq(codes, ",") {
		lowest, _, _ := strings.Cut(strings.TrimSpace(part), "-")
		if lowest == "200" {
			return true
		}
	}
	return codes == ""
}

func (c *Client) attributesOf(
	ctx context.Context, group *model.TargetGroup, maxAge time.Duration,
) (map[string]string, error) {
	if last, known := c.attributes.Get(group.ARN); known && time.Since(last.at) < max(maxAge, time.Second) {
		return last.values, nil
	}
	read := reading{values: map[string]string{}, at: time.Now()}
	input := &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &group.ARN}
	out, err := c.writer.API.ELBv2.DescribeTargetGroupAttributes(ctx, input)
	if err != nil {
		return nil, err
	}
	for _, attribute := range out.Attributes {
		read.values[aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
	}
	c.attributes.Set(group.ARN, read)
	return read.values, nil
}

// Traces implements cloud.GroupFinder.
func (f Finder) Traces(spec cloud.Spec) cloud.Traces {
	s := f.snapshot
	grant := spec.Grant()
	var traces cloud.Traces
	for _, group := range s.Groups {
		for _, found := range group.Rules {
			traces.NodeRules = traces.NodeRules || holderOf(found) == grant
		}
	}
	if !spec.Attaches {
		return traces
	}
	ownGroup := func(group *securitygroups.Group) bool { return s.IsServices(group.Tags.OwnerTags(s.Cluster)) }
	ownTargetGroup := func(group *model.TargetGroup) bool { return s.IsServices(s.OwnerOfTargetGroup(group)) }
	traces.Parts = slices.ContainsFunc(s.Groups, ownGroup) || slices.ContainsFunc(s.UnusedTargetGroups(), ownTargetGroup)
	return traces
}

// GroupListeners implements cloud.GroupFinder.
func (f Finder) GroupListeners(ctx context.Context, loadBalancer cloud.ResourceID) ([]cloud.GroupListener, error) {
	listeners, err := nlb.GroupListeners(ctx, f.snapshot, loadBalancer)
	return listeners, api.NotYetVisible(err)
}

// Grants implements cloud.GroupFinder.
func (f Finder) Grants() cloud.GrantReader { return f.client.readGrants }
