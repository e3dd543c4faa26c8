package teardown_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/e2e/teardown"
	"mooring.dev/mooring/pkg/cleanup"
	awssim "mooring.dev/mooring/providers/aws/sim"
	awsteardown "mooring.dev/mooring/providers/aws/teardown"
)

// These tests ask what proves that something may be destroyed, or that nothing is left.

func (f *fixture) deny(action string) {
	f.sim.SetHook(func(call awssim.Call) awssim.Fault {
		if call.Action == action {
			return awssim.Fail("UnauthorizedOperation")
		}
		return awssim.Fault{}
	})
}

var byVelero = teardown.Tags{"velero.io/backup": "nightly-20260101", "velero.io/pv": "pvc-1"}

func TestBackupsStay(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		owned := teardown.Owned(blue)
		volume := f.Volume("", owned)
		plain := f.Snapshot(volume, owned)
		copied := f.sim.AddSnapshot(awssim.Snapshot{
			Description: "[Copied snap-0123456789abcdef0 from eu-west-1]", Tags: awssim.Tags(owned),
		})
		backups := map[string]string{
			f.Snapshot(volume, owned.With(byVelero)):                                               "Velero",
			f.Snapshot(volume, owned.With(teardown.Tags{"aws:backup:source-resource": volume})):    "AWS Backup",
			f.Snapshot(volume, owned.With(teardown.Tags{"aws:dlm:lifecycle-policy-id": "policy"})): "Data Lifecycle Manager",
			copied.ID: "copying another snapshot",
		}
		plan := f.tearDown()
		f.requireGone(volume, plain)
		for id, tool := range backups {
			f.requireKept(id)
			assert.Contains(f, reason(plan, id), "it is a backup, made by "+tool)
		}
	})
}

func TestARestoredVolumeStaysAndIsNoSignOfLife(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		restored := teardown.Owned(blue).With(byVelero)
		theirs := f.Kubeadm(neighbor, f.Network(nil, nil), 1)
		detached := f.Volume("", restored)
		f.Volume(theirs.Nodes[0], restored)
		assert.Empty(f, cleanup.SignsOfLife(blue, f.search().Resources))

		ours := f.Instance(theirs.Private[0], "", teardown.Owned(blue))
		part := f.sim.AddVolume(awssim.Volume{InstanceID: ours, DeleteOnTermination: true, Tags: awssim.Tags(restored)})
		before := f.Existing()
		plan := f.tearDown()
		f.requireExactly(before)
		assert.Contains(f, reason(plan, detached), "restored from a backup by Velero")
		assert.Contains(f, reason(plan, ours), "deleting it would delete volume "+part.ID)
	})
}

func TestAVolumeOnAnUntaggedMachineShowsThatTheClusterIsAlive(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		machine := f.Instance(f.Network(nil, nil).Private[0], "", nil)
		f.sim.AddVolume(awssim.Volume{InstanceID: machine, Tags: awssim.ClusterTags(blue)})
		f.Volume("", teardown.Owned(blue))
		time.Sleep(2 * time.Hour)
		request := cleanup.Request{Cluster: blue, Include: []cloud.Kind{cloud.KindVolume}}
		abandoned := func() bool {
			fleet, err := cleanup.SearchFleet(f.Context(), f.backend())
			require.NoError(f, err)
			return cleanup.Summarize(fleet, "", time.Now())[0].Abandoned
		}
		assert.ErrorContains(f, request.Check(f.search()), "seems alive")
		assert.False(f, abandoned())

		f.sim.SetInstanceState(machine, awssim.Stopped)
		assert.NoError(f, request.Check(f.search()))
		assert.True(f, abandoned())
	})
}

func TestALoadBalancerInAnotherVPCKeepsTheInstancesThatItTargets(t *testing.T) {
	type route int
	const (
		none route = iota
		peering
		transitGateway
	)
	for name, test := range map[string]struct {
		by    route
		cidr  string
		keeps bool
	}{
		"peered":                   {peering, "172.16.0.0/16", true},
		"behind a transit gateway": {transitGateway, "172.16.0.0/16", true},
		"not connected":            {none, "172.16.0.0/16", false},
		"with the same range, so it means its own address": {transitGateway, "10.0.0.0/16", false},
	} {
		t.Run(name, func(t *testing.T) {
			onSimulator(t, func(f *fixture) {
				c := f.Kubeadm(blue, f.Network(nil, nil), 2)
				vpc := f.sim.AddVPC(awssim.VPC{CIDR: test.cidr}).ID
				switch test.by {
				case peering:
					f.sim.AddVPCAttachment(awssim.VPCAttachment{Type: awssim.Peering, VPCID: vpc, PeerVPCID: c.VPC})
				case transitGateway:
					f.sim.AddRoute(c.PrivateRoutes, awssim.Route{Destination: "172.16.0.0/12", GatewayID: "tgw-01234567"})
				}
				subnet := f.Subnet(vpc, "us-east-1a", test.cidr, nil)
				ip := f.sim.State().Instances[c.Nodes[0]].Interfaces[0].PrivateIPs[0]
				f.balancerOfAddress(vpc, subnet, ip)

				plan := f.tearDown()
				f.requireGone(c.Nodes[1])
				assert.Equal(f, test.keeps, f.Existing().Has(c.Nodes[0]))
				if test.keeps {
					assert.Contains(f, reason(plan, c.Nodes[0]), "needed by load balancer edge (no cluster tag)")
				}
			})
		})
	}
}

