package testclouds

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/providers/aws"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// consoleKey signs the TestCloud's own calls, which are neither counted nor disturbed.
const consoleKey = "AKIAWORLDCONSOLE0000"

// AWS is the TestCloud of the AWS simulator: one VPC with three zones, and a node
// security group for each cluster.
type AWS struct {
	base
	faultInjector
	// Sim and Account offer what only this cloud can do. The TestCloud owns Sim's hook.
	Sim     *awssim.Sim
	Account *awssim.Account

	classic   bool
	accountID string
	// holders is nil unless the TestCloud is confined.
	holders *holders
	// network belongs to no cluster, and second has its subnets on SecondNetwork by zone.
	network *awssim.Environment
	second  map[string]awssim.Subnet
	// routeTables get the pod routes.
	routeTables []string
	// moreSettings are further lines of the config.
	moreSettings []string

	clustersMu sync.Mutex
	clusters   map[cloud.ClusterID]*awssim.Environment
}

// NewAWS makes a TestCloud with network load balancers.
func NewAWS(t cloudtest.T) *AWS { return newAWS(t, false, awssim.DefaultAccountID) }

// NewAWSClassic makes a TestCloud with classic load balancers.
func NewAWSClassic(t cloudtest.T) *AWS { return newAWS(t, true, awssim.DefaultAccountID) }

func newAWS(t cloudtest.T, classic bool, accountID string) *AWS {
	w := &AWS{base: base{t: t}, Sim: awssim.New(), classic: classic, second: map[string]awssim.Subnet{}}
	t.Cleanup(w.Sim.Close)
	w.accountID = accountID
	if confineAll {
		w.Confined()
	}
	w.Sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, AccountID: accountID})
	w.Sim.SetKey(awssim.Key{ID: consoleKey, AccountID: accountID})
	w.Sim.SetHook(w.hook)
	w.Account = w.Sim.In(accountID, awssim.DefaultRegion)

	w.network = w.Account.AddEnvironment("untagged")
	w.clusters = map[cloud.ClusterID]*awssim.Environment{"": w.network}
	w.Account.SetTags(w.network.NodeGroup.ID, nil)
	w.Account.SetTags(w.network.PrivateRoutes.ID, nil)
	for i, subnet := range w.network.Private {
		w.second[subnet.Zone] = w.Account.AddSubnet(awssim.Subnet{
			VPCID: subnet.VPCID, Zone: subnet.Zone, CIDR: fmt.Sprintf("10.9.%d.0/18", 64*i),
		})
	}
	spare := w.Account.AddRouteTable(awssim.RouteTable{VPCID: w.network.VPC.ID})
	w.routeTables = []string{w.network.PrivateRoutes.ID, spare.ID}
	for _, item := range w.Items() {
		w.fixture(item.ID)
	}
	return w
}

// Environment returns the network, with the cluster's node security group.
func (w *AWS) Environment(cluster cloud.ClusterID) *awssim.Environment {
	w.clustersMu.Lock()
	defer w.clustersMu.Unlock()
	if w.clusters[cluster] == nil {
		env := w.network.Neighbor(string(cluster))
		w.fixture(cloud.ResourceID(env.NodeGroup.ID), cloud.ResourceID(env.NodeGroup.Rules[0].ID))
		w.clusters[cluster] = env
	}
	return w.clusters[cluster]
}

// Profile implements cloudtest.TestCloud.
func (w *AWS) Profile() cloudtest.Profile {
	profile := cloudtest.Profile{
		PodTargets: !w.classic, TargetGroups: !w.classic, UDP: !w.classic, AddressTargets: !w.classic,
		Interfaces: true, Rules: true, RouteTables: len(w.routeTables),
		Plantable: []cloud.Kind{cloud.KindLoadBalancer, cloud.KindSecurityGroup, cloud.KindVolume, cloud.KindSnapshot},
	}
	if w.classic {
		profile.Annotations = map[string]string{"service.beta.kubernetes.io/aws-load-balancer-type": "classic"}
	}
	return profile
}

func (w *AWS) settings() []string {
	return append([]string{
		"region: " + awssim.DefaultRegion, "vpcID: " + w.network.VPC.ID,
		"routeTables: [" + strings.Join(w.routeTables, ", ") + "]",
	}, w.moreSettings...)
}

