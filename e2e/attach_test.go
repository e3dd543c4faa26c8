package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

const awsAnnotation = "service.beta.kubernetes.io/aws-load-balancer-"

// attaching is a Service with nothing but the annotation, and more keys and values.
func attaching(name, groups string, annotations ...string) *corev1.Service {
	all := map[string]string{cloud.TargetGroupsKey: groups}
	for pair := range slices.Chunk(annotations, 2) {
		all[pair[0]] = pair[1]
	}
	return harness.LoadBalancer(name, all)
}

// holds waits until the group has the instance on the Service's node port, and no other target.
func (s *stage) holds(group cloud.ResourceID, name string, node cloud.Instance) {
	s.t.Helper()
	want := []cloud.TargetRef{{ID: string(node.ID), Port: s.Service(name).Spec.Ports[0].NodePort}}
	s.Until("the targets of "+string(group), func() error {
		if have := s.testCloud.(cloudtest.GroupOwner).Registered(group); !slices.Equal(want, have) {
			return fmt.Errorf("they are %v, and not %v", have, want)
		}
		return nil
	})
}

func TestAttach(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w cloudtest.TestCloud) {
		owner, can := w.(cloudtest.GroupOwner)
		if !can || !w.Profile().TargetGroups {
			t.Skip("the cloud has no target groups")
		}
		s := newStage(t, w, "blue", "networks: {external: {namespaces: [default]}}")
		node := s.launch("node")
		edge := owner.CreateBalancer(cloudtest.OwnedBalancer{Name: "edge"})
		newGroup := func(name string, port int32, grant cloud.Grant) cloud.ResourceID {
			group := owner.CreateGroup(cloudtest.OwnedGroup{Name: name, Grant: grant})
			owner.Forward(edge.ID, port, group)
			return group
		}
		group := newGroup("edge-80", 80, "")
		spare := newGroup("edge-81", 81, "blue/default/lost")
		newGroup("edge-82", 82, "blue/shop/web")
		controller := s.Start(s.setup)

		s.step("without the grant the Warning gives the tag", func(_ *testing.T, s *stage) {
			s.refused(attaching("web", "80=edge-80"), "NotOwner", "mooring.dev/attach = blue/default/web")
			s.refused(attaching("web", "80=edge-81"), "NotOwner", "mooring.dev/attach = blue/default/web")
		})
		s.step("networks are judged by the group's load balancer", func(_ *testing.T, s *stage) {
			s.refused(attaching("lost", "80=edge-81", "mooring.dev/network", "internal"), "is not on it")
			tenants := attaching("web", "80=edge-82")
			tenants.Namespace = "shop"
			s.refused(tenants, "NetworkForbidden")
		})
		s.step("plan shows the removal of earlier targets", func(t *testing.T, s *stage) {
			s.Stop(controller)
			earlier := cloudtest.LaunchIn(w, "", "earlier")
			owner.Register(group, cloud.TargetRef{ID: string(earlier.ID), Port: 80})
			owner.SetGrant(group, "blue/default/web")
			s.CreateService(attaching("web", "80=edge-80"))
			exits(t, s.Run(s.setup, "plan"), 2, "earlier targets of target group edge-80", string(earlier.ID))
			assert.Len(t, owner.Registered(group), 1)
		})
		controller = s.Start(s.setup)
		settings := owner.Settings()
		s.step("the Service gets the address", func(t *testing.T, s *stage) {
			s.holds(group, "web", node)
			web := s.Service("web", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue),
				harness.HasCondition("LoadBalancerAttached", metav1.ConditionTrue, "port 80: target group edge-80"))
			published, _ := cloudtest.LoadBalancerAt(w, harness.Address(web))
			assert.Equal(t, edge.ID, published.ID)
			exits(t, s.Run(s.setup, "describe", "service", "web"), 0, "edge-80", string(node.ID), "healthy")
		})
		s.step("cleanup empties an orphan's group, and spares the others", func(t *testing.T, s *stage) {
			s.CreateService(attaching("lost", "80=edge-81"))
			s.holds(spare, "lost", node)
			s.Service("lost", harness.HasAddress)
			s.Stop(controller)
			s.EditService("lost", func(service *corev1.Service) { service.Finalizers = nil })
			s.remove("lost")
			exits(t, s.Run(s.setup, "cleanup", "--orphans", "--yes", "--min-age=0"), 0, "edge-81")
			assert.Empty(t, owner.Registered(spare))
			s.holds(group, "web", node)
		})
		// The Service has never named this group, so something else fills it.
		owner.SetGrant(spare, "blue/default/web")
		bound := cloud.TargetRef{ID: string(node.ID), Port: 30001}
		owner.Register(spare, bound)
		s.Start(s.setup)
		s.remove("web")
		assert.Equal(t, []cloud.TargetRef{bound}, owner.Registered(spare))
		// This one names it, but never joins it.
		s.refused(attaching("web", "80=edge-81", "mooring.dev/network", "internal"), "is not on it")
		assert.Equal(t, []cloud.TargetRef{bound}, owner.Registered(spare))
		owner.SetGrant(spare, "blue/default/lost")
		assert.Empty(t, owner.Registered(group))
		assert.Equal(t, settings, owner.Settings())
	})
}

