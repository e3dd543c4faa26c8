// Package digitalocean is Mooring's backend for DigitalOcean: droplets, load
// balancers and the public-access firewall.
package digitalocean

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// Provider is this cloud's name in the config and in ProviderIDs.
const Provider cloud.Provider = "digitalocean"

const (
	defaultAPIURL      = "https://api.digitalocean.com/"
	defaultMetadataURL = "http://169.254.169.254/"
)

// Driver holds the provider's settings. The config file outranks the environment.
type Driver struct {
	Region            string           `json:"region,omitempty" doc:"Region slug. Default: REGION, else the region of the droplet that Mooring runs on."`
	VPCID             string           `json:"vpcID,omitempty" doc:"VPC of new load balancers, and of droplets matched by name or address. Default: DO_CLUSTER_VPC_ID, else a load balancer goes into the VPC of its Nodes."`
	ProjectID         string           `json:"projectID,omitempty" doc:"Project of new load balancers. Default: the account's default project."`
	DefaultType       loadBalancerType `json:"defaultLoadBalancer,omitempty" doc:"REGIONAL or REGIONAL_NETWORK, for Services that name no type. Default: DEFAULT_LB_TYPE, else REGIONAL_NETWORK."`
	TokenFile         string           `json:"tokenFile,omitempty" doc:"File that holds the API token; it may change while Mooring runs. Default: DO_ACCESS_TOKEN_FILE, else the token is DO_ACCESS_TOKEN."`
	Firewall          Firewall         `json:"firewall,omitzero" doc:"The public-access firewall. Unset, Mooring manages none."`
	RequestsPerMinute int              `json:"requestsPerMinute,omitempty" doc:"Most API calls in any minute. Default: a twentieth of the hourly limit that the API reports, which is 250."`

	// Transport, if set, carries every request to the API. It is for tests.
	Transport http.RoundTripper `json:"-"`

	token               string
	apiURL, metadataURL *url.URL
	requestsPerSecond   float64
	delays              cloud.Delays
	servicesOnly        bool
	// allRegions means that the region is unset on purpose.
	allRegions bool
	// trial is for `mooring check --trial`, whose load balancer has no droplets, and no cluster
	// tag either: nothing would ever delete that.
	trial bool
}

// Firewall configures the firewall that admits Services' traffic to the Nodes.
type Firewall struct {
	Name string   `json:"name,omitempty" doc:"Its name. Default: PUBLIC_ACCESS_FIREWALL_NAME."`
	Tags []string `json:"tags,omitempty" doc:"Tags of the droplets that it guards. Default: PUBLIC_ACCESS_FIREWALL_TAGS."`
}

// NewDriver returns the provider's empty settings.
func NewDriver() cloud.Driver { return &Driver{} }

// Provider implements cloud.Driver.
func (*Driver) Provider() cloud.Provider { return Provider }

// Annotations implements cloud.Driver.
func (*Driver) Annotations() *annotation.Table { return annotations }

// CheckClusterID implements cloud.Driver. Tags hold no dots and ignore case, and
// names hold neither colons nor underscores.
func (*Driver) CheckClusterID(id cloud.ClusterID) error {
	if err := id.Validate(); err != nil {
		return err
	}
	if len(id) > maxClusterID || !clusterIDPattern.MatchString(string(id)) {
		return fmt.Errorf("cluster ID %q cannot go into DigitalOcean's names and tags; use up to %d lower-case "+
			"letters, digits and dashes", id, maxClusterID)
	}
	return nil
}

// Open implements cloud.Driver. It uses no network.
func (d *Driver) Open(_ context.Context, observer cloud.Observer) (cloud.Backend, error) {
	if d.token == "" && d.TokenFile == "" {
		return nil, cloud.Errorf(cloud.Denied, "there is no DigitalOcean token: set DO_ACCESS_TOKEN, or name a file "+
			"in DO_ACCESS_TOKEN_FILE or digitalocean.tokenFile")
	}
	api := newClient(d, observer)
	if _, err := api.credentials.read(); err != nil {
		return nil, err
	}
	return newBackend(*d, api), nil
}

var _ cloud.RegionChooser = (*Driver)(nil)

