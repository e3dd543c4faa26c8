package aws

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest/traffic"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const (
	anyIPv4 = "0.0.0.0/0"
	vpcIPv4 = "10.0.0.0/16"
)

func (r *rig) tryInspect(spec cloud.Spec) (cloud.Inspection, error) {
	found, err := r.Find(r.ctx(), spec)
	if err != nil {
		return cloud.Inspection{}, err
	}
	return found.(cloud.Inspector).Inspect(r.ctx(), spec, found.Candidates()[0])
}

// obstacles returns the findings that did not pass, one a line.
func (r *rig) obstacles(spec *cloud.Spec) string {
	var lines []string
	for _, finding := range must(r.tryInspect(*spec)).Findings {
		if finding.Verdict != cloud.Passed {
			lines = append(lines, fmt.Sprintf("%s: %s; %s", finding.Verdict, finding.Detail, finding.Fix))
		}
	}
	return strings.Join(lines, "\n")
}

// carries reports whether the simulator would take a client's connection to every target of the only load balancer.
func (r *rig) carries() bool {
	client := netip.MustParseAddr("203.0.113.10")
	lb := r.sim.Traffic().LoadBalancers()[0]
	listener := lb.Listeners[0]
	for _, zone := range lb.Zones {
		if (traffic.Filter{Allow: listener.CutOff[zone.Name]}).Admits(client) {
			return false
		}
	}
	return !slices.ContainsFunc(lb.Pools[0].Targets, func(target traffic.Target) bool {
		port := max(target.Port, listener.Routes[0].Port)
		return !target.CheckAdmitted || !target.Clients[port].Admits(client)
	})
}

func tcpEntry(number int, egress bool, cidr string, from, to int) awssim.ACLEntry {
	return awssim.ACLEntry{Number: number, Egress: egress, Protocol: "6", CIDR: cidr, FromPort: from, ToPort: to}
}

func openBut(egress bool, from, to int) []awssim.ACLEntry {
	denial := tcpEntry(90, egress, anyIPv4, from, to)
	denial.Deny = true
	return append(awssim.OpenACL(), denial)
}

func vpcOnly() []awssim.ACLEntry {
	return []awssim.ACLEntry{tcpEntry(100, false, vpcIPv4, 0, 65535), tcpEntry(100, true, vpcIPv4, 0, 65535)}
}

func TestInspectionNamesWhatStopsTheTraffic(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		spec.HealthCheckNodePort = 32000
		r.ensure(spec)
		r.Empty(r.obstacles(spec))
		r.True(r.carries())
		nodePort := int(spec.Ports[0].NodePort)

		for _, c := range []struct {
			subnets []awssim.Subnet
			entries []awssim.ACLEntry
			says    string
		}{
			{r.env.Public[:1], openBut(false, 80, 80), `TCP port 80 \(the listener\) from clients \(0.0.0.0/0\), ` +
				`by inbound rule 90; add an inbound rule to acl-\w+ that allows TCP port 80 from 0.0.0.0/0, with a number below 90`},
			{r.env.Public, openBut(true, 32768, 65535), `replies on TCP ports 1024-65535 to clients`},
			{r.env.Public, openBut(true, nodePort, nodePort), `TCP port 30080 \(the target port\) to the targets`},
			{r.env.Public, openBut(false, 1024, 65535), `replies on TCP ports 1024-65535 from the targets`},
			{r.env.Private[:1], openBut(false, nodePort, nodePort), `TCP port 30080 \(the target port\) from`},
			{r.env.Private, openBut(false, 32000, 32000), `TCP port 32000 \(the health check\) from the load balancer`},
			{r.env.Private, openBut(true, 1024, 65535), `replies on TCP ports 1024-65535 to the load balancer`},
		} {
			acl := r.sim.AddNetworkACL(c.subnets, c.entries...)
			r.Regexp(fmt.Sprintf(`fault: %s of %s.* blocks %s`, acl, c.subnets[0].ID, c.says), r.obstacles(spec))
			r.False(r.carries(), c.says)
			r.sim.RemoveNetworkACL(acl)
		}

		// These are the rules that the guides of Elastic Load Balancing recommend.
		r.sim.AddNetworkACL(r.env.Public,
			tcpEntry(100, false, anyIPv4, 80, 80), tcpEntry(110, false, vpcIPv4, 1024, 65535),
			tcpEntry(100, true, anyIPv4, 1024, 65535))
		r.sim.AddNetworkACL(r.env.Private, tcpEntry(100, false, anyIPv4, 30000, 32767), tcpEntry(100, true, anyIPv4, 1024, 65535))
		r.Empty(r.obstacles(spec))
		r.True(r.carries())

		r.sim.RemoveRoute(r.env.PublicRoutes.ID, anyIPv4)
		r.Regexp(`fault: no route leads from `+r.env.Public[0].ID+`.* to an internet gateway`, r.obstacles(spec))
		r.False(r.carries())
	})
}

func TestATargetsACLSeesClientsOnlyIfTheirAddressesArePreserved(t *testing.T) {
	eachKind(t, func(r *rig) {
		spec := r.service("web", nil)
		r.ensure(spec)
		r.sim.AddNetworkACL(r.env.Private, vpcOnly()...)
		if r.driver.DefaultLoadBalancer == model.NLB {
			r.Regexp(`fault: .* from clients, whose addresses the load balancer preserves`, r.obstacles(spec))
			r.False(r.carries())
			annotate(spec, notes{"target-group-attributes": "preserve_client_ip.enabled=false"})
			r.ensure(spec)
		}
		r.Empty(r.obstacles(spec))
		r.True(r.carries())
	})
}

