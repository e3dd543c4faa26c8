package api

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/acm"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

// CertificateStores read the two places where a listener's certificate can be. Like EC2, it holds methods and not
// clients.
type CertificateStores struct {
	DescribeCertificate func(
		context.Context, *acm.DescribeCertificateInput, ...func(*acm.Options),
	) (*acm.DescribeCertificateOutput, error)
	GetServerCertificate func(
		context.Context, *iam.GetServerCertificateInput, ...func(*iam.Options),
	) (*iam.GetServerCertificateOutput, error)
}

// AvoidsPublicEndpoints reports whether the config sets endpoints of its own, so that a service without one is not to
// be called.
func (s *Session) AvoidsPublicEndpoints(cfg aws.Config) bool {
	isSet := func(service string) bool { return s.Settings.EndpointFor(service, cfg.Region).URL != "" }
	return cfg.BaseEndpoint == nil && (isSet(ServiceEC2) || isSet(ServiceSTS))
}

// CertificateStores makes the clients from a Config.
func (s *Session) CertificateStores(cfg aws.Config) CertificateStores {
	at := s.Settings.EndpointFor(ServiceACM, cfg.Region)
	stores := CertificateStores{
		DescribeCertificate: acm.NewFromConfig(cfg, func(o *acm.Options) {
			PointAt(at, o, &o.BaseEndpoint, acm.WithSigV4SigningRegion, acm.WithSigV4SigningName)
		}).DescribeCertificate,
		GetServerCertificate: iam.NewFromConfig(cfg).GetServerCertificate,
	}
	if !s.AvoidsPublicEndpoints(cfg) {
		return stores
	}
	stores.GetServerCertificate = func(
		context.Context, *iam.GetServerCertificateInput, ...func(*iam.Options),
	) (*iam.GetServerCertificateOutput, error) {
		return nil, errors.New("the config sets its own endpoints, so the public one of IAM was left alone")
	}
	if at.URL == "" {
		stores.DescribeCertificate = func(
			context.Context, *acm.DescribeCertificateInput, ...func(*acm.Options),
		) (*acm.DescribeCertificateOutput, error) {
			return nil, errors.New("the config sets its own endpoints, but not aws.endpoints.acm")
		}
	}
	return stores
}
