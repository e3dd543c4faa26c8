//go:build cluster && linux

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/e2e/cluster/sandbox"
)

// gatewayPrograms is where hack/tools.sh has put Traefik and nginx. They need no image: a pod mounts them, with the
// host's shell and C library.
const gatewayPrograms = sandbox.Tools + "/conda/gateways"

// NginxCommand starts nginx in a pod. With "-s quit" it stops the running one.
const NginxCommand = "/gateways/sbin/nginx -e stderr -c /config/nginx.conf"

const gatewayConfig = "gateways"

// DeployBackend starts the workload that Traefik and Nginx pass their requests to, behind a cluster IP.
func (c *Cluster) DeployBackend(t *testing.T, nodeSelector map[string]string) {
	t.Helper()
	require.FileExists(t, gatewayPrograms+"/bin/traefik", "run the tests with `make cluster-test`")
	const name = "backend"
	service, err := c.Kube.CoreV1().Services(Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{Port(WebPort)},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = c.Kube.CoreV1().ConfigMaps(Namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: gatewayConfig},
		Data: map[string]string{
			"traefik.yaml": fmt.Sprintf(traefikRoutes, service.Spec.ClusterIP),
			"nginx.conf":   fmt.Sprintf(nginxConfig, HTTPPort, service.Spec.ClusterIP),
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	c.Deploy(t, Workload(name, 2, nodeSelector))
}

// Traefik makes a pod of Workload run Traefik, with its default settings for shutting down.
func Traefik(pod *corev1.PodTemplateSpec) {
	runGateway(&pod.Spec, []string{
		"/gateways/bin/traefik", fmt.Sprint("--entrypoints.web.address=:", HTTPPort),
		"--providers.file.filename=/config/traefik.yaml", "--providers.file.watch=false",
		"--global.checknewversion=false", "--global.sendanonymoususage=false",
	})
}

// Nginx makes a pod of Workload run nginx. On SIGTERM it drops the requests in hand.
func Nginx(pod *corev1.PodTemplateSpec) { runGateway(&pod.Spec, strings.Fields(NginxCommand)) }

func runGateway(pod *corev1.PodSpec, command []string) {
	container := &pod.Containers[0]
	container.Command = command
	container.Args = nil
	mount := func(path string, source corev1.VolumeSource) {
		name := strings.TrimPrefix(path, "/")
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts,
			corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: source.EmptyDir == nil})
	}
	fromHost := func(path string) corev1.VolumeSource {
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}
	}
	for _, path := range []string{"/bin", "/lib", "/lib64", "/usr"} {
		mount(path, fromHost(path))
	}
	mount("/gateways", fromHost(gatewayPrograms))
	mount("/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	mount("/config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: gatewayConfig},
	}})
}

const traefikRoutes = `http:
  routers:
    all: {rule: 'PathPrefix("/")', service: backend}
  services:
    backend: {loadBalancer: {servers: [{url: "http://%s"}]}}
`

// A gateway that tried a request again would hide a failure.
const nginxConfig = `daemon off;
pid /tmp/nginx.pid;
error_log stderr notice;
events {}
http {
  access_log off;
  client_body_temp_path /tmp/client;
  proxy_temp_path /tmp/proxy;
  fastcgi_temp_path /tmp/fastcgi;
  scgi_temp_path /tmp/scgi;
  uwsgi_temp_path /tmp/uwsgi;
  server {
    listen %d;
    location / {
      proxy_pass http://%s;
      proxy_next_upstream off;
    }
  }
}
`