func (f *fixture) balancerOfAddress(vpc, subnet, ip string) {
	name, port := aws.String("edge"), aws.Int32(80)
	balancers, err := f.ELBv2.CreateLoadBalancer(f.Context(), &elbv2.CreateLoadBalancerInput{
		Name: name, Type: elbv2types.LoadBalancerTypeEnumNetwork, Subnets: []string{subnet},
		Scheme: elbv2types.LoadBalancerSchemeEnumInternal,
	})
	require.NoError(f, err)
	groups, err := f.ELBv2.CreateTargetGroup(f.Context(), &elbv2.CreateTargetGroupInput{
		Name: name, Protocol: elbv2types.ProtocolEnumTcp, Port: port, VpcId: &vpc, TargetType: elbv2types.TargetTypeEnumIp,
	})
	require.NoError(f, err)
	group := groups.TargetGroups[0].TargetGroupArn
	_, err = f.ELBv2.CreateListener(f.Context(), &elbv2.CreateListenerInput{
		LoadBalancerArn: balancers.LoadBalancers[0].LoadBalancerArn, Protocol: elbv2types.ProtocolEnumTcp, Port: port,
		DefaultActions: []elbv2types.Action{{Type: elbv2types.ActionTypeEnumForward, TargetGroupArn: group}},
	})
	require.NoError(f, err)
	_, err = f.ELBv2.RegisterTargets(f.Context(), &elbv2.RegisterTargetsInput{
		TargetGroupArn: group, Targets: []elbv2types.TargetDescription{{Id: &ip, AvailabilityZone: aws.String("all")}},
	})
	require.NoError(f, err)
}

func TestAProtectedInstanceKeepsItsGroup(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.KOps(blue, 2)
		f.sim.SetProtection(c.Nodes[0], true, false)
		plan := f.tearDown()
		f.requireKept(c.Nodes[0], c.Nodes[1], "nodes.prod", c.NAT)
		f.requireGone("control-plane.prod")
		assert.Contains(f, reason(plan, c.Nodes[0]), "termination protection")
		assert.Contains(f, reason(plan, "nodes.prod"), "deleting it would delete instance")
	})
}

func TestProtectionThatThePlanCouldNotSeeKeepsTheGroupToo(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.KOps(blue, 1)
		f.sim.SetProtection(c.Nodes[0], true, false)
		f.deny("DescribeInstanceAttribute")
		_, err := f.cleanup(f.Context(), allKinds...)
		require.ErrorContains(f, err, "group nodes.prod remains: terminate its instances: termination protection")
		f.requireKept(c.Nodes[0], "nodes.prod", c.NAT)
	})
}

// Release 0.2.0's policy lacks that action.
func TestATeardownNeedsNoRightToReadProtection(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		f.KOps(blue, 2)
		f.deny("DescribeInstanceAttribute")
		f.tearDown()
		assert.Empty(f, f.Existing())
	})
}

func TestStopProtectionIsNamedAsTheCause(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.ClusterAPI(blue, 1)
		f.sim.SetProtection(c.Nodes[0], false, true)
		_, err := f.cleanup(f.Context(), allKinds...)
		require.ErrorContains(f, err, "instance "+c.Nodes[0]+" remains: stop protection is on")
		f.requireKept(c.Nodes[0], c.NAT)
	})
}

func TestAnAddressIsReleasedOnceItsNATGatewayLetsGo(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		f.sim.Configure(func(o *awssim.Options) { o.AddressLinger = 40 * time.Second })
		f.Network(teardown.Owned(blue), nil)
		f.tearDown()
		assert.Empty(f, f.Existing())
		var results []string
		for _, call := range f.sim.Writes() {
			results = append(results, fmt.Sprint(call.Action, " ", call.Result))
		}
		assert.Contains(f, results, "ReleaseAddress AuthFailure")
	})
}

func TestAnInterfaceThatIsInUseIsWaitedFor(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.Kubeadm(blue, f.Network(nil, nil), 1)
		attached := f.sim.AttachInterface(c.Nodes[0], awssim.Interface{SubnetID: c.Private[0]})
		resource := cloud.Resource{Kind: awsteardown.KindInterface, ID: cloud.ResourceID(attached.ID)}
		err := f.backend().DeleteResource(f.Context(), resource)
		require.ErrorContains(f, err, "InvalidParameterValue")
		assert.Equal(f, cloud.InUse, cloud.KindOf(err))
	})
}

