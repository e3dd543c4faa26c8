package inspect

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/acm"
	acmtypes "github.com/aws/aws-sdk-go-v2/service/acm/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
)

// storeTimeout is short, because a private subnet often has no route to ACM or IAM.
const storeTimeout = 10 * time.Second

const nameAnother = "name another certificate in the annotation service.beta.kubernetes.io/aws-load-balancer-ssl-cert"

// certificatesOf returns the ARNs that the listeners serve. After an error it returns those that it has found.
func (r *Reader) certificatesOf(ctx context.Context, subject Subject) ([]string, error) {
	var arns []string
	for _, described := range subject.Live.Classic.ListenerDescriptions {
		listener := lo.FromPtr(described.Listener)
		if protocol := strings.ToUpper(aws.ToString(listener.Protocol)); protocol == "SSL" || protocol == "HTTPS" {
			arns = append(arns, aws.ToString(listener.SSLCertificateId))
		}
	}
	if subject.Live.Kind == model.Classic || !subject.MayEndTLS {
		return lo.Uniq(arns), nil
	}

	listeners, err := subject.Snapshot.Listeners(ctx, subject.Live)
	for _, listener := range listeners {
		if listener.Protocol != model.TLS {
			continue
		}
		for _, certificate := range listener.Certificates {
			arns = append(arns, aws.ToString(certificate.CertificateArn))
		}
		further, furtherErr := r.listenerCertificates(ctx, listener.ListenerArn)
		if furtherErr != nil {
			err = furtherErr
		}
		arns = append(arns, further...)
	}
	return lo.Uniq(arns), err
}

// listenerCertificates includes those that a client chooses by name.
func (r *Reader) listenerCertificates(ctx context.Context, listener *string) ([]string, error) {
	read := func(token *string) (*elbv2.DescribeListenerCertificatesOutput, error) {
		input := &elbv2.DescribeListenerCertificatesInput{ListenerArn: listener, Marker: token}
		return r.clients.ELBv2.DescribeListenerCertificates(ctx, input)
	}
	return api.Pages(read, func(page *elbv2.DescribeListenerCertificatesOutput) ([]string, *string) {
		var arns []string
		for _, certificate := range page.Certificates {
			arns = append(arns, aws.ToString(certificate.CertificateArn))
		}
		return arns, page.NextMarker
	})
}

// certificate returns the read that all users of a certificate share. A failure is shared too.
func (r *Reader) certificate(arn string) *batch.Shared[cloud.Certificate] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.certificates[arn] == nil {
		r.certificates[arn] = batch.NewShared(func(ctx context.Context) (cloud.Certificate, error) {
			ctx, cancel := context.WithTimeout(ctx, storeTimeout)
			defer cancel()
			if strings.Contains(arn, ":server-certificate/") {
				return r.readFromIAM(ctx, arn), nil
			}
			return r.readFromACM(ctx, arn), nil
		})
	}
	return r.certificates[arn]
}

func (r *Reader) readFromACM(ctx context.Context, arn string) cloud.Certificate {
	certificate := cloud.Certificate{ID: arn, Renewal: nameAnother}
	out, err := r.stores.DescribeCertificate(ctx, &acm.DescribeCertificateInput{CertificateArn: &arn})
	if err != nil {
		certificate.Unreadable = err
		return certificate
	}
	detail := lo.FromPtr(out.Certificate)
	certificate.NotAfter = aws.ToTime(detail.NotAfter)
	if certificate.NotAfter.IsZero() {
		certificate.Unreadable = fmt.Errorf("ACM gives no end date, and the status %s", detail.Status)
	}
	switch detail.Type {
	case acmtypes.CertificateTypeImported:
		certificate.Renewal = "ACM does not renew an imported certificate: import a new one under the same ARN, or " +
			nameAnother
	case acmtypes.CertificateTypeAmazonIssued:
		certificate.Renewal = "see in ACM why it was not renewed (often its DNS validation record is gone), or " +
			"request a new one and " + nameAnother
	default:
		certificate.Renewal = "renew it in ACM, or " + nameAnother
	}
	return certificate
}

func (r *Reader) readFromIAM(ctx context.Context, arn string) cloud.Certificate {
	certificate := cloud.Certificate{ID: arn, Renewal: "upload a new one to IAM or ACM, and " + nameAnother}
	input := &iam.GetServerCertificateInput{ServerCertificateName: aws.String(path.Base(arn))}
	out, err := r.stores.GetServerCertificate(ctx, input)
	if err != nil {
		certificate.Unreadable = err
		return certificate
	}
	metadata := lo.FromPtr(lo.FromPtr(out.ServerCertificate).ServerCertificateMetadata)
	certificate.NotAfter = aws.ToTime(metadata.Expiration)
	if certificate.NotAfter.IsZero() {
		certificate.Unreadable = errors.New("IAM gives no end date")
	}
	return certificate
}
