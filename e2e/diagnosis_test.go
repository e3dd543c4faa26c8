package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func TestDescribeBeginsWithTheFirstBrokenStep(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w cloudtest.TestCloud) {
		s := newStage(t, w, "blue")
		controller := s.Start(s.setup)
		node := s.join("node")
		web := s.lb("web")
		web.Spec.Selector = map[string]string{"app": "wbe"}
		s.CreateService(web)
		s.CreateService(s.lb("slip", "mooring.dev/networc", "internal"))
		balancer := s.serves("web", node)
		s.applied("web")
		s.Stop(controller)
		beginsWith := func(name, pattern string) {
			t.Helper()
			assert.Regexp(t, `\ABroken: +`+pattern, exits(t, s.Run(s.setup, "describe", "service", "default/"+name), 0).Stdout)
		}

		beginsWith("slip", `address: Mooring refuses the Service\nFix: .*did you mean mooring.dev/network`)
		beginsWith("web", `endpoints: the selector app=wbe matches no pod\nFix: +correct the selector`)
		w.RemoveListener(balancer.ID, 80)
		beginsWith("web", `listener: port TCP/80 has no listener.*\nFix: +Mooring repairs that within`)
		if w.Profile().Rules {
			w.RemoveRules(balancer.ID)
			beginsWith("web", `firewall: port TCP/80 is shut: .*(admit|reach)`)
		}
		w.DeleteBalancer(balancer.ID)
		beginsWith("web", `address: the load balancer at \S+ no longer exists`)
	})
}

func TestARepairOfWhatServicesShareIsToldToEach(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w cloudtest.TestCloud) {
		if !w.Profile().Rules {
			// Its Services share the node firewall, which has a test of its own.
			return
		}
		s := newStage(t, w, "blue", "driftInterval: 3s")
		s.setup.Serve = true
		controller := s.Start(s.setup)
		node := s.join("node")
		var names []string
		var balancer cloudtest.LoadBalancer
		for i := range 4 {
			names = append(names, fmt.Sprint("web-", i))
			s.CreateService(s.lb(names[i]))
			balancer = s.serves(names[i], node)
			s.applied(names[i])
		}
		awaitDriftChecks(s, controller, 2*len(names))
		w.RemoveRules(balancer.ID)
		for _, name := range names {
			s.AwaitEvent(harness.OnService(name), corev1.EventTypeWarning+" DriftRepaired", "rule")
		}
	})
}

func TestARuleThatTheNodeFirewallLostIsNamedAndItsRepairTold(t *testing.T) {
	t.Parallel()
	o := newOcean(t)
	o.setup.Config = "provider: digitalocean\nclusterID: blue\ndriftInterval: 2s\n" +
		"digitalocean: {requestsPerMinute: 1000000, firewall: {name: public, tags: [nodes]}}"
	o.Droplets.Add(dosim.Droplet{Name: "node", Tags: []string{"nodes"}})
	controller := o.Start(o.setup)
	o.Join(harness.Node{Name: "node"})
	o.Expose(harness.LoadBalancer("web", nil, 80))
	o.Expose(harness.LoadBalancer("mail", nil, 25))
	opens := func(port string) func(dosim.FirewallRule) bool {
		return func(rule dosim.FirewallRule) bool { return rule.Ports == port }
	}
	removeRule := func() {
		o.Until("the firewall to open both ports", func() error {
			for _, firewall := range o.Firewalls.All() {
				rules := firewall.InboundRules
				if slices.ContainsFunc(rules, opens("80")) && slices.ContainsFunc(rules, opens("25")) {
					return nil
				}
			}
			return fmt.Errorf("it is %+v", o.Firewalls.All())
		})
		require.NoError(t, o.Firewalls.Update(o.Firewalls.All()[0].ID, func(firewall *dosim.Firewall) {
			firewall.InboundRules = slices.DeleteFunc(slices.Clone(firewall.InboundRules), opens("80"))
		}))
	}
	isRepair := func(event corev1.Event) bool { return event.Reason == "DriftRepaired" }

	// Just after a load balancer has changed, a repair passes for a part of that change.
	o.Until("an Event about the repair", func() error {
		if slices.ContainsFunc(o.Events(harness.OnService("web")), isRepair) {
			return nil
		}
		removeRule()
		return fmt.Errorf("there is none among %d", len(o.Events(harness.OnService("web"))))
	})
	assert.False(t, slices.ContainsFunc(o.Events(harness.OnService("mail")), isRepair))

	o.Until("the last repair", func() error {
		if !slices.ContainsFunc(o.Firewalls.All()[0].InboundRules, opens("80")) {
			return fmt.Errorf("port 80 is shut in %+v", o.Firewalls.All())
		}
		return nil
	})
	o.Stop(controller)
	removeRule()
	describe := func(name string) string { return o.Run(o.setup, "describe", "service", "default/"+name).Stdout }
	assert.Regexp(t, `\ABroken: +firewall: the node firewall lacks a rule`, describe("web"))
	assert.NotContains(t, describe("mail"), "lacks a rule")
}
