package sim

// This file deletes the parts of a network, with the refusals that EC2 is known to give.

func (q *request) deleteNetworkInterface() {
	n := findEC2(q, &q.interfaces, "eni", q.required("NetworkInterfaceId"))
	require(!n.inUse(), "InvalidParameterValue", "Network interface '%s' is currently in use.", n.ID)
	q.deleteInterface(n)
	q.out.boolean("return", true)
}

func (q *request) releaseAddress() {
	address := findEC2(q, &q.addresses, "eipalloc", q.required("AllocationId"))
	n := q.interfaces.get(address.InterfaceID)
	heldByService := n != nil && n.ofService() || q.sim.now().Before(address.HeldUntil)
	require(!heldByService, "AuthFailure", notYourResource)
	require(address.InterfaceID == "", "InvalidIPAddress.InUse", "Address %s is in use.", address.PublicIP)
	q.addresses.remove(address.AllocationID)
	q.out.boolean("return", true)
}

// deleteSubnet takes the subnet's association with a route table with it.
func (q *request) deleteSubnet() {
	subnet := findEC2(q, &q.subnets, "subnet", q.required("SubnetId"))
	require(q.interfaces.first(func(n *Interface) bool { return n.SubnetID == subnet.ID }) == nil,
		"DependencyViolation", "The subnet '%s' has dependencies and cannot be deleted.", subnet.ID)
	for routes := range q.routeTables.all() {
		routes.SubnetIDs = filtered(routes.SubnetIDs, func(id string) bool { return id != subnet.ID })
	}
	q.subnets.remove(subnet.ID)
	q.out.boolean("return", true)
}

func (q *request) deleteRouteTable() {
	routes := findEC2(q, &q.routeTables, "rtb", q.required("RouteTableId"))
	require(len(q.associations(routes)) == 0,
		"DependencyViolation", "The routeTable '%s' has dependencies and cannot be deleted.", routes.ID)
	for endpoint := range q.endpoints.all() {
		endpoint.RouteTableIDs = filtered(endpoint.RouteTableIDs, func(id string) bool { return id != routes.ID })
	}
	q.routeTables.remove(routes.ID)
	q.out.boolean("return", true)
}

// deleteVPC takes the main route table and the default security group with it.
func (q *request) deleteVPC() {
	vpc := findEC2(q, &q.vpcs, "vpc", q.required("VpcId"))
	held := q.subnets.first(func(s *Subnet) bool { return s.VPCID == vpc.ID }) != nil ||
		q.routeTables.first(func(t *RouteTable) bool { return t.VPCID == vpc.ID && !q.isMain(t) }) != nil ||
		q.groups.first(func(g *SecurityGroup) bool { return g.usableIn(vpc.ID) && g.ID != vpc.DefaultGroupID }) != nil ||
		q.gateways.first(func(g *Gateway) bool { return g.VPCID == vpc.ID }) != nil ||
		q.endpoints.first(func(e *Endpoint) bool { return e.VPCID == vpc.ID }) != nil ||
		q.vpcAttachments.first(func(a *VPCAttachment) bool { return a.VPCID == vpc.ID || a.PeerVPCID == vpc.ID }) != nil
	require(!held, "DependencyViolation", "The vpc '%s' has dependencies and cannot be deleted.", vpc.ID)
	q.routeTables.remove(vpc.MainRouteTableID)
	q.groups.remove(vpc.DefaultGroupID)
	q.vpcs.remove(vpc.ID)
	q.out.boolean("return", true)
}

func (q *request) attachmentsOf(kind AttachmentType, filters fields[VPCAttachment]) []*VPCAttachment {
	return listing[VPCAttachment]{
		table: &q.vpcAttachments, minPage: 5, maxPage: 1000, fields: filters,
		tags: func(a *VPCAttachment) Tags { return a.Tags }, keep: func(a *VPCAttachment) bool { return a.Type == kind },
	}.run(q)
}

func (a *VPCAttachment) vpcIDs() []string { return some(a.VPCID) }

func (q *request) describePeeringConnections() {
	found := q.attachmentsOf(Peering, fields[VPCAttachment]{
		"requester-vpc-info.vpc-id": (*VPCAttachment).vpcIDs,
		"accepter-vpc-info.vpc-id":  func(a *VPCAttachment) []string { return some(a.PeerVPCID) },
		"status-code":               func(*VPCAttachment) []string { return some("active") },
	})
	out := &q.out
	writeList(out, "vpcPeeringConnectionSet", found, func(a *VPCAttachment) {
		out.text("vpcPeeringConnectionId", a.ID)
		out.element("requesterVpcInfo", func() { out.text("vpcId", a.VPCID) })
		out.element("accepterVpcInfo", func() { out.text("vpcId", a.PeerVPCID) })
		out.element("status", func() { out.text("code", "active") })
		out.tagSet(a.Tags)
	})
}

func (q *request) describeVPNGateways() {
	found := q.attachmentsOf(VPNGateway, fields[VPCAttachment]{"attachment.vpc-id": (*VPCAttachment).vpcIDs})
	writeList(&q.out, "vpnGatewaySet", found, func(a *VPCAttachment) {
		q.out.text("vpnGatewayId", a.ID)
		q.out.text("state", stateAvailable)
		writeList(&q.out, "attachments", a.vpcIDs(), func(vpcID string) {
			q.out.text("vpcId", vpcID)
			q.out.text("state", "attached")
		})
		q.out.tagSet(a.Tags)
	})
}
