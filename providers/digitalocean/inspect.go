package digitalocean

import (
	"context"
	"fmt"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

var _ cloud.Inspector = (*found)(nil)

// Inspect implements cloud.Inspector. DigitalOcean has no routes or network ACLs that a user could break.
func (f *found) Inspect(ctx context.Context, spec cloud.Spec, existing cloud.Candidate) (cloud.Inspection, error) {
	var ids []string
	for _, rule := range f.live[existing.ID].lb.ForwardingRules {
		ids = append(ids, rule.CertificateID)
	}
	var inspection cloud.Inspection
	for _, id := range lo.Uniq(lo.Compact(ids)) {
		inspection.Certificates = append(inspection.Certificates, f.inspectCertificate(ctx, id, spec.MaxAge))
	}
	return inspection, nil
}

func (b *backend) inspectCertificate(ctx context.Context, id string, maxAge time.Duration) cloud.Certificate {
	certificate := cloud.Certificate{
		ID:      id,
		Renewal: fmt.Sprintf("upload a new certificate, and name it in annotation %s", keyCertName),
	}
	listed, err := b.readCertificate(ctx, id, maxAge)
	if err != nil {
		certificate.Unreadable = err
		return certificate
	}
	certificate.ID = fmt.Sprintf("%s (%s)", id, listed.Name)
	if listed.Type == letsEncrypt {
		certificate.Renewal = "DigitalOcean renews it only while it hosts the domain's DNS; see to that, or " +
			certificate.Renewal
	}
	certificate.NotAfter, err = time.Parse(time.RFC3339, listed.NotAfter)
	if err != nil {
		certificate.Unreadable = fmt.Errorf("DigitalOcean gives no end date, and the state %q", listed.State)
	}
	return certificate
}

// readCertificate lists again before it calls a certificate gone: a renewal gives it a new ID.
func (b *backend) readCertificate(ctx context.Context, id string, maxAge time.Duration) (godo.Certificate, error) {
	for _, age := range []time.Duration{maxAge, 0} {
		all, err := b.certificates.Get(ctx, age)
		if err != nil {
			return godo.Certificate{}, err
		}
		if certificate, exists := findCertificate(all, id); exists {
			return certificate, nil
		}
	}
	return godo.Certificate{}, cloud.Errorf(cloud.NotFound, "the account has no certificate %s", id)
}
