package digitalocean

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
	dosim "mooring.dev/mooring/providers/digitalocean/sim"
)

func tcpPorts(count int, number func(i int) int) []cloud.Port {
	return lo.Times(count, func(i int) cloud.Port {
		return cloud.Port{Protocol: cloud.TCP, Port: int32(number(i)), NodePort: int32(30000 + number(i))}
	})
}

func hosts(count int) []netip.Prefix {
	return lo.Times(count, func(i int) netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i / 256), byte(i)}), 32)
	})
}

// failListings gives every listing of the routes the fault, until the hook is replaced.
func (r *rig) failListings(fault dosim.Fault, routes ...string) {
	r.sim.SetHook(func(call dosim.Call, _ []byte) dosim.Fault {
		return lo.Ternary(lo.Contains(routes, call.Route), fault, dosim.Fault{})
	})
}

func TestAHostnameGetsAProxyAndAPassThroughPublishesItsIPToo(t *testing.T) {
	simulate(t, func(r *rig) {
		proxied := r.service("proxied", values{"hostname": "shop.example"})
		r.sync(proxied)
		assert.Equal(r, "REGIONAL", r.only().Type)
		assert.Equal(r, []string{"shop.example"}, proxied.Published)
		require.NoError(r, r.sweep(scopeOf(proxied)))

		direct := r.service("direct", values{"hostname": "shop.example", "type": "REGIONAL_NETWORK"})
		r.sync(direct)
		assert.Equal(r, []string{"shop.example", r.only().IP}, direct.Published)
	})
}

func TestAPassThroughHasIPv6OnlyIfTheServiceDoes(t *testing.T) {
	simulate(t, func(r *rig) {
		r.nodes = []cloud.Target{r.launch(dosim.Droplet{Name: "both", PublicIPv6: "2001:db8::1"})}
		web := r.service("web", nil)
		web.Families = []cloud.Family{cloud.IPv4}
		assert.Empty(r, r.sync(web).Warnings)
		assert.Equal(r, []string{r.only().IP}, web.Published)
		assert.Equal(r, "IPV4", r.only().NetworkStack)
	})
}

func TestNewDefaultsLeaveALiveLoadBalancerAsItIs(t *testing.T) {
	simulate(t, func(r *rig) {
		r.nodes = []cloud.Target{r.launch(dosim.Droplet{Name: "both", PublicIPv6: "2001:db8::1"})}
		// These are the type and stack that such a Service once got by default.
		web := r.service("web",
			values{"hostname": "shop.example", "type": "REGIONAL_NETWORK", "network-stack": "DUALSTACK"})
		r.sync(web)
		before := r.only()
		web.Annotations, web.Published = values{"hostname": "shop.example"}.full(), []string{"shop.example"}
		r.restart()
		r.writes()

		assert.Empty(r, r.sync(web).Warnings)
		assert.Empty(r, r.writes())
		assert.Equal(r, []string{"shop.example", before.IP, before.IPv6}, web.Published)
	})
}

func TestHTTPSPortsMeansTLSPorts(t *testing.T) {
	simulate(t, func(r *rig) {
		site := r.Certificates.Add(dosim.Certificate{Name: "site"})
		web := r.service("web", values{"certificate-name": "site", "https-ports": "80"})
		plan := r.sync(web)
		assert.Empty(r, plan.Warnings)
		assert.Equal(r, site.ID, r.only().ForwardingRules[0].CertificateID)
		assert.Equal(r, []cloud.Reference{{Kind: cloud.Certificates, ID: site.ID, Aliases: []string{"site"},
			Attached: true}},
			plan.References)
		r.refused(r.service("both", values{"certificate-name": "site", "https-ports": "80", "tls-ports": "443"}),
			cloud.InvalidSetting, "differ")
	})
}

func TestATakeoverDoesNotStartToReadHTTPSPorts(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", values{"https-ports": "80"})
		lb := r.leftBehind(web, asProxy)
		r.warned(r.sync(web), cloud.NeedsUpgrade, keyHTTPSPorts.String())
		assert.Equal(r, lb, r.only())
	})
}

