package describe

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/probe"
)

const (
	lookupTimeout = 5 * time.Second
	// maxProbedAddresses is more than the zones of any region.
	maxProbedAddresses = 8
	probesAtOnce       = 32
)

// connect tries each TCP port at each address, since one zone can be broken alone.
func (w *walk) connect(ctx context.Context) {
	host := w.view.Addresses[0]
	addresses, err := resolve(ctx, host)
	if err != nil {
		w.add(cloud.StepConnection, cloud.Failed,
			"a new load balancer's name can take some minutes to resolve; else see this machine's DNS", "%v", err)
		return
	}
	balancer := lo.FromPtr(w.view.LoadBalancer)
	var ports []probe.Port
	for _, port := range w.service.Spec.Ports {
		if port.Protocol != corev1.ProtocolTCP {
			w.add(cloud.StepConnection, cloud.Untested, "", "port %s/%d: only TCP is probed", port.Protocol, port.Port)
			continue
		}
		listener := w.listenerOn(port.Port)
		for _, address := range addresses {
			ports = append(ports, probe.Port{
				Address:    netip.AddrPortFrom(address, uint16(port.Port)),
				Host:       host,
				EndsTLS:    len(listener.Certificates) > 0,
				Proxy:      listener.Proxy,
				Internal:   balancer.Exposure == cloud.ExposedInternal,
				Sources:    balancer.Sources,
				TargetPort: port.TargetPort.String(),
			})
		}
	}

	findings := make([]cloud.PathFinding, len(ports))
	var probes errgroup.Group
	probes.SetLimit(probesAtOnce)
	for i, port := range ports {
		probes.Go(func() error {
			findings[i] = probe.Run(ctx, port)
			return nil
		})
	}
	// No probe returns an error.
	_ = probes.Wait()
	if slices.ContainsFunc(w.findings, isFault) {
		// The cause is known, and a guess would lead away from it.
		for i := range findings {
			findings[i].Fix = ""
		}
	}
	w.findings = append(w.findings, findings...)
}

// resolve leaves out IPv6 if there is IPv4, because many machines have no route for it.
func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range found {
		found[i] = found[i].Unmap()
	}
	if slices.ContainsFunc(found, netip.Addr.Is4) {
		found = slices.DeleteFunc(found, netip.Addr.Is6)
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return found[:min(len(found), maxProbedAddresses)], err
}
