package describe

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/cleanup"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/render"
)

// Node is everything on and around a Node.
type Node struct {
	Name       string   `json:"name"`
	Ready      bool     `json:"ready"`
	Taints     []string `json:"taints,omitempty"`
	ProviderID string   `json:"providerID,omitempty"`
	// Problems are what Mooring holds against the Node.
	Problems []string        `json:"problems,omitempty"`
	Instance *cloud.Instance `json:"instance"`
	// Networks come from the instance, or without one from the Node's annotations.
	Networks      map[cloud.NetworkName][]netip.Addr `json:"networks"`
	LoadBalancers []Targeting                        `json:"loadBalancers"`
	Workload
	Events []Event `json:"events"`
	Hidden Hidden  `json:"hidden,omitempty"`
}

// Targeting is a load balancer that sends traffic to a Node.
type Targeting struct {
	ID      cloud.ResourceID         `json:"id"`
	Name    string                   `json:"name"`
	Service string                   `json:"service,omitempty"`
	Targets []cloud.RegisteredTarget `json:"targets"`
}

// Node describes the Node of that name.
func (d *Describer) Node(ctx context.Context, name string) (*Node, error) {
	node, err := d.Cluster.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	view := &Node{Name: name, Ready: nodes.IsReady(node), ProviderID: node.Spec.ProviderID,
		Networks: recordedNetworks(node), Hidden: Hidden{}}
	for _, taint := range node.Spec.Taints {
		view.Taints = append(view.Taints, taint.ToString())
	}

	err = d.findInstance(ctx, node, view)
	view.Hidden.note(SectionInstance, err)
	if err == nil {
		view.LoadBalancers, err = d.targeting(ctx, view.Instance)
	}
	view.Hidden.note(SectionBalancers, err)
	view.Workload, err = d.workload(ctx, node)
	view.Hidden.note(SectionPods, err)
	view.Events, err = d.events(ctx, "Node", node, "")
	view.Hidden.note(SectionEvents, err)
	return view, nil
}

func recordedNetworks(node *corev1.Node) map[cloud.NetworkName][]netip.Addr {
	networks := map[cloud.NetworkName][]netip.Addr{}
	for key, value := range node.Annotations {
		name, isNetwork := strings.CutPrefix(key, nodes.NetworkPrefix)
		for text := range strings.SplitSeq(value, ",") {
			if ip, err := netip.ParseAddr(text); isNetwork && err == nil {
				networks[cloud.NetworkName(name)] = append(networks[cloud.NetworkName(name)], ip)
			}
		}
	}
	return networks
}

func (d *Describer) findInstance(ctx context.Context, node *corev1.Node, view *Node) error {
	if err := d.cloudFault(); err != nil {
		return err
	}
	instance, update, err := d.Core.Instances.Plan(ctx, node)
	if cloud.IsRefusal(err) {
		view.Problems = []string{err.Error()}
	} else if err != nil {
		return err
	}
	for _, warning := range update.Warnings {
		view.Problems = append(view.Problems, warning.Message)
	}
	if instance == nil {
		return nil
	}
	view.Instance, view.Networks = instance, map[cloud.NetworkName][]netip.Addr{}
	set := d.Core.Settings.Networks
	for _, name := range set.Names() {
		if addresses := set.Addresses(instance, name); len(addresses) > 0 {
			view.Networks[name] = addresses
		}
	}
	return nil
}

