//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"mooring.dev/mooring/e2e/cluster/load"
)

// reach is how clients find a Service's load balancer. By default they keep the host that the status has when they
// start, and use in turn all of its addresses that DNS lets them keep.
type reach struct {
	host string
	// statusTTL, unless zero, is how long clients keep a host that has left the status.
	statusTTL time.Duration
}

// At returns the same Service, with requests that go to this load balancer, whatever the status says.
func (s *Service) At(host string) *Service {
	at := *s
	at.reach.host = host
	return &at
}

// FollowingStatus returns the same Service, with clients that use a DNS name which follows the status, as external-dns
// keeps one. Soon after the status changes, they use both the old and the new host for ttl, and then the new one.
func (s *Service) FollowingStatus(ttl time.Duration) *Service {
	following := *s
	following.reach.statusTTL = ttl
	return &following
}

// Dial returns the way from a client to a port of the load balancer. Each connection tries only one address.
func (s *Service) Dial(t *testing.T, client *Client, port int) load.Dial {
	t.Helper()
	name := &alias{ttl: s.reach.statusTTL, host: s.Host(t)}
	if name.ttl > 0 {
		go s.publishStatus(t.Context(), name)
	}
	resolver := s.cluster.Plane.NewResolver()
	return func(ctx context.Context) (net.Conn, error) {
		host := name.next()
		address, found := resolver.Next(s.Protocol, host, port)
		if !found {
			return nil, fmt.Errorf("DNS has no address for %q", host)
		}
		return client.Dial(ctx, s.Protocol, address)
	}
}

// publishTime is how long a change of the status takes to reach DNS. kube-proxy is quicker. It has to be, because it
// accepts the packets of a pass-through load balancer only once it has read the same status.
const publishTime = 3 * time.Second

// publishStatus keeps the alias at the host in the Service's status, even if that is none.
func (s *Service) publishStatus(ctx context.Context, name *alias) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if object, err := s.api.Get(ctx, s.Name, metav1.GetOptions{}); err == nil {
			time.AfterFunc(publishTime, func() { name.set(hostIn(object.Status)) })
		}
	}, 500*time.Millisecond)
}

// alias is a DNS name that leads to a host, as its clients have cached it.
type alias struct {
	ttl time.Duration

	mu     sync.Mutex
	host   string
	former []formerHost
	turn   int
}

type formerHost struct {
	host    string
	expires time.Time
}

func (a *alias) set(host string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if host != a.host {
		a.former = append(a.former, formerHost{a.host, time.Now().Add(a.ttl)})
		a.host = host
	}
}

// next takes the cached hosts in turn.
func (a *alias) next() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.former = slices.DeleteFunc(a.former, func(f formerHost) bool { return time.Now().After(f.expires) })
	a.turn = (a.turn + 1) % (len(a.former) + 1)
	if a.turn < len(a.former) {
		return a.former[a.turn].host
	}
	return a.host
}