// HasRegion implements cloud.RegionOptional.
func (d *Driver) HasRegion() bool { return d.Region != "" }

// InRegion implements cloud.RegionChooser.
func (d *Driver) InRegion(region string) (cloud.Driver, error) {
	chosen := *d
	if chosen.Region = strings.ToLower(region); !regionPattern.MatchString(chosen.Region) {
		return nil, fmt.Errorf("the region is %.100q; it must be a slug such as nyc3", region)
	}
	return &chosen, nil
}

// InAllRegions implements cloud.RegionChooser. The API's listings cover every region.
func (d *Driver) InAllRegions(context.Context) ([]cloud.Driver, []cloud.Gap, error) {
	all := *d
	all.Region, all.allRegions = "", true
	return []cloud.Driver{&all}, nil, nil
}

// Resolve implements cloud.Driver.
func (d *Driver) Resolve(env cloud.Environment) (cloud.Inherited, error) {
	getenv := func(name string) string { return clean(env.Getenv(name)) }
	inherited := cloud.Inherited{
		ClusterID:   cloud.ClusterID(strings.ToLower(getenv("DO_CLUSTER_ID"))), // Tags ignore case.
		Families:    []cloud.Family{cloud.IPv4, cloud.IPv6},
		HealthAddr:  getenv("DEBUG_ADDR"),
		MetricsAddr: getenv("METRICS_ADDR"),
	}
	if strings.TrimSpace(string(env.INI)) != "" {
		inherited.Notices = append(inherited.Notices,
			"the cloud config is not Mooring's YAML, and DigitalOcean has no INI settings: its contents are ignored")
	}

	d.delays = env.Delays
	d.servicesOnly = env.ServicesOnly
	d.token = getenv("DO_ACCESS_TOKEN")
	d.TokenFile = cmp.Or(d.TokenFile, getenv("DO_ACCESS_TOKEN_FILE"))
	if d.token != "" && d.TokenFile != "" {
		inherited.Notices = append(inherited.Notices, "DO_ACCESS_TOKEN is ignored, because a token file is set")
	}
	d.Region = strings.ToLower(cmp.Or(clean(d.Region), getenv("REGION")))
	d.VPCID = strings.ToLower(cmp.Or(clean(d.VPCID), getenv("DO_CLUSTER_VPC_ID")))
	d.ProjectID = strings.ToLower(clean(d.ProjectID))
	d.Firewall.Name = cmp.Or(clean(d.Firewall.Name), getenv("PUBLIC_ACCESS_FIREWALL_NAME"))
	if len(d.Firewall.Tags) == 0 {
		d.Firewall.Tags = strings.Fields(strings.ReplaceAll(getenv("PUBLIC_ACCESS_FIREWALL_TAGS"), ",", " "))
	}

	var apiErr, metadataErr error
	d.apiURL, apiErr = parseBaseURL("DO_OVERRIDE_URL", cmp.Or(getenv("DO_OVERRIDE_URL"), defaultAPIURL))
	d.metadataURL, metadataErr = parseBaseURL("DO_METADATA_URL", cmp.Or(getenv("DO_METADATA_URL"), defaultMetadataURL))
	return inherited, errors.Join(
		apiErr, metadataErr,
		d.resolveType(getenv("DEFAULT_LB_TYPE"), &inherited),
		d.resolveRate(getenv("DO_API_RATE_LIMIT_QPS")),
		d.checkTokenFile(),
		d.checkPlacement(),
		d.Firewall.check(),
		checkListenAddress("DEBUG_ADDR", inherited.HealthAddr),
		checkListenAddress("METRICS_ADDR", inherited.MetricsAddr),
	)
}

func (d *Driver) resolveType(fromEnv string, inherited *cloud.Inherited) error {
	if d.DefaultType != "" {
		parsed, err := loadBalancerTypes.Parse(clean(string(d.DefaultType)))
		if err != nil {
			return fmt.Errorf("digitalocean.defaultLoadBalancer is %q; allowed: %s", d.DefaultType,
				loadBalancerTypes.Allowed)
		}
		d.DefaultType = parsed
		return nil
	}
	// DigitalOcean's controller starts with a bad value, so its environment must start Mooring.
	d.DefaultType = passThrough
	if parsed, err := loadBalancerTypes.Parse(fromEnv); err == nil {
		d.DefaultType = parsed
	} else if fromEnv != "" {
		inherited.Notices = append(inherited.Notices,
			fmt.Sprintf("DEFAULT_LB_TYPE is %q and is ignored; allowed: %s", fromEnv, loadBalancerTypes.Allowed))
	}
	return nil
}

