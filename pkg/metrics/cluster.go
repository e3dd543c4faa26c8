package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/servicestate"
)

// Cluster is what the leader's caches hold at the time of a scrape.
type Cluster struct {
	Services map[types.NamespacedName]servicestate.Status
	// WaitingNodes has the creation time of each Node that is not initialised yet.
	WaitingNodes []time.Time
}

var readCluster atomic.Pointer[func() Cluster]

// ReportCluster has each scrape call read. A standby never calls ReportCluster, so a sum
// over all replicas counts each Service and Node once.
func ReportCluster(read func() Cluster) { readCluster.Store(&read) }

// clusterGauges are made anew for each scrape, so a reason that is gone leaves no series.
type clusterGauges struct {
	services, down, longestWait *prometheus.GaugeVec
	nodesWaiting                prometheus.Gauge
}

func newClusterGauges() clusterGauges {
	return clusterGauges{
		services: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "mooring_services",
			Help: "Services by state (serving, down, idle, pending, degraded or refused) and reason.",
		}, []string{"state", "reason"}),
		// Prometheus gives the labels namespace and service to what it scrapes.
		down: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "mooring_service_down",
			Help: "1 for each Service that is down. The others have no series.",
		}, []string{"service_namespace", "service_name", "reason"}),
		longestWait: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "mooring_longest_wait_seconds",
			Help: "How long the oldest uninitialised Node, and the oldest pending Service, have waited.",
		}, []string{"kind"}),
		nodesWaiting: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "mooring_nodes_waiting",
			Help: "Nodes that still have the uninitialized taint.",
		}),
	}
}

type clusterCollector struct{}

func (clusterCollector) Describe(out chan<- *prometheus.Desc) {
	gauges := newClusterGauges()
	gauges.services.Describe(out)
	gauges.down.Describe(out)
	gauges.longestWait.Describe(out)
	gauges.nodesWaiting.Describe(out)
}

func (clusterCollector) Collect(out chan<- prometheus.Metric) {
	read := readCluster.Load()
	if read == nil {
		return
	}
	cluster, gauges := (*read)(), newClusterGauges()
	var serviceWait, nodeWait time.Duration
	gauges.services.WithLabelValues(string(servicestate.Serving), "Serving").Set(0)
	for name, status := range cluster.Services {
		gauges.services.WithLabelValues(string(status.State), string(status.Reason)).Inc()
		if status.State == servicestate.Down {
			gauges.down.WithLabelValues(name.Namespace, name.Name, string(status.Reason)).Set(1)
		}
		if status.State == servicestate.Pending {
			serviceWait = max(serviceWait, time.Since(status.Since))
		}
	}
	for _, created := range cluster.WaitingNodes {
		gauges.nodesWaiting.Inc()
		nodeWait = max(nodeWait, time.Since(created))
	}
	gauges.longestWait.WithLabelValues("Service").Set(serviceWait.Seconds())
	gauges.longestWait.WithLabelValues("Node").Set(nodeWait.Seconds())
	gauges.services.Collect(out)
	gauges.down.Collect(out)
	gauges.longestWait.Collect(out)
	gauges.nodesWaiting.Collect(out)
}
