package sim

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

// targetGroup keeps its targets in maps, and leaves the exported lists empty.
type targetGroup struct {
	TargetGroup
	members
	usedSince time.Time // by a listener
}

var httpCodes = regexp.MustCompile(`^[2-5]\d\d(-[2-5]\d\d|(,[2-5]\d\d)*)$`)

// codeRanges reads a matcher that httpCodes accepts.
func codeRanges(matcher string) []traffic.CodeRange {
	return mapped(strings.Split(matcher, ","), func(part string) traffic.CodeRange {
		low, high, _ := strings.Cut(part, "-")
		return traffic.CodeRange{Low: atoi(low), High: atoi(cmp.Or(high, low))}
	})
}

// atoi reads a number that was checked when it was set. Other text is zero.
func atoi(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func (q *request) groupNamed(name string) *targetGroup {
	return q.targetGroups.first(func(g *targetGroup) bool { return strings.EqualFold(g.Name, name) })
}

func (g *TargetGroup) sameSettings(other *TargetGroup) bool {
	return g.Protocol == other.Protocol && g.Port == other.Port && g.VPCID == other.VPCID &&
		g.TargetType == other.TargetType && g.IPAddressType == other.IPAddressType && g.HealthCheck == other.HealthCheck
}

// createTargetGroup returns an existing group with the same name and
// settings, whoever made it, and leaves its tags as they are.
func (q *request) createTargetGroup() {
	q.required("Protocol")
	group := &targetGroup{members: newMembers(), TargetGroup: TargetGroup{
		Name: q.checkName(q.required("Name")), Protocol: q.oneOf(q.in, "Protocol", "", protocols...),
		Port:          q.port(q.in, "Port"),
		VPCID:         find(q, &q.vpcs, q.required("VpcId"), "ValidationError").ID,
		TargetType:    q.oneOf(q.in, "TargetType", "instance", "instance", "ip", "alb"),
		IPAddressType: q.oneOf(q.in, "IpAddressType", "ipv4", "ipv4", "ipv6"),
		Tags:          q.elbTags(),
	}}
	group.HealthCheck = q.readHealthCheck(group.Protocol, HealthCheck{
		Protocol: choose(isHTTP(group.Protocol), "HTTP", "TCP"), Port: "traffic-port", Interval: 30, Healthy: 5,
		Unhealthy: 2,
	})
	if twin := q.groupNamed(group.Name); twin != nil {
		require(twin.sameSettings(&group.TargetGroup), "DuplicateTargetGroupName",
			"A target group with the same name '%s' exists, but with different settings", group.Name)
		q.writeTargetGroups(twin)
		return
	}
	require(len(q.targetGroups.rows) < q.quotas().TargetGroups, "TooManyTargetGroups",
		"The quota for the number of target groups has been reached")
	group.ARN = q.arn("elasticloadbalancing", "targetgroup/"+group.Name+"/"+q.sim.newHex())
	group.Attributes = groupAttributes(group).defaults()
	q.targetGroups.put(group.ARN, group)
	q.lag(group.ARN)
	q.writeTargetGroups(group)
}

// readHealthCheck applies the request's settings to a check.
func (q *request) readHealthCheck(groupProtocol string, check HealthCheck) HealthCheck {
	q.oneOf(q.in, "HealthCheckEnabled", "", "true")
	check.Protocol = q.oneOf(q.in, "HealthCheckProtocol", check.Protocol, "TCP", "HTTP", "HTTPS")
	q.valid(isHTTP(check.Protocol) || !isHTTP(groupProtocol),
		"TCP health checks are not supported for %s target groups", groupProtocol)
	check.Port = cmp.Or(q.in.text("HealthCheckPort"), check.Port)
	if q.in.has("HealthCheckPort") && check.Port != "traffic-port" {
		q.port(q.in, "HealthCheckPort")
	}
	check.Interval = q.number(q.in, "HealthCheckIntervalSeconds", check.Interval, 5, 300)
	check.Timeout = q.number(q.in, "HealthCheckTimeoutSeconds",
		cmp.Or(check.Timeout, choose(check.Protocol == "HTTP", 6, 10)), 2, 120)
	q.valid(check.Timeout <= check.Interval,
		"Health check timeout '%d' must be smaller than or equal to the interval '%d'", check.Timeout, check.Interval)
	check.Healthy = q.number(q.in, "HealthyThresholdCount", check.Healthy, 2, 10)
	check.Unhealthy = q.number(q.in, "UnhealthyThresholdCount", check.Unhealthy, 2, 10)
	if !isHTTP(check.Protocol) {
		q.valid(!q.in.has("HealthCheckPath") && !q.in.has("Matcher"),
			"Health check paths and matchers are not supported for TCP health checks")
		check.Path, check.Matcher = "", ""
		return check
	}
	check.Path = choose(q.in.has("HealthCheckPath"), q.in.text("HealthCheckPath"), cmp.Or(check.Path, "/"))
	q.valid(strings.HasPrefix(check.Path, "/") && len(check.Path) <= 1024 && !strings.Contains(check.Path, " "),
		"Health check path '%s' must begin with '/' and hold no spaces", check.Path)
	check.Matcher = cmp.Or(q.in.at("Matcher").text("HttpCode"), check.Matcher,
		choose(isHTTP(groupProtocol), "200", "200-399"))
	outOfRange := func(r traffic.CodeRange) bool {
		return r.Low > r.High || r.High > choose(isHTTP(groupProtocol), 499, 599)
	}
	q.valid(httpCodes.MatchString(check.Matcher) && !slices.ContainsFunc(codeRanges(check.Matcher), outOfRange),
		"Health check matcher '%s' is not valid", check.Matcher)
	q.valid(!q.in.at("Matcher").has("GrpcCode"), "gRPC codes need the GRPC protocol version, which is not simulated")
	return check
}

func (q *request) modifyTargetGroup() {
	group := q.targetGroup(q.required("TargetGroupArn"))
	group.HealthCheck = q.readHealthCheck(group.Protocol, group.HealthCheck)
	q.writeTargetGroups(group)
}

func (q *request) deleteTargetGroup() {
	if group := q.targetGroups.get(q.checkARN(q.required("TargetGroupArn"), "targetgroup")); group != nil {
		require(group.LoadBalancerARN == "", "ResourceInUse",
			"Target group '%s' is currently in use by a listener or a rule", group.ARN)
		q.targetGroups.remove(group.ARN)
	}
}

func (q *request) describeTargetGroups() {
	arns, names := q.batch("TargetGroupArns", maxELBBatch), q.batch("Names", maxELBBatch)
	parent := q.in.text("LoadBalancerArn")
	q.valid(len(some(cmp.Or(arns...), cmp.Or(names...), parent)) <= 1,
		"Specify only one of a load balancer, names and target group ARNs")
	if parent != "" {
		q.balancer(parent)
	}
	for _, name := range names {
		group := q.groupNamed(q.checkName(name))
		require(group != nil, "TargetGroupNotFound", "One or more target groups not found")
		arns = append(arns, group.ARN)
	}
	rows := q.targetGroups.rows
	if len(mapped(arns, q.targetGroup)) > 0 {
		rows = q.targetGroups.pick(arns)
	}
	q.writeTargetGroups(elbPage(q, rows, func(g *targetGroup) bool {
		return parent == "" || g.LoadBalancerARN == parent
	})...)
}

func (q *request) writeTargetGroups(groups ...*targetGroup) {
	out := &q.out
	writeList(out, "TargetGroups", groups, func(g *targetGroup) {
		out.text("TargetGroupArn", g.ARN)
		out.text("TargetGroupName", g.Name)
		out.text("Protocol", g.Protocol)
		out.number("Port", g.Port)
		out.text("VpcId", g.VPCID)
		out.text("TargetType", g.TargetType)
		if g.IPAddressType != "ipv4" || !q.sim.options.OlderReplies {
			out.text("IpAddressType", g.IPAddressType)
		}
		out.texts("LoadBalancerArns", some(g.LoadBalancerARN))
		check := g.HealthCheck
		out.boolean("HealthCheckEnabled", true)
		out.text("HealthCheckProtocol", check.Protocol)
		out.text("HealthCheckPort", check.Port)
		out.text("HealthCheckPath", check.Path)
		out.number("HealthCheckIntervalSeconds", check.Interval)
		out.number("HealthCheckTimeoutSeconds", check.Timeout)
		out.number("HealthyThresholdCount", check.Healthy)
		out.number("UnhealthyThresholdCount", check.Unhealthy)
		if check.Matcher != "" {
			out.element("Matcher", func() { out.text("HttpCode", check.Matcher) })
		}
	})
}
