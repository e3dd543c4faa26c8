package sim

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
)

func (n *Interface) primaryIPv6() string { return choose(n.PrimaryIPv6, cmp.Or(n.IPv6s...), "") }

func (n *Interface) ofBalancer() bool {
	return n.InstanceID == "" && strings.HasPrefix(n.Description, "ELB ")
}

func (n *Interface) requester() string { return choose(n.ofBalancer(), "amazon-elb", n.Requester) }

func (n *Interface) ofTransitGateway() bool { return n.Type == "transit_gateway" }

// ofService reports whether an AWS service has the interface, and not an instance.
func (n *Interface) ofService() bool {
	return n.InstanceID == "" && (n.requester() != "" || n.ofTransitGateway())
}

func (n *Interface) inUse() bool { return n.InstanceID != "" || n.ofService() }

func (n *Interface) status() string {
	return choose(n.inUse() || n.Type == "branch", "in-use", stateAvailable)
}

func (n *Interface) kind() string {
	ofNLB := n.ofBalancer() && strings.HasPrefix(n.Description, "ELB net/")
	return cmp.Or(n.Type, choose(ofNLB, "network_load_balancer", "interface"))
}

// interfaceFields are the filters that instances also have, under a prefix.
func (q *request) interfaceFields() fields[Interface] {
	return fields[Interface]{
		"network-interface-id":         func(n *Interface) []string { return some(n.ID) },
		"subnet-id":                    func(n *Interface) []string { return some(n.SubnetID) },
		"vpc-id":                       func(n *Interface) []string { return some(q.subnets.get(n.SubnetID).VPCID) },
		"availability-zone":            func(n *Interface) []string { return some(q.subnets.get(n.SubnetID).Zone) },
		"description":                  func(n *Interface) []string { return []string{n.Description} },
		"group-id":                     func(n *Interface) []string { return n.SecurityGroupIDs },
		"group-name":                   func(n *Interface) []string { return q.groupNames(n.SecurityGroupIDs) },
		"mac-address":                  func(n *Interface) []string { return some(n.MAC) },
		"private-ip-address":           func(n *Interface) []string { return some(n.privateIP()) },
		"private-dns-name":             func(n *Interface) []string { return some(q.privateDNSName(n.privateIP())) },
		"addresses.private-ip-address": func(n *Interface) []string { return n.PrivateIPs },
		"addresses.private-dns-name":   func(n *Interface) []string { return mapped(n.PrivateIPs, q.privateDNSName) },
		"ipv6-addresses.ipv6-address":  func(n *Interface) []string { return n.IPv6s },
		"association.public-ip":        func(n *Interface) []string { return some(n.PublicIP) },
		"attachment.instance-id":       func(n *Interface) []string { return some(n.InstanceID) },
		"attachment.device-index":      func(n *Interface) []string { return some(strconv.Itoa(n.DeviceIndex)) },
		"attachment.status":            func(n *Interface) []string { return some(choose(n.inUse(), "attached", "")) },
		"status":                       func(n *Interface) []string { return some(n.status()) },
		"requester-managed":            func(n *Interface) []string { return some(strconv.FormatBool(n.requester() != "")) },
		"source-dest-check":            func(n *Interface) []string { return some(strconv.FormatBool(!n.NoSourceDestCheck)) },
	}
}

func (q *request) describeNetworkInterfaces() {
	filters := fields[Interface]{"interface-type": func(n *Interface) []string { return some(n.kind()) }}
	maps.Copy(filters, q.interfaceFields())
	found := listing[Interface]{
		table: &q.interfaces, idParam: "NetworkInterfaceId", idPrefix: "eni", minPage: 5, maxPage: 1000,
		tags: func(n *Interface) Tags { return n.Tags }, fields: filters,
		keep: func(n *Interface) bool { return q.sees(n.InstanceID) },
	}.run(q)
	writeList(&q.out, "networkInterfaceSet", found, func(n *Interface) {
		q.writeInterface(n)
		q.out.text("availabilityZone", q.subnets.get(n.SubnetID).Zone)
		q.out.boolean("requesterManaged", n.requester() != "")
		q.out.text("requesterId", choose(n.ofTransitGateway(), q.id, n.requester()))
		q.out.tagSet(n.Tags)
	})
}

