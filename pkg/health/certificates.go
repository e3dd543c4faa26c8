package health

import (
	"fmt"
	"time"

	"mooring.dev/mooring/cloud"
)

// renewalTime is how long before its end a certificate is worth a warning.
const renewalTime = 14 * 24 * time.Hour

// FromInspection returns the Inspection's findings, and one for each certificate.
func FromInspection(inspection cloud.Inspection, now time.Time) []cloud.PathFinding {
	findings := inspection.Findings
	for _, certificate := range inspection.Certificates {
		findings = append(findings, fromCertificate(certificate, now))
	}
	return findings
}

func fromCertificate(certificate cloud.Certificate, now time.Time) cloud.PathFinding {
	finding := cloud.PathFinding{Step: cloud.StepCertificate, Fix: certificate.Renewal}
	end := certificate.NotAfter.UTC().Format("2006-01-02 15:04 MST")
	switch {
	case cloud.KindOf(certificate.Unreadable) == cloud.NotFound:
		finding.Verdict = cloud.Failed
		finding.Detail = certificate.ID + " no longer exists"
	case certificate.Unreadable != nil:
		finding.Verdict = cloud.Untested
		finding.Detail = fmt.Sprintf("%s could not be read: %v", certificate.ID, certificate.Unreadable)
		finding.Fix = "use credentials that may read it"
	case !now.Before(certificate.NotAfter):
		finding.Verdict = cloud.Failed
		finding.Detail = fmt.Sprintf("%s expired on %s", certificate.ID, end)
	case certificate.NotAfter.Sub(now) <= renewalTime:
		finding.Verdict = cloud.Doubted
		finding.Detail = fmt.Sprintf("%s expires within 14 days, on %s", certificate.ID, end)
	default:
		finding.Verdict = cloud.Passed
		finding.Detail = fmt.Sprintf("%s is valid until %s", certificate.ID, end)
		finding.Fix = ""
	}
	return finding
}
