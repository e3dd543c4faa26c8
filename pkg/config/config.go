// Package config reads Mooring's settings: its own YAML file, cloud-provider-aws's INI file,
// or the environment variables of DigitalOcean's cloud controller.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/networks"
	"mooring.dev/mooring/pkg/policy"
)

const (
	// DefaultDriftInterval applies when the config gives none.
	DefaultDriftInterval = 5 * time.Minute
	minDriftInterval     = 100 * time.Millisecond
)

// Config is the settings as understood. `doc` tags generate the reference.
type Config struct {
	Provider      cloud.Provider     `json:"provider" doc:"The cloud: aws, digitalocean or fake. --cloud-provider can name it instead."`
	ClusterID     cloud.ClusterID    `json:"clusterID,omitempty" doc:"Tags every resource of this cluster. It must be unique in the account."`
	ServicesOnly  bool               `json:"servicesOnly,omitempty" doc:"Run beside another cloud controller, as on EKS: serve only the Services of Mooring's classes, and leave Nodes and routes to the other."`
	DriftInterval metav1.Duration    `json:"driftInterval" doc:"How soon a change made by hand is repaired. Default: 5m."`
	Delays        Delays             `json:"delays,omitzero" doc:"How slow the cloud's load balancers are. Pods, leaving Nodes and switches of targets wait accordingly."`
	Adoptable     []cloud.ResourceID `json:"adoptable,omitempty" doc:"IDs of unowned or released load balancers that a Service may take with mooring.dev/adopt."`
	NodeAddresses NodeAddresses      `json:"nodeAddresses,omitzero" doc:"What appears in a Node's status.addresses."`
	Networks      networks.Set       `json:"networks,omitempty" doc:"Networks by name. internal and external are built in, and may be listed to restrict them."`
	Policy        policy.Policy      `json:"policy,omitzero" doc:"What the Services of each namespace may attach to their load balancers."`

	// Driver holds the provider's own settings.
	Driver cloud.Driver `json:"-"`
	// Openable means that the Driver has what it needs, even if other settings are wrong.
	Openable bool `json:"-"`
	// Inherited is what came from the INI file or the environment. Its Notices cover all
	// settings that were read and have no effect.
	Inherited cloud.Inherited `json:"-"`
	// ControllerPorts are those on which the controller listens. They come from its flags.
	ControllerPorts []int32 `json:"-"`
}

// NodeAddresses chooses and orders a Node's addresses.
type NodeAddresses struct {
	Networks []cloud.NetworkName `json:"networks,omitempty" doc:"The networks to show, in order. Default: all, in the order of the interfaces."`
	Families []cloud.Family      `json:"families,omitempty" doc:"ipv4 and ipv6, in order. Default: ipv4 on AWS, both on DigitalOcean."`
}

// MarshalJSON gives the settings as understood, the provider's section included.
func (c *Config) MarshalJSON() ([]byte, error) {
	type plain Config
	common, err := json.Marshal((*plain)(c))
	if err != nil {
		return nil, err
	}
	var document mapping
	if err := json.Unmarshal(common, &document); err != nil {
		return nil, err
	}
	if document[string(c.Provider)], err = json.Marshal(c.Driver); err != nil {
		return nil, err
	}
	return json.Marshal(document)
}

// CheckClusterID refuses an ID that Mooring or the cloud cannot hold.
func (c *Config) CheckClusterID(id cloud.ClusterID) error {
	if err := id.Validate(); err != nil || c.Driver == nil {
		return err
	}
	return c.Driver.CheckClusterID(id)
}

// inherit fills in from the INI file or the environment what the YAML leaves open.
func (c *Config) inherit(inherited cloud.Inherited) {
	inherited.Notices = append(c.Inherited.Notices, inherited.Notices...)
	c.Inherited = inherited
	if c.ClusterID == "" {
		c.ClusterID = inherited.ClusterID
	} else if inherited.ClusterID != "" && inherited.ClusterID != c.ClusterID {
		c.notice("clusterID %q is used, not %q from the INI file or the environment", c.ClusterID, inherited.ClusterID)
	}
	if c.ServicesOnly {
		return
	}
	if len(c.NodeAddresses.Families) == 0 {
		c.NodeAddresses.Families = inherited.Families
	}
	if len(c.NodeAddresses.Families) == 0 {
		c.NodeAddresses.Families = []cloud.Family{cloud.IPv4}
	}
}

func (c *Config) notice(format string, args ...any) {
	c.Inherited.Notices = append(c.Inherited.Notices, fmt.Sprintf(format, args...))
}

func (c *Config) validate() error {
	faults := []error{c.Networks.Validate(), c.Policy.Validate(), c.validateServicesOnly(), c.Delays.validate()}
	if c.ClusterID != "" {
		faults = append(faults, c.CheckClusterID(c.ClusterID))
	}
	if c.DriftInterval.Duration < minDriftInterval {
		faults = append(faults, fmt.Errorf("driftInterval is %s; the minimum is %s", c.DriftInterval.Duration,
			minDriftInterval))
	}
	if slices.Contains(c.Adoptable, "") {
		faults = append(faults, errors.New("adoptable has an empty item"))
	}
	for _, name := range c.NodeAddresses.Networks {
		if err := c.Networks.Known(name); err != nil {
			faults = append(faults, fmt.Errorf("nodeAddresses.networks: %w", err))
		}
	}
	for _, family := range c.NodeAddresses.Families {
		if family != cloud.IPv4 && family != cloud.IPv6 {
			faults = append(faults, fmt.Errorf("nodeAddresses.families has %q; allowed: ipv4, ipv6", family))
		}
	}
	return errors.Join(faults...)
}

// Faults splits an error from Load into its separate faults.
func Faults(err error) []error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		if err == nil {
			return nil
		}
		return []error{err}
	}
	var faults []error
	for _, part := range joined.Unwrap() {
		faults = append(faults, Faults(part)...)
	}
	return faults
}
