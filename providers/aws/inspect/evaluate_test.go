package inspect

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

// inboundACL reads entries such as "100 allow 6 0.0.0.0/0 80-80", as EC2 would give them.
func inboundACL(t *testing.T, entries string) acl {
	var from ec2types.NetworkAcl
	for text := range strings.SplitSeq(entries+", 32767 deny -1 0.0.0.0/0 0-0", ",") {
		var number, first, last int32
		var action, protocol, cidr string
		_, err := fmt.Sscanf(strings.TrimSpace(text), "%d %s %s %s %d-%d", &number, &action, &protocol, &cidr, &first, &last)
		require.NoError(t, err)
		from.Entries = append(from.Entries, ec2types.NetworkAclEntry{
			RuleNumber: &number, RuleAction: ec2types.RuleAction(action), Protocol: &protocol, CidrBlock: &cidr,
			PortRange: &ec2types.PortRange{From: &first, To: &last}, Egress: aws.Bool(false),
		})
	}
	return toACL(from)
}

func rangesOf(need need, cidrs ...string) peers {
	p := peers{need: need}
	for _, cidr := range cidrs {
		p.ranges = append(p.ranges, netip.MustParsePrefix(cidr))
	}
	return p
}

func TestEvaluate(t *testing.T) {
	const all = "100 allow -1 0.0.0.0/0 0-0"
	web := portRange{80, 80}
	internet := rangesOf(theInternet, "0.0.0.0/0")
	internet6 := rangesOf(theInternet, "::/0")
	office := rangesOf(everyAddress, "192.0.2.0/24")
	offices := rangesOf(everyAddress, "192.0.2.0/24", "198.51.100.0/24")
	balancer := rangesOf(someAddress, "10.0.4.0/22", "10.0.8.0/22")
	alsoAtHome := balancer
	alsoAtHome.partial = true

	for name, c := range map[string]struct {
		entries string
		ports   portRange
		peers   peers
		want    string
	}{
		"the default":               {all, web, internet, "ok"},
		"a lower number denies":     {all + ", 90 deny 6 0.0.0.0/0 80-80", web, internet, "fault rule 90"},
		"a higher number is late":   {"110 deny 6 0.0.0.0/0 80-80, " + all, web, internet, "ok"},
		"another port":              {"100 allow 6 0.0.0.0/0 443-443", web, internet, "fault rule *"},
		"only UDP is allowed":       {"100 allow 17 0.0.0.0/0 80-80", web, internet, "fault rule *"},
		"UDP and ICMP are denied":   {all + ", 1 deny 17 0.0.0.0/0 80-80, 2 deny 1 0.0.0.0/0 0-99", web, internet, "ok"},
		"a list of blocked clients": {all + ", 10 deny -1 203.0.113.0/24 0-0", web, internet, "ok"},
		"a list of allowed clients": {"100 allow 6 192.0.2.0/24 80-80", web, internet, "warning rule *"},
		"only private addresses":    {"100 allow -1 10.0.0.0/8 0-0, 101 allow -1 172.16.0.0/12 0-0", web, internet, "fault rule *"},
		"both halves are denied":    {all + ", 1 deny -1 0.0.0.0/1 0-0, 2 deny -1 128.0.0.0/1 0-0", web, internet, "fault rule 2"},
		"IPv6 was forgotten":        {all, web, internet6, "fault rule *"},
		"IPv6 of the VPC alone":     {"101 allow -1 2001:db8::/56 0-0", web, internet6, "fault rule *"},
		"IPv6":                      {"101 allow 6 ::/0 80-80", web, internet6, "ok"},

		"the source range":          {"100 allow 6 192.0.2.0/24 80-80", web, office, "ok"},
		"the source range in parts": {"1 allow 6 192.0.2.0/25 80-80, 2 allow 6 192.0.2.128/25 80-80", web, office, "ok"},
		"part of a source range":    {all + ", 10 deny -1 192.0.2.255/32 0-0", web, office, "warning rule 10"},
		"one of two source ranges":  {"100 allow 6 192.0.2.0/24 80-80", web, offices, "warning rule *"},
		"all source ranges":         {all + ", 10 deny -1 192.0.0.0/4 0-0", web, offices, "fault rule 10"},

		"the load balancer's addresses": {"1 allow 6 10.0.4.9/32 80-80, 2 allow 6 10.0.8.9/32 80-80", web, balancer, "ok"},
		"one of its subnets":            {"1 allow 6 10.0.4.0/22 80-80", web, balancer, "warning rule *"},
		"none of its subnets":           {"1 allow 6 10.1.0.0/16 80-80", web, balancer, "fault rule *"},
		"only its part in this subnet":  {"1 allow 6 10.1.0.0/16 80-80", web, alsoAtHome, "warning rule *"},

		"replies, but for remote desktop": {all + ", 10 deny 6 0.0.0.0/0 3389-3389", balancerPorts, balancer, "ok"},
		"replies as in AWS's example":     {"100 allow 6 0.0.0.0/0 32768-65535", clientPorts, internet, "ok"},
		"half of the replies":             {"100 allow 6 0.0.0.0/0 32768-65535", balancerPorts, balancer, "warning rule *"},
		"node ports are not replies":      {"100 allow 6 0.0.0.0/0 30000-32767", balancerPorts, balancer, "fault rule *"},
		"the widest denial is named":      {all + ", 1 deny 6 0.0.0.0/0 1433-1433, 2 deny 6 0.0.0.0/0 1024-65535", balancerPorts, balancer, "fault rule 2"},
	} {
		t.Run(name, func(t *testing.T) {
			home := netip.MustParsePrefix("10.0.0.0/22")
			if c.peers.ranges[0].Addr().Is6() {
				home = netip.MustParsePrefix("2001:db8:0:1::/64")
			}
			f := flow{direction: inbound, protocol: cloud.TCP, ports: c.ports, peers: c.peers, home: home}
			result := inboundACL(t, c.entries).evaluate(f)
			got := string(result.verdict)
			if result.verdict != cloud.Passed {
				got += " " + result.rule.String()
			}
			require.Equal(t, c.want, got)

			f.direction = outbound
			require.NotEqual(t, cloud.Passed, inboundACL(t, c.entries).evaluate(f).verdict, "an ACL is stateless")
		})
	}
}
