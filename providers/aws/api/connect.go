package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"mooring.dev/mooring/cloud"
)

const (
	maxBackoff = 2 * time.Second
	// idleConnections lets a burst of Services reuse its connections.
	idleConnections = 64
)

// Endpoint is where a service's requests go. The zero value leaves that to the SDK.
type Endpoint struct {
	URL           string `json:"url" doc:"Where to send the service's requests."`
	SigningRegion string `json:"signingRegion,omitempty" doc:"Default: the region."`
	SigningName   string `json:"signingName,omitempty" doc:"Default: the service's own."`
}

// The services whose Endpoint can be set.
const (
	ServiceEC2         = "ec2"
	ServiceClassic     = "elb"
	ServiceELBv2       = "elbv2"
	ServiceSTS         = "sts"
	ServiceACM         = "acm"
	ServiceAutoScaling = "autoscaling"
	ServiceTagging     = "tagging"
	ServiceMetadata    = "metadata"
)

// Settings say how to reach AWS.
type Settings struct {
	// Region may be empty: it then comes from the environment, or from the metadata service.
	Region             string
	RoleARN, SourceARN string
	RateMultiplier     float64
	Getenv             func(name string) string
	EndpointFor        func(service, region string) Endpoint
	// Transport, if set, carries every request.
	Transport http.RoundTripper
	Observer  cloud.Observer
}

// Session is a set of credentials. It makes clients for any region.
type Session struct {
	// Region is the configured one.
	Region   string
	Metadata Metadata
	Settings Settings
	config   aws.Config
}

// Connect makes a Session. It asks the metadata service only if no region is known.
func Connect(ctx context.Context, s Settings) (*Session, error) {
	webIdentity := new(webIdentityClient)
	cfg, err := s.loadSDKConfig(ctx, cmp.Or(s.Region, s.Getenv("AWS_REGION")), webIdentity)
	if err != nil {
		return nil, err
	}
	metadata := s.newMetadata(cfg)
	if cfg.Region == "" {
		region, err := metadata.region(ctx)
		if err != nil {
			return nil, err
		}
		// The SDK builds its credential chain for the region it is given.
		cfg, err = s.loadSDKConfig(ctx, region, webIdentity)
		if err != nil {
			return nil, err
		}
	}
	session := &Session{Region: cfg.Region, Metadata: metadata, Settings: s, config: cfg}
	cfg = session.Config(cfg.Region)
	webIdentity.AssumeRoleWithWebIdentityAPIClient = s.newSTS(cfg)
	if s.RoleARN != "" {
		cfg.Credentials = s.assumeRole(cfg)
	}
	session.config.Credentials = deniedOnFailure{cfg.Credentials}
	return session, nil
}

// Config returns the SDK's settings for a region, with Mooring's middleware. The clients that are made from one
// Config share its rate limits.
func (s *Session) Config(region string) aws.Config {
	cfg := s.config.Copy()
	cfg.Region = region
	calls := newCalls(s.Settings.Observer, s.Settings.RateMultiplier)
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), calls.install)
	return cfg
}

// Clients makes the controller's clients from a Config.
func (s *Session) Clients(cfg aws.Config) Clients {
	at := func(service string) Endpoint { return s.Settings.EndpointFor(service, cfg.Region) }
	var clients Clients
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), clients.reportGone)
	clients = Clients{
		EC2: newEC2(ec2.NewFromConfig(cfg, func(o *ec2.Options) {
			PointAt(at(ServiceEC2), o, &o.BaseEndpoint, ec2.WithSigV4SigningRegion, ec2.WithSigV4SigningName)
		})),
		Classic: elb.NewFromConfig(cfg, func(o *elb.Options) {
			PointAt(at(ServiceClassic), o, &o.BaseEndpoint, elb.WithSigV4SigningRegion, elb.WithSigV4SigningName)
		}),
		ELBv2: elbv2.NewFromConfig(cfg, func(o *elbv2.Options) {
			PointAt(at(ServiceELBv2), o, &o.BaseEndpoint, elbv2.WithSigV4SigningRegion, elbv2.WithSigV4SigningName)
		}),
		STS: s.Settings.newSTS(cfg),
	}
	return clients
}

