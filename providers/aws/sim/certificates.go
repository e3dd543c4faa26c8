package sim

import (
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

// Certificate Manager speaks JSON, and names the action in a header.

const (
	acmVersion = "2015-12-08"
	acmTarget  = "CertificateManager."

	certificateLifetime = 198 * 24 * time.Hour
)

var acmActions = map[string]func(*request){"DescribeCertificate": (*request).describeCertificate}

// SetCertificateEnd sets when a certificate expires. Listeners keep one that has.
func (a *Account) SetCertificateEnd(arn string, notAfter time.Time) {
	defer a.sim.lock()()
	(&request{Account: a}).certificate(arn)
	a.certificates[arn] = notAfter
}

// RemoveCertificate deletes a certificate, even one in use. IAM allows that, and ACM does not.
func (a *Account) RemoveCertificate(arn string) {
	defer a.sim.lock()()
	delete(a.certificates, arn)
}

func isACMRequest(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("X-Amz-Target"), acmTarget)
}

// acmForm spells a request as the query APIs do. A body that is not JSON gives no parameters.
func acmForm(r *http.Request) url.Values {
	form := url.Values{"Action": {strings.TrimPrefix(r.Header.Get("X-Amz-Target"), acmTarget)}, "Version": {acmVersion}}
	var body struct{ CertificateArn string }
	if err := json.NewDecoder(r.Body).Decode(&body); err == nil {
		form.Set("CertificateArn", body.CertificateArn)
	}
	return form
}

func acmDocument(members map[string]any) []byte {
	body, _ := json.Marshal(members) // strings and numbers do not fail
	return body
}

func (e *apiError) acmDocument() []byte {
	return acmDocument(map[string]any{"__type": e.code, "message": e.message})
}

func (q *request) describeCertificate() {
	arn := q.required("CertificateArn")
	notAfter, found := q.certificates[arn]
	require(found && strings.Contains(arn, ":acm:"), "ResourceNotFoundException", "Could not find certificate %s.", arn)
	q.out.buffer.Write(acmDocument(map[string]any{"Certificate": map[string]any{
		"CertificateArn": arn,
		"Type":           "IMPORTED",
		"Status":         choose(q.sim.now().Before(notAfter), "ISSUED", "EXPIRED"),
		"NotAfter":       notAfter.Unix(),
	}}))
}

func (q *request) getServerCertificate() {
	name := q.required("ServerCertificateName")
	// IAM is global, and the request is signed for a region of its own.
	for _, account := range q.sim.accounts {
		for arn, notAfter := range account.certificates {
			isNamed := strings.Contains(arn, ":server-certificate/") && strings.EqualFold(path.Base(arn), name)
			if account.id != q.id || !isNamed {
				continue
			}
			q.out.element("ServerCertificate", func() {
				q.out.element("ServerCertificateMetadata", func() {
					q.out.text("Arn", arn)
					q.out.text("ServerCertificateName", path.Base(arn))
					q.out.time("Expiration", notAfter)
				})
			})
			return
		}
	}
	panic(refusal("NoSuchEntity", "The Server Certificate with name %s cannot be found.", name))
}
