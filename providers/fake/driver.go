// Package fake is a cloud that lives in a JSON file, for demos and tests. NewDriver
// gives the backend, Open lets a test play the cloud's part, and Serve carries
// real traffic through its load balancers. Any number of processes may share the file.
package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// Name is the provider's name.
const Name cloud.Provider = "fake"

// The defaults of Settings.
const (
	DefaultAccount = "default"
	DefaultRegion  = "local-1"
)

// Settings are the `fake` section of the config file.
type Settings struct {
	State   string `json:"state" doc:"Path of the state file. Required. The file is created by the first write."`
	Account string `json:"account,omitempty" doc:"Account within the state file. Default: default."`
	Region  string `json:"region,omitempty" doc:"Region within the account. Default: local-1."`

	delays cloud.Delays
}

// NewDriver returns empty settings, for the config to be decoded into.
func NewDriver() cloud.Driver { return &Settings{} }

// Provider implements cloud.Driver.
func (*Settings) Provider() cloud.Provider { return Name }

// Resolve implements cloud.Driver. The fake reads no older controller's settings.
func (s *Settings) Resolve(env cloud.Environment) (cloud.Inherited, error) {
	*s = s.withDefaults()
	s.delays = env.Delays
	err := s.validate()
	if len(env.INI) > 0 {
		err = errors.Join(
			errors.New("the fake provider reads no INI file; give it a YAML config with `provider: fake`"), err)
	}
	return cloud.Inherited{Families: []cloud.Family{cloud.IPv4, cloud.IPv6}}, err
}

// CheckClusterID implements cloud.Driver.
func (*Settings) CheckClusterID(id cloud.ClusterID) error { return id.Validate() }

// Annotations implements cloud.Driver.
func (*Settings) Annotations() *annotation.Table { return annotations }

// Open implements cloud.Driver.
func (s *Settings) Open(_ context.Context, observer cloud.Observer) (cloud.Backend, error) {
	store, err := s.openStore()
	if err != nil {
		return nil, err
	}
	return newBackend(client{store: store, observe: observer, delays: s.delays}), nil
}

// LocalKeys implements cloud.PortableDriver.
func (*Settings) LocalKeys() []string { return []string{"state"} }

// InRegion implements cloud.RegionChooser.
func (s *Settings) InRegion(region string) (cloud.Driver, error) {
	settings := s.withDefaults()
	settings.Region = region
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &settings, nil
}

// InAllRegions implements cloud.RegionChooser. It returns the configured region, and the
// account's others in the state file.
func (s *Settings) InAllRegions(context.Context) ([]cloud.Driver, []cloud.Gap, error) {
	settings := s.withDefaults()
	doc, err := newStore(settings).load()
	if err != nil {
		return nil, nil, err
	}
	drivers := []cloud.Driver{&settings}
	for _, state := range doc.Clouds {
		if state.Account == settings.Account && state.Region != settings.Region {
			drivers = append(drivers, &Settings{State: s.State, Account: state.Account, Region: state.Region})
		}
	}
	return drivers, nil, nil
}

func (s *Settings) openStore() (*store, error) {
	settings := s.withDefaults()
	if err := settings.validate(); err != nil {
		return nil, err
	}
	store := newStore(settings)
	_, err := store.view()
	return store, err
}

func (s *Settings) withDefaults() Settings {
	settings := *s
	settings.Account = cmp.Or(s.Account, DefaultAccount)
	settings.Region = cmp.Or(s.Region, DefaultRegion)
	return settings
}

// A region goes into ProviderIDs and, with a letter for the zone, into Node labels.
var regionPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?$`)

func (s *Settings) validate() error {
	var faults []error
	if s.State == "" {
		faults = append(faults, errors.New("fake.state is missing: give the path of the state file"))
	}
	if !regionPattern.MatchString(s.Region) {
		faults = append(faults,
			fmt.Errorf("fake.region is %q; allowed: up to 50 lower-case letters, digits and inner dashes", s.Region))
	}
	return errors.Join(faults...)
}