func TestATransitGatewaysInterfaceIsNotTheClustersToDelete(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		network := f.Network(teardown.Owned(blue), nil)
		attachment := f.sim.AddInterface(awssim.Interface{
			SubnetID: network.Private[0], Type: "transit_gateway", Tags: awssim.ClusterTags(blue),
			Description: "Network Interface for Transit Gateway Attachment tgw-attach-01234567",
		})
		plan := f.tearDown()
		assert.Contains(f, reason(plan, attachment.ID), "another AWS service manages it")
		assert.Contains(f, reason(plan, network.VPC), "Transit Gateway Attachment")
	})
}

func TestAListingThatFailsAfterThePlanIsNoSuccess(t *testing.T) {
	for _, test := range []struct{ action, code string }{
		{"DescribeAutoScalingGroups", "Throttling"},
		{"DescribeAutoScalingGroups", "InternalFailure"},
		{"DescribeAddresses", "UnauthorizedOperation"},
	} {
		onSimulator(t, func(f *fixture) {
			f.ElasticIP(teardown.Owned(blue))
			network := f.Network(nil, nil)
			template := f.LaunchTemplate("nodes", f.SecurityGroup(network.VPC, "nodes", nil), nil)
			f.ScalingGroup("nodes", template, network.Private, 0, teardown.Owned(blue))
			f.onSearch = func() func() {
				return func() {
					f.sim.SetHook(func(call awssim.Call) awssim.Fault {
						if call.Action == test.action {
							return awssim.Fail(test.code)
						}
						return awssim.Fault{}
					})
				}
			}
			_, err := f.cleanup(f.Context(), allKinds...)
			require.ErrorContains(f, err, test.code)
			assert.ErrorContains(f, err, "not yet confirmed gone")
		})
	}
}

func TestTheCNIsInterfacesGoWithoutAClusterName(t *testing.T) {
	const long = "i-0123456789abcdef0"
	madeFor := func(instance string) teardown.Tags {
		return teardown.Tags{"node.k8s.amazonaws.com/instance_id": instance}
	}
	onSimulator(t, func(f *fixture) {
		c := f.ClusterAPI(blue, 1)
		f.Interface(c.Private[0], c.NodeGroup, madeFor(long))
		groups := []string{c.NodeGroup}
		f.sim.AddInterface(awssim.Interface{SubnetID: c.Private[0], SecurityGroupIDs: groups, Description: "aws-K8S-" + long})
		f.sim.AttachInterface(c.Nodes[0], awssim.Interface{
			SubnetID: c.Private[0], SecurityGroupIDs: groups, KeepOnTermination: true, Tags: awssim.Tags(madeFor(c.Nodes[0])),
		})
		f.tearDown()
		assert.Empty(f, f.Existing())
	})
	onSimulator(t, func(f *fixture) {
		c := f.ClusterAPI(blue, 1)
		stranger := f.Instance(c.Private[0], "", nil)
		kept := []string{
			f.Interface(c.Private[0], c.NodeGroup, nil),
			f.Interface(c.Private[0], c.NodeGroup, madeFor(stranger)),
			f.Interface(c.Private[0], c.NodeGroup, teardown.ByCNI(neighbor)),
			f.Interface(c.Private[0], f.SecurityGroup(c.VPC, "theirs", nil), madeFor(long)),
		}
		f.tearDown()
		f.requireKept(kept...)
	})
}

func TestWhatAnInstanceLeavesBehindIsNamed(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.Kubeadm(blue, f.Network(nil, nil), 1)
		volume := f.Volume(c.Nodes[0], nil)
		address := f.sim.AddAddress(awssim.Address{InterfaceID: f.sim.State().Instances[c.Nodes[0]].Interfaces[0].ID})
		plan := f.tearDown()
		f.requireGone(c.Nodes[0])
		for _, id := range []string{volume, address.AllocationID} {
			f.requireKept(id)
			assert.Contains(f, reason(plan, id), "still billed when instance "+c.Nodes[0]+" is gone")
		}
	})
}

func TestClustersWithOneIDAndNoUIDAreToldApartByTheirVPCs(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		f.Workloads(f.ClusterAPI(blue, 1), 1)
		theirs := f.Existing()
		ours := f.KOps(blue, 1)
		before := f.Existing()
		_, err := f.cleanup(f.Context(), allKinds...)
		require.ErrorContains(f, err, "several clusters have the ID prod")
		f.requireExactly(before)

		f.only = []string{ours.VPC}
		f.tearDown()
		f.requireExactly(theirs)

		_, err = f.cleanup(f.Context(), allKinds...)
		require.ErrorContains(f, err, "--only has")
		f.requireExactly(theirs)
	})
}

func TestStopProtectionKeepsAnInstanceAndItsGroup(t *testing.T) {
	onSimulator(t, func(f *fixture) {
		c := f.KOps(blue, 2)
		f.sim.SetProtection(c.Nodes[0], false, true)
		_, err := f.cleanup(f.Context(), allKinds...)
		require.ErrorContains(f, err, "its instance "+c.Nodes[0]+": stop protection is on")
		f.requireKept(c.Nodes[0], c.Nodes[1], "nodes.prod", c.NAT)
	})
}
