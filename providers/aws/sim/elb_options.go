package sim

import (
	"cmp"
	"time"
)

// ELBOptions are the Options of load balancing.
type ELBOptions struct {
	// RegistrationTime is how long a target is "initial" before its first
	// health check. It counts from when a listener and a zone first use it.
	RegistrationTime time.Duration
	// RegistrationJitter adds up to this much, the same on every run.
	RegistrationJitter time.Duration
	// TimedChecks keeps a target "initial" for its check's interval times the
	// healthy threshold, after RegistrationTime. A data plane's real checks
	// take the place of this.
	TimedChecks bool
	// ChecksNeedRules makes a network load balancer's target unhealthy while its
	// security groups keep the health check out. A data plane finds that by itself.
	ChecksNeedRules bool
	// DeregistrationLag is how long a data plane still sends new connections
	// to a deregistered target of a target group. ClassicDeregistrationLag is
	// the same for a classic load balancer.
	DeregistrationLag, ClassicDeregistrationLag time.Duration
	// UnhealthyLag is how long a data plane still sends new connections to a
	// network load balancer's target that has turned unhealthy.
	UnhealthyLag time.Duration
	// SubnetRemovalTime is how long a network load balancer takes to leave a
	// zone. It cannot return to that zone until then. AWS says up to 3 minutes.
	SubnetRemovalTime time.Duration
	// CapacityTime is how long a changed capacity reservation is pending.
	CapacityTime time.Duration
	// TimeScale multiplies the delays above, the life of DNS records, and the
	// deregistration delay and draining timeout that a load balancer is given.
	// Zero means 1.
	TimeScale float64

	// NoNLBSecurityGroups refuses security groups on network load balancers,
	// as the isolated partitions do.
	NoNLBSecurityGroups bool
	// NoListenerTags refuses tags on listeners, as some partitions do.
	NoListenerTags bool
	// OlderReplies leaves out what AWS's replies of 2020 lack: a single target
	// group's ForwardConfig, an IPv4 group's IpAddressType, and source NAT
	// while it is off.
	OlderReplies bool
	// CheckEC2Permissions makes the v2 API ask the caller's own policy for
	// ec2:GetSecurityGroupsForVpc when it is given security groups, and for
	// ec2:DescribeAddresses when it is given Elastic IPs, as some accounts do.
	CheckEC2Permissions bool
}

func (o *ELBOptions) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * cmp.Or(o.TimeScale, 1))
}

// ec2Permissions returns what CheckEC2Permissions adds to a call's needs.
func (o *ELBOptions) ec2Permissions(call Call, in *param) []string {
	if !o.CheckEC2Permissions || call.Service != ELBv2 {
		return nil
	}
	var actions []string
	if len(in.list("SecurityGroups")) > 0 {
		actions = append(actions, "ec2:GetSecurityGroupsForVpc")
	}
	for _, mapping := range in.list("SubnetMappings") {
		if mapping.has("AllocationId") {
			return append(actions, "ec2:DescribeAddresses")
		}
	}
	return actions
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
