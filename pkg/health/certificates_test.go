package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestACertificateIsJudgedByItsEnd(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for says, test := range map[string]struct {
		certificate cloud.Certificate
		verdict     cloud.Verdict
	}{
		"expired on 2026-12-31":         {cloud.Certificate{NotAfter: now.Add(-day)}, cloud.Failed},
		"within 14 days, on 2027-01-15": {cloud.Certificate{NotAfter: now.Add(14 * day)}, cloud.Doubted},
		"valid until 2027-01-16":        {cloud.Certificate{NotAfter: now.Add(15 * day)}, cloud.Passed},
		"could not be read: no":         {cloud.Certificate{Unreadable: cloud.Errorf(cloud.Denied, "no")}, cloud.Untested},
		"no longer exists":              {cloud.Certificate{Unreadable: cloud.Errorf(cloud.NotFound, "no")}, cloud.Failed},
	} {
		finding := fromCertificate(test.certificate, now)
		assert.Equal(t, test.verdict, finding.Verdict, says)
		assert.Contains(t, finding.Detail, says)
	}
}
