// Package iampolicy writes the narrowest IAM policy under which the controller of one cluster works.
//
// A tag grants access only if the holder cannot put it on what it could not reach before. So each statement that
// allows tagging is limited to new resources, to resources that are the cluster's already, or to keys that grant
// nothing.
package iampolicy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/tags"
)

// Config is what the policy depends on.
type Config struct {
	Cluster cloud.ClusterID
	// Region and VPC may be empty.
	Region, VPC string
	// NodeRules allows rules in the groups of Nodes and pods. NodeGroups are those that the config names.
	NodeRules  bool
	NodeGroups []string
	// Routes allows pod routes. RouteTables are the tables that the config names.
	Routes      bool
	RouteTables []string
	// CloudProviderAWS allows the takeover of what that controller made for this cluster.
	CloudProviderAWS bool
	// LBCCluster, if set, allows the takeover of what the AWS Load Balancer Controller made under that name.
	LBCCluster string
	// Adoptable holds the ARNs of NLBs, and the names of classic load balancers.
	Adoptable []cloud.ResourceID
}

const (
	ownLoadBalancers = "OwnLoadBalancers"

	resourceTag = "aws:ResourceTag/"
	requestTag  = "aws:RequestTag/"
	attachTag   = tags.MooringPrefix + "attach"
)

var (
	everything = []string{"*"}
	// noAttachTag keeps the holder from granting itself, or another cluster, a target group.
	noAttachTag = absent(requestTag + attachTag)

	// These admit no wildcard and no policy variable.
	plainName   = regexp.MustCompile(`^[A-Za-z0-9._:/=+@-]{1,256}$`)
	classicName = regexp.MustCompile(`^[A-Za-z0-9-]{1,32}$`)
	nlbARN      = regexp.MustCompile(
		`^arn:[a-z-]+:elasticloadbalancing:[a-z0-9-]+:\d{12}:loadbalancer/net/[A-Za-z0-9-]{1,32}/[0-9a-f]+$`)
)

// New returns the policy. It is larger than ManagedLimit only if it cannot be made to fit.
func New(c Config) (Document, error) {
	if err := c.validate(); err != nil {
		return Document{}, err
	}
	document := Document{
		Version: "2012-10-17",
		Statement: slices.Concat(c.common(), c.own(), c.nodeRules(), c.routes(),
			c.records(), c.takeover(), c.adoption()),
	}
	document.fit()
	if size := document.Size(); size > InlineLimit {
		return Document{}, fmt.Errorf("the policy has %d characters, and IAM allows a role at most %d; "+
			"remove from `adoptable` what has been adopted, and tag security groups and route tables "+
			"in place of listing them", size, InlineLimit)
	}
	return document, nil
}

func (c Config) validate() error {
	if err := tags.CheckClusterID(c.Cluster); err != nil {
		return err
	}
	if c.LBCCluster != "" && !plainName.MatchString(c.LBCCluster) {
		return fmt.Errorf("aws.loadBalancerController.clusterName is %.200q; "+
			"allowed in a policy: up to 256 letters, digits and . _ : / = + @ -", c.LBCCluster)
	}
	for _, id := range c.Adoptable {
		if !nlbARN.MatchString(string(id)) && !classicName.MatchString(string(id)) {
			return fmt.Errorf("adoptable has %.200q; allowed: an NLB's ARN, or a classic load balancer's name", id)
		}
	}
	return nil
}

// arn leaves the account open. A policy cannot reach into another, but the VPC may be shared from one.
func (c Config) arn(service, resource string) string {
	return "arn:*:" + service + ":" + cmp.Or(c.Region, "*") + ":*:" + resource
}

func (c Config) elbResources() []string { return []string{c.arn("elasticloadbalancing", "*")} }

func (c Config) groups() []string { return c.ec2Resources("security-group", "*") }

func (c Config) ec2Resources(resourceType string, ids ...string) []string {
	var arns []string
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		arns = append(arns, c.arn("ec2", resourceType+"/"+id))
	}
	return arns
}

func (c Config) clusterTag() string { return resourceTag + tags.ClusterKey(c.Cluster) }

func (c Config) inVPC() condition {
	return condition{arnLike, "ec2:Vpc", values{"arn:*:ec2:*:*:vpc/" + c.VPC}}
}

func (c Config) common() []Statement {
	return []Statement{
		allow("Read", actionsWhere(isRead), everything),
		allow("FirstLoadBalancer", []string{CreateLinkedRole}, everything,
			equals("iam:AWSServiceName", elbServiceName)),
		allow("AttachedTargetGroups", targetWrites, c.elbResources(),
			like(resourceTag+attachTag, string(c.Cluster)+"/*")),
	}
}

// own covers what Mooring makes. The owner tag keeps out what only has the cluster's tag, such as the load balancer
// of the API server.
func (c Config) own() []Statement {
	return []Statement{
		allow("NewLoadBalancers", elbCreates, c.elbResources(),
			equals(requestTag+tags.ClusterKey(c.Cluster), tags.Owned)),
		// A create can name a resource that exists. If that is this cluster's, the next statement allows the tags.
		allow("TagNewLoadBalancers", []string{addTags}, everything,
			present(elbPrefix+"CreateAction"), absent(resourceTag+tags.Owner), noAttachTag),
		// Security groups have the cluster's tag if an older controller or release made them.
		allow(ownLoadBalancers, slices.Concat(elbChanges(), groupWrites), slices.Concat(c.elbResources(), c.groups()),
			present(c.clusterTag()), present(resourceTag+tags.Owner), noAttachTag),

		allow("NewGroups", []string{createGroup}, c.groups(), equals(requestTag+tags.GroupCluster, string(c.Cluster))),
		allow("NewGroupsVPC", []string{createGroup}, c.ec2Resources("vpc", cmp.Or(c.VPC, "*"))),
		allow("TagNewGroups", []string{createTags}, everything, equals("ec2:CreateAction", "CreateSecurityGroup")),
		allow("OwnGroups", groupWrites, c.groups(), equals(resourceTag+tags.GroupCluster, string(c.Cluster))),
	}
}

