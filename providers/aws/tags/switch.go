package tags

// The tags that let an adoption's switch of target groups go on after a restart. Every later release must read them.
const (
	// Inherited is on a target group that holds the targets of the load balancer's previous owner.
	Inherited = MooringPrefix + "inherited"
	// Replaces is on a target group that was made to take over from a previous owner's. It holds that group's name.
	Replaces = MooringPrefix + "replaces"
)

// DNSFailover is on a target group whose DNS failover is off until it has healthy targets. Mooring then turns it on.
const DNSFailover = MooringPrefix + "dns-failover"
