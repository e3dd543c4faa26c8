package plan

import (
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/instances"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/tags"
)

// Writer holds the clients that plans write with, and what their writes have shown.
type Writer struct {
	API       api.Clients
	Tags      tags.Client
	Groups    *securitygroups.Client
	Snapshots *snapshot.Reader
	Instances *instances.Client
	// Delays are the cluster's: see model.Timing.
	Delays cloud.Delays
	// Refused holds the optional calls that IAM has lately forbidden.
	Refused api.Cache[string, bool]
	// denials holds the errors of the optional changes that were lately forbidden.
	denials api.Cache[string, error]
	// Unsupported is like Refused, for features that a region lacks.
	Unsupported api.Cache[Feature, bool]

	// TargetGroupNames are those that a Service had or was to get at its last plan. A sync that stops midway can leave
	// one unused, and a lookup of the load balancer would not show it.
	TargetGroupNames api.Cache[cloud.UID, []string]
	// ListenerPolicies are those of a classic listener that was deleted to be replaced, by load balancer and port.
	ListenerPolicies api.Cache[string, []string]
	// FailedSwaps holds why AWS has lately refused a new classic listener in place of an old one.
	FailedSwaps api.Cache[string, error]
	// Waits times the steps of a switch from old targets to new ones.
	Waits cloud.Waits
	// LeavingZone holds the load balancers from which AWS may still be removing a subnet.
	LeavingZone api.Cache[cloud.ResourceID, bool]

	// full holds AWS's answer for a kind of load balancer whose quota has just been reached.
	full api.Cache[model.Kind, error]
	// overQuota holds the Services that have no load balancer for that reason, and whether AWS itself told them.
	overQuota api.Cache[cloud.UID, bool]
	// creating is the kind and name of the load balancer last asked for, which reads may not show yet.
	creating api.Cache[cloud.UID, string]
	// writtenTags are the additional tags last written where IAM forbids reading them.
	writtenTags api.Cache[string, tags.Set]
}

// subnetRemovalTime is a little more than the 3 minutes that AWS documents.
const subnetRemovalTime = 4 * time.Minute

// Feature is something that not every AWS partition has.
type Feature string

// The features that Mooring can do without.
const (
	NLBSecurityGroups Feature = "security groups on NLBs"
	ListenerTags      Feature = "tags on listeners"
	ManyClassicTags   Feature = "more than 10 tags on a classic load balancer"
)

// NewWriter makes a Writer. Reads may be behind writes by readLag.
func NewWriter(
	clients api.Clients, groups *securitygroups.Client, snapshots *snapshot.Reader, machines *instances.Client,
	readLag time.Duration, delays cloud.Delays,
) *Writer {
	return &Writer{
		API:       clients,
		Tags:      tags.Client{API: clients},
		Groups:    groups,
		Snapshots: snapshots,
		Instances: machines,
		Delays:    delays,

		denials:          api.NewCache[string, error](api.RefusalTTL),
		Refused:          api.NewCache[string, bool](api.RefusalTTL),
		Unsupported:      api.NewCache[Feature, bool](api.FactTTL),
		TargetGroupNames: api.NewCache[cloud.UID, []string](api.FactTTL),
		ListenerPolicies: api.NewCache[string, []string](api.FactTTL),
		FailedSwaps:      api.NewCache[string, error](api.RefusalTTL),
		Waits:            cloud.NewWaits(),
		LeavingZone:      api.NewCache[cloud.ResourceID, bool](subnetRemovalTime),
		full:             api.NewCache[model.Kind, error](pollInterval),
		overQuota:        api.NewCache[cloud.UID, bool](api.RefusalTTL),
		creating:         api.NewCache[cloud.UID, string](readLag),
		writtenTags:      api.NewCache[string, tags.Set](api.FactTTL),
	}
}