func (q *request) writeInterface(n *Interface) {
	out := &q.out
	out.text("networkInterfaceId", n.ID)
	out.text("subnetId", n.SubnetID)
	out.text("vpcId", q.subnets.get(n.SubnetID).VPCID)
	out.always("description", n.Description)
	out.text("ownerId", q.id)
	out.text("status", n.status())
	out.text("interfaceType", n.kind())
	out.text("macAddress", n.MAC)
	out.boolean("sourceDestCheck", !n.NoSourceDestCheck)
	q.writeGroupSet(n.SecurityGroupIDs)
	if n.inUse() {
		out.element("attachment", func() {
			out.text("attachmentId", strings.Replace(n.ID, "eni", choose(n.ofService(), "ela-attach", "eni-attach"), 1))
			out.text("instanceOwnerId", choose(n.ofService(), "amazon-aws", q.id))
			out.text("instanceId", n.InstanceID)
			out.number("deviceIndex", n.DeviceIndex)
			out.number("networkCardIndex", n.CardIndex)
			out.text("status", "attached")
			out.boolean("deleteOnTermination", n.InstanceID != "" && !n.KeepOnTermination)
		})
	}
	q.writePrivateIP(n, n.privateIP())
	writeList(out, "privateIpAddressesSet", n.PrivateIPs, func(ip string) {
		q.writePrivateIP(n, ip)
		out.boolean("primary", ip == n.privateIP())
	})
	writeList(out, "ipv6AddressesSet", n.IPv6s, func(ip string) {
		out.text("ipv6Address", ip)
		out.boolean("isPrimaryIpv6", ip == n.primaryIPv6())
	})
	for _, name := range []string{"ipv4Prefix", "ipv6Prefix"} {
		prefixes := filtered(n.Prefixes, func(prefix string) bool { return isIPv6(prefix) == (name == "ipv6Prefix") })
		writeList(out, name+"Set", prefixes, func(prefix string) { out.text(name, prefix) })
	}
}

func (q *request) writePrivateIP(n *Interface, ip string) {
	q.out.text("privateIpAddress", ip)
	q.out.text("privateDnsName", q.privateDNSName(ip))
	if n.PublicIP != "" && ip == n.privateIP() {
		q.out.element("association", func() {
			q.out.text("publicIp", n.PublicIP)
			q.out.text("publicDnsName", q.publicDNSName(n.PublicIP))
		})
	}
}

func (q *request) groupNames(ids []string) []string {
	return mapped(ids, func(id string) string { return q.groups.get(id).Name })
}

func (q *request) writeGroupSet(ids []string) {
	writeList(&q.out, "groupSet", ids, func(id string) {
		q.out.text("groupId", id)
		q.out.text("groupName", q.groups.get(id).Name)
	})
}

func (q *request) modifyNetworkInterfaceAttribute() {
	n := findEC2(q, &q.interfaces, "eni", q.required("NetworkInterfaceId"))
	require(n.requester() == "", "OperationNotPermitted", "The interface '%s' is managed by %s", n.ID, n.requester())
	q.modifyInterface(n, "SecurityGroupId")
}

func (q *request) modifyInterface(n *Interface, groupsParam string) {
	groups := q.in.texts(groupsParam)
	require(q.in.has("SourceDestCheck") != (len(groups) > 0), "InvalidParameterCombination",
		"Give one attribute; the source/destination check and the security groups are simulated")
	for _, id := range groups {
		q.checkGroupIn(q.subnets.get(n.SubnetID).VPCID, id)
	}
	if len(groups) > 0 {
		n.SecurityGroupIDs = groups
	} else {
		n.NoSourceDestCheck = !q.boolean(q.in.at("SourceDestCheck"), "Value")
	}
	q.out.boolean("return", true)
}