func TestHarmlessValuesAreNotRefused(t *testing.T) {
	for _, annotated := range []values{
		{"algorithm": "fastest"},
		{"size-unit": "3", "size-slug": "lb-medium"},
		{"network": "INTERNAL", "network-stack": "DUALSTACK"},
		{"type": "REGIONAL", "protocol": "udp"},
	} {
		t.Run(fmt.Sprint(annotated), func(t *testing.T) {
			simulate(t, func(r *rig) {
				web := r.service("web", annotated)
				r.sync(web)
				assert.Equal(r, r.only().IP, web.Published[0])
			})
		})
	}
}

func TestACertificateThatCannotBeServedStopsANewLoadBalancer(t *testing.T) {
	simulate(t, func(r *rig) {
		r.Certificates.Add(dosim.Certificate{Name: "site"})
		web := r.service("web", values{"type": "REGIONAL_NETWORK", "certificate-name": "site"})
		r.refused(web, cloud.IgnoredSetting, keyCertName.String(), "only REGIONAL")
	})
}

func TestAFixedAddressIsAReference(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", values{"ip": "203.0.113.9"})
		plan, err := r.once(web)
		require.NoError(r, err)
		assert.Equal(r, []cloud.Reference{{Kind: cloud.Addresses, ID: "203.0.113.9"}}, plan.References)
		assert.True(r, r.sync(web).References[0].Attached)
	})
}

func TestDocumentedLimitsAreRefusedBeforeAnyWrite(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", values{"deny-rules": "ip:192.0.2.1"})
		web.Ports = tcpPorts(41, func(i int) int { return 1 + i })
		r.refused(web, cloud.Unsupported, "41 forwarding rules")
		web.Ports, web.SourceRanges = web.Ports[:40], hosts(500)
		r.refused(web, cloud.Unsupported, "501 allow and deny rules")
		web.Ports[0].Port, web.SourceRanges = 50054, hosts(499)
		r.refused(web, cloud.Unsupported, "reserves ports")
		web.Ports[0].Port = 50056
		r.sync(web)
	})
}

func TestPortsAreListeningOnlyOnceTheLoadBalancerForwardsThem(t *testing.T) {
	simulate(t, func(r *rig) {
		r.sim.SetOptions(dosim.Options{ProvisionTime: time.Minute})
		web := r.service("web", nil)
		web.HealthCheckNodePort = 32000
		ports := func() []string {
			plan, _ := r.once(web)
			return mapped(plan.Outcome().Ports, func(p cloud.PortState) string {
				return fmt.Sprint(p.Listening, p.Blocked != "")
			})
		}
		assert.Equal(r, []string{"false false", "false false"}, ports())
		r.sync(web)
		assert.Equal(r, []string{"true false", "true false"}, ports())

		// The cloud refuses this size, so the other changes are not made either.
		annotate(web, values{"size-unit": "150"})
		web.Ports[1].Port = 8443
		assert.Equal(r, []string{"true false", "false false"}, ports())
		web.HealthCheckNodePort = 0
		assert.Equal(r, []string{"true true", "false true"}, ports())
	})
}

func TestAnUpdateKeepsTheLiveDroplets(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", nil)
		r.sync(web)
		web.Ports, web.Targets = web.Ports[:1], []cloud.Target{r.launch(dosim.Droplet{Name: "n3"})}
		r.sim.SetHook(dosim.FromWrite(1, dosim.Fail(503)))
		_, err := r.once(web)
		require.Error(r, err)
		assert.Len(r, r.only().ForwardingRules, 1)
		assert.Equal(r, idsOf(r.nodes...), r.only().DropletIDs)
	})
}

func TestAWriteAsksTheGuardAfterItsWait(t *testing.T) {
	simulate(t, func(r *rig) {
		id := r.LoadBalancers.Add(dosim.LoadBalancer{}).ID
		deposed, notLeader := time.Now().Add(time.Second), errors.New("not the leader")
		r.backend.api.quota.limiter.Hold(time.Now().Add(time.Minute))
		ctx := cloud.WithWriteGuard(r.Context(), func() error {
			return lo.Ternary(time.Now().After(deposed), notLeader, nil)
		})
		require.ErrorIs(r, r.backend.deleteLoadBalancer(ctx, id), notLeader)
		assert.Empty(r, r.writes())
	})
}

func TestAPrunedClaimIsWrittenAgainAsItWas(t *testing.T) {
	simulate(t, func(r *rig) {
		r.remembers = true
		web := r.service("web", values{"name": "edge", "hostname": "shop.example"})
		r.sync(web)
		claims := r.ownerTags()
		r.pruneTags()
		r.sync(web)
		assert.Equal(r, claims, r.ownerTags())
		require.NoError(r, r.sweep(scopeOf(web)))
		assert.Empty(r, r.LoadBalancers.All())
	})
}

