package cloudtest

import "mooring.dev/mooring/cloud"

// GroupOwner is a TestCloud in which someone else, such as Terraform, can own a load balancer and its
// target groups. With it, the shared tests check mooring.dev/target-groups. What it makes is a Fixture.
type GroupOwner interface {
	// CreateBalancer makes one with no listener, and with a security group that admits everyone.
	CreateBalancer(balancer OwnedBalancer) LoadBalancer
	CreateGroup(group OwnedGroup) cloud.ResourceID
	// Forward makes the load balancer's TCP port lead to the group, and to no other.
	Forward(balancer cloud.ResourceID, port int32, group cloud.ResourceID)
	// SetGrant sets the group's grant. An empty one withdraws it.
	SetGrant(group cloud.ResourceID, grant cloud.Grant)
	// Register adds targets, and lets the group's load balancer reach them.
	Register(group cloud.ResourceID, targets ...cloud.TargetRef)
	// Registered returns the group's targets, sorted, without those that are draining.
	Registered(group cloud.ResourceID) []cloud.TargetRef
	// DeleteGroup also removes the listeners that forward to it.
	DeleteGroup(group cloud.ResourceID)
	// Settings describes all that the owner has made, but for the targets. Any edit changes it.
	Settings() string
}

// OwnedBalancer is a load balancer to create.
type OwnedBalancer struct {
	Name     string
	Internal bool
	// HTTP asks for one that reads requests, such as an ALB, where the cloud has that kind.
	HTTP bool
}

// OwnedGroup is a target group to create. Its own port is 80, which its targets need not use.
type OwnedGroup struct {
	Name  string
	Grant cloud.Grant
	// ByAddress makes it a group of IPv4 addresses, and not of instances.
	ByAddress bool
	// HTTP is as for its load balancer.
	HTTP bool
	// CheckPort is zero if each target is checked on its own port.
	CheckPort int32
}