// Driver implements cloudtest.TestCloud.
func (w *AWS) Driver(cluster cloud.ClusterID) cloud.Driver {
	driver := &aws.Driver{Transport: w.Sim}
	w.resolve(driver, w.settings(), []string{
		"AWS_ENDPOINT_URL=" + nowhere, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + w.accessKey(cluster), "AWS_SECRET_ACCESS_KEY=simulated",
	})
	w.confine(cluster, driver)
	return driver
}

// Access implements cloudtest.TestCloud.
func (w *AWS) Access(cluster cloud.ClusterID) cloudtest.Access {
	return cloudtest.Access{
		Config: config("aws", cluster, w.settings()...), Env: w.Sim.Environ(awssim.DefaultAccessKey),
	}
}

// OtherAccount implements cloudtest.TestCloud.
func (w *AWS) OtherAccount() cloudtest.TestCloud { return newAWS(w.t, w.classic, "222222222222") }

func awsTags(clusters ...cloud.ClusterID) awssim.Tags {
	tags := awssim.Tags{}
	for _, cluster := range clusters {
		if cluster != "" {
			tags["kubernetes.io/cluster/"+string(cluster)] = "owned"
		}
	}
	return tags
}

// Launch implements cloudtest.TestCloud. EC2 names instances after their addresses.
func (w *AWS) Launch(machines ...cloudtest.Machine) []cloud.Instance {
	var instances []cloud.Instance
	for _, machine := range machines {
		nic := awssim.Interface{PublicIP: hostIn("198.18", w.next()).String()}
		if machine.Address.IsValid() {
			nic.SubnetID, nic.PrivateIPs = w.network.Public[0].ID, []string{machine.Address.String()}
		}
		if !machine.IPv6 {
			nic.IPv6s = []string{}
		}
		in := w.Environment(cmp.Or(machine.Clusters...)).AddNode(awssim.Instance{
			Tags: awsTags(machine.Clusters...), Interfaces: []awssim.Interface{nic},
		})
		nic = in.Interfaces[0]
		addresses := []cloud.Address{
			{IP: netip.MustParseAddr(nic.PrivateIPs[0])}, {IP: netip.MustParseAddr(nic.PublicIP), Public: true},
		}
		for _, ip := range nic.IPv6s {
			addresses = append(addresses, cloud.Address{IP: netip.MustParseAddr(ip)})
		}
		instances = append(instances, cloud.Instance{
			ID: cloud.InstanceID(in.ID), ProviderID: in.ProviderID(), State: cloud.Running,
			Region: awssim.DefaultRegion, Zone: in.Zone,
			Size:     cloud.Size{Type: in.Type, CPUs: 2, MemoryMiB: 8192},
			Clusters: machine.Clusters, Names: []string{in.PrivateDNSName}, Hostname: in.PrivateDNSName,
			PrivateDNS: in.PrivateDNSName,
			Interfaces: []cloud.Interface{{ID: nic.ID, Subnet: cloud.SubnetID(nic.SubnetID), Addresses: addresses,
				SecurityGroups: nic.SecurityGroupIDs}},
		})
	}
	return instances
}

// Stop implements cloudtest.TestCloud.
func (w *AWS) Stop(id cloud.InstanceID) { w.Account.SetInstanceState(string(id), awssim.Stopped) }

// Start implements cloudtest.TestCloud.
func (w *AWS) Start(id cloud.InstanceID) { w.Account.SetInstanceState(string(id), awssim.Running) }

// Terminate implements cloudtest.TestCloud.
func (w *AWS) Terminate(id cloud.InstanceID) {
	w.Account.SetInstanceState(string(id), awssim.Terminated)
}

// Resize implements cloudtest.TestCloud.
func (w *AWS) Resize(id cloud.InstanceID) cloud.Size {
	size := cloud.Size{Type: "m5.2xlarge", CPUs: 8, MemoryMiB: 32768}
	w.Account.SetInstanceType(string(id), size.Type)
	return size
}

// Attach implements cloudtest.TestCloud. The interface has a security group of its own.
func (w *AWS) Attach(id cloud.InstanceID) netip.Addr {
	in := w.Account.State().Instances[string(id)]
	group := w.Account.AddSecurityGroup(awssim.SecurityGroup{VPCID: in.VPCID, Tags: in.Tags})
	w.fixture(cloud.ResourceID(group.ID))
	nic := w.Account.AttachInterface(in.ID, awssim.Interface{
		SubnetID: w.second[in.Zone].ID, SecurityGroupIDs: []string{group.ID},
	})
	return netip.MustParseAddr(nic.PrivateIPs[0])
}