func TestAPoolNoticesThatItsLoadBalancerWasReleased(t *testing.T) {
	for _, name := range []string{"", "edge"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				web := r.service("web", values{"name": name})
				pool := r.sync(web).Outcome().Pools[0]
				assert.True(r, lo.Must(pool.Owned(r.Context())))
				other := *r
				other.restart()
				require.NoError(r, other.release(web, cloud.OwnerChange{}))
				assert.False(r, lo.Must(pool.Owned(r.Context())))
			})
		})
	}
}

func TestAFaultyListingRemovesClosesAndDuplicatesNothing(t *testing.T) {
	for name, fault := range map[string]dosim.Fault{"empty": dosim.EmptyList(), "shifted": dosim.ShiftList()} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.manageFirewall()
				specs := []*cloud.Spec{r.onPort("named", values{"name": "edge"}, 80), r.onPort("plain", nil, 81)}
				for _, spec := range specs {
					r.sync(spec)
				}
				open, _ := r.opened(specs...)
				listed := r.list(cloud.Scope{Cluster: blue.ID, ControllerMade: true})
				r.writes()

				r.failListings(fault, "/v2/tags", "/v2/load_balancers", "/v2/firewalls")
				for _, maxAge := range []time.Duration{0, time.Minute} {
					for _, spec := range specs {
						spec.MaxAge = maxAge
						r.sync(spec)
					}
					stillOpen, _ := r.opened(specs...)
					assert.Equal(r, open, stillOpen)
				}
				assert.Equal(r, listed, r.list(cloud.Scope{Cluster: blue.ID, ControllerMade: true}))
				assert.Empty(r, r.writes())
			})
		})
	}
}

func TestOneEmptyListingDoesNotHideWhatHasNoClaimYet(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.leftBehind(web, nil)
		delete(web.Annotations, keyID.String())
		r.Firewalls.Add(dosim.Firewall{Name: "public", Tags: []string{"k8s:blue"}})
		var seen sync.Map
		r.sim.SetHook(func(call dosim.Call, _ []byte) dosim.Fault {
			_, again := seen.LoadOrStore(call.Route, true)
			return dosim.Fault{EmptyList: !again}
		})
		r.sync(web)
		r.opened(web)
		assert.Len(r, r.LoadBalancers.All(), 1)
	})
}

func TestManyLoadBalancersWithManyDropletsAreListedInSmallPages(t *testing.T) {
	simulate(t, func(r *rig) {
		for range 200 {
			r.LoadBalancers.Add(dosim.LoadBalancer{DropletIDs: lo.RangeFrom(1, 100)})
		}
		r.sync(r.service("web", nil))
	})
}

func TestACreateOverTheAccountsLimitIsAQuotaAndCostsOneCall(t *testing.T) {
	simulate(t, func(r *rig) {
		r.sim.SetOptions(dosim.Options{LoadBalancerLimit: 1})
		r.sync(r.service("first", nil))
		for _, web := range []*cloud.Spec{r.service("plain", nil), r.service("named", values{"name": "edge"})} {
			for attempt := range 3 {
				began := time.Now()
				r.sim.ResetCalls()
				_, err := r.once(web)
				assert.Equal(r, cloud.QuotaExceeded, cloud.Explain(err).Reason)
				if attempt > 0 {
					assert.Len(r, r.sim.Calls(), 1)
					assert.Zero(r, time.Since(began), "the refusal must not pause other calls")
				}
			}
		}
	})
}

func TestNewServicesCostThreeCallsEach(t *testing.T) {
	for _, c := range []struct {
		services       int
		gap, provision time.Duration
	}{
		{60, time.Second / 5, 2 * time.Second}, {60, time.Second / 5, 90 * time.Second},
		{100, 0, 2 * time.Second}, {100, 0, 90 * time.Second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.sim.SetOptions(dosim.Options{Latency: roundTrip, ProvisionTime: c.provision,
					RateLimit: dosim.DocumentedRateLimit()})
				specs := r.manyServices(c.services)
				calls, trips := r.cost(func() {
					r.atOnce(specs, func(spec *cloud.Spec) (*synced, error) {
						time.Sleep(time.Duration(lo.IndexOf(specs, spec)) * c.gap)
						return r.try(spec)
					})
				})
				r.Logf("%d calls in %v", calls, time.Duration(trips)*roundTrip)
				assert.LessOrEqual(r, calls, 3*c.services)
				assert.True(r, lo.EveryBy(specs, func(spec *cloud.Spec) bool { return len(spec.Published) > 0 }))
			})
		})
	}
}