// targeting asks the cloud, so it shows what is so and not what should be.
func (d *Describer) targeting(ctx context.Context, instance *cloud.Instance) ([]Targeting, error) {
	if instance == nil {
		return []Targeting{}, nil
	}
	listing, err := d.Core.Backend.ListResources(ctx, cloud.Scope{
		Cluster: d.Core.Identity.Cluster.ID, ControllerMade: true,
	})
	if err != nil {
		return nil, err
	}
	balancers := slices.DeleteFunc(cleanup.Sorted(listing.Resources), func(r cloud.Resource) bool {
		return r.Kind != cloud.KindLoadBalancer
	})
	found := make([]Targeting, len(balancers))
	var reads errgroup.Group
	reads.SetLimit(8)
	for i, balancer := range balancers {
		reads.Go(func() error {
			found[i] = Targeting{ID: balancer.ID, Name: balancer.Label(), Service: balancer.Service.String()}
			read, err := d.read(ctx, balancer)
			if read == nil {
				return err
			}
			pools, err := read.pools(ctx)
			for _, pool := range pools {
				for _, target := range pool.targets {
					if isTarget(instance, target) {
						found[i].Targets = append(found[i].Targets, target)
					}
				}
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(found, func(t Targeting) bool { return len(t.Targets) == 0 }), nil
}

func isTarget(instance *cloud.Instance, target cloud.RegisteredTarget) bool {
	if !strings.ContainsAny(target.ID, ".:") {
		return target.ID == string(instance.ID)
	}
	ip, err := netip.ParseAddr(target.ID)
	return target.ID == string(instance.ID) || err == nil && instance.HasAddress(ip)
}

// Page lays the description out for people.
func (n *Node) Page() *render.Page {
	var page render.Page
	rows := [][]string{{"Node:", n.Name + map[bool]string{true: " (Ready)", false: " (NotReady)"}[n.Ready]}}
	if len(n.Taints) > 0 {
		rows = append(rows, []string{"Taints:", render.Join(n.Taints)})
	}
	for _, problem := range n.Problems {
		rows = append(rows, []string{"Problem:", problem})
	}
	if instance := n.Instance; instance != nil {
		rows = append(rows, []string{"Instance:",
			fmt.Sprintf("%s (%s) in %s", instance.ID, instance.State, cmp.Or(instance.Zone, instance.Region))},
			[]string{"Size:", sizeText(instance)})
	} else {
		rows = append(rows, []string{"Instance:", cmp.Or(n.Hidden[SectionInstance], "none")})
	}
	page.Table("", rows...)

	if n.Instance != nil {
		page.Heading("Interfaces:")
		page.Table("  ", n.interfaceRows()...)
	} else if len(n.Networks) > 0 {
		page.Heading("Networks, as recorded on the Node:")
		page.Table("  ", n.networkRows()...)
	}
	if n.Hidden.heading(&page, SectionBalancers, "Load balancers", len(n.LoadBalancers)) {
		rows := [][]string{{"SERVICE", "NAME", "PORTS"}}
		for _, balancer := range n.LoadBalancers {
			rows = append(rows, []string{balancer.Service, balancer.Name, healthText(balancer.Targets)})
		}
		page.Table("  ", rows...)
	}
	if n.Hidden.heading(&page, SectionPods, "Pods", len(n.Pods)) {
		page.Table("  ", n.rows()...)
	}
	n.Hidden.printEvents(&page, "Recent Events", n.Events)
	return &page
}

func sizeText(instance *cloud.Instance) string {
	size, parts := instance.Size, []string{instance.Size.Type}
	if size.CPUs > 0 {
		parts = append(parts, render.Count(size.CPUs, "CPU"))
	}
	if size.MemoryMiB > 0 {
		parts = append(parts, fmt.Sprintf("%d MiB", size.MemoryMiB))
	}
	if size.GPUs > 0 {
		parts = append(parts, render.Count(size.GPUs, "GPU"))
	}
	return render.Join(append(parts, nodes.CapacityType(instance)))
}

// interfaceRows has a row for each interface and set of networks, so that it is plain
// which address is on which.
func (n *Node) interfaceRows() [][]string {
	rows := [][]string{{"DEVICE", "SUBNET", "NETWORK", "ADDRESSES"}}
	for _, nic := range n.Instance.Interfaces {
		var order []string
		addresses := map[string][]string{}
		for _, address := range nic.Addresses {
			names := render.Join(slices.DeleteFunc(slices.Sorted(maps.Keys(n.Networks)),
				func(name cloud.NetworkName) bool {
					return !slices.Contains(n.Networks[name], address.IP)
				}))
			if addresses[names] == nil {
				order = append(order, names)
			}
			addresses[names] = append(addresses[names], address.IP.String())
		}
		device, subnet := strconv.Itoa(nic.DeviceIndex), string(nic.Subnet)
		for _, names := range order {
			rows = append(rows, []string{device, subnet, names, cloud.Summarize(addresses[names])})
			device, subnet = "", ""
		}
	}
	return rows
}

func (n *Node) networkRows() [][]string {
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(n.Networks)) {
		var addresses []string
		for _, ip := range n.Networks[name] {
			addresses = append(addresses, ip.String())
		}
		rows = append(rows, []string{string(name), cloud.Summarize(addresses)})
	}
	return rows
}

// healthText gives each port with its health, where the cloud reports them.
func healthText(targets []cloud.RegisteredTarget) string {
	var parts []string
	for _, target := range targets {
		port := ""
		if target.Port != 0 {
			port = strconv.Itoa(int(target.Port))
		}
		text := cmp.Or(strings.TrimSpace(port+" "+string(target.Health)), "registered")
		if target.Reason != "" {
			text += " (" + target.Reason + ")"
		}
		parts = append(parts, text)
	}
	return render.Join(parts)
}