func TestInspectionFollowsPodsAndUDP(t *testing.T) {
	simulate(t, func(r *rig) {
		pods := r.withPods(r.service("pods", nil), 8080)
		r.ensure(pods)
		dns := r.service("dns", nil, 53)
		dns.Ports[0].Protocol = cloud.UDP
		r.ensure(dns)

		r.sim.AddNetworkACL(r.env.Private[2:], openBut(false, 8080, 8080)...)
		r.Empty(r.obstacles(pods), "that subnet has no pod")
		r.sim.AddNetworkACL(r.env.Private, vpcOnly()...)
		r.Empty(r.obstacles(pods))
		r.Regexp(`fault: .* blocks UDP port 30081 \(the target port\)`, r.obstacles(dns))
		r.sim.AddNetworkACL(r.env.Private[:1], openBut(false, 8080, 8080)...)
		r.Regexp(`fault: .* blocks TCP port 8080 \(the target port\)`, r.obstacles(pods))
	})
}

func TestTrafficInsideOneSubnetIsNotFiltered(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.nodes = r.nodes[:1]
		spec := r.service("web", notes{"internal": "true", "subnets": r.env.Private[0].ID})
		r.ensure(spec)
		r.sim.AddNetworkACL(r.env.Private, tcpEntry(100, false, vpcIPv4, 80, 80), tcpEntry(100, true, vpcIPv4, 1024, 65535))
		r.Empty(r.obstacles(spec))
	})
}

func TestInspectionReadsCertificates(t *testing.T) {
	eachKind(t, func(r *rig) {
		end := time.Now().Add(time.Hour).Truncate(time.Second)
		inIAM := "arn:aws:iam::" + awssim.DefaultAccountID + ":server-certificate/shop/web"
		for i, arn := range []string{r.sim.AddCertificate(""), r.sim.AddCertificate(inIAM)} {
			r.setPolicy(awssim.Policy{Allow: readPolicy("iam-policy.json")})
			spec := r.service(fmt.Sprint("web-", i), notes{"ssl-cert": arn}, 443, 8443)
			r.ensure(spec)
			read := func() cloud.Certificate {
				certificates := must(r.tryInspect(*spec)).Certificates
				r.Len(certificates, 1)
				r.Equal(arn, certificates[0].ID)
				return certificates[0]
			}
			r.sim.SetCertificateEnd(arn, end)
			r.NoError(read().Unreadable)
			r.WithinDuration(end, read().NotAfter, 0)
			r.sim.RemoveCertificate(arn)
			r.Equal(cloud.NotFound, cloud.KindOf(read().Unreadable))

			r.setPolicy(cloudProviderAWSPolicy())
			r.Equal(cloud.Denied, cloud.KindOf(read().Unreadable))
			r.Regexp(`does not allow (acm:DescribeCertificate|iam:GetServerCertificate)`, read().Unreadable.Error())
			r.Regexp(string(cloud.Untested)+`: .* does not allow ec2:DescribeNetworkAcls`, r.obstacles(spec))
		}
	})
}

func TestInspectionsShareTheirReads(t *testing.T) {
	simulate(t, func(r *rig) {
		first, second := r.sim.AddCertificate(""), r.sim.AddCertificate("")
		var specs []cloud.Spec
		for i := range 20 {
			spec := r.service(fmt.Sprint("web-", i), nil)
			if i < 3 {
				annotate(spec, notes{"ssl-cert": first + "," + second})
			}
			must(r.sync(spec))
			spec.MaxAge = time.Minute
			specs = append(specs, *spec)
		}
		r.forget()
		before := len(r.sim.Calls())
		certificates := must(api.Each(specs, func(spec cloud.Spec) ([]cloud.Certificate, error) {
			inspection, err := r.tryInspect(spec)
			return inspection.Certificates, err
		}))
		r.Len(certificates, 6)
		calls := lo.CountValuesBy(r.sim.Calls()[before:], func(call awssim.Call) string { return call.Action })
		r.t.Log(calls)
		for action, want := range map[string]int{
			"DescribeNetworkAcls": 1, "DescribeRouteTables": 1, "DescribeSubnets": 1, "DescribeCertificate": 2,
			"DescribeListeners": 3, "DescribeListenerCertificates": 3, "DescribeTargetGroupAttributes": 0,
		} {
			r.Equal(want, calls[action], action)
		}
	})
}

func TestDescribeSaysWhetherProxyProtocolIsOn(t *testing.T) {
	eachKind(t, func(r *rig) {
		on := map[model.Kind]cloud.ProxyProtocol{model.NLB: cloud.ProxyV2, model.Classic: cloud.ProxyV1}
		for value, want := range map[string]cloud.ProxyProtocol{"": cloud.ProxyOff, "*": on[r.driver.DefaultLoadBalancer]} {
			spec := r.service("web-"+string(want), notes{"type": string(r.driver.DefaultLoadBalancer), "proxy-protocol": value})
			r.ensure(spec)
			found := must(r.Find(r.ctx(), *spec))
			r.Equal(want, must(found.Describe(r.ctx(), found.Candidates()[0])).Listeners[0].Proxy)
		}
	})
}