func TestCostDoesNotGrowWithTheAccount(t *testing.T) {
	simulate(t, func(r *rig) {
		r.remembers = true
		r.manageFirewall()
		r.opened()
		joined := r.launch(dosim.Droplet{Name: "n3"})
		costs := func(name string, annotated values) []int {
			web := r.service(name, annotated)
			web.FirstSync = true
			return mapped([]func() (*synced, error){
				func() (*synced, error) { return r.try(web) },
				func() (*synced, error) { web.Ports = web.Ports[:1]; return r.try(web) },
				func() (*synced, error) { return r.firewall(web) },
				func() (*synced, error) {
					web.Targets = []cloud.Target{r.nodes[0], r.nodes[1], joined}
					return r.follow(web)
				},
				func() (*synced, error) { web.Targets = r.nodes; return r.follow(web) },
			}, func(step func() (*synced, error)) int {
				calls, _ := r.cost(func() { lo.Must(step()) })
				return calls
			})
		}
		plain, named := costs("plain", nil), costs("named", values{"name": "edge"})
		r.Log("create, edit, firewall, join, leave:", plain, named)
		for i := range 5000 {
			r.Tags.Add(dosim.Tag{Name: fmt.Sprint("foreign-", i)})
			if i < 1000 {
				r.LoadBalancers.Add(dosim.LoadBalancer{})
			}
		}
		assert.Equal(r, plain, costs("plain-2", nil))
		assert.Equal(r, named, costs("named-2", values{"name": "edge-2"}))
	})
}

func TestTheFirewallKeepsTheCheckedPortOpenUntilTheLoadBalancerHasChanged(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.sync(web)
		r.opened(web)
		id := r.only().ID

		web.HealthCheckNodePort, web.Ports[1].Port = 32000, 8443
		annotate(web, values{"size-unit": "150"})
		_, err := r.once(web)
		require.ErrorContains(r, err, "size_unit")
		open, _ := r.opened(web)
		assert.Equal(r, map[string]string{"tcp:80": everyone, "tcp:443": everyone, "tcp:10256": id, "tcp:32000": id}, open)

		annotate(web, values{"size-unit": "2"})
		r.sync(web)
		open, _ = r.opened(web)
		assert.Equal(r, map[string]string{"tcp:80": everyone, "tcp:8443": everyone, "tcp:32000": id}, open)
	})
}

func TestAForwardingRuleAddedByHandOpensNoPort(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		web := r.service("web", nil)
		r.sync(web)
		r.edit(r.only().ID, func(lb *dosim.LoadBalancer) { lb.ForwardingRules[0] = rule(tcp, 22, tcp, 22) })
		open, _ := r.opened(web)
		assert.NotContains(r, open, "tcp:22")
	})
}

func (r *rig) nodePorts(name string, count int, number func(i int) int) *cloud.Spec {
	spec := r.service(name, nil)
	spec.NodePortOnly, spec.Ports = true, tcpPorts(count, number)
	return spec
}

func TestTheFirewallMergesAdjacentPorts(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		open, plan := r.opened(r.nodePorts("many", 48, func(i int) int { return i }),
			r.nodePorts("one", 1, func(int) int { return 49 }))
		assert.Equal(r, map[string]string{"tcp:30000-30047": everyone, "tcp:30049": everyone}, open)
		assert.Empty(r, plan.Warnings)
	})
}

func TestAFullFirewallLeavesOutOnlyWhatDoesNotFit(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		many := r.nodePorts("many", 48, func(i int) int { return 2 * i })
		first, later := r.nodePorts("first", 1, func(int) int { return 500 }), r.nodePorts("later", 1, func(int) int {
			return 600
		})
		leftOut := func(plan *synced) []cloud.UID {
			return lo.FilterMap(plan.Warnings, func(w cloud.Warning, _ int) (cloud.UID, bool) {
				return w.Service, w.Reason == cloud.PortNotServed
			})
		}
		before, plan := r.opened(many, first)
		assert.Len(r, before, 47)
		assert.Contains(r, before, "tcp:30500")
		assert.Equal(r, []cloud.UID{many.Service.UID}, leftOut(plan))
		r.warned(plan, cloud.PortNotServed, "tcp:30092, tcp:30094")

		open, plan := r.opened(later, many, first)
		assert.Equal(r, before, open, "a new Service shuts no other's port")
		assert.Equal(r, []cloud.UID{later.Service.UID, many.Service.UID}, leftOut(plan))

		open, _ = r.opened(later, many)
		assert.NotContains(r, open, "tcp:30500")
		assert.Contains(r, open, "tcp:30600")
	})
}