// webIdentityClient stands in for the SDK's own, which is made before the endpoints
// are known and so would send the token past them.
type webIdentityClient struct {
	stscreds.AssumeRoleWithWebIdentityAPIClient
}

// loadSDKConfig is the SDK's default chain, with the environment of the Settings
// in front of the process's own.
func (s Settings) loadSDKConfig(
	ctx context.Context, region string, webIdentity *webIdentityClient,
) (aws.Config, error) {
	httpClient := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = idleConnections
	})
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(region),
		awsconfig.WithLogger(Logger{}),
		awsconfig.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.Client = webIdentity
		}),
		awsconfig.WithEC2IMDSEndpoint(s.metadataURL()),
		awsconfig.WithEC2IMDSClientEnableState(s.metadataState()),
		awsconfig.WithAppID("mooring"),
		awsconfig.WithHTTPClient(httpClient),
		awsconfig.WithRetryer(s.newRetryer),
	}
	id := s.Getenv("AWS_ACCESS_KEY_ID")
	secret := s.Getenv("AWS_SECRET_ACCESS_KEY")
	if id != "" && secret != "" {
		static := credentials.NewStaticCredentialsProvider(id, secret, s.Getenv("AWS_SESSION_TOKEN"))
		options = append(options, awsconfig.WithCredentialsProvider(static))
	}

	cfg, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return cfg, cloud.Errorf(cloud.Invalid, "load the AWS SDK's settings: %w", err)
	}
	if url := s.Getenv("AWS_ENDPOINT_URL"); url != "" {
		cfg.BaseEndpoint = &url
	}
	if s.Transport != nil {
		cfg.HTTPClient = &http.Client{Transport: s.Transport}
	}
	return cfg, nil
}

func (s Settings) newRetryer() aws.Retryer {
	attempts, _ := strconv.Atoi(s.Getenv("AWS_MAX_ATTEMPTS")) // the SDK reports a bad value
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = cmp.Or(attempts, o.MaxAttempts)
		o.MaxBackoff = maxBackoff
		o.Backoff = retry.NewExponentialJitterBackoff(maxBackoff)
		// A shared retry budget would let one failing Service starve the rest.
		o.RateLimiter = ratelimit.None
	})
}

// PointAt applies an Endpoint to a client's options.
func PointAt[O any](at Endpoint, options *O, base **string, signingRegion, signingName func(string) func(*O)) {
	if at.URL != "" {
		*base = &at.URL
	}
	if at.SigningRegion != "" {
		signingRegion(at.SigningRegion)(options)
	}
	if at.SigningName != "" {
		signingName(at.SigningName)(options)
	}
}

func (s Settings) newSTS(cfg aws.Config, more ...func(*sts.Options)) *sts.Client {
	endpoint := s.EndpointFor(ServiceSTS, cfg.Region)
	options := append(slices.Clone(more), func(o *sts.Options) {
		PointAt(endpoint, o, &o.BaseEndpoint, sts.WithSigV4SigningRegion, sts.WithSigV4SigningName)
	})
	return sts.NewFromConfig(cfg, options...)
}

// assumeRole sends the headers by which a role's trust policy can tell on whose
// behalf it is assumed.
func (s Settings) assumeRole(cfg aws.Config) aws.CredentialsProvider {
	client := s.newSTS(cfg, func(o *sts.Options) {
		if s.SourceARN != "" {
			account := rolePattern.FindStringSubmatch(s.RoleARN)[1]
			o.APIOptions = append(o.APIOptions,
				smithyhttp.AddHeaderValue("x-amz-source-account", account),
				smithyhttp.AddHeaderValue("x-amz-source-arn", s.SourceARN))
		}
	})
	return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, s.RoleARN))
}

// deniedOnFailure classifies the failure to get any credentials at all.
type deniedOnFailure struct{ aws.CredentialsProvider }

func (p deniedOnFailure) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := p.CredentialsProvider.Retrieve(ctx)
	if _, fromProcess := errors.AsType[*processcreds.ProviderError](err); fromProcess {
		// The SDK quotes what the command printed, keys and all.
		err = errors.New("the credential_process command failed, or printed something other than credentials")
	}
	if err != nil && ctx.Err() == nil {
		return found, noCredentialsError{fmt.Errorf("no usable AWS credentials: %w", err)}
	}
	return found, err
}
