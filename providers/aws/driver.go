// Package aws is Mooring's backend for Amazon Web Services: EC2 instances, network and classic load balancers, and
// VPC routes. It recognises and keeps up what cloud-provider-aws has made. This package reads the config and joins
// the packages below it.
package aws

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

const provider cloud.Provider = "aws"

// Driver is the `aws` section of the config.
type Driver struct {
	Region                 string                  `json:"region,omitempty" doc:"The region. Default: the SDK's (AWS_REGION), else that of the instance Mooring runs on."`
	VPCID                  string                  `json:"vpcID,omitempty" doc:"The cluster's VPC. Default: that of the instance Mooring runs on."`
	RoleARN                string                  `json:"roleARN,omitempty" doc:"A role to assume for all calls."`
	SourceARN              string                  `json:"sourceARN,omitempty" doc:"Sent as x-amz-source-arn when assuming roleARN."`
	DefaultLoadBalancer    model.Kind              `json:"defaultLoadBalancer,omitempty" doc:"What a Service that names no type gets: nlb or classic. Default: nlb, or classic without a YAML config."`
	PublicSubnets          []string                `json:"publicSubnets,omitempty" doc:"Subnet IDs for public load balancers, one a zone. Default: found by tag and route."`
	InternalSubnets        []string                `json:"internalSubnets,omitempty" doc:"Subnet IDs for internal load balancers, one a zone. Default: found by tag."`
	FallbackSubnet         string                  `json:"fallbackSubnet,omitempty" doc:"A subnet ID to use when every subnet that could serve is tagged for other clusters."`
	NodeSecurityGroups     []string                `json:"nodeSecurityGroups,omitempty" doc:"The security groups in which Nodes admit load balancers. Default: a Node's group with the cluster tag, else its only group."`
	DisableNodeRules       bool                    `json:"disableNodeRules,omitempty" doc:"Never add or remove rules in the Nodes' security groups."`
	ClassicSecurityGroup   string                  `json:"classicSecurityGroup,omitempty" doc:"One existing security group for all classic load balancers, instead of one each."`
	ManagedNLBGroups       bool                    `json:"managedNLBSecurityGroups,omitempty" doc:"Apply the security-groups annotation to taken-over NLBs that have a group, without mooring.dev/upgrade."`
	RouteTables            []string                `json:"routeTables,omitempty" doc:"Route table IDs for pod routes. Default: those with the cluster tag."`
	LegacyClusterTag       bool                    `json:"legacyClusterTag,omitempty" doc:"Also write the tag KubernetesCluster, which some IAM policies require. Default: only if vpcID is left to the instance Mooring runs on, and that has the tag."`
	SharedHealthCheck      model.SharedHealthCheck `json:"sharedHealthCheck,omitzero" doc:"One health check for all Services with externalTrafficPolicy: Cluster."`
	LoadBalancerController model.LBCConfig         `json:"loadBalancerController,omitzero" doc:"The Services of the AWS Load Balancer Controller."`
	TopologyInstanceTypes  string                  `json:"topologyInstanceTypes,omitempty" doc:"A regular expression for the instance types that always have a network topology. Default: the hpc, trn and p families."`
	Endpoints              map[string]api.Endpoint `json:"endpoints,omitempty" doc:"Endpoints by service: ec2, elb, elbv2, sts, acm, autoscaling, tagging or metadata. Default: the SDK's (AWS_ENDPOINT_URL)."`
	RateMultiplier         float64                 `json:"rateMultiplier,omitempty" doc:"Scales the request rates to which Mooring keeps, for accounts with raised limits or many clusters. Default: 1, AWS's documented limits."`
	ReadLag                string                  `json:"readLag,omitempty" doc:"How long after a write a listing is trusted to be complete. Default: 5s."`

	// Transport, if set, carries every request. It is for tests.
	Transport http.RoundTripper `json:"-"`

	getenv       func(name string) string
	readLag      time.Duration
	delays       cloud.Delays
	topology     *regexp.Regexp
	servicesOnly bool
	// overrides are the INI file's endpoints, while the region is still to be learnt.
	overrides []serviceOverride
}

const (
	defaultReadLag  = "5s"
	defaultTopology = `^(hpc|trn|p[0-9])`
)

// NewDriver returns the AWS provider's settings, empty.
func NewDriver() cloud.Driver { return &Driver{} }

// Provider names the cloud.
func (d *Driver) Provider() cloud.Provider { return provider }

// Annotations declares the Service annotations that the backend reads.
func (d *Driver) Annotations() *annotation.Table { return model.Annotations }

// CheckClusterID refuses an ID that does not fit in a tag key.
func (d *Driver) CheckClusterID(id cloud.ClusterID) error { return tags.CheckClusterID(id) }

// Resolve folds in cloud-provider-aws's INI file, applies defaults and reports every fault.
func (d *Driver) Resolve(env cloud.Environment) (cloud.Inherited, error) {
	d.getenv = func(string) string { return "" }
	if env.Getenv != nil {
		d.getenv = func(name string) string { return strings.TrimSpace(env.Getenv(name)) }
	}
	d.delays = env.Delays
	d.servicesOnly = env.ServicesOnly
	var inherited cloud.Inherited
	var iniErr error
	if !env.YAML {
		inherited, iniErr = d.readINI(env.INI)
		d.DefaultLoadBalancer = cmp.Or(d.DefaultLoadBalancer, model.Classic)
	}
	d.DefaultLoadBalancer = cmp.Or(d.DefaultLoadBalancer, model.NLB)
	d.SharedHealthCheck.Port = cmp.Or(d.SharedHealthCheck.Port, model.KubeProxyHealthPort)
	d.SharedHealthCheck.Path = cmp.Or(d.SharedHealthCheck.Path, model.KubeProxyHealthPath)
	d.TopologyInstanceTypes = cmp.Or(d.TopologyInstanceTypes, defaultTopology)
	d.RateMultiplier = cmp.Or(d.RateMultiplier, 1)
	d.ReadLag = cmp.Or(d.ReadLag, defaultReadLag)
	return inherited, errors.Join(iniErr, d.validate())
}

