package sim

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

var ec2Actions = map[string]func(*request){
	"DescribeInstances":               (*request).describeInstances,
	"DescribeInstanceTopology":        (*request).describeInstanceTopology,
	"DescribeInstanceTypes":           (*request).describeInstanceTypes,
	"DescribeInstanceAttribute":       (*request).describeInstanceAttribute,
	"ModifyInstanceAttribute":         (*request).modifyInstanceAttribute,
	"TerminateInstances":              (*request).terminateInstances,
	"DescribeNetworkInterfaces":       (*request).describeNetworkInterfaces,
	"ModifyNetworkInterfaceAttribute": (*request).modifyNetworkInterfaceAttribute,
	"DescribeAccountAttributes":       (*request).describeAccountAttributes,
	"DescribeRegions":                 (*request).describeRegions,
	"DescribeAvailabilityZones":       (*request).describeAvailabilityZones,
	"DescribeVpcs":                    (*request).describeVpcs,
	"DescribeSubnets":                 (*request).describeSubnets,
	"DescribeAddresses":               (*request).describeAddresses,
	"DescribeRouteTables":             (*request).describeRouteTables,
	"CreateRoute":                     (*request).createRoute,
	"ReplaceRoute":                    (*request).replaceRoute,
	"DeleteRoute":                     (*request).deleteRoute,
	"DescribeSecurityGroups":          (*request).describeSecurityGroups,
	"CreateSecurityGroup":             (*request).createSecurityGroup,
	"DeleteSecurityGroup":             (*request).deleteSecurityGroup,
	"DescribeSecurityGroupRules":      (*request).describeSecurityGroupRules,
	"AuthorizeSecurityGroupIngress":   (*request).authorizeIngress,
	"RevokeSecurityGroupIngress":      (*request).revokeIngress,
	"GetSecurityGroupsForVpc":         (*request).getSecurityGroupsForVpc,
	"DescribeManagedPrefixLists":      (*request).describeManagedPrefixLists,
	"GetManagedPrefixListEntries":     (*request).getManagedPrefixListEntries,
	"DescribeVolumes":                 (*request).describeVolumes,
	"DeleteVolume":                    (*request).deleteVolume,
	"DescribeSnapshots":               (*request).describeSnapshots,
	"DeleteSnapshot":                  (*request).deleteSnapshot,
	"DescribeTags":                    (*request).describeEC2Tags,
	"CreateTags":                      (*request).createTags,
	"DeleteTags":                      (*request).deleteTags,

	"DescribeSecurityGroupVpcAssociations":       (*request).describeGroupVpcAssociations,
	"UpdateSecurityGroupRuleDescriptionsIngress": (*request).updateRuleDescriptions,

	"DescribeInternetGateways":           (*request).describeInternetGateways,
	"DetachInternetGateway":              (*request).detachInternetGateway,
	"DeleteInternetGateway":              (*request).deleteInternetGateway,
	"DescribeEgressOnlyInternetGateways": (*request).describeEgressOnlyGateways,
	"DeleteEgressOnlyInternetGateway":    (*request).deleteEgressOnlyGateway,
	"DescribeNatGateways":                (*request).describeNATGateways,
	"DeleteNatGateway":                   (*request).deleteNATGateway,
	"DescribeVpcEndpoints":               (*request).describeEndpoints,
	"DeleteVpcEndpoints":                 (*request).deleteEndpoints,
	"DeleteNetworkInterface":             (*request).deleteNetworkInterface,
	"ReleaseAddress":                     (*request).releaseAddress,
	"DeleteSubnet":                       (*request).deleteSubnet,
	"DeleteRouteTable":                   (*request).deleteRouteTable,
	"DeleteVpc":                          (*request).deleteVPC,
	"DescribeVpcPeeringConnections":      (*request).describePeeringConnections,
	"DescribeVpnGateways":                (*request).describeVPNGateways,
	"DescribeNetworkAcls":                (*request).describeNetworkACLs,
	"DescribeLaunchTemplates":            (*request).describeLaunchTemplates,
	"DescribeLaunchTemplateVersions":     (*request).describeLaunchTemplateVersions,
	"DeleteLaunchTemplate":               (*request).deleteLaunchTemplate,
	"RevokeSecurityGroupEgress":          (*request).revokeEgress,
}

