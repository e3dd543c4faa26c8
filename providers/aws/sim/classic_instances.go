package sim

import (
	"slices"
	"time"

	"mooring.dev/mooring/cloud/cloudtest/traffic"
)

func (q *request) namedInstances() []string {
	return unique(mapped(q.in.list("Instances"), func(p *param) string { return p.text("InstanceId") }))
}

func holds(sorted []string, id string) bool {
	_, found := slices.BinarySearch(sorted, id)
	return found
}

// checkKnown lets a registered instance be named even after it is gone.
func (q *request) checkKnown(lb *ClassicBalancer, ids []string) {
	for _, id := range ids {
		if !holds(lb.InstanceIDs, id) {
			find(q, &q.instances, id, "InvalidInstance")
		}
	}
}

func (q *request) registerInstances() {
	lb, ids := q.classic(), q.namedInstances()
	q.requiredList("Instances")
	for _, id := range ids {
		in := find(q, &q.instances, id, "InvalidInstance")
		require(in.State == Running, "InvalidInstance", "EC2 instance %s is not running", id)
		require(in.VPCID == lb.VPCID, "InvalidInstance",
			"EC2 instance %s is not in the same VPC as the load balancer", id)
	}
	ids = unique(slices.Concat(lb.InstanceIDs, ids))
	configured(len(ids) <= q.quotas().ClassicInstances,
		"The quota of %d instances per load balancer has been reached", q.quotas().ClassicInstances)
	for _, id := range ids {
		if !holds(lb.InstanceIDs, id) {
			q.classicMembers[lb.Name].register(Target{ID: id}, &member{
				zone: q.instances.get(id).Zone, registered: q.sim.now(),
			})
		}
	}
	lb.InstanceIDs = ids
	q.writeClassicInstances(lb)
}

func (q *request) deregisterInstances() {
	lb, ids := q.classic(), q.namedInstances()
	q.requiredList("Instances")
	q.checkKnown(lb, ids)
	for _, id := range ids {
		lag := q.sim.options.ClassicDeregistrationLag
		q.deregister(q.classicMembers[lb.Name], Target{ID: id}, lag, lb.Attributes.drainTime())
	}
	lb.InstanceIDs = filtered(lb.InstanceIDs, func(id string) bool { return !holds(ids, id) })
	q.writeClassicInstances(lb)
}

func (q *request) writeClassicInstances(lb *ClassicBalancer) {
	writeList(&q.out, "Instances", lb.InstanceIDs, func(id string) { q.out.text("InstanceId", id) })
}

func (a ClassicAttributes) drainTime() time.Duration {
	return choose(a.Draining, seconds(a.DrainingTimeout), 0)
}

// describeInstanceHealth leaves out terminated instances.
func (q *request) describeInstanceHealth() {
	lb, ids := q.classic(), q.namedInstances()
	q.checkKnown(lb, ids)
	if len(ids) == 0 {
		draining := mapped(q.classicMembers[lb.Name].draining(q.sim.now()), func(t Target) string { return t.ID })
		ids = listed(q, slices.Concat(lb.InstanceIDs, draining))
	}
	instances := filtered(mapped(ids, q.instances.get), func(in *Instance) bool {
		return in != nil && in.State != Terminated
	})
	writeList(&q.out, "InstanceStates", instances, func(in *Instance) {
		state, reason, description := q.instanceHealth(lb, in)
		q.out.text("InstanceId", in.ID)
		q.out.text("State", state)
		q.out.text("ReasonCode", reason)
		q.out.text("Description", description)
	})
}

// InstanceHealth returns the state and description that DescribeInstanceHealth
// would give, without a call in the log.
func (a *Account) InstanceHealth(loadBalancerName, instanceID string) (state, description string) {
	defer a.sim.lock()()
	state, _, description = a.instanceHealth(a.classics.must(loadBalancerName), a.instances.must(instanceID))
	return state, description
}

// classicUse returns how a load balancer checks an instance, if its zone is on.
func (a *Account) classicUse(lb *ClassicBalancer, target Target, m *member) (checked, bool) {
	since, enabled := a.zonesSince[[2]string{lb.Name, m.zone}]
	return checked{lb.DNSName, target, lb.HealthCheck, latest(since, m.registered)}, enabled
}

func (a *Account) instanceHealth(lb *ClassicBalancer, in *Instance) (state, reason, description string) {
	const out = "OutOfService"
	all, target := a.classicMembers[lb.Name], Target{ID: in.ID}
	if all.isDraining(target, a.sim.now()) {
		return "InService", "N/A", "Instance deregistration currently in progress."
	}
	if all.registered[target] == nil {
		return out, "Instance", "Instance is not currently registered with the LoadBalancer."
	}
	c, enabled := a.classicUse(lb, target, all.registered[target])
	switch {
	case in.State != Running:
		return out, "Instance", "Instance is in " + string(in.State) + " state."
	case !enabled:
		return out, "Instance",
			"Instance is in the EC2 Availability Zone for which LoadBalancer is not configured to route traffic to."
	case a.isRegistering(c):
		return out, "ELB", "Instance registration is still in progress."
	}
	switch a.health(c).State {
	case traffic.Healthy:
		return "InService", "N/A", "N/A"
	case traffic.Unhealthy:
		return out, "Instance",
			"Instance has failed at least the UnhealthyThreshold number of health checks consecutively."
	default:
		return out, "Instance",
			"Instance has not passed the configured HealthyThreshold number of health checks consecutively."
	}
}
