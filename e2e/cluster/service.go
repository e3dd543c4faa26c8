//go:build cluster && linux

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
	"mooring.dev/mooring/e2e/cluster/load"
)

// WebPort is the port that a new Service has.
const WebPort = 80

// Service is a Service of type LoadBalancer.
type Service struct {
	Name string
	Kind Kind
	// Protocol is that of the test's requests.
	Protocol traffic.Protocol

	// reach is how clients find the load balancer.
	reach   reach
	cluster *Cluster
	api     typedcorev1.ServiceInterface
}

// Change edits a Service.
type Change func(*corev1.Service)

// Port returns a Service port that leads to the workload's plain HTTP port.
func Port(number int32) corev1.ServicePort {
	return corev1.ServicePort{Name: fmt.Sprint("port-", number), Port: number, TargetPort: intstr.FromString("http")}
}

// Expose creates the Service KIND-NAME for the pods with the label app=APP. It does not wait.
func (c *Cluster) Expose(t *testing.T, kind Kind, name, app string, changes ...Change) *Service {
	t.Helper()
	object := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, Name: kind.Name + "-" + name, Annotations: maps.Clone(kind.Annotations),
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": app},
			Ports: []corev1.ServicePort{Port(WebPort)},
		},
	}
	for _, change := range changes {
		change(object)
	}
	s := &Service{Name: object.Name, Kind: kind, cluster: c, api: c.Kube.CoreV1().Services(object.Namespace)}
	_, err := s.api.Create(t.Context(), object, metav1.CreateOptions{})
	require.NoError(t, err)
	return s
}

// OverUDP returns the same Service, with requests that go to its UDP ports.
func (s *Service) OverUDP() *Service {
	udp := *s
	udp.Protocol = traffic.UDP
	return &udp
}

// Get returns the Service as it is now.
func (s *Service) Get(t *testing.T) *corev1.Service {
	t.Helper()
	object, err := s.api.Get(t.Context(), s.Name, metav1.GetOptions{})
	require.NoError(t, err)
	return object
}

// Edit makes the changes in one update.
func (s *Service) Edit(t *testing.T, changes ...Change) {
	t.Helper()
	require.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := s.Get(t)
		for _, change := range changes {
			change(object)
		}
		_, err := s.api.Update(t.Context(), object, metav1.UpdateOptions{})
		return err
	}))
}

// Host waits for the Service's status, and returns the address or host name in it.
func (s *Service) Host(t *testing.T) (host string) {
	t.Helper()
	if s.reach.host != "" {
		return s.reach.host
	}
	s.cluster.Await(t, "the address of "+s.Name, func() error {
		status := s.Get(t).Status
		if host = hostIn(status); host == "" {
			return fmt.Errorf("the conditions are %v", status.Conditions)
		}
		return nil
	})
	return host
}

func hostIn(status corev1.ServiceStatus) string {
	ingress := lo.FirstOrEmpty(status.LoadBalancer.Ingress)
	return cmp.Or(ingress.IP, ingress.Hostname)
}

func (s *Service) address(t *testing.T, port int) netip.AddrPort {
	t.Helper()
	address, ok := s.cluster.Plane.AddressFor(s.Protocol, s.Host(t), port)
	require.True(t, ok, "the status of %s names no load balancer", s.Name)
	return address
}

// RequestFromPod has the workload's pod with this address send one request to WebPort of the load balancer.
func (s *Service) RequestFromPod(t *testing.T, pod netip.Addr) (load.Reply, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp4", netip.AddrPortFrom(pod, HTTPPort).String())
	}
	return load.Via(ctx, dial, s.address(t, WebPort))
}

// AwaitWarning waits for a Warning Event on the Service that has this text in its message.
func (s *Service) AwaitWarning(t *testing.T, text string) {
	t.Helper()
	options := metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + s.Name}
	s.cluster.Await(t, fmt.Sprintf("a Warning about %q on %s", text, s.Name), func() error {
		events, err := s.cluster.Kube.CoreV1().Events(Namespace).List(t.Context(), options)
		if err != nil {
			return err
		}
		var messages []string
		for _, event := range events.Items {
			if strings.Contains(event.Message, text) {
				return nil
			}
			messages = append(messages, event.Message)
		}
		return fmt.Errorf("its Warnings are %q", messages)
	})
}

// Request sends one request. It gives up soon, because a port without a listener does not answer at all.
func (s *Service) Request(t *testing.T, client *Client, port int) (load.Reply, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	// One request has no time to follow the status.
	return load.Once(ctx, s.FollowingStatus(0).Dial(t, client, port))
}

// AwaitReplies waits until ten requests in a row are answered, and check accepts their replies. check may be nil.
func (s *Service) AwaitReplies(t *testing.T, client *Client, port int, check func([]load.Reply) error) {
	t.Helper()
	s.cluster.Await(t, fmt.Sprintf("replies from port %d of %s", port, s.Name), func() (err error) {
		replies := make([]load.Reply, 10)
		for i := range replies {
			if replies[i], err = s.Request(t, client, port); err != nil {
				return err
			}
		}
		if check == nil {
			return nil
		}
		return check(replies)
	})
}

// AwaitServing is AwaitHealthy, and then waits until Client is answered.
func (s *Service) AwaitServing(t *testing.T, targets ...netip.Addr) {
	t.Helper()
	s.AwaitHealthy(t, targets...)
	s.AwaitReplies(t, s.cluster.Client, WebPort, nil)
}

// AwaitHealthy waits until the Service is ready, and these targets and no others are healthy.
func (s *Service) AwaitHealthy(t *testing.T, targets ...netip.Addr) {
	t.Helper()
	host := s.Host(t)
	s.cluster.Await(t, s.Name+" to serve", func() error {
		if conditions := s.Get(t).Status.Conditions; !meta.IsStatusConditionTrue(conditions, "LoadBalancerReady") {
			return fmt.Errorf("the conditions are %v", conditions)
		}
		if healthy := lo.Uniq(s.cluster.Plane.HealthyTargets(host)); !lo.ElementsMatch(healthy, targets) {
			return fmt.Errorf("the healthy targets are %v, not %v", healthy, targets)
		}
		return nil
	})
}

// StartLoad sends requests from Client to WebPort of each Service, until its run is stopped or the test ends.
func StartLoad(t *testing.T, options load.Options, services ...*Service) []*load.Run {
	t.Helper()
	runs := lo.Map(services, func(s *Service, _ int) *load.Run {
		run := load.Start(s.Dial(t, s.cluster.Client, WebPort), options)
		t.Cleanup(func() { run.Stop() })
		return run
	})
	// What the test does next must meet open connections, and slow requests in flight.
	for i, run := range runs {
		services[i].cluster.Await(t, "the first requests", func() error {
			if len(run.Result().Of(load.Slow)) == 0 {
				return errors.New("no slow request has ended")
			}
			return nil
		})
	}
	return runs
}

// Addresses returns the Nodes' addresses.
func Addresses(nodes ...*Node) []netip.Addr {
	return lo.Map(nodes, func(node *Node, _ int) netip.Addr { return node.Address })
}