const (
	maxFilters      = 50
	maxFilterValues = 200
	maxFilterLength = 255
	maxIDs          = 1000
)

// idCodes holds, by the prefix of an ID, the codes for one that is unknown
// and for one that is malformed. Their spelling is irregular.
var idCodes = map[string]struct{ notFound, malformed string }{
	"i":        {"InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"},
	"eni":      {"InvalidNetworkInterfaceID.NotFound", "InvalidNetworkInterfaceId.Malformed"},
	"vpc":      {"InvalidVpcID.NotFound", "InvalidVpcID.Malformed"},
	"subnet":   {"InvalidSubnetID.NotFound", "InvalidSubnetID.Malformed"},
	"rtb":      {"InvalidRouteTableID.NotFound", "InvalidRouteTableId.Malformed"},
	"sg":       {"InvalidGroup.NotFound", "InvalidGroupId.Malformed"},
	"sgr":      {"InvalidSecurityGroupRuleId.NotFound", "InvalidSecurityGroupRuleId.Malformed"},
	"vol":      {"InvalidVolume.NotFound", "InvalidVolumeID.Malformed"},
	"snap":     {"InvalidSnapshot.NotFound", "InvalidSnapshotID.Malformed"},
	"pl":       {"InvalidPrefixListID.NotFound", "InvalidPrefixListId.Malformed"},
	"igw":      {"InvalidInternetGatewayID.NotFound", "InvalidInternetGatewayId.Malformed"},
	"eigw":     {"InvalidGatewayID.NotFound", "InvalidEgressOnlyInternetGatewayId.Malformed"},
	"nat":      {"NatGatewayNotFound", "NatGatewayMalformed"},
	"vpce":     {"InvalidVpcEndpointId.NotFound", "InvalidVpcEndpointId.Malformed"},
	"lt":       {"InvalidLaunchTemplateId.NotFound", "InvalidLaunchTemplateId.Malformed"},
	"eipalloc": {"InvalidAllocationID.NotFound", "InvalidAllocationID.Malformed"},
}

// notFoundMessages holds EC2's own words, by the prefix of an ID, where they are known.
var notFoundMessages = map[string]string{
	"eni":      "The networkInterface ID '%s' does not exist",
	"subnet":   "The subnet ID '%s' does not exist",
	"sg":       "The security group '%s' does not exist",
	"vol":      "The volume '%s' does not exist.",
	"snap":     "The snapshot '%s' does not exist.",
	"igw":      "The internetGateway ID '%s' does not exist",
	"lt":       "The specified launch template, with template ID %s, does not exist.",
	"eipalloc": "The allocation ID '%s' does not exist",
}

var idDigits = regexp.MustCompile(`^([0-9a-f]{8}|[0-9a-f]{17})$`)

func wellFormed(prefix, id string) bool {
	digits, ok := strings.CutPrefix(id, prefix+"-")
	return ok && idDigits.MatchString(digits)
}

// findEC2 is find with EC2's codes. A seeded ID may have any form.
func findEC2[T any](q *request, t *table[T], prefix, id string) *T {
	require(t.get(id) != nil || wellFormed(prefix, id), idCodes[prefix].malformed, "Invalid id: %q", id)
	if message := notFoundMessages[prefix]; message != "" {
		require(t.get(id) != nil && q.sees(id), idCodes[prefix].notFound, message, id)
	}
	return find(q, t, id, idCodes[prefix].notFound)
}

// fields gives, for each filter name, the values that it compares.
type fields[T any] map[string]func(*T) []string