func (d *Driver) resolveRate(perSecond string) error {
	var faults []error
	if d.RequestsPerMinute < 0 {
		faults = append(faults,
			fmt.Errorf("digitalocean.requestsPerMinute is %d; it must be positive", d.RequestsPerMinute))
	}
	if perSecond != "" {
		parsed, err := strconv.ParseFloat(perSecond, 64)
		if err != nil || parsed < 0 || math.IsNaN(parsed) || math.IsInf(parsed, 0) {
			faults = append(faults, fmt.Errorf("DO_API_RATE_LIMIT_QPS is %q; allowed: a number of requests a second, "+
				"such as 3 or 0.5", perSecond))
		}
		d.requestsPerSecond = parsed
	}
	return errors.Join(faults...)
}

var (
	regionPattern = regexp.MustCompile(`^[a-z][a-z0-9]{1,15}$`)
	tagPattern    = regexp.MustCompile(`^[A-Za-z0-9_:-]{1,255}$`)
	secretPattern = regexp.MustCompile(`^(do[opr]_v1_\w+|[0-9a-f]{64})$`)
)

// checkTokenFile keeps a token out of the errors and listings that repeat the path.
func (d *Driver) checkTokenFile() error {
	if secretPattern.MatchString(clean(d.TokenFile)) {
		return errors.New("digitalocean.tokenFile or DO_ACCESS_TOKEN_FILE holds a token, not the path of a file; put " +
			"the token in DO_ACCESS_TOKEN")
	}
	return nil
}

func (d *Driver) checkPlacement() error {
	var faults []error
	if d.Region != "" && !regionPattern.MatchString(d.Region) {
		faults = append(faults,
			fmt.Errorf("the region (digitalocean.region or REGION) is %q; it must be a slug such as nyc3", d.Region))
	}
	if d.VPCID != "" && !isUUID(d.VPCID) {
		faults = append(faults,
			fmt.Errorf("the VPC (digitalocean.vpcID or DO_CLUSTER_VPC_ID) is %q; it must be a UUID", d.VPCID))
	}
	if d.ProjectID != "" && !isUUID(d.ProjectID) {
		faults = append(faults, fmt.Errorf("digitalocean.projectID is %q; it must be a UUID", d.ProjectID))
	}
	return errors.Join(faults...)
}

func (f Firewall) check() error {
	if (f.Name == "") != (len(f.Tags) == 0) {
		return errors.New("the firewall needs both a name and tags (digitalocean.firewall, or " +
			"PUBLIC_ACCESS_FIREWALL_NAME and PUBLIC_ACCESS_FIREWALL_TAGS), or neither")
	}
	var faults []error
	if _, err := customNames.Parse(f.Name); f.Name != "" && err != nil {
		faults = append(faults, fmt.Errorf("the firewall's name is %q; allowed: %s", f.Name, customNames.Allowed))
	}
	if i := slices.IndexFunc(f.Tags, func(tag string) bool { return !tagPattern.MatchString(tag) }); i >= 0 {
		faults = append(faults, fmt.Errorf("the firewall's tag %q may hold only letters, digits and _ : -", f.Tags[i]))
	}
	return errors.Join(faults...)
}

// parseBaseURL never repeats the value, which may hold a proxy's password.
func parseBaseURL(name, value string) (*url.URL, error) {
	parsed, err := url.Parse(value)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("%s must be an http or https URL", name)
	}
	return parsed, nil
}

func checkListenAddress(name, value string) error {
	if _, _, err := net.SplitHostPort(value); value != "" && err != nil {
		return fmt.Errorf("%s is %q; it must be host:port or :port", name, value)
	}
	return nil
}

// clean drops what editors and `echo` put around a value.
func clean(value string) string { return strings.TrimSpace(strings.TrimPrefix(value, "\ufeff")) }
