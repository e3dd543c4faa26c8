// Package managed recognises clusters whose cloud controller the cloud itself runs.
package managed

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Kind names a managed Kubernetes service. It is empty for any other cluster.
type Kind string

// The kinds that are recognised.
const (
	EKS  Kind = "Amazon EKS"
	DOKS Kind = "DigitalOcean Kubernetes"
)

// Fix is what to do on a managed cluster.
const Fix = "set servicesOnly: true in the config, as docs/reference/services-only.md describes"

const (
	doksLabel         = "doks.digitalocean.com/node-id"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
)

// Recognise goes by the API server's version and the Nodes' labels.
func Recognise(ctx context.Context, client kubernetes.Interface) (Kind, error) {
	server, err := client.Discovery().ServerVersion()
	if err != nil {
		return "", fmt.Errorf("ask for the version of Kubernetes: %w", err)
	}
	if strings.Contains(server.GitVersion, "-eks-") {
		// EKS Distro has such versions too, and runs its control plane on Nodes.
		selfManaged, err := someNodeHas(ctx, client, controlPlaneLabel)
		if err != nil || selfManaged {
			return "", err
		}
		return EKS, nil
	}
	found, err := someNodeHas(ctx, client, doksLabel)
	if err != nil || !found {
		return "", err
	}
	return DOKS, nil
}

// Conflict says why Mooring cannot be this cluster's cloud controller.
func (k Kind) Conflict() string {
	return fmt.Sprintf("this cluster is on %s, which runs its own cloud controller", k)
}

func someNodeHas(ctx context.Context, client kubernetes.Interface, label string) (bool, error) {
	// The API server answers version 0 from its cache.
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: label, ResourceVersion: "0"})
	if err != nil {
		return false, fmt.Errorf("list Nodes: %w", err)
	}
	return len(nodes.Items) > 0, nil
}