// Detach implements cloudtest.TestCloud.
func (w *AWS) Detach(id cloud.InstanceID, address netip.Addr) {
	nics := w.Account.State().Instances[string(id)].Interfaces
	at := slices.IndexFunc(nics, func(nic awssim.Interface) bool {
		return slices.Contains(nic.PrivateIPs, address.String())
	})
	if at < 0 {
		w.t.Fatalf("test cloud: instance %s has no address %s", id, address)
	}
	w.Account.DetachInterface(nics[at].ID)
}

// AddPodAddress implements cloudtest.TestCloud. It counts from the middle of the subnet,
// because the simulator gives out addresses from the start.
func (w *AWS) AddPodAddress(id cloud.InstanceID) netip.Addr {
	state := w.Account.State()
	nic := state.Instances[string(id)].Interfaces[0]
	subnet := netip.MustParsePrefix(state.Subnets[nic.SubnetID].CIDR)
	ip := subnet.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])+1<<(31-subnet.Bits())+uint32(w.next()))
	address := netip.AddrFrom4(ip)
	w.Account.AssignAddresses(nic.ID, address.String())
	return address
}

// Calls implements cloudtest.TestCloud.
func (w *AWS) Calls() []cloudtest.Call {
	var calls []cloudtest.Call
	for _, call := range w.Sim.Calls() {
		if call.AccessKey != consoleKey {
			throttled := call.Result == awsCode(call, cloud.Throttled)
			calls = append(calls, cloudtest.Call{
				Operation: string(call.Service) + ":" + call.Action, Write: call.Write, Throttled: throttled,
			})
		}
	}
	return calls
}

// awsCode returns the service's own error code for the kind.
func awsCode(call awssim.Call, kind cloud.ErrorKind) string {
	if call.Service == awssim.EC2 {
		return cmp.Or(map[cloud.ErrorKind]string{
			cloud.Throttled: "RequestLimitExceeded", cloud.Denied: "AuthFailure",
		}[kind], "InternalError")
	}
	return cmp.Or(map[cloud.ErrorKind]string{
		cloud.Throttled: "ThrottlingException", cloud.Denied: "ExpiredToken",
	}[kind], "InternalFailure")
}

func (w *AWS) hook(call awssim.Call) awssim.Fault {
	if call.AccessKey == consoleKey {
		return awssim.Fault{}
	}
	w.offerForAdoption(call)
	fault, trouble := w.strike(callKind{
		write: call.Write, listing: call.IsList(), readsInstances: call.Action == "DescribeInstances",
	})
	switch {
	case trouble.expired:
		return awssim.Fail(awsCode(call, cloud.Denied))
	case fault.Effect == cloudtest.Fail:
		return awssim.Fail(awsCode(call, fault.Kind))
	case fault.Effect == cloudtest.Hang:
		return awssim.Hang()
	case trouble.blocked && call.Action == "DeleteSecurityGroup":
		return awssim.Fail("DependencyViolation")
	case trouble.quota != nil && call.Action == "CreateLoadBalancer" && len(w.LoadBalancers()) >= *trouble.quota:
		return awssim.Fail("TooManyLoadBalancers")
	case fault.Effect == cloudtest.LoseReply:
		return awssim.LoseReply()
	case fault.Effect == cloudtest.EmptyReply:
		return awssim.EmptyList()
	case fault.Effect == cloudtest.ShiftPages:
		return awssim.ShiftList()
	case fault.Effect == cloudtest.StaleInstances:
		return awssim.StaleInstances()
	}
	return awssim.Fault{}
}

// FillQuota implements cloudtest.TestCloud.
func (w *AWS) FillQuota() { w.limit(len(w.LoadBalancers())) }

// Heal implements cloudtest.TestCloud.
func (w *AWS) Heal() {
	w.clear()
	w.Sim.SetHook(w.hook)
}

// SetTiming implements cloudtest.TestCloud.
func (w *AWS) SetTiming(timing cloudtest.Timing) {
	w.Sim.Configure(func(o *awssim.Options) {
		o.Latency, o.Throttle, o.ReadLag = timing.Latency, timing.RateLimits, timing.ReadLag
		o.ProvisionTime, o.InterfaceLinger = timing.Settle, timing.Settle
		o.RegistrationTime = timing.Warmup
		o.ChecksNeedRules = timing.ChecksNeedRules
	})
}
