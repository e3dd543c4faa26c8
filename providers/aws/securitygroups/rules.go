package securitygroups

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
)

// AllProtocols is the Protocol of a rule that admits all traffic.
const AllProtocols = "-1"

// A rule's description says who made it. These are stored in users' accounts: every later release must read them.
const (
	// MooringPrefix is followed by the cluster ID.
	MooringPrefix = "mooring.dev/cluster="
	// ClassicPrefix is followed by "<cluster ID>/<load balancer name>", on a rule for one port.
	ClassicPrefix = "mooring.dev/classic="
	// ClientPrefix and HealthPrefix are cloud-provider-aws's, and are followed by an NLB's name.
	ClientPrefix = "kubernetes.io/rule/nlb/client="
	HealthPrefix = "kubernetes.io/rule/nlb/health="
	// AttachPrefix is followed by the grant of an attached Service.
	AttachPrefix = "mooring.dev/attach="
	// LBCDescription is on the node rules that the AWS Load Balancer Controller shares among all its load balancers.
	LBCDescription = "elbv2.k8s.aws/targetGroupBinding=shared"
	MTUDescription = "kubernetes.io/rule/nlb/mtu"
)

// Rule is an inbound rule's identity, of which the description is no part.
type Rule struct {
	Protocol string
	From, To int32
	// Source is a CIDR, or the ID of a security group or a prefix list.
	Source string
}

// PortRule admits one port.
func PortRule(protocol string, port int32, source string) Rule {
	return Rule{protocol, port, port, source}
}

// GroupRule admits all traffic from a security group.
func GroupRule(source string) Rule { return Rule{Protocol: AllProtocols, Source: source} }

// Rules maps rules to their descriptions.
type Rules map[Rule]string

// MTURule admits "fragmentation needed", or for IPv6 "packet too big".
func MTURule(source string) Rule {
	if strings.Contains(source, ":") {
		return Rule{"icmpv6", 2, 0, source}
	}
	return Rule{"icmp", 3, 4, source}
}

func (r Rule) String() string {
	switch {
	case r.Protocol == AllProtocols:
		return "all from " + r.Source
	case r.From == r.To:
		return fmt.Sprintf("%s/%d from %s", r.Protocol, r.From, r.Source)
	}
	return fmt.Sprintf("%s/%d-%d from %s", r.Protocol, r.From, r.To, r.Source)
}

// ID names the rule in its group; ParseRuleID reads it back.
func (r Rule) ID(group string) cloud.ResourceID {
	return cloud.ResourceID(fmt.Sprintf("%s/%s/%d/%d/%s", group, r.Protocol, r.From, r.To, r.Source))
}

// ParseRuleID reads what Rule.ID wrote.
func ParseRuleID(id cloud.ResourceID) (group string, r Rule, err error) {
	fields := strings.Replace(string(id), "/", " ", 4)
	if _, err := fmt.Sscanf(fields, "%s %s %d %d %s", &group, &r.Protocol, &r.From, &r.To, &r.Source); err != nil ||
		!api.IsID("sg", group) {
		return "", Rule{}, cloud.Errorf(cloud.Invalid, "%q is not the ID of a rule", id)
	}
	return group, r, nil
}

// Sorted returns the rules in a fixed order.
func (s Rules) Sorted() []Rule {
	return slices.SortedFunc(maps.Keys(s), func(a, b Rule) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To),
			cmp.Compare(a.Source, b.Source))
	})
}

// Has reports whether the rule is there, under any description.
func (s Rules) Has(r Rule) bool { return lo.HasKey(s, r) }

// Where returns the rules that match.
func (s Rules) Where(keep func(r Rule, description string) bool) Rules {
	return lo.PickBy(s, keep)
}

// Without returns the rules that the other set lacks.
func (s Rules) Without(other Rules) Rules {
	return s.Where(func(r Rule, _ string) bool { return !other.Has(r) })
}

func (s Rules) String() string {
	return cloud.Summarize(lo.Map(s.Sorted(), func(r Rule, _ int) string { return r.String() }))
}

var protocolNames = map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}

func toRules(permissions []ec2types.IpPermission) Rules {
	rules := Rules{}
	for _, permission := range permissions {
		r := Rule{Protocol: aws.ToString(permission.IpProtocol)}
		if r.Protocol = cmp.Or(protocolNames[r.Protocol], r.Protocol); r.Protocol != AllProtocols {
			r.From, r.To = aws.ToInt32(permission.FromPort), aws.ToInt32(permission.ToPort)
		}
		add := func(source, description *string) {
			r.Source = aws.ToString(source)
			rules[r] = aws.ToString(description)
		}
		for _, source := range permission.IpRanges {
			add(source.CidrIp, source.Description)
		}
		for _, source := range permission.Ipv6Ranges {
			add(source.CidrIpv6, source.Description)
		}
		for _, source := range permission.UserIdGroupPairs {
			add(source.GroupId, source.Description)
		}
		for _, source := range permission.PrefixListIds {
			add(source.PrefixListId, source.Description)
		}
	}
	return rules
}

// Permission returns the SDK's form.
func (r Rule) Permission(description string) ec2types.IpPermission {
	permission := ec2types.IpPermission{IpProtocol: &r.Protocol}
	if r.Protocol != AllProtocols {
		permission.FromPort, permission.ToPort = &r.From, &r.To
	}
	switch text := lo.EmptyableToPtr(description); {
	case strings.HasPrefix(r.Source, "sg-"):
		permission.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &r.Source, Description: text}}
	case strings.HasPrefix(r.Source, "pl-"):
		permission.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &r.Source, Description: text}}
	case strings.Contains(r.Source, ":"):
		permission.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &r.Source, Description: text}}
	default:
		permission.IpRanges = []ec2types.IpRange{{CidrIp: &r.Source, Description: text}}
	}
	return permission
}
