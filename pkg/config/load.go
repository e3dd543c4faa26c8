package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/input"
)

// External is the --cloud-provider that leaves the choice to the config file.
const External cloud.Provider = "external"

// Source says where the settings are.
type Source struct {
	// Provider is the value of --cloud-provider, and Path that of --cloud-config.
	Provider cloud.Provider
	Path     string
	Getenv   func(name string) string
}

var (
	// An INI file begins, after any comments, with a section.
	iniStart = regexp.MustCompile(`\A(\s*[#;].*\n)*\s*\[`)
	// A file with nothing but comments is neither INI nor YAML.
	onlyComments = regexp.MustCompile(`\A(\s*[#;].*(\n|\z))*\s*\z`)
)

// Load reads the settings for one of the drivers, which must be unused, and joins
// every fault into one error. It uses no network. With an error it may also return what
// it could read; use that only to find more faults.
func Load(source Source, drivers []cloud.Driver) (*Config, error) {
	text, err := readText(source.Path)
	if err != nil {
		return nil, err
	}
	config := &Config{DriftInterval: metav1.Duration{Duration: DefaultDriftInterval}}
	environment := cloud.Environment{Getenv: source.Getenv}
	var faults []error
	var sections []cloud.Provider
	switch {
	case source.Path == "":
	case onlyComments.MatchString(text):
		config.notice("%s holds no settings", source.Path)
	case iniStart.MatchString(text):
		if err := checkINISize(text); err != nil {
			return nil, fmt.Errorf("%s: %w", source.Path, err)
		}
		environment.INI = []byte(text)
	default:
		environment.YAML = true
		document, err := parseYAML(text)
		if err != nil {
			return nil, joinFaults(fmt.Errorf("%s: %w", source.Path, err))
		}
		sections, err = config.decode(document, drivers)
		faults = append(faults, err)
		environment.Delays = config.Delays.Model()
		environment.ServicesOnly = config.ServicesOnly
	}

	if err := config.chooseDriver(source.Provider, drivers); err != nil {
		faults = append(faults, err)
	} else {
		inherited, err := config.Driver.Resolve(environment)
		config.inherit(inherited)
		faults = append(faults, err)
		config.Openable = err == nil
	}
	for _, section := range sections {
		if section != config.Provider {
			config.notice("the %s section has no effect, since the provider is %s", section, config.Provider)
		}
	}
	config.Inherited.Notices = firstNotices(config.Inherited.Notices)
	return config, joinFaults(append(faults, config.validate())...)
}

func (c *Config) chooseDriver(flag cloud.Provider, drivers []cloud.Driver) error {
	if flag != "" && flag != External {
		if c.Provider != "" && c.Provider != flag {
			return fmt.Errorf("--cloud-provider is %q but the config's provider is %q; drop one", flag, c.Provider)
		}
		c.Provider = flag
	}
	if i := slices.IndexFunc(drivers, func(d cloud.Driver) bool { return d.Provider() == c.Provider }); i >= 0 {
		c.Driver = drivers[i]
		return nil
	}
	names := make([]cloud.Provider, len(drivers))
	for i, driver := range drivers {
		names[i] = driver.Provider()
	}
	if c.Provider == "" {
		return fmt.Errorf("no provider is named: set `provider` in a YAML file given by --cloud-config, "+
			"or --cloud-provider, to one of %s", cloud.Summarize(names))
	}
	return fmt.Errorf("there is no provider %q; choose one of %s", c.Provider, cloud.Summarize(names))
}

// readText returns a file as plain UTF-8 with LF line ends, however it was saved.
func readText(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("read --cloud-config: %w", err)
	}
	defer file.Close()
	text, err := input.Text(file, maxFileSize)
	if errors.Is(err, input.ErrTooLarge) {
		return "", fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	if err != nil {
		return "", fmt.Errorf("read --cloud-config: %w", err)
	}
	return text, nil
}
