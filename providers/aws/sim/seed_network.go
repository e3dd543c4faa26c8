package sim

import (
	"cmp"
	"fmt"
	"slices"
)

// AddZone adds a zone, such as a Local Zone.
func (a *Account) AddZone(zone Zone) {
	defer a.sim.lock()()
	a.zones.put(zone.Name, &zone)
}

// AddVPC adds a VPC with its main route table and default security group.
// Like every Add method, it fills in what is left empty and returns a copy.
func (a *Account) AddVPC(vpc VPC) VPC {
	defer a.sim.lock()()
	vpc = clone(vpc)
	vpc.ID = cmp.Or(vpc.ID, a.newID("vpc"))
	vpc.CIDR = cmp.Or(vpc.CIDR, "10.0.0.0/16")
	vpc.MainRouteTableID, vpc.DefaultGroupID = a.newID("rtb"), a.newID("sg")
	a.vpcs.put(vpc.ID, &vpc)
	a.routeTables.put(vpc.MainRouteTableID, &RouteTable{ID: vpc.MainRouteTableID, VPCID: vpc.ID})
	a.groups.put(vpc.DefaultGroupID, &SecurityGroup{
		ID: vpc.DefaultGroupID, VPCID: vpc.ID, Name: "default", Description: "default VPC security group",
		Rules: []Rule{{ID: a.newID("sgr"), Protocol: "-1", FromPort: -1, ToPort: -1, Source: vpc.DefaultGroupID}},
	})
	return clone(vpc)
}

// AddSubnet adds a subnet, which uses the main route table until another
// lists it.
func (a *Account) AddSubnet(subnet Subnet) Subnet {
	defer a.sim.lock()()
	subnet = clone(subnet)
	subnet.ID = cmp.Or(subnet.ID, a.newID("subnet"))
	subnet.Zone = a.zones.must(cmp.Or(subnet.Zone, a.region+"a")).Name
	a.vpcs.must(subnet.VPCID)
	canonicalCIDR(cmp.Or(subnet.CIDR, subnet.IPv6CIDR))
	a.subnets.put(subnet.ID, &subnet)
	return clone(subnet)
}

// AddRouteTable adds a route table, and moves its subnets to it.
func (a *Account) AddRouteTable(routes RouteTable) RouteTable {
	defer a.sim.lock()()
	routes = clone(routes)
	routes.ID = cmp.Or(routes.ID, a.newID("rtb"))
	a.vpcs.must(routes.VPCID)
	routes.Routes = mapped(routes.Routes, a.seededRoute)
	for other := range a.routeTables.all() {
		other.SubnetIDs = filtered(other.SubnetIDs, func(id string) bool { return !slices.Contains(routes.SubnetIDs, id) })
	}
	a.routeTables.put(routes.ID, &routes)
	return clone(routes)
}

// AddRoute adds a route to a table.
func (a *Account) AddRoute(tableID string, route Route) {
	defer a.sim.lock()()
	routes := a.routeTables.must(tableID)
	routes.Routes = append(routes.Routes, a.seededRoute(route))
}

func (a *Account) seededRoute(route Route) Route {
	if route.InstanceID != "" && route.InterfaceID == "" {
		route.InterfaceID = a.primary(a.instances.must(route.InstanceID)).ID
	} else if n := a.interfaces.get(route.InterfaceID); n != nil {
		route.InstanceID = n.InstanceID
	}
	return route
}

// AddSecurityGroup adds a security group.
func (a *Account) AddSecurityGroup(group SecurityGroup) SecurityGroup {
	defer a.sim.lock()()
	group = clone(group)
	group.ID = cmp.Or(group.ID, a.newID("sg"))
	group.Name = cmp.Or(group.Name, group.ID)
	group.Description = cmp.Or(group.Description, group.Name)
	a.vpcs.must(group.VPCID)
	group.Rules, group.EgressRules = mapped(group.Rules, a.seededRule), mapped(group.EgressRules, a.seededRule)
	a.groups.put(group.ID, &group)
	return clone(group)
}

// AddRule adds an inbound rule to a security group.
func (a *Account) AddRule(groupID string, rule Rule) {
	defer a.sim.lock()()
	group := a.groups.must(groupID)
	group.Rules = append(group.Rules, a.seededRule(clone(rule)))
}

func (a *Account) seededRule(rule Rule) Rule {
	rule.ID = cmp.Or(rule.ID, a.newID("sgr"))
	if !hasPorts(rule.Protocol) {
		rule.FromPort, rule.ToPort = -1, -1
	}
	return rule
}

// AssociateSecurityGroup lets another VPC use a security group.
func (a *Account) AssociateSecurityGroup(groupID, vpcID string) {
	defer a.sim.lock()()
	group := a.groups.must(groupID)
	group.AssociatedVPCIDs = append(group.AssociatedVPCIDs, a.vpcs.must(vpcID).ID)
}

// AddPrefixList adds a managed prefix list.
func (a *Account) AddPrefixList(list PrefixList) PrefixList {
	defer a.sim.lock()()
	list = clone(list)
	list.ID = cmp.Or(list.ID, a.newID("pl"))
	list.Name = cmp.Or(list.Name, list.ID)
	list.MaxEntries = max(list.MaxEntries, len(list.CIDRs), 1)
	a.prefixLists.put(list.ID, &list)
	return clone(list)
}

// SetFreeIPs leaves a subnet with that many free IPv4 addresses.
func (a *Account) SetFreeIPs(subnetID string, free int) {
	defer a.sim.lock()()
	subnet := a.subnets.must(subnetID)
	subnet.UsedIPs = 0
	subnet.UsedIPs = a.freeIPv4(subnet) - free
}

// AddAddress allocates an Elastic IP.
func (a *Account) AddAddress(address Address) Address {
	defer a.sim.lock()()
	address = clone(address)
	address.AllocationID = cmp.Or(address.AllocationID, a.newID("eipalloc"))
	address.PublicIP = cmp.Or(address.PublicIP, a.newPublicIP())
	if address.InterfaceID != "" {
		a.interfaces.must(address.InterfaceID).PublicIP = address.PublicIP
	}
	a.addresses.put(address.AllocationID, &address)
	return clone(address)
}

// newPublicIP draws from 198.18.0.0/15, which is reserved for testing.
func (a *Account) newPublicIP() string {
	a.sim.serial++
	n := a.sim.serial
	return fmt.Sprintf("198.%d.%d.%d", 18+n>>16&1, n>>8&255, n&255)
}

// AddCertificate adds a certificate that listeners may use, and returns its
// ARN. An empty arn asks for a new one.
func (a *Account) AddCertificate(arn string) string {
	defer a.sim.lock()()
	arn = cmp.Or(arn, a.arn("acm", "certificate/00000000-0000-4000-8000-"+a.sim.newHex()[4:]))
	a.certificates[arn] = a.sim.now().Add(certificateLifetime)
	return arn
}

// SetTags replaces the tags of any EC2 resource or v2 load balancing resource.
func (a *Account) SetTags(id string, tags Tags) {
	defer a.sim.lock()()
	q := &request{Account: a, omniscient: true}
	if isARN(id) {
		*q.elbTagsOf(id) = clone(tags)
	} else {
		*q.ec2TagsOf(id) = clone(tags)
	}
}

// SetLoadBalancerState puts a v2 load balancer in a state such as "failed".
func (a *Account) SetLoadBalancerState(arn, state string) {
	defer a.sim.lock()()
	a.balancers.must(arn).State = state
}
