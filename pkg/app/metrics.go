package app

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/metrics"
	"mooring.dev/mooring/pkg/nodes"
	"mooring.dev/mooring/pkg/servicestate"
)

func (a *App) clusterMetrics() metrics.Cluster {
	// Listing from a cache cannot fail.
	services, _ := a.Core.Services.List(labels.Everything())
	allNodes, _ := a.Core.Nodes.List(labels.Everything())
	cluster := metrics.Cluster{Services: map[types.NamespacedName]servicestate.Status{}}
	for _, service := range services {
		if status, served := servicestate.Of(service); served {
			cluster.Services[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] = status
		}
	}
	for _, node := range allNodes {
		if nodes.IsUninitialized(node) && !a.Core.Settings.ServicesOnly {
			cluster.WaitingNodes = append(cluster.WaitingNodes, node.CreationTimestamp.Time)
		}
	}
	return cluster
}