func TestTheFirewallSplitsARuleWithTooManySources(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		specs := r.manyServices(3)
		for i, ranges := range lo.Chunk(hosts(1200), 400) {
			specs[i].Ports, specs[i].SourceRanges = specs[i].Ports[:1], ranges
			r.sync(specs[i])
		}
		_, plan := r.opened(specs...)
		assert.Empty(r, plan.Warnings)
		assert.Equal(r, []int{1000, 200, 0},
			mapped(r.Firewalls.All()[0].InboundRules, func(rule dosim.FirewallRule) int {
				return len(rule.Sources.Addresses)
			}))
	})
}

func TestAFirewallWithTooManyTagsIsRefused(t *testing.T) {
	simulate(t, func(r *rig) {
		r.backend.settings.Firewall = Firewall{Name: "public", Tags: []string{"a", "b", "c", "d", "e", "f"}}
		_, err := r.backend.PlanFirewall(r.Context(), blue, nil)
		assert.ErrorContains(r, err, "limit is 5")
	})
}

func TestManyNewOrRefusedServicesDoNotDelayAnEdit(t *testing.T) {
	for name, limit := range map[string]int{"new": 0, "over the limit": 1} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.sim.SetOptions(dosim.Options{LoadBalancerLimit: limit, RateLimit: dosim.DocumentedRateLimit()})
				specs := r.manyServices(151)
				web := specs[0]
				r.sync(web)
				var others sync.WaitGroup
				defer others.Wait()
				for _, spec := range specs[1:] {
					others.Go(func() {
						for range 1 + 2*limit {
							if _, err := r.once(spec); limit > 0 {
								assert.Equal(r, cloud.Quota, cloud.KindOf(err))
							}
						}
					})
				}
				time.Sleep(time.Second)
				web.HealthCheckNodePort = 32000
				_, trips := r.cost(func() { r.sync(web) })
				assert.Zero(r, trips)
			})
		})
	}
}

func TestALocalServiceAdmitsANewNodeBeforeItDropsTheOld(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", nil)
		web.HealthCheckNodePort = 32000
		live, parsed := r.sync(web).Outcome().Pools[0].Info(), r.backend.Parse(*web).Pool
		assert.Equal(r, cloud.HealthCheck{
			Protocol: http1, Port: 32000, Path: "/healthz",
			Interval: 3 * time.Second, Timeout: 3 * time.Second, HealthyThreshold: 2, UnhealthyThreshold: 3,
		}, live.HealthCheck)
		live.ID, live.Name = "", ""
		assert.Equal(r, live, parsed)
	})
}

func TestATakenOverLocalServiceKeepsItsHealthCheckUntilItIsUpgraded(t *testing.T) {
	simulate(t, func(r *rig) {
		web := r.service("web", nil)
		web.HealthCheckNodePort = 32000
		found := r.leftBehind(web, func(lb *dosim.LoadBalancer) { lb.HealthCheck.Port = 32000 })
		r.sync(web)
		assert.Equal(r, found, r.only())
		web.Upgrade = true
		r.sync(web)
		assert.Equal(r, 2, r.only().HealthCheck.HealthyThreshold)
	})
}

func TestTheFirewallSaysThatPortsAreShutWhileALoadBalancerCannotBeRead(t *testing.T) {
	simulate(t, func(r *rig) {
		r.manageFirewall()
		r.opened()
		r.sim.SetOptions(dosim.Options{ReadLag: time.Second})
		web := r.service("web", nil)
		lo.Must(r.once(web))
		r.warned(lo.Must(r.firewall(web)), cloud.PortNotServed, "cannot be read yet")
		r.sim.SetOptions(dosim.Options{})
		time.Sleep(time.Second)
		open, plan := r.opened(web)
		assert.Contains(r, open, "tcp:80")
		assert.Empty(r, plan.Warnings)
	})
}