// faults collects what is wrong with the settings.
type faults []error

func (f *faults) unless(ok bool, key string, value any, allowed string) {
	if !ok {
		*f = append(*f, fmt.Errorf("aws.%s is %.200q; allowed: %s", key, fmt.Sprint(value), allowed))
	}
}

func (f *faults) ids(key, prefix string, values ...string) {
	for _, value := range values {
		f.unless(api.IsID(prefix, value), key, value, "an ID such as "+prefix+"-0123456789abcdef0")
	}
}

func (d *Driver) validate() error {
	var f faults
	f.unless(d.Region == api.RegionOf(d.Region), "region", d.Region, "a region such as us-east-1")
	f.ids("vpcID", "vpc", lo.Compact([]string{d.VPCID})...)
	f.ids("publicSubnets", "subnet", d.PublicSubnets...)
	f.ids("internalSubnets", "subnet", d.InternalSubnets...)
	f.ids("fallbackSubnet", "subnet", lo.Compact([]string{d.FallbackSubnet})...)
	f.ids("nodeSecurityGroups", "sg", d.NodeSecurityGroups...)
	f.ids("classicSecurityGroup", "sg", lo.Compact([]string{d.ClassicSecurityGroup})...)
	f.ids("routeTables", "rtb", d.RouteTables...)
	f.unless(d.RoleARN == "" ||
		api.IsRoleARN(d.RoleARN), "roleARN", d.RoleARN, "an ARN such as arn:aws:iam::123456789012:role/mooring")
	f.unless(d.SourceARN == "" || d.RoleARN != "" &&
		strings.HasPrefix(d.SourceARN, "arn:"), "sourceARN", d.SourceARN, "an ARN, together with roleARN")
	f.unless(d.DefaultLoadBalancer == model.NLB ||
		d.DefaultLoadBalancer == model.Classic, "defaultLoadBalancer", d.DefaultLoadBalancer, "nlb, classic")
	f.unless(d.SharedHealthCheck.Port > 0 &&
		d.SharedHealthCheck.Port <= model.MaxPort, "sharedHealthCheck.port", d.SharedHealthCheck.Port, "1 to 65535")
	f.unless(strings.HasPrefix(d.SharedHealthCheck.Path, "/"), "sharedHealthCheck.path", d.SharedHealthCheck.Path,
		"a path that starts with /")
	f.unless(d.RateMultiplier >= 0.1 && d.RateMultiplier <= 1e6, "rateMultiplier", d.RateMultiplier, "0.1 to 1000000")

	lbc := d.LoadBalancerController
	f.unless(slices.Contains([]string{"", "instance", "ip"}, lbc.DefaultTargetType),
		"loadBalancerController.defaultTargetType", lbc.DefaultTargetType, "instance, ip")
	f.unless(slices.Contains([]string{"", "internal", "internet-facing"}, lbc.DefaultScheme),
		"loadBalancerController.defaultScheme", lbc.DefaultScheme, "internal, internet-facing")
	f.unless(lbc.Replace || !lbc.ServiceWebhook,
		"loadBalancerController.serviceMutatorWebhook", lbc.ServiceWebhook, "true only together with replace")
	f.unless(!d.servicesOnly || !lbc.ServiceWebhook, "loadBalancerController.serviceMutatorWebhook", lbc.ServiceWebhook,
		"only false with servicesOnly; set the chart's classWebhook.enabled instead")
	for _, key := range tags.Set(lbc.DefaultTags).Keys() {
		f.unless(key != "" && !tags.IsOwnerKey(key), "loadBalancerController.defaultTags", key,
			"keys that say nothing about ownership")
	}

	var err error
	d.topology, err = regexp.Compile(d.TopologyInstanceTypes)
	f.unless(err == nil, "topologyInstanceTypes", d.TopologyInstanceTypes, "a regular expression")
	d.readLag, err = time.ParseDuration(d.ReadLag)
	f.unless(err == nil && d.readLag >= 0 && d.readLag <= 5*time.Minute, "readLag", d.ReadLag, "a duration up to 5m")

	services := []string{
		api.ServiceEC2, api.ServiceClassic, api.ServiceELBv2, api.ServiceSTS, api.ServiceAutoScaling,
		api.ServiceTagging, api.ServiceMetadata, api.ServiceACM,
	}
	for _, service := range slices.Sorted(maps.Keys(d.Endpoints)) {
		f.unless(slices.Contains(services, service), "endpoints", service, strings.Join(services, ", "))
		if !isEndpointURL(d.Endpoints[service].URL) {
			f = append(f, fmt.Errorf("aws.endpoints.%s.url must be an http or https URL with no password in it",
				service))
		}
	}
	return errors.Join(f...)
}

func isEndpointURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Host != "" &&
		parsed.User == nil
}
