package app

import (
	"k8s.io/apimachinery/pkg/labels"

	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/servicestate"
)

func (a *App) clusterMetrics() metrics.Cluster {
	// Listing from a cache cannot fail.
	services, _ := a.Core.Services.List(labels.Everything())
	allNodes, _ := a.Core.Nodes.List(labels.Everything())
	var cluster metrics.Cluster
	for _, service := range services {
		if status, served := servicestate.Of(service); served {
			cluster.Services = append(cluster.Services, status)
		}
	}
	for _, node := range allNodes {
		if nodes.IsUninitialized(node) && !a.Core.Settings.ServicesOnly {
			cluster.WaitingNodes = append(cluster.WaitingNodes, node.CreationTimestamp.Time)
		}
	}
	return cluster
}
