package sim

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file holds what the two load balancing APIs share.

const (
	maxELBPage  = 400
	maxELBBatch = 20
)

var (
	elbName    = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?$`)
	elbTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)
	bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
)

func isARN(id string) bool { return strings.HasPrefix(id, "arn:") }

func (q *request) checkName(name string) string {
	q.valid(elbName.MatchString(name), "The name %q must have 1 to 32 letters, digits or inner hyphens", name)
	return name
}

func (q *request) scheme() string {
	scheme := choose(q.in.has("Scheme"), q.in.text("Scheme"), "internet-facing")
	require(scheme == "internal" || scheme == "internet-facing", "InvalidScheme", "Invalid scheme %q", scheme)
	return scheme
}

func (q *request) elbTags() Tags {
	q.valid(!q.in.has("Tags") || len(q.in.list("Tags")) > 0, "Tags must have at least one member")
	tags := q.readTags(q.in.list("Tags"))
	for key, value := range tags {
		q.valid(elbTagText.MatchString(key+value), "Tag %q=%q must satisfy the pattern %s", key, value, elbTagText)
	}
	q.checkTagQuota(tags)
	return tags
}

func (q *request) removeTags(resources []*Tags, keys []string) {
	q.present(len(keys) > 0, "for the tag keys")
	q.valid(!slices.ContainsFunc(keys, reservedTag), "Tag keys starting with 'aws:' are reserved for internal use")
	for _, tags := range resources {
		maps.DeleteFunc(*tags, func(key, _ string) bool { return slices.Contains(keys, key) })
	}
}

func elbPage[T any](q *request, rows []row[T], match func(*T) bool) []*T {
	return page(q, rows, q.number(q.in, "PageSize", maxELBPage, 1, maxELBPage), match)
}

func everything[T any](*T) bool { return true }

// configured ends the action with InvalidConfigurationRequest unless ok.
func configured(ok bool, format string, args ...any) {
	require(ok, "InvalidConfigurationRequest", format, args...)
}

// balancerSubnets checks that the subnets are in one VPC, one to a zone.
func (q *request) balancerSubnets(ids []string) []*Subnet {
	q.valid(len(ids) > 0, "At least one subnet must be specified")
	subnets := mapped(ids, func(id string) *Subnet { return find(q, &q.subnets, id, "SubnetNotFound") })
	zones := map[string]bool{}
	for _, subnet := range subnets {
		configured(subnet.VPCID == subnets[0].VPCID, "All subnets must belong to the same VPC")
		configured(!zones[subnet.Zone],
			"A load balancer cannot be attached to multiple subnets in the same Availability Zone")
		configured(q.zones.get(subnet.Zone).Type == q.zones.get(subnets[0].Zone).Type,
			"A load balancer cannot have subnets in both Availability Zones and Local Zones")
		zones[subnet.Zone] = true
	}
	return subnets
}

// checkRoom checks the subnets that a load balancer is not in yet.
func (q *request) checkRoom(ids, present []string) {
	for _, id := range ids {
		require(slices.Contains(present, id) || q.freeIPv4(q.subnets.get(id)) >= 8, "InvalidSubnet",
			"Not enough IP space available in %s. ELB requires at least 8 free IP addresses in each subnet.", id)
	}
}

// checkGateway takes a route to an internet gateway as the sign of having one.
func (q *request) checkGateway(scheme, vpcID string) {
	public := q.routeTables.first(func(t *RouteTable) bool {
		return t.VPCID == vpcID && slices.ContainsFunc(t.Routes, func(r Route) bool {
			return strings.HasPrefix(r.GatewayID, "igw-")
		})
	})
	require(scheme == "internal" || public != nil, "InvalidSubnet", "VPC %s has no internet gateway", vpcID)
}

func (q *request) balancerGroups(vpcID string) []string {
	var ids []string
	for _, id := range q.in.texts("SecurityGroups") {
		group := find(q, &q.groups, id, "InvalidSecurityGroup")
		require(group.usableIn(vpcID), "InvalidSecurityGroup", "Security group %s is in another VPC", id)
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	configured(len(ids) <= q.quotas().GroupsPerBalancer,
		"A load balancer can have at most %d security groups", q.quotas().GroupsPerBalancer)
	return ids
}

func (q *request) certificate(arn string) string {
	require(!q.certificates[arn].IsZero(), "CertificateNotFound", "Certificate '%s' not found", arn)
	return arn
}

// placeInterfaces gives a load balancer one interface in each subnet. Those
// in subnets that it has left linger before they go.
func (a *Account) placeInterfaces(description string, subnets []SubnetMapping, groupIDs []string) {
	var kept []*Interface
	for _, n := range a.attached[description] {
		if slices.ContainsFunc(subnets, func(m SubnetMapping) bool { return m.SubnetID == n.SubnetID }) {
			n.SecurityGroupIDs = groupIDs
			kept = append(kept, n)
		} else {
			a.sim.after(a.sim.options.InterfaceLinger, func() { a.deleteInterface(n) })
		}
	}
	for _, m := range subnets {
		if slices.ContainsFunc(kept, func(n *Interface) bool { return n.SubnetID == m.SubnetID }) {
			continue
		}
		n := a.createInterface(Interface{
			SubnetID: m.SubnetID, DeviceIndex: 1, Description: description, SecurityGroupIDs: groupIDs,
			PrivateIPs: some(m.PrivateIPv4), IPv6s: some(m.IPv6),
		})
		if address := a.addresses.get(m.AllocationID); address != nil {
			address.InterfaceID, n.PublicIP = n.ID, address.PublicIP
		}
		kept = append(kept, n)
	}
	a.attached[description] = kept
}
