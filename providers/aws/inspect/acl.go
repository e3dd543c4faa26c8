package inspect

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
)

// acl is a network ACL. Its rules are sorted by number.
type acl struct {
	id    string
	rules []rule
}

type direction string

const (
	inbound  direction = "inbound"
	outbound direction = "outbound"
)

func (d direction) opposite() direction {
	if d == inbound {
		return outbound
	}
	return inbound
}

// rule is an entry of a network ACL that can match TCP or UDP.
type rule struct {
	number    int32
	direction direction
	allows    bool
	// protocol is empty for all protocols.
	protocol cloud.Protocol
	peers    netip.Prefix
	ports    portRange
}

// lastNumber is the highest that a user's rule can have. The API gives the final rule, "*", a higher one.
const lastNumber = 32766

var finalRule = rule{number: lastNumber + 1}

func (r rule) String() string {
	if r.number > lastNumber {
		return "rule *"
	}
	return fmt.Sprintf("rule %d", r.number)
}

// portRange holds destination ports, with both ends.
type portRange struct{ from, to int32 }

var allPorts = portRange{0, 65535}

func (p portRange) size() int32 { return p.to - p.from + 1 }

func (p portRange) has(port int32) bool { return p.from <= port && port <= p.to }

// aclListing has the VPC's network ACLs by subnet. It keeps a denial, so that Services do not each ask again.
type aclListing struct {
	bySubnet map[cloud.SubnetID]acl
	denied   error
}

func (r *Reader) listACLs(ctx context.Context) (aclListing, error) {
	vpc, err := r.vpc(ctx)
	if err != nil {
		return aclListing{}, err
	}
	read := func(token *string) (*ec2.DescribeNetworkAclsOutput, error) {
		return r.clients.EC2.DescribeNetworkAcls(ctx, &ec2.DescribeNetworkAclsInput{
			Filters:    []ec2types.Filter{api.Filter("vpc-id", vpc)},
			MaxResults: aws.Int32(api.SmallPageSize),
			NextToken:  token,
		})
	}
	found, err := api.PagesTwice(read, func(page *ec2.DescribeNetworkAclsOutput) ([]ec2types.NetworkAcl, *string) {
		return page.NetworkAcls, page.NextToken
	})
	if api.Forbidden(err) {
		return aclListing{denied: err}, nil
	}
	listing := aclListing{bySubnet: map[cloud.SubnetID]acl{}}
	for _, from := range found {
		converted := toACL(from)
		for _, association := range from.Associations {
			listing.bySubnet[cloud.SubnetID(aws.ToString(association.SubnetId))] = converted
		}
	}
	return listing, err
}

// protocols are by IANA's number.
var protocols = map[string]cloud.Protocol{"-1": "", "6": cloud.TCP, "17": cloud.UDP}

func toACL(from ec2types.NetworkAcl) acl {
	converted := acl{id: aws.ToString(from.NetworkAclId)}
	for _, entry := range from.Entries {
		protocol, relevant := protocols[aws.ToString(entry.Protocol)]
		peers, err := netip.ParsePrefix(cmp.Or(aws.ToString(entry.CidrBlock), aws.ToString(entry.Ipv6CidrBlock)))
		if !relevant || err != nil {
			continue
		}
		r := rule{
			number: aws.ToInt32(entry.RuleNumber), direction: inbound,
			allows:   entry.RuleAction == ec2types.RuleActionAllow,
			protocol: protocol, peers: peers.Masked(), ports: allPorts,
		}
		if aws.ToBool(entry.Egress) {
			r.direction = outbound
		}
		// A rule for all protocols covers all ports, whatever it says.
		if protocol != "" && entry.PortRange != nil {
			r.ports = portRange{aws.ToInt32(entry.PortRange.From), aws.ToInt32(entry.PortRange.To)}
		}
		converted.rules = append(converted.rules, r)
	}
	slices.SortFunc(converted.rules, func(a, b rule) int { return cmp.Compare(a.number, b.number) })
	return converted
}
