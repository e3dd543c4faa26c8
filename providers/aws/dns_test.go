package aws

import (
	"slices"
	"testing"
	"time"

	"mooring.dev/mooring/cloud"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

const dnsFailoverCount = "target_group_health.dns_failover.minimum_healthy_targets.count"

// dnsFailovers returns the sorted DNS failover settings of the attached target groups, by whether one has a healthy
// target.
func (r *rig) dnsFailovers() map[bool][]string {
	settings := map[bool][]string{}
	for _, group := range r.sim.State().TargetGroups {
		works := slices.ContainsFunc(group.Targets, func(target awssim.Target) bool {
			state, _ := r.sim.TargetHealth(group.ARN, target)
			return state == "healthy"
		})
		if group.LoadBalancerARN != "" {
			settings[works] = append(settings[works], group.Attributes[dnsFailoverCount])
			slices.Sort(settings[works])
		}
	}
	return settings
}

// The pods are in two of three zones. A group without a healthy target would make DNS list the third.
func TestANewTargetGroupHasNoSayInDNSUntilItWorks(t *testing.T) {
	toNodes := func(_ *rig, spec *cloud.Spec) { spec.PodTargets = false }
	addPort := func(r *rig, spec *cloud.Spec) {
		spec.Ports = append(spec.Ports, cloud.Port{Name: "https", Protocol: cloud.TCP, Port: 443, TargetPort: 8443})
		spec.Pods = append(spec.Pods, r.podOn(r.nodes[0], 443, 8443), r.podOn(r.nodes[1], 443, 8443))
	}
	for name, test := range map[string]struct {
		annotations notes
		edit        func(*rig, *cloud.Spec)
		restarts    bool
		// meanwhile and after are the new group's settings.
		meanwhile string
		after     []string
	}{
		"a switch":     {edit: toNodes, meanwhile: "off", after: []string{"1"}},
		"another port": {edit: addPort, meanwhile: "off", after: []string{"1", "1"}},
		"restarts":     {edit: addPort, restarts: true, meanwhile: "off", after: []string{"1", "1"}},
		"the Service's own value": {
			annotations: notes{"target-group-attributes": dnsFailoverCount + "=2"},
			edit:        toNodes, meanwhile: "off", after: []string{"2"},
		},
		"cross-zone balancing": {
			annotations: notes{"cross-zone-load-balancing-enabled": "true"},
			edit:        toNodes, meanwhile: "1", after: []string{"1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				spec := r.withPods(r.service("web", test.annotations), 8080)
				r.ensure(spec)
				r.timedHealth()
				time.Sleep(time.Hour)
				test.edit(r, spec)

				var meanwhile []string
				r.converge(spec, func(cloud.Outcome) {
					meanwhile = append(meanwhile, r.dnsFailovers()[false]...)
					if test.restarts {
						r.failOver(spec)
					}
				})
				r.Equal([]string{test.meanwhile}, slices.Compact(meanwhile))
				time.Sleep(time.Hour)
				r.Equal(map[bool][]string{true: test.after}, r.dnsFailovers())
			})
		})
	}
}

func TestANewPortThatNeverWorksIsNotPolledForever(t *testing.T) {
	simulate(t, func(r *rig) {
		spec := r.withPods(r.service("web", nil), 8080)
		r.ensure(spec)
		spec.Ports = append(spec.Ports, cloud.Port{Name: "https", Protocol: cloud.TCP, Port: 443, TargetPort: 8443})
		r.converge(spec, func(cloud.Outcome) {})
		r.Equal(map[bool][]string{true: {"1"}, false: {"1"}}, r.dnsFailovers())
	})
}