// nodeRules covers the groups of Nodes and pods, which need no tag.
func (c Config) nodeRules() []Statement {
	if !c.NodeRules {
		return nil
	}
	statements := []Statement{allow("TaggedNodeGroups", ruleWrites, c.groups(), present(c.clusterTag()))}
	switch {
	case len(c.NodeGroups) > 0:
		return append(statements,
			allow("NamedNodeGroups", ruleWrites, c.ec2Resources("security-group", c.NodeGroups...)))
	case c.VPC == "":
		return statements
	}
	// A condition cannot ask for "no key that starts with kubernetes.io/cluster/". These keys are fixed.
	return append(statements, allow("UntaggedNodeGroups", ruleWrites, everything, c.inVPC(),
		absent(resourceTag+tags.Owner), absent(resourceTag+tags.LBCCluster),
		absent(resourceTag+tags.LegacyCluster), absent(resourceTag+"aws:eks:cluster-name")))
}

func (c Config) routes() []Statement {
	if !c.Routes {
		return nil
	}
	// Other attributes include an instance's user data and an interface's security groups.
	onlyTheCheck := present("ec2:Attribute/SourceDestCheck")
	statements := []Statement{
		allow("Routes", routeWrites, c.ec2Resources("route-table", "*"), present(c.clusterTag())),
		allow("RouteToInstances", []string{modifyInstance}, c.ec2Resources("instance", "*"),
			present(c.clusterTag()), onlyTheCheck),
	}
	if len(c.RouteTables) > 0 {
		statements = append(statements,
			allow("NamedRoutes", routeWrites, c.ec2Resources("route-table", c.RouteTables...)))
	}
	if c.VPC != "" {
		statements = append(statements,
			allow("RouteToInterfaces", []string{modifyNIC}, everything, c.inVPC(), onlyTheCheck))
	}
	return statements
}

// records covers the tags that Mooring keeps on others' resources. No statement depends on them.
func (c Config) records() []Statement {
	var keys, named []string
	if c.NodeRules && c.CloudProviderAWS {
		keys = append(keys, tags.AdmitsPrefix+"*")
		named = append(named, c.ec2Resources("security-group", c.NodeGroups...)...)
	}
	if c.Routes {
		keys = append(keys, tags.PodCIDRsPrefix+string(c.Cluster))
		named = append(named, c.ec2Resources("route-table", c.RouteTables...)...)
	}
	if len(keys) == 0 {
		return nil
	}
	// DeleteTags without keys deletes every tag, and passes ForAllValues.
	someKeys := present("aws:TagKeys")
	onlyKeys := condition{allLike, "aws:TagKeys", keys}
	statements := []Statement{
		allow("Records", ec2TagWrites, []string{c.arn("ec2", "*")}, present(c.clusterTag()), someKeys, onlyKeys),
	}
	if len(named) > 0 {
		statements = append(statements, allow("NamedRecords", ec2TagWrites, named, someKeys, onlyKeys))
	}
	return statements
}

// takeover covers what an older controller made for this cluster's Services.
func (c Config) takeover() []Statement {
	var statements []Statement
	if c.CloudProviderAWS {
		owned := equals(c.clusterTag(), tags.Owned)
		statements = append(statements,
			allow("TakeOverLoadBalancers", elbChanges(), c.elbResources(),
				owned, present(resourceTag+tags.ServiceName), noAttachTag),
			allow("TakeOverGroups", groupWrites, c.groups(), owned))
	}
	if c.LBCCluster != "" {
		// Its tags stay for good, even if another cluster adopts the load balancer. Then the owner tag is there too.
		statements = append(statements, allow("TakeOverFromLBC",
			slices.Concat(elbChanges(), groupWrites), slices.Concat(c.elbResources(), c.groups()),
			equals(resourceTag+tags.LBCCluster, c.LBCCluster), present(resourceTag+tags.LBCStack),
			absent(resourceTag+tags.Owner), noAttachTag))
	}
	return statements
}

// adoption covers the named load balancers and their listeners. The config cannot name their target groups and
// security groups, so those show by having been released.
func (c Config) adoption() []Statement {
	if len(c.Adoptable) == 0 {
		return nil
	}
	var named []string
	for _, id := range slices.Compact(slices.Sorted(slices.Values(c.Adoptable))) {
		if arn := string(id); nlbARN.MatchString(arn) {
			named = append(named, arn, strings.Replace(arn, ":loadbalancer/", ":listener/", 1)+"/*")
		} else {
			named = append(named, c.arn("elasticloadbalancing", "loadbalancer/"+string(id)))
		}
	}
	return []Statement{
		allow("Adopt", elbChanges(), named, noAttachTag),
		allow("AdoptReleasedParts", slices.Concat(elbTagWrites, ec2TagWrites),
			append(c.groups(), c.arn("elasticloadbalancing", "targetgroup/*")),
			like(resourceTag+tags.Owner, tags.OwnerReleased+"*"), noAttachTag),
	}
}