// Mooring has only the rights that `mooring iam-policy` prints.
func TestAttachOnAWS(t *testing.T) {
	t.Parallel()
	w := testclouds.NewAWS(t).Confined()
	s := newStage(t, w, "blue")
	node := s.launch("node")
	s.Start(s.setup)

	// rulesOf returns the ports that the Nodes' groups open for the Service, and from where.
	rulesOf := func(name string) (rules []string) {
		for _, group := range w.Account.State().SecurityGroups {
			for _, rule := range group.Rules {
				if rule.Description == "mooring.dev/attach=blue/default/"+name {
					rules = append(rules, fmt.Sprintf("%d-%d %s", rule.FromPort, rule.ToPort, rule.Source))
				}
			}
		}
		return rules
	}
	edge := w.CreateBalancer(cloudtest.OwnedBalancer{Name: "edge"})
	first := w.CreateGroup(cloudtest.OwnedGroup{Name: "first", Grant: "blue/default/web"})
	second := w.CreateGroup(cloudtest.OwnedGroup{Name: "second", Grant: "blue/default/web"})
	w.Forward(edge.ID, 80, first)

	s.step("annotations about the load balancer are refused", func(_ *testing.T, s *stage) {
		for key, value := range map[string]string{
			"proxy-protocol": "*", "healthcheck-path": "/up", "additional-resource-tags": "team=shop",
		} {
			s.refused(attaching("web", "80=first", awsAnnotation+key, value), "cannot enforce", key)
		}
		s.refused(attaching("web", "80=first", awsAnnotation+"scheme", "internal"), "contradicts")
	})
	s.step("a tenant cannot write a grant, or use a group of Mooring's", func(t *testing.T, s *stage) {
		grant := "mooring.dev/attach=blue/default/web"
		s.CreateService(s.lb("own", awsAnnotation+"additional-resource-tags", grant))
		s.AwaitEvent(harness.OnService("own"), "Warning", "mooring.dev/attach", "reserved")
		s.annotate("own", awsAnnotation+"additional-resource-tags", "team=shop")
		s.serves("own", node)
		for arn, group := range w.Account.State().TargetGroups {
			if group.Tags["team"] == "shop" {
				assert.NotContains(t, group.Tags, cloud.GrantTag)
				w.SetGrant(cloud.ResourceID(arn), "blue/default/web")
				s.refused(attaching("web", "80="+arn), "no cloud controller manages")
			}
		}
		s.remove("own")
	})
	s.step("a group of ALBs is refused", func(_ *testing.T, s *stage) {
		w.CallELB("CreateTargetGroup", "Name", "albs", "TargetType", "alb", "Protocol", "TCP", "Port", "80",
			"VpcId", w.Account.State().TargetGroups[string(first)].VPCID,
			"Tags.member.1.Key", cloud.GrantTag, "Tags.member.1.Value", "blue/default/web")
		s.refused(attaching("web", "80=albs"), "albs", "alb")
	})
	s.step("the rule opens the node port to the load balancer alone", func(t *testing.T, s *stage) {
		web := s.Expose(attaching("web", "80=first", "mooring.dev/replace", "1s"))
		s.holds(first, "web", node)
		firewall := w.Account.State().LoadBalancers[string(edge.ID)].SecurityGroupIDs[0]
		assert.Equal(t, []string{fmt.Sprintf("%[1]d-%[1]d %s", web.Spec.Ports[0].NodePort, firewall)}, rulesOf("web"))
	})
	s.step("a group keeps its targets while the listener gives it weight", func(t *testing.T, s *stage) {
		w.ForwardByWeight(edge.ID, 80, map[cloud.ResourceID]int{first: 1, second: 1})
		s.annotate("web", cloud.TargetGroupsKey, "80=second")
		s.holds(second, "web", node)
		s.Until("the wait for the listener", func() error {
			conditions := fmt.Sprint(s.Service("web").Status.Conditions)
			if !strings.Contains(conditions, "listener 80") {
				return errors.New(conditions)
			}
			return nil
		})
		s.holds(first, "web", node)
		w.ForwardByWeight(edge.ID, 80, map[cloud.ResourceID]int{first: 0, second: 1})
		s.Until("the first group to be empty", func() error {
			if left := w.Registered(first); len(left) > 0 {
				return fmt.Errorf("it has %v", left)
			}
			return nil
		})
		s.remove("web")
		assert.Empty(t, rulesOf("web"))
	})
	s.step("an NLB without security groups is admitted by address", func(t *testing.T, s *stage) {
		group := w.CreateGroup(cloudtest.OwnedGroup{Name: "bare", Grant: "blue/default/bare"})
		w.Forward(w.CreateBareBalancer(cloudtest.OwnedBalancer{Name: "bare"}).ID, 80, group)
		port := s.Expose(attaching("bare", "80=bare")).Spec.Ports[0].NodePort
		s.serves("bare", node)
		require.Contains(t, rulesOf("bare"), fmt.Sprintf("%[1]d-%[1]d 0.0.0.0/0", port))
		s.remove("bare")
		assert.Empty(t, rulesOf("bare"))

		w.DeleteGroup(group)
		group = w.CreateGroup(cloudtest.OwnedGroup{Name: "inner", Grant: "blue/default/inner"})
		w.Forward(w.CreateBareBalancer(cloudtest.OwnedBalancer{Name: "inner", Internal: true}).ID, 80, group)
		s.Expose(attaching("inner", "80=inner"))
		require.NotEmpty(t, rulesOf("inner"))
		assert.NotContains(t, fmt.Sprint(rulesOf("inner")), "0.0.0.0/0")
		s.remove("inner")
	})
	s.step("a rule that was LBC's goes back while its binding needs it", func(t *testing.T, s *stage) {
		const lbc = "elbv2.k8s.aws/targetGroupBinding=shared"
		nodeGroup := node.Interfaces[0].SecurityGroups[0]
		firewall := w.Account.State().LoadBalancers[string(edge.ID)].SecurityGroupIDs[0]
		w.CallEC2("AuthorizeSecurityGroupIngress", "GroupId", nodeGroup, "IpPermissions.1.IpProtocol", "tcp",
			"IpPermissions.1.FromPort", "10256", "IpPermissions.1.ToPort", "10256",
			"IpPermissions.1.Groups.1.GroupId", firewall, "IpPermissions.1.Groups.1.Description", lbc)
		bound := w.CreateGroup(cloudtest.OwnedGroup{Name: "bound", CheckPort: 10256})
		w.Forward(edge.ID, 81, bound)
		w.Register(bound, cloud.TargetRef{ID: string(node.ID), Port: 30001})
		api := w.CreateGroup(cloudtest.OwnedGroup{Name: "api", Grant: "blue/default/api", CheckPort: 10256})
		w.Forward(edge.ID, 82, api)
		rules := func() string { return fmt.Sprint(w.Account.State().SecurityGroups[nodeGroup].Rules) }

		s.Expose(attaching("api", "80=api"))
		assert.Contains(t, rules(), "blue/default/api,lbc")
		s.remove("api")
		assert.Contains(t, rules(), lbc)
		assert.NotContains(t, rules(), "blue/default/api")
	})
}
