package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/e2e/harness"
	awssim "mooring.dev/mooring/providers/aws/sim"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

// diagnoses requires that both commands name a cause for the Service web, and that check then exits with the code.
func diagnoses(t *testing.T, test *harness.Test, setup harness.Setup, code int, inDescribe, inCheck string) {
	t.Helper()
	described := exits(t, test.Run(setup, "describe", "service", "default/web"), 0).Stdout
	checked := exits(t, test.Run(setup, "check"), code).Stdout
	assert.Regexp(t, inDescribe, described)
	assert.Regexp(t, inCheck+`.*\(for default/web\)`, checked)
}

func TestDescribeAndCheckNameRoutesACLsAndCertificatesOnAWS(t *testing.T) {
	t.Parallel()
	a := newAmazon(t)
	setup := a.yaml()
	certificate := a.sim.AddCertificate("")
	controller := a.Start(setup)
	a.join(harness.Node{Name: "node"})
	a.Expose(harness.LoadBalancer("web", map[string]string{awsPrefix + "ssl-cert": certificate}, 443))
	a.Stop(controller)
	exits(t, a.Run(setup, "check"), 0, "no route, network ACL or certificate is in the way of 1 Service")

	a.sim.SetCertificateEnd(certificate, time.Now().Add(13*24*time.Hour))
	soon := certificate + " expires within 14 days"
	diagnoses(t, a.Test, setup, 0, `warning.*`+soon, `warning +certificate +`+soon)

	// Each further fault lies before the last one on the path.
	a.sim.SetCertificateEnd(certificate, time.Now().Add(-time.Hour))
	expired := certificate + " expired on"
	diagnoses(t, a.Test, setup, 1, `\ABroken: +certificate: `+expired+`.*\nFix: .*import a new one`, `fault +certificate +`+expired)

	denial := awssim.ACLEntry{Number: 90, Deny: true, Protocol: "6", CIDR: "0.0.0.0/0", FromPort: 443, ToPort: 443}
	acl := a.sim.AddNetworkACL(a.env.Public, append(awssim.OpenACL(), denial)...)
	blocked := acl + ` of ` + a.env.Public[0].ID + `.* blocks TCP port 443 .* by inbound rule 90`
	diagnoses(t, a.Test, setup, 1, `\ABroken: +network ACL: `+blocked+`\nFix: +add an inbound rule`, `fault +network ACL +`+blocked)

	a.sim.RemoveRoute(a.env.PublicRoutes.ID, "0.0.0.0/0")
	noRoute := `no route leads from ` + a.env.Public[0].ID + `.* to an internet gateway`
	diagnoses(t, a.Test, setup, 1, `\ABroken: +route: `+noRoute+`.*\nFix: +route 0.0.0.0/0`, `fault +route +`+noRoute)

	// What may not be read is no fault.
	a.sim.AddRoute(a.env.PublicRoutes.ID, awssim.Route{Destination: "0.0.0.0/0", GatewayID: "igw-1"})
	a.sim.SetKey(awssim.Key{
		ID: awssim.DefaultAccessKey, Policy: awssim.Policy{Deny: []string{"acm:*", "ec2:DescribeNetworkAcls"}},
	})
	unread := certificate + " could not be read: .*acm:DescribeCertificate"
	diagnoses(t, a.Test, setup, 0, unread, unread)
}

func TestDescribeAndCheckNameAnExpiredCertificateOnDigitalOcean(t *testing.T) {
	t.Parallel()
	o := newOcean(t)
	o.setup.Config = "provider: digitalocean\nclusterID: blue\n"
	o.Certificates.Add(dosim.Certificate{Name: "shop", NotAfter: time.Now().Add(-time.Hour)})
	controller := o.Start(o.setup)
	o.join()
	o.Expose(harness.LoadBalancer("web", map[string]string{doPrefix + "certificate-name": "shop"}, 443))
	o.Stop(controller)
	expired := `\S+ \(shop\) expired on`
	diagnoses(t, o.Test, o.setup, 1, `\ABroken: +certificate: `+expired, `fault +certificate +`+expired)
}
