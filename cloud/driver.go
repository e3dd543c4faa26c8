package cloud

import (
	"context"
	"time"

	"mooring.dev/mooring/cloud/annotation"
)

// Provider names a cloud, and its section of the config file.
type Provider string

// Driver is a pointer to a provider's settings. Its section of the YAML config is
// decoded into it by `json` tag, and it is printed the same way, so secrets stay
// in unexported fields. `doc` tags generate the configuration reference.
type Driver interface {
	Provider() Provider
	// Resolve folds in the older controller's settings, applies defaults, and joins
	// every fault into one error. It uses no network.
	Resolve(env Environment) (Inherited, error)
	// CheckClusterID refuses an ID that this cloud's tags or names cannot hold.
	CheckClusterID(id ClusterID) error
	// Annotations declares the Service annotations that the provider reads.
	Annotations() *annotation.Table
	// Open builds the backend, after Resolve. It writes nothing to the cloud.
	Open(ctx context.Context, observer Observer) (Backend, error)
}

// Environment is what a provider may read beside its own section.
type Environment struct {
	// YAML is true when the settings come from Mooring's own config file.
	YAML bool
	// ServicesOnly means that another cloud controller runs in the cluster.
	ServicesOnly bool
	// INI is the older controller's config file as plain UTF-8, if that was given.
	INI    []byte
	Getenv func(name string) string
	// Delays are the cluster's. The provider applies them to its pools and to its own waits.
	Delays Delays
}

// Inherited holds the cloud-neutral values among an older controller's settings.
type Inherited struct {
	ClusterID ClusterID
	// Families are those that Node addresses show unless the config chooses.
	Families []Family
	// HealthAddr and MetricsAddr are host:port of plain HTTP endpoints, if wanted.
	HealthAddr, MetricsAddr string
	// Notices name settings that were read and have no effect.
	Notices []string
}

// Observer hears of each request to the cloud, retries included. The operation
// holds no IDs: "ec2:DescribeInstances", "GET /v2/droplets/{id}".
type Observer func(operation string, took time.Duration, err error)

// Unobserved is the Observer of those who keep no metrics.
func Unobserved(string, time.Duration, error) {}
