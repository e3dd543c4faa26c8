package health

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kuberuntime "k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"mooring.dev/mooring/pkg/pods"
)

// BenchmarkMemoryFor50000Pods measures the only cache that health needs. Each pod is behind a Service.
func BenchmarkMemoryFor50000Pods(b *testing.B) {
	const podCount = 50000
	for _, podsPerService := range []int{100, 5} {
		b.Run(fmt.Sprint(podsPerService, "-pods-a-Service"), func(b *testing.B) {
			for range b.N {
				client := kubefake.NewSimpleClientset()
				// The list is made anew, so that the cache shares no text with the fake API server.
				client.PrependReactor("list", "endpointslices", func(clienttesting.Action) (bool, kuberuntime.Object, error) {
					return true, slicesOf(podCount/podsPerService, podsPerService), nil
				})
				before := liveHeap()
				watcher := pods.NewWatcher(client)
				go watcher.Run(b.Context())
				require.NoError(b, watcher.WatchSlices(b.Context()))
				b.ReportMetric(float64(liveHeap()-before)/(1<<20), "MiB")
				runtime.KeepAlive(watcher)
			}
		})
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func slicesOf(services, podsEach int) *discoveryv1.EndpointSliceList {
	list := &discoveryv1.EndpointSliceList{}
	for i := range services {
		name := fmt.Sprint("service-", i)
		slice := discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: name + "-x7k2p", UID: uidOf(name),
				Labels: map[string]string{discoveryv1.LabelServiceName: name},
			},
			Ports: []discoveryv1.EndpointPort{{Port: new(int32(podPort))}},
		}
		for j := range podsEach {
			n := i*podsEach + j
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{fmt.Sprintf("10.0.%d.%d", n/256, n%256)},
				NodeName:  new(fmt.Sprint("node-", n%1000)),
				TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprintf("%s-7d9c6b5f4d-%05d", name, j)},
			})
		}
		list.Items = append(list.Items, slice)
	}
	return list
}
