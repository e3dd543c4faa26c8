package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
)

// LoadInstalled is Load for the YAML that is installed in a cluster. It takes no credentials,
// endpoint or file path from that, and returns the keys that it left out. Source.Path is not used.
func LoadInstalled(text string, source Source, drivers []cloud.Driver) (_ *Config, leftOut []string, _ error) {
	document, err := parseYAML(text)
	if err != nil {
		return nil, nil, joinFaults(err)
	}
	for _, driver := range drivers {
		leftOut = append(leftOut, dropLocalKeys(document, driver)...)
	}
	config := &Config{DriftInterval: metav1.Duration{Duration: DefaultDriftInterval}}
	_, decodeErr := config.decode(document, drivers)
	if err = config.chooseDriver(source.Provider, drivers); err == nil {
		var inherited cloud.Inherited
		environment := cloud.Environment{YAML: true, Getenv: source.Getenv, Delays: config.Delays.Model()}
		environment.ServicesOnly = config.ServicesOnly
		inherited, err = config.Driver.Resolve(environment)
		config.inherit(inherited)
		config.Openable = err == nil
	}
	return config, leftOut, joinFaults(decodeErr, err, config.validate())
}

// dropLocalKeys removes the driver's LocalKeys, or its whole section if it names none.
func dropLocalKeys(document mapping, driver cloud.Driver) (dropped []string) {
	name := string(driver.Provider())
	raw, present := document[name]
	if !present {
		return nil
	}
	var section mapping
	portable, ok := driver.(cloud.PortableDriver)
	if !ok || json.Unmarshal(raw, &section) != nil {
		delete(document, name)
		return []string{name}
	}
	for _, key := range lo.Intersect(portable.LocalKeys(), slices.Sorted(maps.Keys(section))) {
		delete(section, key)
		dropped = append(dropped, name+"."+key)
	}
	document[name], _ = json.Marshal(section) // it was just read from JSON
	return dropped
}

// Differences returns the keys whose values differ, as understood. It passes over the keys
// that LoadInstalled leaves out, and gives no values: they come from two levels of trust.
func Differences(a, b *Config) ([]string, error) {
	if a.Provider != b.Provider {
		return []string{"provider"}, nil
	}
	first, errA := a.byKey()
	second, errB := b.byKey()
	keys := lo.Filter(lo.UniqKeys(first, second), func(key string, _ int) bool { return first[key] != second[key] })
	slices.Sort(keys)
	return keys, errors.Join(errA, errB)
}

// byKey returns each setting as JSON, those of the provider's section one by one.
func (c *Config) byKey() (map[string]string, error) {
	text, err := json.Marshal(c)
	var document, section mapping
	if err == nil {
		err = json.Unmarshal(text, &document)
	}
	if err != nil {
		return nil, fmt.Errorf("compare the configs: %w", err)
	}
	dropLocalKeys(document, c.Driver)
	if name := string(c.Provider); json.Unmarshal(document[name], &section) == nil {
		delete(document, name)
		for key, value := range section {
			document[name+"."+key] = value
		}
	}
	return lo.MapValues(document, func(value json.RawMessage, _ string) string { return string(value) }), nil
}
