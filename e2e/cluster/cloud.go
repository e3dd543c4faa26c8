//go:build cluster && linux

package cluster

import (
	"log"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
	"mooring.dev/mooring/e2e/dataplane"
)

const (
	cloudURL   = "http://" + gateway + ":8000"
	apiLatency = 20 * time.Millisecond
)

// Cloud is a simulated cloud: AWS or DigitalOcean.
type Cloud interface {
	// Kinds returns its kinds of load balancer.
	Kinds() []Kind
	// Writes returns the API calls that have asked for a change so far.
	Writes() []string
	// Resources returns the sorted IDs of what Mooring makes for Services: load balancers and their parts.
	Resources() []string
	// ClusterResources returns the sorted IDs of what Mooring keeps when the last Service has gone.
	ClusterResources() []string

	// start sets the simulator up, and returns its API, its load balancers and the speed of its clock.
	start(t *testing.T) (api http.Handler, source traffic.Source, timeScale float64)
	// launch adds the Node's instance, and returns its provider ID.
	launch(node *Node) string
	terminate(node *Node) error
	// prepare readies the account for a release's first install, and returns the chart's values and the credentials.
	prepare(t *testing.T, release Release) (values string, secret map[string]string)
	// commandLine returns the flags and the environment with which an operator's commands reach the account.
	commandLine() (flags, environment []string)
}

// Kind is a kind of load balancer.
type Kind struct {
	Name string
	// Annotations choose it for a Service.
	Annotations map[string]string
	// ProxyProtocol holds the further annotations that turn the PROXY protocol on. It is nil if the kind has none.
	ProxyProtocol map[string]string
	// PreservesClient says whether Nodes see the client's address.
	PreservesClient bool
	// TargetsPods says whether it can send traffic straight to pods.
	TargetsPods bool
	// CarriesUDP says whether it has UDP listeners.
	CarriesUDP bool
	// Sticky says whether it can keep a client's address on one target.
	Sticky bool
	// Detection is the longest that the default health checks take to stop the traffic to a dead Node,
	// in the test's time.
	Detection time.Duration
}

func (c *Cluster) startCloud(t *testing.T) {
	listener, err := net.Listen("tcp", cloudURL[len("http://"):])
	require.NoError(t, err)
	api, source, timeScale := c.Cloud.start(t)
	c.timeScale = timeScale
	server := &http.Server{Handler: api, ReadHeaderTimeout: Patience}
	go func() { c.fail(server.Serve(listener)) }()

	network, err := dataplane.Namespace("/proc/self/ns/net")
	require.NoError(t, err)
	logger := log.New(createLog(t, "dataplane"), "", log.Ltime|log.Lmicroseconds)
	c.Plane = dataplane.Start(source, dataplane.Options{
		Network: network, TimeScale: timeScale, MaxAge: apiLatency, Logf: logger.Printf,
		NAT: dataplane.NAT{Inside: netip.MustParsePrefix(vpcRange), Address: netip.MustParseAddr(natAddress)},
	})
}
