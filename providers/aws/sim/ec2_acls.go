package sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// ACLEntry is a rule of a network ACL.
type ACLEntry struct {
	Number           int
	Egress, Deny     bool
	Protocol         string // "-1" for all, "6" for TCP, "17" for UDP
	CIDR             string
	FromPort, ToPort int
}

// lastACLNumber is the highest number that a user's entry can have.
const lastACLNumber = 32766

// OpenACL returns the entries of a default network ACL for IPv4 and IPv6. They have the numbers 100 and 101.
func OpenACL() []ACLEntry {
	return []ACLEntry{
		{Number: 100, Protocol: "-1", CIDR: "0.0.0.0/0"},
		{Number: 101, Protocol: "-1", CIDR: "::/0"},
		{Number: 100, Protocol: "-1", CIDR: "0.0.0.0/0", Egress: true},
		{Number: 101, Protocol: "-1", CIDR: "::/0", Egress: true},
	}
}

// AddNetworkACL adds a network ACL, moves the subnets to it, and returns its ID.
func (a *Account) AddNetworkACL(subnets []Subnet, entries ...ACLEntry) string {
	defer a.sim.lock()()
	acl := VPCAttachment{
		ID: a.newID("acl"), Type: NetworkACL, VPCID: subnets[0].VPCID, Entries: clone(entries),
		SubnetIDs: mapped(subnets, func(s Subnet) string { return a.subnets.must(s.ID).ID }),
	}
	for i, entry := range entries {
		sameNumber := func(other ACLEntry) bool { return other.Number == entry.Number && other.Egress == entry.Egress }
		require(entry.Number >= 1 && entry.Number <= lastACLNumber && !slices.ContainsFunc(entries[:i], sameNumber),
			"InvalidParameterValue", "The rule number %d is out of range, or taken", entry.Number)
		acl.Entries[i].CIDR = canonicalCIDR(entry.CIDR)
	}
	for other := range a.vpcAttachments.all() {
		other.SubnetIDs = filtered(other.SubnetIDs, func(id string) bool { return !slices.Contains(acl.SubnetIDs, id) })
	}
	a.vpcAttachments.put(acl.ID, &acl)
	return acl.ID
}

// RemoveNetworkACL deletes a network ACL, and moves its subnets to the default one.
func (a *Account) RemoveNetworkACL(id string) {
	defer a.sim.lock()()
	a.vpcAttachments.remove(a.vpcAttachments.must(id).ID)
}

// RemoveRoute deletes a table's route to a destination.
func (a *Account) RemoveRoute(tableID, destination string) {
	defer a.sim.lock()()
	routes := a.routeTables.must(tableID)
	routes.Routes = filtered(routes.Routes, func(r Route) bool { return r.Destination != destination })
}

// customACL returns nil for a subnet that has the default network ACL.
func (a *Account) customACL(subnetID string) *VPCAttachment {
	return a.vpcAttachments.first(func(acl *VPCAttachment) bool { return slices.Contains(acl.SubnetIDs, subnetID) })
}

func defaultACLID(vpcID string) string { return "acl" + strings.TrimPrefix(vpcID, "vpc") }

func (a *Account) defaultACL(vpc *VPC) *VPCAttachment {
	subnets := a.subnets.where(func(s *Subnet) bool { return s.VPCID == vpc.ID && a.customACL(s.ID) == nil })
	return &VPCAttachment{
		ID: defaultACLID(vpc.ID), Type: NetworkACL, VPCID: vpc.ID,
		SubnetIDs: mapped(subnets, func(s *Subnet) string { return s.ID }),
		Entries:   filtered(OpenACL(), func(e ACLEntry) bool { return vpc.IPv6CIDR != "" || !isIPv6(e.CIDR) }),
	}
}

// entriesOf sorts an ACL's entries, and adds the final denials that the console shows as "*".
func (a *Account) entriesOf(acl *VPCAttachment) []ACLEntry {
	entries := slices.Clone(acl.Entries)
	for _, egress := range []bool{true, false} {
		final := ACLEntry{Number: lastACLNumber + 1, Egress: egress, Deny: true, Protocol: "-1", CIDR: "0.0.0.0/0"}
		entries = append(entries, final)
		if a.vpcs.get(acl.VPCID).IPv6CIDR != "" {
			final.Number++
			final.CIDR = "::/0"
			entries = append(entries, final)
		}
	}
	slices.SortStableFunc(entries, func(x, y ACLEntry) int { return cmp.Compare(x.Number, y.Number) })
	return entries
}

func (q *request) describeNetworkACLs() {
	var acls table[VPCAttachment]
	for vpc := range q.vpcs.all() {
		acls.put(defaultACLID(vpc.ID), q.defaultACL(vpc))
	}
	for _, acl := range q.vpcAttachments.where(func(a *VPCAttachment) bool { return a.Type == NetworkACL }) {
		acls.put(acl.ID, acl)
	}
	isDefault := func(acl *VPCAttachment) bool { return acl.ID == defaultACLID(acl.VPCID) }
	found := listing[VPCAttachment]{
		table: &acls, minPage: 5, maxPage: 1000,
		tags: func(acl *VPCAttachment) Tags { return acl.Tags },
		fields: fields[VPCAttachment]{
			"vpc-id":                (*VPCAttachment).vpcIDs,
			"association.subnet-id": func(acl *VPCAttachment) []string { return acl.SubnetIDs },
			"default": func(acl *VPCAttachment) []string {
				return some(strconv.FormatBool(isDefault(acl)))
			},
		},
	}.run(q)
	out := &q.out
	writeList(out, "networkAclSet", found, func(acl *VPCAttachment) {
		out.text("networkAclId", acl.ID)
		out.text("vpcId", acl.VPCID)
		out.text("ownerId", q.id)
		out.boolean("default", isDefault(acl))
		writeList(out, "entrySet", q.entriesOf(acl), q.writeACLEntry)
		existing := filtered(acl.SubnetIDs, func(id string) bool { return q.subnets.get(id) != nil })
		writeList(out, "associationSet", existing, func(subnetID string) {
			out.text("networkAclAssociationId", "aclassoc"+strings.TrimPrefix(subnetID, "subnet"))
			out.text("networkAclId", acl.ID)
			out.text("subnetId", subnetID)
		})
		out.tagSet(acl.Tags)
	})
}

func (q *request) writeACLEntry(entry ACLEntry) {
	out := &q.out
	out.number("ruleNumber", entry.Number)
	out.text("protocol", entry.Protocol)
	out.text("ruleAction", choose(entry.Deny, "deny", "allow"))
	out.boolean("egress", entry.Egress)
	out.text(choose(isIPv6(entry.CIDR), "ipv6CidrBlock", "cidrBlock"), entry.CIDR)
	if entry.Protocol == "6" || entry.Protocol == "17" {
		out.element("portRange", func() {
			out.number("from", entry.FromPort)
			out.number("to", entry.ToPort)
		})
	}
}
