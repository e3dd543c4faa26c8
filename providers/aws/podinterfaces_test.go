package aws

import (
	"net/netip"
	"path"
	"testing"

	"mooring.dev/mooring/cloud"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

func TestBranchInterfacesCostACallOnlyWithATrunk(t *testing.T) {
	simulate(t, func(r *rig) {
		id := string(r.nodes[0].Instance.ID)
		r.sim.ResetCalls()
		r.node(id)
		for _, call := range r.sim.Calls() {
			r.NotEqual("DescribeNetworkInterfaces", call.Action)
		}

		trunk := r.sim.AttachInterface(id, awssim.Interface{SubnetID: r.env.Private[0].ID, Type: "trunk"})
		group := r.addGroup(nil)
		branch := r.sim.AddBranchInterface(trunk, group)
		for _, address := range []string{branch.PrivateIPs[0], branch.IPv6s[0]} {
			nic, _ := r.node(id).Instance.InterfaceWith(netip.MustParseAddr(address))
			r.Equal([]string{group}, nic.SecurityGroups)
		}
		r.Len(r.node(id).Instance.Interfaces, 2, "a pod's address is not the Node's")

		r.setPolicy(awssim.Policy{Deny: []string{"ec2:DescribeNetworkInterfaces"}})
		found := r.node(id).Instance
		r.Empty(found.PodInterfaces)
		r.Contains(found.PodInterfacesUnread, "ec2:DescribeNetworkInterfaces")
	})
}

func TestFargateNodeIsOnlyAnInterfaceOfItsOwnInTheVPC(t *testing.T) {
	simulate(t, func(r *rig) {
		_, genuine := r.sim.AddFargatePod(r.env.Private[1], r.env.NodeGroup.ID)
		_, otherVPC := r.sim.AddFargatePod(r.sim.AddEnvironment("green").Private[2])
		ids := []cloud.InstanceID{cloud.InstanceID(genuine), cloud.InstanceID(otherVPC)}
		subnet := r.env.Private[0].ID
		node := string(r.nodes[0].Instance.ID)
		trunk := r.sim.AttachInterface(node, awssim.Interface{SubnetID: subnet, Type: "trunk"})
		for _, other := range []awssim.Interface{
			r.sim.AttachInterface(node, awssim.Interface{SubnetID: subnet}),
			r.sim.AddBranchInterface(trunk),
			r.sim.AddInterface(awssim.Interface{SubnetID: subnet}),
			r.sim.AddInterface(awssim.Interface{SubnetID: subnet, Description: "ELB web"}),
			r.sim.AddInterface(awssim.Interface{SubnetID: subnet, Type: "vpc_endpoint", Requester: "727180483921"}),
		} {
			ids = append(ids, cloud.InstanceID("aws:///us-east-1a/fargate-"+other.PrivateIPs[0]))
		}
		found, err := r.InstancesByID(r.ctx(), ids)
		r.NoError(err)
		r.Len(found, 1)
		r.Equal(genuine, found[0].ProviderID)
		r.Equal(r.env.Private[1].Zone, found[0].Zone)
	})
}

func TestFargateInterfaceBelongsToTheClusterOfItsGroups(t *testing.T) {
	simulate(t, func(r *rig) {
		blue := r.addGroup(awssim.Tags{"aws:eks:cluster-name": "blue"})
		green := r.addGroup(awssim.Tags{"aws:eks:cluster-name": "green"})
		shared := r.addGroup(awssim.Tags{"kubernetes.io/cluster/blue": "shared"})
		plain := r.addGroup(nil)
		for name, test := range map[string]struct {
			groups []string
			want   []cloud.ClusterID
		}{
			"the cluster security group": {[]string{blue}, []cloud.ClusterID{"blue"}},
			"and one of its own":         {[]string{blue, plain}, []cloud.ClusterID{"blue"}},
			"only a tagged one":          {[]string{shared}, []cloud.ClusterID{"blue"}},
			"an ECS task":                {[]string{plain}, nil},
			"another cluster's pod":      {[]string{green, shared}, []cloud.ClusterID{"green"}},
			"groups of two clusters":     {[]string{blue, green}, nil},
		} {
			_, id := r.sim.AddFargatePod(r.env.Private[1], test.groups...)
			found, err := r.InstancesByID(r.ctx(), []cloud.InstanceID{cloud.InstanceID(id)})
			r.NoError(err)
			r.Len(found, 1, name)
			r.ElementsMatch(test.want, found[0].Clusters, name)
			r.Equal(path.Base(id), found[0].Hostname, name)
		}
	})
}