// listing describes one of EC2's Describe actions.
type listing[T any] struct {
	table            *table[T]
	idParam          string
	idPrefix         string // empty if the IDs are names
	unknownName      string // the code for a name that does not exist
	minPage, maxPage int
	pagesIDs         bool // MaxResults may go with IDs
	defaultPage      int
	tags             func(*T) Tags
	fields           fields[T]
	keep             func(*T) bool // what other parameters select
}

// run applies the request's IDs, filters and paging.
func (l listing[T]) run(q *request) []*T {
	match := l.filter(q)
	size := q.number(q.in, "MaxResults", l.defaultPage, l.minPage, l.maxPage)
	rows := l.table.rows
	if ids := q.batch(l.idParam, maxIDs); len(ids) > 0 {
		require(l.pagesIDs || !q.in.has("MaxResults"), "InvalidParameterCombination",
			"The parameter %s cannot be used with the parameter MaxResults", l.idParam)
		for _, id := range ids {
			if l.idPrefix == "" {
				find(q, l.table, id, l.unknownName)
			} else {
				findEC2(q, l.table, l.idPrefix, id)
			}
		}
		rows, size = l.table.pick(ids), choose(q.in.has("MaxResults"), size, 0)
	}
	return page(q, rows, size, match)
}

// filter matches what passes every filter, each by any one of its values.
func (l listing[T]) filter(q *request) func(*T) bool {
	var tests []func(*T) bool
	filters, total := q.in.list("Filter"), 0
	require(len(filters) <= maxFilters, "FilterLimitExceeded", "The maximum number of filters is %d", maxFilters)
	for _, filter := range filters {
		values := filter.texts("Value")
		total += len(values)
		require(total <= maxFilterValues, "FilterLimitExceeded",
			"The maximum number of filter values specified on a single call is %d", maxFilterValues)
		field, matches := l.field(q, filter.text("Name")), matcher(values)
		tests = append(tests, func(v *T) bool { return slices.ContainsFunc(field(v), matches) })
	}
	if l.keep != nil {
		tests = append(tests, l.keep)
	}
	return func(v *T) bool {
		return !slices.ContainsFunc(tests, func(test func(*T) bool) bool { return !test(v) })
	}
}

func (l listing[T]) field(q *request, name string) func(*T) []string {
	if key, ok := strings.CutPrefix(name, "tag:"); ok && l.tags != nil {
		return func(v *T) []string {
			value, ok := l.tags(v)[key]
			return choose(ok, []string{value}, nil)
		}
	}
	if name == "tag-key" && l.tags != nil {
		return func(v *T) []string { return slices.Collect(maps.Keys(l.tags(v))) }
	}
	q.valid(l.fields[name] != nil, "The filter '%s' is invalid, or is not simulated", name)
	return l.fields[name]
}

// matcher compiles a filter's values: * is any text, ? is one character or
// none, and a backslash makes the next character literal.
func matcher(values []string) func(string) bool {
	exact := map[string]bool{}
	var patterns []string
	for _, value := range values {
		require(len([]rune(value)) <= maxFilterLength, "FilterLimitExceeded",
			"The maximum length for a filter value is %d characters", maxFilterLength)
		if strings.ContainsAny(value, `*?\`) {
			patterns = append(patterns, wildcardPattern(value))
		} else {
			exact[value] = true
		}
	}
	if patterns == nil {
		return func(s string) bool { return exact[s] }
	}
	wild := regexp.MustCompile(`(?s)^(?:` + strings.Join(patterns, "|") + `)$`)
	return func(s string) bool { return exact[s] || wild.MatchString(s) }
}

func wildcardPattern(value string) string {
	var pattern strings.Builder
	for runes := []rune(value); len(runes) > 0; runes = runes[1:] {
		switch {
		case runes[0] == '*':
			pattern.WriteString(".*")
		case runes[0] == '?':
			pattern.WriteString(".?")
		case runes[0] == '\\' && len(runes) > 1:
			runes = runes[1:]
			fallthrough
		default:
			pattern.WriteString(regexp.QuoteMeta(string(runes[0])))
		}
	}
	return pattern.String()
}
