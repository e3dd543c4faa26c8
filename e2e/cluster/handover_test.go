//go:build cluster && linux

package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/cloudtest"
	"mooring.dev/mooring/e2e/cluster"
	"mooring.dev/mooring/e2e/testclouds"
)

const replaceLBC = "--set=config.aws.loadBalancerController.replace=true"

// testHandover takes over what the AWS Load Balancer Controller (LBC) leaves: one load
// balancer that targets Nodes, and one that targets pods. The test stands in for an LBC that
// stays for Ingresses, and so withdraws its node rules as soon as a binding goes.
func (f *fixture) testHandover(t *testing.T, aws *cluster.AWS) {
	f.Kubectl(t, "create", "--filename=testdata/targetgroupbindings.yaml")
	f.Kubectl(t, "wait", "--for=condition=Established", "--filename=testdata/targetgroupbindings.yaml")
	var services []*cluster.Service
	var left []cloudtest.BoundService
	for _, targets := range []string{"instance", "ip"} {
		service := f.Expose(t, lbcKind(aws), targets, app, lbcService(targets))
		services, left = append(services, service), append(left, f.serveAsLBC(t, aws, service, targets == "ip"))
	}
	for _, service := range services {
		service.AwaitReplies(t, f.Client, cluster.WebPort, nil)
	}
	before := f.resources()

	withoutLoss(t, services, func() {
		f.Upgrade(t, cluster.Current, replaceLBC)
		for i, service := range services {
			f.Await(t, "the binding of "+service.Name+" to go", func() error {
				selector := "--selector=service.k8s.aws/stack-name=" + service.Name
				if names := f.Kubectl(t, "get", "targetgroupbindings", "--output=name", selector); names != "" {
					return errors.New(names)
				}
				return nil
			})
			left[i].Withdraw()
		}
		for i, service := range services {
			f.Await(t, "the hand-over of "+service.Name, func() error {
				if object := service.Get(t); slices.Contains(object.Finalizers, left[i].Finalizer) {
					return fmt.Errorf("the conditions are %v", object.Status.Conditions)
				}
				return nil
			})
			require.NoError(t, left[i].Check())
			require.Equal(t, left[i].Ingress.Hostname, service.Host(t))
		}
	})
	services[0].AwaitServing(t, cluster.Addresses(f.nodes()...)...)
	services[1].AwaitServing(t, f.PodAddresses(t, app)...)
	require.Subset(t, f.resources(), before, "the hand-over deleted something")
	testclouds.RemoveLBC(t, aws.Sim, aws.Environment)
	f.deleteServices(t)
}

func lbcKind(aws *cluster.AWS) cluster.Kind {
	return cluster.Kind{
		Name: "lbc", Annotations: map[string]string{cluster.AWSAnnotation + "scheme": "internet-facing"},
		Detection: time.Duration(float64((3*10+40)*time.Second) * aws.TimeScale),
	}
}

func lbcService(targets string) cluster.Change {
	return func(s *corev1.Service) {
		s.Spec.LoadBalancerClass = new("service.k8s.aws/nlb")
		s.Spec.Ports[0].TargetPort = intstr.FromInt32(cluster.HTTPPort)
		s.Annotations[cluster.AWSAnnotation+"nlb-target-type"] = targets
	}
}

// serveAsLBC gives the Service LBC's load balancer, bindings, finalizer and status.
func (f *fixture) serveAsLBC(t *testing.T, aws *cluster.AWS, service *cluster.Service, toPods bool) cloudtest.BoundService {
	object := service.Get(t)
	left := testclouds.ServeAsLBC(t, aws.Sim, aws.Environment, cloud.Spec{
		Cluster: cloud.Cluster{ID: cloud.ClusterID(aws.Environment.ClusterID)},
		Service: cloud.Service{Namespace: object.Namespace, Name: object.Name, UID: cloud.UID(object.UID)},
		Settings: cloud.Settings{
			Ports:      []cloud.Port{{Port: cluster.WebPort, NodePort: object.Spec.Ports[0].NodePort, TargetPort: cluster.HTTPPort}},
			PodTargets: toPods,
		},
		TargetSet: cloud.TargetSet{
			Targets: lo.Map(f.nodes(), func(node *cluster.Node, _ int) cloud.Target {
				return cloud.Target{Instance: cloud.Instance{ID: cloud.InstanceID(lo.LastOrEmpty(strings.Split(node.ProviderID, "/")))}}
			}),
			Pods: lo.Map(f.PodAddresses(t, app), func(ip netip.Addr, _ int) cloud.Target { return cloud.Target{Address: ip} }),
		},
	})
	for _, binding := range left.Bindings {
		file := filepath.Join(t.TempDir(), "binding.json")
		require.NoError(t, os.WriteFile(file, lo.Must(json.Marshal(binding)), 0o600))
		f.Kubectl(t, "create", "--filename="+file)
	}
	object.Finalizers = []string{left.Finalizer}
	object.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: left.Ingress.Hostname}}
	_, err := f.Kube.CoreV1().Services(object.Namespace).UpdateStatus(t.Context(), object, metav1.UpdateOptions{})
	require.NoError(t, err)
	return left
}
