package health

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/report"
)

// KubeProxyPort is where kube-proxy answers a load balancer's health check for the whole Node.
const KubeProxyPort = 10256

// The settings that make KubeProxyPort answer.
const (
	K3sFix       = "start k3s on each Node with --kube-proxy-arg=healthz-bind-address=0.0.0.0"
	CiliumFix    = "set Cilium's Helm value kubeProxyReplacementHealthzBindAddr=0.0.0.0:10256"
	KubeProxyFix = "set kube-proxy's healthzBindAddress to 0.0.0.0:10256; with k3s, " + K3sFix +
		"; with Cilium in place of kube-proxy, " + CiliumFix
)

const (
	// maxProbed bounds the Nodes that one probe tries.
	maxProbed    = 16
	probeTimeout = 2 * time.Second
	// Services share a Node's answer for answerLife. Silence is slow to get, so it is kept longer.
	answerLife  = 2 * time.Second
	silenceLife = time.Minute
)

// NeedsProbe reports whether the pool depends on KubeProxyPort, in a cloud that does not say
// whether that answers.
func NeedsProbe(pool cloud.PoolInfo) bool {
	return !pool.ReportsHealth && pool.Holds != cloud.PodTargets && pool.HealthCheck.Port == KubeProxyPort
}

// Probe is what came of connecting to KubeProxyPort. A Node that is silent counts for nothing,
// since a firewall may admit only the load balancer.
type Probe struct {
	// Answered means that some Node took the connection.
	Answered bool
	// Refused names Nodes on which nothing listens.
	Refused []string
}

// FromProbe finds a fault only if some Node refused, and none answered.
func FromProbe(probe Probe) Verdict {
	if probe.Answered || len(probe.Refused) == 0 {
		return Healthy()
	}
	return fault(report.HealthCheckUnanswered, KubeProxyFix,
		"nothing answers the load balancer's health check on port %d of the Nodes (%s)",
		KubeProxyPort, cloud.Summarize(probe.Refused))
}

// Network is the machine on which a Prober runs.
type Network interface {
	// Addresses returns the machine's own.
	Addresses() ([]netip.Addr, error)
	// Connect opens a TCP connection and closes it.
	Connect(ctx context.Context, to netip.AddrPort) error
}

// Host is the real Network.
type Host struct{}

// Addresses implements Network.
func (Host) Addresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, address := range found {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses, err
}

// Connect implements Network.
func (Host) Connect(ctx context.Context, to netip.AddrPort) error {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return connection.Close()
}

// Prober connects to the Nodes' KubeProxyPort.
type Prober struct {
	network Network
	answers *cache.Expiring
}

// NewProber makes a Prober.
func NewProber(network Network) *Prober {
	return &Prober{network: network, answers: cache.NewExpiring()}
}

// IsOnNode reports whether this machine is one of the Nodes. Only then may Probe be used:
// anywhere else, the Nodes' private addresses may be those of a stranger.
func (p *Prober) IsOnNode(nodes []*corev1.Node) bool {
	own, err := p.network.Addresses()
	return err == nil && slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
		return slices.Contains(own, internalAddress(node))
	})
}

// internalAddress returns the zero value if the Node has none.
func internalAddress(node *corev1.Node) netip.Addr {
	for _, entry := range node.Status.Addresses {
		if address, err := netip.ParseAddr(entry.Address); err == nil && entry.Type == corev1.NodeInternalIP {
			return address
		}
	}
	return netip.Addr{}
}

// Probe tries one of the Ready Nodes and, unless that answers, a sample of the others.
func (p *Prober) Probe(ctx context.Context, nodes []*corev1.Node) Probe {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		return !isReady(node) || !internalAddress(node).IsValid()
	})
	if len(nodes) == 0 {
		return Probe{}
	}
	if p.ask(ctx, nodes[0]) == answered {
		return Probe{Answered: true}
	}
	sample := make([]*corev1.Node, min(len(nodes), maxProbed))
	answers := make([]answer, len(sample))
	var asking sync.WaitGroup
	for i := range sample {
		sample[i] = nodes[i*len(nodes)/len(sample)]
		asking.Go(func() { answers[i] = p.ask(ctx, sample[i]) })
	}
	asking.Wait()

	probe := Probe{Answered: slices.Contains(answers, answered)}
	for i, node := range sample {
		if answers[i] == refused {
			probe.Refused = append(probe.Refused, node.Name)
		}
	}
	slices.Sort(probe.Refused)
	return probe
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}

type answer int

const (
	silent answer = iota
	answered
	refused
)

func (p *Prober) ask(ctx context.Context, node *corev1.Node) answer {
	to := netip.AddrPortFrom(internalAddress(node), KubeProxyPort)
	if known, found := p.answers.Get(to); found {
		return known.(answer)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := p.network.Connect(ctx, to)
	switch {
	case err == nil:
		p.answers.Set(to, answered, answerLife)
		return answered
	case errors.Is(err, syscall.ECONNREFUSED):
		p.answers.Set(to, refused, answerLife)
		return refused
	}
	p.answers.Set(to, silent, silenceLife)
	return silent
}
